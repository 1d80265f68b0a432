"""Example 4.8: after a break, the drift error is (the old regime's weight * the jump) ** 2.

It is measured from the fits, as the part of their error that lies along the jump, and not from the
weighted target, for which the formula holds by construction.
"""

from dataclasses import dataclass

import numpy as np

import jwerm
from experiments.rates import regret
from experiments.rates.measures import Memories, batched
from experiments.rates.report import REFERENCE, Report
from jwerm import simulate, theory
from jwerm.common.arrays import Reals


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    since: tuple[int, ...]
    backtests: int
    backtest_rows: int
    size: float = 1
    features: int = 4


SIZES = {
    "quick": Settings(100, (50, 800, 5), (100,), 4, 1000),
    "full": Settings(1000, (25, 6400, 17), (50, 200, 800), 200, 4000),
}


def run(s: Settings, report: Report) -> None:
    *panels, backtest = report.panels(
        ("Windows", "n_eff", "drift error"),
        ("Exponential weights", "n_eff", "drift error"),
        regret.PANEL,
    )
    for axes, family in zip(panels, ("window", "exponential"), strict=True):
        axes.set_yscale("linear")
        weights, rows, n_eff = Memories.of(family, *s.n_eff)
        measured, formulas = [], []
        for since in s.since:
            drift = simulate.Breaks(rows - since, s.size)

            def measure(sample: simulate.Sample, weights: jwerm.Weights = weights) -> Reals:
                return _along_the_jump(sample, weights)

            process = {"drift": drift, "inputs": "normal", "seed": report.seed}
            shares = batched(measure, s.replicates, rows, s.features, **process)
            formulas.append(theory.break_drift(weights, rows, rows - since, s.size))
            # Two replicates' shares are independent, so their product is unbiased for the square.
            squares = shares[::2] * shares[1::2] * s.size**2
            measured.append(squares)
            report.curve(axes, f"{since} rows after", n_eff, squares, linestyle="")
            axes.plot(n_eff, formulas[-1], label="Example 4.8", **REFERENCE)
        gaps = (np.hstack(measured) - np.hstack(formulas)) / s.size**2
        name = f"Largest gap from the formula, in squared jumps, {family}"
        report.find_gap(name, gaps, 0.05)
    drift = simulate.Breaks(s.backtest_rows // 2, s.size)
    regret.plot(
        report,
        backtest,
        "a break halfway",
        s.backtests,
        s.backtest_rows,
        features=s.features,
        drift=drift,
    )


def _along_the_jump(sample: simulate.Sample, weights: jwerm.Weights) -> Reals:
    """How far each fit lies from the new truth towards the old, as a share of the way."""
    fitted = jwerm.fit(**sample.panel, weights=weights, progress=False).coefficients
    old, new = sample.coefficients[:, 0], sample.coefficients[:, -1]
    back = (old - new) / np.square(old - new).sum(axis=1, keepdims=True)
    return np.einsum("rgk,rk->rg", fitted - new[:, None], back)
