"""Features from the clock and the calendar. Each depends on its own row's date alone."""

from collections.abc import Iterable

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.durations import DAY
from jwerm.common.text import quote
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.months import LAST_DAY, ONE_DAY, day_of_month, weekday_of
from jwerm.errors import InputError

TERMS = ("hour", "weekday", "weekend", "month", "season")
HOLIDAYS = "holidays:"
HOLIDAY_NAMES = "after holiday", "holiday", "before holiday"
# The first day and month have no flag: the others are measured from them.
_DAYS = ("Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_LATE_IN_MONTH = 25
"""A row that is dated from this day on closes its period, and an earlier one opens it."""


def read_terms(given: Iterable[str]) -> list[str]:
    """Check the terms that a user asks for, and give them in their usual spelling."""
    terms = []
    for text in filter(None, map(str.strip, given)):
        name, colon, place = text.lower().partition(":")
        if name in ("holiday", "holidays"):
            terms.append(HOLIDAYS + place.strip().upper())
            _holidays(terms[-1], ())
        elif name in ("auto", *TERMS) and not colon:
            terms.append(name)
        else:
            raise InputError(
                f"calendar has {quote(text)}; choose auto, {', '.join(TERMS)}, or a country's "
                "holidays, such as holidays:US."
            )
    return list(dict.fromkeys(terms))


def with_auto(terms: list[str], suitable: list[str]) -> list[str]:
    """Put the suitable terms in the place of ``auto``, and all in their usual order."""
    usual = [term for term in TERMS if term in terms + suitable]
    return usual + [term for term in terms if term.startswith(HOLIDAYS)]


def calendar_columns(term: str, local: np.ndarray) -> dict[str, np.ndarray]:
    """Make the features of one of the `TERMS` from the rows' wall-clock times."""
    if term in ("hour", "season"):
        start = local.astype("M8[D]" if term == "hour" else "M8[Y]")
        end = start + np.timedelta64(1, "D" if term == "hour" else "Y")
        start, end = start.astype("M8[us]"), end.astype("M8[us]")
        phase = (local.astype("M8[us]") - start) / (end - start)
        return _waves(term, phase, 4 if term == "hour" else 2)
    if term == "month":
        month = local.astype("M8[M]").view(np.int64) % 12
        return {f"month={name}": month == k for k, name in enumerate(_MONTHS, 1)}
    day = weekday_of(local.astype("M8[D]"))
    if term == "weekend":
        return {"weekend": day >= 5}
    return {f"weekday={name}": day == k for k, name in enumerate(_DAYS, 1)}


def suitable_terms(local: np.ndarray) -> list[str]:
    """List the cycles that the dates are close enough to trace, and run long enough to repeat."""
    distinct = spill.distinct(local)
    if len(distinct) < 2:
        return []
    steps, span = np.empty(len(distinct) - 1), (distinct[-1] - distinct[0]) / ONE_DAY
    for before, after in spill.neighbours(None, len(distinct)):
        steps[before] = (distinct[after] - distinct[before]) / ONE_DAY
    step = np.median(steps, overwrite_input=True)
    cycles = {"hour": 1, "weekday": 7, "season": 365}
    return [term for term, days in cycles.items() if step <= days / 2 <= span / 4]


def holiday_columns(term: str, local: np.ndarray, calendar: Calendar | None) -> dict[str, Reals]:
    """Count the holidays in the period before each row's, in its own, and in the one after."""
    edges = _edges(local.astype("M8[D]"), calendar)
    years = np.unique(np.append(edges[0], edges[-1]).astype("M8[Y]")).view(np.int64) + 1970
    holidays = _holidays(term, range(years[0], years[-1] + 1) if years.size else ())
    counts = np.diff([holidays.searchsorted(edge) for edge in edges], axis=0)
    return dict(zip(HOLIDAY_NAMES, counts.astype(float), strict=True))


def _edges(dates: np.ndarray, calendar: Calendar | None) -> list[np.ndarray]:
    """Give the first day of the period before each date's, of its own, and of the next two.

    Periods under a day count as their day. Closed days belong to the open day beyond them.
    """
    if calendar and calendar.closed:
        is_open = [day in calendar.open_days for day in range(7)]
        before = np.busday_offset(dates - ONE_DAY, 0, "backward", is_open)
        after = np.busday_offset(dates + ONE_DAY, 0, "forward", is_open)
        return [before, dates, dates + ONE_DAY, after + ONE_DAY]
    if calendar is None or not calendar.in_months:
        days = max(round(calendar.seconds / DAY), 1) if calendar else 1
        return [dates + k * days * ONE_DAY for k in (-1, 0, 1, 2)]
    dating, step = calendar.dating, calendar.step
    own = dating.numbered(dates)
    if dating.per_month == 1:
        is_closing = (day_of_month(dates) >= _LATE_IN_MONTH) & (dating.shift == 0)
        first = np.where(is_closing, own - step + 1, own)
        return [(first + k * step).view("M8[M]").astype("M8[D]") for k in (-1, 0, 1, 2)]
    if dating.days[-1] == LAST_DAY:
        return [dating.dated(own + k, dates) + ONE_DAY for k in (-2, -1, 0, 1)]
    return [dating.dated(own + k, dates) for k in (-1, 0, 1, 2)]


def _holidays(term: str, years: Iterable[int]) -> np.ndarray:
    """List the public holidays of a country, of a region such as DE-BY, or of an exchange."""
    from holidays import country_holidays

    country, _, region = term.removeprefix(HOLIDAYS).partition("-")
    try:
        if not country.isalpha():
            raise NotImplementedError
        found = country_holidays(country, region or None, list(years))
    except NotImplementedError:
        raise InputError(
            f"calendar has {quote(term)}, which is no place with known holidays; give an ISO code "
            "such as holidays:US or holidays:DE-BY, or an exchange such as holidays:NYSE."
        ) from None
    return np.array(sorted(found), "M8[D]")


def _waves(term: str, phase: Reals, harmonics: int) -> dict[str, np.ndarray]:
    # Or the sine of a half turn would be a feature of size 1e-16.
    return {
        f"{term} {wave.__name__} {k}": wave(2 * np.pi * k * phase).round(14)
        for k in range(1, harmonics + 1)
        for wave in (np.sin, np.cos)
    }
