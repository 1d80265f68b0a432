"""Define the table that is read from a file: a target and its features, oldest row first."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jwerm.data.design.categories import Categories
from jwerm.io.layout import Layout

if TYPE_CHECKING:
    from jwerm.io.arrow import Column


@dataclass(frozen=True, eq=False)
class Table:
    """A file's numbers as float64, oldest row first, with NaN for a missing value.

    Names are spelt as in the file or, for a file read like an earlier one, as in that one.

    Attributes:
        features: The feature columns by name; possibly none.
        categories: The columns of categories by name; possibly none.
        target_name: The target's name.
        target: The values to forecast.
        time_name: The column that ordered the rows, or several as in "Date + Hour". None if the
            rows are in the file's order.
        time: Each row's time. Dates are ``datetime64[us]``, or ``[ns]`` if they need it; numbers
            are int64 or float64; clock times with no date are int64 nanoseconds since midnight.
        local: Each row's date and time as a clock on the spot showed it, or None without dates.
        zoned: Whether the dates are UTC instants, and not readings of an unknown clock.
        doubt: If the dates have a second reading that gives the same order, the message to
            refuse the file with wherever more than the order matters.
        series_name: The column of a panel's labels, several as in "store + item", or None.
        series_labels: The distinct labels. A table that is no panel has one, which is empty.
        series_codes: Each row's position among them.
        date_format: The format that was given or that the cells proved to have; None for ISO
            and typed dates.
        decimal: The decimal mark that was given or used; None if no cell has one.
        layout: What lets `read_table` read a later file ``like`` this one.
        column_order: The names of all the file's columns, in its order.
        left_out: Columns that could not be features, each with a reason such as "is empty".
        notes: Sentences on what the reader decided, to show to the user.
        source: The file that was read.
        order: For each row here, its position among the file's data rows.
        cells: The time and series columns in the file's order, for writing back.
        classes: If the target holds labels, the distinct ones. ``target`` has places among them.
    """

    features: dict[str, np.ndarray]
    categories: dict[str, Categories]
    target_name: str
    target: np.ndarray
    time_name: str | None
    time: np.ndarray | None
    local: np.ndarray | None
    zoned: bool
    doubt: str | None
    series_name: str | None
    series_labels: list[str]
    series_codes: np.ndarray
    date_format: str | None
    decimal: str | None
    layout: Layout
    column_order: tuple[str, ...]
    left_out: dict[str, str]
    notes: tuple[str, ...]
    source: Path
    order: np.ndarray
    cells: dict[str, Column]
    classes: tuple[str | float, ...] | None = None

    @property
    def labels(self) -> np.ndarray:
        """Give each row's label as an object, or None. The target must hold labels."""
        places = np.nan_to_num(self.target, nan=-1).astype(np.int64)
        return np.array([*(self.classes or ()), None], object)[places]

    @cached_property
    def series(self) -> np.ndarray | None:
        """Give each row's label as text, or None if the table is no panel."""
        return None if self.series_name is None else np.array(self.series_labels)[self.series_codes]
