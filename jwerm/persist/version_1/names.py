"""The names of the arrays in a version 1 file. No other module knows them.

The left of each table is fixed for good. The right follows the present names of the fields.
"""

import re
from collections.abc import Iterable

from jwerm.persist.archive import Arrays

LOGGED_FORECASTS = "log.entries.rows.forecasts"

_INDEXED_ROWS = {
    "values": "values",
    "time": "time",
    "series": "series",
    "weights": "weights",
    "score_weights": "score_weights",
    "step": "step",
    "fit_horizon": "fit_horizon",
    "number": "number",
}


def _indexed_rows(old: str, new: str) -> dict[str, str]:
    return {f"{old}.{was}": f"{new}.{now}" for was, now in _INDEXED_ROWS.items()}


_CARRIED_OVER = {
    **_indexed_rows("state.moment.waiting", "state.timeline.waiting"),
    "state.moment.hands.step": "state.timeline.cursor.step",
    "state.moment.hands.first_time": "state.timeline.cursor.first_time",
    "state.moment.hands.time": "state.timeline.cursor.time",
    "state.moment.hands.period": "state.timeline.cursor.period",
    "state.moment.hands.fit_horizon": "state.timeline.cursor.fit_horizon",
    "state.moment.known": "state.timeline.known",
    "state.moment.fitted": "state.timeline.fitted",
    "state.warm_up.rows": "state.predictor.warm_up.rows",
    "state.warm_up.complete": "state.predictor.warm_up.complete",
    "state.warm_up.first": "state.predictor.warm_up.first",
    "state.warm_up.varied": "state.predictor.warm_up.varied",
    "state.fits.summaries.#": "state.predictor.fits.summaries.#",
    "state.fits.summaries.#.rows": "state.predictor.fits.summaries.#.rows",
    "state.fits.summaries.#.counts": "state.predictor.fits.summaries.#.counts",
    "state.fits.long_run": "state.predictor.fits.long_run",
    "state.fits.held.rows.values": "state.predictor.fits.buffer.rows.values",
    "state.fits.held.rows.weights": "state.predictor.fits.buffer.rows.weights",
    "state.fits.held.rows.time": "state.predictor.fits.buffer.rows.time",
    "state.fits.held.rows.step": "state.predictor.fits.buffer.rows.step",
    "state.fits.held.rows.pace": "state.predictor.fits.buffer.rows.pace",
    "state.fits.held.counts": "state.predictor.fits.buffer.counts",
    "state.fits.first": "state.predictor.fits.first",
    "state.fits.used": "state.predictor.fits.used",
    "state.tuning.log_half_life": "state.predictor.tuning.log_half_life",
    "state.tuning.step": "state.predictor.tuning.step",
    **_indexed_rows("state.tuning.past.rows", "state.predictor.tuning.past.rows"),
    "state.tuning.past.counts": "state.predictor.tuning.past.counts",
    "ledger.lines.rows.time": "log.entries.rows.time",
    "ledger.lines.rows.step": "log.entries.rows.step",
    "ledger.lines.rows.number": "log.entries.rows.number",
    "ledger.lines.rows.features": "log.entries.rows.feature_hash",
    "ledger.lines.rows.outcome": "log.entries.rows.outcome_hash",
    "ledger.lines.rows.said": LOGGED_FORECASTS,
    "ledger.lines.counts": "log.entries.counts",
    "ledger.older": "log.older_count",
    "ledger.older_time": "log.older_time",
    "ledger.older_prints": "log.older_sums",
    "ledger.tied": "log.tied_count",
}
"""The arrays that have a place in a present file. ``#`` stands for an index."""

_CONVERTED = {
    "state.largest": "largest_targets",
    "state.last_value": "last_targets",
    "state.guard.last_value": "last_screened_targets",
    "state.guard.screening.cells": "screen_cells",
    "state.guard.screening.started": "screen_started",
    **_indexed_rows("state.guard.screening.held.rows", "screen_held.rows"),
    "state.guard.screening.held.counts": "screen_held.counts",
    "state.choice.cells": "aggregator_cells",
    "state.choice.forecasts": "aggregator_forecasts",
    "state.choice.issued": "aggregator_issued",
    "state.intervals.cells": "interval_cells",
    "state.intervals.forecasts": "interval_forecasts",
    "state.intervals.issued": "interval_issued",
}
"""The arrays from which others are worked out, with the names by which the conversion asks."""

_INDEX = re.compile(r"(?<=\.)\d+\b")


def renamed(old: Arrays) -> Arrays:
    """Give the arrays that are still of use, under their new names."""
    table = _CARRIED_OVER | _CONVERTED
    arrays = {}
    for name, values in old.items():
        if new_name := table.get(_INDEX.sub("#", name)):
            index = "".join(_INDEX.findall(name))
            arrays[new_name.replace("#", index)] = values
    return arrays


def not_carried_over(present_names: Iterable[str]) -> list[str]:
    """Pick the names in a present file that no array of version 1 takes."""
    carried_over = set(_CARRIED_OVER.values())
    return [name for name in present_names if _INDEX.sub("#", name) not in carried_over]
