"""Sentences on what was decided about the rows of a call."""

from collections.abc import Sequence

import numpy as np

from jwerm.common.arrays import Flags, Integers, is_complete
from jwerm.common.text import MOST_NAMED, quote
from jwerm.data.design.revisable import Changes
from jwerm.data.rows import Rows, Schema
from jwerm.evaluation import fit_status
from jwerm.history.advancing import OutlierRows, RowResults
from jwerm.online.schedule import IndexedRows

UNDATED = (
    "These rows have no dates, unlike those before. From here on rows are taken in the order "
    "given, and one that is sent again counts twice."
)
TOO_OLD = "is too old for its forecast to have been kept"
KEEPS_TARGET = "is blank, but keeps the target that it had"
CLIPPED = "was predicted from a clipped feature"
SET_ASIDE = "has a value far outside the past, and was not learnt from"
RECURRED = "has a value far outside the past, but was learnt from: such values recur"
_MOST_SERIES_NAMED = 5


def flagged(schema: Schema, rows: Rows, flags: Flags, predicate: str) -> list[str]:
    """Give one sentence for the rows that are flagged, if any are."""
    at = np.flatnonzero(flags)
    return [_sentence(schema, rows, at, predicate)] if at.size else []


def of_rows(schema: Schema, rows: Rows, results: RowResults) -> list[str]:
    """Say which rows have no forecast, or a doubtful one, and why."""
    has_features = is_complete(rows.values[:, :-1])
    lacks_forecast = np.isnan(results.forecasts[:, 0])
    kinds = {
        "lacks a feature, so has no forecast": ~has_features,
        "has no forecast: its model is still warming up": has_features & lacks_forecast,
        CLIPPED: results.clipped,
    }
    for (status, wording), flags in zip(fit_status.SAID.items(), results.statuses.T, strict=True):
        if status != "separable":
            kinds[f"met a scheme that {wording}"] = flags
    sentences = []
    for predicate, flags in kinds.items():
        sentences += flagged(schema, rows, flags, predicate)
    return sentences


def of_outliers(schema: Schema, outliers: OutlierRows) -> list[str]:
    """Name each of the first few outliers of a kind. The last sentence counts the rest."""
    most = MOST_NAMED if schema.clock else 1
    sentences = []
    for rows, predicate in (outliers.set_aside, SET_ASIDE), (outliers.recurred, RECURRED):
        count = len(rows.time)
        if count:
            groups = np.split(np.arange(count), range(1, min(count, most)))
            sentences += [_sentence(schema, rows, at, predicate) for at in groups]
    return sentences


def new_series(names: Sequence[str]) -> list[str]:
    return [f"New series: {_named(names)}."] if names else []


def ended_series(names: Sequence[str], last_time: str) -> list[str]:
    if not names:
        return []
    return [f"Ended series, with no target after {last_time} as the others have: {_named(names)}."]


def of_changes(schema: Schema, changes: Changes) -> str:
    """Count the rows that were revised or late, and describe the earliest."""
    count = len(np.unique(np.column_stack([changes.series, changes.time]), axis=0))
    series, time, column, old, new = (own[changes.time.argmin()] for own in changes)
    what = "came late"
    if schema.classes and column == (schema.target_name or "y"):
        what = "had another class"
    elif column:
        what = f"had {quote(str(column))} {_value(old)}, and now has it {_value(new)}"
    rows = "1 row was" if count == 1 else f"{count:,} rows were"
    row = schema.row(series, time)
    if count > 1:
        row = f"The earliest, t{row[1:]},"
    return f"{rows} revised or late, and all later rows were run again. {row} {what}."


def _value(value: float) -> str:
    return "blank" if np.isnan(value) else f"as {value:.15g}"


def _named(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_SERIES_NAMED]))
    more = len(names) - _MOST_SERIES_NAMED
    return f"{shown} and {more:,} more" if more > 0 else shown


def _sentence(schema: Schema, rows: Rows | IndexedRows, at: Integers, predicate: str) -> str:
    """Name the first of some rows, and count them all."""
    subject = "A row"
    if schema.clock and rows.time is not None:
        subject = schema.row(rows.series[at[0]], rows.time[at[0]])
    if len(at) > 1:
        subject += f" ({len(at):,} in all)"
    return f"{subject} {predicate}."
