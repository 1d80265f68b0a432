"""Decide which column is the target, the time, the series or a feature."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from jwerm.common.text import fold, listing, nearest, plural, quote
from jwerm.errors import InputError
from jwerm.io.arrow import is_text, matches
from jwerm.io.labels import series_codes
from jwerm.io.layout import Layout
from jwerm.io.names import find_all, find_key, has
from jwerm.io.sheet import RawSheet
from jwerm.io.timing.agreement import give_one_order
from jwerm.io.timing.dates import holds_dates
from jwerm.io.timing.time_columns import (
    WHOLE,
    SeveralTimesError,
    TimeParts,
    as_option,
    find_time,
    given_time,
    holds_clock_times,
    holds_numbered_dates,
    with_clock,
)
from jwerm.io.timing.times import TimeHints

_SUMMARY = r"\s*((grand )?totals?|sum|average|mean):?\s*"


@dataclass(frozen=True)
class Roles:
    """Column names as the file spells them.

    Attributes:
        target: The target, which only a later file may lack.
        features: The columns to read as numbers or, if they hold text, as categories.
        categories: The columns to read as categories, whatever they hold.
        named: Those of both kinds that cannot be left out.
        time: The columns of the time, if any, with the part that each holds.
        series: The columns of the series' key, if any.
        left_out: Columns that cannot be features, each with the reason.
        notes: What was decided that the user should know.
    """

    target: str | None
    features: list[str]
    categories: list[str]
    named: list[str]
    time: TimeParts
    series: list[str]
    left_out: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def declared_categories(self) -> list[str]:
        """List the columns that the user asked to have read as categories."""
        return [name for name in self.categories if name in self.named]


def choose_roles(
    sheet: RawSheet,
    target: str,
    features: Sequence[str] | None,
    time: str | None,
    key: str | None,
    categories: Sequence[str],
    hints: TimeHints,
) -> Roles:
    """Follow the user's choices, and infer the time and the features where there is none."""
    _refuse_summary_row(sheet, exempt=())
    target, series = sheet.find(target), find_key(sheet, key)
    parts = {} if time is None else given_time(sheet, time)
    chosen, codes = find_all(sheet, features or ()), find_all(sheet, categories)
    _check_roles(target, parts, series)
    for option, names in (("--features", chosen), ("--categories", codes)):
        _check_features(sheet, option, names, target, parts, series)

    taken, notes = {target, *series, *chosen, *codes}, []
    free = [name for name in sheet.columns if name not in taken]
    same_order: Sequence[str] = ()
    if time is None:
        parts, same_order = _infer_time(sheet, free, series, hints)
        notes += _inferred_time_notes(parts, same_order)
    elif len(parts) == 1:
        with suppress(InputError):
            if finer := with_clock(sheet, next(iter(parts)), free, series):
                notes.append(f"The time has no time of day; {as_option(finer)} would add it.")

    left_out, names = {}, [name for name in chosen if name not in codes]
    for name in names:
        if reason := _never_a_feature(sheet, name):
            raise InputError(f"Column {quote(name)} {reason}; remove it from --features.")
    if features is None:
        for name in (name for name in free if name not in parts):
            if name in same_order or holds_numbered_dates(sheet, name):
                left_out[name] = "holds dates"
            elif reason := _never_a_feature(sheet, name):
                left_out[name] = reason
            else:
                names.append(name)
    named = list(dict.fromkeys(chosen + codes))
    codes += [name for name in names if name in sheet.coded]
    names = [name for name in names if name not in sheet.coded]
    return Roles(target, names, codes, named, parts, series, left_out, tuple(notes))


