"""Losses, for training and for scoring.

A model gives a *score*. The *prediction* is that score, or for the logistic loss a probability and
for the Poisson and gamma losses a mean. Each loss is a hashable value, and works on NumPy and on
JAX arrays.
"""

from jwerm.losses.base import KernelForm, Loss, Shape
from jwerm.losses.builtin import (
    SQUARED,
    Absolute,
    Clipped,
    Huber,
    Logistic,
    Pinball,
    Poisson,
    Squared,
    ZeroOne,
)
from jwerm.losses.custom import Custom
from jwerm.losses.gamma import Gamma
from jwerm.losses.multinomial import Multinomial
from jwerm.losses.parsing import LossChoice, require_loss
from jwerm.losses.vector import VectorLoss

__all__ = [
    "SQUARED",
    "Absolute",
    "Clipped",
    "Custom",
    "Gamma",
    "Huber",
    "KernelForm",
    "Logistic",
    "Loss",
    "LossChoice",
    "Multinomial",
    "Pinball",
    "Poisson",
    "Shape",
    "Squared",
    "VectorLoss",
    "ZeroOne",
    "require_loss",
]
