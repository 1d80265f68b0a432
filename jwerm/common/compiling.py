"""Compiles a function of which some arguments are JAX's arrays and the others are constants."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jax.tree_util import PyTreeDef

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class _Constants:
    """The leaves of some arguments, with None for JAX's arrays. They are compared by ``keys``."""

    structure: PyTreeDef
    keys: tuple[Hashable, ...]
    leaves: list[object] = field(compare=False)


def jit_with_constants(function: Callable[P, R]) -> Callable[P, R]:
    """Compile once for each value of the leaves that are not JAX's. NumPy's arrays stay NumPy's."""

    @partial(jax.jit, static_argnums=0)
    def compiled(constants: _Constants, arrays: list[jax.Array]) -> R:
        given = iter(arrays)
        leaves = [next(given) if leaf is None else leaf for leaf in constants.leaves]
        args, kwargs = constants.structure.unflatten(leaves)
        return function(*args, **kwargs)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves, structure = jax.tree.flatten((args, kwargs))
        fixed = [None if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        return compiled(_Constants(structure, tuple(map(_key, fixed)), fixed), arrays)

    return call


def _key(leaf: object) -> Hashable:
    return (leaf.dtype, leaf.shape, leaf.tobytes()) if isinstance(leaf, np.ndarray) else leaf
