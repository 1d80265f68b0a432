"""Example 3.1: when only the noise grows, the discrepancy is large and there is no drift error.

The weighted target is then the truth by construction. What can be tested is that the fits' excess
risk is all explained by the noise, with nothing left over for drift.
"""

from dataclasses import dataclass

import numpy as np

import jwerm
from experiments.rates import regret
from experiments.rates.measures import Memories, batched
from experiments.rates.report import REFERENCE, Report, near
from jwerm import simulate, theory
from jwerm.common.arrays import Reals


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    backtests: int
    backtest_rows: int
    noise: tuple[float, float] = (1, 3)
    features: int = 4


SIZES = {
    "quick": Settings(100, (50, 5000, 5), 4, 1000),
    "full": Settings(2000, (100, 10_000, 9), 200, 4000),
}


def run(s: Settings, report: Report) -> None:
    axes, backtest = report.panels(
        ("Windows, as the noise goes from {:g} to {:g}".format(*s.noise), "n_eff", "squared error"),
        regret.PANEL,
    )
    weights, rows, n_eff = Memories.of("window", *s.n_eff)
    noise = np.linspace(*s.noise, rows + 1)

    def measure(sample: simulate.Sample) -> Reals:
        errors = sample.errors(weights, progress=False)
        # The gap between the next row's loss and the past's, for one function: the truth.
        past = jwerm.weighted_risk(np.square(sample.y - sample.truth), weights)
        return np.stack([errors.excess, noise[-1] ** 2 - past], 1)

    found = batched(measure, s.replicates, rows, s.features, noise=noise, seed=report.seed)
    excess, discrepancy = found.swapaxes(0, 1)
    formula = theory.variance_discrepancy(weights, noise**2)
    from_noise = (1 + s.features) * np.square(weights.matrix(rows)) @ noise[:-1] ** 2
    report.curve(axes, "discrepancy", n_eff, discrepancy, linestyle="")
    axes.plot(n_eff, formula, label="Example 3.1", **REFERENCE | {"linestyle": ":"})
    report.curve(axes, "excess risk", n_eff, excess, linestyle="")
    axes.plot(n_eff, from_noise, label="the noise's share, with no drift error", **REFERENCE)
    report.find("Discrepancy of full history", float, discrepancy[:, -1], *near(formula[-1]))
    report.find("Excess risk of full history", float, excess[:, -1], from_noise[-1])
    report.find(
        "Excess risk over the noise's share, mean of the windows",
        np.mean,
        excess / from_noise,
        *near(1),
    )
    process = {"features": s.features, "noise": np.linspace(*s.noise, s.backtest_rows + 1)}
    regret.plot(report, backtest, "growing noise", s.backtests, s.backtest_rows, **process)
