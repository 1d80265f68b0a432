"""The slopes on which most streams agree, from each one's moments.

The columns are the inputs and then the target.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers
from jwerm.transfer.ridge import solve_ridge

RIDGE = 2
FIRST_ROWS = 4
"""A stream's moments count once it has so many rows."""
WIDER = 100
"""A stream loses weight once one of its variances is so many times the typical one."""
WORSE = 2
"""It also loses weight once its squared error or its misfit is so many times the typical one."""
ROUNDS = 3
"""The streams are weighted, and the slopes solved again, so many times."""


class PooledFit(NamedTuple):
    """The slopes that the streams share, and what is typical of a stream.

    Attributes:
        slopes: The shared slopes.
        trust: Each stream's weight in them.
        means: The means of all the trusted rows, for a stream that has no rows yet.
        variances: The variances in a typical stream.
        error: A typical stream's mean squared error.
    """

    slopes: Float[np.ndarray, " inputs"]
    trust: Float[np.ndarray, " streams"]
    means: Float[np.ndarray, " columns"]
    variances: Float[np.ndarray, " columns"]
    error: Float[np.ndarray, " 1"]


class StreamMoments(NamedTuple):
    """Each stream's total weight, means and centred products."""

    rows: Float[np.ndarray, " streams"]
    mean: Float[np.ndarray, "streams columns"]
    products: Float[np.ndarray, "streams columns columns"]

    @classmethod
    def init(cls, streams: int, columns: int) -> "StreamMoments":
        """Make those of no rows."""
        shape = streams, columns
        return cls(np.zeros(streams), np.zeros(shape), np.zeros((*shape, columns)))

    def variances(self, streams: Integers | slice) -> Float[np.ndarray, "streams columns"]:
        """Give the variances of these streams."""
        squares = np.einsum("sjj->sj", self.products)[streams]
        return squares / np.maximum(self.rows[streams], 1)[:, None]

    def add(
        self,
        values: Float[np.ndarray, "rows columns"],
        owner: Int[np.ndarray, " rows"],
        weight: Float[np.ndarray, " rows"],
    ) -> None:
        """Add each weighted row to the moments of the stream that owns it, in place."""
        order = np.flatnonzero(weight > 0)
        order = order[owner[order].argsort(kind="stable")]
        streams, starts = np.unique(owner[order], return_index=True)
        for stream, at in zip(streams, np.split(order, starts[1:]), strict=False):
            if not self.rows[stream]:
                self.mean[stream] = values[at[0]]  # A constant column then stays exactly so.
            centred = values[at] - self.mean[stream]
            w = weight[at]
            self.rows[stream] += w.sum()
            shift = w @ centred / self.rows[stream]
            self.products[stream] += centred.T * w @ centred
            self.products[stream] -= self.rows[stream] * np.outer(shift, shift)
            self.mean[stream] += shift

    def solve(self) -> PooledFit:
        """Fit the shared slopes, with less weight on a stream the more it differs from the rest."""
        ready = self.rows >= FIRST_ROWS
        variances = self.variances(slice(None)) * ready[:, None]
        typical = _typical(variances)
        wider = (variances / np.where(typical > 0, WIDER * typical, np.inf)).max(axis=1)
        trust = by_scale = ready / np.maximum(wider, 1) ** 2
        alone = self._errors(_slopes(self.products, self.rows))
        for _ in range(ROUNDS):
            errors = self._errors(self._pooled(trust))
            # What a stream's own slopes would gain is set against the others' gain, and chance.
            misfit = (errors - alone).clip(0)
            usual_error, usual_misfit = _typical(np.column_stack([errors, misfit]))
            chance = usual_error * len(typical) / np.maximum(self.rows, 1)
            if usual_error:
                worse = np.maximum(errors / usual_error, misfit / (usual_misfit + chance))
                trust = by_scale / np.maximum(worse / WORSE, 1) ** 2
        slopes = self._pooled(trust)
        weight = trust * self.rows
        means = weight @ self.mean / (weight.sum() or np.nan)
        error = _typical(self._errors(slopes)[:, None])
        return PooledFit(slopes, trust, means, typical, error)

    def _pooled(self, trust: Float[np.ndarray, " streams"]) -> Float[np.ndarray, " inputs"]:
        return _slopes(np.tensordot(trust, self.products, 1), trust @ self.rows)

    def _errors(
        self, slopes: Float[np.ndarray, "*streams inputs"]
    ) -> Float[np.ndarray, " streams"]:
        """Give each stream's mean squared error, under one set of slopes or under one each."""
        line = np.concatenate([slopes, np.full((*slopes.shape[:-1], 1), -1)], axis=-1)
        squares = np.einsum("...i,...ij,...j->...", line, self.products, line).clip(0)
        return squares / np.where(self.rows >= FIRST_ROWS, self.rows, np.inf)


def _slopes(
    products: Float[np.ndarray, "*streams columns columns"], rows: Float[np.ndarray, "*streams"]
) -> Float[np.ndarray, "*streams inputs"]:
    """Solve a ridge in standardised units. An input that never varies gets no slope."""
    size = np.sqrt(np.einsum("...jj->...j", products)[..., :-1].clip(0))
    size[size == 0] = np.inf
    gram = products[..., :-1, :-1] / size[..., :, None] / size[..., None, :]
    penalty = RIDGE / np.maximum(rows, 1)
    return solve_ridge(gram, products[..., :-1, -1] / size, penalty[..., None]) / size


def _typical(values: Float[np.ndarray, "streams columns"]) -> Float[np.ndarray, " columns"]:
    """Give each column's lower median over its positive values, or 0 if it has none."""
    count = np.count_nonzero(values > 0, axis=0)
    ascending = np.sort(values.clip(0), axis=0)
    return ascending[len(values) - 1 - count // 2, np.arange(values.shape[1])]
