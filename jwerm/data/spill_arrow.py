"""Spills Arrow columns, and works on them a piece at a time."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import IO

import numpy as np
import pyarrow as pa

from jwerm.data import spill


def spilled(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Write batches of one or more rows in all to a table that lies in temporary files."""
    with ExitStack() as stack:
        writers = [_Writer(stack.enter_context(spill.scratch()), field.type) for field in schema]
        for batch in filter(len, batches):
            for writer, column in zip(writers, batch.columns, strict=True):
                writer.add(column)
        return pa.Table.from_arrays([writer.column() for writer in writers], schema=schema)


def mapped(
    function: Callable[[pa.ChunkedArray], pa.ChunkedArray], column: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Do as `spill.mapped` does, for a function that gives Arrow columns."""
    if not spill.holds(column):
        return function(column)
    schema, parts = pa.schema({"": function(column[:0]).type}), spill.each(function, column)
    batches = (pa.RecordBatch.from_arrays([c], [""]) for part in parts for c in part.chunks)
    return spilled(schema, batches)[0]


def distinct(column: pa.ChunkedArray, most: float = np.inf) -> pa.ChunkedArray:
    """List the different cells as they appear. It may stop once there are over ``most``."""
    kind = _hashable(column.type)
    found = [pa.nulls(0, kind)]
    for part in spill.each(lambda part: part.cast(kind).unique(), column):
        found.append(part)
        if sum(map(len, found)) > 2 * len(found[0]):
            found = [pa.concat_arrays(found).unique()]
        if len(found[0]) > most:
            break
    return pa.chunked_array([pa.concat_arrays(found).unique()])


def places(column: pa.ChunkedArray, cells: pa.ChunkedArray) -> np.ndarray:
    """Give each row's place among the `distinct` cells."""
    from pyarrow.compute import SetLookupOptions, call_function

    def among(part: pa.ChunkedArray) -> np.ndarray:
        found = call_function("index_in", [part.cast(cells.type)], SetLookupOptions(cells))
        return spill.view(pa.chunked_array([found.combine_chunks()]), np.int32).astype(np.int64)

    return spill.mapped(among, column)


class _Writer:
    """Numbers and times become one plain array, with NaN under a float's nulls."""

    def __init__(self, file: IO[bytes], kind: pa.DataType) -> None:
        self._file, self._kind, self._rows = file, kind, 0
        self._nulls: list[tuple[int, np.ndarray]] = []
        is_plain = pa.types.is_primitive(kind) and not pa.types.is_null(kind) and kind.bit_width > 1
        self._stream = None if is_plain else pa.ipc.new_stream(file, pa.schema({"": kind}))

    def add(self, cells: pa.Array) -> None:
        if self._stream is not None:
            self._stream.write_batch(pa.RecordBatch.from_arrays([cells], [""]))
            return
        own, (valid, data) = slice(cells.offset, cells.offset + len(cells)), cells.buffers()
        dtype = f"{'f' if pa.types.is_floating(self._kind) else 'u'}{self._kind.byte_width}"
        values = np.frombuffer(data, dtype, own.stop)[own]
        if cells.null_count:
            null = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[own] == 0
            self._nulls.append((self._rows, np.packbits(null)))
            values = np.where(null, np.nan, values) if dtype[0] == "f" else values
        spill.write(self._file, values)
        self._rows += len(cells)

    def column(self) -> pa.ChunkedArray:
        if self._stream is not None:
            self._stream.close()
            chunks = []
            for batch in pa.ipc.open_stream(pa.py_buffer(spill.contents(self._file))):
                chunks.append(batch[0])
                spill.release()
            return pa.chunked_array(chunks)
        buffers = [self._validity(), pa.py_buffer(spill.contents(self._file))]
        return pa.chunked_array([pa.Array.from_buffers(self._kind, self._rows, buffers)])

    def _validity(self) -> pa.Buffer | None:
        if not self._nulls:
            return None
        valid = np.ones(self._rows, bool)
        for start, null in self._nulls:
            valid[start + np.flatnonzero(np.unpackbits(null))] = False
        return pa.py_buffer(spill.joined([np.packbits(valid, bitorder="little")]))


def _hashable(kind: pa.DataType) -> pa.DataType:
    """Give a type with the same values, which Arrow can look up."""
    if pa.types.is_dictionary(kind):
        return _hashable(kind.value_type)
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    kind = getattr(kind, "storage_type", kind)
    return {pa.float16(): pa.float32(), pa.binary_view(): pa.binary()}.get(kind, usual(kind))


def usual(kind: pa.DataType) -> pa.DataType:
    """Give one type for the ways in which the same values are stored."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), usual(kind.value_type))
    return pa.large_string() if kind in (pa.string(), pa.string_view()) else kind
