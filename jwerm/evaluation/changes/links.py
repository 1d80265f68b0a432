"""The canonical links under which a coefficient is a change in log odds or in a log rate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.losses import Loss


class Link(NamedTuple):
    """An exponential family, as functions of the linear score, and the ``score`` of a mean."""

    cumulant: Callable[[Reals], Reals]
    mean: Callable[[Reals], Reals]
    variance: Callable[[Reals], Reals]
    score: Callable[[float], float]


def _logistic(score: Reals) -> Reals:
    return (1 + np.tanh(score / 2)) / 2


def _exp(score: Reals) -> Reals:
    return np.exp(np.minimum(score, 200))


LOGIT = Link(
    cumulant=lambda score: np.logaddexp(0, score),
    mean=_logistic,
    variance=lambda score: _logistic(score) * _logistic(-score),
    score=lambda mean: np.log(mean / (1 - mean)),
)
LOG = Link(cumulant=_exp, mean=_exp, variance=_exp, score=np.log)


def link_of(loss: Loss) -> Link | None:
    """Give the link of a loss, or None if its coefficients are in the target's own units."""
    if loss.predicts_probability:
        return LOGIT
    return LOG if loss.predicts_counts else None
