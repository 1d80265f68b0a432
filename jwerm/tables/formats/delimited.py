"""Read a delimited text file: its header from the first lines, then its rows in blocks."""

import csv
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, from_numpy
from jwerm.tables.formats import margins
from jwerm.tables.formats.floats import Plan, plan_floats
from jwerm.tables.formats.header import (
    HEADER_LINES,
    Record,
    Top,
    find_header,
    given_header,
    no_header,
)
from jwerm.tables.formats.lines import (
    Block,
    join,
    long_cell,
    open_quote,
    open_quote_line,
    read_lines,
    whole_rows,
)
from jwerm.tables.formats.source import size_of
from jwerm.tables.formats.split import split, wrong_width
from jwerm.tables.sheet import Sheet, check_width, name_columns

# Smaller files stay text throughout. Wide ones get larger blocks, as each column costs a few calls.
BLOCK_BYTES = 2_000_000
_BYTES_A_COLUMN = 10_000
_THREADS = 4

T = TypeVar("T")


def read_delimited(
    file: IO[bytes],
    wanted: Sequence[str],
    columns: Sequence[str] | None,
    as_text: Collection[str],
    decimal: str | None,
) -> Sheet:
    """Read cells as text, except for the plain decimals of a large file."""
    lines = _top_lines(file)
    declared = re.fullmatch(r'"?sep=([\t !#-/:-@^|~])"?\1*\s*', lines[0], re.IGNORECASE)
    record = cache(partial(_record, lines, declared and declared[1]))
    top = Top(record, range(bool(declared), len(lines)))
    header, notes = (None, []) if columns else (find_header(top, wanted), [])
    if header is None:
        if any("\0" in line for line in lines):
            raise InputError("The file is not text, Excel or Parquet; save it as CSV in UTF-8.")
        if not top.records():
            raise InputError(
                f"The file is empty, or its first {HEADER_LINES} lines are; "
                "give one that starts with a header and rows."
            )
        if not columns:
            raise no_header(top, wanted[0])
        header, notes = given_header(top, columns)

    body = margins.find_body(top, header)
    cells, width = _align(header, body.rows[0] if body.rows else header, lines)
    names, unnamed = name_columns(cells)
    keep_gaps = margins.only_target(names, wanted[0])
    rows = _Rows(file, top, body, header.separator, len(names), width, keep_gaps)
    names = names[:width]

    def plan(first: list[Column]) -> Plan:
        return plan_floats(names, first, [*as_text, *unnamed], decimal)

    # If a late block breaks the plan, the text has to decide, so the file is read again.
    read = None if keep_gaps else rows.read(plan)
    read = read or rows.read(lambda first: Plan())
    assert read is not None
    values, starts, below = read
    pa.default_memory_pool().release_unused()  # NumPy, which works next, cannot use Arrow's.
    if keep_gaps:
        values, starts, gaps = margins.drop_empty_rows(values, starts, keep_gaps=True)
        below += gaps
    if not starts.size:
        raise margins.no_rows(top, header)
    notes = (*notes, *body.notes, *below)
    return Sheet(dict(zip(names, values, strict=True)), unnamed, starts, header.separator, notes)


def _top_lines(file: IO[bytes]) -> list[str]:
    lines: list[str] = []
    for block in read_lines(file):
        lines += block.cut(2 * HEADER_LINES)[0].lines()
        if block.end >= 2 * HEADER_LINES:
            break
    return lines or ["\n"]


def _record(
    lines: list[str], declared: str | None, start: int, separator: str | None, skipped: int = 0
) -> Record:
    """Split the row at ``lines[start]``. The file has ``skipped`` lines above ``lines``."""
    if (separator := separator or declared) is None:
        sniffer = csv.Sniffer()
        sniffer.preferred = ["\t", ";", "|", ","]  # A name may well contain a comma.
        try:
            separator = sniffer.sniff(lines[start][:2000], delimiters="\t;|,").delimiter
        except csv.Error:  # One column, in which a comma belongs to the number.
            separator = ";"
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        cells = [cell.strip() for cell in next(reader)]
    except csv.Error:
        raise long_cell(skipped + start + 1) from None
    check_width(len(cells))
    return Record(cells, separator, skipped + start, skipped + start + reader.line_num)


def _align(header: Record, first: Record, lines: list[str]) -> tuple[list[str], int]:
    """Fit the header to the first row's width. Also count the columns that may hold something."""
    extra = len(first.cells) - len(header.cells)
    # R writes a quoted label before each row and leaves it out of the header.
    if extra == 1 and first.cells[-1] and all(lines[r.start][0] == '"' for r in (header, first)):
        return ["", *header.cells], len(first.cells)
    if any(header.cells[len(first.cells) :]):
        return header.cells, len(header.cells)
    return (header.cells + [""] * extra)[: len(first.cells)], len(header.cells) + min(extra, 0)


