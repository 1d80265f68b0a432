"""An accumulator folds what a pipeline predicts, block after block, into totals."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.online.aggregators.aggregator import Forecast
from jwerm.online.pipeline import Block
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

S = TypeVar("S")
"""An accumulator's state."""
Taken = TypeVar("Taken", contravariant=True)


class Accumulator(Protocol[S, Taken]):
    """The object holds only settings. All that changes is in its state, a pytree of arrays.

    Unlike a pipeline's step, an update may write into the arrays of the state that it is given,
    for some are too large to copy at every block. Use only the state that it returns.
    """

    def init(self) -> S:
        """Give the state before any rows."""

    def update(self, state: S, output: Taken) -> S:
        """Give the state after one more block."""


class ScoredOutput(NamedTuple):
    """A pipeline's `Output`, with what the accumulators need to know of its rows.

    Attributes:
        target: The rows' targets.
        is_scored: Whether each is past the warm-up, and has a target and a weight.
        is_set_aside: Whether it holds an outlier, as the first pass found.
        series_steps: Its place among the distinct times of its series.
        panel_steps: Its place among those of the whole panel.
        current: The predictions of the user's present scheme, if one was given.
        unscreened: Those of full history from the rows as they are, if the screen changes any.
    """

    block: Block
    schedule: Schedule
    predicted: GuardedPredictions
    forecast: Forecast
    target: Float[np.ndarray, " rows"]
    is_scored: Bool[np.ndarray, " rows"]
    is_set_aside: Bool[np.ndarray, " rows"]
    series_steps: Int[np.ndarray, " rows"]
    panel_steps: Int[np.ndarray, " rows"]
    current: Float[np.ndarray, " rows"] | None
    unscreened: Float[np.ndarray, " rows"] | None
