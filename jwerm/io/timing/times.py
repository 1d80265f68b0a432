"""Read the time, whatever its columns hold."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from jwerm.common.text import listing, quote
from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.io.arrow import (
    Column,
    all_match,
    from_numpy,
    is_text,
    matches,
    pc,
    to_mask,
    to_numpy,
    try_cast,
)
from jwerm.io.layout import Layout
from jwerm.io.numbers import NUMBER, is_numeric, read_numbers, sample, tidy
from jwerm.io.sheet import RawSheet
from jwerm.io.steps import is_sorted
from jwerm.io.timing.clocks import first_parses, instant, with_minutes
from jwerm.io.timing.dates import Times, compact_dates, read_dates, read_remembered, typed_times
from jwerm.io.timing.hours import COUNTED, ENDING, is_named_ending
from jwerm.io.timing.joined import read_joined
from jwerm.io.timing.numbered import (
    UNIX,
    YEAR_MONTH,
    guess_unix,
    holds_year_months,
    read_unix,
    read_year_months,
)
from jwerm.io.timing.period_labels import read_labelled_years
from jwerm.io.timing.ranges import RangeStarts, read_starts
from jwerm.io.timing.serials import EXCEL, PLAIN, could_be_serials, guess_serials, read_serials
from jwerm.io.timing.time_columns import TimeParts

_COUNTS = {EXCEL: read_serials, UNIX: read_unix, YEAR_MONTH: read_year_months}
_DOTTED = "%Y.%m"
_YEAR_LAST = r"(\d{3,4}|\d\d?\.)(19|20)\d\d"
_FLOAT_DIGITS = r"\d\.\d+e\+?\d+|\d+\.0"


@dataclass(frozen=True)
class TimeHints:
    """What is known of the time's spelling before its cells are read.

    Attributes:
        date_format: What the user gave.
        decimal: The decimal mark, if the user gave it.
        usual_decimal: The mark to use if both fit.
        timezone: The zone of local times.
        earlier: The layout of the files before this one.
    """

    date_format: str | None
    decimal: str | None
    usual_decimal: str | None
    timezone: str | None
    earlier: Layout | None

    @property
    def known(self) -> list[str]:
        """List the formats of earlier files."""
        return self.earlier.date_formats if self.earlier else []


def read_times(
    sheet: RawSheet, parts: TimeParts, codes: np.ndarray, hints: TimeHints
) -> tuple[Times, list[Column]]:
    """Return each row's time, and its columns as they are to be written."""
    read = partial(_read_column, sheet, codes, hints)
    hours = hints.earlier.hours if hints.earlier else None
    hours = hours or (ENDING if any(map(is_named_ending, parts)) else None)
    if len(parts) == 1:
        times, column = read(*parts)
        times, cells = replace(times, hours=hours), [column]
    elif hints.date_format is not None and "date" not in parts.values():
        raise InputError(
            "--date-format describes a column of dates, and the time is made of "
            f"{listing(parts)}; leave the option out."
        )
    else:
        what = f"Joining {listing(parts)}"
        spill.require_room(
            sheet.columns[next(iter(parts))], 100, what, "store one column of timestamps"
        )
        times, cells = read_joined(sheet, parts, codes, read, hints.timezone, hours)
    if times.hours == COUNTED:
        note = "Hours were read as counted from midnight, so a day's last may be 23 or 25."
        times = replace(times, notes=(*times.notes, note))
    if hints.earlier:  # The notes were shown for the first file.
        times = replace(times, notes=())
    return times, cells


def _read_column(
    sheet: RawSheet, codes: np.ndarray, hints: TimeHints, name: str
) -> tuple[Times, Column]:
    """Return the times of one column, and the column as it is to be written."""
    column = sheet.columns[name]
    if is_text(column):
        spill.require_room(column, 160, f"Parsing the text of {quote(name)}", "store timestamps")
        column = tidy(column)
    if column.null_count or (
        pa.types.is_floating(column.type) and any(spill.each(_has_nan, column))
    ):
        raise sheet.blank(name, to_mask(column.is_null(nan_is_null=True)), "time")
    if pa.types.is_temporal(column.type):
        return typed_times(column), column

    given = hints.date_format
    if given is None and is_text(column):
        earlier_kind = hints.earlier.time_kind if hints.earlier else None
        if (years := read_labelled_years(sheet, name, column, codes, earlier_kind)) is not None:
            note = (
                f"Column {quote(name)} was read as years, so {quote(column[0].as_py())} is "
                f"{years[0]}; they order the rows, and are not dates."
            )
            return Times(years, notes=(note,)), column
    count = given.lower() if given and given.lower() in (*_COUNTS, PLAIN) else None
    described = is_numeric(column) and (given is not None or hints.known)
    if not count and (is_text(column) or described):
        text = _as_digits(column)
        if given == _DOTTED and matches(text, r"\d{4}\.0\d").any():
            count = YEAR_MONTH  # Beside 1871.01, 1871.1 has lost its zero.
        elif times := _read_text(sheet, name, text, codes, hints):
            return times, column

    numbers = _read_numbers(sheet, name, column, codes, hints)
    written = from_numpy(numbers) if is_text(column) else column
    if count in _COUNTS:
        return replace(_COUNTS[count](sheet, name, numbers), notes=()), written
    if count == PLAIN or (hints.earlier is not None and hints.earlier.time_kind == "numbers"):
        return Times(numbers), written
    if not (UNIX in hints.known and numbers.max() > 1e8) and (times := compact_dates(numbers)):
        return times, try_cast(written, pa.int64()) or written
    if count := next((known for known in hints.known if known in _COUNTS), None):
        return _COUNTS[count](sheet, name, numbers), written
    if could_be_serials(name, numbers):
        return guess_serials(sheet, name, numbers), written
    if holds_year_months(numbers):
        return read_year_months(sheet, name, numbers), written
    _refuse_dotted_counts(sheet, name, column, numbers, codes)
    return guess_unix(sheet, name, numbers), written


