"""The verdict on a combination of forecasts."""

import textwrap

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.text import MOST_NAMED, aligned, counted, printable, quote, shortened
from jwerm.data.rows import Data
from jwerm.evaluation.rivals import Rival, Rivals
from jwerm.losses import SQUARED
from jwerm.online.combining.mixing import Mixed
from jwerm.online.timeline import Timeline
from jwerm.report.phrases import (
    compared,
    error,
    error_heading,
    is_same,
    percent,
    relative,
    sureness,
)
from jwerm.report.verdict import paragraph


def verdict(
    rivals: Rivals,
    mixed: Mixed,
    data: Data,
    timeline: Timeline,
    left_out: dict[str, str],
    first_row: int = 0,
) -> str:
    """Lay out the verdict for a terminal. Rows with no times are counted from ``first_row``."""
    lines = [*rivals.inputs.items(), ("their average", rivals.mean)]
    if mixed.wild.any():
        lines.append(("average without outliers", rivals.screened_mean))
    headings = ["", "rows", error_heading(SQUARED), "combined", "squared error"]
    table = aligned([headings, *(_cells(*line) for line in lines)])
    notes = [
        f"Scored on {rivals.mean.rows:,} of {counted(len(data), 'row')} {timeline}.",
        *_on_wild_values(mixed, data, first_row),
        *(f"Left out: {quote(name)}, which {reason}." for name, reason in left_out.items()),
    ]
    advice = " ".join([*_on_the_mean(rivals), _on_the_inputs(rivals.inputs)])
    return "\n\n".join(
        [paragraph(advice), textwrap.indent(table, "  "), "\n".join(map(paragraph, notes))]
    )


def _on_the_mean(rivals: Rivals) -> list[str]:
    mean, screened = rivals.mean, rivals.screened_mean
    found = [f"The combination has {_against(mean, 'the plain average of the inputs')}."]
    if percent(screened.gain.estimate) != percent(mean.gain.estimate):
        found.append(f"It has {_against(screened, 'their average without outliers')}.")
    if screened.gain.is_supported and _is_beaten(screened):
        return [*found, sureness(screened.gain)]
    if _is_beaten(screened):
        return [*found, "That gain could be chance, so the plain average may do as well."]
    return [*found, "Weighting the inputs by their record gained nothing."]


def _on_the_inputs(inputs: dict[str, Rival]) -> str:
    scored = (name for name, rival in inputs.items() if rival.rows)
    name = min(scored, key=lambda name: inputs[name].gain.estimate)
    best = inputs[name]
    found = f"It has {_against(best, f'the best input, {quote(name)}')}"
    if best.gain.high < 0:
        return f"{found}, so that input is better alone."
    if not _is_beaten(best):
        return f"{found}, so it gained nothing on that input alone."
    return f"{found}." if best.gain.is_supported else f"{found}, which could be chance."


def _against(rival: Rival, name: str) -> str:
    return compared(rival.forecast_loss, rival.loss, name, SQUARED)


def _is_beaten(rival: Rival) -> bool:
    return rival.gain.estimate > 0 and not is_same(rival.forecast_loss, rival.loss)


def _cells(name: str, rival: Rival) -> list[str]:
    cells = [printable(shortened(name, 30)), f"{rival.rows:,}"]
    if not rival.rows:
        return [*cells, "", "", ""]
    own, other = rival.forecast_loss, rival.loss
    return [*cells, error(other, SQUARED), error(own, SQUARED), relative(own, other)]


def _on_wild_values(mixed: Mixed, data: Data, first_row: int) -> list[str]:
    schema = data.schema

    def place(row: int) -> str:
        where = f"in row {row + first_row}"
        if schema.clock and data.time is not None:
            where = f"at {schema.clock.show(data.time[row])}"
        if schema.series and data.series is not None:
            where += f" in {quote(schema.series[data.series[row]])}"
        return where

    def places(rows: Integers) -> str:
        more = f" and {len(rows) - MOST_NAMED:,} more" if len(rows) > MOST_NAMED else ""
        return ", ".join(map(place, rows[:MOST_NAMED])) + more

    found = [
        f"Left out: {counted(len(rows), 'outlier')} of {quote(name)}, {places(rows)}."
        for name, rows in zip(schema.labels, map(np.flatnonzero, mixed.wild.T), strict=True)
        if rows.size
    ]
    if (rows := np.flatnonzero(mixed.wild_target)).size:
        found.append(
            f"Not scored: {counted(len(rows), 'target')} far from every input, {places(rows)}."
        )
    return found
