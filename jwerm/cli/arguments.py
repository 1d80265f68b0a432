"""From the text of options, and from tables, to the library's arguments."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import jwerm
from jwerm.errors import InputError
from jwerm.features.times import Instants
from jwerm.tables import Table
from jwerm.tables.sheet import fold, no_such_column

if TYPE_CHECKING:
    from jwerm import Forecaster, Weights


def length(text: str | None) -> Any:
    """A number, or else the text, which may be a duration."""
    try:
        number = None if text is None else float(text)
    except ValueError:
        return text
    return int(number) if number is not None and number.is_integer() else number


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


def times(table: Table) -> Any:
    if table.time is not None and table.layout["time_kind"] == "clock times":
        return table.time.view("m8[ns]")
    return Instants(table.time) if table.zoned and table.time is not None else table.time


def rows(table: Table, weight: str | None) -> tuple[dict[str, Any], str | None]:
    """The arguments that hold a table's rows; and the weight's name as the file spells it."""
    features, weights = dict(table.features), None
    if weight is not None:
        names = [weight] if weight in features else [n for n in features if fold(n) == fold(weight)]
        if not names:
            raise no_such_column(weight, list(features))
        weights = features.pop(weight := names[0])
        # A row that awaits its target may await its weight too.
        weights = np.where(np.isnan(weights) & np.isnan(table.target), 1, weights)
        if (bad := np.flatnonzero(~(weights >= 0))).size:
            raise InputError(
                f"Column {weight!r} is empty or negative in data row {table.order[bad[0]] + 1}; "
                "give each row a weight of 0 or more."
            )
    found = {"X": features, "y": {table.target_name: table.target}, "sample_weight": weights}
    return found | {"time": times(table), "series": table.series}, weight


def columns_of(
    forecaster: "Forecaster", state: Path, target: str | None, time: str | None, series: str | None
) -> dict[str, Any]:
    """How to read a file for a saved state."""
    schema = forecaster.schema_
    if schema.clock is None:
        raise InputError(
            f"{state} was saved without a time column, so new rows cannot be told from repeats; "
            "add one to the data, and save again with jwerm backtest --time COL --save."
        )
    if "layout" in forecaster.notes_ and not (target or time or series):
        return {"like": forecaster.notes_["layout"]}
    if schema.many_targets or (schema.width and not schema.names):
        raise InputError(
            f"{state} has several targets or unnamed features, which a file cannot be matched to; "
            "update it from Python."
        )
    target, series = target or schema.target_name, series or schema.series_column
    if target is None or (schema.series and series is None):
        option = "target" if target is None else "series"
        raise InputError(f"{state} does not know its {option} column's name; give --{option}.")
    weight = forecaster.notes_.get("weight")
    features = [*(schema.names or ()), *[weight] * (weight is not None)]
    return {
        "target": target,
        "features": features,
        "time": time or schema.time_column,
        "series": series,
    }
