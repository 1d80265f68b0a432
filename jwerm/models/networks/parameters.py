"""Trained networks as users get them, and as they give them back for a start."""

from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Int, PyTree

from jwerm.common.arrays import namespace
from jwerm.errors import InputError
from jwerm.models.networks.architecture import Architecture, NetworkFit
from jwerm.models.networks.scaling import Scaler

F = TypeVar("F", bound=NetworkFit | None)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NetworkParameters:
    """All that a fit's networks have learnt. Every array has the axes of the fit first.

    One network's score for some rows is ``scaling.score(network(variables, scaling.inputs(X)))``.

    Attributes:
        variables: For a ``linen`` module, what its ``apply`` takes. For an ``nnx`` module, a
            ``State`` for ``nnx.update``. For an ``MLP``, each layer's ``(kernel, bias)``, with a
            ReLU after all but the last.
        scaling: The units of the network's inputs and of its output.
        is_fitted: False where a scheme has no fit, and its other arrays mean nothing.
    """

    variables: PyTree
    scaling: Scaler
    is_fitted: Bool[np.ndarray, " *networks"]


def read_start(given: PyTree, like: Architecture, networks: int) -> NetworkFit:
    """Make a fit, with an axis of networks, of a user's `NetworkParameters` or bare variables.

    If they are one network's, that axis has one entry.
    """
    is_whole = isinstance(given, NetworkParameters)
    architecture, pair, size = like.imported(given.variables if is_whole else given)
    layout, xp = architecture.layout, namespace(given)
    leaves, structure = jax.tree.flatten(pair)
    shapes = [np.shape(leaf) for leaf in leaves]
    wanted = [shape for shape, _ in layout.leaves]
    has_axis = shapes == [(networks, *shape) for shape in wanted]
    if structure != layout.structure or not (has_axis or shapes == wanted):
        raise InputError(
            f"start has arrays of shapes {shapes!s:.100}, which are not the variables of this "
            f"network, or of {networks} of them; give fitted[g].parameters, from a fit of the same "
            "network to the same features."
        )
    count = networks if has_axis else 1

    def table(leaf: np.ndarray) -> np.ndarray:
        return xp.asarray(leaf, float).reshape(count, np.size(leaf) // count)

    scaler, is_fitted = None, np.ones(count, bool)
    if is_whole:
        *of_features, constant, spread, typical_slope = map(table, given.scaling)
        scaler = Scaler(*of_features, constant[:, 0], spread[:, 0], typical_slope[:, 0])
        is_fitted = xp.asarray(given.is_fitted, bool).reshape(count)
        if (found := scaler.centre.shape[1]) != like.features:
            raise InputError(
                f"start was fitted to {found} features, and X has {like.features}; give the same "
                "features, or only its variables."
            )
    variables = xp.hstack([table(leaf) for leaf in leaves])
    sizes = np.tile(np.array(size, float), (count, 1))
    return NetworkFit(architecture, variables, sizes, scaler, np.ones(count), is_fitted)


def one_of(fits: F, network: int | Int[np.ndarray, ""]) -> F:
    """Pick one network's fit, if there are any. A lone one serves every network."""
    return jax.tree.map(lambda leaf: leaf[network % len(leaf)], fits)
