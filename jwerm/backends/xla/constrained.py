"""Constrained least squares on the xla engine, in calls of one length."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jwerm.common import ragged
from jwerm.common.arrays import Reals, jax_settings
from jwerm.common.buffers import padded
from jwerm.numerics import active_set
from jwerm.numerics.active_set import Minimum
from jwerm.numerics.layouts import Factor
from jwerm.numerics.problems import (
    ConstrainedProblem,
    ConstrainedSettings,
    FitStatus,
    Predictions,
    SweepBlock,
)

_AT_ONCE = 32


def run(
    problem: ConstrainedProblem, state: Reals, block: SweepBlock, factors: Reals, covariance: Reals
) -> tuple[Reals, Predictions]:
    """Do ``Engine.constrain``. The queries of one origin share one search."""
    settings, weightings, features = problem.settings, len(factors), block.features
    owners = ragged.owners(block.spans.queries)
    is_first = np.diff(owners, prepend=-1) != 0
    is_origin = is_first | (np.diff(block.known, prepend=-1) != 0)
    origins, parts = np.flatnonzero(is_origin), []
    before = state.reshape(len(state), weightings, -1, 2 + features)
    starts = np.where(before[..., :1] > 0, before[..., 2:], settings.start)
    slopes = starts[0]
    with jax_settings():
        for some in np.split(origins, np.arange(_AT_ONCE, len(origins), _AT_ONCE)):
            at = np.pad(some, (0, _AT_ONCE - len(some)), mode="edge")
            factor = Factor.unpacked(factors[:, at].swapaxes(0, 1), features + problem.intercept)
            is_asked = padded(np.ones(len(some), bool), _AT_ONCE)
            inputs = factor, covariance[at], starts[owners[at]], is_first[at], is_asked
            slopes, found = _sweep(problem.intercept, settings, slopes, inputs)
            parts.append(jax.tree.map(np.asarray, found))

    def by_query(values: np.ndarray) -> np.ndarray:
        own = values[is_origin.cumsum() - 1]
        return own.reshape(len(own), state.shape[1], *own.shape[3:]).swapaxes(0, 1)

    found = jax.tree.map(by_query, ragged.concatenate(*parts))
    is_fitted = (factors[..., 0] > 0).repeat(len(settings.l1), axis=0)
    has_ties = is_fitted & found.has_ties
    coefficients = np.dstack([found.intercept, found.slopes])
    asked, state = block.spans.queries > 0, state.copy()
    last = block.spans.queries.cumsum()[asked] - 1
    state[asked] = np.dstack(
        [(1.0 * is_fitted + has_ties)[:, last], coefficients[:, last]]
    ).swapaxes(0, 1)
    coefficients[~is_fitted] = np.nan
    values = coefficients[..., 0] + np.einsum("sqj,qj->sq", coefficients[..., 1:], block.queries)
    status = np.where(is_fitted & ~found.converged, FitStatus.UNCONVERGED, 0).astype(np.int8)
    return state, Predictions(values[..., None], has_ties, coefficients=coefficients, status=status)


@partial(jax.jit, static_argnums=0)
def _sweep(
    intercept: bool,
    settings: ConstrainedSettings[Array],
    slopes: Float[Array, "weightings settings features"],
    inputs: tuple[Factor[Array], Array, Array, Bool[Array, " origins"], Bool[Array, " origins"]],
) -> tuple[Array, Minimum]:
    """Fit at each origin from the fit before it, or at a series' first from the given start."""

    def under_one_weighting(factor: Factor[Array], covariance: Array, starts: Array) -> Minimum:
        mean, scatter = active_set.moments_of(factor, intercept)
        found = jax.vmap(partial(active_set.fit, mean, scatter, covariance))(settings, starts)
        return found._replace(slopes=jnp.where(factor.total > 0, found.slopes, settings.start))

    def step(slopes: Array, given: tuple) -> tuple[Array, Minimum]:
        factor, covariance, start, is_first, is_asked = given
        no = jnp.zeros(slopes.shape[:2], bool)
        found = lax.cond(
            is_asked,
            jax.vmap(under_one_weighting, (0, None, 0)),
            lambda *_: Minimum(jnp.zeros(no.shape), slopes, no, no),
            *(factor, covariance, jnp.where(is_first, start, slopes)),
        )
        return found.slopes, found

    return lax.scan(step, slopes, inputs)
