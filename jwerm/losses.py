"""Losses, for training and for scoring.

A model gives a *score*. The *prediction* is that score, or for the logistic loss a probability and
for the Poisson loss a mean. Each loss is a hashable value, and works on NumPy and on JAX arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jwerm.common.arrays import Array, Flags, Integers, Reals, is_traced, jax_settings, namespace
from jwerm.common.checks import number
from jwerm.errors import InputError

SUREST = 1e-15
"""No probability is scored as nearer than this to 0 or 1, and no Poisson mean as nearer to 0."""


class Shape(IntEnum):
    SQUARED = 0
    CLIPPED = 1
    LOGISTIC = 2
    POISSON = 3


class Form(NamedTuple):
    """A loss as the kernels know it.

    A clipped one has the slope ``clip(error / width, low, high)``, and with no width it has a kink.
    """

    shape: Shape
    low: float = 0.0
    high: float = 0.0
    width: float = 0.0


@dataclass(frozen=True)
class Loss:
    """Called with (prediction, target), it gives each row's loss.

    Attributes:
        kind: Its name, without a parameter.
        title: As in "20% less squared error".
        domain: The targets that it takes, if not all.
        score_unit: What a model's score, and so a coefficient, is measured in.
        predicts_probability: Whether a prediction is the chance of a 1.
        predicts_counts: Whether it is the mean of a count, whose score is its logarithm.
        mean_stands_in: Whether the mean of a few targets is a sensible prediction.
    """

    kind: ClassVar[str]
    title: ClassVar[str]
    domain: ClassVar[str] = ""
    score_unit: ClassVar[str] = "the forecast"
    is_squared: ClassVar[bool] = False
    has_bounded_slope: ClassVar[bool] = False
    predicts_probability: ClassVar[bool] = False
    predicts_counts: ClassVar[bool] = False
    mean_stands_in: ClassVar[bool] = True

    @property
    def name(self) -> str:
        """The spelling that ``loss=`` and ``--loss`` take."""
        return self.kind

    @property
    def detail(self) -> str:
        """What tells it from others of its title."""
        return self.name.partition(":")[2]

    @property
    def aims_at(self) -> float | None:
        """The quantile that it was asked to predict, if any."""
        return None

    @property
    def form(self) -> Form | None:
        return None

    @property
    def has_slope(self) -> bool:
        """Whether it can be trained on and mixed by."""
        return True

    @property
    def predicts_scores(self) -> bool:
        """Whether it has a link of its own, so that predictions are not in the target's units."""
        return False

    def best_prediction(self, target: Reals) -> Reals:
        """The one with the least loss for each target, or NaN where no finite one has."""
        return target

    def __call__(self, prediction: Array, target: Array) -> Array:
        raise NotImplementedError

    def slope(self, prediction: Array, target: Array) -> Array:
        """The derivative in the prediction, under a JAX transformation."""
        return jax.grad(lambda values: self(values, target).sum())(prediction)

    def of_score(self, score: Array, target: Array) -> Array:
        """The loss that is trained on, up to a term in the target alone."""
        return self(score, target)

    def response(self, score: Array) -> Array:
        """The prediction that a score stands for."""
        return score

    def link(self, prediction: Reals) -> Reals:
        """The score that stands for a prediction."""
        return prediction

    def refuses(self, target: Reals) -> Flags:
        """Flag the targets that lie outside its domain."""
        return np.zeros(target.shape, bool)

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        """Keep forecasts from being surer than so many rows can justify.

        A loss with a domain has no bound near its edge, and nor has its slope. One sure forecast
        that failed would otherwise outweigh all that a mix has learnt.
        """
        return forecasts

    def rounding(self, target: Reals) -> Reals | float:
        """Give the loss that rounding alone can leave."""
        return 0.0

    def require_sound(self, predictions: Reals, targets: Reals) -> None:
        """Refuse to score by a loss that is negative or infinite at (schemes, rows) of these."""

    def best_constant(
        self, targets: Reals, weights: Reals, mean: float, deviation: float, n_eff: float
    ) -> tuple[float, float, Reals] | None:
        """Give the best constant score, how far scores may lie from it, and each row's slope there.

        It is None if there is no formula.
        """
        return None

    def __str__(self) -> str:
        return self.title


