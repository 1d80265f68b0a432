"""Decode a text file, and give access to its lines."""

import io
import logging
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from jwerm.io.arrow import to_buffer

# The decoder would print a warning of its own above the refusal of a file that is not text.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class TextLines:
    """UTF-8 text, indexed by line. ``starts`` has the offset of each line, and of the end."""

    def __init__(self, data: bytes) -> None:
        # Python's csv module ends lines with CR CR LF in a file that Windows opened as text.
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self.data = data if data.endswith(b"\n") else data + b"\n"
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))
        self.starts, self.count = np.append(0, ends + 1), ends.size

    def __getitem__(self, line: int) -> str:
        """Return a line, counted from 0, with its end."""
        return self.data[self.starts[line] : self.starts[line + 1]].decode()

    def read(self, start: int, most: int) -> Iterator[str]:
        """Go through some lines, from ``start`` down."""
        return (self[line] for line in range(start, min(start + most, self.count)))

    def source(self, end: int) -> pa.BufferReader:
        """Copy the lines above ``end`` for Arrow to read."""
        return pa.BufferReader(to_buffer(io.BytesIO(self.data), self.starts[end]))


def decode(file: IO[bytes]) -> bytes:
    """Read the whole file as UTF-8, whichever encoding it has."""
    from bs4 import UnicodeDammit

    file.seek(0)
    text = UnicodeDammit(file.read(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return (text or "").encode()
