"""Which estimators are linear, and their coefficients. Importing this loads scikit-learn."""

from typing import cast

import numpy as np
from jaxtyping import Float
from sklearn import linear_model, preprocessing, svm
from sklearn.base import TransformerMixin
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline

from jwerm.errors import InputError
from jwerm.models.estimator.weighted_pipeline import WeightedPipeline
from jwerm.models.estimator.worker import EstimatorJob, EstimatorLike

_AFFINE_STEPS = (
    PCA,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
_WITH_A_LINK = (
    linear_model.GammaRegressor,
    linear_model.PoissonRegressor,
    linear_model.TweedieRegressor,
)


def is_linear(estimator: object) -> bool:
    """Whether its score is linear in the features, whatever link then makes that a prediction.

    It is judged by exact type: a subclass may predict otherwise, and no trial could rule that out.
    """
    steps, last = _parted(estimator)
    kind = type(last)
    if not all(map(_is_affine_step, steps)):
        return False
    if kind in (svm.SVR, svm.NuSVR, svm.SVC, svm.NuSVC):
        return cast(svm.SVR, last).kernel == "linear"
    if kind is linear_model.RANSACRegressor:  # It may wrap anything.
        return False
    return kind in (svm.LinearSVR, svm.LinearSVC) or kind.__module__.startswith(
        linear_model.__name__
    )


def is_affine(estimator: object) -> bool:
    """Whether a regressor's prediction is itself linear in the features."""
    return is_linear(estimator) and type(_parted(estimator)[1]) not in _WITH_A_LINK


def coefficients_of(
    model: EstimatorLike | float | None, job: EstimatorJob, features: int
) -> Float[np.ndarray, " 1+features"]:
    """Give a fitted copy's intercept and slopes, in the features' own units, or NaN with no fit."""
    if model is None or isinstance(model, float | int):
        return np.full(1 + features, np.nan)
    steps, last = _parted(model)
    corners = np.eye(1 + features, features, -1)  # The origin, and then each unit vector.
    corners = job.table(corners) if steps else corners
    for step in steps:
        corners = cast(Pipeline, step).transform(corners)
    corners, slopes = np.asarray(corners, float), np.ravel(getattr(last, "coef_", ()))
    if len(slopes) != corners.shape[1] or not all(map(_is_affine_step, steps)):
        raise InputError(
            f"{type(last).__name__} is given as linear, but it has no coef_ with one slope for "
            "each feature, or it follows a step that is not linear; leave linear=True out."
        )
    intercept = np.ravel(getattr(last, "intercept_", 0))[0] + corners[0] @ slopes
    return np.append(intercept, (corners[1:] - corners[0]) @ slopes)


def _parted(estimator: object) -> tuple[list[TransformerMixin], object]:
    """Give a pipeline's transformers and its last step. Anything else is its own last step."""
    if not isinstance(estimator, Pipeline) or type(estimator) not in (Pipeline, WeightedPipeline):
        return [], estimator
    *steps, last = (step for _, step in estimator.steps if step not in (None, "passthrough"))
    inner, last = _parted(last)
    return [*steps, *inner], last


def _is_affine_step(step: object) -> bool:
    return type(step) in _AFFINE_STEPS and not getattr(step, "clip", False)
