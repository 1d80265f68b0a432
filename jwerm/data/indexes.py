"""Finds the time in a pandas index. Only a caller who has pandas can bring one."""

import re
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.data.numbered_dates import compact_dates, unix_times
from jwerm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

ISO = r"\d{4}-(?:0[1-9]|1[0-2])(?:-\d\d(?:[T ]\d\d(?::?\d\d){0,2}(?:[.,]\d+)?(?:Z|[+-][\d:]+)?)?)?"
_SAMPLE, _FEWEST_STEPS = 100_000, 5
MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LIKE_A_DATE = re.compile(
    rf"\b\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\b{MONTH_NAME}\W*\d|\d\W*{MONTH_NAME}\b"
    r"|^\s*(?:(?:19|20)\d\d(?:[-/. ]?[QM]?\d\d?){0,2}|(?:Q\d|\d\d?)[-/. ](?:19|20)\d\d)\s*$",
    re.IGNORECASE,
)


def dates_in(index: "pd.Index | None", but: Collection[str] = ()) -> "pd.Index | None":
    """Give an index if it holds dates, periods or ISO text, or its one level that does.

    The levels named in ``but`` have another role.
    """
    levels = _levels(index, but)
    dated = [v for v in levels if v.inferred_type in ("datetime64", "datetime", "date", "period")]
    dated = dated or [level for level in levels if _is_iso(level)]
    if len(dated) > 1:
        raise InputError("The index has several levels of dates; name the one that is the time.")
    return dated[0] if dated else None


def require_oldest_first(
    index: "pd.Index | None", series: Integers | None, but: Collection[str] = ()
) -> None:
    """Refuse rows that are taken in the order given, if the dates of their index go back.

    Text that is not ISO may put the day or the month first, so either reading will do.
    """
    dates = dates_in(index, but)
    for level in _levels(index, but) if dates is None else [dates]:
        readings = _readings(level) if dates is None else [level.factorize(sort=True)[0]]
        backs = [_first_step_back(reading, series) for reading in readings]
        if dates is not None and series is None and not dates.is_unique:
            raise InputError(
                f"Several rows are dated {dates[dates.duplicated()][0]}, but the history has no "
                "times, so they would inform each other; fit again on rows with their dates."
            )
        if backs and None not in backs and (back := backs[0]):
            remedy = "sort_index()" if dates is not None else "pd.to_datetime(index, format=...)"
            raise InputError(
                f"Row {back[1]} is dated {level[back[1]]} but follows {level[back[0]]}; put the "
                f"oldest row first, {'with' if dates is not None else 'convert the index with'} "
                f"{remedy}, or give time."
            )


def are_dates_newest_first(numbers: np.ndarray) -> bool:
    """Tell whether numbers could all be dates or Unix times, and nearly always go back."""
    numbers = numbers[:_SAMPLE]
    if compact_dates(numbers) is None and (unix_times(numbers) is None or (numbers % 1).any()):
        return False
    back, forward = (numbers[1:] < numbers[:-1]).sum(), (numbers[1:] > numbers[:-1]).sum()
    return bool(back >= _FEWEST_STEPS and back >= 4 * forward)


def _levels(index: "pd.Index | None", but: Collection[str]) -> "list[pd.Index]":
    """List an index's levels, with categories as their values and intervals as their starts."""
    if index is None or not hasattr(index, "nlevels"):
        return []
    levels = []
    for level in map(index.get_level_values, range(index.nlevels)):
        values = getattr(level, "categories", None)
        plain = level if values is None or level.hasnans else level.astype(values.dtype)
        if level.name not in but:
            levels.append(getattr(plain, "left", plain))
    return levels


def _first_text(level: "pd.Index") -> str:
    cells = level[:100].dropna()
    return cells[0] if len(cells) and isinstance(cells[0], str) else ""


def _is_iso(level: "pd.Index") -> bool:
    if not re.fullmatch(ISO, _first_text(level)):
        return False
    return bool(np.all(level.dropna().astype(str).str.fullmatch(ISO)))


def _readings(level: "pd.Index") -> list[Integers]:
    """Give each row's place in time, or -1, under the readings that suit the most rows."""
    if level.dtype.kind in "iu" and len(level) and not level.hasnans and level[0] > 10**5:
        numbers = np.asarray(level, np.int64)
        return [numbers] if are_dates_newest_first(numbers) else []
    if not _LIKE_A_DATE.search(_first_text(level)):
        return []
    import pandas as pd

    codes, cells = level.factorize()
    cells, readings = cells.astype(str).str.replace(r"(?<=^\d{4})M", "-", regex=True), []
    with warnings.catch_warnings(action="ignore"):  # They say that a format was guessed.
        for day_first in False, True:
            dates = pd.to_datetime(cells, errors="coerce", dayfirst=day_first, utc=True)
            readings.append(np.append(dates.factorize(sort=True)[0], -1)[codes])
    read = [np.count_nonzero(places >= 0) for places in readings]
    return [places for places, count in zip(readings, read, strict=True) if count == max(read)]


def _first_step_back(places: Integers, series: Integers | None) -> tuple[int, int] | None:
    """Give two rows that follow each other in a series, of which the second is the older."""
    rows = np.flatnonzero(places >= 0)
    codes = 0 * rows if series is None else series[rows]
    rows, codes = rows[codes.argsort(kind="stable")], np.sort(codes)
    back = np.flatnonzero((np.diff(places[rows]) < 0) & (np.diff(codes) == 0))
    return (int(rows[back[0]]), int(rows[back[0] + 1])) if back.size else None
