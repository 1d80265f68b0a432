"""One least-squares problem as ``R' D R``, updated by square-root-free Givens rotations.

A factor may hold many problems in trailing axes, which XLA can run in vectors; ``vmap`` would put
them first. Divisions are guarded on both sides of each ``where`` so that gradients stay finite.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.numerics.layouts import Factor

_INHERITED = 0.01
"""This share of the noise in earlier columns counts against a weak column that they explain."""


class _Weighted(Protocol):
    @property
    def total(self) -> Float[Array, " *problems"]: ...


W = TypeVar("W", bound=_Weighted)
P = ParamSpec("P")
R = TypeVar("R")
Index = Int[Array, ""] | int


def empty(n: int, problems: tuple[int, ...] = ()) -> Factor[Array]:
    shapes = (), (), (n,), (n,), (n, n + 1), ()
    return Factor._make(jnp.zeros((*own, *problems)) for own in shapes)


def columns(x: Float[Array, "columns *rest"]) -> Int[Array, "columns *rest"]:
    """Give each cell's place along the first axis."""
    return lax.broadcasted_iota(jnp.int32, x.shape, 0)


def at(cells: Array, j: Index, axis: int = 0) -> Array:
    """Read ``cells[j]``, without the handling of negative places that XLA would run every step."""
    return lax.dynamic_index_in_dim(cells, j, axis, keepdims=False, allow_negative_indices=False)


def put(cells: Array, j: Index, value: Array) -> Array:
    """Replace ``cells[j]``, likewise."""
    return lax.dynamic_update_index_in_dim(cells, value, j, 0, allow_negative_indices=False)


def flattened(function: Callable[Concatenate[W, P], R]) -> Callable[Concatenate[W, P], R]:
    """Run a function with the problems' axes as one, because XLA vectorises the last alone.

    The first argument has those axes in full. Keyword arguments are passed on as they are.
    """

    @wraps(function)
    def run(first: W, /, *others: P.args, **fixed: P.kwargs) -> R:
        problems = first.total.shape
        if len(problems) < 2:
            return function(first, *others, **fixed)

        def flatten(cells: Array) -> Array:
            own = cells.shape[: cells.ndim - len(problems)]
            return jnp.broadcast_to(cells, (*own, *problems)).reshape(*own, math.prod(problems))

        first, others = jax.tree.map(flatten, (first, others))
        result = function(first, *others, **fixed)
        return jax.tree.map(lambda cells: cells.reshape(*cells.shape[:-1], *problems), result)

    return run


def divide(a: Array | float, b: Array, where: Array | None = None) -> Array:
    """Divide where ``where`` is true, by default where b is positive. The rest is zero."""
    where = b > 0 if where is None else where
    return jnp.where(where, a / jnp.where(where, b, 1), 0)


def squared_tolerance(rows: Float[Array, " *problems"]) -> Float[Array, " *problems"]:
    """What is left of a column is rounding error below this share of its mean square.

    The share grows with the number of rows, as the error of a running mean does.
    """
    return jnp.clip(2.5e-16 * rows, 1e-13, 1e-11) ** 2


def _rows(factor: Factor[Array]) -> Float[Array, " *problems"]:
    return divide(factor.total, factor.heaviest)


def _noise(factor: Factor[Array]) -> Float[Array, "n *problems"]:
    """For each pivot, give the squared residual that its own column's rounding error can leave."""
    factor = lax.stop_gradient(factor)
    return factor.squares * divide(squared_tolerance(_rows(factor)), _rows(factor))


def _is_weak(pivots: Array, noise: Array) -> Array:
    """A weak column may be a combination of earlier ones with large coefficients.

    Their errors then count too.
    """
    return (pivots <= 1e6 * noise) & (noise > 0)


def inherited(
    upper: Float[Array, "n n+1 *problems"],
    j: Index,
    noise: Float[Array, "n *problems"],
    weak: Bool[Array, " *problems"],
) -> Float[Array, " *problems"]:
    """Where column j is weak, give the noise that reaches it through the columns before."""
    upper, noise = lax.stop_gradient((upper, noise))

    def through() -> Array:
        parts = back_substitute(upper, at(upper, j, axis=1))
        return jnp.where(weak, (noise * parts**2).sum(axis=0), 0)

    return lax.cond(weak.any(), through, lambda: jnp.zeros(weak.shape))


