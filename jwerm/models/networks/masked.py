"""ReLU networks of different sizes, each masked inside one padded size."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jwerm.common.arrays import namespace
from jwerm.common.branching import as_type, quotient, without_gradient
from jwerm.errors import InputError
from jwerm.models.networks.architecture import NetworkFit, VariableLayout
from jwerm.models.networks.fits import FitTable
from jwerm.models.networks.scaling import MOST_UNITS, Scaler

_LEAST_STRENGTH = 1e-2
"""A unit is drawn again at a refit if the norms of its weights in and out, and its layer's width,
multiply to less than this."""


class LayerWeights(NamedTuple):
    """One layer. A network is a list of its hidden layers and then its output."""

    kernel: Float[np.ndarray, "*networks inputs units"]
    bias: Float[np.ndarray, "*networks units"]


@dataclass(frozen=True)
class PaddedMLP:
    """The `Architecture` of `jwerm.MLP`. It holds any network up to its width and its depth.

    The units and the layers that a network does not use are zero.
    """

    features: int
    width: int = 1
    depth: int = 1
    outputs: int = 1
    dtype: np.dtype = np.dtype(np.float32)  # noqa: RUF009
    is_scaled = redraws = True
    takes_ids = False

    @cached_property
    def layout(self) -> VariableLayout:
        parameters = {
            name: {
                "kernel": jax.ShapeDtypeStruct(shape, np.float32),
                "bias": jax.ShapeDtypeStruct(shape[1:], np.float32),
            }
            for name, shape in zip(self._names, self._shapes, strict=True)
        }
        return VariableLayout.of((parameters, {}), self.dtype)

    @property
    def hidden_units(self) -> int:
        return self.width * self.depth

    def fitting(self, sizes: Float[np.ndarray, "networks 2"]) -> "PaddedMLP":
        """Round the width up to 16, 32, 64, 96, 128, 192, 256, ..., so that few are compiled."""
        width, depth = (int(size) for size in sizes.max(axis=0))
        power_of_two = 1 << max(width - 1, 15).bit_length()
        three_quarters = power_of_two * 3 // 4
        return self._sized(three_quarters if 64 < width <= three_quarters else power_of_two, depth)

    def holding(self, fit: NetworkFit["PaddedMLP"]) -> Float[np.ndarray, " variables"]:
        return self.flat(fit.architecture.layers(fit.variables))

    def trial_variables(self) -> None:
        return None

    def fresh(
        self, seed: int, rng: np.random.Generator, largest: Float[np.ndarray, " 2"]
    ) -> Float[np.ndarray, " variables"]:
        """Draw standard normal kernels under an output of zero, which is the best constant."""
        width, depth = largest.astype(int)
        first = rng.normal(size=(self.features, width))
        hidden = rng.normal(size=(depth - 1, width, width))
        layers = [
            LayerWeights(first, rng.uniform(-0.5, 0.5, width)),
            *(LayerWeights(kernel, np.zeros(width)) for kernel in hidden),
            LayerWeights(np.zeros((width, 1)), np.zeros(1)),
        ]
        return self.flat(layers)

    def start(
        self,
        previous: NetworkFit["PaddedMLP"] | None,
        size: Float[np.ndarray, " 2"],
        scaler: Scaler,
        fresh: Float[np.ndarray, " variables"],
    ) -> tuple[Float[np.ndarray, " variables"], Scaler]:
        """Carry the previous fit's function over to the new size and the new units."""
        layers = _untrained(self.layers(fresh), scaler, size)
        if previous is not None:
            learnt = previous.architecture.layers(previous.variables)
            if previous.scaler is not None:
                learnt = _rescaled(learnt, previous.scaler, scaler)
            both = self._sized(max(self.width, previous.architecture.width), self.depth)
            layers = _resized(both.padded(learnt), previous.size, both.padded(layers), size)
        return self.flat(layers), scaler

    def apply(
        self,
        parameters: PyTree,
        others: PyTree,
        inputs: Float[Array, "rows features"],
        size: Float[np.ndarray | Array, " 2"] | None,
        key: PRNGKeyArray | None,
    ) -> tuple[Float[Array, "rows *outputs"], PyTree]:
        def dense(name: str, rows: Array) -> Array:
            # XLA orders a plain sum over the rows by the padded width, and training magnifies the
            # rounding. So the bias is added by a matrix product.
            ones = jnp.ones((len(rows), 1), rows.dtype)
            return rows @ parameters[name]["kernel"] + ones @ parameters[name]["bias"][None]

        assert size is not None
        rows, is_used = as_type(inputs, self.dtype), jnp.arange(self.width) < size[0]
        for layer, name in enumerate(self._names[:-1]):
            units = jnp.where(is_used, jax.nn.relu(dense(name, rows)), 0)
            rows = units if layer == 0 else jnp.where(layer < size[1], units, rows)
        output = dense("output", rows)
        return output if self.outputs > 1 else output[:, 0], others

    def exported(
        self,
        variables: Float[np.ndarray, "*networks variables"],
        sizes: np.ndarray,
        most: tuple[int, int],
    ) -> tuple[LayerWeights, ...]:
        """A layer that a network does not use passes its input on, so that no mask is needed."""
        layers = self._sized(*most).padded(self.layers(variables))
        layers = _passing_on(layers, sizes[..., 1, None, None])
        return jax.tree.map(lambda leaf: as_type(leaf, self.dtype), tuple(layers))

    def imported(self, variables: PyTree) -> tuple["PaddedMLP", PyTree, tuple[int, int]]:
        leaves = jax.tree.leaves(variables)
        if len(leaves) < 4 or len(leaves) % 2 or np.ndim(leaves[0]) < 2:
            raise InputError(
                "start is not the layers of an MLP; give fitted[g].parameters, or a list with "
                "each layer's (kernel, bias)."
            )
        size = np.shape(leaves[0])[-1], len(leaves) // 2 - 1
        own = self._sized(*size)
        return own, own._pair(list(map(LayerWeights, leaves[::2], leaves[1::2]))), size

    def layers(self, variables: Float[np.ndarray, "*networks variables"]) -> list[LayerWeights]:
        """Take the layers, in float64, out of a flat vector."""
        parameters, _ = self.layout.tree(variables)
        own = (parameters[name] for name in self._names)
        return [LayerWeights(of["kernel"].astype(float), of["bias"].astype(float)) for of in own]

    def padded(self, layers: list[LayerWeights]) -> list[LayerWeights]:
        """Cut layers down to this size, or pad them with zeros."""
        *hidden, output = layers
        unused = LayerWeights(output.kernel[..., :0, :0], output.bias[..., :0])
        hidden = [*hidden, *[unused] * self.depth][: self.depth]
        return [
            LayerWeights(with_shape(kernel, *shape), with_shape(bias, shape[1]))
            for (kernel, bias), shape in zip([*hidden, output], self._shapes, strict=True)
        ]

    def flat(self, layers: list[LayerWeights]) -> Float[np.ndarray, " variables"]:
        """Give the variables of one network's layers at this size."""
        return self.layout.flat(self._pair(self.padded(layers)))

    @property
    def _names(self) -> list[str]:
        return [*map(str, range(self.depth)), "output"]

    @property
    def _shapes(self) -> list[tuple[int, int]]:
        hidden = [(self.width, self.width)] * (self.depth - 1)
        return [(self.features, self.width), *hidden, (self.width, self.outputs)]

    def _pair(self, layers: list[LayerWeights]) -> tuple[PyTree, PyTree]:
        return {name: layer._asdict() for name, layer in zip(self._names, layers, strict=True)}, {}

    def _sized(self, width: int, depth: int) -> "PaddedMLP":
        return _cached_architecture(self.features, width, depth, self.outputs, self.dtype)


