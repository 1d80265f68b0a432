"""Join a time that is written in several columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from jwerm.common.text import quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, is_text, pc, try_cast
from jwerm.io.sheet import RawSheet
from jwerm.io.steps import first_wrap
from jwerm.io.timing.clocks import DAY, HOUR, MINUTE, are_zoned, offsets
from jwerm.io.timing.dates import Times
from jwerm.io.timing.hours import on_the_clock
from jwerm.io.timing.parts import NOUNS, TIME_OF_DAY, part_values, values_if_fitting
from jwerm.io.timing.periods import has_week_53, month_starts, week_starts
from jwerm.io.timing.ranges import range_note, range_starts

_TICKS = {"hour": HOUR, "minute": MINUTE, "second": 10**6, "clock": 1, "hhmm": 1, "hhmmss": 1}
_CYCLES = {"quarter": 4, "month": 12, "week": 53, "epiweek": 53, "dayofyear": 366}


def read_joined(
    sheet: RawSheet,
    parts: dict[str, str],
    codes: np.ndarray,
    read_date: Callable[[str], tuple[Times, Column]],
    timezone: str | None,
    numbering: str | None,
) -> tuple[Times, list[Column]]:
    """Return each row's time, and the columns as they are to be written.

    Args:
        sheet: The file.
        parts: Each column's name and the part that it holds.
        codes: Each row's series.
        read_date: Reads the column of dates, if there is one.
        timezone: The zone of the times, if it is known.
        numbering: How earlier files numbered their hours.
    """
    names = {_as_spelt(sheet.columns[name], part): name for name, part in parts.items()}
    counts = {part: _read_part(sheet, name, part) for part, name in names.items() if part != "date"}
    cells = {name: _to_write(sheet.columns[name], part) for part, name in names.items()}
    if "date" in names:
        dates, cells[names["date"]] = read_date(names["date"])
        dates = _bare_dates(sheet, names["date"], dates)
    else:
        dates = _calendar(sheet, names, counts, codes)

    if clock := [part for part in _TICKS if part in names]:
        name, days = names[clock[0]], dates.values
        ticks = np.asarray(sum(counts[part] * _TICKS[part] for part in clock))
        if not (ticks % HOUR).any():
            hours, numbering = on_the_clock(sheet, name, days, ticks // HOUR, timezone, numbering)
            ticks = hours * HOUR
        values = days + ticks.view("m8[us]")
        dates = replace(dates, values=values, hours=numbering)
        if clock == ["clock"] and is_text(column := sheet.columns[name]):
            clocks = pc.utf8_trim_whitespace(column)
            if starts := range_starts(clocks):
                clocks, dates = starts, replace(dates, notes=(*dates.notes, range_note(name)))
            if are_zoned(sheet, name, clocks):
                dates = replace(dates, zoned=True, local=values + offsets(clocks))
        since = (dates.wall_clock - days).view(np.int64)
        if (row := first_wrap(days, since, DAY, codes)) is not None:
            raise InputError(
                f"{sheet.cell(name, row)}, so the clock passes midnight while the date stays, and "
                "the row may belong to either day; write the calendar date, or 24:00 for the "
                "midnight that ends a day, or sort the rows if they are merely out of order."
            )
    return dates, [cells[name] for name in parts]


def _as_spelt(column: Column, part: str) -> str:
    """Let a later file write ``18:00`` where the first wrote ``18``, or the reverse."""
    if part not in TIME_OF_DAY or not np.isnan(part_values(column[:1], part)[0]):
        return part
    others = TIME_OF_DAY if part == "clock" else ("clock",)
    return next((other for other in others if values_if_fitting(column, other) is not None), part)


def _read_part(sheet: RawSheet, name: str, part: str) -> np.ndarray:
    values = part_values(sheet.columns[name], part)
    if (wrong := np.isnan(values)).any():
        if not sheet.columns[name][int(wrong.argmax())].is_valid:
            raise sheet.blank(name, wrong, "time")
        raise InputError(
            f"{sheet.cell(name, wrong.argmax())}, which is not {NOUNS[part]}; correct the cell, "
            "or name the columns of the time with --time."
        )
    return values.astype(np.int64)


def _to_write(column: Column, part: str) -> Column:
    if part in ("date", "clock") or (is_text(column) and part in ("hhmm", "hhmmss")):
        return column
    return try_cast(column, pa.int64()) or column


def _bare_dates(sheet: RawSheet, name: str, dates: Times) -> Times:
    if dates.kind != "dates":
        raise InputError(
            f"{sheet.cell(name, 0)}, which is not a date, so no time of day can be added to it; "
            "describe the column with --date-format, or give it alone to --time."
        )
    local = dates.wall_clock
    if (timed := local != local.astype("M8[D]")).any():
        raise InputError(
            f"{sheet.cell(name, timed.argmax())}, which has a time of day already; "
            "give that column alone to --time."
        )
    return replace(dates, values=local.astype("M8[us]"), zoned=False, local=None)


def _calendar(
    sheet: RawSheet, names: dict[str, str], counts: dict[str, np.ndarray], codes: np.ndarray
) -> Times:
    year, notes = counts["year"], ()
    period = next(part for part in _CYCLES if part in names)
    count = counts[period]
    if (row := first_wrap(year, count, _CYCLES[period], codes)) is not None:
        raise InputError(
            f"{sheet.cell(names[period], row)}, so the count starts over while "
            f"{quote(names['year'])} stays, as in a fiscal year or a season, and the row may "
            "belong to either year; write the year that the count belongs to, or sort the rows if "
            "they are merely out of order."
        )
    if period in ("week", "epiweek"):
        days = week_starts(year, count, epidemiological=period == "epiweek")
        notes = (_week_note(names, year, count),)
    else:
        month = {"month": count, "quarter": 3 * count - 2}.get(period, 1)
        days = month_starts(year, month)

    for part, span in (("day", "M"), ("dayofyear", "Y")):
        if part in names:
            first, days = days, days + (counts[part] - 1).view("m8[D]")
            if (over := days.astype(f"M8[{span}]") != first.astype(f"M8[{span}]")).any():
                row = over.argmax()
                raise InputError(
                    f"{sheet.cell(names[part], row)}, a day that "
                    f"{first[row].astype(f'M8[{span}]')} does not have; correct the row."
                )
    return Times(days.astype("M8[us]"), notes=notes)


def _week_note(names: dict[str, str], year: np.ndarray, week: np.ndarray) -> str:
    if us := "epiweek" in names:
        note = "Weeks were read as US epidemiological weeks, each dated by its Sunday."
    else:
        note = (
            "Weeks were read as ISO weeks, each dated by its Monday; for US epidemiological "
            f"weeks, write epiweek= before {quote(names['week'])} in --time."
        )
    if (week == 0).any() or not has_week_53(year[week == 53], epidemiological=us).all():
        note += " A week 0 or 53 that this calendar lacks was dated between its neighbours."
    return note
