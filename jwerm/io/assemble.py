"""Read each column as its role asks, and sort the rows into a table."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from jwerm.common.text import quote
from jwerm.data import spill
from jwerm.data.datasets import parts_of
from jwerm.data.file_order import require_known_order
from jwerm.errors import InputError
from jwerm.io.categories import read_categories
from jwerm.io.labels import read_labels, similar_label_notes
from jwerm.io.layout import Layout, remember
from jwerm.io.missing import MissingValues
from jwerm.io.names import has
from jwerm.io.numbers import Numbers, read_numbers
from jwerm.io.options import ReadOptions
from jwerm.io.reshaped import take_rows
from jwerm.io.roles import Roles
from jwerm.io.sheet import RawSheet
from jwerm.io.table import Categories, Table
from jwerm.io.timing.dates import Times
from jwerm.io.timing.order import order_rows
from jwerm.io.timing.period_labels import require_forward_labels
from jwerm.io.timing.times import TimeHints, read_times, require_same_times
from jwerm.io.timing.zones import localise, refuse_clock_change, skipped_rows, wall_clock


def assemble(
    source: Path, sheet: RawSheet, roles: Roles, earlier: Layout | None, options: ReadOptions
) -> Table:
    """Build the table. ``earlier`` is the layout of the files before this one, if any."""
    date_format, decimal, timezone = options.date_format, options.decimal, options.timezone
    for option, value in (("--date-format", date_format), ("--timezone", timezone)):
        if not roles.time and value is not None:
            raise InputError(f"{option} is given, but no column holds dates; name it with --time.")

    separator = sheet.separator or ""
    marks = earlier.decimals.get(separator, []) if earlier else []
    usual = marks[0] if len(marks) == 1 else None
    missing = MissingValues(options.missing, earlier.missing if earlier else [])
    as_given = sheet
    classes = _read_classes(sheet, roles, missing, bool(earlier)) if options.classes else None
    of_numbers = roles if classes is None else replace(roles, target=None)
    sheet, numbers = _read_values(sheet, of_numbers, missing, decimal, usual, later=bool(earlier))
    if classes is not None and roles.target is not None:
        places = np.where(classes.codes < 0, np.nan, classes.codes)
        numbers = replace(numbers, values={roles.target: places, **numbers.values})
    notes = [*sheet.notes, *roles.notes, *numbers.notes]
    features = [name for name in roles.features if name in numbers.values]
    layout = earlier or _first_layout(roles, features, numbers)
    timezone = timezone or layout.timezone
    if earlier:
        notes += _compare_units(sheet, roles, numbers, earlier)

    labels = read_labels(sheet, roles.series) if roles.series else None
    codes = np.zeros(sheet.rows, np.intp) if labels is None else labels.codes
    if labels:
        notes += similar_label_notes(labels)
    times, cells = None, {}
    if not roles.time:
        if source.is_dir():
            require_known_order(parts_of(source), roles.series, "name their column with --time")
        layout = _check_label_order(sheet, roles, numbers, codes, layout, later=bool(earlier))
        order = spill.arange(sheet.rows, spill.holds(*sheet.columns.values()))
        first = "the first row of each series" if labels else "the first row"
        notes.append(f"No time column was found, so {first} is taken as the oldest.")
    else:
        hints = TimeHints(date_format, decimal, usual, timezone, earlier)
        times, columns = read_times(sheet, roles.time, codes, hints)
        if times.zone and not (timezone or earlier):
            timezone = times.zone
            notes.append(f"The file names its zone, taken as {timezone}; --timezone sets another.")
        if (skipped := _empty_skipped_rows(times, timezone, numbers)).size:
            return assemble(source, _without_rows(as_given, skipped), roles, earlier, options)
        cells = dict(zip(layout.time_columns, columns, strict=True))
        finest = list(roles.time)[-1]
        times, zone_notes = _place_in_zone(sheet, finest, times, codes, timezone)
        layout = replace(layout, hours=times.hours)
        if earlier:
            require_same_times(sheet, finest, times, earlier)
        candidates = [] if earlier else _could_be_labels(sheet, roles, numbers.values)
        order, order_notes = order_rows(sheet, " + ".join(roles.time), times, labels, candidates)
        notes += [*times.notes, *zone_notes, *order_notes]
        formats = remember(layout.date_formats, times.date_format, given=date_format is not None)
        layout = replace(
            layout, time_kind=times.kind, zoned=times.zoned, timezone=timezone, date_formats=formats
        )
    if labels:
        cells.update(zip(layout.series_columns, labels.cells, strict=True))
    if marks := remember(marks, numbers.decimal, given=decimal is not None):
        layout = replace(layout, decimals=layout.decimals | {separator: marks})

    rows = slice(None) if times is None or spill.ascends(order) else order
    categories, reasons = _read_categories(sheet, roles, numbers, rows, missing, bool(earlier))
    layout = replace(
        layout,
        categories=earlier.categories if earlier else list(categories),
        missing=missing.values,
        sheet=options.sheet or layout.sheet,
        columns=list(options.columns) if options.columns else layout.columns,
    )

    target = np.full(sheet.rows, np.nan) if roles.target is None else numbers.values[roles.target]
    time = None if times is None else spill.take(_table_times(times), rows)
    local = time if times is None or times.local is None else spill.take(times.local, rows)
    return Table(
        features={
            name: spill.take(numbers.values[spelling], rows)
            for name, spelling in zip(layout.features, features, strict=True)
        },
        categories=dict(zip(layout.categories, categories.values(), strict=True)),
        target_name=layout.target,
        target=spill.take(target, rows),
        time_name=layout.time,
        time=time,
        local=local if times and times.kind == "dates" else None,
        zoned=layout.zoned,
        doubt=None if times is None else times.doubt,
        series_name=" + ".join(layout.series_columns) or None,
        series_labels=[""] if labels is None else labels.names.tolist(),
        series_codes=codes if labels is None else spill.take(codes, rows),
        date_format=None if times is None else times.date_format,
        decimal=numbers.decimal,
        layout=layout,
        column_order=tuple(sheet.columns),
        left_out=roles.left_out | numbers.reasons | reasons,
        notes=(*notes, *missing.notes()),
        source=source,
        order=order,
        cells=cells,
        classes=None if classes is None else classes.levels,
    )


def _read_classes(sheet: RawSheet, roles: Roles, missing: MissingValues, later: bool) -> Categories:
    """Read a target of labels, in the file's order."""
    if roles.target is None:
        return Categories((), np.full(sheet.rows, -1))
    found = read_categories(roles.target, sheet.columns[roles.target], slice(None), missing)
    if isinstance(found, Categories) and (found.levels or later):
        return found
    reason = found if isinstance(found, str) else "is empty"
    raise InputError(f"Column {quote(roles.target)} {reason}; choose a column of classes.")


