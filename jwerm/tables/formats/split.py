"""Split a block of delimited rows into text cells."""

import io
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, is_text, pc, to_buffer, to_numpy
from jwerm.tables.formats.lines import MAX_CELL_BYTES, Block, long_cell, open_quote, open_quote_line
from jwerm.tables.wording import quote
from jwerm.text import counted


def split(
    block: Block, separator: str, width: int, floats: Collection[int] = ()
) -> tuple[list[Column], np.ndarray]:
    """Return the cells, and the line on which each row starts, counted from 1.

    The columns in ``floats`` come as numbers if the block is regular and they all are.
    """
    data = to_buffer(io.BytesIO(block.data or b"\n"), len(block.data) or 1)
    names = list(map(str, range(width)))
    skipped, ragged = [], []

    def on_wrong_width(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip():
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    def read(*, forgiving: bool) -> pa.Table:
        numbers = {} if forgiving else {names[i]: pa.float64() for i in floats}
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=data.size + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in block.data,
                ignore_empty_lines=False,
                invalid_row_handler=on_wrong_width if forgiving else None,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()) | numbers,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    try:
        table = read(forgiving=False)
    except pa.ArrowInvalid:
        try:
            table = read(forgiving=True)
        except pa.ArrowInvalid:
            raise _unsplittable(block, separator, ragged) from None

    columns, rows = table.columns, table.num_rows + len(skipped)
    starts = block.start + 1 + np.delete(np.arange(rows), skipped)
    if rows < block.end - block.start:
        starts = _allow_for_line_breaks(columns, starts, separator)
    for column in filter(is_text, columns):
        if column.nbytes > MAX_CELL_BYTES:
            lengths = pc.binary_length(column)
            if (longest := pc.max(lengths)).is_valid and longest.as_py() > MAX_CELL_BYTES:
                raise long_cell(starts[pc.index(lengths, longest).as_py()])
    return columns, starts


def wrong_width(block: Block, line: int, found: int, expected: int) -> InputError:
    """Build the error for a row with too many or too few cells."""
    text = block.lines()[line - 1 - block.start].removesuffix("\n")
    return InputError(
        f"Line {line} has {counted(found, 'cell')} where {expected:,} are expected: "
        f"{quote(text)}. Delete the line if it is not data; otherwise give it one cell for each "
        "column, with quotes around a cell that contains the separator."
    )


def _allow_for_line_breaks(columns: list[Column], starts: np.ndarray, separator: str) -> np.ndarray:
    """Count the lines inside quoted cells, and refuse a cell that has swallowed a row."""
    breaks = np.zeros_like(starts)
    swallowed = np.zeros(starts.size, bool)
    for column in filter(is_text, columns):
        inside = _count(column, "\n")
        breaks += inside
        swallowed |= (inside > 0) & (_count(column, separator) >= len(columns) - 1)
    starts = starts + breaks.cumsum() - breaks
    if swallowed.any():
        raise open_quote(starts[swallowed.argmax()])
    return starts


def _count(column: Column, letter: str) -> np.ndarray:
    counts = to_numpy(pc.count_substring(column, letter), np.int64)
    return counts * to_numpy(column.is_valid(), np.uint8)


def _unsplittable(block: Block, separator: str, ragged: list[pyarrow.csv.InvalidRow]) -> InputError:
    """Find the line at which Arrow stopped."""
    lines = block.lines()
    for row in ragged:
        text, *more = row.text.split("\n")
        at = next(i for i in range(row.number - 1, len(lines)) if lines[i].endswith(text + "\n"))
        if more:
            return open_quote(block.start + at + 1)
        return wrong_width(block, block.start + at + 1, row.actual_columns, row.expected_columns)
    return open_quote(open_quote_line(block, separator) or block.start + 1)
