"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def option(help: str, metavar: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, metavar=metavar)


def _piped(path: Path | None) -> Path | None:
    return Path("/dev/stdin") if str(path) == "-" else path


_FILE = typer.Argument(
    help="A CSV, TSV, Excel or Parquet file, a folder of Parquet, or - for standard input.",
    callback=_piped,
)
File = Annotated[Path, _FILE]
OptionalFile = Annotated[Path | None, _FILE]
Report = Annotated[Path | None, option("Write a report, as one offline page.", "FILE.html")]
Missing = Annotated[list[str] | None, option("Codes for a missing value: -200,X.", "CODES")]
Sheet = Annotated[str | None, option("The sheet of a workbook.", "NAME")]
Columns = Annotated[str | None, option("Names for a file that has no header.", "A,B")]
Out = Annotated[Path | None, option("Write the forecasts to this CSV or Parquet file.", "FILE")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
AllowGap = Annotated[
    bool, typer.Option("--allow-gap", help="Take a time that lies far beyond the others.")
]
Engine = Annotated[str, option("auto, native or xla.", "NAME")]
DateFormat = Annotated[str | None, option("How dates are written: %d/%m/%Y.", "FORMAT")]
Decimal = Annotated[str | None, option("The decimal mark, a point or a comma.", "MARK")]
Timezone = Annotated[str | None, option("The zone of local times: Europe/Paris.", "ZONE")]
Time = Annotated[str | None, option("The column of times, or several: date,hour.", "COL")]
Series = Annotated[str | None, option("The column of a panel's labels.", "COL")]
Weight = Annotated[str | None, option("The column of the rows' own weights.", "COL")]
Target = Annotated[str, option("The column to forecast.", "COL")]
Features = Annotated[str | None, option("By default, all usable columns; or none.", "A,B")]
Categories = Annotated[str | None, option("Columns of numbers that are codes.", "A,B")]
About = Annotated[str, option("A sentence for the top of the report.", "TEXT")]
Save = Annotated[Path | None, option("Save the state for jwerm update.", "FILE.npz")]
Reach = Annotated[
    str | None, option("How far back updates may revise rows: auto, 13 or 120d.", "N")
]
Future = Annotated[Path | None, option("Rows to come, with the features known ahead.", "FILE")]
TotalsOut = Annotated[Path | None, option("Write the forecasts of a panel's totals.", "FILE")]
