"""Lets a pipeline inside another estimator take that estimator's weights.

Worker processes import this, so it must not import JAX.
"""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

_LEFT_ALONE = BaggingClassifier, BaggingRegressor, FrozenEstimator
"""Bagging draws a pipeline's rows by their weights. What is frozen is not fitted, nor copied."""


class WeightedPipeline(Pipeline):
    """A pipeline that hands a plain ``sample_weight`` to its last step."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        if sample_weight is not None:
            params[f"{self.steps[-1][0]}__sample_weight"] = sample_weight
        return super().fit(X, y, **params)


def weight_inner_pipelines(estimator: BaseEstimator) -> None:
    """Replace, in place, each pipeline that predicts within an estimator by a weighted one."""
    parts = estimator.get_params()
    for key, part in parts.items():
        owner = parts.get(key.rpartition("__")[0], estimator)
        if (
            type(part) is Pipeline
            and hasattr(part, "predict")
            and not isinstance(owner, _LEFT_ALONE)
        ):
            estimator.set_params(**{key: WeightedPipeline(**part.get_params(deep=False))})
