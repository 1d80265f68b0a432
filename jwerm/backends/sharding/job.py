"""Joins the job of several processes that the environment describes."""

import os
from typing import TypedDict

import jax

from jwerm.errors import InputError

_EXPLICIT = "JAX_COORDINATOR_ADDRESS", "JWERM_PROCESSES", "JWERM_RANK"
# A batch script also has SLURM_NTASKS, but only srun starts several processes.
_LAUNCHERS = {"ompi": "OMPI_COMM_WORLD_SIZE", "slurm": "SLURM_STEP_NUM_TASKS"}
_SILENCE = 30
"""Seconds until a silent process counts as dead."""


class _DistributedOptions(TypedDict, total=False):
    """Arguments of ``jax.distributed.initialize``."""

    coordinator_address: str
    num_processes: int
    process_id: int
    coordinator_bind_address: str
    cluster_detection_method: str


def join() -> None:
    """Join the job, unless there is none or this process is in one already."""
    if jax.distributed.is_initialized() or (described := _described()) is None:
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            **described, local_device_ids=_own_gpus(), heartbeat_timeout_seconds=_SILENCE
        )
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError(
            f"This process cannot join its job ({error!s:.100}). Call "
            "jax.distributed.initialize, or pass devices, before any other use of JAX; "
            f"or describe the job by {', '.join(_EXPLICIT)}."
        ) from None


def _own_gpus() -> list[int] | None:
    """Number the visible GPUs if they are this task's alone, or leave the choice to JAX.

    JAX takes the GPU whose number is the task's rank on its node. That is right only where every
    task sees all of them, and Slurm's ``--gpus-per-task`` shows each task its own, from 0.
    """
    visible = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
    *_, allotted = os.environ.get("SLURM_GPUS_PER_TASK", "").split(":")  # Such as a100:2.
    are_own = len(visible) == 1 or (bool(visible) and str(len(visible)) == allotted)
    if not are_own or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    return list(range(len(visible)))


def _described() -> _DistributedOptions | None:
    """Only the launcher that is found is consulted: JAX's own search may ask a cloud's servers."""
    address, count, rank = (os.environ.get(name, "") for name in _EXPLICIT)
    if not (count or rank):
        for launcher, size in _LAUNCHERS.items():
            if os.environ.get(size, "1") != "1":
                return {"cluster_detection_method": launcher}
        return None
    host, _, port = address.rpartition(":")
    if not (host and all(map(str.isdecimal, (port, count, rank))) and int(rank) < int(count)):
        raise InputError(
            f"{', '.join(_EXPLICIT)} are {address!r:.60}, {count!r:.20} and {rank!r:.20}; give "
            "process 0's host:port, the number of processes, and this one's number from 0."
        )
    return {
        "coordinator_address": address,
        "num_processes": int(count),
        "process_id": int(rank),
        "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        "cluster_detection_method": "deactivate",
    }
