"""The selection rules: which of the models on offer join the local one in the meta-learner."""

from itertools import combinations

import numpy as np

from jwerm.arrays import Flags, Integers, Reals
from jwerm.transfer.settings import Settings

NEIGHBOURS = 3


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
    kept, pairs = _uninformative_of_each_other(predictions[:, good], squares[good], settings)
    return good[kept], len(places) + pairs


def _uninformative_of_each_other(
    predictions: Reals, squares: Reals, settings: Settings
) -> tuple[Flags, int]:
    """Of each pair that shares too much information, drop the worse; in order of arrival."""
    kept, pairs = np.ones(len(squares), bool), 0
    own: dict[int, float] = {}
    for a, b in combinations(range(len(squares)), 2):
        if kept[a] and kept[b] and len(predictions) > NEIGHBOURS:
            for model in {a, b} - own.keys():
                own[model] = _information(predictions[:, model], predictions[:, model], settings)
            # The ratio is taken both ways round, so the smaller denominator decides.
            shared, pairs = _information(predictions[:, a], predictions[:, b], settings), pairs + 1
            if shared > settings.mi_threshold * min(own[a], own[b]):
                kept[b if squares[b] >= squares[a] else a] = False
    return kept, pairs


def _information(a: Reals, b: Reals, settings: Settings) -> float:
    from sklearn.feature_selection import mutual_info_regression

    # It breaks ties with noise in proportion to the values' size, so an offset would drown them.
    a, b = a - a[0], b - b[0]
    found = mutual_info_regression(
        a[:, None], b, n_neighbors=NEIGHBOURS, random_state=settings.seed
    )
    return float(found[0])
