"""How good the default is: on a folder of real tables, and on simulated trouble.

The folder holds NAME.parquet files with a target `y`, and reference.json, which gives for each run
"NAME@DELAY" its `delay`, its `first_scored_row` and the loss of the `best_plain` scheme.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import jwerm
from jwerm.tables import read_table

Reals = NDArray[np.float64]
PLAIN_GRIDS = {
    "15 half-lives": jwerm.Exponential([*2 ** np.arange(14), np.inf]),
    "11 windows": jwerm.Window(2 ** np.arange(3, 14)),
    "2 + 2": jwerm.Window([50, 250]) + jwerm.Exponential([8, 64]),
}


def real(folder: Path) -> None:
    print(f"| Run | Default | {' | '.join(PLAIN_GRIDS)} |\n|---|{'--:|' * (1 + len(PLAIN_GRIDS))}")
    ratios = []
    for name, run in json.loads((folder / "reference.json").read_text()).items():
        table = read_table(folder / f"{name.split('@')[0]}.parquet", target="y")
        X, y, scored = table.features, table.target, slice(run["first_scored_row"], None)
        forecast = jwerm.backtest(X, y, delay=run["delay"]).forecast
        row = [np.mean((forecast - y)[scored] ** 2) / run["best_plain"]]
        for grid in PLAIN_GRIDS.values():
            result = jwerm.backtest(X, y, grid, delay=run["delay"], keep="predictions")
            errors = np.column_stack([result.forecast, result.predictions]) - y[:, None]
            mix, *schemes = np.mean(errors[scored] ** 2, axis=0)
            row.append(mix / min(schemes))
        ratios.append(row)
        _print_row(name, row)
    _print_row("**geometric mean**", np.exp(np.log(ratios).mean(axis=0)))
    _print_row("**worst**", np.max(ratios, axis=0))


def simulated() -> None:
    for delay in (1, 22):
        results = [jwerm.backtest(*_steady(seed), delay=delay) for seed in range(200)]
        cost = np.mean([result.forecast_loss / result.baseline_loss for result in results]) - 1
        claims = sum(result.forgetting_helps for result in results)
        print(f"No drift, delay {delay}: {cost:+.2%} on full history; {claims} of 200 claim a gain")
    harm = []
    for seed, row in enumerate([0, 1, 2, 10, 30, 31, 100, 500] * 5):
        X, y = _steady(seed)
        later, cells = slice(row + 1000, row + 1500), (y, *X.T)[seed // 8]
        clean = np.mean((jwerm.backtest(X, y).forecast - y)[later] ** 2)
        cells[row] = 1e6 * cells.std()
        harm.append(np.mean((jwerm.backtest(X, y).forecast - y)[later] ** 2) / clean - 1)
    print(f"One absurd cell, 1,000 to 1,500 rows later: at worst {max(harm):+.2%} in 40 trials")


def _steady(seed: int) -> tuple[Reals, Reals]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 4))
    return X, X @ rng.normal(size=4) + rng.normal(size=2000)


def _print_row(name: str, values: list[float] | Reals) -> None:
    print(f"| {name} | {' | '.join(f'{value:.3f}' for value in values)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="without it, only the simulations run")
    if folder := parser.parse_args().folder:
        real(folder)
    simulated()
