"""A logistic walk-forward, against refitting scikit-learn at the same cadence."""

import time
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

import jwerm
from experiments.benchmarks.measure import CORES, Reals, Target, seconds, table

FEATURES, HALF_LIVES = 8, np.geomspace(64, 4096, 32)
JOBS = (1_000, 10), (5_000, 100), (20_000, 500)  # Rows, and rows from one refit to the next.
SOLVERS = "lbfgs", "newton-cholesky"


def logistic() -> list[Target]:
    """Both peers leave out the same negligible rows as jwerm, and use their faster solver.

    One is a loop of fresh fits. The other is warm-started, and has a process for each core.
    """
    print("\n| Logistic: rows | Refit every | jwerm, s | A loop, s | Warm and parallel, s |")
    print("|--:|--:|--:|--:|--:|")
    targets, grid = [], jwerm.Exponential(HALF_LIVES)
    for rows, every in JOBS:
        X, y = table(rows, FEATURES)
        y = 1.0 * (y + 3 * np.random.default_rng(1).logistic(size=rows) > 0)
        own = partial(jwerm.walk_forward, X, y, grid, loss="logistic", refit_every=every)
        peer = partial(_peer, X, y, every, own().predictions)
        loop, tuned = (min(peer(solver, warm) for solver in SOLVERS) for warm in (False, True))
        mine = seconds(own, 3)
        print(f"| {rows:,} | {every} | {mine:.3f} | {loop:.2f} | {tuned:.2f} |", flush=True)
        for name, theirs in ("a scikit-learn loop", loop), ("warm, parallel scikit-learn", tuned):
            name = f"Logistic, {rows:,} rows: {name} / jwerm, time"
            targets.append(Target(name, theirs / mine, low=20))
    return targets


def _peer(X: Reals, y: Reals, every: int, expected: Reals, solver: str, warm: bool) -> float:
    refit = delayed(partial(_refitted, solver=solver, every=every, warm=warm))
    with Parallel(CORES if warm else 1) as parallel:
        parallel(refit(X[:200], y[:200], half_life) for half_life in HALF_LIVES)
        start = time.perf_counter()
        found = parallel(refit(X, y, half_life) for half_life in HALF_LIVES)
        taken = time.perf_counter() - start
    # Its default tolerance is far looser than jwerm's.
    np.testing.assert_allclose(np.transpose(found)[100:], expected[100:], atol=0.02)
    return taken


def _refitted(X: Reals, y: Reals, half_life: float, solver: str, every: int, warm: bool) -> Reals:
    """From row 100 on, where the rows are no longer separable."""
    model = LogisticRegression(C=np.inf, solver=solver, warm_start=warm)
    predictions = np.full(len(y), np.nan)
    for origin in range(max(every, 100), len(y), every):
        first = max(origin - int(30 * half_life), 0)
        weights = 0.5 ** (np.arange(origin - first)[::-1] / half_life)
        model.fit(X[first:origin], y[first:origin], sample_weight=weights)
        predictions[origin : origin + every] = model.predict_proba(X[origin : origin + every])[:, 1]
    return predictions
