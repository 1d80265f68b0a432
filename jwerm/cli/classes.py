"""What ``jwerm backtest`` and ``jwerm update`` do differently when the target names classes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jwerm import ClassBacktest
from jwerm.cli import gaps, output
from jwerm.cli.reporting import Reading
from jwerm.common.arrays import Reals
from jwerm.data.design.categories import places_of
from jwerm.data.rows import Label
from jwerm.errors import InputError
from jwerm.io import Table


def labelled(table: Table, known: Sequence[Label] | None) -> Table:
    """Spell the table's classes as the ``known`` ones are spelt. Whole numbers become numbers."""
    if table.classes is None:
        return table
    names, known = [str(own) for own in table.classes], known or ()
    spelt = [f"{own:.0f}" if isinstance(own, float) else str(own) for own in known]
    fractions = [name for name in names if re.fullmatch(r"-?\d*[.,]\d+", name)]
    if 2 * len(fractions) > len(names) and not any(isinstance(own, str) for own in known):
        raise InputError(
            f"Column {table.target_name!r} holds {fractions[0]}, like a continuous measurement; "
            "give classes as text or whole numbers, or choose another --loss."
        )
    are_numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", name) for name in names)
    are_numbers &= not any(isinstance(own, str) for own in known)
    new = list(map(int, names)) if are_numbers else names
    places = places_of(names, spelt).tolist()
    classes = (own if at < 0 else known[at] for own, at in zip(new, places, strict=True))
    return replace(table, classes=tuple(classes))


def columns(classes: np.ndarray, probabilities: Reals) -> dict[str, np.ndarray]:
    """Give the most likely class as text, or none with no forecast, and the chance of each."""
    names = [f"{own:.0f}" if isinstance(own, float) else str(own) for own in classes.tolist()]
    is_blank = np.isnan(probabilities).any(axis=1) | (not names)
    best = np.where(is_blank, -1, np.pad(probabilities, ((0, 0), (0, 1))).argmax(axis=1))
    chances = {f"p({name})": own for name, own in zip(names, probabilities.T, strict=True)}
    return {"forecast": np.array([*names, ""])[best], **chances}


def reading(table: Table, result: ClassBacktest) -> Reading:
    used = output.roles(table) | dict.fromkeys(result.feature_names, "feature")
    return Reading(table, used, output.unused(table, result.left_out, used), table.notes)


def as_text(
    table: Table,
    result: ClassBacktest,
    forecasts: dict[str, np.ndarray],
    outputs: Mapping[str, Path | None],
) -> str:
    read = reading(table, result)
    lines = [*output.column_lines(dict(read.uses), table.left_out), *read.notes]
    asked = output.forecast_lines(table, forecasts, gaps.to_forecast(table))
    written = output.written_lines(table, outputs)
    return output.paragraphs([str(result)], output.wrapped(lines), asked, written)


def as_json(table: Table, result: ClassBacktest, forecasts: dict[str, np.ndarray]) -> str:
    return output.dumped(
        {
            "rows": len(result.forecast),
            "scored_rows": int(result.scored.sum()),
            "new_class_rows": len(result.new),
            "set_aside_rows": len(result.set_aside),
            "target": table.target_name,
            "time": table.time_name,
            "series": table.series_name,
            "features": list(result.feature_names),
            "left_out": table.left_out | result.left_out,
            "classes": result.classes.tolist(),
            "notes": [*result.notes, *table.notes],
            "score": "multinomial",
            "loss": result.forecast_loss,
            "baseline_loss": result.baseline_loss,
            "baselines": result.baselines,
            "accuracy": result.accuracy,
            "accuracies": result.accuracies,
            "gain": result.gain._asdict(),
            "by_series": None if result.by_series is None else output.objects(result.by_series),
            "forecasts": output.records(table, forecasts, gaps.to_forecast(table)),
        }
    )
