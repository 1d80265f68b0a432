"""What a forecaster refuses in a call's rows, and what it says of them.

The rules for long gaps, codes and outliers are those of `jwerm.Forecaster`.
"""

from collections.abc import Sequence

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.missing import spelt
from jwerm.data.rows import Rows, Schema
from jwerm.history import cautions, ties
from jwerm.history.long_gaps import Gaps
from jwerm.history.row_times import RowTimes
from jwerm.online.screen import sentinels
from jwerm.online.timeline import BEFORE_ALL
from jwerm.transfer.merging import Merged
from jwerm.transfer.streams import SortedStream, names_of, times_of
from jwerm.transfer.tracking import Tracked

_KEEPS_VALUE = "has a blank, but keeps the value that it had there"
_IS_OUTLIER = "has a value far outside the past, and is learnt from unless it is corrected"


def require_no_long_gap(held: Sequence[SortedStream], new: RowTimes, schema: Schema) -> None:
    """Refuse a time far beyond those of all the streams, such as a mistyped year."""
    gaps = Gaps.init().checked(schema, times_of(held), allow_gap=True) if held else Gaps.init()
    gaps.checked(schema, new, allow_gap=False)


def of_values(before: Tracked, after: Tracked, found: Merged, rows: Rows) -> list[str]:
    """Name the outliers that a call has brought or shown up, and any undeclared code."""
    schema, screening = after.schema, after.state.screening
    codes = {name: code for code, name in enumerate(names_of(schema))}
    series = np.array([codes[stream.name] for stream in after.ordered])
    outliers = _rows_at(series[screening.outliers.stream], screening.outliers.time)
    changed = ragged.select(rows, np.flatnonzero(found.rows.is_changed))
    is_new = ties.among(outliers, changed)
    is_new |= screening.outliers.found > (before.last_time if before.streams else BEFORE_ALL)
    is_real = screening.outliers.is_real
    if after.sharing.settings.as_published:
        return cautions.flagged(schema, outliers, is_new & ~is_real, _IS_OUTLIER) + [
            f"{sentinels.holding(schema, column, code)}, which looks like a missing-value code but "
            f'is learnt from; give missing=[{spelt(code)}] if it is one, or missing="none" if it '
            "is real."
            for column, code in screening.codes.first_kinds
        ]
    starts = ragged.starts(np.array([len(stream.y) for stream in found.streams]))
    clipped = starts[series[screening.clipped.stream]] + screening.clipped.row
    is_clipped = np.isin(starts[rows.series] + found.rows.place, clipped)
    return [
        *cautions.flagged(schema, rows, is_clipped, cautions.CLIPPED),
        *cautions.flagged(schema, outliers, is_new & ~is_real, cautions.SET_ASIDE),
        *cautions.flagged(schema, outliers, is_new & is_real, cautions.RECURRED),
        *sentinels.cautions(schema, screening.codes),
    ]


def of_changes(before: Tracked, found: Merged, rows: Rows, schema: Schema) -> list[str]:
    """Say which streams have joined, and how the call differs from the rows that were held."""
    notes = cautions.new_series([stream.name for stream in found.streams[len(before.streams) :]])
    if found.changes.time.size:
        notes.append(cautions.of_changes(schema, found.changes))
    notes += cautions.flagged(schema, rows, found.rows.keeps_value, _KEEPS_VALUE)
    if schema.clock and before.is_beyond_reach(found.changed_from):
        notes.append(
            f"A row at {schema.clock.show(found.changed_from)} is new or changed, which is so far "
            "back that all the streams were run again from their start."
        )
    return notes


def _rows_at(series: Integers, time: Integers) -> Rows:
    """Make rows with no values, to be named."""
    ones = np.ones(len(time))
    return Rows(np.empty((len(time), 0)), time, series, ones, ones)
