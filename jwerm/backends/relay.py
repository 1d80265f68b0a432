"""Calls a CPU kernel on NumPy's own memory, through the one program of ``kernels/ffi/relay.cc``.

With a plain ``jax.ffi.ffi_call``, XLA compiles a program for each kernel and shape, and allocates
the results itself. That doubles the time of a small first call, and slows a warm sweep over few
features by a tenth or more.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache
from types import SimpleNamespace

import jax
import numpy as np

from jwerm.backends import library
from jwerm.common.arrays import cpu_device
from jwerm.common.buffers import address, aligned
from jwerm.common.prefetch import start

Result = tuple[tuple[int, ...], type]
"""The shape and the type of an array that a kernel writes."""

# The table has a record for its header and for each array.
_RECORDS = 64
_WORDS = 8
_BRIEF = 0.05
"""A kernel that took under so many seconds is not worth handing to another thread."""
_HELPERS = ThreadPoolExecutor(thread_name_prefix="jwerm-kernel")
# The numbers that XLA gives to these types.
_TYPES = {
    np.dtype(name): code for name, code in {"?": 1, "i1": 2, "i8": 5, "u1": 6, "f8": 12}.items()
}


@dataclass(frozen=True)
class Call:
    """A kernel, with its results' shapes and types. As a function, it is for JAX to trace."""

    kernel: str
    results: tuple[Result, ...]
    attributes: tuple[tuple[str, int | str], ...] = ()

    @property
    def __name__(self) -> str:
        """JAX calls the program by this in its logs and profiles."""
        return self.kernel

    def __call__(self, *arguments: jax.Array) -> Sequence[jax.Array]:
        shapes = [jax.ShapeDtypeStruct(shape, np.dtype(dtype)) for shape, dtype in self.results]
        return jax.ffi.ffi_call(f"jwerm_{self.kernel}", shapes)(*arguments, **dict(self.attributes))


@dataclass
class _Timing:
    seconds: float = float("inf")  # How long the latest call took.


@lru_cache(maxsize=512)
def _timing(call: Call) -> _Timing:
    return _Timing()


def relay(call: Call, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run a kernel, and return its results."""
    results = [aligned(shape, dtype) for shape, dtype in call.results]
    arrays = [*map(np.ascontiguousarray, arguments), *results]
    words = [_handler(call.kernel), len(arguments), len(results), len(call.attributes), 0, 0, 0, 0]
    for array in arrays:
        words += _record(array)
    records, attributes = _attributes(call.attributes)
    words += records
    table = aligned((_RECORDS * _WORDS,), np.int64)
    table[: len(words)] = words
    # XLA keeps its operand until the kernel ends, so an interrupt cannot free the arrays under it.
    keeper = SimpleNamespace(__array_interface__=table.view(np.uint8).__array_interface__)
    keeper.kept = table, arrays, attributes
    _run(np.asarray(keeper), _timing(call))
    return results


def _run(table: np.ndarray, timing: _Timing) -> None:
    """Wait for a kernel, in such a way that Ctrl-C ends the wait.

    XLA runs it on the calling thread, and Python sees signals only on the main one. So that thread
    hands over a kernel that may be slow. If it is interrupted, the kernel runs on to its end.
    """
    began = time.perf_counter()

    def wait() -> None:
        with jax.default_device(cpu_device()):
            np.asarray(_program()(table)[0])

    if timing.seconds < _BRIEF or threading.current_thread() is not threading.main_thread():
        wait()
    else:
        start(_HELPERS, wait)()
    timing.seconds = time.perf_counter() - began


def _record(array: np.ndarray) -> list[int]:
    words = [_TYPES[array.dtype], address(array), array.ndim, *array.shape]
    return words + [0] * (_WORDS - len(words))


@cache
def _attributes(named: tuple[tuple[str, int | str], ...]) -> tuple[list[int], list[np.ndarray]]:
    """Return the attributes' records in XLA's order, and the arrays that those point to."""
    arrays = [
        np.frombuffer(cell.encode(), np.uint8) if isinstance(cell, str) else np.array(cell, "i8")
        for pair in sorted(named)
        for cell in pair
    ]
    return [word for array in arrays for word in _record(array)], arrays


@cache
def _handler(kernel: str) -> int:
    return ctypes.cast(getattr(library.load("cpu"), f"jwerm_{kernel}"), ctypes.c_void_p).value or 0


@cache
def _program() -> Callable[[np.ndarray], Sequence[jax.Array]]:
    # glibc gives freed memory back to the system beyond twice the largest array yet freed, up to
    # 32 MB. Without this one, which is never touched, every block would fault its pages in anew.
    np.empty(30 << 20, np.uint8)
    return jax.jit(Call("relay", (((), np.uint8),)))
