"""The data, the clock and the targets that all benchmarks share."""

import os
import platform
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
CORES = os.cpu_count() or 1


class Target(NamedTuple):
    name: str
    measured: float
    low: float = -np.inf
    high: float = np.inf

    @property
    def met(self) -> bool:
        return self.low <= self.measured <= self.high

    def __str__(self) -> str:
        bound = f"≥ {self.low:g}" if self.high == np.inf else f"≤ {self.high:g}"
        return (
            f"| {self.name} | {self.measured:.3g} | {bound} | {'met' if self.met else 'MISSED'} |"
        )


def concluded(targets: list[Target]) -> None:
    """Print the ratios, and exit with 1 if a target is missed."""
    print("\n| Ratio | Measured | Target | |\n|---|--:|--:|---|", *targets, sep="\n")
    sys.exit(0 if all(target.met for target in targets) else 1)


def table(rows: int, features: int) -> tuple[Reals, Reals]:
    """Normal features, unit noise, and slopes that follow a slow random walk."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    y = rng.normal(size=rows)
    for column in X.T:
        y += column * (1 + 0.01 * rng.normal(size=rows).cumsum())
    return X, y


def seconds(run: Callable[[], object], repeats: int = 5, span: float = 1) -> float:
    """The best of so many runs, or of ``span`` seconds' worth if more. The caller warms up."""
    return in_turn(run, repeats=repeats, span=span)[0]


def in_turn(*runs: Callable[[], object], repeats: int = 5, span: float = 2) -> list[float]:
    """The same for several jobs, which take turns so that a slow spell of the machine slows all."""
    times: list[list[float]] = [[] for _ in runs]
    while len(times[0]) < repeats or sum(map(sum, times)) < span:
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def machine() -> str:
    from jwerm import backends

    engine = backends.choose("auto")
    packages = (
        "jax",
        "polars",
        "polars-ols",
        "polars-ds",
        "statsmodels",
        "river",
        "numba",
        "scikit-learn",
        "flax",
    )
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{platform.machine()}, {CORES} cores, {engine.name} ({engine.detail}); {versions}"
