"""Takes out of X what is not read as numbers: the target, categories and dates."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.data import spill
from jwerm.data.columns import read_columns, spells_number
from jwerm.data.design.categories import MOST_SPELLINGS, Categories
from jwerm.data.indexes import MONTH_NAME
from jwerm.data.labels import Coded, encoded, name_of
from jwerm.data.missing import Missing, spelt
from jwerm.data.times import Instants, PlainNumbers
from jwerm.errors import InputError

_DATE = re.compile(r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b|\d{4}-\d\d\s*$)")
_SPELT_DATE = re.compile(
    rf"\s*(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th)?\W*)?{MONTH_NAME}\W*(?:\d\d?\w*\W+)?\d\d(?:\d\d)?\b"
    rf"|\s*\d{{4}}\W*(?:{MONTH_NAME}|[QMW]\d\d?\b)|\s*(?:Q\d\W*|\d\d?[-/])\d{{4}}\s*$"
    r"|\s*\d{4}/\d\d?\s*$",
    re.IGNORECASE,
)
_SAMPLE = 1000


@runtime_checkable
class _Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> object: ...


class Kinds(NamedTuple):
    """The names of a table's columns, and of those that hold no numbers.

    Attributes:
        dated_text: The text and categories that look like dates. They are the time only if
            nothing else is.
    """

    columns: list[str]
    text: list[str]
    dates: list[str]
    dated_text: list[str]


def kinds_of(X: object, roles: Collection[str]) -> Kinds:
    """Sort the columns of a data frame or a dict, apart from those that have a role."""
    columns = _columns(X)
    kinds = {name: _kind(own) for name, own in columns.items() if name not in roles}

    def of_kind(*wanted: str) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted]

    dated = "dated text"
    return Kinds(list(columns), of_kind("text", dated), of_kind("dates"), of_kind(dated))


def numbers_in(X: object, names: Collection[str], rows: int) -> dict[str, np.ndarray]:
    """Give the first rows of those of some columns that hold numbers of six digits or more."""
    found = {}
    for name, column in _columns(X).items():
        if name not in names or not isinstance(column, _Sliceable) or np.isscalar(column):
            continue
        with suppress(InputError):  # Reading the table will refuse the column, if it is used.
            first = read_columns(name, column[:1])
            if (first.rows, first.width) == (1, 1) and float(first.column(0)[0]) > 10**5:
                found[name] = read_columns(name, column[:rows]).column(0)
    return found


def as_categories(column: object, order: Integers | slice, missing: Missing) -> Categories | str:
    """Read a column as categories, oldest row first, or give the reason that it has none."""
    if isinstance(column, Categories):  # The reader of files has put it in order.
        return column
    codes, labels = _encoded(column)
    cells = [None if _is_blank(label) else name_of(label).strip() for label in labels]
    declared = set(map(spelt, missing.codes))
    return Categories.of(spill.take(codes, order), cells, lambda label, _: label in declared)


def _encoded(column: object) -> Coded:
    import pyarrow as pa

    if isinstance(column, Coded):
        return column
    if not (isinstance(column, pa.ChunkedArray) and spill.holds(column)):
        return Coded(*encoded([column] if column is None or np.isscalar(column) else column))
    from jwerm.data import spill_arrow

    cells = spill_arrow.distinct(column, MOST_SPELLINGS)
    if len(cells) > MOST_SPELLINGS:
        return Coded(np.zeros(len(column), np.int64), cells.to_pylist())
    return Coded(spill_arrow.places(column, cells), cells.to_pylist())


def _is_blank(label: object) -> bool:
    return label is None or str(label) == "<NA>" or label != label


def _columns(X: object) -> Mapping[str, object]:
    if isinstance(X, Mapping):
        return {name: own for name, own in X.items() if isinstance(name, str)}
    if X is None or isinstance(X, np.ndarray | list | tuple):
        return {}
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(X, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        return {}  # Reading the columns will refuse it.
    if not isinstance(frame, nw.DataFrame):
        return {}
    return {own.name: own for own in frame.iter_columns() if isinstance(own.name, str)}


def _kind(column: object) -> str:
    """Tell what a column holds. Text with a tenth of numbers is numbers with a stray word."""
    is_categorical = False
    if isinstance(column, PlainNumbers):
        return "numbers"
    if isinstance(column, Categories):
        return "text"
    if isinstance(column, Instants | Coded):
        return "dates" if isinstance(column, Instants) else "text"
    if isinstance(column, np.ndarray | list | tuple | str | date):
        cells = np.atleast_1d(np.asarray(column, object if isinstance(column, list) else None))
        if cells.dtype.kind not in "OUT":
            return "dates" if cells.dtype.kind == "M" else "numbers"
        sample = cells.ravel()[:_SAMPLE].tolist()
    else:
        import narwhals.stable.v2 as nw

        series = nw.from_native(column, series_only=True, pass_through=True)
        if not isinstance(series, nw.Series) or series.dtype.is_numeric():
            return "numbers"
        is_categorical = series.dtype in (nw.Categorical, nw.Enum)
        sample = series.head(_SAMPLE).to_list()
    filled = [cell for cell in sample if not _is_blank(cell) and cell != ""]
    if filled and all(
        isinstance(c, date) or hasattr(c, "to_timestamp") or _DATE.match(str(c)) for c in filled
    ):
        return "dated text" if is_categorical else "dates"
    if filled and all(isinstance(cell, str) and _SPELT_DATE.match(cell) for cell in filled):
        return "dated text"
    if is_categorical:
        return "text"
    words = [cell for cell in filled if isinstance(cell, str) and not spells_number(cell)]
    return "text" if len(words) > 0.9 * len(filled) else "numbers"
