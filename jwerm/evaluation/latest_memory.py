"""How much a finished backtest remembers: as a half-life, and as weights for the rows."""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.durations import Scale, Unit
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.half_lives import SchemeHalfLives, weighted_quantiles
from jwerm.evaluation.scores import ScoreSummary
from jwerm.evaluation.shares import LEAST_SHARE, Shares
from jwerm.online.chunks import ChunkedState
from jwerm.online.forecasting import ForecastPipeline
from jwerm.weights import Expanding


class LatestMemory:
    """The memory behind the latest forecast. Arrays have a row for each series, or one for all.

    Attributes:
        shares: The shares in that forecast.
        half_life: The schemes' share-weighted median half-life, or the tuned one, in steps.
    """

    def __init__(
        self,
        pipeline: ForecastPipeline,
        state: ChunkedState,
        scores: ScoreSummary,
        half_lives: SchemeHalfLives,
    ) -> None:
        self._recipe = recipe = pipeline.recipe
        aggregator = pipeline.aggregator
        assert aggregator is not None
        tuning = state.gathered(lambda own: own.predictor.tuning)
        shares = state.gathered(lambda own: aggregator.shares(own.aggregator))
        if tuning is not None and recipe.tuned is not None:
            self._tuned_half_life = np.exp(tuning.log_half_life)
            self.half_life = self._tuned_half_life / half_lives.per_step(recipe.tuned)
            zeros = np.zeros((len(self.half_life), recipe.candidates))
            self.shares = Shares.of(zeros, recipe, has_season=False)
        elif shares is not None:
            is_seasonal = state.gathered(lambda own: own.predictor.naive.review.rhythm.season) > 0
            has_season = is_seasonal if len(shares) > 1 else bool(is_seasonal.any())
            self.shares = Shares.of(shares, recipe, has_season)
            self._memories = self._memories_or_best(scores)
            medians = weighted_quantiles(half_lives.with_full_history, self._memories, 0.5)
            self.half_life = medians[:, 0]

    def weights(
        self,
        ages: Ages,
        usable: Bool[np.ndarray, " rows"],
        given: Float[np.ndarray, " rows"] | None,
        memory: Int[np.ndarray, " rows"],
    ) -> Float[np.ndarray, " rows"]:
        """Give row weights that average 1 in each model. Age 0 is its last usable row.

        Args:
            usable: The rows that are to have any weight.
            given: The user's own weights, if any.
            memory: Which memory each row's series has.
        """
        recipe, counts = self._recipe, ages.counts
        usable, memory = usable[ages.order], memory[ages.order]
        model = ragged.owners(counts)
        newest = ragged.last(ragged.latest(usable, counts), counts, np.zeros_like(counts))[model]
        base = usable * (1.0 if given is None else given[ages.order])

        @cache
        def age(unit: Unit, scale: Scale = Scale.ELAPSED) -> Reals:
            clock = ages.clock(unit, scale)
            return ages.in_unit(np.where(usable, clock[newest] - clock, 0), unit, scale)

        def normalised(weights: Reals) -> Reals:
            totals = np.bincount(model, weights, len(counts))
            return weights / np.where(totals > 0, totals, np.inf)[model]

        if recipe.tuned is not None:
            weights = base * 0.5 ** (age(recipe.tuned) / self._tuned_half_life[memory])
        else:
            shares, weights = iter(self._shares_of_weightings()), np.zeros(len(usable))
            for family in (recipe.memories + Expanding()).families:
                is_capped = recipe.max_rows and recipe.is_capped(family)
                allowed = base * (age(Unit.ROWS) < recipe.max_rows) if is_capped else base
                distinct, which = np.unique_inverse(age(family.unit, family.scale))
                for profile in np.maximum(family(distinct), 0):
                    weights += next(shares)[memory] * normalised(allowed * profile[which])
        return ragged.unsorted(normalised(weights) * counts[model], ages.order)

    def _memories_or_best(self, scores: ScoreSummary) -> Float[np.ndarray, "memories grid+1"]:
        """Give `Shares.memories`. Where repeated targets have it all, the best scheme stands in."""
        shares, grid = self.shares.memories, self._recipe.schemes
        for memory in np.flatnonzero(~(shares.sum(axis=1) > LEAST_SHARE)):
            losses = scores.losses(memory if len(shares) > 1 else None, ordinary=True)
            best = losses.schemes[:grid].argmin() if losses.rows else grid
            shares[memory] = np.arange(grid + 1) == best
        return shares

    def _shares_of_weightings(self) -> Float[np.ndarray, "weightings+1 memories"]:
        """Add up the shares of each weighting's settings. Full history's comes last."""
        grid, full_history = self._memories[:, :-1], self._memories[:, -1]
        by_weighting = grid.reshape(len(grid), len(self._recipe.memories), -1).sum(axis=2)
        return np.column_stack([by_weighting, full_history]).T
