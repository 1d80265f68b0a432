"""How often the intervals of `rolling` hold the truth, and its tests reject a true null."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.signal import lfilter

import jwerm
from experiments.markdown import print_header, print_row
from jwerm import Exponential, Window

Reals = NDArray[np.float64]
HALF_LIVES = 20, 60, 250
ROWS, DATES, SERIES = 300_000, 80_000, 20


def persistent(shocks: Reals, correlation: float) -> Reals:
    """Give an autoregression of order 1 with the variance of its shocks."""
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks, axis=0)


def overlapping(shocks: Reals, span: int) -> Reals:
    return lfilter(np.ones(span) / np.sqrt(span), [1], shocks, axis=0)


NOISES: dict[str, tuple[str, Callable[[Reals, Reals], tuple[Reals, Reals]]]] = {
    "independent": ("white", lambda x, e: (x, e)),
    "variance 1 + x²": ("white", lambda x, e: (x, e * np.sqrt(1 + x**2))),
    "variance x²": ("white", lambda x, e: (x, e * x)),
    "AR(0.5)": ("newey-west", lambda x, e: (persistent(x, 0.5), persistent(e, 0.5))),
    "AR(0.8)": ("newey-west", lambda x, e: (persistent(x, 0.8), persistent(e, 0.8))),
    "sums of 5": ("newey-west", lambda x, e: (persistent(x, 0.9), overlapping(e, 5))),
    "AR(0.5), variance 1 + x²": (
        "newey-west",
        lambda x, e: (x := persistent(x, 0.5), persistent(e, 0.5) * np.sqrt(1 + x**2)),
    ),
    "no autocorrelation": ("newey-west", lambda x, e: (x, e)),
    "AR(0.9)": ("newey-west", lambda x, e: (persistent(x, 0.9), persistent(e, 0.9))),
}


def _shares(fits: jwerm.Rolling, first: int, stride: int, rejecting: bool) -> list[str]:
    """Give each scheme's share for the intercept and for the slope, whose truth is 0."""
    t, freedom = fits.t_statistics[first::stride], fits.degrees_of_freedom[first::stride]
    p_values = 2 * stats.t.sf(np.abs(t), freedom[..., None])
    assert np.isfinite(p_values).all()
    rejected = 100 * (p_values < 0.05).mean(axis=0)
    return [f"{a:.1f}, {b:.1f}" for a, b in (rejected if rejecting else 100 - rejected)]


def single_series() -> None:
    columns = ["Errors", *(f"Half-life {h}" for h in HALF_LIVES), "Classic, at 60"]
    print_header("Coverage of 95% intervals: intercept, slope", "Noise", columns)
    for seed, (name, (errors, make)) in enumerate(NOISES.items()):
        x, y = make(*np.random.default_rng(seed).normal(size=(2, ROWS)))
        robust = jwerm.rolling(x, y, Exponential(HALF_LIVES), errors=errors)
        classic = jwerm.rolling(x, y, Exponential(60))
        shares = (_shares(fits, 2_500, 5, rejecting=False) for fits in (robust, classic))
        print_row(name, [errors, *(cell for cells in shares for cell in cells)])
        if name == "AR(0.8)":
            pairs = zip(HALF_LIVES, robust.lags[-1].tolist(), strict=True)
            plain = (jwerm.rolling(x, y, Exponential(h), errors=errors, lags=n) for h, n in pairs)
            cells = [_shares(fits, 2_500, 5, rejecting=False)[0] for fits in plain]
            print_row(name, ["the same lags, given", *cells, ""])


def pooled_panels() -> None:
    grid = Window("250 steps") + Exponential("120 steps")
    columns = ["Window 250", "Half-life 120", "Classic", "`lags=0`"]
    print_header("Rejections at 5%: intercept, slope", "Labels", columns)
    time, series = np.divmod(np.arange(DATES * SERIES), SERIES)
    for span, common in (5, 0.3), (21, 0.0), (21, 0.3):
        rng = np.random.default_rng(span)
        own, shared = rng.normal(size=(2, DATES, SERIES)), rng.normal(size=(2, DATES, 1))
        x, y = np.sqrt(1 - common) * own + np.sqrt(common) * shared
        x, y = persistent(x, 0.95).ravel(), overlapping(y, span).ravel()
        runs = (
            jwerm.rolling(x, y, weights, time=time, series=series, pooled=True, errors=e, lags=lags)
            for weights, e, lags in [
                (grid, None, None),
                (grid[0], "classic", None),
                (grid[0], None, 0),
            ]
        )
        cells = [c for fits in runs for c in _shares(fits, 1_000 * SERIES, SERIES, rejecting=True)]
        print_row(f"sums of {span}, {common:.0%} common", cells)
