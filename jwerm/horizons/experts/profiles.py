"""How far each phase of a cycle lies from a series' level.

Each index is a mean that forgets, shrunk by its standard error. It is shrunk towards the profile of
the other series, as far as the series has followed that. So a new series starts from theirs.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Reals, ratio
from jwerm.horizons.arithmetic import centred_mean, recency
from jwerm.horizons.experts.window import Window
from jwerm.horizons.seasons import Cycle

HALF_LIVES = {"season": 4, "curve": 8, "dates": 8}
"""In rounds of the cycle."""
HALF_LIVES_READ = 4
STANDS_OUT = 3
"""A date has an index only if its years agree on one that is so many standard errors from 0."""
FEWEST_TO_POOL = 3
_LOADING_PRECISION = 2
_SECOND_ROUND = 0.1


class _Means(NamedTuple):
    """Of each phase.

    Attributes:
        variance: That of the value, if all the phases are as noisy.
        disagreement: The same, going by this phase's own rounds alone.
        rounds: How many of the series' usual weights it has had.
    """

    value: Float[np.ndarray, "series phases"]
    variance: Float[np.ndarray, "series phases"]
    disagreement: Float[np.ndarray, "series phases"]
    rounds: Float[np.ndarray, "series phases"]


def periods_read(cycle: Cycle) -> int:
    return round(HALF_LIVES_READ * HALF_LIVES[cycle.shape] * cycle.length)


def profile(
    cycle: Cycle,
    window: Window,
    values: Float[np.ndarray, "series known"],
    is_usable: Bool[np.ndarray, "series known"],
) -> Float[np.ndarray, "series periods"]:
    """Give each period's index, as a share of a relative series' level, and otherwise in units."""
    position = cycle.position[window.span]
    if cycle.shape == "season":  # A year of weeks slips, so it is counted back from the present.
        position = position - position[window.known - 1] % 1
    phase = np.floor(position + 0.5).astype(np.int64) % cycle.phases
    read = slice(max(window.known - periods_read(cycle), 0), window.known)
    departures, weights = _departures(cycle, window, values[:, read], is_usable[:, read])
    means = _means(departures, weights, phase[read], cycle.phases)
    prior = _borrowed(cycle, means)
    index = prior + _shrunk(cycle, means._replace(value=means.value - prior))
    if cycle.shape != "curve":
        return index[:, phase]
    before, part = np.floor(position).astype(np.int64), position % 1
    return (
        index[:, before % cycle.phases] * (1 - part) + index[:, (before + 1) % cycle.phases] * part
    )


def _departures(
    cycle: Cycle, window: Window, values: Reals, is_usable: np.ndarray
) -> tuple[Reals, Reals]:
    """Measure each value from the mean around it. Near an end, a trend spoils that mean."""
    cover = centred_mean(is_usable, cycle.window)
    level = ratio(centred_mean(values * is_usable, cycle.window), cover)
    size = np.where(window.is_relative, level, window.unit)
    weights = np.square(np.square(cover)) * is_usable * (size / window.unit).clip(0, 1)
    weights *= recency(values.shape[1], HALF_LIVES[cycle.shape] * cycle.length)
    return ratio(values - level, size), weights


def _means(
    departures: Reals, weights: Reals, phase: Int[np.ndarray, " periods"], phases: int
) -> _Means:
    from scipy.sparse import csr_array

    weighted = weights * departures
    if len(runs := np.flatnonzero(np.diff(phase, prepend=-1))) < len(phase):
        # The hours of one date do not err independently, so they count as one.
        weighted, weights = (np.add.reduceat(own, runs, axis=1) for own in (weighted, weights))
        departures, phase = ratio(weighted, weights), phase[runs]
    each = np.arange(len(phase))
    by_phase = csr_array((np.ones(len(phase)), (phase, each)), shape=(phases, len(phase)))
    terms = weights, weighted, weights**2, weighted * departures
    weight, total, squares, energy = ((by_phase @ term.T).T for term in terms)
    mean, in_all = ratio(total, weight), _summed(weight)
    one, scatter = ratio(_summed(squares), in_all), (energy - mean * total).clip(0)
    freedom, per_noise = weight - ratio(squares, weight), ratio(squares, weight**2)
    # One imaginary value says that all is noise, which settles it while no phase has come twice.
    noise = ratio(_summed(scatter) + one * ratio(_summed(energy), in_all), _summed(freedom) + one)
    has_come_twice = freedom > _SECOND_ROUND * weight
    disagreement = np.where(has_come_twice, ratio(scatter, freedom) * per_noise, mean**2)
    return _Means(mean, noise * per_noise, disagreement, ratio(weight, one))


def _borrowed(cycle: Cycle, means: _Means) -> Reals:
    """Give each series the mean profile, times a loading that starts at 1."""
    say = np.minimum(means.rounds, 1)
    count = say.sum(axis=0, keepdims=True)
    mean = ratio((say * means.value).sum(axis=0), count)
    variance = ratio((say * (means.value - mean) ** 2).sum(axis=0), count * (count - 1))
    # One odd day may strike all the series at once, so more of them make the years agree no better.
    disagreement = ratio((say * means.disagreement).sum(axis=0), count)
    rounds = count * (count > FEWEST_TO_POOL - 1)
    common = _shrunk(cycle, _Means(mean, variance, disagreement, rounds))
    evidence = ratio(common, means.variance)
    loading = (_summed(evidence * means.value) + _LOADING_PRECISION) / (
        _summed(evidence * common) + _LOADING_PRECISION
    )
    return loading.clip(0) * common


def _shrunk(cycle: Cycle, means: _Means) -> Reals:
    is_seen = means.rounds > 0
    value, variance = means.value * is_seen, means.variance * is_seen
    if cycle.shape == "dates":
        doubt = STANDS_OUT**2 * np.maximum(variance, means.disagreement)
        return value * (1 - ratio(doubt, value**2)).clip(0)
    # James and Stein's rule, with the noise taken half a standard error high.
    count = _summed(is_seen)
    noise = _summed(variance) * (1 + np.sqrt(ratio(0.5, count)))
    signal = ratio(_summed(value**2) - noise, count).clip(0)
    return value * ratio(signal, signal + variance)


def _summed(values: np.ndarray) -> Reals:
    return values.sum(axis=1, keepdims=True)
