"""Find the time column and put the rows in its order."""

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
from jwerm.tables.dates import DATE_LIKE, is_monotonic, read_dates
from jwerm.tables.numbers import NUMBER, is_numeric, read_numbers, tidy
from jwerm.tables.sheet import Sheet, fold, listing, quote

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


def find_time(sheet: Sheet, taken: Collection[str]) -> str | None:
    """Pick the one column of dates or, failing that, the one column named like a time."""
    free = [name for name in sheet.columns if name not in taken]
    found = [name for name in free if holds_dates(sheet.columns[name])]
    found = found or [name for name in free if _is_named_time(sheet, name)]
    if len(found) > 1:
        raise InputError(
            f"Several columns could be the time: {listing(found)}; choose one with --time."
        )
    return found[0] if found else None


def order_rows(
    sheet: Sheet, name: str, date_format: str | None, decimal: str | None
) -> tuple[np.ndarray, Column]:
    """Return the row numbers from oldest to newest, and the column as it is to be written."""
    column = sheet.columns[name]
    if date_format is not None and is_numeric(column):
        column = column.cast(pa.large_string())
    column = tidy(column) if is_text(column) else column
    if (missing := np.flatnonzero(to_mask(column.is_null(nan_is_null=True)))).size:
        more = f", nor do {missing.size - 1:,} more rows" if missing.size > 1 else ""
        raise InputError(
            f"{sheet.place(missing[0]).capitalize()} has no time in column {quote(name)}{more}; "
            "fill it in or delete the row."
        )

    if pa.types.is_temporal(column.type) or pa.types.is_integer(column.type):
        times = to_numpy(column, np.int32 if column.type.bit_width == 32 else np.int64)
    elif is_text(column) and (date_format is not None or not _holds_numbers(column)):
        times = read_dates(sheet, name, column, date_format)
    else:
        times = _read_numbers(sheet, name, column, decimal)
        column = pa.chunked_array([from_numpy(times)]) if is_text(column) else column

    order = times.argsort(kind="stable")
    if (tied := np.flatnonzero(times[order][1:] == times[order][:-1])).size:
        first, second = order[tied[0] : tied[0] + 2]
        text = quote(str(column.cast(pa.large_string())[int(first)].as_py()))
        raise InputError(
            f"{sheet.place(first).capitalize()} and {sheet.place(second)} have the same time, "
            f"{text}, in column {quote(name)} (repeats in all: {tied.size:,}). Rows cannot share "
            "a time yet; keep one series in the file, or give --time a column that differs in "
            "every row."
        )
    return order, column


def _read_numbers(sheet: Sheet, name: str, column: Column, decimal: str | None) -> np.ndarray:
    # Nanoseconds since 1970 would collide as floats.
    if is_text(column) and (whole := try_cast(column, pa.int64())) is not None:
        times = to_numpy(whole, np.int64)
    else:
        times = read_numbers(sheet, [name], [name], decimal)[0][name]
    if is_text(column) and not is_monotonic(times) and all_match(column, _YEAR_LAST):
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


def _is_named_time(sheet: Sheet, name: str) -> bool:
    column = sheet.columns[name]
    if name not in sheet.unnamed and fold(name) not in _DATE_NAMES | _PERIOD_NAMES:
        return False
    if not (is_text(column) or is_numeric(column) or pa.types.is_temporal(column.type)):
        return False
    text = tidy(column.cast(pa.large_string())).drop_null()
    if not len(text):
        return False
    if name in sheet.unnamed:
        return all_match(text, _COMPACT_DATE)
    if fold(name) in _DATE_NAMES or all_match(text, r"\d\d?:\d\d.*"):
        return True
    numbers = try_cast(text, pa.float64())
    if numbers is None:
        return False
    times = to_numpy(numbers, np.float64)
    # Years that repeat cannot order the rows, but falling ones must not be run backwards.
    falling = times[-1] < times[0] and bool((times[1:] <= times[:-1]).all())
    return is_monotonic(times) or (fold(name) == "year" and falling)
