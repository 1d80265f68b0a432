"""Follows the scheme with the least loss so far."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.losses import Loss
from jwerm.numerics.leader import follow
from jwerm.numerics.problems import Rounds
from jwerm.numerics.replay import play
from jwerm.online.aggregators import rounds
from jwerm.online.aggregators.aggregator import (
    Aggregator,
    AggregatorState,
    Candidates,
    Forecast,
    Rule,
)
from jwerm.online.aggregators.rounds import Record
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule


@dataclass(frozen=True)
class Leader:
    """Gives the leader's place and its forecast. The state is the losses, then that place.

    Ties go to the expert that comes first in ``preference``. An expert that is not listed there
    leads only where no other has a forecast. One with none is charged the baseline's loss.
    """

    experts: int
    baseline: int
    preference: tuple[int, ...]
    loss: Loss
    outputs: int = 2

    def start(self, series: int) -> Reals:
        return np.tile([*[0.0] * self.experts, self.preference[0]], (series, 1))

    def run(
        self, state: Reals, rounds: Rounds, marked: Flags | None = None
    ) -> tuple[Reals, Reals, None]:
        rule = partial(follow, loss=self.loss)
        state, issued = play(rule, state, rounds, self.baseline, np.array(self.preference))
        return state, issued, None

    def shares(self, state: Reals) -> Reals:
        return 1.0 * (np.arange(self.experts) == state[:, -1:])


class LeaderAggregator(Aggregator[GuardedPredictions]):
    def __init__(self, candidates: Candidates) -> None:
        super().__init__(candidates)
        self._leader = Leader(
            candidates.count, candidates.baseline, candidates.longest_first, candidates.score
        )

    def init(self, memories: int) -> AggregatorState:
        return AggregatorState(Record.init(self._leader, memories))

    def experts(self, predicted: GuardedPredictions) -> list[Reals]:
        own, baseline, caution = self.candidates, predicted.baseline, self._caution(predicted)
        schemes = np.array(predicted.schemes.only[: own.count])
        start = schemes[own.baseline]
        schemes[own.baseline] = np.where(np.isnan(start + baseline), baseline, start)
        # A leader has no fences to keep a lucky short memory in.
        schemes[:, caution.at] = caution.confined(schemes[:, caution.at], predicted.extremes)
        doubted = caution.doubted()
        schemes[:, doubted.at] = doubted.applied(schemes[:, doubted.at])
        return [*schemes]

    def step(
        self,
        state: AggregatorState | None,
        schedule: Schedule,
        predicted: GuardedPredictions,
        experts: list[Reals],
        marked: Flags | None,
    ) -> tuple[AggregatorState, Forecast]:
        assert state is not None
        record, issued, _ = rounds.step(
            self._leader, state.record, schedule, experts, predicted.targets
        )
        place, values = issued.T
        return AggregatorState(record), self._issued(values, predicted)._replace(chosen=place)

    def shares(self, state: AggregatorState | None) -> Reals:
        assert state is not None
        return self._leader.shares(state.record.cells)


@dataclass(frozen=True)
class LeaderRule(Rule):
    name = "leader"

    def aggregator(self, candidates: Candidates, engine: Engine) -> LeaderAggregator:
        return LeaderAggregator(candidates)

    def __str__(self) -> str:
        return self.name


LEADER = LeaderRule()
