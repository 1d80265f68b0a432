"""The default's forecasts that learn at every row, and its final mix of them with the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.api.backtest import backtest
from jwerm.backends.engine import Engine
from jwerm.common import ragged
from jwerm.common.arguments import DeviceChoice
from jwerm.errors import TooFewRowsError
from jwerm.losses import SQUARED
from jwerm.numerics.problems import Rounds, Turns
from jwerm.online.aggregators.mix import Mix
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.screen.outliers import FIRST_TIMES
from jwerm.transfer.pooled import StackedStreams, pooled_forecasts
from jwerm.transfer.streams import SortedStream


class AdaptiveForecasts(NamedTuple):
    """One stream's forecasts that use no frozen model.

    Attributes:
        alone: The default backtest of the stream by itself.
        columns: That forecast, the last value, and the pooled models' forecasts. The last value
            stands in wherever one of them has no forecast yet.
    """

    alone: Float[np.ndarray, " rows"]
    columns: Float[np.ndarray, "rows adaptive"]

    @property
    def pooled(self) -> Float[np.ndarray, "rows pooled"]:
        """The columns of the pooled models."""
        return self.columns[:, 2:]


def adaptive_forecasts(
    streams: Sequence[SortedStream], engine: str, devices: DeviceChoice
) -> list[AdaptiveForecasts]:
    """Backtest each stream by itself, and all of them pooled."""
    counts = [len(stream.y) for stream in streams]
    stacked = StackedStreams(
        X=np.concatenate([stream.X for stream in streams]),
        y=np.concatenate([stream.y for stream in streams]),
        last_value=np.concatenate([stream.last_value for stream in streams]),
        time=np.concatenate([stream.time for stream in streams]),
        series=np.arange(len(streams)).repeat(counts),
    )
    features = stacked.X.shape[1]
    try:
        alone = backtest(
            stacked.X if features else None,
            stacked.y,
            time=stacked.time,
            series=stacked.series,
            missing="none",  # A broken stream must not stop the others.
            engine=engine,
            devices=devices,
            progress=False,
        ).forecast
    except TooFewRowsError:
        raise TooFewRowsError(
            "Too few rows: no stream has a forecast of its own, which takes up to "
            f"{rows_to_warm_up(features):,} complete rows at {FIRST_TIMES} times or more. Give "
            "longer streams or fewer features."
        ) from None
    pooled = pooled_forecasts(stacked, engine, devices)
    columns = np.column_stack([alone, stacked.last_value, pooled])
    columns = np.where(np.isnan(columns), stacked.last_value[:, None], columns)
    starts = np.cumsum(counts)[:-1]
    return list(map(AdaptiveForecasts, np.split(alone, starts), np.split(columns, starts)))


def mixed(
    stream: SortedStream,
    adaptive: AdaptiveForecasts,
    combined: Float[np.ndarray, "rows combinations"],
    engine: Engine,
) -> Float[np.ndarray, " rows"]:
    """Mix the stream's own forecast with the pooled models' and the frozen models' combined ones.

    A model can be wrong by any amount on rows unlike those that it was trained on, and a mixer
    learns that only afterwards. So no expert may pass both the stream's own forecast and the range
    of its earlier targets. The mix is then mixed with the stream's own forecast again: where there
    is nothing to gain, two experts cost a fifth of what nine do.
    """
    alone = adaptive.alone
    before = stream.time.searchsorted(stream.time)
    lowest = np.append(np.nan, np.fmin.accumulate(stream.y))[before]
    highest = np.append(np.nan, np.fmax.accumulate(stream.y))[before]
    experts = np.vstack([adaptive.pooled.T, combined.T])
    experts = experts.clip(np.fmin(lowest, alone), np.fmax(highest, alone))
    every = _mix(stream, np.vstack([alone, experts]), before, engine)
    # Until the stream has a forecast of its own, the mixers wait and the steadiest recall serves.
    both = _mix(stream, np.vstack([alone, every]), before, engine)
    return np.where(np.isnan(alone), experts[-1], both)


def _mix(
    stream: SortedStream,
    experts: Float[np.ndarray, "experts rows"],
    before: Int[np.ndarray, " rows"],
    engine: Engine,
) -> Float[np.ndarray, " rows"]:
    """Mix the experts, starting from the first. Each row learns from the ``before`` earliest."""
    rule = Mix(len(experts), 0, engine, SQUARED)
    rows = len(stream.y)
    rounds = Rounds(
        Turns._make(np.array([[0], [rows], [0], [rows]])),
        experts,
        stream.y,
        np.ones(rows),
        ragged.closes(stream.time, np.array([rows])),
        before,
        np.full((rows, rule.outputs), np.nan),
    )
    _, issued, _ = rule.run(rule.start(1), rounds)
    return issued[:, -1]
