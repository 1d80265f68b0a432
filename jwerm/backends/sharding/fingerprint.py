"""A digest of an argument, which is the same in any process that was given an equal one."""

import dataclasses
import dis
import hashlib
import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from jwerm.common.arrays import values_of
from jwerm.data import spill

_SETTINGS = int, float, str, tuple, list, dict, np.generic, np.ndarray, jax.Array


def fingerprint(value: Any) -> str:
    """Of contents alone: not of addresses, the layout of memory, or where a file lies."""
    digest = hashlib.sha256()
    for piece in _pieces(value, ()):
        digest.update(piece if isinstance(piece, bytes) else f"{piece!r},".encode())
    return digest.hexdigest()


def _pieces(value: Any, within: tuple[int, ...]) -> Iterator[Any]:
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        yield value
    elif isinstance(value, np.ndarray | jax.Array) and not _is_special(value):
        cells = np.atleast_1d(np.asarray(value))
        yield cells.dtype.str, value.shape
        for rows in (cells[at] for at in spill.pieces(len(cells), width=cells[:1].size or 1)):
            yield rows.tolist() if cells.dtype.kind in "OT" else rows.tobytes()
    elif isinstance(value, os.PathLike):
        for path in filter(Path.is_file, [Path(value), *sorted(Path(value).rglob("*"))]):
            with path.open("rb") as file:
                yield str(path.relative_to(value))  # A partition's folder holds a column.
                yield hashlib.file_digest(file, "sha256").digest()
    elif id(value) not in within:
        yield type(value).__name__
        for part in _parts(value):
            yield from _pieces(part, (*within, id(value)))
        yield "end"


def _is_special(array: Any) -> bool:
    return np.ma.isMaskedArray(array) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _column(series: Any) -> tuple[Any, ...]:
    blank = series.is_null().to_numpy()
    return series.name, str(series.dtype), blank, values_of(series.drop_nulls())


def _globals(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _globals(step.argval)


def _parts(value: Any) -> Any:
    import narwhals as nw

    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, type | ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, FunctionType):
        # A function's settings often lie in its module, and so do its helpers.
        named = map(value.__globals__.get, _globals(value.__code__))
        own = [
            v
            for v in named
            if isinstance(v, _SETTINGS) or getattr(v, "__module__", None) == value.__module__
        ]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, own
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if hasattr(value, "get_params"):
        return [value.get_params(deep=False)]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(value, "scanner"):  # An Arrow dataset, whose pickle has only the names of files.
        import pyarrow as pa

        return (pa.Table.from_batches([batch]) for batch in value.to_batches(batch_readahead=1))
    # A table's pickle would depend on its chunks, and so on the cores that read it.
    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        index = np.asarray(nw.maybe_get_index(table))
        return chain(map(_column, table.iter_columns()), [index])
    if isinstance(table, nw.Series):
        return _column(table), np.asarray(nw.maybe_get_index(table))
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:
        return ()
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
