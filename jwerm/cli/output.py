"""What the commands print and write."""

from __future__ import annotations

import json
import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from jwerm.cli import arguments, gaps
from jwerm.common.text import aligned, counted, listing, printable
from jwerm.data import spill
from jwerm.data.labels import Coded, read_labels
from jwerm.data.times import read_times
from jwerm.evaluation.changes.table import DATES, Changes
from jwerm.evaluation.findings import findings_of

if TYPE_CHECKING:
    from jwerm import Backtest, Gain
    from jwerm.common.arrays import Integers, Reals
    from jwerm.evaluation.schemes import Records
    from jwerm.io import Table

Record: TypeAlias = dict[str, str | float]
MOST_SHOWN = 50
FEW_SHOWN = 6
"""So many forecasts are printed below a verdict, which more would bury."""
_WRITTEN = {
    "--out": "The forecasts are",
    "--totals-out": "The totals are",
    "--weights-out": "The sample weights are",
    "--coefficients-out": "The coefficients are",
    "--report": "The report is",
    "--save": "The state is",
}
_ON_HORIZON = (
    "Each of them was forecast from targets a whole --delay old. To forecast every step from the "
    "newest ones, use jwerm forecast --horizon N."
)


def columns(
    forecast: Reals, interval: Callable[[float], Iterable[Reals]], levels: Iterable[float]
) -> dict[str, Reals]:
    found = {"forecast": forecast}
    for level in levels:
        found[f"lower_{level:g}"], found[f"upper_{level:g}"] = interval(level)
    return found


def as_text(
    table: Table,
    result: Backtest,
    forecasts: dict[str, Reals],
    outputs: dict[str, Path | None],
    on_slopes: list[str],
) -> str:
    reasons = {n: why for n, why in left_out(table, result).items() if n not in result.left_out}
    lines = [*column_lines(uses(table, result), reasons), *notes(table, result)]
    awaited = gaps.to_forecast(table)
    asked = forecast_lines(table, forecasts, awaited)
    if awaited.size and _is_delayed(result):
        asked += wrapped([_ON_HORIZON])
    return paragraphs(
        [str(result)], wrapped(lines), on_slopes, asked, written_lines(table, outputs)
    )


def _is_delayed(result: Backtest) -> bool:
    """Tell whether a target takes more than one step to become known."""
    found = findings_of(result)
    delay = found.timeline.delay
    return delay.value > (1.5 * found.schema.spacing if delay.is_time else 1)


