"""Sweeps over time. Two engines share the interface of ``interface.py``."""

from typing import Any

import jax

from jwerm.engines import library
from jwerm.engines.interface import Engine
from jwerm.engines.native import Native
from jwerm.engines.xla import Xla
from jwerm.errors import InputError

__all__ = ["Engine", "choose"]


def choose(name: str, devices: Any = None) -> Engine:
    """The engine for JAX's default device.

    ``"auto"`` is native on a CPU if the kernels load. On any other device it is xla, because the
    CUDA kernel has not yet passed its tests on hardware.
    """
    if name not in ("auto", "native", "xla"):
        raise InputError(f'engine is {name!r}; choose "auto", "native" or "xla".')
    default = jax.default_device.value or jax.default_backend()
    backend = default if isinstance(default, str) else default.platform
    if name == "xla" or (name == "auto" and (backend != "cpu" or not library.levels())):
        return Xla(backend)
    platform = "cuda" if backend == "gpu" else "cpu"
    for needed in ("cpu", platform):
        if isinstance(reason := library.load(needed), str):
            raise InputError(f'engine is "native", but {reason}. Use engine="xla" until then.')
    return Native(library.level(), platform)
