"""What the summaries of a tile say of its queries."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.backends.xla.programs import Call
from jwerm.backends.xla.tile_runner import Asked, TileRunner
from jwerm.backends.xla.tiles import Tile
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.numerics import factor
from jwerm.numerics.layouts import Factor
from jwerm.numerics.problems import (
    Block,
    Forgetting,
    LinearBatch,
    LinearSettings,
    Predictions,
    Solver,
)
from jwerm.numerics.summaries import Summariser, Summary


class OutputBuffer(NamedTuple):
    """A block's queries, and room for their answers. As in a tile, queries come before schemes."""

    queries: Reals  # With one more, of NaN, for idle slots.
    long_run: Reals | None
    places: Integers  # Each one's place among the marked ones, or -1.
    answers: Predictions

    @classmethod
    def blank(
        cls, batch: LinearBatch, block: Block, long_run: Reals | None, keep: Collection[str]
    ) -> "OutputBuffer":
        schemes, (count, features) = len(batch.settings.memory), block.queries.shape
        answers = Predictions.blank(count, schemes, features, keep, batch.intercept)
        places = np.full(count + 1, -1)
        if block.marked is not None:
            marked = np.flatnonzero(block.marked)
            places[marked] = np.arange(len(marked))
            answers = answers._replace(marked=np.empty((len(marked), schemes, 1 + features)))
        return cls(np.vstack([block.queries, np.full(features, np.nan)]), long_run, places, answers)


class Answering(TileRunner):
    """Fills in a sheet for a group of schemes. The tile may have spare ones after them."""

    def __init__(
        self,
        call: Call,
        learner: Summariser,
        tile: Tile,
        sheet: OutputBuffer,
        settings: LinearSettings,
        group: slice,
    ) -> None:
        super().__init__(call, learner, tile)
        self._sheet, self._settings, self._size = sheet, settings, group.stop - group.start
        self._answers = sheet.answers.at(group)
        plain = learner.solver is Solver.LEAST_SQUARES
        self._on_the_spot = plain and learner.memory is not Forgetting.PROFILE

    def ask(self, slots: Integers) -> Asked | None:
        if not self._on_the_spot:
            return None
        wanted = self._wanted(slots).any(axis=1) | (self._answers.factors is not None)
        return Asked(self._sheet.queries[slots].swapaxes(1, 2), wanted)

    def read(self, slots: Integers) -> None:
        answers, used, summaries = self._answers, slots >= 0, self.page.summaries
        found, fits = self._forecasts(slots)
        for whole, values in zip(
            (answers.only, answers.shrunk, answers.leverage), found, strict=True
        ):
            if whole is not None:
                whole[slots[used]] = values[:, : self._size]
        if (wanted := self._wanted(slots)).any():
            fits = summaries if fits is None else fits
            solved = self.call(coefficients, self.learner.intercept, fits, wanted)
            solved = self.in_slots(solved, wanted)[..., : self._size].swapaxes(1, 2)
            places = self._sheet.places[slots[wanted]]
            if answers.coefficients is not None:
                answers.coefficients[slots[wanted]] = solved
            if answers.marked is not None:
                answers.marked[places[places >= 0]] = solved[places >= 0]
        if answers.factors is not None:
            factors = jax.tree.map(lambda a: np.moveaxis(a, -1, 1), self.in_slots(summaries, used))
            answers.factors[slots[used]] = factors.packed()[:, : self._size]

    def _wanted(self, slots: Integers) -> Flags:
        """The slots whose coefficients are."""
        return (self._sheet.places[slots] if self._answers.coefficients is None else slots) >= 0

    def _forecasts(self, slots: Integers) -> tuple[Sequence[np.ndarray], Factor | None]:
        """What ``answer`` gives in the slots in use. It is spared where the walk has answered."""
        used = slots >= 0

        def solved(slots: Integers) -> tuple[Sequence[np.ndarray], Factor | None]:
            given = (None if a is None else a[slots].swapaxes(1, 2) for a in self._sheet[:2])
            *found, fits = self.call(
                answer, self.solver, self.page.summaries, self._settings, *given
            )
            return self.in_slots(found, used), fits

        if not self._on_the_spot:
            return solved(slots)
        forecasts, leverage = self.in_slots(self.page[1:], used)
        found = forecasts, np.zeros(forecasts.shape, bool), leverage
        if (left := leverage == np.inf).any():
            doubtful = used.copy()
            doubtful[used] = left.any(axis=1)
            again, _ = solved(np.where(doubtful, slots, -1))
            found = [np.where(left, *both) for both in zip(again, found, strict=True)]
        return found, None


class LongRunRunner(TileRunner):
    """Collects one scheme's total weight and centred products at each query."""

    def __init__(self, call: Call, learner: Summariser, tile: Tile, queries: int) -> None:
        super().__init__(call, learner, tile)
        self.total = np.zeros(queries)
        self.scatter = np.zeros((queries, self.page.summaries.scatter.shape[1]))

    def read(self, slots: Integers) -> None:
        total, _, scatter = self.in_slots(self.page.summaries, used := slots >= 0)
        self.total[slots[used]], self.scatter[slots[used]] = total[:, 0], scatter[..., 0]


def answer(
    learner: Summariser,
    summaries: Summary,
    settings: LinearSettings,
    queries: Array,
    long_run: Array | None,
) -> tuple[Array, Array, Array, Factor | None]:
    """Forecasts, which are shrunk, leverages, and the factors unless those are the summaries."""

    def step(slot: tuple[Summary, Array, Array | None]) -> tuple:
        summary, query, long_run = slot
        fit = learner.solve(summary, settings, None if long_run is None else long_run[..., None])
        query = learner.design(query[..., None])
        forecast, leverage = factor.predict(fit, query)
        real = (fit.total > 0) & ~jnp.isnan(query).any(axis=0)
        outside = real & (leverage == jnp.inf)
        shrunk = lax.cond(
            outside.any(),
            lambda: factor.predict(factor.shrink(fit, learner.intercept), query)[0],
            lambda: forecast,
        )
        forecast = jnp.where(real, jnp.where(outside, shrunk, forecast), jnp.nan)
        solved = None if learner.solver is Solver.LEAST_SQUARES else fit
        return forecast, outside, jnp.where(real, leverage, jnp.nan), solved

    return lax.map(step, (summaries, queries, long_run))


def coefficients(intercept: bool, factors: Factor, wanted: Array) -> Array:
    """Steps at which none is wanted are passed over."""

    def solve(fit: Factor) -> Array:
        missing = fit.pivots == 0
        lost = lax.cond(missing.any(), lambda: factor.unidentified(fit, intercept), lambda: missing)
        found = jnp.where(lost, jnp.nan, factor.back_substitute(fit.upper, fit.upper[:, -1]))
        found = jnp.pad(found, ((1 - intercept, 0), (0, 0), (0, 0)))
        return jnp.where(fit.total > 0, found, jnp.nan)

    def step(slot: tuple[Factor, Array]) -> Array:
        fit, wanted = slot
        shape = len(fit.pivots) + 1 - intercept, *fit.total.shape
        return lax.cond(wanted.any(), solve, lambda _: jnp.zeros(shape), fit)

    return lax.map(step, (factors, wanted))
