"""How to read a file for a saved state."""

from dataclasses import replace
from pathlib import Path

from jwerm import Forecaster, MultiStepForecaster
from jwerm.common.text import fold
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.io.layout import Layout


def layout_of(
    forecaster: Forecaster | MultiStepForecaster, state: Path, given: dict[str, str | None]
) -> tuple[Layout, dict[str, str]]:
    """Give the file's layout and its columns of weights. ``given`` may name further ones."""
    schema, saved = forecaster.schema_, forecaster.file_layout_
    if isinstance(forecaster, MultiStepForecaster):
        design, command = forecaster.design_, "forecast"
    else:
        design, command = forecaster.history_.design, "backtest"
    width, names = design.inputs or (schema.width, schema.names)
    inputs = replace(schema, width=width, names=names)
    layout, weights = layout_for(inputs, saved, state, given, command)
    return replace(layout, categories=list(design.levels), idle=list(design.idle)), weights


def layout_for(
    schema: Schema, saved: dict | None, state: Path, given: dict[str, str | None], command: str
) -> tuple[Layout, dict[str, str]]:
    """Do the same from the schema of a state's inputs, and the layout that it saved, if any."""
    if schema.clock is None:
        raise InputError(
            f"{state} was saved without a time column, so new rows cannot be told from repeats; "
            f"add one to the data, and save again with jwerm {command} --time COL --save."
        )
    if schema.many_targets or (schema.width and not schema.names):
        raise InputError(
            f"{state} has several targets or unnamed features, which a file cannot be matched to; "
            "update it from Python."
        )
    named = {role: own[0] if len(own) == 1 else list(own) for role, own in schema.named.items()}
    known = {**named, "target": schema.target_name, **(saved or {})}
    keys = ["time", "series"] if schema.series else ["time"]
    needed = ["target", *keys, *schema.weighted]
    names: dict = {}  # The name of each role's column, or a list for a key of several.
    for role in dict.fromkeys([*needed, *given]):
        option, name, own = f"--{role.removeprefix('sample_')}", given.get(role), known.get(role)
        spelt = ",".join(own) if isinstance(own, list) else own
        if name and (role not in needed or (spelt and fold(spelt) != fold(name))):
            had = f"the column {spelt!r}" if own else "none"
            raise InputError(f"{option} is {name!r}, but {state} has {had}; leave the option out.")
        if role in needed and not (own or name):
            remedy = f"give {option}" if role in given else "update it from Python"
            raise InputError(f"{state} does not know its {role} column's name; {remedy}.")
        names[role] = own or name
    weights = {role: names[role] for role in schema.weighted}
    features = list(dict.fromkeys([*(schema.names or ()), *weights.values()]))
    if saved:
        layout = Layout(**saved)
    else:
        kinds = {"naive": "dates", "zoned": "dates", "elapsed": "clock times"}
        layout = Layout(
            names["target"],
            features,
            names["time"],
            names["series"],
            time_kind=kinds.get(schema.clock.kind, "numbers"),
            zoned=schema.clock.kind == "zoned",
        )
    return replace(layout, features=features), weights
