"""Daily weather, generated or read from a table, and its course through each day."""

import datetime
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy.typing import ArrayLike

from jwerm.common import checks
from jwerm.common.arguments import Frame
from jwerm.common.arrays import Flags, Reals
from jwerm.common.resources import require_room
from jwerm.data.columns import read_columns, take_out
from jwerm.data.indexes import dates_in
from jwerm.data.times import read_times
from jwerm.errors import InputError
from jwerm.simulate.streams import generators

Day: TypeAlias = str | datetime.date | np.datetime64
Days: TypeAlias = Day | Sequence[Day] | np.ndarray
WeatherTable: TypeAlias = Frame | Mapping[str, ArrayLike]

HOURS = np.arange(1, 49) / 2
"""The clock at each of a day's readings."""

_WARMEST_HOUR = 14
_LONGEST_SPELL = 60


class Weather(NamedTuple):
    """The weather of some days, in order of date."""

    date: Shaped[np.ndarray, " days"]
    minimum: Float[np.ndarray, " days"]
    maximum: Float[np.ndarray, " days"]
    rain: Float[np.ndarray, " days"]


def weather(
    days: int = 365, *, start: Day = "2021-01-01", seed: int = 0
) -> dict[str, Shaped[np.ndarray, " days"]]:
    """Draw a mild northern climate, with seasons, warm and cold spells, and wet and dry ones.

    Args:
        days: The number of days.
        start: The first date.
        seed: The seed of the random numbers.

    Returns:
        The columns ``date``, ``minimum`` and ``maximum`` in °C, and ``rain`` in mm.

    Example:
        >>> table = weather(3, start="2024-02-28")
        >>> list(table), str(table["date"][-1])
        (['date', 'minimum', 'maximum', 'rain'], '2024-03-01')
    """
    days = checks.count("days", days, "a whole number of days, 1 or more")
    require_room(128 * days, f"{days:,} days of weather", "ask for fewer days")
    if len(first := read_dates("start", start)) != 1:
        raise InputError(f"start has {len(first):,} dates; give one.")
    [rng] = generators(seed, stream=0, parts=1)
    return generate(rng, first[0] + np.arange(days).astype("m8[D]"))._asdict()


def generate(rng: np.random.Generator, date: Shaped[np.ndarray, " days"]) -> Weather:
    """Draw the weather of consecutive dates."""
    *shocks, amount = rng.standard_normal((_LONGEST_SPELL + len(date), 4)).T
    warmth, clearness, wetness = map(_spells, shocks, (0.7, 0.3, 0.5))
    winter = _season(date, peak=20)
    middle = 11.5 - 6 * winter + 2.5 * warmth
    half_range = (3.5 - 0.6 * winter) * np.exp(0.3 * clearness)
    rain = (wetness > -0.2 * winter) * np.exp(1 + 0.8 * amount[_LONGEST_SPELL:])
    return Weather(date, middle - half_range, middle + half_range, rain)


def read_weather(label: str, table: object) -> Weather:
    """Read a user's data frame or dict of columns. The dates may be a pandas index."""
    _, found = take_out(table, Weather._fields)
    if "date" not in found and (index := dates_in(getattr(table, "index", None))) is not None:
        found["date"] = index
    if missing := [name for name in Weather._fields if name not in found]:
        raise InputError(
            f"{label} has no column {missing[0]!r}; give a data frame or a dict with the columns "
            "date, minimum, maximum and rain, one row a day."
        )
    date = read_dates(f"Column 'date' of {label}", found.pop("date"))
    columns = read_columns(label, found)
    if columns.rows != len(date):
        raise InputError(
            f"{label} has {len(date):,} dates for {columns.rows:,} rows; give one for each row."
        )
    values = np.array(columns.values, dtype=np.float64)
    low, high, rain = values

    def require(name: str, good: Flags, remedy: str) -> None:
        if not good.all():
            column = ("minimum", "maximum", "rain").index(name)
            row = good.argmin()
            raise InputError(
                f"{columns.place(column)} is {values[column, row]:g} in row {row}; give {remedy}."
            )

    degrees = "a temperature in °C, or drop the day"
    require("minimum", np.abs(low) < 100, degrees)
    require("maximum", np.abs(high) < 100, degrees)
    require("maximum", high >= low, "no less than that day's minimum")
    require("rain", checks.at_least(0)(rain), "an amount of 0 or more, or drop the day")
    ordered, rows, counts = np.unique(date, return_index=True, return_counts=True)
    if (repeated := ordered[counts > 1]).size:
        raise InputError(f"{label} has several rows for {repeated[0]}; give one row a day.")
    return Weather(ordered, *values[:, rows])


def read_dates(place: str, given: object) -> Shaped[np.ndarray, " days"]:
    """Read calendar days from anything that may be given as a time."""
    remedy = "give dates like 2024-01-31, with no time zone"
    try:
        ticks, clock = read_times(given, None)
    except InputError as error:
        raise InputError(f"{place} cannot be read as dates: {error}") from None
    if clock.kind == "zoned":
        raise InputError(f"{place} has a time zone; {remedy}.")
    if clock.kind != "naive" or not len(ticks):
        raise InputError(f"{place} holds no dates; {remedy}.")
    return clock.values(ticks).astype("M8[D]")


def temperatures(daily: Weather) -> Float[np.ndarray, "days 48"]:
    """Join each minimum, at sunrise, and each maximum, at 14:00, by half cosines."""
    sunrise = 6.4 + 1.8 * _season(daily.date, peak=-10)
    follows = np.diff(daily.date) == np.timedelta64(1, "D")
    # A day stands in for a neighbour that is absent.
    today = np.arange(len(sunrise))
    yesterday = today - np.r_[False, follows]
    tomorrow = today + np.r_[follows, False]
    low, high, dawn = daily.minimum[:, None], daily.maximum[:, None], sunrise[:, None]
    return np.select(
        [dawn > HOURS, HOURS <= _WARMEST_HOUR],
        [
            _half_cosine(_WARMEST_HOUR - 24, high[yesterday], dawn, low),
            _half_cosine(dawn, low, _WARMEST_HOUR, high),
        ],
        _half_cosine(_WARMEST_HOUR, high, dawn[tomorrow] + 24, low[tomorrow]),
    )


def showers(rng: np.random.Generator, daily: Weather) -> Bool[np.ndarray, "days 48"]:
    """Draw when it rains. That is on wet days only, and more often in wetter months."""
    _, month = np.unique(daily.date.astype("M8[M]").astype(int) % 12, return_inverse=True)
    mean = np.bincount(month, daily.rain) / np.bincount(month)
    chance = (mean - 0.6 * mean.min()) / ((mean.max() - 0.4 * mean.min()) or 1)
    return rng.random((len(month), len(HOURS))) < (chance[month] * (daily.rain > 0))[:, None]


def _half_cosine(start: float | Reals, first: Reals, end: float | Reals, last: Reals) -> Reals:
    return last + (first - last) * (1 + np.cos(np.pi * (HOURS - start) / (end - start))) / 2


def _season(date: np.ndarray, peak: int) -> Reals:
    """Evaluate a yearly cosine, which is 1 at ``peak`` days after New Year."""
    return np.cos(2 * np.pi * (date.astype(np.int64) - peak) / 365.2425)


def _spells(shocks: Reals, persistence: float) -> Reals:
    """Make an autoregression of unit variance, as a moving average of its shocks."""
    fading = persistence ** np.arange(_LONGEST_SPELL + 1)
    return np.convolve(shocks, fading / np.linalg.norm(fading), "valid")
