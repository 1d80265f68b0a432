"""The experts' shares: those that would have had the least error from earlier origins.

The whole panel settles the shares of each group of steps. Each series then departs from them as far
as its own errors justify.
"""

from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals, ratio
from jwerm.horizons.plan import Plan

FADING = 0.85
"""The share of the errors' weight that is kept at each refit."""
PRIOR_HORIZONS = 4
"""A prior counts as the errors of so many horizons of origins,"""
PULLS = 0.02, 0.05
"""and always as this share of the least error, for the panel and for a series."""
LARGE_ERROR, VAST_ERROR = 0.5, 10
"""In usual moves. An error above the first counts by its size, and one above the second no more."""
_PASSES = 3


def products(
    errors: Float[np.ndarray, "experts+1 series cells"],
    waits: Int[np.ndarray, " cells"],
    groups: Int[np.ndarray, " cells"],
    by_group: Float[np.ndarray, "refits groups experts+1 experts+1"],
) -> Float[np.ndarray, "refits series experts+1 experts+1"]:
    """Add the products of weighted errors to those of the groups, and give each series' own.

    The last row holds the root of each cell's weight, so the last product counts the errors.
    """
    keys = waits * by_group.shape[1] + groups
    order = keys.argsort(kind="stable")
    cells, keys = errors.T[order], keys[order]
    for start, stop in pairwise([*np.flatnonzero(np.diff(keys, prepend=-1)), len(keys)]):
        alike = cells[start:stop].reshape(-1, len(errors))
        by_group[divmod(keys[start], by_group.shape[1])] += alike.T @ alike
    edges = waits[order].searchsorted(np.arange(len(by_group) + 1))
    parts = (cells[start:stop].swapaxes(0, 1) for start, stop in pairwise(edges))
    return np.stack([part.mT @ part for part in parts])


def of_panel(plan: Plan, sums: Reals, prior: Reals) -> Float[np.ndarray, "groups experts"]:
    worth = PRIOR_HORIZONS * plan.horizon * np.bincount(plan.step_groups)
    return _on_simplex(sums, prior, worth, PULLS[0])


def of_series(
    plan: Plan, sums: Reals, panel: Float[np.ndarray, "groups experts"]
) -> Float[np.ndarray, "series horizon experts"]:
    usual = panel[plan.step_groups].mean(axis=0)
    own = _on_simplex(sums, usual, PRIOR_HORIZONS * plan.horizon**2, PULLS[1])
    shares = own[:, None] * (panel + PULLS[0]) / (usual + PULLS[0])
    return (shares / shares.sum(axis=2, keepdims=True))[:, plan.step_groups]


def _on_simplex(
    sums: Float[np.ndarray, "cases experts+1 experts+1"],
    prior: Reals,
    worth: Reals | int,
    pull: float,
) -> Float[np.ndarray, "cases experts"]:
    """Solve under a sum of 1, leave out the experts whose shares are negative, and solve again."""
    errors, count, identity = sums[:, :-1, :-1], sums[:, -1, -1], np.eye(len(prior))
    squares = np.einsum("ckk->ck", errors)
    least = np.maximum(squares.min(axis=1), 1e-12 * squares.max(axis=1))
    ridge = (pull + worth / (count + 1e-3))[:, None]
    matrix = errors * ratio(1, least)[:, None, None] * (1 + 1e-9 * identity)
    matrix += ridge[..., None] * identity
    is_in = np.ones(squares.shape, bool)
    for _ in range(_PASSES):
        among = np.where(is_in[:, None] & is_in[..., None], matrix, identity)
        pulled, free = np.linalg.solve(among, np.stack([ridge * prior * is_in, is_in], axis=2)).T
        shares = (pulled + free * (1 - pulled.sum(axis=0)) / free.sum(axis=0)).T
        is_in &= shares > 0
    return shares * is_in / (shares * is_in).sum(axis=1, keepdims=True)
