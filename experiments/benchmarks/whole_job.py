"""The default backtest: its time, how that and its memory grow, and a cold start."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

import numpy as np
import psutil

import jwerm
from experiments.benchmarks import peers
from experiments.benchmarks.measure import Target, in_turn, seconds, table

OUTPUT_BYTES = 8 + 8 + 3
"""What a result keeps of a row, as the manual states: its forecast, its target and three flags."""


def default() -> list[Target]:
    X, y = table(100_000, 8)
    peer, half_lives = peers.POLARS_OLS.prepare(X, y), np.geomspace(8, 4096, 20)
    jwerm.backtest(X, y), peer(half_lives)
    own, other = in_turn(lambda: jwerm.backtest(X, y), lambda: peer(half_lives), repeats=8)
    print(f"\n100,000 x 8: default backtest {own:.2f} s; polars-ols, 20 half-lives {other:.2f} s")
    return [Target("Default backtest / polars-ols, time", own / other, high=0.6)]


def scaling() -> list[Target]:
    results = []
    for rows in (400_000, 4_000_000):
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as fresh:
            results.append(fresh.submit(_time_and_memory, rows).result())
        time, memory, peak = results[-1]
        print(f"\n{rows:,} x 8: {time:.2f} s; {memory / 1e6:.0f} MB, at most {peak / 1e6:.0f} MB")
    time, memory, _ = np.divide(results[1], results[0])
    return [
        Target("Ten times the rows: time", time, high=12),
        Target("Ten times the rows: working memory", memory, high=1.2),  # Runs differ by a tenth.
    ]


def _time_and_memory(rows: int) -> tuple[float, float, float]:
    """Seconds, and working memory near the end of the run and at its peak.

    Working memory is the resident size, less that before the run and less the outputs.
    """
    (X, y), process = table(rows, 8), psutil.Process()
    jwerm.backtest(X[:100], y[:100])
    sizes = [process.memory_info().rss]
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(jwerm.backtest, X, y)
        while not run.done():
            sizes.append(process.memory_info().rss)
            sleep(0.002)
    working = np.subtract(sizes, sizes[0] + OUTPUT_BYTES * len(run.result().forecast))
    # The allocator returns memory between blocks, so the size falls and rises.
    late = float(working[-len(working) // 10 :].max())
    return seconds(lambda: jwerm.backtest(X, y), 2), late, working.max()


def cold_start() -> list[Target]:
    def timed(*arguments: str | Path) -> float:
        return seconds(
            lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        )

    with TemporaryDirectory() as folder:
        file = Path(folder) / "table.csv"
        header = ",".join([*(f"x{j}" for j in range(8)), "y"])
        np.savetxt(
            file, np.column_stack(table(10_000, 8)), delimiter=",", header=header, comments=""
        )
        own, base = (
            timed("-m", "jwerm", "backtest", file, "--target", "y"),
            timed("-c", "import jax"),
        )
    print(f"\nCold: jwerm backtest of 10,000 x 8 {own:.2f} s; import jax {base:.2f} s")
    return [Target("Cold jwerm backtest / import jax, time", own / base, high=3)]
