"""Self-tuning spectral clustering, after Zelnik-Manor and Perona (2004)."""

from functools import cache
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.linalg import qr
from threadpoolctl import ThreadpoolController

from jwerm.common import checks
from jwerm.common.arrays import Reals, is_traced
from jwerm.errors import InputError
from jwerm.transfer.distances import pairwise

_Affinities: TypeAlias = Float[np.ndarray, "models models"]
_Labels: TypeAlias = Int[np.ndarray, " models"]

_SELF = 1e-4
"""A model's affinity to itself, as a share of the largest: with far less to all, it is alone."""
_ALLOWANCE = 0.04
"""How far above its least, 1, a cluster's mean term of J may be. Set on simulated normal blobs."""
_INNER_ALLOWANCE = 0.012
"""The same for the parts of a cluster that is split again."""
_FEW_MODELS = 40
"""With fewer models than this, the allowance shrinks in proportion."""
_FEWEST_MEMBERS = 3
"""A cluster that stands by itself has at least so many members."""
_MOST_OUTSIDE = 0.05
"""Such a cluster has at most this share of its affinity outside, times its own spectral gap."""
_CLEAR = 0.002
"""Eigenvalues within about this of 1 all mean a cluster that is quite apart."""
_TIE = 1e-7
"""Eigenvalues this close do not say which eigenvectors come first."""


def cluster(affinity: ArrayLike, most: int = 10) -> Int[np.ndarray, " models"]:
    """Group the models, and find how many groups there are.

    For each count c, the top c eigenvectors of the normalised affinity are rotated into ``Y`` so as
    to minimise ``J = sum_ij Y_ij ** 2 / max_l Y_il ** 2``, and a model joins the column where its
    ``Y ** 2`` is largest. A count stands if every cluster's share of J is near its least. Of those,
    the one with the clearest step in the eigenvalues wins. With none, only clusters that hold
    together on their own are kept and the rest share a label, so there may be just one. Each
    cluster found is then tried once more on its own, under a stricter test.

    Args:
        affinity: A symmetric matrix over the models, with no negative entry. Its diagonal is
            ignored.
        most: The most clusters to return. If more than this are quite apart, the smallest share
            one label.

    Returns:
        Each model's cluster, numbered from 0 in order of first appearance. The partition does not
        depend on the order of the models.

    Example:
        >>> kinds = np.array([5, 7, 5, 7, 7])
        >>> cluster(1.0 * (kinds[:, None] == kinds)).tolist()
        [0, 1, 0, 1, 1]
    """
    if is_traced(affinity):
        raise InputError(
            "affinity is traced, but clusters are found by a search on the host; return the "
            "affinity from the traced function, and cluster that."
        )
    most = checks.count("most", most, "a whole number of clusters, 1 or more")
    links = pairwise("affinity", affinity)
    with _blas().limit(limits=1):
        labels = _split(links, most, _ALLOWANCE)
        if labels.any():
            # A large cluster's inner eigenvalues can hide the steps between small clusters.
            finer = np.zeros_like(labels)
            for label in np.unique(labels):
                members = np.flatnonzero(labels == label)
                finer[members] = _split(links[np.ix_(members, members)], most, _INNER_ALLOWANCE)
            finer += labels * (finer.max() + 1)
            labels = finer if len(np.unique(finer)) <= most else labels
    _, first, labels = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[labels]


@cache
def _blas() -> ThreadpoolController:
    """Find the thread pools of BLAS, whose threads only wait for each other on small matrices."""
    return ThreadpoolController().select(user_api="blas")


def _split(links: _Affinities, most: int, allowance: float) -> _Labels:
    size = len(links)
    one_cluster = np.zeros(size, dtype=np.int64)
    if min(size, most) <= 1:
        return one_cluster
    links = links / (links.max() or 1)
    np.fill_diagonal(links, _SELF)
    roots = np.sqrt(links.sum(axis=1))
    values, vectors = np.linalg.eigh(links / roots / roots[:, None])
    tried = []
    for count in _counts(np.append(values[::-1], -1), most):
        labels, excess = _align(vectors[:, -count:])
        # Each further column adds its noise to J, and a few models often fall apart by chance.
        if excess <= allowance * (count - 1) ** 0.5 * min(size / _FEW_MODELS, 1):
            return _capped(labels, roots, most)
        if count <= most:
            tried.append(labels)
    if tried and allowance == _ALLOWANCE:
        return max((_cohesive(links, labels) for labels in tried), key=np.count_nonzero)
    return one_cluster


def _cohesive(links: _Affinities, labels: _Labels) -> _Labels:
    """Keep the clusters that hold together far better than they join the rest; 0 for the others.

    Real models are often a few tight groups among many strays, which no one count fits cleanly.
    """
    found = np.zeros_like(labels)
    for label in np.flatnonzero(np.bincount(labels) >= _FEWEST_MEMBERS):
        members = np.flatnonzero(labels == label)
        inner = links[np.ix_(members, members)]
        if (outside := 1 - inner.sum() / links[members].sum()) <= _MOST_OUTSIDE:
            roots = np.sqrt(inner.sum(axis=1))
            gap = 1 - np.linalg.eigvalsh(inner / roots / roots[:, None])[-2]
            if outside <= _MOST_OUTSIDE * gap:
                found[members] = label + 1
    return found


def _counts(values: Reals, most: int) -> list[int]:
    """List the counts worth trying, the clearest first. Only the last may exceed ``most``."""
    counts = np.arange(2, len(values))
    last, after = values[1:-1], values[2:]
    step = (1 - after + _CLEAR) / (1 - last + _CLEAR)
    is_distinct = (last > 0) & (last - after > _TIE)
    ranked = counts[is_distinct][np.argsort(-step[is_distinct], kind="stable")]
    allowed = ranked[ranked <= most].tolist()
    too_many = ranked[ranked > most].tolist()
    return [*allowed, too_many[0]] if too_many else allowed


def _align(vectors: Float[np.ndarray, "models clusters"]) -> tuple[_Labels, float]:
    """Find the labels at the least J, and the mean of J's terms in the worst cluster, less 1.

    Pivoting picks one model of each cluster whatever their order, and the rotation starts with an
    axis on each. J is stationary where the rotation is the polar factor of its negative gradient,
    so that is iterated for as long as J falls.
    """
    size, count = vectors.shape
    rows = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    _, pivots = qr(vectors.T, mode="r", pivoting=True, check_finite=False)
    descent = rows[pivots[:count]].T
    everyone = np.arange(size)
    labels = np.zeros(size, dtype=np.int64)
    terms = np.full(size, np.inf)
    for _ in range(30):
        left, _, right = np.linalg.svd(descent)
        turned = rows @ (left @ right)
        nearest = np.abs(turned).argmax(axis=1)
        along = turned[everyone, nearest]
        if (along**-2).sum() > terms.sum() - 1e-4:
            break
        labels, terms = nearest, along**-2
        turned[:] = 0
        turned[everyone, labels] = terms / along
        descent = rows.T @ turned
    members = np.bincount(labels, minlength=count)
    if not members.all():
        return labels, np.inf
    return labels, (np.bincount(labels, terms) / members).max() - 1


def _capped(labels: _Labels, roots: Reals, most: int) -> _Labels:
    """Merge the lightest clusters until ``most`` remain. Clusters that tie share their fate."""
    weights = np.bincount(labels, roots)
    if len(weights) <= most:
        return labels
    kept = weights > np.sort(weights)[-most] * (1 + _TIE)
    return np.where(kept[labels], labels + 1, 0)
