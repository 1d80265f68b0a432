"""Arrow plumbing that does not import pandas.

``pa.array``, ``pa.scalar``, ``to_numpy`` and a Python value passed as a kernel's operand all
import pandas when it is installed, which takes longer than reading a typical file.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from jwerm.data import spill

# The kernels are generated on import, so type checkers cannot see them.
pc: Any = pyarrow.compute

Column = pa.ChunkedArray


def to_numpy(column: Column, dtype: type) -> np.ndarray:
    """Copy a column into an array, unless it is spilled. Null slots hold arbitrary values."""
    if spill.holds(column) and column.num_chunks == 1 and not column.null_count:
        same = (
            pa.types.is_temporal(column.type) and column.type.byte_width == np.dtype(dtype).itemsize
        )
        if same or column.type == pa.from_numpy_dtype(dtype):
            return spill.view(column, dtype)
    return spill.mapped(lambda own: _copied(own, dtype), column)


def _copied(column: Column, dtype: type) -> np.ndarray:
    chunks = column.cast(pa.from_numpy_dtype(dtype), safe=False).chunks
    views = [
        np.frombuffer(chunk.buffers()[1], dtype, chunk.offset + len(chunk))[chunk.offset :]
        for chunk in chunks
        if len(chunk)
    ]
    return np.concatenate([np.empty(0, dtype), *views])


def to_mask(flags: Column) -> np.ndarray:
    """Convert a boolean column, reading null as false."""
    return to_numpy(pc.and_kleene(flags, flags.is_valid()), np.uint8).view(bool)


def to_floats(column: Column) -> np.ndarray:
    """Convert a numeric column to float64, with NaN for null. They may share their memory."""
    data = column.chunk(0).buffers()[1] if column.num_chunks == 1 else None
    is_shared = column.type == pa.float64() and data and data.is_mutable
    if is_shared and spill.holds(column):
        return spill.view(column, np.float64)  # Its nulls are NaN already.

    def converted(own: Column) -> np.ndarray:
        values = spill.view(own, np.float64) if is_shared else _copied(own, np.float64)
        if own.null_count:
            values[to_mask(own.is_null())] = np.nan
        return values

    return spill.mapped(converted, column)


def from_numpy(values: np.ndarray) -> pa.Array:
    """Wrap a vector of numbers, with null for NaN."""
    valid = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(cells: Sequence[str]) -> Column:
    """Build a text column, with null for an empty cell."""
    encoded = [cell.encode() for cell in cells]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    parts = (np.packbits(lengths > 0, bitorder="little"), np.append(0, lengths.cumsum()))
    buffers = [*map(pa.py_buffer, parts), pa.py_buffer(b"".join(encoded))]
    return pa.chunked_array([pa.Array.from_buffers(pa.large_string(), len(cells), buffers)])


def to_buffer(stream: io.BufferedIOBase, size: int) -> pa.Buffer:
    """Read into Arrow's memory, so that its threads hold no Python object when Python exits."""
    buffer = pa.allocate_buffer(size)
    return buffer[: stream.readinto(buffer)]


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
