"""Read a delimited text file: straight from the disk if it is large and well formed."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from jwerm.common.text import fold
from jwerm.errors import InputError
from jwerm.io.arrow import Column, has_any, is_text
from jwerm.io.formats import margins
from jwerm.io.formats.floats import could_have_comma, proves_point
from jwerm.io.formats.header import Header, read_header
from jwerm.io.formats.lines import TextLines, decode
from jwerm.io.formats.records import HEADER_LINES, RowGrid, TextRecord
from jwerm.io.formats.source import size_of
from jwerm.io.formats.split import check_lengths, long_cell, parse, split, wrong_width
from jwerm.io.sheet import RawSheet, check_width

LARGE_BYTES = 2_000_000
_SAMPLE_LINES = 300
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N", ".", "..", "-", "?")
_QUOTED_LINES = 10_000


def read_delimited(
    file: IO[bytes],
    wanted: Sequence[str],
    columns: Sequence[str] | None,
    as_text: Collection[str],
    decimal: str | None,
) -> RawSheet:
    """Read cells as text, except for the plain decimals of a large, well-formed file."""
    large = size_of(file) > LARGE_BYTES
    if large and b"\r\r\n" not in (head := b"".join(islice(file, _SAMPLE_LINES))):
        with suppress(UnicodeError, OSError):
            lines = TextLines(head.removeprefix(BOM_UTF8))
            header, width = _header(lines, wanted, columns)
            file.seek(0)
            with pa.OSFile(f"/dev/fd/{file.fileno()}") as source:
                if found := _well_formed(source, lines, header, width, as_text, decimal):
                    return margins.to_sheet(header, *found, margins.Footer(), wanted[0])

    lines = TextLines(decode(file))
    header, width = _header(lines, wanted, columns)
    end, footer = margins.find_end(header, _gaps(lines, header), partial(_upwards, lines, header))
    found = large and _well_formed(lines.source(end), lines, header, width, as_text, decimal)
    cells, starts = found or split(lines, range(header.start, end), header.separator, width)
    named = len(header.names)
    if width > named and (rows := margins.filled_rows(cells[named:])).size:
        raise wrong_width(lines, starts[rows[0]], width, named)
    return margins.to_sheet(header, cells[:named], starts, footer, wanted[0])


def _header(
    lines: TextLines, wanted: Sequence[str], columns: Sequence[str] | None
) -> tuple[Header, int]:
    """Return the header and the number of cells in a row. Any beyond its names must be empty."""
    declared = re.fullmatch(r'"?sep=([\t !#-/:-@^|~])"?\1*\s*', lines[0], re.IGNORECASE)
    record = partial(_record, lines, declared[1] if declared else None)
    rows = range(1 if declared else 0, lines.count)
    try:
        header = read_header(RowGrid(record, rows), wanted, columns)
    except InputError:
        if b"\0" in lines.data[:10_000]:
            raise InputError(
                "The file is not text, Excel or Parquet; save it as CSV in UTF-8."
            ) from None
        raise
    if not header.rows:
        raise header.no_rows()
    names, first = header.names, header.rows[0]
    # R writes a quoted label before each row and leaves it out of the header.
    quoted = all(lines[record.start][0] == '"' for record in (header.record, first))
    if len(first.cells) == len(names) + 1 and first.cells[-1] and quoted:
        names.insert(0, "")
    if not any(names[len(first.cells) :]):
        del names[len(first.cells) :]
    return header, max(len(names), len(first.cells))


def _well_formed(
    source: pa.NativeFile,
    lines: TextLines,
    header: Header,
    width: int,
    as_text: Collection[str],
    decimal: str | None,
) -> tuple[list[Column], np.ndarray] | None:
    """Read a file that has a row on every line after its header, or else return None."""
    named, kept = len(header.names), {"", *map(fold, as_text)}
    try:
        first = lines.source(min(lines.count, _SAMPLE_LINES))
        sample = parse(first, header.separator, width, header.start)
        proved = {i for i in range(named) if decimal != "," and proves_point(sample[i])}
        floats = {i for i in proved if fold(header.names[i]) not in kept}
        read = partial(parse, source, header.separator, width, header.start, floats)
        columns = read(_MISSING)
        if (rows := margins.filled_rows(columns)).size < len(columns[0]):
            source.seek(0)
            columns = read()  # This fails if a row that seemed empty spelt out its missing values.
    except pa.ArrowInvalid:
        return None
    for i in floats:  # NumPy can share one chunk, and would copy several.
        columns[i] = pa.chunked_array([columns[i].combine_chunks()])
    pa.default_memory_pool().release_unused()

    # Below an empty row may lie another table, but its header would not have passed for numbers.
    if not rows.size or (rows[-1] >= rows.size and not floats):
        return None
    last = [column[int(rows[-1])].as_py() for column in columns]
    last = TextRecord(["" if cell is None else str(cell).strip() for cell in last], "", 0, 0)
    watched = [columns[i] for i in range(named) if floats and not decimal and i not in proved]
    if (
        margins.is_remark(last, header.rows, apart=True)
        or any(column.null_count < len(column) for column in columns[named:])
        or any(has_any(column, b"\r\n") for column in filter(is_text, columns))
        or any(map(could_have_comma, watched))
    ):
        return None
    starts = np.arange(header.start + 1, header.start + 1 + len(columns[0]))
    check_lengths(columns, starts)
    return columns[:named], starts


def _record(
    lines: TextLines,
    declared: str | None,
    start: int,
    separator: str | None,
    most: int = HEADER_LINES,
) -> TextRecord:
    """Split the row that starts on a line, and ends within ``most`` lines."""
    if (separator := separator or declared) is None:
        sniffer = csv.Sniffer()
        sniffer.preferred = ["\t", ";", "|", ","]  # A name may well contain a comma.
        try:
            separator = sniffer.sniff(lines[start][:2000], delimiters="\t;|,").delimiter
        except csv.Error:  # One column, in which a comma belongs to the number.
            separator = ";"
    reader = csv.reader(lines.read(start, most), delimiter=separator, skipinitialspace=True)
    try:
        cells = [cell.strip() for cell in next(reader)]
    except csv.Error:
        raise long_cell(start + 1) from None
    check_width(len(cells))
    return TextRecord(cells, separator, start, start + reader.line_num)


def _gaps(lines: TextLines, header: Header) -> Iterator[int]:
    """Go through the first line of each run of empty rows below the header."""
    empty = re.compile(rf'\n(?:(?:[ \t{re.escape(header.separator)}]|"")*+\n)+'.encode())
    gaps = empty.finditer(lines.data, lines.starts[header.start])
    return (int(lines.starts.searchsorted(gap.start() + 1)) for gap in gaps)


def _upwards(lines: TextLines, header: Header, end: int) -> Iterator[TextRecord]:
    """Go up through the rows above a line. A quoted cell may hold several lines."""
    while end > header.start:
        start = end - 1
        if lines[start].count('"') % 2:
            above = range(start - 1, max(header.start, start - _QUOTED_LINES) - 1, -1)
            start = next((line for line in above if lines[line].count('"') % 2), start)
        record = _record(lines, None, start, header.separator, _QUOTED_LINES)
        if record.end != end:
            record = _record(lines, None, end - 1, header.separator, 1)
        yield record
        end = record.start
