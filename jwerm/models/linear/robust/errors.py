"""The robust standard errors of every fit along one history, under one scheme."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.models.linear.robust.counts import clusters_of, rows_of
from jwerm.models.linear.robust.direct import direct_variances
from jwerm.models.linear.robust.memory import CELLS, NEGLIGIBLE, Memory
from jwerm.models.linear.robust.moments import Moments, product_count
from jwerm.models.linear.robust.solution import Solution
from jwerm.models.linear.robust.terms import History, Term, terms_of

TRUSTED = 1e-8
"""A variance from moments is worked out directly if it is under this share of what cancelled."""
LUGSAIL = 3
"""Vats and Flegal's (2022) lugsail kernel compares a bandwidth with one so many times shorter."""


class Fits(NamedTuple):
    """The factor of each date's fit, and which of its coefficients need a standard error.

    The pivots are those of weights that sum to 1, since an engine may scale a scheme's weights.
    """

    pivots: Float[np.ndarray, "dates coefficients"]
    upper: Float[np.ndarray, "dates coefficients coefficients+1"]
    is_wanted: Bool[np.ndarray, "dates coefficients"]


class RobustErrors(NamedTuple):
    standard_errors: Float[np.ndarray, "dates coefficients"]
    degrees_of_freedom: Float[np.ndarray, " dates"]
    lags: Int[np.ndarray, " dates"]


def robust_errors(
    history: History, memory: Memory, fits: Fits, errors: str, lags: int | None
) -> RobustErrors:
    """Work out one kind of error.

    With no ``lags``, each fit has its `default_lags`. Its variance then also gains once more what
    it gained from the longer two thirds of them, which allows for autocorrelation beyond them.
    """
    terms = terms_of(errors, history)
    chosen, freedom, corrections = _small_sample(history, memory, fits, errors, terms, lags)
    is_wanted = fits.is_wanted & np.isfinite(corrections.sum(axis=0))[:, None]
    compared = [k for k, term in enumerate(terms) if term.kernel == "bartlett" and lags is None]
    shorter = [terms[k]._replace(divisor=LUGSAIL) for k in compared]
    found = _paths(history, memory, fits._replace(is_wanted=is_wanted), terms + shorter, chosen)

    factors = (np.array([term.sign for term in terms])[:, None] * corrections)[..., None]
    variances = factors * found[: len(terms)]
    gained = (variances[compared] - factors[compared] * found[len(terms) :]).sum(axis=0)
    total = variances.sum(axis=0)
    # A difference of terms may not be positive. The largest that was added then stands in.
    total = np.where(total > 0, total, variances.max(axis=0, initial=0)) + np.maximum(gained, 0)
    return RobustErrors(
        np.sqrt(np.where(is_wanted, total, np.nan)),
        np.where(is_wanted.any(axis=1), freedom, np.nan),
        chosen,
    )


def default_lags(dates: Float[np.ndarray, " fits"]) -> Int[np.ndarray, " fits"]:
    """Give the lags of fits that are worth so many dates.

    The bandwidth, ``lags + 1``, is the ``1.3 sqrt(dates)`` of Lazarus, Lewis, Stock and Watson
    (2018). It is rounded up to a power of two and never falls, so that it seldom changes.
    """
    bandwidths = 1.3 * np.sqrt(np.maximum.accumulate(dates))
    return 2 ** np.ceil(np.log2(np.maximum(bandwidths, 1))).astype(np.int64) - 1


def working_bytes(dates: int, size: int) -> int:
    """Estimate what a history of so many dates takes, beside its factors."""
    return 8 * dates * product_count(size) * (size + 6)


def _small_sample(
    history: History, memory: Memory, fits: Fits, errors: str, terms: list[Term], lags: int | None
) -> tuple[
    Int[np.ndarray, " dates"], Float[np.ndarray, " dates"], Float[np.ndarray, "terms dates"]
]:
    """Give each fit's lags, its degrees of freedom, and what each term is to be multiplied by."""
    rank, rows = np.count_nonzero(fits.pivots, axis=1), rows_of(history, memory)
    clusters = [rows] if errors == "white" else [clusters_of(history, memory, t) for t in terms]
    evidence = clusters[0].evidence
    chosen = default_lags(evidence) if lags is None else np.full(len(rank), lags)
    freedom = _excess(evidence, rank if errors == "white" else 1) / (chosen + 1)
    # This is Stata's correction, which for clusters of one row is n / (n - k).
    corrections = np.stack([own.count / _excess(own.count, 1) for own in clusters])
    if errors == "clustered":
        dates, series, _ = clusters
        freedom = np.minimum(freedom, _excess(series.evidence, 1))
        corrections[0] = _bartlett_correction(dates.count, chosen + 1.0)
    return chosen, freedom, corrections * (rows.count - 1) / _excess(rows.count, rank)


