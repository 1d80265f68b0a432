"""Homes whose thermostat follows one schedule, each under its own weather."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common import checks
from jwerm.common.arrays import Reals
from jwerm.errors import InputError
from jwerm.simulate.streams import Stream, generators, require_streams
from jwerm.simulate.weather import (
    HOURS,
    Days,
    Weather,
    WeatherTable,
    generate,
    read_dates,
    read_weather,
    showers,
    temperatures,
)


class _Heat(NamedTuple):
    """A rule: under ``below`` degrees outside, heat to ``to``, and ``in_rain`` higher if wet."""

    below: float
    to: float
    in_rain: float = 0


# A period runs between two readings of the clock, and leaves both out.
_WEEKDAYS = {
    (500, 730): [_Heat(below=8, to=22, in_rain=2), _Heat(below=16, to=20)],
    (1800, 2100): [_Heat(below=10, to=22), _Heat(below=17, to=20, in_rain=1)],
    (2100, 2330): [_Heat(below=10, to=12, in_rain=2)],
}
_WEEKENDS = {
    (630, 900): [_Heat(below=12, to=16, in_rain=2)],
    (1300, 1400): [_Heat(below=12, to=14)],
    (1600, 1700): [_Heat(below=12, to=14)],
    (1800, 2100): [_Heat(below=10, to=20), _Heat(below=17, to=18, in_rain=1)],
    (2100, 2400): [_Heat(below=10, to=11, in_rain=2)],
}
_LOCAL_DEGREES = 0.3


def heating(
    streams: int = 5,
    days: int | None = 365,
    *,
    weather: WeatherTable | Sequence[WeatherTable] | None = None,
    start: Days | None = None,
    seed: int = 0,
) -> list[Stream]:
    """Draw the temperature that each home's thermostat asks for, every half hour.

    The features are the clock as HHMM, from 30 to 2400; the temperature outside, in °C; rain, as 0
    or 1; and the day of the week, 0 on Monday. Every home has noise of its own, and does not depend
    on how many come after it.

    Args:
        streams: The number of homes.
        days: How many days each home has, at 48 rows a day. None takes all of ``weather``.
        weather: A data frame or dict with the columns ``date``, ``minimum``, ``maximum`` and
            ``rain``, one row a day; or a list with one for each home. By default each home's is
            generated.
        start: The first date, for all homes or for each. By default a home starts with its table,
            or on a random day of 2021.
        seed: The seed of the random numbers.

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
            label, table = tables[number % len(tables)]
            daily = _days_from(label, table, first, days)
        else:
            if first is None:
                first = np.datetime64("2021-01-01") + np.timedelta64(for_start.integers(365), "D")
            daily = generate(for_weather, first + np.arange(longest).astype("m8[D]"))
        homes.append(_home(for_home, daily))
    return homes


def thermostat(
    X: Float[np.ndarray, "rows 4"],
) -> tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Give the target without noise, and whether the heating is on.

    While the heating is off, the target is the temperature outside.
    """
    clock, outside, rain, day = X.T
    target = np.where(outside < 8, 12, outside)
    for schedule, applies in ((_WEEKDAYS, day < 5), (_WEEKENDS, day >= 5)):
        for (begins, ends), rules in schedule.items():
            during = applies & (clock > begins) & (clock < ends)
            for rule in reversed(rules):
                heated = during & (outside < rule.below)
                target[heated] = rule.to + rule.in_rain * rain[heated]
    return target, target > outside


def _home(rng: np.random.Generator, daily: Weather) -> Stream:
    # Without a climate of its own, a home would share most rows with another on the same table.
    local = rng.normal(0, _LOCAL_DEGREES, len(daily.date))
    daily = daily._replace(minimum=daily.minimum + local, maximum=daily.maximum + local)
    outside = temperatures(daily).ravel()
    rows = len(outside)
    minutes = (60 * HOURS).astype(np.int64)
    X = np.column_stack(
        [
            np.resize(minutes // 60 * 100 + minutes % 60, rows),
            outside + _occasional_noise(rng, rows, 0.3),
            showers(rng, daily).ravel() ^ (rng.random(rows) < 0.3),
            ((daily.date.astype(np.int64) + 3) % 7).repeat(len(HOURS)),  # Day 0 was a Thursday.
        ]
    ).astype(np.float64, copy=False)
    truth, on = thermostat(X)
    time = (daily.date[:, None] + minutes.astype("m8[m]")).astype("M8[us]").ravel()
    return Stream(X, truth + on * _occasional_noise(rng, rows, 0.5), truth, time=time)


def _occasional_noise(rng: np.random.Generator, rows: int, chance: float) -> Reals:
    """Give each row, with this chance, Gaussian noise whose variance is uniform from 0 to 1."""
    return (rng.random(rows) < chance) * rng.normal(0, np.sqrt(rng.random(rows)))


def _tables(weather: object, streams: int) -> list[tuple[str, Weather]]:
    """Read no table, one, or one for each stream. Each comes with its name for messages."""
    if weather is None:
        return []
    if not isinstance(weather, list | tuple):
        return [("weather", read_weather("weather", weather))]
    if len(weather) != streams:
        raise InputError(
            f"weather is a list of {len(weather):,} and streams is {streams:,}; give one table "
            "for each stream, or one that is not in a list."
        )
    labelled = {f"weather[{number}]": table for number, table in enumerate(weather)}
    return [(label, read_weather(label, table)) for label, table in labelled.items()]


def _days_from(
    label: str, table: Weather, first: np.datetime64 | None, days: int | None
) -> Weather:
    first = table.date[0] if first is None else first
    if not table.date[0] <= first <= table.date[-1]:
        raise InputError(
            f"start is {first}; give a date within {label}, {table.date[0]} to {table.date[-1]}."
        )
    rows = np.flatnonzero(table.date >= first)
    if days is not None and len(rows) < days:
        raise InputError(
            f"days is {days:,}, but {label} has {len(rows):,} from {first} on; give fewer, or "
            "days=None for all that it has."
        )
    return Weather._make(column[rows[:days]] for column in table)
