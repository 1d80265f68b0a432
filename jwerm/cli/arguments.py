"""From the text of options, and from tables, to the library's arguments."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import jwerm
from jwerm.errors import InputError
from jwerm.features.times import Instants
from jwerm.tables import Table
from jwerm.tables.layout import Layout
from jwerm.tables.sheet import fold, listing

if TYPE_CHECKING:
    from jwerm import Forecaster, Weights


def length(text: str | None) -> Any:
    """A number, or else the text, which may be a duration."""
    try:
        number = None if text is None else float(text)
    except ValueError:
        return text
    return int(number) if number is not None and number.is_integer() else number


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name for name in text.split(",") if name.strip()]


def levels(text: str | None) -> list[float]:
    try:
        return [float(part.strip(" %")) for part in text.split(",")] if text else []
    except ValueError:
        raise InputError(f"--level is {text!r}; give percentages such as 80,95.") from None


def current(window: str | None, half_life: str | None) -> "Weights | None":
    if window is not None and half_life is not None:
        raise InputError("--current-window and --current-half-life are both given; keep one.")
    if window is not None:
        return jwerm.Window(length(window))
    return None if half_life is None else jwerm.Exponential(length(half_life))


def require_targets(table: Table, **losses: Any) -> None:
    """The library would name the row by its place in time, not in the file."""
    from jwerm.losses import require_loss

    for option, name in losses.items():
        loss = require_loss(f"--{option}", name or "squared")
        for at in np.flatnonzero(loss.refuses(table.target))[:1]:
            raise InputError(
                f"Column {table.target_name!r} holds {table.target[at]:g} in data row "
                f"{table.order[at] + 1}, but the {loss} takes {loss.domain}; recode it."
            )


def times(table: Table) -> Any:
    if table.time is not None and table.layout["time_kind"] == "clock times":
        return table.time.view("m8[ns]")
    return Instants(table.time) if table.zoned and table.time is not None else table.time


def column(table: Table, option: str, name: str | None) -> str | None:
    """A numeric column's name, as the file spells it."""
    if name is None or name in table.features:
        return name
    for own in table.features:
        if fold(own) == fold(name):
            return own
    raise InputError(
        f"{option} is {name!r}; choose a spare column of numbers: {listing(table.features)}."
    )


def rows(table: Table, weights: dict[str, str]) -> dict[str, Any]:
    """The arguments that hold a table's rows. ``weights`` names the weights' columns."""
    features = {name: v for name, v in table.features.items() if name not in weights.values()}
    found: dict[str, Any] = {"X": features, "y": {table.target_name: table.target}}
    found |= {"time": times(table), "series": table.series}
    for argument, name in weights.items():
        # A row that awaits its target may await its weight too.
        values = np.where(
            np.isnan(table.features[name]) & np.isnan(table.target), 1, table.features[name]
        )
        if (bad := np.flatnonzero(~(values >= 0))).size:
            raise InputError(
                f"Column {name!r} is empty or negative in data row {table.order[bad[0]] + 1}; "
                "give each row a weight of 0 or more."
            )
        found[argument] = values
    return found


def layout_of(
    forecaster: "Forecaster", state: Path, given: dict[str, str | None]
) -> dict[str, Any]:
    """How to read a file for a saved state. ``given`` may name columns that it does not know."""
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
        saved["table"] | saved["weights"]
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
        return saved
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
    return {"table": asdict(table), "weights": weights}
