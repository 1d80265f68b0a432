"""Mixes the experts for one chunk of series, and notes what their errors will teach."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals, ratio
from jwerm.horizons.experts import experts
from jwerm.horizons.experts.experts import Rows, View
from jwerm.horizons.experts.refitted import Origins, Refitted
from jwerm.horizons.experts.regression import LARGEST_TARGET
from jwerm.horizons.online import shares
from jwerm.horizons.online.state import State
from jwerm.horizons.plan import Plan

ENOUGH_TARGETS = 0.7
"""A direct fit learns from an origin that has this share of its targets. It predicts the others."""
_UNIT_WHEN_CLOSED = 0.1


class Mixed(NamedTuple):
    """The forecasts from some origins.

    Attributes:
        fitted: Each direct fit's rows and the departures that it predicted, the series' own last.
    """

    origins: Origins
    view: View
    forecast: Float[np.ndarray, "series origins horizon"]
    members: Float[np.ndarray, "experts series origins horizon"]
    naive: Float[np.ndarray, "series origins horizon"]
    fitted: list[tuple[Rows, Reals]]

    @property
    def unit(self) -> Reals:
        """Errors grow with the series' recent spread, and with its season."""
        factor = _UNIT_WHEN_CLOSED + (1 - _UNIT_WHEN_CLOSED) * self.view.pattern.factor
        return self.view.spread * factor


