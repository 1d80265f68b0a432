"""Penalised and signed fits: from moments to normal equations, and from those to a factor.

As in a factor, trailing axes may hold many problems.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jwerm.common.arrays import standard_promotion
from jwerm.numerics.factor import (
    at,
    back_substitute,
    by_precision,
    columns,
    divide,
    empty,
    flattened,
    inherited,
    put,
    squared_tolerance,
    sum_of_products,
)
from jwerm.numerics.layouts import Factor
from jwerm.numerics.moments import Moments, square


class Equations(NamedTuple):
    """The normal equations of a fit. The columns are the features and then the target."""

    total: Float[Array, " *problems"]  # The sum of the weights, or zero if there is no minimiser.
    mean: Float[Array, "columns *problems"]
    products: Float[Array, "columns columns *problems"]  # They include the penalties.
    scale: Float[Array, "columns *problems"]  # The size against which each pivot is judged.


def _outer(a: Array, b: Array) -> Array:
    return a[:, None] * b


def _diagonal(matrix: Array) -> Array:
    return lax.slice_in_dim(matrix.reshape(-1, *matrix.shape[2:]), 0, None, len(matrix) + 1)


def _eye(like: Array) -> Array:
    return (columns(like) == columns(like).swapaxes(0, 1)).astype(like.dtype)


def from_moments(moments: Moments, intercept: bool) -> Equations:
    products = square(moments.scatter, len(moments.mean))
    if not intercept:
        products += moments.total * _outer(moments.mean, moments.mean)
    return Equations(moments.total, moments.mean, products, _diagonal(products))


def subtract(
    equations: Equations, negative: Moments, tilt: Float[Array, " *problems"], intercept: bool
) -> Equations:
    """Take away the rows behind ``negative``, each with ``tilt`` times its weight."""
    other = from_moments(negative, intercept)
    taken = tilt * other.total
    mean = equations.mean
    products = equations.products - tilt * other.products
    total = equations.total + taken
    if intercept:
        total = equations.total - taken
        total = jnp.where(total > by_precision(total, 1e-12, 1e-5) * equations.total, total, 0)
        share = divide(taken, total)
        gap = other.mean - mean
        products -= equations.total * share * _outer(gap, gap)
        mean -= share * gap
    # Rounding error follows the size of both parts, however well they cancel.
    return Equations(total, mean, products, 2 * equations.scale - _diagonal(products))


def penalise(
    moments: Moments,
    triangle: Float[Array, "triangle *problems"],
    ridge: Float[Array, " *problems"],
    anchor: Float[Array, " *problems"],
) -> Moments:
    """Add both penalties, in units of the long-run covariance whose upper triangle is given."""
    is_variance = np.equal(*np.triu_indices(len(moments.mean)))
    on_diagonal = jnp.where(is_variance.reshape(-1, *[1] * (triangle.ndim - 1)), triangle, 0)
    return moments._replace(scatter=moments.scatter + anchor * triangle + ridge * on_diagonal)


def solve(
    equations: Equations, radius: Float[Array, " *problems"] | None, intercept: bool, signed: bool
) -> Factor[Array]:
    """Factor the problem. Its total is zero if it has no minimiser."""
    factor, unbounded = _decompose(equations, signed=signed)
    if radius is not None and len(factor.pivots):
        slopes = back_substitute(factor.upper, factor.upper[:, -1])
        binds = (radius < jnp.inf) & (unbounded | ((slopes**2).sum(axis=0) > radius**2))
        trust_region = _trust_region
        for _ in binds.shape:
            trust_region = jax.vmap(trust_region, -1, -1)
        slopes, multiplier = trust_region(
            equations.products, jnp.where(binds, radius, 1), unbounded
        )
        shift = jnp.where(binds, multiplier, 0) * _eye(equations.products)
        factor, _ = _decompose(equations._replace(products=equations.products + shift))
        target = slopes + (factor.upper[:, :-1] * slopes).sum(axis=1)
        target = jnp.where(binds, target, factor.upper[:, -1])
        factor = factor._replace(upper=factor.upper.at[:, -1].set(target))
        unbounded &= ~binds
    if intercept:
        factor = _with_intercept(factor, equations)
    return factor._replace(total=jnp.where(unbounded, 0, factor.total))


def _with_intercept(centred: Factor[Array], equations: Equations) -> Factor[Array]:
    """Put a column of ones first. Its pivot is the total weight, and its row of R the means."""
    upper = jnp.concatenate([equations.mean[None], centred.upper])
    return centred._replace(
        squares=jnp.concatenate([equations.total[None], centred.squares]),
        pivots=jnp.concatenate([equations.total[None], centred.pivots]),
        upper=jnp.concatenate([jnp.zeros_like(upper[:, :1]), upper], axis=1),
    )


@flattened
def _decompose(
    equations: Equations, *, signed: bool = False
) -> tuple[Factor[Array], Bool[Array, " *problems"]]:
    """Factor the slopes by LDL without pivoting, and tell if the objective is unbounded below."""
    total, mean, products, scale = equations
    tolerance = squared_tolerance(total)
    tiny = by_precision(total, 1e-250, 1e-30)
    own = tolerance * total * mean**2 + by_precision(total, 1e-12, 3e-6) * scale + tiny
    own = lax.stop_gradient(own)

    def step(j: Array, loop: tuple[Factor, Array]) -> tuple[Factor, Array]:
        factor, unbounded = loop
        # The factor's later rows are still zero.
        multiples = factor.pivots * at(factor.upper, j, axis=1)
        row = at(products, j) - sum_of_products(multiples[:, None], factor.upper)
        pivot = at(row, j)
        row = jnp.where(columns(row) > j, row, 0)
        # A small pivot belongs to a combination of columns, and inherits the error of each.
        small = pivot < 1e-4 * at(scale, j)
        floor = at(own, j) + inherited(factor.upper, j, own[:-1], small)
        live = pivot > floor
        upper = row * divide(1, pivot, live)
        # A flat direction is harmless only if nothing else slopes along it.
        if signed:
            slopes = (row**2 > 100 * floor * (scale + tiny)).any(axis=0)
            unbounded |= ~live & ((pivot < -floor) | slopes)
        # Chosen so that the factor's own tests of rounding error agree with this one.
        squares = jnp.where(live, at(own, j), floor) / squared_tolerance(jnp.ones((), row.dtype))
        factor = factor._replace(
            squares=put(factor.squares, j, squares),
            pivots=put(factor.pivots, j, jnp.where(live, pivot, 0)),
            upper=put(factor.upper, j, upper),
        )
        return factor, unbounded

    # Moments do not know their heaviest row, so they count as one, whatever its weight.
    factor = empty(len(mean) - 1, total.shape)._replace(total=total, heaviest=total)
    start = factor, jnp.zeros(total.shape, bool)
    return lax.fori_loop(0, len(mean) - 1, step, start) if len(mean) > 1 else start


@jax.custom_jvp
def _trust_region(
    products: Float[Array, "n+1 n+1"], radius: Float[Array, ""], indefinite: Bool[Array, ""]
) -> tuple[Float[Array, " n"], Float[Array, ""]]:
    """Minimise ``b'Ab - 2c'b`` over ``|b| <= radius``; also give the Lagrange multiplier."""
    values, vectors = _eigen(products[:-1, :-1])
    c = vectors.T @ products[:-1, -1]
    lowest = values.min()
    gaps = values - lowest

    # The unknown is the lowest eigenvalue plus the multiplier, which keeps its digits near zero.
    # Newton's method on 1 / |b| climbs to the root without passing it.
    def newton_step(_: int, shift: Array) -> Array:
        squares = (c / (gaps + shift)) ** 2
        excess = jnp.sqrt(squares.sum()) / radius - 1
        return shift + divide(excess * squares.sum(), (squares / (gaps + shift)).sum(), excess > 0)

    start = jnp.maximum(
        jnp.maximum(lowest, by_precision(c, 1e-280, 1e-30)), (jnp.abs(c) / radius - gaps).max()
    )
    shift = lax.fori_loop(0, 60, newton_step, start)
    u = c / (gaps + shift)
    # If c has no part along the lowest eigenvector, that direction takes up the rest of the radius.
    rest = jnp.where(indefinite, jnp.maximum(radius**2 - u @ u, 0), 0)
    u = jnp.where(jnp.arange(len(u)) == values.argmin(), jnp.copysign(jnp.sqrt(u**2 + rest), u), u)
    # The margin keeps A + multiplier * I fit to be factored; b does not depend on it.
    margin = jnp.where(indefinite, by_precision(c, 1e-9, 1e-4) * jnp.abs(values).max(), 0)
    return vectors @ u, jnp.maximum(shift, margin) - lowest


@_trust_region.defjvp
def _trust_region_jvp(
    given: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Differentiate ``(A + multiplier) b = c`` and ``|b| = radius``, which hold where it binds."""
    (products, radius, _), (d_products, d_radius, _) = given, tangents
    with standard_promotion():
        b, multiplier = _trust_region(*given)
        values, vectors = _eigen(products[:-1, :-1])
        inverse = (vectors * divide(1, values + multiplier)) @ vectors.T
        unbound = inverse @ (d_products[:-1, -1] - d_products[:-1, :-1] @ b)
        d_multiplier = (b @ unbound - radius * d_radius) * divide(1, b @ inverse @ b)
        return (b, multiplier), (unbound - d_multiplier * (inverse @ b), d_multiplier)


