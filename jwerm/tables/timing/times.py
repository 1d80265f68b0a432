"""Read the time, whatever its columns hold."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from jwerm import spill
from jwerm.errors import InputError
from jwerm.tables.arrow import (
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
from jwerm.tables.layout import Layout
from jwerm.tables.numbers import NUMBER, is_numeric, read_numbers, sample, tidy
from jwerm.tables.sheet import Sheet
from jwerm.tables.steps import is_sorted
from jwerm.tables.timing.dates import Times, compact_dates, read_dates, read_remembered, typed_times
from jwerm.tables.timing.joined import read_joined
from jwerm.tables.timing.serials import EXCEL, PLAIN, could_be_serials, guess_serials, read_serials
from jwerm.tables.timing.time_columns import Parts
from jwerm.tables.wording import listing, quote

_YEAR_LAST = r"(\d{3,4}|\d\d?\.)(19|20)\d\d"
_FLOAT_DIGITS = r"\d\.\d+e\+?\d+|\d+\.0"


def read_times(
    sheet: Sheet,
    parts: Parts,
    codes: np.ndarray,
    date_format: str | None,
    decimal: str | None,
    usual_decimal: str | None,
    earlier: Layout | None,
) -> tuple[Times, list[Column]]:
    """Return each row's time, and its columns as they are to be written."""

    def read(name: str) -> tuple[Times, Column]:
        return _read_column(sheet, name, codes, date_format, decimal, usual_decimal, earlier)

    if len(parts) == 1:
        times, column = read(*parts)
        cells = [column]
    elif date_format is not None and "date" not in parts.values():
        raise InputError(
            "--date-format describes a column of dates, and the time is made of "
            f"{listing(parts)}; leave the option out."
        )
    else:
        what = f"Joining {listing(parts)}"
        spill.require_room(
            sheet.columns[next(iter(parts))], 100, what, "store one column of timestamps"
        )
        times, cells = read_joined(sheet, parts, codes, read)
    return replace(times, notes=()) if earlier else times, cells


def _read_column(
    sheet: Sheet,
    name: str,
    codes: np.ndarray,
    date_format: str | None,
    decimal: str | None,
    usual_decimal: str | None,
    earlier: Layout | None,
) -> tuple[Times, Column]:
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

    known = earlier.date_formats if earlier else []
    count = date_format.lower() if date_format and date_format.lower() in (EXCEL, PLAIN) else None
    if not count and (
        is_text(column) or (is_numeric(column) and (date_format is not None or known))
    ):
        text = _as_digits(column)
        if date_format is None and (times := read_remembered(text, known)):
            return times, column
        if date_format is not None or not _holds_numbers(text):
            return read_dates(sheet, name, text, codes, date_format, known), column

    numbers = _read_numbers(sheet, name, column, codes, decimal, usual_decimal)
    column = pa.chunked_array([from_numpy(numbers)]) if is_text(column) else column
    if count == EXCEL:
        return replace(read_serials(sheet, name, numbers), notes=()), column
    if count == PLAIN or (earlier is not None and earlier.time_kind == "numbers"):
        return Times(numbers), column
    if times := compact_dates(numbers):
        return times, try_cast(column, pa.int64()) or column
    if EXCEL in known:
        return read_serials(sheet, name, numbers), column
    if could_be_serials(name, numbers):
        return guess_serials(sheet, name, numbers), column
    return Times(numbers), column


def _has_nan(column: Column) -> bool:
    return bool(to_mask(pc.is_nan(column)).any())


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