def paragraphs(*blocks: Sequence[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def column_lines(used: Mapping[str, str], reasons: Mapping[str, str]) -> list[str]:
    names = [name if use == "feature" else f"{name} ({use})" for name, use in used.items()]
    others = [f"Left out: {name!r}, which {reason}." for name, reason in reasons.items()]
    return [f"Used: {', '.join(names)}.", *others]


def written_lines(table: Table, outputs: Mapping[str, Path | None]) -> list[str]:
    """Say where the files went."""
    lines = [f"{_WRITTEN[option]} in {path}." for option, path in outputs.items() if path]
    if outputs.get("--save") and table.time is None:
        lines.append("With no time column, jwerm update cannot use the state.")
    return wrapped(lines)


def roles(table: Table) -> dict[str, str]:
    found = {table.target_name: "target", table.time_name: "time", table.series_name: "series"}
    return {name: role for name, role in found.items() if name is not None}


def uses(table: Table, result: Backtest) -> dict[str, str]:
    """Say how each column was used."""
    findings = findings_of(result)
    design, schema = findings.built.design, findings.schema
    parts = {name: [role] for name, role in roles(table).items()}
    found = [(name, "feature") for name in design.numbers]
    found += [(name, f"{len(levels):,} categories") for name, levels in design.levels.items()]
    found += [(name, f"lag {length}") for name, length in design.lagging.lags]
    found += [(table.time_name or "", term) for term in design.terms]
    found += [(name, "row weight") for role, name in schema.columns if role in schema.weighted]
    for name, use in found:
        parts.setdefault(name, []).append(use)
    return {name: ", ".join(own) for name, own in parts.items()}


def left_out(table: Table, result: Backtest) -> dict[str, str]:
    return unused(table, result.left_out, uses(table, result))


def unused(table: Table, by_library: dict[str, str], used: Collection[str]) -> dict[str, str]:
    """Give the columns that the reader or the library left out, in the file's order."""
    reasons = table.left_out | by_library
    return {name: reasons[name] for name in table.column_order if name in reasons.keys() - used}


def notes(table: Table, result: Backtest) -> list[str]:
    """Give those that the verdict does not have."""
    return [*table.notes, *gaps.sentences(table, findings_of(result).built.gaps, result.forecast)]


def as_json(
    table: Table, result: Backtest, forecasts: dict[str, Reals], delay: int | float | str
) -> str:
    found, series = findings_of(result), result.by_series
    best, label = found.best_in_hindsight
    cadences = result.retraining
    return dumped(
        {
            "rows": len(result.forecast),
            "scored_rows": spill.count(np.asarray, result.scored),
            "set_aside_rows": len(result.set_aside),
            "clipped_rows": len(result.clipped),
            "set_aside": records(table, {}, result.set_aside),
            "target": table.target_name,
            "time": table.time_name,
            "series": table.series_name,
            "features": list(found.schema.names or ()),
            "columns": uses(table, result),
            "left_out": left_out(table, result),
            "calendar": result.calendar and str(result.calendar),
            "gap_rows": gaps.rows_with_gaps(table, found.built.gaps),
            "giveaways": [list(found.features) for found in result.giveaways],
            "notes": [
                *(str(each) for each in (*result.giveaways, result.overlap) if each),
                *(note for note in found.design if not note.startswith("Left out")),
                *notes(table, result),
            ],
            "delay": delay,
            "engine": result.engine,
            "score": result.score,
            "loss": result.forecast_loss,
            "baseline_loss": result.baseline_loss,
            "last_value_loss": result.last_value_loss,
            "baselines": result.baselines,
            "season": result.season,
            "current_loss": result.current_loss,
            "gain": _gain(result.gain),
            "gain_over_current": _gain(result.gain_over_current),
            "coverage": {f"{level:g}": share for level, share in result.coverage.items()},
            "forgetting_helps": result.forgetting_helps,
            "experts": objects(result.experts),
            "sources": result.sources,
            "half_life": result.half_life,
            "last_value_share": result.last_value_share,
            "best_in_hindsight": {"scheme": label, "loss": found.losses.schemes[best]},
            "changes": _changes(table, found.changes),
            "retraining": cadences
            and {
                "schemes": cadences.schemes,
                "cadences": cadences.cadences,
                "loss": cadences.loss.tolist(),
            },
            "by_series": None if series is None else objects(series),
            "forecasts": records(table, forecasts, gaps.to_forecast(table)),
        }
    )


def update_as_text(
    table: Table, forecasts: dict[str, Reals], added: int, refused: dict[str, str]
) -> str:
    rows, skipped = len(table.target), _rows_of_series(table, refused)
    counts = f"Of {counted(rows, 'row')}, new: {added:,}; known already: {rows - added - skipped:,}"
    counts += f"; refused: {skipped:,}, of series {listing(refused)}." if refused else "."
    lines = wrapped([counts, *table.notes])
    if asked := forecast_lines(table, forecasts, spill.where(np.isnan, table.target), MOST_SHOWN):
        return "\n".join([*lines, "", *asked])
    return "\n".join([*lines, "To ask for a forecast, add a row with an empty target."])


def _rows_of_series(table: Table, names: Collection[str]) -> int:
    if not names:
        return 0
    codes, _, _ = read_labels(Coded(table.series_codes, table.series_labels), tuple(names))
    return spill.count(lambda own: own < len(names), codes)


def update_as_json(
    table: Table, forecasts: dict[str, Reals], added: int, refused: dict[str, str]
) -> str:
    found = {"rows": len(table.target), "new_rows": added, "refused": refused, "notes": table.notes}
    return dumped(
        found | {"forecasts": records(table, forecasts, spill.where(np.isnan, table.target))}
    )


def forecast_lines(
    table: Table, forecasts: dict[str, Reals], rows: Integers, most: int = FEW_SHOWN
) -> list[str]:
    return first_lines(records(table, forecasts, rows[:most]), len(rows))


def first_lines(first: list[Record], count: int) -> list[str]:
    """Lay out the first of so many forecasts as a table, if there are any."""
    if not first:
        return []
    cells = [[cell(value) for value in row.values()] for row in first]
    lines = [aligned([list(first[0]), *cells])]
    if count > len(first):
        lines.append(f"Those are the first of {count:,} forecasts; --out has all.")
    return lines


def cell(value: str | float) -> str:
    if isinstance(value, str):
        return printable(value) or "none"
    return "none" if math.isnan(value) else f"{value:,.6g}" if abs(value) < 1e5 else f"{value:,.0f}"


def records(table: Table, forecasts: dict[str, Reals], at: Integers) -> list[Record]:
    keys: dict[str, list] = {"row": (table.order[at] + 1).tolist()}
    if table.time is not None and at.size:
        ticks, clock = read_times(arguments.times(table), None)
        keys = {"time": [clock.show(tick) for tick in ticks[at]]}
    if table.series_name is not None:
        keys["series"] = [table.series_labels[code] for code in table.series_codes[at]]
    found = keys | {name: values[at].tolist() for name, values in forecasts.items()}
    return by_row(found)


def by_row(found: Mapping[str, Sequence]) -> list[Record]:
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def _changes(table: Table, changes: Changes) -> list[dict[str, object]]:
    """Give the changes their times, or the file's rows, as the other records have them."""
    found = [own | {"hindsight": True} for own in objects(changes.table)]
    for name, rows in zip(DATES, changes.rows.T, strict=True):
        for own, place in zip(found, records(table, {}, rows), strict=True):
            own[name] = place["time" if "time" in place else "row"]
    return found


def _gain(gain: Gain | None) -> dict[str, float] | None:
    return gain and gain._asdict()


def objects(records: Records) -> list[dict]:
    return [dict(zip(records.dtype.names or (), row, strict=True)) for row in records.tolist()]


def wrapped(lines: list[str]) -> list[str]:
    return [textwrap.fill(printable(line), 88, break_long_words=False) for line in lines]


def dumped(found: dict[str, object]) -> str:
    def finite(value: object) -> object:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(found), indent=2, allow_nan=False)
