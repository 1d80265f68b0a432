"""A forecaster's rows, and the states that save it from running them all again.

Every forecast is that of one run on the rows that are held. A call runs on from the latest state
that none of its rows contradicts: the present one, an earlier one, or that before any rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jwerm.backends.engine import Engine
from jwerm.common.arrays import Reals
from jwerm.data.clock import NO_CLOCK
from jwerm.data.rows import Schema
from jwerm.online.checks import require_clock
from jwerm.online.recipe import Recipe
from jwerm.online.screen import sentinels
from jwerm.online.timeline import Timeline
from jwerm.transfer.settings import Settings
from jwerm.transfer.sharing import Sharing, SharingState, in_order_of_joining
from jwerm.transfer.streams import NEVER, Delay, SortedStream
from jwerm.weights import Expanding

REACH = 32
"""So many times of the average stream, besides its delay, come after the earlier state."""


@dataclass(frozen=True)
class Tracked:
    """It is never changed, so a call that fails loses nothing.

    Attributes:
        streams: The rows, with the streams in the order of the schema's series.
        earlier: A state from which late rows and late targets are run.
        latest: The state after all the rows, unless it was left out of a file.
    """

    sharing: Sharing
    schema: Schema
    streams: Sequence[SortedStream]
    earlier: SharingState
    latest: SharingState | None = None

    @classmethod
    def init(cls, settings: Settings, schema: Schema, engine: Engine) -> "Tracked":
        """Make the one that has no rows."""
        timeline = replace(Timeline.checked(1, 1, pooled=False), delay=settings.delay)
        require_clock(Recipe.checked(Expanding(), None), timeline, schema)
        clock = timeline.on(schema).clock if settings.delay.is_time else NO_CLOCK
        sharing = Sharing(settings, schema, Delay(settings.delay, clock), engine)
        return cls(sharing, schema, [], sharing.init(schema.count))

    @cached_property
    def ordered(self) -> list[SortedStream]:
        """The streams in the order that a state has them."""
        return in_order_of_joining(self.streams)

    @property
    def ordered_schema(self) -> Schema:
        """The schema, with the streams in that order."""
        names = tuple(stream.name for stream in self.ordered)
        return replace(self.schema, series=self.schema.series and names)

    @property
    def last_time(self) -> int:
        return int(max(stream.time[-1] for stream in self.streams if len(stream.time)))

    @cached_property
    def state(self) -> SharingState:
        """The state after all the rows."""
        return self.latest or self._step(self.earlier, self.last_time)

    @property
    def forecasts(self) -> dict[str, Reals]:
        """The forecasts of all the rows, by the name of their stream."""
        pairs = zip(self.ordered, self.state.streams, strict=True)
        return {stream.name: own.forecast for stream, own in pairs}

    def is_beyond_reach(self, time: int) -> bool:
        """Tell whether even the earlier state has had the rows of a time."""
        return time <= self.earlier.time.item()

    def holding(
        self, streams: Sequence[SortedStream], schema: Schema, changed_from: int
    ) -> "Tracked":
        """Hold these rows instead, which are the same as before up to a time, and forecast them."""
        has_new_clock = self.sharing.delay.length.is_time and schema.clock != self.schema.clock
        has_new_rules = has_new_clock or (
            schema.missing.rest_is_real != self.schema.missing.rest_is_real
        )
        if changed_from == NEVER and not has_new_rules:
            return replace(self, schema=schema)
        known = self
        if has_new_rules or self.is_beyond_reach(changed_from):
            known = self.init(self.sharing.settings, schema, self.sharing.engine)
        sharing, earlier, latest = known.sharing, known.earlier, known.latest
        if latest is None or changed_from <= latest.time.item():
            latest = earlier
        streams = [replace(stream, delay=sharing.delay) for stream in streams]
        after = Tracked(sharing, schema, streams, earlier)
        if (time := after._next_earlier_time()) is not None:
            start = latest if latest.time.item() < time else earlier
            earlier = after._step(start, time)
            latest = max(latest, earlier, key=lambda state: state.time.item())
        latest = after._step(latest, after.last_time)
        return replace(after, earlier=earlier, latest=latest)

    def _step(self, state: SharingState, time: int) -> SharingState:
        with sentinels.refusing(self.ordered_schema):
            return self.sharing.step(state, self.ordered, time)

    def _next_earlier_time(self) -> int | None:
        """Give the time to which the earlier state moves on, once it is two reaches behind."""
        since, delay = self.earlier.time.item(), self.sharing.delay
        each = [
            np.unique(own.time[own.time.searchsorted(since, "right") :]) for own in self.streams
        ]
        horizon = delay.horizons(np.array([self.last_time]))
        known = sum(np.count_nonzero(delay.stamps(times) <= horizon) for times in each)
        reach = REACH * sum(len(times) > 0 for times in each)
        return int(np.sort(np.concatenate(each))[known - reach - 1]) if known > 2 * reach else None
