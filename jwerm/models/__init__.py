"""Models, and the learners that fit them under a grid of weights."""

from jwerm.models.linear import Linear, Penalties
from jwerm.models.linear_sweep import LinearSweep, SweepState

__all__ = ["Linear", "LinearSweep", "Penalties", "SweepState"]
