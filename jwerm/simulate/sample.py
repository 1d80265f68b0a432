"""Replicates of a process with their truth, and the errors of fits on them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special
from scipy.stats import qmc

from jwerm.api.fit import fit
from jwerm.common import checks
from jwerm.errors import FitWarning, InputError
from jwerm.models.model import Model
from jwerm.simulate.laws import Law, Points
from jwerm.simulate.shapes import Shapes
from jwerm.weights import Weights, require_weights

POINTS = 1024
_CELLS_AT_ONCE = 1 << 22


class Errors(NamedTuple):
    """Squared L2 distances under the next row's inputs. They are NaN where there is no fit.

    The excess is not the sum of the other two, but it is at most twice that sum.

    Attributes:
        excess: The distance from the fit to the next row's truth, which is the excess risk under
            the squared loss.
        learning: The distance from the fit to the weighted target.
        drift: The distance from the weighted target to the next row's truth.
    """

    excess: Float[np.ndarray, "replicates fits"]
    learning: Float[np.ndarray, "replicates fits"]
    drift: Float[np.ndarray, "replicates fits"]


class Panel(TypedDict):
    """All the replicates in one table, with one series for each."""

    y: Float[np.ndarray, " rows"]
    X: Float[np.ndarray, "rows features"] | None
    series: Int[np.ndarray, " rows"]


@dataclass(frozen=True, repr=False, eq=False)
class Sample:
    """Replicates of a process, with their truth. The row after the last is to be predicted.

    Attributes:
        X: The features.
        y: The targets.
        truth: The mean of each target given its features.
        noise: The standard deviation around that mean, at each row and at the next.
        coefficients: The truth's coefficients at each row and at the next. A linear truth has its
            intercept and then its slopes, and a smooth one the factors of its two sums of waves.
    """

    X: Float[np.ndarray, "replicates rows features"]
    y: Float[np.ndarray, "replicates rows"]
    truth: Float[np.ndarray, "replicates rows"]
    noise: Float[np.ndarray, " rows+1"]
    coefficients: Float[np.ndarray, "replicates rows+1 shapes"]
    _shapes: Sequence[Shapes]
    _law: Law
    _seed: int

    @property
    def panel(self) -> Panel:
        """``X``, ``y`` and ``series`` of one long table, for ``jwerm.backtest(**sample.panel)``."""
        X, series = _stacked(self.X)
        return Panel(y=self.y.ravel(), X=X, series=series)

    def points(self, count: int = POINTS) -> Float[np.ndarray, "points features"]:
        """Give quasi-random points from the next row's inputs, the same at every call.

        Args:
            count: The number of points.
        """
        count = checks.count("count", count, "1 or more points")
        features = self.X.shape[2]
        if not features:
            return np.empty((count, 0))
        cube = qmc.Sobol(features, bits=52, rng=self._seed).random_base2((count - 1).bit_length())
        return self._law.from_normal(special.ndtri(cube[:count] + 2.0**-53), -1)

    def target(
        self, X: ArrayLike, row: int | None = None
    ) -> Float[np.ndarray, "replicates points"]:
        """Evaluate one row's truth.

        Args:
            X: The points, of shape (points, features).
            row: The row, counted from 0. By default it is the row to be predicted.
        """
        rows = self.y.shape[1]
        row = rows if row is None else checks.integer("row", row, 0, rows)
        return np.einsum("rmk,rk->rm", self._values(self._read(X)), self.coefficients[:, row])

    def weighted_target(
        self, X: ArrayLike, weights: Weights
    ) -> Float[np.ndarray, "replicates points schemes"]:
        """Evaluate h*_w, the function that minimises each scheme's weighted expected loss.

        At a point it averages the rows' truths by weight times density. It is NaN where signed
        weights leave those no positive sum, for then there is no minimum.

        Args:
            X: The points, of shape (points, features).
            weights: The grid of schemes.
        """
        points = self._read(X)
        matrix = require_weights(weights).matrix(self.y.shape[1])
        values = self._values(points)
        past = self.coefficients[:, :-1]
        if not self._law.moves:
            return values @ (matrix @ past).swapaxes(1, 2)
        by_row = np.ascontiguousarray(past.swapaxes(0, 1))
        found = np.full((len(self.y), len(points), len(matrix)), np.nan)
        for scheme in np.flatnonzero(~np.isnan(matrix[:, 0])):
            rows = np.flatnonzero(matrix[scheme])
            weight = matrix[scheme, rows]
            truths = by_row[rows]
            size = max(_CELLS_AT_ONCE // len(rows), 1)
            for start in range(0, len(points), size):
                at = slice(start, start + size)
                logs = self._law.log_density(points[at], rows) + np.log(np.abs(weight))
                share = special.softmax(logs, axis=1) * np.sign(weight)
                total = share.sum(axis=1)
                sums = np.einsum("rmk,mrk->rm", values[:, at], np.tensordot(share, truths, 1))
                found[:, at, scheme] = sums / np.where(total > 0, total, np.nan)
        return found

    def errors(
        self,
        weights: Weights,
        model: Model | str | None = None,
        *,
        points: int = POINTS,
        seed: int | Sequence[int] = 0,
        engine: str = "auto",
        progress: bool = True,
    ) -> Errors:
        """Fit all replicates under all schemes in one call of ``fit``, and split the errors.

        The loss is the squared one.

        Args:
            weights: The grid of schemes.
            model: The model, as in `jwerm.fit`. By default it is ``Linear()``.
            points: How many of ``points()`` the distances are averaged over.
            seed: The model's seed, or a list of them, as in `jwerm.fit`.
            engine: ``"auto"``, ``"native"`` or ``"xla"``.
            progress: Whether a long fit shows a progress bar.
        """
        at = self.points(points)
        fitted = fit(
            **self.panel, weights=weights, model=model, seed=seed, engine=engine, progress=progress
        )
        X, series = _stacked(np.broadcast_to(at, (len(self.y), *at.shape)))
        predictions = fitted.predict(X=X, series=series)
        return self.split(predictions.reshape(len(self.y), len(at), -1), weights)

    def split(self, predictions: ArrayLike, weights: Weights) -> Errors:
        """Split the errors of fits of your own.

        Args:
            predictions: What the fits predict at ``points(m)``, of shape (replicates, m, fits).
                With several fits a scheme, the schemes vary slowest.
            weights: The grid of schemes under which they were fitted.
        """
        predicted = checks.numbers("predictions", predictions, np.isreal, "an array of numbers")
        shape = predicted.shape
        schemes = len(require_weights(weights))
        if len(shape) != 3 or shape[0] != len(self.y) or shape[2] % schemes or not all(shape):
            raise InputError(
                f"predictions has shape {shape}; give ({len(self.y)}, m, {schemes}): each "
                "replicate's predictions at points(m), under each scheme."
            )
        _, points, fits = shape
        X = self.points(points)
        truth = self.target(X)[:, :, None]
        best = self.weighted_target(X, weights).repeat(fits // schemes, axis=2)
        if lacking := np.isnan(best[0]).any(axis=1).sum():
            warnings.warn(
                f"Signed weights leave no weighted target at {lacking:,} of {len(X):,} points, "
                "where their mixture of the rows' laws is negative; learning and drift are NaN.",
                FitWarning,
                stacklevel=2,
            )
        return Errors(
            excess=np.square(predicted - truth).mean(axis=1),
            learning=np.square(predicted - best).mean(axis=1),
            drift=np.square(best - truth).mean(axis=1),
        )

    def _values(self, X: Points) -> Float[np.ndarray, "replicates points shapes"]:
        return np.stack([shapes(X) for shapes in self._shapes])

    def _read(self, X: ArrayLike) -> Points:
        features = self.X.shape[2]
        if not features:
            return np.empty((len(np.atleast_1d(X)), 0))
        points = checks.numbers("X", X, np.isfinite, "finite points")
        if points.ndim == 1 and features == 1:
            points = points[:, None]
        if points.ndim != 2 or points.shape[1] != features:
            raise InputError(f"X has shape {points.shape}; give (m, {features}), one point a row.")
        return points

    def __repr__(self) -> str:
        replicates, rows, features = self.X.shape
        return f"Sample(replicates={replicates:,}, rows={rows:,}, features={features})"


def _stacked(
    X: Float[np.ndarray, "replicates rows features"],
) -> tuple[Float[np.ndarray, "all_rows features"] | None, Int[np.ndarray, " all_rows"]]:
    """Put the replicates one below another, and give each row its replicate's number."""
    replicates, rows, features = X.shape
    table = X.reshape(-1, features) if features else None
    return table, np.arange(replicates).repeat(rows)
