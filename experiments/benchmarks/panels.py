"""Many series at once: a long table, and many targets on one design."""

from functools import partial

import numpy as np
import polars as pl

import jwerm
from experiments.benchmarks import peers
from experiments.benchmarks.measure import Target, seconds, table

SERIES, ROWS, FEATURES, WINDOW = 500, 2500, 5, 250


def long_table() -> list[Target]:
    """Both get the same polars frame, with text labels and dates, in either usual order."""
    X, y = table(SERIES * ROWS, FEATURES)
    names, (series, day) = [f"x{j}" for j in range(FEATURES)], np.divmod(np.arange(len(y)), ROWS)
    keys = {"series": np.char.add("s", series.astype(str)), "day": day.astype("M8[D]")}
    frame, targets = pl.DataFrame(dict(zip(names, X.T, strict=True), y=y, **keys)), []
    print("\n| Long table sorted by | jwerm, s | polars-ols, s |\n|---|--:|--:|")
    for key in "series", "day":
        rows = frame.sort(key, maintain_order=True).rechunk()
        own = partial(
            jwerm.walk_forward,
            rows.drop("y"),
            rows["y"],
            jwerm.Window(WINDOW),
            time="day",
            series="series",
        )
        others = [
            partial(peers.ols_over, rows, names, WINDOW, woodbury) for woodbury in (False, True)
        ]
        # The peer's fit holds the row itself, so its last but one is jwerm's fit for the last row.
        last = rows.filter(pl.col("series") == rows["series"][-1])
        slopes = peers.ols_over(last, names, WINDOW, False, "coefficients").unnest("y").row(-2)
        expected = np.append(last.select(names).row(-1), 1) @ slopes
        np.testing.assert_allclose(own().predictions[-1], expected, err_msg="polars-ols disagrees")
        mine, theirs = seconds(own), min(seconds(other, 2) for other in others)
        print(f"| {key} | {mine:.3f} | {theirs:.2f} |", flush=True)
        targets.append(
            Target(f"Panel sorted by {key}: polars-ols / jwerm, time", theirs / mine, low=10)
        )
    return targets


def many_targets() -> list[Target]:
    print("\n| 500 targets: features | One design, s | As a long table, s |\n|--:|--:|--:|")
    Y, grid = np.random.default_rng(0).normal(size=(ROWS, SERIES)), jwerm.Window(WINDOW)
    for features in FEATURES, 20:
        X = table(ROWS, features)[0]
        stacked = np.tile(X, (SERIES, 1)), Y.T.ravel()
        wide = partial(jwerm.walk_forward, X, Y, grid)
        long = partial(jwerm.walk_forward, *stacked, grid, series=np.arange(SERIES).repeat(ROWS))
        np.testing.assert_allclose(
            wide().predictions[-1], long().predictions[ROWS - 1 :: ROWS], atol=1e-9
        )
        print(f"| {features} | {seconds(wide, 3):.3f} | {seconds(long, 3):.3f} |", flush=True)
    return []
