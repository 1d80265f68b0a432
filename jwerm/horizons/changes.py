"""Lasting shifts in the level of each series and of the total. They are found with hindsight.

Once seasons and known features are taken out, each period has a move: the mean of a window from it
on, less that of the window before. A shift is a move that stands out among the same series' other
moves, lasts, and does not come again each year. Noise, a trend and a random walk all make moves
that are alike, so none of them counts.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, Reals, ratio
from jwerm.horizons.arithmetic import carried_forward
from jwerm.horizons.experts.decomposition import FAINT, decomposed
from jwerm.horizons.experts.window import Window
from jwerm.horizons.plan import Plan

SHORTEST_WINDOW, LONGEST_WINDOW, WINDOWS = 6, 28, 18
"""The window is so small a part of the history. It may pass the longest to span a season."""
FEWEST_WINDOWS = 6
BY_CHANCE = 0.009
"""The size of the test. Moves overlap, so a random walk passes it some four times as often."""
MOST_SHIFTS = 5
ENOUGH_OF_THE_TOTAL = 0.9
_CELLS_IN_CHUNK, _SERIES_IN_CHUNK = 1 << 21, 384


class Shifts(NamedTuple):
    """Shifts in the order of their rows, and then of time. The total comes after the series.

    Attributes:
        period: The first at the new level.
        before, after: The mean levels over a window on either side.
    """

    row: Int[np.ndarray, " shifts"]
    period: Int[np.ndarray, " shifts"]
    before: Float[np.ndarray, " shifts"]
    after: Float[np.ndarray, " shifts"]


def window_of(plan: Plan) -> int:
    longest = max(LONGEST_WINDOW, plan.longest_season)
    length = min(max(plan.panel.periods // WINDOWS, SHORTEST_WINDOW), longest)
    return length - length % plan.season if length > plan.season else length


def can_search(plan: Plan) -> bool:
    return plan.panel.periods >= FEWEST_WINDOWS * window_of(plan)


def shifts(plan: Plan) -> Shifts:
    """Search every series, and the total of those that reach the last period."""
    panel = plan.panel
    if not can_search(plan):
        return Shifts(*np.zeros((2, 0), np.int64), *np.zeros((2, 0)))
    size = np.clip(_CELLS_IN_CHUNK // (panel.periods * (1 + len(panel.ahead))), 1, _SERIES_IN_CHUNK)
    started, found = np.flatnonzero(panel.last >= 0), []
    total, present, whole = np.zeros(panel.periods), np.zeros(panel.periods), 0.0
    for series in np.array_split(started, -(-len(started) // size)):
        levels = _levels(plan, series)
        found.append(_search(plan, levels, series))
        # A series that joins, or has a gap, must not pass for a shift in the total.
        current = levels[panel.last[series] == panel.periods - 1]
        filled = np.nan_to_num(carried_forward(carried_forward(current)[:, ::-1])[:, ::-1])
        sizes = abs(filled).mean(axis=1)
        total += filled.sum(axis=0)
        present += sizes @ ~np.isnan(current)
        whole += sizes.sum()
    if panel.totals:
        total[present < ENOUGH_OF_THE_TOTAL * whole] = np.nan
        found.append(_search(plan, total[None], np.array([panel.series])))
    joined = Shifts._make(map(np.concatenate, zip(*found, strict=True)))
    order = np.lexsort((joined.period, joined.row))
    return Shifts._make(part[order] for part in joined)


def _levels(plan: Plan, series: Integers) -> Float[np.ndarray, "series periods"]:
    periods = plan.panel.periods
    window = Window.of(plan, series, slice(0, periods), periods)
    _, (factor, offset) = decomposed(plan, series, window)
    is_usable = window.is_present & (factor**2 > FAINT)
    return np.where(is_usable, ratio(window.values - offset, factor), np.nan)


def _search(plan: Plan, levels: Float[np.ndarray, "rows periods"], rows: Integers) -> Shifts:
    """Take each row's clearest move, and look again without it for as long as that stands out."""
    length = window_of(plan)
    means = _means(levels, length)
    before, after = means[:, : levels.shape[1]], means[:, length:-1]
    moves, periods, found = after - before, np.arange(levels.shape[1]), []
    # A series that grows moves more and more, so a move must also stand out against its level.
    is_signed = (levels < 0).any(axis=1, keepdims=True)
    relative = np.where(is_signed, moves, ratio(moves, before + after))
    least = 1e-6 * np.nan_to_num(abs(means)).max(axis=1)  # Less is rounding.
    left = np.arange(len(levels))
    for _ in range(MOST_SHIFTS):
        at = np.nan_to_num(abs(_centred(moves[left]))).argmax(axis=1)
        is_near = abs(periods - at[:, None]) < length
        stands_out = abs(moves[left, at]) > least[left]
        for own in moves, relative:
            stands_out &= _stands_out(own[left], at, is_near, length)
        moves[left] = np.where(is_near, np.nan, moves[left])
        relative[left] = np.where(is_near, np.nan, relative[left])
        left, at = left[stands_out], at[stands_out]
        own = Shifts(rows[left], at, before[left, at], after[left, at])
        lasts = _lasts(levels[left], own, length) & ~_recurs(plan, after[left] - before[left], at)
        found.append([part[lasts] for part in own])
    return Shifts._make(map(np.concatenate, zip(*found, strict=True)))


