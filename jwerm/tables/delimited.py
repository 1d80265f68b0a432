"""Find the header of a delimited file and split the rows below it into text cells."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv
from bs4 import UnicodeDammit

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, from_numpy, pc, to_buffer, to_mask
from jwerm.tables.sheet import Sheet, check_width, fold, name_columns, no_such_column, quote

HEADER_LINES = 100
MAX_CELL_BYTES = 100_000
MAX_LINE_BYTES = 4_000_000

_NUMBER = re.compile(r"[-+.,\s]*\d[\d\s.,:/eE+TZ-]*")


@dataclass(frozen=True)
class _Record:
    """One row near the top of the file; it takes up ``lines[start:end]``."""

    cells: list[str]
    separator: str
    start: int
    end: int

    @property
    def words(self) -> int:
        """Count the cells that could be names."""
        return sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in self.cells)


def read_delimited(data: pa.Buffer, wanted: Sequence[str]) -> Sheet:
    """Read every cell as text, dropping only what is above the header and empty rows."""
    data = _to_utf8(data)
    top = _top_lines(data)
    header = _find_header(top, wanted)
    cells, row_labels = _align(header, top)
    names, unnamed = name_columns(cells)

    offset = len("".join(top[: header.end]).encode())
    columns, lines = _split(data, offset, names, header)
    filled = _filled_rows(list(columns.values()))
    if not filled.size:
        raise InputError(f"No rows follow the header on line {header.start + 1}; add the data.")

    notes = []
    if "".join(top[: header.start]).strip():
        notes.append(f"The header is on line {header.start + 1}; the text above it was skipped.")
    only_target = [fold(name) for name in names] == [fold(wanted[0])]
    if only_target and filled[-1] - filled[0] >= filled.size:
        # With one column, an empty line is how a missing value is saved.
        filled = np.arange(filled[0], filled[-1] + 1)
        notes.append("The file has one column, so its empty lines were read as missing values.")
    if filled.size < lines.size:
        columns = {name: column.take(from_numpy(filled)) for name, column in columns.items()}

    sheet = Sheet(columns, unnamed, lines[filled], header.separator, tuple(notes))
    for name in names[len(header.cells) + row_labels :]:
        if (rows := _filled_rows([columns.pop(name)])).size:
            raise _ragged(lines[filled[rows[0]]], len(names), len(header.cells), data)
    return sheet


def _to_utf8(data: pa.Buffer) -> pa.Buffer:
    decoded = UnicodeDammit(data.to_pybytes(), user_encodings=["utf-8", "windows-1252"])
    raw = (decoded.unicode_markup or "").encode()
    return to_buffer(io.BytesIO(raw), len(raw))


def _top_lines(data: pa.Buffer) -> list[str]:
    stream = io.TextIOWrapper(pa.BufferReader(data), encoding="utf-8", newline="")
    lines = []
    while len(lines) < 2 * HEADER_LINES and (line := stream.readline(MAX_LINE_BYTES)):
        if len(line) == MAX_LINE_BYTES:
            raise InputError(
                f"Line {len(lines) + 1} is longer than the limit of {MAX_LINE_BYTES:,} bytes; "
                "give a table with one row a line."
            )
        lines.append(line)
    if not "".join(lines).strip():
        raise InputError("The file is empty; give one with a header and rows.")
    return lines


def _record(lines: list[str], start: int, separator: str | None = None) -> _Record:
    if separator is None:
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
        raise _long_cell(start + 1) from None
    check_width(len(cells))
    return _Record(cells, separator, start, start + reader.line_num)


def _find_header(lines: list[str], wanted: Sequence[str]) -> _Record:
    """Pick the row that has a wanted name; of several, the first with the most names."""
    seen: list[_Record] = []
    header, positions, names = None, [], {fold(name) for name in wanted}
    for start in range(min(len(lines), HEADER_LINES)):
        if header:
            if start < header.end:
                continue
            cells = _record(lines, start, header.separator).cells
            if len(cells) == len(header.cells) and any(
                _NUMBER.fullmatch(cells[i]) for i in positions
            ):
                break
        record = _record(lines, start)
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
    if header:
        return header
    if any("\0" in line for line in lines):
        raise InputError("The file is not text or Parquet; save the table as CSV in UTF-8.")
    likeliest = max(seen, key=lambda record: (record.words, any(record.cells)))
    raise no_such_column(wanted[0], [cell for cell in likeliest.cells if cell])


def _align(header: _Record, lines: list[str]) -> tuple[list[str], bool]:
    """Fit the header to the first row's width, and tell whether rows start with a label."""
    below = (_record(lines, start, header.separator) for start in range(header.end, len(lines)))
    first = next((record for record in below if any(record.cells)), header)
    extra = len(first.cells) - len(header.cells)
    # R writes a quoted label before each row and leaves it out of the header.
    if extra == 1 and first.cells[-1] and all(lines[r.start][0] == '"' for r in (header, first)):
        return ["", *header.cells], True
    if any(header.cells[len(first.cells) :]):
        return header.cells, False
    return (header.cells + [""] * extra)[: len(first.cells)], False


