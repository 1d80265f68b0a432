"""What the layer's learner keeps of each group. A group pays only for the parts that it has."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags
from jwerm.common.ragged import Ragged
from jwerm.models import widening
from jwerm.models.relu.layer import Layer, Scaling
from jwerm.models.relu.moments import Moments
from jwerm.models.relu.ridge import BEFORE_FEATURES
from jwerm.numerics.relu import ReluFit

T = TypeVar("T")


class Solution(NamedTuple):
    """Every scheme's fit to one group, or with an axis in front, those of several refits.

    Attributes:
        mean, scale, rank: Those of the features' `Scaling`.
        coefficients: The intercept, which is NaN if there is no fit; the slopes of the centred
            features; and those of the units, with zeros past each scheme's size.
    """

    mean: Float[np.ndarray, "*refits features"]
    scale: Float[np.ndarray, "*refits features"]
    rank: Float[np.ndarray, "*refits features"]
    coefficients: Float[np.ndarray, "*refits schemes 1+features+units"]

    def fit(self, seed: int) -> ReluFit:
        """Join it to the units that a seed draws."""
        units = self.coefficients.shape[-1] - 1 - self.mean.shape[-1]
        layer = Layer.of(seed, units, self.scale, self.rank)
        return ReluFit(self.mean, layer.inverse_scale, layer.weights, self.coefficients)

    def last(self, units: int) -> "Solution":
        """Copy that of the last refit, whose schemes take so many units at most."""
        used = self._replace(coefficients=self.coefficients[..., : 1 + self.mean.shape[-1] + units])
        return Solution._make(own[-1].copy() for own in used)


class ReluSummaries(NamedTuple):
    """Names the state's summaries, which are saved by position and so stay a plain tuple there.

    Attributes:
        origins: How many rows each group had at its latest refit.
        sizes: Each scheme's number of units then.
        scalings: For a group that has a `Solution`, one row with its mean, scale and rank.
        coefficients: Its coefficients, with a row for each column.
        moments: One row for a group that has outgrown the rows of its scaling.
    """

    origins: Int[np.ndarray, " groups"]
    sizes: Int[np.ndarray, "groups schemes"]
    scalings: Ragged[Float[np.ndarray, "fits 3 features"]]
    coefficients: Ragged[Float[np.ndarray, "columns schemes"]]
    moments: Ragged[Moments]

    @classmethod
    def empty(cls, groups: int, schemes: int, like: Moments) -> "ReluSummaries":
        return cls(
            origins=np.zeros(groups, np.int64),
            sizes=np.zeros((groups, schemes), np.int64),
            scalings=Ragged.empty(np.empty((0, 3, len(like.scaling.scale))), groups),
            coefficients=Ragged.empty(np.empty((0, schemes)), groups),
            moments=Ragged.empty(_as_row(like), groups),
        )

    @property
    def folded_rows(self) -> Int[np.ndarray, " groups"]:
        """How many of each group's rows its moments hold."""
        folded, counts = self.moments
        return ragged.last(folded.rows, counts, np.zeros_like(counts))

    def with_refits(
        self, solutions: Mapping[int, Solution], moments: Mapping[int, Moments]
    ) -> "ReluSummaries":
        """Replace the solutions and the packed moments of some groups."""
        scalings = {group: np.array([own[:3]]) for group, own in solutions.items()}
        coefficients = {group: own.coefficients.T for group, own in solutions.items()}
        return self._replace(
            scalings=_replaced(self.scalings, scalings),
            coefficients=_replaced(self.coefficients, coefficients),
            moments=_replaced(self.moments, {at: _as_row(own) for at, own in moments.items()}),
        )

    def without(self, finished: Flags | bool) -> "ReluSummaries":
        """Drop all that some groups have but their origins and their sizes."""

        def kept(table: Ragged[T]) -> Ragged[T]:
            dropped = table.counts * finished
            return table.after(dropped) if dropped.any() else table

        return self._replace(
            scalings=kept(self.scalings),
            coefficients=kept(self.coefficients),
            moments=kept(self.moments),
        )

    def widened(self, added: int, units: int) -> "ReluSummaries":
        """Add features that have always been 0, and make room in the moments for so many units.

        No unit changes, and a group that has moments will use none of the new ones.
        """
        features = self.scalings.rows.shape[2]

        def padded(values: np.ndarray) -> np.ndarray:
            return np.insert(values, [features] * added, 0, axis=-1)

        coefficients, counts = self.coefficients
        after_slopes = (ragged.starts(counts) + 1 + features)[counts > 0].repeat(added)
        coefficients = np.insert(coefficients, after_slopes, 0, axis=0)

        old = self.moments.rows.unpacked()
        scaling, totals, new = old.scaling, old.totals, [BEFORE_FEATURES + features] * added
        products = np.insert(np.insert(old.products, new, 0, axis=-1), new, 0, axis=-2)
        room = (0, BEFORE_FEATURES + features + added + units - products.shape[-1])
        moments = old._replace(
            scaling=Scaling(
                widening.rows(scaling.mean, added),
                padded(scaling.scale),
                padded(scaling.rank),
                scaling.weight,
            ),
            totals=totals._replace(
                deviations=padded(totals.deviations), squares=padded(totals.squares)
            ),
            products=np.pad(products, [(0, 0), (0, 0), room, room]),
        )
        return self._replace(
            scalings=Ragged(padded(self.scalings.rows), self.scalings.counts),
            coefficients=Ragged(coefficients, counts + added * (counts > 0)),
            moments=Ragged(moments.packed(), self.moments.counts),
        )


class GroupReader:
    """Reads one group after another from some summaries, without searching for each."""

    def __init__(self, summaries: ReluSummaries) -> None:
        self._summaries = summaries
        self._scalings = ragged.starts(summaries.scalings.counts)
        self._coefficients = ragged.starts(summaries.coefficients.counts)
        self._moments = ragged.starts(summaries.moments.counts)

    def solution(self, group: int) -> Solution | None:
        coefficients, counts = self._summaries.coefficients
        if not counts[group]:
            return None
        mean, scale, rank = self._summaries.scalings.rows[self._scalings[group]]
        start = self._coefficients[group]
        return Solution(mean, scale, rank, coefficients[start : start + counts[group]].T.copy())

    def moments(self, group: int) -> Moments | None:
        moments, counts = self._summaries.moments
        if not counts[group]:
            return None
        return jax.tree.map(lambda own: own[self._moments[group]], moments).unpacked()


def _as_row(moments: Moments) -> Moments:
    return jax.tree.map(lambda own: np.asarray(own)[None], moments)


def _replaced(table: Ragged[T], new: Mapping[int, T]) -> Ragged[T]:
    """Give some groups, which ascend, other rows."""
    if not new:
        return table
    counts, ends = table.counts.copy(), table.counts.cumsum()
    parts, done = [], 0
    for group, rows in new.items():
        if (start := ends[group] - counts[group]) > done:
            parts.append(ragged.select(table.rows, slice(done, start)))
        parts.append(rows)
        counts[group], done = len(jax.tree.leaves(rows)[0]), ends[group]
    return Ragged(ragged.concatenate(*parts, ragged.select(table.rows, slice(done, None))), counts)
