"""The settings of a grid of Kalman filters."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common import checks
from jwerm.common.arguments import Length, Numbers
from jwerm.common.arrays import Reals, crossed
from jwerm.common.durations import read_duration
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Loss
from jwerm.models.kalman.learner import KalmanLearner
from jwerm.models.kalman.traced import TracedKalman
from jwerm.models.learner import Learner
from jwerm.models.linear.model import Linear
from jwerm.models.model import Model, Setup
from jwerm.models.traced import TracedLearner
from jwerm.numerics.problems import FilterProblem, FilterSettings
from jwerm.weights import Exponential, Family, Weights

_LARGEST_VARIANCE = 1e6


class Kalman(Model):
    """A linear model whose level and slopes are random walks, and whose error may persist.

    Each row costs O(p²), and the memory is fixed. Variances are in units of that of a row's own
    noise. Lists are crossed: level varies slowest, then slopes, then persistence, then error. A
    filter forgets by itself, so its weights are ``Expanding()``.

    Args:
        level: The variance that the level gains at each step.
        slopes: The same for the slope of each standardised feature.
        persistence: The share of itself that the autoregressive error keeps at each step.
        error: That error's variance. By default it is ``3 * persistence / (1 - persistence)``.
        per: A duration that counts as one step, such as ``"1d"``, so that longer gaps between
            rows forget more. By default each distinct time is a step.
        scale: Whether features and row weights are measured by their running means and spreads.
    """

    has_coefficients = True
    forgets_by_itself = True

    def __init__(
        self,
        level: Numbers = (0, 1e-3, 0.1),
        slopes: Numbers = (0, 1e-5, 1e-3),
        persistence: Numbers = 0,
        error: Numbers | None = None,
        *,
        per: Length | None = None,
        scale: bool = True,
    ) -> None:
        checks.require_concrete(per=per)
        self.level, self.slopes = _variances("level", level), _variances("slopes", slopes)
        self.persistence = checks.parameter(
            "persistence", persistence, lambda v: (v >= 0) & (v < 1), "a share from 0 to under 1"
        )
        self.error = None if error is None else _variances("error", error)
        self.per, self.scale = per, checks.flag("scale", scale)
        if per is not None and not isinstance(per, str):
            raise InputError(f'per is {per!r:.60}; give a duration as text, such as "1d".')
        self.duration = None if per is None else read_duration("per", per)
        given = crossed(
            level=self.level,
            slopes=self.slopes,
            persistence=self.persistence,
            error=np.zeros(1) if self.error is None else self.error,
        )
        if self.error is None:
            given["error"] = usual_error(given["persistence"])
        self.filters = FilterSettings(**given)

    @property
    def arguments(self) -> dict[str, object]:
        given = super().arguments
        return {name: np.asarray(value).tolist() for name, value in given.items()}

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        columns = self.filters._asdict()
        return columns if self.error is not None else dict(list(columns.items())[:-1])

    @property
    def counts_time(self) -> bool:
        return self.duration is not None

    @property
    def remembering(self) -> Bool[np.ndarray, " settings"]:
        return are_static(self.filters)

    def with_full_history(self) -> Self:
        if self.remembering.any():
            return self
        other = copy(self)
        other.filters = FilterSettings._make(np.append(own, 0) for own in self.filters)
        return other

    def memories(self, weights: Weights) -> Weights:
        steps = half_lives(self.filters).tolist()
        if self.duration is None:
            return Exponential([own if own == np.inf else f"{own:.6f} steps" for own in steps])
        # No duration is longer than 100 years.
        seconds = (own * self.duration for own in steps)
        return Exponential([np.inf if own > 3e9 else f"{own:.6f}s" for own in seconds])

    def plain(self) -> Linear:
        return Linear()

    def checked_loss(self, loss: Loss | None) -> Loss:
        if loss is not None and not can_filter(loss):
            raise InputError(
                f"Kalman takes a Newton step at each row, which the loss {loss.name} does not "
                "allow; choose squared, huber, logistic, poisson or gamma, or the model Linear."
            )
        return loss or SQUARED

    def is_capped(self, family: Family, loss: Loss) -> bool:
        return False

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        return KalmanLearner(self._problem(weights, setup), setup, self.duration)

    def traced_learner(self, weights: Weights, setup: Setup) -> TracedLearner:
        return TracedKalman(self._problem(weights, setup), setup, self.duration)

    def _problem(self, weights: Weights, setup: Setup) -> FilterProblem:
        first = weights.families[0]
        if len(weights) > 1 or first.name != "expanding":
            raise InputError(
                f"weights is {weights!r:.60}, but a Kalman filter forgets by itself; give "
                "jwerm.Expanding(), and set its level and slopes."
            )
        return FilterProblem(setup.loss, self.scale, self.filters)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"Kalman({arguments})"


def usual_error(persistence: Reals) -> Reals:
    """Give a variance that vanishes with the persistence, and whose shocks stay of one size."""
    return 3 * persistence / (1 - persistence)


def can_filter(loss: Loss) -> bool:
    """Tell whether a loss has the curvature that a Newton step needs."""
    form = loss.form
    return form is not None and (form.width > 0 or not loss.has_bounded_slope or bool(loss.domain))


def are_static(filters: FilterSettings[np.ndarray]) -> Bool[np.ndarray, " filters"]:
    return (filters.level == 0) & (filters.slopes == 0) & (filters.persistence == 0)


def half_lives(filters: FilterSettings[np.ndarray]) -> Float[np.ndarray, " filters"]:
    """Give the half-life, in steps, of the level or the slopes, whichever wander faster.

    Once settled, the filter of a random walk is an exponential average. Over a long memory, a
    persistent error counts as so much more noise.
    """
    noise = 1 + filters.error * (1 + filters.persistence) / (1 - filters.persistence)
    ratio = np.maximum(filters.level / noise, filters.slopes / (1 + filters.error))
    with np.errstate(divide="ignore"):
        return np.log(2) / (2 * np.arcsinh(np.sqrt(ratio) / 2))


def _variances(name: str, values: Numbers) -> Reals:
    remedy = f"a variance from 0 to {_LARGEST_VARIANCE:,.0f}"
    return checks.parameter(name, values, lambda v: (v >= 0) & (v <= _LARGEST_VARIANCE), remedy)
