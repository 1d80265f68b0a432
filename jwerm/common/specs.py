"""The one encoding of settings, by which a model, a loss or a grid is known again.

A *spec* is a JSON value that is the same in any process. Numbers, text and lists stand for
themselves, and anything else takes one of these forms::

    {"tuple": [1, 2]}
    {"dict": [["key", 1]]}
    {"array": [1.0, 2.0], "dtype": "float64"}
    {"class": "jwerm.Linear", "arguments": {"ridge": 2.0}}
    {"code": "KernelSmoother", "arguments": {"bandwidth": 0.3}}

Only the classes of jwerm and scikit-learn are named as classes. Any other object or function is
*code*: its spec is a description, which tells it from others but cannot bring it back.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from numbers import Number
from typing import TypeAlias, cast

import jax
import numpy as np

from jwerm.common.arguments import Json
from jwerm.common.arrays import jax_settings
from jwerm.common.durations import read_length, spelt
from jwerm.errors import InputError

Parts: TypeAlias = dict[str, str]
"""A spec laid flat, such as ``{"model": "Linear", "model.ridge": "2.0"}``."""
Pairs: TypeAlias = list[tuple[Json, Json]]

_LIBRARIES = "jwerm", "sklearn"
_DEEPEST = 20
_IMMATERIAL = "jobs", "n_jobs"
"""Arguments that change how fast a result comes, but not the result."""


class HasSpec:
    """A setting that says what it is made of."""

    @property
    def arguments(self) -> dict[str, object]:
        """The keywords that build the same setting."""
        return _public_attributes(self)

    def spec(self) -> Json:
        """Encode it as JSON, by which saved files and checkpoints know it again."""
        try:
            arguments = self.arguments
        except AttributeError:  # It does not keep its arguments under their own names.
            arguments = _public_attributes(self)
        return of_instance(self, arguments)


def of(value: object, ancestors: tuple[int, ...] = ()) -> Json:
    """Give the spec of any value. ``ancestors`` are the ids of the values that it lies within."""
    if value is None or type(value) in (bool, int, float, str):
        return cast(Json, value)
    if isinstance(value, HasSpec):
        return value.spec()
    if id(value) in ancestors or len(ancestors) > _DEEPEST:
        return of_code(type(value).__name__)
    ancestors = (*ancestors, id(value))

    if isinstance(value, int | float | str):
        return json.loads(json.dumps(value))
    if isinstance(value, timedelta | np.timedelta64):
        with suppress(InputError):
            return spelt(*read_length("a duration", value))
    if isinstance(value, np.integer | np.bool_):
        return of(value.item(), ancestors)
    if isinstance(value, np.ndarray | np.floating | jax.Array) and not _is_random_key(value):
        return _of_array(np.asarray(value), ancestors)
    if isinstance(value, Number | np.generic | timedelta | slice):
        return of_code(str(value))

    if isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update"):
        return of_code(f"an optimiser that steps by {_trial_steps(value)}")
    if isinstance(value, list | range):
        return [of(item, ancestors) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [of(item, ancestors) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[of(key, ancestors), of(item, ancestors)] for key, item in value.items()]}

    if hasattr(value, "__name__"):
        return of_code(str(value.__name__))
    if hasattr(value, "shape"):
        return of_code(f"of shape {value.shape}")
    if hasattr(value, "get_params"):
        return of_instance(value, _estimator_arguments(value), ancestors)
    return of_instance(value, _public_attributes(value), ancestors)


def of_instance(
    instance: object, arguments: Mapping[str, object], ancestors: tuple[int, ...] = ()
) -> Json:
    """Give the spec of an object that its class makes from these keywords."""
    name = type(instance).__name__
    package = type(instance).__module__.partition(".")[0]
    encoded = of_each(arguments, ancestors)
    if package in _LIBRARIES:
        return {"class": f"{package}.{name}", "arguments": encoded}
    return {"code": name, "arguments": encoded}


def of_each(arguments: Mapping[str, object], ancestors: tuple[int, ...] = ()) -> Json:
    return {name: of(value, ancestors) for name, value in arguments.items()}


def of_code(description: str) -> Json:
    return {"code": description, "arguments": {}}


def rounded(values: np.ndarray) -> str:
    """Spell what some code gave on trial inputs, to as few digits as all processors agree on."""
    return " ".join(f"{value:.4g}" for value in values.ravel())


def holds_code(spec: Json) -> bool:
    return any(isinstance(node, dict) and "code" in node for _, node in _nodes("", spec))


def parts(name: str, spec: Json) -> Parts:
    """Lay a setting's spec flat. Two settings are the same if their parts are."""
    return {path: _heading(node) for path, node in _nodes(name, spec)}


def _nodes(path: str, spec: Json) -> Iterator[tuple[str, Json]]:
    """Walk a spec, and name each place in it as Python would."""
    yield path, spec
    if isinstance(spec, dict) and "arguments" in spec:
        for name, argument in cast(dict[str, Json], spec["arguments"]).items():
            if name not in _IMMATERIAL:
                yield from _nodes(f"{path}.{name}", argument)
    for key, item in _items(spec) or ():
        yield from _nodes(f"{path}[{key!r}]", item)


def _items(spec: Json) -> Pairs | None:
    """List the keys and the items in the spec of a list, a tuple or a dict."""
    match spec:
        case list(items) | {"tuple": list(items)}:
            return list(enumerate(items))
        case {"dict": pairs}:
            return cast(Pairs, pairs)
    return None


def _heading(spec: Json) -> str:
    """Say what a spec is, leaving out the specs within it."""
    if (items := _items(spec)) is not None:
        return f"of length {len(items)}"
    match spec:
        case {"class": str(name)}:
            return name.partition(".")[2]
        case {"code": str(description)}:
            return description
        case {"array": float(number), "dtype": str(dtype)}:
            return str(np.dtype(dtype).type(number))
        case {"array": cells}:
            return str(cells)
    return str(spec)


def _of_array(array: np.ndarray, ancestors: tuple[int, ...]) -> Json:
    is_plain = array.dtype.kind in "biufU"
    cells = array.tolist() if is_plain else of(array.tolist(), ancestors)
    return {"array": cells, "dtype": str(array.dtype)}


def _is_random_key(array: np.ndarray | np.floating | jax.Array) -> bool:
    return isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _public_attributes(instance: object) -> dict[str, object]:
    """Leave out the private ones, and those that scikit-learn's conventions mark as fitted."""
    attributes = getattr(instance, "__dict__", {})
    return {
        name: value
        for name, value in attributes.items()
        if not name.startswith("_") and not name.endswith("_")
    }


def _estimator_arguments(estimator: object) -> dict[str, object]:
    arguments = dict(getattr(estimator, "get_params")(deep=False))  # noqa: B009
    is_scikit_learns = type(estimator).__module__.startswith("sklearn.")
    if is_scikit_learns or "steps" in arguments:
        arguments.pop("memory", None)  # It is only a cache.
    return arguments | {"set_output": getattr(estimator, "_sklearn_output_config", None)}


def _trial_steps(optimiser: object) -> str:
    """Describe an optax optimiser, which is a pair of closures, by the steps that it takes."""
    init, update = (getattr(optimiser, name) for name in ("init", "update"))
    steps = []
    with jax_settings(), jax.enable_x64(False):
        parameters = jax.numpy.ones((2, 2))
        state = init(parameters)
        for gradient in 3.0, -0.5, 0.01:
            step, state = update(gradient * parameters, state, parameters)
            steps.append(np.asarray(step)[0, 0])
    return rounded(np.array(steps))
