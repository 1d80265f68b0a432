"""Where, and under which settings of JAX, the compiled parts run."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jwerm.backends import Devices
from jwerm.common.arrays import Reals, jax_settings
from jwerm.common.prefetch import map_in
from jwerm.common.resources import cores
from jwerm.models.networks.training import Job, Recipe, Rows, train_all, train_one


@contextmanager
def arithmetic() -> Generator[None]:
    """Float64 is available, and float32 products are not cut down to TF32."""
    with jax_settings(), jax.default_matmul_precision("highest"):
        yield


def is_accelerated(devices: Devices) -> bool:
    return devices.platform != "cpu"


def train(
    recipe: Recipe, rows: Rows, jobs: list[Job], count: int, devices: Devices
) -> list[tuple[Reals, Any]]:
    """An accelerator runs one ``vmap``, always of its share of ``count``, so that it compiles once.

    On a CPU, where that is no faster, each core takes the next network and stops at its last step.
    A network's arithmetic is then the same however the others are split.
    """
    width = len(devices.local)
    if is_accelerated(devices):
        slots = -(-count // len(devices))
        filled = jobs + jobs[:1] * (-len(jobs) % slots)
        groups = (filled[start : start + slots] for start in range(0, len(jobs), slots))
        operands = ((rows, jax.tree.map(lambda *fields: np.stack(fields), *g)) for g in groups)
        found = devices.map(train_all, operands, recipe)
        return [each for group in found for each in zip(*group, strict=True)][: len(jobs)]
    tables = [jax.device_put(rows[:2], device) for device in devices.local]

    def run(some: list[Job]) -> list[tuple[Reals, Any]]:
        operands = [
            (Rows(*table, rows.decks[job.weighting, None]), job._replace(weighting=np.int64(0)))
            for table, job in zip(tables, some, strict=False)
        ]
        with arithmetic():
            return jax.device_get(devices.call(train_one, operands, recipe))

    groups = [jobs[start : start + width] for start in range(0, len(jobs), width)]
    pool = ThreadPoolExecutor(min(-(-cores() // width), len(groups)))
    try:
        return [each for group in map_in(pool, run, groups) for each in group]
    finally:
        pool.shutdown(cancel_futures=True)
