"""What the summaries of a tile say of its queries."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jwerm.backends.xla.programs import Call
from jwerm.backends.xla.tile_runner import TileQueries, TileRunner
from jwerm.backends.xla.tiles import Tile
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.numerics import factor
from jwerm.numerics.layouts import Factor
from jwerm.numerics.problems import (
    Forgetting,
    LinearProblem,
    LinearSettings,
    Predictions,
    Solver,
    SweepBlock,
)
from jwerm.numerics.summaries import Summariser, Summary


class OutputBuffer(NamedTuple):
    """A block's queries, and room for their answers. As in a tile, queries come before schemes."""

    queries: Reals  # With one more, of NaN, for idle slots.
    long_run: Reals | None
    places: Integers  # Each query's place among the marked ones, or -1.
    predicted: Predictions

    @classmethod
    def blank(
        cls,
        problem: LinearProblem,
        block: SweepBlock,
        long_run: Reals | None,
        keep: Collection[str],
    ) -> "OutputBuffer":
        schemes = len(problem.settings.memory)
        count, features = block.queries.shape
        predicted = Predictions.blank(count, schemes, features, keep, problem.intercept)
        places = np.full(count + 1, -1)
        if block.marked is not None:
            marked = np.flatnonzero(block.marked)
            places[marked] = np.arange(len(marked))
            predicted = predicted._replace(marked=np.empty((len(marked), schemes, 1 + features)))
        return cls(
            np.vstack([block.queries, np.full(features, np.nan)]), long_run, places, predicted
        )


class AnswerRunner(TileRunner):
    """Fills in the outputs for a group of schemes. The tile may have spare ones after them."""

    def __init__(
        self,
        call: Call,
        summariser: Summariser,
        tile: Tile,
        outputs: OutputBuffer,
        settings: LinearSettings,
        group: slice,
    ) -> None:
        super().__init__(call, summariser, tile)
        self._outputs = outputs
        self._settings = settings
        self._size = group.stop - group.start
        self._predicted = outputs.predicted.at(group)
        plain = summariser.solver is Solver.LEAST_SQUARES
        self._answers_in_scan = plain and summariser.memory is not Forgetting.PROFILE

    def queries_of(self, slots: Integers) -> TileQueries | None:
        if not self._answers_in_scan:
            return None
        wanted = self._wanted(slots).any(axis=1) | (self._predicted.factors is not None)
        return TileQueries(self._outputs.queries[slots].swapaxes(1, 2), wanted)

    def read(self, slots: Integers) -> None:
        predicted, summaries = self._predicted, self.buffer.summaries
        used = slots >= 0
        found, fits = self._forecasts(slots)
        outputs = predicted.only, predicted.shrunk, predicted.leverage
        for whole, values in zip(outputs, found, strict=True):
            if whole is not None:
                whole[slots[used]] = values[:, : self._size]
        if (wanted := self._wanted(slots)).any():
            fits = summaries if fits is None else fits
            solved = self.call(coefficients, self.summariser.intercept, fits, wanted)
            solved = self.in_slots(solved, wanted)[..., : self._size].swapaxes(1, 2)
            places = self._outputs.places[slots[wanted]]
            if predicted.coefficients is not None:
                predicted.coefficients[slots[wanted]] = solved
            if predicted.marked is not None:
                predicted.marked[places[places >= 0]] = solved[places >= 0]
        if predicted.factors is not None:
            factors = jax.tree.map(lambda a: np.moveaxis(a, -1, 1), self.in_slots(summaries, used))
            predicted.factors[slots[used]] = factors.packed()[:, : self._size]

    def _wanted(self, slots: Integers) -> Flags:
        """Tell which slots' coefficients are wanted."""
        return (self._outputs.places[slots] if self._predicted.coefficients is None else slots) >= 0

    def _forecasts(self, slots: Integers) -> tuple[Sequence[np.ndarray], Factor | None]:
        """Return what `answer` gives in the slots in use. It runs only if the scan left a doubt."""
        used = slots >= 0

        def solved(slots: Integers) -> tuple[Sequence[np.ndarray], Factor | None]:
            by_query = self._outputs.queries, self._outputs.long_run
            given = (
                None if values is None else values[slots].swapaxes(1, 2) for values in by_query
            )
            *found, fits = self.call(
                answer, self.solver, self.buffer.summaries, self._settings, *given
            )
            return self.in_slots(found, used), fits

        if not self._answers_in_scan:
            return solved(slots)
        forecasts, leverage = self.in_slots((self.buffer.forecasts, self.buffer.leverage), used)
        found = forecasts, np.zeros(forecasts.shape, bool), leverage
        if (left := leverage == np.inf).any():
            doubtful = used.copy()
            doubtful[used] = left.any(axis=1)
            again, _ = solved(np.where(doubtful, slots, -1))
            found = [np.where(left, *both) for both in zip(again, found, strict=True)]
        return found, None


