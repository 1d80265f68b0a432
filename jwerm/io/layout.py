"""Record how one file was read, so that the next is read in the same way."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Layout:
    """The columns' roles and the spellings seen so far. Every field is a JSON value.

    A remembered spelling only settles what a later file leaves open. Once two files have
    disagreed, both spellings are remembered, and neither settles anything.

    Attributes:
        target: The target's name.
        features: The features' names, in order.
        time: The time column's name, if any; for several, as in "Date + Hour".
        series: The series column's name, or the names of a key of several columns, if any.
        time_kind: "dates", "clock times" or "numbers", if there is a time column.
        zoned: Whether the dates are UTC instants.
        timezone: The zone of dates that are written without one.
        date_formats: The formats that dates were given or proved to have.
        decimals: The decimal marks likewise, by the file's separator ("" for Parquet).
        categories: The names of the columns of categories, in order.
        time_parts: If the time is in several columns, the part that each one holds.
        missing: The words and numbers that ``--missing`` has declared.
        sheet: The workbook's sheet, if one was named.
        columns: The names given to the columns of a file with no header.
        units: The currency or per cent sign of each column that had one.
        idle: Further columns of categories, which are read if a later file has them.
        hours: "ending" or "counted", if the times are known to be the ends of their hours.
        stacked: The columns of a wide table that each held a series.
        others_too: Whether any further column of numbers in such a table is a series as well.
        indicator: The column of a wide table that says which rows are the target's.
        forward_labels: In a file with no time, the columns whose labels seem to be times, oldest
            first. They must not run backwards in a later file.
    """

    target: str
    features: list[str]
    time: str | None
    series: str | list[str] | None
    time_kind: str | None = None
    zoned: bool = False
    timezone: str | None = None
    date_formats: list[str] = field(default_factory=list)
    decimals: dict[str, list[str]] = field(default_factory=dict)
    categories: list[str] = field(default_factory=list)
    time_parts: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    sheet: str | None = None
    columns: list[str] | None = None
    units: dict[str, str] = field(default_factory=dict)
    idle: list[str] = field(default_factory=list)
    hours: str | None = None
    stacked: list[str] = field(default_factory=list)
    others_too: bool = False
    indicator: str | None = None
    forward_labels: list[str] = field(default_factory=list)

    @property
    def time_columns(self) -> list[str]:
        """List the columns that hold the time."""
        return list(self.time_parts) or ([] if self.time is None else [self.time])

    @property
    def series_columns(self) -> list[str]:
        """List the columns that tell the series apart."""
        return [self.series] if isinstance(self.series, str) else list(self.series or ())

    @property
    def inputs(self) -> list[str]:
        """List the columns that a later file must have."""
        return [*self.time_columns, *self.series_columns, *self.features, *self.categories]

    def keeping(self, is_kept: Callable[[str], bool]) -> "Layout":
        """Leave out some of the features and the categories."""
        features, categories = ([*filter(is_kept, own)] for own in (self.features, self.categories))
        return replace(self, features=features, categories=categories)


def remember(known: list[str], used: str | None, *, given: bool) -> list[str]:
    """Add the spelling that a file used. One that the user gave replaces all others."""
    if used is None:
        return known
    return [used] if given else list(dict.fromkeys([*known, used]))
