"""jwerm's own forecasts and intervals on a run."""

import jwerm
from experiments.drift.runs import Run
from jwerm.common.arrays import Reals

SELECTORS = ("mix", "leader", "gradient")


def forecast(run: Run, select: str) -> Reals:
    return jwerm.backtest(run.X, run.y, select=select, **options(run)).forecast


def interval(run: Run, level: int) -> tuple[Reals, Reals]:
    return jwerm.backtest(run.X, run.y, level=[level], **options(run)).interval(level)


def options(run: Run) -> dict[str, object]:
    # A single series gets no times, so that its delay counts rows, as it does for the peers.
    panel = {} if run.series is None else {"time": run.time, "series": run.series}
    return {"delay": run.delay, "progress": False, **panel}
