"""The selection rules: which of the models on offer join the local one in the meta-learner."""

from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Flags, Reals
from jwerm.transfer.information import mutual_information
from jwerm.transfer.settings import Settings


def select(
    predictions: Float[np.ndarray, "rows models"],
    y: Float[np.ndarray, " rows"],
    eligible: Bool[np.ndarray, " models"],
    clusters: Int[np.ndarray, " models"] | None,
    settings: Settings,
) -> tuple[Int[np.ndarray, " chosen"], int]:
    """Give the places of the chosen models, and how many metrics the choice took.

    CS-Thresh has already turned away the similar models, when they arrived.

    Args:
        predictions: What the models predict on the meta-learner's window.
        y: The targets there.
        eligible: Which models may be chosen.
        clusters: The models' clusters under CS-Clust, which chooses the best of each.
        settings: The run's settings.
    """
    places = np.flatnonzero(eligible)
    if settings.selection == "none" or not len(places):
        return places, 0
    errors = predictions - y[:, None]
    squares = np.einsum("ij,ij->j", errors, errors)
    if clusters is not None:
        ranked = places[squares[places].argsort(kind="stable")]
        _, best_of_each = np.unique(clusters[ranked], return_index=True)
        return np.sort(ranked[best_of_each]), len(places)
    spread = y - y.mean()
    good = places[squares[places] < (1 - settings.p_threshold) * (spread @ spread)]
    if settings.selection != "mi-thresh":
        return good, len(places)
    kept, pairs = _without_redundant(predictions[:, good], squares[good], settings.mi_threshold)
    return good[kept], len(places) + pairs


def _without_redundant(predictions: Reals, squares: Reals, threshold: float) -> tuple[Flags, int]:
    """Drop the worse of each pair that shares too much information, in order of arrival."""
    kept = np.ones(len(squares), bool)
    pairs = 0
    columns = predictions.T
    own = cache(lambda model: mutual_information(columns[model], columns[model]))
    for a, b in combinations(range(len(squares)), 2):
        if kept[a] and kept[b]:
            pairs += 1
            # The ratio is taken both ways round, so the smaller denominator decides.
            if mutual_information(columns[a], columns[b]) > threshold * min(own(a), own(b)):
                kept[b if squares[b] >= squares[a] else a] = False
    return kept, pairs
