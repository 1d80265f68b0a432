"""The last factor of the intervals' widths, in NumPy.

It rises with each miss and falls with each hit, so that the share of misses tends to the one asked
for, whatever the data do. Its logarithm moves once in every `BATCH` targets of a series.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.numerics.problems import Spans

BATCH = 64
LOWEST, HIGHEST = -1, 3
"""The limits of the logarithm."""


class Trials(NamedTuple):
    """The outcomes that some series learn, and the rows that they are asked for.

    Attributes:
        spans: Each series' outcomes and queries, and how many outcomes it had before.
        misses: The share of targets that each level may miss. The levels ascend.
        learnt, asked: The places of the outcomes and of the queries among the widths.
        steps: How far one miss too many moves the logarithm.
        known: How many of its series' outcomes here each query knows.
    """

    spans: Spans
    misses: Float[np.ndarray, " levels"]
    learnt: Int[np.ndarray, " outcomes"]
    errors: Float[np.ndarray, " outcomes"]
    steps: Float[np.ndarray, " outcomes"]
    asked: Int[np.ndarray, " queries"]
    known: Int[np.ndarray, " queries"]


class Corrected(NamedTuple):
    """Half-widths, the logarithms of the factors, and what the present batches add to those."""

    widths: Float[np.ndarray, "rows levels"]
    correction: Float[np.ndarray, "series levels"]
    pending: Float[np.ndarray, "series levels"]


def correct(before: Corrected, trials: Trials) -> Corrected:
    """See `Engine.correct`. All the series go through their batches together."""
    spans, misses = trials.spans, trials.misses
    widths, correction, pending = map(np.array, before)
    begun, of_outcomes = spans.first_row % BATCH, ragged.owners(spans.rows)
    batches, of_queries = (begun + spans.rows) // BATCH, ragged.owners(spans.queries)
    asking = _in_batches(begun[of_queries] + trials.known, batches.max())
    learning = _in_batches(ragged.counted_from(begun, spans.rows), batches.max())
    for batch, (queries, outcomes) in enumerate(zip(asking, learning, strict=True)):
        rows = trials.asked[queries]
        scaled = widths[rows] * np.exp(correction[of_queries[queries]])
        widths[rows] = np.maximum.accumulate(scaled, axis=1)
        missed = trials.errors[outcomes, None] > widths[trials.learnt[outcomes]]
        np.add.at(pending, of_outcomes[outcomes], trials.steps[outcomes, None] * (missed - misses))
        full = batch < batches
        correction[full], pending[full] = (correction + pending)[full].clip(LOWEST, HIGHEST), 0
    return Corrected(widths, correction, pending)


def _in_batches(places: Int[np.ndarray, " rows"], last: int) -> list[Int[np.ndarray, " _"]]:
    order, counts = ragged.grouped(places // BATCH, last + 1)
    return np.split(np.arange(len(places))[order], counts.cumsum()[:-1])
