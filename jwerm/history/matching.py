"""Tells new rows from repeats and revisions. A row is identified by its series and its time."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, is_complete
from jwerm.data.refusals import SeriesError
from jwerm.data.rows import Rows, Schema
from jwerm.history import row_hashes, ties
from jwerm.history.row_hashes import BLANK, Hashes
from jwerm.history.row_log import RowLog

IF_SHARED = "If rows may share a time, fit with shared_times=True."


class HashedRows(NamedTuple):
    rows: Rows
    feature_hash: Hashes
    outcome_hash: Hashes


class MatchedRows(NamedTuple):
    """The rows of a call, and what each is to the log.

    Attributes:
        rows: As they were given, but with the blanks filled that the call itself fills.
        first_copy: The first row of the call that is this same row. The flags below, and
            ``entry``, are set only for such a row.
        may_share_time: Whether separate rows of its series may have one time.
        entry: Its entry in the log, or -1.
        revises: Whether that entry has no target, so that the row takes its place.
        is_older: Whether it is of a time that has dropped out of the entries.
        is_new: Whether it has no entry, and is not older either.
    """

    rows: Rows
    feature_hash: Hashes
    outcome_hash: Hashes
    first_copy: Int[np.ndarray, " rows"]
    may_share_time: Bool[np.ndarray, " rows"]
    entry: Int[np.ndarray, " rows"]
    revises: Bool[np.ndarray, " rows"]
    is_older: Bool[np.ndarray, " rows"]
    is_new: Bool[np.ndarray, " rows"]

    @property
    def has_entry(self) -> Bool[np.ndarray, " rows"]:
        return self.entry >= 0

    @property
    def has_target(self) -> Bool[np.ndarray, " rows"]:
        return self.outcome_hash != BLANK


def by_series(rows: Rows, at: Integers) -> list[Integers]:
    """Split the places of some rows by their series, and put each part in order of time."""
    if not at.size:
        return []
    at = at[np.lexsort((rows.time[at], rows.series[at]))]
    return np.split(at, np.flatnonzero(np.diff(rows.series[at])) + 1)


def find_entries(log: RowLog, rows: Rows, schema: Schema) -> Integers:
    """For rows that are only to be predicted, give the entry that each already has, or -1."""
    is_old = rows.time <= log.newest_time[rows.series]
    return _entries_of_repeats(log, _hashed(log, rows, schema), is_old)


def match(
    log: RowLog,
    rows: Rows,
    schema: Schema,
    first_time: Int[np.ndarray, " rows"],
    shared_times: bool | None,
) -> MatchedRows:
    """Match the rows of a call, which are in an order in which they could be added.

    Args:
        log: It has entries for the open rows too.
        first_time: When each row's sequence began.
        shared_times: The forecaster's setting of that name.
    """
    call = _hashed(log, rows, schema)
    call, first_copy, series_may_share = _merge_copies(log, call, schema, shared_times)
    rows = call.rows
    is_first = first_copy == np.arange(len(first_copy))
    may_share_time = series_may_share[rows.series]
    is_old = is_first & (rows.time <= log.newest_time[rows.series])
    entry = _entries_of_repeats(log, call, is_old)
    _add_entries_of_revisions(log, call, entry, is_old, may_share_time)
    is_unmatched = is_first & (entry < 0)
    is_older = is_unmatched & (first_time <= rows.time) & (rows.time <= log.older_time[rows.series])
    return MatchedRows(
        *call,
        first_copy=first_copy,
        may_share_time=may_share_time,
        entry=entry,
        revises=(entry >= 0) & (log.entries.rows.outcome_hash[entry] == BLANK),
        is_older=is_older,
        is_new=is_unmatched & ~is_older,
    )


def _hashed(log: RowLog, rows: Rows, schema: Schema) -> HashedRows:
    """A row whose code has since been declared, and so blanked, keeps the hash that it had."""
    feature_hash = row_hashes.of_features(rows.values[:, :-1], schema.added)
    call = HashedRows(rows, feature_hash, row_hashes.of_outcomes(rows))
    if not schema.missing.codes:
        return call
    is_old = rows.time <= log.newest_time[rows.series]
    at = np.flatnonzero(is_old & ~is_complete(rows.values[:, :-1]))
    if not at.size:
        return call
    series, time, features = rows.series[at], rows.time[at], rows.values[at, :-1]
    entries = log.entries.rows
    logged = row_hashes.combined(
        len(entries.time), log.entry_series, entries.time, entries.feature_hash
    )
    for code in schema.missing.spellings:
        with_code = row_hashes.of_features(np.nan_to_num(features, nan=code), schema.added)
        short_hashes = row_hashes.short(time, with_code, call.outcome_hash[at])
        is_known = np.isin(row_hashes.combined(len(at), series, time, with_code), logged)
        is_known |= log.has_short_hashes(series, short_hashes)
        feature_hash[at[is_known]] = with_code[is_known]
    return call


def _merge_copies(
    log: RowLog, call: HashedRows, schema: Schema, shared_times: bool | None
) -> tuple[HashedRows, Integers, Bool[np.ndarray, " series"]]:
    """Give each copy of a row the target that any has.

    Returns:
        The rows, each one's first copy, and the series whose separate rows may share a time.
    """
    rows, feature_hash, outcome_hash = call
    first = ties.first_of_each(rows)
    with_target = ties.one_with_target(first, outcome_hash)
    has_other_features = feature_hash != feature_hash[first]
    has_other_target = (outcome_hash != BLANK) & (outcome_hash != outcome_hash[with_target])
    differs = has_other_features | has_other_target
    if shared_times is None:
        evidence = has_other_features if schema.width else has_other_target
        may_share = ties.are_common(log, rows, evidence)
    else:
        may_share = np.full(schema.count, bool(shared_times))

    # A history's first rows may differ at one time, as in a backtest, and be given again.
    is_old = rows.time <= log.newest_time[rows.series]
    is_separate = may_share[rows.series] | (is_old & (log.tied_count[rows.series] > 0))
    if shared_times is None and not log.row_count.any():
        is_separate |= np.isin(first, first[differs])
    if (wrong := differs & ~is_separate).any():
        series, time = rows.series[wrong], rows.time[wrong]
        messages = {
            series[at]: f"{schema.row(series[at], time[at])} is given twice, with different "
            f"values; keep one. {IF_SHARED}"
            for at in np.sort(np.unique(series, return_index=True)[1])
        }
        raise SeriesError.of(schema, messages)
    itself = np.arange(len(first))
    source = np.where(is_separate, itself, with_target)
    merged = HashedRows(ragged.select(rows, source), feature_hash, outcome_hash[source])
    return merged, np.where(is_separate, itself, first), may_share


def _entries_of_repeats(log: RowLog, call: HashedRows, is_old: Flags) -> Integers:
    """Equal rows are paired first, in order, and then those whose features alone are equal."""
    rows = call.rows
    entry = np.full(len(is_old), -1)
    at = np.flatnonzero(is_old)
    if not at.size:
        return entry
    earliest = np.full(log.series_count, np.iinfo(np.int64).max)
    np.minimum.at(earliest, rows.series[at], rows.time[at])
    free = np.flatnonzero(log.entries.rows.time >= earliest[log.entry_series])
    at = at[rows.time[at] >= log.older_time[rows.series[at]]]
    entry[at] = _paired(log, call, at, free, ("feature_hash", "outcome_hash"))
    at = at[entry[at] < 0]
    entry[at] = _paired(log, call, at, np.setdiff1d(free, entry), ("feature_hash",))
    return entry


def _add_entries_of_revisions(
    log: RowLog, call: HashedRows, entry: Integers, is_old: Flags, may_share_time: Flags
) -> None:
    """Let the old rows that have no entry yet take those at their times that have no target.

    Where rows share times, one may instead be a further row. It is taken for a revision if the
    call gives that time again: it repeats some of its rows, or has as many as it had.
    """
    at = np.flatnonzero(is_old & (entry < 0))
    if not at.size:
        return
    entries = log.entries.rows
    logged = row_hashes.of_places(log.entry_series, entries.time)
    given = row_hashes.of_places(call.rows.series, call.rows.time)
    places = given[at]
    free = np.setdiff1d(np.flatnonzero(np.isin(logged, places) & (entries.number >= 0)), entry)
    is_blank = entries.outcome_hash[free] == BLANK
    repeats_some = np.isin(places, given[entry >= 0])
    has_as_many = _occurrences(places, given) >= _occurrences(places, logged[free])
    lacks_a_target = np.isin(places, logged[free[~is_blank]])
    is_given_again = (repeats_some | has_as_many) & ~lacks_a_target
    at = at[is_given_again | ~may_share_time[at]]
    entry[at] = _paired(log, call, at, free[is_blank], ())


def _paired(
    log: RowLog, call: HashedRows, at: Integers, free: Integers, hashes: tuple[str, ...]
) -> Integers:
    """Give each of some rows a free entry with its series, its time and these hashes, or -1."""
    entries = log.entries.rows
    entry_keys = [log.entry_series, entries.time, *(getattr(entries, name) for name in hashes)]
    row_keys = [call.rows.series, call.rows.time, *(getattr(call, name) for name in hashes)]
    # The last is taken first. A blank entry is the likeliest to be meant, and the newest the least.
    free = free[np.lexsort((-free, entries.outcome_hash[free] == BLANK))]
    candidates = defaultdict(list)
    for place, key in zip(free.tolist(), _keys(entry_keys, free), strict=True):
        candidates[key].append(place)
    found = [candidates[key].pop() if candidates[key] else -1 for key in _keys(row_keys, at)]
    return np.array(found, np.int64)


def _keys(columns: list[np.ndarray], at: Integers) -> list[tuple[int, ...]]:
    return list(zip(*(column[at].tolist() for column in columns), strict=True))


def _occurrences(keys: Hashes, others: Hashes) -> Integers:
    """Count how often each key is among some others."""
    others = np.sort(others)
    return others.searchsorted(keys, side="right") - others.searchsorted(keys)