def _split(
    data: pa.Buffer, offset: int, names: list[str], header: _Record
) -> tuple[dict[str, Column], np.ndarray]:
    """Return the cells below the header and the line on which each row starts."""
    if offset == data.size:
        return {}, np.empty(0, int)
    body = data[offset:]
    quoted = any(ord('"') in part for part in np.array_split(np.frombuffer(body, np.uint8), 100))
    skipped, ragged = [], []

    def on_wrong_width(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(header.separator, "").strip():
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    def read(*, numbered: bool) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=not numbered, block_size=MAX_LINE_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_wrong_width if numbered else None,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    try:
        table = read(numbered=False)
    except pa.ArrowInvalid:
        try:  # Arrow can number the odd rows only when one thread reads.
            table = read(numbered=True)
        except pa.ArrowInvalid:
            raise _unsplittable(data, header.end, ragged) from None

    starts = header.end + 1 + np.delete(np.arange(table.num_rows + len(skipped)), skipped)
    if quoted:
        starts = _allow_for_line_breaks(table.columns, starts, header.separator)
    for column in table.columns:
        if (long := to_mask(_exceeds(pc.binary_length(column), MAX_CELL_BYTES))).any():
            raise _long_cell(starts[long.argmax()])
    return dict(zip(names, table.columns, strict=True)), starts


def _exceeds(counts: Column, limit: int) -> Column:
    return pc.greater(counts, from_numpy(np.array([limit]))[0])


def _allow_for_line_breaks(columns: list[Column], starts: np.ndarray, separator: str) -> np.ndarray:
    """Count the lines inside quoted cells, and refuse a cell that has swallowed a row."""
    breaks = np.zeros_like(starts)
    swallowed = np.zeros(starts.size, bool)
    for column in columns:
        rows = np.flatnonzero(to_mask(pc.match_substring_regex(column, r"[\r\n]")))
        for row, text in zip(rows, column.take(from_numpy(rows)).to_pylist(), strict=True):
            breaks[row] += len(re.findall(r"\r\n?|\n", text))
            swallowed[row] |= text.count(separator) >= len(columns) - 1
    starts = starts + breaks.cumsum() - breaks
    if swallowed.any():
        raise _open_quote(starts[swallowed.argmax()])
    return starts


def _filled_rows(columns: list[Column]) -> np.ndarray:
    """Return the rows in which some cell holds more than white space."""
    filled = np.zeros(len(columns[0]) if columns else 0, bool)
    for column in columns:
        filled |= to_mask(pc.invert(pc.utf8_is_space(column)))
        if filled.all():
            break
    return np.flatnonzero(filled)


def _unsplittable(data: pa.Buffer, skip: int, ragged: list[pyarrow.csv.InvalidRow]) -> InputError:
    """Find the line at which Arrow stopped. The rows start after ``skip`` lines."""
    lines = data.to_pybytes().splitlines()
    for row in ragged:
        text, *more = row.text.encode().splitlines()
        line = next(i + 1 for i in range(skip + row.number - 1, len(lines)) if text in lines[i])
        if more:
            return _open_quote(line)
        return _ragged(line, row.actual_columns, row.expected_columns, data)
    for line, text in enumerate(lines, 1):
        if len(text) > MAX_LINE_BYTES:
            return _long_cell(line)
    odd = (i + 1 for i in range(skip, len(lines)) if lines[i].count(b'"') % 2)
    return _open_quote(next(odd, skip + 1))


def _ragged(line: int, found: int, expected: int, data: pa.Buffer) -> InputError:
    text = data.to_pybytes().splitlines()[line - 1].decode()
    return InputError(
        f"Line {line} has {found} cell{'s' * (found != 1)} where {expected} are expected: "
        f"{quote(text)}. Delete the line if it is not data; otherwise give it one cell for each "
        "column, with quotes around a cell that contains the separator."
    )


def _open_quote(line: int) -> InputError:
    return InputError(
        f'Line {line} opens a quote (") that runs into the rows below; '
        "close or remove it, or keep the cell on one line."
    )


def _long_cell(line: int) -> InputError:
    return InputError(
        f"Line {line} starts a cell over the limit of {MAX_CELL_BYTES:,} bytes; "
        'shorten it, or close its quote (").'
    )
