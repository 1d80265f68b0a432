"""Write forecasts beside the rows they belong to."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jwerm.common.atomic import replacing, unwritable
from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.io.table import Table

if TYPE_CHECKING:
    from jwerm.data.clock import Clock
    from jwerm.io.arrow import Column

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"^(\s*[-=+@])"
_TABLES = ".csv", ".parquet"


class Steps(NamedTuple):
    """The forecasts of some series, for many steps.

    Attributes:
        labels: The columns that name the series.
        ticks: The times. Rows that had none are counted from 0.
        values: The forecasts and the ends of their intervals, by name.
    """

    labels: Mapping[str, Sequence[str]]
    clock: "Clock"
    ticks: Int[np.ndarray, "series horizon"]
    values: Mapping[str, Float[np.ndarray, "series horizon"]]


def check_outputs(
    outputs: Mapping[str, Path | None],
    inputs: Sequence[Path],
    suffixes: Mapping[str, tuple[str, ...]] | None = None,
) -> None:
    """Check each of a command's outputs, given by option, and refuse two that are one file."""
    taken: dict[str, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        for source in inputs:
            check_output(path, source, (suffixes or {}).get(option, _TABLES))
        # Some file systems ignore letter case.
        if (first := taken.setdefault(os.path.realpath(path).casefold(), option)) != option:
            raise InputError(f"{first} and {option} both name {path}; give each its own file.")


def check_output(
    path: str | os.PathLike[str],
    source: str | os.PathLike[str],
    suffixes: tuple[str, ...] = _TABLES,
) -> None:
    """Refuse, before any long work, an output that cannot or must not be written.

    Raises:
        InputError: If ``path`` is the file ``source``, has none of the ``suffixes``,
            or is not in a folder that can be written to.
    """
    real = Path(os.path.realpath(path))
    try:
        if real.is_dir():
            raise InputError(f"The output {path} is a folder; give a file name.")
        if real.exists() and os.path.exists(source) and real.samefile(source):
            raise InputError(f"The output {path} is the input file; choose another name.")
        if os.path.isdir(source) and real.is_relative_to(os.path.realpath(source)):
            raise InputError(
                f"The output {path} is in the input folder, and would be read as part of it next "
                "time; choose another place."
            )
        if Path(path).suffix.lower() not in suffixes:
            raise InputError(
                f"The output {path} has no known suffix; end it in {' or '.join(suffixes)}."
            )
        if not real.parent.is_dir():
            raise InputError(f"The folder {real.parent} does not exist; create it first.")
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise InputError(f"The output {path} is not a writable file; choose another name.")
        tempfile.TemporaryFile(dir=real.parent).close()
    except OSError as error:
        raise unwritable(path, error) from None


def write_forecasts(
    path: str | os.PathLike[str], table: Table, columns: ArrayLike | Mapping[str, ArrayLike]
) -> None:
    """Write the time, the series, the target and the forecasts, in the input's row order.

    A write that fails leaves an earlier file at ``path`` as it was.

    Args:
        path: A name ending in ``.csv`` or ``.parquet``.
        table: What was read.
        columns: Arrays by name, or one array to be called ``forecast``. Each has one value for
            each row of ``table``, oldest first, and NaN where there is none. They may be text.

    Raises:
        InputError: If the file cannot be written.
    """
    check_output(path, table.source)
    named = columns if isinstance(columns, Mapping) else {"forecast": columns}
    forecasts = {str(name): np.asarray(values) for name, values in named.items()}
    forecasts = {
        n: v if v.dtype.kind == "U" else np.asarray(v, float) for n, v in forecasts.items()
    }
    for name, values in forecasts.items():
        if values.shape != table.target.shape:
            raise ValueError(f"{name} has shape {values.shape}; expected {table.target.shape}.")

    names = [*_distinct_names([*table.cells, table.target_name], list(forecasts)), *forecasts]
    target = table.target
    if table.classes is not None:
        target = np.array(["" if label is None else str(label) for label in table.labels])
    numbers = [target, *forecasts.values()]
    if not spill.ascends(table.order):
        numbers = [spill.unsorted(values, table.order) for values in numbers]
    _write(path, names, [*table.cells.values(), *numbers])


def write_steps(path: str | os.PathLike[str], table: Table, steps: Steps) -> None:
    """Write the table's columns of time and series, and then each step and its forecasts."""
    from jwerm.io.timing.spelling import like_column

    labels = {name: like_column(own, table.cells[name]) for name, own in steps.labels.items()}
    _write_steps(path, table, steps, labels, {})


def write_totals(path: str | os.PathLike[str], table: Table, steps: Steps) -> None:
    """Do the same for totals, whose labels are in columns that the table does not have."""
    from jwerm.io.arrow import from_strings

    labels = {name: from_strings(own) for name, own in steps.labels.items()}
    _write_steps(path, table, steps, {}, labels)


def _write_steps(
    path: str | os.PathLike[str],
    table: Table,
    steps: Steps,
    input_labels: Mapping[str, "Column"],
    own_labels: Mapping[str, "Column"],
) -> None:
    from jwerm.io.arrow import from_numpy
    from jwerm.io.timing.spelling import spelt_like

    ticks, which = np.unique_inverse(steps.ticks.ravel())
    series, step = np.indices(steps.ticks.shape).reshape(2, -1)
    if table.time is None:
        times = {"row": from_numpy(ticks + 1)}
    else:
        times = spelt_like(table, steps.clock, ticks)
    arrays = [
        *(own.take(from_numpy(which)) for own in times.values()),
        *(own.take(from_numpy(series)) for own in (*input_labels.values(), *own_labels.values())),
        step + 1,
        *(own.ravel() for own in steps.values.values()),
    ]
    outputs = [*own_labels, "step", *steps.values]
    _write(path, [*_distinct_names([*times, *input_labels], outputs), *outputs], arrays)


def write_streams(
    path: str | os.PathLike[str], tables: Mapping[str, Table], forecasts: Sequence[np.ndarray]
) -> None:
    """Write the forecasts of several tables to one file, with their keys in a column ``stream``."""
    from jwerm.io.arrow import from_numpy, from_strings

    each = list(tables.values())
    for table in each:
        check_output(path, table.source)
    time = list(max((table.cells for table in each), key=len))
    names = [
        "stream",
        *_distinct_names([*time, each[0].target_name], ["stream", "forecast"]),
        "forecast",
    ]
    owners = np.arange(len(each)).repeat([len(table.order) for table in each])
    labels = from_strings(list(tables)).take(from_numpy(owners))
    arrays = [labels, *(_times(each, part) for part in range(len(time)))]
    targets = _in_file_order(each, [table.target for table in each])
    _write(path, names, [*arrays, targets, _in_file_order(each, forecasts)])


def _in_file_order(tables: Sequence[Table], columns: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(
        [spill.unsorted(v, t.order) for t, v in zip(tables, columns, strict=True)]
    )


def _times(tables: Sequence[Table], part: int) -> "Column":
    """Join one of the time's columns from all tables, as text if no other type holds them."""
    import pyarrow as pa

    parts = []
    for table in tables:
        columns = list(table.cells.values())
        column = columns[part] if part < len(columns) else pa.nulls(len(table.order))
        parts.append(pa.Table.from_arrays([column], ["time"]))
    try:
        return pa.concat_tables(parts, promote_options="permissive")[0]
    except pa.ArrowException:
        text = pa.schema({"time": pa.large_string()})
        return pa.concat_tables([part.cast(text) for part in parts])[0]


def _write(
    path: str | os.PathLike[str], names: list[str], arrays: Sequence["Column | np.ndarray"]
) -> None:
    """Write the columns one group of rows at a time, so that large ones can stay on disk."""
    import pyarrow as pa

    from jwerm.io.arrow import from_numpy, from_strings, is_text, pc

    is_csv = Path(path).suffix.lower() != ".parquet"

    def cells(column: "Column | np.ndarray") -> "Column":
        if isinstance(column, np.ndarray):
            is_label = column.dtype.kind == "U"
            column = from_strings(column.tolist()) if is_label else from_numpy(column)
        if is_csv and is_text(column):
            return pc.replace_substring_regex(column, _FORMULA, r"'\1")
        return column

    def group(start: int, rows: int) -> pa.Table:
        spill.release()
        return pa.Table.from_arrays([cells(each[start : start + rows]) for each in arrays], names)

    if is_csv:
        from pyarrow.csv import CSVWriter as Writer

        names, options = [re.sub(_FORMULA, r"'\1", name) for name in names], {}
    else:
        from pyarrow.parquet import ParquetWriter as Writer

        # Times and forecasts seldom repeat, and finding that out would take most of the time.
        labels = (field for field in group(0, 1).schema if field.type == pa.large_string())
        options = {"use_dictionary": [field.name for field in labels]}

    rows = 4 * spill.PIECE
    with replacing(path) as file, Writer(file, group(0, 1).schema, **options) as writer:
        for start in range(0, len(arrays[0]), rows):
            writer.write_table(group(start, rows))


def _distinct_names(inputs: list[str], outputs: list[str]) -> list[str]:
    """Rename the input's columns that share a name, in any letter case, with a forecast's."""
    taken = {name.lower() for name in outputs}
    names = []
    for name in inputs:
        while name.lower() in taken or name in names:
            name += " (input)"
        names.append(name)
    return names