@flattened
def _floors(factor: Factor[Array]) -> Float[Array, "n *problems"]:
    """For each pivot, give the squared residual that rounding error alone can leave."""
    factor, own = lax.stop_gradient(factor), _noise(factor)
    weak = _is_weak(factor.pivots, own)

    def inherit() -> Array:
        def step(j: Array, parts: Array) -> Array:
            return parts - at(parts, j, axis=1)[:, None] * at(factor.upper, j)[:-1]

        parts = lax.fori_loop(0, len(own) - 1, step, factor.upper[:, :-1])
        return own + jnp.where(weak, _INHERITED * (own[:, None] * parts**2).sum(axis=0), 0)

    return lax.cond(weak.any(), inherit, lambda: own) if len(own) > 1 else own


def _givens(pivot: Array, z: Array, weight: Array, floor: Array) -> tuple[Array, Array, Array]:
    """Rotate a row into a pivot, in whose column it holds ``z``.

    Returns:
        The new pivot, the share of its row of R that stays, and the multiple of the row to add.
    """
    gained = weight * z**2
    inverse = divide(1, pivot + gained, gained > floor)
    live = inverse > 0
    grown = jnp.where(live, pivot + gained, pivot)
    keep = jnp.where(live, pivot * inverse, 1)
    return grown, keep, weight * z * inverse


