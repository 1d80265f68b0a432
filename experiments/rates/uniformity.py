"""Theorem 4.2 holds for a whole grid at once, at a price that is logarithmic in its size.

Neighbouring half-lives give nearly the same fit, which makes that easy. The hard grid gives each
scheme a random few of the rows, so that their errors are nearly independent.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import jwerm
from experiments.rates.measures import Memories, batched
from experiments.rates.report import REFERENCE, Report
from jwerm import simulate
from jwerm.common.arrays import Reals


@dataclass(frozen=True)
class Settings:
    replicates: int
    doublings: int
    n_eff: tuple[float, float]
    features: int = 1


SIZES = {"quick": Settings(40, 8, (200, 800)), "full": Settings(200, 10, (200, 1000))}


def run(s: Settings, report: Report) -> None:
    (axes,) = report.panels(
        ("The worst scheme of a grid", "schemes, G", "largest error · n_eff / (1 + p)")
    )
    axes.set_yscale("linear")
    sizes, rng = 2 ** np.arange(s.doublings + 1), np.random.default_rng(report.seed)
    half_lives = Memories.of("exponential", *s.n_eff, sizes[-1])
    rows = half_lives.rows
    chosen = rng.permuted(np.tile(np.arange(rows) < s.n_eff[0], (sizes[-1], 1)), axis=1)
    for name, weights in {
        "half-lives": half_lives.weights,
        "random rows": jwerm.Profile(chosen * 1.0),
    }.items():

        def measure(sample: simulate.Sample, weights: jwerm.Weights = weights) -> Reals:
            return sample.errors(weights, points=64, progress=False).learning

        learning = batched(measure, s.replicates, rows, s.features, width=100, seed=report.seed)
        scaled = learning * weights.n_eff(rows) / (1 + s.features)
        # A grid of G takes every so many schemes, and all such grids are averaged.
        worst = np.column_stack(
            [scaled.reshape(len(scaled), size, -1).max(axis=1).mean(axis=1) for size in sizes]
        )
        report.curve(axes, name, sizes, worst)
        report.find(f"Late growth over early growth, {name}", _bend, worst, 1, (None, 1.2))
    expected = stats.chi2.ppf(np.exp(-np.exp(-np.euler_gamma) / sizes), 1 + s.features)
    axes.plot(sizes, expected / (1 + s.features), label="G independent errors, about", **REFERENCE)


def _bend(worst: Reals) -> float:
    """From 4 schemes on, the rise over the second half of the doublings, over that in the first.

    It is 1 for a logarithm. Over eight doublings, as low a power as ``G ** 0.07`` gives over 1.2.
    """
    first, middle, last = worst[2], worst[len(worst) // 2 + 1], worst[-1]
    return (last - middle) / (middle - first)
