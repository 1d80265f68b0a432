"""What was decided about the rows of a call, in words."""

from collections.abc import Sequence

import numpy as np

from jwerm.arrays import Flags, Integers
from jwerm.features.data import Arrivals, Schema


def about(schema: Schema, series: Integers, time: Integers | None, what: str) -> list[str]:
    """One sentence for some rows, if there are any. It names the first."""
    if not len(series):
        return []
    first = "A row" if time is None or not schema.clock else schema.row(series[0], time[0])
    return [f"{first}{f' ({len(series):,} in all)' * (len(series) > 1)} {what}."]


def flagged(schema: Schema, rows: Arrivals, flags: Flags, what: str) -> list[str]:
    at = np.flatnonzero(flags)
    return about(schema, rows.series[at], None if rows.time is None else rows.time[at], what)


def new_series(names: Sequence[str]) -> list[str]:
    shown = ", ".join(map(repr, names[:5])) + f" and {len(names) - 5:,} more" * (len(names) > 5)
    return [f"New series: {shown}."] * bool(names)
