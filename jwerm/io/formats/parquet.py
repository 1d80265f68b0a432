"""Read a Parquet file, or a folder of them, into typed columns."""

from pathlib import Path
from typing import IO

import pyarrow as pa

from jwerm.data import datasets, spill_arrow
from jwerm.errors import TooFewRowsError
from jwerm.io.arrow import Column
from jwerm.io.sheet import RawSheet, name_columns


def read_parquet(source: IO[bytes] | Path, name: str, time: str | None) -> RawSheet:
    """Read the columns with the types that the file gives them.

    ``name`` is for messages, and ``time`` may put the files of a folder in order.
    """
    is_folder = isinstance(source, Path)
    table = datasets.read_folder(source, time) if is_folder else datasets.read_file(source, name)
    names, unnamed, repeated = name_columns(table.column_names)
    if not table.num_rows:
        raise TooFewRowsError(f"{name} has no rows; give a file with data.")
    coded = frozenset(
        name
        for name, column in zip(names, table.columns, strict=True)
        if pa.types.is_dictionary(column.type)
    )
    columns = dict(zip(names, map(_plain, table.columns), strict=True))
    return RawSheet(columns, unnamed, coded=coded, repeated=repeated)


def _plain(column: Column) -> Column:
    """Undo dictionary encoding, and give all text one type."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind in (pa.string(), pa.string_view(), pa.null()):
        kind = pa.large_string()
    return (
        column
        if kind == column.type
        else spill_arrow.mapped(lambda piece: piece.cast(kind), column)
    )
