"""Rows of one series that share a time: separate rows, or one row given twice?"""

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.data.rows import Rows
from jwerm.history import row_hashes
from jwerm.history.ledger import Ledger
from jwerm.history.row_hashes import BLANK, Prints
from jwerm.online.timeline import IndexedRows

COMMON = 0.05
"""A series shares times by nature if this share of its rows do. One duplicate is no evidence."""


def heads_of(rows: Rows) -> Integers:
    """For each row, the first row of the call with its series and time."""
    order = np.lexsort((rows.time, rows.series))
    opens = np.diff(rows.time[order], prepend=0) != 0
    opens |= np.diff(rows.series[order], prepend=-1) != 0
    return ragged.unsorted(order[opens][opens.cumsum() - 1], order)


def among(rows: Rows | IndexedRows, others: Rows | IndexedRows) -> Flags:
    """Tell which rows have the series and the time of one of some others."""
    keys, known = (row_hashes.mixed(len(own.time), own.series, own.time) for own in (rows, others))
    return np.isin(keys, known)


def is_common(ledger: Ledger, rows: Rows, distinct: Flags) -> Flags:
    """For each series. ``distinct`` marks the rows that differ from their heads."""
    series, new = len(ledger.tied), rows.time > ledger.newest[rows.series]
    had, with_call = ledger.rows, np.bincount(rows.series[new], minlength=series)
    # In a long history that has had few, a call full of them is more likely a corrected batch.
    open_minded = (had <= 1 / COMMON) | (ledger.tied >= COMMON * had)
    tied = ledger.tied + np.bincount(rows.series[new & distinct], minlength=series)
    return open_minded & (tied >= np.maximum(COMMON * (had + with_call), 1))


def bearers(heads: Integers, outcome: Prints) -> Integers:
    """For each row, one with its series and time that has a target; or else their head."""
    bearer, filled = np.arange(len(heads)), np.flatnonzero(outcome != BLANK)
    bearer[heads[filled]] = filled
    return bearer[heads]


def has_twins(ledger: Ledger, series: Integers) -> Flags:
    """Which of these series have had rows with the same time and the same features."""
    lines, counts = ledger.lines
    owners = ragged.owners(counts)
    at = np.flatnonzero(np.isin(owners, series) & (lines.number >= 0))
    keys = np.column_stack([owners[at], lines.time[at], lines.features[at].view(np.int64)])
    distinct, repeats = np.unique(keys, axis=0, return_counts=True)
    return np.isin(series, distinct[repeats > 1, 0])
