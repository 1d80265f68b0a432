"""The default and each of its families, beside a Kalman filter and LightGBM."""

from collections.abc import Iterator
from pathlib import Path

import jwerm
from experiments.drift import backtests, rivals
from experiments.drift.hindsight import best_plain_loss
from experiments.drift.runs import read_runs
from experiments.markdown import print_ratios

COLUMNS = "Default", "Linear default", "Kalman by likelihood", "LightGBM", "Default / best family"


def report(folder: Path) -> None:
    def rows() -> Iterator[tuple[str, list[float]]]:
        for run in read_runs(folder):
            if run.series is not None:
                continue
            default, linear = (
                jwerm.backtest(run.X, run.y, model=model, **backtests.options(run))
                for model in (None, "linear")
            )
            others = (run.per_series(own) for own in (rivals.kalman, rivals.lightgbm))
            best = best_plain_loss(run)
            ratios = [run.loss(own) / best for own in (default.forecast, linear.forecast, *others)]
            yield run.name, [*ratios, default.forecast_loss / default.experts.loss.min()]

    print_ratios("Squared error over the best plain scheme in hindsight", COLUMNS, rows())
