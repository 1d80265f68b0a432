"""Commands and their options."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from jwerm.cli import demo_data, installation
from jwerm.cli.output import as_json, as_text, printable
from jwerm.errors import InputError

app = typer.Typer(
    help="How much of the past should your model remember?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(help: str, metavar: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, metavar=metavar)


Out = Annotated[Path | None, _option("Write the forecasts to this CSV or Parquet file.", "FILE")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of the verdict.")]
Engine = Annotated[str, _option("auto, native or xla.", "NAME")]


@app.command()
def backtest(
    file: Annotated[Path, typer.Argument(help="A CSV or Parquet file, one row a time step.")],
    target: Annotated[str, _option("The column to forecast.", "COL")],
    time: Annotated[str | None, _option("The column that orders the rows.", "COL")] = None,
    features: Annotated[
        str | None, _option("By default, all other numeric columns.", "A,B")
    ] = None,
    delay: Annotated[int, _option("A target is known this many rows later.", "N")] = 1,
    refit_every: Annotated[int, _option("Refit only every so many rows.", "N")] = 1,
    date_format: Annotated[
        str | None, _option("How dates are written: %d/%m/%Y.", "FORMAT")
    ] = None,
    decimal: Annotated[str | None, _option("The decimal mark, a point or a comma.", "MARK")] = None,
    out: Out = None,
    json: Json = False,
    engine: Engine = "auto",
) -> None:
    """Find how much history to remember, and forecast every row with no look-ahead."""
    import jwerm
    from jwerm import tables

    if out is not None:
        tables.check_output(out, file)
    names = None if features is None else [name for name in features.split(",") if name.strip()]
    table = tables.read_table(
        file, target=target, features=names, time=time, date_format=date_format, decimal=decimal
    )
    result = jwerm.backtest(
        table.features,
        {table.target_name: table.target},
        delay=delay,
        refit_every=refit_every,
        engine=engine,
    )
    if out is not None:
        tables.write_forecasts(out, table, result.forecast)
    print(as_json(table, result, delay) if json else as_text(table, result, out))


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