def _eigen(matrix: Float[Array, "n n"]) -> tuple[Float[Array, " n"], Float[Array, "n n"]]:
    """Find eigenvalues and eigenvectors by cyclic Jacobi.

    LAPACK's ``eigh`` loses the small eigenvalues of badly scaled columns.
    """
    n = len(matrix)
    if n == 1:
        return matrix[0], jnp.eye(1)
    pairs = jnp.column_stack(jnp.triu_indices(n, 1))

    def needed(a: Array) -> Array:
        size = jnp.sqrt(jnp.abs(jnp.diag(a)))
        return jnp.triu(jnp.abs(a) > by_precision(a, 1e-16, 5e-8) * jnp.outer(size, size), 1)

    def annihilate(state: tuple[Array, Array], pair: Array) -> tuple[tuple[Array, Array], None]:
        a, vectors = state
        (first, off), (_, second) = a[pair][:, pair]
        cotangent = divide(second - first, 2 * off, off != 0)
        tangent = jnp.copysign(1 / (jnp.abs(cotangent) + jnp.hypot(cotangent, 1)), cotangent)
        tangent = jnp.where(off != 0, tangent, 0)
        turn = jnp.array([[1, tangent], [-tangent, 1]]) / jnp.hypot(tangent, 1)
        diagonal = jnp.diag(jnp.array([first - tangent * off, second + tangent * off]))
        columns = (a[:, pair] @ turn).at[pair].set(diagonal)
        a = a.at[:, pair].set(columns).at[pair].set(columns.T)
        return (a, vectors.at[:, pair].set(vectors[:, pair] @ turn)), None

    def is_unfinished(loop: tuple[int, tuple[Array, Array]]) -> Array:
        sweeps, (a, _) = loop
        return (sweeps < 50) & needed(a).any()

    def sweep(loop: tuple[int, tuple[Array, Array]]) -> tuple[int, tuple[Array, Array]]:
        sweeps, state = loop
        state, _ = lax.scan(annihilate, state, pairs)
        return sweeps + 1, state

    _, (a, vectors) = lax.while_loop(is_unfinished, sweep, (0, (matrix, jnp.eye(n))))
    return jnp.diag(a), vectors
