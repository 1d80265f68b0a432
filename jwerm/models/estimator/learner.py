"""Refits the user's estimator as rows arrive, in parallel."""

import warnings
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jwerm.common import progress
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.models.age_weights import AgeWeights, refuse_signed, signed_error
from jwerm.models.estimator.worker import EstimatorFit, EstimatorJob
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.numerics.problems import SLOWER, FitStatus, Predictions
from jwerm.weights import Weights

_SLOW_FIT_SECONDS = 0.005
"""A fit that takes less is not worth sending to a worker."""
_SERIAL_SECONDS = 2.0
"""Workers are slow to start, so none is started before slow fits have taken this long in all."""
_UNSIGNED = (
    "which few estimators can take; leave it out, or if this one can, give "
    "model=jwerm.Estimator(estimator, signed=True)."
)

_SchemeFits = list[EstimatorFit]
"""Each scheme's fit at one origin."""


class _EstimatorSummaries(NamedTuple):
    """Names the state's summaries, which are saved by position and so stay a plain tuple there.

    Attributes:
        origins: How many rows each group had at its latest fit.
        latest: A cache of each group's `_LatestFits`, or None.
    """

    origins: Int[np.ndarray, " groups"]
    latest: Shaped[np.ndarray, " groups"]


class _LatestFits(NamedTuple):
    """One group's latest fits.

    Attributes:
        by_cadence: Those of the run's own cadence, and then of each that is twice as slow.
        period: The period of the run's own cadence in which they were last used.
    """

    by_cadence: tuple[_SchemeFits | None, ...] = (None,) * (1 + SLOWER)
    period: int = 0

    @property
    def newest(self) -> _SchemeFits | None:
        return self.by_cadence[0]

    def updated(self, newest: _SchemeFits | None, period: int) -> "_LatestFits":
        """Give the newest fits to the run's own cadence, and to each slower one that is due."""
        slower = (
            newest if period >> k != self.period >> k else self.by_cadence[k]
            for k in range(1, 1 + SLOWER)
        )
        return _LatestFits((newest, *slower), period)


class _PendingQueries(NamedTuple):
    """Some fits, and each run of queries that they are to answer with the cadence that asks."""

    fits: _SchemeFits
    runs: list[tuple[slice, int]]


