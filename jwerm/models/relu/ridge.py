"""From one weighting's sums of products to its coefficients, in NumPy or in JAX.

The columns are the target, ones, the features and the units, in that order, so that a smaller
layer has a corner of a larger one's products. The target and the features are centred but keep
their own units, and the penalties make up for that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import get_lapack_funcs

from jwerm.common.arrays import is_traced, namespace
from jwerm.common.branching import quotient, without_gradient
from jwerm.common.scratch import scratch
from jwerm.models.relu.layer import Scaling, spread

BEFORE_FEATURES = 2
"""So many columns come first: the target and the ones."""
_LINEAR_GAIN = 3
"""A standardised feature counts so many times, and so is penalised less than a unit."""


class Totals(NamedTuple):
    """Sums over all of a group's usable rows, whatever their age.

    Attributes:
        count: How many there are.
        weight: Of their own weights, in units of the scaling's.
        deviations, squares: Of the features less the scaling's mean, and of the squares of those.
    """

    count: Float[np.ndarray, " *groups"]
    weight: Float[np.ndarray, " *groups"]
    deviations: Float[np.ndarray, "*groups features"]
    squares: Float[np.ndarray, "*groups features"]

    @classmethod
    def of(
        cls, deviations: Float[np.ndarray, "features rows"], weights: Float[np.ndarray, " rows"]
    ) -> "Totals":
        """Sum some rows. Those with no weight must have no deviations."""
        xp = namespace(deviations, weights)
        count = (weights > 0).sum(dtype=weights.dtype)
        return cls(count, weights.sum(), deviations.sum(axis=1), xp.square(deviations).sum(axis=1))

    def penalties(self, scaling: Scaling, units: int) -> Float[np.ndarray, " 1+features+units"]:
        """Give what a ridge of one row adds to the diagonal. A feature that has not moved gets 0.

        One that first moved after the scaling's rows is measured by all the rows.
        """
        xp, count = namespace(self, scaling), namespace(self).maximum(self.count, 1)
        variance = self.squares / count - xp.square(self.deviations / count)
        scale = xp.where(scaling.scale != 0, scaling.scale, spread(variance, scaling.mean[:-1]))
        each = xp.concatenate([xp.zeros(1), xp.square(scale / _LINEAR_GAIN), xp.ones(units)])
        return each * (self.weight / count)


def n_eff(total: Float[np.ndarray, ""], squares: Float[np.ndarray, ""]) -> Float[np.ndarray, ""]:
    """Give Kish's effective sample size, from the sums of the weights and of their squares."""
    return quotient(namespace(total).maximum(total, 0) ** 2, squares)


def solved(
    products: Float[np.ndarray, "1+columns 1+columns"],
    penalties: Float[np.ndarray, " columns"],
    ridge: Float[np.ndarray, ""],
    used: Int[np.ndarray, ""] | int,
    is_signed: bool,
) -> tuple[Float[np.ndarray, " columns"], Bool[np.ndarray, ""]]:
    """Regress the target on the first ``used`` columns. Also say whether there is a minimum.

    Units that are never or always active make the columns collinear. So each has at least the
    penalty that the precision can resolve: in float64, 2e-12 of its sum of squares.
    """
    xp, places = namespace(products, penalties, ridge, used), np.arange(len(penalties))
    gram, moments = products[1:, 1:], products[0, 1:]
    squares = abs(gram.diagonal())
    is_free = (places < used) & (squares > 0) & ((penalties > 0) | (places == 0))
    eps = float(np.finfo(gram.dtype).eps)
    least = max(eps**0.75, 256 * eps) * squares * (places > 0)
    added = xp.where(is_free, xp.maximum(ridge * penalties, least), 1)
    if xp is np:
        matrix = scratch("square", *gram.shape)
        matrix[:] = gram
        matrix[~is_free] = matrix[:, ~is_free] = 0
        matrix[places, places] += added
    else:
        matrix = xp.where(is_free[:, None] & is_free, gram, 0) + xp.diag(added)
    coefficients, has_minimum = _by_cholesky(matrix, xp.where(is_free, moments, 0), is_signed)
    return coefficients, has_minimum & (gram[0, 0] > 0) & (ridge >= 0)


def _by_cholesky(
    matrix: Float[np.ndarray, "columns columns"],
    moments: Float[np.ndarray, " columns"],
    is_signed: bool,
) -> tuple[Float[np.ndarray, " columns"], Bool[np.ndarray, ""]]:
    """Solve, if the matrix is positive definite. Only negative weights can keep it from that."""
    if not is_traced(matrix, moments):
        try:
            lower = np.linalg.cholesky(matrix.T)  # Unlike SciPy's, it releases the GIL.
        except np.linalg.LinAlgError:
            return np.zeros_like(moments), np.array(False)
        (solve,) = get_lapack_funcs(("potrs",), (lower,))  # `cho_solve` spends longer on checks.
        return solve(lower.T, moments)[0], np.array(True)
    xp, is_definite = namespace(matrix, moments), np.array(True)
    if is_signed:  # A factorisation that failed would make NaN.
        fixed = without_gradient(matrix)
        roots = xp.sqrt(xp.where(fixed.diagonal() > 0, fixed.diagonal(), 1))
        is_definite = xp.linalg.eigvalsh(fixed / roots / roots[:, None])[0] > 0
        matrix = xp.where(is_definite, matrix, xp.eye(len(matrix)))
    factor = jax.scipy.linalg.cho_factor(jnp.asarray(matrix))
    return xp.where(is_definite, jax.scipy.linalg.cho_solve(factor, moments), 0), is_definite
