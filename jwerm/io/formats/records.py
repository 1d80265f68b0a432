"""Give the rows of a text file or a sheet as text, in which to look for the table."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jwerm.common.text import quote
from jwerm.io.numbers import spells_missing
from jwerm.io.timing.dates import DATE_LIKE

HEADER_LINES = 100

_NUMBER = re.compile(r"[-+.,\s]*\d[\d\s.,:/eE+TZ-]*")
# $5 and #DIV/0! are faults in the data, to be refused as such.
_NEAR_VALUE = re.compile(r"\W{0,3}\d|#[A-Z]|[-+]?inf(inity)?$|(?i:true|false)$")
_UNIT = re.compile(r"-|\d{4} ?= ?100|'?1?0[0,. ]*[a-zA-Z].*")  # 2015=100, 1000 t
_SENTENCE = re.compile(r"\b[a-z]{2,},? +[a-z]{2,}")


@dataclass(frozen=True)
class TextRecord:
    """One row as trimmed text. It takes up the lines from ``start`` to ``end``, counted from 0."""

    cells: list[str]
    separator: str
    start: int
    end: int

    def __getitem__(self, place: int) -> str:
        """Return a cell, which is empty beyond the row's end."""
        return self.cells[place] if place < len(self.cells) else ""

    @cached_property
    def filled(self) -> list[int]:
        """List the places of the cells that are not empty."""
        return [i for i, cell in enumerate(self.cells) if cell]

    @cached_property
    def words(self) -> int:
        """Count the cells that could be names."""
        return sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in self.cells)

    @cached_property
    def values(self) -> int:
        """Count the numbers and dates."""
        return sum(map(is_value, self.cells))

    def show(self) -> str:
        """Quote the row in a message."""
        return quote(", ".join(filter(None, self.cells)))


@dataclass(frozen=True)
class RowGrid:
    """The rows of a text file or a sheet.

    Attributes:
        record: Splits the row that starts on a line, at a separator or else at the likeliest.
        lines: The lines that it can split.
        unit: What the user calls a line.
    """

    record: Callable[[int, str | None], TextRecord]
    lines: range
    unit: str = "line"

    def place(self, record: TextRecord) -> str:
        """Say where the user finds a row."""
        return f"{self.unit} {record.start + 1}"

    def top(self) -> Iterator[TextRecord]:
        """Split the rows among which the header must be, leaving out the empty ones."""
        records = (self.record(start, None) for start in self.lines[:HEADER_LINES])
        return (record for record in records if record.filled)

    def below(self, above: TextRecord, most: int = 30) -> Iterator[TextRecord]:
        """Split the next few rows below one, leaving out the empty ones."""
        start = above.end
        while most and start < self.lines.stop:
            record = self.record(start, above.separator)
            start = record.end
            if record.filled:
                most -= 1
                yield record


def is_value(cell: str) -> bool:
    """Tell whether a cell is spelt like a number or a date."""
    if len(cell) >= 100 or _SENTENCE.search(cell):
        return False
    return bool(_NUMBER.fullmatch(cell) or DATE_LIKE.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Tell whether a cell is neither a value, nor a misspelt one, nor a missing one."""
    near = _NEAR_VALUE.match(cell) and not _SENTENCE.search(cell)
    return not (near or is_value(cell) or spells_missing(cell))


def holds_values(place: int, rows: Sequence[TextRecord]) -> bool:
    """Tell whether most of a column's cells that are not missing are numbers or dates."""
    cells = [row[place] for row in rows if not spells_missing(row[place])]
    return sum(map(is_value, cells)) > len(cells) / 2


def is_heading(record: TextRecord, rows: Sequence[TextRecord]) -> bool:
    """Tell whether a row has no value, and has words of its own where ``rows`` have values."""
    if len(record.cells) < 2 or record.values or _NEAR_VALUE.match(record[0]):
        return False
    units = [] if record[0] else [i for i in record.filled if _UNIT.fullmatch(record[i])]
    words = [i for i in record.filled if is_word(record[i]) or i in units]
    data = [row for row in rows if row.values]
    recurs = any(row[i] == record[i] for row in data for i in words)
    return not recurs and any(holds_values(i, data) for i in words)
