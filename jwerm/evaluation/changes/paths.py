"""Sums the whitened rows in bins of time, and reads a coefficient's path from those sums."""

import numpy as np
from jaxtyping import Bool, Float

from jwerm.evaluation.changes.drift import Path
from jwerm.evaluation.changes.history import History
from jwerm.evaluation.changes.regression import JumpFit, Jumps, grams, ridge, solve

BINS = 256


class Paths:
    """The cross products of a fit's rows in even bins, which are also split at its cuts."""

    def __init__(self, history: History, jumps: Jumps, fit: JumpFit) -> None:
        even = np.linspace(0, history.steps, min(BINS, history.steps) + 1).astype(np.int64)
        edges, segments = np.union1d(even, jumps.cuts), jumps.edges(history)
        self._is_independent, self._first = history.is_independent, fit.coefficients[0]
        self._time = (edges[1:] + edges[:-1]) / (2 * history.steps)
        self._segment = jumps.cuts.searchsorted(edges[:-1], side="right")
        self._bins = grams(fit.rows_with_jumps(history.starts[segments]), history.starts[edges])
        self._segments = np.add.reduceat(self._bins, edges.searchsorted(segments[:-1]))
        self._sandwich = grams(fit.rows[:, :-1] * fit.rows[:, -1:], history.starts[segments])

    def coefficients(
        self, is_free: Bool[np.ndarray, "cuts columns"]
    ) -> Float[np.ndarray, "cuts+1 columns"]:
        """Fit again, with only some of the jumps."""
        return self._first + solve(self._segments, np.vstack([self._is_independent, is_free]))

    def at_cut(
        self,
        cut: int,
        is_free: Bool[np.ndarray, "cuts columns"],
        contrasts: Float[np.ndarray, "paths columns"],
    ) -> list[Path]:
        """Fit the jumps that are free, and give the paths of some contrasts of those at one cut.

        Each path still holds its own jump. In every segment, the other columns that jump at the
        cut are regressed out of its feature, so that their jumps, real or not, cannot show in it.
        """
        moved = self.coefficients(is_free) - self._first
        fitted = np.einsum("bij,bj->bi", self._bins[:, :-1, :-1], moved[self._segment])
        named = np.flatnonzero(is_free[cut])
        scores, jump = (self._bins[:, :-1, -1] - fitted)[:, named], moved[cut + 1] - moved[cut]
        bins, segments, sandwich = (
            products[:, named[:, None], named]
            for products in (self._bins, self._segments, self._sandwich)
        )
        covariances, paths = np.linalg.inv(segments + ridge(segments.sum(axis=0))), []
        for contrast in contrasts[:, named]:
            features = covariances @ contrast
            features /= (features @ contrast)[:, None]
            feature = features[self._segment]
            information = np.einsum("bi,bij,bj->b", feature, bins, feature)
            score = np.einsum("bi,bi->b", feature, scores)
            score += information * (contrast @ jump[named]) * (self._segment > cut)
            white = np.einsum("si,sij,sj->", features, sandwich, features)
            variance = white / information.sum() if white > information.sum() > 0 else 1.0
            paths.append(Path(self._time, score, information, variance))
        return paths
