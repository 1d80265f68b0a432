"""Backtests with other losses, models and rules, beside the default on the same rows."""

from functools import partial

import numpy as np

import jwerm
from experiments.benchmarks.measure import Target, in_turn, table

FEATURES, SIZES = 7, (5_000, 50_000)


def beside_default() -> list[Target]:
    """The logistic target is whether the usual one, with logistic noise, is positive."""
    print("\n| Backtest | Rows | Its time, s | The default's, s |\n|---|--:|--:|--:|")
    targets = []
    for rows in SIZES:
        X, y = table(rows, FEATURES)
        events = 1.0 * (y + 3 * np.random.default_rng(1).logistic(size=rows) > 0)
        default = partial(jwerm.backtest, X, progress=False)
        jobs = (
            ("Logistic", partial(default, events, loss="logistic"), 4),
            ("Huber", partial(default, y, loss="huber"), 4),
            ("Splines", partial(default, y, model="spline"), 6),
            ("Gradient tuning", partial(default, y, select="gradient"), 5),
        )
        # The first round warms up.
        base, *times = in_turn(partial(default, y), *(run for _, run, _ in jobs))
        for (name, _, bound), taken in zip(jobs, times, strict=True):
            print(f"| {name} | {rows:,} | {taken:.2f} | {base:.2f} |", flush=True)
            label = f"{name}, {rows:,} rows: time / the default backtest's"
            targets.append(Target(label, taken / base, high=bound))
    return targets
