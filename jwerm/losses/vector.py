"""The user's loss of a prediction that has several numbers."""

from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jwerm.common import checks
from jwerm.common.arrays import is_traced, precision
from jwerm.errors import InputError
from jwerm.losses.base import Loss, Values
from jwerm.losses.custom import LossFunction


@dataclass(frozen=True)
class VectorLoss(Loss):
    """A loss of several outputs, such as a mean and a variance, or the logits of some classes.

    Networks can be trained on it, but not in a backtest. Their predictions then have an
    axis of outputs, and are what the network returns, with no scaling.

    Args:
        function: A JAX function of one row's outputs, as a vector, and its target.
        size: How many outputs there are.

    Example:
        >>> gaussian = VectorLoss(lambda p, y: (y - p[0]) ** 2 * jnp.exp(-p[1]) + p[1], 2)
        >>> gaussian(np.array([[1.0, 0.0], [2.0, 0.0]]), np.array([3.0, 3.0])).tolist()
        [4.0, 1.0]
    """

    function: LossFunction
    size: int
    kind = "vector"
    title = "loss"
    mean_stands_in = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checks.integer("size", self.size, 2, 2**20))
        try:
            hash(self.function)
            shape = jax.eval_shape(self.function, np.zeros(self.size), np.zeros(())).shape
        except Exception as error:
            cause, _, _ = str(error).partition("\n")
            raise InputError(
                f"The loss function failed on {self.size} outputs and one target "
                f"({type(error).__name__}: {cause:.120}); write it as f(outputs, target) with "
                "jax.numpy."
            ) from error
        if shape != ():
            raise InputError(f"The loss function gave shape {shape} for a row; return one number.")

    @property
    def outputs(self) -> int:
        return self.size

    def __call__(self, prediction: Values, target: Values) -> Values:
        """The outputs are the last axis of the prediction. The others meet the target's."""
        with precision(prediction, target):
            values = jnp.vectorize(self.function, signature="(k),()->()")(prediction, target)
        return cast(Values, values if is_traced(values) else np.asarray(values))