def _read_text(
    sheet: RawSheet, name: str, text: Column, codes: np.ndarray, hints: TimeHints
) -> Times | None:
    """Read dates or clock times, or return None if the cells are numbers."""
    given, known = hints.date_format, hints.known
    if given is None and (times := read_remembered(text, known)):
        return times
    if given is None and _holds_numbers(text):
        if not _holds_unpadded_months(text, hints):
            return None
        given = _DOTTED
    whole = given is not None and first_parses(text, partial(instant, given))
    starts = RangeStarts(text) if whole else read_starts(name, with_minutes(text))
    times = None
    if given is None and starts.text is not text:
        times = read_remembered(starts.text, known)
    if times is None:
        times = read_dates(sheet, name, starts.text, codes, given, [*starts.day_formats] or known)
    return replace(times, zone=starts.zone, notes=starts.notes)


def _refuse_dotted_counts(
    sheet: RawSheet, name: str, column: Column, numbers: np.ndarray, codes: np.ndarray
) -> None:
    """Refuse a year and a count, as in 2024.9 and then 2024.10, which sorting would shuffle."""
    if numbers.dtype.kind != "f" or not 1600 < numbers[0] < 2200 or is_sorted(numbers, codes):
        return
    text = column.cast(pa.large_string())
    if all_match(text, r"\d{4}[.,][1-9]\d?") and all(
        matches(text, f".*[.,]{count}").any() for count in (9, 11)
    ):
        raise InputError(
            f"{sheet.cell(name, 0)}, which looks like a year and a month or week that do not sort "
            "as a number; write the count with two digits, as in 2024-01 or 2024-W01."
        )


def _holds_unpadded_months(text: Column, hints: TimeHints) -> bool:
    """Tell whether the cells run 2024.9, 2024.10, or follow a file that did."""
    if not all_match(text, r"\d{4}\.([1-9]|1[0-2])"):
        return False
    if hints.earlier:
        return _DOTTED in hints.known
    return all(matches(text, rf".*\.{month}").any() for month in (9, 10))


def _has_nan(column: Column) -> bool:
    return bool(to_mask(pc.is_nan(column)).any())


def require_same_times(sheet: RawSheet, name: str, times: Times, earlier: Layout) -> None:
    """Refuse times that cannot be placed after those of an earlier file."""
    if times.doubt is not None:
        raise InputError(times.doubt)
    if times.kind != earlier.time_kind:
        raise InputError(
            f"{sheet.cell(name, 0)}, so this file's times are {times.kind} where the first "
            f"file's were {earlier.time_kind}; correct the column, or describe it with "
            "--date-format."
        )
    if earlier.zoned and not times.zoned:
        raise InputError(
            f"{sheet.cell(name, 0)}, which has no time zone, unlike the first file's times; "
            "give the zone, as in --timezone Europe/Paris."
        )
    if times.zoned and not earlier.zoned:
        raise InputError(
            f"Column {quote(name)} is read with a time zone, and the first file's times had none; "
            "write the times as that file did and give no --timezone, or backtest it again with "
            "--timezone."
        )


def _read_numbers(
    sheet: RawSheet, name: str, column: Column, codes: np.ndarray, hints: TimeHints
) -> np.ndarray:
    # Nanoseconds since 1970 would collide as floats.
    exact = is_text(column) or pa.types.is_integer(column.type)
    if exact and (whole := try_cast(column, pa.int64())) is not None:
        times = to_numpy(whole, np.int64)
    else:
        times = read_numbers(sheet, [name], [name], hints.decimal, hints.usual_decimal).values[name]
    if (endless := spill.first(np.isinf, times)) is not None:
        raise InputError(f"{sheet.cell(name, endless)}, which is not a time; correct the cell.")
    if is_text(column) and all_match(column, _YEAR_LAST) and not is_sorted(times, codes):
        raise InputError(
            f"{sheet.cell(name, 0)}, which looks like a date that does not sort as a number; "
            "describe it with --date-format, as in --date-format '%d%m%Y'."
        )
    return times


def _as_digits(column: Column) -> Column:
    """Write cells as text, and whole numbers that passed through a float as plain digits."""
    floats = column
    if is_text(column):
        passed = matches(column[:100], _FLOAT_DIGITS).all()
        floats = try_cast(column, pa.float64()) if passed else None
    whole = None if floats is None else try_cast(floats, pa.int64())
    return (whole or column).cast(pa.large_string())


def _holds_numbers(text: Column) -> bool:
    cells = sample(text)
    return matches(cells, NUMBER).sum() > len(cells) / 2
