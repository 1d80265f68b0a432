"""Makes one set of probabilities from the schemes' and the tallies'.

First the schemes are averaged, with shares that fall exponentially in their recent log loss. That
mix and the tallies are then pooled logarithmically: the forecast is in proportion to the product of
their probabilities, each raised to a power. An average could only choose between what the features
say and what the last class says, whereas a product uses both. The powers are a multinomial logistic
regression on the logarithms, learnt by online Newton steps. No step parts the rows of one time,
and those share an age, so their order does not matter.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.blas import one_blas_thread
from jwerm.losses.multinomial import most_likely, softmax
from jwerm.online.aggregators.aggregator import Aggregator, AggregatorState, Candidates, Forecast
from jwerm.online.aggregators.rounds import Record
from jwerm.online.classes.tallies import NAMES, fading_sums, normalised, ticks_of, walk
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import IndexedRows, Schedule
from jwerm.online.timeline import growing_gap

POOLED = "model", *NAMES
_FIRST_POWERS = np.eye(len(POOLED))[0]
_IS_TALLY = 1 - _FIRST_POWERS
_PRIOR = 4 * np.eye(len(POOLED))
_ROWS_IN_STEP = 16, 128
"""A step takes about a 20th of the rows so far, within these limits."""
_HALF_LIFE_OF_POWERS, _HALF_LIFE_OF_LOSSES = 2048, 256
_LARGEST_PULL = 4.0
_RATE = 0.25


class _Memory(NamedTuple):
    """Views of one memory's cells.

    Attributes:
        seen: How many rows it has learnt from, and the sum of their weights.
        powers: Less the `_FIRST_POWERS`.
        curvature, pull: The matrix and the vector of the quadratic that stands for the past.
        losses: The schemes' fading sums.
    """

    seen: Float[np.ndarray, " 2"]
    powers: Float[np.ndarray, " pooled"]
    pull: Float[np.ndarray, " pooled"]
    curvature: Float[np.ndarray, "pooled pooled"]
    losses: Float[np.ndarray, " schemes"]

    @classmethod
    def of(cls, cells: Reals) -> "_Memory":
        count = len(POOLED)
        seen, powers, pull, curvature, losses = np.split(
            cells, np.cumsum([2, count, count, count**2])
        )
        return cls(seen, powers, pull, curvature.reshape(count, count), losses)


class ClassPool(Aggregator[GuardedPredictions]):
    """Its record holds each waiting row's probabilities: the schemes', and then the `POOLED`."""

    def __init__(self, candidates: Candidates, order: Sequence[int]) -> None:
        """``order`` has the codes of the classes in the order of their labels."""
        super().__init__(candidates)
        self._classes, self._order = len(order), order

    def init(self, memories: int) -> AggregatorState:
        schemes, pooled = self.candidates.count, len(POOLED)
        cells = np.zeros((memories, 2 + pooled * (2 + pooled) + schemes))
        waiting = np.empty((0, schemes, self._classes)), np.empty((0, pooled, self._classes))
        return AggregatorState(Record(cells, *waiting))

    def experts(self, predicted: GuardedPredictions) -> list[Reals]:
        return [chances_of(predicted, scheme) for scheme in range(self.candidates.count)]

    def step(
        self,
        state: AggregatorState | None,
        schedule: Schedule,
        predicted: GuardedPredictions,
        experts: list[Reals],
        marked: Flags | None,
    ) -> tuple[AggregatorState, Forecast]:
        assert state is not None
        assert predicted.classes is not None
        record, is_known, table = state.record, predicted.classes.is_known, schedule.table
        is_forecast = is_known.any(axis=1) & is_complete(schedule.new.values[:, :-1])
        waiting, cells = len(record.forecasts), record.cells.copy()
        smoothing = Smoothing.of(is_known & is_forecast[:, None], predicted.known)
        codes = np.nan_to_num(predicted.targets).astype(np.int64)
        of_new = np.column_stack([smoothing.of_class(own, codes[waiting:]) for own in experts])
        of_class = np.vstack([record.forecasts[np.arange(waiting), :, codes[:waiting]], of_new])
        is_scored = ~np.isnan(predicted.targets) & (of_class[:, 0] > 0) & (table.score_weights > 0)

        # Mix the schemes.
        shares, each_memory = np.zeros(of_new.shape), []
        for group, released, new, known in walk(schedule.by_memory):
            memory = _Memory.of(cells[group])
            scored = _scored(memory, table, released[is_scored[released]])
            known = np.append(0, is_scored[released].cumsum())[known]
            losses = -scored.weights[:, None] * np.log(of_class[scored.places])
            losses = fading_sums(memory.losses, losses, scored.ticks, _HALF_LIFE_OF_LOSSES)
            shares[new], memory.losses[:] = softmax(-_RATE * losses[known]), losses[-1]
            each_memory.append((memory, scored, new, known))
        mix = smoothing(
            sum(own * share[:, None] for own, share in zip(experts, shares.T, strict=True))
        )

        # Pool that mix with the tallies.
        inputs = np.empty((len(POOLED), len(codes), self._classes))
        inputs[:, :waiting] = record.issued.swapaxes(0, 1)
        inputs[0, waiting:], inputs[1:, waiting:] = mix, predicted.classes.chances
        still = schedule.still_waiting
        issued, among = inputs[:, still].swapaxes(0, 1).copy(), inputs[0] > 0
        inputs[inputs == 0] = 1
        logarithms, powers = np.log(inputs, out=inputs), np.zeros((len(mix), len(POOLED)))
        with one_blas_thread():
            for memory, scored, new, known in each_memory:
                powers[new] = _learnt(memory, scored, logarithms, among, codes)[known]
        scores = np.einsum("rp,prk->rk", powers, logarithms[:, waiting:])
        chances = smoothing(softmax(scores, is_known | ~is_forecast[:, None]))
        chances[~is_forecast] = np.nan
        values = np.where(is_forecast, most_likely(chances, self._order), np.nan)

        new = still[still >= waiting] - waiting
        of_waiting = np.stack([ragged.select(smoothing, new)(own[new]) for own in experts], axis=1)
        schemes = np.concatenate([record.forecasts[still[still < waiting]], of_waiting])
        return AggregatorState(Record(cells, schemes, issued)), Forecast(values, -np.inf, chances)

    def shares(self, state: AggregatorState | None) -> Float[np.ndarray, "memories schemes"]:
        assert state is not None
        return softmax(-_RATE * np.array([_Memory.of(own).losses for own in state.record.cells]))

    def powers(self, state: AggregatorState | None) -> Float[np.ndarray, "memories pooled"]:
        assert state is not None
        return _FIRST_POWERS + np.array([_Memory.of(own).powers for own in state.record.cells])


class Smoothing(NamedTuple):
    """Keeps chances from being surer than so many rows can justify, by adding one of any class."""

    kept: Float[np.ndarray, " rows"]
    added: Float[np.ndarray, "rows classes"]

    @classmethod
    def of(cls, is_known: Flags, rows: Integers) -> "Smoothing":
        """A row that knows no class gets no chances."""
        added = normalised(is_known.astype(float)) / (rows[:, None] + 2)
        return cls(is_known.any(axis=1) * (rows + 1) / (rows + 2), added)

    def __call__(self, chances: Float[np.ndarray, "rows classes"]) -> Reals:
        return self.kept[:, None] * chances + self.added

    def of_class(self, chances: Float[np.ndarray, "rows classes"], codes: Integers) -> Reals:
        """Give only the chance of one class in each row."""
        at = np.arange(len(codes)), codes
        return self.kept * chances[at] + self.added[at]


def chances_of(predicted: GuardedPredictions, scheme: int) -> Float[np.ndarray, "rows classes"]:
    """Give a scheme's chances, or the frequencies where it has no fit."""
    assert predicted.classes is not None
    chances = predicted.schemes.values[scheme]
    if (lacking := np.flatnonzero(np.isnan(chances[:, 0]))).size:
        chances = chances.copy()
        chances[lacking] = predicted.classes.chances[0, lacking]
    return chances


