"""Singular values of very many small matrices at once."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jwerm.common.arrays import standard_promotion

_WIDEST = 10
_TALLEST = 48
_SWEEPS = 30
_BATCHED = 32
"""cuSOLVER takes the SVDs of larger matrices one at a time, but their eigenvalues in a batch."""

Halves: TypeAlias = tuple[Array, Array]


@jax.custom_jvp
def singular_values(matrices: Float[Array, "columns rows batch"]) -> Float[Array, "columns batch"]:
    """Find each matrix's singular values, in no order, to within a few roundings of 1.

    The matrices are no wider than tall, and their norms are at most about 1. A library SVD spends
    most of its time on overheads for a small matrix, so those take one-sided Jacobi rotations, in
    which every operation runs along the batch.
    """
    columns, rows, _ = matrices.shape
    if columns > _WIDEST or rows > _TALLEST:
        return sorted_singular_values(matrices.T).T
    if columns > 1:
        half = max(2, (columns + 1) // 2)
        even = jnp.pad(matrices, [(0, 2 * half - columns), (0, 0), (0, 0)])

        def sweep(state: tuple[int, Halves]) -> tuple[int, Halves]:
            done, halves = state
            # A full round of the tournament leaves every column where it began.
            return done + 1, lax.fori_loop(0, 2 * half - 1, _rotate, halves)

        def goes_on(state: tuple[int, Halves]) -> Array:
            done, halves = state
            return (done < _SWEEPS) & _is_oblique(jnp.concatenate(halves))

        _, halves = lax.while_loop(goes_on, sweep, (0, (even[:half], even[half:])))
        matrices = jnp.concatenate(halves)[:columns]
    return jnp.sqrt(_dot(matrices, matrices))


@singular_values.defjvp
def _singular_values_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    values, changes = _sorted_jvp((primals[0].T,), (tangents[0].T,))
    return values.T, changes.T


@jax.custom_jvp
def sorted_singular_values(
    matrices: Float[Array, "*batch rows columns"],
) -> Float[Array, "*batch columns"]:
    """Find them by the platform's library, largest first. No matrix is wider than tall."""
    return lax.platform_dependent(matrices, cuda=_in_one_batch, default=_by_svd)


@sorted_singular_values.defjvp
def _sorted_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The derivative needs the singular vectors, and stays finite where values tie."""
    with standard_promotion(), jax.default_matmul_precision("highest"):
        return jax.jvp(_by_svd, primals, tangents)


def _by_svd(matrices: Array) -> Array:
    return jnp.linalg.svd(matrices, compute_uv=False)


def _in_one_batch(matrices: Array) -> Array:
    *_, rows, columns = matrices.shape
    if rows > max(columns, _BATCHED):
        matrices = jnp.linalg.qr(matrices, mode="r")
    return _by_eigenvalues(matrices) if columns > _BATCHED else _by_svd(matrices)


def _by_eigenvalues(matrices: Array) -> Array:
    """Take those of ``[[0, A], [A', 0]]``, for ``A'A`` would cost a small value half its digits."""
    *batch, rows, columns = matrices.shape
    upper = jnp.pad(matrices, [(0, 0)] * len(batch) + [(0, columns), (rows, 0)])
    return jnp.maximum(jnp.linalg.eigvalsh(upper + upper.mT)[..., rows:], 0)[..., ::-1]


def _dot(a: Array, b: Array) -> Array:
    """Write out the products of columns, so that XLA fuses them with their neighbours."""
    return sum((a[:, row] * b[:, row] for row in range(1, a.shape[1])), a[:, 0] * b[:, 0])


def _rotate(_: int, halves: Halves) -> Halves:
    """Make each column orthogonal to its partner in the other half, then change partners."""
    a, b = halves
    cross = _dot(a, b)
    gap = (_dot(b, b) - _dot(a, a)) / 2
    length = jnp.sqrt(gap * gap + cross * cross) + np.finfo(a.dtype).tiny ** 0.5
    tan = cross / (gap + jnp.copysign(length, gap))
    cos = lax.rsqrt(1 + tan * tan)
    cos, sin = cos[:, None], (cos * tan)[:, None]
    a, b = cos * a - sin * b, sin * a + cos * b
    return jnp.concatenate([a[:1], b[:1], a[1:-1]]), jnp.concatenate([b[1:], a[-1:]])


def _is_oblique(columns: Array) -> Array:
    """Tell whether a rotation could still move a column's length by more than rounding does."""
    lengths = jnp.sqrt(_dot(columns, columns))
    i, j = np.triu_indices(len(columns), 1)
    allowed = 4 * np.finfo(columns.dtype).eps * (lengths[i] + lengths[j]) + 1e-30
    return (jnp.abs(_dot(columns[i], columns[j])) > allowed).any()
