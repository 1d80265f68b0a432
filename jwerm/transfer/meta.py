"""One stream's meta-learner: least squares on chosen models' predictions, on a sliding window."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.transfer.exchange import ReceivedModels, SharedModels, UsableModels, stable_by
from jwerm.transfer.history import ModelHistory
from jwerm.transfer.models import ModelBatch, StreamModel, StreamPredictor
from jwerm.transfer.recall import recall
from jwerm.transfer.ridge import solve_ridge
from jwerm.transfer.rules import select
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import SortedStream

AVERAGED_ROWS = 20
"""The paper averages the foreign models for a new stream's first so many rows."""
OWN_MODELS = 12
"""Beside the shared pool, the default keeps so many of a stream's own latest stable models."""
PENALTY = 10
"""The ridge is so many times the best input's mean squared error: about ±0.3 on each weight."""

_BEFORE_ANY_ROW = -2
_BEFORE_ANY_MODEL = -1


class _Span(NamedTuple):
    """Rows that are predicted from one fit of the meta-learner.

    Attributes:
        rows: The rows to predict.
        known: How many learnable rows the fit may use.
        switch: The index of the detector's latest switch. It is negative before the first.
        fresh: Whether this is the stream's first span, or the first since that switch.
    """

    rows: Int[np.ndarray, " rows"]
    known: int
    switch: int
    fresh: bool


class MetaForecasts(NamedTuple):
    """What a stream's rows got from the frozen models. It is NaN or -1 where there was none.

    Attributes:
        local: The forecast of the stream's own model in force.
        combined: The meta-learner's forecast, and for the default also recall's forecasts.
        used: How many models the meta-learner used, the local one among them.
        leader: The number of the model with the most weight.
        calculations: How many metrics were computed at that row to choose the models.
    """

    local: Float[np.ndarray, " rows"]
    combined: Float[np.ndarray, "rows combinations"]
    used: Int[np.ndarray, " rows"]
    leader: Int[np.ndarray, " rows"]
    calculations: Int[np.ndarray, " rows"]

    @classmethod
    def blank(cls, rows: int, combinations: int) -> "MetaForecasts":
        """Make the arrays, with no forecast in them yet."""
        return cls(
            local=np.full(rows, np.nan),
            combined=np.full((rows, combinations), np.nan),
            used=np.zeros(rows, np.int64),
            leader=np.full(rows, -1),
            calculations=np.zeros(rows, np.int64),
        )

    def extended(self, rows: int) -> "MetaForecasts":
        """Copy the arrays, with room for so many rows in all."""
        done, combinations = self.combined.shape
        return ragged.concatenate(self, self.blank(rows - done, combinations))


def paper_forecasts(
    stream: SortedStream,
    history: ModelHistory,
    own: Sequence[StreamModel],
    received: ReceivedModels,
    settings: Settings,
    earlier: MetaForecasts,
) -> MetaForecasts:
    """Combine the stream's ``own`` model in force with those received, as the paper does."""
    found = earlier.extended(len(stream.y))
    predict = StreamPredictor(stream)
    candidates = UsableModels(ModelBatch(()))
    chosen = np.empty(0, np.int64)
    stable = stable_by(own, len(stream.learnable))
    spans = _spans(stream, history, len(earlier.local), settings.cadence, early_cadence=1)
    for rows, known, switch, fresh in spans:
        local = own[history.in_force[switch]] if switch >= 0 else None
        if fresh:
            candidates = received.at(stream.horizons[rows[0]], stable_by(stable, known), local)
        batches = candidates.batch, ModelBatch([local] if local else [])
        numbers = np.hstack([batch.numbers for batch in batches])
        if not len(numbers):
            continue
        first = history.since[switch] if fresh and local else max(known - 2 * settings.window, 0)
        window = stream.learnable[first:known]
        predictions = predict(batches, np.r_[window, np.resize(rows, settings.cadence)])
        past, now = predictions[: len(window)], predictions[len(window) :]
        y = stream.y[window]

        inputs = np.arange(len(numbers))
        if local:
            # CS-Clust holds its choice until the next switch.
            if fresh or candidates.clusters is None:
                eligible = candidates.batch.numbers != local.number
                chosen, spent = select(past[:, :-1], y, eligible, candidates.clusters, settings)
                found.calculations[rows[0]] = spent
            local_column = len(numbers) - 1
            inputs = np.append(chosen, local_column)
            found.local[rows] = now[: len(rows), local_column]
        if local or known >= AVERAGED_ROWS:
            forecast, influence = _least_squares(past[:, inputs], y, now[:, inputs], penalty=0)
        else:
            forecast, influence = now.mean(axis=1), np.ones(len(numbers))
        found.combined[rows, 0] = forecast[: len(rows)]
        found.used[rows] = len(inputs)
        found.leader[rows] = numbers[inputs[influence.argmax()]]
    return found


