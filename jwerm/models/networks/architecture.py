"""What the trainer needs of a kind of network."""

import math
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jwerm.common.arrays import namespace
from jwerm.models.networks.scaling import Scaler

MOST_WIDTH = 16384
MOST_DEPTH = 64

A = TypeVar("A", covariant=True)


@dataclass(frozen=True)
class VariableLayout:
    """How a network's pair of (trained parameters, other variables) lies in one flat vector.

    Attributes:
        structure: That of the pair, as a pytree.
        leaves: The shape and the type of each leaf. Floats are float32 in the tree.
    """

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def of(cls, tree: PyTree) -> "VariableLayout":
        def dtype_of(leaf: jax.ShapeDtypeStruct) -> np.dtype:
            dtype = jnp.result_type(leaf)
            return np.dtype(np.float32) if jax.dtypes.issubdtype(dtype, np.floating) else dtype

        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((np.shape(leaf), dtype_of(leaf)) for leaf in leaves))

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.leaves)

    def flat(self, tree: PyTree) -> Float[np.ndarray, " variables"]:
        """Lay the leaves end to end in float64. Traced leaves give a traced vector."""
        xp = namespace(tree)
        leaves = [xp.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(tree)]
        return xp.concatenate(leaves)

    def tree(self, flat: Float[np.ndarray | Array, " variables"]) -> tuple[PyTree, PyTree]:
        """Undo `flat`."""
        leaves, start = [], 0
        for shape, dtype in self.leaves:
            end = start + math.prod(shape)
            leaves.append(flat[start:end].reshape(shape).astype(dtype))
            start = end
        return self.structure.unflatten(leaves)


class NetworkFit(NamedTuple, Generic[A]):
    """One trained network.

    Attributes:
        architecture: What its variables belong to.
        variables: Those, as a flat vector.
        size: Its width and its depth.
        scaler: The units that it works in.
        n_eff: The effective number of rows that it was trained on.
    """

    architecture: A
    variables: Float[np.ndarray, " variables"]
    size: Float[np.ndarray, " 2"]
    scaler: Scaler
    n_eff: float


class Architecture(Protocol):
    """What all the networks of a grid share. It is hashable, and equal ones share compiled code."""

    @property
    def features(self) -> int: ...

    @property
    def layout(self) -> VariableLayout: ...

    @property
    def hidden_units(self) -> int:
        """How many activations each row has, or 0 if that is not known."""

    def fitting(self, sizes: Float[np.ndarray, "networks 2"]) -> Self:
        """Give the architecture of this kind that holds networks of these widths and depths."""

    def find_codes(
        self, features: Float[np.ndarray, "rows features"]
    ) -> Bool[np.ndarray, " features"]:
        """Flag the features that it reads as codes, which must not be scaled."""

    def start(
        self,
        previous: NetworkFit[Self] | None,
        size: Float[np.ndarray, " 2"],
        scaler: Scaler,
        seed: int,
        rng: np.random.Generator,
    ) -> tuple[Float[np.ndarray, " variables"], Scaler]:
        """Give the variables from which a network is trained, and the units that it is to work in.

        Args:
            previous: The fit to continue from, if any.
            size: The network's width and depth.
            scaler: The units that its rows now call for.
            seed: The network's own, which is the same at every origin.
            rng: A generator that depends on that seed and on the origin.
        """

    def apply(
        self,
        parameters: PyTree,
        others: PyTree,
        inputs: Float[Array, "rows features"],
        size: Float[np.ndarray | Array, " 2"] | None,
        key: PRNGKeyArray | None,
    ) -> tuple[Float[Array, " rows"], PyTree]:
        """Give the outputs, and the other variables as updated. There is a key only in training."""
