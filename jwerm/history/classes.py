"""Gives a history more classes, as if it had always had them and they had never come."""

from dataclasses import replace

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.ragged import Ragged
from jwerm.data.classes import Classes
from jwerm.history.history import History
from jwerm.history.rewinding import now_and_then
from jwerm.online.forecasting import ForecastPipeline, with_guarded


def with_classes(history: History, classes: Classes) -> History:
    """The ``classes`` begin with the history's own."""
    return now_and_then(history, lambda own: _with_classes(own, classes))


def _with_classes(history: History, classes: Classes) -> History:
    old, schema, state = history.pipeline, replace(history.schema, classes=classes), history.state
    pipeline = ForecastPipeline(old.recipe, old.timeline, schema, old.engine)
    added = pipeline.issued - old.issued

    def padded(chances: Reals) -> Reals:
        """A row with no forecast has none of the new classes either."""
        return np.concatenate([chances, 0 * chances[..., -1:].repeat(added, axis=-1)], axis=-1)

    assert state.aggregator is not None
    assert state.predictor.tallies is not None
    record = state.aggregator.record
    record = record._replace(forecasts=padded(record.forecasts), issued=padded(record.issued))
    state = with_guarded(
        state._replace(aggregator=state.aggregator._replace(record=record)),
        fits=pipeline.learner.with_new_classes(state.predictor.fits),
        tallies=state.predictor.tallies.with_new_classes(added),
    )
    if (log := history.log) is not None:
        entries, counts = log.entries
        entries = entries._replace(forecasts=padded(entries.forecasts))
        log = log._replace(entries=Ragged(entries, counts))
    return replace(history, pipeline=pipeline, schema=schema, state=state, log=log)
