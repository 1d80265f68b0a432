"""Runs an engine's host code once for each device, and joins its compiled calls into one."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeVar

import jax

from jwerm.backends.native import Native
from jwerm.backends.sharding.devices import Devices, pack
from jwerm.backends.xla import Xla
from jwerm.common.arrays import jax_settings

T = TypeVar("T")
R = TypeVar("R")
_SEAT: ContextVar[Callable[..., Any]] = ContextVar("seat")


@dataclass(frozen=True)
class NativeLockstep(Native):
    def launch(self, compiled: Callable[..., Any], arguments: Sequence[Any], platform: str) -> Any:
        if platform != self.platform or (seat := _SEAT.get(None)) is None:
            return super().launch(compiled, arguments, platform)
        return seat(compiled, (), tuple(arguments))


@dataclass(frozen=True)
class XlaLockstep(Xla):
    def call(self, program: Any, static: Any, *arguments: Any) -> Any:
        if (seat := _SEAT.get(None)) is None:
            return super().call(program, static, *arguments)
        return seat(program, (static,), arguments)

    def each(self, work: Callable[[slice], None], groups: list[slice]) -> None:
        if _SEAT.get(None) is None:
            return super().each(work, groups)
        for group in groups:  # A seat is for one thread.
            work(group)


def abreast(devices: Devices, work: Callable[[T, jax.Device], R], parts: Sequence[T]) -> list[R]:
    """Each part on a thread and a local device of its own."""
    if len(parts) == 1:
        return [work(parts[0], devices.local[0])]
    meeting = _Meeting(devices, len(parts))

    def run(place: int) -> R:
        _SEAT.set(lambda *call: meeting.attend(place, *call))
        try:
            return work(parts[place], devices.local[place])
        finally:
            meeting.leave()

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(run, range(len(parts))))


class _Meeting:
    """Holds each part's call until all that are still at work have made one."""

    def __init__(self, devices: Devices, parts: int) -> None:
        self._devices, self._busy, self._lock = devices, parts, Lock()
        self._calls: dict[Any, dict[int, tuple[Sequence[Any], Future[Any]]]] = {}

    def attend(self, place: int, function: Any, static: tuple[Any, ...], operands: Any) -> Any:
        kind, result = (function, static, pack(operands)[1]), Future()
        with self._lock:
            self._calls.setdefault(kind, {})[place] = operands, result
        self.leave()
        return result.result()

    def leave(self) -> None:
        with self._lock:
            self._busy -= 1
            if self._busy:
                return
            calls, self._calls = self._calls, {}
            self._busy = sum(map(len, calls.values()))
        # Parts of one shape nearly always make the same call. The rest take turns.
        for (function, static, _), made in calls.items():
            spare = next(iter(made.values()))
            operands = [made.get(place, spare)[0] for place in range(max(made) + 1)]
            try:
                with jax_settings():
                    results = self._devices.call(function, operands, *static, tuned=True)
            except Exception as error:
                for _, future in made.values():
                    future.set_exception(error)
            else:
                for place, (_, future) in made.items():
                    future.set_result(results[place])
