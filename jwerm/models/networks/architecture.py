"""What the trainer needs of a kind of network."""

import math
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jwerm.common.arrays import namespace
from jwerm.common.branching import as_type
from jwerm.losses.base import Values
from jwerm.models.networks.scaling import Scaler

MOST_WIDTH = 16384
MOST_DEPTH = 64

A = TypeVar("A", bound="Architecture", covariant=True)


@dataclass(frozen=True)
class VariableLayout:
    """How a network's pair of (trained parameters, other variables) lies in one flat vector.

    Attributes:
        structure: That of the pair, as a pytree.
        leaves: The shape and the type of each leaf.
    """

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def of(cls, tree: PyTree, floats: np.dtype) -> "VariableLayout":
        """Describe a pair, but give all its floats one type."""

        def dtype_of(leaf: jax.ShapeDtypeStruct) -> np.dtype:
            dtype = jnp.result_type(leaf)
            return floats if jax.dtypes.issubdtype(dtype, np.floating) else dtype

        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((np.shape(leaf), dtype_of(leaf)) for leaf in leaves))

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.leaves)

    def flat(self, tree: PyTree) -> Float[np.ndarray, " variables"]:
        """Lay one network's leaves end to end in float64. Traced ones give a traced vector."""
        xp = namespace(tree)
        return xp.concatenate([xp.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree)])

    def tree(self, flat: Float[Values, "*networks variables"]) -> tuple[PyTree, PyTree]:
        """Undo `flat`. Anything after the last leaf is passed over."""
        leaves, start = [], 0
        for shape, dtype in self.leaves:
            end = start + math.prod(shape)
            leaves.append(
                as_type(cast(Values, flat[..., start:end].reshape(flat.shape[:-1] + shape)), dtype)
            )
            start = end
        return self.structure.unflatten(leaves)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NetworkFit(Generic[A]):
    """One trained network, or several with their own axes first.

    Attributes:
        architecture: What its variables belong to.
        variables: Those, as a flat vector.
        size: Its width and its depth.
        scaler: The units that it works in. A user's start may have none.
        n_eff: The effective number of rows that it was trained on.
        is_fitted: If not, the other fields are finite but void.
    """

    architecture: A = field(metadata={"static": True})
    variables: Float[np.ndarray, "*networks variables"]
    size: Float[np.ndarray, "*networks 2"]
    scaler: Scaler | None
    n_eff: Float[np.ndarray, " *networks"]
    is_fitted: Bool[np.ndarray, " *networks"]


class Architecture(Protocol):
    """What all the networks of a grid share. It is hashable, and equal ones share compiled code."""

    @property
    def features(self) -> int:
        """How many numbers a row has, whatever their shape."""

    @property
    def dtype(self) -> np.dtype:
        """The type that the network computes in."""

    @property
    def is_scaled(self) -> bool:
        """Whether its features are standardised."""

    @property
    def takes_ids(self) -> bool:
        """Whether its features must be whole numbers."""

    @property
    def redraws(self) -> bool:
        """Whether its `fresh` variables differ from origin to origin."""

    @property
    def layout(self) -> VariableLayout: ...

    @property
    def hidden_units(self) -> int:
        """How many activations each row has, or 0 if that is not known."""

    def fitting(self, sizes: Float[np.ndarray, "networks 2"]) -> Self:
        """Give the architecture of this kind that holds networks of these widths and depths."""

    def holding(self, fit: NetworkFit[Self]) -> Float[np.ndarray, " variables"]:
        """Lay out the variables of a network that has another architecture of this kind."""

    def trial_variables(self) -> Float[np.ndarray, " variables"] | None:
        """Give variables with which to look for codes among the features, if any can be one."""

    def fresh(
        self, seed: int, rng: np.random.Generator, largest: Float[np.ndarray, " 2"]
    ) -> Float[np.ndarray, " variables"]:
        """Draw the variables that `start` makes an untrained network of.

        Args:
            seed: The network's own, which is the same at every origin.
            rng: A generator that depends on that seed and on the origin.
            largest: A width and a depth that the network does not exceed.
        """

    def start(
        self,
        previous: NetworkFit[Self] | None,
        size: Float[np.ndarray, " 2"],
        scaler: Scaler,
        fresh: Float[np.ndarray, " variables"],
    ) -> tuple[Float[np.ndarray, " variables"], Scaler]:
        """Give the variables from which a network is trained, and the units that it is to work in.

        Args:
            previous: The fit to continue from, if any.
            size: The network's width and depth.
            scaler: The units that its rows now call for.
            fresh: What `fresh` gave.
        """

    def apply(
        self,
        parameters: PyTree,
        others: PyTree,
        inputs: Float[Array, "rows features"],
        size: Float[np.ndarray | Array, " 2"] | None,
        key: PRNGKeyArray | None,
    ) -> tuple[Float[Array, "rows *outputs"], PyTree]:
        """Give the outputs, and the other variables as updated. There is a key only in training."""

    def exported(
        self,
        variables: Float[np.ndarray, "*networks variables"],
        sizes: np.ndarray,
        most: tuple[int, int],
    ) -> PyTree:
        """Give some networks' variables as a user sees them, at the size that holds them all."""

    def imported(self, variables: PyTree) -> tuple[Self, PyTree, tuple[int, int]]:
        """Undo `exported`: give the architecture that holds them, its pair of trees, and the size.

        Raises:
            InputError: If they are not variables of this kind.
        """
