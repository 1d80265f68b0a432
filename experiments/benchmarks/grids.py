"""Fits a second over a grid of 64 schemes, or of one. A fit is one scheme refitted at one row."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
from numpy.typing import ArrayLike

import jwerm
from experiments.benchmarks import peers
from experiments.benchmarks.measure import CORES, Reals, Target, seconds, table
from jwerm.backends.library import levels

ROWS, SCHEMES, LONG = 20_000, 64, 1_000_000
SECONDS_A_RUN = 2
HALF_LIVES, WINDOWS = np.geomspace(8, 4096, SCHEMES), np.geomspace(64, 4096, SCHEMES).round()
XLA_UP_TO = 8

Family = Callable[[ArrayLike], jwerm.Weights]


def exponential() -> list[Target]:
    leads = {4: 80, 8: 70, 16: 55, 32: 40, 64: 25}
    return _compare("Exponential", jwerm.Exponential, HALF_LIVES, peers.EXPONENTIAL, leads)


def window() -> list[Target]:
    leads = {4: 40, 8: 35, 16: 30, 32: 20, 64: 10}
    return _compare("Window", jwerm.Window, WINDOWS, peers.WINDOW, leads)


def single() -> list[Target]:
    """One scheme on one long series. Peers that run a Python loop are left out as far slower."""
    X, y = table(LONG, 8)
    print("\n| One scheme, 1,000,000 x 8 | jwerm, s | Fastest library | Its time, s |")
    print("|---|--:|---|--:|")
    targets = []
    for name, family, others in (
        ("Half-life", jwerm.Exponential, peers.EXPONENTIAL[:1]),
        ("Window", jwerm.Window, peers.WINDOW[:2]),
    ):
        own, memory = LONG / _own_rate(X, y, family(250)), np.array([250.0])
        runs = {peer.name: _checked(peer, X, y, family, memory) for peer in others}
        other, peer = min((seconds(partial(run, memory), 2), peer) for peer, run in runs.items())
        print(f"| {name} 250 | {own:.3g} | {peer} | {other:.3g} |", flush=True)
        targets.append(Target(f"One {name.lower()}: fastest library / jwerm, time", other / own, 5))
    return targets


def two_cores() -> list[Target]:
    """Each count of cores gets a fresh process, for XLA sizes its threads as it starts."""
    times = []
    for cores in (1, 2):
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as fresh:
            times.append(fresh.submit(_times_on, cores).result())
    print("\n| Job | One core, ms | Two cores, ms |\n|---|--:|--:|")
    for name, one in times[0].items():
        print(f"| {name} | {1e3 * one:.3g} | {1e3 * times[1][name]:.3g} |")
    return [
        Target(f"{name}: one core / two, time", one / times[1][name], low=1.7)
        for name, one in times[0].items()
    ]


def instruction_sets() -> list[str]:
    """Those of AVX-512 and AVX2 that the processor has, or else its best."""
    return [level for level in levels() if level.startswith("avx")] or levels()[:1]


def using(level: str) -> AbstractContextManager[object]:
    return patch.dict(os.environ, JWERM_SIMD=level)


def _times_on(cores: int) -> dict[str, float]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    jobs = {
        f"{name}, {features} features": partial(jwerm.walk_forward, *table(ROWS, features), grid)
        for name, grid in (
            ("Exponential", jwerm.Exponential(HALF_LIVES)),
            ("Window", jwerm.Window(WINDOWS)),
        )
        for features in (8, 32)
    }
    jobs["Default backtest"] = partial(jwerm.backtest, *table(100_000, 8))
    for job in jobs.values():
        job()
    return {name: seconds(job) for name, job in jobs.items()}


def _compare(
    title: str, family: Family, memories: Reals, others: list[peers.Peer], leads: dict[int, int]
) -> list[Target]:
    """Time each instruction set against one run of the peers."""
    names = [
        *(f"jwerm, {level}" for level in instruction_sets()),
        "jwerm, xla",
        *(peer.name for peer in others),
    ]
    print(f"\n| {title}: features | {' | '.join(names)} |\n|--:|{'--:|' * len(names)}")
    targets = []
    for features, lead in leads.items():
        X, y = table(ROWS, features)
        own = {}
        for level in instruction_sets():
            with using(level):
                own[level] = _own_rate(X, y, family(memories))
        xla = _own_rate(X, y, family(memories), "xla") if features <= XLA_UP_TO else None
        rates = {peer.name: _peer_rate(peer, X, y, family, memories) for peer in others}
        row = *own.values(), xla, *rates.values()
        cells = (f"{rate / 1e6:.3g}" if rate else "" for rate in row)
        print(f"| {features} | {' | '.join(cells)} |", flush=True)

        name, numba = f"{title}, {features} features:", rates.pop(peers.NUMBA.name, None)
        library = max(rates.values())
        for level, rate in own.items():
            targets.append(Target(f"{name} {level} / fastest library", rate / library, low=lead))
            if numba:
                targets.append(Target(f"{name} {level} / numba", rate / numba, low=4))
        if xla:
            targets.append(Target(f"{name} xla engine / fastest library", xla / library, low=1))
    return targets


def _own_rate(X: Reals, y: Reals, grid: jwerm.Weights, engine: str = "auto") -> float:
    run = partial(jwerm.walk_forward, X, y, grid, engine=engine)
    run()
    return len(grid) * len(y) / seconds(run, 3)


def _checked(peer: peers.Peer, X: Reals, y: Reals, family: Family, memories: Reals) -> peers.Run:
    run, seen = peer.prepare(X, y), len(y) if peer.in_sample else len(y) - 1
    expected = jwerm.fit(X[:seen], y[:seen], family(memories)).predict(X[-1])[0]
    np.testing.assert_allclose(run(memories), expected, atol=1e-3, err_msg=f"{peer.name} disagrees")
    return run


def _peer_rate(peer: peers.Peer, X: Reals, y: Reals, family: Family, memories: Reals) -> float:
    few = memories[-CORES:]
    run = _checked(peer, X, y, family, few)
    # A slow peer gets an evenly spaced part of the grid; its time a scheme is the same.
    once = seconds(partial(run, few), 1)
    count = int(min(SECONDS_A_RUN // once * CORES, SCHEMES))
    if count <= CORES:
        return CORES * ROWS / once
    chosen = memories[np.linspace(0, SCHEMES - 1, count).astype(int)]
    return count * ROWS / seconds(partial(run, chosen), 5 if count == SCHEMES else 2)
