"""ADWIN and AWPro: drift is a change in the mean of the model's errors.

The test is from Bifet and Gavaldà, "Learning from time-changing data with adaptive windowing"
(2007). The window starts afresh after each alarm, so the boundaries of its exponential histogram
depend on its length alone, and every cut of many rows can be tested at once from running sums.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals
from jwerm.transfer.detectors.state import Alarm, DetectorState

LEAST = 10
"""A cut has at least so many values on either side."""
_CHUNK = 256
_UNIT = 0.1
"""The unit of a scale-free error, in standard deviations of the training targets."""


def adwin(state: DetectorState, delta: float, scale_free: bool) -> None:
    """Fit a new model once a window of rows has followed each change."""
    while alarm := _next_alarm(state, delta, scale_free):
        now = max(alarm.raised, alarm.cut + state.window)
        if not state.is_new(now):
            return
        state.fit(now - state.window, now)
        state.alarm, state.watched_from = None, now


def awpro(state: DetectorState, delta: float, scale_free: bool, waits: bool) -> None:
    """Work as `adwin` does, but reuse a past model that fits, or else fill in with a temporary one.

    The temporary model needs half a window of rows after the change. Unless the detector ``waits``
    for them, there is one only if so many have come by the time of the alarm.
    """
    while alarm := _next_alarm(state, delta, scale_free):
        now = max(alarm.raised, alarm.cut + LEAST)
        full_window = max(alarm.raised, alarm.cut + state.window)
        if now < full_window:
            if state.is_new(now) and state.reuse(alarm.cut, now, stable=True):
                state.alarm, state.watched_from = None, now
                continue
            half_window = max(now, alarm.cut + state.window // 2)
            if state.is_new(half_window) and (waits or half_window == now):
                state.fit(alarm.cut, half_window)
        if not state.is_new(full_window):
            return
        state.choose(full_window)
        state.alarm, state.watched_from = None, full_window


def _next_alarm(state: DetectorState, delta: float, scale_free: bool) -> Alarm | None:
    """Give the alarm that still waits for its answer, or else look for one."""
    state.alarm = state.alarm or _watch(state, state.watched_from, delta, scale_free)
    return state.alarm


def _watch(state: DetectorState, first: int, delta: float, scale_free: bool) -> Alarm | None:
    """Find the first alarm on the current model's errors from row ``first``, in rows from 0."""
    rows = len(state.y)
    unit = _UNIT * state.spread if scale_free else 1
    starts = range(first, rows, _CHUNK)
    if not unit:  # Equal targets give no scale. Against them, any other value is a change.
        for start in starts:
            other = state.y[start : start + _CHUNK] != state.y[state.current.start]
            if other.any():
                cut = start + int(other.argmax())
                return Alarm(cut, cut + 1)
        return None
    errors = (state.errors(start, _CHUNK)[0] for start in starts)
    if scale_free:
        # The logarithm keeps one outlier from passing for a change. A cap would blind the test to
        # whatever happens above it.
        errors = (np.log1p(chunk / unit) for chunk in errors)
    alarm = first_alarm(errors, state.window, delta, exact=scale_free, passed=state.seen - first)
    if alarm is None or first + alarm.raised > rows:
        return None
    return Alarm(first + alarm.cut, first + alarm.raised)


def first_alarm(
    chunks: Iterator[Reals],
    grace: int,
    delta: float,
    *,
    exact: bool = False,
    least: int = LEAST,
    passed: int = 0,
) -> Alarm | None:
    """Test each window of more than ``grace`` values, from the first value on, until one fails.

    Args:
        chunks: The values, in parts that are read only as far as they are needed.
        grace: The length of the longest window that is not tested.
        delta: The confidence parameter. A smaller one gives fewer alarms.
        exact: Date the change by least squares over all cuts. Otherwise it is the oldest cut to
            fail, which an early alarm places well before the change.
        least: The fewest values on either side of a cut.
        passed: The length up to which the windows are known to pass.
    """
    sums = np.zeros(1)
    squares = np.zeros(1)
    held = 0
    origin = None
    for chunk in chunks:
        origin = chunk[0] if origin is None else origin
        values = chunk - origin
        end = held + len(chunk)
        if end >= len(sums):
            sums = np.concatenate([sums, np.empty(2 * end)])
        sums[held + 1 : end + 1] = total = sums[held] + values.cumsum()
        squares = squares[-1] + np.square(values).cumsum()
        if end <= passed:
            held = end
            continue
        cuts = _cuts(held, end, grace, delta, least)
        mean = total / cuts.lengths
        deviation = np.sqrt(np.maximum(squares / cuts.lengths - mean**2, 0))
        excess = np.abs(sums.take(cuts.older) - cuts.older * mean)
        fails = excess > cuts.slope * deviation + cuts.floor
        if (found := np.flatnonzero(fails.any(axis=0))).size:
            at = int(found[0])
            raised = held + at + 1
            cut = _likeliest(sums[1 : raised + 1]) if exact else cuts.older[fails[:, at], at].min()
            return Alarm(int(cut), raised)
        held = end
    return None


def _likeliest(sums: Reals) -> int:
    """Find the cut at which two means best fit the values that have these running sums."""
    length = len(sums)
    older = np.arange(1.0, length)
    excess = sums[:-1] - older * sums[-1] / length
    return 1 + int(np.argmax(excess**2 / (older * (length - older))))


class _Cuts(NamedTuple):
    """The cuts to test in windows of some lengths.

    A cut fails if the sum of its ``older`` values is further than ``slope * deviation + floor``
    from their share of the total. That distance is ``|mean0 - mean1| * n0 * n1 / n``.
    """

    lengths: Int[np.ndarray, " lengths"]
    older: Int[np.ndarray, "cuts lengths"]
    slope: Float[np.ndarray, "cuts lengths"]
    floor: Float[np.ndarray, "cuts lengths"]


@lru_cache(maxsize=32)
def _cuts(held: int, end: int, grace: int, delta: float, least: int) -> _Cuts:
    lengths = np.arange(held + 1, end + 1)
    # With one or two buckets of each size, there are two where that bit of n + 1 is set. Counted
    # from the newest, the first bucket of a size ends here, and a second ends a size further.
    sizes = 1 << np.arange(least.bit_length() - 2, (end + 1).bit_length() - 1)[:, None]
    first = 2 * sizes - 1 + ((lengths + 1) & (sizes - 1))
    newer = np.vstack([first, first + ((lengths + 1) & sizes)])
    older = lengths - newer
    valid = (np.minimum(older, newer) >= least) & (lengths > grace)
    older, newer = np.where(valid, older, least), np.where(valid, newer, least)
    confidence = np.log(2 * np.log(np.maximum(lengths, 2)) / delta)
    scaled = (1 / (older - 4) + 1 / (newer - 4)) * confidence
    weight = older * newer / lengths
    floor = np.where(valid, 2 / 3 * scaled * weight, np.inf)
    return _Cuts(lengths, older * valid, np.sqrt(2 * scaled) * weight, floor)
