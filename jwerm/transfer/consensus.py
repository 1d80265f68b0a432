"""The slopes on which most streams agree, from each one's moments."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, Reals

RIDGE = 2
FIRST_ROWS = 4  # Of a stream, before its moments count.
WIDER = 100  # A stream loses weight once a variance is so many times the typical one,
WORSE = 2  # or its squared error or its misfit is.
ROUNDS = 3  # Of weighting and solving again.


class Consensus(NamedTuple):
    slopes: Reals
    trust: Reals  # Each stream's weight in them.
    means: Reals  # Of all the trusted rows, for a stream that has none yet.
    variances: Reals  # Of each column, in a typical stream.
    error: float  # A typical stream's mean squared error.


class Moments:
    """Each stream's total weight, means and centred products. The target is the last column."""

    def __init__(self, streams: int, columns: int) -> None:
        self.rows, self.mean = np.zeros(streams), np.zeros((streams, columns))
        self.products = np.zeros((streams, columns, columns))

    def variances(self, streams: Integers | slice) -> Reals:
        return (
            np.einsum("sjj->sj", self.products)[streams]
            / np.maximum(self.rows[streams], 1)[:, None]
        )

    def add(self, values: Reals, owner: Integers, weight: Reals) -> None:
        order = np.flatnonzero(weight > 0)
        order = order[owner[order].argsort(kind="stable")]
        streams, starts = np.unique(owner[order], return_index=True)
        for stream, at in zip(streams, np.split(order, starts[1:]), strict=False):
            if not self.rows[stream]:
                self.mean[stream] = values[at[0]]  # A constant column then stays exactly so.
            centred, w = values[at] - self.mean[stream], weight[at]
            self.rows[stream] += w.sum()
            shift = w @ centred / self.rows[stream]
            self.products[stream] += centred.T * w @ centred
            self.products[stream] -= self.rows[stream] * np.outer(shift, shift)
            self.mean[stream] += shift

    def solved(self) -> Consensus:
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
        slopes, weight = self._pooled(trust), trust * self.rows
        means = weight @ self.mean / (weight.sum() or np.nan)
        return Consensus(slopes, trust, means, typical, _typical(self._errors(slopes)[:, None])[0])

    def _pooled(self, trust: Reals) -> Reals:
        return _slopes(np.tensordot(trust, self.products, 1), trust @ self.rows)

    def _errors(self, slopes: Reals) -> Reals:
        """Each stream's mean squared error, under one set of slopes or under one each."""
        line = np.concatenate([slopes, np.full((*slopes.shape[:-1], 1), -1)], axis=-1)
        squares = np.einsum("...i,...ij,...j->...", line, self.products, line).clip(0)
        return squares / np.where(self.rows >= FIRST_ROWS, self.rows, np.inf)


def _slopes(products: Reals, rows: Reals) -> Reals:
    size = np.sqrt(np.einsum("...jj->...j", products)[..., :-1, None].clip(0))
    size[size == 0] = np.inf
    scaled = products[..., :-1, :-1] / size / size.mT
    scaled += np.multiply.outer(RIDGE / np.maximum(rows, 1), np.eye(scaled.shape[-1]))
    return (np.linalg.solve(scaled, products[..., :-1, -1:] / size) / size)[..., 0]


def _typical(values: Reals) -> Reals:
    """Each column's lower median over its positive values, or 0."""
    count = np.count_nonzero(values > 0, axis=0)
    ascending = np.sort(values.clip(0), axis=0)
    return ascending[len(values) - 1 - count // 2, np.arange(values.shape[1])]
