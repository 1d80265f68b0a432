"""From a table's columns to a model's features."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jwerm import spill
from jwerm.backtesting.timeline import BEFORE_ALL
from jwerm.cli import arguments
from jwerm.cli.lagging import Lag, Lagging, bound
from jwerm.cli.levels import BLANK, Frozen, flags, levels_of, places_of, shown
from jwerm.cli.rewording import AGAIN
from jwerm.cli.unasked import Unasked, taken_up
from jwerm.errors import InputError
from jwerm.features.calendar import TERMS, calendar_columns, suitable_terms
from jwerm.features.door import MAX_FEATURES
from jwerm.features.times import read_times
from jwerm.production.history import History
from jwerm.tables import Table
from jwerm.tables.categories import MAX_LEVELS
from jwerm.tables.unfit import NEVER_CHANGES, unfit_columns
from jwerm.tables.wording import listing, quote


@dataclass(frozen=True)
class Design:
    """What is made of each column. The first file settles it, and later ones only add levels.

    Attributes:
        numbers: The columns that are features as they stand.
        levels: Each category's levels. All but the first get a 0/1 feature.
        calendar: The calendar terms.
        weights: The columns of row weights, by the argument that takes them.
        idle: The one level of each category that was left out for having no other.
        unasked: What later files have made of such categories.
        frozen_levels: How many levels each category had in a version 1 state, which added none.
        frozen_until: The time of each series' last target that such a state learnt.
    """

    numbers: list[str]
    levels: dict[str, list[str]] = field(default_factory=dict)
    calendar: list[str] = field(default_factory=list)
    lagging: Lagging = field(default_factory=Lagging)
    weights: dict[str, str] = field(default_factory=dict)
    idle: dict[str, str] = field(default_factory=dict)
    unasked: dict[str, Unasked] = field(default_factory=dict)
    frozen_levels: dict[str, int] = field(default_factory=dict)
    frozen_until: dict[str, int] = field(default_factory=dict)

    @classmethod
    def restored(cls, saved: dict[str, Any], history: History) -> "Design":
        lagging = Lagging.restored(saved["lagging"], history)
        unasked = {name: Unasked(*own) for name, own in saved.get("unasked", {}).items()}
        design = replace(cls(**saved), lagging=lagging, unasked=unasked)
        if "frozen_levels" in saved or not design.levels:
            return design
        counts = {name: len(levels) for name, levels in design.levels.items()}
        return replace(design, frozen_levels=counts, frozen_until=history.last_answered())

    def saved(self, table: Table, history: History) -> dict[str, Any]:
        """A forecaster's ``file_layout_``. Later files need only the columns that are used."""
        used = {*self.numbers, *self.weights.values(), *(name for name, _ in self.lagging.lags)}
        layout = table.layout | {
            "features": [name for name in table.features if name in used],
            "categories": list(self.levels),
            "idle": list(self.idle),
        }
        return {"table": layout, "design": vars(self) | {"lagging": self.lagging.saved(history)}}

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
        {n: levels_of(table.categories[n], table.target) for n in used if n in table.categories},
        _terms(table, calendar),
        Lagging(lags, delay),
        weights,
        {n: table.categories[n].levels[0] for n, why in unfit.items() if why == NEVER_CHANGES},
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


def with_new_levels(table: Table, design: Design, history: History) -> tuple[Table, Design]:
    """Add the levels that a later file brings, and add notes on them to the table."""
    levels, idle, unasked = dict(design.levels), dict(design.idle), dict(design.unasked)
    columns, notes = dict(table.categories), []
    for name, column in table.categories.items():
        given, known = levels_of(column, table.target), levels.get(name) or [idle[name]]
        new = [level for level, k in zip(given, places_of(given, known), strict=True) if k < 0]
        if name in idle or name in unasked:
            uptake = taken_up(name, table, known, new, unasked.get(name, Unasked()), history)
            columns[name], unasked[name], new = uptake.column, uptake.record, uptake.new
            notes += uptake.notes
        if not new:
            continue
        if len({*known, *new} - {BLANK}) > MAX_LEVELS:
            raise InputError(
                f"With {listing(new)}, column {quote(name)} would have over {MAX_LEVELS} levels, "
                f"which is the limit; merge the rare ones, or {AGAIN} without it."
            )
        levels[name] = known + new
        idle.pop(name, None)
        notes.append(
            f"New in column {quote(name)}: {listing(map(shown, new))}. Each new level gets a "
            "feature of its own."
        )
    table = replace(table, categories=columns, notes=(*table.notes, *notes))
    return table, replace(design, levels=levels, idle=idle, unasked=unasked)


def build(table: Table, design: Design, history: History | None = None, *, saving: bool) -> Built:
    """Make the features. ``history`` is that of the files before this one, if there were any."""
    features = {name: table.features[name] for name in design.numbers}
    lagged, lagging, notes = design.lagging.columns(table, history, saving)
    gaps = {name: _gaps(values) for name, values in (features | lagged).items()}
    made, frozen_rows = [], _frozen_rows(table, design, history)
    for name, levels in design.levels.items():
        count = design.frozen_levels.get(name)
        frozen = None if frozen_rows is None or count is None else Frozen(frozen_rows, count)
        found, gaps[name] = flags(table.categories[name], levels, frozen)
        made += [(f"{name}={shown(level)}", flag) for level, flag in found.items()]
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


def _frozen_rows(table: Table, design: Design, history: History | None) -> np.ndarray | None:
    if not (design.frozen_levels and history):
        return None
    until = np.array([design.frozen_until.get(label, BEFORE_ALL) for label in table.series_labels])
    ticks = read_times(arguments.times(table), history.schema.clock)[0]
    return ticks <= until[table.series_codes]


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
