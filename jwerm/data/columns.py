"""Reads arrays and data frames as numeric columns, copying nothing that is numeric already."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from jwerm.common.arrays import Reals, is_traced, values_of
from jwerm.common.buffers import copy_rows
from jwerm.common.checks import densified
from jwerm.common.ragged import Index, take
from jwerm.data import spill
from jwerm.errors import InputError

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pandas as pd

CONVERT = "convert the column to numbers, with NaN for a missing value, or leave it out."


class WordsError(InputError):
    """A column holds more words than numbers. The message ends with `CONVERT`."""


@dataclass(frozen=True)
class Columns:
    """A matrix, or separate columns, of any real type."""

    label: str  # The argument that they came in as.
    values: np.ndarray | tuple[np.ndarray, ...]
    rows: int
    names: tuple[str, ...] | None = None
    index: "pd.Index | None" = None  # The pandas index, if there was one.

    @property
    def width(self) -> int:
        return self.values.shape[1] if isinstance(self.values, np.ndarray) else len(self.values)

    def column(self, j: int) -> np.ndarray:
        return self.values[:, j] if isinstance(self.values, np.ndarray) else self.values[j]

    def place(self, j: int) -> str:
        """Name column j for a message."""
        if self.names:
            return f"Column {self.names[j]!r} of {self.label}"
        return self.label if self.width == 1 else f"Column {j} of {self.label}"

    def read(self, rows: Index, out: Reals) -> None:
        if isinstance(self.values, np.ndarray):
            # `take` would first copy all of a matrix that is not contiguous.
            contiguous = self.values.flags.c_contiguous
            copy_rows(take(self.values, rows) if contiguous else self.values[rows], out)
        else:
            for j, column in enumerate(self.values):
                out[:, j] = column[rows]

    @cached_property
    def magnitude(self) -> float:
        """The largest size of any value, NaN apart."""
        parts = [self.values] if isinstance(self.values, np.ndarray) else self.values
        ends = (
            extreme.reduce(part[at], axis=None, initial=0)
            for part in parts
            for at in spill.pieces(self.rows, width=part[:1].size or 1)
            for extreme in (np.fmin, np.fmax)
        )
        return max((abs(float(end)) for end in ends), default=0)


def read_columns(label: str, table: object, only: Sequence[str] | None = None) -> Columns:
    """Read NumPy, JAX, SciPy, pandas, polars and Arrow objects, lists, and dicts of columns.

    If the columns have names, ``only`` picks and orders them.
    """
    table = densified(label, table)
    if isinstance(table, Mapping):
        return _from_mapping(label, _picked(label, table, only))
    if isinstance(table, jax.Array) and is_traced(table):
        raise InputError(
            f"{label} is traced by JAX, but this function streams real rows; "
            "call it outside jit, vmap and grad."
        )
    if isinstance(table, np.ndarray | jax.Array | list | tuple):
        return _from_array(label, table)
    import narwhals.stable.v2 as nw

    frame = _wrapped(label, table)
    if isinstance(frame, nw.DataFrame):
        named = _picked(label, {series.name: series for series in frame.iter_columns()}, only)
        named = {name: _from_series(series) for name, series in named.items()}
        return _from_mapping(label, named, nw.maybe_get_index(frame), len(frame))
    if not isinstance(frame, nw.Series):
        return _from_array(label, table)
    index, values = nw.maybe_get_index(frame), _from_series(frame)
    if only and index is not None and only[0] in map(str, index):  # One row of a pandas frame.
        return _from_mapping(label, _picked(label, dict(zip(index, values, strict=True)), only))
    columns = _from_mapping(label, {frame.name: values}, index)
    return columns if frame.name else replace(columns, names=None)


def take_out(table: object, names: Sequence[str]) -> tuple[object, dict[str, object]]:
    """Give a table without the named columns, and those columns."""
    import narwhals.stable.v2 as nw

    frame = _wrapped("X", table)
    if isinstance(frame, nw.DataFrame):
        found = {name: frame[name].to_native() for name in names if name in frame.columns}
        rest = frame.drop(list(found))
        return rest.to_native() if rest.columns else None, found
    labels = nw.maybe_get_index(frame) if isinstance(frame, nw.Series) else None
    if labels is not None and labels.inferred_type == "string" and labels.isin(names).any():
        # It is one row of a pandas frame.
        table = {name: [cell] for name, cell in cast("pd.Series", table).items()}
    if isinstance(table, Mapping):
        rest = {name: column for name, column in table.items() if name not in names}
        return rest, {name: table[name] for name in names if name in table}
    return table, {}


def _wrapped(label: str, table: object) -> object:
    """Give a frame or a series as narwhals has it, in memory, and anything else as it is."""
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(table, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise InputError(f"{label} has two columns of one name; rename one.") from None
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def _picked(label: str, table: Mapping, only: Sequence[str] | None) -> Mapping:
    if only is None:
        return table
    named = {str(name): column for name, column in table.items()}
    if missing := [name for name in only if name not in named]:
        raise InputError(
            f"{label} has no column {missing[0]!r}; give the features of the fit: "
            f"{', '.join(only):.200}."
        )
    cells = (name for name in only if named[name] is None or np.isscalar(named[name]))
    return {name: named[name] for name in only} | {name: [named[name]] for name in cells}


def _from_series(series: "nw.Series") -> np.ndarray:
    import narwhals.stable.v2 as nw

    if series.dtype.is_integer() and series.null_count():  # Arrow's cast refuses to round.
        values = values_of(series.fill_null(0)).astype(np.float64)
        return np.where(series.is_null().to_numpy(), np.nan, values)
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return values_of(series.cast(nw.Float64) if series.null_count() else series)
    # The codes of categories are not quantities, even where they are numbers.
    cell = str if series.dtype in (nw.Categorical, nw.Enum) else lambda value: value
    cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
    return np.fromiter((None if null else cell(value) for value, null in cells), dtype=object)


def _from_mapping(
    label: str, table: Mapping, index: "pd.Index | None" = None, rows: int = 0
) -> Columns:
    values = []
    for name, column in table.items():
        is_named = name in (None, "") or label.startswith(f"Column {name!r} of ")
        place = label if is_named else f"Column {name!r} of {label}"
        read = read_columns(place, column)
        rows = rows if values else read.rows
        if read.width != 1 or read.rows != rows:
            raise InputError(
                f"{place} has shape ({read.rows}, {read.width}); give one value for each of "
                f"the {rows} rows."
            )
        values.append(read.column(0))
        index = read.index if index is None else index
        if read.index is not None and not read.index.equals(index):
            raise InputError(f"{place} has another index than the columns before it; align them.")
    return Columns(label, tuple(values), rows, tuple(map(str, table)), index)


def _from_array(label: str, table: object) -> Columns:
    try:
        array = np.asanyarray(table)
    except ValueError:
        raise InputError(
            f"The rows of {label} differ in length; give a rectangular table."
        ) from None
    if array.ndim not in (1, 2):
        found = f"has shape {array.shape}" if array.ndim else f"is {table!r:.60}"
        raise InputError(
            f"{label} {found}; give an array or a data frame with one row a time step."
        )
    if np.ma.is_masked(array):
        array = np.where(np.ma.getmaskarray(array), np.nan, array)
    array = np.asarray(array if array.ndim == 2 else array[:, None])
    columns = Columns(label, array, len(array))
    if array.dtype.kind in "biuf" or jax.numpy.issubdtype(array.dtype, jax.numpy.floating):
        return columns
    if array.dtype.kind in "US":  # One piece of text in a list turns all its numbers into text.
        array = np.asarray(table, dtype=object).reshape(array.shape)
    numbers = tuple(_numbers(columns.place(j), array[:, j]) for j in range(columns.width))
    return Columns(label, numbers, len(array))


def _numbers(place: str, cells: np.ndarray) -> Reals:
    def is_number(cell: object) -> bool:
        real = isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64)
        return real or cell is None

    bad = [row for row, cell in enumerate(cells) if not is_number(cell)]
    if not bad:
        return cells.astype(np.float64)
    # One stray word makes a reader load a whole column as text. That word is the one to show.
    row = next((row for row in bad if not spells_number(cells[row])), bad[0])
    cell = cells[row]
    kind = "the text" if isinstance(cell, str) else f"the {type(cell).__name__}"
    shown = repr(str(cell)) if isinstance(cell, str) else cell
    cause = "Complex data not supported. " if isinstance(cell, complex | np.complexfloating) else ""
    words = sum(isinstance(cell, str) and not spells_number(cell) for cell in cells)
    numbers = sum(spells_number(cell) and cell == cell for cell in cells)
    error = WordsError if words > numbers else InputError
    raise error(f"{cause}{place} holds {kind} {shown!s:.60} in row {row}; {CONVERT}")


def spells_number(cell: object) -> bool:
    try:
        float(str(cell))
    except ValueError:
        return False
    return True
