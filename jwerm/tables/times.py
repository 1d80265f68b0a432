"""Find the time column and read it, whatever it holds."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from jwerm.errors import InputError
from jwerm.tables.arrow import (
    Column,
    all_match,
    from_numpy,
    is_text,
    matches,
    to_mask,
    to_numpy,
    try_cast,
)
from jwerm.tables.dates import (
    DATE_LIKE,
    Times,
    compact_dates,
    read_dates,
    read_remembered,
    typed_times,
)
from jwerm.tables.labels import series_codes
from jwerm.tables.layout import Layout
from jwerm.tables.numbers import NUMBER, is_numeric, read_numbers, tidy
from jwerm.tables.sheet import Sheet, fold, listing, quote
from jwerm.tables.steps import is_monotonic, is_sorted, neighbours

_DATE_NAMES = {"date", "datetime", "date time", "timestamp"}
# These may also name a measurement, so they count only if the values keep rising or falling.
_PERIOD_NAMES = {"time", "year", "quarter", "month", "week", "day", "period"}
_COMPACT_DATE = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])([0-3]\d)?"
_YEAR_LAST = r"(\d{3,4}|\d\d?\.)(19|20)\d\d"


def holds_dates(column: Column) -> bool:
    """Tell whether a column is typed as dates, or most of its first cells look like dates."""
    if not is_text(column):
        return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    cells = column.drop_null()[:200]
    if try_cast(cells, pa.float64()) is not None:
        return False
    sample = _sample(cells).to_pylist()
    return sum(bool(DATE_LIKE.fullmatch(cell[:100])) for cell in sample) > len(sample) / 2


def find_time(sheet: Sheet, taken: Collection[str], series: str | None) -> str | None:
    """Pick the one column of dates or, failing that, the one column named like a time."""
    free = [name for name in sheet.columns if name not in taken and name != series]
    found = [name for name in free if holds_dates(sheet.columns[name])]
    found = found or [name for name in free if _is_named_time(sheet, name, series)]
    if len(found) > 1:
        raise InputError(
            f"Several columns could be the time: {listing(found)}; choose one with --time."
        )
    return found[0] if found else None


def read_times(
    sheet: Sheet,
    name: str,
    codes: np.ndarray,
    date_format: str | None,
    decimal: str | None,
    usual_decimal: str | None,
    earlier: Layout | None,
) -> tuple[Times, Column]:
    """Return each row's time, and the column as it is to be written."""
    column = sheet.columns[name]
    column = tidy(column) if is_text(column) else column
    if (missing := to_mask(column.is_null(nan_is_null=True))).any():
        raise sheet.blank(name, missing, "time")
    if pa.types.is_temporal(column.type):
        return typed_times(column), column

    known = earlier.date_formats if earlier else []
    if is_text(column) or (is_numeric(column) and (date_format is not None or known)):
        text = column.cast(pa.large_string())
        if date_format is None and (times := read_remembered(text, known)):
            return times, column
        if date_format is not None or not _holds_numbers(text):
            return read_dates(sheet, name, text, codes, date_format, known), column

    numbers = _read_numbers(sheet, name, column, codes, decimal, usual_decimal)
    column = pa.chunked_array([from_numpy(numbers)]) if is_text(column) else column
    counts = earlier is not None and earlier.time_kind == "numbers"
    return (None if counts else compact_dates(numbers)) or Times(numbers), column


def require_same_times(sheet: Sheet, name: str, times: Times, earlier: Layout) -> None:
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
    sheet: Sheet,
    name: str,
    column: Column,
    codes: np.ndarray,
    decimal: str | None,
    usual_decimal: str | None,
) -> np.ndarray:
    # Nanoseconds since 1970 would collide as floats.
    exact = is_text(column) or pa.types.is_integer(column.type)
    if exact and (whole := try_cast(column, pa.int64())) is not None:
        times = to_numpy(whole, np.int64)
    else:
        times = read_numbers(sheet, [name], [name], decimal, usual_decimal).values[name]
    if (endless := np.isinf(times)).any():
        raise InputError(
            f"{sheet.cell(name, endless.argmax())}, which is not a time; correct the cell."
        )
    if is_text(column) and all_match(column, _YEAR_LAST) and not is_sorted(times, codes):
        raise InputError(
            f"{sheet.cell(name, 0)}, which looks like a date that does not sort as a number; "
            "describe it with --date-format, as in --date-format '%d%m%Y'."
        )
    return times


def _sample(text: Column) -> Column:
    return tidy(text.drop_null()[:200]).drop_null()


def _holds_numbers(text: Column) -> bool:
    sample = _sample(text)
    return matches(sample, NUMBER).sum() > len(sample) / 2


def _is_named_time(sheet: Sheet, name: str, series: str | None) -> bool:
    column = sheet.columns[name]
    if name not in sheet.unnamed and fold(name) not in _DATE_NAMES | _PERIOD_NAMES:
        return False
    if not (is_text(column) or is_numeric(column) or pa.types.is_temporal(column.type)):
        return False
    text = tidy(column.cast(pa.large_string()))
    filled, text = to_mask(text.is_valid()), text.drop_null()
    if not len(text):
        return False
    if name in sheet.unnamed:
        return all_match(text, _COMPACT_DATE)
    if fold(name) in _DATE_NAMES or all_match(text, r"\d\d?:\d\d.*"):
        return True
    numbers = try_cast(text, pa.float64())
    if numbers is None:
        return False
    times, codes = to_numpy(numbers, np.float64), series_codes(sheet, series)[filled]
    if is_monotonic(times, codes) or compact_dates(times) is not None:
        return True
    # Years that repeat cannot order the rows, but falling ones must not be run backwards.
    before, after = (times[rows] for rows in neighbours(codes))
    return fold(name) == "year" and bool((after <= before).all() and (after < before).any())
