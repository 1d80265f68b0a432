"""The functions of each kind of basis, at positions in a range that runs from 0 to 1.

Each gives ``largest - 1`` functions beside the constant, of which a basis of ``size`` functions
uses the first ``size - 1``. So ``size`` may be traced, while the shape is fixed.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jwerm.common.arrays import is_traced, namespace

EXTRAPOLATION = 0.25
"""Splines and polynomials go straight on for up to this share of their range, then stay level."""
_NUDGE = 1e-7
"""The slope at an end of the range is measured over this share of it."""

AnyArray: TypeAlias = np.ndarray | Array
Size: TypeAlias = int | Int[AnyArray, "..."]
Positions: TypeAlias = Float[AnyArray, "*at 1"]
Curves: TypeAlias = Float[AnyArray, "*at largest-1"]
_Functions: TypeAlias = Callable[[Positions, Size, int], Curves]


def steps(position: Positions, size: Size, largest: int) -> Curves:
    """Rise from 0 to 1 at each border between two cells."""
    return (position.clip(0, 1) * size >= np.arange(1, largest)).astype(position.dtype)


def waves(position: Positions, is_periodic: Bool[AnyArray, "..."], largest: int) -> Curves:
    """Give sines and cosines in turn, which repeat beyond the range only if that is a period."""
    xp, order = namespace(position), np.arange(1, largest)
    turns = xp.where(is_periodic, position % 1, position.clip(0, 1)) * ((order + 1) // 2)
    return xp.where(order % 2, xp.sin(2 * np.pi * turns), xp.cos(2 * np.pi * turns))


def splines(position: Positions, size: Size, largest: int) -> Curves:
    """Sum each B-spline with all the later ones. Like a step, each sum rises from 0 to 1."""
    if namespace(position, size) is np:
        return _from_cubics(np.asarray(position), int(size), largest)
    return _extrapolated(_summed_splines, position, size, largest, trusted=1 / size)


def polynomials(position: Positions, size: Size, largest: int) -> Curves:
    """Give Legendre's polynomials."""
    return _extrapolated(_legendre, position, size, largest, trusted=4 / size**2)


def _extrapolated(
    functions: _Functions,
    position: Positions,
    size: Size,
    largest: int,
    trusted: float | AnyArray,
) -> Curves:
    """Go straight on beyond 0 and 1, for no further than the slopes there can be trusted."""
    xp = namespace(position, size)
    if is_traced(size):
        by_size = [_end_slopes(functions, each, largest) for each in range(1, largest + 1)]
        first, last = xp.asarray(np.array(by_size))[size - 1]
    else:
        first, last = _end_slopes(functions, int(size), largest)
    clipped, furthest = position.clip(0, 1), xp.minimum(trusted, EXTRAPOLATION)
    beyond = (position - clipped).clip(-furthest, furthest)
    return functions(clipped, size, largest) + xp.where(position < 0, first, last) * beyond


@lru_cache(maxsize=256)
def _end_slopes(functions: _Functions, size: int, largest: int) -> Float[np.ndarray, "2 largest-1"]:
    """Measure the slopes at 0 and at 1. They are differences, and so always need float64."""
    ends = np.array([[0], [_NUDGE], [1 - _NUDGE], [1]])
    start, after_start, before_end, end = functions(ends, size, largest)
    return np.array([after_start - start, end - before_end]) / _NUDGE


def _summed_splines(position: Positions, size: Size, largest: int) -> Curves:
    """Find the four B-splines that are not 0 in a position's interval, by de Boor's recurrence."""
    xp = namespace(position, size)
    degree = xp.minimum(3, size - 1)
    intervals = size - degree
    interval = xp.minimum(xp.floor(position * intervals), intervals - 1)
    knots = {at: (interval + at).clip(0, intervals) / intervals for at in range(-2, 4)}
    values = [xp.ones_like(position)]
    for step in 1, 2, 3:
        raised = [xp.zeros_like(position)]
        for at, value in enumerate(values, start=1):
            left, right = knots[at - step], knots[at]
            share = value / (right - left)
            raised[-1] = raised[-1] + share * (right - position)
            raised.append(share * (position - left))
        pairs = zip(raised, [*values, 0], strict=True)
        values = [xp.where(step <= degree, new, old) for new, old in pairs]
    offset = np.arange(1, largest) - interval
    sums = (offset <= 0).astype(position.dtype)
    for at in 1, 2, 3:
        sums = xp.where(offset == at, sum(values[at:]), sums)
    return sums


def _from_cubics(position: Float[np.ndarray, "*at 1"], size: int, largest: int) -> Curves:
    """Look each position's cubics up, which in NumPy is far quicker than the recurrence."""
    cubics, furthest = _cubics(size, largest), min(1 / size, EXTRAPOLATION)
    scaled = position.clip(-furthest, 1 + furthest) * max(size - 3, 1)
    knot = np.fmax(np.floor(scaled), 0)
    piece = np.where(scaled < 0, -1, knot.astype(int))[..., 0]
    past_knot = (scaled - knot).repeat(largest - 1, axis=-1)
    values = cubics[3].take(piece, axis=0)
    for power in 2, 1, 0:
        values *= past_knot
        values += cubics[power].take(piece, axis=0)
    return values


@lru_cache(maxsize=64)
def _cubics(size: int, largest: int) -> Float[np.ndarray, "4 intervals+2 largest-1"]:
    """Give the summed splines in powers of the distance past a knot, counted in intervals.

    The last two pieces are the lines after 1 and before 0. A level piece comes out exactly level.
    """
    intervals, nodes = max(size - 3, 1), np.arange(4) / 4
    positions = (nodes[:, None] + np.arange(intervals)) / intervals
    values = _summed_splines(positions[..., None], size, largest)
    cubics = np.zeros((4, intervals + 2, largest - 1))
    powers = np.vander(nodes, increasing=True)[1:, 1:]
    cubics[0, :-2] = values[0]
    cubics[1:, :-2] = np.einsum("pn,nif->pif", np.linalg.inv(powers), values[1:] - values[0])
    cubics[0, -2:] = _summed_splines(np.array([[1.0], [0.0]]), size, largest)
    cubics[1, -2:] = _end_slopes(_summed_splines, size, largest)[::-1] / intervals
    return cubics


def _legendre(position: Positions, size: Size, largest: int) -> Curves:
    xp, x = namespace(position), 2 * position - 1
    values = [xp.ones_like(x), x]
    for degree in range(2, largest):
        values.append((values[-1] * x * (2 * degree - 1) - values[-2] * (degree - 1)) / degree)
    return xp.concatenate(values, axis=-1)[..., 1:largest]
