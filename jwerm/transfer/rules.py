"""The selection rules: which of the models on offer join the local one in the meta-learner."""

from functools import cache
from itertools import combinations

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.transfer.information import mutual_information
from jwerm.transfer.settings import Settings


def select(
    predictions: Reals, y: Reals, eligible: Flags, clusters: Integers | None, settings: Settings
) -> tuple[Integers, int]:
    """The places of the chosen models, and how many metrics that took.

    CS-Thresh has done its other half when the models arrived.

    Args:
        predictions: (rows, models) on the meta-learner's window.
    """
    places = np.flatnonzero(eligible)
    if settings.selection == "none" or not len(places):
        return places, 0
    errors = predictions - y[:, None]
    squares = np.einsum("ij,ij->j", errors, errors)
    if clusters is not None:
        ranked = places[squares[places].argsort(kind="stable")]
        return np.sort(ranked[np.unique(clusters[ranked], return_index=True)[1]]), len(places)
    spread = y - y.mean()
    good = places[squares[places] < (1 - settings.p_threshold) * (spread @ spread)]
    if settings.selection != "mi-thresh":
        return good, len(places)
    kept, pairs = _without_twins(predictions[:, good], squares[good], settings.mi_threshold)
    return good[kept], len(places) + pairs


def _without_twins(predictions: Reals, squares: Reals, threshold: float) -> tuple[Flags, int]:
    """Of each pair that shares too much information, drop the worse; in order of arrival."""
    kept, pairs, columns = np.ones(len(squares), bool), 0, predictions.T
    own = cache(lambda model: mutual_information(columns[model], columns[model]))
    for a, b in combinations(range(len(squares)), 2):
        if kept[a] and kept[b]:
            pairs += 1
            # The ratio is taken both ways round, so the smaller denominator decides.
            if mutual_information(columns[a], columns[b]) > threshold * min(own(a), own(b)):
                kept[b if squares[b] >= squares[a] else a] = False
    return kept, pairs
