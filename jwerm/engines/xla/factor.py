"""One least-squares problem as ``R' D R``, updated by square-root-free Givens rotations.

Everything here is written for one scheme; callers batch it with ``vmap``. Divisions are guarded on
both sides of each ``where`` so that gradients stay finite.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jwerm.engines.states import Factor


def empty(n: int) -> Factor:
    return Factor._make(map(jnp.zeros, ((), (), n, n, (n, n + 1), ())))


def divide(a: Array | float, b: Array, where: Array | None = None) -> Array:
    """``a / b`` where b is positive (or where told), else zero."""
    where = b > 0 if where is None else where
    return jnp.where(where, a / jnp.where(where, b, 1), 0)


def squared_tolerance(rows: Array) -> Array:
    """What is left of a column is rounding error below this share of its mean square.

    The share grows with the number of rows, as the error of a running mean does.
    """
    return jnp.clip(2.5e-16 * rows, 1e-13, 1e-11) ** 2


def _rows(factor: Factor) -> Array:
    return divide(factor.total, factor.heaviest)


def _floors(factor: Factor) -> Array:
    """For each pivot, the squared residual that rounding error alone can leave."""
    noise = divide(squared_tolerance(_rows(factor)), _rows(factor))
    own = lax.stop_gradient(factor.squares * noise)
    weak = (factor.pivots <= 1e6 * own) & (own > 0)
    upper = lax.stop_gradient(factor.upper[:, :-1])

    # A weak column may be a combination of earlier ones with large coefficients. Their errors then
    # count too. Under vmap this loop runs only if some scheme needs it, which `cond` would not.
    def inherit(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        parts = solve_triangular(upper, upper, unit_diagonal=True)
        return jnp.zeros_like(loop[0]), own + jnp.where(weak, 0.01 * own @ parts**2, 0)

    return lax.while_loop(lambda loop: loop[0], inherit, (weak.any(), own))[1]


def _rotate(factor: Factor, row: Array, weight: Array, floors: Array) -> Factor:
    def step(carry: tuple[Array, Array], cells: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (x, w), (j, pivot, upper, floor) = carry, cells
        gained = w * x[j] ** 2
        live = gained > floor
        grown = jnp.where(live, pivot + gained, pivot)
        keep = jnp.where(live, divide(pivot, grown, live), 1)
        gain = divide(w * x[j], grown, live)
        updated = jnp.where(jnp.arange(len(x)) > j, keep * upper + gain * x, 0)
        return (x - x[j] * upper, w * keep), (grown, updated)

    cells = jnp.arange(len(floors)), factor.pivots, factor.upper, floors
    (x, w), (pivots, upper) = lax.scan(step, (row, weight), cells)
    return factor._replace(pivots=pivots, upper=upper, residual=factor.residual + w * x[-1] ** 2)


def add(factor: Factor, row: Array, weight: Array, decay: Array) -> Factor:
    """``decay * factor + weight * row``."""
    factor = Factor(
        decay * factor.total + weight,
        jnp.maximum(decay * factor.heaviest, weight),
        decay * factor.squares + weight * row[:-1] ** 2,
        decay * factor.pivots,
        factor.upper,
        decay * factor.residual,
    )
    return _rotate(factor, row, weight, _floors(factor))


def _rotate_all(
    factor: Factor, rows: Array, weights: Array, floors: Callable[..., Array]
) -> Factor:
    return lax.scan(lambda f, row: (_rotate(f, *row, floors(f)), None), factor, (rows, weights))[0]


def merge(factor: Factor, other: Factor) -> Factor:
    """The rows of R, weighted by D, have the same moments as the rows behind them."""
    factor = factor._replace(
        total=factor.total + other.total,
        heaviest=jnp.maximum(factor.heaviest, other.heaviest),
        squares=factor.squares + other.squares,
        residual=factor.residual + other.residual,
    )
    n = len(other.pivots)
    return _rotate_all(factor, other.upper + jnp.eye(n, n + 1), other.pivots, _floors)


def predict(factor: Factor, query: Array) -> tuple[Array, Array]:
    """The forecast, and the leverage: infinite if the query lies outside the span of the rows."""

    def step(carry: tuple[Array, Array], cells: tuple[Array, ...]) -> tuple[tuple, None]:
        (x, leverage), (j, pivot, upper, floor) = carry, cells
        outside = (pivot == 0) & (x[j] ** 2 > floor * (divide(1, factor.heaviest) + leverage))
        leverage = jnp.where(outside, jnp.inf, leverage + divide(x[j] ** 2, pivot))
        return (x - x[j] * upper, leverage), None

    cells = jnp.arange(len(query)), factor.pivots, factor.upper, _floors(factor)
    (x, leverage), _ = lax.scan(step, (jnp.append(query, 0), jnp.zeros(())), cells)
    return 0 - x[-1], leverage


def _spread(factor: Factor, intercept: bool) -> Array:
    """Each column's sum of squares about its mean, or about zero without an intercept."""
    spread = factor.pivots[intercept:] @ factor.upper[intercept:, :-1] ** 2
    return spread + factor.pivots


def shrink(factor: Factor, intercept: bool) -> Factor:
    """The same problem under a vanishing ridge on standardised slopes.

    Of all the least-squares fits that picks the shortest, and gives a constant column no effect.
    """
    spread = _spread(factor, intercept)
    varies = spread > squared_tolerance(_rows(factor)) * factor.squares
    ridge = jnp.where(varies, 1e-12 * spread, factor.squares + 1e-200)
    # Last column first: every empty pivot is then filled by its own penalty, not by rounding error.
    rows = jnp.eye(len(ridge), len(ridge) + 1)[intercept:][::-1]
    return _rotate_all(factor, rows, ridge[intercept:][::-1], lambda _: jnp.zeros_like(ridge))


def back_substitute(factor: Factor, column: Array, floors: Array | None = None) -> Array:
    """Solve ``R b = column``, taking as zero each entry whose square is not above its floor."""

    def step(b: Array, j: Array) -> tuple[Array, None]:
        value = column[j] - factor.upper[j, :-1] @ b
        return b.at[j].set(value if floors is None else value * (value**2 > floors[j])), None

    return lax.scan(step, jnp.zeros_like(column), jnp.arange(len(column)), reverse=True)[0]


def unidentified(factor: Factor, intercept: bool) -> Array:
    """Which coefficients differ between one least-squares fit and another."""
    spread = _spread(factor, intercept)
    noise = 100 * squared_tolerance(_rows(factor)) * factor.squares + 1e-14 * spread

    # An empty pivot's column is a combination of earlier ones, and those in it are lost too.
    def involved(column: Array, noise: Array) -> Array:
        return back_substitute(factor, column, jnp.where(spread > 0, noise / spread, jnp.inf)) != 0

    missing = factor.pivots == 0
    parts = jax.vmap(involved)(factor.upper[:, :-1].T, noise)
    return missing | (parts & missing[:, None]).any(axis=0)
