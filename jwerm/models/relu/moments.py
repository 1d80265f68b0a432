"""The running sums of one group's rows, from which its fits are solved."""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers
from jwerm.models.relu.layer import Scaling
from jwerm.models.relu.ridge import BEFORE_FEATURES, Totals

TILE = 256
"""Rows are folded into the moments in runs of so many, unless the layer has its own cadence."""
_MOST_DECAY = 70.0
"""A row whose weight has fallen by e to this power is left out. Subnormal numbers are slow."""


class Moments(NamedTuple):
    """The sums of a group's first rows, under each weighting that decays.

    In a learner's state every array has one more axis in front, and the products are packed. The
    sums of several runs of rows have such an axis too.

    Attributes:
        rows: How many rows they hold, usable or not.
        newest: The tick of the newest usable one, from which ages count.
        squares: The sums of the squared weights.
        products: Those of the columns that `jwerm.models.relu.ridge` describes. Only the upper
            triangles count.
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

    def at(self, place: int) -> "Moments":
        """View those of one run among several."""
        return jax.tree.map(lambda own: own[place, ...], self)

    def absorb(self, earlier: "Moments", rates: Float[np.ndarray, " decays"]) -> None:
        """Add, in place, the sums of all the rows before these."""
        if not earlier.totals.count:
            return
        if not self.totals.count:
            self.newest[:] = earlier.newest
        kept = decayed(rates, self.newest - earlier.newest)
        for own, before in zip(self.totals, earlier.totals, strict=True):
            own += before
        self.squares[:] += earlier.squares * kept**2
        self.products[:] += earlier.products * kept[:, None, None]

    def packed(self) -> "Moments":
        """Keep only the upper triangles of the products."""
        columns = self.products.shape[-1]
        flat = self.products.reshape(*self.products.shape[:-2], columns**2)
        return self._replace(products=flat.take(_triangle(columns)[0], axis=-1))

    def unpacked(self) -> "Moments":
        columns = int((2 * self.products.shape[-1]) ** 0.5)
        return self._replace(products=self.products.take(_triangle(columns)[1], axis=-1))


def decayed(rates: np.ndarray, ages: Integers) -> np.ndarray:
    decay = rates * ages
    return np.exp(-np.minimum(decay, _MOST_DECAY)) * (decay < _MOST_DECAY)


@cache
def _triangle(columns: int) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, "columns columns"]]:
    """Give the upper triangle's places in a flat square, and the square's in that triangle."""
    down, across = np.tril_indices(columns)
    places = np.empty((columns, columns), np.int64)
    places[down, across] = places[across, down] = np.arange(len(down))
    return across * columns + down, places
