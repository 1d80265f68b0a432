"""What ``jwerm transfer`` prints."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import jwerm
from jwerm import backends
from jwerm.cli.output import MOST_SHOWN, dumped, objects, wrapped
from jwerm.common.text import aligned, fold, listing, number
from jwerm.errors import InputError
from jwerm.io.timing.order import SharedTimes

if TYPE_CHECKING:
    from jwerm.cli.streams import Streams
    from jwerm.common.arguments import Length
    from jwerm.common.arrays import Reals
    from jwerm.io import Table
    from jwerm.transfer import Transfer

_HEADINGS = {
    "r2": "transfer",
    "alone_r2": "default alone",
    "detector_r2": "detector alone",
    "last_value_r2": "last value",
}


def as_text(
    streams: Streams, result: Transfer, out: Path | None, plot: Path | None, save: Path | None
) -> str:
    each, first = objects(result.by_stream), streams.first
    shown = {key: heading for key, heading in _HEADINGS.items() if key in each[0]}
    cells = [
        [row["stream"], *(number(row[key]) for key in shown), f"{row['models_sent']:,}"]
        for row in each[:MOST_SHOWN]
    ]
    table = aligned([["R² by stream", *shown.values(), "models sent"], *cells])
    lines = []
    if len(each) > MOST_SHOWN:
        lines.append(f"Those are the first of {len(each):,}; --json has all.")
    lines.append(_clock(streams))
    lines.append(f"Target: {first.target_name}. Features: {', '.join(first.features) or 'none'}.")
    lines += [f"Left out: {name!r}, which {why}." for name, why in _left_out(streams).items()]
    lines += _notes(streams)
    if out is not None:
        lines.append(f"The forecasts are in {out}.")
    if plot is not None:
        lines.append(f"The plots are in {plot}.")
    if save is not None:
        lines.append(f"The state is in {save}; give it to jwerm update with new rows.")
    return "\n".join([str(result), "", table, "", *wrapped(lines)])


def as_json(streams: Streams, result: Transfer, delay: Length, engine: str) -> str:
    tables, settings = list(streams.tables.values()), result.settings
    scored = np.concatenate(result.scored)
    y = np.concatenate([table.target for table in tables])[scored]

    def loss(forecasts: Sequence[Reals] | None) -> float | None:
        if forecasts is None or not y.size:
            return None
        return float(np.square(np.concatenate(forecasts)[scored] - y).mean())

    as_run = (
        "preset",
        "detector",
        "selection",
        "window",
        "distance",
        "pool",
        "sender_filter",
        "seed",
    )
    return dumped(
        {
            "rows": len(scored),
            "scored_rows": len(y),
            "target": streams.first.target_name,
            "time": streams.first.time_name,
            "features": list(streams.first.features),
            "left_out": _left_out(streams),
            "notes": _notes(streams),
            "clock": streams.clock,
            **{name: getattr(settings, name) for name in as_run},
            "delay": delay,
            "engine": backends.choose(engine).name,
            "loss": loss(result.predictions),
            "baseline_loss": loss(_full_history(streams, result, delay, engine)),
            "alone_loss": loss(result.alone),
            "detector_loss": loss(result.detector_alone),
            "last_value_loss": loss(result.last_value),
            "summary": objects(result.summary),
            "by_stream": [
                row | {"file": str(streams.files[row["stream"]])}
                for row in objects(result.by_stream)
            ],
        }
    )


def _full_history(streams: Streams, result: Transfer, delay: Length, engine: str) -> list[Reals]:
    """Least squares on all of a stream's earlier rows, or its last value until there is a fit."""
    found = []
    times = streams.times or [None] * len(result.names)
    for (X, y), time, last in zip(streams.pairs.values(), times, result.last_value, strict=True):
        fits = last
        with suppress(InputError):  # A stream may be too short for any fit, or have no targets.
            fits = jwerm.walk_forward(
                X, y, jwerm.Expanding(), time=time, delay=delay, engine=engine, progress=False
            ).predictions[:, 0]
        found.append(np.where(np.isnan(fits), last, fits))
    return found


def _clock(streams: Streams) -> str:
    if streams.clock == "calendar":
        return (
            f"Clock: the calendar of {streams.first.time_name!r}, so no model arrives before its "
            "training rows happened. With --clock rows, the streams would start together."
        )
    sentence = "Clock: rows. The streams start together and advance row for row."
    if any(table.time is not None for table in streams.tables.values()):
        sentence += " The times only order each file, so a model may come from a later date."
    return sentence


def _left_out(streams: Streams) -> dict[str, str]:
    found: dict[str, tuple[str, str]] = {}
    for table in streams.tables.values():
        for name, reason in table.left_out.items():
            found.setdefault(fold(name), (name, reason))
    return dict(found.values())


def _notes(streams: Streams) -> list[str]:
    """List each note once, with its streams unless it holds for all."""
    found: dict[str, list[str]] = {}
    for name, table in streams.tables.items():
        for note in table.notes:
            found.setdefault(_reworded(note, table, streams.clock), []).append(name)
    return [
        note if len(names) == len(streams.tables) else f"{listing(names)}: {note}"
        for note, names in found.items()
    ]


def _reworded(note: str, table: Table, clock: str) -> str:
    """Reword the reader's note on ties, which offers ``--series`` and is untrue of rows."""
    if not isinstance(note, SharedTimes):
        return note
    effect = "never inform each other" if clock == "calendar" else "come in the file's order"
    return f"Some rows share a time in {table.time_name!r}; they {effect}.{note.clock_advice}"