def _first_layout(roles: Roles, features: list[str], numbers: Numbers) -> Layout:
    return Layout(
        target=roles.target or "",
        features=features,
        time=" + ".join(roles.time) or None,
        series=roles.series if len(roles.series) > 1 else next(iter(roles.series), None),
        time_parts=roles.time if len(roles.time) > 1 else {},
        units=numbers.units,
    )


def _check_label_order(
    sheet: RawSheet,
    roles: Roles,
    numbers: Numbers,
    codes: np.ndarray,
    layout: Layout,
    *,
    later: bool,
) -> Layout:
    """Refuse labels that run backwards in a file with no time, and remember those that do not."""
    if later:
        names = [sheet.find(name) for name in layout.forward_labels if has(sheet, name)]
        require_forward_labels(sheet, names, codes)
        return layout
    exempt = {*numbers.values, *roles.series, *roles.declared_categories}
    names = [name for name in sheet.columns if name not in exempt]
    return replace(layout, forward_labels=require_forward_labels(sheet, names, codes))


def _read_values(
    sheet: RawSheet,
    roles: Roles,
    missing: MissingValues,
    decimal: str | None,
    usual: str | None,
    *,
    later: bool,
) -> tuple[RawSheet, Numbers]:
    """Read the target and the features. The sheet comes back without the declared words."""
    target = [] if roles.target is None else [roles.target]
    names = target + roles.features
    sheet = missing.blank_text(sheet, names)
    required, undecided = (names, None) if later else (target, roles.target)
    numbers = read_numbers(sheet, names, required, decimal, usual, undecided)

    # Whole numbers between semicolons are a decimal-comma file that happens to show no comma.
    typed = any(pa.types.is_floating(column.type) for column in sheet.columns.values())
    likely = "," if sheet.separator == ";" and not typed else None
    missing.add_ambiguous(decimal_comma=(numbers.decimal or usual or likely) == ",")
    values = {
        name: missing.blank_numbers(name, column, sheet.columns[name].type)
        for name, column in numbers.values.items()
    }
    if later:
        return sheet, replace(numbers, values=values)

    empty = {n: "is empty" for n, column in values.items() if all(spill.each(_is_empty, column))}
    reasons = numbers.reasons | empty
    for name in (*target, *roles.named):
        if name in reasons:
            raise InputError(f"Column {quote(name)} {reasons[name]}; choose another.")
    values = {name: column for name, column in values.items() if name not in empty}
    return sheet, replace(numbers, values=values, reasons=reasons)