@dataclass(frozen=True)
class Squared(Loss):
    kind = "squared"
    title = "squared error"
    is_squared = True

    @property
    def form(self) -> Form:
        return Form(Shape.SQUARED)

    def __call__(self, prediction: Array, target: Array) -> Array:
        return (prediction - target) ** 2

    def slope(self, prediction: Array, target: Array) -> Array:
        return 2 * (prediction - target)

    def rounding(self, target: Reals) -> Reals:
        return 1e-26 * target**2

    def best_constant(
        self, targets: Reals, weights: Reals, mean: float, deviation: float, n_eff: float
    ) -> tuple[float, float, Reals]:
        return mean, deviation, 2 * (mean - targets)


@dataclass(frozen=True)
class Clipped(Loss):
    """A loss of the error alone, whose slope is bounded."""

    has_bounded_slope = True

    @property
    def form(self) -> Form:
        raise NotImplementedError

    def __call__(self, prediction: Array, target: Array) -> Array:
        error, slope = prediction - target, self.slope(prediction, target)
        return slope * (error - self.form.width * slope / 2)

    def slope(self, prediction: Array, target: Array) -> Array:
        (_, low, high, width), error = self.form, prediction - target
        xp = namespace(error)
        return xp.clip(error / width if width else xp.sign(error), low, high)

    def rounding(self, target: Reals) -> Reals:
        return self(target * (1 + 1e-10), target)


@dataclass(frozen=True)
class Huber(Clipped):
    """Half the squared error up to ``delta``, in the target's units, and linear beyond."""

    delta: float = 1.0
    kind = "huber"
    title = "Huber loss"

    def __post_init__(self) -> None:
        _settle(self, "delta", lambda v: (v > 1e-100) & (v < 1e100), "a positive size of error")

    @property
    def name(self) -> str:
        return f"huber:{self.delta!r}"

    @property
    def form(self) -> Form:
        return Form(Shape.CLIPPED, -self.delta, self.delta, 1.0)


@dataclass(frozen=True)
class Pinball(Clipped):
    """The loss whose best prediction is a quantile of the target."""

    quantile: float = 0.5
    kind = "pinball"
    title = "pinball loss"
    mean_stands_in = False

    def __post_init__(self) -> None:
        remedy = "a share strictly between 0 and 1, such as 0.9"
        _settle(self, "quantile", lambda v: (v > 0) & (v < 1), remedy)

    @property
    def name(self) -> str:
        return f"pinball:{self.quantile!r}"

    @property
    def aims_at(self) -> float:
        return self.quantile

    @property
    def form(self) -> Form:
        return Form(Shape.CLIPPED, -self.quantile, 1 - self.quantile)


@dataclass(frozen=True)
class Absolute(Clipped):
    kind = "absolute"
    title = "absolute error"

    @property
    def form(self) -> Form:
        return Form(Shape.CLIPPED, -1.0, 1.0)


