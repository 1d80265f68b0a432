"""From a forecaster's settings to their specs, and back. See `jwerm.common.specs`."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TypeAlias, cast

import numpy as np

import jwerm
from jwerm.common import specs
from jwerm.common.arguments import Json
from jwerm.common.durations import Duration, Scale, Unit, spelt
from jwerm.errors import InputError
from jwerm.losses import LossChoice, require_loss
from jwerm.weights import Family, Grid, Profile, Weights

Settings: TypeAlias = dict[str, object]
Specs: TypeAlias = dict[str, Json]

_LOSSES = "loss", "score_by"
_MAY_BE_CODE = "model", *_LOSSES
"""The settings that may be given again to ``Forecaster.load``."""


class _NeedsCodeError(ValueError):
    """A spec describes something that a file cannot bring back."""


def spec_of(name: str, value: object) -> Json:
    """Give the spec of the setting of that name, as a user gave it."""
    if name in _LOSSES and callable(value):
        return require_loss(name, cast(LossChoice, value)).spec()
    if isinstance(value, Weights):
        return _weights_spec(value)
    return specs.of(value)


def is_same(name: str, one: Json, other: Json) -> bool:
    """Tell whether two specs of the setting of that name are known to mean the same."""
    if name not in _MAY_BE_CODE and specs.holds_code(one):  # A profile is known only by its name.
        return False
    return one == other or _parts(name, one) == _parts(name, other)


def require_savable(own: Specs) -> None:
    """Refuse code in a setting that cannot be given again."""
    for name, spec in own.items():
        if name not in _MAY_BE_CODE and specs.holds_code(spec):
            as_array = "give a profile as an array of weights, as in Profile(grid(np.arange(1e3)))"
            remedy = as_array if name == "weights" else "give a list"
            raise InputError(f"{name} cannot be saved, for a saved file holds no code; {remedy}.")


def restored(saved: Specs, given: Mapping[str, object]) -> Settings:
    """Build the settings of a file, with those that the user has given again in their places."""
    for name in given:
        if name not in _MAY_BE_CODE:
            raise InputError(f"{name} is given, but the file has its own; leave it out.")
    settings: Settings = {}
    for name, spec in saved.items():
        if name in given:
            continue
        try:
            settings[name] = _built(spec)
        except _NeedsCodeError:
            if name not in _MAY_BE_CODE:
                raise
            kind = f" ({_parts(name, spec)[name]})" if name == "model" else ""
            raise InputError(
                f"The saved {name}{kind} is code, which a file does not hold; give it again, as in "
                f"Forecaster.load(path, {name}=...)."
            ) from None
    for name, value in given.items():
        _require_match(name, saved[name], value)
    return settings | dict(given)


def _require_match(name: str, saved: Json, value: object) -> None:
    """Parts that only one side has do not count, for a library gains and loses arguments."""
    with suppress(_NeedsCodeError):  # Another release may have spelt the same arguments otherwise.
        saved = spec_of(name, _built(saved))
    given = _parts(name, spec_of(name, value))
    for part, was in _parts(name, saved).items():
        if given.get(part, was) != was:
            raise InputError(
                f"That is not the {name} that the file was saved with: {part} is "
                f"{given[part]:.80}, but was {was:.80}."
            )


def _parts(name: str, spec: Json) -> specs.Parts:
    """Lay a spec flat, with one spelling for each loss."""
    if name in _LOSSES and isinstance(spec, str | None):
        spec = require_loss(name, spec or "squared").spec()
    return specs.parts(name, spec)


def _weights_spec(weights: Weights) -> Json:
    if not isinstance(weights, Family):
        families: Json = [_weights_spec(family) for family in weights.families]
        return {"class": "jwerm.Grid", "arguments": {"families": families}}
    if isinstance(weights, Profile):
        return specs.of_instance(weights, {"weights": weights.function or weights.table})
    if not weights.parameters:
        return specs.of_instance(weights, {})
    defining_parameter = next(iter(weights.parameters))
    lengths = [_exactly(length, weights.unit) for length in weights.lengths]
    return specs.of_instance(weights, {defining_parameter: lengths})


def _exactly(length: float, unit: Unit) -> float | str:
    """Write a length so that it is read back to the last bit."""
    if unit is Unit.ROWS or length == np.inf:
        return float(length)
    if isinstance(length, Duration) and length.scale is not Scale.ELAPSED:
        return spelt(length, unit)
    return np.format_float_positional(float(length)) + ("s" if unit is Unit.TIME else " steps")


def _built(spec: Json) -> object:
    """Make the value that a spec stands for."""
    match spec:
        case list(items):
            return [_built(item) for item in items]
        case {"tuple": list(items)}:
            return tuple(_built(item) for item in items)
        case {"dict": pairs}:
            return {_built(key): _built(item) for key, item in cast(specs.Pairs, pairs)}
        case {"array": cells, "dtype": str(dtype)}:
            return np.array(_built(cast(Json, cells)), dtype)[()]
        case {"class": "jwerm.Grid", "arguments": {"families": list(families)}}:
            return Grid(*cast(list[Family], _built(families)))
        case {"class": str(name), "arguments": dict(arguments)}:
            return _instance(name, {key: _built(value) for key, value in arguments.items()})
        case {"code": description}:
            raise _NeedsCodeError(description)
        case dict():
            raise ValueError("a setting is of no known kind")
    return spec


def _instance(qualified_name: str, arguments: Settings) -> object:
    """Only the settings that jwerm exports and scikit-learn's estimators can be named."""
    package, _, name = qualified_name.partition(".")
    if package == "jwerm" and name in jwerm.__all__:
        kind = getattr(jwerm, name)
        if isinstance(kind, type) and issubclass(kind, specs.HasSpec | Weights):
            return kind(**arguments)
    if package == "sklearn" and name in _scikit_learn_estimators():
        if arguments.get("memory") is not None:  # A pipeline would unpickle what it finds there.
            raise ValueError("a pipeline has a memory")
        if arguments.pop("set_output", None) is None:
            return _scikit_learn_estimators()[name](**arguments)
    raise _NeedsCodeError(name)


@cache
def _scikit_learn_estimators() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators())
