"""What scikit-learn asks of a forecaster beyond fitting: tags, classes and nested parameters."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from jwerm.common.arrays import Integers
from jwerm.errors import InputError
from jwerm.losses import Logistic
from jwerm.models.basis.model import Basis
from jwerm.models.estimator.model import Estimator
from jwerm.models.linear.model import Linear
from jwerm.models.method import Method, Model
from jwerm.models.networks import Network


class Conventions(RegressorMixin, BaseEstimator):
    """It is a regressor, unless it forecasts probabilities.

    The settings of jwerm's own models are nested parameters, such as ``model__ridge``. Those models
    never change, so a new value makes a new model.
    """

    model: object
    loss: object

    @property
    def classes_(self) -> Integers:
        """The classes of ``predict_proba``, which are 0 and 1."""
        check_is_fitted(self)
        if not self._gives_probabilities():
            raise AttributeError("Only a forecaster of probabilities has classes_.")
        return np.array([0, 1])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = _parameters(self.model) if deep else {}
        return super().get_params(deep) | {f"model__{k}": value for k, value in nested.items()}

    def set_params(self, **params: object) -> Self:
        nested = {key: params.pop(key) for key in list(params) if key.startswith("model__")}
        super().set_params(**params)
        if not nested or hasattr(self.model, "set_params"):
            return super().set_params(**nested)
        values = {key.removeprefix("model__"): value for key, value in nested.items()}
        self.model = _changed(Method.of(self.model, self.loss, 0).model, values)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        if self._gives_probabilities():  # The scorers take probabilities only from a classifier.
            tags.estimator_type, tags.regressor_tags = "classifier", None
            tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def _gives_probabilities(self) -> bool:
        try:
            method = Method.of(self.model, self.loss, 0)
        except InputError:  # That is for `fit` to report.
            return False
        is_classifier = isinstance(method.model, Estimator) and method.model.gives_probabilities
        return is_classifier or isinstance(method.loss, Logistic)


def _parameters(model: object) -> dict[str, object]:
    """List the settings of one of jwerm's models, and those of an estimator within it."""
    if not isinstance(model, Linear | Basis | Network | Estimator):
        return {}
    found = dict(model.arguments)
    if isinstance(model, Estimator) and hasattr(model.estimator, "get_params"):
        found |= {f"estimator__{k}": v for k, v in model.estimator.get_params().items()}
    return found


def _changed(model: Model, values: dict[str, object]) -> Model:
    """Make a model like this one, but for some settings."""
    arguments, nested = dict(model.arguments), {}
    for key, value in values.items():
        name, _, rest = key.partition("__")
        if name not in arguments or (rest and name != "estimator"):
            raise InputError(
                f"{type(model).__name__} has no parameter {key!r}; choose from "
                f"{', '.join(_parameters(model)):.200}."
            )
        if rest:
            nested[rest] = value
        else:
            arguments[name] = value
    if nested:
        arguments["estimator"] = clone(arguments["estimator"]).set_params(**nested)
    if values.get("optimiser") is not None and "learning_rate" not in values:
        arguments["learning_rate"] = None  # It was the default optimiser's.
    return type(model)(**arguments)
