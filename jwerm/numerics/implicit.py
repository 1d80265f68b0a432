"""Derivatives of convex fits, by differentiating the conditions that hold at a minimum.

The search itself is never differentiated. At a minimum the objective's gradient is zero, and it
stays zero as the rows, the weights and the penalties move. Under a loss with a kink, the rows
that lie on it stay there too, and each takes whatever slope balances the rest. Along a direction in
which the objective is flat, the fit stands still.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jwerm.common.arrays import standard_promotion
from jwerm.losses import Loss
from jwerm.numerics import convex
from jwerm.numerics.convex import Form, Found, History, Objective, Origins
from jwerm.numerics.factor import divide
from jwerm.numerics.layouts import Solution, split
from jwerm.numerics.newton import Tolerances
from jwerm.numerics.problems import ConvexSettings, FitStatus

_Inputs = tuple[Objective, tuple[Array, ...]]
"""What a fit depends on: its objective, and the values that the loss closes over."""


def fits(
    form: Form, history: History[Array], settings: ConvexSettings, origins: Origins[Array]
) -> Solution[Array]:
    """Give one scheme's fit at each origin, starting from none. JAX can differentiate them."""
    loss, closed_over = form.loss.parted()
    n = history.values.shape[1]
    fixed = form._replace(loss=loss.closing_over(lax.stop_gradient(closed_over)))
    nothing = Solution._make(split(jnp.zeros(Solution.size(n)), Solution.shapes(n)))
    found = convex.search(fixed, *lax.stop_gradient((history, settings, origins)), nothing)

    @jax.checkpoint  # Or the gradient would keep every origin's rows.
    def differentiable(found: Found) -> Solution[Array]:
        origin = jax.tree.map(lambda field: field[found.origin], origins)
        is_stand_in = found.solution.trouble == FitStatus.SEPARABLE
        objective = convex.objective_at(form, history, settings, origin, is_stand_in)
        return _minimiser(loss, (objective, closed_over), found)

    return lax.map(differentiable, found)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _minimiser(loss: Loss, inputs: _Inputs, found: Found) -> Solution[Array]:
    """Give a solution that has been found, as a function of its inputs."""
    return found.solution


@_minimiser.defjvp
def _minimiser_jvp(
    loss: Loss, primals: tuple[_Inputs, Found], tangents: tuple[_Inputs, Found]
) -> tuple[Solution[Array], Solution[Array]]:
    (inputs, found), (changes, _) = primals, tangents
    (objective, _), (d_objective, _) = inputs, changes
    with standard_promotion(), jax.default_matmul_precision("highest"):
        fit = _minimiser(loss, inputs, found)
        one_row = jnp.where(objective.one_row > 0, objective.one_row, 1)
        T = fit.axes * fit.kept[:, None] / jnp.sqrt(one_row)
        A, dA = jax.jvp(Objective.products, (objective,), (d_objective,))
        squares, inverse = jnp.diag(A), T.T @ T

        def along_empty_axes(slopes: Array) -> Array:
            """Give the change that keeps slopes the shortest, as the rows and their units move."""
            change = divide((slopes * squares) @ inverse @ dA - slopes * jnp.diag(dA), squares)
            return change - change @ A @ inverse

        db = _change_on_axes(loss, inputs, changes, fit.b, T, found.bend) @ T
        dT = along_empty_axes(T) + (d_objective.one_row / one_row * T - T @ dA @ inverse) / 2
        return fit, jax.tree.map(jnp.zeros_like, fit)._replace(
            centre=d_objective.centre, b=db + along_empty_axes(fit.b), axes=dT * jnp.sqrt(one_row)
        )


def _change_on_axes(
    loss: Loss,
    inputs: _Inputs,
    changes: _Inputs,
    b: Float[Array, " n"],
    T: Float[Array, "n n"],
    bend: Float[Array, ""],
) -> Float[Array, " n"]:
    """Find how the minimiser ``b`` moves along the axes ``T`` as the inputs change."""
    objective, _ = inputs
    X, weights, small = objective.columns, objective.weights, Tolerances.of(b)
    has_kink = loss.form is None or (loss.has_bounded_slope and not loss.form.width)
    Z, score = X @ T.T, X @ b
    # A row counts as on a kink if that lies between its two sides, which allow for rounding.
    reach = lax.stop_gradient(2 * bend + 4 * small.rounding * (abs(X) @ abs(b)))
    sides = jnp.stack([-reach, reach]) if has_kink else jnp.zeros((1, len(score)))

    def losses(inputs: _Inputs, score: Array) -> tuple[Float[Array, "sides rows"], Array]:
        """Give each row's loss and slope on each side."""
        objective, closed_over = inputs
        own, scores = loss.closing_over(closed_over), score + sides
        return jax.jvp(lambda s: own.of_score(s, objective.target), (scores,), (1 + 0 * scores,))

    def gradient(objective: Objective, forces: Float[Array, " rows"]) -> Float[Array, " n"]:
        penalty = 2 * objective.unit * (objective.P @ b - objective.pull)
        return T @ (forces @ objective.columns + penalty)

    (_, slopes), (_, curvatures) = jax.jvp(partial(losses, inputs), (score,), (1 + 0 * score,))
    jump = slopes[-1] - slopes[0]
    usual = weights @ abs(slopes[-1]) / weights.sum()
    is_pinned = (weights > 0) & (jump > 4 * reach * curvatures.max(axis=0) + small.jump * usual)
    pins = divide(is_pinned, jnp.square(Z).sum(axis=1))
    pinned = (Z.T * pins) @ Z
    inverse = _inverse(pinned) if has_kink else jnp.zeros_like(pinned)
    imbalance = gradient(objective, weights * slopes.mean(axis=0))
    multipliers = divide(-pins * (Z @ (inverse @ imbalance)), jump)

    def combined(weights: Array, by_side: Float[Array, "sides rows"]) -> Float[Array, " rows"]:
        return weights * by_side.mean(axis=0) + multipliers * (by_side[-1] - by_side[0])

    def conditions(inputs: _Inputs) -> tuple[Float[Array, " n"], Float[Array, " rows"]]:
        """Give the gradient, and each pinned row's distance from its kink, up to a constant."""
        objective, _ = inputs
        values, slopes = losses(inputs, objective.columns @ b)
        distances = divide(values[-1] - values[0], jump, is_pinned)
        return gradient(objective, combined(objective.weights, slopes)), distances

    _, (d_gradient, d_distances) = jax.jvp(conditions, (inputs,), (changes,))
    hessian = (Z.T * combined(weights, curvatures)) @ Z + 2 * objective.unit * T @ objective.P @ T.T
    if not has_kink:
        return -_inverse(hessian) @ d_gradient
    # The pinned rows fix some directions, and the gradient must stay zero along the others.
    forced = -inverse @ ((pins * d_distances) @ Z)
    fixed = inverse @ pinned
    free = jnp.eye(len(b)) - fixed
    size = lax.stop_gradient(jnp.where(hessian.any(), abs(hessian).max(), 1))
    reduced = free @ _inverse(free @ hessian @ free + size * fixed) @ free
    return forced - reduced @ (d_gradient + hessian @ forced)


def _inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Invert a symmetric matrix where it is not flat."""
    return jnp.linalg.pinv(matrix, rtol=Tolerances.of(matrix).rank, hermitian=True)
