"""Jobs that are one step from the plain ones, each as a multiple of its plain neighbour's time."""

from collections.abc import Callable
from functools import partial

import numpy as np

import jwerm
from experiments.benchmarks.grids import HALF_LIVES, ROWS
from experiments.benchmarks.measure import Target, in_turn, table

FEATURES, BACKTEST_ROWS, WINDOW = 7, 100_000, 250

Job = Callable[[], object]


def beside_plain() -> list[Target]:
    print(f"\n| At {FEATURES} features | ms | Its plain neighbour, ms |\n|---|--:|--:|")
    targets = []
    for name, (job, plain, bound) in _pairs().items():
        job(), plain()
        own, other = in_turn(job, plain, repeats=8)
        print(f"| {name} | {1e3 * own:.3g} | {1e3 * other:.3g} |", flush=True)
        targets.append(Target(f"{name} / its plain neighbour, time", own / other, high=bound))
    return targets


def _pairs() -> dict[str, tuple[Job, Job, float]]:
    """Each job, with its neighbour and the bound on their ratio."""
    X, y = table(ROWS, FEATURES)
    walk = partial(jwerm.walk_forward, X, y)
    plain = partial(walk, jwerm.Exponential(HALF_LIVES))
    row_weights = np.random.default_rng(1).uniform(0.5, 2, ROWS)
    hours = np.datetime64("2020", "us") + np.arange(ROWS).astype("m8[h]")
    durations = jwerm.Exponential([f"{round(60 * half_life)}min" for half_life in HALF_LIVES])
    backtest = partial(jwerm.backtest, *table(BACKTEST_ROWS, FEATURES), progress=False)
    series = np.arange(BACKTEST_ROWS) % 100
    return {
        "64 half-lives at a delay of 5": (partial(plain, delay=5), plain, 1.5),
        "64 half-lives with row weights": (partial(plain, sample_weight=row_weights), plain, 1.3),
        "64 half-lives as durations": (partial(walk, durations, time=hours), plain, 1.5),
        "Rolling fits of one window": (
            partial(jwerm.rolling, X, y, jwerm.Window(WINDOW)),
            plain,
            1,
        ),
        "Default backtest with intervals": (partial(backtest, level=[80, 95]), backtest, 1.15),
        "Default backtest as 100 series": (partial(backtest, series=series), backtest, 4),
    }
