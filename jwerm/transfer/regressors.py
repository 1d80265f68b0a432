"""scikit-learn's regressors as base models. Importing it is slow, so this waits until needed."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Self, cast

import numpy as np
from sklearn.base import BaseEstimator

from jwerm.common.arrays import Reals
from jwerm.errors import FitWarning, InputError
from jwerm.losses import SQUARED
from jwerm.models.estimator.linear import is_affine
from jwerm.models.estimator.model import Estimator
from jwerm.models.estimator.worker import EstimatorLike


class _Unweighted(BaseEstimator):
    """A wrapper that takes the weights which jwerm gives every estimator, and drops them."""

    def __init__(self, estimator: EstimatorLike) -> None:
        self.estimator = estimator

    def fit(self, X: Reals, y: Reals, sample_weight: Reals | None = None) -> Self:
        self.estimator.fit(X, y)
        return self

    def predict(self, X: Reals) -> object:
        return self.estimator.predict(X)


def unweighted(given: object) -> Estimator:
    """Make an `Estimator` of any regressor, whether or not its ``fit`` takes weights."""
    if isinstance(given, type) or not (hasattr(given, "fit") and hasattr(given, "predict")):
        raise InputError(
            f"model is {given!r:.60}; give an instance such as jwerm.Linear(), or a scikit-learn "
            "regressor or pipeline."
        )
    kind = given.__sklearn_tags__().estimator_type if isinstance(given, BaseEstimator) else None
    if kind not in (None, "regressor") or hasattr(given, "predict_proba"):
        raise InputError(
            f"model is {given!r:.60}, which does not regress; give a regressor, since detectors "
            "judge a model by its R²."
        )
    return Estimator(_Unweighted(cast(EstimatorLike, given)))


class Regressor:
    """An estimator that is fitted in seeded copies, and whose warnings are passed on once each."""

    def __init__(self, model: Estimator, seed: int) -> None:
        given = model.estimator
        given = given.estimator if isinstance(given, _Unweighted) else given
        self.is_affine = is_affine(given)
        self._name = type(given).__name__
        self._job = unweighted(given).job(seed, None, SQUARED)
        self._warned: set[str] = set()

    def fit(self, X: Reals, y: Reals) -> Callable[[Reals], Reals]:
        """Fit a copy, and give the function that predicts from it, with NaN for infinities."""
        if not X.shape[1]:
            raise InputError(f"{self._name} needs features; give X, or choose jwerm.Linear().")
        outcome = self._job.fit(X.copy(), y.copy(), np.ones(len(y)))  # It may write on them.
        if outcome.error:
            raise InputError(
                f"{self._name} could not be fitted to a window of {len(y)} rows "
                f"({outcome.error}); change its settings, or give a longer window."
            )
        notes = [f"warned: {message}" for message, _ in outcome.warned]
        if not outcome.converged:
            notes.append("did not converge; allow it more iterations.")
        for note in notes:
            if note not in self._warned:
                self._warned.add(note)
                warnings.warn(f"On some window, {self._name} {note}", FitWarning, stacklevel=2)
        return partial(self._predict, outcome.model)

    def _predict(self, model: EstimatorLike | float | None, X: Reals) -> Reals:
        predictions, error = self._job.predict(model, X)
        if error:
            raise InputError(
                f"{self._name} could not predict a row ({error}); a base model is fitted to one "
                "window, so choose settings that accept values it has not seen."
            )
        return predictions
