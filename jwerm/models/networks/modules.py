"""The user's flax module, of either kind, as something to train."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Generic, NamedTuple, Self, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import unfreeze
from jax.core import eval_context
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jwerm.common.arrays import jax_settings
from jwerm.common.branching import as_type
from jwerm.errors import InputError
from jwerm.models.networks import codes
from jwerm.models.networks.architecture import NetworkFit, VariableLayout
from jwerm.models.networks.sampling import key_of
from jwerm.models.networks.scaling import Scaler

if TYPE_CHECKING:
    from flax import nnx

D = TypeVar("D")


class Interface(NamedTuple):
    """What a module is given, and what it must give.

    Attributes:
        shape: That of one row's features.
        outputs: How many numbers it predicts for a row.
        dtype: The type that it computes in.
        is_scaled: Whether the features are standardised.
        takes_ids: Whether they come as integers.
    """

    shape: tuple[int, ...]
    outputs: int = 1
    dtype: np.dtype = np.dtype(np.float32)
    is_scaled: bool = True
    takes_ids: bool = False


class UserModule(ABC, Generic[D]):
    """The `Architecture` of `jwerm.Network`. It has one size, whatever the rows.

    Attributes:
        definition: All of the module that is compiled. Equal ones share their code.
    """

    definition: D
    hidden_units = 0
    redraws = False

    def __init__(self, call: Callable[..., object], interface: Interface) -> None:
        self.interface = interface
        self.features, self.dtype = math.prod(interface.shape), interface.dtype
        self.is_scaled, self.takes_ids = interface.is_scaled, interface.takes_ids
        self._keywords = frozenset(inspect.signature(call).parameters)

    @cached_property
    def layout(self) -> VariableLayout:
        return VariableLayout.of(jax.eval_shape(self._variables, key_of(0)), self.dtype)

    @abstractmethod
    def initial(self, seed: int) -> Float[np.ndarray, " variables"]:
        """Give the variables before any training."""

    @abstractmethod
    def exported(
        self,
        variables: Float[np.ndarray, "*networks variables"],
        sizes: np.ndarray,
        most: tuple[int, int],
    ) -> PyTree: ...

    @abstractmethod
    def imported(self, variables: PyTree) -> tuple[Self, PyTree, tuple[int, int]]: ...

    def try_out(self) -> None:
        """Trace one call, which raises whatever training would."""

        def output(key: PRNGKeyArray) -> PyTree:
            rows = self._shaped(jnp.zeros((2, self.features)))
            return self._call(*self._variables(key), rows, None)[0]

        jax.eval_shape(output, key_of(0))

    def fitting(self, sizes: Float[np.ndarray, "networks 2"]) -> Self:
        return self

    def holding(self, fit: NetworkFit[Self]) -> Float[np.ndarray, " variables"]:
        return fit.variables

    def trial_variables(self) -> Float[np.ndarray, " variables"] | None:
        return codes.unhidden(self.initial(0)) if self.is_scaled else None

    def fresh(
        self, seed: int, rng: np.random.Generator, largest: Float[np.ndarray, " 2"]
    ) -> Float[np.ndarray, " variables"]:
        return self.initial(seed)

    def start(
        self,
        previous: NetworkFit[Self] | None,
        size: Float[np.ndarray, " 2"],
        scaler: Scaler,
        fresh: Float[np.ndarray, " variables"],
    ) -> tuple[Float[np.ndarray, " variables"], Scaler]:
        """Keep the previous units where they suit, for the variables cannot be converted."""
        if previous is None:
            return fresh, scaler
        return previous.variables, scaler.keeping(previous.scaler or scaler)

    def apply(
        self,
        parameters: PyTree,
        others: PyTree,
        inputs: Float[Array, "rows features"],
        size: Float[np.ndarray | Array, " 2"] | None,
        key: PRNGKeyArray | None,
    ) -> tuple[Float[Array, "rows *outputs"], PyTree]:
        rows, outputs = len(inputs), self.interface.outputs
        output, others = self._call(parameters, others, self._shaped(inputs), key)
        shape = getattr(output, "shape", None)
        if not shape or shape[0] != rows or math.prod(shape[1:]) != outputs:
            found = f"a {type(output).__name__}" if shape is None else f"shape {shape}"
            remedy = f"{outputs} numbers a row, which the loss takes"
            if outputs == 1:
                remedy = "one number a row, or for several give loss=jwerm.VectorLoss(...)"
            raise InputError(f"The module gave {found} for {rows} rows; return {remedy}.")
        return output.reshape(rows, outputs) if outputs > 1 else output.ravel(), others

    def _shaped(self, inputs: Float[Array, "rows features"]) -> Array:
        """Give flat rows the shape and the type that the module takes."""
        if not self.features:
            inputs = jnp.zeros((len(inputs), 1))
        else:
            inputs = inputs.reshape(len(inputs), *self.interface.shape)
        return as_type(inputs, np.dtype(np.int32) if self.takes_ids else self.dtype)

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
        return hash((type(self.definition), self.interface))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserModule) or self.layout != other.layout:
            return False
        try:
            same = self.definition is other.definition or bool(self.definition == other.definition)
        except (TypeError, ValueError):  # A field holds an array.
            return False
        return same and self.interface == other.interface


class LinenModule(UserModule[nn.Module]):
    """A module of ``flax.linen``, whose parameters are drawn from each seed."""

    def __init__(self, module: nn.Module, interface: Interface) -> None:
        super().__init__(module.__call__, interface)
        self.definition = module

    def initial(self, seed: int) -> Float[np.ndarray, " variables"]:
        return _initial(self, seed)

    def exported(
        self,
        variables: Float[np.ndarray, "*networks variables"],
        sizes: np.ndarray,
        most: tuple[int, int],
    ) -> PyTree:
        parameters, others = self.layout.tree(variables)
        return {"params": parameters, **others}

    def imported(self, variables: PyTree) -> tuple[Self, PyTree, tuple[int, int]]:
        if not isinstance(variables, Mapping) or "params" not in variables:
            raise InputError(
                "start is not the variables of a linen module; give fitted[g].parameters, or a "
                'dict with "params", as the module\'s init returns.'
            )
        others = unfreeze(dict(variables))
        return self, (others.pop("params"), others), (1, 1)

    def _variables(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        rows = self._shaped(jnp.zeros((2, self.features)))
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


@lru_cache(64)
def _initial(module: LinenModule, seed: int) -> Float[np.ndarray, " variables"]:
    with eval_context(), jax_settings():
        return module.layout.flat(module._variables(key_of(seed)))


class NnxModule(UserModule["nnx.GraphDef"]):
    """A module of ``flax.nnx``. It comes with its parameters, so every seed starts from those."""

    def __init__(self, module: "nnx.Module", interface: Interface) -> None:
        from flax import nnx

        super().__init__(cast(Callable[..., object], module).__call__, interface)
        self.definition, self._parameters, self._rng_state, self._others = nnx.split(
            nnx.clone(module), nnx.Param, nnx.RngState, ...
        )

    def initial(self, seed: int) -> Float[np.ndarray, " variables"]:
        return self.layout.flat((self._parameters, self._others))

    def exported(
        self,
        variables: Float[np.ndarray, "*networks variables"],
        sizes: np.ndarray,
        most: tuple[int, int],
    ) -> PyTree:
        from flax import nnx

        return nnx.merge_state(*self.layout.tree(variables))

    def imported(self, variables: PyTree) -> tuple[Self, PyTree, tuple[int, int]]:
        from flax import nnx

        if not isinstance(variables, nnx.State):
            raise InputError(
                "start is not the variables of an nnx module; give fitted[g].parameters, or "
                "nnx.state(module)."
            )
        parameters, _, others = nnx.split_state(variables, nnx.Param, nnx.RngState, ...)
        return self, (parameters, others), (1, 1)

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


def wrap(module: object, interface: Interface) -> LinenModule | NnxModule:
    """Make the architecture of a flax module, and refuse one with nothing to train.

    One that fails on floats and not on integers, as ``nn.Embed`` does, takes ids.
    """

    def tried(interface: Interface) -> LinenModule | NnxModule:
        if isinstance(module, nn.Module):
            wrapped = LinenModule(module, interface)
        else:
            wrapped = NnxModule(cast("nnx.Module", module), interface)
        wrapped.try_out()
        return wrapped

    try:
        wrapped = tried(interface)
    except (TypeError, ValueError) as on_floats:
        try:
            wrapped = tried(interface._replace(is_scaled=False, takes_ids=True))
        except (TypeError, ValueError):
            raise on_floats from None
    parameters, _ = wrapped.layout.structure.children()
    if not parameters.num_leaves:
        raise InputError("The module has no parameters; give one that can be trained.")
    return wrapped
