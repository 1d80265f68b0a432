"""How the parts of a sweep are compiled."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import jax

Program = Callable[..., Any]
"""A function of one hashable argument, for which it is compiled, and then of arrays."""
Call = Callable[..., Any]
"""Runs ``(program, static, *arrays)``."""

_OPTIONS: dict[str, Any] = {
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
    """A program writes over the ``page`` that it is given."""
    spent = {"page"} & set(inspect.signature(program).parameters)
    return jax.jit(program, static_argnums=0, donate_argnames=spent, compiler_options=options())


@cache
def options() -> dict[str, Any]:
    """XLA may retire an option in any release. Results are right without them, only slower."""
    trial = jax.jit(lambda x: x).lower(True)
    try:
        trial.compile(_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return {}
    return _OPTIONS
