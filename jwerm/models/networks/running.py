"""Where, and under which settings of JAX, the compiled parts run."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np

from jwerm.backends import Devices
from jwerm.common.arrays import jax_settings
from jwerm.common.prefetch import map_in
from jwerm.common.resources import cores
from jwerm.models.networks.training import (
    TrainingJob,
    TrainingProgram,
    TrainingResult,
    TrainingRows,
    train_all,
    train_one,
)


@contextmanager
def arithmetic() -> Generator[None]:
    """Make float64 available, and keep float32 products from being cut down to TF32."""
    with jax_settings(), jax.default_matmul_precision("highest"):
        yield


def is_accelerated(devices: Devices) -> bool:
    return devices.platform != "cpu"


def train(
    program: TrainingProgram,
    rows: TrainingRows,
    jobs: list[TrainingJob],
    networks: int,
    devices: Devices,
) -> list[TrainingResult]:
    """Train some of a grid of so many networks."""
    if is_accelerated(devices):
        return _train_by_vmap(program, rows, jobs, networks, devices)
    return _train_on_cores(program, rows, jobs, devices)


def _train_by_vmap(
    program: TrainingProgram,
    rows: TrainingRows,
    jobs: list[TrainingJob],
    networks: int,
    devices: Devices,
) -> list[TrainingResult]:
    """Always give a device its full share of the grid, so that the program is compiled once."""
    share = -(-networks // len(devices))
    padded = jobs + [jobs[0]] * (-len(jobs) % share)
    operands = (
        (rows, jax.tree.map(lambda *fields: np.stack(fields), *chunk))
        for chunk in _chunks(padded, share)
    )
    results = []
    for stacked in devices.map(train_all, operands, program):
        results.extend(map(TrainingResult, stacked.variables, stacked.is_sound))
    return results[: len(jobs)]


def _train_on_cores(
    program: TrainingProgram, rows: TrainingRows, jobs: list[TrainingJob], devices: Devices
) -> list[TrainingResult]:
    """Let each core take the next network, since a ``vmap`` is no faster on a CPU.

    Each then stops at its own last step, and its arithmetic does not depend on the others.
    """
    copies = [jax.device_put((rows.features, rows.targets), device) for device in devices.local]

    def run(chunk: list[TrainingJob]) -> list[TrainingResult]:
        operands = []
        for (features, targets), job in zip(copies, chunk, strict=False):
            own_rows = TrainingRows(features, targets, rows.tables[job.weighting][None])
            operands.append((own_rows, job._replace(weighting=np.zeros((), int))))
        with arithmetic():
            return jax.device_get(devices.call(train_one, operands, program))

    chunks = _chunks(jobs, len(devices.local))
    pool = ThreadPoolExecutor(min(-(-cores() // len(devices.local)), len(chunks)))
    try:
        return [result for results in map_in(pool, run, chunks) for result in results]
    finally:
        pool.shutdown(cancel_futures=True)


def _chunks(jobs: list[TrainingJob], size: int) -> list[list[TrainingJob]]:
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]
