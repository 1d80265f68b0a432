"""Reads Parquet files and Arrow datasets as the columns that the door takes."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jwerm import spill
from jwerm.errors import InputError
from jwerm.features import zones
from jwerm.features.columns import read_columns
from jwerm.features.labels import Coded
from jwerm.features.times import Instants

if TYPE_CHECKING:
    import pyarrow as pa


def is_stored(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or hasattr(X, "count_rows")


def paths_of(X: Any) -> list[Any]:
    """The files or the folder that X is read from."""
    if not is_stored(X):
        return []
    return [X] if isinstance(X, str | os.PathLike) else list(getattr(X, "files", ()))


def read_stored(
    X: Any, y: Any, given: dict[str, Any], features: Collection[str] | None
) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """X as a dict of columns, y if that named one of them, and the other arguments.

    Args:
        given: Those other arguments, which may name columns too.
        features: The features, if they are known. By default, all columns that are not named.
    """
    named = {role: name for role, name in {"y": y, **given}.items() if isinstance(name, str)}
    table = _table(X, named.get("time"), is_timed=given["time"] is not None)
    if len(set(table.column_names)) < table.num_columns:
        raise InputError("X has two columns of one name; rename one.")
    if "y" in named and y not in table.column_names:
        raise InputError(
            f"y is {y!r:.60}, but X has no such column; name one of "
            f"{', '.join(table.column_names):.200}."
        )
    # As in a data frame, an index that pandas wrote is no feature, and its dates are the time.
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in table.column_names if name in index and name not in named.values()]
    dated = [name for name in index if str(table[name].type).startswith(("timestamp", "date"))]
    if given["time"] is None and len(dated) == 1 and features is None:
        given, named = given | {"time": dated[0]}, named | {"time": dated[0]}
    readers = {named.get("time"): _times, named.get("series"): _labels}
    columns = {
        name: readers[name](table[name])
        if name in readers
        else _numbers("y" if name == named.get("y") else "X", name, table[name])
        for name in table.column_names
        if name in named.values() or (name not in index if features is None else name in features)
    }
    return columns, {y: columns.pop(y)} if "y" in named else y, given


def _table(X: Any, time: str | None, is_timed: bool) -> Any:
    from jwerm import datasets

    if isinstance(X, str | os.PathLike):
        path = Path(X)
        return (
            datasets.read_folder(path, time) if path.is_dir() else datasets.read_file(path, str(X))
        )
    files = paths_of(X)
    if not is_timed and files == sorted(files) != sorted(files, key=datasets.natural):
        raise InputError(
            "The dataset lists its files alphabetically, so that part 10 comes before part 2; "
            "give time, or the folder's path as X."
        )
    return datasets.read_dataset(X)


def _numbers(label: str, name: str, column: Any) -> Any:
    def read(cells: Any) -> np.ndarray:
        return read_columns(label, {name: cells}).column(0).astype(np.float64, copy=False)

    import pyarrow as pa

    if not spill.holds(column):
        return column
    kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
    if not any(is_kind(column.type) for is_kind in kinds):
        read_columns(label, pa.table({name: column[: spill.PIECE]}))  # A refusal is then quick.
        return column
    if pa.types.is_floating(column.type):
        return spill.view(column, f"f{column.type.byte_width}")
    return spill.mapped(read, column)


def _times(column: Any) -> Any:
    import pyarrow as pa

    kind = column.type
    if not spill.holds(column) or not pa.types.is_primitive(kind) or pa.types.is_time(kind):
        return column
    if pa.types.is_timestamp(kind) and not column.null_count:
        values = spill.view(column, f"M8[{kind.unit}]")
        return values if not kind.tz else Instants(values, kind.tz, _wall_clock(column))
    return column if column.null_count else spill.mapped(np.asarray, column)


def _wall_clock(column: "pa.ChunkedArray") -> np.ndarray | None:
    """Needed only where the zone is an offset, and not a name."""
    import pyarrow.compute as pc

    if zones.is_known(column.type.tz):
        return None
    return spill.mapped(lambda own: np.asarray(pc.call_function("local_timestamp", [own])), column)


def _labels(column: Any) -> Any:
    from jwerm import spill_arrow

    if not spill.holds(column) or column.type.num_fields:
        return column
    cells = spill_arrow.distinct(column)
    return Coded(spill_arrow.places(column, cells), cells.to_pylist())
