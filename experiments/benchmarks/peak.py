"""Each native kernel's share of the cores' peak rate of multiply-adds.

A multiply-add is one product in one lane, with or without a sum. Only those that the method needs
are counted; divisions, tests of rank and unused lanes take time but count for nothing. The kernels'
calls are recorded from a real job and then timed alone, without the Python around them.
"""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np

import jwerm
from experiments.benchmarks.grids import HALF_LIVES, ROWS, SCHEMES, WINDOWS, instruction_sets, using
from experiments.benchmarks.measure import CORES, Target, seconds, table
from jwerm.backends import library
from jwerm.backends.native import Call, Native

ROUNDS = 1_000_000
DEFAULT_SCHEMES = 90
# For each expert, a mixer needs 7: its regret, the confidence in that, its square, two fading sums,
# a weight and a weighted forecast. The expert's own error and confidence need 6.
TO_MIX = (DEFAULT_SCHEMES + 1) * (4 * 7 + 6)


def to_rotate(features: int) -> int:
    """Two for each cell of the factor. A window is credited with no more, whatever it does."""
    return (features + 1) * (features + 2)


def to_solve(features: int) -> int:
    """Three for each moment (decay, update, penalty), then the LDL, then the forecast."""
    columns = features + 1
    decomposing = sum((j + 1) * (columns - j) for j in range(features))
    return 3 * columns * (columns + 1) // 2 + decomposing + features * columns // 2


def shares() -> list[Target]:
    for level in instruction_sets():
        with using(level):
            _print_shares(level)
    return []


def _print_shares(level: str) -> None:
    peaks = {cores: _peak(cores) for cores in (1, CORES)}
    print(f"\nPeak of {level}: {peaks[1] / 1e9:.3g} billion multiply-adds a second on one core.")
    print("\n| Kernel | Features | Multiply-adds | Million a second | Share of peak |")
    print("|---|--:|--:|--:|--:|")

    def report(name: str, features: int | str, needed: int, rate: float, cores: int) -> None:
        share = needed * rate / peaks[cores]
        print(f"| {name} | {features} | {needed} | {rate / 1e6:.3g} | {share:.0%} |", flush=True)

    for grid in jwerm.Exponential(HALF_LIVES), jwerm.Window(WINDOWS):
        for features in 4, 8, 16, 32, 64:
            took = _alone("sweep", partial(jwerm.walk_forward, *table(ROWS, features), grid))
            name = f"{type(grid).__name__} fits"
            report(name, features, to_rotate(features), SCHEMES * ROWS / took, CORES)
    for features, rows in (8, ROWS), (30, 4096), (96, 512):  # Wider ones keep their factors.
        took = _alone("sweep", partial(jwerm.backtest, *table(rows, features)))
        report("Penalised fits", features, to_solve(features), DEFAULT_SCHEMES * rows / took, CORES)
    one_mixer = jwerm.Exponential(np.geomspace(8, 4096, DEFAULT_SCHEMES))
    took = _alone("mix", partial(jwerm.backtest, *table(ROWS, 8), one_mixer))
    report("Mixed rows, one core", "any", TO_MIX, ROWS / took, 1)


def _peak(cores: int) -> float:
    kernels = library.load("cpu")
    if isinstance(kernels, str):
        raise SystemExit(kernels)
    if not hasattr(kernels, "jwerm_peak"):
        raise SystemExit("A wheel has no kernel to measure the peak with; use ./run bench.")
    kernels.jwerm_peak.restype = ctypes.c_double
    run = partial(kernels.jwerm_peak, library.level().encode())
    with ThreadPoolExecutor(cores) as pool:

        def on_all() -> float:
            return sum(pool.map(run, [ctypes.c_int64(ROUNDS)] * cores))

        return on_all() / seconds(on_all)


def _alone(kernel: str, job: Callable[[], object]) -> float:
    """The seconds that one kernel's calls in a job take."""
    calls, launch = [], Native.launch

    def record(
        engine: Native, call: Call, arguments: Sequence[np.ndarray], platform: str
    ) -> object:
        if call.kernel == kernel:
            calls.append(partial(launch, engine, call, [np.array(a) for a in arguments], platform))
        return launch(engine, call, arguments, platform)

    def replay() -> None:
        for call in calls:
            call()

    with patch.object(Native, "launch", record):
        job()
    return seconds(replay, 3)
