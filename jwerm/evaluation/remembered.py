"""How much a finished backtest remembers: as a half-life, and as weights for the rows."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.common.durations import Scale, Unit
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.half_lives import half_life_worth, weighted_quantiles
from jwerm.evaluation.scores import Scores
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.recipe import Recipe
from jwerm.weights import Expanding, Exponential, Family, Window

LEAST_SHARE = 1e-6
"""Schemes that hold no more than this between them say nothing about the memory."""


class Lengths:
    """How long each scheme's memory is. Arrays have a row for each model, or one for all.

    Attributes:
        half_lives: Each scheme's half-life, or that of an exponential with its n_eff, in steps.
    """

    def __init__(self, pipeline: ForecastPipeline, ages: Ages) -> None:
        self._recipe, self._ages = pipeline.recipe, ages
        self._speaks = [ages.counts.argmax()] if pipeline.timeline.shared else slice(None)
        found = [self._half_lives(family) for family in pipeline.recipe.weights.families]
        self.half_lives = np.hstack(found).repeat(pipeline.recipe.settings, axis=1)

    @cached_property
    def with_full_history(self) -> Reals:
        return np.pad(self.half_lives, ((0, 0), (0, 1)), constant_values=np.inf)

    def per_step(self, unit: Unit) -> Reals:
        return self._ages.per_step(unit)[self._speaks]

    def _half_lives(self, family: Family) -> Reals:
        per_step, rows = self.per_step(family.unit)[:, None], self._ages.counts[self._speaks]
        if isinstance(family, Exponential):
            return family.half_life / per_step
        per_row = self.per_step(Unit.ROWS)[:, None]
        if isinstance(family, Window):
            return half_life_worth(family.size / per_step * per_row, rows[:, None]) / per_row
        cap = self._recipe.max_rows if self._recipe.is_capped(family) else None
        lengths, which = np.unique_inverse(rows.clip(1, cap))
        n_eff = np.array([family.n_eff(length) for length in lengths])[which]
        return half_life_worth(n_eff, rows[:, None]) / per_row


class Shares(NamedTuple):
    """The parts of some forecasts, which lie along the first axis."""

    schemes: Reals  # Of the grid.
    full_history: Reals  # Where that was added to the grid.
    last_value: Reals
    mean: Reals
    seasonal: Reals

    @classmethod
    def of(cls, experts: Reals, recipe: Recipe, has_season: Flags | bool) -> "Shares":
        """From the shares of a rule's experts, which may stop short of the naive forecasts.

        Without a season, seasonal naive is the last value.
        """
        naive = np.zeros((len(experts), 3))
        naive[:, : experts.shape[1] - recipe.candidates] = experts[:, recipe.candidates :]
        added = experts[:, recipe.schemes : recipe.candidates].sum(axis=1)
        (last, mean, repeated), schemes = naive.T, experts[:, : recipe.schemes]
        seasonal = repeated * has_season
        return cls(schemes, added, last + (repeated - seasonal), mean, seasonal)

    @property
    def memories(self) -> Reals:
        """The schemes' shares, and last that of the others that forget nothing."""
        return np.column_stack([self.schemes, self.full_history + self.mean])


class Remembered:
    """Arrays have a row for each memory: one a series, or one for all.

    Attributes:
        shares: The parts of the latest forecast.
        half_life: The schemes' share-weighted median half-life, or the tuned one.
    """

    def __init__(
        self, pipeline: ForecastPipeline, state: ForecastState, scores: Scores, lengths: Lengths
    ) -> None:
        self._recipe, schemes = pipeline.recipe, pipeline.recipe.schemes
        self._tuned = None
        tuning, shares = state.predictor.tuning, pipeline.chooser.shares(state.aggregator)
        if tuning is not None and pipeline.recipe.tuned is not None:
            self._tuned = pipeline.recipe.tuned, np.exp(tuning.log_half_life)
            self.half_life = self._tuned[1] / lengths.per_step(self._tuned[0])
            none = np.zeros((len(self.half_life), self._recipe.candidates))
            self.shares = Shares.of(none, self._recipe, has_season=False)
        elif shares is not None:
            seasons = state.predictor.naive.review.rhythm.season > 0
            has_season = seasons if len(shares) > 1 else bool(seasons.any())
            self.shares = Shares.of(shares, self._recipe, has_season)
            self._profile = self.shares.memories
            # Where repeated targets have it all, the best scheme stands in.
            for memory in np.flatnonzero(~(self._profile.sum(axis=1) > LEAST_SHARE)):
                losses = scores.losses(memory if len(shares) > 1 else None, ordinary=True)
                best = losses.schemes[:schemes].argmin() if losses.rows else schemes
                self._profile[memory] = np.arange(schemes + 1) == best
            self.half_life = weighted_quantiles(lengths.with_full_history, self._profile, 0.5)[:, 0]

    def weights(self, ages: Ages, usable: Flags, own: Reals | None, memory: np.ndarray) -> Reals:
        """Row weights that average 1 in each model. Age 0 is its last usable row."""
        recipe = self._recipe
        usable, memory, counts = usable[ages.order], memory[ages.order], ages.counts
        model = ragged.owners(counts)
        newest = ragged.last(ragged.latest(usable, counts), counts, 0 * counts)[model]
        base = usable * (1.0 if own is None else own[ages.order])

        @cache
        def age(unit: Unit, scale: Scale = Scale.ELAPSED) -> Reals:
            clock = ages.clock(unit, scale)
            return ages.in_unit(np.where(usable, clock[newest] - clock, 0), unit, scale)

        def normalised(weights: Reals) -> Reals:
            totals = np.bincount(model, weights, len(counts))
            return weights / np.where(totals > 0, totals, np.inf)[model]

        if self._tuned is not None:
            result = base * 0.5 ** (age(self._tuned[0]) / self._tuned[1][memory])
        else:
            grid = self._profile[:, :-1].reshape(len(self._profile), len(recipe.weights), -1)
            shares = iter(np.column_stack([grid.sum(axis=2), self._profile[:, -1]]).T)
            result = np.zeros(len(usable))
            for family in (recipe.weights + Expanding()).families:
                capped = recipe.max_rows and recipe.is_capped(family)
                allowed = base * (age(Unit.ROWS) < recipe.max_rows) if capped else base
                distinct, which = np.unique_inverse(age(family.unit, family.scale))
                for profile in np.maximum(family(distinct), 0):
                    result += next(shares)[memory] * normalised(allowed * profile[which])
        return ragged.unsorted(normalised(result) * counts[model], ages.order)
