"""The user's flax module, of either kind, as something to train."""

import inspect
from functools import cached_property, lru_cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jwerm.common.arrays import Array, Reals
from jwerm.errors import InputError
from jwerm.models.networks.layout import Layout
from jwerm.models.networks.sampling import key_of


class Own:
    """``definition`` is all of the module that is compiled: equal ones share their code."""

    definition: Any

    def __init__(self, module: Any, features: int) -> None:
        self.features = features
        self.takes = frozenset(inspect.signature(module.__call__).parameters)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(jax.eval_shape(self._variables, key_of(0)))

    def initial(self, seed: int) -> Reals:
        return self.layout.flat(self._variables(key_of(seed)))

    def apply(
        self, parameters: Any, others: Any, inputs: Array, size: Array, key: Array | None
    ) -> tuple[Array, Any]:
        inputs = inputs if self.features else jnp.zeros((len(inputs), 1), np.float32)
        output, others = self._call(parameters, others, inputs, key)
        if (shape := getattr(output, "shape", None)) not in [(len(inputs),), (len(inputs), 1)]:
            found = f"a {type(output).__name__}" if shape is None else f"shape {shape}"
            raise InputError(
                f"The module gave {found} for {len(inputs)} rows; return one number a row, "
                "as a last layer with one unit does."
            )
        return output.ravel(), others

    def _mode(self, training: bool) -> dict[str, bool]:
        flags = {"train": training, "training": training, "is_training": training}
        flags |= {"deterministic": not training, "use_running_average": not training}
        return {name: value for name, value in flags.items() if name in self.takes}

    def _variables(self, key: Array) -> tuple[Any, Any]:
        raise NotImplementedError

    def _call(self, parameters: Any, others: Any, inputs: Array, key: Array | None) -> Any:
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash((type(self.definition), self.features))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Own) or self.layout != other.layout:
            return False
        try:
            same = self.definition is other.definition or bool(self.definition == other.definition)
        except (TypeError, ValueError):  # A field holds an array.
            return False
        return same and self.features == other.features


class Linen(Own):
    def __init__(self, module: Any, features: int) -> None:
        super().__init__(module, features)
        self.definition = module

    def initial(self, seed: int) -> Reals:
        return _initial(self, seed)

    def _variables(self, key: Array) -> tuple[Any, Any]:
        rows = jnp.zeros((2, self.features or 1), np.float32)
        others = dict(self.definition.init(key, rows, **self._mode(False)))
        return others.pop("params", {}), others

    def _call(self, parameters: Any, others: Any, inputs: Array, key: Array | None) -> Any:
        variables, mode = {"params": parameters, **others}, self._mode(key is not None)
        if key is None:
            return self.definition.apply(variables, inputs, **mode), others
        return self.definition.apply(variables, inputs, rngs=key, mutable=list(others), **mode)


class Nnx(Own):
    """It comes with its parameters, so every seed starts from those."""

    def __init__(self, module: Any, features: int) -> None:
        from flax import nnx

        super().__init__(module, features)
        self.definition, self.parameters, self.streams, self.others = nnx.split(
            nnx.clone(module), nnx.Param, nnx.RngState, ...
        )

    def _variables(self, key: Array) -> tuple[Any, Any]:
        return self.parameters, self.others

    def _call(self, parameters: Any, others: Any, inputs: Array, key: Array | None) -> Any:
        from flax import nnx

        leaves, structure = jax.tree.flatten(self.streams)
        for at, leaf in enumerate(leaves):
            leaves[at] = jnp.zeros_like(leaf)
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                pipeline = jax.random.fold_in(key_of(0) if key is None else key, at)
                leaves[at] = jax.random.split(pipeline, leaf.shape)
        module = nnx.merge(self.definition, parameters, structure.unflatten(leaves), others)
        module = nnx.clone(module)
        module.eval() if key is None else module.train()
        output = module(inputs, **self._mode(key is not None))
        return output, nnx.split(module, nnx.Param, nnx.RngState, ...)[-1]


def adopt(module: Any, features: int) -> Own:
    own = (Linen if isinstance(module, nn.Module) else Nnx)(module, features)
    if not own.layout.structure.children()[0].num_leaves:
        raise InputError("The module has no parameters; give one that can be trained.")
    return own


_initial = lru_cache(64)(Own.initial)
