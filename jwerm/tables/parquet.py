"""Read a Parquet file into typed columns."""

from typing import IO

import psutil
import pyarrow as pa

# `pq.read_table` would import the dataset layer, and pandas with it.
from pyarrow.parquet import ParquetFile

from jwerm.errors import InputError
from jwerm.tables.arrow import Column
from jwerm.tables.sheet import Sheet, name_columns


def read_parquet(file: IO[bytes], name: str) -> Sheet:
    """Keep the file's types. ``name`` is for messages."""
    try:
        # With no threads and no reading ahead, only one column's bytes are held at a time.
        parquet = ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        names, unnamed = name_columns(parquet.schema_arrow.names)
        rows = parquet.metadata.num_rows
        if 8 * rows * len(names) > psutil.virtual_memory().total:
            raise InputError(
                f"{name} has {rows:,} rows of {len(names):,} columns, more than fits in this "
                "machine's memory; keep only the rows and columns you need."
            )
        table = parquet.read(use_threads=False)
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{name} is damaged or is not Parquet; export it again. "
            f"The reader says: {' '.join(str(error).split())!r}"
        ) from None
    if not table.num_rows:
        raise InputError(f"{name} has no rows; give a file with data.")
    coded = frozenset(
        name
        for name, column in zip(names, table.columns, strict=True)
        if pa.types.is_dictionary(column.type)
    )
    return Sheet(dict(zip(names, map(_plain, table.columns), strict=True)), unnamed, coded=coded)


def _plain(column: Column) -> Column:
    """Undo dictionary encoding, and give all text one type."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind in (pa.string(), pa.string_view(), pa.null()):
        kind = pa.large_string()
    return column if kind == column.type else column.cast(kind)
