"""Finds targets that overlap, as sums over the next h rows do, at a delay that is under h.

From one row to the next, such a sum gains a term that it loses h rows later. So its changes have
a correlation of about -1/2 at lag h, and none like it at any other lag.
"""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import power_of_two
from jwerm.common.durations import MONTH, Duration, Scale, Unit, scale_of, spelt
from jwerm.common.text import counted
from jwerm.data import spill
from jwerm.data.clock import NO_CLOCK
from jwerm.data.rows import Data

_ROWS, _SERIES, _TARGETS, _LONGEST = 8192, 128, 8, 400
# A spike is at least so large, so many standard errors, and so many times any other correlation.
_SPIKE, _SURE, _LONE = 1 / 3, 4.5, 4


class Overlap(NamedTuple):
    """Targets that overlap by more than the delay allows for. It prints as its sentences.

    Attributes:
        span: How many rows each target seems to cover.
        delay: The delay that this needs. It is a duration, such as ``"21d"``, if the run's was.
    """

    span: int
    delay: int | str

    def __str__(self) -> str:
        return (
            f"The targets overlap: each shares part of its span with the next "
            f"{counted(self.span - 1, 'row')}, as sums over {self.span} rows would. If a target is "
            "known only at the end of its span, these errors are too good to be true: give a "
            f"delay of {self.delay}."
        )


class _Stretch(NamedTuple):
    """Some rows, series after series and in order of time."""

    rows: Integers  # Their places in the target's columns.
    counts: Integers  # How many of them each series has.
    time: Integers
    step: Integers  # The distinct times that a delay counts,
    date: Integers  # and those of all the series.


class _Placement(NamedTuple):
    """Those rows on one line, with more than ``reach`` empty places between series."""

    places: Integers
    reach: int  # The longest lag to try.


class _Spike(NamedTuple):
    clarity: float  # Its size, times that size in standard errors.
    lag: int
    places: Integers  # Of the placement in which that lag counts.


