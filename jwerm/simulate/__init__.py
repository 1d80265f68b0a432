"""Seeded, batched processes whose truth is known, and the errors of any fit on them."""

from jwerm.simulate.drift import Breaks, Drift, RandomWalk, Regimes, Smooth
from jwerm.simulate.processes import autoregression, regression
from jwerm.simulate.sample import Errors, Sample

__all__ = [
    "Breaks",
    "Drift",
    "Errors",
    "RandomWalk",
    "Regimes",
    "Sample",
    "Smooth",
    "autoregression",
    "regression",
]
