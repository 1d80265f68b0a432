"""The loop over a panel's blocks of origins. Each block refits, forecasts, and notes its errors.

A *block* is the origins between two refits. A *chunk* is the series that one thread refits
together, and a *piece* is as many of a chunk's series and origins as fit the cache.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.common.blas import one_blas_thread
from jwerm.common.prefetch import map_in
from jwerm.common.resources import cores
from jwerm.horizons.experts import experts
from jwerm.horizons.experts.refitted import Origins, Refitted, span_of
from jwerm.horizons.online import shares
from jwerm.horizons.online.intervals import Calibration
from jwerm.horizons.online.issued import Issued, unit_of_sum, with_sum, with_unit_of_sum
from jwerm.horizons.online.mixing import Mixed, Mixer
from jwerm.horizons.online.state import State
from jwerm.horizons.plan import YOUNGEST_SCORED, Plan

SERIES_IN_CHUNK = 16, 384
"""The fewest and the most that pool their seasons and effects. Long histories get fewer."""
_PARTS_OF_TOTALS = 6
_CELLS_IN_CHUNK, _CELLS_IN_PIECE = 1 << 21, 1 << 16


class Wanted(NamedTuple):
    """What a run gives beside its state. Several threads use these, for different rows.

    Attributes:
        score: It is called with every backtested forecast.
        current: The forecast that the user has today, for each series and period.
        forecasts: An array to fill with the forecasts from every origin.
    """

    score: Callable[[Issued, Calibration], None] | None = None
    current: Float[np.ndarray, "series periods"] | None = None
    forecasts: Float[np.ndarray, "periods series horizon"] | None = None


def scan(
    plan: Plan, levels: tuple[float, ...], state: State, stop: int, wanted: Wanted
) -> Iterator[State]:
    """Yield the state after each block, up to the one numbered ``stop``."""
    with one_blas_thread(), ThreadPoolExecutor(cores(), "jwerm") as pool:
        while state.block[0] < stop:
            state = _Block(plan, levels, state, wanted).run(pool)
            yield state


class _Sums(NamedTuple):
    """What a chunk adds to the sums that all series share."""

    waiting: list[Reals]  # In the order of `_Block._shared`.
    totals: Reals  # Its part in the totals' backtest.


class _Block:
    def __init__(self, plan: Plan, levels: tuple[float, ...], state: State, wanted: Wanted) -> None:
        self._plan, self._panel, self._wanted = plan, plan.panel, wanted
        self._block, self._state = int(state.block[0]), state.advanced(plan)
        state, prior = self._state, np.array([*experts.priors(plan).values()])
        self._tested, self._untested = plan.origins(self._block)
        self._periods = range(plan.refits[self._block], plan.refits[self._block + 1])
        self._weight = 1 / plan.share_of_origins(self._block)
        self._shares = shares.of_panel(plan, state.by_group.known, prior)
        self._calibration = Calibration.of(plan, levels, state.sizes.known, state.histogram.known)
        self._coefficients = [
            fit.coefficients(design.grid)
            for design, fit in zip(experts.designs(plan), state.fits, strict=True)
        ]
        self._shared = [own.waiting for own in (*state.products, state.by_group, state.histogram)]

    def run(self, pool: ThreadPoolExecutor) -> State:
        chunks, totals = self._chunks(), 0
        for start in range(0, len(chunks), at_once := 2 * cores()):
            for sums in map_in(pool, self._of_chunk, chunks[start : start + at_once]):
                totals += sums.totals
                for whole, part in zip(self._shared, sums.waiting, strict=True):
                    whole += part
        if self._panel.totals and chunks and self._tested.size:
            self._learn_and_score(
                self._issued_totals(np.asarray(totals)), self._state.histogram.waiting
            )
        if self._panel.totals and self._panel.periods - 1 in self._periods:
            self._record_totals()
        return self._state

    def _chunks(self) -> list[Integers]:
        """Deal the series out in the order of their starts, so that a new one moves no other."""
        panel, start, span = self._panel, self._periods.start, span_of(self._plan, self._block)
        cells = (start + 1 - span.start) * (1 + len(panel.ahead))
        size = np.clip(_CELLS_IN_CHUNK // cells, *SERIES_IN_CHUNK)
        count = max(-(-np.count_nonzero(panel.first <= start) // size), 1)
        order = panel.first.argsort(kind="stable")
        is_read = (panel.first < self._periods.stop) & (panel.last >= span.start)
        chunks = (order[place::count] for place in range(count))
        return [own[is_read[own]] for own in chunks if is_read[own].any()]

    def _of_chunk(self, series: Integers) -> _Sums:
        plan, panel, kept = self._plan, self._panel, self._wanted.forecasts
        refitted = Refitted(plan, series, self._block)
        mixer = Mixer(plan, self._state, refitted, series, self._coefficients, self._shares)
        histogram = np.zeros(self._state.histogram.waiting.shape)
        rows = len(panel.kinds) - panel.series
        totals = np.zeros((rows, len(self._tested), _PARTS_OF_TOTALS, plan.horizon))

        live = np.flatnonzero(panel.last[series] >= self._periods.start)
        for origins, at in self._pieces(live, self._tested):
            mixed = mixer.mixed(origins)
            had_target = refitted.at(refitted.is_present, origins)[..., None]
            actual = np.where(had_target, refitted.ahead(refitted.actual, origins), np.nan)
            mixer.learn(mixed, actual)
            issued = self._issued(series, refitted, mixed, actual)
            self._learn_and_score(issued, histogram)
            if panel.totals:
                totals[:, at] += panel.summed(issued.rows, _parts_of_totals(issued))
            self._keep(series, mixed)
        for origins, _ in () if kept is None else self._pieces(live, self._untested):
            self._keep(series, mixer.mixed(origins))

        ending = live[panel.last[series[live]] < self._periods.stop]
        if ending.size:
            origins = Origins(ending[:, None], panel.last[series[ending], None])
            mixed, latest, own = mixer.mixed(origins), self._state.latest, series[ending]
            latest.shares[own] = mixer.shares[ending].mean(axis=1)
            latest.lateness[own] = refitted.smoothers.lateness[ending]
            floor = refitted.at(refitted.floor, origins)[:, 0]
            forecast = np.where(mixed.view.age > 0, mixed.forecast, np.nan)
            self._record(own, panel.last[own], forecast[:, 0], mixed.unit[:, 0], floor)
        return _Sums([*mixer.products, mixer.by_group, histogram], totals)

    def _pieces(self, live: Integers, origins: Integers) -> Iterator[tuple[Origins, slice]]:
        """Split a chunk's origins into pieces that fit the cache."""
        cells = _CELLS_IN_PIECE // max(self._plan.horizon, 16)
        length = max(min(len(origins), cells), 1)
        count = max(cells // length, 1)
        for start in range(0, len(origins), length):
            at = slice(start, start + length)
            for first in range(0, len(live), count):
                yield Origins(live[first : first + count, None], origins[None, at]), at

    def _issued(self, series: Integers, refitted: Refitted, mixed: Mixed, actual: Reals) -> Issued:
        rows, origins = series[mixed.origins.series[:, 0]], mixed.origins.periods[0]
        current = self._wanted.current
        if current is not None:
            periods = origins[:, None] + np.arange(1, self._plan.horizon + 1)
            current = with_sum(current[rows[:, None, None], periods.clip(max=current.shape[1] - 1)])
        return Issued(
            rows,
            origins,
            with_sum(mixed.forecast),
            with_unit_of_sum(mixed.unit),
            with_sum(actual),
            with_sum(mixed.naive),
            current,
            refitted.at(refitted.naive_error, mixed.origins),
            mixed.view.age[..., 0] > max(self._plan.scored_season, YOUNGEST_SCORED - 1),
        )

    def _issued_totals(self, sums: Float[np.ndarray, "totals origins parts horizon"]) -> Issued:
        """A total is judged on those of its series that had a forecast and a target."""
        forecast, unit, squares, actual, naive, count = np.moveaxis(sums, 2, 0)
        is_mature = self._tested >= max(self._plan.scored_season, YOUNGEST_SCORED - 1)
        return Issued(
            np.arange(self._panel.series, len(self._panel.kinds)),
            self._tested,
            with_sum(forecast),
            with_unit_of_sum(unit_of_sum(unit, squares)),
            with_sum(np.where(count > 0, actual, np.nan)),
            with_sum(naive),
            None,
            np.zeros(count.shape[:2]),
            np.broadcast_to(is_mature, count.shape[:2]),
        )

    def _learn_and_score(self, issued: Issued, histogram: Reals) -> None:
        waits = self._plan.waits(self._block, issued.targets)
        sizes, counts = self._calibration.learnt(issued, waits, len(histogram))
        self._state.sizes.waiting[:, issued.rows] += self._weight * sizes
        histogram += self._weight * counts
        if self._wanted.score:
            self._wanted.score(issued, self._calibration)

    def _keep(self, series: Integers, mixed: Mixed) -> None:
        if self._wanted.forecasts is not None:
            rows, periods = series[mixed.origins.series], mixed.origins.periods
            is_live = (mixed.view.age > 0) & (periods <= self._panel.last[rows])[..., None]
            self._wanted.forecasts[periods, rows] = np.where(is_live, mixed.forecast, np.nan)

    def _record(
        self, rows: Integers, origin: Integers | int, forecast: Reals, unit: Reals, floor: Reals
    ) -> None:
        """Write down the forecasts from some rows' last targets, with their intervals."""
        latest, calibration = self._state.latest, self._calibration
        forecast, unit = with_sum(forecast), with_unit_of_sum(unit)
        widths = calibration.widths(rows, unit[:, None])[:, None]
        ends = forecast[:, None, None] + widths * calibration.quantiles[calibration.kinds[rows]]
        latest.origin[rows], latest.floor[rows] = origin, floor
        latest.forecast[rows], latest.unit[rows] = forecast, unit
        latest.ends[rows] = np.maximum(ends, floor[:, None, None, None])

    def _record_totals(self) -> None:
        """Add up the series whose last target is the panel's last."""
        panel, latest = self._panel, self._state.latest
        current = np.flatnonzero(panel.last == panel.periods - 1)
        forecast, unit = latest.forecast[current, :-1], latest.unit[current, :-1]
        count, is_signed = panel.summed(
            current, np.c_[np.ones(len(current)), latest.floor[current] < 0]
        ).T
        self._record(
            np.arange(panel.series, len(panel.kinds)),
            panel.periods - 1,
            np.where(count[:, None] > 0, panel.summed(current, forecast), np.nan),
            unit_of_sum(panel.summed(current, unit), panel.summed(current, unit**2)),
            np.where(is_signed > 0, -np.inf, 0),
        )


def _parts_of_totals(issued: Issued) -> Float[np.ndarray, "series origins parts horizon"]:
    has_target = ~np.isnan(issued.actual)
    parts = issued.forecast, issued.unit, issued.unit**2, issued.actual, issued.naive, has_target
    return np.where(has_target[:, :, None, :-1], np.stack(parts, axis=2)[..., :-1], 0)
