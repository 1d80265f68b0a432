"""Simulations with one cause of gain each, and how often ``sources`` names it."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.signal import lfilter

import jwerm
from jwerm.common.arrays import Reals

Make = Callable[[np.random.Generator], tuple[Reals, Reals]]
ROWS, RUNS = 2000, 40


def _linear(rng: np.random.Generator, memory: float = 0) -> tuple[Reals, Reals, Reals]:
    """Give five features that persist by so much, their signal and white noise."""
    X = lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.normal(size=(ROWS, 5)), axis=0)
    return X, X @ rng.normal(size=5), rng.normal(size=ROWS)


def weak_signal(rng: np.random.Generator) -> tuple[Reals, Reals]:
    X = rng.normal(size=(ROWS // 4, 25))
    return X, X @ rng.normal(0, 0.03, 25) + rng.normal(size=len(X))


def persistent_errors(rng: np.random.Generator) -> tuple[Reals, Reals]:
    X, signal, noise = _linear(rng)
    return X, signal + lfilter([1], [1, -rng.uniform(0.4, 0.9)], noise)


def wandering_slopes(rng: np.random.Generator) -> tuple[Reals, Reals]:
    X, signal, noise = _linear(rng)
    return X, signal + (X * rng.normal(0, 0.03, X.shape).cumsum(axis=0)).sum(axis=1) + noise


def wandering_level(rng: np.random.Generator) -> tuple[Reals, Reals]:
    X, signal, noise = _linear(rng)
    return X, signal + rng.normal(0, 0.05, ROWS).cumsum() + noise


def interaction(rng: np.random.Generator) -> tuple[Reals, Reals]:
    X, signal, noise = _linear(rng)
    return X, signal + X[:, 0] * X[:, 1] + noise


def slow_curve(rng: np.random.Generator) -> tuple[Reals, Reals]:
    """Its feature moves slowly, so that a short memory can follow the curve too."""
    X, signal, noise = _linear(rng, 0.98)
    return X, signal + X[:, 0] ** 2 + noise


CASES: dict[str, tuple[Make, str]] = {
    "A weak signal in 25 features": (weak_signal, "shrinkage"),
    "Autoregressive errors": (persistent_errors, "persistence"),
    "Slopes that wander": (wandering_slopes, "drift"),
    "A level that wanders": (wandering_level, "drift"),
    "A product of two features": (interaction, "nonlinearity"),
    "A parabola in a slow feature": (slow_curve, "nonlinearity"),
}


def named(make: Make, runs: int) -> Iterator[tuple[str, jwerm.Backtest]]:
    """Give each run's largest source, with its result."""
    for rng in map(np.random.default_rng, range(runs)):
        result = jwerm.backtest(*make(rng), progress=False)
        yield max(result.sources, key=result.sources.__getitem__), result


def report() -> None:
    print("\n| The one cause | Source | Named in |\n|---|---|--:|")
    for name, (make, cause) in CASES.items():
        share = np.mean([found == cause for found, _ in named(make, RUNS)])
        print(f"| {name} | {cause} | {share:.0%} |", flush=True)
