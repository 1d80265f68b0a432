"""The online mix of the schemes, the naive forecasts and any other families of experts."""

from dataclasses import dataclass

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.losses import Loss
from jwerm.online.aggregators import rounds
from jwerm.online.aggregators.across import AcrossFamilies
from jwerm.online.aggregators.aggregator import (
    Aggregator,
    AggregatorState,
    Candidates,
    Forecast,
    Rule,
)
from jwerm.online.aggregators.fallback import Fallback, blended, with_parts
from jwerm.online.aggregators.mixers import Mix
from jwerm.online.aggregators.rounds import Record
from jwerm.online.naive import naive
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

TRUSTED_LEVERAGE = 2


class MixAggregator(Aggregator[GuardedPredictions]):
    """Mixes the schemes, held to their fences, with the naive forecasts after them.

    If there are other families, that mix is one among them.
    """

    def __init__(self, candidates: Candidates, engine: Engine) -> None:
        super().__init__(candidates)
        loss = candidates.score if candidates.score.has_slope else candidates.loss
        self._mix = Mix(candidates.count + len(naive.NAMES), candidates.baseline, engine, loss)
        self.needs = ("leverage",) if candidates.may_extrapolate else ()
        others = candidates.families
        self.families = None if others is None else AcrossFamilies(others, loss, engine)

    def init(self, memories: int) -> AggregatorState:
        families = self.families.init(memories) if self.families else None
        return AggregatorState(Record.init(self._mix, memories), Fallback.init(memories), families)

    def experts(self, predicted: GuardedPredictions) -> list[Reals]:
        own, baseline, caution = self.candidates, predicted.baseline, self._caution(predicted)
        schemes = predicted.schemes.only[: own.count]
        if own.may_extrapolate:
            leverage = np.asarray(predicted.schemes.leverage)[: own.count]
            schemes = shrink_by_leverage(schemes, leverage, baseline, own.loss)
        schemes = self._mix.engine.fence(schemes)

        # A row has a forecast if the expert for full history has, and the mix starts from that.
        start = schemes[own.baseline]
        start = np.where(np.isnan(start + baseline), baseline, start)
        if own.is_least_squares:
            start[caution.at] = np.where(np.isnan(baseline[caution.at]), np.nan, caution.ridge)
        if (doubted := caution.doubted()).at.size:
            schemes = np.array(schemes)
            schemes[:, doubted.at] = doubted.applied(schemes[:, doubted.at])
            start[doubted.at] = doubted.applied(start[doubted.at])

        # An expert with no forecast is not doubted, so it would wake with an unearned say.
        last, mean, seasonal = predicted.naive.values
        experts = [*schemes, last, mean, np.where(np.isnan(seasonal), last, seasonal)]
        experts[own.baseline] = start
        if self._mix.loss.domain:
            experts = [
                *self._mix.loss.clip_to_domain(np.asarray(experts), baseline, predicted.known)
            ]
        if self.families:
            experts.append(self.families.members(predicted, start, caution))
        return experts

    def step(
        self,
        state: AggregatorState | None,
        schedule: Schedule,
        predicted: GuardedPredictions,
        experts: list[Reals],
        marked: Flags | None,
    ) -> tuple[AggregatorState, Forecast]:
        assert state is not None
        assert state.fallback is not None
        targets, own = predicted.targets, experts[: self._mix.experts]
        record, issued, shares = rounds.step(
            self._mix, state.record, schedule, own, targets, marked
        )
        values, fallback, records, said = issued[:, -1], state.fallback, None, None
        simple = np.transpose(own[-len(naive.NAMES) :])
        if not self._mix.loss.predicts_scores:  # A target cannot stand in for a score.
            fallback, parts = fallback.step(schedule, values, simple, predicted, self._mix.loss)
            values = blended(values, simple, parts)
            shares = None if shares is None else with_parts(shares, parts[marked])
        if self.families and state.families:
            records, values, said = self.families.step(
                state.families, schedule, targets, values, experts[-1], marked
            )
        forecast = self._issued(values, predicted)._replace(shares=shares, families=said)
        return AggregatorState(record, fallback, records), forecast

    def family_shares(self, state: AggregatorState | None) -> Reals | None:
        if not (self.families and state and state.families):
            return None
        return self.families.shares(state.families)

    def shares(self, state: AggregatorState | None) -> Reals:
        assert state is not None
        assert state.fallback is not None
        return with_parts(self._mix.shares(state.record.cells), state.fallback.parts)


@dataclass(frozen=True)
class MixRule(Rule):
    name = "mix"
    picks_one = False

    def aggregator(self, candidates: Candidates, engine: Engine) -> MixAggregator:
        return MixAggregator(candidates, engine)

    def __str__(self) -> str:
        return self.name


MIX = MixRule()


def shrink_by_leverage(predictions: Reals, leverage: Reals, baseline: Reals, loss: Loss) -> Reals:
    """Pull each far extrapolation towards the baseline, before its error is known.

    A short memory that meets an unfamiliar row can be wrong by any amount, and a mixer learns that
    only afterwards. The error's spread grows as the root of the leverage, so cutting the departure
    in proportion to the leverage bounds it, on the scale of the score. Others pass unchanged.
    """
    far = np.nonzero(leverage > TRUSTED_LEVERAGE)
    result, base = predictions.copy(), loss.link(baseline[far[1]])
    departure = (loss.link(predictions[far]) - base) * (TRUSTED_LEVERAGE / leverage[far])
    result[far] = loss.response(base + departure)
    return result
