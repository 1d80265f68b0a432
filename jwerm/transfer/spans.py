"""Orthonormal bases, with derivatives that stay finite where the library's do not.

JAX's derivatives of singular vectors and eigenvectors divide by the gaps between the values. Those
are zero for a basis that is already orthonormal, or a window with two constant columns. Here only
spans matter, so a rotation among vectors whose values tie is left out.
"""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jwerm.common.arrays import is_traced, namespace, standard_promotion
from jwerm.weights.grid import ArrayT


def orthonormal(
    columns: Float[ArrayT, "*batch space columns"],
) -> Float[ArrayT, "*batch space columns"]:
    """Find orthonormal columns with the same span, and fill the shape with zero columns."""
    scaled = unit_scaled(columns, axis=-2)
    return _traced_basis(scaled) if is_traced(scaled) else _basis(scaled)


def unit_scaled(values: Float[ArrayT, "..."], axis: int) -> Float[ArrayT, "..."]:
    """Bring the largest size along an axis to 1, for a result that does not depend on the scale."""
    xp = namespace(values)
    largest = xp.abs(jax.lax.stop_gradient(values) if xp is jnp else values)
    largest = largest.max(axis=axis, keepdims=True, initial=0)
    # Two divisions, since XLA multiplies by a reciprocal, which underflows for the largest numbers.
    root = xp.sqrt(xp.where(largest > 0, largest, 1))
    return values / root / root


def eigenvectors(
    matrix: Float[ArrayT, "size size"],
) -> tuple[Float[ArrayT, " size"], Float[ArrayT, "size size"]]:
    """Decompose a symmetric matrix, with the largest eigenvalue first."""
    values, vectors = _traced_eigh(matrix) if is_traced(matrix) else np.linalg.eigh(matrix)
    return cast(ArrayT, values[::-1]), cast(ArrayT, vectors[:, ::-1])


def rounding(matrix: np.ndarray | Array) -> float:
    """Give the share of a matrix's largest singular value that rounding could explain."""
    return 4 * max(matrix.shape[-2:]) * float(np.finfo(matrix.dtype).eps)


def _basis(columns: Float[ArrayT, "*batch space columns"]) -> Float[ArrayT, "*batch space columns"]:
    xp = namespace(columns)
    *batch, rows, count = columns.shape
    basis, sizes, _ = xp.linalg.svd(columns, full_matrices=False)
    spans = sizes > sizes[..., :1] * rounding(columns)
    spare = xp.zeros((*batch, rows, max(count - rows, 0)), basis.dtype)
    return xp.concatenate([basis * spans[..., None, :], spare], axis=-1)


@jax.custom_jvp
@jax.jit  # Under a bare grad the columns are concrete, and would go to NumPy.
def _traced_basis(columns: Array) -> Array:
    return _basis(columns)


@_traced_basis.defjvp
def _traced_basis_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (columns,), (change,) = primals, tangents
    with standard_promotion(), jax.default_matmul_precision("highest"):
        basis = _traced_basis(columns)
        moved = change @ (jnp.linalg.pinv(columns, rtol=rounding(columns)) @ basis)
        return basis, moved - basis @ (basis.mT @ moved)


@jax.custom_jvp
def _traced_eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@_traced_eigh.defjvp
def _traced_eigh_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (matrix,), (change,) = primals, tangents
    with standard_promotion(), jax.default_matmul_precision("highest"):
        values, vectors = _traced_eigh(matrix)
        turned = vectors.T @ change @ vectors
        gaps = values - values[:, None]
        are_apart = jnp.abs(gaps) > values[-1] * rounding(matrix)
        rotation = jnp.where(are_apart, turned / jnp.where(are_apart, gaps, 1), 0)
        return (values, vectors), (turned.diagonal(), vectors @ rotation)
