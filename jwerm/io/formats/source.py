"""Turn a path, a pipe or a compressed stream into plain bytes that can be read more than once."""

import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from jwerm.common.text import listing, quote
from jwerm.errors import InputError

STDIN = Path("/dev/stdin")
MAX_STREAM_BYTES = 2_000_000_000
MAX_EXPANSION = 200
ALWAYS_UNPACKED = 100_000_000

# A header may start with the letters PAR1 or BZh, but not with what follows them here.
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "zip": rb"PK\x03\x04",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "archive": rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a",
}
_WORKBOOK_PART = re.compile(r"xl[/\\]workbook\.\w+|content\.xml", re.IGNORECASE)
_HIDDEN = re.compile(r"/$|(^|/)(\.[^./]|__MACOSX/)")
_ABOUT_DATA = re.compile(r"(?i)(readme|licen[cs]e|metadata)[^/]*$|\.(pdf|html?|md|json|xml)$")


@contextmanager
def open_source(path: Path) -> Generator[tuple[IO[bytes], str, list[str]]]:
    """Yield the unpacked file, its kind (``"text"``, ``"parquet"`` or ``"workbook"``) and notes."""
    name, notes = describe(path), []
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
            kind = _kind_of(file, name)
            for _ in range(2):  # A workbook, which is a zip, may be packed again.
                if kind in ("zip", "gzip", "bz2", "zstd"):
                    plain = stack.enter_context(tempfile.TemporaryFile())
                    unpacked = _unpack(file, plain, kind, name, notes)
                    file, kind = (plain, _kind_of(plain, name)) if unpacked else (file, "workbook")
            if kind not in ("text", "parquet", "workbook"):
                raise InputError(f"{name} is compressed in a way that is not read; unpack it.")
            file.seek(0)
            yield file, kind, notes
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


def _kind_of(file: IO[bytes], name: str) -> str:
    if not size_of(file):
        raise InputError(f"{name} is empty; give a file with a header and rows.")
    start = file.read(10)
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), "text")


def _unpack(packed: IO[bytes], file: IO[bytes], codec: str, name: str, notes: list[str]) -> bool:
    """Write the content to ``file``. Return false for a workbook, which is only checked."""
    limit = min(max(MAX_EXPANSION * size_of(packed), ALWAYS_UNPACKED), MAX_STREAM_BYTES)
    is_workbook = False
    try:
        if codec != "zip":
            with pa.CompressedInputStream(packed, codec) as stream:
                size = _copy(stream, file, limit)
        else:
            with zipfile.ZipFile(packed) as archive:
                # The sizes are only declared. Reading stops at them, and checks what it has read.
                size = sum(member.file_size for member in archive.infolist())
                is_workbook = any(map(_WORKBOOK_PART.fullmatch, archive.namelist()))
                if size <= limit and not is_workbook:
                    with archive.open(_table_in(archive, name, notes)) as stream:
                        _copy(stream, file, limit)
                elif size <= limit and archive.testzip() is not None:
                    raise zipfile.BadZipFile
    except InputError:
        raise
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        if getattr(error, "errno", None):  # The disk's fault, not the file's.
            raise
        cause = "is compressed, and damaged or cut short; get it again"
        if codec == "zip":
            cause = "is damaged, or is a zip or an Excel workbook with a password; save it again"
        raise InputError(f"{name} {cause}.") from None
    if size > limit:
        raise InputError(
            f"{name} unpacks to more than {limit:,} bytes, the limit for a file of its size; "
            "if that is right, unpack it first, or save the table as CSV."
        )
    return not is_workbook


def _table_in(archive: zipfile.ZipFile, name: str, notes: list[str]) -> str:
    """Pick the only file of a zip, or the only one whose name does not say it describes data."""
    files = [member for member in archive.namelist() if not _HIDDEN.search(member)]
    tables = [member for member in files if not _ABOUT_DATA.search(member)] or files
    if len(tables) != 1:
        raise InputError(
            f"{name} is a zip of {listing(tables) or 'no files'}; unpack it and give one table."
        )
    others = [member for member in files if member != tables[0]]
    rest = f", and not {listing(others)}" if others else ""
    notes.append(f"{quote(tables[0])} was read from the zip{rest}.")
    return tables[0]


def _copy(stream: IO[bytes], file: IO[bytes], limit: int) -> int:
    size = 0
    while size <= limit and (chunk := stream.read(1 << 20)):
        size += file.write(chunk)
    return size
