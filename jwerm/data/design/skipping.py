"""Takes the rows of some series out of a call, as if they had never been given."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jwerm.common.arrays import Flags, Integers
from jwerm.data.columns import Columns
from jwerm.data.design.categories import Categories
from jwerm.data.rows import Data, Schema


def without_series(data: Data, like: Schema, names: Collection[str]) -> tuple[Data, Flags]:
    """Give the other rows of a panel, and flags for them. A new series that goes gets no code."""
    labels, clock = data.schema.series or (), data.schema.clock
    assert data.series is not None
    is_skipped = np.array([label in names for label in labels])
    is_taken = ~is_skipped[data.series]
    stays = ~is_skipped | (np.arange(len(labels)) < like.count)
    at = np.flatnonzero(is_taken)
    by_row = "time", "weights", "score_weights", "local"
    taken = {name: own[at] for name in by_row if (own := getattr(data, name)) is not None}
    if clock and like.clock and like.clock.monthly:
        clock = clock._replace(monthly=like.clock.monthly).noting_months(taken["time"])
    series = tuple(label for label, own in zip(labels, stays, strict=True) if own)
    return replace(
        data,
        features=_rows_of(data.features, at),
        target=_rows_of(data.target, at),
        schema=replace(data.schema, series=series, clock=clock),
        series=(stays.cumsum() - 1)[data.series[at]],
        is_spilled=False,
        **taken,
    ), is_taken


def among(column: Categories, is_taken: Flags) -> Categories:
    """Keep some rows of a category, and the levels that they have."""
    codes = column.codes[is_taken]
    used, first = np.unique(codes, return_index=True)
    used = used[first.argsort()]
    used = used[used >= 0]
    places = np.full(len(column.levels) + 1, -1)
    places[used] = np.arange(len(used))
    return Categories(tuple(column.levels[code] for code in used), places[codes])


def _rows_of(columns: Columns, at: Integers) -> Columns:
    values = tuple(columns.column(j)[at] for j in range(columns.width))
    return Columns(columns.label, values, len(at), columns.names)
