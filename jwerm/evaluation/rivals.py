"""Scores a combination against each of its inputs, and against their mean."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals
from jwerm.data.rows import Data
from jwerm.errors import TooFewRowsError
from jwerm.evaluation.bins import PanelBins
from jwerm.evaluation.gain import Gain, gain
from jwerm.evaluation.time_index import TimeIndex
from jwerm.losses import SQUARED
from jwerm.online.combining.mixing import Mixed
from jwerm.online.timeline import Timeline

_MOST_BINS = 4096


class Rival(NamedTuple):
    """Another forecast beside the combination, on the scored rows where it has a value.

    Attributes:
        rows: How many those are.
        loss: Its mean squared error on them.
        forecast_loss: That of the combination on the same rows.
        gain: The share of its loss that the combination saved.
    """

    rows: int
    loss: float
    forecast_loss: float
    gain: Gain


class Rivals(NamedTuple):
    """The inputs and their mean as they were given, and the mean without the wild values."""

    inputs: dict[str, Rival]
    mean: Rival
    screened_mean: Rival


def score(data: Data, timeline: Timeline, mixed: Mixed) -> Rivals:
    """Score the rows that have a forecast, some weight, and a target that is not wild."""
    everything = slice(0, len(data))
    rows, times = data.read(everything), TimeIndex(data, timeline)
    *_, target = values = rows.values.T.copy()
    scored = ~np.isnan(mixed.forecast - target) & ~mixed.wild_target & (rows.score_weights > 0)
    if not scored.any():
        raise TooFewRowsError(
            "No row has a forecast, a target and some weight, so there is nothing to learn from. "
            "Give some rows whose targets are known."
        )
    inputs, steps = values[:-1], times.panel_steps(everything)
    bins = PanelBins(times.panel_length, _MOST_BINS)
    own, rounding = SQUARED(mixed.forecast, target), SQUARED.rounding(target)

    def rival(forecast: Reals) -> Rival:
        shared = scored & ~np.isnan(forecast)
        lines = np.vstack([own, SQUARED(forecast, target), rounding, shared]) * rows.score_weights
        lines[:, ~shared] = 0
        sums = bins.zeros(len(lines))
        bins.add(sums, steps, lines)
        ours, theirs, negligible, weight = sums[:, sums[-1] > 0]
        saved = gain(ours, theirs, (times.panel_delay - 1) / bins.width, negligible.sum())
        total = weight.sum() or np.nan
        return Rival(
            int(shared.sum()), float(theirs.sum() / total), float(ours.sum() / total), saved
        )

    mean = screened = rival(_mean(inputs))
    if mixed.wild.any():
        screened = rival(_mean(np.where(mixed.wild.T, np.nan, inputs)))
    return Rivals(dict(zip(data.schema.labels, map(rival, inputs), strict=True)), mean, screened)


def _mean(inputs: Float[np.ndarray, "inputs rows"]) -> Reals:
    present = ~np.isnan(inputs)
    return inputs.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
