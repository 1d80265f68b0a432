"""Decide which column is the target, the time, the series or a feature."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from jwerm.errors import InputError
from jwerm.tables.arrow import matches
from jwerm.tables.layout import Layout
from jwerm.tables.sheet import Sheet, fold, listing, quote
from jwerm.tables.times import find_time, holds_dates

_SUMMARY = r"\s*((grand )?totals?|sum|average|mean):?\s*"


@dataclass(frozen=True)
class Roles:
    """Column names as the file spells them.

    Attributes:
        target: The target, which only a later file may lack.
        features: The columns to read as numbers.
        required: Those of the target and the features that must turn out to be numbers.
        time: The time column, if any.
        series: The series column, if any.
        left_out: Columns that cannot be features, each with the reason.
        notes: What was decided that the user should know.
    """

    target: str | None
    features: list[str]
    required: list[str]
    time: str | None
    series: str | None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def choose_roles(
    sheet: Sheet, target: str, features: Sequence[str] | None, time: str | None, series: str | None
) -> Roles:
    """Follow the user's choices, and infer the time and the features where there is none."""
    _refuse_summary_row(sheet, spare=None)
    target = sheet.find(target)
    time, series = (None if name is None else sheet.find(name) for name in (time, series))
    chosen = [sheet.find(name) for name in features or ()]
    _check_roles(target, time, series, chosen, sheet.unnamed)

    notes = ()
    if time is None and (time := find_time(sheet, {target, *chosen}, series)):
        notes = (f"Column {time!r} was taken as the time; choose another with --time.",)

    left_out, names = {}, list(chosen)
    if features is None:
        for name, column in sheet.columns.items():
            if name in (target, time, series):
                continue
            if name in sheet.unnamed:
                empty = column.null_count == len(column)
                left_out[name] = "is empty" if empty else "has no name, like a row counter or index"
            elif holds_dates(column):
                left_out[name] = "holds dates"
            else:
                names.append(name)
    return Roles(target, names, [target, *chosen], time, series, left_out, notes)


def match_roles(sheet: Sheet, layout: Layout) -> Roles:
    """Find an earlier file's columns in a later one."""
    wanted = [name for name in (layout.time, layout.series, *layout.features) if name is not None]
    present = {fold(name) for name in sheet.columns}
    if absent := [name for name in wanted if fold(name) not in present]:
        raise InputError(
            f"The file lacks {listing(absent)}, which the first file had. Its header has "
            f"{listing(sheet.columns)}; add or rename the column{'s' * (len(absent) > 1)}."
        )
    time, series = (name and sheet.find(name) for name in (layout.time, layout.series))
    # A series called Total comes once in a file of one time; a summary row would lack the time.
    _refuse_summary_row(sheet, spare=series if time else None)
    features = [sheet.find(name) for name in layout.features]
    # Names that differ only in case must not stand in for a target that is absent.
    free = {fold(name) for name in sheet.columns.keys() - {time, series, *features}}
    target = sheet.find(layout.target) if fold(layout.target) in free else None
    numeric = features if target is None else [target, *features]
    if len(set(numeric)) < len(numeric):
        raise InputError(
            f"The header must tell {listing([layout.target, *layout.features])} apart; "
            "spell the names exactly as the first file did."
        )
    notes = (
        () if target else (f"No column is named {quote(layout.target)}, so no target is known.",)
    )
    return Roles(target, features, numeric, time, series, notes=notes)


def _refuse_summary_row(sheet: Sheet, spare: str | None) -> None:
    if sheet.separator is None:
        return
    for name, column in sheet.columns.items():
        last = "" if name == spare else column[-1].as_py() or ""
        if re.fullmatch(_SUMMARY, last, re.IGNORECASE) and matches(column, _SUMMARY).sum() == 1:
            raise InputError(
                f"{sheet.cell(name, len(column) - 1)}, so the row looks like a summary; delete it."
            )


def _check_roles(
    target: str, time: str | None, series: str | None, features: list[str], unnamed: frozenset[str]
) -> None:
    for name, other, both in (
        (time, target, "the target and the time"),
        (series, target, "the target and the series"),
        (series, time, "the time and the series"),
    ):
        if name is not None and name == other:
            raise InputError(f"Column {name!r} is both {both}; change one of them.")
    seen = set()
    for name in features:
        if name == target:
            cause = "is the target, so as a feature it would give the answer away"
        elif name == time:
            cause = "is the time, which orders the rows and is never a feature"
        elif name == series:
            cause = "is the series, which labels the rows and is never a feature"
        elif name in unnamed:
            cause = "has no name in the file, like a row counter or index"
        elif name in seen:
            cause = "is listed twice"
        else:
            seen.add(name)
            continue
        raise InputError(f"Column {name!r} {cause}; remove it from --features.")