def _means(levels: Reals, length: int) -> Float[np.ndarray, "rows periods+length+1"]:
    """Average the window before each period, if it is mostly there."""
    padded = np.pad(levels, ((0, 0), (length + 1, length)), constant_values=np.nan)
    sums, counts = (own.cumsum(axis=1) for own in (np.nan_to_num(padded), ~np.isnan(padded)))
    sums, counts = (own[:, length:] - own[:, :-length] for own in (sums, counts))
    return np.where(counts >= 2 / 3 * length, ratio(sums, counts), np.nan)


def _mean(values: Reals) -> Reals:
    return ratio(np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1))


def _centred(moves: Reals) -> Reals:
    return moves - _mean(moves)[:, None]


def _stands_out(moves: Reals, at: Integers, is_near: np.ndarray, length: int) -> np.ndarray:
    """Make Student's test against the moves that share no period, allowing for the search."""
    from scipy.special import stdtrit

    others = np.where(is_near, np.nan, moves)
    windows = (~np.isnan(others)).sum(axis=1) / length
    spread = np.sqrt(np.pi / 2) * _mean(abs(_centred(others)))
    tries, freedom = 2 * (windows + 2), 1.5 * np.maximum(windows, 1)
    limit = -stdtrit(freedom, BY_CHANCE / 2 / tries) * spread
    departure = abs(moves[np.arange(len(at)), at] - _mean(others))
    return (departure > limit) & (windows >= FEWEST_WINDOWS - 4)


def _recurs(plan: Plan, moves: Reals, at: Integers) -> np.ndarray:
    """A move that comes again in the rounds of a long cycle is what its pattern got wrong."""
    lengths = [cycle.length for cycle in plan.cycles if cycle.window > window_of(plan)]
    others = at[:, None] + np.outer(lengths, [-2, -1, 1, 2]).round().astype(np.int64).ravel()
    is_inside = (others >= 0) & (others < moves.shape[1])
    own = np.take_along_axis(moves, at[:, None], axis=1)
    again = np.take_along_axis(moves, others * is_inside, axis=1) * np.sign(own)
    return (is_inside & (again > abs(own) / 2)).any(axis=1)


def _lasts(levels: Reals, found: Shifts, length: int) -> np.ndarray:
    """Most of each of two windows on either side must be nearer to that side's level."""
    padded = np.pad(levels, ((0, 0), (2 * length, 2 * length)), constant_values=np.nan)
    around = np.take_along_axis(padded, found.period[:, None] + np.arange(4 * length), axis=1)
    middle, way = (found.before + found.after) / 2, np.sign(found.after - found.before)
    sides = np.sign(around - middle[:, None]).reshape(-1, 4, length)
    votes = np.nansum(sides, axis=2) * way[:, None] * [-1, -1, 1, 1]
    counts = (~np.isnan(sides)).sum(axis=2)
    return ((votes >= counts / 3) & (counts >= length / 2)).all(axis=1)
