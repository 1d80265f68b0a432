"""Refits the user's estimator as rows arrive, in parallel."""

import warnings
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from jwerm.common import progress
from jwerm.common.arrays import Reals, is_complete
from jwerm.models.age_weights import AgeWeights, refuse_signed, signed_error
from jwerm.models.estimator.worker import Job, Outcome
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.numerics.problems import SLOWER, FitStatus, Predictions
from jwerm.weights import Weights

_ALONE, _SLOW = 2.0, 0.005
"""Workers are slow to start, and wait for so many seconds of fits that each take so long."""
_UNSIGNED = (
    "which few estimators can take; leave it out, or if this one can, give "
    "model=jwerm.Estimator(estimator, signed=True)."
)

_Fits = list[Outcome]  # One for each scheme.


class _Shelf(NamedTuple):
    """One series' latest fits: at the run's own cadence, and then at each slower one."""

    fits: tuple[_Fits | None, ...] = (None,) * (1 + SLOWER)
    period: int = 0

    def moved(self, newest: _Fits | None, period: int) -> "_Shelf":
        due = [k == 0 or period >> k != self.period >> k for k in range(len(self.fits))]
        return _Shelf(
            tuple(newest if d else f for d, f in zip(due, self.fits, strict=True)), period
        )


class EstimatorLearner(Learner):
    """The state holds the origin of each series' fits, and caches those.

    A cadence that is k times slower would have made some of the same fits, so its predictions
    cost no more of them.
    """

    def __init__(
        self, job: Job, weights: Weights, setup: Setup, *, signed: bool, jobs: int | None
    ) -> None:
        if not signed:
            refuse_signed(weights, _UNSIGNED)
        self._job, self._signed, self._jobs = job, signed, jobs
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)
        self.features = self.width = setup.features
        self.schemes = len(weights)
        self._spent, self._warned = 0.0, set()

    def init(self, groups: int) -> LearnerState:
        return self.empty(groups, np.zeros(groups, np.int64), np.full(groups, None))

    def restored(self, state: LearnerState) -> LearnerState:
        fitted, shelves = state.summaries
        if ((fitted > 0) & ((fitted <= state.first) | (fitted > state.used))).any():
            raise ValueError("its counts of rows do not agree")
        queries = Queries.blank(fitted, self.features)
        unfitted = state._replace(summaries=(0 * fitted, shelves))
        return self.step(unfitted, Batch(None, queries, state.used))[0]

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return self.restored(state.with_zeros(added))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries, end = state.receiving(batch), batch.queries, batch.fitted
        fitted, shelves = (part.copy() for part in state.summaries)
        origins, count = list(queries.origins()), len(queries.known)
        due = {(series, known): 0 for series, known, _ in origins if known != fitted[series]}
        outcomes = self._fits(state, list(due))
        said = np.full((self.schemes, count, 1 + SLOWER * (queries.periods is not None)), np.nan)
        trouble = np.zeros((self.schemes, count), np.int8)
        # Each fit predicts once, when no cadence has any further use for it in this block.
        uses: dict[int, tuple[_Fits, list[tuple[slice, int]]]] = {}
        for series, known, at in origins:
            shelf = shelves[series] or _Shelf()
            newest = shelf.fits[0]
            if known != fitted[series]:
                newest, fitted[series] = self._taken(outcomes, known, at, count), known
            period = 0 if queries.periods is None else int(queries.periods[at.start])
            shelves[series] = shelf = shelf.moved(newest, period)
            for cadence, fits in enumerate(shelf.fits[: said.shape[2]]):
                if fits is not None:
                    uses.setdefault(id(fits), (fits, []))[1].append((at, cadence))
            for key in uses.keys() - set(map(id, shelf.fits)):
                self._predict(*uses.pop(key), queries.features, said, trouble)
        for fits, runs in uses.values():
            self._predict(fits, runs, queries.features, said, trouble)
        next(outcomes, None)  # Lets the workers go.
        shelves[np.broadcast_to(batch.finished, shelves.shape)] = None
        # A load refits from the rows of the latest fit, which may be behind `end` in a panel.
        dropped = self._age_weights.outlived(state, fitted)
        stale = said[..., 1:] if "stale" in want else None
        predictions = Predictions(said[..., :1], trouble < 0, status=trouble, stale=stale)
        state = state._replace(summaries=(fitted, shelves), used=end)
        return state.without_oldest(dropped, batch.finished), predictions

    def _predict(
        self,
        fits: _Fits,
        runs: list[tuple[slice, int]],
        features: Reals,
        said: Reals,
        trouble: np.ndarray,
    ) -> None:
        rows = np.arange(runs[0][0].start, runs[-1][0].stop)
        rows = rows[is_complete(features[rows])]
        found = np.full(len(features), np.nan)
        for scheme, fit in enumerate(fits):
            found[rows], error = self._job.predict(fit.model, features[rows])
            kinds = np.full(len(features), _trouble(fit), np.int8)
            if error:
                self.failure = f"In predicting, the estimator raised {error:.400}"
                kinds[rows[np.isnan(found[rows])]] = FitStatus.FAILED
            for at, cadence in runs:
                said[scheme, at, cadence] = found[at]
                if not cadence:
                    trouble[scheme, at] = kinds[at]

    def _taken(self, outcomes: Iterator[Outcome], known: int, at: slice, queries: int) -> _Fits:
        fits = []
        for scheme in range(self.schemes):
            fits.append(fit := next(outcomes))
            progress.report(np.interp(scheme + 1, [0, self.schemes], [at.start, at.stop]) / queries)
            if fit.error:
                self.failure = f"After {known:,} rows, the estimator raised {fit.error:.400}"
            for message, category in set(fit.warned) - self._warned:
                self._warned.add((message, category))
                warnings.warn(message, category, stacklevel=2)
        return fits

    def _fits(self, state: LearnerState, due: list[tuple[int, int]]) -> Iterator[Outcome]:
        """In order of origin, and then of scheme."""
        from joblib import Parallel, delayed

        def tasks(series: int, known: int) -> Iterator[tuple[Reals, Reals, Reals]]:
            training_set = self._age_weights.training_set(state.rows_of(series, known), known)
            if not self._signed and (training_set.weights < 0).any():
                raise signed_error(f"{self._age_weights.weights!r:.60}", _UNSIGNED)
            for weights in training_set.sample_weights:
                rows = np.flatnonzero(weights)
                yield training_set.features[rows], training_set.targets[rows], weights[rows]

        waiting, left = chain.from_iterable(tasks(*o) for o in due), len(due) * self.schemes
        while left and (left == 1 or self._jobs in (None, 1)):
            fit, left = self._job.fit(*next(waiting)), left - 1
            self._spent += fit.seconds * (fit.seconds > _SLOW)
            if self._jobs is None and self._spent >= _ALONE:
                self._jobs = -1 if _can_travel((self._job, fit)) else 1
            yield fit
        if left:
            parallel = Parallel(self._jobs, _backend(), return_as="generator", max_nbytes=None)
            yield from parallel(delayed(self._job.fit)(*task) for task in waiting)


def _backend() -> str | None:
    """Name the backend to use in place of joblib's active one, or None if that will serve."""
    from joblib.parallel import MultiprocessingBackend, ThreadingBackend, get_active_backend

    active, _ = get_active_backend()
    if isinstance(active, ThreadingBackend):  # The fits of one process take turns anyway.
        return "sequential"
    if isinstance(active, MultiprocessingBackend):  # It forks, and holds all results to the end.
        return "loky"
    return None


def _can_travel(value: object) -> bool:
    import cloudpickle

    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _trouble(fit: Outcome) -> FitStatus:
    if fit.error or isinstance(fit.model, float):
        return FitStatus.FAILED if fit.error else FitStatus.SEPARABLE
    return FitStatus.NONE if fit.converged else FitStatus.UNCONVERGED
