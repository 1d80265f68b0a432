"""The periods of some series that one block reads, without their outliers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import ratio
from jwerm.horizons.plan import Plan
from jwerm.online.screen.outliers import FENCE

FEWEST_TO_JUDGE = 12
_RANK = 3


class Window(NamedTuple):
    """A refit uses only the ``known`` first periods. A later one serves the origins from it on.

    Attributes:
        span: The periods, which end a horizon after the block's last origin.
        values: The targets, with 0 where there is none.
        is_relative: Whether no known target is negative, so that seasons and features multiply.
        unit: The mean size of the known targets, or 1 if that is 0.
    """

    span: slice
    known: int
    values: Float[np.ndarray, "series periods"]
    is_present: Bool[np.ndarray, "series periods"]
    is_relative: Bool[np.ndarray, "series 1"]
    unit: Float[np.ndarray, "series 1"]

    @classmethod
    def of(
        cls, plan: Plan, series: Int[np.ndarray, " series"], span: slice, known: int
    ) -> "Window":
        values = padded(plan.panel.target, series, span)
        is_present = ~np.isnan(values) & ~outliers(plan, values, known)
        values[~is_present] = 0
        is_present[:, :known] &= ~_before_launch(values[:, :known] != 0)
        past = values[:, :known]
        unit = ratio(abs(past).sum(axis=1), is_present[:, :known].sum(axis=1))[:, None]
        is_relative = past.min(axis=1, keepdims=True) >= 0
        return cls(span, known, values, is_present, is_relative, np.where(unit > 0, unit, 1))


def _before_launch(is_sold: Bool[np.ndarray, "series known"]) -> Bool[np.ndarray, "series known"]:
    """Flag the zeros before a series' first other value, if it has since had mostly others."""
    is_leading = ~np.maximum.accumulate(is_sold, axis=1)
    since, sold = (~is_leading).sum(axis=1), is_sold.sum(axis=1)
    return is_leading & ((sold >= _RANK) & (2 * sold > since))[:, None]


def padded(
    values: Float[np.ndarray, "panel all"], series: Int[np.ndarray, " series"], span: slice
) -> Float[np.ndarray, "series periods"]:
    """Copy some series' values, with NaN for the periods that are still to come."""
    found, copy = values[series, span], np.full((len(series), span.stop - span.start), np.nan)
    copy[:, : found.shape[1]] = found
    return copy


def outliers(
    plan: Plan, values: Float[np.ndarray, "series periods"], known: int
) -> Bool[np.ndarray, "series periods"]:
    """Flag the values that lie far outside the range of the known ones, and do not recur.

    The range leaves out the two least and the two largest. It is wider for a series that is often
    0. A value recurs if there was such a one just before it, or a season or a year before.
    """
    past = values[:, :known]
    count = np.count_nonzero(~np.isnan(past), axis=1)
    ordered, series = np.sort(past), np.arange(len(past))  # NaN comes last.
    low = ordered[series, np.minimum(_RANK, count) - 1]
    high = ordered[series, np.maximum(count - _RANK, 0)]
    margin = FENCE * (high - low) * ratio(count, count - (past == 0).sum(axis=1)) ** 2
    margin[(count < FEWEST_TO_JUDGE) | ~(margin > 0)] = np.inf
    is_far = (values < (low - margin)[:, None]) | (values > (high + margin)[:, None])
    if not is_far.any():
        return is_far
    lengths = {round(cycle.length) for cycle in plan.cycles}
    is_lone = is_far.copy()
    for lag in {1, *lengths, *(own + off for own in lengths if own > 48 for off in (-1, 1))}:
        is_lone[:, lag:] &= ~is_far[:, :-lag]
    return is_lone
