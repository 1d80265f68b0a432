"""Time and memory. Each job has a fresh process on two cores, and its imports are not timed."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from experiments.horizons import own
from experiments.horizons.rivals import Rivals
from experiments.horizons.tasks import Task
from experiments.markdown import print_header, print_row
from jwerm import forecast

DAYS, HORIZON = 1000, 28
T = TypeVar("T")


def speed(task: Task, rivals: Rivals | None) -> None:
    with _two_cores() as cores:
        ours = _in_fresh_process(partial(_time_task, task))
        print_header(f"m3_monthly on {cores} cores", "Job", ["Seconds", "Over jwerm"])
        print_row("jwerm, with its backtest and intervals", [f"{ours:.2f}", "1.0"])
        if rivals:
            theirs = rivals.run("AutoETS", task).seconds
            print_row("AutoETS, one forecast", [f"{theirs:.2f}", f"{theirs / ours:.1f}"])


def scale(sizes: Sequence[int]) -> None:
    with _two_cores() as cores:
        title = f"Daily series of {DAYS:,} rows, {HORIZON} steps ahead, on {cores} cores"
        print_header(title, "Series", ["Seconds", "Over the first", "Table, GB", "Peak memory, GB"])
        first = None
        for count in sizes:
            seconds, table, peak = _in_fresh_process(partial(_time_simulated, count))
            first = first or seconds
            cells = f"{seconds:.1f}", f"{seconds / first:.1f}", f"{table:.2f}", f"{peak:.2f}"
            print_row(f"{count:,}", cells)


def simulated_sales(count: int) -> pd.DataFrame:
    """Poisson counts, with a weekly season around a level that follows a random walk."""
    rng = np.random.default_rng(0)
    rates = rng.uniform(1, 50, (count, 1)) * np.exp(rng.normal(0, 0.01, (count, DAYS)).cumsum(1))
    rates *= 1 + 0.3 * np.sin(2 * np.pi * np.arange(DAYS) / 7)
    columns = {
        "unique_id": np.arange(count).repeat(DAYS),
        "ds": np.tile(pd.date_range("2021-01-01", periods=DAYS), count),
        "y": rng.poisson(rates).ravel().astype(float),
    }
    return pd.DataFrame(columns, copy=False)


def _time_task(task: Task) -> float:
    history, start = task.history(task.horizon), time.perf_counter()
    own.forecast_once(task, history, task.horizon)
    return time.perf_counter() - start


def _time_simulated(count: int) -> tuple[float, float, float]:
    table, start = simulated_sales(count), time.perf_counter()
    forecast(table, horizon=HORIZON, progress=False)
    seconds, unit = time.perf_counter() - start, 1 if sys.platform == "darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, table.memory_usage().sum() / 1e9, peak / 1e9


def _in_fresh_process(job: Callable[[], T]) -> T:
    # A spawned process would report this one's peak memory if that were the higher.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(job).result()


@contextmanager
def _two_cores() -> Iterator[int | None]:
    """Confine the processes that start meanwhile, if the system can, and give their cores."""
    if not hasattr(os, "sched_setaffinity"):
        yield os.cpu_count()
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:2])
    try:
        yield len(cores[:2])
    finally:
        os.sched_setaffinity(0, cores)
