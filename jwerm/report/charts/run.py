"""What the charts of one result have in common."""

from functools import cached_property
from typing import Any

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Index
from jwerm.common.text import shortened
from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.evaluation.findings import Result

LONGEST_NAME = 80
ROW, UTC = "Row, counted from 0", "Time in UTC"


class Run:
    """A result, and the one series whose forecasts are drawn.

    Attributes:
        series: Its place in ``by_series``. Unless it was named, that of the median gain.
    """

    def __init__(self, result: Result, series: Any = None) -> None:
        self.result, self.found, self.trail = result, result.findings, result.trail
        self.is_typical, self.series = series is None, _place(result, series)

    @property
    def target(self) -> str | None:
        name = self.found.schema.target_name
        return shortened(name, LONGEST_NAME) if name else None

    @property
    def kind(self) -> str:
        return "target" if self.found.schema.many_targets else "series"

    def name(self, series: int) -> str:
        return shortened((self.found.schema.series or ())[series], LONGEST_NAME)

    @property
    def time_label(self) -> str:
        """For an axis whose ticks do not speak for themselves."""
        if (clock := self.found.schema.clock) is None:
            return "" if self.trail.time.dtype.kind == "M" else ROW
        return {"naive": "", "zoned": UTC, "elapsed": "Seconds"}.get(clock.kind, "Time")

    def when(self, times: np.ndarray) -> list[str]:
        """Times in words, all as exact as the most exact of them needs."""
        if times.dtype.kind == "M":
            units = (u for u in ("D", "m", "s", "ms") if (times.astype(f"M8[{u}]") == times).all())
            texts = np.datetime_as_string(times.astype(f"M8[{next(units, 'us')}]"))
            zone = " UTC" * (self.time_label == UTC)
            return [text.replace("T", " ") + zone for text in texts.tolist()]
        return [f"{time:.10g}" if isinstance(time, float) else str(time) for time in times.tolist()]

    def memory(self, half_lives: Reals) -> Reals:
        """As in the verdict, a half-life as long as the history remembers everything."""
        return np.where(half_lives >= self.found.steps, np.inf, half_lives)

    def period(self, times: np.ndarray) -> str:
        first, last = self.when(_ends(times))
        return f"{'row ' * (self.time_label == ROW)}{first} to {last}"

    def rows(self, series: int | None) -> Index:
        """One series' rows, or all, in order of time."""
        time, labels = self.trail.time, self.trail.series
        if series is None or labels is None:
            return slice(None) if spill.ascends(time) else spill.argsort(time)
        rows = spill.where(lambda own: own == series, labels)
        return spill.take(rows, spill.argsort(spill.take(time, rows)))

    @cached_property
    def seconds(self) -> float | None:
        """The mean length of a step."""
        found, table = self.found, self.result.by_series
        if not found.schema.per_second:
            return None
        if found.half_life_duration is not None:
            return found.half_life_duration.total_seconds() / found.half_life
        own = None if table is None or found.timeline.pooled else int(table.rows.argmax())
        span = np.ptp(
            _ends(spill.take(self.trail.time, slice(None) if own is None else self.rows(own)))
        )
        span = span / np.timedelta64(1, "s") if span.dtype.kind == "m" else span
        return float(span) / max(found.steps - 1, 1) or None

    @cached_property
    def awaited(self) -> Integers:
        """The rows that come after the last known target of their series, in order of time."""
        order, series = self.rows(None), self.trail.series
        codes = None if series is None else spill.take(series, order)
        found = spill.after_last(np.isfinite, spill.take(self.trail.target, order), codes)
        return found if isinstance(order, slice) else spill.take(order, found)


def _ends(times: np.ndarray) -> np.ndarray:
    return np.array([min(spill.each(np.min, times)), max(spill.each(np.max, times))])


def _place(result: Result, series: Any) -> int | None:
    if (table := result.by_series) is None:
        if series is not None:
            raise InputError(f"series is {series!r:.60}, but this run has only one; leave it out.")
        return None
    if series is None:
        scored = np.flatnonzero(table.scored_rows)
        return int(scored[table.gain[scored].argsort(kind="stable")][(len(scored) - 1) // 2])
    names = [str(label) for label in table.series]
    if str(series) not in names:
        raise InputError(
            f"There is no series {series!r:.60}; give a name from by_series, such as "
            f"{names[0]!r:.60}."
        )
    return names.index(str(series))
