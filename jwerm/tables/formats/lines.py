"""Decode a text file a piece at a time, and cut it into blocks of whole rows."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
from bs4 import UnicodeDammit

from jwerm.errors import InputError
from jwerm.tables.formats.source import MAX_LINE_BYTES

MAX_CELL_BYTES = 100_000
PIECE_BYTES = 1 << 20

# The decoder would print a warning of its own above the refusal of a file that is not text.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Block:
    """UTF-8 that holds the lines from ``start`` to ``end``, counted from 0, each ended by LF."""

    data: bytes
    start: int
    end: int

    def lines(self) -> list[str]:
        """Split the block, keeping the line ends."""
        return [line.decode() for line in self.data.splitlines(keepends=True)]

    def cut(self, line: int) -> tuple["Block", "Block"]:
        """Part the lines above ``line`` from the rest."""
        line = min(max(line, self.start), self.end)
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1
        at = ends[line - self.start - 1] if line > self.start else 0
        return Block(self.data[:at], self.start, line), Block(self.data[at:], line, self.end)


def join(blocks: list[Block]) -> Block:
    """Merge blocks that follow one another."""
    return Block(b"".join(block.data for block in blocks), blocks[0].start, blocks[-1].end)


def read_lines(file: IO[bytes]) -> Iterator[Block]:
    """Read the file from its start, and stop at a line over the limit."""
    rest, start = b"", 0
    for piece in _decode(file):
        whole, end, left = piece.rpartition(b"\n")
        if len(rest) + (piece.index(end) if end else len(piece)) > MAX_LINE_BYTES:
            raise InputError(
                f"Line {start + 1} is longer than the limit of {MAX_LINE_BYTES:,} bytes; "
                "give a table with one row a line."
            )
        if end:
            data, rest = b"".join([rest, whole, end]), b""
            count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            yield Block(data, start, start + count)
            start += count
        rest += left
    if rest:
        yield Block(rest + b"\n", start, start + 1)


def whole_rows(blocks: Iterable[Block], separator: str, size: int) -> Iterator[Block]:
    """Merge blocks up to ``size`` bytes and to the end of a row. The last may end in a quote."""
    held: list[Block] = []
    for block in blocks:
        if sum(len(other.data) for other in held) >= size:
            held = [join(held)]
            if (line := open_quote_line(held[0], separator)) is None:
                yield held.pop()
            elif len(held[0].cut(line - 1)[1].data) > MAX_CELL_BYTES:
                raise open_quote(line)
        held.append(block)
    if held:
        yield join(held)


def open_quote_line(block: Block, separator: str) -> int | None:
    """Find the line, counted from 1, of a quoted cell that the block does not close."""
    data = block.data
    if b'"' not in data or np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"')) % 2 == 0:
        return None
    # A quote opens a cell only at its start; elsewhere it is a letter, as in 5" pipe.
    closed = rf'(?:[^"]++|(?<=[^\n{re.escape(separator)}])"|"(?:[^"]++|"")*+")*+'
    end = next(re.finditer(closed.encode(), data)).end()
    return None if end == len(data) else block.start + data.count(b"\n", 0, end) + 1


def open_quote(line: int) -> InputError:
    """Build the error for a quote that is not closed in its row."""
    return InputError(
        f'Line {line} opens a quote (") that runs into the rows below; '
        "close or remove it, or keep the cell on one line."
    )


def long_cell(line: int) -> InputError:
    """Build the error for a cell over the limit."""
    return InputError(
        f"Line {line} starts a cell over the limit of {MAX_CELL_BYTES:,} bytes; "
        'shorten it, or close its quote (").'
    )


def _decode(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    marked: list[str] = []  # What a byte-order mark said holds for the later pieces too.
    while raw := file.read(PIECE_BYTES):
        tail = bytearray(raw[-4:])  # No character of any encoding is cut after ASCII bytes.
        while not tail[-2:].isascii() and len(tail) < MAX_CELL_BYTES and (more := file.read(4)):
            tail += more
        raw += tail[4:]
        decoded = UnicodeDammit(raw, marked, user_encodings=["utf-8", "windows-1252"])
        marked = marked or list(filter(None, [decoded.detector.sniffed_encoding]))
        yield line_ends.decode(decoded.unicode_markup or "").encode()
    yield line_ends.decode("", final=True).encode()
