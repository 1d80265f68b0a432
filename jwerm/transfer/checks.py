"""What a forecaster refuses in a call's rows, and what it says of them.

The rules for long gaps, codes and outliers are those of `jwerm.Forecaster`.
"""

from collections.abc import Sequence

import numpy as np

from jwerm.common import ragged
from jwerm.data.missing import spelt
from jwerm.data.rows import Rows, Schema
from jwerm.history import cautions, ties
from jwerm.history.long_gaps import Gaps
from jwerm.history.row_times import RowTimes
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen import sentinels
from jwerm.online.screen.screen import ScreenState, screen_alone
from jwerm.transfer.merging import Merged
from jwerm.transfer.streams import SortedStream, times_of
from jwerm.transfer.tracking import Tracked

_KEEPS_VALUE = "has a blank, but keeps the value that it had there"
_IS_OUTLIER = "has a value far outside the past, and is learnt from unless it is corrected"


def require_no_long_gap(held: Sequence[SortedStream], new: RowTimes, schema: Schema) -> None:
    """Refuse a time far beyond those of all the streams, such as a mistyped year."""
    gaps = Gaps.init().checked(schema, times_of(held), allow_gap=True) if held else Gaps.init()
    gaps.checked(schema, new, allow_gap=False)


def of_values(found: Merged, rows: Rows, schema: Schema) -> list[str]:
    """Name a call's outliers, and any undeclared code that is held. One that recurs is refused."""
    held = _indexed(found.streams)
    with sentinels.refusing(schema):
        screen = ScreenState.init(held, schema.count, members=0).trusting(schema)
        screen, screened = screen_alone(screen, held)
    outliers = ragged.select(screened.rows.rows, np.flatnonzero(screened.flags.set_aside))
    is_outlier = ties.among(rows, outliers) & found.rows.is_changed
    return cautions.flagged(schema, rows, is_outlier, _IS_OUTLIER) + [
        f"{sentinels.holding(schema, column, code)}, which looks like a missing-value code but is "
        f'learnt from; give missing=[{spelt(code)}] if it is one, or missing="none" if it is real.'
        for column, code in screen.sentinels.found.first_kinds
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


def _indexed(streams: Sequence[SortedStream]) -> IndexedRows:
    """Put the streams in one table for the screen, which has no use for steps or horizons."""
    times = times_of(streams)
    values = np.column_stack([np.vstack([stream.X for stream in streams]), times.target])
    ones, numbers = np.ones(len(values)), np.arange(len(values))
    return IndexedRows(values, times.time, times.series, ones, ones, numbers, numbers, numbers)
