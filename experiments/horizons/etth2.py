"""ETTh2 online: a forecast after every row, by the leak-free protocol of DSOF (ICLR 2025)."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

import jwerm
from experiments.horizons.tasks import read_table
from experiments.markdown import print_header, print_row

SCALED_BY, FIRST_SCORED, ROWS = 2880, 3600, 14400
# For each horizon: the best published error, and that of the last value.
PUBLISHED = {1: (0.365, 0.404), 24: (1.694, 1.818), 48: (2.988, 2.852)}


def squared_error(
    issued: Float[np.ndarray, "rows series horizon"],
    targets: Float[np.ndarray, "rows series"],
    first_scored: int,
) -> float:
    """Score each origin whose steps all lie between the first scored row and the end."""
    horizon = issued.shape[2]
    actual = sliding_window_view(targets[first_scored:], horizon, axis=0)
    return float(np.mean((issued[first_scored - 1 : -horizon] - actual) ** 2))


def report(path: Path) -> None:
    wide = read_table(path).pivot(index="time", columns="series", values="y")[:ROWS]
    wide = (wide - wide[:SCALED_BY].mean()) / wide[:SCALED_BY].std(ddof=0)
    targets, table = wide.to_numpy(), wide.melt(value_name="y", ignore_index=False).reset_index()
    columns = "jwerm", "Last value", "Last value, published", "Best published", "jwerm over better"
    print_header("ETTh2 online, mean squared error", "Horizon", columns)
    for horizon, (best, published_last) in PUBLISHED.items():
        result = jwerm.forecast(
            table, "y", horizon, time="time", series="series", keep=["forecasts"], progress=False
        )
        ours = squared_error(result.forecasts, targets, FIRST_SCORED)
        last = squared_error(targets[..., None].repeat(horizon, axis=2), targets, FIRST_SCORED)
        cells = ours, last, published_last, best, ours / min(best, published_last)
        print_row(str(horizon), (f"{cell:.3f}" for cell in cells))
