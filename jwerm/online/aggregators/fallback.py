"""At first, gives a naive forecast that has done as well as the mix a part of the forecast.

A mix of ninety experts can chase luck for a long time before its regret is small. The part is the
naive forecast's lead in total loss, over the lead that it would have had if it had been exact. The
running mean has the benefit of the doubt, and the others must prove themselves: one standard error
is added to its lead, and taken from theirs.

Until the mix has errors to go by, and at doubtful rows, their record in the warm-up speaks instead.
"""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Ragged, Running
from jwerm.losses import Loss
from jwerm.numerics.mixer import FIRST_ROWS, ROUNDING
from jwerm.online.naive.naive import NAMES
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

TIMES = 256
"""It ends once the errors of so many times are known, or one surprise would tell for good."""
_DOUBT = np.array([1 if name == "mean" else -1 for name in NAMES])


class Fallback(NamedTuple):
    """The first three have a row for each memory."""

    sums: Reals  # Each naive forecast's lead, each one's had it been exact, the loss, the weight.
    times: Integers  # How many have had errors, up to `TIMES`.
    parts: Reals  # Each naive forecast's, in the latest forecast.
    waiting: Reals  # For each waiting row, the mix as it leant and the naive forecasts.

    @classmethod
    def init(cls, memories: int) -> "Fallback":
        sums, parts = np.zeros((memories, 2 * len(NAMES) + 2)), np.zeros((memories, len(NAMES)))
        return cls(sums, np.zeros(memories, np.int64), parts, np.empty((0, 1 + len(NAMES))))

    @property
    def has_ended(self) -> bool:
        return bool((self.times == TIMES).all() and not self.parts.any())

    def step(
        self,
        schedule: Schedule,
        mix: Reals,
        naive: Reals,
        predicted: GuardedPredictions,
        loss: Loss,
    ) -> tuple["Fallback", Reals]:
        """Give the naive forecasts' parts in the new rows, as (rows, 3)."""
        if self.has_ended:
            return self._replace(waiting=self.waiting[:0]), np.zeros_like(naive)
        lean, targets = predicted.caution.lean(predicted.naive), predicted.targets
        groups, table = schedule.by_memory, np.full((len(targets), 1 + len(NAMES)), np.nan)
        new = slice(len(targets) - len(mix), None)
        table[new] = np.column_stack([mix, naive])
        if len(self.waiting) == new.start:  # They are not kept while it has ended for all.
            table[: new.start] = self.waiting
        # Where all are exact, rounding would choose among them.
        errs = np.abs(table - targets[:, None]) > ROUNDING * np.abs(targets[:, None])
        weights = schedule.table.score_weights * (errs.any(axis=1) & ~np.isnan(table[:, 0]))
        (counted, time), counts = groups.learnt((weights > 0, schedule.table.time))
        closes = np.zeros(len(time), np.int64)
        closes[ragged.ends_of_ties(time, counts)[counted]] = 1
        times = Running.of(np.add, self.times, Ragged(closes, counts))
        known = groups.unsorted(times.after(groups.known_in_table, groups.owners))

        strength = np.where(known < FIRST_ROWS, 1, lean.doubt) * (known < TIMES)
        prior = lean.parts * strength[:, None]
        table[new, 0] = blended(mix, naive, prior)
        sums = Running.of(
            np.add, self.sums, groups.learnt(_terms(table, targets, loss) * weights[:, None])
        )
        earned = _parts(groups.unsorted(sums.after(groups.known_in_table, groups.owners)), naive)
        earned[known >= TIMES] = 0
        parts = earned + (1 - earned.sum(axis=1, keepdims=True)) * prior

        said = groups.sorted(~np.isnan(mix))
        latest = ragged.last(
            groups.sorted(parts)[said], ragged.sizes(groups.owners[said], len(counts)), self.parts
        )
        rest = schedule.still_waiting
        return Fallback(sums.last, np.minimum(times.last, TIMES), latest, table[rest]), parts


def _terms(table: Reals, targets: Reals, loss: Loss) -> Reals:
    mix, naive = table[:, 0], table[:, 1:].T
    own = loss(mix, targets)
    lead, possible = own - loss(naive, targets), loss(mix, naive) - loss(naive, naive)
    return np.nan_to_num(np.column_stack([*lead, *possible, own, np.ones_like(own)]))


def _parts(sums: Reals, naive: Reals) -> Reals:
    """Only the one that leads most has a part."""
    lead, possible, (loss, weight) = *np.hsplit(sums[:, :-2], 2), sums[:, -2:].T
    mean_loss = loss / np.where(weight > 0, weight, 1)
    doubted = lead + _DOUBT * 2 * np.sqrt(possible.clip(0) * mean_loss[:, None])
    qualifies = (doubted > 1e-9 * loss[:, None]) & ~np.isnan(naive)
    rows, parts = np.flatnonzero(qualifies.any(axis=1)), np.zeros_like(lead)
    best = rows, np.where(qualifies, lead, -np.inf)[rows].argmax(axis=1)
    parts[best] = doubted[best] / np.maximum(possible[best], doubted[best])
    return parts


def blended(mix: Reals, naive: Reals, parts: Reals) -> Reals:
    if not parts.any():
        return mix
    return mix + np.where(parts > 0, parts * (naive - mix[:, None]), 0).sum(axis=1)


def with_parts(shares: Reals, parts: Reals) -> Reals:
    """Turn the experts' shares in the mix into their shares in the forecasts, row by row."""
    shares = shares * (1 - parts.sum(axis=1, keepdims=True))
    shares[:, -len(NAMES) :] += parts
    return shares
