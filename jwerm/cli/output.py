"""What the commands print and write."""

from __future__ import annotations

import json
import math
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jwerm.text import printable

if TYPE_CHECKING:
    from jwerm import Backtest, Gain
    from jwerm.arrays import Reals
    from jwerm.backtesting.schemes import Records
    from jwerm.features.data import Schema
    from jwerm.tables import Table

MOST_SHOWN = 50


def columns(
    forecast: Reals, interval: Callable[[float], tuple[Reals, Reals]], levels: Iterable[float]
) -> dict[str, Reals]:
    found = {"forecast": forecast}
    for level in levels:
        found[f"lower_{level:g}"], found[f"upper_{level:g}"] = interval(level)
    return found


def as_text(
    table: Table, features: list[str], result: Backtest, out: Path | None, save: Path | None
) -> str:
    lines = [f"Target: {table.target_name}. Features: {', '.join(features) or 'none'}."]
    lines += [f"Left out: {name!r}, which {reason}." for name, reason in table.left_out.items()]
    lines += table.notes
    if out is not None:
        lines.append(f"The forecasts are in {out}.")
    if save is not None:
        caveat = " With no time column, jwerm update cannot use it." * (table.time is None)
        lines.append(f"The state is in {save}.{caveat}")
    return "\n".join([str(result), *wrapped(lines)])


def as_json(table: Table, features: list[str], result: Backtest, delay: Any) -> str:
    best, series = result.schemes[result.loss.argmin()], result.by_series
    cadences = result.retraining
    return dumped(
        {
            "rows": len(result.forecast),
            "scored_rows": int(result.scored.sum()),
            "set_aside_rows": len(result.set_aside),
            "clipped_rows": len(result.clipped),
            "target": table.target_name,
            "time": table.time_name,
            "series": table.series_name,
            "features": features,
            "left_out": table.left_out,
            "notes": table.notes,
            "delay": delay,
            "engine": result.engine,
            "score": result.score,
            "loss": result.forecast_loss,
            "baseline_loss": result.baseline_loss,
            "last_value_loss": result.last_value_loss,
            "current_loss": result.current_loss,
            "gain": _gain(result.gain),
            "gain_over_current": _gain(result.gain_over_current),
            "coverage": {f"{level:g}": share for level, share in result.coverage.items()},
            "forgetting_helps": result.forgetting_helps,
            "half_life": result.half_life,
            "last_value_share": result.last_value_share,
            "best_in_hindsight": {"scheme": best.label, "loss": best.loss},
            "retraining": cadences
            and {
                "schemes": cadences.schemes,
                "cadences": cadences.cadences,
                "loss": cadences.loss.tolist(),
            },
            "by_series": None if series is None else objects(series),
        }
    )


def update_as_text(table: Table, forecasts: dict[str, Reals], added: int, schema: Schema) -> str:
    from jwerm.backtesting.schemes import aligned

    rows, asked = len(table.target), _awaiting(table, forecasts, schema)
    lines = [
        f"Of {rows:,} row{'s' * (rows != 1)}, new: {added:,}; known already: {rows - added:,}."
    ]
    lines = wrapped([*lines, *table.notes])
    if not asked:
        return "\n".join([*lines, "To ask for a forecast, add a row with an empty target."])
    cells = [
        [printable(v) if isinstance(v, str) else f"{v:.6g}" for v in row.values()]
        for row in asked[-MOST_SHOWN:]
    ]
    more = [f"Those are the last of {len(asked):,}; --out has all."] * (len(asked) > MOST_SHOWN)
    return "\n".join([*lines, "", aligned([list(asked[0]), *cells]), *more])


def update_as_json(table: Table, forecasts: dict[str, Reals], added: int, schema: Schema) -> str:
    found = {"rows": len(table.target), "new_rows": added, "notes": table.notes}
    return dumped(found | {"forecasts": _awaiting(table, forecasts, schema)})


def _awaiting(table: Table, forecasts: dict[str, Reals], schema: Schema) -> list[dict[str, Any]]:
    """The rows that have no target yet."""
    from jwerm.cli.arguments import times
    from jwerm.features.times import read_times

    ticks, clock = read_times(times(table), schema.clock)
    return [
        {"time": clock.show(ticks[row])}
        | ({} if table.series is None else {"series": str(table.series[row])})
        | {name: float(values[row]) for name, values in forecasts.items()}
        for row in (table.target != table.target).nonzero()[0]
    ]


def _gain(gain: Gain | None) -> dict[str, float] | None:
    return gain and gain._asdict()


def objects(records: Records) -> list[dict[str, Any]]:
    return [dict(zip(records.dtype.names or (), row, strict=True)) for row in records.tolist()]


def wrapped(lines: list[str]) -> list[str]:
    return [textwrap.fill(printable(line), 88, break_long_words=False) for line in lines]


def dumped(found: dict[str, Any]) -> str:
    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(found), indent=2, allow_nan=False)
