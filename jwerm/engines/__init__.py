"""Sweeps over time. Two engines share the interface of ``interface.py``."""

from typing import Any, cast

import numpy as np

from jwerm.checks import choice
from jwerm.engines import library
from jwerm.engines.interface import Engine
from jwerm.engines.native import Native
from jwerm.engines.sharding import Devices, exchange, together
from jwerm.engines.sharding.abreast import NativeAbreast, XlaAbreast
from jwerm.engines.sharding.engine import Sharded
from jwerm.engines.xla import Xla
from jwerm.errors import InputError

__all__ = ["Devices", "Engine", "alone", "choose", "devices_of", "named", "revived", "together"]


def choose(name: str, devices: Any = None) -> Engine:
    """The engine for a user's ``devices``, or for JAX's default device.

    ``"auto"`` is native on a CPU if the kernels load. On any other device it is xla, because the
    CUDA kernel has not yet passed its tests on hardware.
    """
    name = choice("engine", name, ("auto", "native", "xla"))
    found = Devices.of(devices)
    backend, platform = found.platform, "cuda" if found.platform == "gpu" else "cpu"
    for needed in ("cpu", platform) * (name == "native"):
        if isinstance(reason := library.load(needed), str):
            raise InputError(f'engine is "native", but {reason}. Use engine="xla" until then.')
    levels = _levels() if name == "native" or (name, backend) == ("auto", "cpu") else []
    engine = Native(levels[0], platform) if levels else Xla(backend)
    if devices is None:
        return engine
    cells = engine.cells_in_block
    if found.is_joint:
        levels, cells = _common(levels, cells)
    engine = NativeAbreast(levels[0], platform) if levels else XlaAbreast(backend)
    return cast(Engine, Sharded(engine, found, cells))


def revived(name: str, devices: int) -> Engine:
    """The nearest that this process has to an engine that was pickled."""
    return choose(
        "xla" if name == "xla" else "auto", Devices.at_most(devices) if devices > 1 else None
    )


def alone(engine: Engine) -> Engine:
    """What runs on each device."""
    return engine.alone if isinstance(engine, Sharded) else engine


def devices_of(engine: Engine) -> Devices:
    return engine.devices if isinstance(engine, Sharded) else Devices.of(None)


def named(engine: Engine, name: str | None = None) -> str:
    """As a result gives it: ``"native"``, or ``"4-device native"``."""
    count = len(devices_of(engine))
    return f"{count}-device " * (count > 1) + (name or engine.name)


def _levels() -> list[str]:
    """The instruction sets that this process may use, best first."""
    found = library.levels()
    return found[found.index(library.level()) :] if found else found


def _common(levels: list[str], cells: int) -> tuple[list[str], int]:
    """What all processes can do, so that they round alike and take the same steps."""
    for theirs, most in exchange.gather("engine", [np.array(levels, str), cells]):
        levels, cells = [level for level in levels if level in theirs], min(cells, int(most))
    return levels, cells
