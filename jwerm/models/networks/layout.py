"""A module's variables as one flat vector."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from jwerm.common.arrays import Array, namespace


@dataclass(frozen=True)
class Layout:
    """Of the pair (trained parameters, other variables). Floats are float32 in the tree."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def of(cls, tree: Any) -> "Layout":
        leaves, structure = jax.tree.flatten(tree)
        kinds = [jax.numpy.result_type(leaf) for leaf in leaves]
        kinds = [np.dtype("f4") if jax.dtypes.issubdtype(k, np.floating) else k for k in kinds]
        return cls(structure, tuple(zip(map(np.shape, leaves), kinds, strict=True)))

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.leaves)

    def flat(self, tree: Any) -> Array:
        leaves, xp = jax.tree.leaves(tree), namespace(tree)
        return xp.concatenate([xp.asarray(leaf, np.float64).ravel() for leaf in leaves])

    def tree(self, flat: Array) -> Any:
        leaves, end = [], 0
        for shape, kind in self.leaves:
            start, end = end, end + math.prod(shape)
            leaves.append(flat[start:end].reshape(shape).astype(kind))
        return self.structure.unflatten(leaves)


class Architecture(Protocol):
    """What is trained. It is hashable, and equal ones share their compiled code."""

    @property
    def layout(self) -> Layout: ...

    def apply(
        self, parameters: Any, others: Any, inputs: Array, size: Array, key: Array | None
    ) -> tuple[Array, Any]:
        """One output a row, and the other variables as updated. There is a key only in training."""