_cached_architecture = cache(PaddedMLP)


def with_shape(values: np.ndarray, *last_axes: int) -> np.ndarray:
    """Cut an array's last axes down to these lengths, or pad them with zeros."""
    values = values[(..., *map(slice, last_axes))]
    shape = values.shape[: -len(last_axes)] + last_axes
    if values.shape == shape:
        return values
    padding = [(0, wanted - own) for wanted, own in zip(shape, values.shape, strict=True)]
    return namespace(values).pad(values, padding)


def widened(old: FitTable[PaddedMLP], added: int) -> FitTable[PaddedMLP]:
    """Give some networks so many more features, which none of them reads as yet."""
    new = old.widened(replace(old.architecture, features=old.architecture.features + added))
    for network, variables in enumerate(old.variables):
        new.variables[network] = new.architecture.flat(old.architecture.layers(variables))
    return new


def _untrained(
    draws: list[LayerWeights], scaler: Scaler, size: Float[np.ndarray, " 2"]
) -> list[LayerWeights]:
    """Scale each kernel by its number of inputs, and leave out what the network does not use."""
    xp, (width, depth) = namespace(draws, scaler, size), size
    first, *hidden, output = draws
    is_used, varied = xp.arange(len(first.bias)) < width, scaler.inverse_unit > 0
    kernel = first.kernel * (varied[:, None] & is_used) / xp.maximum(varied.sum(), 1) ** 0.5
    hidden = [
        LayerWeights(
            draw.kernel * (is_used[:, None] & is_used & (k < depth)) / width**0.5, draw.bias
        )
        for k, draw in enumerate(hidden, 1)
    ]
    return [LayerWeights(kernel, first.bias * is_used), *hidden, output]


