"""The settings of jwerm's own models as scikit-learn's nested parameters, such as ``model__ridge``.

Those models never change, so a new value makes a new model.
"""

from sklearn.base import clone

from jwerm.errors import InputError
from jwerm.models.basis import Basis
from jwerm.models.estimator import Estimator
from jwerm.models.linear import Linear
from jwerm.models.method import Method, Model
from jwerm.models.networks import Network


def is_own(model: object) -> bool:
    """Tell a model of jwerm's, or the name of one, from an estimator that has its own methods."""
    return not hasattr(model, "get_params")


def of(model: object) -> dict[str, object]:
    """List a model's settings, and those of an estimator within it."""
    if not isinstance(model, Linear | Basis | Network | Estimator):
        return {}
    found = dict(model.arguments)
    if isinstance(model, Estimator) and hasattr(model.estimator, "get_params"):
        found |= {f"estimator__{k}": v for k, v in model.estimator.get_params().items()}
    return found


def changed(model: object, loss: object, values: dict[str, object]) -> Model:
    """Make a model like this one, but for some settings. None or a name stands for its model."""
    model = Method.of(model, loss, 0).model
    arguments, nested = dict(model.arguments), {}
    for key, value in values.items():
        name, _, rest = key.partition("__")
        if name not in arguments or (rest and name != "estimator"):
            raise InputError(
                f"{type(model).__name__} has no parameter {key!r}; choose from "
                f"{', '.join(of(model)):.200}."
            )
        if rest:
            nested[rest] = value
        else:
            arguments[name] = value
    if nested:
        arguments["estimator"] = clone(arguments["estimator"]).set_params(**nested)
    if "optimiser" in values and "learning_rate" not in values and values["optimiser"] is not None:
        arguments["learning_rate"] = None  # It was the default optimiser's.
    return type(model)(**arguments)
