"""ReLU networks of different sizes, each masked inside one padded size."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jwerm.models.networks.architecture import NetworkFit, VariableLayout
from jwerm.models.networks.fits import FitTable
from jwerm.models.networks.scaling import MOST_UNITS, Scaler

_LEAST_STRENGTH = 1e-2
"""A unit is drawn again at a refit if the norms of its weights in and out, and its layer's width,
multiply to less than this."""


class LayerWeights(NamedTuple):
    """One layer at its own size. A network is a list of its hidden layers and then its output."""

    kernel: Float[np.ndarray, "inputs units"]
    bias: Float[np.ndarray, " units"]


class Layer(nn.Module):
    """``nn.Dense``, with its bias added by a matrix product.

    XLA orders a plain sum over the rows by the padded width, and training magnifies the rounding.
    """

    width: int

    @nn.compact
    def __call__(self, rows: Float[Array, "rows inputs"]) -> Float[Array, "rows width"]:
        kernel = self.param("kernel", nn.initializers.zeros, (rows.shape[1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        return rows @ kernel + jnp.ones((len(rows), 1), rows.dtype) @ bias[None]


class MaskedMLP(nn.Module):
    """Uses only as much of its width and its depth as ``size`` says."""

    width: int
    depth: int

    @nn.compact
    def __call__(
        self, rows: Float[Array, "rows features"], size: Float[Array, " 2"]
    ) -> Float[Array, " rows"]:
        own_width, own_depth = size[0], size[1]
        is_used = jnp.arange(self.width) < own_width
        for layer in range(self.depth):
            units = jnp.where(is_used, nn.relu(Layer(self.width, name=f"{layer}")(rows)), 0)
            rows = units if layer == 0 else jnp.where(layer < own_depth, units, rows)
        return Layer(1, name="output")(rows)[:, 0]


@dataclass(frozen=True)
class PaddedMLP:
    """The `Architecture` of `jwerm.MLP`. It holds any network up to its width and its depth."""

    features: int
    width: int = 1
    depth: int = 1

    @cached_property
    def layout(self) -> VariableLayout:
        hidden = [(self.width, self.width)] * (self.depth - 1)
        shapes = [(self.features, self.width), *hidden, (self.width, 1)]
        parameters = {
            name: {
                "kernel": jax.ShapeDtypeStruct((inputs, units), np.float32),
                "bias": jax.ShapeDtypeStruct((units,), np.float32),
            }
            for name, (inputs, units) in zip(_layer_names(self.depth), shapes, strict=True)
        }
        return VariableLayout.of((parameters, {}))

    @property
    def hidden_units(self) -> int:
        return self.width * self.depth

    def fitting(self, sizes: Float[np.ndarray, "networks 2"]) -> "PaddedMLP":
        """Round the width up to 16, 32, 64, 96, 128, 192, 256, ..., so that few are compiled."""
        width, depth = (int(size) for size in sizes.max(axis=0))
        power_of_two = 1 << max(width - 1, 15).bit_length()
        three_quarters = power_of_two * 3 // 4
        padded = three_quarters if 64 < width <= three_quarters else power_of_two
        return _cached_architecture(self.features, padded, depth)

    def find_codes(
        self, features: Float[np.ndarray, "rows features"]
    ) -> Bool[np.ndarray, " features"]:
        return np.zeros(self.features, bool)

    def start(
        self,
        previous: NetworkFit["PaddedMLP"] | None,
        size: Float[np.ndarray, " 2"],
        scaler: Scaler,
        seed: int,
        rng: np.random.Generator,
    ) -> tuple[Float[np.ndarray, " variables"], Scaler]:
        """Carry the previous fit's function over to the new size and the new units."""
        layers = _random_layers(rng, scaler, size)
        if previous is not None:
            learnt = previous.architecture.unpad(previous.variables, previous.size)
            layers = _resized(_rescaled(learnt, previous.scaler, scaler), layers)
        return self.pad(layers), scaler

    def apply(
        self,
        parameters: PyTree,
        others: PyTree,
        inputs: Float[Array, "rows features"],
        size: Float[np.ndarray | Array, " 2"] | None,
        key: PRNGKeyArray | None,
    ) -> tuple[Float[Array, " rows"], PyTree]:
        output = MaskedMLP(self.width, self.depth).apply({"params": parameters}, inputs, size)
        return jnp.asarray(output), others

    def pad(self, layers: list[LayerWeights]) -> Float[np.ndarray, " variables"]:
        """Put a network into this size, with zeros around it."""
        parameters, others = self.layout.tree(np.zeros(self.layout.size))
        for name, (kernel, bias) in zip(_layer_names(len(layers) - 1), layers, strict=True):
            parameters[name]["kernel"][: len(kernel), : len(bias)] = kernel
            parameters[name]["bias"][: len(bias)] = bias
        return self.layout.flat((parameters, others))

    def unpad(
        self, variables: Float[np.ndarray, " variables"], size: Float[np.ndarray, " 2"]
    ) -> list[LayerWeights]:
        """Take out the network of this width and depth."""
        parameters, _ = self.layout.tree(variables)
        width, depth = size.astype(int)
        layers, inputs = [], self.features
        for name in _layer_names(depth):
            kernel, bias = parameters[name]["kernel"][:inputs, :width], parameters[name]["bias"]
            layers.append(LayerWeights(kernel.astype(float), bias[:width].astype(float)))
            inputs = width
        return layers