def match_roles(sheet: RawSheet, layout: Layout, plans: bool = False) -> Roles:
    """Find an earlier file's columns in a later one. Plans are expected to lack the target."""
    if absent := [name for name in layout.inputs if not has(sheet, name)]:
        known = {fold(name) for name in (layout.target, *layout.inputs)}
        hint = nearest(absent[0], [name for name in sheet.columns if fold(name) not in known])
        raise InputError(
            f"The file lacks {listing(absent)}, which the first file had.{hint} Its header has "
            f"{listing(sheet.columns)}; add or rename the {plural('column', len(absent))}."
        )
    time = {sheet.find(name): layout.time_parts.get(name, WHOLE) for name in layout.time_columns}
    series = [sheet.find(name) for name in layout.series_columns]
    # A series called Total comes once in a file of one time; a summary row would lack the time.
    _refuse_summary_row(sheet, exempt=series if time else ())
    features = [sheet.find(name) for name in layout.features]
    codes = [sheet.find(name) for name in layout.categories]
    # Names that differ only in case must not stand in for a target that is absent.
    free = {fold(name) for name in sheet.columns.keys() - {*time, *series, *features, *codes}}
    target = sheet.find(layout.target) if fold(layout.target) in free else None
    if len({*time, *features, *codes}) < len(layout.time_columns) + len(features) + len(codes):
        raise InputError(
            f"The header must tell {listing([layout.target, *layout.inputs])} apart; "
            "spell the names exactly as the first file did."
        )
    absence = f"No column is named {quote(layout.target)}, so no target is known."
    notes = () if target or plans else (absence,)
    return Roles(target, features, codes, features + codes, time, series, notes=notes)


def _infer_time(
    sheet: RawSheet, free: list[str], series: list[str], hints: TimeHints
) -> tuple[TimeParts, Sequence[str]]:
    """Return the time, and any other columns of dates that give the rows the same order."""
    try:
        return find_time(sheet, free, series), ()
    except SeveralTimesError as several:
        if not give_one_order(sheet, several.names, series_codes(sheet, series), hints):
            raise
        _, *same_order = several.names
    return find_time(sheet, [name for name in free if name not in same_order], series), same_order


def _inferred_time_notes(parts: TimeParts, same_order: Sequence[str]) -> list[str]:
    if not parts:
        return []
    which = f"Columns {listing(parts)} were" if len(parts) > 1 else f"Column {listing(parts)} was"
    notes = [f"{which} taken as the time; choose another with --time."]
    if same_order:
        notes.append(
            f"The rows are in the same order by {listing(same_order)}, but durations and calendar "
            f"terms follow {listing(parts)}."
        )
    return notes


def _never_a_feature(sheet: RawSheet, name: str) -> str | None:
    """Give the reason why a column cannot be a feature, if there is one."""
    column = sheet.columns[name]
    if name in sheet.unnamed:
        empty = column.null_count == len(column)
        return "is empty" if empty else "has no name, like a row counter or index"
    if name in sheet.repeated:
        return "shares its name with another column"
    if holds_dates(column):
        return "holds dates"
    return "holds clock times" if holds_clock_times(column) else None


def _refuse_summary_row(sheet: RawSheet, exempt: Sequence[str]) -> None:
    """Refuse a last row that is labelled as a total, in any column but those in ``exempt``."""
    if sheet.separator is None:
        return
    for name, column in sheet.columns.items():
        last = "" if name in exempt or not is_text(column) else column[-1].as_py() or ""
        if re.fullmatch(_SUMMARY, last, re.IGNORECASE) and matches(column, _SUMMARY).sum() == 1:
            raise InputError(
                f"{sheet.cell(name, len(column) - 1)}, so the row looks like a summary; delete it."
            )


def _check_roles(target: str, time: TimeParts, series: list[str]) -> None:
    for names, others, both in (
        ([target], time, "the target and the time"),
        (series, [target], "the target and the series"),
        (series, time, "the time and the series"),
    ):
        if shared := [name for name in names if name in others]:
            raise InputError(f"Column {shared[0]!r} is both {both}; change one of them.")


def _check_features(
    sheet: RawSheet,
    option: str,
    features: list[str],
    target: str,
    time: TimeParts,
    series: list[str],
) -> None:
    seen = set()
    for name in features:
        if name == target:
            cause = "is the target, so as a feature it would give the answer away"
        elif name in time:
            cause = "is the time, which orders the rows and is never a feature"
        elif name in series:
            cause = "is the series, which labels the rows and is never a feature"
        elif name in sheet.unnamed:
            cause = "has no name in the file, like a row counter or index"
        elif name in seen:
            cause = "is listed twice"
        else:
            seen.add(name)
            continue
        raise InputError(f"Column {name!r} {cause}; remove it from {option}.")
