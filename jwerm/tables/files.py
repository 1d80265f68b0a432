"""Open a file and hand it to the reader for its format."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, to_buffer
from jwerm.tables.sheet import Sheet, name_columns

_EXCEL_AND_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


def read_sheet(
    path: Path,
    wanted: Sequence[str],
    *,
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    as_text: Collection[str] = (),
    decimal: str | None = None,
) -> Sheet:
    """Read delimited text or Parquet, whichever the file holds.

    The header of a text file is a row with any of the ``wanted`` names, the target's first.
    """
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give a CSV or Parquet file.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the data to a file first.")
        with path.open("rb") as file:
            data = to_buffer(file, path.stat().st_size)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from None

    start = data[:8].to_pybytes()
    if not start:
        raise InputError(f"{path} is empty; give a file with a header and rows.")
    if start.startswith(_EXCEL_AND_ZIP):
        raise InputError(f"{path} is an Excel workbook or a zip archive; save the table as CSV.")
    if start.startswith(_COMPRESSED):
        raise InputError(f"{path} is compressed; unpack it first.")
    # A CSV header may start with the letters PAR1, but no control character follows them.
    if path.suffix.lower() == ".parquet" or start.startswith(b"PAR1\x15"):
        return _read_parquet(data, path)

    from jwerm.tables.delimited import read_delimited

    return read_delimited(data, wanted)


def _read_parquet(data: pa.Buffer, path: Path) -> Sheet:
    # `pq.read_table` would import the dataset layer, and pandas with it.
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        names, unnamed = name_columns(file.schema_arrow.names)
        table = file.read()
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is damaged or is not Parquet; export it again. "
            f"The reader says: {' '.join(str(error).split())!r}"
        ) from None
    if not table.num_rows:
        raise InputError(f"{path} has no rows; give a file with data.")
    return Sheet(dict(zip(names, map(_plain, table.columns), strict=True)), unnamed)


def _plain(column: Column) -> Column:
    """Undo dictionary encoding, and give all text one type."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind in (pa.string(), pa.string_view(), pa.null()):
        kind = pa.large_string()
    return column if kind == column.type else column.cast(kind)
