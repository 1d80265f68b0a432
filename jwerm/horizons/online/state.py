"""All that a run has learnt by the start of a block."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers
from jwerm.horizons.experts import experts
from jwerm.horizons.experts.regression import Regression
from jwerm.horizons.online import intervals, shares
from jwerm.horizons.online.delayed import Delayed
from jwerm.horizons.plan import Plan

PERIODS_FOR_OWN_FITS = 128
OWN_FADING = 0.95


class Latest(NamedTuple):
    """What was said of each row at its last target. After the steps comes their sum.

    Attributes:
        origin: The period of that target, or -1 while nothing has been said.
        ends: The lower and the upper ends of each level's intervals.
        shares: The experts' mean shares over the steps.
        lateness: The mean age of the targets behind a series' level.
    """

    origin: Int[np.ndarray, " rows"]
    forecast: Float[np.ndarray, "rows horizon+1"]
    unit: Float[np.ndarray, "rows horizon+1"]
    floor: Float[np.ndarray, " rows"]
    ends: Float[np.ndarray, "rows 2 levels horizon+1"]
    shares: Float[np.ndarray, "rows experts"]
    lateness: Float[np.ndarray, " rows"]

    @classmethod
    def init(cls, rows: int, horizon: int, levels: int, experts: int) -> "Latest":
        shapes = (horizon + 1,), (horizon + 1,), (), (2, levels, horizon + 1), (experts,), ()
        return cls(np.full(rows, -1), *(np.full((rows, *shape), np.nan) for shape in shapes))


class State(NamedTuple):
    """The waiting sums have read the targets of a horizon beyond the block's start.

    Attributes:
        fits: Those of the pooled designs,
        products: and their rows' products, which the fits take in as they become known.
        own_products: Those of each series' own fit. There are none in the first periods.
        by_group, by_series: The products of the experts' errors.
        sizes, histogram: The sums behind the intervals.
    """

    block: Int[np.ndarray, "1"]
    fits: tuple[Regression, ...]
    products: tuple[Delayed, ...]
    own_products: Delayed
    by_group: Delayed
    by_series: Delayed
    sizes: Delayed
    histogram: Delayed
    latest: Latest

    @classmethod
    def init(cls, plan: Plan, levels: int) -> "State":
        panel, horizon, count = plan.panel, plan.horizon, len(experts.priors(plan))
        groups, rows, own = plan.step_groups[-1] + 1, len(panel.kinds), experts.own_features(plan)
        fits = tuple(
            Regression.init(
                design.grid, design.groups, experts.pooled_features(plan, design), horizon
            )
            for design in experts.designs(plan)
        )
        return cls(
            block=np.zeros(1, np.int64),
            fits=fits,
            products=tuple(Delayed.init(*fit.unused.shape) for fit in fits),
            own_products=Delayed.init(0, own, own + horizon),
            by_group=Delayed.init(groups, count + 1, count + 1),
            by_series=Delayed.init(panel.series, count + 1, count + 1),
            sizes=Delayed.init(rows, 2, groups + 1),
            histogram=Delayed.init(1 + len(panel.totals), horizon + 1, intervals.BINS),
            latest=Latest.init(rows, horizon, levels, count),
        )

    def advanced(self, plan: Plan) -> "State":
        """Take in what the block's refit knows. The arrays that the block adds to are copies."""
        block = int(self.block[0])
        refits = int(plan.waits(block, plan.refits[block + 1] - 1 + plan.horizon)) + 1
        ageing = plan.ageing(block)
        products = tuple(own.advanced(refits, fading=0) for own in self.products)
        fits = []
        for design, fit, new in zip(experts.designs(plan), self.fits, products, strict=True):
            fit = fit._replace(unused=fit.unused + new.known)
            fits.append(
                fit if block % design.every else fit.solved(design.grid, shares.FADING, ageing)
            )
        own = self.own_products
        if plan.refits[block] >= PERIODS_FOR_OWN_FITS and not len(own.known):
            own = Delayed.init(plan.panel.series, *own.known.shape[1:])
        return State(
            self.block + 1,
            tuple(fits),
            products,
            own.advanced(refits, OWN_FADING**ageing),
            *(
                sums.advanced(refits, shares.FADING**ageing)
                for sums in (self.by_group, self.by_series)
            ),
            *(
                sums.advanced(refits, intervals.FADING**ageing)
                for sums in (self.sizes, self.histogram)
            ),
            Latest._make(map(np.copy, self.latest)),
        )

    def among(self, plan: Plan, places: Integers) -> "State":
        """Give the state of a panel with more rows, among which this one's have these places."""
        levels, series = self.latest.ends.shape[2], places[: len(self.by_series.known)]
        empty = State.init(plan, levels)
        for whole, part in zip(empty.latest, self.latest, strict=True):
            whole[places] = part

        def spread(sums: Delayed, at: Integers, count: int) -> Delayed:
            known = np.zeros((count, *sums.known.shape[1:]))
            waiting = np.zeros((len(sums.waiting), *known.shape))
            known[at], waiting[:, at] = sums
            return Delayed(known, waiting)

        own, count = self.own_products, plan.panel.series
        return self._replace(
            own_products=spread(own, series, count) if len(own.known) else own,
            by_series=spread(self.by_series, series, count),
            sizes=spread(self.sizes, places, len(plan.panel.kinds)),
            latest=empty.latest,
        )
