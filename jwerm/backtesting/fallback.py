"""At first, gives a naive forecast that has done as well as the mix a part of the forecast.

A mix of ninety experts can chase luck for a long time before its regret is small. The part is the
naive forecast's lead in total loss, over the lead that it would have had if it had been exact. The
running mean has the benefit of the doubt, and the others must prove themselves: one standard error
is added to its lead, and taken from theirs.
"""

from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals
from jwerm.backtesting.naive import NAMES
from jwerm.backtesting.turn import Turn
from jwerm.engines.xla.mixer import ROUNDING
from jwerm.losses import Loss
from jwerm.ragged import Ragged, Running

TIMES = 256
"""It ends once the errors of so many times are known, or one surprise would tell for good."""
_DOUBT = np.array([1 if name == "mean" else -1 for name in NAMES])


class Fallback(NamedTuple):
    """Arrays have a row for each memory."""

    sums: Reals  # Each naive forecast's lead, each one's had it been exact, the loss, the weight.
    times: Integers  # How many have had errors, up to `TIMES`.
    parts: Reals  # Each naive forecast's, in the latest forecast.

    @classmethod
    def start(cls, memories: int) -> "Fallback":
        sums, parts = np.zeros((memories, 2 * len(NAMES) + 2)), np.zeros((memories, len(NAMES)))
        return cls(sums, np.zeros(memories, np.int64), parts)

    @property
    def has_ended(self) -> bool:
        return bool((self.times == TIMES).all() and not self.parts.any())

    def advance(
        self, turn: Turn, mix: Reals, naive: Reals, targets: Reals, loss: Loss
    ) -> tuple["Fallback", Reals]:
        """From the forecasts for the turn's table, the parts in its new rows as (3, rows)."""
        view, new, own = (
            turn.by_memory,
            slice(len(turn.before.waiting.time), None),
            loss(mix, targets),
        )
        lead, possible = own - loss(naive, targets), loss(mix, naive) - loss(naive, naive)
        # Where all are exact, rounding would choose among them.
        is_exact = ~(np.abs(np.vstack([mix, naive]) - targets) > ROUNDING * np.abs(targets)).any(
            axis=0
        )
        weights = np.where(np.isnan(own) | is_exact, 0, turn.table.score_weights)
        terms = np.nan_to_num([*lead, *possible, own, np.ones_like(own)]) * weights
        (terms, weights, time), counts = view.learnt((terms.T, weights, turn.table.time))
        sums = Running.of(np.add, self.sums, Ragged(terms, counts))
        closes = np.zeros(len(time), np.int64)
        closes[ragged.ends_of_ties(time, counts)[weights > 0]] = 1
        times = Running.of(np.add, self.times, Ragged(closes, counts))

        parts = np.zeros((len(view.known), len(NAMES)))
        early = np.flatnonzero(times.after(view.known, view.owners) < TIMES)
        known = sums.after(view.known[early], view.owners[early])
        parts[early] = _parts(known, view.sorted(naive[:, new].T)[early])
        said = view.sorted(~np.isnan(mix[new]))
        latest = ragged.last(parts[said], ragged.sizes(view.owners[said], len(counts)), self.parts)
        return Fallback(sums.last, np.minimum(times.last, TIMES), latest), view.unsorted(parts).T


def _parts(sums: Reals, naive: Reals) -> Reals:
    """Only the one that leads most has a part."""
    lead, possible, (loss, weight) = *np.hsplit(sums[:, :-2], 2), sums[:, -2:].T
    mean_loss = loss / np.where(weight > 0, weight, 1)
    doubted = lead + _DOUBT * 2 * np.sqrt(possible.clip(0) * mean_loss[:, None])
    qualifies = (doubted > 0) & ~np.isnan(naive)
    rows, parts = np.flatnonzero(qualifies.any(axis=1)), np.zeros_like(lead)
    best = rows, np.where(qualifies, lead, -np.inf)[rows].argmax(axis=1)
    parts[best] = doubted[best] / np.maximum(possible[best], doubted[best])
    return parts


def blended(mix: Reals, naive: Reals, parts: Reals) -> Reals:
    return mix + np.where(parts > 0, parts * (naive - mix), 0).sum(axis=0)


def with_parts(shares: Reals, parts: Reals) -> Reals:
    """The experts' shares in some forecasts, from those in the mix. The forecasts come first."""
    shares = shares * (1 - parts.sum(axis=1, keepdims=True))
    shares[:, -len(NAMES) :] += parts
    return shares
