"""Split delimited rows into cells, and name the line that cannot be split."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jwerm.common.text import counted, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, has_any, is_text, null_where, pc
from jwerm.io.formats.lines import TextLines

MAX_CELL_BYTES = 100_000


def parse(
    source: pa.NativeFile,
    separator: str,
    width: int,
    skip: int,
    floats: Collection[int] | None = None,
    missing: Sequence[str] = ("",),
) -> list[Column]:
    """Read the rows after ``skip`` lines as text, but for the columns in ``floats``.

    If that is None, a row may take several lines, and one of another width is left out.
    """
    strict, floats = floats is not None, floats or ()
    types = {str(i): pa.float64() if i in floats else pa.large_string() for i in range(width)}
    # Each column of a block costs a few calls, so a wide file gets larger blocks.
    block = max(1 << (20 if strict else 23), 10_000 * width)
    table = pyarrow.csv.read_csv(
        source,
        pyarrow.csv.ReadOptions(
            column_names=list(types), skip_rows=skip, use_threads=strict, block_size=block
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=not strict,
            ignore_empty_lines=False,
            invalid_row_handler=None if strict else lambda row: "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=missing),
    )
    return [_empty_as_null(column) if is_text(column) else column for column in table.columns]


def split(
    lines: TextLines, rows: range, separator: str, width: int
) -> tuple[list[Column], np.ndarray]:
    """Return the text of the cells on some lines, and each row's line, counted from 1."""
    try:
        columns = parse(lines.source(rows.stop), separator, width, rows.start)
    except pa.ArrowInvalid:
        columns = []
    starts = np.arange(rows.start, rows.stop) + 1
    if not columns or len(columns[0]) < len(rows) or has_any(columns[-1], b"\n"):
        starts = np.fromiter(_row_starts(lines, rows, separator, width), np.int64)
    if not columns or len(columns[0]) != starts.size:
        raise InputError("The file cannot be split into rows; save it again as CSV in UTF-8.")
    check_lengths(columns, starts)
    return columns, starts


def check_lengths(columns: list[Column], starts: np.ndarray) -> None:
    """Refuse a cell over the limit."""
    for column in filter(is_text, columns):
        lengths = pc.binary_length(column)
        if ((longest := pc.max(lengths)).as_py() or 0) > MAX_CELL_BYTES:
            raise long_cell(starts[pc.index(lengths, longest).as_py()])


def wrong_width(lines: TextLines, line: int, found: int, expected: int) -> InputError:
    """Build the error for a row with too many or too few cells."""
    return InputError(
        f"Line {line} has {counted(found, 'cell')} where {expected:,} are expected: "
        f"{quote(lines[line - 1][:-1])}. Delete the line if it is not data; otherwise give it one "
        "cell for each column, with quotes around a cell that contains the separator."
    )


def long_cell(line: int) -> InputError:
    """Build the error for a cell over the limit."""
    return InputError(
        f"Line {line} starts a cell over the limit of {MAX_CELL_BYTES:,} bytes; "
        'shorten it, or close its quote (").'
    )


def _empty_as_null(text: Column) -> Column:
    filled = pc.binary_length(text).cast(pa.bool_())
    return text if pc.all(filled).as_py() else null_where(pc.invert(filled), text)


def _row_starts(lines: TextLines, rows: range, separator: str, width: int) -> Iterator[int]:
    """Go through the first lines of the rows that Arrow keeps, and refuse the first faulty row."""
    # A quote that is never closed takes in the added line.
    reader = csv.reader(chain(lines.read(rows.start, len(rows)), "\n"), delimiter=separator)
    while (line := rows.start + reader.line_num + 1) <= rows.stop:
        try:
            cells = next(reader)
        except csv.Error:
            raise long_cell(line) from None
        broken = [cell.count(separator) for cell in cells if "\n" in cell]
        if broken and (
            len(cells) != width or max(broken) >= width - 1 or reader.line_num > len(rows)
        ):
            raise InputError(
                f'Line {line} opens a quote (") that runs into the rows below; '
                "close or remove it, or keep the cell on one line."
            )
        if len(cells) in (0, width):
            yield line
        elif "".join(cells).strip():
            raise wrong_width(lines, line, len(cells), width)
