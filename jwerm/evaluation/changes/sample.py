"""A copy of a bounded number of a table's rows, so that the search can wait until it is wanted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, is_complete
from jwerm.data import spill
from jwerm.data.rows import Data
from jwerm.evaluation.changes.history import History, fewest_rows
from jwerm.evaluation.changes.links import Link

MOST_CELLS = 1 << 22
MOST_ROWS_A_MODEL = 1 << 17
MOST_MODELS = 500
MOST_FEATURES = 200
_BOOKKEEPING = 4  # The cells that a row takes beside its values.
_LEAST_ROWS_A_COLUMN = 25
_ROWS_FOR_TRENDS = 1000
_TREND = 0.9  # A feature's correlation with time.


class _Piece(NamedTuple):
    """Some usable rows, and their places in the input."""

    row: Int[np.ndarray, " rows"]
    series: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    values: Float[np.ndarray, "rows features+1"]


class Sample:
    """The usable rows of the longest series. Where those are too many, a seeded random share.

    Args:
        data: The arranged input.
        fed: What the pipeline read: that, or a copy of it whose rows lie in the arranged order.
        set_aside: The rows that hold an outlier, numbered in that order.

    Attributes:
        is_one_model: Whether the table is a lone series or a pooled panel.
        models: How many models have rows in the sample.
    """

    def __init__(self, data: Data, fed: Data, set_aside: Integers, pooled: bool) -> None:
        self.is_one_model = pooled or data.schema.count == 1
        counts = np.array([len(data)]) if self.is_one_model else data.counts
        shares = _shares(counts, data.schema.width)
        if data.schema.shape or data.schema.width > MOST_FEATURES:
            shares[:] = 0
        self.models = int(np.count_nonzero(shares))
        self._pieces = list(_read(data, fed, set_aside, shares)) if self.models else []

    def has_trend(self) -> bool:
        """Tell whether some feature nearly follows a straight line in time."""
        some = [(own.time, own.values[:, :-1]) for own in self._pieces]
        step = sum(len(time) for time, _ in some) // _ROWS_FOR_TRENDS + 1
        rows = [np.column_stack([time[::step], values[::step]]) for time, values in some]
        if sum(map(len, rows)) < 2:
            return False
        with np.errstate(all="ignore"):  # A constant has no correlation.
            centred = np.vstack(rows)
            centred = centred - centred.mean(axis=0)
            unit = centred / np.linalg.norm(centred, axis=0)
            return bool((abs(unit[:, 0] @ unit[:, 1:]) > _TREND).any())

    def histories(self, link: Link | None) -> Iterator[tuple[int, Integers, History]]:
        """Give each model that can be searched, with the input's places of its history's rows."""
        if not self._pieces:
            return
        rows = _Piece._make(map(np.concatenate, zip(*self._pieces, strict=True)))
        model = np.zeros_like(rows.series) if self.is_one_model else rows.series
        order = model.argsort(kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(model[order])) + 1):
            row, series, time, weights, values = (column[at] for column in rows)
            if len(at) >= fewest_rows(values.shape[1]) and np.ptp(values[:, -1]):
                yield int(model[at[0]]), row, History.of(values, weights, time, series, link)


def _shares(counts: Int[np.ndarray, " models"], features: int) -> Float[np.ndarray, " models"]:
    """Give the share of each model's rows that is kept."""
    columns = features + 1
    rows = MOST_CELLS // (columns + _BOOKKEEPING)
    most = min(MOST_MODELS, max(rows // (_LEAST_ROWS_A_COLUMN * columns), 1))
    longest = np.argsort(-counts, kind="stable")[:most]
    longest = longest[counts[longest] >= fewest_rows(columns)]
    # What a short series leaves of its even part goes to the longer ones.
    ascending = counts[longest[::-1]]
    parts = (rows - ascending.cumsum() + ascending) / np.arange(len(longest), 0, -1)
    shares = np.zeros(len(counts))
    shares[longest] = np.minimum(min(parts.max(initial=0), MOST_ROWS_A_MODEL) / counts[longest], 1)
    return shares


def _read(
    data: Data, fed: Data, set_aside: Integers, shares: Float[np.ndarray, " models"]
) -> Iterator[_Piece]:
    # Even steps would meet only some phases of a season.
    random = np.random.default_rng(0)
    for run in spill.pieces(len(data), width=-(-data.schema.width // 16) or 1):
        at, numbers = fed.at(run), np.arange(run.start, run.stop)
        if shares.min() < 1:
            share = shares[0] if fed.series is None or len(shares) == 1 else shares[fed.series[at]]
            is_kept = random.random(len(numbers)) < share
            if not is_kept.any():
                continue
            numbers = numbers[is_kept]
            at = numbers if isinstance(at, slice) else at[is_kept]
        rows = fed.read(at)
        places = numbers if data.order is None else data.order[numbers]
        time = places // data.target.width if rows.time is None else np.array(rows.time)
        piece = _Piece(places, np.array(rows.series), time, np.array(rows.weights), rows.values)
        is_usable = is_complete(rows.values) & (rows.weights > 0) & ~np.isin(numbers, set_aside)
        yield piece if is_usable.all() else _Piece._make(column[is_usable] for column in piece)
