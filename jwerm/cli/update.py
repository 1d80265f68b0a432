"""``jwerm update`` and its options."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from jwerm.cli import devices as spread
from jwerm.cli.delivery import check_outputs
from jwerm.cli.options import (
    About,
    AllowGap,
    Columns,
    DateFormat,
    Decimal,
    Engine,
    Future,
    Json,
    Missing,
    OptionalFile,
    Out,
    Reach,
    Report,
    Series,
    Sheet,
    Time,
    Timezone,
    TotalsOut,
    Weight,
    option,
)
from jwerm.cli.rewording import in_options
from jwerm.common import atomic
from jwerm.common.text import printable, quote
from jwerm.errors import InputError

SOME_REFUSED = 3
"""The exit status of an update that took a panel's other series."""
_FOR_ONE_STEP = "--weight", "--engine", "--devices"
_FOR_MANY_STEPS = "--future", "--reach", "--totals-out", "--report", "--about"
_FOR_TRANSFER = "--join", "--remove"


@spread.shared
@in_options()
def update(
    context: typer.Context,
    state: Annotated[Path, typer.Argument(help="A file from --save.")],
    file: OptionalFile = None,
    more: Annotated[
        list[Path] | None, typer.Argument(help="For a state from jwerm transfer, further streams.")
    ] = None,
    join: Annotated[str | None, option("The new streams of such a state.", "A,B")] = None,
    remove: Annotated[str | None, option("Streams to take out of it.", "A,B")] = None,
    future: Future = None,
    target: Annotated[str | None, option("For a state that was saved from Python.", "COL")] = None,
    time: Time = None,
    series: Series = None,
    weight: Weight = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Leave the state as it is.")] = False,
    reach: Reach = None,
    allow_gap: AllowGap = False,
    missing: Missing = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    columns: Columns = None,
    out: Out = None,
    totals_out: TotalsOut = None,
    report: Report = None,
    about: About = "",
    json: Json = False,
    engine: Engine = "auto",
    devices: spread.Devices = None,
) -> None:
    """Add new rows to a saved state, and forecast. Leave a target empty until it is known."""
    if not spread.is_first(devices):
        return

    import jwerm
    from jwerm.cli import arguments, updating
    from jwerm.persist.forecaster_file import FILE, Kind

    outputs = {"--out": out, "--totals-out": totals_out, "--report": report}
    files = [file, *(more or ())] if file else []
    if not (files or remove):
        raise InputError("There is no file of new rows; give one after the state.")
    check_outputs(outputs, [*files, state, future])
    given = {"target": target, "time": time, "series": series, "sample_weight": weight}
    reading = arguments.reading(missing, date_format, decimal, timezone, sheet, columns)
    request = updating.Request(state, given, reading, outputs, allow_gap, dry_run, json)
    # A state that is not there gets the message of its loading, and not that of its lock.
    with nullcontext() if dry_run or not state.is_file() else atomic.locked(state, wait=True):
        if Kind.of(FILE.header(state)) is Kind.TRANSFER:
            from jwerm.cli.transfer_update import advance

            unused = (*_FOR_MANY_STEPS, "--weight")
            _refuse(context, unused, f"other states than one from jwerm transfer, as {state} is")
            shared = jwerm.transfer.Forecaster.load(
                state, engine=engine, devices=spread.read(devices)
            )
            joining, leaving = (arguments.names(own) or [] for own in (join, remove))
            advance(shared, request, files, joining, leaving)
            return
        forecaster = jwerm.Forecaster.load(state, engine=engine, devices=spread.read(devices))
        if more or file is None:
            raise InputError(f"{state} is not a state from jwerm transfer, so give it one file.")
        _refuse(context, _FOR_TRANSFER, f"a state from jwerm transfer, which {state} is not")
        if isinstance(forecaster, jwerm.MultiStepForecaster):
            _refuse(context, _FOR_ONE_STEP, f"forecasts of one step, and {state} has a horizon")
            refused = updating.many_steps(forecaster, request, file, context, future, reach, about)
        else:
            _refuse(context, _FOR_MANY_STEPS, f"a state from jwerm forecast, which {state} is not")
            refused = updating.one_step(forecaster, request, file)
    for name, text in refused.items():
        print(printable(f"jwerm: Series {quote(name)} was refused. {text}"), file=sys.stderr)
    if refused:
        raise typer.Exit(SOME_REFUSED)


def _refuse(context: typer.Context, options: tuple[str, ...], purpose: str) -> None:
    """Refuse any of some options that was given, since it is for another kind of state."""
    for parameter in context.command.params:
        if (
            parameter.opts[0] in options
            and context.params[parameter.name or ""] != parameter.default
        ):
            raise InputError(f"{parameter.opts[0]} is for {purpose}; leave the option out.")
