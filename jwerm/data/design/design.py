"""What is made of each column of a table. The first rows settle it, and later ones add levels."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm.common.text import listing, quote
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.calendar_terms import (
    HOLIDAY_NAMES,
    HOLIDAYS,
    calendar_columns,
    holiday_columns,
)
from jwerm.data.design.categories import (
    BLANK,
    MAX_LEVELS,
    FrozenLevels,
    flags,
    levels_of,
    places_of,
    shown,
)
from jwerm.data.design.eras import Era, Scope, scopes_of, split
from jwerm.data.design.frame import Earlier, SourceColumns
from jwerm.data.design.lagging import Lagging
from jwerm.data.design.revisable import Changes
from jwerm.data.design.unasked import Unasked, taken_up
from jwerm.data.rows import Rows, Schema
from jwerm.errors import InputError


class Inputs(NamedTuple):
    """The columns of numbers that later rows must have."""

    width: int
    names: tuple[str, ...] | None


@dataclass(frozen=True)
class Design:
    """With no ``inputs``, the columns of X are the features as they stand, and nothing is made.

    Attributes:
        numbers: The inputs that are features too. The others are only lagged.
        levels: Each category's levels. All but the first get a 0/1 feature.
        terms: The calendar terms.
        calendar: The table's rhythm, if it has one.
        is_settled: Whether that was inferred from times enough, and so stays while it fits.
        rhythm_since: For each series whose rhythm has changed, the time from which it has this one.
        eras: The calendars that earlier rows had, oldest first.
        left_out: The columns that were not chosen, with the reasons.
        idle: The one level of each category that was left out for having no other.
        unasked: What later rows have made of such categories.
        frozen_levels: How many levels each category had in a version 1 state, which added none.
        frozen_until: The time of each series' last target that such a state learnt.
    """

    inputs: Inputs | None = None
    numbers: Sequence[str] = ()
    levels: dict[str, list[str]] = field(default_factory=dict)
    terms: Sequence[str] = ()
    lagging: Lagging = field(default_factory=Lagging)
    calendar: Calendar | None = None
    is_settled: bool = False
    rhythm_since: dict[str, int] = field(default_factory=dict)
    eras: Sequence[Era] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    idle: dict[str, str] = field(default_factory=dict)
    unasked: dict[str, Unasked] = field(default_factory=dict)
    frozen_levels: dict[str, int] = field(default_factory=dict)
    frozen_until: dict[str, int] = field(default_factory=dict)

    @property
    def makes_features(self) -> bool:
        return bool(self.levels or self.idle or self.terms or self.lagging.lags)

    @property
    def sentences_on_left_out(self) -> list[str]:
        return [f"Left out: {name!r}, which {reason}." for name, reason in self.left_out.items()]

    def with_numbers(self, names: Sequence[str]) -> "Design":
        """Add columns that are features as they stand."""
        if self.inputs is None:
            return self
        every = (*(self.inputs.names or self.numbers), *names)
        return replace(self, inputs=Inputs(len(every), every), numbers=[*self.numbers, *names])

    def with_new_levels(
        self, frame: SourceColumns, earlier: Earlier
    ) -> tuple["Design", SourceColumns, list[str]]:
        """Add the levels that later rows bring. Gives the rows as they are to be read too."""
        levels, idle, unasked = dict(self.levels), dict(self.idle), dict(self.unasked)
        columns, notes = dict(frame.categories), []
        for name, column in frame.categories.items():
            given, known = levels_of(column, frame.target), levels.get(name) or [idle[name]]
            new = [level for level, k in zip(given, places_of(given, known), strict=True) if k < 0]
            if name in idle or name in unasked:
                uptake = taken_up(name, frame, known, new, unasked.get(name, Unasked()), earlier)
                columns[name], unasked[name], new = uptake.column, uptake.record, uptake.new
                notes += uptake.notes
            if not new:
                continue
            if len({*known, *new} - {BLANK}) > MAX_LEVELS:
                raise InputError(
                    f"With {listing(new)}, column {quote(name)} would have over {MAX_LEVELS} "
                    "levels, which is the limit; merge the rare ones, or fit again without it."
                )
            levels[name] = known + new
            idle.pop(name, None)
            notes.append(
                f"New in column {quote(name)}: {listing(map(shown, new))}. Each new level gets a "
                "feature of its own."
            )
        design = replace(self, levels=levels, idle=idle, unasked=unasked)
        return design, replace(frame, categories=columns), notes

    def applied(self, frame: SourceColumns, schema: Schema, earlier: Earlier) -> "Made":
        """Make the features of some rows."""
        features = {name: frame.numbers[name] for name in self.numbers}
        lagged, lagging, notes, changes = self.lagging.made(
            frame, schema, self.calendar, self.eras, earlier
        )
        gaps = {name: _gaps(values) for name, values in (features | lagged).items()}
        made: list[tuple[str, np.ndarray]] = []
        for name, levels in self.levels.items():
            count = self.frozen_levels.get(name)
            frozen = None if count is None else FrozenLevels(frame.up_to(self.frozen_until), count)
            found, gaps[name] = flags(frame.categories[name], levels, frozen)
            made += [(f"{name}={shown(level)}", flag) for level, flag in found.items()]
        made += lagged.items()
        if self.terms:
            made += self._calendar_features(frame, schema).items()
        taken, shifts = {*features, frame.target_name}, set()
        for wanted, values in made:
            name = _unused(wanted, taken)
            features[name] = values
            taken.add(name)
            if wanted not in lagged:
                shifts.add(name)
        lacking = {name: rows for name, rows in gaps.items() if rows is not None}
        design = replace(self, lagging=lagging)
        return Made(features, design, notes, lacking, tuple(lagged), shifts, changes)

    def places_of_lags(self, schema: Schema) -> list[int]:
        """Find the features that are lags. Features that were added later follow them."""
        original = schema.labels[: schema.width - schema.added]
        taken = {schema.target_name or "y", *(name for name in self.numbers if name in original)}
        return [schema.labels.index(_unused(name, taken)) for name in self.lagging.named]

    def with_lags_renewed(self, rows: Rows, schema: Schema) -> Rows:
        """Give some recent rows the lags that the latest values make."""
        if not self.lagging.lags or self.lagging.recent is None:
            return rows
        at, lags = self.lagging.again(rows.series, rows.time, schema, self.calendar, self.eras)
        values = rows.values.copy()
        values[at[:, None], self.places_of_lags(schema)] = lags
        return rows._replace(values=values)

    def _calendar_features(self, frame: SourceColumns, schema: Schema) -> dict[str, np.ndarray]:
        local, made = local_dates(frame, schema), {}
        scopes = scopes_of(self.calendar, self.eras, frame.labels)
        places = [term for term in self.terms if term.startswith(HOLIDAYS)]
        for term in self.terms:
            if term not in places:
                made |= spill.mapped_several(partial(calendar_columns, term), local)
                continue
            counted = partial(_holidays, term, scopes)
            found = spill.mapped_several(counted, local, frame.series, frame.time)
            suffix = f" {term.removeprefix(HOLIDAYS)}" if len(places) > 1 else ""
            made |= {name + suffix: values for name, values in found.items()}
        return made


class Made(NamedTuple):
    features: dict[str, np.ndarray]
    design: Design  # With its recent values moved on.
    notes: list[str]
    gaps: dict[str, np.ndarray]  # For each column or lag that lacks any values, the rows that do.
    lags: tuple[str, ...]  # The names of the features that are lags.
    shifts: set[str]  # Those of the levels and the calendar terms.
    changes: Changes  # To values that earlier rows had as lags.


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += " (made)"
    return name


def local_dates(frame: SourceColumns, schema: Schema) -> np.ndarray:
    """Give each row's date and time as a clock on the spot showed it."""
    clock = schema.clock
    if frame.time is None or clock is None or not clock.has_dates:
        raise InputError("calendar needs dates; give time as dates or timestamps.")
    local = spill.mapped(clock.local, frame.time) if frame.local is None else frame.local
    return local.view(f"M8[{clock.unit}]")


def _holidays(
    term: str, scopes: list[Scope], local: np.ndarray, series: np.ndarray, time: np.ndarray
) -> dict[str, np.ndarray]:
    """Count each row's holidays on the calendar that it is on."""
    made = {name: np.empty(len(local)) for name in HOLIDAY_NAMES}
    for scope, rows in split(scopes, series, time):
        for name, counts in holiday_columns(term, local[rows], scope.calendar).items():
            made[name][rows] = counts
    return made


def _gaps(values: np.ndarray) -> np.ndarray | None:
    if all(spill.each(lambda own: np.isfinite(own).all(), values)):
        return None
    return spill.mapped(lambda own: ~np.isfinite(own), values)
