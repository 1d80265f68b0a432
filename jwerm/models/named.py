"""From what a user gives as ``model`` to a `Model`."""

from collections.abc import Sequence
from typing import TypeAlias, cast

from jwerm.errors import InputError
from jwerm.losses import SQUARED, Loss
from jwerm.models.basis.model import KINDS, Basis
from jwerm.models.estimator.model import Estimator, boosted_trees
from jwerm.models.estimator.several import Estimators
from jwerm.models.estimator.worker import EstimatorLike
from jwerm.models.kalman.model import Kalman
from jwerm.models.linear.model import Linear
from jwerm.models.linear.spelling import read_linear
from jwerm.models.model import Model
from jwerm.models.networks import MLP, as_network
from jwerm.models.networks.model import FlaxModule

NAMES = "linear", "kalman", *KINDS, "mlp", "trees"

ModelChoice: TypeAlias = (
    Model
    | str
    | EstimatorLike
    | FlaxModule
    | Sequence[FlaxModule]
    | Sequence[EstimatorLike | Estimator]
    | None
)
"""A model, its short name, or one or more estimators or flax modules."""


def has_no_settings(given: ModelChoice) -> bool:
    """Tell whether a model is at most named, so that the default may choose its settings."""
    return given is None or (isinstance(given, str) and ":" not in given)


def require_model(given: ModelChoice, loss: Loss | None = None) -> Model:
    """The loss matters only to the trees, whose estimator is built for it."""
    if given is None:
        return Linear()
    if isinstance(given, Model):
        return given
    if isinstance(given, list | tuple):
        return as_network(given) or Estimators(cast(Sequence[EstimatorLike], given))
    if not isinstance(given, str):
        return as_network(given) or Estimator(cast(EstimatorLike, given))
    name, colon, rest = given.strip().lower().partition(":")
    if name in KINDS and (rest.isdecimal() or not colon):
        return Basis(name, int(rest) if rest else "auto")
    if name == "linear" and colon:
        return read_linear(rest)
    if colon or name not in NAMES:
        raise InputError(
            f"model is {given!r:.60}; choose from {', '.join(NAMES)}. A basis may have a size, as "
            "in spline:8, and linear may have settings, as in linear:l1=1,10:total=1."
        )
    if name == "trees":
        return boosted_trees(loss or SQUARED)
    return {"linear": Linear, "kalman": Kalman, "mlp": MLP}[name]()
