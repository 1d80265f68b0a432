"""Commands and their options."""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from jwerm.cli import demo_data, installation, output
from jwerm.cli.options import (
    DateFormat,
    Decimal,
    Engine,
    Features,
    File,
    Json,
    Out,
    Series,
    Target,
    Time,
    Timezone,
    Weight,
    option,
)
from jwerm.cli.transfer import transfer
from jwerm.errors import InputError
from jwerm.text import printable

app = typer.Typer(
    help="How much of the past should your model remember?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def backtest(
    file: File,
    target: Target,
    time: Time = None,
    features: Features = None,
    series: Series = None,
    model: Annotated[
        str | None, option("linear, step, spline, fourier, polynomial, mlp or trees.", "NAME")
    ] = None,
    loss: Annotated[
        str | None, option("squared, logistic, poisson, absolute, huber:2 or pinball:0.9.", "NAME")
    ] = None,
    score: Annotated[str | None, option("Score by another loss, or by zero-one.", "NAME")] = None,
    seed: Annotated[int, option("For mlp and trees.", "N")] = 0,
    pooled: Annotated[bool, typer.Option("--pooled", help="Fit one model to all series.")] = False,
    memory: Annotated[str | None, option("Choose it per series, or shared.", "WHICH")] = None,
    weight: Weight = None,
    delay: Annotated[str, option("A target is known so much later: 1, 24, 2d.", "N")] = "1",
    refit_every: Annotated[str, option("Refit only so often: 100, 7d.", "N")] = "auto",
    select: Annotated[str, option("mix, leader or gradient.", "NAME")] = "mix",
    level: Annotated[str | None, option("Prediction intervals, in per cent.", "80,95")] = None,
    current_window: Annotated[str | None, option("Compare with the window you use.", "N")] = None,
    current_half_life: Annotated[str | None, option("Or with your half-life.", "N")] = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    out: Out = None,
    save: Annotated[Path | None, option("Save the state for jwerm update.", "FILE.npz")] = None,
    json: Json = False,
    engine: Engine = "auto",
) -> None:
    """Find how much history to remember, and forecast every row with no look-ahead."""
    import jwerm
    from jwerm import tables
    from jwerm.cli import arguments

    if out is not None:
        tables.check_output(out, file)
    if save is not None:
        tables.check_output(save, file, (".npz",))
    levels, current = arguments.levels(level), arguments.current(current_window, current_half_life)
    lengths = {"delay": arguments.length(delay), "refit_every": arguments.length(refit_every)}
    settings: dict[str, Any] = {
        "model": None if model is None or model.strip().lower() == "linear" else model,
        "loss": loss,
        "seed": seed,
        "pooled": pooled,
        "memory": memory,
        "select": select,
        "level": levels,
    } | lengths
    names = arguments.names(features)
    table = tables.read_table(
        file,
        target=target,
        features=names if names is None or weight is None else [*names, weight],
        time=time,
        series=series,
        date_format=date_format,
        decimal=decimal,
        timezone=timezone,
    )
    given = [*lengths.values(), *map(arguments.length, (current_window, current_half_life))]
    durations = [value for value in given if isinstance(value, str) and value != "auto"]
    if table.doubt and (save is not None or durations):
        raise InputError(table.doubt)
    if table.series is None and (pooled or memory):
        raise InputError("--pooled and --memory are for panels; name the labels with --series.")
    arguments.require_targets(table, loss=loss, score=score)
    weight = arguments.column(table, "--weight", weight)
    weights = {"sample_weight": weight} if weight else {}
    rows = arguments.rows(table, weights)
    if save is None:
        result = jwerm.backtest(**rows, **settings, score=score, current=current, engine=engine)
    else:
        forecaster = jwerm.Forecaster(**settings, score_by=score, engine=engine)
        result = forecaster.backtest(**rows, current=current)
        forecaster.file_layout_ = {"table": table.layout, "weights": weights}
        forecaster.save(save)
    if out is not None:
        tables.write_forecasts(out, table, output.columns(result.forecast, result.interval, levels))
    if json:
        print(output.as_json(table, list(rows["X"]), result, lengths["delay"]))
    else:
        print(output.as_text(table, list(rows["X"]), result, out, save))


@app.command()
def update(
    state: Annotated[Path, typer.Argument(help="A file from jwerm backtest --save.")],
    file: File,
    target: Annotated[str | None, option("For a state that was saved from Python.", "COL")] = None,
    time: Time = None,
    series: Series = None,
    weight: Weight = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Leave the state as it is.")] = False,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    out: Out = None,
    json: Json = False,
    engine: Engine = "auto",
) -> None:
    """Add new rows to a saved state, and forecast them. Leave a target empty until it is known."""
    import jwerm
    from jwerm import tables
    from jwerm.cli import arguments

    if out is not None:
        tables.check_output(out, file)
        tables.check_output(out, state)
    forecaster = jwerm.Forecaster.load(state, engine=engine)
    given = {"target": target, "time": time, "series": series, "sample_weight": weight}
    layout = arguments.layout_of(forecaster, state, given)
    table = tables.read_table(
        file, like=layout["table"], date_format=date_format, decimal=decimal, timezone=timezone
    )
    arguments.require_targets(table, loss=forecaster.loss, score=forecaster.score_by)
    before = forecaster.n_samples_seen_
    forecaster.partial_fit(**arguments.rows(table, layout["weights"]))
    forecaster.file_layout_ = layout | {"table": table.layout}
    notes = *table.notes, *forecaster.cautions_, *["The state was left as it was."] * dry_run
    table = replace(table, notes=notes)
    forecasts = output.columns(forecaster.forecast_, forecaster.interval, forecaster.levels_)
    # If the second write fails, running the command again repeats the first and loses nothing.
    if out is not None:
        tables.write_forecasts(out, table, forecasts)
    if not dry_run:
        forecaster.save(state)
    describe = output.update_as_json if json else output.update_as_text
    print(describe(table, forecasts, forecaster.n_samples_seen_ - before, forecaster.schema_))


app.command()(transfer)


@app.command()
def demo(out: Out = None, json: Json = False, engine: Engine = "auto") -> None:
    """Backtest the daily hedge ratio of the NASDAQ against the S&P 500."""
    print(demo_data.STORY, end="\n\n", file=sys.stderr if json else sys.stdout)
    with TemporaryDirectory() as folder:
        file = demo_data.write_returns(Path(folder))
        backtest(file, target="nasdaq", time="date", out=out, json=json, engine=engine)


@app.command()
def info() -> None:
    """Show versions, devices and which engine runs."""
    print(installation.describe())


def main() -> None:
    try:
        app(prog_name="jwerm")
    except InputError as error:
        print(f"jwerm: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
