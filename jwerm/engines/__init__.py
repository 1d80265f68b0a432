"""Sweeps over time. Two engines share the interface of ``interface.py``."""

from typing import Any, cast

import jax
import numpy as np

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
    if name not in ("auto", "native", "xla"):
        raise InputError(f'engine is {name!r}; choose "auto", "native" or "xla".')
    found = Devices.of(devices)
    backend, platform = found.platform, "cuda" if found.platform == "gpu" else "cpu"
    for needed in ("cpu", platform) * (name == "native"):
        if isinstance(reason := library.load(needed), str):
            raise InputError(f'engine is "native", but {reason}. Use engine="xla" until then.')
    level = _level(found) if name == "native" or (name, backend) == ("auto", "cpu") else None
    if devices is None:
        return Native(level, platform) if level else Xla(backend)
    engine = NativeAbreast(level, platform) if level else XlaAbreast(backend)
    return cast(Engine, Sharded(engine, found))


def revived(name: str, devices: int) -> Engine:
    """The nearest that this process has to an engine that was pickled."""
    count = min(devices, jax.local_device_count())
    return choose("xla" if name == "xla" else "auto", count if count > 1 else None)


def alone(engine: Engine) -> Engine:
    """What runs on each device."""
    return engine.alone if isinstance(engine, Sharded) else engine


def devices_of(engine: Engine) -> Devices:
    return engine.devices if isinstance(engine, Sharded) else Devices.of(None)


def named(engine: Engine, name: str | None = None) -> str:
    """As a result gives it: ``"native"``, or ``"4-device native"``."""
    count = len(devices_of(engine))
    return f"{count}-device " * (count > 1) + (name or engine.name)


def _level(devices: Devices) -> str | None:
    """The best instruction set of all the processes, so that they round alike."""
    own = library.levels()
    own = own[own.index(library.level()) :] if own else own
    if devices.is_joint:
        for (theirs,) in exchange.gather("levels", [np.array(own, str)]):
            own = [level for level in own if level in theirs]
    return own[0] if own else None
