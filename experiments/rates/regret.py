"""What the default backtest loses to the best fixed half-life, which it is not told."""

import numpy as np
from matplotlib.axes import Axes

import jwerm
from experiments.rates.measures import batched
from experiments.rates.report import Report
from jwerm import simulate
from jwerm.common.arrays import Reals

HALF_LIVES = jwerm.Exponential(np.r_[2 ** np.arange(2, 14.5, 0.5), np.inf])
FIRST_ROW, STRETCHES = 100, 100
PANEL = ("The default backtest", "row", "regret against the best half-life")


def plot(
    report: Report, axes: Axes, label: str, replicates: int, rows: int, **process: object
) -> None:
    """Regret is excess risk summed over the rows so far, less that of the best in hindsight."""
    ends = np.linspace(FIRST_ROW, rows, STRETCHES + 1).astype(int)[1:]

    def measure(sample: simulate.Sample) -> Reals:
        default = jwerm.backtest(**sample.panel, progress=False).forecast
        fixed = jwerm.walk_forward(**sample.panel, weights=HALF_LIVES, progress=False).predictions
        forecasts = np.column_stack([default, fixed]).reshape(*sample.y.shape, -1)
        excess = np.square(forecasts - sample.truth[:, :, None])[:, FIRST_ROW:]
        return excess.cumsum(axis=1)[:, ends - FIRST_ROW - 1]

    totals = batched(
        measure, replicates, rows, width=3 * len(HALF_LIVES), seed=report.seed, **process
    )
    best = 1 + int(totals[:, -1, 1:].mean(axis=0).argmin())
    half_life = HALF_LIVES.half_life[best - 1]
    memory = f"half-life {half_life:,.0f}" if half_life < np.inf else "full history"
    axes.set(xscale="linear", yscale="linear")
    axes.axhline(0, color="black", linewidth=0.6)
    report.curve(axes, f"{label}: {memory}", ends, totals[:, :, 0] - totals[:, :, best], marker="")
    name = f"The default's excess risk over that of {memory}, {label}"
    report.find(name, lambda both: both[0] / both[1], totals[:, -1, [0, best]])
    report.find(
        f"Its regret a row, {label}",
        lambda total: total / (rows - FIRST_ROW),
        totals[:, -1, 0] - totals[:, -1, best],
    )
