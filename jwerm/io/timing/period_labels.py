"""Handle times that are written as labels, such as FY2020, 2019/20 or Spring 2024."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jwerm.common.text import fold, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, all_match, encode, is_text, matches
from jwerm.io.labels import series_codes
from jwerm.io.numbers import NUMBER, sample
from jwerm.io.sheet import RawSheet
from jwerm.io.steps import neighbours
from jwerm.io.timing.clocks import first_parses, parse_each
from jwerm.io.timing.dates import check_century
from jwerm.io.timing.periods import FULL_YEAR, full_year, labelled_year, period_start

_YEAR_AND_MONTH = r"\d{4}[-/](0[1-9]|1[0-2])"
_YEAR_WITHIN = re.compile(rf"(?<!\d)({FULL_YEAR})(?!\d)|(?:fy ?|')(\d\d)(?!\d)", re.IGNORECASE)
_PERIOD_WORDS = {"time", "year", "season", "quarter", "month", "week", "day", "period"}
_MOST_ROWS = 100_000


def find_label_columns(sheet: RawSheet, free: list[str], series: Sequence[str]) -> list[str]:
    """List the columns of quarters or half-years, or else those of labelled years."""
    if found := [name for name in free if _mostly_parses(sheet.columns[name], period_start)]:
        return found
    years = [name for name in free if _mostly_parses(sheet.columns[name], labelled_year)]
    return [name for name in years if not _groups_ordered_rows(sheet, name, series)]


def read_labelled_years(
    sheet: RawSheet, name: str, text: Column, codes: np.ndarray, earlier_kind: str | None
) -> np.ndarray | None:
    """Read FY2020 as 2020 and 2019/20 as 2019, or return None if the cells are something else.

    The years stay numbers, because a label does not say in which month its year starts.
    """
    if earlier_kind == "dates" or not first_parses(text, labelled_year):
        return None
    years, unread = parse_each(text, labelled_year)
    # 2011/12 is also December. It is a year only beside other such years, or after a file of them.
    if unread is not None and matches(text[: unread + 1], _YEAR_AND_MONTH).all():
        return None
    if unread is not None:
        raise InputError(
            f"{sheet.cell(name, unread)}, which is not a year like those above it; "
            "correct the cell, or delete the row if it is not data."
        )
    if earlier_kind is None and np.ptp(years) == 0 and all_match(text, _YEAR_AND_MONTH):
        return None
    if not matches(text, r".*\d{4}.*").any():
        check_century(sheet, name, years, codes)
    return years


def require_forward_labels(sheet: RawSheet, names: Iterable[str], codes: np.ndarray) -> list[str]:
    """Refuse a file with no time if its labels look like times and run backwards.

    Returns:
        The columns whose labels look like times and run forwards.
    """
    forward = []
    for name in names:
        if not _looks_like_times(name, column := sheet.columns[name]):
            continue
        before, after = neighbours(codes[:_MOST_ROWS])
        ranks = _ranks(column[:_MOST_ROWS])
        steps = ranks[after] - ranks[before]
        rises, falls = steps > 0, steps < 0
        # A count that starts over, or a panel that is read as one series, steps the other way too.
        if falls.sum() > 2 * rises.sum():
            step = falls.argmax()
            later = quote(column[int(after[step])].as_py())
            raise InputError(
                f"{sheet.cell(name, before[step])} and {sheet.place(after[step])} holds {later}, "
                "so the newest row seems to come first, but these labels cannot be read as times; "
                "put the oldest row first, or describe them with --time and --date-format. If they "
                "are not times, name the column in --categories or remove it."
            )
        if rises.sum() > 2 * falls.sum():
            forward.append(name)
    return forward


def _mostly_parses(column: Column, parse: Callable[[str], int]) -> bool:
    """Tell whether the first cell of a column of text can be parsed, and most of those near it."""

    def parses(cell: str | None) -> bool:
        try:
            parse((cell or "").strip())
        except ValueError:
            return False
        return True

    if not is_text(column) or not parses(column[0].as_py()):
        return False
    cells = sample(column).to_pylist()
    return sum(map(parses, cells)) > len(cells) / 2


def _groups_ordered_rows(sheet: RawSheet, name: str, series: Sequence[str]) -> bool:
    """Tell whether labels repeat and never fall, so that the file's own order says more."""
    ranks = _ranks(sheet.columns[name][:_MOST_ROWS])
    before, after = neighbours(series_codes(sheet, series)[:_MOST_ROWS])
    steps = ranks[after] - ranks[before]
    return bool((steps == 0).any() and not (steps < 0).any())


def _looks_like_times(name: str, column: Column) -> bool:
    """Tell whether a column holds labels, and has a year in most of them or a time's name."""
    if not is_text(column):
        return False
    cells = sample(column)
    if matches(cells, NUMBER).sum() >= len(cells) / 2:
        return False
    with_year = sum(bool(_YEAR_WITHIN.search(cell)) for cell in cells.to_pylist())
    return with_year > len(cells) / 2 or fold(name) in _PERIOD_WORDS


def _ranks(column: Column) -> np.ndarray:
    """Rank labels by their year and then by their other numbers. One with no number gets NaN."""
    labels, codes = encode(column)
    keys = [_numbers_in((label or "")[:100]) for label in labels]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys))) if key}
    return np.array([ranks.get(key, np.nan) for key in keys], float)[codes]


def _numbers_in(label: str) -> tuple[int, ...]:
    year = _YEAR_WITHIN.search(label)
    others = map(int, re.findall(r"\d+", _YEAR_WITHIN.sub(" ", label, count=1)))
    return (full_year(year[1] or year[2]), *others) if year else tuple(others)
