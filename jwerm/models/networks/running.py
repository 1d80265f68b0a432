"""Where, and under which settings of JAX, the compiled parts run."""

import os
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jwerm.arrays import Reals
from jwerm.models.networks.training import Job, Recipe, Rows, train_all, train_one


@contextmanager
def arithmetic() -> Generator[None]:
    """Float64 is available, and float32 products are not cut down to TF32."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def is_accelerated() -> bool:
    return _device().platform != "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def train(recipe: Recipe, rows: Rows, jobs: list[Job], slots: int) -> list[tuple[Reals, Any]]:
    """An accelerator runs one ``vmap``, always of ``slots`` networks, so that it compiles once.

    On a CPU, where that is no faster, each core takes the next network and stops at its last step.
    """
    if is_accelerated():
        filled = jobs + jobs[:1] * (slots - len(jobs))
        stacked = jax.tree.map(lambda *fields: np.stack(fields), *filled)
        variables, sound = jax.device_get(train_all(recipe, rows, stacked))
        return list(zip(variables, sound, strict=True))[: len(jobs)]
    table = jax.device_put(rows[:2], _device())

    def alone(job: Job) -> tuple[Rows, Job]:
        return Rows(*table, rows.decks[job.weighting, None]), job._replace(weighting=np.int64(0))

    program = train_one.lower(recipe, *alone(jobs[0])).compile()

    def run(job: Job) -> tuple[Reals, Any]:
        with arithmetic():
            return jax.device_get(program(*alone(job)))

    pool = ThreadPoolExecutor(min(cores(), len(jobs)))
    try:
        return list(pool.map(run, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _device() -> Any:
    """The caller's default, which other threads would not see."""
    return jax.device_put(np.float32(0)).devices().pop()
