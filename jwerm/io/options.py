"""Hold the options that describe how a file is written."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the file. `read_table` describes each field."""

    missing: Sequence[str]
    sheet: str | None
    columns: Sequence[str] | None
    date_format: str | None
    decimal: str | None
    timezone: str | None
    classes: bool = False
