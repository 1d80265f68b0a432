"""Runs an engine's host code once for each device, and joins its compiled calls into one."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Lock
from typing import NamedTuple, TypeVar

import jax
from jaxtyping import PyTree

from jwerm.backends.engine import Launcher, Program
from jwerm.backends.sharding.devices import Devices, TreeShape, pack
from jwerm.common.arrays import jax_settings

T = TypeVar("T")
R = TypeVar("R")


def in_lockstep(
    devices: Devices, work: Callable[[T, jax.Device, Launcher | None], R], parts: Sequence[T]
) -> list[R]:
    """Work on each part with a thread, a local device and a launcher of its own."""
    if len(parts) == 1:
        return [work(parts[0], devices.local[0], None)]
    barrier = _Barrier(devices, len(parts))

    def run(index: int) -> R:
        try:
            return work(parts[index], devices.local[index], partial(barrier.call, index))
        finally:
            barrier.leave()

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(run, range(len(parts))))


class _Signature(NamedTuple):
    """Calls can be joined if they agree in all of this."""

    program: Program
    static: tuple[Hashable, ...]
    shape: TreeShape


class _Pending(NamedTuple):
    operands: Sequence[PyTree]
    result: Future[PyTree]


class _Barrier:
    """Holds each part's call until all the parts that are still at work have made one."""

    def __init__(self, devices: Devices, parts: int) -> None:
        self._devices = devices
        self._busy = parts
        self._lock = Lock()
        self._calls: dict[_Signature, dict[int, _Pending]] = {}

    def call(
        self, index: int, program: Program, static: tuple[Hashable, ...], operands: Sequence[PyTree]
    ) -> PyTree:
        _, shape = pack(operands)
        pending = _Pending(operands, Future())
        with self._lock:
            self._calls.setdefault(_Signature(program, static, shape), {})[index] = pending
        self.leave()
        return pending.result.result()

    def leave(self) -> None:
        """Count one part as idle. The last to become so launches the calls of all."""
        with self._lock:
            self._busy -= 1
            if self._busy:
                return
            calls, self._calls = self._calls, {}
            self._busy = sum(map(len, calls.values()))
        # Parts of one shape nearly always make the same call. The rest take turns.
        for signature, by_part in calls.items():
            self._launch(signature, by_part)

    def _launch(self, signature: _Signature, by_part: dict[int, _Pending]) -> None:
        filler = next(iter(by_part.values()))  # For the devices whose parts made another call.
        operands = [by_part.get(index, filler).operands for index in range(max(by_part) + 1)]
        try:
            with jax_settings():
                results = self._devices.call(
                    signature.program, operands, *signature.static, tuned=True
                )
        except Exception as error:
            for pending in by_part.values():
                pending.result.set_exception(error)
        else:
            for index, pending in by_part.items():
                pending.result.set_result(results[index])
