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
_HOMES = {
    "models.learner": ["Batch", "Learner", "LearnerState", "Queries"],
    "models.model": ["Model", "Setup"],
    "models.simple": ["Recursive", "Refitting"],
    "models.training_set": ["TrainingSet"],
    "numerics.problems": ["Predictions"],
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jwerm.{home}"), name)
    raise AttributeError(f"module 'jwerm.models' has no attribute {name!r}")
