"""Read each column as its role asks, and sort the rows into a table."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from jwerm.errors import InputError
from jwerm.tables.dates import Times
from jwerm.tables.labels import read_labels
from jwerm.tables.layout import Layout, remember
from jwerm.tables.numbers import read_numbers
from jwerm.tables.order import order_rows
from jwerm.tables.roles import Roles
from jwerm.tables.sheet import Sheet
from jwerm.tables.table import Table
from jwerm.tables.times import read_times, require_same_times
from jwerm.tables.zones import localise, refuse_clock_change


def assemble(
    source: Path,
    sheet: Sheet,
    roles: Roles,
    earlier: Layout | None,
    date_format: str | None,
    decimal: str | None,
    timezone: str | None,
) -> Table:
    """Build the table. ``earlier`` is the layout of the files before this one, if any."""
    for option, value in (("--date-format", date_format), ("--timezone", timezone)):
        if roles.time is None and value is not None:
            raise InputError(f"{option} is given, but no column holds dates; name it with --time.")

    separator = sheet.separator or ""
    marks = earlier.decimals.get(separator, []) if earlier else []
    usual = marks[0] if len(marks) == 1 else None
    names = roles.features if roles.target is None else [roles.target, *roles.features]
    numbers = read_numbers(sheet, names, roles.required, decimal, usual, keep_empty=bool(earlier))
    notes = [*sheet.notes, *roles.notes, *numbers.notes]
    features = [name for name in roles.features if name in numbers.values]
    layout = earlier or Layout(names[0], features, roles.time, roles.series)
    timezone = timezone or layout.timezone

    labels = None if roles.series is None else read_labels(sheet, roles.series)
    codes = np.zeros(sheet.rows, np.intp) if labels is None else labels.codes
    order, times, cells = np.arange(sheet.rows), None, {}
    if roles.time is None:
        first = "the first row of each series" if labels else "the first row"
        notes.append(f"No time column was found, so {first} is taken as the oldest.")
    else:
        times, cells[layout.time] = read_times(
            sheet, roles.time, codes, date_format, decimal, usual, earlier
        )
        times, zone_notes = _place_in_zone(sheet, roles.time, times, codes, timezone)
        if earlier:
            require_same_times(sheet, roles.time, times, earlier)
        candidates = [] if earlier else _could_be_labels(sheet, roles, numbers.values)
        order, order_notes = order_rows(sheet, roles.time, times, labels, candidates)
        notes += zone_notes + order_notes
        formats = remember(layout.date_formats, times.date_format, given=date_format is not None)
        layout = replace(
            layout, time_kind=times.kind, zoned=times.zoned, timezone=timezone, date_formats=formats
        )
    if labels:
        cells[layout.series] = labels.cells
    if marks := remember(marks, numbers.decimal, given=decimal is not None):
        layout = replace(layout, decimals=layout.decimals | {separator: marks})

    rows = order if (np.diff(order) < 0).any() else slice(None)
    target = np.full(sheet.rows, np.nan) if roles.target is None else numbers.values[roles.target]
    return Table(
        features={
            name: numbers.values[spelling][rows]
            for name, spelling in zip(layout.features, features, strict=True)
        },
        categories={},
        target_name=layout.target,
        target=target[rows],
        time_name=layout.time,
        time=None if times is None else _public(times)[rows],
        local=times.values[rows] if times and times.kind == "dates" else None,
        zoned=layout.zoned,
        doubt=None if times is None else times.doubt,
        series_name=layout.series,
        series=None if labels is None else labels.names[codes[rows]],
        date_format=None if times is None else times.date_format,
        decimal=numbers.decimal,
        layout=asdict(layout),
        column_order=tuple(sheet.columns),
        left_out=roles.left_out | numbers.reasons,
        notes=tuple(notes),
        source=source,
        order=order,
        cells=cells,
    )


def _place_in_zone(
    sheet: Sheet, name: str, times: Times, codes: np.ndarray, timezone: str | None
) -> tuple[Times, list[str]]:
    if times.kind != "dates" and timezone is not None:
        raise InputError(
            f"{sheet.cell(name, 0)}, which is not a date, so --timezone does not apply; "
            "give a column of dates, or describe this one with --date-format."
        )
    if times.kind != "dates" or times.zoned:
        return times, []
    if timezone is None:
        refuse_clock_change(sheet, name, times.values, codes)
        return times, []
    if times.doubt is not None:  # The offset depends on the season.
        raise InputError(times.doubt)
    instants, notes = localise(sheet, name, times.values, codes, timezone)
    return replace(times, values=instants, zoned=True), notes


def _could_be_labels(sheet: Sheet, roles: Roles, numbers: dict[str, np.ndarray]) -> list[str]:
    fractions = {name for name, values in numbers.items() if (np.modf(values[:100])[0] != 0).any()}
    taken = {roles.target, roles.time} | sheet.unnamed | fractions
    return [name for name in sheet.columns if name not in taken]


def _public(times: Times) -> np.ndarray:
    if times.kind == "clock times":
        return times.values.astype("m8[ns]").view(np.int64)
    return times.values
