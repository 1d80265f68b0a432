"""Models, and the learners that fit them under a grid of weights.

It imports nothing by itself, for the workers that fit a user's estimator must not load JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jwerm.models.learner import Batch, Learner, LearnerState, Queries
    from jwerm.models.model import Model, Setup
    from jwerm.models.simple import Recursive, Refitting
    from jwerm.models.training_set import TrainingSet
    from jwerm.numerics.problems import Predictions

__all__ = [
    "Batch",
    "Learner",
    "LearnerState",
    "Model",
    "Predictions",
    "Queries",
    "Recursive",
    "Refitting",
    "Setup",
    "TrainingSet",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in "simple", "model":
            if hasattr(module := import_module(f"jwerm.models.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'jwerm.models' has no attribute {name!r}")
