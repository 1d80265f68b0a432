"""One least-squares problem as ``R' D R``, updated by square-root-free Givens rotations.

A factor may hold many problems in trailing axes, which XLA can run in vectors; ``vmap`` would put
them first. Divisions are guarded on both sides of each ``where`` so that gradients stay finite.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.numerics.layouts import Factor

_INHERITED = 0.01


def empty(n: int, lanes: tuple[int, ...] = ()) -> Factor:
    return Factor._make(jnp.zeros((*own, *lanes)) for own in ((), (), (n,), (n,), (n, n + 1), ()))


def columns(x: Array) -> Array:
    """Each cell's place along the first axis."""
    return lax.broadcasted_iota(jnp.int32, x.shape, 0)


def at(cells: Array, j: Array, axis: int = 0) -> Array:
    """``cells[j]``, without the handling of negative places, which XLA would run at every step."""
    return lax.dynamic_index_in_dim(cells, j, axis, keepdims=False, allow_negative_indices=False)


def put(cells: Array, j: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(cells, value, j, 0, allow_negative_indices=False)


def flattened(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs with all the trailing axes as one, because XLA vectorises the last alone."""

    def run(first: Any, *others: Any, **fixed: Any) -> Any:
        lanes = first.total.shape

        def flat(cells: Array) -> Array:
            own = cells.shape[: cells.ndim - len(lanes)]
            return jnp.broadcast_to(cells, (*own, *lanes)).reshape(*own, math.prod(lanes))

        if len(lanes) < 2:
            return function(first, *others, **fixed)
        found = function(*jax.tree.map(flat, (first, *others)), **fixed)
        return jax.tree.map(lambda cells: cells.reshape(*cells.shape[:-1], *lanes), found)

    return run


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


def _noise(factor: Factor) -> Array:
    """For each pivot, the squared residual that its own column's rounding error can leave."""
    factor = lax.stop_gradient(factor)
    return factor.squares * divide(squared_tolerance(_rows(factor)), _rows(factor))


def _is_weak(pivots: Array, noise: Array) -> Array:
    """A weak column may be a combination of earlier ones with large coefficients.

    Their errors then count too.
    """
    return (pivots <= 1e6 * noise) & (noise > 0)


def inherited(upper: Array, j: Array, noise: Array, weak: Array) -> Array:
    """Where column j is weak, the noise that reaches it through the columns before."""
    upper, noise = lax.stop_gradient((upper, noise))

    def through() -> Array:
        parts = back_substitute(upper, at(upper, j, axis=1))
        return jnp.where(weak, (noise * parts**2).sum(axis=0), 0)

    return lax.cond(weak.any(), through, lambda: jnp.zeros(weak.shape))


@flattened
def _floors(factor: Factor) -> Array:
    """For each pivot, the squared residual that rounding error alone can leave."""
    factor, own = lax.stop_gradient(factor), _noise(factor)
    weak = _is_weak(factor.pivots, own)

    def inherit() -> Array:
        def step(j: Array, parts: Array) -> Array:
            return parts - at(parts, j, axis=1)[:, None] * at(factor.upper, j)[:-1]

        parts = lax.fori_loop(0, len(own) - 1, step, factor.upper[:, :-1])
        return own + jnp.where(weak, _INHERITED * (own[:, None] * parts**2).sum(axis=0), 0)

    return lax.cond(weak.any(), inherit, lambda: own) if len(own) > 1 else own


def _turn(pivot: Array, z: Array, weight: Array, floor: Array) -> tuple[Array, Array, Array]:
    """A row meets a pivot in ``z``: the new pivot, and what its row keeps and gains of that row."""
    gained = weight * z**2
    inverse = divide(1, pivot + gained, gained > floor)
    live = inverse > 0
    grown, keep = jnp.where(live, pivot + gained, pivot), jnp.where(live, pivot * inverse, 1)
    return grown, keep, weight * z * inverse


@flattened
def _rotate(factor: Factor, row: Array, weight: Array, floors: Array) -> Factor:
    def step(j: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
        x, w, pivots, uppers = loop
        upper = at(uppers, j)
        grown, keep, gain = _turn(at(factor.pivots, j), at(x, j), w, at(floors, j))
        updated = jnp.where(columns(x) > j, keep * upper + gain * x, 0)
        return x - at(x, j) * upper, w * keep, put(pivots, j, grown), put(uppers, j, updated)

    lanes = factor.total.shape
    loop = jnp.broadcast_to(row, (len(row), *lanes)), jnp.broadcast_to(weight, lanes)
    loop += jnp.zeros_like(factor.pivots), factor.upper
    x, w, pivots, upper = lax.fori_loop(0, len(floors), step, loop) if len(floors) else loop
    return factor._replace(pivots=pivots, upper=upper, residual=factor.residual + w * x[-1] ** 2)


def aged(factor: Factor, decay: Array) -> Factor:
    return Factor._make(decay * cells for cells in factor)._replace(upper=factor.upper)


def add(factor: Factor, row: Array, weight: Array) -> Factor:
    factor = factor._replace(
        total=factor.total + weight,
        heaviest=jnp.maximum(factor.heaviest, weight),
        squares=factor.squares + weight * row[:-1] ** 2,
    )
    return _rotate(factor, row, weight, _floors(factor))


@flattened
def merge(factor: Factor, other: Factor) -> Factor:
    """The rows of R, weighted by D, have the same moments as the rows behind them.

    Each pivot in turn meets all those that reach it.
    """
    factor = factor._replace(
        total=factor.total + other.total,
        heaviest=jnp.maximum(factor.heaviest, other.heaviest),
        squares=factor.squares + other.squares,
        residual=factor.residual + other.residual,
    )
    if not (n := len(other.pivots)):
        return factor
    own = _noise(factor)

    def step(j: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
        rows, weights, pivots, uppers = loop
        pivot, floor, zs = at(factor.pivots, j), at(own, j), at(rows, j, axis=1)
        floor += _INHERITED * inherited(uppers, j, own, _is_weak(pivot, floor))

        def meet(i: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
            rows, left, pivot, upper = loop
            x, z, w = at(rows, i), at(zs, i), at(weights, i)
            grown, keep, gain = _turn(pivot, z, w, floor)
            return (
                put(rows, i, x - z * upper),
                put(left, i, w * keep),
                grown,
                keep * upper + gain * x,
            )

        loop = rows, weights, pivot, at(uppers, j)
        rows, weights, pivot, upper = lax.fori_loop(0, j + 1, meet, loop)
        upper = jnp.where(columns(upper) > j, upper, 0)
        return rows, weights, put(pivots, j, pivot), put(uppers, j, upper)

    rows = other.upper + np.eye(n, n + 1).reshape(n, n + 1, *[1] * other.total.ndim)
    loop = rows, other.pivots, jnp.zeros_like(factor.pivots), factor.upper
    rows, weights, pivots, upper = lax.fori_loop(0, n, step, loop)
    residual = factor.residual + (weights * rows[:, -1] ** 2).sum(axis=0)
    return factor._replace(pivots=pivots, upper=upper, residual=residual)


@flattened
def predict_full_rank(factor: Factor, query: Array) -> tuple[Array, Array]:
    """The forecast, and the leverage: not finite if a pivot is empty."""

    def step(j: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        x, leverage = loop
        return x - at(x, j) * at(factor.upper, j), leverage + at(x, j) ** 2 / at(factor.pivots, j)

    zero = jnp.zeros_like(factor.total)
    start = jnp.concatenate([query, zero[None]]), zero
    x, leverage = lax.fori_loop(0, len(query), step, start) if len(query) else start
    return 0 - x[-1], leverage


@flattened
def predict(factor: Factor, query: Array) -> tuple[Array, Array]:
    """The forecast, and the leverage: infinite if the query lies outside the span of the rows."""

    def step(carry: tuple[Array, Array], cells: tuple[Array, ...]) -> tuple[tuple, None]:
        (x, leverage), (j, pivot, upper, floor) = carry, cells
        z = at(x, j)
        outside = (pivot == 0) & (z**2 > floor * (divide(1, factor.heaviest) + leverage))
        leverage = jnp.where(outside, jnp.inf, leverage + divide(z**2, pivot))
        return (x - z * upper, leverage), None

    cells = jnp.arange(len(query)), factor.pivots, factor.upper, _floors(factor)
    zero = jnp.zeros_like(factor.total)
    (x, leverage), _ = lax.scan(step, (jnp.concatenate([query + zero, zero[None]]), zero), cells)
    return 0 - x[-1], leverage


def _spread(factor: Factor, intercept: bool) -> Array:
    """Each column's sum of squares about its mean, or about zero without an intercept."""
    spread = factor.pivots[intercept:, None] * factor.upper[intercept:, :-1] ** 2
    return spread.sum(axis=0) + factor.pivots


def shrink(factor: Factor, intercept: bool) -> Factor:
    """The same problem under a vanishing ridge on standardised slopes.

    Of all the least-squares fits that picks the shortest, and gives a constant column no effect.
    """
    spread = _spread(factor, intercept)
    varies = spread > squared_tolerance(_rows(factor)) * factor.squares
    ridge = jnp.where(varies, 1e-12 * spread, factor.squares + 1e-200)

    # Last column first: every empty pivot is then filled by its own penalty, not by rounding error.
    def step(factor: Factor, j: Array) -> tuple[Factor, None]:
        row = (columns(factor.upper[0]) == j).astype(ridge.dtype)
        return _rotate(factor, row, at(ridge, j), jnp.zeros_like(ridge)), None

    if len(ridge) == intercept:
        return factor
    return lax.scan(step, factor, jnp.arange(intercept, len(ridge)), reverse=True)[0]


def back_substitute(upper: Array, column: Array, floors: Array | None = None) -> Array:
    """Solve ``R b = column``, taking as zero each entry whose square is not above its floor."""

    def step(b: Array, j: Array) -> tuple[Array, None]:
        value = at(column, j) - (at(upper, j)[:-1] * b).sum(axis=0)
        return put(b, j, value if floors is None else value * (value**2 > at(floors, j))), None

    if not len(column):
        return column
    return lax.scan(step, jnp.zeros_like(column), jnp.arange(len(column)), reverse=True)[0]


def unidentified(factor: Factor, intercept: bool) -> Array:
    """Which coefficients differ between one least-squares fit and another."""
    spread = _spread(factor, intercept)
    noise = 100 * squared_tolerance(_rows(factor)) * factor.squares + 1e-14 * spread

    # An empty pivot's column is a combination of earlier ones, and those in it are lost too.
    def involved(column: Array, noise: Array) -> Array:
        return (
            back_substitute(factor.upper, column, jnp.where(spread > 0, noise / spread, jnp.inf))
            != 0
        )

    missing = factor.pivots == 0
    parts = jax.vmap(involved, (1, 0))(factor.upper[:, :-1], noise)
    return missing | (parts & missing[:, None]).any(axis=0)
