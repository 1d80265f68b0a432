"""Runs whose numbers are pinned in ``fixtures/pinned.npz``, so that a refactoring cannot move them.

After a change that is meant to move forecasts, run this file to pin them again.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import jwerm
from jwerm import Basis, Brown, Expanding, Exponential, Linear, PowerLaw, Window

FILE = Path(__file__).parent / "fixtures" / "pinned.npz"
GRID = Window([20, 60]) + Exponential([8, 40]) + Expanding()


def table(rows=360, series=1):
    """Daily rows with a drifting slope, a weekly season, gaps and one absurd cell."""
    rng = np.random.default_rng(series)
    step = np.arange(rows) // series
    a, b, noise = rng.normal(size=(3, rows))
    y = 5 + np.linspace(-2, 2, rows) * a + b + 2 * (step % 7 == 5) + noise
    a[rng.choice(rows, 4)], y[rng.choice(rows, 4)], y[rows // 2] = np.nan, np.nan, 1e4
    day = np.datetime64("2024-01-01") + step
    shop, weight = np.arange(rows) % series, rng.uniform(0.5, 2, rows)
    return pd.DataFrame({"day": day, "shop": shop, "a": a, "b": b, "weight": weight, "y": y})


def backtest(*model, series=1, target=lambda y: y, **options):
    rows = table(series=series)
    options |= {"series": rows.shop} if series > 1 else {}
    result = jwerm.backtest(rows[["a", "b"]], target(rows.y), *model, time=rows.day, **options)
    ends = [end for level in np.ravel(options.get("level", [])) for end in result.interval(level)]
    return result.forecast, *ends, result.loss, [*result.baselines.values(), result.gain.estimate]


def walk_forward(*model, series=1, **options):
    rows = table(120, series)
    options |= {"series": rows.shop} if series > 1 else {}
    result = jwerm.walk_forward(rows[["a", "b"]], rows.y.clip(0, 20), *model, **options)
    return [result.predictions[30::3]]


def fit():
    rows = table()
    fitted = jwerm.fit(rows[["a", "b"]], rows.y, GRID, Linear(ridge=[0, 3]))
    return fitted.coefficients, fitted.predict([[1, 2], [0, -1]])


def rolling():
    rows = table(120)
    result = jwerm.rolling(rows[["a", "b"]], rows.y, Exponential(20))
    return result.coefficients[10:], result.standard_errors[10:]


def forecaster():
    rows = table(series=3).drop(columns="weight")
    live = jwerm.Forecaster(time="day", series="shop", lags=[1, 7], level=90)
    live.fit(rows[:240], "y").partial_fit(rows[240:330], "y")
    return live.forecast_, *live.interval(90), live.predict(rows[330:333].drop(columns="y"))


def single_rows():
    rows = table().dropna()
    X, y = rows[["a", "b"]].to_numpy(), rows.y.to_numpy()
    live = jwerm.Forecaster().fit(X[:300], y[:300])
    return [live.partial_fit(x, v).forecast_ for x, v in zip(X[300:], y[300:], strict=True)]


RUNS = {
    "default": backtest,
    "intervals under a delay": lambda: backtest(level=[80, 95], delay=5),
    "cadence": lambda: backtest(refit_every=10, delay="2d"),
    "row weights": lambda: backtest(sample_weight=table().weight, current=Window(50)),
    "panel": lambda: backtest(series=3, level=90),
    "pooled": lambda: backtest(series=3, pooled=True, delay=2),
    "shared memory": lambda: backtest(series=3, memory="shared"),
    "own grid": lambda: backtest(GRID + Brown(0.1) + PowerLaw(1), Linear(ridge=[0, 2])),
    "leader": lambda: backtest(Window(["30d", "90d"]), select="leader"),
    "gradient": lambda: backtest(select="gradient"),
    "splines": lambda: backtest(GRID, Basis("spline", 4)),
    "huber": lambda: backtest(loss="huber"),
    "logistic": lambda: backtest(loss="logistic", target=lambda y: 1.0 * (y > 5)),
    "poisson": lambda: backtest(loss="poisson", target=lambda y: y.clip(0, 20).round(), level=80),
    "walk": lambda: walk_forward(GRID, delay=3),
    "walk of a panel": lambda: walk_forward(GRID, Linear(anchor=2), series=2, refit_every=4),
    "walk under huber": lambda: walk_forward(GRID, Linear(ridge=1), loss="huber"),
    "fit": fit,
    "rolling": rolling,
    "forecaster": forecaster,
    "single rows": single_rows,
}


def numbers(name):
    return np.concatenate([np.ravel(part) for part in RUNS[name]()])


if __name__ == "__main__":
    np.savez_compressed(FILE, **{name: numbers(name) for name in RUNS})
