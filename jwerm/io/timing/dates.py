"""Read dates and clock times: typed, compact, or as text in every way that fits the column."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa

from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.io.arrow import Column, all_match, from_numpy, is_text, matches, pc, to_numpy, try_cast
from jwerm.io.numbers import sample
from jwerm.io.sheet import RawSheet
from jwerm.io.steps import is_sorted
from jwerm.io.timing.clocks import (
    CLOCK_FORMATS,
    are_zoned,
    first_parses,
    instant,
    offsets,
    parse_each,
    since_midnight,
)
from jwerm.io.timing.periods import FULL_YEAR, month_starts, period_start
from jwerm.io.timing.zones import wall_clock

MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DAY = "(0?[1-9]|[12][0-9]|3[01])"
YEAR_AND_MONTH_NAME = rf"{FULL_YEAR}[-/ ]?{MONTH}"
# Wider than what is read below, so that an odd spelling is refused and not taken for text.
DATE_LIKE = re.compile(
    r"([a-z]{3,9},? )?("
    rf"(\d{{4}}[-/.] ?{_DAY}[-/.] ?{_DAY}|\d\d?[-/.] ?{_DAY}[-/.] ?(\d\d|\d{{4}}))"
    r"([ T,_\N{EN DASH}].*|Z|[-+]\d\d:\d\d|/\d{4}-.*)?"
    rf"|{FULL_YEAR}([-/](0?[1-9]|1[0-2])|[-/ :]?[mqw]\d\d?(-\d)?|年.*)|{YEAR_AND_MONTH_NAME}"
    r"|\d{8}[ T]\d\d.*"
    r"|(\d\d?[-/]|(q[1-4]|[1-4]q)[-/ ]?)(19|20)\d\d|\d\d?\.? [^\W\d]{3,}\.? \d{4}"
    rf"|(\d{{1,4}}(st|nd|rd|th)?[-/. ]*)?{MONTH}[-/.,' ]*\d.*)",
    re.IGNORECASE,
)

_LAYOUTS = ("Y m d", "d m Y", "m d Y", "d m y", "m d y", "y m d", "Y m", "m Y")
_NAMED_LAYOUTS = ("d b Y", "b d Y", "Y b d", "d b y", "b Y", "b y", "Y b")
DAY_FORMATS = [
    gap.join(f"%{field}" for field in layout.split())
    for layout in (*_LAYOUTS, *_NAMED_LAYOUTS, *(name.replace("b", "B") for name in _NAMED_LAYOUTS))
    for gap in "-/. "
]
DAY_FORMATS += ["%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%d%b%Y", "%Y%m%d"]
DAY_FORMATS += ["%YM%m", "%Y-M%m", "%Y M%m", "%Y%b", "%b%Y", "%b. %Y", "%b '%y", ""]
_PERIODS = {"years": FULL_YEAR, "quarters": r".*q[1-4].*", "months": YEAR_AND_MONTH_NAME}
_DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:[ T,]*(?P<clock>\d\d?:\d\d.*)|,?)$"
_INDEX = from_numpy(np.arange(2))
_DOTTED_CLOCK = r"(\d) +(\d\d?)\.(\d\d)\.(\d\d)$"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_ISO, _ISO_SWAPPED = "%Y-%m-%d", "%Y-%d-%m"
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
        local: For UTC instants, what clocks on the spot showed.
        notes: What was decided that the user should know.
        zone: The zone of local times, if the file names it.
        hours: "ending" or "counted", if the times are known to be the ends of their hours.
    """

    values: np.ndarray
    zoned: bool = False
    date_format: str | None = None
    doubt: str | None = None
    local: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    zone: str | None = None
    hours: str | None = None

    @property
    def wall_clock(self) -> np.ndarray:
        """Give the times as clocks on the spot showed them."""
        return self.values if self.local is None else self.local

    @property
    def kind(self) -> str:
        """Say what the column holds."""
        return {"M": "dates", "m": "clock times"}.get(self.values.dtype.kind, "numbers")


