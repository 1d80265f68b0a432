"""Features from the clock and the calendar. Each depends on its own row's date alone."""

from collections.abc import Iterable

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.text import quote
from jwerm.data import spill
from jwerm.errors import InputError

TERMS = ("hour", "weekday", "weekend", "month", "season")
HOLIDAYS = "holidays:"
HOLIDAY_NAMES = "after holiday", "holiday", "before holiday"
# The first day and month have no flag: the others are measured from them.
_DAYS = ("Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAY = np.timedelta64(1, "D")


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


def calendar_columns(term: str, local: np.ndarray, days: int = 1) -> dict[str, np.ndarray]:
    """The features of a term, from the wall-clock dates of rows that last so many days each."""
    if term.startswith(HOLIDAYS):
        return _holiday_counts(term, local.astype("M8[D]"), days)
    if term in ("hour", "season"):
        start = local.astype("M8[D]" if term == "hour" else "M8[Y]")
        end = start + np.timedelta64(1, "D" if term == "hour" else "Y")
        start, end = start.astype("M8[us]"), end.astype("M8[us]")
        phase = (local.astype("M8[us]") - start) / (end - start)
        return _waves(term, phase, 4 if term == "hour" else 2)
    if term == "month":
        month = local.astype("M8[M]").view(np.int64) % 12
        return {f"month={name}": month == k for k, name in enumerate(_MONTHS, 1)}
    day = (local.astype("M8[D]").view(np.int64) + 3) % 7  # 1970 began on a Thursday.
    if term == "weekend":
        return {"weekend": day >= 5}
    return {f"weekday={name}": day == k for k, name in enumerate(_DAYS, 1)}


def suitable_terms(local: np.ndarray) -> list[str]:
    """The cycles that the dates are close enough to trace, and run long enough to repeat."""
    distinct = spill.distinct(local)
    if len(distinct) < 2:
        return []
    steps, span = np.empty(len(distinct) - 1), (distinct[-1] - distinct[0]) / _DAY
    for before, after in spill.neighbours(None, len(distinct)):
        steps[before] = (distinct[after] - distinct[before]) / _DAY
    step = np.median(steps, overwrite_input=True)
    cycles = {"hour": 1, "weekday": 7, "season": 365}
    return [term for term, days in cycles.items() if step <= days / 2 <= span / 4]


def _holiday_counts(term: str, dates: np.ndarray, days: int) -> dict[str, np.ndarray]:
    """Count those in each row's own days, and in as many days before and after them."""
    edges = [dates + k * days * _DAY for k in (-1, 0, 1, 2)]
    years = np.unique(np.append(edges[0], edges[-1]).astype("M8[Y]")).view(np.int64) + 1970
    holidays = _holidays(term, range(years[0], years[-1] + 1) if years.size else ())
    counts = np.diff([holidays.searchsorted(edge) for edge in edges], axis=0)
    return dict(zip(HOLIDAY_NAMES, counts.astype(float), strict=True))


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
