"""The commands, and the one place where bad input becomes a message."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from jwerm.cli import demo_data, installation, standard_output
from jwerm.cli.backtest import backtest
from jwerm.cli.combine import combine
from jwerm.cli.forecast import forecast
from jwerm.cli.options import Engine, Json, Out, Report
from jwerm.cli.repeats import Command
from jwerm.cli.transfer import transfer
from jwerm.cli.update import update
from jwerm.common.text import printable
from jwerm.errors import InputError

app = typer.Typer(
    help="How much of the past should your model remember?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for command in (forecast, backtest, update, combine, transfer):
    app.command(cls=Command)(command)


@app.command(cls=Command)
def demo(
    context: typer.Context,
    out: Out = None,
    report: Report = Path("jwerm-demo.html"),
    json: Json = False,
    engine: Engine = "auto",
) -> None:
    """Backtest the daily hedge ratio of the NASDAQ against the S&P 500, and write its report."""
    with TemporaryDirectory() as folder:
        returns = demo_data.write_returns(Path(folder))
        print(demo_data.STORY, end="\n\n", file=sys.stderr if json else sys.stdout)
        backtest(
            context,
            returns,
            target="nasdaq",
            time="date",
            out=out,
            report=report,
            about=" ".join(demo_data.STORY.split()),
            json=json,
            engine=engine,
        )


app.command(cls=Command)(installation.info)


def main() -> None:
    try:
        with standard_output.checked():
            app(prog_name="jwerm")
    except InputError as error:
        print(f"jwerm: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
