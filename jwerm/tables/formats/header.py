"""Decide which of the first rows of a text file or a sheet names the columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from jwerm.errors import InputError
from jwerm.tables.timing.dates import DATE_LIKE
from jwerm.tables.wording import fold, listing, no_such_column, quote
from jwerm.text import counted

HEADER_LINES = 100

_NUMBER = re.compile(r"[-+.,\s]*\d[\d\s.,:/eE+TZ-]*")


@dataclass(frozen=True)
class Record:
    """One row as trimmed text. It takes up the lines from ``start`` to ``end``, counted from 0."""

    cells: list[str]
    separator: str
    start: int
    end: int

    @property
    def words(self) -> int:
        """Count the cells that could be names."""
        return sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in self.cells)

    @property
    def values(self) -> int:
        """Count the numbers and dates."""
        return sum(map(is_value, self.cells))


@dataclass(frozen=True)
class Top:
    """The first rows of a text file or a sheet.

    Attributes:
        record: Splits the row that starts on a line, at a separator or else at the likeliest.
        lines: The lines that it can split.
        unit: What the user calls a line.
    """

    record: Callable[[int, str | None], Record]
    lines: range
    unit: str = "line"

    def place(self, record: Record) -> str:
        """Say where the user finds a row."""
        return f"{self.unit} {record.start + 1}"

    def records(self) -> list[Record]:
        """Split the rows among which the header must be, leaving out the empty ones."""
        records = (self.record(start, None) for start in self.lines[:HEADER_LINES])
        return [record for record in records if any(record.cells)]

    def below(self, above: Record) -> Iterator[Record]:
        """Split the rows below one, leaving out the empty ones."""
        start = above.end
        while start < self.lines.stop:
            record = self.record(start, above.separator)
            start = record.end
            if any(record.cells):
                yield record


def is_value(cell: str) -> bool:
    """Tell whether a cell is spelt like a number or a date."""
    return len(cell) < 100 and bool(_NUMBER.fullmatch(cell) or DATE_LIKE.fullmatch(cell))


def find_header(top: Top, wanted: Sequence[str]) -> Record | None:
    """Pick the row that has a wanted name; of several, the first with the most names."""
    seen: list[Record] = []
    header, positions, names = None, [], {fold(name) for name in wanted}
    for start in top.lines[:HEADER_LINES]:
        if header:
            if start < header.end:
                continue
            cells = top.record(start, header.separator).cells
            if len(cells) == len(header.cells) and any(is_value(cells[i]) for i in positions):
                break
        record = top.record(start, None)
        found = [i for i, cell in enumerate(record.cells) if fold(cell) in names]
        # A "Y" among the data must not pass for a column called y.
        rivals = [other for other in seen if len(other.cells) == len(record.cells)]
        if (
            found
            and all(record.words >= other.words for other in rivals)
            and (header is None or record.words > header.words)
        ):
            header, positions = record, found
        seen.append(record)
    return header


def no_header(top: Top, target: str) -> InputError:
    """Build the error for a table in which no row names the target."""
    names, first = _survey(top)
    if names is not None:
        return no_such_column(target, [cell for cell in names.cells if cell])
    width = _width(first, top)
    example = ",".join(f"NAME{i}" for i in range(1, width + 1))
    example = example if width < 4 else f"NAME1,NAME2,...,NAME{width}"
    return InputError(
        f"No column is named {quote(target)}, and there seems to be no header: "
        f"{top.place(first)} holds {listing(first.cells[: min(width, 4)])}. Give the "
        f"{counted(width, 'name')} in order, the target among them, as in "
        f"--columns {example}; or add a header row."
    )


def given_header(top: Top, columns: Sequence[str]) -> tuple[Record, list[str]]:
    """Put the user's names above the first data row, or in place of the header. Add notes."""
    given = [name.strip() for name in columns]
    names, first = _survey(top)
    folded = list(map(fold, given))
    if names is not None and list(map(fold, names.cells[: _width(names, top)])) == folded:
        return replace(names, cells=given), []
    if not (width := _width(first, top)) <= len(given) <= len(first.cells):
        raise InputError(
            f"--columns has {counted(len(given), 'name')}, and {top.place(first)} "
            f"has {counted(width, 'cell')}: {listing(first.cells[:width])}. "
            "Give one name for each, in order."
        )
    if names is None or names is first:
        return Record(given, first.separator, first.start, first.start), []
    for name, own in zip(names.cells, folded, strict=False):
        if name and fold(name) != own and fold(name) in folded:
            raise InputError(
                f"{top.place(names).capitalize()} is a header, and has {quote(name)} in another "
                "place than --columns does; leave out --columns, or correct its order."
            )
    note = f"--columns replaced the names on {top.place(names)}: {listing(names.cells)}."
    return Record(given, first.separator, names.start, names.end), [note]


def _width(record: Record, top: Top) -> int:
    """Count the columns, but not those at the right that are empty from this row down."""
    rows = (record, *top.below(record))
    return max(
        i + 1 for row in rows for i, cell in enumerate(row.cells[: len(record.cells)]) if cell
    )


def _survey(top: Top) -> tuple[Record | None, Record]:
    """Find, with no name to go by, the likeliest header if there is one, and the first data row."""
    records = top.records()
    data = [record for record in records if record.values]
    if not data:
        names = max(records, key=lambda record: record.words)
        return names, next(top.below(names), names)
    separator, width = Counter((r.separator, len(r.cells)) for r in data).most_common(1)[0][0]
    rows = [r for r in data if (r.separator, len(r.cells)) == (separator, width)]
    first = next(record for record in data if record is rows[0] or not record.words)
    filled = max(sum(map(bool, row.cells)) for row in rows)
    # A title fills few cells, and a header may lack the name of an index.
    above = [r for r in records if r.start < first.start and r.words >= max(filled - 1, 1)]
    if above:
        return max(above, key=lambda record: record.words), first
    if len(rows) > 1 and first.words > max(row.words for row in rows[1:]):
        return first, first  # Names and numbers: a header to list, but perhaps data to keep.
    return None, first
