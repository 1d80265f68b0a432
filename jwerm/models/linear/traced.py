"""Least squares under ``jit``, ``vmap`` and ``grad``."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm import backends
from jwerm.backends import traced
from jwerm.backends.xla.tiles import Shape
from jwerm.common import ragged
from jwerm.common.arrays import Integers, is_traced, namespace, standard_promotion
from jwerm.common.durations import Unit
from jwerm.errors import InputError
from jwerm.models.linear import scheme_sets
from jwerm.models.linear.fits import LeastSquaresFits
from jwerm.models.linear.penalties import Penalties
from jwerm.models.linear.scheme_sets import SchemeSet, is_refitted
from jwerm.models.model import Setup
from jwerm.models.traced import TracedLearner, TracedQueries, TracedRows
from jwerm.numerics import answering, refits
from jwerm.numerics.factor import anywhere
from jwerm.numerics.layouts import Factor
from jwerm.numerics.moments import Moments
from jwerm.numerics.problems import (
    Answers,
    Forgetting,
    LinearProblem,
    LinearSettings,
    Solver,
    Spans,
    SweepBlock,
)
from jwerm.numerics.summaries import Summariser, Summary
from jwerm.weights import Grid, PowerLaw, Weights

T = TypeVar("T")


class TracedLeastSquares(TracedLearner):
    """It takes the arguments of `LeastSquaresLearner`, and any of their numbers may be traced."""

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        only: Integers | None = None,
    ) -> None:
        self._sets = scheme_sets.plan(weights, penalties, intercept, setup.clock, only)
        self._profiles = Grid(*filter(is_refitted, weights.families))
        by_family = [family.is_valid for family in weights.families]
        self._has_weights = namespace(by_family).concatenate(by_family).repeat(len(penalties.ridge))
        self._intercept, self._setup = intercept, setup
        self._level = backends.level_of(setup.engine)

    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        starts = ragged.starts(rows.counts), ragged.starts(queries.counts)
        spans = Spans(starts[0], rows.counts, starts[1], queries.counts, 0 * rows.counts)
        reals = (cast(np.ndarray, own) for own in (rows.values, rows.weights, queries.features))
        block = SweepBlock(spans, *reals, queries.known, query_is_next_row=queries.is_next_row)
        covariance = mean_weight = None
        if "leverage" in want or any(own.is_penalised for own in self._sets):
            covariance, mean_weight = traced.long_run(self._level, block)

        def answered(own: SchemeSet) -> Answers:
            ticks, problem = self._ticks(own, rows), own.problem
            if problem.forgetting is not Forgetting.DECAY:
                timed = block._replace(clock=ticks)
            else:
                gaps = None if ticks is None else ragged.gaps(ticks, rows.counts)
                timed = block._replace(gaps=None if gaps is None else gaps / self._per_unit(own))

            def sweep(problem: LinearProblem, profiles: Array | None) -> Answers:
                penalty = covariance if own.is_penalised else None
                return traced.sweep(self._level, problem, timed, penalty, profiles, want)

            answers = self._by_sign(sweep, problem, queries.known)
            return answers.only_where(self._is_valid(own)[:, None])

        answers = self._in_order([answered(own) for own in self._sets])
        if answers.leverage is not None and mean_weight is not None:
            answers = answers._replace(leverage=answers.leverage * mean_weight)
        return answers

    def fit(self, rows: TracedRows) -> tuple[LeastSquaresFits, Answers]:
        summariser = Summariser(Solver.PENALISED, True, self._setup.features)
        ones = jnp.ones((len(rows.weights), 1))
        moments = _summarised(summariser, rows, ones, int(rows.counts.max()))
        groups, is_used = ragged.owners(rows.counts), (rows.weights > 0).astype(float)
        counts = jax.ops.segment_sum(is_used, groups, len(rows.counts))
        return self.fit_from(rows, moments, counts[:, None], [None] * len(self._sets))

    def fit_from(
        self,
        rows: TracedRows,
        long_run: Moments,
        counts: Float[Array, "groups 1"],
        summaries: list[Summary | None],
    ) -> tuple[LeastSquaresFits, Answers]:
        """Fit each set of schemes from its summary, or from the rows if it has none.

        Args:
            long_run: The moments of all the rows that there have been,
            counts: and how many of those had weight.
        """
        counts = jnp.maximum(counts, 1)

        def solved(own: SchemeSet, given: Summary | None) -> Factor[Array]:
            ticks = self._ticks(own, rows)
            ticks = np.arange(len(rows.weights)) if ticks is None else ticks
            ages = ragged.last(ticks, rows.counts, 0 * rows.counts).repeat(rows.counts) - ticks

            def solve(problem: LinearProblem, profiles: Array | None) -> Factor[Array]:
                settings, summary = problem.settings, given
                is_confined = is_traced(settings.radius) or bool((settings.radius < np.inf).any())
                summariser = Summariser(
                    problem.solver, self._intercept, self._setup.features, is_confined
                )
                if summary is None:
                    weights = self._weights_at(ages, own, profiles)
                    summary = _summarised(summariser, rows, weights, int(rows.counts.max()))
                    settings = settings._replace(tilt=np.ones(len(own.schemes)))
                covariance = long_run.scatter / counts if own.is_penalised else None
                return _solved(summariser, summary, settings, covariance)

            fit = self._by_sign(solve, own.problem, rows.counts)
            is_valid = self._is_valid(own)[:, None]
            return fit._replace(total=jnp.where(is_valid, fit.total, 0))

        parts = [solved(own, summary) for own, summary in zip(self._sets, summaries, strict=True)]
        return _finished(self._in_order(parts), long_run.total / counts, self._intercept)

    def _is_valid(self, own: SchemeSet) -> Bool[Array, " schemes"]:
        """A traced setting cannot be refused, so a scheme with one out of range gets no fit."""
        return (jnp.array(own.problem.settings) >= 0).all(axis=0) & self._has_weights[own.schemes]

    def _ticks(self, own: SchemeSet, rows: TracedRows) -> Int[np.ndarray, " rows"] | None:
        ticks = rows.ticks(own.unit, own.scale, self._setup.clock)
        is_window = own.problem.forgetting is Forgetting.WINDOW
        if ticks is not None and is_window and is_traced(own.problem.settings.memory):
            raise InputError(
                "A window's size is traced, but it counts time or its rows share times, so it "
                "fixes the shape of the computation; close over the window."
            )
        return ticks

    def _per_unit(self, own: SchemeSet) -> int:
        return self._setup.clock.per_second if own.unit is Unit.TIME else 1

    def _weights_at(
        self, ages: Int[np.ndarray, " rows"], own: SchemeSet, profiles: Array | None
    ) -> Float[Array, "rows schemes"]:
        settings = own.problem.settings
        if profiles is not None:
            return jnp.pad(profiles.T, ((0, 1), (0, 0)))[np.minimum(ages, profiles.shape[1])]
        if own.problem.forgetting is Forgetting.WINDOW:
            return jnp.asarray(ages.astype(float)[:, None] < settings.memory, float)
        age = ages[:, None] / self._per_unit(own)
        return (1 - settings.tilt * age) * jnp.exp(-settings.memory * age)

    def _by_sign(
        self,
        run: Callable[[LinearProblem, Array | None], T],
        problem: LinearProblem,
        known: Integers,
    ) -> T:
        """Run a problem. A profile takes the signed solver once a fit reaches a negative weight.

        The arrays of the result begin with the schemes, and then an axis like that of ``known``.
        """
        if problem.forgetting is not Forgetting.PROFILE:
            return run(problem, None)
        reach = max(family.reach for family in self._profiles.families)
        ages = np.arange(
            max(min(reach, self._setup.max_rows or np.inf, known.max()), 1), dtype=float
        )
        profiles = scheme_sets.normalised(self._profiles(ages)[problem.settings.memory.astype(int)])
        xp = namespace(profiles)
        is_negative = profiles < 0
        first_negative = is_negative.argmax(axis=1, keepdims=True)
        is_signed = is_negative.any(axis=1, keepdims=True) & (known > first_negative)
        unsigned = run(problem, xp.where(is_negative, 0, profiles))

        def with_signed() -> T:
            signed = run(problem._replace(solver=Solver.SIGNED), jnp.asarray(profiles))
            return jax.tree.map(lambda a, b: jnp.where(is_signed.T, a.T, b.T).T, signed, unsigned)

        if not is_traced(profiles):
            return with_signed() if is_signed.any() else unsigned
        if all(isinstance(family, PowerLaw) for family in self._profiles.families):
            return unsigned
        return lax.cond(anywhere(is_signed), with_signed, lambda: unsigned)

    def _in_order(self, parts: list[T]) -> T:
        """Join the results of the sets along their first axis, in the order of the grid."""
        order = np.concatenate([own.schemes for own in self._sets]).argsort()
        joined = jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts)
        return joined if (np.diff(order) > 0).all() else ragged.select(joined, order)


def _summarised(
    summariser: Summariser, rows: TracedRows, weights: Float[Array, "rows schemes"], most: int
) -> PyTree:
    """Summarise each group's rows under each scheme's weights."""
    table, ends = jnp.vstack([rows.values.T, rows.weights]), rows.counts.cumsum()
    return _summaries(summariser, most, table, weights, ends - rows.counts, ends)


@partial(jax.jit, static_argnums=(0, 1))
def _summaries(
    summariser: Summariser, most: int, table: Array, weights: Array, lows: Array, highs: Array
) -> Summary:
    def summarised(on_cpu: bool) -> Summary:
        nothing = summariser.empty(len(lows), weights.shape[1])
        shape = Shape.of(summariser.cells, len(lows) * weights.shape[1], on_cpu, is_fixed=False)
        at_once = max(min(shape.at_once * shape.lanes, most), 1)
        weights_of = partial(weights.take, axis=0, mode="clip")
        return refits.summarised(summariser, nothing, table, lows, highs, weights_of, at_once, most)

    with standard_promotion():
        return jax.lax.platform_dependent(
            cpu=partial(summarised, True), default=partial(summarised, False)
        )


@partial(jax.jit, static_argnums=0)
def _solved(
    summariser: Summariser, summary: Summary, settings: LinearSettings, covariance: Array | None
) -> Factor[Array]:
    """Give the factors with the schemes first, and then the groups."""
    with standard_promotion():
        fit = summariser.solve(summary, settings, covariance)
    return jax.tree.map(lambda cells: jnp.moveaxis(cells, (-1, -2), (0, 1)), fit)


@partial(jax.jit, static_argnums=2)
def _finished(
    factors: Factor[Array], mean_weight: Float[Array, "groups 1"], intercept: bool
) -> tuple[LeastSquaresFits, Answers]:
    problems_last = jax.tree.map(lambda cells: jnp.moveaxis(cells, (0, 1), (-2, -1)), factors)
    with standard_promotion():
        found = answering.coefficients(problems_last, intercept)
    solved, is_identified = (jnp.moveaxis(own, 0, -1) for own in found)
    is_fitted = factors.total > 0
    nothing = jnp.zeros_like(solved[..., :1]), is_fitted, jnp.zeros_like(is_fitted)
    factors, by_group = jax.tree.map(lambda cells: cells.swapaxes(0, 1), (factors, solved))
    mean_weight = jnp.broadcast_to(mean_weight, factors.total.shape)
    return (
        LeastSquaresFits(factors, by_group, mean_weight, intercept),
        Answers(*nothing, coefficients=solved, is_identified=is_identified),
    )
