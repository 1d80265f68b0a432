"""The running sums of one group's rows, from which its fits are solved."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.backends import Engine
from jwerm.common.arrays import Integers
from jwerm.models.relu.layer import Layer, Scaling
from jwerm.models.relu.ridge import BEFORE_FEATURES, Totals

TILE = 256
"""Rows are folded into the moments in runs of so many, unless the layer has its own cadence."""
_MOST_DECAY = 70.0
"""A row whose weight has fallen by e to this power is left out. Subnormal numbers are slow."""


class Moments(NamedTuple):
    """The sums of a group's first rows, under each weighting that decays.

    In a learner's state every array has one more axis in front, and the products are packed.

    Attributes:
        rows: How many rows they hold, usable or not.
        newest: The tick of the newest usable one, from which ages count.
        squares: The sums of the squared weights.
        products: Those of the columns that `jwerm.models.relu.ridge` describes.
    """

    rows: Int[np.ndarray, ""]
    scaling: Scaling
    totals: Totals
    newest: Int[np.ndarray, " decays"]
    squares: Float[np.ndarray, " decays"]
    products: Float[np.ndarray, "decays *cells"]

    @classmethod
    def of_no_rows(cls, scaling: Scaling, decays: int, units: int) -> "Moments":
        features = len(scaling.scale)
        columns = BEFORE_FEATURES + features + units
        return cls(
            rows=np.array(0, np.int64),
            scaling=scaling,
            totals=Totals.of(np.zeros((features, 0)), np.zeros(0)),
            newest=np.zeros(decays, np.int64),
            squares=np.zeros(decays),
            products=np.zeros((decays, columns, columns)),
        )

    @property
    def units(self) -> int:
        """How many there are. The products must not be packed."""
        return self.products.shape[-1] - BEFORE_FEATURES - len(self.scaling.scale)

    def added(
        self,
        engine: Engine,
        layer: Layer,
        values: Float[np.ndarray, "rows features+1"],
        weights: Float[np.ndarray, " rows"],
        ticks: Int[np.ndarray, "decays rows"],
        rates: Float[np.ndarray, " decays"],
    ) -> "Moments":
        """Give the sums with the next rows in them. The products are changed in place."""
        rows = self.rows + len(weights)
        if not (is_usable := weights > 0).all():
            values, weights, ticks = values[is_usable], weights[is_usable], ticks[:, is_usable]
        if not len(weights):
            return self._replace(rows=rows)
        deviations, weights = centred(values, self.scaling), weights / self.scaling.weight
        totals = Totals._make(map(np.add, self.totals, Totals.of(deviations[:-1], weights)))
        newest = ticks[:, -1]
        kept = _decayed(rates, newest - (self.newest if self.totals.count else newest))
        weighted = _decayed(rates[:, None], newest[:, None] - ticks) * weights
        for products, share, own in zip(self.products, kept, weighted, strict=True):
            if share < 1:
                products *= share
            add_products(engine, products, layer, deviations, own)
        squares = self.squares * kept**2 + np.square(weighted).sum(axis=1)
        return Moments(rows, self.scaling, totals, newest, squares, self.products)

    def packed(self) -> "Moments":
        """Keep only the lower triangles of the products."""
        columns = self.products.shape[-1]
        flat = self.products.reshape(*self.products.shape[:-2], columns**2)
        return self._replace(products=flat.take(_triangle(columns)[0], axis=-1))

    def unpacked(self) -> "Moments":
        columns = int((2 * self.products.shape[-1]) ** 0.5)
        return self._replace(products=self.products.take(_triangle(columns)[1], axis=-1))


def add_products(
    engine: Engine,
    products: Float[np.ndarray, "columns columns"],
    layer: Layer,
    deviations: Float[np.ndarray, "features+1 rows"],
    weights: Float[np.ndarray, " rows"],
) -> None:
    """Add, in place, the weighted products of some rows' columns. The target comes last."""
    if (weights < 0).any():
        negative = np.zeros_like(products)
        add_products(engine, negative, layer, deviations, np.maximum(-weights, 0))
        products -= negative
    if not (has_weight := weights > 0).all():
        deviations, weights = deviations[:, has_weight], weights[has_weight]
    # A unit is proportional to its inputs, so those take the weights, being far fewer.
    roots = np.sqrt(weights)
    inputs = layer.inputs(deviations[:-1])
    inputs *= roots
    linear = np.empty((len(deviations) + 1, len(roots)))
    np.multiply(deviations[-1], roots, out=linear[0])
    linear[1] = roots
    np.multiply(deviations[:-1], roots, out=linear[BEFORE_FEATURES:])
    products += engine.relu_products(layer.weights, inputs, linear)


def centred(
    values: Float[np.ndarray, "rows features+1"], scaling: Scaling
) -> Float[np.ndarray, "features+1 rows"]:
    """Subtract the means. The result has one layout, since the rounding of sums depends on that."""
    return np.subtract(values.T, scaling.mean[:, None], order="C")


def _decayed(rates: np.ndarray, ages: Integers) -> np.ndarray:
    decay = rates * ages
    return np.exp(-np.minimum(decay, _MOST_DECAY)) * (decay < _MOST_DECAY)


@cache
def _triangle(columns: int) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, "columns columns"]]:
    """Give the lower triangle's places in a flat square, and the square's in that triangle."""
    down, across = np.tril_indices(columns)
    places = np.empty((columns, columns), np.int64)
    places[down, across] = places[across, down] = np.arange(len(down))
    return down * columns + across, places
