"""What scikit-learn asks of a forecaster beyond fitting: tags, copies and nested parameters."""

import warnings
from copy import deepcopy
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import ClassifierTags, Tags

from jwerm.common.arguments import DeviceChoice
from jwerm.errors import InputError
from jwerm.losses import LossChoice
from jwerm.models.model import Model
from jwerm.models.named import ModelChoice, require_model
from jwerm.online.recipe import Recipe
from jwerm.weights import Expanding


class Conventions(RegressorMixin, BaseEstimator):
    """A forecaster is a regressor, unless it forecasts probabilities.

    The settings of jwerm's own models are nested parameters, such as ``model__ridge``. Those models
    never change, so a new value makes a new model.
    """

    model: ModelChoice
    loss: LossChoice
    devices: DeviceChoice

    def get_params(self, deep: bool = True) -> dict[str, object]:
        nested = _parameters(self.model) if deep else {}
        return super().get_params(deep) | {f"model__{name}": nested[name] for name in nested}

    def set_params(self, **params: object) -> Self:
        nested = {key: params.pop(key) for key in list(params) if key.startswith("model__")}
        super().set_params(**params)
        if not nested or hasattr(self.model, "set_params"):
            return super().set_params(**nested)
        values = {key.removeprefix("model__"): value for key, value in nested.items()}
        self.model = _changed(require_model(self.model, self._recipe().loss), values)
        return self

    def __copy__(self) -> Self:
        """A copy shares nothing, so that rows added to it do not reach the original."""
        return deepcopy(self)

    def __getstate__(self) -> dict[str, object]:
        """JAX's devices do not pickle, so their number stands in."""
        state = super().__getstate__()
        if isinstance(self.devices, list | tuple):
            return state | {"devices": len(self.devices)}
        return state

    def __sklearn_clone__(self) -> Self:
        """JAX's devices cannot be copied, so a clone has the same ones."""
        arguments = {
            name: value if name == "devices" else clone(value, safe=False)
            for name, value in self.get_params(deep=False).items()
        }
        return type(self)(**arguments)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = not self._has_classes()
        if self._gives_probabilities():  # The scorers take probabilities only from a classifier.
            tags.estimator_type = "classifier"
            tags.regressor_tags = None
            tags.classifier_tags = ClassifierTags(multi_class=self._has_classes())
        return tags

    def _require_target(self, y: object) -> None:
        """Check ``y`` in the words that scikit-learn's tools look for."""
        if y is None:
            raise InputError(
                "Forecaster requires y to be passed, but the target y is None; give a target."
            )
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,) and self._has_classes():
            message = "A column-vector y was passed when a 1d array was expected; give y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=4)

    def _has_classes(self) -> bool:
        return self._gives_probabilities() and self._recipe().loss.predicts_classes

    def _gives_probabilities(self) -> bool:
        try:
            recipe = self._recipe()
        except InputError:  # That is for `fit` to report.
            return False
        return recipe.model.gives_probabilities or recipe.loss.predicts_probability

    def _recipe(self) -> Recipe:
        return Recipe.checked(Expanding(), self.model, self.loss)


def _parameters(model: object) -> dict[str, object]:
    """List the settings of one of jwerm's models, and those of an estimator within it."""
    if not isinstance(model, Model):
        return {}
    found = dict(model.arguments)
    if get_params := getattr(found.get("estimator"), "get_params", None):
        found |= {f"estimator__{name}": value for name, value in get_params().items()}
    return found


def _changed(model: Model, values: dict[str, object]) -> Model:
    """Make a model like this one, but for some settings."""
    arguments = dict(model.arguments)
    nested = {}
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
