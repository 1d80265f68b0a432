"""One fit of the user's estimator. Worker processes import this, so it must not import JAX."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    import pandas
    from threadpoolctl import ThreadpoolController

_TILE = 32
"""Rows are predicted in multiples of this, for rounding in BLAS can differ in a remainder."""
PROCESS_SETTINGS = threading.RLock()
"""Held while a call changes the warning filters, the threads of BLAS or NumPy's global generator.

Those belong to the whole process, so calls that overlapped would restore each other's changes.
"""


class EstimatorLike(Protocol):
    """A regressor or a classifier by scikit-learn's conventions."""

    @property
    def fit(self) -> Callable[..., object]: ...

    @property
    def predict(self) -> Callable[..., object]: ...


class EstimatorFit(NamedTuple):
    """What came of one fit.

    Attributes:
        model: The fitted copy. It is a constant if the rows had one class, and None with no fit.
        converged: Whether it gave no warning to the contrary.
        error: What it raised, if anything.
        warned: The message and the category of each of its other warnings.
        seconds: How long it took.
    """

    model: EstimatorLike | float | None
    converged: bool = True
    error: str | None = None
    warned: tuple[tuple[str, type[Warning]], ...] = ()
    seconds: float = 0


@dataclass(frozen=True)
class EstimatorJob:
    """How an estimator is called. It gets one thread, so a fit is the same wherever it is made.

    Attributes:
        estimator: What is copied for each fit.
        keyword: The argument by which its ``fit`` takes the weights.
        classifies: Whether the targets are classes.
        predicts_counts: Whether they are counts, which cannot be fitted if all are zero.
        penalises_rows: Whether its penalty applies once a row, so that the weights must average 1.
        seed: The seed of NumPy's global generator during a fit.
        names: The features' names, if it is to be given a data frame.
    """

    estimator: EstimatorLike
    keyword: str
    classifies: bool
    predicts_counts: bool
    penalises_rows: bool
    seed: int
    names: tuple[str, ...] | None

    def fit(
        self,
        features: Float[np.ndarray, "rows features"],
        targets: Float[np.ndarray, " rows"],
        weights: Float[np.ndarray, " rows"],
    ) -> EstimatorFit:
        """Fit a copy of the estimator. What it raises or warns of is returned, not passed on."""
        from sklearn import clone, config_context
        from sklearn.exceptions import ConvergenceWarning

        if not weights.sum() > 0:
            return EstimatorFit(None)
        if self._has_one_class(targets):  # Half a row of each class keeps the loss finite.
            rows = weights.sum() / weights.max()
            return EstimatorFit(float((rows * targets[0] + 0.5) / (rows + 1)))
        if self.penalises_rows:
            weights = weights / weights.mean()
        start = time.perf_counter()
        model = clone(self.estimator, safe=False)
        with (
            PROCESS_SETTINGS,
            warnings.catch_warnings(record=True, action="always") as caught,
            config_context(enable_metadata_routing=False),
            _thread_pools().limit(limits=1),
            _seeded(self.seed),
        ):
            try:
                targets = targets.astype(np.int64) if self.classifies else targets
                model.fit(self.table(features), targets, **{self.keyword: weights})
                self._predicted(model, features[-1:])
            except Exception as error:
                return EstimatorFit(None, error=f"{type(error).__name__}: {error}")
        others = [each for each in caught if not issubclass(each.category, ConvergenceWarning)]
        return EstimatorFit(
            model,
            converged=len(others) == len(caught),
            warned=tuple(dict.fromkeys((str(each.message), each.category) for each in others)),
            seconds=time.perf_counter() - start,
        )

    def predict(
        self, model: EstimatorLike | float | None, features: Float[np.ndarray, "rows features"]
    ) -> tuple[Float[np.ndarray, " rows"], str | None]:
        """Give the predictions and the first error, if any. A row that is refused gets NaN."""
        if model is None or isinstance(model, float | int):
            return np.full(len(features), np.nan if model is None else model), None
        return _sparing_others(partial(self._predicted, model), features, ())

    def chances(
        self, model: EstimatorLike, features: Float[np.ndarray, "rows features"], classes: int
    ) -> tuple[Float[np.ndarray, "rows classes"], str | None]:
        """Give a classifier's probability of each class, and the first error, as `predict` does."""
        return _sparing_others(partial(self._chances, model), features, (classes,))

    def _has_one_class(self, targets: Float[np.ndarray, " rows"]) -> bool:
        if self.classifies:
            return bool(targets.all() or not targets.any())
        return self.predicts_counts and not targets.any()

    def _predicted(
        self, model: EstimatorLike, features: Float[np.ndarray, "rows features"]
    ) -> Float[np.ndarray, " rows"]:
        count = len(features)
        table = self.table(np.pad(features, ((0, -count % _TILE), (0, 0)), mode="edge"))
        probabilities = getattr(model, "predict_proba", None) if self.classifies else None
        with PROCESS_SETTINGS, _thread_pools().limit(limits=1):
            if probabilities is not None:
                values = np.asarray(probabilities(table), float)[:, 1]
            else:
                values = np.asarray(model.predict(table), float).reshape(len(table))
        return np.where(np.isfinite(values), values, np.nan)[:count]

    def _chances(
        self, model: EstimatorLike, features: Float[np.ndarray, "rows features"]
    ) -> Float[np.ndarray, "rows classes"]:
        table = self.table(np.pad(features, ((0, -len(features) % _TILE), (0, 0)), mode="edge"))
        with PROCESS_SETTINGS, _thread_pools().limit(limits=1):
            return np.asarray(getattr(model, "predict_proba")(table), float)[: len(features)]  # noqa: B009

    def table(
        self, features: Float[np.ndarray, "rows features"]
    ) -> "np.ndarray | pandas.DataFrame":
        """Give features in the form in which the estimator takes them."""
        if self.names is None:
            return features
        import pandas

        return pandas.DataFrame(features, columns=pandas.Index(self.names))


def _sparing_others(
    predict: Callable[[np.ndarray], np.ndarray],
    features: Float[np.ndarray, "rows features"],
    outputs: tuple[int, ...],
) -> tuple[Float[np.ndarray, "rows *outputs"], str | None]:
    """Find by bisection each row that a model refuses, so that it gets NaN and spoils no other."""
    if not (count := len(features)):
        return np.empty((0, *outputs)), None
    try:
        return predict(features).reshape(count, *outputs), None
    except Exception as error:
        if count == 1:
            return np.full((1, *outputs), np.nan), f"{type(error).__name__}: {error}"
    (early, early_error), (late, late_error) = (
        _sparing_others(predict, half, outputs) for half in np.array_split(features, 2)
    )
    return np.concatenate([early, late]), early_error or late_error


@contextmanager
def _seeded(seed: int) -> Generator[None]:
    """Seed whatever has no ``random_state`` that can be set, such as a splitter."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def _thread_pools() -> "ThreadpoolController":
    """Find the libraries' pools. That takes milliseconds, and only an import can bring another."""
    return _thread_pools_after(imports=len(sys.modules))


@cache
def _thread_pools_after(imports: int) -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