_cached_architecture = cache(PaddedMLP)


def widened(
    flat: Float[np.ndarray, " cells"], networks: int, features: int, added: int
) -> Float[np.ndarray, " wider_cells"]:
    """Give a flat `FitTable` the last so many of its features, which no network reads as yet."""
    old = FitTable.read(flat, networks, PaddedMLP(features - added))
    new = old.widened(PaddedMLP(features).fitting(old.sizes))
    for network in range(networks):
        layers = old.architecture.unpad(old.variables[network], old.sizes[network])
        new.variables[network] = new.architecture.pad(layers)
    return new.cells.ravel()


def _layer_names(depth: int) -> list[str]:
    return [*map(str, range(depth)), "output"]


def _random_layers(
    rng: np.random.Generator, scaler: Scaler, size: Float[np.ndarray, " 2"]
) -> list[LayerWeights]:
    """Draw hidden layers under an output of zero, which stands for the best constant."""
    width, depth = size.astype(int)
    varied = scaler.inverse_unit > 0
    first = rng.normal(size=(len(varied), width)) * varied[:, None] / max(varied.sum(), 1) ** 0.5
    hidden = rng.normal(size=(depth - 1, width, width)) / width**0.5
    return [
        LayerWeights(first, rng.uniform(-0.5, 0.5, width)),
        *(LayerWeights(kernel, np.zeros(width)) for kernel in hidden),
        LayerWeights(np.zeros((width, 1)), np.zeros(1)),
    ]


def _rescaled(layers: list[LayerWeights], old: Scaler, new: Scaler) -> list[LayerWeights]:
    """Express the same function in new units, short of stretching an input's weights too far."""
    first, *hidden, last = layers
    stretch = np.divide(
        old.inverse_unit,
        new.inverse_unit,
        out=np.zeros_like(old.inverse_unit),
        where=new.inverse_unit > 0,
    )
    shift = ((new.centre - old.centre) * old.inverse_unit).clip(-MOST_UNITS, MOST_UNITS)
    first = LayerWeights(
        first.kernel * np.minimum(stretch, MOST_UNITS)[:, None], first.bias + shift @ first.kernel
    )
    last = LayerWeights(
        last.kernel * old.spread / new.spread, (old.score(last.bias) - new.constant) / new.spread
    )
    return [first, *hidden, last]


def _resized(layers: list[LayerWeights], fresh: list[LayerWeights]) -> list[LayerWeights]:
    """Express the function of ``layers`` at the size of ``fresh``, which is at least as deep.

    New layers pass their input on. New units come from ``fresh``, and nothing reads them yet. They
    also replace units that have faded, or weight decay would leave ever fewer to work with.
    """
    *hidden, output = layers
    features, width = hidden[0].kernel.shape
    identities = [LayerWeights(np.eye(width), np.zeros(width))] * (len(fresh) - len(layers))
    layers = [*hidden, *identities, output]
    resized, inputs = [], np.arange(features)
    for old, following, new in zip(layers, [*layers[1:], None], fresh, strict=True):
        units = np.arange(1) if following is None else _strong_units(old, following, len(new.bias))
        kernel, bias = new.kernel.copy(), new.bias.copy()
        kernel[:, : len(units)] = 0
        kernel[: len(inputs), : len(units)] = old.kernel[np.ix_(inputs, units)]
        bias[: len(units)] = old.bias[units]
        resized.append(LayerWeights(kernel, bias))
        inputs = units
    return resized


def _strong_units(
    layer: LayerWeights, following: LayerWeights, most: int
) -> Int[np.ndarray, " units"]:
    """Choose up to so many of a hidden layer's units, and none that has faded."""
    incoming = np.hypot(np.linalg.norm(layer.kernel, axis=0), layer.bias)
    strength = incoming * np.linalg.norm(following.kernel, axis=1)
    strongest = np.argsort(-strength, kind="stable")[:most]
    return np.sort(strongest[strength[strongest] > _LEAST_STRENGTH / len(layer.bias)])
