"""Turn a file into a target and features, oldest row first."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm.tables.arrow import Column


@dataclass(frozen=True, eq=False)
class Table:
    """A file's numbers as float64, oldest row first, with NaN for a missing value.

    Attributes:
        features: The feature columns under the file's names; possibly none.
        target_name: The target's name as the file spells it.
        target: The values to forecast.
        time_name: The column that ordered the rows, or None if they are in the file's order.
        left_out: Columns that could not be features, each with a reason such as "holds text".
        notes: Sentences on what the reader decided, to show to the user.
        source: The file that was read.
        order: For each row here, its position among the file's data rows.
        time_cells: The time column in the file's order, for writing back.
    """

    features: dict[str, np.ndarray]
    target_name: str
    target: np.ndarray
    time_name: str | None
    left_out: dict[str, str]
    notes: tuple[str, ...]
    source: Path
    order: np.ndarray
    time_cells: Column | None


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str,
    features: Sequence[str] | None = None,
    time: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Read a delimited text file or a Parquet file.

    Args:
        path: The file.
        target: The column to forecast. Names match in any letter case.
        features: The columns to forecast from. By default, all other numeric columns.
        time: The column that orders the rows. By default, the one that holds dates, if any.
        date_format: A ``strptime`` format for the time column.
        decimal: The decimal mark, ``"."`` or ``","``. By default, the one that fits.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    from jwerm.tables.files import read_sheet
    from jwerm.tables.numbers import read_numbers
    from jwerm.tables.times import find_time, holds_dates, order_rows

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}; give a point (.) or a comma (,).")
    if not target.strip():
        raise InputError("--target is empty; give the name of the column to forecast.")
    sheet = read_sheet(Path(path), target)
    notes = list(sheet.notes)

    target = sheet.find(target)
    time = None if time is None else sheet.find(time)
    chosen = [sheet.find(name) for name in features or ()]
    _check_roles(target, time, chosen, sheet.unnamed)
    if time is None and (time := find_time(sheet, {target, *chosen})):
        notes.append(f"Column {time!r} was taken as the time; choose another with --time.")
    if time is None and date_format is not None:
        raise InputError("--date-format is given, but no column holds dates; name it with --time.")

    left_out, names = {}, list(chosen)
    if features is None:
        for name, column in sheet.columns.items():
            if name in (target, time):
                continue
            if name in sheet.unnamed:
                empty = column.null_count == len(column)
                left_out[name] = "is empty" if empty else "has no name, like a row counter or index"
            elif holds_dates(column):
                left_out[name] = "holds dates"
            else:
                names.append(name)
    values, reasons = read_numbers(sheet, [target, *names], [target, *chosen], decimal)

    order, time_cells = np.arange(len(values[target])), None
    if time is None:
        notes.append("No time column was found, so the first row is taken as the oldest.")
    else:
        order, time_cells = order_rows(sheet, time, date_format, decimal)
    if (backwards := np.diff(order) < 0).any():
        values = {name: column[order] for name, column in values.items()}
        notes.append(
            "The file lists the newest row first, so it was read in reverse."
            if backwards.all()
            else f"The rows were out of order, so they were sorted by {time!r}."
        )

    return Table(
        target=values.pop(target),
        features=values,
        target_name=target,
        time_name=time,
        left_out=left_out | reasons,
        notes=tuple(notes),
        source=Path(path).absolute(),
        order=order,
        time_cells=time_cells,
    )


def _check_roles(
    target: str, time: str | None, features: list[str], unnamed: frozenset[str]
) -> None:
    if time == target:
        raise InputError(f"Column {target!r} is both the target and the time; change one of them.")
    seen = set()
    for name in features:
        if name == target:
            cause = "is the target, so as a feature it would give the answer away"
        elif name == time:
            cause = "is the time, which orders the rows and is never a feature"
        elif name in unnamed:
            cause = "has no name in the file, like a row counter or index"
        elif name in seen:
            cause = "is listed twice"
        else:
            seen.add(name)
            continue
        raise InputError(f"Column {name!r} {cause}; remove it from --features.")
