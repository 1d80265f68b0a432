"""Refits the user's estimator as rows arrive, in parallel."""

import warnings
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from jwerm import progress
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.engines.interface import SLOWER, Answers, Trouble
from jwerm.errors import InputError
from jwerm.models.estimator import Estimator
from jwerm.models.fading import Fading, refuse_signed, signed_error
from jwerm.models.sweep import Queries, Sweep, SweepState
from jwerm.worker import Outcome

_ENOUGH_ROWS = 31  # With fewer, an estimator may have good reason to refuse.
_ALONE, _SLOW = 2.0, 0.005
"""Workers are slow to start, and wait for so many seconds of fits that each take so long."""
_UNSIGNED = (
    "which few estimators can take; leave it out, or if this one can, give "
    "model=jwerm.Estimator(estimator, signed=True)."
)


class _Shelf(NamedTuple):
    """One series' latest fits: at the run's own cadence, and then at each slower one."""

    fits: tuple[list[Outcome] | None, ...] = (None,) * (1 + SLOWER)
    refits: int = 0


class EstimatorSweep(Sweep):
    """The state holds the origin of each series' fits, and caches those.

    A cadence that is k times slower would have made every k-th of the same fits, so its
    predictions cost no more of them.
    """

    def __init__(
        self,
        estimator: Estimator,
        fading: Fading,
        features: int,
        seed: int,
        names: tuple[str, ...] | None,
    ) -> None:
        if not estimator.signed:
            refuse_signed(fading.weights, _UNSIGNED)
        self._estimator, self._job, self._fading = estimator, estimator.job(seed, names), fading
        self.features, self.width, self.schemes = features, features, len(fading.weights)
        self._spent, self._warned = 0.0, set()

    def start(self, series: int) -> SweepState:
        return self._empty(series, np.zeros(series, np.int64), np.full(series, None))

    def block_size(self, keep: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        return max(8192, 256 * (abreast - 1))

    def restored(self, state: SweepState) -> SweepState:
        fitted, shelves = state.summaries
        if ((fitted > 0) & ((fitted <= state.first) | (fitted > state.used))).any():
            raise ValueError("its counts of rows do not agree")
        queries = Queries(np.full((len(fitted), self.features), np.nan), fitted, 0 * fitted + 1)
        return self.advance(state._replace(summaries=(0 * fitted, shelves)), queries, state.used)[0]

    def advance(
        self,
        state: SweepState,
        queries: Queries,
        end: Integers,
        keep: Collection[str] = (),
        finished: Flags | bool = False,
    ) -> tuple[SweepState, Answers]:
        fitted, shelves = (part.copy() for part in state.summaries)
        origins, cadences = list(queries.origins()), 1 + SLOWER * ("stale" in keep)
        outcomes = self._fits(state, [(s, known) for s, known, _ in origins if known != fitted[s]])
        said = np.full((self.schemes, len(queries.known), cadences), np.nan)
        trouble = np.zeros(said.shape[:2], np.int8)
        # Each fit predicts once, when no cadence has any further use for it in this block.
        uses: dict[int, tuple[list[Outcome], list[tuple[slice, int]]]] = {}
        for series, known, at in origins:
            progress.report(at.start / len(queries.known))
            shelf = shelves[series] or _Shelf()
            if known != fitted[series]:
                new, refits = (
                    self._checked(outcomes, known, at, len(queries.known)),
                    shelf.refits + 1,
                )
                fits = (new if refits % 2**k == 0 else shelf.fits[k] for k in range(cadences))
                shelves[series] = shelf = _Shelf(tuple(fits), refits)
                fitted[series] = known
            for cadence, fits in enumerate(shelf.fits[:cadences]):
                if fits is not None:
                    uses.setdefault(id(fits), (fits, []))[1].append((at, cadence))
            trouble[:, at] = np.array([_trouble(fit) for fit in shelf.fits[0] or [Outcome(None)]])[
                :, None
            ]
            for key in uses.keys() - set(map(id, shelf.fits)):
                self._predict(*uses.pop(key), queries.features, said)
        for fits, runs in uses.values():
            self._predict(fits, runs, queries.features, said)
        for _ in outcomes:  # Lets the workers go.
            pass
        shelves[np.broadcast_to(finished, shelves.shape)] = None
        # A load refits from the rows of the latest fit, which may be behind `end` in a panel.
        dropped = self._fading.outlived(state, np.maximum(fitted, state.first))
        state = state._replace(summaries=(fitted, shelves), used=end)
        stale = said[..., 1:] if "stale" in keep else None
        answers = Answers(
            said[..., 0], np.zeros(trouble.shape, bool), None, None, None, trouble, stale
        )
        return state.without_oldest(np.where(finished, state.held.counts, dropped)), answers

    def _predict(
        self, fits: list[Outcome], runs: list[tuple[slice, int]], features: Reals, out: Reals
    ) -> None:
        rows = slice(runs[0][0].start, runs[-1][0].stop)
        whole = is_complete(features[rows])
        found = np.full((len(fits), rows.stop), np.nan)
        for scheme, fit in enumerate(fits):
            found[scheme, rows][whole] = self._job.predict(fit.model, features[rows][whole])
        for at, cadence in runs:
            out[:, at, cadence] = found[:, at]

    def _checked(
        self, outcomes: Iterator[tuple[Outcome, int]], known: int, at: slice, queries: int
    ) -> list[Outcome]:
        """The next origin's fits. If none can be made from ample rows, the fault is not theirs."""
        fits, sizes = [], []
        for scheme in range(self.schemes):
            fit, size = next(outcomes)
            fits.append(fit)
            sizes.append(size)
            progress.report(
                (at.start + (at.stop - at.start) * (scheme + 1) / self.schemes) / queries
            )
            for message, category in set(fit.warned) - self._warned:
                self._warned.add((message, category))
                warnings.warn(message, category, stacklevel=2)
        largest = fits[int(np.argmax(sizes))]
        if largest.error and max(sizes) >= _ENOUGH_ROWS and not any(map(_is_model, fits)):
            raise InputError(
                f"The estimator failed on the {max(sizes):,} rows before row {known:,}. "
                f"{largest.error:.600}"
            )
        return fits

    def _fits(self, state: SweepState, due: list[tuple[int, int]]) -> Iterator[tuple[Outcome, int]]:
        """Each with its number of rows, in order of origin and then of scheme."""
        from joblib import Parallel, delayed

        sizes: list[int] = []

        def tasks(series: int, known: int) -> Iterator[tuple[Reals, Reals, Reals]]:
            lesson = self._fading.lesson(state.rows_of(series, known), known)
            if not self._estimator.signed and (lesson.weights < 0).any():
                raise signed_error(f"{self._fading.weights!r:.60}", _UNSIGNED)
            for weights in lesson.weights:
                rows = np.flatnonzero(weights)
                sizes.append(len(rows))
                yield lesson.features[rows], lesson.targets[rows], weights[rows]

        waiting, jobs = chain.from_iterable(tasks(*origin) for origin in due), self._estimator.jobs
        done, total = 0, len(due) * self.schemes
        while done < total and (
            jobs == 1 or done == total - 1 or (not jobs and self._spent < _ALONE)
        ):
            fit = self._job.fit(*next(waiting))
            self._spent += fit.seconds * (fit.seconds > _SLOW)
            yield fit, sizes[done]
            done += 1
        if done < total:
            parallel = Parallel(jobs or -1, return_as="generator", max_nbytes=None)
            for k, fit in enumerate(
                parallel(delayed(self._job.fit)(*task) for task in waiting), done
            ):
                yield fit, sizes[k]


def _is_model(fit: Outcome) -> bool:
    return not (fit.model is None or isinstance(fit.model, float))


def _trouble(fit: Outcome) -> Trouble:
    if fit.error or isinstance(fit.model, float):
        return Trouble.FAILED if fit.error else Trouble.SEPARABLE
    return Trouble.NONE if fit.converged else Trouble.UNCONVERGED