@dataclass(frozen=True)
class Logistic(Loss):
    kind = "logistic"
    title = "log loss"
    score_unit = "the log-odds"
    predicts_probability = True
    domain = "0 and 1, or shares between them"

    @property
    def form(self) -> Form:
        return Form(Shape.LOGISTIC)

    def __call__(self, prediction: Array, target: Array) -> Array:
        xp = namespace(prediction, target)
        yes, no = (xp.log(xp.clip(share, SUREST, 1)) for share in (prediction, 1 - prediction))
        return -target * yes - (1 - target) * no

    def slope(self, prediction: Array, target: Array) -> Array:
        return (prediction - target) / jnp.maximum(prediction * (1 - prediction), SUREST)

    def of_score(self, score: Array, target: Array) -> Array:
        return namespace(score, target).logaddexp(0, score) - target * score

    def response(self, score: Array) -> Array:
        if is_traced(score):
            return jax.nn.sigmoid(score)
        return 1 / (1 + np.exp(np.minimum(-np.asarray(score), 700)))

    def link(self, prediction: Reals) -> Reals:
        return np.log(np.maximum(prediction, SUREST) / np.maximum(1 - prediction, SUREST))

    def refuses(self, target: Reals) -> Flags:
        return (target < 0) | (target > 1)

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        return forecasts.clip(0.5 / (rows + 1), 1 - 0.5 / (rows + 1))

    def best_constant(
        self, targets: Reals, weights: Reals, mean: float, deviation: float, n_eff: float
    ) -> tuple[float, float, Reals]:
        # Half a row of each class keeps the odds finite.
        share = (n_eff * np.clip(mean, 0, 1) + 0.5) / (n_eff + 1)
        return np.log(share / (1 - share)), 1.0, np.full_like(targets, (share * (1 - share)) ** 0.5)


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, the negative log-likelihood less that of a perfect fit."""

    kind = "poisson"
    title = "Poisson loss"
    score_unit = "the forecast's logarithm"
    predicts_counts = True
    domain = "counts or rates, 0 or more"

    @property
    def form(self) -> Form:
        return Form(Shape.POISSON)

    def __call__(self, prediction: Array, target: Array) -> Array:
        xp = namespace(prediction, target)
        mean = xp.maximum(prediction, SUREST)
        return xp.maximum(target * xp.log(xp.maximum(target, SUREST) / mean) + (mean - target), 0)

    def slope(self, prediction: Array, target: Array) -> Array:
        return 1 - target / jnp.maximum(prediction, SUREST)

    def of_score(self, score: Array, target: Array) -> Array:
        return namespace(score, target).exp(score) - target * score

    def response(self, score: Array) -> Array:
        xp = namespace(score)
        return xp.exp(xp.minimum(score, 80))

    def link(self, prediction: Reals) -> Reals:
        return np.log(np.maximum(prediction, SUREST))

    def refuses(self, target: Reals) -> Flags:
        return target < 0

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        return np.maximum(forecasts, baseline / 100)

    def best_constant(
        self, targets: Reals, weights: Reals, mean: float, deviation: float, n_eff: float
    ) -> tuple[float, float, Reals]:
        rate = mean if mean > 0 else float(weights @ targets) or 0.5 / n_eff
        return np.log(rate), min(deviation / rate, 1.0), rate - targets


@dataclass(frozen=True)
class ZeroOne(Loss):
    """A prediction above a half says 1."""

    kind = "zero-one"
    title = "zero-one loss"
    domain = "0 and 1"

    @property
    def has_slope(self) -> bool:
        return False

    def __call__(self, prediction: Array, target: Array) -> Array:
        return ((prediction > 0.5) != (target > 0.5)) + 0 * (prediction - target) ** 2

    def refuses(self, target: Reals) -> Flags:
        return (target != 0) & (target != 1) & ~np.isnan(target)


@dataclass(frozen=True)
class Custom(Loss):
    """The user's JAX function of one prediction and one target."""

    function: Callable[[Array, Array], Array]
    kind = "custom"
    title = "loss"
    mean_stands_in = False

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @property
    def detail(self) -> str:
        return self.name

    def require_sound(self, predictions: Reals, targets: Reals) -> None:
        """Gains are ratios of losses, and the mix doubts an expert by such a ratio too."""
        values = self(predictions, targets)
        bad = ~((values >= 0) & (values < np.inf)) & ~np.isnan(predictions - targets)
        if bad.any():
            scheme, row = np.argwhere(bad)[0]
            raise InputError(
                f"The function {self.name} is {values[scheme, row]:g} for the prediction "
                f"{predictions[scheme, row]:g} of the target {targets[row]:g}. A score "
                "must be finite and 0 or more; make it so, or name another as score."
            )

    @cached_property
    def has_slope(self) -> bool:
        """As far as some ordinary values tell."""
        values = np.array([-1e6, -30, -2, -0.3, 0, 0.2, 0.7, 1, 3, 100, 1e9])
        with jax_settings():
            return bool(np.any(jax.jit(self.slope)(*np.meshgrid(values, values))))

    @cached_property
    def predicts_scores(self) -> bool:
        """It does if some ordinary target is not its own best prediction."""
        targets = np.array([0.25, 0.75])
        return bool(
            (self(targets + np.array([[-0.01], [0.01]]), targets) < self(targets, targets)).any()
        )

    def best_prediction(self, target: Reals) -> Reals:
        best = _in_few_shapes(_minimiser, self, target)
        step = np.maximum(np.abs(best), 1) / 2
        rises = np.fmin(self(best - step, target), self(best + step, target)) - self(best, target)
        return np.where(rises > 1e-9, best, np.nan)

    def __call__(self, prediction: Array, target: Array) -> Array:
        if is_traced(prediction, target):
            values = jnp.vectorize(self.function)(prediction, target)
            return values.astype(jnp.result_type(prediction, target))
        return _in_few_shapes(_evaluated, self, prediction, target)


