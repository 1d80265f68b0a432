"""How to read a file for a saved state."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from jwerm import Forecaster
from jwerm.cli.design import Design
from jwerm.errors import InputError
from jwerm.tables.layout import Layout
from jwerm.tables.wording import fold


def plan_of(
    forecaster: Forecaster, state: Path, given: dict[str, str | None]
) -> tuple[dict[str, Any], Design]:
    """The file's layout and the design. ``given`` may name columns that the state lacks."""
    schema, saved = forecaster.schema_, forecaster.file_layout_
    if schema.clock is None:
        raise InputError(
            f"{state} was saved without a time column, so new rows cannot be told from repeats; "
            "add one to the data, and save again with jwerm backtest --time COL --save."
        )
    if schema.many_targets or (schema.width and not schema.names):
        raise InputError(
            f"{state} has several targets or unnamed features, which a file cannot be matched to; "
            "update it from Python."
        )
    known = (
        saved["table"] | saved["design"]["weights"]
        if saved
        else dict(schema.columns, target=schema.target_name)
    )
    needed = "target", "time", *["series"] * bool(schema.series), *schema.weighted
    names: dict[str, Any] = {}
    for role in dict.fromkeys([*needed, *given]):
        option, name, own = f"--{role.removeprefix('sample_')}", given.get(role), known.get(role)
        if name and (role not in needed or (own and fold(own) != fold(name))):
            had = f"the column {own!r}" if own else "none"
            raise InputError(f"{option} is {name!r}, but {state} has {had}; leave the option out.")
        if role in needed and not (own or name):
            remedy = f"give {option}" if role in given else "update it from Python"
            raise InputError(f"{state} does not know its {role} column's name; {remedy}.")
        names[role] = own or name
    if saved:
        return saved["table"], Design.restored(saved["design"], forecaster.history_)
    weights = {role: names[role] for role in schema.weighted}
    kind = {"naive": "dates", "zoned": "dates", "elapsed": "clock times"}.get(
        schema.clock.kind, "numbers"
    )
    features = list(dict.fromkeys([*(schema.names or ()), *weights.values()]))
    table = Layout(
        names["target"],
        features,
        names["time"],
        names["series"],
        kind,
        schema.clock.kind == "zoned",
    )
    return asdict(table), Design(list(schema.names or ()), weights=weights)
