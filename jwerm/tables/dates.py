"""Read dates that are written as text, in every way that fits the whole column."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, matches, pc, to_numpy, try_cast
from jwerm.tables.sheet import Sheet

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


def read_dates(sheet: Sheet, name: str, text: Column, date_format: str | None) -> np.ndarray:
    """Return integers that put the dates in order. ``text`` is tidy and has no nulls."""
    if date_format is not None:
        times, unread = _parse(text, partial(_instant, date_format))
        if unread is not None:
            raise InputError(
                f"{sheet.cell(name, unread)}, which does not fit --date-format {date_format!r}; "
                "correct the cell or the format."
            )
        return _check_century(sheet, name, date_format, times)

    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        if (iso := try_cast(text, kind)) is not None:
            return to_numpy(iso, np.int64)

    # Days and clock times repeat, so parsing them apart leaves few distinct strings.
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    days, clocks = pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")
    clock, unread = _parse(clocks, _clock)
    if unread is not None:
        raise _unreadable(sheet, name, unread)
    zoned = matches(clocks, _ZONED)
    if zoned.any() and not zoned.all():
        raise InputError(
            f"{sheet.cell(name, zoned.argmin())}, which has no time zone, unlike "
            f"{sheet.place(zoned.argmax())}; give every time a zone, or none."
        )

    readings, furthest = {}, 0
    for day_format in _DAY_FORMATS:
        day, unread = _parse(days[:1], partial(_instant, day_format))
        if unread is None:
            day, unread = _parse(days, partial(_instant, day_format))
        if unread is None:
            readings[day_format] = day + clock
        furthest = max(furthest, unread or 0)
    if not readings:
        raise _unreadable(sheet, name, furthest)
    _refuse_two_orders(sheet, name, text, readings)
    return _check_century(sheet, name, *next(iter(readings.items())))


def is_monotonic(times: np.ndarray) -> bool:
    """Tell whether the times only rise or only fall."""
    return bool((times[1:] > times[:-1]).all() or (times[1:] < times[:-1]).all())


def _parse(text: Column, parse: Callable[[str], int]) -> tuple[np.ndarray, int | None]:
    """Parse each distinct string once. Also return the first row that fails, if one does."""
    encoded = text.combine_chunks().dictionary_encode()
    codes = to_numpy(pa.chunked_array([encoded.indices]), np.int64)
    values = []
    for cell in encoded.dictionary.to_pylist():
        try:
            values.append(parse(cell))
        except (ValueError, re.error):
            return codes, int((codes == len(values)).argmax())
    return np.array(values, np.int64)[codes], None


def _instant(pattern: str, text: str) -> int:
    """Return microseconds since 1900, the year of a clock time with no date."""
    # Arrow's own strptime is faster, but reads 30 February as a day in March.
    moment = datetime.strptime(text, pattern)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1900, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=1)


def _clock_format(text: str) -> tuple[str, int]:
    text = re.sub(r"(UTC|GMT)(?=[-+])", "", text.replace(" ", ""))
    text = re.sub(r"(UTC|GMT)$", "Z", re.sub(r"([-+]\d\d)$", r"\g<1>00", text))
    for pattern in ("", *_CLOCK_FORMATS):
        try:
            return pattern, _instant(pattern, text)
        except ValueError:
            continue
    raise ValueError(text)


def _clock(text: str) -> int:
    return _clock_format(text)[1]


def _refuse_two_orders(
    sheet: Sheet, name: str, text: Column, readings: dict[str, np.ndarray]
) -> None:
    (first, times), *others = readings.items()
    for second, rival in others:
        if np.array_equal(times.argsort(kind="stable"), rival.argsort(kind="stable")):
            continue
        row = int((times != rival).argmax())
        day, clock = pc.extract_regex(text[row], _DAY_AND_CLOCK).as_py().values()
        tail = text[row].as_py()[len(day) :].removesuffix(clock) + _clock_format(clock)[0]
        tail = tail.replace("%p", " %p") if re.search(" [ap]m", clock, re.IGNORECASE) else tail
        one, other = (f"{datetime.strptime(day, f):%d %B %Y}".lstrip("0") for f in (first, second))
        raise InputError(
            f"{sheet.cell(name, row)}, which may be {one} or {other}, and the order of the rows "
            f"depends on it; give --date-format '{first}{tail}' or --date-format '{second}{tail}'."
        )


def _check_century(sheet: Sheet, name: str, pattern: str, times: np.ndarray) -> np.ndarray:
    """Refuse two-digit years that would be sorted across strptime's break, from 68 to 69."""
    if "%y" in pattern and np.ptp(times) > 90 * _YEAR and not is_monotonic(times):
        raise InputError(
            f"{sheet.cell(name, times.argmax())}, whose century is unclear; "
            "write the years with four digits."
        )
    return times


def _unreadable(sheet: Sheet, name: str, row: int) -> InputError:
    kind = "like those above it" if row else "in a known spelling"
    return InputError(
        f"{sheet.cell(name, row)}, which is not a date {kind}; correct the cell, or describe "
        "the column with --date-format, as in --date-format '%d/%m/%Y %H:%M'."
    )
