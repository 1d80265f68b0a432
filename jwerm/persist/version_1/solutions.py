"""Converts the fits under a convex loss, each of which was a search in version 1."""

import math

import numpy as np
from jaxtyping import Float

from jwerm.common.ragged import Ragged
from jwerm.models.basis.learner import BasisLearner
from jwerm.models.learner import Learner
from jwerm.models.linear.convex import ConvexLearner
from jwerm.numerics.layouts import split
from jwerm.persist.archive import Arrays

_SUMMARIES = "state.predictor.fits.summaries"


def converted(old: Arrays, learner: Learner) -> Arrays:
    """Give the arrays that change."""
    if isinstance(learner, ConvexLearner):
        return {f"{_SUMMARIES}.0": _with_last_search(old[f"{_SUMMARIES}.0"], learner.features + 1)}
    if not isinstance(learner, BasisLearner):
        return {}
    rows, counts = f"{_SUMMARIES}.2.rows", f"{_SUMMARIES}.2.counts"
    groups = []
    for layout, saved in zip(
        old[f"{_SUMMARIES}.0"], Ragged(old[rows], old[counts]).each(), strict=True
    ):
        parts = learner.searched_parts(layout)
        shapes = [(fits, _size(columns)) for fits, columns in parts]
        if sum(map(math.prod, shapes)) != saved.size:
            raise ValueError("its solutions have the wrong length")
        new = map(_with_last_search, split(saved, shapes), (columns for _, columns in parts))
        groups.append(np.concatenate([np.empty(0), *new], axis=None))
    return dict(zip((rows, counts), Ragged.of(groups), strict=True))


def _size(columns: int) -> int:
    return 3 + columns * (4 + columns)


def _with_last_search(
    cells: Float[np.ndarray, "*fits old_cells"], n: int
) -> Float[np.ndarray, "*fits cells"]:
    known, rows, trouble, centre, b, rest = np.split(cells, [1, 2, 3, 3 + n, 3 + 2 * n], axis=-1)
    return np.concatenate([known, rows, trouble, rows, centre, b, b, rest], axis=-1)
