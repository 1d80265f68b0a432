"""Convert between Arrow and NumPy, and search Arrow's columns, without importing pandas.

``pa.array``, ``pa.scalar``, ``to_numpy`` and a Python value passed as a kernel's operand all
import pandas when it is installed, which takes longer than reading a typical file. DLPack does not.
"""

import io
from collections.abc import Sequence
from functools import partial
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.compute

from jwerm.data import spill

# The kernels are generated on import, so type checkers must not look for them in the source.
pc: ModuleType = pyarrow.compute

Column = pa.ChunkedArray


def to_numpy(column: Column, dtype: type) -> np.ndarray:
    """Copy a column into an array, with 0 for null. A column on disk is shared if it can be."""
    if spill.holds(column) and column.num_chunks == 1 and not column.null_count:
        kind = column.type
        is_ticks = pa.types.is_temporal(kind) and kind.byte_width == np.dtype(dtype).itemsize
        if is_ticks or kind == pa.from_numpy_dtype(dtype):
            return spill.view(column, dtype)
    return spill.mapped(partial(_copy, dtype=dtype), column)


def _copy(column: Column, dtype: type) -> np.ndarray:
    column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    if column.null_count:
        column = column.fill_null(from_numpy(np.zeros(1, dtype))[0])
    chunks = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
    return np.concatenate([np.empty(0, dtype), *chunks])


def to_mask(flags: Column) -> np.ndarray:
    """Convert a boolean column, reading null as false."""
    return to_numpy(flags, np.uint8).view(bool)


def to_floats(column: Column) -> np.ndarray:
    """Convert a numeric column to float64, with NaN for null. The two may share their memory."""
    data = column.chunk(0).buffers()[1] if column.num_chunks == 1 else None
    is_shared = column.type == pa.float64() and data and data.is_mutable
    if is_shared and spill.holds(column):
        return spill.view(column, np.float64)  # Its nulls are NaN already.

    def convert(piece: Column) -> np.ndarray:
        values = spill.view(piece, np.float64) if is_shared else _copy(piece, np.float64)
        if piece.null_count:
            values[to_mask(piece.is_null())] = np.nan
        return values

    return spill.mapped(convert, column)


def from_numpy(values: np.ndarray) -> Column:
    """Wrap a vector of numbers as a column, with null for NaN."""
    valid = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(valid), pa.py_buffer(np.ascontiguousarray(values))]
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.chunked_array([pa.Array.from_buffers(kind, len(values), buffers)])


def from_strings(cells: Sequence[str]) -> Column:
    """Build a text column, with null for an empty cell."""
    encoded = [cell.encode() for cell in cells]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    valid, offsets = np.packbits(lengths > 0, bitorder="little"), np.append(0, lengths.cumsum())
    buffers = [pa.py_buffer(part) for part in (valid, offsets, b"".join(encoded))]
    return pa.chunked_array([pa.Array.from_buffers(pa.large_string(), len(cells), buffers)])


def to_buffer(stream: io.BufferedIOBase, size: int) -> pa.Buffer:
    """Read into Arrow's memory, so that its threads hold no Python object when Python exits."""
    buffer = pa.allocate_buffer(size)
    return buffer[: stream.readinto(buffer)]


def unique(column: Column) -> Column:
    """Return the distinct cells, in order of first appearance."""
    return pa.chunked_array([column.unique()])


def null_where(flags: Column, column: Column) -> Column:
    """Empty the cells that are flagged."""
    return pc.if_else(flags, pa.nulls(1, column.type)[0], column)


def encode(text: Column) -> tuple[list, np.ndarray]:
    """Return the distinct cells, in order of first appearance, and each row's place among them."""
    encoded = text.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), to_numpy(pa.chunked_array([encoded.indices]), np.int64)


def matches(text: Column, pattern: str) -> np.ndarray:
    """Mark the cells that match ``pattern`` from end to end, in any letter case."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True))


def has_any(text: Column, letters: bytes) -> bool:
    """Tell, much faster than a search of each cell, whether one of these bytes may occur."""
    chunks = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(letter in chunk for chunk in chunks for letter in letters)


def all_match(text: Column, pattern: str) -> bool:
    """Tell whether every cell that is not null matches; the first cells usually settle it."""
    return all(matches(part.drop_null(), pattern).all() for part in (text[:100], text))


def try_cast(column: Column, kind: pa.DataType) -> Column | None:
    """Cast a column, or return None if any cell does not fit."""
    try:
        column[:100].cast(kind)  # Failing is slow, as Arrow words an error for every cell.
        return column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def is_text(column: Column) -> bool:
    """Tell whether the cells still have to be parsed. The readers give all text this type."""
    return column.type == pa.large_string()
