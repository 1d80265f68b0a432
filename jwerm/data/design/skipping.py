"""Takes the rows of some series out of a call, as if they had never been given."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np

from jwerm.common.arrays import Flags, Integers
from jwerm.data.columns import Columns
from jwerm.data.design.categories import Categories
from jwerm.data.rows import Data, Schema


def remaining(
    schema: Schema, series: Integers, skipped: Collection[str], known: int
) -> tuple[Flags, Schema, Integers]:
    """Flag the rows of the series that are not skipped, and give their schema and their codes.

    A skipped series keeps its code only if it is among the first so many, which are ``known``.
    """
    labels = schema.series or ()
    is_skipped = np.array([label in skipped for label in labels])
    is_taken, stays = ~is_skipped[series], ~is_skipped | (np.arange(len(labels)) < known)
    schema = replace(schema, series=tuple(compress(labels, stays)))
    return is_taken, schema, (stays.cumsum() - 1)[series[is_taken]]


def without_series(data: Data, like: Schema, names: Collection[str]) -> tuple[Data, Flags]:
    """Give the other rows of a panel, and flags for them."""
    assert data.series is not None
    is_taken, schema, series = remaining(data.schema, data.series, names, like.count)
    clock = schema.clock
    at = np.flatnonzero(is_taken)
    by_row = "time", "weights", "score_weights", "local"
    taken = {name: own[at] for name in by_row if (own := getattr(data, name)) is not None}
    if clock and like.clock and like.clock.monthly:
        clock = clock._replace(monthly=like.clock.monthly).noting_months(taken["time"])
    return replace(
        data,
        features=_rows_of(data.features, at),
        target=_rows_of(data.target, at),
        schema=replace(schema, clock=clock),
        series=series,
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
