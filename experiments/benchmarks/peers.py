"""Other ways to refit a regression at every row, each set up to run at its best on all cores.

A peer takes the data and returns a function. That function fits the given half-lives or windows at
every row, and returns each one's prediction for the last row.
"""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from typing import NamedTuple

import numba
import numpy as np
import polars as pl
import polars_ds
import polars_ols

from experiments.benchmarks.measure import CORES, Reals

Run = Callable[[Reals], Reals]


class Peer(NamedTuple):
    name: str
    prepare: Callable[[Reals, Reals], Run]
    in_sample: bool  # Its prediction for a row has seen that row. Shifting would only slow it.


def _with_polars(expression: Callable[[list[str], float], pl.Expr], X: Reals, y: Reals) -> Run:
    """Polars runs the expressions of one ``select`` in parallel."""
    names = [f"x{j}" for j in range(X.shape[1])]
    frame = pl.DataFrame(dict(zip(names, X.T, strict=True), y=y))

    def run(memories: Reals) -> Reals:
        columns = (
            expression(names, float(memory)).alias(str(i)) for i, memory in enumerate(memories)
        )
        return np.array(frame.select(columns).row(-1))

    return run


def _ols_exponential(names: list[str], half_life: float) -> pl.Expr:
    settings = polars_ols.RLSKwargs(half_life=half_life, initial_state_covariance=1e6)
    return polars_ols.compute_recursive_least_squares(
        "y", *names, add_intercept=True, rls_kwargs=settings
    )


def _ols_window(names: list[str], size: float) -> pl.Expr:
    settings = polars_ols.RollingKwargs(window_size=int(size), use_woodbury=False)  # The faster.
    return polars_ols.compute_rolling_least_squares(
        "y", *names, add_intercept=True, rolling_kwargs=settings
    )


def ols_over(
    frame: pl.DataFrame, names: list[str], size: int, woodbury: bool, mode: str = "predictions"
) -> pl.DataFrame:
    settings = polars_ols.RollingKwargs(window_size=size, use_woodbury=woodbury)
    fits = polars_ols.compute_rolling_least_squares(
        "y", *names, add_intercept=True, mode=mode, rolling_kwargs=settings
    )
    return frame.select(fits.over("series").alias("y"))


def _ds_window(names: list[str], size: float) -> pl.Expr:
    fits = polars_ds.rolling_lin_reg(*names, target="y", window_size=int(size), add_bias=True)
    return fits.struct.field("pred")


def _in_processes(one: Callable[[Reals, Reals, float], float], X: Reals, y: Reals) -> Run:
    return lambda memories: np.array(list(_pool().map(partial(one, X, y), memories)))


@cache
def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(CORES, mp_context=get_context("spawn"))


def _statsmodels_window(X: Reals, y: Reals, size: float) -> float:
    from statsmodels.regression.rolling import RollingOLS
    from threadpoolctl import threadpool_limits

    design = np.column_stack([np.ones(len(X)), X])
    with threadpool_limits(1):  # The cores are already busy with other windows.
        return RollingOLS(y, design, window=int(size)).fit(params_only=True).params[-1] @ design[-1]


def _river_exponential(X: Reals, y: Reals, half_life: float) -> float:
    from river.linear_model import BayesianLinearRegression
    from threadpoolctl import threadpool_limits

    model = BayesianLinearRegression(alpha=1e-6, smoothing=0.5 ** (1 / half_life))
    prediction = np.nan
    with threadpool_limits(1):
        for row, target in zip(X.tolist(), y.tolist(), strict=True):
            features = dict(enumerate([1.0, *row]))
            prediction = model.predict_one(features)
            model.learn_one(features, target)
    return prediction


@numba.njit(parallel=True, fastmath=True)
def _recursive_least_squares(design: Reals, y: Reals, decays: Reals) -> Reals:
    rows, width = design.shape
    predictions = np.empty((len(decays), rows))
    for scheme in numba.prange(len(decays)):
        decay, P, b, Px = decays[scheme], 1e6 * np.eye(width), np.zeros(width), np.empty(width)
        for t in range(rows):
            x, prediction, spread = design[t], 0.0, decay
            for i in range(width):
                total = 0.0
                for j in range(width):
                    total += P[i, j] * x[j]
                Px[i] = total
                spread += total * x[i]
                prediction += b[i] * x[i]
            predictions[scheme, t] = prediction
            step, scale, growth = (y[t] - prediction) / spread, 1 / np.sqrt(spread), 1 / decay
            for i in range(width):
                b[i] += step * Px[i]
                Px[i] *= scale  # Scaling both factors keeps P symmetric, without which it diverges.
            for i in range(width):
                for j in range(width):
                    P[i, j] = (P[i, j] - Px[i] * Px[j]) * growth
    return predictions


def _numba_exponential(X: Reals, y: Reals) -> Run:
    design = np.column_stack([np.ones(len(X)), X])
    return lambda half_lives: _recursive_least_squares(design, y, 0.5 ** (1 / half_lives))[:, -1]


POLARS_OLS = Peer("polars-ols", partial(_with_polars, _ols_exponential), True)
NUMBA = Peer("numba", _numba_exponential, False)
EXPONENTIAL = [POLARS_OLS, Peer("river", partial(_in_processes, _river_exponential), False), NUMBA]
WINDOW = [
    Peer("polars-ols", partial(_with_polars, _ols_window), True),
    Peer("polars-ds", partial(_with_polars, _ds_window), True),
    Peer("statsmodels", partial(_in_processes, _statsmodels_window), True),
]