class LongRunRunner(TileRunner):
    """Collects one scheme's total weight and centred products at each query."""

    def __init__(self, call: Call, summariser: Summariser, tile: Tile, queries: int) -> None:
        super().__init__(call, summariser, tile)
        self.total = np.zeros(queries)
        columns = summariser.features + 1
        self.scatter = np.zeros((queries, columns * (columns + 1) // 2))

    def read(self, slots: Integers) -> None:
        used = slots >= 0
        moments = self.in_slots(self.buffer.summaries, used)
        self.total[slots[used]] = moments.total[:, 0]
        self.scatter[slots[used]] = moments.scatter[..., 0]


def answer(
    summariser: Summariser,
    summaries: Summary,
    settings: LinearSettings,
    queries: Float[Array, "steps features lanes"],
    long_run: Float[Array, "steps triangle lanes"] | None,
) -> tuple[Array, Array, Array, Factor | None]:
    """Return the forecasts, their `shrunk` flags, the leverages, and any factors it had to make."""

    def step(slot: tuple[Summary, Array, Array | None]) -> tuple:
        summary, query, long_run = slot
        fit = summariser.solve(summary, settings, None if long_run is None else long_run[..., None])
        query = summariser.design(query[..., None])
        forecast, leverage = factor.predict(fit, query)
        real = (fit.total > 0) & ~jnp.isnan(query).any(axis=0)
        outside = real & (leverage == jnp.inf)
        shrunk = lax.cond(
            outside.any(),
            lambda: factor.predict(factor.shrink(fit, summariser.intercept), query)[0],
            lambda: forecast,
        )
        forecast = jnp.where(real, jnp.where(outside, shrunk, forecast), jnp.nan)
        solved = None if summariser.solver is Solver.LEAST_SQUARES else fit
        return forecast, outside, jnp.where(real, leverage, jnp.nan), solved

    return lax.map(step, (summaries, queries, long_run))


def coefficients(intercept: bool, factors: Factor, wanted: Array) -> Array:
    """Solve each slot's factor for its coefficients. Steps at which none is wanted get zeros."""
    blank_rows = 0 if intercept else 1  # The intercept keeps its place, as a zero.

    def solve(fit: Factor) -> Array:
        missing = fit.pivots == 0
        lost = lax.cond(missing.any(), lambda: factor.unidentified(fit, intercept), lambda: missing)
        found = jnp.where(lost, jnp.nan, factor.back_substitute(fit.upper, fit.upper[:, -1]))
        found = jnp.pad(found, ((blank_rows, 0), (0, 0), (0, 0)))
        return jnp.where(fit.total > 0, found, jnp.nan)

    def step(slot: tuple[Factor, Array]) -> Array:
        fit, wanted = slot
        shape = len(fit.pivots) + blank_rows, *fit.total.shape
        return lax.cond(wanted.any(), solve, lambda _: jnp.zeros(shape), fit)

    return lax.map(step, (factors, wanted))
