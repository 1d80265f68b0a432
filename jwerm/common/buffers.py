"""Arrays that the kernels can read without a copy.

A kernel wants its operands padded, and the rows that it holds joined to the new ones. So tables are
made with room to spare, and a view is widened where its memory already has what is wanted.
"""

import math

import numpy as np
from numpy.typing import DTypeLike


def aligned(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """Allocate an array at a multiple of 64 bytes, which XLA needs to read it in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % 64)


def roomy(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """Allocate an array that is followed in memory by spare rows of zeros."""
    whole = aligned((shape[0] + shape[0] // 8 + 64, *shape[1:]), dtype)
    whole[shape[0] :] = 0
    return whole[: shape[0]]


def widened(array: np.ndarray, shape: tuple[int, ...], before: int = 0) -> np.ndarray | None:
    """View more of the memory that an array lies in, or return None if that has no room.

    The view has the given shape, and starts ``before`` rows ahead of the array.
    """
    memory = getattr(array, "base", None)  # A tracer has none.
    if not (isinstance(memory, np.ndarray) and memory.flags.c_contiguous and array.size):
        return None
    offset = address(array) - address(memory) - before * array.strides[0]
    if not 0 <= offset <= memory.nbytes - math.prod(shape) * array.itemsize:
        return None
    whole = np.ndarray(shape, array.dtype, memory, offset)
    return whole if whole.strides == array.strides else None


def joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Concatenate rows. Nothing is copied if memory has the old rows just before the new."""
    if new.ndim == 1:
        return np.concatenate([old, new])
    shape = len(old) + len(new), *new.shape[1:]
    both = widened(new, shape, len(old))
    if both is not None and both[: len(old)].tobytes() == old.tobytes():
        return both
    return np.concatenate([old, new], out=roomy(shape, new.dtype))


def copy_rows(rows: np.ndarray, out: np.ndarray, at: slice | np.ndarray = slice(None)) -> None:
    """Set ``out[at] = rows``. NumPy is several times faster if it sees a short row as one item."""
    is_table = rows.ndim == 2 and rows.size and rows.dtype == out.dtype
    if is_table and rows.strides[1] == out.strides[1] == out.itemsize:
        whole_row = f"V{out.shape[1] * out.itemsize}"
        rows, out = rows.view(whole_row)[:, 0], out.view(whole_row)[:, 0]
    out[at] = rows


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def padded(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Extend an axis with zeros, so that few different shapes are ever compiled."""
    result = aligned((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    before = (slice(None),) * axis
    copy_rows(array, result[*before, : array.shape[axis]])
    result[*before, array.shape[axis] :] = 0
    return result


def runs_of(rows: int, width: int, cells: int) -> list[slice]:
    """Cut the rows of a table into runs of about so many cells."""
    size = max(cells // max(width, 1), 1)
    return [slice(first, first + size) for first in range(0, rows, size)]


def power_of_two(at_least: int) -> int:
    return 1 << max(int(at_least) - 1, 0).bit_length()


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, unit: int) -> int:
    """Find the least multiple of ``unit`` that is ``count`` or more."""
    return ceil_div(count, unit) * unit
