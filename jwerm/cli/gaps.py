"""Which rows have gaps, and which of those to forecast got none."""

from functools import partial, reduce

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import listing, quote
from jwerm.data import spill
from jwerm.io import Table

Gaps = dict[str, np.ndarray]
"""For each column or lag that lacks any values, the rows that do."""
_NAMED = 4


def to_forecast(table: Table) -> Integers:
    """Find the rows after the last target of their series, or if it has none, of the file."""
    rows = spill.after_last(_is_known, table.target, table.series_codes)
    if table.series_name is None or not rows.size:
        return rows
    count, own = partial(np.bincount, minlength=len(table.series_labels)), table.series_codes[rows]
    has_targets = sum(spill.each(count, table.series_codes)) > count(own)
    last = len(table.target) - len(spill.after_last(_is_known, table.target, None)) - 1
    later = rows > last if table.time is None else table.time[rows] > table.time[last]
    return rows[has_targets[own] | later]


def rows_with_gaps(table: Table, gaps: Gaps) -> int:
    """Count the rows with gaps, but for those that are to be forecast."""

    def lacks(target: Reals, *own: np.ndarray) -> np.ndarray:
        return reduce(np.logical_or, own, ~np.isfinite(target))

    total = spill.count(lacks, table.target, *gaps.values())
    return total - len(to_forecast(table))


def sentences(table: Table, gaps: Gaps, forecast: Reals) -> list[str]:
    ahead = to_forecast(table)
    rows = len(table.target) - len(ahead)
    counts = {table.target_name: rows - spill.count(np.isfinite, table.target)}
    for name, lacking in gaps.items():
        counts[name] = spill.count(np.asarray, lacking) - np.count_nonzero(lacking[ahead])
    worst = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    found = ["No row has a gap."]
    if worst:
        named = ", ".join(f"{counts[name]:,} in {quote(name)}" for name in worst[:_NAMED])
        more = f", and some in {len(worst) - _NAMED} more" if len(worst) > _NAMED else ""
        found = [f"Rows with gaps: {rows_with_gaps(table, gaps):,} of {rows:,} ({named}{more})."]
    if ahead.size:
        found.append(f"Rows to forecast, with an empty target at the end: {ahead.size:,}.")
    if (failed := ahead[np.isnan(forecast[ahead])]).size:
        found.append(
            f"Of those, without a forecast: {failed.size:,}. {_cause(table, gaps, failed)}"
        )
    return found


def _cause(table: Table, gaps: Gaps, failed: Integers) -> str:
    lacking = [name for name, rows in gaps.items() if rows[failed].any()]
    if own := [name for name in lacking if name in table.column_order]:
        return f"They lack {listing(own)}; fill that in, or leave it out of --features."
    if lacking:
        return f"They need {listing(lacking)}, which their series are too young to have."
    return "Their series have too few complete rows."


def _is_known(target: Reals) -> np.ndarray:
    return ~np.isnan(target)
