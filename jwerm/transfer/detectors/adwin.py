"""ADWIN and AWPro: drift is a change in the mean of the model's errors.

The test is from Bifet and Gavaldà, "Learning from time-changing data with adaptive windowing"
(2007). The window starts afresh after each alarm, so the boundaries of its exponential histogram
depend on its length alone, and every cut of many rows can be tested at once from running sums.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.transfer.detectors.repertoire import Repertoire

LEAST = 10  # Values on either side of a cut.
_CHUNK = 256
_UNIT = 0.1  # Of a scale-free error, in standard deviations of the training targets.


class Alarm(NamedTuple):
    cut: int  # How many values came before the change.
    raised: int  # How many were known when it was found.


def adwin(stream: Repertoire, now: int, delta: float, scale_free: bool) -> None:
    """From row ``now`` on, fit a new model once a window of rows has followed each change."""
    window = stream.window
    while alarm := _watch(stream, now, delta, scale_free):
        if (now := max(alarm.raised, alarm.cut + window)) > len(stream.y):
            return
        stream.fit(now - window, now)


def awpro(stream: Repertoire, now: int, delta: float, scale_free: bool, waits: bool) -> None:
    """As `adwin`, but a past model is reused if it fits, or else a temporary one fills the gap.

    Unless it ``waits`` for half a window of rows, there is one only if the alarm brings so many.
    """
    window, rows = stream.window, len(stream.y)
    while alarm := _watch(stream, now, delta, scale_free):
        cut, full = alarm.cut, max(alarm.raised, alarm.cut + window)
        if (now := max(alarm.raised, cut + LEAST)) < full:
            if now <= rows and stream.reuse(cut, now, stable=True):
                continue
            if (half := max(now, cut + window // 2)) <= rows and (waits or half == now):
                stream.fit(cut, half)
        if (now := full) > rows:
            return
        stream.choose(now)


def _watch(stream: Repertoire, first: int, delta: float, scale_free: bool) -> Alarm | None:
    """The first alarm on the current model's errors from row ``first``, in the stream's rows."""
    rows, unit = len(stream.y), _UNIT * stream.spread if scale_free else 1
    starts = range(first, rows, _CHUNK)
    if not unit:  # Equal targets give no scale. Against them, any other value is a change.
        for start in starts:
            other = stream.y[start : start + _CHUNK] != stream.y[stream.current.start]
            if other.any():
                return Alarm(cut := start + int(other.argmax()), cut + 1)
        return None
    errors = (stream.errors(start, _CHUNK)[0] for start in starts)
    if scale_free:
        # The logarithm keeps one outlier from passing for a change. A cap would blind the test to
        # whatever happens above it.
        errors = (np.log1p(chunk / unit) for chunk in errors)
    alarm = first_alarm(errors, stream.window, delta, exact=scale_free)
    if alarm is None or first + alarm.raised > rows:
        return None
    return Alarm(first + alarm.cut, first + alarm.raised)


def first_alarm(
    chunks: Iterator[Reals], grace: int, delta: float, *, exact: bool = False, least: int = LEAST
) -> Alarm | None:
    """Test each window of more than ``grace`` values, from the first value on, until one fails.

    Args:
        chunks: The values, in parts that are read only as far as they are needed.
        exact: Date the change by least squares over all cuts. Otherwise it is the oldest cut to
            fail, which an early alarm places well before the change.
        least: Values on either side of a cut.
    """
    sums, squares, held, origin = np.zeros(1), np.zeros(1), 0, None
    for chunk in chunks:
        origin = chunk[0] if origin is None else origin
        values, end = chunk - origin, held + len(chunk)
        if end >= len(sums):
            sums = np.concatenate([sums, np.empty(2 * end)])
        sums[held + 1 : end + 1] = total = sums[held] + values.cumsum()
        squares = squares[-1] + np.square(values).cumsum()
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
    """The cut at which two means fit best the values that have these running sums."""
    older = np.arange(1.0, length := len(sums))
    excess = sums[:-1] - older * sums[-1] / length
    return 1 + int(np.argmax(excess**2 / (older * (length - older))))


class _Cuts(NamedTuple):
    """A column for each length of window, and a row for each of its cuts.

    A cut fails if the sum of its ``older`` values is further than ``slope * deviation + floor``
    from their share of the total. That distance is ``|mean0 - mean1| * n0 * n1 / n``.
    """

    lengths: Integers
    older: Integers
    slope: Reals
    floor: Reals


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
