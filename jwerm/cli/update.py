"""``jwerm update`` and its options."""

import sys
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from jwerm.cli import devices as spread
from jwerm.cli.delivery import delivered
from jwerm.cli.options import (
    AllowGap,
    Columns,
    DateFormat,
    Decimal,
    Engine,
    File,
    Json,
    Missing,
    Out,
    Series,
    Sheet,
    Time,
    Timezone,
    Weight,
    option,
)
from jwerm.cli.rewording import in_options, in_rows_of, reworded
from jwerm.common import atomic
from jwerm.common.text import printable, quote

SOME_REFUSED = 3
"""The exit status of an update that took a panel's other series."""


@spread.shared
@in_options()
def update(
    state: Annotated[Path, typer.Argument(help="A file from jwerm backtest --save.")],
    file: File,
    target: Annotated[str | None, option("For a state that was saved from Python.", "COL")] = None,
    time: Time = None,
    series: Series = None,
    weight: Weight = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Leave the state as it is.")] = False,
    allow_gap: AllowGap = False,
    missing: Missing = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    columns: Columns = None,
    out: Out = None,
    json: Json = False,
    engine: Engine = "auto",
    devices: spread.Devices = None,
) -> None:
    """Add new rows to a saved state, and forecast them. Leave a target empty until it is known."""
    if not spread.is_first(devices):
        return

    import jwerm
    from jwerm import io
    from jwerm.cli import arguments, output, resuming

    io.check_outputs({"--out": out}, [file, state])
    # A state that is not there gets the message of its loading, and not that of its lock.
    with nullcontext() if dry_run or not state.is_file() else atomic.locked(state, wait=True):
        forecaster = jwerm.Forecaster.load(state, engine=engine, devices=spread.read(devices))
        given = {"target": target, "time": time, "series": series, "sample_weight": weight}
        layout, weights = resuming.layout_of(forecaster, state, given)
        reading = arguments.reading(missing, date_format, decimal, timezone, sheet, columns)
        table = io.read_table(file, like=layout, **reading)
        arguments.require_targets(table, loss=forecaster.loss, score=forecaster.score_by)

        before = forecaster.n_samples_seen_
        forecaster.set_params(missing=arguments.missing(table, forecaster.schema_.missing))
        with in_rows_of(table):
            forecaster.partial_fit(
                **arguments.rows(table, weights), allow_gap=allow_gap, on_error="skip"
            )
        refused = {name: reworded(text) for name, text in forecaster.refused_.items()}
        forecaster.file_layout_ = asdict(table.layout)
        notes = [*table.notes, *forecaster.cautions_]
        if dry_run:
            notes.append("The state was left as it was.")
        table = replace(table, notes=tuple(notes))
        forecasts = output.columns(forecaster.forecast_, forecaster.interval, forecaster.levels_)
        describe = output.update_as_json if json else output.update_as_text
        text = describe(table, forecasts, forecaster.n_samples_seen_ - before, refused)
        with delivered(text, forecaster, None if dry_run else state):
            if out is not None:
                io.write_forecasts(out, table, forecasts)
    for name, text in refused.items():
        print(printable(f"jwerm: Series {quote(name)} was refused. {text}"), file=sys.stderr)
    if refused:
        raise typer.Exit(SOME_REFUSED)
