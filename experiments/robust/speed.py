"""What robust errors cost, beside classic ones and beside statsmodels."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import statsmodels.api as sm

import jwerm
from experiments.markdown import print_header, print_row
from jwerm import Expanding, Exponential, Weights, Window

CASES: list[tuple[str, int, int, int, Weights]] = [
    ("20,000 by 4, full history", 20_000, 1, 4, Expanding()),
    ("200,000 by 4, full history", 200_000, 1, 4, Expanding()),
    ("200,000 by 4, window 250", 200_000, 1, 4, Window(250)),
    ("200,000 by 4, half-life 250", 200_000, 1, 4, Exponential(250)),
    ("10,000 by 20, window 250", 10_000, 1, 20, Window(250)),
    ("200 series of 1,000 by 1, window 250", 1_000, 200, 1, Window(250)),
    ("200 pooled series of 2,500 by 4, window 250", 2_500, 200, 4, Window("250 steps")),
]


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def costs() -> None:
    columns = ["Classic, µs a row", "White", "Newey-West", "Clustered"]
    print_header("CPU time over that of classic errors", "Rows by features", columns)
    rng = np.random.default_rng(0)
    for name, dates, count, features, weights in CASES:
        X, y = rng.normal(size=(dates * count, features)), rng.normal(size=dates * count)
        date, series = np.divmod(np.arange(len(y)), count)
        pooled = "pooled" in name
        run = partial(jwerm.rolling, X, y, weights, time=date, series=series, pooled=pooled)
        classic = min(seconds(partial(run, errors="classic")) for _ in range(2))
        kinds = ["white", "newey-west", *["clustered"] * pooled]
        ratios = [f"{seconds(partial(run, errors=kind)) / classic:.1f}" for kind in kinds]
        print_row(name, [f"{classic / len(y) * 1e6:.1f}", *ratios, *[""] * (not pooled)])


def against_statsmodels() -> None:
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5_000, 4)), rng.normal(size=5_000)
    design, options = sm.add_constant(X), {"maxlags": 5, "use_correction": True}
    ours, theirs = [], []

    def loop() -> None:
        for stop in range(250, len(y) + 1):
            model = sm.OLS(y[stop - 250 : stop], design[stop - 250 : stop])
            theirs.append(model.fit(cov_type="HAC", cov_kwds=options).bse)

    def roll() -> None:
        ours.append(jwerm.rolling(X, y, Window(250), errors="newey-west", lags=5))

    ratio = seconds(loop) / min(seconds(roll) for _ in range(2))
    gap = np.abs(ours[0].standard_errors[249:, 0] / theirs - 1).max()
    print(f"\nA loop of statsmodels takes {ratio:.0f} times as long, and differs by {gap:.0e}.")
