"""Seeded, batched processes whose truth is known, and the errors of any fit on them."""

from jwerm.simulate.drift import Breaks, Drift, RandomWalk, Regimes, Smooth
from jwerm.simulate.heating import heating
from jwerm.simulate.hyperplanes import hyperplanes
from jwerm.simulate.processes import autoregression, regression
from jwerm.simulate.sample import Errors, Sample
from jwerm.simulate.streams import Stream
from jwerm.simulate.weather import weather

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
    "heating",
    "hyperplanes",
    "regression",
    "weather",
]
