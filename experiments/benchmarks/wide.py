"""The default backtest on wide designs: its time, and what its renewals cost in accuracy."""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from scipy.signal import lfilter
from scipy.stats import gmean

import jwerm
from experiments.benchmarks.measure import Reals, Target, seconds, table

NARROW, WIDE = 30, 240


def growth() -> list[Target]:
    """A short table is mostly warm-up and fixed costs, so a longer one is timed too."""
    print(f"\n| Rows | {NARROW} features, s | {WIDE} features, s |\n|--:|--:|--:|")
    targets = []
    for rows in (1000, 3000):
        jobs = [partial(jwerm.backtest, *table(rows, features)) for features in (NARROW, WIDE)]
        jobs[0]()
        narrow, wide = (seconds(job, 2) for job in jobs)
        print(f"| {rows:,} | {narrow:.3g} | {wide:.3g} |")
        name = f"Default backtest of {rows:,} rows: {WIDE} features / {NARROW}, time"
        targets.append(Target(name, wide / narrow, high=(WIDE / NARROW) ** 2))
    return targets


def accuracy() -> list[Target]:
    """Compare the default with itself as it is on a narrow design, with a renewal at every row."""
    print("\n| Process | Squared error | With a renewal at every row |\n|---|--:|--:|")
    ratios = []
    for name, X, y in _drifting(rows=1500, features=128):
        own = jwerm.backtest(X, y).forecast_loss
        with patch("jwerm.online.default.WIDE", np.inf):
            exact = jwerm.backtest(X, y).forecast_loss
        print(f"| {name} | {own:.4f} | {exact:.4f} |")
        ratios.append(own / exact)
    return [Target("Wide default / a renewal at every row, loss", gmean(ratios), high=1.005)]


def _drifting(rows: int, features: int) -> Iterator[tuple[str, Reals, Reals]]:
    rng, at = np.random.default_rng(0), np.arange(rows)
    X, noise = rng.normal(size=(rows, features)), rng.normal(size=rows)
    draws = rng.normal(size=(rows, features)) / np.sqrt(features)
    slopes, walk = 2 * draws[0], 2 * draws[0] + 0.1 * draws.cumsum(axis=0)
    level = rng.normal(size=rows)
    slow = lfilter([0.2], [1, -0.98], X, axis=0)
    factors = X[:, :3] @ rng.normal(size=(3, features)) + 0.3 * rng.normal(size=X.shape)
    flags = np.eye(features)[at % features]
    for name, design, signal in (
        ("Slopes that walk", X, (X * walk).sum(axis=1)),
        ("Slopes that break", X, (X * 2 * draws[at // 400]).sum(axis=1)),
        ("A level that walks", X, X @ slopes + 0.4 * level.cumsum()),
        ("A level that jumps", X, X @ slopes + 4 * level[at // 100]),
        ("Slow features", slow, (slow * walk).sum(axis=1)),
        ("Three factors", factors, (factors * walk).sum(axis=1)),
        ("Flags of a cycle", flags, 2 * np.sin(at % features / 4) + 0.2 * level.cumsum()),
    ):
        yield name, design, signal + noise
