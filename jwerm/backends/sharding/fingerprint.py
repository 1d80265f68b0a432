"""A digest of an argument, which is the same in any process that was given an equal one.

``joblib.hash`` alone would not do. It refuses a lambda, knows any other function only by its name,
and sees how a table is laid out in memory. So a value is first reduced to its contents.
"""

import dataclasses
import dis
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import jax
import numpy as np

from jwerm.common.arrays import values_of

_SETTINGS = int, float, str, tuple, list, dict, np.generic, np.ndarray, jax.Array
_CELLS_AT_ONCE = 1 << 17


def fingerprint(value: object) -> str:
    """Digest the contents of a value: not addresses, the layout of memory, or where a file lies."""
    import joblib

    return joblib.hash(_contents(value, ()), hash_name="sha1")


def _contents(value: object, ancestors: tuple[int, ...]) -> object:
    """Reduce a value to nested lists of text, in which data appear as their SHA-256."""
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        if not (is_key or np.ma.isMaskedArray(value)):
            return _digest_array(np.asarray(value))
    if isinstance(value, os.PathLike):
        return list(_digest_files(Path(os.fsdecode(value))))
    if id(value) in ancestors:
        return "a cycle"
    ancestors = (*ancestors, id(value))
    return [type(value).__name__, *(_contents(part, ancestors) for part in _parts(value))]


def _digest_array(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str} {array.shape}".encode())
    array = np.atleast_1d(array)
    step = max(_CELLS_AT_ONCE // max(array[:1].size, 1), 1)
    holds_pointers = array.dtype.kind in "OT"
    for start in range(0, len(array), step):
        rows = array[start : start + step]
        digest.update(repr(rows.tolist()).encode() if holds_pointers else rows.tobytes())
    return digest.hexdigest()


def _digest_files(root: Path) -> Iterator[str]:
    for path in filter(Path.is_file, [root, *sorted(root.rglob("*"))]):
        yield str(path.relative_to(root))  # A partition's folder holds a column.
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").hexdigest()


def _parts(value: object) -> Iterable[object]:
    """List what a compound value is made of."""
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
        return _function_parts(value)
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if get_params := getattr(value, "get_params", None):
        return [get_params(deep=False)]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if scanner := getattr(
        value, "scanner", None
    ):  # An Arrow dataset pickles only its files' names.
        import pyarrow as pa

        return (pa.table(batch) for batch in scanner(batch_readahead=1).to_batches())
    return _table_parts(value) or _pickled_parts(value)


def _function_parts(function: FunctionType) -> Iterable[object]:
    """A function's settings often lie in its module, and so do its helpers."""
    used = map(function.__globals__.get, _global_names(function.__code__))
    from_module = [
        value
        for value in used
        if isinstance(value, _SETTINGS) or getattr(value, "__module__", None) == function.__module__
    ]
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__code__, function.__defaults__, function.__kwdefaults__, closure, from_module


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


def _table_parts(value: object) -> Iterable[object] | None:
    """A table's pickle would depend on its chunks, and so on the cores that read it."""
    import narwhals as nw

    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.Series):
        return None
    columns = table.iter_columns() if isinstance(table, nw.DataFrame) else [table]
    described = (
        (
            column.name,
            str(column.dtype),
            values_of(column.is_null()),
            values_of(column.drop_nulls()),
        )
        for column in columns
    )
    return chain(described, [np.asarray(nw.maybe_get_index(table))])


def _pickled_parts(value: object) -> Iterable[object]:
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:
        return ()
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
