"""From a table's columns to a model's features."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jwerm import spill
from jwerm.cli import arguments
from jwerm.cli.lagging import Lag, Lagging, bound
from jwerm.errors import InputError
from jwerm.features.calendar import TERMS, calendar_columns, suitable_terms
from jwerm.features.door import MAX_FEATURES
from jwerm.production.history import History
from jwerm.tables import Table
from jwerm.tables.table import Categories
from jwerm.tables.unfit import unfit_columns
from jwerm.tables.wording import fold, listing, quote

_BLANK = ""


@dataclass(frozen=True)
class Design:
    """What is made of each column. It is settled by the first file, and saved.

    Attributes:
        numbers: The columns that are features as they stand.
        levels: Each category's levels. All but the first get a 0/1 feature.
        calendar: The calendar terms.
        weights: The columns of row weights, by the argument that takes them.
    """

    numbers: list[str]
    levels: dict[str, list[str]] = field(default_factory=dict)
    calendar: list[str] = field(default_factory=list)
    lagging: Lagging = field(default_factory=Lagging)
    weights: dict[str, str] = field(default_factory=dict)

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Design":
        return replace(cls(**saved), lagging=Lagging.restored(saved["lagging"]))

    def saved(self, table: Table) -> dict[str, Any]:
        """A forecaster's ``file_layout_``. Later files need only the columns that are used."""
        used = {*self.numbers, *self.weights.values(), *(name for name, _ in self.lagging.lags)}
        layout = table.layout | {
            "features": [name for name in table.features if name in used],
            "categories": list(self.levels),
        }
        return {"table": layout, "design": vars(self) | {"lagging": self.lagging.saved()}}

    def uses(self, table: Table) -> dict[str, str]:
        """How each column was used, in words."""
        roles = {table.target_name: "target", table.time_name: "time", table.series_name: "series"}
        uses = {name: [role] for name, role in roles.items() if name is not None}
        found = [(name, "feature") for name in self.numbers]
        found += [(name, f"{len(levels):,} categories") for name, levels in self.levels.items()]
        found += [(name, f"lag {length}") for name, length in self.lagging.lags]
        found += [(table.time_name or "", term) for term in self.calendar]
        for name, use in found + [(name, "row weight") for name in self.weights.values()]:
            uses.setdefault(name, []).append(use)
        return {name: ", ".join(parts) for name, parts in uses.items()}


@dataclass(frozen=True)
class Built:
    """A table's rows, ready for the library.

    Attributes:
        table: With the notes on what was built.
        design: With its recent values moved on.
        rows: The arguments that hold the rows.
        gaps: For each column or lag that lacks any values, the rows where it does.
    """

    table: Table
    design: Design
    rows: dict[str, Any]
    gaps: dict[str, np.ndarray]

    @cached_property
    def to_forecast(self) -> np.ndarray:
        """The rows that follow the last target of their series, or if it has none, of the file."""
        table = self.table
        rows = spill.after_last(_is_known, table.target, table.series_codes)
        if table.series_name is None or not rows.size:
            return rows
        count, own = (
            partial(np.bincount, minlength=len(table.series_labels)),
            table.series_codes[rows],
        )
        has_targets = sum(spill.each(count, table.series_codes)) > count(own)
        last = len(table.target) - len(spill.after_last(_is_known, table.target, None)) - 1
        later = rows > last if table.time is None else table.time[rows] > table.time[last]
        return rows[has_targets[own] | later]


def choose(
    table: Table,
    *,
    named: list[str] | None,
    asked: list[str],
    lags: list[Lag],
    delay: int | str,
    calendar: str | None,
    weight: str | None,
    apart: bool,
) -> tuple[Table, Design]:
    """Settle the design, and add to the table what is left out.

    Args:
        named: The features, if the user listed them.
        asked: The columns that the user declared to be categories.
        apart: Whether each series of a panel gets its own model.
    """
    weights = {"sample_weight": arguments.column(table, "--weight", weight)} if weight else {}
    own = [*table.features, *table.categories]
    if named is None:
        spare = [*weights.values(), *arguments.among(own, asked)]
        unfit = unfit_columns(table, spare, apart and table.series_name is not None)
        used = [name for name in own if name not in unfit]
    else:
        unfit, used = {}, arguments.among(own, named + asked)
    lags = [(arguments.column(table, "--lags", name, target=True), back) for name, back in lags]
    lags, notes = bound(lags, delay)
    design = Design(
        [name for name in used if name in table.features and name not in weights.values()],
        {n: _levels(table.categories[n], table.target) for n in used if n in table.categories},
        _terms(table, calendar),
        Lagging(lags, delay),
        weights,
    )
    if calendar and not design.calendar:
        notes.append("The dates trace no daily, weekly or yearly cycle twice; none was added.")
    width = len(design.numbers) + len(lags) + sum(len(v) - 1 for v in design.levels.values())
    if width > MAX_FEATURES:
        raise InputError(
            f"The columns, categories and lags make over {MAX_FEATURES:,} features, which is the "
            "limit; choose fewer with --features and --lags."
        )
    uses, reasons = design.uses(table), table.left_out | unfit
    left_out = {n: reasons[n] for n in table.column_order if n in reasons and n not in uses}
    return replace(table, left_out=left_out, notes=(*table.notes, *notes)), design