def _rescaled(layers: list[LayerWeights], old: Scaler, new: Scaler) -> list[LayerWeights]:
    """Express the same function in new units, short of stretching an input's weights too far."""
    first, *hidden, last = layers
    stretch = quotient(old.inverse_unit, new.inverse_unit).clip(max=MOST_UNITS)
    shift = ((new.centre - old.centre) * old.inverse_unit).clip(-MOST_UNITS, MOST_UNITS)
    first = LayerWeights(first.kernel * stretch[:, None], first.bias + shift @ first.kernel)
    last = LayerWeights(
        quotient(last.kernel * old.spread, new.spread),
        quotient(old.score(last.bias) - new.constant, new.spread),
    )
    return [first, *hidden, last]


def _passing_on(layers: list[LayerWeights], depth: np.ndarray) -> list[LayerWeights]:
    """Make each hidden layer beyond a network's depth the identity."""
    first, *hidden, output = layers
    xp, identity = namespace(layers, depth), np.eye(first.bias.shape[-1])
    hidden = [
        LayerWeights(xp.where(k < depth, layer.kernel, identity), layer.bias)
        for k, layer in enumerate(hidden, 1)
    ]
    return [first, *hidden, output]


def _resized(
    layers: list[LayerWeights],
    old_size: Float[np.ndarray, " 2"],
    fresh: list[LayerWeights],
    size: Float[np.ndarray, " 2"],
) -> list[LayerWeights]:
    """Express the function of ``layers`` at a size that is at least as deep.

    New layers pass their input on. New units come from ``fresh``, and nothing reads them yet. They
    also replace units that have faded, or weight decay would leave ever fewer to work with. In each
    layer, the units that are kept come first.
    """
    xp, (width, depth) = namespace(layers, old_size, fresh, size), size
    *hidden, output = layers = _passing_on(layers, old_size[1])
    features, units = hidden[0].kernel.shape
    resized, inputs, is_input = [], np.arange(features), np.ones(features, bool)
    for k, (old, new) in enumerate(zip(hidden, fresh, strict=False)):
        outgoing = xp.where(k + 1 < depth, _norms(layers[k + 1].kernel), _norms(output.kernel))
        strength = xp.hypot(_norms(old.kernel.T), without_gradient(old.bias)) * outgoing
        is_used = (xp.arange(units) < old_size[0]) & (k < depth)
        strength = xp.where(is_used, strength, 0)
        rank = xp.argsort(xp.argsort(-strength, stable=True))
        is_strong = (rank < width) & (strength > _LEAST_STRENGTH / old_size[0])
        kept, is_kept = xp.argsort(~is_strong, stable=True), xp.arange(units) < is_strong.sum()
        kernel = xp.where(is_kept, old.kernel[inputs][:, kept] * is_input[:, None], new.kernel)
        resized.append(LayerWeights(kernel, xp.where(is_kept, old.bias[kept], new.bias)))
        inputs = kept if k == 0 else xp.where(k < depth, kept, inputs)
        is_input = is_kept if k == 0 else xp.where(k < depth, is_kept, is_input)
    return [*resized, LayerWeights(output.kernel[inputs] * is_input[:, None], output.bias)]


def _norms(rows: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " rows"]:
    return (without_gradient(rows) ** 2).sum(axis=1) ** 0.5
