"""What the charts and the tables of one result have in common."""

from functools import cached_property

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import shortened
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.evaluation.findings import Result, findings_of
from jwerm.report.charts import columns

LONGEST_NAME = 80
ROW = "Row, counted from 0"
UTC = "Time in UTC"


class ResultView:
    """A result, and the one series whose forecasts are drawn.

    Attributes:
        series: That series' place in ``by_series``, or None without a panel.
        is_typical: Whether no series was named, so that it is the one with the median gain.
    """

    def __init__(self, result: Result, series: object = None) -> None:
        self.result = result
        self.findings = findings_of(result)
        self.trail = result.trail
        self.series = _place_of(series, result)
        self.is_typical = series is None

    @property
    def target(self) -> str | None:
        """The target's name, if it has one."""
        name = self.findings.schema.target_name
        return shortened(name, LONGEST_NAME) if name else None

    @property
    def kind(self) -> str:
        """The word for one member of the panel."""
        return "target" if self.findings.schema.many_targets else "series"

    @property
    def heading(self) -> str:
        """What heads a column of the series' names: the column that held them, if one did."""
        named = [name for role, name in self.findings.schema.columns if role == "series"]
        return shortened(", ".join(named), LONGEST_NAME) or self.kind.capitalize()

    def name(self, series: int) -> str:
        return shortened((self.findings.schema.series or ())[series], LONGEST_NAME)

    @property
    def has_dates(self) -> bool:
        return self.trail.time.dtype.kind == "M"

    @property
    def time_label(self) -> str:
        """The label of the time axis. It is empty where the ticks speak for themselves."""
        return time_label(self.findings.schema, self.trail.time)

    def when(self, times: np.ndarray) -> list[str]:
        """Put times in words, all as exact as the most exact of them needs."""
        if times.dtype.kind != "M":
            return [f"{t:.10g}" if isinstance(t, float) else str(t) for t in times.tolist()]
        units = (u for u in ("D", "m", "s", "ms") if (times.astype(f"M8[{u}]") == times).all())
        texts = np.datetime_as_string(times.astype(f"M8[{next(units, 'us')}]"))
        zone = " UTC" if self.time_label == UTC else ""
        return [text.replace("T", " ") + zone for text in texts.tolist()]

    def period(self, times: np.ndarray) -> str:
        """Put the span of some times in words."""
        first, last = self.when(columns.first_and_last(times))
        span = first if first == last else f"{first} to {last}"
        return f"row {span}" if self.time_label == ROW else span

    def memory(self, half_lives: Reals) -> Reals:
        """Make half-lives infinite if they are as long as the history, as the verdict does."""
        return np.where(half_lives >= self.findings.steps, np.inf, half_lives)

    @cached_property
    def seconds(self) -> float | None:
        """The mean length of a step, if the rows have dates."""
        findings, table = self.findings, self.result.by_series
        if not findings.schema.per_second:
            return None
        if findings.half_life_duration is not None:
            return findings.half_life_duration.total_seconds() / findings.half_life
        times = self.trail.time
        if table is not None and not findings.timeline.pooled:
            longest = int(table.rows.argmax())
            times = columns.take(times, columns.in_time_order(self.trail, longest))
        span = np.ptp(columns.first_and_last(times))
        if span.dtype.kind == "m":
            span = span / np.timedelta64(1, "s")
        return float(span) / max(findings.steps - 1, 1) or None

    @cached_property
    def awaited(self) -> Integers:
        """The rows that come after the last known target of their series, in order of time."""
        return columns.awaited(self.trail)


def time_label(schema: Schema, times: np.ndarray) -> str:
    if schema.clock is None:
        return "" if times.dtype.kind == "M" else ROW
    return {"naive": "", "zoned": UTC, "elapsed": "Seconds"}.get(schema.clock.kind, "Time")


def _place_of(series: object, result: Result) -> int | None:
    table = result.by_series
    if table is None:
        if series is not None:
            raise InputError(f"series is {series!r:.60}, but this run has only one; leave it out.")
        return None
    if series is None:
        scored = np.flatnonzero(table.scored_rows)
        by_gain = scored[table.gain[scored].argsort(kind="stable")]
        return int(by_gain[(len(by_gain) - 1) // 2])
    names = [str(label) for label in table.series]
    if str(series) not in names:
        raise InputError(
            f"There is no series {series!r:.60}; give a name from by_series, such as "
            f"{names[0]!r:.60}."
        )
    return names.index(str(series))
