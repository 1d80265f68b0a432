"""The default, and mixes of plain grids, over the best scheme in hindsight. Panels are left out."""

from pathlib import Path

import numpy as np

import jwerm
from experiments.drift.hindsight import best_plain_loss
from experiments.drift.runs import Run, read_runs
from experiments.markdown import print_ratios

PLAIN_GRIDS = {
    "15 half-lives": jwerm.Exponential([*2 ** np.arange(14), np.inf]),
    "11 windows": jwerm.Window(2 ** np.arange(3, 14)),
    "2 + 2": jwerm.Window([50, 250]) + jwerm.Exponential([8, 64]),
}


def report(folder: Path) -> None:
    rows = ((run.name, _ratios(run)) for run in read_runs(folder) if run.series is None)
    print_ratios("The default and plain grids", ["Default", *PLAIN_GRIDS], rows)


def _ratios(run: Run) -> list[float]:
    default = jwerm.backtest(run.X, run.y, delay=run.delay)
    ratios = [run.loss(default.forecast) / best_plain_loss(run)]
    for grid in PLAIN_GRIDS.values():
        result = jwerm.backtest(run.X, run.y, grid, delay=run.delay, keep="predictions")
        ratios.append(run.loss(result.forecast) / min(map(run.loss, result.predictions.T)))
    return ratios
