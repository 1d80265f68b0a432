"""Turn a path, a pipe or a compressed stream into plain bytes that can be read more than once."""

import re
import sys
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from jwerm.errors import InputError

STDIN = Path("/dev/stdin")
MAX_LINE_BYTES = 4_000_000
MAX_STREAM_BYTES = 2_000_000_000
MAX_EXPANSION = 200
ALWAYS_UNPACKED = 100_000_000

# A header may start with the letters PAR1 or BZh, but not with what follows them here.
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "archive": rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a",
}


@contextmanager
def open_source(path: Path) -> Generator[tuple[IO[bytes], str]]:
    """Open the content, and tell whether it is ``"text"``, ``"parquet"`` or a ``"workbook"``."""
    name = describe(path)
    try:
        with ExitStack() as stack:
            if path != STDIN:
                file = stack.enter_context(path.open("rb"))
            else:
                file = None if sys.stdin is None else sys.stdin.buffer
            if file is None or file.isatty():
                raise InputError(f"{name} is not a file or a pipe; pipe data in, or give a path.")
            if path == STDIN or not path.is_file():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                if _copy(pipe, file, MAX_STREAM_BYTES) > MAX_STREAM_BYTES:
                    raise InputError(
                        f"{name} sends more than the limit of {MAX_STREAM_BYTES:,} bytes for a "
                        "pipe; save the data to a file first."
                    )
            if (kind := _kind_of(file, name)) in ("gzip", "bz2", "zstd"):
                packed, file = file, stack.enter_context(tempfile.TemporaryFile())
                _unpack(packed, file, kind, name)
                kind = _kind_of(file, name)
            if kind not in ("text", "parquet", "workbook"):
                raise InputError(f"{name} is compressed in a way that is not read; unpack it.")
            yield file, kind
    except FileNotFoundError:
        raise InputError(f"{name} does not exist; check the path.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}); check the path.") from None


def describe(path: Path) -> str:
    """Name the input at the start of a sentence."""
    return "Standard input" if path == STDIN else str(path)


def size_of(file: IO[bytes]) -> int:
    """Count the bytes, and go back to the first."""
    size = file.seek(0, 2)
    file.seek(0)
    return size


def unpack_limit(packed: IO[bytes]) -> int:
    """Return the most bytes that a compressed file or a workbook may unpack to."""
    return min(max(MAX_EXPANSION * size_of(packed), ALWAYS_UNPACKED), MAX_STREAM_BYTES)


def _kind(start: bytes) -> str:
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), "text")


def _kind_of(file: IO[bytes], name: str) -> str:
    if not size_of(file):
        raise InputError(f"{name} is empty; give a file with a header and rows.")
    kind = _kind(file.read(10))
    file.seek(0)
    return kind


def _unpack(packed: IO[bytes], file: IO[bytes], codec: str, name: str) -> None:
    limit = unpack_limit(packed)
    with pa.CompressedInputStream(packed, codec) as stream:
        try:
            size = _copy(stream, file, limit)
        except OSError as error:
            if error.errno:  # The disk's fault, not the file's.
                raise
            raise InputError(
                f"{name} is compressed, and damaged or cut short; get it again."
            ) from None
    if size > limit:
        raise InputError(
            f"{name} unpacks to more than {limit:,} bytes, the limit for a file of its size; "
            "if that is right, unpack it first."
        )


def _copy(stream: IO[bytes], file: IO[bytes], limit: int) -> int:
    """Copy until the end, the limit, or text that is sure to be refused for a long line."""
    size, unbroken, kind = 0, 0, None
    while size <= limit and (chunk := stream.read(1 << 20)):
        size += file.write(chunk)
        kind = kind or _kind(chunk)
        unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
        if kind == "text" and unbroken > 5 * MAX_LINE_BYTES:  # Long in any encoding.
            break
    return size
