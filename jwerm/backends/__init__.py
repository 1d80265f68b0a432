"""The engines that run sweeps, and the choice of one. ``engine.py`` has their interface."""

import numpy as np

from jwerm.backends import library
from jwerm.backends.engine import Engine
from jwerm.backends.native import Native
from jwerm.backends.placement import Accelerated
from jwerm.backends.sharding import Devices, collective, exchange
from jwerm.backends.sharding.engine import Sharded
from jwerm.backends.xla import Xla
from jwerm.common.arguments import DeviceChoice
from jwerm.common.checks import choice
from jwerm.errors import InputError

__all__ = [
    "Devices",
    "Engine",
    "alone",
    "choose",
    "collective",
    "devices_of",
    "host_of",
    "level_of",
    "named",
    "revived",
]


def choose(name: str, devices: "DeviceChoice | Devices" = None) -> Engine:
    """Find the engine for a user's ``engine`` and ``devices``.

    With neither given, it runs on the CPU. A named engine sweeps on ``devices``, or else on JAX's
    default device. ``"auto"`` is native wherever the kernels load, and otherwise xla.
    """
    name = choice("engine", name, ("auto", "native", "xla"))
    found = Devices.at_most(1) if devices is None and name != "auto" else Devices.of(devices)
    is_cpu = found.platform == "cpu"
    platform = "cuda" if found.platform == "gpu" else "cpu"
    if name == "native":
        _require_kernels("cpu")
        _require_kernels(platform)
    levels = [] if is_cpu and name == "xla" else _levels()
    if found.is_joint:
        levels = _common(levels)
    level = levels[0] if levels else None
    if is_cpu and devices is None:
        return Native(level) if level else Xla()
    host = _sharded(found.cpus, level)
    if is_cpu:
        return host
    is_native = name != "xla" and platform == "cuda" and library.has_cuda()
    if found.is_joint:
        is_native = bool(_common([platform] * is_native))
    return Accelerated(host, _sharded(found, level if is_native else None, platform))


def revived(name: str, devices: int) -> Engine:
    """Find the nearest engine that this process has to one that was pickled."""
    # Without kernels "auto" is xla too, and does not ask for an accelerator.
    name = "xla" if name == "xla" and library.levels() else "auto"
    return choose(name, Devices.at_most(devices) if devices > 1 else None)


def host_of(engine: Engine) -> Engine:
    """Give the part of an engine that runs on CPUs."""
    return engine.host if isinstance(engine, Accelerated) else engine


def alone(engine: Engine) -> Engine:
    """Give the part of an engine that runs on this process's own CPU."""
    host = host_of(engine)
    return host.local if isinstance(host, Sharded) else host


def level_of(engine: Engine) -> str | None:
    """Give the instruction set of the native kernels that an engine runs on a CPU, if any."""
    own = alone(engine)
    return own.level if isinstance(own, Native) and engine.name == "native" else None


def devices_of(engine: Engine) -> Devices:
    sweeper = engine.accelerator if isinstance(engine, Accelerated) else engine
    return sweeper.devices if isinstance(sweeper, Sharded) else Devices.of(None)


def named(engine: Engine, name: str | None = None) -> str:
    """Name an engine as a result does: ``"native"``, or ``"4-device native"``."""
    name = name or engine.name
    count = len(devices_of(engine))
    return f"{count}-device {name}" if count > 1 else name


def _require_kernels(platform: str) -> None:
    if isinstance(reason := library.load(platform), str):
        raise InputError(f'engine is "native", but {reason}. Use engine="xla" until then.')


def _sharded(devices: Devices, level: str | None, platform: str = "cpu") -> Engine:
    """Put the native engine on these devices, or with no instruction set the xla engine."""
    return Sharded(Native(level, platform) if level else Xla(), devices)


def _levels() -> list[str]:
    """List the instruction sets that this process may use, best first."""
    found = library.levels()
    return found[found.index(library.level()) :] if found else found


def _common(levels: list[str]) -> list[str]:
    """Keep the instruction sets that all processes have, so that they round alike."""
    for (theirs,) in exchange.gather("engine", [np.array(levels, str)]):
        levels = [level for level in levels if level in theirs]
    return levels
