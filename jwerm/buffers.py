"""Arrays that the kernels can read without a copy.

XLA reads an array in place only if it starts at a multiple of 64 bytes, and a kernel wants its
operands padded to one of few lengths. So large arrays are made with room to spare.
"""

import math

import numpy as np
from numpy.typing import DTypeLike


def aligned(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % 64)


def roomy(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """Like ``np.empty``, and followed in memory by rows of zeros."""
    whole = aligned((shape[0] + shape[0] // 8 + 64, *shape[1:]), dtype)
    whole[shape[0] :] = 0
    return whole[: shape[0]]


def widened(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """The aligned array of which this is the first corner, if its memory reaches that far."""
    memory = array.base
    if not (isinstance(memory, np.ndarray) and memory.flags.c_contiguous and array.size):
        return None
    start = address(array)
    offset = start - address(memory)
    if start % 64 or offset + math.prod(shape) * array.itemsize > memory.nbytes:
        return None
    whole = np.ndarray(shape, array.dtype, memory, offset)
    return whole if whole.strides == array.strides else None


def copy_rows(rows: np.ndarray, out: np.ndarray) -> None:
    """``out[:] = rows``. NumPy is several times faster if it sees a short row as one item."""
    whole = rows.ndim == 2 and rows.size and rows.dtype == out.dtype
    if whole and rows.strides[1] == out.strides[1] == out.itemsize:
        rows, out = (table.view(f"V{out.shape[1] * out.itemsize}") for table in (rows, out))
    out[:] = rows


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
