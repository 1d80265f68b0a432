"""Makes one set of probabilities from the schemes' and the tallies'.

First the schemes are averaged, with shares that fall exponentially in their recent log loss. That
mix and the tallies are then pooled logarithmically: the forecast is in proportion to the product of
their probabilities, each raised to a power. An average could only choose between what the features
say and what the last class says, whereas a product uses both. The powers are a multinomial logistic
regression on the logarithms, learnt by online Newton steps.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.blas import one_blas_thread
from jwerm.losses.multinomial import softmax
from jwerm.online.aggregators.aggregator import Aggregator, AggregatorState, Candidates, Forecast
from jwerm.online.aggregators.rounds import Record
from jwerm.online.classes.tallies import NAMES, fading_sums, normalised, walk
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

POOLED = "model", *NAMES
_FIRST_POWERS = np.eye(len(POOLED))[0]
_PRIOR = 4 * np.eye(len(POOLED))
_ROWS_IN_STEP = 16
_KEPT_A_STEP = 0.5 ** (_ROWS_IN_STEP / 2048)
_LARGEST_PULL = 4.0
_KEPT_A_ROW, _RATE = 0.5 ** (1 / 256), 0.25


class _Memory(NamedTuple):
    """Views of one memory's cells.

    Attributes:
        seen: How many rows have taught it, and the sum of their weights.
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

    def __init__(self, candidates: Candidates, classes: int) -> None:
        super().__init__(candidates)
        self._classes = classes

    def init(self, memories: int) -> AggregatorState:
        schemes, pooled = self.candidates.count, len(POOLED)
        cells = np.zeros((memories, 2 + pooled * (2 + pooled) + schemes))
        waiting = np.empty((0, schemes, self._classes)), np.empty((0, pooled, self._classes))
        return AggregatorState(Record(cells, *waiting))

    def experts(self, predicted: GuardedPredictions) -> list[Reals]:
        """Give the schemes' chances. The frequencies stand in for a scheme with no fit."""
        assert predicted.classes is not None
        chances = predicted.schemes.values[: self.candidates.count].swapaxes(0, 1)
        chances = np.where(np.isnan(chances), predicted.classes.chances[:, :1], chances)
        return [smoothed(chances, predicted.classes.is_known[:, None], predicted.known[:, None])]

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
        record, is_known = state.record, predicted.classes.is_known
        is_forecast = is_known.any(axis=1) & is_complete(schedule.new.values[:, :-1])
        waiting, cells = len(record.forecasts), record.cells.copy()
        schemes = np.concatenate([record.forecasts, experts[0] * is_forecast[:, None, None]])
        inputs = np.pad(predicted.classes.chances, ((0, 0), (1, 0), (0, 0)))
        inputs = np.concatenate([record.issued, inputs])
        codes = np.nan_to_num(predicted.targets).astype(np.int64)
        of_class = schemes[np.arange(len(codes)), :, codes]
        weights = schedule.table.score_weights
        teaches = ~np.isnan(predicted.targets) & (of_class[:, 0] > 0) & (weights > 0)

        powers = np.zeros((len(is_known), len(POOLED)))
        with one_blas_thread():
            for group, released, new, known in walk(schedule.by_memory):
                memory = _Memory.of(cells[group])
                known = np.append(0, teaches[released].cumsum())[known]
                taught = released[teaches[released]]
                seen = fading_sums(memory.seen, np.c_[np.ones(len(taught)), weights[taught]], 1)
                relative = weights[taught] * seen[1:, 0] / seen[1:, 1]
                losses = -relative[:, None] * np.log(of_class[taught])
                losses = fading_sums(memory.losses, losses, _KEPT_A_ROW)
                shares = softmax(-_RATE * losses[known])
                inputs[waiting + new, 0] = (shares[:, None] @ schemes[waiting + new])[:, 0]
                powers[new] = _learnt(memory, inputs[taught], codes[taught], relative)[known]
                memory.seen[:], memory.losses[:] = seen[-1], losses[-1]

        at = np.flatnonzero(is_forecast)
        chances, values = np.full(is_known.shape, np.nan), np.full(len(is_known), np.nan)
        scores = (powers[at, None] @ _logarithms(inputs[waiting + at]))[:, 0]
        chances[at] = smoothed(softmax(scores, is_known[at]), is_known[at], predicted.known[at])
        values[at] = chances[at].argmax(axis=1)
        still = schedule.still_waiting
        after = AggregatorState(Record(cells, schemes[still], inputs[still]))
        return after, Forecast(values, -np.inf, chances)

    def shares(self, state: AggregatorState | None) -> Float[np.ndarray, "memories schemes"]:
        assert state is not None
        return softmax(-_RATE * np.array([_Memory.of(own).losses for own in state.record.cells]))

    def powers(self, state: AggregatorState | None) -> Float[np.ndarray, "memories pooled"]:
        assert state is not None
        return _FIRST_POWERS + np.array([_Memory.of(own).powers for own in state.record.cells])


def smoothed(chances: Reals, is_known: Flags, rows: Integers) -> Reals:
    """Keep chances from being surer than so many rows can justify, by adding one of any class."""
    rows = rows[..., None] + 1
    return normalised(is_known * (rows * chances + normalised(is_known.astype(float))))


def _logarithms(chances: Reals) -> Reals:
    return np.log(np.where(chances > 0, chances, 1))


def _learnt(
    memory: _Memory,
    inputs: Float[np.ndarray, "rows pooled classes"],
    codes: Integers,
    weights: Reals,
) -> Float[np.ndarray, "1+rows pooled"]:
    """Learn from rows in place, and give the powers before them and after each."""
    logarithms, is_known = _logarithms(inputs), inputs[:, 0] > 0
    of_class = logarithms[np.arange(len(codes)), :, codes]
    found = np.tile(_FIRST_POWERS + memory.powers, (len(codes) + 1, 1))
    for start in range(-int(memory.seen[0] % _ROWS_IN_STEP), len(codes), _ROWS_IN_STEP):
        stop = start + _ROWS_IN_STEP
        at, powers = slice(max(start, 0), stop), _FIRST_POWERS + memory.powers
        found[at.start : stop] = powers
        chances = softmax(powers @ logarithms[at], is_known[at])[:, None]
        expected = (logarithms[at] * chances).sum(axis=2)
        deviations, errors = logarithms[at] - expected[..., None], of_class[at] - expected
        weighted = weights[at, None] * errors
        spread = (deviations * chances * weights[at, None, None]) @ deviations.swapaxes(1, 2)
        # A sure forecast that failed has no spread, and its error keeps the step short.
        curvature = spread.sum(axis=0) + weighted.T @ errors / _LARGEST_PULL
        memory.curvature[:] += curvature
        memory.pull[:] += curvature @ memory.powers + weighted.sum(axis=0)
        if stop <= len(codes):
            memory.powers[:] = np.linalg.solve(memory.curvature + _PRIOR, memory.pull)
            memory.curvature[:] *= _KEPT_A_STEP
            memory.pull[:] *= _KEPT_A_STEP
    found[-1] = _FIRST_POWERS + memory.powers
    return found
