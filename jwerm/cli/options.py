"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def option(help: str, metavar: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, metavar=metavar)


File = Annotated[Path, typer.Argument(help="A CSV or Parquet file.")]
Out = Annotated[Path | None, option("Write the forecasts to this CSV or Parquet file.", "FILE")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Engine = Annotated[str, option("auto, native or xla.", "NAME")]
DateFormat = Annotated[str | None, option("How dates are written: %d/%m/%Y.", "FORMAT")]
Decimal = Annotated[str | None, option("The decimal mark, a point or a comma.", "MARK")]
Timezone = Annotated[str | None, option("The zone of local times: Europe/Paris.", "ZONE")]
Time = Annotated[str | None, option("The column of dates, timestamps or numbers.", "COL")]
Series = Annotated[str | None, option("The column of a panel's labels.", "COL")]
Weight = Annotated[str | None, option("The column of the rows' own weights.", "COL")]
Target = Annotated[str, option("The column to forecast.", "COL")]
Features = Annotated[str | None, option("By default, all other numeric columns.", "A,B")]
