"""A logistic walk-forward, against refitting scikit-learn at the same cadence."""

import time
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

import jwerm
from experiments.benchmarks.measure import CORES, Reals, Target, seconds, table

FEATURES, HALF_LIVES = 8, np.geomspace(64, 4096, 32)
JOBS = (5_000, 100), (20_000, 500), (1_000, 10)  # Rows, and rows from one refit to the next.
SOLVERS = "lbfgs", "newton-cholesky"


def logistic() -> list[Target]:
    """The peer is warm-started, drops the same negligible rows, and has a process for each core."""
    print(f"\n| Logistic: rows | Refit every | jwerm, s | {', s | '.join(SOLVERS)}, s |")
    print("|--:|--:|--:|--:|--:|")
    targets, grid = [], jwerm.Exponential(HALF_LIVES)
    with Parallel(CORES) as parallel:
        for rows, every in JOBS:
            X, y = table(rows, FEATURES)
            y = 1.0 * (y + 3 * np.random.default_rng(1).logistic(size=rows) > 0)
            own = partial(jwerm.walk_forward, X, y, grid, loss="logistic", refit_every=every)
            expected, theirs = own().predictions[100:], []
            for solver in SOLVERS:
                peer = delayed(partial(_refitted, solver=solver, every=every))
                parallel(peer(X[:200], y[:200], h) for h in HALF_LIVES)
                start = time.perf_counter()
                found = parallel(peer(X, y, half_life) for half_life in HALF_LIVES)
                theirs.append(time.perf_counter() - start)
                # Its default tolerance is far looser than jwerm's.
                np.testing.assert_allclose(np.transpose(found)[100:], expected, atol=0.02)
            mine = seconds(own, 3)
            cells = " | ".join(f"{value:.3g}" for value in (mine, *theirs))
            print(f"| {rows:,} | {every} | {cells} |", flush=True)
            name = f"Logistic, {rows:,} rows: scikit-learn / jwerm, time"
            targets.append(Target(name, min(theirs) / mine, low=20))
    return targets


def _refitted(X: Reals, y: Reals, half_life: float, solver: str, every: int) -> Reals:
    """From row 100 on, where the rows are no longer separable."""
    model = LogisticRegression(C=np.inf, solver=solver, warm_start=True)
    predictions = np.full(len(y), np.nan)
    for origin in range(max(every, 100), len(y), every):
        first = max(origin - int(30 * half_life), 0)
        weights = 0.5 ** (np.arange(origin - first)[::-1] / half_life)
        model.fit(X[first:origin], y[first:origin], sample_weight=weights)
        predictions[origin : origin + every] = model.predict_proba(X[origin : origin + every])[:, 1]
    return predictions
