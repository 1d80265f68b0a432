"""The online mix of experts, whose rule is in ``engines/xla/mixer.py``."""

from dataclasses import dataclass

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.losses import Logistic, Loss, Poisson
from jwerm.numerics.layouts import INNER_MIXERS, MixerState, zeros
from jwerm.numerics.problems import Rounds

TRUSTED_LEVERAGE = 2


@dataclass(frozen=True)
class Mix:
    """Regret is measured against the forecast that was actually issued, however long ago that was.

    The mix starts from the expert ``baseline``. Its forecast is the last output.
    """

    experts: int
    baseline: int
    engine: Engine
    loss: Loss
    outputs: int = INNER_MIXERS + 1

    def start(self, series: int) -> Reals:
        return zeros(series, MixerState.shapes(self.experts))

    def run(self, state: Reals, rounds: Rounds) -> tuple[Reals, Reals]:
        return self.traced(state, rounds, None)[:2]

    def traced(
        self, state: Reals, rounds: Rounds, marked: Flags | None
    ) -> tuple[Reals, Reals, Reals]:
        """``run``, and then the shares in each marked row, if that was forecast."""
        return self.engine.mix(state, rounds, self.baseline, self.loss, marked)

    def shares(self, state: Reals) -> Reals:
        """Each expert's part in each series' latest forecast."""
        return state[:, -self.experts :]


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


def clip_to_domain(loss: Loss, experts: Reals, baseline: Reals, rows: Integers) -> Reals:
    """Keep forecasts from being surer than so many rows can justify.

    These losses have no bound, and nor have their slopes: one sure forecast that failed would
    otherwise outweigh all that the mixers have learnt.
    """
    if isinstance(loss, Logistic):
        return experts.clip(0.5 / (rows + 1), 1 - 0.5 / (rows + 1))
    return np.maximum(experts, baseline / 100) if isinstance(loss, Poisson) else experts