def holds_dates(column: Column) -> bool:
    """Tell whether a column is typed as dates, or most of its first cells look like dates."""
    if not is_text(column):
        return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    if try_cast(column.drop_null()[:200], pa.float64()) is not None:
        return False
    cells = sample(column).to_pylist()
    return sum(bool(DATE_LIKE.fullmatch(cell[:100])) for cell in cells) > len(cells) / 2


def typed_times(column: Column) -> Times:
    """Convert Arrow's dates, timestamps, clock times or durations."""
    kind = column.type
    unit = "D" if pa.types.is_date32(kind) else getattr(kind, "unit", "ms")
    ticks = to_numpy(column, np.int32 if kind.bit_width == 32 else np.int64)
    is_moment = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    stored = np.dtype(f"M8[{unit}]" if is_moment else f"m8[{unit}]")
    fine = unit == "ns" and any(spill.each(lambda piece: (piece % 1000).any(), ticks))
    wanted = stored if fine or stored.kind == "m" else np.dtype("M8[us]")
    if wanted == stored and ticks.dtype == np.int64:
        values = ticks.view(wanted)
    else:
        values = spill.mapped(
            lambda piece: piece.astype(np.int64).view(stored).astype(wanted), ticks
        )
    if (zone := getattr(kind, "tz", None)) is None:
        return Times(values)
    return Times(values, zoned=True, local=wall_clock(values, zone))


def compact_dates(numbers: np.ndarray) -> Times | None:
    """Read numbers like 202401, 20240131 or 202401311430, if every one is a date."""
    if (digits := len(f"{numbers[0]:.0f}")) not in range(6, 15, 2):
        return None
    # Today's Unix seconds have ten digits too, and start with 17 or 18.
    low, high = (year * 10 ** (digits - 4) for year in (1900 if digits == 10 else 1800, 2200))
    if not low < numbers.min() <= numbers.max() < high:
        return None
    values = digit_dates(numbers, digits)
    return None if values is None else Times(values, date_format="%Y%m%d%H%M%S"[: digits - 2])