@flattened
def _rotate(
    factor: Factor[Array],
    row: Float[Array, "n+1 *problems"],
    weight: Float[Array, " *problems"],
    floors: Float[Array, "n *problems"],
) -> Factor[Array]:
    """Rotate a row into each pivot in turn. What is left of its target adds to the residual."""

    def step(j: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
        x, w, pivots, uppers = loop
        upper = at(uppers, j)
        grown, keep, gain = _givens(at(factor.pivots, j), at(x, j), w, at(floors, j))
        updated = jnp.where(columns(x) > j, keep * upper + gain * x, 0)
        return x - at(x, j) * upper, w * keep, put(pivots, j, grown), put(uppers, j, updated)

    problems = factor.total.shape
    x, w = jnp.broadcast_to(row, (len(row), *problems)), jnp.broadcast_to(weight, problems)
    loop = x, w, jnp.zeros_like(factor.pivots), factor.upper
    if len(floors):
        loop = lax.fori_loop(0, len(floors), step, loop)
    x, w, pivots, upper = loop
    return factor._replace(pivots=pivots, upper=upper, residual=factor.residual + w * x[-1] ** 2)


def aged(factor: Factor[Array], decay: Float[Array, " *problems"] | float) -> Factor[Array]:
    """Multiply every weight by ``decay``, which leaves R as it is."""
    return Factor._make(decay * cells for cells in factor)._replace(upper=factor.upper)


def add(
    factor: Factor[Array], row: Float[Array, "n+1 *problems"], weight: Float[Array, " *problems"]
) -> Factor[Array]:
    """Add one row, whose last cell is the target."""
    factor = factor._replace(
        total=factor.total + weight,
        heaviest=jnp.maximum(factor.heaviest, weight),
        squares=factor.squares + weight * row[:-1] ** 2,
    )
    return _rotate(factor, row, weight, _floors(factor))


@flattened
def merge(factor: Factor[Array], other: Factor[Array]) -> Factor[Array]:
    """Add all the rows behind another factor.

    The rows of its R, weighted by its D, have the same moments. Each pivot in turn takes in those
    that reach it.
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
        pivot, floor = at(factor.pivots, j), at(own, j)
        zs = at(rows, j, axis=1)
        floor += _INHERITED * inherited(uppers, j, own, _is_weak(pivot, floor))

        def rotate_in(i: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
            rows, left, pivot, upper = loop
            x, z, w = at(rows, i), at(zs, i), at(weights, i)
            grown, keep, gain = _givens(pivot, z, w, floor)
            return (
                put(rows, i, x - z * upper),
                put(left, i, w * keep),
                grown,
                keep * upper + gain * x,
            )

        loop = rows, weights, pivot, at(uppers, j)
        rows, weights, pivot, upper = lax.fori_loop(0, j + 1, rotate_in, loop)
        upper = jnp.where(columns(upper) > j, upper, 0)
        return rows, weights, put(pivots, j, pivot), put(uppers, j, upper)

    rows = other.upper + np.eye(n, n + 1).reshape(n, n + 1, *[1] * other.total.ndim)
    loop = rows, other.pivots, jnp.zeros_like(factor.pivots), factor.upper
    rows, weights, pivots, upper = lax.fori_loop(0, n, step, loop)
    residual = factor.residual + (weights * rows[:, -1] ** 2).sum(axis=0)
    return factor._replace(pivots=pivots, upper=upper, residual=residual)


@flattened
def predict_full_rank(
    factor: Factor[Array], query: Float[Array, "n *problems"]
) -> tuple[Float[Array, " *problems"], Float[Array, " *problems"]]:
    """Return the forecast and the leverage, which is not finite if a pivot is empty."""

    def step(j: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        x, leverage = loop
        return x - at(x, j) * at(factor.upper, j), leverage + at(x, j) ** 2 / at(factor.pivots, j)

    zero = jnp.zeros_like(factor.total)
    start = jnp.concatenate([query, zero[None]]), zero
    x, leverage = lax.fori_loop(0, len(query), step, start) if len(query) else start
    return 0 - x[-1], leverage


@flattened
def predict(
    factor: Factor[Array], query: Float[Array, "n *problems"]
) -> tuple[Float[Array, " *problems"], Float[Array, " *problems"]]:
    """Return the forecast and the leverage, which is infinite outside the span of the rows."""

    def step(carry: tuple[Array, Array], cells: tuple[Array, ...]) -> tuple[tuple, None]:
        x, leverage = carry
        j, pivot, upper, floor = cells
        z = at(x, j)
        outside = (pivot == 0) & (z**2 > floor * (divide(1, factor.heaviest) + leverage))
        leverage = jnp.where(outside, jnp.inf, leverage + divide(z**2, pivot))
        return (x - z * upper, leverage), None

    cells = jnp.arange(len(query)), factor.pivots, factor.upper, _floors(factor)
    zero = jnp.zeros_like(factor.total)
    (x, leverage), _ = lax.scan(step, (jnp.concatenate([query + zero, zero[None]]), zero), cells)
    return 0 - x[-1], leverage


def _spread(factor: Factor[Array], intercept: bool) -> Float[Array, "n *problems"]:
    """Give each column's sum of squares about its mean, or about zero without an intercept."""
    first_slope = int(intercept)
    spread = factor.pivots[first_slope:, None] * factor.upper[first_slope:, :-1] ** 2
    return spread.sum(axis=0) + factor.pivots


def shrink(factor: Factor[Array], intercept: bool) -> Factor[Array]:
    """Put a vanishing ridge on the standardised slopes.

    Of all the least-squares fits that picks the shortest, and gives a constant column no effect.
    """
    spread = _spread(factor, intercept)
    varies = spread > squared_tolerance(_rows(factor)) * factor.squares
    ridge = jnp.where(varies, 1e-12 * spread, factor.squares + 1e-200)

    # Last column first: every empty pivot is then filled by its own penalty, not by rounding error.
    def step(factor: Factor[Array], j: Array) -> tuple[Factor[Array], None]:
        row = (columns(factor.upper[0]) == j).astype(ridge.dtype)
        return _rotate(factor, row, at(ridge, j), jnp.zeros_like(ridge)), None

    first_slope = int(intercept)
    if len(ridge) == first_slope:
        return factor
    factor, _ = lax.scan(step, factor, jnp.arange(first_slope, len(ridge)), reverse=True)
    return factor


def back_substitute(
    upper: Float[Array, "n n+1 *problems"],
    column: Float[Array, "n *problems"],
    floors: Float[Array, "n *problems"] | None = None,
) -> Float[Array, "n *problems"]:
    """Solve ``R b = column``, taking as zero each entry whose square is not above its floor."""

    def step(b: Array, j: Array) -> tuple[Array, None]:
        value = at(column, j) - (at(upper, j)[:-1] * b).sum(axis=0)
        if floors is not None:
            value *= value**2 > at(floors, j)
        return put(b, j, value), None

    if not len(column):
        return column
    b, _ = lax.scan(step, jnp.zeros_like(column), jnp.arange(len(column)), reverse=True)
    return b


def unidentified(factor: Factor[Array], intercept: bool) -> Bool[Array, "n *problems"]:
    """Tell which coefficients differ between one least-squares fit and another."""
    spread = _spread(factor, intercept)
    noise = 100 * squared_tolerance(_rows(factor)) * factor.squares + 1e-14 * spread

    # An empty pivot's column is a combination of earlier ones, and those in it are lost too.
    def involved(column: Array, noise: Array) -> Array:
        floors = jnp.where(spread > 0, noise / spread, jnp.inf)
        return back_substitute(factor.upper, column, floors) != 0

    missing = factor.pivots == 0
    parts = jax.vmap(involved, (1, 0))(factor.upper[:, :-1], noise)
    return missing | (parts & missing[:, None]).any(axis=0)
