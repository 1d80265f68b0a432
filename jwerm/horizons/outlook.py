"""What a run found: its latest forecasts, its backtest, and the panel behind them."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.common.resources import require_room
from jwerm.data.times import read_times
from jwerm.errors import InputError
from jwerm.horizons import notes, replay
from jwerm.horizons.experts import experts
from jwerm.horizons.online.run import Wanted
from jwerm.horizons.online.state import Latest
from jwerm.horizons.plan import Plan
from jwerm.horizons.replay import Kept
from jwerm.horizons.scores import Scores
from jwerm.horizons.settings import Settings
from jwerm.horizons.table.layout import Layout


class Scoring(NamedTuple):
    """What the user has asked of a backtest.

    Attributes:
        start: The first time to score, as the user gave it.
        current: The user's own forecast of each row of the table.
    """

    start: object = None
    current: Reals | None = None
    keeps_forecasts: bool = False


@dataclass(frozen=True)
class Outlook:
    """Its rows are the series in sorted order, and then the totals of `Keys.total_names`.

    Attributes:
        scores: None after an update, which replays too few origins to score.
        first_scored: The first period that the user wanted scored.
        read_notes: Sentences on how the rows of the last call were read.
    """

    layout: Layout
    plan: Plan
    levels: tuple[float, ...]
    latest: Latest
    scores: Scores | None = None
    first_scored: int = 0
    forecasts: Float[np.ndarray, "periods series horizon"] | None = None
    read_notes: tuple[str, ...] = ()

    @classmethod
    def backtested(
        cls, layout: Layout, settings: Settings, scoring: Scoring, keep_before: int = 0
    ) -> tuple["Outlook", Kept | None]:
        panel, horizon, forecasts, current = layout.panel, settings.horizon, None, None
        if scoring.keeps_forecasts:
            shape = panel.periods, panel.series, horizon
            require_room(16.0 * np.prod(shape), "The forecasts from every origin", "leave out keep")
            forecasts = np.full(shape, np.nan)
        if scoring.current is not None:
            values = np.pad(
                scoring.current,
                (0, len(layout.table) - len(scoring.current)),
                constant_values=np.nan,
            )
            current = layout.spread(values, layout.cells())
        first = _first_scored(layout, scoring.start)
        scores = Scores.init(len(panel.kinds), horizon, len(settings.levels))
        wanted = Wanted(partial(scores.add, first), current, forecasts)
        plan, state, kept = replay.backtested(layout, settings, wanted, keep_before)
        return cls(layout, plan, settings.levels, state.latest, scores, first, forecasts), kept

    @cached_property
    def notes(self) -> list[str]:
        return [*self.read_notes, *notes.on_panel(self.layout, self.plan)]

    @property
    def expert_names(self) -> list[str]:
        return list(experts.priors(self.plan))

    def periods_ahead(self, rows: slice | Integers) -> Integers:
        """Give the period of each forecast of some rows. One with no target has the panel's."""
        origin = self.latest.origin[rows]
        origin = np.where(origin < 0, self.plan.panel.periods - 1, origin)
        return origin[:, None] + np.arange(1, self.plan.horizon + 1)

    def half_lives(self) -> Float[np.ndarray, " series"]:
        """Give the half-life of the exponential weights that are as late as each series' level."""
        return np.log(2) / np.log1p(1 / self.latest.lateness[: self.plan.panel.series])


def _first_scored(layout: Layout, start: object) -> int:
    if start is None:
        return 0
    try:
        ticks = (
            np.array([start], np.int64)
            if layout.table.schema.clock is None
            else read_times([start], layout.table.clock)[0]
        )
    except (InputError, TypeError, ValueError):
        example = layout.show(layout.panel.periods // 2)
        raise InputError(f"score_from is {start!r:.60}; give a time such as {example}.") from None
    first = int(layout.times.searchsorted(ticks[0]))
    if first >= layout.panel.periods:
        last = layout.show(layout.panel.periods - 1)
        raise InputError(
            f"score_from is {start}, after the last target at {last}; give an earlier time."
        )
    return first
