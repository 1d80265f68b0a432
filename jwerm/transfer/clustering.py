"""Self-tuning spectral clustering, after Zelnik-Manor and Perona (2004)."""

from typing import Any

import numpy as np
from scipy.linalg import qr

from jwerm import checks
from jwerm.arrays import Integers, Reals
from jwerm.transfer.affinity import pairwise

_SELF = 1e-4
"""A model's affinity to itself, as a share of the largest: with far less to all, it is alone."""
_BLUR = 0.06
"""The most that a cluster's members may add to J on average, beyond the least possible, 1."""
_CLEAR = 0.002
_STEP = 3.0
_TIE = 1e-7
"""Eigenvalues this close do not say which eigenvectors come first."""


def cluster(affinity: Any, most: int = 10) -> Integers:
    """Group the models, and find how many groups there are.

    For each count c, the top c eigenvectors of the normalised affinity are rotated into ``Y`` so as
    to minimise ``J = sum_ij Y_ij ** 2 / max_l Y_il ** 2``, and a model joins the column where its
    ``Y ** 2`` is largest. A count stands if every cluster's share of J is near its least. Of those,
    the one with the clearest step in the eigenvalues wins; with none, there is one cluster.

    Args:
        affinity: Symmetric and not negative, shape (M, M). The diagonal is ignored.
        most: The most clusters to return. If more than this are quite apart, the smallest share
            one label.

    Returns:
        Shape (M,), numbered from 0 in order of first appearance. The partition does not depend on
        the order of the models.

    Example:
        >>> kinds = np.array([5, 7, 5, 7, 7])
        >>> cluster(1.0 * (kinds[:, None] == kinds)).tolist()
        [0, 1, 0, 1, 1]
    """
    most = checks.count("most", most, "a whole number of clusters, 1 or more")
    links = pairwise("affinity", affinity)
    labels = np.zeros(len(links), dtype=np.int64)
    if min(len(links), most) < 2:
        return labels
    links /= links.max() or 1
    np.fill_diagonal(links, _SELF)
    roots = np.sqrt(links.sum(axis=1))
    values, vectors = np.linalg.eigh(links / roots / roots[:, None])
    values, vectors = np.append(values[::-1], -1), vectors[:, ::-1]
    for count in _counts(values, most):
        found, blur = _align(vectors[:, :count])
        if blur <= _BLUR:
            labels = _capped(found, roots, most)
            break
    _, first, labels = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[labels]


def _counts(values: Reals, most: int) -> list[int]:
    """The counts worth trying, the clearest first. At most one exceeds ``most``, and comes last."""
    counts = np.arange(2, len(values))
    last, after = values[1:-1], values[2:]
    step = (1 - after + _CLEAR) / (1 - last + _CLEAR)
    order = np.argsort(-step, kind="stable")
    counts = counts[order][((last > 0) & (last - after > _TIE))[order]]
    return counts[counts <= most].tolist() + counts[counts > most][:1].tolist()


def _align(vectors: Reals) -> tuple[Integers, float]:
    """The labels at the least J, and the mean of J's terms in the worst cluster, less 1.

    Pivoting picks one model of each cluster whatever their order, and the rotation starts with an
    axis on each. J is stationary where the rotation is the polar factor of its negative gradient,
    so that is iterated for as long as J falls.
    """
    size, count = vectors.shape
    rows = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    pull = rows[qr(vectors.T, mode="r", pivoting=True, check_finite=False)[1][:count]].T
    everyone = np.arange(size)
    labels, terms = np.zeros(size, dtype=np.int64), np.full(size, np.inf)
    for _ in range(30):
        left, _, right = np.linalg.svd(pull)
        turned = rows @ (left @ right)
        nearest = np.abs(turned).argmax(axis=1)
        along = turned[everyone, nearest]
        if (along**-2).sum() > terms.sum() - 1e-4:
            break
        labels, terms = nearest, along**-2
        turned[:] = 0
        turned[everyone, labels] = terms / along
        pull = rows.T @ turned
    members = np.bincount(labels, minlength=count)
    return labels, (np.bincount(labels, terms) / members).max() - 1 if members.all() else np.inf


def _capped(labels: Integers, roots: Reals, most: int) -> Integers:
    """Merge the lightest clusters until ``most`` remain. Clusters that tie share their fate."""
    weights = np.bincount(labels, roots)
    if len(weights) <= most:
        return labels
    kept = weights > np.sort(weights)[-most] * (1 + _TIE)
    return np.where(kept[labels], labels, -1)
