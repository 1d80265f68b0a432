"""What a forecaster's calls do to its history, from the user's rows to the cautions about them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.data.classes import read_built
from jwerm.data.design import holes
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Built, Given, read_later
from jwerm.data.missing import Missing
from jwerm.data.refusals import SeriesError
from jwerm.data.rows import Data
from jwerm.history import cautions, rewinding
from jwerm.history.adding import Update, add
from jwerm.history.classes import with_classes
from jwerm.history.history import History
from jwerm.history.reach import Reach
from jwerm.history.widening import widened
from jwerm.online.forecasting import ForecastPipeline


class Rules(NamedTuple):
    """How the rows of a later call are to be taken.

    Attributes:
        skips: Whether a panel's other series go on when some are refused.
    """

    missing: Missing
    shared_times: bool | None
    allow_gap: bool
    skips: bool


def with_first_rows(
    pipeline: ForecastPipeline,
    built: Built,
    reach: Reach,
    shared_times: bool | None,
    allow_gap: bool,
) -> Update:
    data, design = built.data, built.design
    history = History.init(pipeline, data.schema, design).keeping(reach)
    update = add(history, data, shared_times, allow_gap, built.changes)
    notes = [
        *design.sentences_on_left_out,
        *built.notes,
        *update.cautions,
        *holes.of_later_rows(data, design.calendar, Earlier().newest),
    ]
    return Update(update.history, data.shaped(update.forecasts), notes)


def with_later_rows(history: History, given: Given, rules: Rules) -> Update:
    """Add a call's rows. If series are to be skipped, try again without each that is refused."""
    refused: dict[str, str] = {}
    while True:
        try:
            return _with_rows(history, given, rules, refused)
        except SeriesError as error:
            if not rules.skips or error.messages.keys() <= refused.keys():
                raise
            refused = error.messages | refused


def _with_rows(history: History, given: Given, rules: Rules, refused: dict[str, str]) -> Update:
    """Read rows as the history's design says, with a feature for each new level, and add them."""
    before, earlier = history, history.earlier
    if history.design.lagging.lags:
        earlier = earlier._replace(revisable=rewinding.revisable(history))
    known = history.schema.classes

    def read(given: Given) -> Built:
        return read_later(given, before.design, before.schema, rules.missing, earlier, refused)

    built = read(given) if known is None else read_built(given, read, rules.missing, known)
    data, design = built.data, built.design
    data.require_scale()
    if new_levels := data.schema.labels[history.schema.width :]:
        history = widened(history, new_levels, are_levels=True)
        data = replace(data, schema=replace(data.schema, added=history.schema.added))
    if data.schema.classes and data.schema.classes != known:
        history = with_classes(history, data.schema.classes)
    history = replace(history, design=design)
    update = add(history, data, rules.shared_times, rules.allow_gap, built.changes)
    notes = [
        *built.notes,
        *holes.of_later_rows(data, design.calendar, earlier.newest),
        *update.cautions,
        *_on_ended_series(before, data, refused),
    ]
    forecasts = data.shaped(update.forecasts)
    if built.is_taken is not None:
        forecasts = np.full((len(built.is_taken), forecasts.shape[1]), np.nan)
        forecasts[built.is_taken] = update.forecasts
    return Update(update.history, forecasts, notes, dict(sorted(refused.items())))


def _on_ended_series(history: History, data: Data, refused: dict[str, str]) -> list[str]:
    """Name the series that had the history's last targets, if only others now have later ones."""
    schema, end = history.schema, history.gaps.last_target[0]
    if data.series is None or data.time is None or schema.series is None or schema.clock is None:
        return []
    goes_on = np.zeros(data.schema.count, bool)
    goes_on[data.series[(data.time > end) & ~np.isnan(data.targets)]] = True
    if not goes_on.any() or goes_on[: schema.count].all():
        return []
    last_target, _ = history.log_with_open_rows().last_target()
    ended = np.flatnonzero((last_target == end) & ~goes_on[: schema.count])
    names = [name for code in ended if (name := schema.series[code]) not in refused]
    return cautions.ended_series(names, schema.clock.show(end))


def with_features(history: History, names: list[str]) -> History:
    """Add features that later rows will bring as columns."""
    design = history.design.with_numbers(names)
    return replace(widened(history, names, are_levels=False), design=design)
