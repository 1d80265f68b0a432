"""The rows behind each query, for weights that reread them."""

import jax
import numpy as np

from jwerm.backends.xla.tiles import padded_length
from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.buffers import padded
from jwerm.numerics.problems import SweepBlock


class Origins:
    """A block's queries in order, each with its series, its first row and its end of known rows.

    ``rows`` lies on the device, with the columns first and the weights last among them.
    """

    def __init__(self, block: SweepBlock) -> None:
        spans = block.spans
        self.clock = block.clock
        queries = ragged.counted_from(spans.query, spans.queries)
        self.queries = np.append(queries, -1)  # An idle slot reads the last.
        self.series = ragged.owners(spans.queries)
        self.held = np.diff(spans.row, append=len(block.rows))
        self.first = spans.row[self.series]
        self.high = self.first + block.known[queries]
        rows = np.vstack([block.rows.T, block.weights])
        self.rows = jax.device_put(padded(rows, padded_length(len(block.rows)), axis=1))

    def low(self, places: Integers, ages: Integers) -> Integers:
        """For some queries, and each age in a last axis, find the first row that is younger."""
        first, high = self.first[places, None], self.high[places, None]
        if self.clock is None or not len(self.clock):
            return np.maximum(high - ages, first)
        limits = self.clock[high - 1] - ages
        series = self.series[places, None]
        return np.minimum(first + ragged.count_up_to(self.clock, self.held, limits, series), high)
