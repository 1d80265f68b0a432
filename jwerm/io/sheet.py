"""Hold a file's cells under their names, before any column has a role."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from jwerm.common.text import fold, listing, nearest, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column

MAX_COLUMNS = 10_000
EPOCH_1900 = date(1899, 12, 30)
"""The day that spreadsheets count from, unless a workbook says otherwise."""

# What pandas calls a column that had no name.
_PLACEHOLDER = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


class SharedNameError(InputError):
    """A name that is wanted stands over several columns."""


@dataclass(frozen=True)
class RawSheet:
    """Columns in the file's row order.

    Attributes:
        columns: Text or typed values. Of a delimited file, only a large one's decimals are typed.
        unnamed: Columns that the file gave no name, such as a pandas index.
        lines: The line on which each row starts, or None if the format has no lines.
        separator: What parts the cells, "" in a workbook and None in Parquet.
        coded: Columns that the file declares to be categories.
        notes: What the reader did that the user should know.
        unit: What the user calls a line.
        epoch: The day that a date counts from, if it is left as a number of days.
        repeated: Columns that the file gave a name in common, each with that name.
        next_table: The place at which another table starts below this one, if one does.
    """

    columns: dict[str, Column]
    unnamed: frozenset[str]
    lines: np.ndarray | None = None
    separator: str | None = None
    notes: tuple[str, ...] = ()
    unit: str = "line"
    coded: frozenset[str] = frozenset()
    epoch: date = EPOCH_1900
    repeated: dict[str, str] = field(default_factory=dict)
    next_table: str | None = None

    @property
    def rows(self) -> int:
        """Count the data rows."""
        return len(next(iter(self.columns.values())))

    def place(self, row: int | np.integer) -> str:
        """Say where the user finds a row."""
        return f"row {row + 1}" if self.lines is None else f"{self.unit} {self.lines[row]}"

    def cell(self, name: str, row: int | np.integer) -> str:
        """Open a message with a cell's place and content."""
        return self._cell(name, row, shown_name=name)

    def _cell(self, name: str, row: int | np.integer, shown_name: str) -> str:
        value = self.columns[name][int(row)].as_py()
        content = "is empty" if value is None else f"holds {quote(str(value))}"
        return f"{self.place(row).capitalize()}, column {quote(shown_name)} {content}"

    def blank(self, name: str, missing: np.ndarray, noun: str) -> InputError:
        """Build the error for the rows, marked in ``missing``, that lack a time or a label."""
        count = missing.sum()
        more = f" (rows without one: {count:,})" if count > 1 else ""
        return InputError(
            f"{self.place(missing.argmax()).capitalize()} has no {noun} in column {quote(name)}"
            f"{more}; fill it in or delete the row."
        )

    def find(self, wanted: str) -> str:
        """Return the file's spelling of a column name. An exact match wins."""
        if wanted.strip() in self.columns:
            return wanted.strip()
        self.refuse_repeated(wanted)
        found = [name for name in self.columns if fold(name) == fold(wanted)]
        if len(found) > 1:
            raise InputError(f"{quote(wanted)} could mean {listing(found)}; spell it exactly.")
        if not found:
            raise no_such_column(wanted, list(self.columns))
        return found[0]

    def refuse_repeated(self, wanted: str) -> None:
        """Refuse a name that the file gives to several columns."""
        found = [name for name, shared in self.repeated.items() if fold(shared) == fold(wanted)]
        if found and wanted.strip() not in self.columns:
            first, second, *_ = (list(self.columns).index(name) + 1 for name in found)
            raise SharedNameError(
                f"Columns {first} and {second} are both named {quote(self.repeated[found[0]])}; "
                "rename one of them."
            )


def name_columns(header: Sequence[str]) -> tuple[list[str], frozenset[str], dict[str, str]]:
    """Give every column one distinct name, and say which had none and which shared one."""
    check_width(len(header))
    names = [" ".join(name.split()) for name in header]
    unnamed = {i: f"column {i + 1}" for i, name in enumerate(names) if _PLACEHOLDER.fullmatch(name)}
    names = [unnamed.get(i, name) for i, name in enumerate(names)]
    counts, repeated = Counter(names), {}
    for i, name in enumerate(names):
        if counts[name] > 1:
            while names[i] in counts:
                names[i] += f" (column {i + 1})"
            repeated[names[i]] = name
    return names, frozenset(names[i] for i in unnamed), repeated


def check_width(columns: int) -> None:
    """Refuse a table too wide to be one row a time."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"The file has {columns:,} columns and the limit is {MAX_COLUMNS:,}; "
            "keep only the columns you need, with one row for each time."
        )


def no_such_column(wanted: str, names: Sequence[str]) -> InputError:
    """Build the error for a name that is not in the header."""
    hint = nearest(wanted, names)
    return InputError(
        f"No column is named {quote(wanted)}.{hint} The header has {listing(names)}; "
        "give one of these names, or add a header row if the file has none."
    )
