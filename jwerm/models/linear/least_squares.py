"""Fits the linear model under a whole grid, for every series of a panel, as rows arrive."""

from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from jwerm.backends.engine import CELLS_IN_CACHE
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, jax_settings
from jwerm.common.buffers import power_of_two
from jwerm.common.durations import Unit
from jwerm.common.ragged import Index, Ragged
from jwerm.models import row_buffer, widening
from jwerm.models.age_weights import signed_error
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.linear import scheme_sets
from jwerm.models.linear.penalties import USUAL_FEATURES, Penalties, penalty_scale
from jwerm.models.linear.scheme_sets import SchemeSet, is_refitted
from jwerm.models.linear.traced import TracedLeastSquares
from jwerm.models.model import Setup
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.traced import Fits, TracedRows
from jwerm.numerics.layouts import moments_size
from jwerm.numerics.problems import (
    Forgetting,
    LinearProblem,
    Predictions,
    Solver,
    SweepBlock,
    empty_summaries,
)
from jwerm.numerics.summaries import Summariser
from jwerm.weights import Grid, Weights

Summaries: TypeAlias = Float[np.ndarray, "groups summaries cells"]


class _Sharing(NamedTuple):
    """Which schemes of a set share a summary. Those of one decay lie side by side.

    Attributes:
        first: The first scheme of each summary.
        owners: The summary of each scheme.
    """

    first: Index
    owners: Index

    @classmethod
    def of(cls, problem: LinearProblem) -> "_Sharing":
        memory, tilt = problem.settings.memory, problem.settings.tilt
        is_new = np.append(True, (memory[1:] != memory[:-1]) | (tilt[1:] != tilt[:-1]))
        if is_new.all() or problem.forgetting is not Forgetting.DECAY:
            return cls(slice(None), slice(None))
        return cls(np.flatnonzero(is_new), is_new.cumsum() - 1)

    def once(self, problem: LinearProblem) -> LinearProblem:
        """Keep one scheme for each summary."""
        return problem._replace(settings=ragged.select(problem.settings, self.first))


