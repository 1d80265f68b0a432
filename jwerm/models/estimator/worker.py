"""One fit of the user's estimator. Worker processes import this, so it must not import JAX."""

import sys
import threading
import time
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
_TILE = 32  # Rounding in BLAS can depend on the last few rows of a batch.
PROCESS_SETTINGS = threading.RLock()
"""Held while a call changes the warning filters, the threads of BLAS or NumPy's global generator.

Those belong to the whole process, so calls that overlapped would restore each other's changes.
"""


class Outcome(NamedTuple):
    model: Any  # A number where the rows have one class, and None where there is no fit.
    converged: bool = True
    error: str | None = None
    warned: tuple[tuple[str, type[Warning]], ...] = ()
    seconds: float = 0


@dataclass(frozen=True)
class Job:
    """How an estimator is called. One thread each makes a fit the same wherever it is made."""

    estimator: Any
    keyword: str  # By which its `fit` takes the weights.
    classifies: bool
    counts: bool  # Under the Poisson loss, rows that are all zero are of one class too.
    penalises_rows: bool  # Its penalty applies once a row, so the weights must average 1.
    seed: int
    names: tuple[str, ...] | None  # If it is given a data frame.

    def fit(self, features: Reals, targets: Reals, weights: Reals) -> Outcome:
        from sklearn import clone, config_context
        from sklearn.exceptions import ConvergenceWarning

        if not weights.sum() > 0:
            return Outcome(None)
        if (self.classifies and targets.all()) or (
            (self.classifies or self.counts) and not targets.any()
        ):
            rows = weights.sum() / weights.max()
            return Outcome(float((rows * targets[0] + 0.5) / (rows + 1)))
        if self.penalises_rows:
            weights = weights / weights.mean()
        start, model = time.perf_counter(), clone(self.estimator, safe=False)
        with (
            PROCESS_SETTINGS,
            warnings.catch_warnings(record=True, action="always") as caught,
            config_context(enable_metadata_routing=False),
            _pools().limit(limits=1),
            _seeded(self.seed),
        ):
            try:
                targets = targets.astype(np.int64) if self.classifies else targets
                model.fit(self._table(features), targets, **{self.keyword: weights})
                self._predicted(model, features[-1:])
            except Exception as error:
                return Outcome(None, error=f"{type(error).__name__}: {error}")
        others = [w for w in caught if not issubclass(w.category, ConvergenceWarning)]
        warned = tuple({(str(w.message), w.category): 0 for w in others})
        return Outcome(model, len(others) == len(caught), None, warned, time.perf_counter() - start)

    def predict(self, model: Any, features: Reals) -> tuple[Reals, str | None]:
        """A row that the model refuses gets NaN, and spoils no other. Also gives the error."""
        count = len(features)
        if model is None or isinstance(model, float) or not count:
            return np.full(count, np.nan if model is None or not count else model), None
        try:
            return self._predicted(model, features), None
        except Exception as error:
            if count == 1:
                return np.array([np.nan]), f"{type(error).__name__}: {error}"
        (early, first), (late, second) = (
            self.predict(model, half) for half in np.array_split(features, 2)
        )
        return np.append(early, late), first or second

    def _predicted(self, model: Any, features: Reals) -> Reals:
        count = len(features)
        table = self._table(np.pad(features, ((0, -count % _TILE), (0, 0)), mode="edge"))
        with PROCESS_SETTINGS, _pools().limit(limits=1):
            if self.classifies and hasattr(model, "predict_proba"):
                found = np.asarray(model.predict_proba(table), float)[:, 1]
            else:
                found = np.asarray(model.predict(table), float).reshape(len(table))
        return np.where(np.isfinite(found), found, np.nan)[:count]

    def _table(self, features: Reals) -> Any:
        if self.names is None:
            return features
        import pandas

        return pandas.DataFrame(features, columns=pandas.Index(self.names))


@contextmanager
def _seeded(seed: int) -> Generator[None]:
    """For whatever has no ``random_state`` that can be set, such as a splitter."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def _pools() -> Any:
    return _pools_of(len(sys.modules))


@cache
def _pools_of(modules: int) -> Any:
    """Finding them takes milliseconds, and only an import can bring another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
