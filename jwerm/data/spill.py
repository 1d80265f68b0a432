"""Columns that lie in temporary files, and ways to work on them a piece at a time.

A *spilled* array is an ordinary one whose memory maps a file that has no name. Any code gives the
right answer on it. The functions here also keep few of its pages resident, and what they make from
a spilled array is spilled too. On other arrays they do the plain thing.
"""

import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from jwerm.common import resources
from jwerm.errors import InputError

if TYPE_CHECKING:
    import psutil
    import pyarrow as pa

    from jwerm.common.ragged import Index

T = TypeVar("T")
Cells: TypeAlias = "np.ndarray | pa.ChunkedArray"
"""A column that may be spilled."""

PIECE = 1 << 17
"""Rows at a time."""
_SLACK = 48 << 20  # Bytes by which the process may grow before pages are given back.
_SCATTERED = 32  # So many rows far apart may map that much.

_places: dict[weakref.ref[mmap.mmap], range] = {}  # Threads can copy a plain dict safely.
_least = 0


def holds(*arrays: object) -> bool:
    """Tell whether any of some NumPy arrays or Arrow columns is spilled."""
    if not _places:
        return False
    starts = [a.ctypes.data for a in arrays if isinstance(a, np.ndarray)]
    chunks = (chunk for a in arrays for chunk in getattr(a, "chunks", ())[:1])
    starts += [part.address for chunk in chunks for part in chunk.buffers() if part]
    return any(start in place for place in list(_places.values()) for start in starts)


def view(column: "pa.ChunkedArray", dtype: DTypeLike) -> np.ndarray:
    """Give the memory of an Arrow column of numbers or times that is in one chunk."""
    (cells,) = column.chunks
    return np.frombuffer(cells.buffers()[1], dtype, cells.offset + len(cells))[cells.offset :]


def release() -> None:
    """Give back the pages that have been touched, if they are many. Nothing is lost."""
    global _least
    if not _places or sys.platform == "win32":  # Windows has no madvise, and trims pages itself.
        return
    _least = min(_least, resident := _process(os.getpid()).memory_info().rss)
    if resident > _least + _SLACK:
        for pages in filter(None, (ref() for ref in list(_places))):
            pages.madvise(mmap.MADV_DONTNEED)
        _least = _process(os.getpid()).memory_info().rss


