"""The rows behind each query, for weights that reread them."""

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.buffers import padded
from jwerm.numerics.problems import Block
from jwerm.numerics.replay import capacity


class Origins:
    """A block's queries in order, each with its series, its first row and its end of known rows.

    ``rows`` lies on the device, with the columns first and the weights last among them.
    """

    def __init__(self, block: Block) -> None:
        spans, self.clock = block.spans, block.clock
        queries = ragged.counted_from(spans.query, spans.queries)
        self.queries, self.series = np.append(queries, -1), ragged.owners(spans.queries)
        self.held = np.diff(spans.row, append=len(block.rows))
        self.first = spans.row[self.series]
        self.high = self.first + block.known[queries]
        rows = np.vstack([block.rows.T, block.weights])
        self.rows = jax.device_put(padded(rows, capacity(len(block.rows)), axis=1))

    def low(self, places: Integers, ages: Integers) -> Integers:
        """For some of the queries, and each age in a last axis, the first row that is younger."""
        first, high = self.first[places, None], self.high[places, None]
        if self.clock is None or not len(self.clock):
            return np.maximum(high - ages, first)
        limits, series = self.clock[high - 1] - ages, self.series[places, None]
        return np.minimum(first + ragged.count_up_to(self.clock, self.held, limits, series), high)