def build(table: Table, design: Design, history: History | None = None, *, saving: bool) -> Built:
    """Make the features. ``history`` is that of the files before this one, if there were any."""
    features = {name: table.features[name] for name in design.numbers}
    lagged, lagging, notes = design.lagging.columns(table, history, saving)
    gaps = {name: _gaps(values) for name, values in (features | lagged).items()}
    made = []
    for name, levels in design.levels.items():
        flags, gaps[name], new = _flags(table.categories[name], levels)
        made += [(f"{name}={level or '(blank)'}", flag) for level, flag in flags.items()]
        if new:
            notes.append(
                f"New in column {quote(name)}: {listing(new)}. Such rows are taken as "
                f"{quote(levels[0])}; backtest again to give them their own terms."
            )
    made += lagged.items()
    for term in design.calendar:
        made += spill.mapped_several(partial(calendar_columns, term), table.local).items()
    for name, values in made:
        while name in features or name == table.target_name:
            name += " (made)"
        features[name] = values
    rows: dict[str, Any] = {"X": features, "y": {table.target_name: table.target}}
    rows |= {"time": arguments.times(table), "series": arguments.series(table)}
    rows |= {role: arguments.weights(table, name) for role, name in design.weights.items()}
    return Built(
        replace(table, notes=(*table.notes, *notes)),
        replace(design, lagging=lagging),
        rows,
        {name: lacking for name, lacking in gaps.items() if lacking is not None},
    )


def _is_known(target: np.ndarray) -> np.ndarray:
    return ~np.isnan(target)


def _gaps(values: np.ndarray) -> np.ndarray | None:
    if all(spill.each(lambda own: np.isfinite(own).all(), values)):
        return None
    return spill.mapped(lambda own: ~np.isfinite(own), values)


def _levels(column: Categories, target: np.ndarray) -> list[str]:
    """Oldest first. An empty cell is a level too, unless it comes only in rows to forecast."""
    codes, levels = column.codes, list(column.levels)
    if spill.first(lambda own, y: (own < 0) & np.isfinite(y), codes, target) is not None:
        before = codes[: spill.first(lambda own: own < 0, codes)]
        levels.insert(max(spill.each(np.max, before), default=-1) + 1, _BLANK)
    return levels


def _flags(
    column: Categories, levels: list[str]
) -> tuple[dict[str, np.ndarray], np.ndarray | None, list[str]]:
    """The 0/1 features, the rows that have none if any, and the levels that are new."""
    exact = {level: k for k, level in enumerate(levels)}
    loose = {fold(level): k for level, k in exact.items()}
    places = [exact.get(level, loose.get(fold(level), -1)) for level in column.levels]
    new = [level for level, k in zip(column.levels, places, strict=True) if k < 0]
    known = np.array([*places, exact.get(_BLANK, -1)])
    lacks = _BLANK not in exact and len(levels) > 1 and min(spill.each(np.min, column.codes)) < 0

    def flags(codes: np.ndarray) -> dict[str, np.ndarray]:
        own = known[codes]
        found = {level: own == k for level, k in exact.items() if k}
        return {n: np.where(codes < 0, np.nan, v) for n, v in found.items()} if lacks else found

    lacking = spill.mapped(lambda codes: codes < 0, column.codes) if lacks else None
    return spill.mapped_several(flags, column.codes), lacking, new


def _terms(table: Table, text: str | None) -> list[str]:
    terms = [term.strip().lower() for term in arguments.names(text) or ()]
    for term in terms:
        if term not in ("auto", *TERMS):
            raise InputError(f"--calendar has {quote(term)}; choose auto or {', '.join(TERMS)}.")
        if table.local is None:
            raise InputError("--calendar needs dates; name their column with --time.")
        if table.doubt:
            raise InputError(table.doubt)
    found = suitable_terms(np.asarray(table.local)) if "auto" in terms else []
    return [term for term in TERMS if term in terms + found]
