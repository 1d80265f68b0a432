"""Runs the tests marked gpu, then times the GPU beside this machine's CPU, for the docs."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jwerm
from experiments.benchmarks.measure import CORES, Target, concluded, seconds, table
from jwerm.engines import library

ROWS, SCHEMES, NETWORKS, MODELS = 2_000_000, 64, 1024, 4000
Job = Callable[[], np.ndarray]


def compare(device: jax.Device, shrink: int = 1) -> list[Target]:
    """Whole calls, from NumPy arrays to NumPy arrays. ``shrink`` divides the jobs' sizes."""
    cpu, rng = jax.local_devices(backend="cpu")[0], np.random.default_rng(0)
    print(f"\n| jax {jax.__version__} | {device.device_kind}, s | {CORES} CPU cores, s |")
    print("|---|--:|--:|")

    def timed(name: str, job: Job, on_cpu: Job, tolerance: float) -> tuple[float, float]:
        found, times = [], []
        for run, where in (job, device), (on_cpu, cpu):
            with jax.default_device(where):
                found.append(run())
                times.append(seconds(run, 2))
        np.testing.assert_allclose(*found, atol=tolerance, rtol=0, err_msg=name)
        print(f"| {name} | {times[0]:.3g} | {times[1]:.3g} |", flush=True)
        return times[0], times[1]

    (X, y), best = table(ROWS // shrink, 8), np.inf
    grid = jwerm.Exponential(np.geomspace(8, 4096, SCHEMES))

    def walk(engine: str) -> np.ndarray:
        return jwerm.walk_forward(X, y, grid, engine=engine, progress=False).predictions[100::997]

    for engine in ["xla", *["native"] * library.is_built("cuda" if device != cpu else "cpu")]:
        name = f"{SCHEMES} half-lives on {len(y):,} rows by 8 features, {engine} on the device"
        best = min(best, timed(name, partial(walk, engine), partial(walk, "auto"), 1e-6)[0])

    model = jwerm.MLP(32, 2, 1024 // shrink, 64, seed=list(range(max(NETWORKS // 8 // shrink, 1))))
    eight = jwerm.Exponential(256 * 2 ** (np.arange(8) / 2))

    def train() -> np.ndarray:
        """Rounding parts single networks in float32, so their mean error is compared."""
        fitted = jwerm.fit(X[:4096], y[:4096], eight, model, progress=False)
        return np.mean((fitted.predict(X[:4096]) - y[:4096, None]) ** 2) / y[:4096].var()

    bases = np.linalg.qr(rng.normal(size=(MODELS // shrink, 12, 6)))[0]
    distances = partial(jwerm.transfer.conceptual_distances, bases)
    networks = timed(f"{8 * len(model.seed):,} networks", train, train, 0.01)
    affinity = timed(f"Distances of {len(bases):,} models", distances, distances, 1e-9)
    return [
        Target("Billion fits a second, 8 features", SCHEMES * len(y) / best / 1e9, low=2),
        Target("Networks: CPU / device, time", networks[1] / networks[0], low=20),
        Target("Affinity: CPU / device, time", affinity[1] / affinity[0], low=20),
    ]


def main() -> None:
    argparse.ArgumentParser(prog="./run gpu", description=__doc__).parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The tests need memory too.
    if jax.default_backend() != "gpu":
        sys.exit('JAX sees no GPU. On a machine that has one, pip install "jax[cuda13]".')
    tests = sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests"
    if subprocess.run(tests, cwd=Path(__file__).parents[2]).returncode:
        sys.exit("The GPU's tests fail, so its speed was not measured.")
    concluded(compare(jax.local_devices()[0]))


if __name__ == "__main__":
    main()