def default_forecasts(
    stream: SortedStream,
    history: ModelHistory,
    own: Sequence[StreamModel],
    shared: SharedModels,
    settings: Settings,
    adaptive: Float[np.ndarray, "rows adaptive"],
    earlier: MetaForecasts,
) -> MetaForecasts:
    """Combine the shared models, the stream's ``own`` and the ``adaptive`` forecasts.

    Those are the columns of every table here, in that order. The model in force is the last of
    the stream's own.
    """
    size = 2 * settings.window
    cadence = settings.cadence
    found = earlier.extended(len(stream.y))
    predict = StreamPredictor(stream)
    stable = stable_by(own, len(stream.learnable))
    stable_since = np.array([model.local.stable for model in stable])
    kept = ModelBatch(())
    spans = _spans(stream, history, len(earlier.local), cadence, early_cadence=4)
    for rows, known, switch, fresh in spans:
        if not known:
            continue
        local = own[history.in_force[switch]] if switch >= 0 else None
        if fresh and local:
            stable_now = int(stable_since.searchsorted(known, side="right"))
            latest = stable[max(stable_now - OWN_MODELS, 0) : stable_now]
            kept = ModelBatch([*(model for model in latest if model is not local), local])
        candidates = shared.at(stream.horizons[rows[0]])
        offered = len(candidates.batch)
        frozen = offered + len(kept)

        # The shapes are fixed, so that no forecast's rounding depends on the rows that follow.
        training = stream.learnable.take(np.arange(known - size, known + cadence), mode="clip")
        at = np.concatenate([training, np.resize(rows, cadence)])
        predictions = np.hstack([predict((candidates.batch, kept), at), adaptive[at]])
        past, now = predictions[: len(training)], predictions[len(training) :]
        y = stream.y[training]
        if not stream.known[training[0]]:  # The rows of a stream's first time have no forecast.
            past[:] = np.where(np.isnan(past), y[:, None], past)

        window = slice(max(size - known, 0), size)
        eligible = candidates.batch.numbers != (local.number if local else -1)
        chosen, spent = select(
            past[window, :offered], y[window], eligible, candidates.clusters, settings
        )
        always_used = np.arange(frozen - 1 if local else frozen, predictions.shape[1])
        inputs = np.append(chosen, always_used)
        stacked, _ = _least_squares(past[window, inputs], y[window], now[:, inputs], PENALTY)

        squared_errors = np.subtract(past, y[:, None], out=past)
        squared_errors *= squared_errors
        squared_errors[: window.start] = 0
        arrived = np.resize(np.minimum(stream.known[rows] - known, cadence), cadence)
        prior = _prior(frozen, adaptive.shape[1])
        recalled, weights = recall(squared_errors, size, now, arrived, prior)

        found.combined[rows] = np.column_stack([stacked, recalled])[: len(rows)]
        found.used[rows] = len(inputs) - adaptive.shape[1]
        found.calculations[rows[0]] = spent
        if frozen:
            numbers = np.append(candidates.batch.numbers, kept.numbers)
            found.leader[rows] = _leaders(weights[: len(rows)], numbers)
        if local:
            found.local[rows] = now[: len(rows), frozen - 1]
    return found


def _prior(frozen: int, adaptive: int) -> Float[np.ndarray, " frozen+adaptive"]:
    """Give the adaptive forecasts together as much weight as the frozen models together."""
    return np.repeat([1 / max(frozen, 1), 1 / adaptive], [frozen, adaptive])


def _leaders(
    weights: Float[np.ndarray, "rows frozen+adaptive"], numbers: Int[np.ndarray, " frozen"]
) -> Int[np.ndarray, " rows"]:
    """Find each row's heaviest frozen model, or -1 where the adaptive forecasts outweigh them."""
    frozen, adaptive = weights[:, : len(numbers)], weights[:, len(numbers) :]
    return np.where(frozen.sum(axis=1) > adaptive.sum(axis=1), numbers[frozen.argmax(axis=1)], -1)


def _spans(
    stream: SortedStream, history: ModelHistory, done: int, cadence: int, early_cadence: int
) -> Iterator[_Span]:
    """Start a span at each switch and every ``cadence`` rows, or sooner before the first switch.

    Of the spans within the first ``done`` rows, only the last fresh one is given, since the choices
    that are made there hold until the next.
    """
    known = stream.known[stream.predictable]
    first_new = int(stream.predictable.searchsorted(done))
    starts = [0, *known.searchsorted([1, *history.switches]).tolist(), len(known)]
    for switch, (start, stop) in enumerate(pairwise(starts), _BEFORE_ANY_ROW):
        next_fresh = starts[2] if switch == _BEFORE_ANY_ROW else stop
        if stop <= start or next_fresh <= first_new:
            continue
        step = cadence if switch >= 0 else early_cadence
        next_multiple = (start // step + 1) * step
        for at, end in pairwise([start, *range(next_multiple, stop, step), stop]):
            fresh = at == start and switch != _BEFORE_ANY_MODEL
            if fresh or end > first_new:
                yield _Span(stream.predictable[at:end], int(known[at]), switch, fresh)


def _least_squares(
    past: Float[np.ndarray, "rows inputs"],
    y: Float[np.ndarray, " rows"],
    now: Float[np.ndarray, "queries inputs"],
    penalty: float,
) -> tuple[Float[np.ndarray, " queries"], Float[np.ndarray, " inputs"]]:
    """Give the forecasts, and how much each input moves them. The paper's have no penalty."""
    means = past.mean(axis=0)
    y_mean = y.mean()
    centred = past - means
    if penalty:
        errors = past - y[:, None]
        ridge = penalty * np.einsum("ij,ij->j", errors, errors).min() / len(y)
        gram = centred.T @ centred
        # The small terms keep the equations solvable where some input has no error.
        weights = solve_ridge(
            gram, (y - y_mean) @ centred, ridge + 1e-10 * gram.diagonal() + 1e-300
        )
    else:
        weights = np.linalg.lstsq(centred, y - y_mean)[0]
    return y_mean + (now - means) @ weights, np.abs(weights) * np.ptp(past, axis=0)
