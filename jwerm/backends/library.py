"""Finds the compiled kernels and registers them with XLA."""

import ctypes
import os
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

import jax

from jwerm.common.arrays import cpu_device
from jwerm.errors import InputError

LEVELS = ("avx512", "avx2", "baseline", "portable8", "scalar")
"""Instruction sets, best first. The last two test other lane counts, and are not in a wheel."""

CUDA = "cuda"
"""The instruction set of the kernels on a GPU."""

_KERNELS = {
    "cpu": (
        "relay",
        "sweep",
        "tangents",
        "long_run",
        "infer",
        "fence",
        "mix",
        "correct",
        "minimise",
        "constrain",
        "filter",
        "classify",
        "relu_products",
        "ridge",
        "relu_predictions",
    ),
    "cuda": ("sweep", "tangents"),
}


def _path(platform: str) -> Traversable:
    return resources.files("jwerm.backends") / f"_{platform}.so"


def is_built(platform: str) -> bool:
    return _path(platform).is_file()


@cache
def load(platform: str) -> ctypes.CDLL | str:
    """The registered library for "cpu" or "cuda", or the reason why there is none."""
    if not is_built(platform):
        compiler = "GCC or Clang" if platform == "cpu" else "nvcc"
        return f"jwerm was installed without its {platform} kernels; reinstall it with {compiler}"
    try:
        # A handler that XLA refuses before its backend has started would break all of JAX.
        if platform == "cpu":
            cpu_device()
        else:
            jax.devices(platform)
        library = ctypes.CDLL(str(_path(platform)))
        for kernel in _KERNELS[platform]:
            handler = jax.ffi.pycapsule(getattr(library, f"jwerm_{kernel}"))
            target = "cpu" if platform == "cpu" else "CUDA"
            jax.ffi.register_ffi_target(f"jwerm_{kernel}", handler, platform=target)
    except (OSError, RuntimeError) as error:
        return f"the {platform} kernels did not load: {error}"
    return library


def has_cuda() -> bool:
    """Tell whether there is a GPU, and kernels that run on it."""
    return not isinstance(load(CUDA), str)


def levels() -> list[str]:
    """The instruction sets that this build can run on this processor."""
    library = load("cpu")
    if isinstance(library, str):
        return []
    return [level for level in LEVELS if library.jwerm_has_level(level.encode())]


def level() -> str:
    """The best instruction set, or the one that ``JWERM_SIMD`` names."""
    available = levels()
    wanted = os.environ.get("JWERM_SIMD") or available[0]
    if wanted not in available:
        raise InputError(
            f"JWERM_SIMD is {wanted!r}, which this build cannot run on this processor; "
            f"unset it or choose from {', '.join(available)}."
        )
    return wanted
