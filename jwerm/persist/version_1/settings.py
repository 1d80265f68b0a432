"""Converts the settings of a version 1 file to specs."""

import re
from typing import cast

import numpy as np

from jwerm.common import specs
from jwerm.common.arguments import Json
from jwerm.models.linear.model import Linear
from jwerm.persist.settings import Settings, Specs

_SPELT_OTHERWISE = re.compile(
    r"range\(.*|of shape.*|timedelta|\d+ [a-z]+|Huber|Pinball|[A-Za-z_][\w.]*\.\w+"
)
"""How it described ranges, JAX arrays, durations, losses and enums. Those cannot be compared."""


def as_specs(old: Specs) -> Specs:
    return {name: _spec(name, value) for name, value in old.items()}


def with_plain_linear(settings: Settings) -> Settings:
    """In version 1, ``model="linear"`` meant plain least squares."""
    model = settings["model"]
    if isinstance(model, str) and model.strip().lower() == "linear":
        return settings | {"model": Linear()}
    return settings


def _spec(name: str, old: Json) -> Json:
    if isinstance(old, list):
        return [_spec(name, item) for item in old]
    if not isinstance(old, dict):
        return old
    if "code" in old:
        return _code_spec(name, cast(specs.Parts, old["code"]))
    fields = [(key, value) for key, value in old.items() if key != "kind"]
    pairs = cast(list[tuple[str, Json]], old.get("arguments", fields))
    if old["kind"] == "scikit-learn":
        arguments: Json = {key: _estimator_argument(name, value) for key, value in pairs}
        return {"class": f"sklearn.{old['name']}", "arguments": arguments}
    arguments = {key: _spec(name, value) for key, value in pairs}
    return {"class": f"jwerm.{old['kind']}", "arguments": arguments}


def _estimator_argument(name: str, old: Json) -> Json:
    """Each container among an estimator's arguments was a list that began with its type."""
    if not isinstance(old, list):
        return _spec(name, old)
    container, *contents = old
    if container == "array":
        return specs.of(np.array(contents[0]))
    items: Json = [_estimator_argument(name, item) for item in contents]
    if container == "dict":
        return {"dict": [cast(Specs, pair)["tuple"] for pair in items]}
    return {"tuple": items} if container == "tuple" else items


def _code_spec(name: str, parts: specs.Parts) -> Json:
    """Make a spec whose parts are these, for code was saved already laid flat."""
    arguments: Specs = {
        re.sub(r"\.output\b", ".set_output", path).removeprefix("model."): text
        for path, text in parts.items()
        if path != name and not _SPELT_OTHERWISE.fullmatch(text)
    }
    return {"code": parts[name], "arguments": arguments}
