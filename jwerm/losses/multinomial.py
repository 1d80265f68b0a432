"""The log loss of a target that names one of many classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jwerm.common import checks
from jwerm.common.arrays import Flags, Integers, Reals, namespace
from jwerm.losses.base import Loss, Values

MOST_CLASSES = 500
_FLOOR = 1e-15


@dataclass(frozen=True)
class Multinomial(Loss):
    """Minus the logarithm of the probability that was given to the class that came.

    A prediction has the classes as its last axis, and a target is a place along that axis.

    Args:
        room: How many classes a network has outputs for. Other models take classes as they come.
    """

    room: int | None = None
    kind = "multinomial"
    title = "log loss"
    predicts_probability = predicts_classes = True

    def __post_init__(self) -> None:
        if self.room is not None:
            room = checks.integer("The number of classes", self.room, 2, MOST_CLASSES)
            object.__setattr__(self, "room", room)

    @property
    def name(self) -> str:
        return self.kind if self.room is None else f"{self.kind}:{self.room}"

    def __call__(self, prediction: Values, target: Values) -> Values:
        xp = namespace(prediction, target)
        is_class = target[..., None] == xp.arange(prediction.shape[-1])
        return of_chance(cast(Values, (prediction * is_class).sum(axis=-1) + 0 * target))


def of_chance(chance: Values) -> Values:
    """Give the same loss from the probability of the class that came."""
    xp = namespace(chance)
    return cast(Values, -xp.log(xp.maximum(chance, _FLOOR)))


def of_logits(logits: Float[Array, " classes"], target: Float[Array, ""]) -> Float[Array, ""]:
    """Give the same loss as a function of one row's scores, for training a network."""
    is_class = jnp.arange(len(logits), dtype=target.dtype) == target
    return jax.nn.logsumexp(logits) - jnp.where(is_class, logits, 0).sum()


def most_likely(chances: Reals, order: Sequence[int]) -> Integers:
    """Give each row's likeliest class. A tie goes to the one that comes first in that order."""
    return np.take(order, chances.take(order, axis=1).argmax(axis=1))


def softmax(scores: Reals, among: Flags | bool = True) -> Reals:
    """Turn scores into probabilities along the last axis, with 0 for the classes not ``among``."""
    scores = np.where(among, scores, -np.inf)
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / np.einsum("...k->...", odds)[..., None]
