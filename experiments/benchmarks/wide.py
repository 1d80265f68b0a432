"""The default backtest on wide designs, whose time should grow as the square of the features."""

from functools import partial

import jwerm
from experiments.benchmarks.measure import Target, seconds, table

NARROW, WIDE = 30, 240


def growth() -> list[Target]:
    """A short table is mostly warm-up and fixed costs, so a longer one is timed too."""
    print(f"\n| Rows | {NARROW} features, s | {WIDE} features, s |\n|--:|--:|--:|")
    targets = []
    for rows in (1000, 4000):
        jobs = [partial(jwerm.backtest, *table(rows, features)) for features in (NARROW, WIDE)]
        jobs[0]()
        narrow, wide = (seconds(job, 2) for job in jobs)
        print(f"| {rows:,} | {narrow:.3g} | {wide:.3g} |")
        name = f"Default backtest of {rows:,} rows: {WIDE} features / {NARROW}, time"
        targets.append(Target(name, wide / narrow, high=(WIDE / NARROW) ** 2))
    return targets
