"""Proposes jumps by binary segmentation, as if nothing drifted."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common.arrays import Integers, Reals
from jwerm.evaluation.changes.history import History, fewest_rows
from jwerm.evaluation.changes.regression import Jumps, grams, ridge, tail_sums

MOST_CUTS = 16
_TRIED_CUTS = 24
_LEAST_VARIANCE = 1e-10


class _Chow(NamedTuple):
    """The score and the information of a jump in every coefficient, at each of some cuts.

    They are in units of the variance that the jump leaves. ``base`` is the fit with no jump.
    """

    score: Float[np.ndarray, "cuts columns"]
    information: Float[np.ndarray, "cuts columns columns"]
    jump: Float[np.ndarray, "cuts columns"]
    base: Float[np.ndarray, "cuts columns"]

    @property
    def alone(self) -> Float[np.ndarray, "cuts columns"]:
        """The Wald statistic of a jump in each coefficient by itself."""
        return self.score**2 / np.einsum("kjj->kj", self.information)


def propose(history: History, rows: Reals, price: float) -> Jumps:
    """Cut the segment that gains most, again and again, and then say what jumps at each cut.

    Args:
        rows: The whitened columns and residuals of a fit with no jumps.
        price: The Wald statistic that a jump in one coefficient must exceed.
    """
    edges = [0, history.steps]
    best = {0: _best_cut(history, rows, 0, history.steps)}
    while len(edges) - 2 < MOST_CUTS:
        start = max(best, key=best.__getitem__)
        gain, cut = best[start]
        if gain <= price:
            break
        place = edges.index(start) + 1
        edges.insert(place, cut)
        for begin, end in pairwise(edges[place - 1 : place + 2]):
            best[begin] = _best_cut(history, rows, begin, end)

    named: list[np.ndarray] = []
    while len(named) < len(edges) - 2:
        around = history.starts[edges[len(named) : len(named) + 3]]
        if (is_free := _jumping(_chow(rows, around), price)).any():
            named.append(is_free)
        else:  # The cut before it gains rows, so it is judged again.
            del edges[len(named) + 1], named[-1:]
    is_free = np.array(named, bool).reshape(-1, history.x.shape[1])
    return Jumps(np.array(edges[1:-1], np.int64), is_free)


def _best_cut(history: History, rows: Reals, start: int, stop: int) -> tuple[float, int]:
    """Try a grid of cuts, which is finer near the ends, and then date the best to the step."""
    shortest, columns, starts = history.shortest, history.x.shape[1], history.starts
    length = stop - start
    if length < 2 * shortest or starts[stop] - starts[start] < fewest_rows(columns):
        return 0.0, start
    odds = np.linspace(-1, 1, _TRIED_CUTS) * np.log(length / shortest - 1)
    cuts = np.unique(start + np.rint(length / (1 + np.exp(odds))).astype(np.int64))
    chow = _chow(rows, starts[np.concatenate([[start], cuts, [stop]])])
    alone = chow.alone
    together = np.einsum("kj,kj->k", chow.score, chow.jump) - 2 * columns
    gains = np.maximum(alone.max(axis=1), together)
    at = int(gains.argmax())

    own = rows[starts[start] : starts[stop]]
    shift, residuals = own[:, :-1] @ chow.jump[at], own[:, -1] - own[:, :-1] @ chow.base[at]
    if together[at] < gains[at]:
        shift = own[:, alone[at].argmax()] * chow.jump[at, alone[at].argmax()]
        after = slice(starts[cuts[at]] - starts[start], None)
        residuals[after] += shift[after] - own[after, :-1] @ chow.jump[at]
    saved = tail_sums(shift * (2 * residuals - shift))
    allowed = np.arange(start + shortest, stop - shortest + 1)
    return float(gains[at]), int(allowed[saved[starts[allowed] - starts[start]].argmax()])


def _chow(rows: Reals, edges: Integers) -> _Chow:
    """Test a jump at each inner edge, on the rows between the outer ones."""
    tails = tail_sums(grams(rows, edges))
    whole, after = tails[0, :-1, :-1], tails[1:, :-1, :-1]
    penalty = ridge(whole)
    shares = np.linalg.solve(whole + penalty, tails[:, :-1])
    fit = shares[0, :, -1]
    score = tails[1:, :-1, -1] - after @ fit
    information = after - after @ shares[1:, :, :-1] + penalty
    jump = np.linalg.solve(information, score[..., None])[..., 0]
    base = fit - np.einsum("kij,kj->ki", shares[1:, :, :-1], jump)

    left = tails[0, -1, -1] - tails[0, -1, :-1] @ fit - np.einsum("kj,kj->k", score, jump)
    variance = np.maximum(left / max(edges[-1] - edges[0] - 2 * len(whole), 1), _LEAST_VARIANCE)
    return _Chow(score / variance[:, None], information / variance[:, None, None], jump, base)


def _jumping(chow: _Chow, price: float) -> Bool[np.ndarray, " columns"]:
    """Choose the columns by backward elimination, unless a single one does better."""
    score, alone = chow.score[0], chow.alone[0]
    covariance, is_free = np.linalg.inv(chow.information[0]), np.ones(len(score), bool)
    while is_free.any():
        kept = np.flatnonzero(is_free)
        wald = (covariance[kept] @ score) ** 2 / covariance[kept, kept]
        if wald.min() > price:
            break
        weakest = kept[wald.argmin()]
        is_free[weakest] = False
        own = covariance[weakest]
        covariance = covariance - np.outer(own, own / own[weakest])
    if score @ covariance @ score - price * is_free.sum() < alone.max() - price:
        return np.arange(len(score)) == alone.argmax()
    return is_free
