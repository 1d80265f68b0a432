"""Describes the user's own model or loss, so that another is not taken for it."""

from collections.abc import Iterator
from numbers import Number
from typing import Any

import jax
import numpy as np

from jwerm.common.arrays import jax_settings
from jwerm.losses import Custom, require_loss

Description = dict[str, str]

_IMMATERIAL = "jobs", "n_jobs", "memory"
_PROBES = np.array([0.0, 0.2, 0.7, 1, 3, 100])


def described(name: str, value: Any) -> Description:
    """The setting of that name, part by part. It is the same in any process."""
    if name == "model":
        return dict(_parts(name, value, 12))
    loss = require_loss(name, "squared" if value is None else value)
    return {
        name: _digits(loss(_PROBES[:, None], _PROBES)) if isinstance(loss, Custom) else loss.name
    }


def difference(saved: Description, given: Description) -> str | None:
    """Parts that only one has do not count, for a library gains and loses settings."""
    for part in (part for part in saved if given.get(part, saved[part]) != saved[part]):
        return f"{part} is {given[part]:.80}, but was {saved[part]:.80}"
    return None


def _parts(path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if value is None or isinstance(value, str | Number | np.generic | range | slice):
        yield path, str(value)
    elif isinstance(value, np.ndarray):
        yield path, str(value.tolist())
    elif isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update"):
        yield path, f"an optimiser that steps by {_steps(value)}"
    elif isinstance(value, list | tuple | dict):
        yield path, f"of length {len(value)}"
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{path}[{key!r}]", item, depth - 1) if depth else ()
    elif hasattr(value, "__name__"):
        yield path, str(value.__name__)
    elif hasattr(value, "shape"):
        yield path, f"of shape {value.shape}"
    else:
        yield path, type(value).__name__
        for key, item in _settings(value).items() if depth else ():
            if key not in _IMMATERIAL:
                yield from _parts(f"{path}.{key}", item, depth - 1)


def _settings(value: Any) -> dict[str, Any]:
    own = getattr(value, "__dict__", {})
    if hasattr(value, "get_params"):
        return value.get_params(deep=False) | {"output": own.get("_sklearn_output_config")}
    if isinstance(getattr(value, "arguments", None), dict):
        return value.arguments
    return {key: item for key, item in own.items() if "_" not in (key[0], key[-1])}


def _steps(optimiser: Any) -> str:
    with jax_settings(), jax.enable_x64(False):
        parameters, steps = jax.numpy.ones((2, 2)), []
        state = optimiser.init(parameters)
        for gradient in 3.0, -0.5, 0.01:
            step, state = optimiser.update(gradient * parameters, state, parameters)
            steps.append(np.asarray(step)[0, 0])
    return _digits(steps)


def _digits(values: Any) -> str:
    return " ".join(f"{value:.4g}" for value in np.ravel(values))
