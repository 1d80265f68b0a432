"""Decides which of the proposed jumps are abrupt changes, and which coefficients they name."""

import numpy as np
from jaxtyping import Bool, Float

from jwerm.evaluation.changes.drift import Evidence, weigh
from jwerm.evaluation.changes.history import History
from jwerm.evaluation.changes.paths import Paths
from jwerm.evaluation.changes.regression import Jumps


class Judge:
    """Decides on the proposed cuts one by one, and keeps in the fit those that it has accepted.

    Args:
        column_price: The statistic that a coefficient needs to be named at an accepted cut.
        date_price: The statistic that one of them needs for the cut to be accepted.

    Attributes:
        accepted: The columns that have been found to jump at each cut.
    """

    def __init__(
        self, history: History, jumps: Jumps, paths: Paths, column_price: float, date_price: float
    ) -> None:
        self._history, self._proposed, self._paths = history, jumps.is_free, paths
        self._column_price, self._date_price = column_price, date_price
        self._dates = jumps.cuts / history.steps
        self.accepted = np.zeros_like(jumps.is_free)

    def confirmed(self, order: list[int]) -> dict[int, dict[int, Evidence]]:
        """Give the evidence for each column that jumps, at each cut.

        At first the other proposals are taken out of a path, for real ones would mask its jump.
        False ones could feign a jump, so those that pass are judged again without the rest.
        """
        while True:
            found = {cut: self._abrupt(cut) for cut in order}
            if (self.accepted == self._proposed).all():
                return found
            self._proposed = self.accepted.copy()

    def _abrupt(self, cut: int) -> dict[int, Evidence]:
        """Drop a cut's weakest columns until all of the rest jump, and give their evidence."""
        is_named = self._proposed[cut].copy()
        while (named := np.flatnonzero(is_named)).size:
            evidence = self._weigh(cut, is_named, np.eye(len(is_named))[named])
            statistics = np.array([own.statistic for own in evidence])
            weak = np.count_nonzero(statistics <= self._column_price)
            if not weak and statistics.max() > self._date_price:
                self.accepted[cut] = is_named
                found = dict(zip(named.tolist(), evidence, strict=True))
                if 0 in found and len(found) > 1 and not self._moves_intercept(cut):
                    del found[0]
                return found
            is_named[named[statistics.argsort()[: max(weak // 2, 1)]]] = False
        self.accepted[cut] = False
        return {}

    def _moves_intercept(self, cut: int) -> bool:
        """Whether the level moved by more than new slopes on uncentred features account for."""
        contrast = -self._history.centre / self._history.spread
        contrast[0] = 1
        (evidence,) = self._weigh(cut, self.accepted[cut], contrast[None])
        return evidence.statistic > self._column_price

    def _weigh(
        self,
        cut: int,
        is_named: Bool[np.ndarray, " columns"],
        contrasts: Float[np.ndarray, "paths columns"],
    ) -> list[Evidence]:
        """Take the other columns' jumps out of the paths, and any of their own that are real."""
        is_free = self.accepted | (self._proposed & ~is_named)
        is_free[cut] = is_named
        others = np.arange(len(self._dates)) != cut
        prices = np.where(self.accepted.any(axis=1), 0, self._date_price)[others]
        paths = self._paths.at_cut(cut, is_free, contrasts)
        return [weigh(path, self._dates[cut], self._dates[others], prices) for path in paths]
