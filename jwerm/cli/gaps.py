"""Which rows have gaps, and which of those to forecast got none."""

from functools import reduce

import numpy as np

from jwerm import spill
from jwerm.arrays import Integers, Reals
from jwerm.cli.design import Built
from jwerm.tables.wording import listing, quote

_NAMED = 4


def rows_with_gaps(built: Built) -> int:
    """Of the history: the rows to forecast are not counted."""

    def lacks(target: Reals, *gaps: np.ndarray) -> np.ndarray:
        return reduce(np.logical_or, gaps, ~np.isfinite(target))

    total = spill.count(lacks, built.table.target, *built.gaps.values())
    return total - len(built.to_forecast)


def sentences(built: Built, forecast: Reals) -> list[str]:
    table, ahead = built.table, built.to_forecast
    rows = len(table.target) - len(ahead)
    counts = {table.target_name: rows - spill.count(np.isfinite, table.target)}
    for name, lacking in built.gaps.items():
        counts[name] = spill.count(np.asarray, lacking) - np.count_nonzero(lacking[ahead])
    worst = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    found = ["No row has a gap."]
    if worst:
        named = ", ".join(f"{counts[name]:,} in {quote(name)}" for name in worst[:_NAMED])
        more = f", and some in {len(worst) - _NAMED} more" * (len(worst) > _NAMED)
        found = [f"Rows with gaps: {rows_with_gaps(built):,} of {rows:,} ({named}{more})."]
    if ahead.size:
        found.append(f"Rows to forecast, with an empty target at the end: {ahead.size:,}.")
    if (failed := ahead[np.isnan(forecast[ahead])]).size:
        found.append(f"Of those, without a forecast: {failed.size:,}. {_cause(built, failed)}")
    return found


def _cause(built: Built, failed: Integers) -> str:
    lacking = [name for name, rows in built.gaps.items() if rows[failed].any()]
    if own := [name for name in lacking if name in built.table.column_order]:
        return f"They lack {listing(own)}; fill that in, or leave it out of --features."
    if lacking:
        ahead = np.bincount(built.table.series_codes[built.to_forecast]).max()
        remedy = f"to forecast {ahead:,} rows ahead, give --delay {ahead}"
        remedy = remedy if ahead > 1 else "fill in the earlier rows, or use other lags"
        return f"They need {listing(lacking)}, which is not known; {remedy}."
    return "Their series have too few complete rows."
