"""The default's candidates beside the frozen models, and the mix that has the last word."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jwerm.api.backtest import backtest
from jwerm.backends.engine import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.errors import TooFewRowsError
from jwerm.losses import SQUARED
from jwerm.numerics.problems import Rounds, Turns
from jwerm.online.aggregators.mix import Mix
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.screen.outliers import FIRST_TIMES
from jwerm.transfer.pooled import Panel, pooled_forecasts
from jwerm.transfer.streams import Stream


def adaptive_forecasts(
    streams: Sequence[Stream], engine: str, devices: Any
) -> tuple[list[Reals], list[Reals]]:
    """Each stream's default backtest; and that, the last value and the pooled models as columns.

    Where one of the columns has no forecast yet, the last value stands in.
    """
    counts = [len(stream.y) for stream in streams]
    X, y, time, last = (
        np.concatenate([getattr(stream, name) for stream in streams])
        for name in ("X", "y", "time", "last_value")
    )
    panel = Panel(X, y, time, np.arange(len(streams)).repeat(counts))
    try:
        alone = backtest(
            X if X.shape[1] else None,
            y,
            time=time,
            series=panel.series,
            missing="none",  # A broken stream must not stop the others.
            engine=engine,
            devices=devices,
            progress=False,
        ).forecast
    except TooFewRowsError:
        raise TooFewRowsError(
            "Too few rows: no stream has a forecast of its own, which takes up to "
            f"{rows_to_warm_up(X.shape[1]):,} complete rows at {FIRST_TIMES} times or more. Give "
            "longer streams or fewer features."
        ) from None
    columns = np.column_stack([alone, last, pooled_forecasts(panel, last, engine, devices)])
    columns = np.where(np.isnan(columns), last[:, None], columns)
    return np.split(alone, np.cumsum(counts)[:-1]), np.split(columns, np.cumsum(counts)[:-1])


def mixed(stream: Stream, alone: Reals, adaptive: Reals, combined: Reals, engine: Engine) -> Reals:
    """Mix the stream's own forecast with the pooled models' and the frozen models' combined ones.

    A model can be wrong by any amount on rows unlike those that it was trained on, and a mixer
    learns that only afterwards. So no expert may pass both the stream's own forecast and the range
    of its earlier targets. The mix is then mixed with the stream's own forecast again: where there
    is nothing to gain, two experts cost a fifth of what nine do.
    """
    before = stream.time.searchsorted(stream.time)
    low, high = (
        extreme(np.append(np.nan, extreme.accumulate(stream.y))[before], alone)
        for extreme in (np.fmin, np.fmax)
    )
    experts = np.vstack([adaptive.T[2:], combined.T]).clip(low, high)
    every = _mix(stream, np.vstack([alone, experts]), before, engine)
    # Until the stream has a forecast of its own, the mixers wait and the steadiest recall serves.
    both = _mix(stream, np.vstack([alone, every]), before, engine)
    return np.where(np.isnan(alone), experts[-1], both)


def _mix(stream: Stream, experts: Reals, before: Integers, engine: Engine) -> Reals:
    """Starting from the first expert."""
    rule, rows = Mix(len(experts), 0, engine, SQUARED), len(stream.y)
    rounds = Rounds(
        Turns._make(np.array([[0], [rows], [0], [rows]])),
        experts,
        stream.y,
        np.ones(rows),
        ragged.closes(stream.time, np.array([rows])),
        before,
        np.full((rows, rule.outputs), np.nan),
    )
    return rule.run(rule.start(1), rounds)[1][:, -1]
