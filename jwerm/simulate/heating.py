"""Homes whose thermostat follows one schedule, each under its own weather."""

from typing import Any

import numpy as np

from jwerm.common import checks
from jwerm.common.arrays import Flags, Reals
from jwerm.errors import InputError
from jwerm.simulate.streams import Stream, generators, require_streams
from jwerm.simulate.weather import (
    HOURS,
    Weather,
    generate,
    read_dates,
    read_weather,
    showers,
    temperatures,
)

# For each period, both ends left out: (heat below this temperature, up to this, more in rain).
_WEEKDAYS = {
    (500, 730): [(8, 22, 2), (16, 20, 0)],
    (1800, 2100): [(10, 22, 0), (17, 20, 1)],
    (2100, 2330): [(10, 12, 2)],
}
_WEEKENDS = {
    (630, 900): [(12, 16, 2)],
    (1300, 1400): [(12, 14, 0)],
    (1600, 1700): [(12, 14, 0)],
    (1800, 2100): [(10, 20, 0), (17, 18, 1)],
    (2100, 2400): [(10, 11, 2)],
}
_LOCAL_DEGREES = 0.3


def heating(
    streams: int = 5,
    days: int | None = 365,
    *,
    weather: Any = None,
    start: Any = None,
    seed: int = 0,
) -> list[Stream]:
    """Draw the temperature that each home's thermostat asks for, every half hour.

    The features are the clock as HHMM, from 30 to 2400; the temperature outside, in °C; rain, as 0
    or 1; and the day of the week, 0 on Monday. Every home has noise of its own, and does not depend
    on how many come after it.

    Args:
        days: How many days each home has, at 48 rows a day. None takes all of ``weather``.
        weather: A data frame or dict with the columns ``date``, ``minimum``, ``maximum`` and
            ``rain``, one row a day; or a list with one for each home. By default each home's is
            generated.
        start: The first date, for all homes or for each. By default a home starts with its table,
            or on a random day of 2021.

    Example:
        >>> X, y = heating(1, days=7, start="2024-01-01")[0]
        >>> X.shape, X[[0, -1], 0].tolist(), X[[0, -1], 3].tolist()
        ((336, 4), [30.0, 2400.0], [0.0, 6.0])
    """
    streams = checks.count("streams", streams, "1 or more")
    if weather is None or days is not None:
        days = checks.count("days", days, "1 or more, or None for all of your own weather")
    tables = _tables(weather, streams)
    starts = [None] if start is None else read_dates("start", start)
    if len(starts) not in (1, streams):
        raise InputError(
            f"start has {len(starts):,} dates for {streams:,} streams; give one or one each."
        )
    longest = days or max(len(table.date) for _, table in tables)
    require_streams(streams, len(HOURS) * longest, 7, "ask for fewer streams or days")

    homes = []
    for number in range(streams):
        for_weather, for_start, for_home = generators(seed, number, 3)
        first = starts[number % len(starts)]
        if tables:
            daily = _span(*tables[number % len(tables)], first, days)
        else:
            if first is None:
                first = np.datetime64("2021-01-01") + np.timedelta64(for_start.integers(365), "D")
            daily = generate(for_weather, first + np.arange(longest).astype("m8[D]"))
        homes.append(_home(for_home, daily))
    return homes


def thermostat(X: Reals) -> tuple[Reals, Flags]:
    """The target without noise, and whether the heating is on. Off, the target is the outside's."""
    clock, outside, rain, day = X.T
    target = np.where(outside < 8, 12, outside)
    for schedule, applies in ((_WEEKDAYS, day < 5), (_WEEKENDS, day >= 5)):
        for (begins, ends), rules in schedule.items():
            during = applies & (clock > begins) & (clock < ends)
            for below, setting, extra in reversed(rules):
                heated = during & (outside < below)
                target[heated] = setting + extra * rain[heated]
    return target, target > outside


def _home(rng: np.random.Generator, daily: Weather) -> Stream:
    # Without a climate of its own, a home would share most rows with another on the same table.
    local = rng.normal(0, _LOCAL_DEGREES, len(daily.date))
    daily = daily._replace(minimum=daily.minimum + local, maximum=daily.maximum + local)
    outside = temperatures(daily).ravel()
    rows, minutes = len(outside), (60 * HOURS).astype(np.int64)
    X = np.column_stack(
        [
            np.resize(minutes // 60 * 100 + minutes % 60, rows),
            outside + _jitter(rng, rows, 0.3),
            showers(rng, daily).ravel() ^ (rng.random(rows) < 0.3),
            ((daily.date.astype(np.int64) + 3) % 7).repeat(len(HOURS)),  # Day 0 was a Thursday.
        ]
    ).astype(np.float64, copy=False)
    truth, on = thermostat(X)
    time = (daily.date[:, None] + minutes.astype("m8[m]")).astype("M8[us]").ravel()
    return Stream(X, truth + on * _jitter(rng, rows, 0.5), truth, time=time)


def _jitter(rng: np.random.Generator, rows: int, chance: float) -> Reals:
    """Now and then, Gaussian noise whose variance is uniform from 0 to 1."""
    return (rng.random(rows) < chance) * rng.normal(0, np.sqrt(rng.random(rows)))


def _tables(weather: Any, streams: int) -> list[tuple[str, Weather]]:
    """No table, one, or one a stream, each with its name in a message."""
    if not isinstance(weather, list | tuple):
        return [] if weather is None else [("weather", read_weather("weather", weather))]
    if len(weather) != streams:
        raise InputError(
            f"weather is a list of {len(weather):,} and streams is {streams:,}; give one table "
            "for each stream, or one that is not in a list."
        )
    labels = (f"weather[{number}]" for number in range(streams))
    return [(label, read_weather(label, t)) for label, t in zip(labels, weather, strict=True)]


def _span(label: str, table: Weather, first: Any, days: int | None) -> Weather:
    first = table.date[0] if first is None else first
    if not table.date[0] <= first <= table.date[-1]:
        raise InputError(
            f"start is {first}; give a date within {label}, {table.date[0]} to {table.date[-1]}."
        )
    rows = np.flatnonzero(table.date >= first)
    if len(rows) < (days or 0):
        raise InputError(
            f"days is {days:,}, but {label} has {len(rows):,} from {first} on; give fewer, or "
            "days=None for all that it has."
        )
    return Weather._make(column[rows[:days]] for column in table)
