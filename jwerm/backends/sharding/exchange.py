"""How processes that make one call together tell each other their results, or their errors.

Every message starts with a header of one size. So whatever a process is waiting for, it can be told
instead that another has failed or has reached a different step.

``multihost_utils.process_allgather`` cannot carry the messages: it needs as many devices in every
process, and goes through the accelerators. These go between the hosts' CPUs.
"""

import io
import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree, UInt8

from jwerm.common.buffers import power_of_two, round_up
from jwerm.errors import InputError

Message = Sequence[PyTree]
"""Each item is an array of numbers or text, or None."""

# A process that has stopped sends one of these in place of its step's checksum.
_BAD_INPUT = -1
_OTHER_ERROR = -2
_LONGEST_ERROR = 2000  # Bytes.


class LostProcessError(ConnectionError):
    """Another process of the job has died, or has stopped on an error that is not bad input."""


@dataclass
class Session:
    """The time during which the processes of a job work together."""

    has_failed: bool = False  # Every process knows that it has, so nothing more may be sent.
    has_agreed: bool = False  # The arguments of the call in progress have been compared.


_SESSION: ContextVar[Session | None] = ContextVar("session", default=None)


def is_open() -> bool:
    return _SESSION.get() is not None


@contextmanager
def session() -> Generator[Session]:
    """Open a session, or join the open one. If any process leaves it with an error, all do."""
    if (current := _SESSION.get()) is not None:
        yield current
        return
    current = Session()
    token = _SESSION.set(current)
    try:
        gather("start", [])
        yield current
        gather("end", [])
    except Exception as error:
        if not current.has_failed:
            _announce(error)
        raise
    finally:
        _SESSION.reset(token)


def gather(step: object, message: Message) -> list[Message]:
    """Return each process's message. All must be at a step of the same ``repr``."""
    current = _SESSION.get()
    assert current is not None
    encoded = _encode(message)
    current.has_failed = True  # Every process meets the same error below, or none does.
    steps, bodies = _exchange(zlib.crc32(repr(step).encode()), encoded)
    for process, (theirs, body) in enumerate(zip(steps, bodies, strict=True)):
        if theirs in (_BAD_INPUT, _OTHER_ERROR):
            kind = InputError if theirs == _BAD_INPUT else LostProcessError
            raise kind(f"Process {process} has stopped. {body.decode(errors='replace')}")
    if len(set(steps)) > 1:
        raise InputError(
            "The processes have reached different steps; make the same calls in each, with the "
            "same data and settings."
        )
    current.has_failed = False
    return [_decode(body) for body in bodies]


def _announce(error: Exception) -> None:
    if isinstance(error, InputError):
        code, text = _BAD_INPUT, str(error)
    else:
        code, text = _OTHER_ERROR, f"{type(error).__name__}: {error}"
    with suppress(LostProcessError):
        _exchange(code, text.encode(errors="replace")[:_LONGEST_ERROR])


def _encode(message: Message) -> bytes:
    """Write the arrays one after another, with an array of bytes for None."""
    file = io.BytesIO()
    for array in message:
        np.save(file, np.array(b"") if array is None else array, allow_pickle=False)
    return file.getvalue()


def _decode(body: bytes) -> Message:
    file, message = io.BytesIO(body), []
    while file.tell() < len(body):
        array = np.load(file, allow_pickle=False)
        message.append(None if array.dtype.kind == "S" else array)
    return message


def _exchange(step: int, body: bytes) -> tuple[list[int], list[bytes]]:
    """Return every process's step and body."""
    headers = _all_gather(np.array([step, len(body)], "<i8").tobytes())
    steps, sizes = headers.view("<i8").T.tolist()
    longest = max(*sizes, 4096)
    length = round_up(longest, power_of_two(longest) // 4)  # Each length is compiled.
    bodies = _all_gather(body.ljust(length, b"\0"))
    return steps, [row[:size].tobytes() for row, size in zip(bodies, sizes, strict=True)]


def _all_gather(own: bytes) -> UInt8[np.ndarray, "processes bytes"]:
    try:
        by_host, replicate = _connect()
        rows = jax.make_array_from_process_local_data(by_host, np.frombuffer(own, np.uint8)[None])
        return np.asarray(replicate(rows).addressable_data(0))
    except (RuntimeError, ValueError, multihost_utils.ProcessFailureError) as error:
        raise LostProcessError(
            f"Another process of the job has ended or cannot be reached ({error!s:.200})."
        ) from None


@cache
def _connect() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    """Return the sharding that gives each process one row, and a program that gives it all rows."""
    try:
        devices = jax.devices("cpu")
    except RuntimeError:  # JAX_PLATFORMS leaves them out, so only the accelerators are connected.
        devices = jax.devices()
    first = {device.process_index: device for device in reversed(devices)}
    mesh = Mesh(np.array([first[process] for process in sorted(first)]), "hosts")
    replicate = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))
    # Gloo gives processes 30 seconds to connect. This waits for as long as they are alive.
    with multihost_utils.live_devices(list(first.values())):
        return NamedSharding(mesh, PartitionSpec("hosts")), replicate