def _bartlett_correction(dates: Reals, bandwidth: Reals) -> Reals:
    """Undo the bias of a Bartlett sum of scores that add up to 0 (Chen and Vogelsang, 2024).

    That sum loses the mean of its kernel over all pairs of dates. With no lags, the mean is
    ``1 / dates``, which gives the usual correction for clusters.
    """
    dates = 1 + _excess(dates, 1)
    narrow = 1 - bandwidth / dates + (bandwidth**2 - 1) / (3 * dates**2)
    return 1 / np.where(bandwidth <= dates, narrow, (dates**2 - 1) / (3 * bandwidth * dates))


def _excess(count: Reals, used: Integers | int) -> Reals:
    """Subtract from a count, with NaN if nothing is left."""
    return np.where(count - used > 1e-9 * count, count - used, np.nan)


def _paths(
    history: History, memory: Memory, fits: Fits, terms: list[Term], lags: Int[np.ndarray, " dates"]
) -> Float[np.ndarray, "terms dates coefficients"]:
    """Give each term's variances, without corrections, for all the fits that are wanted."""
    is_wanted, (dates, size) = fits.is_wanted, fits.is_wanted.shape
    variances = np.full((len(terms), dates, size), np.nan)
    totals = memory.sums(np.bincount(history.date, history.weights, dates)[:, None], 1)
    column_squares = _column_squares(history, dates)
    for run in _runs(np.flatnonzero(is_wanted.any(axis=1)), memory, lags, size):
        solution = Solution.of(fits.pivots[run] * totals[run], fits.upper[run])
        found = _variances(history, memory, terms, lags[run[0]], run, solution, is_wanted[run])
        if memory.scheme.rate:  # Rows out of reach matter to a column that has been 0 ever since.
            beyond = column_squares[memory.oldest[run]] * NEGLIGIBLE
            found[:, np.einsum("fjj->fj", solution.inverse) * beyond > 1e-6] = np.nan
        variances[:, run] = found
    return variances


def _column_squares(history: History, dates: int) -> Float[np.ndarray, "dates coefficients"]:
    """Sum each column's squares over all rows before each date, with no forgetting."""
    squares = history.weights[:, None] * history.values[:, :-1] ** 2
    by_date = [np.bincount(history.date + 1, column, dates + 1) for column in squares.T]
    return np.cumsum(by_date, axis=1).T


def _runs(fits: Integers, memory: Memory, lags: Integers, size: int) -> Iterator[Integers]:
    """Split some fits into runs that share their lags, and whose first fit is like the others.

    A run reads again the earlier dates that it reaches, so it is at least half as long as those.
    """
    start, longest = 0, max(4 * CELLS // (size * product_count(size)), 32)
    while start < len(fits):
        first = fits[start]
        length = max((first - memory.oldest[first]) // 2, min(max(3 * first, 32), longest, 1024))
        end = min(first + length, lags.searchsorted(lags[first], side="right"))
        stop = int(fits.searchsorted(end))
        yield fits[start:stop]
        start = stop


def _variances(
    history: History,
    memory: Memory,
    terms: list[Term],
    lags: int,
    fits: Integers,
    solution: Solution,
    is_wanted: Bool[np.ndarray, "fits coefficients"],
) -> Float[np.ndarray, "terms fits coefficients"]:
    """Use moments where they apply, cost less and keep their digits, and elsewhere the scores."""
    variances, is_left = np.empty((len(terms), *is_wanted.shape)), np.ones(len(fits), bool)
    size, oldest = is_wanted.shape[1], memory.oldest[fits]
    rows = history.rows_of(slice(oldest[-1], fits[-1] + 1))
    are_cheaper = product_count(size) ** 2 < 2 * size * (rows.stop - rows.start)
    is_long_enough = (oldest == 0) | (fits - oldest >= lags) | bool(memory.scheme.rate)
    is_worth_trying = memory.scheme.rate is not None and are_cheaper
    while is_worth_trying and len(at := np.flatnonzero(is_left & is_long_enough)):
        moments = Moments(history, memory, fits[at], solution.at(at))
        values, scales = np.stack([moments.variances(term, lags) for term in terms], axis=1)
        total = values.sum(axis=0)
        is_trusted = np.isfinite(total) & (total >= TRUSTED * scales.sum(axis=0))
        variances[:, at], is_left[at] = values, (is_wanted[at] & ~is_trusted).any(axis=1)
        # The fits that are left may do better from the factor of their own first.
        is_worth_trying = np.count_nonzero(~is_left[at]) > max(16, len(at) // 32)
    if len(at := np.flatnonzero(is_left)):
        left = fits[at], solution.at(at)
        variances[:, at] = [direct_variances(history, memory, t, lags, *left) for t in terms]
    return variances
