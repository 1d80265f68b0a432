"""Which rows have gaps, and which ask for a forecast."""

import numpy as np

from jwerm.arrays import Flags, Reals
from jwerm.cli.design import Built
from jwerm.tables import Table
from jwerm.tables.sheet import listing, quote

_NAMED = 4


def to_forecast(table: Table) -> Flags:
    """The rows that follow the last target of their series."""
    codes, known = table.series_codes, np.flatnonzero(~np.isnan(table.target))
    last = np.full(codes.max() + 1, -1)
    np.maximum.at(last, codes[known], known)
    return np.arange(len(codes)) > last[codes]


def rows_with_gaps(built: Built) -> Flags:
    """Of the history: the rows to forecast are not counted."""
    lacking = np.logical_or.reduce([~np.isfinite(built.table.target), *built.gaps.values()])
    return lacking & ~to_forecast(built.table)


def sentences(built: Built, forecast: Reals) -> list[str]:
    table, ahead = built.table, to_forecast(built.table)
    each = {table.target_name: ~np.isfinite(table.target)} | built.gaps
    counts = {name: np.count_nonzero(rows & ~ahead) for name, rows in each.items()}
    worst = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    found = ["No row has a gap."]
    if worst:
        named = ", ".join(f"{counts[name]:,} in {quote(name)}" for name in worst[:_NAMED])
        more = f", and some in {len(worst) - _NAMED} more" * (len(worst) > _NAMED)
        total = np.count_nonzero(rows_with_gaps(built))
        found = [f"Rows with gaps: {total:,} of {np.count_nonzero(~ahead):,} ({named}{more})."]
    if ahead.any():
        found.append(f"Rows to forecast, with an empty target at the end: {ahead.sum():,}.")
    if (failed := ahead & np.isnan(forecast)).any():
        found.append(f"Of those, without a forecast: {failed.sum():,}. {_cause(built, failed)}")
    return found


def _cause(built: Built, failed: Flags) -> str:
    lacking = [name for name, rows in built.gaps.items() if (rows & failed).any()]
    if own := [name for name in lacking if name in built.table.column_order]:
        return f"They lack {listing(own)}; fill that in, or leave it out of --features."
    if lacking:
        ahead = np.bincount(built.table.series_codes[to_forecast(built.table)]).max()
        remedy = f"to forecast {ahead:,} rows ahead, give --delay {ahead}"
        remedy = remedy if ahead > 1 else "fill in the earlier rows, or use other lags"
        return f"They need {listing(lacking)}, which is not known; {remedy}."
    return "Their series have too few complete rows."
