"""What ``jwerm update`` does with each kind of state."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import typer

from jwerm import Forecaster, MultiStepForecaster, io
from jwerm.cli import arguments, classes, forecast_output, output, plans, resuming
from jwerm.cli.delivery import delivered
from jwerm.cli.rewording import in_options, in_rows_of, reworded
from jwerm.common.text import counted, fold, listing, nearest, quote
from jwerm.errors import InputError
from jwerm.io import Table
from jwerm.io.layout import Layout


class Request(NamedTuple):
    """The options that all kinds of state take.

    Attributes:
        columns: The names that the user gave for the roles of a state that was saved from Python.
    """

    state: Path
    columns: dict[str, str | None]
    reading: arguments.Spelling
    outputs: Mapping[str, Path | None]
    allow_gap: bool
    dry_run: bool
    json: bool

    @property
    def saved_to(self) -> Path | None:
        return None if self.dry_run else self.state

    def notes(self, *found: str) -> list[str]:
        return [*found, "The state was left as it was."] if self.dry_run else [*found]


def one_step(forecaster: Forecaster, request: Request, file: Path) -> dict[str, str]:
    """Add the rows and forecast them. Give the message for each series that was refused."""
    layout, weights = resuming.layout_of(forecaster, request.state, request.columns)
    known = forecaster.schema_.classes
    table = io.read_table(file, like=layout, classes=known is not None, **request.reading)
    table = classes.labelled(table, known)
    arguments.require_targets(table, loss=forecaster.loss, score=forecaster.score_by)

    before = forecaster.n_samples_seen_
    _remember(forecaster, table)
    with in_rows_of(table):
        forecaster.partial_fit(
            **arguments.rows(table, weights), allow_gap=request.allow_gap, on_error="skip"
        )
    refused = {name: reworded(text) for name, text in forecaster.refused_.items()}
    table = replace(table, notes=tuple(request.notes(*table.notes, *forecaster.cautions_)))
    if known is None:
        forecasts = output.columns(forecaster.forecast_, forecaster.interval, forecaster.levels_)
    else:
        forecasts = classes.columns(forecaster.classes_, forecaster.probabilities_)
    describe = output.update_as_json if request.json else output.update_as_text
    text = describe(table, forecasts, forecaster.n_samples_seen_ - before, refused)
    with delivered(text, forecaster, request.saved_to):
        if out := request.outputs["--out"]:
            io.write_forecasts(out, table, forecasts)
    return refused


@in_options("forecast")
def many_steps(
    forecaster: MultiStepForecaster,
    request: Request,
    file: Path,
    context: typer.Context,
    future: Path | None,
    reach: str | None,
    about: str,
) -> dict[str, str]:
    """Add the rows and the plans, and refresh every forecast. Give the refusals likewise."""
    layout, _ = resuming.layout_of(forecaster, request.state, request.columns)
    table = io.read_table(file, like=layout, plans=True, **request.reading)
    rows, notes = arguments.table_rows(table), [*table.notes]
    _require_whole_or_plans(table, layout)
    if not (has_targets := arguments.has_targets(table)):
        notes += [f"No row has {quote(table.target_name)}, so all were taken as plans."]
        notes += plans.on_unused(table)
    # The plans may have other features than this file, and are spelt like it.
    like = replace(table.layout, features=layout.features, categories=layout.categories)
    planned = plans.read(future, like, request.reading["decimal"]) if future else None

    before = forecaster.n_samples_seen_
    _remember(forecaster, table)
    if reach is not None:
        forecaster.set_params(reach=arguments.length(reach))
    with in_rows_of(table, planned):
        forecaster.partial_fit(
            rows["X"] if has_targets else plans.columns(table),
            rows["y"] if has_targets else None,
            time=rows.get("time"),
            series=rows.get("series"),
            future=planned and plans.columns(planned),
            allow_gap=request.allow_gap,
            on_error="skip",
        )
    refused = {name: reworded(text, "forecast") for name, text in forecaster.refused_.items()}
    read = f"Read {counted(len(table.target), 'row')}"
    read += f", and refused those of series {listing(refused)}." if refused else "."
    notes = request.notes(read, *notes, *plans.notes(planned), *forecaster.cautions_)
    counts = {"new_rows": forecaster.n_samples_seen_ - before, "refused": refused}
    run = forecast_output.Run(forecaster.result_, table, notes, counts=counts)
    outputs = request.outputs
    text = forecast_output.as_json(run) if request.json else forecast_output.as_text(run, outputs)
    with delivered(text, forecaster, request.saved_to):
        forecast_output.write(context, run, outputs, about)
    return refused


def _remember(forecaster: Forecaster | MultiStepForecaster, table: Table) -> None:
    """Keep the file's spellings and codes for missing values, for later updates."""
    forecaster.set_params(missing=arguments.missing(table, forecaster.schema_.missing))
    forecaster.file_layout_ = asdict(table.layout)


def _require_whole_or_plans(table: Table, layout: Layout) -> None:
    """Refuse targets without their features, and what seems a history with its target renamed."""
    absent = [name for name in layout.inputs if name not in table.layout.inputs]
    if absent and arguments.has_targets(table):
        raise InputError(
            f"The file has targets but lacks {listing(absent)}, which the first file had. Its "
            f"header has {listing(table.column_order)}; add or rename what it lacks. A column may "
            "be empty."
        )
    others = plans.unused(table)
    if others and not absent and fold(layout.target) not in map(fold, table.column_order):
        raise InputError(
            f"No column is named {quote(layout.target)}.{nearest(layout.target, others)} The file "
            f"has {listing(others)} besides the features; rename the target's column, or add it "
            "empty if the rows are plans."
        )
