"""Read dates and clock times: typed, compact, or as text in every way that fits the column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, encode, matches, pc, to_numpy, try_cast
from jwerm.tables.sheet import Sheet
from jwerm.tables.steps import is_sorted

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DAY = "(0?[1-9]|[12][0-9]|3[01])"
# Wider than what is read below, so that an odd spelling is refused and not taken for text.
DATE_LIKE = re.compile(
    r"([a-z]{3,9},? )?("
    rf"(\d{{4}}[-/.] ?{_DAY}[-/.] ?{_DAY}|\d\d?[-/.] ?{_DAY}[-/.] ?(\d\d|\d{{4}}))"
    r"([ T,_].*|Z|[-+]\d\d:\d\d)?"
    r"|(1[6-9]|2[01])\d\d([-/](0?[1-9]|1[0-2])|[- ]?[mqw]\d\d?|年.*)|\d{8}[ T]\d\d.*"
    r"|(\d\d?[-/]|q[1-4][-/ ]?)(19|20)\d\d|\d\d?\.? [^\W\d]{3,}\.? \d{4}"
    rf"|(\d{{1,4}}(st|nd|rd|th)?[-/. ]*)?{_MONTH}[-/., ]*\d.*)",
    re.IGNORECASE,
)

_LAYOUTS = ("Y m d", "d m Y", "m d Y", "d m y", "m d y", "y m d", "Y m", "m Y")
_NAMED_LAYOUTS = ("d b Y", "b d Y", "Y b d", "d b y", "b Y", "b y", "Y b")
_DAY_FORMATS = [
    gap.join(f"%{field}" for field in layout.split())
    for layout in (*_LAYOUTS, *_NAMED_LAYOUTS, *(name.replace("b", "B") for name in _NAMED_LAYOUTS))
    for gap in "-/. "
] + ["%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%d%b%Y", "%Y%m%d", "%YM%m", ""]
_CLOCK_FORMATS = [
    clock + zone
    for zone in ("", "%z")
    for clock in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p")
]
_DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)[ T,]*(?P<clock>(?:\d\d?:\d\d.*)?)$"
_ZONED = r".*:\d\d.*(z|utc|gmt|[-+]\d\d:?(\d\d)?)"
_YEAR = 365.25 * 86_400e6
_DAY_FIELD = re.compile("%[YyGmbBdjxc]")


@dataclass(frozen=True)
class Times:
    """A time column in the file's row order.

    Attributes:
        values: datetime64 for dates, timedelta64 for clock times with no date, or numbers.
        zoned: Whether the dates are UTC instants.
        date_format: The format that was given, or that the cells proved to have.
        doubt: If the dates can be read in two ways that order the rows alike, the refusal.
    """

    values: np.ndarray
    zoned: bool = False
    date_format: str | None = None
    doubt: str | None = None

    @property
    def kind(self) -> str:
        """Say what the column holds."""
        return {"M": "dates", "m": "clock times"}.get(self.values.dtype.kind, "numbers")


def typed_times(column: Column) -> Times:
    """Convert Arrow's dates, timestamps, clock times or durations."""
    kind = column.type
    unit = "D" if pa.types.is_date32(kind) else getattr(kind, "unit", "ms")
    ticks = to_numpy(column, np.int32 if kind.bit_width == 32 else np.int64).astype(np.int64)
    if not (pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
        return Times(ticks.view(f"m8[{unit}]"))
    fine = unit == "ns" and (ticks % 1000).any()
    values = ticks.view(f"M8[{unit}]").astype("M8[ns]" if fine else "M8[us]", copy=False)
    return Times(values, zoned=getattr(kind, "tz", None) is not None)


def compact_dates(numbers: np.ndarray) -> Times | None:
    """Read numbers like 20240131, or like 202401, if every one is a date from 1800 to 2199."""
    for pattern, scale in (("%Y%m%d", 1), ("%Y%m", 100)):
        if not 18000000 / scale < numbers.min() <= numbers.max() < 22000000 / scale:
            continue
        digits = numbers.astype(np.int64) * scale + (scale > 1)
        year, month, day = digits // 10_000, digits // 100 % 100, digits % 100
        months = ((year - 1970) * 12 + month - 1).view("M8[M]")
        days = months.astype("M8[D]") + (day - 1).view("m8[D]")
        if (
            (numbers % 1 == 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        ).all():
            return Times(days.astype("M8[us]"), date_format=pattern)
    return None


def read_remembered(text: Column, known: list[str]) -> Times | None:
    """Read the cells in an earlier file's format, if that is one that is never inferred."""
    for pattern in known:
        if _day_format(pattern) is None:
            ticks, unread = _parse(text, partial(_instant, pattern))
            # Digits can fit by accident: as %d%m%Y, 20120113 is a day in the year 113.
            if unread is None and ticks.min() > -500 * _YEAR:
                return _whole_cells(pattern, ticks)
    return None


def read_dates(
    sheet: Sheet,
    name: str,
    text: Column,
    codes: np.ndarray,
    date_format: str | None,
    known: list[str],
) -> Times:
    """Read dates or clock times from ``text``, which is tidy and has no nulls.

    ``codes`` numbers each row's series. ``known`` are earlier files' formats: they count only
    where several readings fit.
    """
    if date_format is None:
        for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
            if (iso := try_cast(text, kind)) is not None:
                return typed_times(iso)
        day_formats = _DAY_FORMATS
    elif day_format := _day_format(date_format):
        day_formats = [day_format]
    else:
        ticks, unread = _parse(text, partial(_instant, date_format))
        if unread is not None:
            raise _unreadable(sheet, name, unread, date_format)
        _check_century(sheet, name, date_format, ticks, codes)
        return _whole_cells(date_format, ticks)

    # Days and clock times repeat, so parsing them apart leaves few distinct strings.
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    days, clocks = pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")
    clock, unread = _parse(clocks, _clock)
    if unread is not None:
        raise _unreadable(sheet, name, unread, date_format)
    zoned = matches(clocks, _ZONED)
    if zoned.any() and not zoned.all():
        raise InputError(
            f"{sheet.cell(name, zoned.argmin())}, which has no time zone, unlike "
            f"{sheet.place(zoned.argmax())}; give every time a zone, or none."
        )

    readings, furthest = {}, 0
    for day_format in day_formats:
        day, unread = _parse(days[:1], partial(_instant, day_format))
        if unread is None:
            day, unread = _parse(days, partial(_instant, day_format))
        if unread is None:
            readings[day_format] = day + clock
        furthest = max(furthest, unread or 0)
    if not readings:
        raise _unreadable(sheet, name, furthest, date_format)
    if "" in readings:
        return Times(clock.view("m8[us]"))

    habits = {_day_format(pattern) for pattern in known}
    readings = {pattern: readings[pattern] for pattern in readings if pattern in habits} or readings
    doubt = _weigh_readings(sheet, name, days, readings)
    pattern, ticks = next(iter(readings.items()))
    _check_century(sheet, name, pattern, ticks, codes)
    # 01/01/2024 leaves no doubt, but proves nothing about the next file.
    proved = pattern if len(readings) == 1 else None
    return Times(ticks.view("M8[us]"), bool(zoned.all()), date_format or proved, doubt)


def _day_format(pattern: str) -> str | None:
    """Return the day's part of a format, if the day and any clock are spelt in a usual way."""
    for day in filter(None, _DAY_FORMATS):
        clock = re.fullmatch(f"{re.escape(day)}(?:[ T,]+(.+))?", pattern)
        if clock and (clock[1] is None or clock[1].replace(" ", "") in _CLOCK_FORMATS):
            return day
    return None


def _whole_cells(pattern: str, ticks: np.ndarray) -> Times:
    if _DAY_FIELD.search(pattern):
        return Times(ticks.view("M8[us]"), "%z" in pattern, pattern)
    return Times((ticks - _instant("", "")).view("m8[us]"), date_format=pattern)


def _parse(text: Column, parse: Callable[[str], int]) -> tuple[np.ndarray, int | None]:
    """Parse each distinct string once. Also return the first row that fails, if one does."""
    distinct, codes = encode(text)
    values = []
    for cell in distinct:
        try:
            values.append(parse(cell))
        except (ValueError, re.error):
            return codes, int((codes == len(values)).argmax())
    return np.array(values, np.int64)[codes], None


def _instant(pattern: str, text: str) -> int:
    """Return microseconds since 1970. A clock time with no date falls on 1 January 1900."""
    # Arrow's own strptime is faster, but reads 30 February as a day in March.
    moment = datetime.strptime(text, pattern)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=1)


def _clock(text: str) -> int:
    """Return microseconds since midnight, in UTC if the text has a zone."""
    text = re.sub(r"(UTC|GMT)(?=[-+])", "", text.replace(" ", ""))
    text = re.sub(r"(UTC|GMT)$", "Z", re.sub(r"([-+]\d\d)$", r"\g<1>00", text))
    for pattern in ("", *_CLOCK_FORMATS):
        try:
            return _instant(pattern, text) - _instant("", "")
        except ValueError:
            continue
    raise ValueError(text)


def _weigh_readings(
    sheet: Sheet, name: str, days: Column, readings: dict[str, np.ndarray]
) -> str | None:
    """Refuse readings that order the rows differently; word the refusal if only dates differ."""
    (first, times), *others = readings.items()
    doubt = None
    for second, rival in others:
        if np.array_equal(times, rival):
            continue
        row = int((times != rival).argmax())
        moments = (datetime.strptime(days[row].as_py(), f) for f in (first, second))
        one, other = (f"{moment:%d %B %Y}".lstrip("0") for moment in moments)
        cause = f"{sheet.cell(name, row)}, which may be {one} or {other}"
        remedy = f"give --date-format '{first}' or --date-format '{second}'."
        if not np.array_equal(times.argsort(kind="stable"), rival.argsort(kind="stable")):
            raise InputError(f"{cause}, and the order of the rows depends on it; {remedy}")
        doubt = doubt or f"{cause}, and no other row settles it; {remedy}"
    return doubt


def _check_century(
    sheet: Sheet, name: str, pattern: str, times: np.ndarray, codes: np.ndarray
) -> None:
    """Refuse two-digit years that would be sorted across strptime's break, from 68 to 69."""
    if "%y" in pattern and np.ptp(times) > 90 * _YEAR and not is_sorted(times, codes):
        raise InputError(
            f"{sheet.cell(name, times.argmax())}, whose century is unclear; "
            "write the years with four digits."
        )


def _unreadable(sheet: Sheet, name: str, row: int, date_format: str | None) -> InputError:
    if date_format is not None:
        return InputError(
            f"{sheet.cell(name, row)}, which does not fit --date-format {date_format!r}; "
            "correct the cell or the format."
        )
    kind = "like those above it" if row else "in a known spelling"
    return InputError(
        f"{sheet.cell(name, row)}, which is not a date {kind}; correct the cell, or describe "
        "the column with --date-format, as in --date-format '%d/%m/%Y %H:%M'."
    )