class Mixer:
    """The forecasts of one block for one chunk.

    Args:
        state: The block's. The sums of the chunk's own series are added to it in place.
        coefficients: Those of each pooled fit.
        panel_shares: The experts' shares for each group of steps.

    Attributes:
        products, by_group: What the chunk adds to the waiting sums that all series share.
    """

    def __init__(
        self,
        plan: Plan,
        state: State,
        refitted: Refitted,
        series: Integers,
        coefficients: list[Reals],
        panel_shares: Reals,
    ) -> None:
        self._plan, self._state, self._refitted, self._series = plan, state, refitted, series
        self._block, self._coefficients = int(state.block[0]) - 1, coefficients
        self._weight = 1 / plan.share_of_origins(self._block)
        self.products = [np.zeros(own.waiting.shape) for own in state.products]
        self.by_group = np.zeros(state.by_group.waiting.shape)

        self._own = None
        if np.count_nonzero(plan.panel.first <= plan.refits[self._block]) < 2:
            self.shares = np.tile(panel_shares[plan.step_groups], (len(series), 1, 1))
            return
        self.shares = shares.of_series(plan, state.by_series.known[series], panel_shares)
        if len(state.own_products.known):
            sums = state.own_products.known[series]
            count = sums.shape[1]
            ridge = max(plan.horizon, count) * np.eye(count)
            self._own = np.linalg.solve(sums[..., :count] + ridge, sums[..., count:])

    def mixed(self, origins: Origins) -> Mixed:
        view, chosen, fitted = View(self._refitted, origins), origins.series[:, 0], []
        forecasts = view.local()
        baseline = "seasonal naive" if self._plan.scored_season > 1 else "last value"
        naive = np.broadcast_to(forecasts[list(experts.LOCAL).index(baseline)], forecasts[0].shape)
        for design, coefficients in zip(
            experts.designs(self._plan), self._coefficients, strict=True
        ):
            rows = view.rows(design)
            fitted.append((rows, self._predicted(rows.features, coefficients, origins)))
            forecasts.append(rows.forecast(fitted[-1][1]))
        own = forecasts[len(experts.LOCAL)]
        if self._own is not None:
            rows = view.own_rows(own)
            fitted.append((rows, rows.features @ self._own[chosen]))
            own = rows.forecast(fitted[-1][1])
        members, (low, high) = np.empty((len(forecasts) + 1, *naive.shape)), view.bounds()
        for member, forecast in zip(members, [*forecasts, own], strict=True):
            np.minimum(np.maximum(forecast, low, out=member), high, out=member)
        mix = np.einsum("ksoh,ksh->soh", members, np.moveaxis(self.shares[chosen], 2, 0).copy())
        return Mixed(origins, view, mix, members, naive, fitted)

    def learn(self, mixed: Mixed, actual: Float[np.ndarray, "series origins horizon"]) -> None:
        """Note the errors of origins that all the chosen series share.

        An error of size e above `shares.LARGE_ERROR` has a weight in proportion to 1 / e, as under
        an absolute loss. That would forecast nothing for a series that is mostly 0, so e is first
        multiplied by ``damping``, the square of the share of targets that are not 0.
        """
        targets = mixed.origins.periods[0, :, None] + np.arange(1, self._plan.horizon + 1)
        waits = self._plan.waits(self._block, targets)
        damping = self._refitted.at(self._refitted.presence, mixed.origins)[..., None] ** 2
        self._learn_fits(mixed, actual, waits[:, -1], damping)
        self._learn_shares(mixed, actual, waits, damping)

    def _learn_fits(self, mixed: Mixed, actual: Reals, waits: Integers, damping: Reals) -> None:
        series, is_missing = self._series[mixed.origins.series[:, 0]], np.isnan(actual)
        is_usable = is_missing.mean(axis=2, keepdims=True) <= 1 - ENOUGH_TARGETS
        for place, (rows, predicted) in enumerate(mixed.fitted):
            targets = np.where(is_missing, predicted, rows.departure(actual))
            targets.clip(-LARGEST_TARGET, LARGEST_TARGET, out=targets)
            size = abs(targets - predicted).mean(axis=2, keepdims=True) * damping
            weight = self._weight * is_usable * (rows.unit > 0)
            root = np.sqrt(weight / np.maximum(size / shares.LARGE_ERROR, 1))
            features, targets = rows.features * root, targets * root
            if place < len(self.products):
                self._add_pooled(
                    self.products[place], features, targets, waits, mixed.origins.periods[0]
                )
                continue
            for wait in np.unique(waits):
                both = np.concatenate(
                    [features[:, waits == wait], targets[:, waits == wait]], axis=2
                )
                self._state.own_products.waiting[wait, series] += (
                    features[:, waits == wait].mT @ both
                )

    def _learn_shares(self, mixed: Mixed, actual: Reals, waits: Integers, damping: Reals) -> None:
        series, is_known = self._series[mixed.origins.series[:, 0]], ~np.isnan(actual)
        per_move, actual = ratio(1, mixed.view.move), np.where(is_known, actual, 0)
        size = abs(mixed.forecast - actual) * per_move * damping
        divisor = np.maximum(size, shares.LARGE_ERROR) * np.maximum(size / shares.VAST_ERROR, 1)
        errors = np.empty((len(mixed.members) + 1, *actual.shape))
        errors[-1] = np.sqrt(self._weight) * (is_known & (per_move > 0))
        np.subtract(mixed.members, actual, out=errors[:-1])
        errors[:-1] *= errors[-1] * per_move / np.sqrt(divisor)
        cells, groups = (
            errors.reshape(len(errors), len(series), -1),
            np.tile(self._plan.step_groups, len(waits)),
        )
        self._state.by_series.waiting[:, series] += shares.products(
            cells, waits.ravel(), groups, self.by_group
        )

    def _predicted(self, features: Reals, coefficients: Reals, origins: Origins) -> Reals:
        if len(coefficients) == 1 or self._plan.hours is None:
            flat = features.reshape(-1, features.shape[2]) @ coefficients[0]
            return flat.reshape(*features.shape[:2], -1)
        hours = np.broadcast_to(self._plan.hours[origins.periods], features.shape[:2])
        found = np.empty((*hours.shape, self._plan.horizon))
        for hour in np.unique(hours):
            found[hours == hour] = features[hours == hour] @ coefficients[hour]
        return found

    def _add_pooled(
        self, sums: Reals, features: Reals, targets: Reals, waits: Integers, origins: Integers
    ) -> None:
        groups, count, hours = sums.shape[1], features.shape[2], self._plan.hours
        keys = waits * groups + (0 if groups == 1 or hours is None else hours[origins])
        for key in np.unique(keys):
            at = slice(None) if keys.min() == keys.max() else keys == key
            own, total = features[:, at].reshape(-1, count), sums[divmod(key, groups)]
            total[:, :count] += own.T @ own
            total[:, count:] += own.T @ targets[:, at].reshape(len(own), -1)
