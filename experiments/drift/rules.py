"""jwerm's selectors beside two window rules and river, over the best scheme in hindsight."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jwerm
from experiments.drift import arw, backtests, saws
from experiments.drift.hindsight import best_plain_loss
from experiments.drift.runs import Run, read_runs
from experiments.markdown import print_ratios
from jwerm.common.arrays import Reals

# The constant of SAWS's synthetic regression, here in units of the residual variance.
SAWS_CONSTANT = 0.3
# How far, as a share, the hindsight best may lie from that of reference.json.
AGREEMENT = 0.005


def saws_forecast(X: Reals, y: Reals, delay: int) -> Reals:
    return saws.forecast(X, y, delay, constant=SAWS_CONSTANT, relative=True, shortest=_shortest(X))


def arw_forecast(X: Reals, y: Reals, delay: int) -> Reals:
    return arw.forecast(X, y, delay, shortest=_shortest(X), period=max(10, 2 * delay))


def _shortest(X: Reals) -> int:
    """Four rows a coefficient: shorter windows all but interpolate."""
    return 4 * (X.shape[1] + 1)


def _full_history(X: Reals, y: Reals, delay: int) -> Reals:
    walk = jwerm.walk_forward(X, y, jwerm.Expanding(), delay=delay, progress=False)
    return walk.predictions[:, 0]


def _methods() -> dict[str, Callable[[Run], Reals]]:
    peers = {"Full history": _full_history, "SAWS": saws_forecast, "ARW": arw_forecast}
    if find_spec("river"):
        from experiments.drift import river_peers

        peers |= {name: partial(river_peers.forecast, name) for name in river_peers.MODELS}
    else:
        print("\nriver's columns are left out: install jwerm's `bench` extra.")
    own = {name: partial(backtests.forecast, select=name) for name in backtests.SELECTORS}
    return own | {name: partial(Run.per_series, forecast=peer) for name, peer in peers.items()}


def report(folder: Path) -> None:
    methods, gaps = _methods(), {}

    def rows() -> Iterator[tuple[str, list[float]]]:
        for run in read_runs(folder):
            best = best_plain_loss(run)
            if run.reference_loss is not None:
                gaps[run.name] = abs(best / run.reference_loss - 1)
            yield run.name, [run.loss(method(run)) / best for method in methods.values()]

    print_ratios("Squared error over the best plain scheme in hindsight", methods, rows())
    if differing := [f"{name} ({gap:.2%})" for name, gap in gaps.items() if not gap <= AGREEMENT]:
        print(f"\nThe hindsight best DISAGREES with reference.json on {', '.join(differing)}.")
    elif gaps:
        worst = max(gaps.values())
        print(f"\nThe hindsight best is within {worst:.2%} of reference.json on {len(gaps)} runs.")
