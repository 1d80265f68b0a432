"""One least-squares problem as ``R' D R``. One row joins it by rotations, and many by reflections.

A factor may hold many problems in trailing axes, which XLA can run in vectors; ``vmap`` would put
them first. Divisions are guarded on both sides of each ``where`` so that gradients stay finite.
Every loop has a fixed count, so a GPU never waits for its host, and ``grad`` can go through.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int

from jwerm.common.arrays import standard_promotion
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


@custom_vmap
def anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Tell whether any flag is true, in any member of a batch.

    It guards work that is seldom needed and harmless elsewhere. With ``flags.any()`` as its
    condition, ``vmap`` would do that work every time.
    """
    return flags.any()


anywhere.def_vmap(lambda size, is_batched, flags: (anywhere(flags), False))


@jax.custom_jvp
def _quotient(a: Array | float, b: Array) -> Array:
    return a / b


@_quotient.defjvp
def _quotient_jvp(
    values: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """JAX's own rule squares the divisor, which underflows for a pivot that has long decayed."""
    (a, b), (da, db) = values, tangents
    with standard_promotion():
        quotient = _quotient(a, b)
        return quotient, _quotient(1.0, b) * (da - quotient * db)


def divide(a: Array | float, b: Array, where: Array | None = None) -> Array:
    """Divide where ``where`` is true, by default where b is positive. The rest is zero."""
    where = b > 0 if where is None else where
    return jnp.where(where, _quotient(jnp.asarray(a, b.dtype), jnp.where(where, b, 1)), 0)


@jax.jit
def sum_of_products(a: Float[Array, "rows *rest"], b: Float[Array, "rows *rest"]) -> Array:
    """Sum over the first axis. On a CPU, XLA runs a loop twice as fast as a reduction."""

    def in_turn() -> Array:
        zero = jnp.zeros(jnp.broadcast_shapes(a.shape[1:], b.shape[1:]), b.dtype)
        return lax.scan(lambda total, row: (total + row[0] * row[1], None), zero, (a, b))[0]

    return lax.platform_dependent(cpu=in_turn, default=lambda: (a * b).sum(axis=0))


def by_precision(like: Array, double: float, single: float) -> float:
    """Choose the constant that suits an array's precision."""
    return double if like.dtype == np.float64 else single


def squared_tolerance(rows: Float[Array, " *problems"]) -> Float[Array, " *problems"]:
    """What is left of a column is rounding error below this share of its mean square.

    The share grows with the number of rows, as the error of a running mean does.
    """
    least, most = by_precision(rows, 1e-13, 3e-6), by_precision(rows, 1e-11, 3e-5)
    return jnp.clip(2.5e-3 * least * rows, least, most) ** 2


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
    return (pivots <= by_precision(noise, 1e6, 1e4) * noise) & (noise > 0)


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

    return lax.cond(anywhere(weak), through, lambda: jnp.zeros(weak.shape, noise.dtype))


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

    return lax.cond(anywhere(weak), inherit, lambda: own) if len(own) > 1 else own


def _grown(pivot: Array, gained: Array, floor: Array) -> tuple[Array, Array, Array]:
    """Add to a pivot, unless the gain is only rounding error.

    Returns:
        The new pivot; its inverse, or zero if nothing is added; and the old one's share of it.
    """
    # Adding exactly nothing changes no value, but it has a derivative.
    adds_nothing = (gained == 0) & (pivot > floor + by_precision(pivot, 1e-100, 1e-15))
    is_added = (gained > floor) | adds_nothing
    inverse = divide(1, pivot + gained, is_added)
    share = jnp.where(gained > floor, pivot * inverse, 1 - gained * inverse)
    return jnp.where(is_added, pivot + gained, pivot), inverse, share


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
        z = at(x, j)
        grown, inverse, keep = _grown(at(factor.pivots, j), w * z**2, at(floors, j))
        updated = jnp.where(columns(x) > j, keep * upper + w * z * inverse * x, 0)
        return x - z * upper, w * keep, put(pivots, j, grown), put(uppers, j, updated)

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


def add_many(
    factor: Factor[Array],
    rows: Float[Array, "rows n+1 *problems"],
    weights: Float[Array, "rows *problems"],
) -> Factor[Array]:
    """Add some rows at once."""
    factor = factor._replace(
        total=factor.total + weights.sum(axis=0),
        heaviest=jnp.maximum(factor.heaviest, weights.max(axis=0)),
        squares=factor.squares + sum_of_products(weights[:, None], rows[:, :-1] ** 2),
    )
    return _reflect(factor, rows, weights, _noise(factor) * len(rows))


def merge(factor: Factor[Array], other: Factor[Array]) -> Factor[Array]:
    """Add all the rows behind another factor. Those of its R, weighted by its D, will do."""
    factor = factor._replace(
        total=factor.total + other.total,
        heaviest=jnp.maximum(factor.heaviest, other.heaviest),
        squares=factor.squares + other.squares,
        residual=factor.residual + other.residual,
    )
    return _reflect(factor, other.upper + _unit_rows(other), other.pivots, _noise(factor))


def _unit_rows(factor: Factor[Array]) -> Float[Array, "n n+1 *problems"]:
    n = len(factor.pivots)
    return jnp.eye(n, n + 1, dtype=factor.upper.dtype).reshape(n, n + 1, *[1] * factor.total.ndim)


@flattened
def _reflect(
    factor: Factor[Array],
    rows: Float[Array, "rows n+1 *problems"],
    weights: Float[Array, "rows *problems"],
    noise: Float[Array, "n *problems"],
) -> Factor[Array]:
    """Reflect some rows into each pivot in turn, by Householder's method with R kept unscaled."""

    def step(j: Array, loop: tuple[Array, ...]) -> tuple[Array, ...]:
        # Were the step to read its column from the rows, XLA would copy those to update them.
        rows, zs, pivots, uppers = loop
        pivot, upper = at(factor.pivots, j), at(uppers, j)
        products = sum_of_products((weights * zs)[:, None], rows)
        gained, floor = at(products, j), at(noise, j)
        floor += _INHERITED * inherited(uppers, j, noise, _is_weak(pivot, floor))
        grown, inverse, keep = _grown(pivot, gained, floor)
        updated = jnp.where(columns(upper) > j, keep * upper + inverse * products, 0)
        cosine = jnp.where(keep > 0, jnp.sqrt(jnp.where(keep > 0, keep, 1)), 0)
        rows -= zs[:, None] * ((cosine * upper + updated) / (1 + cosine))
        return rows, at(rows, j + 1, axis=1), put(pivots, j, grown), put(uppers, j, updated)

    rows = jnp.broadcast_to(rows, (*rows.shape[:2], *factor.total.shape))
    loop = rows, rows[:, 0], jnp.zeros_like(factor.pivots), factor.upper
    rows, _, pivots, upper = lax.fori_loop(0, len(noise), step, loop) if len(noise) else loop
    residual = factor.residual + (weights * rows[:, -1] ** 2).sum(axis=0)
    return factor._replace(pivots=pivots, upper=upper, residual=residual)


@flattened
def predict_full_rank(
    factor: Factor[Array], query: Float[Array, "n *problems"]
) -> tuple[Float[Array, " *problems"], Float[Array, " *problems"]]:
    """Return the forecast and the leverage. They are finite, but void if a pivot is empty."""

    def step(j: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        x, leverage = loop
        z = at(x, j)
        return x - z * at(factor.upper, j), leverage + divide(z**2, at(factor.pivots, j))

    zero = jnp.zeros_like(factor.total)
    start = jnp.concatenate([query, zero[None]]), zero
    x, leverage = lax.fori_loop(0, len(query), step, start) if len(query) else start
    return 0 - x[-1], leverage


@flattened
def is_outside(
    factor: Factor[Array], query: Float[Array, "n *problems"]
) -> Bool[Array, " *problems"]:
    """Tell whether a query lies outside the span of the rows."""
    factor, query = lax.stop_gradient((factor, query))

    def step(carry: tuple[Array, Array], cells: tuple[Array, ...]) -> tuple[tuple, Array]:
        x, leverage = carry
        j, pivot, upper, floor = cells
        z = at(x, j)
        outside = (pivot == 0) & (z**2 > floor * (divide(1, factor.heaviest) + leverage))
        return (x - z * upper, leverage + divide(z**2, pivot)), outside

    cells = jnp.arange(len(query)), factor.pivots, factor.upper, _floors(factor)
    zero = jnp.zeros_like(factor.total)
    _, outside = lax.scan(step, (jnp.concatenate([query + zero, zero[None]]), zero), cells)
    return outside.any(axis=0)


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
    ridge = jnp.where(varies, 1e-12 * spread, factor.squares + by_precision(spread, 1e-200, 1e-20))
    slopes = slice(int(intercept), None)
    return _reflect(factor, _unit_rows(factor)[slopes], ridge[slopes], jnp.zeros_like(ridge))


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
    # Each turn of a loop costs a GPU two launches of its own, which unrolling saves.
    places = jnp.arange(len(column))
    return lax.scan(step, jnp.zeros_like(column), places, reverse=True, unroll=3)[0]


def unidentified(factor: Factor[Array], intercept: bool) -> Bool[Array, "n *problems"]:
    """Tell which coefficients differ between one least-squares fit and another."""
    factor = lax.stop_gradient(factor)
    spread = _spread(factor, intercept)
    noise = 100 * squared_tolerance(_rows(factor)) * factor.squares
    noise += by_precision(spread, 1e-14, 1e-7) * spread

    # An empty pivot's column is a combination of earlier ones, and those in it are lost too.
    def involved(column: Array, noise: Array) -> Array:
        floors = jnp.where(spread > 0, divide(noise, spread), jnp.inf)
        return back_substitute(factor.upper, column, floors) != 0

    missing = factor.pivots == 0
    parts = jax.vmap(involved, (1, 0))(factor.upper[:, :-1], noise)
    return missing | (parts & missing[:, None]).any(axis=0)