def _is_empty(values: np.ndarray) -> bool:
    return bool(np.isnan(values).all())


def _compare_units(sheet: RawSheet, roles: Roles, numbers: Numbers, earlier: Layout) -> list[str]:
    """Refuse another currency than before, and say what bare numbers mean after per cent."""
    notes = []
    names = zip([earlier.target, *earlier.features], [roles.target, *roles.features], strict=True)
    for name, spelling in names:
        before = earlier.units.get(name)
        if before is None or spelling is None or np.isnan(values := numbers.values[spelling]).all():
            continue
        cell = sheet.cell(spelling, np.isnan(values).argmin())
        if numbers.units.get(spelling, before) != before:
            raise InputError(f"{cell}, and the first file had it in {before}; convert the values.")
        if before == "%" and spelling not in numbers.units:
            notes.append(f"{cell}, with no % unlike the first file, so 0.05 was read as 5%.")
    return notes


def _read_categories(
    sheet: RawSheet,
    roles: Roles,
    numbers: Numbers,
    order: np.ndarray | slice,
    missing: MissingValues,
    later: bool,
) -> tuple[dict[str, Categories], dict[str, str]]:
    """Return the columns of categories, and why any other column of text is not one."""
    names = {*roles.categories, *numbers.texts}
    in_order = dict.fromkeys([*roles.named, *sheet.columns] if later else sheet.columns)
    categories, reasons = {}, {}
    for name in (name for name in in_order if name in names):
        found = read_categories(name, sheet.columns[name], order, missing)
        if isinstance(found, Categories) and (found.levels or later):
            categories[name] = found
            continue
        reasons[name] = found if isinstance(found, str) else "is empty"
        if name in roles.named:
            remedy = "correct it" if later else "remove it from --features and --categories"
            raise InputError(f"Column {quote(name)} {reasons[name]}; {remedy}.")
    return categories, reasons


def _empty_skipped_rows(times: Times, timezone: str | None, numbers: Numbers) -> np.ndarray:
    """List the rows that lie in an hour which clocks skipped, if all of them have no values."""
    columns = numbers.values.values()
    if timezone is None or times.zoned or times.kind != "dates" or times.doubt or not columns:
        return np.empty(0, np.intp)
    rows = spill.where(np.isnan, next(iter(columns)))
    rows = rows[skipped_rows(times.values[rows], timezone)]
    empty = rows.size < times.values.size and all(_is_empty(values[rows]) for values in columns)
    return rows if empty else np.empty(0, np.intp)


def _without_rows(sheet: RawSheet, skipped: np.ndarray) -> RawSheet:
    note = (
        f"Rows with no values, in an hour that clocks skipped, were left out: {skipped.size:,}, "
        f"from {sheet.place(skipped[0])}."
    )
    rows = np.delete(np.arange(sheet.rows), skipped)
    return replace(take_rows(sheet, rows), notes=(*sheet.notes, note))


def _place_in_zone(
    sheet: RawSheet, name: str, times: Times, codes: np.ndarray, timezone: str | None
) -> tuple[Times, list[str]]:
    if times.kind != "dates" and timezone is not None:
        raise InputError(
            f"{sheet.cell(name, 0)}, which is not a date, so --timezone does not apply; "
            "give a column of dates, or describe this one with --date-format."
        )
    if times.zoned and timezone is not None:
        return replace(times, local=wall_clock(times.values, timezone)), []
    if times.kind != "dates" or times.zoned:
        return times, []
    if timezone is None:
        refuse_clock_change(sheet, name, times.values, codes)
        return times, []
    if times.doubt is not None:  # The offset depends on the season.
        raise InputError(times.doubt)
    instants, notes = localise(sheet, name, times.values, codes, timezone, ending=bool(times.hours))
    return replace(times, values=instants, zoned=True, local=times.values), notes


def _could_be_labels(sheet: RawSheet, roles: Roles, numbers: dict[str, np.ndarray]) -> list[str]:
    """List the columns that could tell a panel's series apart."""
    fractions = {name for name, values in numbers.items() if (np.modf(values[:100])[0] != 0).any()}
    taken = {roles.target, *roles.time} | sheet.unnamed | fractions
    return [name for name in sheet.columns if name not in taken]


def _table_times(times: Times) -> np.ndarray:
    """Give the times as `Table.time` holds them."""
    if times.kind == "clock times":
        return spill.mapped(lambda piece: piece.astype("m8[ns]").view(np.int64), times.values)
    return times.values
