"""What was decided about the rows of a call, in words."""

from collections.abc import Sequence

import numpy as np

from jwerm.common.arrays import Flags, Integers, is_complete
from jwerm.common.text import MOST_NAMED
from jwerm.data.rows import Rows, Schema
from jwerm.evaluation import fit_status
from jwerm.history.issuing import Said
from jwerm.online.timeline import IndexedRows

UNDATED = (
    "These rows have no dates, unlike those before. From here on rows are taken in the order "
    "given, and one that is sent again counts twice."
)


def about(schema: Schema, series: Integers, time: Integers | None, what: str) -> list[str]:
    """One sentence for some rows, if there are any. It names the first."""
    if not len(series):
        return []
    first = "A row" if time is None or not schema.clock else schema.row(series[0], time[0])
    return [f"{first}{f' ({len(series):,} in all)' * (len(series) > 1)} {what}."]


def flagged(schema: Schema, rows: Rows, flags: Flags, what: str) -> list[str]:
    at = np.flatnonzero(flags)
    return about(schema, rows.series[at], None if rows.time is None else rows.time[at], what)


def of_rows(schema: Schema, rows: Rows, said: Said) -> list[str]:
    """Say which rows have no forecast, or a doubtful one, and why."""
    is_whole, is_lacking = is_complete(rows.values[:, :-1]), np.isnan(said.values[:, 0])
    kinds = {
        "lacks a feature, so has no forecast": ~is_whole,
        "has no forecast: its model is still warming up": is_whole & is_lacking,
        "was predicted from a clipped feature": said.clipped,
    }
    for (name, what), flags in zip(fit_status.SAID.items(), said.troubles.T, strict=True):
        if name != "separable":
            kinds[f"met a scheme that {what}"] = flags
    return [note for what, flags in kinds.items() for note in flagged(schema, rows, flags, what)]


def outliers(schema: Schema, set_aside: IndexedRows, recurred: IndexedRows) -> list[str]:
    """A sentence for each of the first few rows, so that each is named."""
    sentences = []
    for rows, what in (
        (set_aside, "has a value far outside the past, and was not learnt from"),
        (recurred, "has a value far outside the past, but was learnt from: such values recur"),
    ):
        named = range(min(len(rows.time), MOST_NAMED if schema.clock else 1))
        for row in named:
            at = slice(row, None if row == named[-1] else row + 1)
            sentences += about(schema, rows.series[at], rows.time[at], what)
    return sentences


def new_series(names: Sequence[str]) -> list[str]:
    shown = ", ".join(map(repr, names[:5])) + f" and {len(names) - 5:,} more" * (len(names) > 5)
    return [f"New series: {shown}."] * bool(names)
