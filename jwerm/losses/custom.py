"""The user's own loss function."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_context
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common import specs
from jwerm.common.arguments import Json
from jwerm.common.arrays import Reals, is_traced, jax_settings
from jwerm.errors import InputError
from jwerm.losses.base import Loss, Values

LossFunction: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]
"""A JAX function of one prediction and one target."""

_FILLER = 0.5
"""Stands in for a missing value, and pads. It lies in the domain of all the usual losses."""


@dataclass(frozen=True)
class Custom(Loss):
    """A loss that the user has written in JAX.

    Attributes:
        function: It takes one prediction, one target and then the values in ``closed_over``.
        closed_over: The traced values that the user's function closed over.
    """

    function: Callable[..., jax.Array]
    closed_over: tuple[jax.Array, ...] = field(default=(), compare=False)
    kind = "custom"
    title = "loss"
    mean_stands_in = False

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @property
    def detail(self) -> str:
        return self.name

    def parted(self) -> tuple[Self, tuple[jax.Array, ...]]:
        return self.closing_over(()), self.closed_over

    def closing_over(self, values: tuple[jax.Array, ...]) -> Self:
        return replace(self, closed_over=values)

    def spec(self) -> Json:
        """A function is described by what it gives for some trial predictions and targets."""
        trials = np.array([0.0, 0.2, 0.7, 1, 3, 100])
        return specs.of_code(specs.rounded(self(trials[:, None], trials)))

    def require_sound(
        self, predictions: Float[np.ndarray, "schemes rows"], targets: Float[np.ndarray, " rows"]
    ) -> None:
        """Refuse a negative or infinite loss, since gains and the mix take ratios of losses."""
        values = self(predictions, targets)
        is_unsound = ~((values >= 0) & (values < np.inf)) & ~np.isnan(predictions - targets)
        if is_unsound.any():
            scheme, row = np.argwhere(is_unsound)[0]
            raise InputError(
                f"The function {self.name} is {values[scheme, row]:g} for the prediction "
                f"{predictions[scheme, row]:g} of the target {targets[row]:g}. A score "
                "must be finite and 0 or more; make it so, or name another as score."
            )

    @cached_property
    def has_slope(self) -> bool:
        """Whether its slope is other than zero at any of some ordinary values."""
        if self.closed_over:  # Its values are not known yet.
            return True
        values = np.array([-1e6, -30, -2, -0.3, 0, 0.2, 0.7, 1, 3, 100, 1e9])
        with eval_context(), jax_settings():
            return bool(np.any(_compiled_slope(self, *np.meshgrid(values, values))))

    @cached_property
    def predicts_scores(self) -> bool:
        """Whether some ordinary target is not its own best prediction."""
        targets = np.array([0.25, 0.75])
        nearby = targets + np.array([[-0.01], [0.01]])
        return bool((self(nearby, targets) < self(targets, targets)).any())

    def best_prediction(self, target: Reals) -> Reals:
        best = _elementwise(_minimiser, self, target)
        step = np.maximum(np.abs(best), 1) / 2
        rise = np.fmin(self(best - step, target), self(best + step, target)) - self(best, target)
        return np.where(rise > 1e-9, best, np.nan)

    def __call__(self, prediction: Values, target: Values) -> Values:
        if is_traced(prediction, target, self.closed_over):
            of_one = jnp.vectorize(lambda *pair: self.function(*pair, *self.closed_over))
            values = of_one(prediction, target)
            return values.astype(jnp.result_type(prediction, target))
        return cast(Values, _elementwise(_compiled_loss, self, prediction, target))


_compiled_loss = jax.jit(Custom.__call__, static_argnums=0)
_compiled_slope = jax.jit(Custom.slope, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def _minimiser(loss: Custom, target: jax.Array) -> jax.Array:
    """Bisect for the prediction at which the slope changes sign, on a scale that reaches 1e13."""

    def bisect(step: jax.Array, position: jax.Array) -> jax.Array:
        rises = ~(loss.slope(jnp.sinh(position), target) < 0)
        return position + jnp.where(rises, -16.0, 16.0) * 0.5 ** step.astype(float)

    return jnp.sinh(jax.lax.fori_loop(0, 56, bisect, jnp.zeros_like(target)))


def _elementwise(compiled: Callable[..., jax.Array], loss: Custom, *arguments: ArrayLike) -> Reals:
    """Apply a compiled function to each element, in float64. NaN gives NaN.

    The elements are padded to a power of two, so that few shapes are compiled.
    """
    stacked = np.stack(np.broadcast_arrays(*arguments)).astype(float)
    count = stacked[0].size
    padding = (1 << max(count, 1023).bit_length()) - count
    flat = np.nan_to_num(stacked, nan=_FILLER).reshape(len(stacked), -1)
    flat = np.pad(flat, ((0, 0), (0, padding)), constant_values=_FILLER)
    with eval_context(), jax_settings():
        values = np.asarray(compiled(loss, *flat), float)[:count].reshape(stacked.shape[1:])
    return np.where(np.isnan(stacked).any(axis=0), np.nan, values)
