"""Base models: fitted once on a window of rows, then frozen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.linalg import get_lapack_funcs

from jwerm.api.fit import Fit, fit
from jwerm.common.arrays import Reals
from jwerm.errors import InputError
from jwerm.models.estimator.model import Estimator
from jwerm.models.linear.model import Linear
from jwerm.models.model import Model
from jwerm.models.named import ModelChoice
from jwerm.models.networks import as_network
from jwerm.online.recipe import Recipe
from jwerm.weights import Expanding

_posv, _pocon = get_lapack_funcs(("posv", "pocon"), dtype=np.float64)
_ROUNDING = 1e-13  # As in the engines: below this share of a column's size, a spread is noise.


class FittedModel(Protocol):
    """A fitted model that never changes."""

    @property
    def coefficients(self) -> Float[np.ndarray, " 1+features"] | None:
        """The intercept and then the slopes, if the model is known to be affine."""

    def predict(self, X: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, " rows"]:
        """Predict each row's target."""


FitFunction: TypeAlias = Callable[[Reals, Reals], FittedModel]
"""A function that fits a base model to a window's features and targets."""


@dataclass(frozen=True, eq=False)
class Affine:
    """The model ``coefficients[0] + X @ coefficients[1:]``."""

    coefficients: Float[np.ndarray, " 1+features"]

    def predict(self, X: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, " rows"]:
        # BLAS would round a row according to how many others come with it.
        slopes = np.einsum("ij,j->i", np.ascontiguousarray(X), self.coefficients[1:])
        return self.coefficients[0] + slopes


@dataclass(frozen=True, eq=False)
class Opaque:
    """A model that only its own code can evaluate."""

    function: Callable[[Reals], Reals]
    coefficients: None = None

    def predict(self, X: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, " rows"]:
        return self.function(X) if len(X) else np.empty(0)


@dataclass(frozen=True, eq=False)
class Refitted:
    """A saved model, which is fitted to its rows again when it is first needed."""

    learn: FitFunction
    X: Float[np.ndarray, "window features"]
    y: Float[np.ndarray, " window"]

    @cached_property
    def _fitted(self) -> FittedModel:
        return self.learn(self.X, self.y)

    @property
    def coefficients(self) -> Float[np.ndarray, " 1+features"] | None:
        return self._fitted.coefficients

    def predict(self, X: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, " rows"]:
        return self._fitted.predict(X)


def learner(model: ModelChoice, seed: int = 0) -> FitFunction:
    """Make the function that fits ``model`` to a window, with every row weighted alike.

    Args:
        model: One of jwerm's models with one setting, its short name, or any scikit-learn
            regressor or pipeline. An estimator is copied for each fit, and is given no weights.
        seed: The seed for networks, and for whatever an estimator leaves unseeded.

    Raises:
        InputError: If ``model`` is none of these, or later if an estimator fails.
    """
    if not (model is None or isinstance(model, Model | str) or as_network(model)):
        from jwerm.transfer.regressors import unweighted

        model = unweighted(model)
    recipe = Recipe.checked(Expanding(), model, seed=seed).untraced()
    if recipe.settings > 1:
        raise InputError(
            f"model and seed make {recipe.settings} settings, but a base model has one; give one "
            "value in place of each list."
        )
    model, seed = recipe.model, recipe.seeds[0]
    if isinstance(model, Estimator):
        from jwerm.transfer.regressors import Regressor

        regressor = Regressor(model, seed)
        return lambda X, y: _frozen(regressor.fit(X, y), X, regressor.is_affine)
    linear = isinstance(model, Linear)
    if (
        linear
        and not model.is_constrained
        and model.intercept
        and not model.anchor[0]
        and model.radius[0] == np.inf
    ):
        return partial(_ridge, ridge=float(model.ridge[0]))

    def learn(X: Reals, y: Reals) -> FittedModel:
        fitted = fit(X, y, Expanding(), model, seed=seed, progress=False)
        return _frozen(partial(_only_prediction, fitted), X, linear)

    return learn


def _only_prediction(fitted: Fit, X: Reals) -> Reals:
    return fitted.predict(X)[:, 0]


def _frozen(predict: Callable[[Reals], Reals], X: Reals, affine: bool) -> FittedModel:
    """Read an affine model's coefficients off its predictions, and check them on its rows."""
    if affine:
        steps = np.abs(X).max(axis=0, initial=1)
        found = predict(np.vstack([X, X[0] + np.diag(steps)]))
        expected, stepped = np.split(found, [len(X)])
        slopes = (stepped - found[0]) / steps
        model = Affine(np.append(found[0] - X[0] @ slopes, slopes))
        allowed = 1e-6 * np.ptp(expected) + 1e-9 * np.abs(expected).max()
        if np.abs(model.predict(X) - expected).max() <= allowed:
            return model
    return Opaque(predict)


def _ridge(X: Reals, y: Reals, ridge: float) -> Affine:
    """Fit ``Linear(ridge)``. Where rank is lost, take the shortest slopes in standardised units."""
    rows = len(y)
    # Taking off a row first is exact, so an offset leaves no rounding error in the centred values.
    Z = X - X[0]
    shift = Z.sum(axis=0) / rows
    Z -= shift
    target = y - y[0]
    target_shift = target.sum() / rows
    target -= target_shift
    centre = X[0] + shift
    spread = np.sqrt(np.einsum("ij,ij->j", Z, Z))
    noise = _ROUNDING * np.hypot(spread, rows**0.5 * centre)
    coefficients = np.zeros(1 + len(centre))
    if (varies := spread > noise).any():
        spread = spread[varies]
        slopes = _slopes(Z[:, varies] / spread, target, ridge / rows, noise[varies] / spread)
        coefficients[1:][varies] = slopes / spread
    coefficients[0] = y[0] + target_shift - centre @ coefficients[1:]
    return Affine(coefficients)


def _slopes(Z: Reals, target: Reals, penalty: float, noise: Reals) -> Reals:
    """Solve a ridge on columns of length 1, each of which is known only to within its ``noise``.

    Unlike `solve_ridge`, this finds out whether rank is lost, which a small penalty does not mend.
    """
    gram = Z.T @ Z
    gram.flat[:: len(gram) + 1] += penalty
    factor, slopes, failed = _posv(gram, target @ Z)
    # Given a norm of 1, LAPACK's reciprocal condition estimates the least eigenvalue.
    if not failed and _pocon(factor, 1.0)[0] > 1e-5 + noise @ noise:
        return slopes
    left, values, right = np.linalg.svd(Z, full_matrices=False)
    live = values**2 > right**2 @ noise**2
    values = values[live]
    return (target @ left[:, live] * values / (values**2 + penalty)) @ right[live]
