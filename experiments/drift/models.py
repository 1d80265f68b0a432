"""Beyond least squares: the logistic default, boosted trees, and curves."""

import time
from pathlib import Path

import numpy as np

import jwerm
from experiments.drift.runs import read_runs
from experiments.markdown import print_header, print_row
from jwerm.common.arrays import Reals

RIVER_STEPS = 0.01, 0.03, 0.1, 0.3  # The first is its default.
TREE_TABLE, WEEK = "bike_dc_hourly", 168
MODELS = None, "linear", "step", "spline", "fourier", "polynomial", "mlp"


def binary(folder: Path) -> None:
    """Log loss, on every table whose target is 0 or 1."""
    from sklearn.metrics import log_loss

    rivers = [f"river, step {step:g}" for step in RIVER_STEPS]
    print_header("Log loss", "Set", ["Default", "Full history", *rivers, "Seconds"])
    for run in read_runs(folder):
        if run.delay == 1 and run.series is None and np.isin(run.y, (0, 1)).all():
            start = time.perf_counter()
            result = jwerm.backtest(run.X, run.y, loss="logistic", progress=False)
            taken, rows = time.perf_counter() - start, result.scored
            peers = (log_loss(run.y[rows], _river(run.X, run.y, s)[rows]) for s in RIVER_STEPS)
            losses = result.forecast_loss, result.baseline_loss, *peers
            print_row(run.table, [*(f"{loss:.4f}" for loss in losses), f"{taken:.0f}"])


def _river(X: Reals, y: Reals, step: float) -> Reals:
    from river import linear_model, optim, preprocessing

    learner = linear_model.LogisticRegression(optim.SGD(step), intercept_lr=step)
    model, forecasts = preprocessing.StandardScaler() | learner, []
    for row, target in zip(X.tolist(), y, strict=True):
        forecasts.append(model.predict_proba_one(dict(enumerate(row)))[True])
        model.learn_one(dict(enumerate(row)), bool(target))
    return np.array(forecasts)


def trees(folder: Path) -> None:
    for run in read_runs(folder):
        if (run.table, run.delay) == (TREE_TABLE, 1):
            start = time.perf_counter()
            result = jwerm.backtest(run.X, run.y, model="trees", refit_every=WEEK)
            print(f"\n### Trees on {run.table}, in {time.perf_counter() - start:.0f} s\n\n{result}")


def curves(rows: int = 4000, seeds: int = 5) -> None:
    """A wave that travels, a parabola that turns over, and an interaction in the second process."""
    print_header("Squared error over the noise's", "Process", [m or "default" for m in MODELS])
    for name, interaction in ("Additive", 0), ("With an interaction", 1):
        losses = np.zeros((seeds, len(MODELS)))
        for seed in range(seeds):
            rng, phase = np.random.default_rng(seed), np.linspace(0, np.pi, rows)
            a, b, c = X = rng.uniform(-1, 1, (3, rows))
            y = np.sin(3 * a + phase) + np.cos(phase) * b**2 + c + 2 * interaction * a * b
            y += 0.3 * rng.normal(size=rows)
            for k, model in enumerate(MODELS):
                forecast = jwerm.backtest(X.T, y, model=model, progress=False).forecast
                losses[seed, k] = np.mean((forecast - y)[rows // 10 :] ** 2) / 0.3**2
        print_row(name, (f"{loss:.2f}" for loss in losses.mean(axis=0)))
