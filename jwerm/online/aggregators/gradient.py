"""The rule that follows one exponential fit, whose half-life is tuned by gradient descent."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arguments import Length
from jwerm.common.arrays import Flags, Reals
from jwerm.common.checks import count, number
from jwerm.common.durations import Unit, read_length
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.linear.model import Linear
from jwerm.models.model import Model
from jwerm.online.aggregators.aggregator import (
    Aggregator,
    AggregatorState,
    Candidates,
    Forecast,
    Rule,
)
from jwerm.online.aggregators.tuning import Tuner
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule
from jwerm.online.timeline import Timeline


class TunedAggregator(Aggregator[GuardedPredictions]):
    """Issues the prediction of the tuned scheme, which is the last, and so has nothing to learn."""

    def init(self, memories: int) -> None:
        return None

    def experts(self, predicted: GuardedPredictions) -> list[Reals]:
        tuned, baseline = predicted.schemes.only[-1], predicted.baseline
        tuned, caution = np.where(np.isnan(tuned + baseline), baseline, tuned), predicted.caution
        tuned[caution.at] = caution.confined(caution.applied(tuned[caution.at]), predicted.extremes)
        return [tuned]

    def step(
        self,
        state: AggregatorState | None,
        schedule: Schedule,
        predicted: GuardedPredictions,
        experts: list[Reals],
        marked: Flags | None,
    ) -> tuple[None, Forecast]:
        return None, self._issued(experts[0], predicted)._replace(chosen=predicted.half_lives)

    def shares(self, state: AggregatorState | None) -> None:
        return None


@dataclass(frozen=True)
class Gradient(Rule):
    """For ``select=``: one exponential fit whose half-life is tuned as the rows arrive.

    Each tuning backtests the latest rows, differentiates that backtest's loss in the logarithm of
    the half-life, takes Adam steps, and keeps the best point that it visited.

    Args:
        start: The first half-life: a number of distinct times, or a duration.
        every: Tune after every so many distinct times, and at first after 64, 128, ...
        history: How many of the latest distinct times each tuning scores. The rows that the first
            of them needs for its fit come on top.
        steps: Adam's steps in a tuning.
        learning_rate: The size of the first of them. Each is 0.7 of the one before.
    """

    name = "gradient"

    start: Length = 128
    every: int = 250
    history: int = 1000
    steps: int = 6
    learning_rate: float = 0.7

    def __post_init__(self) -> None:
        for name, value in ("start", self.first[0]), ("learning_rate", self.learning_rate):
            number(name, value, lambda v: (v > 0) & (v < 1e15), "one positive number")
        for name in "every", "history", "steps":
            object.__setattr__(
                self, name, count(name, getattr(self, name), "a whole number, 1 or more")
            )

    @property
    def first(self) -> tuple[float, Unit]:
        value, unit = read_length("start", self.start)
        return value, unit if unit is Unit.TIME else Unit.STEPS

    @property
    def tuned(self) -> Unit:
        return self.first[1]

    def require(self, model: Model, loss: Loss, score: Loss) -> None:
        if not (model.is_least_squares(loss) and score.is_squared):
            raise InputError(
                "Gradient tuning is for Linear under the squared loss, with no l1, bounds or "
                'total; select "mix" or "leader".'
            )

    def aggregator(self, candidates: Candidates, engine: Engine) -> TunedAggregator:
        return TunedAggregator(candidates)

    def tuner(self, model: Model, timeline: Timeline, schema: Schema, engine: Engine) -> Tuner:
        return Tuner(self, cast(Linear, model), timeline, schema, engine)
