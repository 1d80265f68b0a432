"""Replicates of a process with their truth, and the errors of fits on them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from jwerm.api.fit import fit
from jwerm.common import checks
from jwerm.common.arrays import Reals
from jwerm.errors import FitWarning, InputError
from jwerm.simulate.laws import Law
from jwerm.simulate.shapes import Shapes
from jwerm.weights import Weights, require_weights

POINTS = 1024
_CELLS_AT_ONCE = 1 << 22


class Errors(NamedTuple):
    """Squared L2 distances under the next row's inputs, each (replicates, G). NaN for no fit.

    The excess is not the sum of the other two, but it is at most twice that sum.

    Attributes:
        excess: From the fit to the next row's truth: the excess risk under the squared loss.
        learning: From the fit to the weighted target.
        drift: From the weighted target to the next row's truth.
    """

    excess: Reals
    learning: Reals
    drift: Reals


@dataclass(frozen=True, repr=False, eq=False)
class Sample:
    """R replicates of n rows. Row n, which was not drawn, is the one to be predicted.

    Attributes:
        X: (R, n, d).
        y: (R, n).
        truth: (R, n), the mean of each target given its features.
        noise: (n + 1,), the standard deviation around it.
        coefficients: (R, n + 1, 1 + d) for a linear truth, intercept first. For a smooth one, the
            factors of its two sums of waves.
    """

    X: Reals
    y: Reals
    truth: Reals
    noise: Reals
    coefficients: Reals
    _shapes: Sequence[Shapes]
    _law: Law
    _seed: int

    @property
    def panel(self) -> dict[str, Any]:
        """``X``, ``y`` and ``series`` of one long table, for ``jwerm.backtest(**sample.panel)``."""
        return {"y": self.y.ravel()} | _long(self.X)

    def points(self, count: int = POINTS) -> Reals:
        """(count, d): quasi-random points from the next row's inputs, the same at every call."""
        count, features = checks.count("count", count, "1 or more points"), self.X.shape[2]
        if not features:
            return np.empty((count, 0))
        cube = qmc.Sobol(features, bits=52, rng=self._seed).random_base2((count - 1).bit_length())
        return self._law.from_normal(special.ndtri(cube[:count] + 2.0**-53), -1)

    def target(self, X: Any, row: int | None = None) -> Reals:
        """(R, m): the truth at m points, of one row or by default of the next."""
        rows = self.y.shape[1]
        row = rows if row is None else checks.integer("row", row, 0, rows)
        return np.einsum("rmk,rk->rm", self._values(self._read(X)), self.coefficients[:, row])

    def weighted_target(self, X: Any, weights: Weights) -> Reals:
        """(R, m, G): h*_w, the function that minimises each scheme's weighted expected loss.

        At a point it averages the rows' truths by weight times density. It is NaN where signed
        weights leave those no positive sum, for then there is no minimum.
        """
        X, matrix = self._read(X), require_weights(weights).matrix(self.y.shape[1])
        values, past = self._values(X), self.coefficients[:, :-1]
        if not self._law.moves:
            return values @ (matrix @ past).swapaxes(1, 2)
        by_row = np.ascontiguousarray(past.swapaxes(0, 1))
        found = np.full((*values.shape[:2], len(matrix)), np.nan)
        for scheme in np.flatnonzero(~np.isnan(matrix[:, 0])):
            rows = np.flatnonzero(matrix[scheme])
            weight, truths = matrix[scheme, rows], by_row[rows]
            for start in range(0, len(X), size := max(_CELLS_AT_ONCE // len(rows), 1)):
                at = slice(start, start + size)
                logs = self._law.log_density(X[at], rows) + np.log(np.abs(weight))
                share = special.softmax(logs, axis=1) * np.sign(weight)
                total = share.sum(axis=1)
                sums = np.einsum("rmk,mrk->rm", values[:, at], np.tensordot(share, truths, 1))
                found[:, at, scheme] = sums / np.where(total > 0, total, np.nan)
        return found

    def errors(
        self,
        weights: Weights,
        model: Any = None,
        *,
        points: int = POINTS,
        seed: Any = 0,
        engine: str = "auto",
        progress: bool = True,
    ) -> Errors:
        """Fit all replicates under all schemes in one call of ``fit``, and split the errors.

        The loss is the squared one, and the arguments are those of ``fit``.

        Args:
            points: How many of ``points()`` the distances are averaged over.
        """
        X, options = self.points(points), {"seed": seed, "engine": engine, "progress": progress}
        fitted = fit(**self.panel, weights=weights, model=model, **options)
        predictions = fitted.predict(**_long(np.broadcast_to(X, (len(self.y), *X.shape))))
        return self.split(predictions.reshape(len(self.y), len(X), -1), weights)

    def split(self, predictions: Any, weights: Weights) -> Errors:
        """The errors of fits of your own.

        Args:
            predictions: (R, m, G), at ``points(m)``. With several fits a scheme, weights vary
                slowest.
        """
        predictions = checks.numbers("predictions", predictions, np.isreal, "an array of numbers")
        shape, schemes = predictions.shape, len(require_weights(weights))
        if len(shape) != 3 or shape[0] != len(self.y) or shape[2] % schemes or not all(shape):
            raise InputError(
                f"predictions has shape {shape}; give ({len(self.y)}, m, {schemes}): each "
                "replicate's predictions at points(m), under each scheme."
            )
        X = self.points(shape[1])
        truth = self.target(X)[:, :, None]
        best = self.weighted_target(X, weights).repeat(shape[2] // schemes, axis=2)
        if lacking := np.isnan(best[0]).any(axis=1).sum():
            warnings.warn(
                f"Signed weights leave no weighted target at {lacking:,} of {len(X):,} points, "
                "where their mixture of the rows' laws is negative; learning and drift are NaN.",
                FitWarning,
                stacklevel=2,
            )
        pairs = (predictions, truth), (predictions, best), (best, truth)
        return Errors._make(np.square(a - b).mean(axis=1) for a, b in pairs)

    def _values(self, X: Reals) -> Reals:
        return np.stack([shapes(X) for shapes in self._shapes])

    def _read(self, X: Any) -> Reals:
        if not self.X.shape[2]:
            return np.empty((len(X) if np.ndim(X) else 1, 0))
        X, features = checks.numbers("X", X, np.isfinite, "finite points"), self.X.shape[2]
        X = X[:, None] if X.ndim == 1 and features == 1 else X
        if X.ndim != 2 or X.shape[1] != features:
            raise InputError(f"X has shape {X.shape}; give (m, {features}), one point a row.")
        return X

    def __repr__(self) -> str:
        return "Sample(replicates={:,}, rows={:,}, features={})".format(*self.X.shape)


def _long(X: Reals) -> dict[str, Any]:
    replicates, rows, features = X.shape
    return {
        "X": X.reshape(-1, features) if features else None,
        "series": np.arange(replicates).repeat(rows),
    }
