"""Rows and summaries as they would be with more features, which have been 0 in every row."""

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.numerics.layouts import Factor, Solution, moments_size, split

_OUTSIDE = 1e150
"""The length of an axis along which no row has moved, as the solvers give it."""


def rows(values: np.ndarray, added: int, fill: Reals | float = 0) -> np.ndarray:
    """Put the new features between the old ones and the target, along the last axis."""
    return np.insert(values, [-1] * added, fill, axis=-1)


def products(square: Reals, added: int) -> Reals:
    return rows(rows(square, added).swapaxes(-1, -2), added).swapaxes(-1, -2)


def moments(cells: Reals, columns: int, added: int) -> Reals:
    """Widen the moments of so many columns, the target among them. Later cells stay as they are."""
    total, mean, upper = split(cells, [(1,), (columns,), (columns * (columns + 1) // 2,)])
    square = np.zeros((*cells.shape[:-1], columns, columns))
    square[..., *np.triu_indices(columns)] = upper
    upper = products(square, added)[..., *np.triu_indices(columns + added)]
    rest = cells[..., moments_size(columns) :]
    return np.concatenate([total, rows(mean, added), upper, rest], axis=-1)


def factors(cells: Reals, pivots: int, added: int) -> Reals:
    """The new pivots are empty."""
    old = Factor.unpacked(cells, pivots)
    upper = _padded(rows(np.asarray(old.upper), added), added, -2)
    squares, diagonal = (_padded(np.asarray(own), added, -1) for own in (old.squares, old.pivots))
    return old._replace(squares=squares, pivots=diagonal, upper=upper).packed()


def solutions(cells: Reals, columns: int, added: int) -> Reals:
    """The new coefficients are 0, and are not identified."""
    wider = np.zeros((*cells.shape[:-1], Solution.size(columns + added)))
    for new, old in zip(
        Solution.of(wider, columns + added), Solution.of(cells, columns), strict=True
    ):
        new[tuple(map(slice, old.shape))] = old
    found, places = Solution.of(wider, columns + added), columns + np.arange(added)
    found.blank[..., places], found.axes[..., places, places] = 1, _OUTSIDE
    return wider


def _padded(values: Reals, added: int, axis: int) -> Reals:
    return np.insert(values, [values.shape[axis]] * added, 0, axis=axis)
