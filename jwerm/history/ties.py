"""Tells whether rows of one series that share a time are separate rows or one row given twice."""

import numpy as np
from jaxtyping import Bool

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.data.design.revisable import Changes
from jwerm.data.rows import Rows
from jwerm.history import row_hashes
from jwerm.history.row_hashes import BLANK, Hashes
from jwerm.history.row_log import RowLog
from jwerm.online.schedule import IndexedRows

COMMON = 0.05
"""A series shares times by nature if this share of its rows do. One duplicate is no evidence."""


def first_of_each(rows: Rows) -> Integers:
    """For each row, find the first that has its series and its time."""
    order = np.lexsort((rows.time, rows.series))
    is_first = np.diff(rows.time[order], prepend=0) != 0
    is_first |= np.diff(rows.series[order], prepend=-1) != 0
    return ragged.unsorted(order[is_first][is_first.cumsum() - 1], order)


def one_with_target(first: Integers, outcome_hash: Hashes) -> Integers:
    """For each row, find one with its series and time that has a target, or else the first."""
    chosen = np.arange(len(first))
    with_target = np.flatnonzero(outcome_hash != BLANK)
    chosen[first[with_target]] = with_target
    return chosen[first]


def among(rows: Rows | IndexedRows, others: Rows | IndexedRows | Changes) -> Flags:
    """Tell which rows have the series and the time of one of some others."""
    places = row_hashes.of_places(rows.series, rows.time)
    return np.isin(places, row_hashes.of_places(others.series, others.time))


def are_common(log: RowLog, rows: Rows, differs: Flags) -> Bool[np.ndarray, " series"]:
    """Tell in which series ties are common. ``differs`` flags rows unlike their tie's first."""
    is_new = rows.time > log.newest_time[rows.series]
    rows_before = log.row_count
    rows_after = rows_before + np.bincount(rows.series[is_new], minlength=log.series_count)
    new_ties = np.bincount(rows.series[is_new & differs], minlength=log.series_count)
    # In a long history that has had few, a call full of them is more likely a corrected batch.
    is_plausible = (rows_before <= 1 / COMMON) | (log.tied_count >= COMMON * rows_before)
    return is_plausible & (log.tied_count + new_ties >= np.maximum(COMMON * rows_after, 1))


def have_been_common(log: RowLog) -> Bool[np.ndarray, " series"]:
    """Tell in which series ties have been common so far."""
    return log.tied_count >= np.maximum(COMMON * log.row_count, 1)


def has_equal_rows(log: RowLog, series: Integers) -> Flags:
    """Tell which of these series have had rows with the same time and the same features."""
    entries, owners = log.entries.rows, log.entry_series
    at = np.flatnonzero(np.isin(owners, series) & (entries.number >= 0))
    keys = np.column_stack([owners[at], entries.time[at], entries.feature_hash[at].view(np.int64)])
    distinct, repeats = np.unique(keys, axis=0, return_counts=True)
    return np.isin(series, distinct[repeats > 1, 0])
