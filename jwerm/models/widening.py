"""Rows and summaries as they would be with more features, which have been 0 in every row.

The summaries are packed into flat cells, as `jwerm.numerics.layouts` describes.
"""

import numpy as np
from jaxtyping import Float, Shaped

from jwerm.common.arrays import Reals
from jwerm.numerics.layouts import Factor, Solution, moments_size, split

_UNSEEN_AXIS = 1e150
"""The length of an axis along which no row has moved, as the solvers give it."""


def rows(
    values: Shaped[np.ndarray, "*rows columns"], added: int, fill: Reals | float = 0
) -> Shaped[np.ndarray, "*rows columns+added"]:
    """Put the new features between the old ones and the target."""
    return np.insert(values, [-1] * added, fill, axis=-1)


def products(
    square: Float[np.ndarray, "*fits columns columns"], added: int
) -> Float[np.ndarray, "*fits columns+added columns+added"]:
    """Widen a matrix of the columns' products along both its axes."""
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
    """Widen factors that have so many pivots. The new pivots are empty."""
    old = Factor.unpacked(cells, pivots)
    return old._replace(
        squares=_padded(np.asarray(old.squares), added, axis=-1),
        pivots=_padded(np.asarray(old.pivots), added, axis=-1),
        upper=_padded(rows(np.asarray(old.upper), added), added, axis=-2),
    ).packed()


def solutions(cells: Reals, columns: int, added: int) -> Reals:
    """Widen solutions of so many columns. The new coefficients are 0, and are not identified."""
    wider = np.zeros((*cells.shape[:-1], Solution.size(columns + added)))
    solution = Solution.of(wider, columns + added)
    for new, old in zip(solution, Solution.of(cells, columns), strict=True):
        corner = tuple(slice(length) for length in old.shape)
        new[corner] = old
    new_columns = columns + np.arange(added)
    solution.blank[..., new_columns] = 1
    solution.axes[..., new_columns, new_columns] = _UNSEEN_AXIS
    return wider


def _padded(values: Reals, added: int, axis: int) -> Reals:
    """Append so many zeros along an axis."""
    return np.insert(values, [values.shape[axis]] * added, 0, axis=axis)