class _ScoredRows(NamedTuple):
    """The rows that one memory learns from.

    Attributes:
        places: In the table.
        weights: Over the mean of those so far.
        earlier: How many rows it had had before them.
    """

    places: Integers
    weights: Reals
    ticks: Integers
    earlier: int


def _scored(memory: _Memory, table: IndexedRows, places: Integers) -> _ScoredRows:
    """Count some rows of the table into a memory, in place."""
    weights, ticks = table.score_weights[places], ticks_of(table.time[places])
    seen = fading_sums(memory.seen, np.column_stack([np.ones_like(weights), weights]), ticks)
    earlier, memory.seen[:] = int(memory.seen[0]), seen[-1]
    return _ScoredRows(places, weights * seen[ticks, 0] / seen[ticks, 1], ticks, earlier)


def _last_step(rows: Integers) -> Integers:
    """Round counts of rows down to one at which a step is due."""
    return rows - rows % growing_gap(rows // 2).clip(*_ROWS_IN_STEP)


def _minimum(curvature: Reals, pull: Reals) -> Float[np.ndarray, " pooled"]:
    """Minimise a quadratic among the powers whose sum over the tallies is not negative.

    A class that has hardly been seen is unlikely under every tally, so a negative sum would make
    it likely for that very reason.
    """
    free, along = np.linalg.solve(curvature, np.column_stack([pull, _IS_TALLY])).T
    return free - along * min(_IS_TALLY @ free, 0) / (_IS_TALLY @ along)


def _learnt(
    memory: _Memory,
    rows: _ScoredRows,
    logarithms: Float[np.ndarray, "pooled table classes"],
    among: Bool[np.ndarray, "table classes"],
    codes: Int[np.ndarray, " table"],
) -> Float[np.ndarray, "1+rows pooled"]:
    """Learn the powers in place from some rows. Give them before those rows and after each."""
    ticks = rows.ticks
    due = _last_step(rows.earlier + np.append(0, ticks))
    ends = ticks[due[1:] > due[:-1]].tolist()
    found = np.empty((len(ticks) + 1, len(POOLED)))
    for step, (start, stop) in enumerate(pairwise([0, *ends, len(ticks)])):
        found[start : stop + 1] = powers = _FIRST_POWERS + memory.powers
        places, weights = rows.places[start:stop], rows.weights[start:stop]
        own = logarithms.take(places, axis=1)
        weighted = own * softmax(np.einsum("p,prk->rk", powers, own), among[places])
        expected = np.einsum("prk->pr", weighted)
        errors = own[:, np.arange(len(places)), codes[places]] - expected
        weighted *= weights[:, None]
        spread = weighted.reshape(len(own), -1) @ own.reshape(len(own), -1).T
        spread -= (weights * expected) @ expected.T
        # A sure forecast that failed has no spread, and its error keeps the step short.
        curvature = spread + (weights * errors) @ errors.T / _LARGEST_PULL
        memory.curvature[:] += curvature
        memory.pull[:] += curvature @ memory.powers + errors @ weights
        if step < len(ends):
            memory.powers[:] = _minimum(memory.curvature + _PRIOR, memory.pull)
            kept = 0.5 ** ((due[stop] - due[start]) / _HALF_LIFE_OF_POWERS)
            memory.curvature[:] *= kept
            memory.pull[:] *= kept
    return found
