"""Runs the tests marked gpu, then times jwerm on a GPU host beside that host's CPU alone.

It exits with 1 if a test fails, or if any job is slower by default than on the CPU.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import jax
import numpy as np

import jwerm
from experiments.benchmarks.measure import Reals, Target, concluded, table
from jwerm.backends import library
from jwerm.common.arrays import cpu_device
from jwerm.common.resources import cores

ROOT = Path(__file__).parents[2]
ROWS, FEATURES, SCHEMES, LARGE_GRID = 1_000_000, 8, 64, 2048
BACKTEST_ROWS, SERIES, SINGLE_ROWS = 200_000, 100, 10_000
MODELS, NETWORKS_PER_CORE = 4500, 160
"""So many are enough for the default to send them to the GPU."""
NOISE = 1.1
"""Most jobs run the same code by default as on the CPU, so their times differ by chance alone."""
CPU, AUTO, XLA, CUDA = "CPU", "auto", "xla on the GPU", "CUDA"
ENGINES = {CPU: "auto", AUTO: "auto", XLA: "xla", CUDA: "native"}

Run = Callable[[], Reals]


class Job(NamedTuple):
    name: str
    prepare: Callable[[str], Run]  # Takes the engine. Only the run that it gives is timed.
    tolerance: float = 1e-6
    columns: tuple[str, ...] = (CPU, AUTO, XLA, CUDA)


def jobs(shrink: int) -> list[Job]:
    """List all the jobs. ``shrink`` divides their sizes."""
    return [*whole_calls(shrink), *jitted_risks(shrink), *batches(shrink)]


def half_lives(count: int) -> jwerm.Weights:
    return jwerm.Exponential(np.geomspace(64, 4096, count))


def whole_calls(shrink: int) -> list[Job]:
    """List eager calls, from NumPy arrays to NumPy arrays."""
    rows, single_rows = max(BACKTEST_ROWS // shrink, 1200), max(SINGLE_ROWS // shrink, 20)
    X, y = table(rows, FEATURES)
    longer = table(max(ROWS // shrink, 1200), FEATURES)
    series, some = max(SERIES // shrink, 2), max(rows // 50, 300)

    def backtest(engine: str, y: Reals = y, **settings: object) -> Run:
        run = partial(jwerm.backtest, X[: len(y)], y, engine=engine, progress=False, **settings)
        return lambda: run().forecast

    def bulk(engine: str) -> Run:
        return lambda: jwerm.Forecaster(engine=engine).fit(X, y).forecast_

    def row_by_row(engine: str) -> Run:
        start = min(rows - single_rows, 10_000)
        fitted = jwerm.Forecaster(engine=engine).fit(X[:start], y[:start])
        new = range(start, start + single_rows)
        return lambda: np.array([fitted.partial_fit(X[k], y[k]).forecast_[0] for k in new])

    def walk(engine: str) -> Run:
        grid = half_lives(SCHEMES)
        run = partial(jwerm.walk_forward, *longer, grid, engine=engine, progress=False)
        return lambda: run().predictions[100::997].copy()

    panel = partial(backtest, series=np.arange(rows) % series)
    logistic = partial(backtest, y=1.0 * (y[:some] > 0), loss="logistic")
    return [
        Job(f"backtest, {rows:,} rows by {FEATURES}", backtest),
        Job("backtest with intervals", partial(backtest, level=90)),
        Job(f"backtest of {series:,} series", panel),
        Job(f"backtest, logistic, {some:,} rows", logistic),
        Job(f"Forecaster.fit, {rows:,} rows", bulk),
        Job(f"Forecaster.partial_fit, {single_rows:,} single rows", row_by_row),
        Job(f"walk_forward, {SCHEMES} half-lives by {len(longer[1]):,} rows", walk),
    ]


def jitted_risks(shrink: int) -> list[Job]:
    """List traced calls. The rows are put on the device first, and only the means come back."""

    def job(
        what: str,
        grid: jwerm.Weights,
        rows: int,
        features: int = FEATURES,
        ridge: float = 0,
        gradient: bool = False,
    ) -> Job:
        rows, grid = max(rows // shrink, 200), grid[:: min(shrink, len(grid) // 2)]
        settings = {"model": jwerm.Linear(ridge=ridge), "warm_up": 100}

        def prepare(engine: str) -> Run:
            risk = partial(jwerm.walk_forward_risk, engine=engine, **settings)
            jitted = jax.jit(jax.grad(lambda *given: risk(*given).sum(), 2) if gradient else risk)
            with jax.enable_x64(True):
                given = jax.device_put((*table(rows, features), grid))
            return jax.enable_x64(True)(lambda: np.asarray(jax.tree.leaves(jitted(*given))[0]))

        name = f"jitted {what}, {len(grid):,} schemes by {rows:,} rows by {features}"
        # Plain JAX would take minutes over the large grids.
        return Job(name, prepare, columns=(CPU, XLA, CUDA) if len(grid) <= SCHEMES else (CPU, CUDA))

    small, large, rows = half_lives(SCHEMES), half_lives(LARGE_GRID), ROWS // 8
    return [
        job("risk", small, rows),
        job("risk", large, ROWS),
        job("risk", large, rows // 4, features=16),
        job("risk", large, rows // 16, features=32),
        job("risk with a ridge", large, rows // 2, ridge=1),
        job("risk of windows", jwerm.Window(64 * np.arange(2, 2 + SCHEMES)), rows),
        job("gradient", small, rows, gradient=True),
        job("gradient", large, rows, gradient=True),
    ]


def batches(shrink: int) -> list[Job]:
    """List the work that goes to the GPU unasked."""
    X, y = table(4096, FEATURES)
    seeds = max(NETWORKS_PER_CORE * cores() // 8 // shrink, 1)

    def train(engine: str) -> Run:
        model = jwerm.MLP(32, 2, max(1024 // shrink, 1), 64, seed=range(seeds))
        eight = jwerm.Exponential(256 * 2 ** (np.arange(8) / 2))

        def run() -> Reals:
            """Rounding parts single networks in float32, so their mean error is compared."""
            fitted = jwerm.fit(X, y, eight, model, engine=engine, progress=False)
            return np.mean((fitted.predict(X[:128]) - y[:128, None]) ** 2) / y[:128].var()

        return run

    normal = np.random.default_rng(0).normal(size=(max(MODELS // shrink, 200), 12, 6))
    bases = np.linalg.qr(normal)[0]

    def distances(engine: str) -> Run:
        devices = None if engine == "auto" else 1
        return partial(jwerm.transfer.conceptual_distances, bases, devices=devices)

    return [
        Job(f"fit, {8 * seeds:,} networks", train, 0.01, (CPU, AUTO, XLA)),
        Job(f"conceptual_distances, {len(bases):,} models", distances, 1e-9, (CPU, AUTO, XLA)),
    ]


def timed(job: Job) -> dict[str, float]:
    """Give each column's best warm time in seconds, once its result has matched the CPU's."""
    columns = [column for column in job.columns if column != CUDA or library.is_built("cuda")]
    devices = dict.fromkeys(columns, jax.local_devices()[0]) | {CPU: cpu_device()}
    runs, results = {}, {}
    for column in columns:
        with jax.default_device(devices[column]):
            runs[column] = job.prepare(ENGINES[column])
            results[column] = runs[column]()
        np.testing.assert_allclose(
            results[column], results[CPU], job.tolerance, job.tolerance, err_msg=job.name
        )
    # The two that decide the verdict take turns, so that other work on the host slows both.
    best = dict.fromkeys(columns, np.inf)
    for column in [CPU, AUTO] * (AUTO in columns) + columns:
        with jax.default_device(devices[column]):
            start = perf_counter()
            runs[column]()
            best[column] = min(best[column], perf_counter() - start)
    return best


def compare(chosen: list[Job]) -> list[Target]:
    """Print a row of times for each job, and give the ratios that must hold."""
    print(f"\njax {jax.__version__}, {jax.local_devices()[0].device_kind}, {cores()} CPU cores\n")
    print("| Seconds |", " | ".join(ENGINES), "|\n|---" + "|--:" * len(ENGINES) + "|")
    targets = []
    for job in chosen:
        times = timed(job)
        cells = (f"{times[column]:.3g}" if column in times else "" for column in ENGINES)
        print(f"| {job.name} |", " | ".join(cells), "|", flush=True)
        if AUTO in times:
            targets.append(Target(f"{job.name}: auto / CPU", times[AUTO] / times[CPU], high=NOISE))
    return targets


def build() -> None:
    """Compile the kernels into the checkout, against this Python's jaxlib."""
    for arguments in (
        ["-S", "kernels", "-B", "build", f"-DPython_EXECUTABLE={sys.executable}"],
        ["--build", "build", "--parallel", str(cores())],
        ["--install", "build", "--prefix", "."],
    ):
        subprocess.run(["cmake", *arguments], cwd=ROOT, stdout=sys.stderr, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run gpu", description=__doc__)
    parser.add_argument("--only", choices=["tests", "times"], help="run one of the two parts")
    parser.add_argument("--shrink", type=int, default=1, help="divide the jobs' sizes by this")
    parser.add_argument("--build", action="store_true", help="build the kernels even if present")
    given = parser.parse_args()
    if given.shrink < 1:
        parser.error(f"--shrink is {given.shrink}; give a whole number, 1 or more")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The tests need memory too.
    if jax.default_backend() != "gpu":
        sys.exit('JAX sees no GPU. On a machine that has one, pip install ".[cuda]".')
    if os.environ.get("JWERM_NATIVE") != "0" and (given.build or not library.is_built("cpu")):
        build()
    tests = sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests"
    if given.only != "times" and subprocess.run(tests, cwd=ROOT).returncode:
        sys.exit("The GPU's tests fail, so its speed was not measured.")
    if given.only != "tests":
        concluded(compare(jobs(given.shrink)))


if __name__ == "__main__":
    main()
