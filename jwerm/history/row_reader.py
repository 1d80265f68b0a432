"""Reads the arguments of a call with one row, in microseconds.

It takes only what the usual reading would take without a word, and declines all the rest.
"""

import sys
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.data.rows import Schema

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_])


class Row(NamedTuple):
    """Its time is as it was given, or None."""

    features: Reals
    target: float
    time: object


class RowReader:
    """Reads an array, a list, a dict, or a frame of pandas or polars, for one series."""

    def __init__(self, schema: Schema) -> None:
        self._shapes = (schema.width,), (1, schema.width)
        self._names, self._has_clock = schema.names or (), schema.clock is not None
        self._time_name = schema.named.get("time", [None])[0]
        self._codes = frozenset(schema.missing.spellings.tolist())
        self._columns: pd.Index | None = None
        self._labels: list[object] = []

    def read(self, X: object, y: object, time: object) -> Row | None:
        """Give None unless the features and the target are numbers, and none is a missing code."""
        if type(X) is np.ndarray or type(X) is list:
            features = _numbers(X) if type(X) is list else cast(np.ndarray, X)
            if features is None or features.shape not in self._shapes:
                return None
        elif named := self._named(X, y, time):
            features, y, time = named
        else:
            return None
        if (type(y) is np.ndarray and y.shape == (1,)) or (type(y) is list and len(y) == 1):
            y = y[0]
        if features.dtype.kind != "f" or type(y) not in _NUMBERS:
            return None
        row = Row(features.astype(np.float64, copy=False), float(cast(float, y)), time)
        if self._codes and not self._codes.isdisjoint([*features.ravel().tolist(), row.target]):
            return None
        return row

    def _named(self, X: object, y: object, time: object) -> tuple[Reals, object, object] | None:
        """Pick the features out of named cells, and the target and the time if they are there."""
        pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
        cells, index = None, None
        if type(X) is dict:
            cells = cast(dict, X)
        elif polars and type(X) is polars.DataFrame:
            cells = _of_polars(cast("pl.DataFrame", X))
        elif pandas and type(X) is pandas.DataFrame:
            frame = cast("pd.DataFrame", X)
            cells, index = self._of_pandas(frame), frame.index
            if type(y) is pandas.Series:
                y = _paired(cast("pd.Series", y), index)
        if not cells or not self._names:
            return None
        if type(y) is str:
            y = None if y in self._names else cells.get(y)
        name = self._time_name if time is None else time if type(time) is str else None
        if name is not None and name in cells:
            time = cells[name]
            if time is None or name in self._names:
                return None
        elif index is not None and time is None and self._has_clock:
            if index.inferred_type == "datetime64":
                time = index[0]
            elif index.inferred_type != "integer" or index.name is not None:
                return None
        features = _numbers(list(map(cells.get, self._names)))
        return None if features is None else (features, y, time)

    def _of_pandas(self, frame: "pd.DataFrame") -> dict | None:
        if len(frame) != 1 or frame.index.nlevels > 1 or _has_categories(frame):
            return None
        columns = frame.columns
        if self._columns is None or not columns.is_(self._columns):
            self._columns, self._labels = columns, columns.tolist()
        cells = dict(zip(self._labels, frame.to_numpy(object).tolist()[0], strict=True))
        return cells if len(cells) == len(self._labels) else None


def _numbers(cells: list) -> Reals | None:
    return np.array(cells, np.float64) if _NUMBERS.issuperset(map(type, cells)) else None


def _paired(y: "pd.Series", index: "pd.Index") -> np.ndarray | None:
    return y.to_numpy() if isinstance(y.dtype, np.dtype) and y.index.equals(index) else None


def _has_categories(frame: "pd.DataFrame") -> bool:
    """Categories that are numbers are no quantities, but their cells look just like them."""
    # Listing the types takes as long as a forecast, so pandas is first asked if any is its own.
    may_have = getattr(getattr(frame, "_mgr", None), "any_extension_types", True)
    return may_have and any(dtype.name == "category" for dtype in frame.dtypes.tolist())


def _of_polars(frame: "pl.DataFrame") -> dict | None:
    if len(frame) != 1:
        return None
    cells = frame.row(0, named=True)
    for name, dtype in zip(cells, frame.dtypes, strict=True):
        if getattr(dtype, "time_unit", None) == "ns":  # A cell has lost its nanoseconds.
            cells[name] = frame.get_column(name)
    return cells
