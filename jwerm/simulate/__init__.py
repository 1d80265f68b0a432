"""Seeded, batched processes whose truth is known, and the errors of any fit on them."""

from jwerm.simulate.drift import Breaks, Drift, RandomWalk, Regimes, Smooth
from jwerm.simulate.hyperplanes import hyperplanes
from jwerm.simulate.processes import autoregression, regression
from jwerm.simulate.sample import Errors, Sample
from jwerm.simulate.streams import Stream

__all__ = [
    "Breaks",
    "Drift",
    "Errors",
    "RandomWalk",
    "Regimes",
    "Sample",
    "Smooth",
    "Stream",
    "autoregression",
    "hyperplanes",
    "regression",
]
