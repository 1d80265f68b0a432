"""What a forecaster's calls do to its history, from the user's rows to the cautions about them."""

from dataclasses import replace

from jwerm.data.design import holes
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Built, Given, read_later
from jwerm.data.missing import Missing
from jwerm.history.adding import Update, add
from jwerm.history.history import History
from jwerm.history.widening import widened
from jwerm.online.forecasting import ForecastPipeline


def with_first_rows(
    pipeline: ForecastPipeline, built: Built, shared_times: bool | None, allow_gap: bool
) -> Update:
    data, design = built.data, built.design
    update = add(History.init(pipeline, data.schema, design), data, shared_times, allow_gap)
    cautions = [
        *design.sentences_on_left_out,
        *built.notes,
        *update.cautions,
        *holes.of_later_rows(data, design.calendar, Earlier().newest),
    ]
    return Update(update.history, data.shaped(update.forecasts), cautions)


def with_later_rows(
    history: History, given: Given, missing: Missing, shared_times: bool | None, allow_gap: bool
) -> Update:
    """Read rows as the history's design says, with a feature for each new level, and add them."""
    earlier = history.earlier
    built = read_later(given, history.design, history.schema, missing, earlier)
    data, design = built.data, built.design
    data.require_scale()
    if new_levels := data.schema.labels[history.schema.width :]:
        history = widened(history, new_levels)
        data = replace(data, schema=replace(data.schema, added=history.schema.added))
    update = add(replace(history, design=design), data, shared_times, allow_gap)
    cautions = [
        *built.notes,
        *holes.of_later_rows(data, design.calendar, earlier.newest),
        *update.cautions,
    ]
    return Update(update.history, data.shaped(update.forecasts), cautions)


def with_features(history: History, names: list[str]) -> History:
    """Add features that later rows will bring as columns."""
    design = history.design.with_numbers(names)
    return replace(widened(history, names), design=design)
