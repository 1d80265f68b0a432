"""What the commands print and write of a forecast of many steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import typer

import jwerm
from jwerm import Forecast, io
from jwerm.cli import output
from jwerm.cli.rewording import reworded
from jwerm.common.arrays import Integers
from jwerm.data.labels import name_of
from jwerm.horizons.table.keys import WHOLE
from jwerm.io import Table
from jwerm.io.write import Steps


@dataclass(frozen=True)
class Run:
    """A forecast, and the file that it has just read.

    Attributes:
        read_notes: Sentences on the files and their rows.
        current: The column of the user's own forecast.
        counts: After an update, its counts of rows and its refused series, as the JSON has them.
    """

    result: Forecast
    table: Table
    read_notes: Sequence[str]
    current: str | None = None
    counts: Mapping[str, object] = field(default_factory=dict)

    @property
    def has_backtest(self) -> bool:
        return self.result.outlook.scores is not None

    @cached_property
    def series(self) -> Integers:
        """The rows of the series to give. An update leaves out those that have ended."""
        has_forecast = ~np.isnan(self.result.values).all(axis=1)
        return np.flatnonzero(has_forecast & (self.has_backtest | self.result.live))

    @cached_property
    def totals(self) -> tuple[Integers, dict[str, list[str]]]:
        """The rows of the totals, and their names. A lone series is its own total."""
        keys = self.result.outlook.layout.keys
        names = keys.total_names or [(WHOLE, WHOLE)]
        rows = np.arange(len(names)) + (len(keys.labels) if keys.total_names else 0)
        return rows, {"over": [over for over, _ in names], "total": [own for _, own in names]}

    @cached_property
    def notes(self) -> list[str]:
        """Those that the result does not have."""
        return [
            reworded(own, "forecast") for own in self.read_notes if own not in self.result.notes
        ]

    @cached_property
    def uses(self) -> dict[str, str]:
        """How each column was used."""
        table, found = self.result.outlook.layout.table, output.roles(self.table)
        for name in [*table.design.numbers, *table.design.levels]:
            is_ahead = any(own == name or own.startswith(f"{name}=") for own in table.ahead)
            found[name] = "known ahead" if is_ahead else "its past"
        return found | ({self.current: "your forecast"} if self.current else {})

    @cached_property
    def left_out(self) -> dict[str, str]:
        design = self.result.outlook.layout.table.design
        return output.unused(self.table, design.left_out, self.uses)

    def steps(self, rows: Integers, labels: Mapping[str, Sequence[str]]) -> Steps:
        """Lay out the forecasts of some series or totals, with one row for each step."""
        outlook, horizon = self.result.outlook, self.result.horizon
        latest, layout = outlook.latest, outlook.layout
        values = output.columns(
            latest.forecast[rows, :horizon],
            lambda level: latest.ends[rows, :, outlook.levels.index(level), :horizon].swapaxes(
                0, 1
            ),
            outlook.levels,
        )
        return Steps(labels, layout.table.clock, layout.times[outlook.periods_ahead(rows)], values)


def as_text(run: Run, outputs: Mapping[str, Path | None]) -> str:
    verdict, lines = str(run.result), []
    if run.has_backtest:
        lines = output.column_lines(run.uses, output.unused(run.table, {}, run.uses))
    said = " ".join(verdict.split())
    lines += [
        *run.notes,
        *(note for note in run.result.notes if " ".join(note.split()) not in said),
    ]
    series, horizon = len(run.series), run.result.horizon
    first = _of_series(run, run.series[: output.FEW_SHOWN])[: output.FEW_SHOWN]
    shown = output.first_lines(first, series * horizon)
    return output.paragraphs(
        [verdict], output.wrapped(lines), shown, output.written_lines(run.table, outputs)
    )


def as_json(run: Run) -> str:
    result, table = run.result, run.table
    found = {
        "rows": len(table.target),
        **run.counts,
        "target": table.target_name,
        "time": table.time_name,
        "series": table.series_name,
        "columns": run.uses,
        "left_out": run.left_out,
        "notes": [*run.notes, *result.notes],
        "horizon": result.horizon,
        "seasons": list(result.seasons),
    }
    if run.has_backtest:
        named = zip(
            output.objects(result.by_series), result.outlook.layout.keys.labels, strict=True
        )
        found["overall"], found["by_step"] = result.overall, output.objects(result.by_step)
        found["by_series"] = [own | {"series": label} for own, label in named]
        found["by_total"] = output.objects(result.by_total)
    found["totals"] = _records(run, run.steps(*run.totals))
    return output.dumped(found | {"forecasts": _of_series(run, run.series)})


def write(context: typer.Context, run: Run, outputs: Mapping[str, Path | None], about: str) -> None:
    """Write the forecasts, the totals and the report, where they are asked for."""
    if out := outputs["--out"]:
        parts = run.result.outlook.layout.keys.columns.values()
        labels = {
            name: [name_of(label) for label in own[run.series].tolist()]
            for name, own in zip(run.table.layout.series_columns, parts, strict=False)
        }
        io.write_steps(out, run.table, run.steps(run.series, labels))
    if totals_out := outputs["--totals-out"]:
        io.write_totals(totals_out, run.table, run.steps(*run.totals))
    if report := outputs["--report"]:
        from jwerm.cli import reporting

        read = reporting.Reading(run.table, run.uses, run.left_out, run.notes)
        described = reporting.described(context, read, about)
        jwerm.report.write(run.result, report, described)


def _of_series(run: Run, rows: Integers) -> list[output.Record]:
    names = run.result.outlook.layout.keys.labels
    labels = {"series": [names[row] for row in rows]} if run.table.series_name else {}
    return _records(run, run.steps(rows, labels))


def _records(run: Run, steps: Steps) -> list[output.Record]:
    ticks, horizon = steps.ticks.ravel().tolist(), run.result.horizon
    found: dict[str, Sequence[str | float]] = {}
    if run.table.time is None:
        found["row"] = [tick + 1 for tick in ticks]
    else:
        shown = {tick: steps.clock.show(tick) for tick in set(ticks)}
        found["time"] = [shown[tick] for tick in ticks]
    found |= {name: np.repeat(own, horizon).tolist() for name, own in steps.labels.items()}
    found["step"] = [*range(1, horizon + 1)] * len(steps.ticks)
    return output.by_row(found | {name: own.ravel().tolist() for name, own in steps.values.items()})
