"""Mixes each bank of filters, then the families, and last that blend with the grid's own mix.

The last step is the regret-based mix, which soon turns to the grid if the blend goes wrong.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.losses import Loss
from jwerm.online.aggregators import rounds
from jwerm.online.aggregators.mixers import Mix, Simplex
from jwerm.online.aggregators.rounds import Record
from jwerm.online.families.families import Families
from jwerm.online.safeguards.beginning import Caution
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

HALF_LIFE = 512
"""Of the errors that the shares are fitted to, in steps."""


class FamilyRecords(NamedTuple):
    filters: Record
    adapted: Record | None
    across: Record
    final: Record


class FamilyForecasts(NamedTuple):
    """What the families said of a block's rows.

    Attributes:
        values: Each one's own forecasts, or NaN where it had none.
        members: Those of the filters, and then of any layer and its filters.
        shares: The families' shares at the marked rows.
        filter_shares: The filters' shares in their own family, at those rows.
    """

    values: Float[np.ndarray, "families rows"]
    members: Float[np.ndarray, "members rows"]
    shares: Float[np.ndarray, "marked families"] | None
    filter_shares: Float[np.ndarray, "marked filters"] | None


class AcrossFamilies:
    """Under the squared loss each mixer is the simplex, and under any other the regret-based mix.

    Attributes:
        within, across: The mixer of a bank of filters, and that of the families.
        final: The mixer of their blend and the grid's mix.
    """

    def __init__(self, families: Families, loss: Loss, engine: Engine) -> None:
        self._has_layer, self._loss = families.has_layer, loss
        self._filters, count = len(families.bank), len(families.names)
        self.within: Mix | Simplex = Mix(self._filters, 0, engine, loss)
        self.across: Mix | Simplex = Mix(count, 0, engine, loss)
        self.final = Mix(2, 0, engine, loss)
        if loss.is_squared:
            # Each starts from its first expert. Only the two linear families are trusted unseen.
            even, linear = np.full(self._filters, 1 / self._filters), (np.arange(count) < 2) / 2
            self.within = Simplex(even, np.eye(self._filters)[0], HALF_LIFE, engine)
            self.across = Simplex(linear, np.eye(count)[0], HALF_LIFE, engine)

    def init(self, memories: int) -> FamilyRecords:
        return FamilyRecords(
            Record.init(self.within, memories),
            Record.init(self.within, memories) if self._has_layer else None,
            Record.init(self.across, memories),
            Record.init(self.final, memories),
        )

    def shares(self, state: FamilyRecords) -> Float[np.ndarray, "memories families"]:
        """Give each family's part in the latest forecast."""
        return _overall(
            self.across.shares(state.across.cells), self.final.shares(state.final.cells)
        )

    def members(
        self, predicted: GuardedPredictions, start: Reals, caution: Caution
    ) -> Float[np.ndarray, "members rows"]:
        """Hold the experts within half a range of the known targets and of the grid's ``start``.

        The layer and its filters are silent where the static one corrects it by more than that.
        """
        assert predicted.families is not None
        filters, layer, adapted = predicted.families
        members = np.vstack([own for own in (filters.only, layer, adapted) if own is not None])
        if (doubted := caution.doubted()).at.size:
            members[:, doubted.at] = doubted.applied(members[:, doubted.at])
        low = np.minimum(predicted.extremes.least, start)
        high = np.maximum(predicted.extremes.largest, start)
        margin = (high - low) / 2
        np.minimum(np.maximum(members, low - margin, out=members), high + margin, out=members)
        if layer is not None:  # Between its refits it knows nothing of a new kind of peak.
            own = members[self._filters :]
            own[:, abs(own[1] - own[0]) > margin] = np.nan
        return self._loss.clip_to_domain(members, predicted.baseline, predicted.known)

    def step(
        self,
        state: FamilyRecords,
        schedule: Schedule,
        targets: Reals,
        grid: Reals,
        members: Reals,
        marked: Flags | None,
    ) -> tuple[FamilyRecords, Reals, FamilyForecasts]:
        """Give the next records, the forecasts, and what lay behind them."""
        count, adapted = self._filters, None
        filters, issued, filter_shares = rounds.step(
            self.within, state.filters, schedule, members[:count], targets, marked
        )
        each = [grid, issued[:, -1]]
        if state.adapted is not None:
            adapted, issued, _ = rounds.step(
                self.within, state.adapted, schedule, members[count + 1 :], targets
            )
            each += [members[count], issued[:, -1]]
        values = experts = np.vstack(each)
        if isinstance(self.across, Mix):  # There a silent expert would wake with an unearned say.
            experts = np.where(np.isnan(values), grid, values)
        across, issued, shares = rounds.step(
            self.across, state.across, schedule, experts, targets, marked
        )
        final, issued, last_shares = rounds.step(
            self.final, state.final, schedule, [issued[:, -1], grid], targets, marked
        )
        shares = None if shares is None or last_shares is None else _overall(shares, last_shares)
        said = FamilyForecasts(values, members, shares, filter_shares)
        return FamilyRecords(filters, adapted, across, final), issued[:, -1], said


def _overall(across: Reals, final: Reals) -> Reals:
    """Give the families' shares, from those in their blend and those of the blend and the grid."""
    shares = across * final[:, :1]
    shares[:, 0] += final[:, 1]
    return shares
