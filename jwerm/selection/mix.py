"""The online mix, as rows arrive and their targets follow."""

import numpy as np

from jwerm.arrays import Flags, Integers, Reals
from jwerm.engines import Engine
from jwerm.engines.interface import INNER_MIXERS, MixerState

TRUSTED_LEVERAGE = 2


class Mix:
    """Mixes experts' forecasts, and remembers each row until its target is known.

    Regret is measured against the forecast that was actually issued, however long ago that was.
    The mix starts from the expert ``baseline``, which must have a forecast in every row.
    """

    def __init__(self, experts: int, baseline: int, engine: Engine) -> None:
        self._engine = engine
        self._order = np.append(np.delete(np.arange(experts), baseline), baseline)
        self._state = MixerState.fresh(experts)
        self._forecasts, self._issued = np.empty((experts, 0)), np.empty((0, INNER_MIXERS + 1))
        self._targets, self._learned = np.empty(0), 0

    @property
    def shares(self) -> Reals:
        """Each expert's part in the latest forecast."""
        return self._state.shares[np.argsort(self._order)]

    def reveal(self, targets: Reals) -> None:
        """Hold the next rows' targets until a forecast may use them. NaN teaches nothing."""
        self._targets = np.append(self._targets, targets)

    def go_back_to(self, earlier: "Mix") -> None:
        """Keep only what a copy had learnt. Forecasts still waiting for a target teach nothing."""
        self._state, self._issued = earlier._state, np.full_like(self._issued, np.nan)

    def advance(self, forecasts: Reals, known: Integers, voided: Flags) -> Reals:
        """Mix the next rows.

        Args:
            forecasts: (experts, rows). NaN sits a row out.
            known: For each row, how many rows of the history have revealed their target.
            voided: The rows that get no forecast.
        """
        forecasts = np.hstack([self._forecasts, forecasts[self._order]])
        forecasts[-1, -len(known) :][voided] = np.nan
        done = int(known[-1]) - self._learned
        self._state, issued = self._engine.mix(
            self._state, forecasts, self._issued, self._targets[:done], known - self._learned
        )
        self._targets, self._learned = self._targets[done:], self._learned + done
        self._forecasts, self._issued = forecasts[:, done:].copy(), issued[done:].copy()
        return issued[-len(known) :, -1]


def tamed(predictions: Reals, leverage: Reals, baseline: Reals) -> Reals:
    """Pull each far extrapolation towards the baseline, before its error is known.

    A short memory that meets an unfamiliar row can be wrong by any amount, and a mixer learns that
    only afterwards. The error's spread grows as the root of the leverage, so cutting the departure
    in proportion to the leverage bounds it. Other predictions pass unchanged.
    """
    far = np.nonzero(leverage > TRUSTED_LEVERAGE)
    result, base = predictions.copy(), baseline[far[1]]
    result[far] = base + (predictions[far] - base) * (TRUSTED_LEVERAGE / leverage[far])
    return result
