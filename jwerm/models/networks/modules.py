"""The user's flax module, of either kind, as something to train."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Generic, Self, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jwerm.errors import InputError
from jwerm.models.networks import codes
from jwerm.models.networks.architecture import NetworkFit, VariableLayout
from jwerm.models.networks.sampling import key_of
from jwerm.models.networks.scaling import Scaler

if TYPE_CHECKING:
    from flax import nnx

D = TypeVar("D")


class UserModule(ABC, Generic[D]):
    """The `Architecture` of `jwerm.Network`. It has one size, whatever the rows.

    Attributes:
        definition: All of the module that is compiled. Equal ones share their code.
    """

    definition: D
    hidden_units = 0

    def __init__(self, call: Callable[..., object], features: int) -> None:
        self.features = features
        self._keywords = frozenset(inspect.signature(call).parameters)

    @cached_property
    def layout(self) -> VariableLayout:
        return VariableLayout.of(jax.eval_shape(self._variables, key_of(0)))

    def initial(self, seed: int) -> Float[np.ndarray, " variables"]:
        """Give the variables before any training."""
        return self.layout.flat(self._variables(key_of(seed)))

    def fitting(self, sizes: Float[np.ndarray, "networks 2"]) -> Self:
        return self

    def find_codes(
        self, features: Float[np.ndarray, "rows features"]
    ) -> Bool[np.ndarray, " features"]:
        return codes.find(self, features)

    def start(
        self,
        previous: NetworkFit[Self] | None,
        size: Float[np.ndarray, " 2"],
        scaler: Scaler,
        seed: int,
        rng: np.random.Generator,
    ) -> tuple[Float[np.ndarray, " variables"], Scaler]:
        """Keep the previous units where they suit, for the variables cannot be converted."""
        if previous is None:
            return self.initial(seed), scaler
        return previous.variables, scaler.keeping(previous.scaler)

    def apply(
        self,
        parameters: PyTree,
        others: PyTree,
        inputs: Float[Array, "rows features"],
        size: Float[np.ndarray | Array, " 2"] | None,
        key: PRNGKeyArray | None,
    ) -> tuple[Float[Array, " rows"], PyTree]:
        rows = len(inputs)
        if not self.features:
            inputs = jnp.zeros((rows, 1), np.float32)
        output, others = self._call(parameters, others, inputs, key)
        shape = getattr(output, "shape", None)
        if shape not in [(rows,), (rows, 1)]:
            found = f"a {type(output).__name__}" if shape is None else f"shape {shape}"
            raise InputError(
                f"The module gave {found} for {rows} rows; return one number a row, "
                "as a last layer with one unit does."
            )
        return output.ravel(), others

    def _mode(self, training: bool) -> dict[str, PyTree]:
        """Give those of the usual keywords for training and evaluation that the module takes."""
        flags = dict.fromkeys(["train", "training", "is_training"], training)
        flags |= dict.fromkeys(["deterministic", "use_running_average"], not training)
        return {name: value for name, value in flags.items() if name in self._keywords}

    @abstractmethod
    def _variables(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        """Make the parameters to train, and the other variables."""

    @abstractmethod
    def _call(
        self, parameters: PyTree, others: PyTree, inputs: Array, key: PRNGKeyArray | None
    ) -> tuple[PyTree, PyTree]:
        """Give whatever the module returns, and the other variables as updated."""

    def __hash__(self) -> int:
        return hash((type(self.definition), self.features))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserModule) or self.layout != other.layout:
            return False
        try:
            same = self.definition is other.definition or bool(self.definition == other.definition)
        except (TypeError, ValueError):  # A field holds an array.
            return False
        return same and self.features == other.features


_cached_initial = lru_cache(64)(UserModule.initial)


class LinenModule(UserModule[nn.Module]):
    """A module of ``flax.linen``, whose parameters are drawn from each seed."""

    def __init__(self, module: nn.Module, features: int) -> None:
        super().__init__(module.__call__, features)
        self.definition = module

    def initial(self, seed: int) -> Float[np.ndarray, " variables"]:
        return _cached_initial(self, seed)

    def _variables(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        rows = jnp.zeros((2, self.features or 1), np.float32)
        others = dict(self.definition.init(key, rows, **self._mode(training=False)))
        parameters = others.pop("params", {})
        return parameters, others

    def _call(
        self, parameters: PyTree, others: PyTree, inputs: Array, key: PRNGKeyArray | None
    ) -> tuple[PyTree, PyTree]:
        variables = {"params": parameters, **others}
        mode = self._mode(training=key is not None)
        if key is None:
            return self.definition.apply(variables, inputs, **mode), others
        return self.definition.apply(variables, inputs, rngs=key, mutable=list(others), **mode)


class NnxModule(UserModule["nnx.GraphDef"]):
    """A module of ``flax.nnx``. It comes with its parameters, so every seed starts from those."""

    def __init__(self, module: "nnx.Module", features: int) -> None:
        from flax import nnx

        super().__init__(cast(Callable[..., object], module).__call__, features)
        self.definition, self._parameters, self._rng_state, self._others = nnx.split(
            nnx.clone(module), nnx.Param, nnx.RngState, ...
        )

    def _variables(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        return self._parameters, self._others

    def _call(
        self, parameters: PyTree, others: PyTree, inputs: Array, key: PRNGKeyArray | None
    ) -> tuple[PyTree, PyTree]:
        from flax import nnx

        module = nnx.clone(nnx.merge(self.definition, parameters, self._reseeded(key), others))
        if key is None:
            module.eval()
        else:
            module.train()
        output = module(inputs, **self._mode(training=key is not None))
        *_, others = nnx.split(module, nnx.Param, nnx.RngState, ...)
        return output, others

    def _reseeded(self, key: PRNGKeyArray | None) -> PyTree:
        """Give each of the module's random streams a key of its own, and a count of zero."""

        def reseeded(place: int, leaf: Array) -> Array:
            if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                return jnp.zeros_like(leaf)
            own_key = jax.random.fold_in(key_of(0) if key is None else key, place)
            return jax.random.split(own_key, leaf.shape)

        leaves, structure = jax.tree.flatten(self._rng_state)
        return structure.unflatten([reseeded(place, leaf) for place, leaf in enumerate(leaves)])


def wrap(module: object, features: int) -> LinenModule | NnxModule:
    """Make the architecture of a flax module, and refuse one with nothing to train."""
    if isinstance(module, nn.Module):
        wrapped = LinenModule(module, features)
    else:
        wrapped = NnxModule(cast("nnx.Module", module), features)
    parameters, _ = wrapped.layout.structure.children()
    if not parameters.num_leaves:
        raise InputError("The module has no parameters; give one that can be trained.")
    return wrapped
