"""A forecaster's settings as JSON, and back."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from functools import cache
from typing import Any

import jax
import numpy as np

from jwerm.common.durations import Duration, Scale, Unit, read_length, spelt
from jwerm.errors import InputError
from jwerm.losses import Custom, Loss
from jwerm.models.basis.model import Basis
from jwerm.models.estimator.model import Estimator
from jwerm.models.linear.model import Linear
from jwerm.models.networks import MLP
from jwerm.online.aggregators.gradient import Gradient
from jwerm.persist.code import described, difference
from jwerm.weights import Brown, Expanding, Exponential, Family, Grid, PowerLaw, Profile, Window

_KINDS = {
    kind.__name__: kind
    for kind in (Window, Exponential, Expanding, Brown, PowerLaw, Profile, Linear, Gradient)
} | {kind.__name__: kind for kind in (Basis, MLP, Estimator)}
MAY_BE_CODE = "model", "loss", "score_by"


def stored(settings: dict[str, Any]) -> dict[str, Any]:
    """With a description in place of each model or loss that would not come back as it is."""
    return settings | {name: _stored(name, settings[name]) for name in MAY_BE_CODE}


def supplied(settings: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """With the user's code back in its place."""
    wanted = {k: v["code"] for k, v in settings.items() if isinstance(v, dict) and "code" in v}
    for name in given.keys() - {*MAY_BE_CODE}:
        raise InputError(f"{name} is given, but the file has its own; leave it out.")
    for name in wanted.keys() - given.keys():
        kind = f" ({wanted[name][name]})" * (name == "model")
        raise InputError(
            f"The saved {name}{kind} is code, which a file does not hold; give it again, as in "
            f"Forecaster.load(path, {name}=...)."
        )
    for name, value in given.items():
        saved = wanted.get(name) or described(name, settings.get(name))
        if found := difference(saved, described(name, value)):
            raise InputError(f"That is not the {name} that the file was saved with: {found}.")
    return settings | given


def _stored(name: str, value: Any) -> Any:
    description = described(name, value)
    with suppress(TypeError, ValueError, LookupError):
        again = json.loads(json.dumps(value, default=encoded), object_hook=decoded)
        if described(name, again) == description:
            return value
    return {"code": description}


def encoded(value: Any) -> Any:
    """For ``json.dumps(default=...)``. An object becomes its kind and its arguments."""
    if isinstance(value, timedelta | np.timedelta64):
        return spelt(*read_length("a duration", value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if isinstance(value, Loss) and not isinstance(value, Custom):
        return value.name
    if hasattr(value, "get_params") and _scikit_learn().get(type(value).__name__) is type(value):
        return {
            "kind": "scikit-learn",
            "name": type(value).__name__,
            "arguments": _parameters(value),
        }
    if isinstance(value, Grid):
        return {"kind": "Grid", "families": value.families}
    if type(value) not in _KINDS.values() or getattr(value, "function", None):
        raise InputError(
            f"{value!r:.60} cannot be saved, for a saved file holds no code; give a profile as an "
            "array of weights."
        )
    return {"kind": type(value).__name__, **_arguments(value)}


def decoded(fields: dict[str, Any]) -> Any:
    """For ``json.loads(object_hook=...)``."""
    arguments = {name: value for name, value in fields.items() if name != "kind"}
    if fields.get("kind") == "Grid":
        return Grid(*arguments["families"])
    if fields.get("kind") == "scikit-learn":
        given = {name: _untupled(value) for name, value in arguments["arguments"]}
        if given.get("memory") is not None:  # A pipeline would unpickle what it finds there.
            raise ValueError("a pipeline has a memory")
        return _scikit_learn()[arguments["name"]](**given)
    arguments = dict(arguments.get("arguments", arguments))
    return _KINDS[fields["kind"]](**arguments) if fields.get("kind") in _KINDS else fields


def _arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, Profile):
        return {"weights": value.table}
    if isinstance(value, Family):
        given = list(value.parameters.items())[:1]
        if value.unit is Unit.ROWS:
            return dict(given)
        lengths = [_exactly(own, value.unit) if own < np.inf else own for own in value.lengths]
        return {name: lengths for name, _ in given}
    if isinstance(value, Basis | MLP | Estimator):
        return {"arguments": list(value.arguments.items())}  # One of them may be named "kind".
    return asdict(value) if isinstance(value, Gradient) else vars(value)


def _exactly(length: float, unit: Unit) -> str:
    if isinstance(length, Duration) and length.scale is not Scale.ELAPSED:
        return spelt(length, unit)
    return np.format_float_positional(float(length)) + ("s" if unit is Unit.TIME else " steps")


@cache
def _scikit_learn() -> dict[str, type]:
    """Its own estimators, which are all that a file may name."""
    from sklearn.utils import all_estimators

    return dict(all_estimators())


def _parameters(estimator: Any) -> list[tuple[str, Any]]:
    given = estimator.get_params(deep=False) | (
        {"memory": None} if hasattr(estimator, "memory") else {}
    )
    return [(name, _tupled(value)) for name, value in given.items()]


def _tupled(value: Any) -> Any:
    """scikit-learn tells tuples, lists and arrays apart, and a dict's keys need not be text."""
    for kind in list, tuple, dict:
        if isinstance(value, kind):
            items = value.items() if isinstance(value, dict) else value
            return [kind.__name__, *map(_tupled, items)]
    return ["array", value] if isinstance(value, np.ndarray) else value


def _untupled(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if value[0] == "array":
        return np.array(value[1])
    return {"list": list, "tuple": tuple, "dict": dict}[value[0]](map(_untupled, value[1:]))
