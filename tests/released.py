"""The cases behind ``fixtures/released-v1.zip``, which holds files that release 0.1.0 wrote.

Run under that release, this module writes the archive: for each case, a forecaster that was saved
after its first rows, and the forecasts that the release went on to make for the others. For the
states that its command saved, they are the forecasts of its backtest of the whole table.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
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
    "spline-huber": {"weights": HALF_LIVES, "model": jwerm.Basis("spline", 4), "loss": "huber"},
    "mlp": {"weights": HALF_LIVES, "model": jwerm.MLP(width=4, depth=1)},
    "module": {"weights": HALF_LIVES, "model": jwerm.Network(nn.Dense(1), 300, 64, 0.1)},
    "estimator": {"weights": HALF_LIVES, "model": Ridge(1e-9)},
}
SAVED_EARLY = {"warming-up": 20, "half-lives-warming-up": 20, "young": 40}

# The options, the days with a target, and the days after those that only ask for a forecast.
COMMANDS = {
    "lags": ("--lags 1,7,price:1 --calendar weekday --level 90", 240, 0),
    "lags-panel": ("--series shop --lags 2 --delay 2 --select leader", 240, 0),
    "asked-one": ("--lags 1 --select leader --level 90", 240, 1),
    "asked-within-delay": ("--lags 7 --delay 7 --select leader", 240, 7),
    "asked": ("--lags 1 --level 90", 240, 30),
    "asked-gradient": ("--delay 3 --select gradient", 240, 30),
    "asked-young": ("--features x", 20, 30),
    "asked-panel": ("--series shop --lags 3 --delay 3", 240, 30),
    "asked-pooled": ("--series shop --pooled --delay 2d --refit-every 7d --level 90", 240, 30),
    "new-levels": ("--features x,sky", 240, 0),
    "long": ("--series shop --features x --select leader", 600, 0),
}
NEW_LEVELS_SINCE = 200


def table_of(name):
    """A command's whole table, and the rows of the file that its state was saved from."""
    options, known, asked = COMMANDS[name]
    shops = 2 if "shop" in options else 1
    t = np.arange((known + 120) * shops)
    step, x = t // shops, np.sin(t**2 / 7)
    sky = np.array(["sun", "rain", "cloud"])[(np.sin(t**2 / 13) * 99).astype(int) % 3]
    if name == "new-levels":
        sky = np.where((step >= NEW_LEVELS_SINCE) & (np.cos(t**2 / 17) > 0.5), "hail", sky)
        sky[step == NEW_LEVELS_SINCE + 5] = ""
    y = 5 + x * (1 + step / 200) + (sky == "sun") + 3 * (sky == "hail") + np.cos(t**2 / 3) / 3
    columns = {"day": np.datetime64("2024-01-01") + step, "x": x.round(6), "sky": sky}
    table = pd.DataFrame(columns | {"price": np.cos(t**2 / 11).round(6), "y": y.round(6)})
    table = table.assign(shop=np.array(["a", "b"])[t % 2]) if shops > 1 else table
    first = table.assign(y=table.y.where(step < known))[step < known + asked]
    return table, first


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


def write_command(name, folder):
    def run(line, table):
        table.to_csv(file := Path(folder, "in.csv"), index=False)
        words = line.format(file=file, state=Path(folder, f"{name}.npz"), out=out).split()
        subprocess.run([sys.executable, "-m", "jwerm", *words], check=True, capture_output=True)

    (table, first), out = table_of(name), Path(folder, "out.csv")
    backtest = f"backtest {{file}} --target y {COMMANDS[name][0]}"
    if name == "asked-young":  # A backtest needs more rows than a screen does to start.
        forecaster = jwerm.Forecaster(time="day").fit(first[["day", "x"]], first.y)
        forecaster.save(Path(folder, f"{name}.npz"))
    elif name == "new-levels":
        run(backtest + " --save {state}", first[:NEW_LEVELS_SINCE])
        run("update {state} {file}", first)
    else:
        run(backtest + " --save {state}", first)
    run(backtest + " --out {out}", table)
    np.save(Path(folder, f"{name}.npy"), pd.read_csv(out).forecast.to_numpy())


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
        for name in COMMANDS:
            write_command(name, folder)
        for file in sorted(Path(folder).glob("*.np?")):
            out.write(file, file.name)


if __name__ == "__main__":
    write(sys.argv[1])