def find_overlap(data: Data, delay: float, delay_is_time: bool, coupled: bool) -> Overlap | None:
    """Give the overlap of the targets, unless there is none or the delay is long enough.

    Args:
        data: Arranged rows.
        delay: In distinct times, or in seconds if ``delay_is_time``.
        coupled: Whether those distinct times are the whole panel's, and not each series' own.
    """
    stretch, found = _stretch(data, coupled), []
    layouts = list(_placements(stretch))
    clock, scale = data.schema.clock or NO_CLOCK, scale_of(delay)
    stamps = clock.positions(stretch.time, scale) if delay_is_time else stretch.step
    ticks = clock.size_of(Duration(delay, scale)) if delay_is_time else delay
    for j in range(min(data.target.width, _TARGETS)):
        y = spill.take(data.target.column(j), stretch.rows).astype(float)
        spikes = [spike for placement in layouts if (spike := _spike(y, placement))]
        spike = max(spikes, key=lambda spike: spike.clarity, default=None)
        if spike and ticks <= (shared := _shared(stamps, spike)):
            gap = _usual_gap(stamps, stretch.counts)
            found.append(((shared // gap + 1) * gap, spike.lag))
    if not found:
        return None
    needed, span = max(found)
    if delay_is_time:
        seconds = float(clock.seconds(np.array(needed), scale))
        if scale is Scale.MONTHS:
            seconds = Duration(np.ceil(seconds / MONTH) * MONTH, scale)
        return Overlap(span, spelt(seconds, Unit.TIME))
    return Overlap(span, max(needed, span))


def _stretch(data: Data, coupled: bool) -> _Stretch:
    """Gather the first rows of the longest series, reading the table a piece at a time."""
    by_length = np.argsort(-data.counts, kind="stable")
    enough = data.counts[by_length].cumsum().searchsorted(_ROWS) + 1
    chosen = np.zeros(len(by_length), bool)
    # Many targets share their rows, so the first one's will do.
    chosen[by_length[: 1 if data.schema.many_targets else min(enough, _SERIES)]] = True
    left = min(int(data.counts[chosen].sum()), _ROWS)
    parts, step, last = [], 0, 0
    for run in spill.pieces(len(data)):
        at = np.r_[run] if data.order is None else data.order[run]
        time = at // data.target.width if data.time is None else data.time[at]
        series = np.zeros(len(at), np.int64) if data.series is None else data.series[at]
        steps = step + (np.diff(time, prepend=last) != 0).cumsum()
        own = np.flatnonzero(chosen[series])[:left]
        parts.append(np.stack([at[own], series[own], time[own], steps[own]]))
        step, last, left = steps[-1], time[-1], left - len(own)
        if not left:
            break
    table = np.hstack(parts)
    at, series, time, steps = table[:, table[1].argsort(kind="stable")]
    counts = np.unique_counts(series).counts
    if data.time is None:
        time = ragged.counted_from(0, counts)
    elif data.schema.clock and data.schema.clock.kind == "numbers":
        # Their ticks only put them in order. Whole numbers are taken to count evenly spaced times.
        numbers = data.schema.clock.values(time)
        time = numbers if numbers.dtype.kind == "i" else np.unique_inverse(time).inverse_indices
    if coupled:
        return _Stretch(at // data.target.width, counts, time, steps, steps)
    steps = ragged.tally(ragged.gaps(time, counts) != 0, counts, 0 * counts)
    dates = np.unique_inverse(time).inverse_indices
    return _Stretch(at // data.target.width, counts, time, steps, dates)


def _usual_gap(clock: Integers, counts: Integers) -> int:
    gaps = ragged.gaps(clock, counts)
    return int(np.quantile(gaps[gaps > 0], 0.5, method="lower")) if gaps.any() else 1


def _placements(stretch: _Stretch) -> Iterator[_Placement]:
    """Place the rows by each series' own times, by the panel's, and by evenly spaced times.

    A span may count any of these, and they differ where rows are absent.
    """
    counts, starts = stretch.counts, ragged.starts(stretch.counts)
    gaps = ragged.gaps(stretch.time, counts)
    even = np.maximum(np.rint(gaps / _usual_gap(stretch.time, counts)), gaps != 0)
    strides = gaps != 0, ragged.gaps(stretch.date, counts), even
    for k, given in enumerate(strides):
        if any(np.array_equal(given, earlier) for earlier in strides[:k]):
            continue
        stride = np.minimum(given, _LONGEST + 1).astype(np.int64)
        reach = int(min(np.add.reduceat(stride, starts).max(), _LONGEST))
        stride[starts[1:]] = reach + 1
        if stride.sum() <= _ROWS + _SERIES * _LONGEST:  # Or the line is nearly all holes.
            yield _Placement(stride.cumsum(), reach)


def _spike(y: Reals, placement: _Placement) -> _Spike | None:
    """Find the lone negative autocorrelation of the target's changes past lag 1, if any."""
    known = np.isfinite(y)
    sums, rows = (np.bincount(placement.places, v) for v in (np.where(known, y, 0), known))
    changes = np.diff(sums / np.where(rows > 0, rows, np.nan))
    moves = np.abs(changes) > 0
    if not (moves[1:] & moves[:-1]).any():  # Values that are held for some rows are no sums.
        return None
    correlations, errors = _autocorrelations(_scores(changes), placement.reach)
    at = int((correlations / errors).argmin())
    size, sureness = -correlations[at], -correlations[at] / errors[at]
    # Terms that persist, as squared returns do, give positive correlations at the shorter lags.
    rivals = np.concatenate([-correlations[:at], [0], np.abs(correlations[at + 1 :])])
    # The largest of k correlations that are only noise is about sqrt(2 log k) standard errors.
    noise = errors * np.sqrt(2 * np.log(np.arange(1, len(errors) + 1)))
    is_lone = min(size, 1 / 2) >= _LONE * (rivals - noise).max()  # No sum gives more than 1/2.
    if at == 0 or size < _SPIKE or sureness < _SURE or not is_lone:
        return None
    return _Spike(size * sureness, at + 1, placement.places)


def _scores(changes: Reals) -> Reals:
    """Centred ranks, so that neither a few wild rows nor the largest series of a panel decides."""
    known, scores = ~np.isnan(changes), changes.copy()
    _, which, counts = np.unique(changes[known], return_inverse=True, return_counts=True)
    scores[known] = (counts.cumsum() - counts / 2)[which] - known.sum() / 2
    # If the terms of a sum persist, so do its changes. Taking that out leaves the spike as it is.
    persistence = np.nansum(scores[1:] * scores[:-1]) / (np.nansum(scores**2) or 1)
    return scores - max(persistence, 0) * np.nan_to_num(np.append(0, scores[:-1]))


def _autocorrelations(scores: Reals, reach: int) -> tuple[Reals, Reals]:
    """Give the autocorrelations from lag 1, with errors that are large where few rows tell."""
    known, scores = ~np.isnan(scores), np.nan_to_num(scores)
    scores /= np.sqrt(np.mean(scores[known] ** 2)) or 1
    size = power_of_two(len(scores) + reach)
    spectra = np.abs(np.fft.rfft([scores, scores**2, known], size)) ** 2
    products, squares, pairs = np.fft.irfft(spectra, size)[:, 1 : reach + 1]
    pairs = np.maximum(pairs, 1)
    correlations, errors = products / pairs, np.sqrt(np.maximum(squares, pairs)) / pairs
    # Series that move together tell less than their rows suggest. Most lags show how much.
    excess = np.median(np.abs(correlations) / errors) / NormalDist().inv_cdf(0.75)
    return correlations, errors * max(excess, 1)


def _shared(stamps: Integers, spike: _Spike) -> int:
    """Tell how far apart two rows may be and still overlap, but for the longest holes."""
    last = spike.places.searchsorted(spike.places + spike.lag) - 1
    return int(np.quantile(stamps[last] - stamps, 0.98, method="higher"))
