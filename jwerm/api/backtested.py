"""Runs a backtest, and keeps the history that a forecaster goes on from."""

from dataclasses import replace

import jax
import numpy as np

from jwerm.api.backtest import run
from jwerm.api.result import Backtest
from jwerm.data import spill
from jwerm.data.design.reading import Built
from jwerm.evaluation.ages import Ages
from jwerm.history.adding import Update
from jwerm.history.history import History
from jwerm.history.long_gaps import Timed
from jwerm.history.open_rows import are_open
from jwerm.online.forecasting import ForecastPipeline
from jwerm.persist.checkpoint import Checkpoint
from jwerm.weights import Weights


def backtested(
    pipeline: ForecastPipeline,
    built: Built,
    current: Weights | None,
    progress: bool,
    checkpoint: Checkpoint | None,
    allow_gap: bool,
) -> tuple[Backtest, Update]:
    """The open rows are swept last, so that one sweep gives the state that comes before them."""
    data = pipeline.timeline.arrange(built.data)
    history = History.init(pipeline, data.schema, built.design)
    swept, closed = data, len(data)
    if data.time is not None:
        series = np.broadcast_to(0, len(data)) if data.series is None else data.series
        rows = Timed(series, data.time, data.targets)
        history = replace(history, gaps=history.gaps.checked(data.schema, rows, allow_gap))
        flags = are_open(*rows, data.schema.count, pipeline.timeline.coupled)
        swept, closed = data.ending_with(flags), closed - spill.count(np.asarray, flags)
    built = built._replace(data=swept)
    result, state, outputs = run(
        pipeline, built, current, frozenset(), progress, checkpoint, closed
    )
    said = spill.mapped(lambda *own: np.column_stack(own), outputs.forecast, outputs.ends)
    history = replace(history, state=state)
    if history.log is None:
        return result, Update(history, said, [])

    in_order, size = said, max(spill.PIECE, len(history.log.entries.rows.time))
    if (copied := swept.swept()) is not swept and swept.order is not None:
        swept, in_order = copied, spill.take(said, swept.order)
    steps = Ages(swept, whole=pipeline.timeline.coupled).steps_of_rows()
    for start in range(0, closed, size):  # A piece costs as much as the whole ledger.
        spill.release()
        at = swept.at(piece := slice(start, min(start + size, closed)))
        own = np.r_[piece] if steps is None else steps[at]
        history = history.logging(swept.read(at), start, own, in_order[at])
    if closed < len(data):
        at = np.arange(closed, len(data)) if swept.order is None else swept.order[closed:]
        history = replace(history, open_rows=jax.tree.map(np.array, swept.read(at)))
    return result, Update(history, said, [])