def pieces(rows: int, ties: np.ndarray | None = None, width: int = 1) -> Iterator[slice]:
    """Yield runs that cover so many rows, and split no equal values of the ascending ``ties``."""
    start = 0
    while start < rows:
        stop = min(start + max(PIECE // width, 1), rows)
        if ties is not None:
            stop += int(ties[stop:].searchsorted(ties[stop - 1], side="right"))
        release()
        yield slice(start, stop)
        start = stop


def each(function: Callable[..., T], *arrays: Cells) -> Iterator[T]:
    """Apply a function to each piece of some columns."""
    return (function(*(array[at] for array in arrays)) for at in pieces(len(arrays[0])))


def mapped(function: Callable[..., np.ndarray], *arrays: Cells) -> np.ndarray:
    """Apply to whole columns a function that treats each row by itself."""
    spilled = len(arrays[0]) and holds(*arrays)
    return joined(each(function, *arrays)) if spilled else function(*arrays)


def mapped_several(
    function: Callable[..., dict[str, np.ndarray]], *arrays: Cells
) -> dict[str, np.ndarray]:
    return several(each(function, *arrays)) if holds(*arrays) else function(*arrays)


def count(test: Callable[..., np.ndarray], *arrays: Cells) -> int:
    """Count the rows that pass a test."""
    return int(sum(map(np.count_nonzero, each(test, *arrays))))


def first(test: Callable[..., np.ndarray], *arrays: Cells) -> int | None:
    """Give the first row that passes a test, if any does."""
    for at in pieces(len(arrays[0])):
        if (passed := test(*(array[at] for array in arrays))).any():
            return at.start + int(passed.argmax())
    return None


def where(test: Callable[..., np.ndarray], *arrays: Cells) -> np.ndarray:
    """Give the rows that pass a test."""
    found = (
        at.start + np.flatnonzero(test(*(array[at] for array in arrays)))
        for at in pieces(len(arrays[0]))
    )
    return joined(found, holds(*arrays)) if len(arrays[0]) else np.empty(0, np.int64)


def after_last(
    test: Callable[[np.ndarray], np.ndarray], values: np.ndarray, codes: np.ndarray | None
) -> np.ndarray:
    """Give the rows that follow the last of their series to pass a test."""
    codes = np.broadcast_to(0, len(values)) if codes is None else codes
    last, found = np.full(max(each(np.max, codes)) + 1, -1), []
    for at in reversed(list(pieces(len(values)))):
        release()
        rows, own, passed = np.r_[at], codes[at], test(values[at])
        np.maximum.at(last, own[passed], rows[passed])
        found.append(rows[rows > last[own]])
        if last.min() >= 0:
            break
    return np.concatenate(found[::-1])


def neighbours(codes: np.ndarray | None, rows: int) -> "Iterator[tuple[Index, Index]]":
    """Yield pieces of the rows that have a next in their series, and of those next ones."""
    if codes is None or not (most := max(each(np.max, codes), default=0)):
        yield from ((at, slice(at.start + 1, at.stop + 1)) for at in pieces(rows - 1))
        return
    latest = np.full(most + 1, -1)
    for at in pieces(rows):
        after = at.start + by_series(np.array(codes[at]))
        own, before = codes[after], np.roll(after, 1)
        opens = np.append(True, own[1:] != own[:-1])
        before[opens], closes = latest[own[opens]], np.roll(opens, -1)
        latest[own[closes]] = after[closes]
        yield before[before >= 0], after[before >= 0]


def ascends(values: np.ndarray, codes: np.ndarray | None = None) -> bool:
    """Tell whether no value is less than the one before; given ``codes``, in its own series."""
    return not any((values[b] < values[a]).any() for a, b in neighbours(codes, len(values)))


def require_room(column: Cells, each_row: int, what: str, remedy: str) -> None:
    """Refuse a step that needs memory for all the rows of a spilled column, if there is none."""
    if holds(column):
        resources.require_room(each_row * len(column), f"{what}, in {len(column):,} rows,", remedy)


def distinct(values: np.ndarray) -> np.ndarray:
    """Do as ``np.unique`` does. Unless the values ascend, the result must fit in memory."""
    if not holds(values):
        return np.unique(values)
    if ascends(values):
        later = each(lambda own, before: own[own != before], values[1:], values[:-1])
        return joined(part for parts in ([values[:1]], later) for part in parts)
    found = [values[:0]]
    for part in each(lambda own: np.unique(own), values):
        found.append(part)
        if sum(map(len, found)) > 2 * len(found[0]):
            found = [np.unique(np.concatenate(found))]
    return np.unique(np.concatenate(found))


def arange(rows: int, spilled: bool) -> np.ndarray:
    return joined(np.r_[at] for at in pieces(rows)) if spilled and rows else np.arange(rows)


def empty(shape: tuple[int, ...], spilled: bool, dtype: DTypeLike = np.float64) -> np.ndarray:
    if not (spilled and (cells := int(np.prod(shape)))):
        return np.empty(shape, dtype)
    # Writing finds out that a disk is full. Touching a page of a sparse file would crash.
    zeros = np.zeros(PIECE, dtype)
    return joined(zeros[: at.stop - at.start] for at in pieces(cells)).reshape(shape)


def argsort(keys: np.ndarray) -> np.ndarray:
    """Sort stably. Unless the keys ascend, this needs memory for all the rows."""
    if not holds(keys):
        return keys.argsort(kind="stable")
    if ascends(keys):
        return arange(len(keys), True)
    require_room(keys, 20, "Sorting", "write the file in order of time, or use fewer rows")
    return joined(each(np.asarray, keys.argsort(kind="stable")))


def by_series(codes: np.ndarray) -> np.ndarray:
    """Do as `argsort` does for codes from 0, in linear time if they are few."""
    narrow = max(each(np.max, codes), default=0) < 1 << 16
    return argsort(mapped(lambda part: part.astype(np.uint16), codes) if narrow else codes)


def take(values: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
    """Give ``values[at]``. A whole column may be resident meanwhile, or it would be read often."""
    if isinstance(at, slice) or not (holds(values, at) and len(at)):
        return values[at]
    if at.ndim == 1 and len(at) > PIECE // 16 and ascends(at):
        parts = np.split(at, at.searchsorted(np.arange(PIECE, len(values), PIECE)))
        return joined(values[part] for part, _ in zip(parts, pieces(len(values)), strict=True))
    if len(at) > PIECE // 16:
        found = joined(values[at[i : i + PIECE]] for i in range(0, len(at), PIECE))
        release()
        return found
    few = pieces(len(at), width=max(PIECE // _SCATTERED, 1))
    return np.concatenate([values[at[run]] for run in few])


def unsorted(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Undo a `take` that only reordered."""
    result = np.empty_like(values, order="C")
    for at in pieces(len(order)):
        result[order[at]] = values[at]
    return joined(each(np.asarray, result)) if holds(values) else result


def joined(parts: Iterable[np.ndarray], spilled: bool = True) -> np.ndarray:
    """Join one or more arrays of one type, end to end."""
    if not spilled:
        return np.concatenate(list(parts))
    return several({"": part} for part in parts)[""]


def several(parts: Iterable[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Do as `joined` does, for columns that are made together."""
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        for part in parts:
            files = files or {name: stack.enter_context(scratch()) for name in part}
            for name, values in part.items():
                write(files[name], values)
        return {
            name: np.frombuffer(contents(files[name]), last.dtype).reshape(-1, *last.shape[1:])
            if files[name].tell()
            else last
            for name, last in part.items()
        }


def write(file: IO[bytes], values: np.ndarray) -> None:
    file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


@contextmanager
def scratch() -> Generator[IO[bytes]]:
    """Open a file that is gone once nothing maps it, however the process ends."""
    _allow_many_files()
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if not error.errno:  # Arrow's word on its input.
            raise
        raise InputError(
            f"A large input is held in {tempfile.gettempdir()}, which cannot take it "
            f"({error.strerror}); set TMPDIR to a folder on a disk with more room."
        ) from None


def contents(file: IO[bytes]) -> mmap.mmap:
    """Give all that has been written to a scratch file."""
    file.flush()
    pages = mmap.mmap(file.fileno(), 0)
    start = np.frombuffer(pages, np.uint8).ctypes.data
    _places[weakref.ref(pages, _places.pop)] = range(start, start + len(pages))
    return pages


@cache
def _process(pid: int) -> "psutil.Process":
    import psutil

    return psutil.Process(pid)


@cache
def _allow_many_files() -> None:
    """Raise the limit on open files, which is about a thousand, for each column keeps one."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 15)), hard))
