"""How processes that make one call together tell each other their results, or their errors.

Every message starts with a header of one size, so whatever a process is waiting for, it can be told
instead that another has failed or has reached a different step. Messages go between the hosts'
CPUs, and the processes need have neither the same devices nor the same compiled programs.
"""

import io
import zlib
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jwerm.common.buffers import power_of_two
from jwerm.errors import InputError

Message = Sequence[Any]
"""Arrays of numbers or text, and None."""
_REFUSED, _FAILED = -1, -2  # In place of a step.
_HEADER, _FIRST = 16, 4096


class LostProcessError(ConnectionError):
    """Another process of the job has died, or has stopped on an error that is not bad input."""


@dataclass
class _Session:
    ended: bool = False  # All know that it has, so nothing more may be sent.


_SESSION: ContextVar[_Session | None] = ContextVar("session", default=None)


def is_open() -> bool:
    return _SESSION.get() is not None


@contextmanager
def session() -> Generator[None]:
    """All processes leave it in the same way: with an error if any has one."""
    if is_open():
        yield
        return
    token = _SESSION.set(own := _Session())
    try:
        gather("start", [])
        yield
        gather("end", [])
    except Exception as error:
        if not own.ended:
            refused = isinstance(error, InputError)
            text = str(error) if refused else f"{type(error).__name__}: {error}"
            with suppress(LostProcessError):
                _swap(_REFUSED if refused else _FAILED, text.encode(errors="replace")[:2000])
        raise
    finally:
        _SESSION.reset(token)


def gather(step: Any, message: Message) -> list[Message]:
    """Each process's message. All must be at a step of the same ``repr``."""
    own = _SESSION.get()
    assert own is not None
    file = io.BytesIO()
    for array in message:
        np.save(file, np.array(b"") if array is None else array, allow_pickle=False)
    own.ended = True
    steps, bodies = _swap(zlib.crc32(repr(step).encode()), file.getvalue())
    for process, (theirs, body) in enumerate(zip(steps, bodies, strict=True)):
        if theirs < 0:
            kind = InputError if theirs == _REFUSED else LostProcessError
            raise kind(f"Process {process} has stopped. {body.decode(errors='replace')}")
    if len(set(steps)) > 1:
        raise InputError(
            "The processes have reached different steps; make the same calls in each, with the "
            "same data and settings."
        )
    own.ended = False
    return [list(_arrays(body)) for body in bodies]


def _arrays(body: bytes) -> Generator[np.ndarray | None]:
    file = io.BytesIO(body)
    while file.tell() < len(body):
        array = np.load(file, allow_pickle=False)
        yield None if array.dtype.kind == "S" else array


def _swap(step: int, body: bytes) -> tuple[list[int], list[bytes]]:
    """Bodies that do not fit behind the header follow, if all are at one step."""
    first = _all(np.array([step, len(body)], "<i8").tobytes() + body[: _FIRST - _HEADER], _FIRST)
    steps, sizes = first[:, :_HEADER].copy().view("<i8").T.tolist()
    bodies = first[:, _HEADER:]
    if len(set(steps)) == 1 and max(sizes) > _FIRST - _HEADER:
        unit = power_of_two(max(sizes)) // 4  # Each length is compiled.
        bodies = _all(body, -(-max(sizes) // unit) * unit)
    return steps, [row[:size].tobytes() for row, size in zip(bodies, sizes, strict=True)]


def _all(own: bytes, length: int) -> np.ndarray:
    """Shape (processes, length)."""
    row = np.frombuffer(own.ljust(length, b"\0"), np.uint8)[None]
    try:
        apart, collect = _hosts()
        rows = jax.make_array_from_process_local_data(apart, row)
        return np.asarray(collect(rows).addressable_data(0))
    except (RuntimeError, ValueError, multihost_utils.ProcessFailureError) as error:
        raise LostProcessError(
            f"Another process of the job has ended or cannot be reached ({error!s:.200})."
        ) from None


@cache
def _hosts() -> tuple[NamedSharding, Any]:
    try:
        devices = jax.devices("cpu")
    except RuntimeError:  # JAX_PLATFORMS leaves them out, so only the accelerators are connected.
        devices = jax.devices()
    first = {device.process_index: device for device in reversed(devices)}
    mesh = Mesh(np.array([first[process] for process in sorted(first)]), "hosts")
    apart, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["hosts"], []))
    # Gloo gives processes 30 seconds to connect. This waits for as long as they are alive.
    with multihost_utils.live_devices(list(first.values())):
        return apart, jax.jit(lambda rows: rows, out_shardings=whole)
