"""What each model becomes under the multinomial loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jwerm.backends import Engine
from jwerm.errors import InputError
from jwerm.losses import Loss, Multinomial, VectorLoss
from jwerm.losses.multinomial import of_logits
from jwerm.models.estimator.model import Estimator
from jwerm.models.estimator.several import Estimators, Interleaved
from jwerm.models.learner import Learner
from jwerm.models.linear.model import Linear
from jwerm.models.model import Model, Setup
from jwerm.models.multinomial.logits import FromLogits
from jwerm.models.multinomial.recursive import RecursiveClasses
from jwerm.models.multinomial.refitted import EstimatorClasses, LinearClasses
from jwerm.models.networks import MLP, Network
from jwerm.weights import Weights

_ROOM_IN_MLP = 64


@dataclass(frozen=True)
class Classifier(Model):
    """A user's model, whose learner gives the chance of each class."""

    model: Model
    is_costly = True

    @property
    def name(self) -> str:
        return f"{self.model.name} under the multinomial loss"

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        return self.model.settings(seeds)

    def is_searched(self, loss: Loss) -> bool:
        return True

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        return "numpy"


@dataclass(frozen=True)
class LinearClassifier(Classifier):
    model: Linear

    def __post_init__(self) -> None:
        plain = Linear().arguments
        for name, value in self.model.arguments.items():
            if name not in ("ridge", "intercept") and repr(value) != repr(plain[name]):
                raise InputError(f"The multinomial loss takes no {name}; give a ridge.")

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        return LinearClasses(weights, setup, self.model.penalties.ridge, self.model.intercept)


@dataclass(frozen=True)
class EstimatorClassifier(Classifier):
    model: Estimator

    def __post_init__(self) -> None:
        parameters = getattr(self.model.estimator, "get_params", dict)()
        for name, value in parameters.items():
            if name.endswith("class_weight") and isinstance(value, Mapping):
                raise InputError(
                    f"{name} names classes, but each fit numbers those of its own rows afresh; "
                    'give "balanced", or weight the rows with sample_weight.'
                )

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        if not setup.features:
            raise InputError("An estimator needs features; give X.")
        job = self.model.job(setup.seeds[0], setup.names, setup.loss)
        return EstimatorClasses(weights, setup, job)


@dataclass(frozen=True)
class EstimatorClassifiers(Classifier):
    model: Estimators

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        members = map(EstimatorClassifier, self.model.estimators)
        return Interleaved([own.learner(weights, setup) for own in members])


@dataclass(frozen=True)
class NetworkClassifier(Classifier):
    """``room`` is the number of outputs. A module has as many as the first rows have classes."""

    model: Network
    room: int | None
    crosses_seeds = takes_any_shape = True

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        return self.model.engine_name(engine, loss)

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        room = self.room or (_ROOM_IN_MLP if isinstance(self.model, MLP) else max(setup.classes, 2))
        if setup.classes > room:
            raise InputError(
                f"There are {setup.classes} classes, and the network has outputs for {room}; start "
                f'again with more, as in loss="multinomial:{2 * room}".'
            )
        network = self.model.learner(weights, setup._replace(loss=VectorLoss(of_logits, room)))
        return FromLogits(network, setup.classes)


@dataclass(frozen=True)
class OnlineSoftmax(Model):
    """The default's model, which is linear and learns by online Newton steps."""

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        return RecursiveClasses(weights, setup)

    def is_capped(self, family: object, loss: Loss) -> bool:
        return False

    def __repr__(self) -> str:
        return "the default: multinomial logistic regression"


def as_classifier(model: Model, loss: Multinomial) -> Model:
    if isinstance(model, Network):
        return NetworkClassifier(model, loss.room)
    if isinstance(model, Linear):
        return LinearClassifier(model)
    if isinstance(model, Estimators):
        for member in model.estimators:
            as_classifier(member, loss)
        return EstimatorClassifiers(model)
    if not isinstance(model, Estimator):
        raise InputError(
            f"{type(model).__name__} cannot be trained on the multinomial loss; choose Linear, "
            "MLP, a flax module or a classifier."
        )
    if not model.gives_probabilities:
        raise InputError(
            f"The multinomial loss needs probabilities, and {type(model.estimator).__name__} has "
            "no predict_proba; choose a classifier that has."
        )
    return EstimatorClassifier(model)
