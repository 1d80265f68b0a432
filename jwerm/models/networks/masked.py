"""ReLU networks of different sizes, each masked inside one padded size."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jwerm.common.arrays import Array, Reals
from jwerm.models.networks.layout import Layout
from jwerm.models.networks.scaling import REACH, Scaler

Layers = list[tuple[Reals, Reals]]
"""A network at its own size: (kernel, bias) of each hidden layer, and then of the output."""

FAINT = 1e-2
"""A unit whose incoming and outgoing norms multiply to less than this is drawn again at a refit."""


class Layer(nn.Module):
    """``nn.Dense``, with its bias added by a matrix product.

    XLA orders a plain sum over the rows by the padded width, and training magnifies the rounding.
    """

    width: int

    @nn.compact
    def __call__(self, rows: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.zeros, (rows.shape[1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        return rows @ kernel + jnp.ones((len(rows), 1), rows.dtype) @ bias[None]


class MaskedMLP(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(self, rows: Array, size: Array) -> Array:
        used = jnp.arange(self.width) < size[0]
        for layer in range(self.depth):
            units = jnp.where(used, nn.relu(Layer(self.width, name=f"{layer}")(rows)), 0)
            rows = jnp.where(layer < size[1], units, rows) if layer else units
        return Layer(1, name="output")(rows)[:, 0]


@dataclass(frozen=True)
class Padded:
    features: int
    width: int
    depth: int

    @staticmethod
    def around(features: int, sizes: Reals) -> "Padded":
        """Widths are rounded up to 16, 32, 64, 96, 128, 192, 256, ..., so that few are compiled."""
        width, depth = (int(size) for size in sizes.max(axis=0))
        power = 1 << max(width - 1, 15).bit_length()
        return _shared(features, power * 3 // 4 if 64 < width <= power * 3 // 4 else power, depth)

    @cached_property
    def layout(self) -> Layout:
        shapes = [(self.features, self.width), *[(self.width,) * 2] * (self.depth - 1)]
        named = zip(self._names(self.depth), [*shapes, (self.width, 1)], strict=True)
        blank = jax.ShapeDtypeStruct
        tree = {k: {"kernel": blank(v, "f4"), "bias": blank(v[1:], "f4")} for k, v in named}
        return Layout.of((tree, {}))

    def apply(
        self, parameters: Any, others: Any, inputs: Array, size: Array, key: Array | None
    ) -> tuple[Array, Any]:
        return MaskedMLP(self.width, self.depth).apply({"params": parameters}, inputs, size), others

    def pad(self, layers: Layers) -> Reals:
        tree, others = self.layout.tree(np.zeros(self.layout.size))
        for name, (kernel, bias) in zip(self._names(len(layers) - 1), layers, strict=True):
            tree[name]["kernel"][: len(kernel), : len(bias)] = kernel
            tree[name]["bias"][: len(bias)] = bias
        return self.layout.flat((tree, others))

    def cut(self, flat: Reals, size: Reals) -> Layers:
        (tree, _), (width, depth) = self.layout.tree(flat), size.astype(int)
        return [
            (
                tree[name]["kernel"][: width if layer else None, :width].astype(float),
                tree[name]["bias"][:width].astype(float),
            )
            for layer, name in enumerate(self._names(depth))
        ]

    @staticmethod
    def _names(depth: int) -> list[str]:
        return [*map(str, range(depth)), "output"]


_shared = cache(Padded)


def fresh(rng: np.random.Generator, scaler: Scaler, size: Reals) -> Layers:
    """Random hidden layers under an output of zero, which is the best constant."""
    width, depth = size.astype(int)
    varied = scaler.gain > 0
    first = rng.normal(size=(len(varied), width)) * varied[:, None] / max(varied.sum(), 1) ** 0.5
    hidden = rng.normal(size=(depth - 1, width, width)) / width**0.5
    return [
        (first, rng.uniform(-0.5, 0.5, width)),
        *((kernel, np.zeros(width)) for kernel in hidden),
        (np.zeros((width, 1)), np.zeros(1)),
    ]


def rescaled(layers: Layers, old: Scaler, new: Scaler) -> Layers:
    """The same function in new units, short of stretching an input's weights beyond reason."""
    (kernel, bias), *hidden, (last, constant) = layers
    stretch = np.divide(old.gain, new.gain, out=np.zeros_like(old.gain), where=new.gain > 0)
    shift = ((new.centre - old.centre) * old.gain).clip(-REACH, REACH)
    return [
        (kernel * np.minimum(stretch, REACH)[:, None], bias + shift @ kernel),
        *hidden,
        (last * old.spread / new.spread, (old.score(constant) - new.level) / new.spread),
    ]


def grafted(layers: Layers, stock: Layers) -> Layers:
    """The function of ``layers`` at the size of ``stock``, which is at least as deep.

    New layers pass their input on. New units come from the stock, and nothing reads them yet. They
    also replace units that have faded, or weight decay would leave ever fewer to work with.
    """
    width = len(layers[0][1])
    through = [(np.eye(width), np.zeros(width))] * (len(stock) - len(layers))
    layers = [*layers[:-1], *through, layers[-1]]
    result, read = [], np.arange(len(layers[0][0]))
    for at, ((kernel, bias), new) in enumerate(zip(layers, stock, strict=True)):
        kept = np.arange(1)
        if at + 1 < len(layers):
            incoming = np.hypot(np.linalg.norm(kernel, axis=0), bias)
            strength = incoming * np.linalg.norm(layers[at + 1][0], axis=1)
            strongest = np.argsort(-strength, kind="stable")[: len(new[1])]
            kept = np.sort(strongest[strength[strongest] > FAINT / width])
        joined, offsets = new[0].copy(), new[1].copy()
        joined[:, : len(kept)] = 0
        joined[: len(read), : len(kept)] = kernel[np.ix_(read, kept)]
        offsets[: len(kept)] = bias[kept]
        result.append((joined, offsets))
        read = kept
    return result
