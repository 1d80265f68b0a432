"""Fits a second over a grid of 64 schemes. A fit is one scheme refitted at one row."""

from collections.abc import Callable

import numpy as np

import jwerm
from experiments.benchmarks import peers
from experiments.benchmarks.measure import CORES, Reals, Target, seconds, table

ROWS, SCHEMES, FEATURES = 20_000, 64, (8, 16, 32)
SECONDS_A_RUN = 4


def exponential() -> list[Target]:
    half_lives = np.geomspace(8, 4096, SCHEMES)
    rates = _compare("Exponential", jwerm.Exponential, half_lives, peers.EXPONENTIAL)
    targets = []
    for features, rate in rates.items():
        name = f"Exponential, {features} features: jwerm / "
        library = max(rate[peer.name] for peer in peers.EXPONENTIAL if peer is not peers.NUMBA)
        targets.append(Target(name + "fastest library", rate["jwerm"] / library, low=25))
        targets.append(Target(name + "numba", rate["jwerm"] / rate["numba"], low=2))
    return targets


def window() -> list[Target]:
    rates = _compare("Window", jwerm.Window, np.geomspace(64, 4096, SCHEMES).round(), peers.WINDOW)
    return [
        Target(
            f"Window, {features} features: jwerm / fastest library",
            rate["jwerm"] / max(rate[peer.name] for peer in peers.WINDOW),
            low=10 if features < 32 else 3,
        )
        for features, rate in rates.items()
    ]


def _compare(
    title: str, family: Callable[[Reals], jwerm.Weights], memories: Reals, others: list[peers.Peer]
) -> dict[int, dict[str, float]]:
    names = ["jwerm", *(peer.name for peer in others)]
    print(f"\n| {title}: features | {' | '.join(names)} |\n|--:|{'--:|' * len(names)}")
    rates = {}
    for features in FEATURES:
        X, y = table(ROWS, features)
        rate = {"jwerm": _own_rate(X, y, family(memories))}
        rate |= {peer.name: _peer_rate(peer, X, y, family, memories) for peer in others}
        print(f"| {features} | {' | '.join(f'{r / 1e6:.3g}' for r in rate.values())} |", flush=True)
        rates[features] = rate
    return rates


def _own_rate(X: Reals, y: Reals, grid: jwerm.Weights) -> float:
    jwerm.walk_forward(X, y, grid)
    return SCHEMES * ROWS / seconds(lambda: jwerm.walk_forward(X, y, grid))


def _peer_rate(
    peer: peers.Peer, X: Reals, y: Reals, family: Callable[[Reals], jwerm.Weights], memories: Reals
) -> float:
    run, few = peer.prepare(X, y), memories[-CORES:]
    seen = ROWS if peer.in_sample else ROWS - 1
    expected = jwerm.fit(X[:seen], y[:seen], family(few)).predict(X[-1])[0]
    np.testing.assert_allclose(run(few), expected, atol=1e-3, err_msg=f"{peer.name} disagrees")
    # A slow peer gets an evenly spaced part of the grid; its time a scheme is the same.
    count = int(np.clip(SECONDS_A_RUN // seconds(lambda: run(few), 1) * CORES, CORES, SCHEMES))
    chosen = memories[np.linspace(0, SCHEMES - 1, count).astype(int)]
    return count * ROWS / seconds(lambda: run(chosen), 5 if count == SCHEMES else 2)