_Read = tuple[list[Column], np.ndarray, list[str]]


@dataclass(frozen=True)
class _Rows:
    """The rows below the header. Each has ``cells`` cells, all empty after the first ``width``."""

    file: IO[bytes]
    top: Top
    body: margins.Body
    separator: str
    cells: int
    width: int
    keep_gaps: bool

    def read(self, choose: Callable[[list[Column]], Plan]) -> _Read | None:
        """Return the columns, each row's line and notes, or None if the chosen plan fails."""
        notes: list[str] = []
        size, blocks = size_of(self.file), self._blocks(notes)
        first = list(islice(blocks, 2))
        plan = choose(self._split(first[0])[0]) if len(first) > 1 else Plan()

        def convert(block: Block) -> tuple[list | None, np.ndarray]:
            columns, lines = self._split(block, plan.bare)
            return plan.convert(columns), lines

        # Joining blocks at the end would hold them twice, and room that is never filled is free.
        room = int(1.2 * size * (first[0].end - first[0].start) / (len(first[0].data) + 1))
        floats, starts = {i: np.empty(room) for i in plan.floats}, np.empty(room, np.int64)
        texts: dict[int, list] = {i: [] for i in range(self.width) if i not in floats}
        rows = 0
        for columns, lines in _in_threads(convert, chain(first, blocks)):
            if columns is None:
                return None
            starts = _append(starts, rows, lines)
            floats = {i: _append(values, rows, columns[i]) for i, values in floats.items()}
            for i, chunks in texts.items():
                chunks += columns[i].chunks
            rows += lines.size
        found = {i: pa.chunked_array(chunks, pa.large_string()) for i, chunks in texts.items()}
        found |= {i: pa.chunked_array([from_numpy(values[:rows])]) for i, values in floats.items()}
        return [found[i] for i in range(self.width)], starts[:rows], notes

    def _blocks(self, notes: list[str]) -> Iterator[Block]:
        """Cut the rows into blocks, and leave out the text below the table, with a note."""
        start = self.body.start
        pieces = (piece for piece in read_lines(self.file) if piece.end >= start)
        pieces = (piece if piece.start >= start else piece.cut(start)[1] for piece in pieces)
        held: list[Block] = []
        size = max(BLOCK_BYTES, self.cells * _BYTES_A_COLUMN)
        for block in whole_rows(pieces, self.separator, size):
            if len(held) == 2:  # The last block alone may hold only a part of that text.
                yield held.pop(0)
            held.append(block)
        last = join(held)
        if (footer := self._footer(last)) is not None:
            table = last.cut(footer.start)[0]
            if open_quote_line(table, self.separator) is None:
                notes.append(margins.footer_note(self.top, footer))
                last = table
        if line := open_quote_line(last, self.separator):
            raise open_quote(line)
        yield last

    def _footer(self, block: Block) -> Record | None:
        filled = len(block.data.rstrip(f" \t\n{self.separator}".encode()))
        end = min(block.end - block.data.count(b"\n", filled) + 1, block.end)
        tail = block.cut(end)[0].cut(end - margins.FOOTER_LINES)[1]
        upwards = reversed(list(enumerate(tail.lines(), tail.start)))
        records = (_record([text], None, 0, self.separator, line) for line, text in upwards)
        return margins.find_footer(records, self.body)

    def _split(self, block: Block, floats: Collection[int] = ()) -> tuple[list[Column], np.ndarray]:
        columns, lines = split(block, self.separator, self.cells, floats)
        if self.cells > self.width and (rows := margins.filled_rows(columns[self.width :])).size:
            raise wrong_width(block, lines[rows[0]], self.cells, self.width)
        if not self.keep_gaps:
            columns, lines, _ = margins.drop_empty_rows(columns, lines)
        return columns[: self.width], lines


def _append(array: np.ndarray, used: int, more: np.ndarray) -> np.ndarray:
    """Write after the first ``used`` entries, into a longer array if need be."""
    if used + more.size > array.size:
        array, old = np.empty(2 * used + more.size, array.dtype), array
        array[:used] = old[:used]
    array[used : used + more.size] = more
    return array


def _in_threads(work: Callable[[Block], T], blocks: Iterator[Block]) -> Iterator[T]:
    """Map in order, holding only a few blocks at a time."""
    threads = min(pa.cpu_count(), _THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(work, block) for block in islice(blocks, threads))
        while pending:
            pending.extend(pool.submit(work, block) for block in islice(blocks, 1))
            yield pending.popleft().result()
