"""Calls under jit, vmap and grad, and the risk of a large grid, beside plain eager calls."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import jwerm
from experiments.benchmarks.measure import Reals, Target, seconds, table

ROWS, FEATURES, HALF_LIVES = 20_000, 8, np.geomspace(8, 4096, 64)
REPLICATES, ROWS_OF_REPLICATE = 200, 500


def predictions(X: Reals, y: Reals, half_lives: Reals, **options: Reals) -> Reals:
    return jwerm.walk_forward(X, y, jwerm.Exponential(half_lives), **options).predictions


def risk(X: Reals, y: Reals, half_lives: Reals) -> float:
    return jwerm.walk_forward_risk(X, y, jwerm.Exponential(half_lives), warm_up=30).sum()


def timed(name: str, function: Callable[..., object], *arguments: Reals) -> tuple[float, float]:
    """Print and give the seconds that a function takes to compile, and then to run."""
    on_device, start = jax.device_put(arguments), time.perf_counter()
    compiled = jax.jit(function).lower(*on_device).compile()
    compiling = time.perf_counter() - start
    running = seconds(lambda: jax.block_until_ready(compiled(*on_device)), 2)
    print(f"| {name} | {compiling:.1f} | {1e3 * running:,.1f} |", flush=True)
    return compiling, running


def eager(name: str, call: Callable[[], object]) -> float:
    call()
    print(f"| {name} | | {1e3 * (running := seconds(call)):,.1f} |", flush=True)
    return running


@jax.enable_x64(True)
def transformations() -> list[Target]:
    print("\n| Call | Compiling, s | Running, ms |\n|---|--:|--:|")
    given = *table(ROWS, FEATURES), HALF_LIVES
    plain = eager("Eager `walk_forward`", partial(predictions, *given))
    jitted = timed("Under `jit`", predictions, *given)
    by_half_lives = timed("Gradient of the risk by all the half-lives", jax.grad(risk, 2), *given)
    by_data = timed("Gradient of the risk by `X`", jax.grad(risk), *given)

    X, y = table(REPLICATES * ROWS_OF_REPLICATE, FEATURES)
    series = np.arange(REPLICATES).repeat(ROWS_OF_REPLICATE)
    panel = eager("Eager panel", partial(predictions, X, y, HALF_LIVES, series=series))
    stacked = X.reshape(REPLICATES, -1, FEATURES), y.reshape(REPLICATES, -1), HALF_LIVES
    mapped = timed("Under `jit(vmap)`", jax.vmap(predictions, (0, 0, None)), *stacked)
    slowest = max(own[0] for own in (jitted, by_half_lives, by_data, mapped))
    return [
        Target("Traced: jit / eager, time", jitted[1] / plain, high=1.5),
        Target("Traced: gradient by half-lives / eager, time", by_half_lives[1] / plain, high=10),
        Target("Traced: jit(vmap) / panel, time", mapped[1] / panel, high=2),
        Target("Traced: longest compilation, s", slowest, high=10),
    ]


def large_grid() -> list[Target]:
    print("\n| Risk: rows | Schemes | Million fits a second | Peak, MB | As an array, MB |")
    print("|--:|--:|--:|--:|--:|")
    for rows, schemes in (1_000_000, 500), (5000, 100_000):
        given = *table(rows, FEATURES), np.geomspace(8, 4096, schemes)
        running = seconds(partial(risk, *given), 1)
        tracemalloc.start()
        risk(*given)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        fits = rows * schemes / 1e6
        measured = f"{fits / running:.0f} | {peak / 1e6:.0f}"
        print(f"| {rows:,} | {schemes:,} | {measured} | {8 * fits:,.0f} |")
    return []