class LeastSquaresLearner(Learner):
    """Least squares, penalised or not.

    Decaying weights learn from summaries of fixed size. Windows and profiles learn from rows,
    which are kept for as long as they carry weight. The state has one array of summaries for each
    of the ``scheme_sets``. A penalty leaves no trace in a summary, so a weighting has only one.

    Args:
        weights: The grid.
        penalties: The settings that it is crossed with.
        intercept: Whether to fit one.
        setup: The run's.
        tuned: The setting of the further scheme that ``setup.tuned`` asks for.
        only: The places of the schemes to fit, if not all.
        scales: Whether the penalties are multiplied by `penalty_scale`.
        for_factors: If another learner builds on its factors and their covariance, the reason
            why that one refuses negative weights, which have no factor.

    Attributes:
        renews_at_every_time: Whether the rows age, and the penalties are measured again, at every
            time. The kernel for single rows always does both.
    """

    renews_at_every_time = True

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        tuned: Penalties | None = None,
        only: Integers | None = None,
        scales: bool = False,
        for_factors: str | None = None,
    ) -> None:
        self._scales, self._for_factors = scales, for_factors
        self.engine = setup.engine
        self.overlaps = setup.engine.overlaps
        self.intercept = intercept
        self.features = setup.features
        self.width = setup.features if setup.design is None else 1
        self._setup = setup
        self._traced = partial(TracedLeastSquares, weights, penalties, intercept, setup, only)

        self.schemes = len(weights) * len(penalties.ridge) if only is None else len(only)
        self.scheme_sets = scheme_sets.plan(weights, penalties, intercept, setup.clock, only)
        if setup.tuned is not None and tuned is not None:
            self.scheme_sets.append(scheme_sets.tuned(setup.tuned, tuned, intercept, self.schemes))
            self.schemes += 1
        self._sharing = [_Sharing.of(own.problem) for own in self.scheme_sets]

        self._profiles = Grid(*filter(is_refitted, weights.families))
        reach = max((family.reach for family in self._profiles.families), default=0)
        self._profile_reach = int(min(reach, setup.max_rows or np.inf, 2**60))
        if for_factors or any(own.is_penalised for own in self.scheme_sets):
            self._long_run_columns = setup.features + 1
        else:  # Only the mean weight can be needed, and the target's moments give that.
            self._long_run_columns = 1 if setup.weighted else 0

    def init(self, groups: int) -> LearnerState:
        summaries = (
            empty_summaries(sharing.once(own.problem), self.features, groups)
            for own, sharing in zip(self.scheme_sets, self._sharing, strict=True)
        )
        return self.empty(groups, *summaries, long_run=moments_size(self._long_run_columns) + 1)

    def of_schemes(self, state: LearnerState, place: int) -> Summaries:
        """Give the summaries of one set as a kernel takes them: one for each scheme."""
        return ragged.take(state.summaries[place], self._sharing[place].owners, axis=1)

    def of_weightings(self, summaries: Summaries, place: int) -> Summaries:
        """Undo `of_schemes`."""
        return ragged.take(summaries, self._sharing[place].first, axis=1)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        columns = self.features + 1 - added

        def wider(problem: LinearProblem, summary: Reals) -> Reals:
            if problem.forgetting is not Forgetting.DECAY:
                return summary
            if problem.solver is Solver.LEAST_SQUARES:
                pivots = columns if self.intercept else columns - 1
                return widening.factors(summary, pivots, added)
            moments = np.split(summary, 2 if problem.solver is Solver.SIGNED else 1, axis=-1)
            return np.dstack([widening.moments(each, columns, added) for each in moments])

        summaries = tuple(
            wider(own.problem, summary)
            for own, summary in zip(self.scheme_sets, state.summaries, strict=True)
        )
        long_run = state.long_run
        if self._long_run_columns > 1:
            long_run = widening.moments(long_run, columns, added)
        return state.with_zeros(added)._replace(summaries=summaries, long_run=long_run)

    def fits(self, state: LearnerState) -> Fits:
        def summary(solver: Solver, features: int, cells: Reals) -> PyTree:
            unpacked = Summariser(solver, self.intercept, features).unpacked(cells)
            return jax.tree.map(lambda own: np.moveaxis(own, (0, 1), (-2, -1)), unpacked)

        summaries = [
            summary(own.problem.solver, self.features, cells)
            if (cells := self.of_schemes(state, place)).size
            else None
            for place, own in enumerate(self.scheme_sets)
        ]
        moments, counts = state.long_run[:, None, :-1], state.long_run[:, -1:]
        long_run = summary(Solver.PENALISED, self._long_run_columns - 1, moments)
        if not self._long_run_columns:  # Every row has a weight of 1.
            long_run = long_run._replace(total=np.ones_like(counts))
        with jax_settings():
            values, weights = map(jnp.asarray, state.buffer.rows[:2])
            rows = TracedRows(values, weights, state.buffer)
            fits, _ = self._traced().fit_from(rows, long_run, jnp.asarray(counts), summaries)
        return jax.tree.map(np.asarray, fits)

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        wanted_cells = sum(sum(Predictions.cells(name, self.features)) for name in want)
        cells_per_row = self.schemes * (1 + wanted_cells) + 4 * self.width + 4
        cells_per_row += moments_size(self._long_run_columns)
        usual_cells = self.engine.cells_in_block
        if self._scales:  # The default has many parts, each of which costs some time a block.
            usual_cells = max(usual_cells, 2 * CELLS_IN_CACHE)
        fewest_rows = 32 * (series - 1)  # Each block copies every series' state.
        if self._profile_reach > 256:
            return max(int(np.clip(usual_cells // cells_per_row, 16, 512)), fewest_rows)
        # Each block rereads a window's rows, so long windows get long blocks.
        window = max(256 if own.unit is Unit.TIME else self._reach(own) for own in self.scheme_sets)
        cells = max(min(8 * window * abreast * cells_per_row, 16 * CELLS_IN_CACHE), usual_cells)
        rows = power_of_two(max(3 * cells // (4 * cells_per_row), 16))  # The nearest such power.
        if "predictions" in want:  # Memory goes to those anyway, and a lone block is not copied.
            rows = max(rows, min(8 * rows, 1 << 15))
        if series == 1 and self.schemes <= 8:
            # So few schemes fill the SIMD lanes only with several stretches of time.
            if not wanted_cells:
                rows = max(rows, 1 << 14, min(8 * rows, 1 << 16))
            elif "factors" in want:
                rows = max(rows, min(4 * CELLS_IN_CACHE // cells_per_row, 1 << 15))
        return max(rows, fewest_rows)

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, predictions, _ = self.swept(state, batch, want)
        return state, predictions

    def swept(
        self, state: LearnerState, batch: Batch, want: Collection[str]
    ) -> tuple[LearnerState, Predictions, Float[np.ndarray, "queries triangle"] | None]:
        """Do `step`, and also give the covariance that each query's penalties are measured in."""
        state = state.receiving(batch)
        queries, end, setup = batch.queries, batch.fitted, self._setup
        ticks_of = cache(partial(row_buffer.clock, state.buffer, state.first, times=setup.clock))

        def block_from(start: Integers) -> SweepBlock:
            block = state.block(queries, start, end)
            return block._replace(one_design=setup.one_design, design=setup.design)

        new_rows = block_from(state.used)
        long_run, covariance, mean_weight = self._long_run(state.long_run, new_rows)
        if self._scales and covariance is not None:
            covariance = scaled_covariance(covariance, state, queries)
        summaries, parts = list(state.summaries), []
        outlived = np.maximum(end - state.first - 1, 0)
        for place, own in enumerate(self.scheme_sets):
            ticks = ticks_of(own.unit, own.scale)
            penalty = covariance if own.is_penalised else None
            cells = self.of_schemes(state, place)
            if own.problem.forgetting is Forgetting.DECAY:
                block = new_rows._replace(gaps=self._gaps(own, state.buffer, ticks))
                cells, part = self.engine.sweep(own.problem, cells, block, penalty, None, want)
                summaries[place] = self.of_weightings(cells, place)
            elif len(queries.known):
                block = block_from(state.first)._replace(clock=ticks)
                part = self._refit(own.problem, cells, block, penalty, want)
            if len(queries.known):
                parts.append((part, own.schemes))
            if reach := self._reach(own):
                too_old = row_buffer.outlived(state.buffer, end - state.first, ticks, reach)
                outlived = np.minimum(outlived, too_old)
        predictions = self._assembled(parts, queries, want)
        if predictions.leverage is not None and mean_weight is not None:
            predictions = predictions._replace(leverage=predictions.leverage * mean_weight)
        state = state._replace(summaries=tuple(summaries), long_run=long_run, used=end)
        return state.without_oldest(outlived, batch.finished), predictions, covariance

    def _long_run(
        self, moments: Reals, block: SweepBlock
    ) -> tuple[Reals, Reals | None, Reals | None]:
        """Add new rows to the moments of all. Also give each query's covariance and mean weight."""
        if not self._long_run_columns:
            return moments, None, None
        if self._long_run_columns > 1:
            block = block.expanded()
        block = block._replace(rows=block.rows[:, -self._long_run_columns :])
        return self.engine.long_run(moments, block)

    def _assembled(
        self, parts: list[tuple[Predictions, Integers]], queries: Queries, want: Collection[str]
    ) -> Predictions:
        """Join the predictions of the sets, each of which comes with its schemes' places."""
        if len(parts) == 1:
            ((part, schemes),) = parts
            if np.array_equal(schemes, np.arange(self.schemes)):
                return part
        count = len(queries.known)
        predictions = Predictions.blank(self.schemes, count, self.features, want, self.intercept)
        if queries.marked is not None:
            shape = self.schemes, queries.marked.sum(), 1 + self.features
            predictions = predictions._replace(marked=np.empty(shape))
        for part, schemes in parts:
            predictions.put(part, schemes)
        return predictions

    def _reach(self, own: SchemeSet) -> int:
        """Give the age, in ticks, from which a set no longer needs a row in the buffer."""
        if own.problem.forgetting is Forgetting.WINDOW:
            return int(own.problem.settings.memory[-1])
        return self._profile_reach if own.problem.forgetting is Forgetting.PROFILE else 0

    def _gaps(
        self, own: SchemeSet, buffer: Ragged[BufferedRows], ticks: Int[np.ndarray, " rows"] | None
    ) -> Float[np.ndarray, " rows"] | None:
        """Say how much older each row makes the past, or None if that is always by 1."""
        if ticks is None:
            return buffer.rows.pace if own.is_tuned else None
        gaps = ragged.gaps(ticks, buffer.counts).astype(float)
        if own.unit is Unit.TIME:
            gaps /= self._setup.clock.per_second
        return buffer.rows.pace * gaps if own.is_tuned else gaps

    def _refit(
        self,
        problem: LinearProblem,
        summary: Reals,
        block: SweepBlock,
        covariance: Reals | None,
        want: Collection[str],
    ) -> Predictions:
        """Answer the queries under windows or profiles, from all the rows in the buffer."""

        def predict(problem: LinearProblem, profiles: Reals | None) -> Predictions:
            _, predictions = self.engine.sweep(problem, summary, block, covariance, profiles, want)
            return predictions

        if problem.forgetting is Forgetting.WINDOW:
            return predict(problem, None)
        greatest_age = block.known - 1 + block.spans.first_row.repeat(block.spans.queries)
        ages = np.arange(max(min(self._profile_reach, greatest_age.max() + 1), 1), dtype=float)
        profiles = scheme_sets.normalised(self._profiles(ages)[problem.settings.memory.astype(int)])
        # A function's sign is not known in advance, so each scheme changes solver at the origin
        # that first reaches one of its negative weights.
        is_negative = profiles < 0
        first_negative = is_negative.argmax(axis=1, keepdims=True)
        is_signed = is_negative.any(axis=1, keepdims=True) & (greatest_age >= first_negative)
        if not is_signed.any():
            return predict(problem, profiles.clip(0))
        if self._for_factors:
            raise signed_error(self._profiles, self._for_factors)
        signed = predict(problem._replace(solver=Solver.SIGNED), profiles)
        if is_signed.all():
            return signed
        return _where(is_signed, signed, predict(problem, profiles.clip(0)), block.marked)


def scaled_covariance(covariance: Reals, state: LearnerState, queries: Queries) -> Reals:
    """Scale each query's covariance in place, by its rows and the features that moved."""
    features, rows_a_step = queries.features.shape[1], 1.0
    has_ties = row_buffer.clock(state.buffer, state.first, Unit.STEPS) is not None
    if features <= USUAL_FEATURES and not has_ties:
        return covariance
    if has_ties:
        origins = ragged.spread(ragged.starts(state.buffer.counts) - state.first, queries.counts)
        steps = 1 + state.buffer.rows.step.take(origins + queries.known - 1, mode="clip")
        rows_a_step = queries.known / steps
    variances = covariance[:, np.flatnonzero(np.equal(*np.triu_indices(features + 1)))[:-1]]
    covariance = np.require(covariance, requirements="W")
    covariance *= penalty_scale((variances > 0).sum(axis=1), rows_a_step)[:, None]
    return covariance


def _where(
    condition: Bool[np.ndarray, "schemes queries"],
    if_true: Predictions,
    if_false: Predictions,
    marked: Bool[np.ndarray, " queries"] | None,
) -> Predictions:
    """Choose between two sets of predictions, for each scheme and query."""

    def chosen(name: str) -> np.ndarray | None:
        first, second = getattr(if_true, name), getattr(if_false, name)
        if first is None or second is None:
            return None
        own = condition[:, marked] if name == "marked" else condition
        return np.where(own.T, first.T, second.T).T

    return Predictions._make(map(chosen, Predictions._fields))
