"""How the parts of a sweep are compiled."""

from collections.abc import Callable
from functools import cache

import jax
from jaxtyping import PyTree

from jwerm.backends.engine import Program
from jwerm.common.arrays import jax_settings

Call = Callable[..., PyTree]
"""Runs ``(program, static, *arrays)``."""

_OPTIONS: dict[str, bool | int | str] = {
    # Or a loop that rewrites one row of a factor copies the whole of it at every step.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_gpu_copy_insertion_use_region_analysis": True,
    # The parts of a step are too small to repay being handed to other threads.
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


@cache
def compiled(program: Program) -> Program:
    """Jit a program of one static argument."""
    return jax.jit(program, static_argnums=0, compiler_options=options())


@cache
def options() -> dict[str, bool | int | str]:
    """Return the options that the installed XLA takes. Without the others it is only slower."""

    def takes(some: dict[str, bool | int | str]) -> bool:
        try:
            with jax_settings():
                jax.jit(lambda x: x, compiler_options=some).lower(True).compile()
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if takes(_OPTIONS):  # Each trial is a compilation.
        return _OPTIONS
    return {name: value for name, value in _OPTIONS.items() if takes({name: value})}


def retired() -> list[str]:
    """Name the options that the installed XLA no longer has."""
    return [name for name in _OPTIONS if name not in options()]