_evaluated = jax.jit(Custom.__call__, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def _minimiser(loss: Custom, target: jax.Array) -> jax.Array:
    """Bisects for where the slope turns, on a scale that reaches 1e13."""

    def halved(step: jax.Array, place: jax.Array) -> jax.Array:
        rises = ~(loss.slope(jnp.sinh(place), target) < 0)
        return place + jnp.where(rises, -16.0, 16.0) * 0.5 ** step.astype(float)

    return jnp.sinh(jax.lax.fori_loop(0, 56, halved, jnp.zeros_like(target)))


def _in_few_shapes(compiled: Callable[..., jax.Array], loss: Custom, *arguments: Reals) -> Reals:
    """Apply a compiled function to each cell, in float64. NaN gives NaN."""
    cells = np.stack(np.broadcast_arrays(*arguments)).astype(float)
    flat, count = np.nan_to_num(cells, nan=0.5).reshape(len(cells), -1), cells[0].size
    flat = np.pad(
        flat, ((0, 0), (0, (1 << max(count, 1023).bit_length()) - count)), constant_values=0.5
    )
    with jax_settings():
        values = np.asarray(compiled(loss, *flat), float)[:count].reshape(cells.shape[1:])
    return np.where(np.isnan(cells).any(axis=0), np.nan, values)


SQUARED = Squared()
LossChoice: TypeAlias = Loss | str | Callable[[jax.Array, jax.Array], jax.Array] | None
"""A loss, its name, or a JAX function of one prediction and one target."""
_NAMED: dict[str, type[Loss]] = {
    loss.kind: loss for loss in (Squared, Huber, Logistic, Pinball, Poisson, Absolute, ZeroOne)
}


def require_loss(argument: str, given: Any) -> Loss:
    """From a name such as ``"logistic"`` or ``"pinball:0.9"``, a ``Loss``, or a function."""
    if isinstance(given, Loss):
        return given
    if callable(given) and not isinstance(given, type):
        return _traceable(argument, given)
    name, _, value = str(given).strip().lower().replace("_", "-").partition(":")
    kind = _NAMED.get(name) if isinstance(given, str) else None
    if kind is None or (value and kind not in (Huber, Pinball)):
        raise InputError(
            f"{argument} is {given!r:.60}; choose from {', '.join(_NAMED)}. Two take a number, as "
            "in huber:2.5 and pinball:0.9. In Python it may also be a JAX function."
        )
    try:
        numbers: list[Any] = [float(value)] if value else []
    except ValueError:
        numbers = [value]
    return kind(*numbers)


def _traceable(argument: str, function: Callable[[Array, Array], Array]) -> Custom:
    try:
        with jax_settings():
            one = jax.ShapeDtypeStruct((), np.float64)
            shape = jax.eval_shape(function, one, one).shape
            hash(function)
    except Exception as error:
        raise InputError(
            f"The {argument} function failed on one prediction and one target "
            f"({type(error).__name__}: {str(error).splitlines()[0]:.120}); write it as "
            "f(prediction, target) with jax.numpy."
        ) from error
    if shape != ():
        raise InputError(
            f"The {argument} function gave shape {shape} for one prediction; return one number."
        )
    return Custom(function)


def _settle(loss: Loss, name: str, valid: Callable[[Reals], Flags], remedy: str) -> None:
    object.__setattr__(loss, name, number(name, getattr(loss, name), valid, remedy))