def digit_dates(numbers: np.ndarray, digits: int) -> np.ndarray | None:
    """Read a year of four digits and the fields of two that follow it, if all are valid."""
    whole = numbers.astype(np.int64) * 10 ** (14 - digits)
    if digits == 6:  # A month is dated by its first day.
        whole += 10**6
    month, day, hour, minute, second = (whole // 100**at % 100 for at in range(4, -1, -1))
    first = month_starts(whole // 10**10, month)
    days = first + (day - 1).view("m8[D]")
    clock = (hour * 60 + minute) * 60 + second
    valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == first.astype("M8[M]"))
    valid &= (numbers % 1 == 0) & (np.maximum(minute, second) < 60) & (clock <= 86_400)
    return (days + clock.view("m8[s]")).astype("M8[us]") if valid.all() else None


def read_remembered(text: Column, known: list[str]) -> Times | None:
    """Read the cells in an earlier file's format, if that is one that is never inferred."""
    for pattern in known:
        if _day_format(pattern) is None and pattern != _ISO_SWAPPED:
            ticks, unread = parse_each(text, partial(instant, pattern))
            # Digits can fit by accident: as %d%m%Y, 20120113 is a day in the year 113.
            if unread is None and ticks.min() > -500 * _YEAR:
                return _whole_cells(pattern, text, ticks)
    return None


def read_dates(
    sheet: RawSheet,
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
    if date_format is None and _ISO_SWAPPED in known:  # The spreadsheet may have done it again.
        day_formats = [*DAY_FORMATS, _ISO_SWAPPED]
    elif date_format is None:
        if times := _read_standard(sheet, name, text, codes):
            return times
        day_formats = DAY_FORMATS
    elif day_format := _day_format(date_format):
        day_formats = [day_format]
    elif date_format == _ISO_SWAPPED:
        day_formats = [date_format]
    else:
        ticks, unread = parse_each(text, partial(instant, date_format))
        if unread is not None:
            raise _unreadable(sheet, name, unread, date_format)
        if "%y" in date_format:
            check_century(sheet, name, ticks / _YEAR, codes)
        return _whole_cells(date_format, text, ticks)

    if matches(text[:100], f".*{_DOTTED_CLOCK}").any():
        text = pc.replace_substring_regex(text, _DOTTED_CLOCK, r"\1 \2:\3:\4")
    # Days and clock times repeat, so parsing them apart leaves few distinct strings.
    days, clocks = _days_and_clocks(text)
    clock, unread = parse_each(clocks, since_midnight)
    if unread is not None:
        raise _unreadable(sheet, name, unread, date_format)
    zoned = are_zoned(sheet, name, clocks)

    # A workbook's typed cells come as ISO dates, among any that it left as text.
    typed, iso_format = matches(days, _ISO_DAY), None
    if mixed := bool(typed.any() and not typed.all()):
        iso_format = _ISO_SWAPPED if day_formats == [_ISO_SWAPPED] else _ISO
        day_formats = DAY_FORMATS if day_formats == [iso_format] else day_formats
    readings, furthest = {}, 0
    for day_format in day_formats:
        parse = partial(_day, day_format, iso_format)
        if not first_parses(days, parse):
            continue
        day, unread = parse_each(days, parse)
        if unread is None:
            readings[day_format] = day + clock
        furthest = max(furthest, unread or 0)
    if not readings or (mixed and "" in readings):
        raise _unreadable(sheet, name, furthest or int(typed.argmin()), date_format)
    if "" in readings:
        return Times(clock.view("m8[us]"))

    known_days = {_day_format(pattern) for pattern in known}
    readings = {
        pattern: readings[pattern] for pattern in readings if pattern in known_days
    } or readings
    monthly = {pattern: ticks for pattern, ticks in readings.items() if _is_monthly(ticks)}
    readings = monthly or readings
    doubt = _compare_readings(sheet, name, days, readings)
    pattern, ticks = next(iter(readings.items()))
    if "%y" in pattern:
        check_century(sheet, name, ticks / _YEAR, codes)
    could_be_swapped = pattern.startswith(("%d", "%m")) and "%m" in pattern
    if mixed and could_be_swapped and not (date_format or "").startswith("%Y-"):
        _refuse_half_converted(sheet, name, ticks - clock, typed)
    # 01/01/2024 leaves no doubt, but proves nothing about the next file.
    proved = pattern if len(readings) == 1 else None
    values = ticks.view("M8[us]")
    local = values + offsets(clocks) if zoned else None
    return Times(values, zoned, date_format or proved, doubt, local)


def _is_monthly(ticks: np.ndarray) -> bool:
    """Tell whether dates are evenly spaced firsts of the month, for more than a year.

    With day and month swapped, they would be the first days of each January and no others.
    """
    if not np.array_equal((head := ticks[:100].view("M8[us]")).astype("M8[M]"), head):
        return False
    dates = np.unique(ticks.view("M8[us]"))
    steps = np.diff((months := dates.astype("M8[M]")).view(np.int64))
    return bool((months == dates).all() and steps.sum() >= 12 and np.ptp(steps) == 0)


def _days_and_clocks(text: Column) -> tuple[Column, Column]:
    if all_match(text, r"[-\d/.]+ \d\d?:[\d:]+"):  # Capturing groups are several times slower.
        halves = pc.ascii_split_whitespace(text)
        return pc.list_element(halves, _INDEX[0]), pc.list_element(halves, _INDEX[1])
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    return pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")


def _read_standard(sheet: RawSheet, name: str, text: Column, codes: np.ndarray) -> Times | None:
    """Read ISO dates, quarters, half-years and weeks, which have one reading."""
    for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        if (iso := try_cast(text, kind)) is not None:
            times = typed_times(iso)
            return replace(times, local=times.values + offsets(text)) if times.zoned else times
    if not first_parses(text, period_start):
        return None
    ticks, unread = parse_each(text, period_start)
    if unread is not None:
        raise _unreadable(sheet, name, unread, None)
    if not re.search(r"\d{4}", text[0].as_py()):
        check_century(sheet, name, ticks / _YEAR, codes)
    return Times(ticks.view("M8[us]"))


def _day(pattern: str, iso_format: str | None, text: str) -> int:
    return instant(iso_format if iso_format and re.fullmatch(_ISO_DAY, text) else pattern, text)


def _refuse_half_converted(
    sheet: RawSheet, name: str, ticks: np.ndarray, typed: np.ndarray
) -> None:
    """Refuse dates in which a spreadsheet may have swapped the day and the month.

    One that expects the month first converts every date that it can, and leaves the rest as text.
    """
    days = ticks.view("M8[us]").astype("M8[D]")
    months = days.astype("M8[M]")
    day, month = (days - months).view(np.int64) + 1, months.view(np.int64) % 12 + 1
    if ((day <= 12) == typed).all() and (open_rows := typed & (day != month)).any():
        row = open_rows.argmax()
        moment = days[row].item()
        raise InputError(
            f"{sheet.cell(name, row)}, which may be {_in_words(moment)} or "
            f"{_in_words(moment.replace(month=moment.day, day=moment.month))}: only dates past the "
            "12th were left as text, as when a spreadsheet swaps day and month in the others; give "
            f"--date-format '{_ISO}' or --date-format '{_ISO_SWAPPED}'."
        )


def _in_words(moment: datetime) -> str:
    return f"{moment:%d %B %Y}".lstrip("0")


def _day_format(pattern: str) -> str | None:
    """Return the day's part of a format, if the day and any clock are spelt in a usual way."""
    for day in filter(None, DAY_FORMATS):
        clock = re.fullmatch(f"{re.escape(day)}(?:[ T,]+(.+))?", pattern)
        if clock and (clock[1] is None or clock[1].replace(" ", "") in CLOCK_FORMATS):
            return day
    return None


def _whole_cells(pattern: str, text: Column, ticks: np.ndarray) -> Times:
    """Build the times from cells that were each parsed whole, with one format."""
    if _DAY_FIELD.search(pattern):
        times = Times(ticks.view("M8[us]"), "%z" in pattern, pattern)
        if not times.zoned:
            return times
        written, _ = parse_each(text, partial(instant, pattern, as_written=True))
        return replace(times, local=written.view("M8[us]"))
    return Times((ticks - instant("", "")).view("m8[us]"), date_format=pattern)


def _compare_readings(
    sheet: RawSheet, name: str, days: Column, readings: dict[str, np.ndarray]
) -> str | None:
    """Refuse readings that order the rows differently.

    If they differ only in the dates, return a message for the callers to whom the dates matter.
    """
    (first, times), *others = readings.items()
    doubt = None
    for second, rival in others:
        if np.array_equal(times, rival):
            continue
        row = int((times != rival).argmax())
        moments = (datetime.strptime(days[row].as_py(), f) for f in (first, second))
        one, other = (_in_words(moment) for moment in moments)
        cause = f"{sheet.cell(name, row)}, which may be {one} or {other}"
        remedy = f"give --date-format '{first}' or --date-format '{second}'."
        if not np.array_equal(times.argsort(kind="stable"), rival.argsort(kind="stable")):
            raise InputError(f"{cause}, and the order of the rows depends on it; {remedy}")
        doubt = doubt or f"{cause}, and no other row settles it; {remedy}"
    return doubt


def check_century(sheet: RawSheet, name: str, years: np.ndarray, codes: np.ndarray) -> None:
    """Refuse two-digit years that would be sorted across strptime's break, from 68 to 69."""
    if np.ptp(years) > 90 and not is_sorted(years, codes):
        raise InputError(
            f"{sheet.cell(name, years.argmax())}, whose century is unclear; "
            "write the years with four digits."
        )


def _unreadable(sheet: RawSheet, name: str, row: int, date_format: str | None) -> InputError:
    if date_format is not None:
        return InputError(
            f"{sheet.cell(name, row)}, which does not fit --date-format {date_format!r}; "
            "correct the cell or the format."
        )
    column = sheet.columns[name]
    periods = [
        kind for kind, cell in _PERIODS.items() if is_text(column) and matches(column, cell).any()
    ]
    if len(periods) > 1:
        return InputError(
            f"{sheet.cell(name, row)}, and the column mixes {' and '.join(periods)}; "
            "keep the rows of one kind, and delete the others."
        )
    kind = "like those above it" if row else "in a known spelling"
    return InputError(
        f"{sheet.cell(name, row)}, which is not a date {kind}; correct the cell, delete the row "
        "if it is not data, or describe the column with --date-format, as in "
        "--date-format '%d/%m/%Y %H:%M'."
    )
