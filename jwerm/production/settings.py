"""A forecaster's settings as JSON, and back."""

from dataclasses import asdict
from datetime import timedelta
from typing import Any

import jax
import numpy as np

from jwerm.durations import Unit, read_length, spelt
from jwerm.errors import InputError
from jwerm.models import Linear
from jwerm.selection.gradient import Gradient
from jwerm.weights import Brown, Expanding, Exponential, Family, Grid, PowerLaw, Profile, Window

_KINDS = {
    kind.__name__: kind
    for kind in (Window, Exponential, Expanding, Brown, PowerLaw, Profile, Linear, Gradient)
}


def encoded(value: Any) -> Any:
    """For ``json.dumps(default=...)``. An object becomes its kind and its arguments."""
    if isinstance(value, timedelta | np.timedelta64):
        return spelt(*read_length("a duration", value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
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
    return _KINDS[fields["kind"]](**arguments) if fields.get("kind") in _KINDS else fields


def _arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, Profile):
        return {"weights": value.table}
    if isinstance(value, Family):
        given = list(value.parameters.items())[:1]
        if value.unit is Unit.ROWS:
            return dict(given)
        suffix = "s" if value.unit is Unit.TIME else " steps"
        return {
            name: [np.format_float_positional(v) + suffix if v < np.inf else v for v in values]
            for name, values in given
        }
    return asdict(value) if isinstance(value, Gradient) else vars(value)
