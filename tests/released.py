"""The cases behind ``data/released-v1.zip``, which holds files that release 0.1.0 wrote.

Run under that release, this module writes the archive: for each case, a forecaster that was saved
after its first rows, and the forecasts that the release went on to make for the others.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

import jwerm

ROWS, SAVED_AFTER = 360, 240
HALF_LIVES = jwerm.Exponential([30, np.inf])
PANEL = {"time": "t", "series": "shop"}
CASES = {
    "default": {"level": [80, 95]},
    "dated": {"time": "t", "delay": 3, "level": 90},
    "warming-up": {},
    "young": {"delay": 5},
    "panel": PANEL,
    "pooled": PANEL | {"pooled": True, "level": 90},
    "shared": PANEL | {"memory": "shared"},
    "leader": {"select": "leader"},
    "gradient": {"select": "gradient"},
    "half-lives": {"weights": HALF_LIVES},
    "half-lives-warming-up": {"weights": HALF_LIVES},
    "named-linear": {"model": "linear"},
    "no-intercept": {"weights": HALF_LIVES, "model": jwerm.Linear(intercept=False)},
    "windows": {"weights": jwerm.Window([20, 80]), "select": "leader", "refit_every": 7},
    "penalties": {"weights": jwerm.Brown(0.05) + jwerm.PowerLaw(1), "model": jwerm.Linear(2, 3)},
    "logistic": {"loss": "logistic"},
    "poisson": {"loss": "poisson", "level": 90},
    "pinball": {"weights": HALF_LIVES, "loss": "pinball:0.8"},
    "spline": {"weights": HALF_LIVES, "model": jwerm.Basis("spline")},
    "mlp": {"weights": HALF_LIVES, "model": jwerm.MLP(width=4, depth=1)},
    "estimator": {"weights": HALF_LIVES, "model": Ridge(1e-9)},
}
SAVED_EARLY = {"warming-up": 20, "half-lives-warming-up": 20, "young": 40}


def rows_of(name):
    """A case's columns and targets, and how many rows its file holds. They need no generator."""
    settings, t = CASES[name], np.arange(ROWS)
    X = {"x": np.sin(t**2 / 7), "price": 1000 + np.cos(t**2 / 11)}
    y = 5 + X["x"] * (1 + t / 200) + np.cos(t**2 / 3) / 3
    y = {"logistic": 1.0 * (y + np.sin(t**2 / 5) > 5), "poisson": np.round(y)}.get(name, y)
    if "series" in settings:
        X |= {"t": t // 2, "shop": np.array(["a", "b"])[t % 2]}
    elif "time" in settings:
        X |= {"t": t}
    return X, y, SAVED_EARLY.get(name, SAVED_AFTER)


def part(X, y, rows):
    return {name: column[rows] for name, column in X.items()}, y[rows]


def write(path):
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as out,
    ):
        for name, settings in CASES.items():
            X, y, saved = rows_of(name)
            forecaster = jwerm.Forecaster(**settings).fit(*part(X, y, slice(saved)))
            forecaster.save(Path(folder, f"{name}.npz"))
            forecaster.partial_fit(*part(X, y, slice(saved, None)))
            np.save(Path(folder, f"{name}.npy"), forecaster.forecast_)
        for file in sorted(Path(folder).iterdir()):
            out.write(file, file.name)


if __name__ == "__main__":
    write(sys.argv[1])
