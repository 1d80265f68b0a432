"""Reads Parquet files and Arrow datasets as the columns that `read_data` takes."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from jwerm.common import arguments
from jwerm.data import spill, zones
from jwerm.data.columns import read_columns
from jwerm.data.file_order import natural, require_known_order
from jwerm.data.indexes import ISO, require_oldest_first
from jwerm.data.labels import Coded, joined_labels
from jwerm.data.rows import Schema
from jwerm.data.times import Instants
from jwerm.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.dataset import Dataset, Scanner

Stored: TypeAlias = Union[str, os.PathLike[str], "Dataset", "Scanner"]
"""A Parquet file, a folder of them, or an Arrow dataset."""
Names = dict[str, tuple[str, ...]]
"""The columns that some arguments name."""


def is_stored(X: object) -> bool:
    return isinstance(X, str | os.PathLike) or hasattr(X, "count_rows")


def paths_of(X: object) -> list[arguments.Path]:
    """Give the files or the folder that X is read from."""
    if not is_stored(X):
        return []
    return [X] if isinstance(X, str | os.PathLike) else list(getattr(X, "files", ()))


def read_stored(
    X: object, y: object, names: Names, like: Schema | None, is_timed: bool, is_learnt: bool
) -> tuple[dict[str, object], object, Names]:
    """Give X as a dict of columns, y if that named one, and the names with the time's.

    Args:
        names: The columns that the other arguments name.
        like: That of the first rows. Without it, all columns that are not named are features.
        is_timed: Whether an argument gives the time.
        is_learnt: Whether the rows are to be learnt from, so that their order matters.
    """
    target, features = (y,) if isinstance(y, str) else (), like.names if like else None
    table, files = _table(X, names.get("time", (None,))[0])
    if len(set(table.column_names)) < table.num_columns:
        raise InputError("X has two columns of one name; rename one.")
    if target and y not in table.column_names:
        raise InputError(
            f"y is {y!r:.60}, but X has no such column; name one of "
            f"{', '.join(table.column_names):.200}."
        )
    # As in a data frame, an index that pandas wrote is no feature, and its dates are the time.
    taken = {*target, *(name for own in names.values() for name in own)}
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in table.column_names if name in index and name not in taken]
    is_timed = is_timed or any(name in table.column_names for name in names.get("time", ()))
    if not is_timed and (like is None or like.clock) and (dated := _dated(table, index)):
        names, taken = names | {"time": (dated,)}, taken | {dated}
    elif not is_timed and is_learnt:
        _require_order(table, files, index, names.get("series", ()))
    readers = dict.fromkeys(names.get("time", ()), _times)
    readers |= dict.fromkeys(names.get("series", ()), _labels)
    columns = {
        name: readers[name](table[name])
        if name in readers
        else _numbers("y" if name in target else "X", name, table[name])
        for name in table.column_names
        if name in taken or (name not in index if features is None else name in features)
    }
    return columns, {y: columns.pop(y)} if target else y, names


def _table(X: object, time: str | None) -> tuple["pa.Table", list[str]]:
    """Read the rows, and list their files unless the user has put those in order."""
    from jwerm.data import datasets

    if not isinstance(X, str | os.PathLike):
        table, files = datasets.read_dataset(X)
        return table, files if files == sorted(files) else []
    if (path := Path(X)).is_dir():
        return datasets.read_folder(path, time), list(map(str, datasets.parts_of(path)))
    return datasets.read_file(path, str(X)), []


def _dated(table: "pa.Table", index: list[str]) -> str | None:
    """Give the one level of an index that holds dates, or else ISO text."""
    import pyarrow.compute as pc

    def is_iso(column: "pa.ChunkedArray") -> bool:
        cells = column.cast("large_string").drop_null()
        matches = pc.call_function(
            "match_substring_regex", [cells], pc.MatchSubstringOptions(f"^{ISO}$")
        )
        return bool(len(cells) and np.all(matches))

    kinds = {name: str(table[name].type) for name in index}
    dated = [name for name in index if kinds[name].startswith(("timestamp", "date"))]
    dated = dated or [name for name in index if "string" in kinds[name] and is_iso(table[name])]
    if len(dated) > 1:
        raise InputError("The index has several levels of dates; name the one that is the time.")
    return dated[0] if dated else None


def _require_order(
    table: "pa.Table", files: list[str], index: list[str], series: tuple[str, ...]
) -> None:
    """Refuse rows without times whose files, or whose index, do not show them oldest first."""
    require_known_order(files, series, "give time")
    if files != sorted(files, key=natural):
        raise InputError(
            "The dataset lists its files alphabetically, so that part 10 comes before part 2; "
            "give time, or the folder's path as X."
        )
    kinds = "string", "timestamp", "date"
    levels = [name for name in index if any(kind in str(table[name].type) for kind in kinds)]
    if levels and find_spec("pandas"):
        key = [_labels(table[name]) for name in series if name in table.column_names]
        cells = table.select(levels).to_pandas(ignore_metadata=True).set_index(levels)
        require_oldest_first(cells.index, joined_labels(key).codes if key else None)


def _numbers(label: str, name: str, column: "pa.ChunkedArray") -> spill.Cells:
    def read(cells: "pa.ChunkedArray") -> np.ndarray:
        return read_columns(label, {name: cells}).column(0).astype(np.float64, copy=False)

    import pyarrow as pa

    is_text = pa.types.is_dictionary(column.type) or "string" in str(column.type)
    if is_text or not spill.holds(column):
        return column
    kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
    if not any(is_kind(column.type) for is_kind in kinds):
        read_columns(label, pa.table({name: column[: spill.PIECE]}))  # A refusal is then quick.
        return column
    if pa.types.is_floating(column.type):
        return spill.view(column, f"f{column.type.byte_width}")
    return spill.mapped(read, column)


def _times(column: "pa.ChunkedArray") -> "spill.Cells | Instants":
    import pyarrow as pa

    kind = column.type
    if not spill.holds(column) or not pa.types.is_primitive(kind) or pa.types.is_time(kind):
        return column
    if pa.types.is_timestamp(kind) and not column.null_count:
        values = spill.view(column, f"M8[{kind.unit}]")
        return values if not kind.tz else Instants(values, kind.tz, _wall_clock(column))
    return column if column.null_count else spill.mapped(np.asarray, column)


def _wall_clock(column: "pa.ChunkedArray") -> np.ndarray | None:
    """Give the wall-clock times, if the zone is an offset and not a name."""
    import pyarrow.compute as pc

    if zones.is_known(column.type.tz):
        return None
    return spill.mapped(lambda own: np.asarray(pc.call_function("local_timestamp", [own])), column)


def _labels(column: "pa.ChunkedArray") -> "pa.ChunkedArray | Coded":
    from jwerm.data import spill_arrow

    if not spill.holds(column) or column.type.num_fields:
        return column
    cells = spill_arrow.distinct(column)
    return Coded(spill_arrow.places(column, cells), cells.to_pylist())
