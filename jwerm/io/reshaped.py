"""Select and stack a sheet's rows, so that messages still name the places in the file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from jwerm.common.text import quote
from jwerm.io.arrow import Column, from_numpy, from_strings
from jwerm.io.numbers import is_numeric
from jwerm.io.sheet import RawSheet


@dataclass(frozen=True)
class StackedSheet(RawSheet):
    """A wide table with a row for each of its cells.

    Attributes:
        heads: The name of the column that holds what the header said.
        values: The name of the column that holds the cells.
        origins: For each row, the file's column that it came from.
    """

    heads: str = ""
    values: str = ""
    origins: np.ndarray = field(default_factory=lambda: np.empty(0, object))

    def cell(self, name: str, row: int | np.integer) -> str:
        """Open a message with the place that a cell had in the wide table."""
        origin = self.origins[row]
        if name == self.heads:
            return f"The header holds {quote(origin)}"
        return self._cell(name, row, shown_name=origin if name == self.values else name)


def take_rows(sheet: RawSheet, rows: np.ndarray) -> RawSheet:
    """Keep these rows, each under the number that it has in the file."""
    columns = {name: column.take(from_numpy(rows)) for name, column in sheet.columns.items()}
    if sheet.lines is None:
        return replace(sheet, columns=columns, lines=rows + 1, unit="row")
    lines = sheet.lines[rows]
    if isinstance(sheet, StackedSheet):
        return replace(sheet, columns=columns, lines=lines, origins=sheet.origins[rows])
    return replace(sheet, columns=columns, lines=lines)


def stack(
    sheet: RawSheet, spread: dict[str, str], kept: Sequence[str], heads: str, values: str
) -> StackedSheet:
    """Put some columns' cells in one column, in reading order.

    Args:
        sheet: The wide table.
        spread: The columns to stack, each with the time or label that its name stands for.
        kept: The columns to repeat beside them.
        heads: The name of the new column of times or labels.
        values: The name of the new column of values.
    """
    rows, places = np.divmod(np.arange(sheet.rows * len(spread)), len(spread))
    cells = _joined([sheet.columns[name] for name in spread])
    narrow = replace(sheet, columns={name: sheet.columns[name] for name in kept})
    long = take_rows(narrow, rows)
    columns = long.columns | {
        heads: from_strings(list(spread.values())).take(from_numpy(places)),
        values: cells.take(from_numpy(places * sheet.rows + rows)),
    }
    origins = np.array(list(spread), object)[places]
    shared = vars(replace(long, columns=columns))
    return StackedSheet(**shared, heads=heads, values=values, origins=origins)


def _joined(columns: list[Column]) -> Column:
    """Put columns end to end, as text if no type of number holds them all."""
    filled = [column for column in columns if column.null_count < len(column)] or columns
    kinds = {column.type for column in filled}
    kind = pa.float64() if all(map(is_numeric, filled)) else pa.large_string()
    kind = kinds.pop() if len(kinds) == 1 else kind
    cast = (column.cast(kind, safe=False) for column in columns)
    return pa.chunked_array([chunk for column in cast for chunk in column.chunks], kind)