class EstimatorLearner(Learner):
    """Fits a copy of the estimator for each scheme at each origin.

    A cadence that is k times slower would have made some of the same fits, so its predictions
    cost no more of them.
    """

    def __init__(
        self,
        job: EstimatorJob,
        weights: Weights,
        setup: Setup,
        *,
        signed: bool,
        jobs: int | None,
        linear: bool,
    ) -> None:
        if not signed:
            refuse_signed(weights, _UNSIGNED)
        self.features = self.width = setup.features
        self.schemes = len(weights)
        self._job = job
        self._signed = signed
        self._is_linear = linear
        self._workers = jobs
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)
        self._slow_seconds = 0.0
        self._warned: set[tuple[str, type[Warning]]] = set()

    def init(self, groups: int) -> LearnerState:
        summaries = _EstimatorSummaries(np.zeros(groups, np.int64), np.full(groups, None))
        return self.empty(groups, *summaries)

    def restored(self, state: LearnerState) -> LearnerState:
        """Make each group's latest fits again."""
        summaries = _EstimatorSummaries._make(state.summaries)
        origins = summaries.origins
        if ((origins > 0) & ((origins <= state.first) | (origins > state.used))).any():
            raise ValueError("its counts of rows do not agree")
        unfitted = summaries._replace(origins=np.zeros_like(origins))
        batch = Batch(None, Queries.blank(origins, self.features), state.used)
        state, _ = self.step(state._replace(summaries=tuple(unfitted)), batch)
        return state

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return self.restored(state.with_zeros(added))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        summaries = _EstimatorSummaries._make(summary.copy() for summary in state.summaries)
        count = len(queries.known)
        cadences = 1 if queries.periods is None else 1 + SLOWER
        values = np.full((self.schemes, count, cadences), np.nan)
        status = np.zeros((self.schemes, count), np.int8)
        has_paths = self._is_linear and ("coefficients" in want or queries.marked is not None)
        paths = np.full((self.schemes, count, 1 + self.features), np.nan) if has_paths else None
        for pending in self._fitted(state, summaries, queries, cadences):
            if paths is not None:
                self._enter_coefficients(pending, paths)
            self._predict(pending, queries.features, values, status)
        summaries.latest[np.broadcast_to(batch.finished, summaries.latest.shape)] = None
        predictions = Predictions(
            values[..., :1],
            shrunk=np.zeros(status.shape, bool),
            status=status,
            stale=values[..., 1:] if "stale" in want else None,
            coefficients=paths,
            marked=None if paths is None or queries.marked is None else paths[:, queries.marked],
        )
        # Loading a file makes the latest fits again, and in a panel those may lag `batch.fitted`.
        outlived = self._age_weights.outlived(state, summaries.origins)
        state = state._replace(summaries=tuple(summaries), used=batch.fitted)
        return state.without_oldest(outlived, batch.finished), predictions

    def answer(
        self, state: LearnerState, queries: Queries, schemes: Integers, want: Collection[str] = ()
    ) -> Predictions:
        latest = _EstimatorSummaries._make(state.summaries).latest
        predictions = Predictions.unfitted(len(schemes), len(queries.known), ["status"])
        for group, _, at in queries.origins():
            if latest[group] is not None and (fits := latest[group].newest):
                pending = _PendingQueries([fits[scheme] for scheme in schemes], [(at, 0)])
                status = np.asarray(predictions.status)
                self._predict(pending, queries.features, predictions.values, status)
        return predictions

    def estimators(self, state: LearnerState) -> Shaped[np.ndarray, "groups schemes"]:
        latest = _EstimatorSummaries._make(state.summaries).latest
        estimators = np.full((len(latest), self.schemes), None)
        for group, own in enumerate(latest):
            for scheme, fit in enumerate((own and own.newest) or ()):
                estimators[group, scheme] = None if isinstance(fit.model, float) else fit.model
        return estimators

    def _fitted(
        self, state: LearnerState, summaries: _EstimatorSummaries, queries: Queries, cadences: int
    ) -> Iterator[_PendingQueries]:
        """Make the fits that the queries call for, and record them in the summaries.

        Each is given out once no cadence has any further use for it, so that it predicts only once.
        """
        origins, runs = summaries.origins, list(queries.origins())
        due = dict.fromkeys((group, known) for group, known, _ in runs if known != origins[group])
        new_fits = self._fits(state, list(due))
        pending: dict[int, _PendingQueries] = {}  # By the identity of the fits.
        for group, known, at in runs:
            latest = summaries.latest[group] or _LatestFits()
            newest = latest.newest
            if known != origins[group]:
                newest = self._collected(new_fits, known, at, len(queries.known))
                origins[group] = known
            period = 0 if queries.periods is None else int(queries.periods[at.start])
            latest = summaries.latest[group] = latest.updated(newest, period)
            for cadence, fits in enumerate(latest.by_cadence[:cadences]):
                if fits is not None:
                    own = pending.setdefault(id(fits), _PendingQueries(fits, []))
                    own.runs.append((at, cadence))
            for key in pending.keys() - set(map(id, latest.by_cadence)):
                yield pending.pop(key)
        yield from pending.values()
        next(new_fits, None)  # Lets the workers go.

    def _predict(
        self,
        pending: _PendingQueries,
        features: Float[np.ndarray, "queries features"],
        values: Float[np.ndarray, "schemes queries cadences"],
        status: Int[np.ndarray, "schemes queries"],
    ) -> None:
        """Write the predictions of some fits into ``values``, and their status into ``status``."""
        first_run, _ = pending.runs[0]
        last_run, _ = pending.runs[-1]
        rows = np.arange(first_run.start, last_run.stop)
        rows = rows[is_complete(features[rows])]
        own_values = np.full(len(features), np.nan)
        for scheme, fit in enumerate(pending.fits):
            own_values[rows], error = self._job.predict(fit.model, features[rows])
            own_status = np.full(len(features), _status(fit), np.int8)
            if error:
                self.failure = f"In predicting, the estimator raised {error:.400}"
                own_status[rows[np.isnan(own_values[rows])]] = FitStatus.FAILED
            for at, cadence in pending.runs:
                values[scheme, at, cadence] = own_values[at]
                if cadence == 0:
                    status[scheme, at] = own_status[at]

    def _enter_coefficients(
        self, pending: _PendingQueries, paths: Float[np.ndarray, "schemes queries 1+features"]
    ) -> None:
        from jwerm.models.estimator.linear import coefficients_of

        found = np.array(
            [coefficients_of(fit.model, self._job, self.features) for fit in pending.fits]
        )
        for at, cadence in pending.runs:
            if cadence == 0:
                paths[:, at] = found[:, None]

    def _collected(
        self, new_fits: Iterator[EstimatorFit], known: int, at: slice, queries: int
    ) -> _SchemeFits:
        """Take one origin's fits, and pass on their errors and each new warning."""
        fits = []
        for scheme in range(self.schemes):
            fit = next(new_fits)
            fits.append(fit)
            progress.report(np.interp(scheme + 1, [0, self.schemes], [at.start, at.stop]) / queries)
            if fit.error:
                self.failure = f"After {known:,} rows, the estimator raised {fit.error:.400}"
            for message, category in set(fit.warned) - self._warned:
                self._warned.add((message, category))
                warnings.warn(message, category, stacklevel=2)
        return fits

    def _fits(self, state: LearnerState, due: list[tuple[int, int]]) -> Iterator[EstimatorFit]:
        """Fit each scheme at each (group, origin) in turn, with workers once those would pay."""
        from joblib import Parallel, delayed

        tasks = chain.from_iterable(self._weighted_rows(state, *origin) for origin in due)
        left = len(due) * self.schemes
        while left and (left == 1 or self._workers in (None, 1)):
            fit = self._job.fit(*next(tasks))
            left -= 1
            if fit.seconds > _SLOW_FIT_SECONDS:
                self._slow_seconds += fit.seconds
            if self._workers is None and self._slow_seconds >= _SERIAL_SECONDS:
                self._workers = -1 if _is_picklable((self._job, fit)) else 1
            yield fit
        if left:
            parallel = Parallel(self._workers, _backend(), return_as="generator", max_nbytes=None)
            yield from parallel(delayed(self._job.fit)(*task) for task in tasks)

    def _weighted_rows(
        self, state: LearnerState, group: int, known: int
    ) -> Iterator[tuple[Reals, Reals, Reals]]:
        """Give each scheme's features, targets and weights, without the rows that it leaves out."""
        training_set = self._age_weights.training_set(state.rows_of(group, known), known)
        if not self._signed and (training_set.weights < 0).any():
            raise signed_error(self._age_weights.weights, _UNSIGNED)
        for weights in training_set.sample_weights:
            rows = np.flatnonzero(weights)
            yield training_set.features[rows], training_set.targets[rows], weights[rows]


def _backend() -> str | None:
    """Name the backend to use in place of joblib's active one, or None if that will serve."""
    from joblib.parallel import MultiprocessingBackend, ThreadingBackend, get_active_backend

    active, _ = get_active_backend()
    if isinstance(active, ThreadingBackend):  # The fits of one process take turns anyway.
        return "sequential"
    if isinstance(active, MultiprocessingBackend):  # It forks, and holds all results to the end.
        return "loky"
    return None


def _is_picklable(value: object) -> bool:
    import cloudpickle

    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _status(fit: EstimatorFit) -> FitStatus:
    if fit.error:
        return FitStatus.FAILED
    if isinstance(fit.model, float):
        return FitStatus.SEPARABLE
    return FitStatus.NONE if fit.converged else FitStatus.UNCONVERGED
