"""The page's lists of series and of totals, each with its sketch and its forecasts."""

from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from jwerm.common.arrays import Integers
from jwerm.report.forecast import words
from jwerm.report.forecast.charts import sketch
from jwerm.report.forecast.view import ENOUGH_TO_COMPARE, View
from jwerm.report.forecast.words import said

MOST_SERIES, MOST_TOTALS = 10_000, 500
MOST_SKETCHES, MOST_FORECASTS = 400, 12_000
"""So many series have a sketch and a table of their forecasts. Each kind of total has a quarter."""


class Entry(NamedTuple):
    """One series or total.

    Attributes:
        remark: Whether it is behind the others, or has ended.
        steps: The table of its forecasts. It is empty if there is no sketch.
    """

    name: str
    remark: str
    cells: list[str]
    sketch: Markup
    steps: list[list[str]]


class Listing(NamedTuple):
    title: str
    headings: list[str]
    entries: list[Entry]
    note: str


def of_series(view: View) -> Listing:
    """List the hardest first. Under a cap, the hardest and the largest take turns."""
    rows = np.arange(view.panel.series)
    own = view.measures(slice(len(rows)), slice(view.horizon), 1)
    size = _ranks(abs(view.forecast[rows, -1]))
    if own:
        hardness = _ranks(own["wape" if view.has_percent[view.whole] else "mae"])
        order, claim, first = hardness, np.minimum(hardness, size), "hardest"
    else:
        order, claim, first = size, size, "largest"
    chosen = "hardest and largest" if own else first
    ordered = rows[order.argsort()]
    found = _listing(view, ordered, claim[ordered], MOST_SERIES, 1, chosen)
    return found._replace(title=f"Each series, the {first} first")


def of_totals(view: View) -> list[Listing]:
    found = []
    for kind in range(2, view.panel.kinds[-1] + 1):
        rows = np.flatnonzero(view.panel.kinds == kind)
        rows = rows[_ranks(abs(view.forecast[rows, -1])).argsort()]
        column, _ = view.outlook.layout.keys.total_names[rows[0] - view.panel.series]
        own = _listing(view, rows, np.arange(len(rows)), MOST_TOTALS, 4, "largest")
        found.append(own._replace(title=f"Totals by {column}"))
    return found


def steps(view: View, row: int, levels: list[float]) -> list[list[str]]:
    """Tabulate a row's forecasts, with their ranges and the values of a year before."""
    ahead, earlier = view.ahead[row], view.earlier
    columns = {
        view.periods.noun: [view.periods.name(period) for period in ahead],
        "forecast": list(map(said, view.forecast[row, :-1])),
    }
    for level in levels:
        columns[f"{level:g}% range"] = list(map(words.between, *view.ends(level)[row, :, :-1]))
    if earlier and earlier.is_last_year:
        name = "a year before" if earlier.is_whole[row] else "a year before (incomplete)"
        columns[name] = list(map(said, view.history(row, ahead - earlier.lag)))
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _ranks(values: np.ndarray) -> Integers:
    """Give 0 to the largest. NaN comes last."""
    return (-values).argsort(kind="stable").argsort()


def _listing(
    view: View, rows: Integers, claim: Integers, most: int, part: int, chosen: str
) -> Listing:
    """List some rows in their order. Under a cap, those with the least ``claim`` are kept."""
    place, count = _ranks(-claim), len(rows)
    detailed = max(min(MOST_SKETCHES, MOST_FORECASTS // view.horizon) // part, 1)
    rows, place = rows[place < most], place[place < most]
    columns, levels = _columns(view, rows), [] if view.level is None else [view.level]
    entries = [
        Entry(
            view.name(row),
            _remark(view, row),
            cells,
            sketch(view, row) if is_detailed else Markup(),
            steps(view, row, levels) if is_detailed else [],
        )
        for row, is_detailed, *cells in zip(
            rows.tolist(),
            (place < detailed) & ~np.isnan(view.forecast[rows, -1]),
            *columns.values(),
            strict=True,
        )
    ]
    note = ""
    if count > detailed:
        listed = f"{most:,} of the {count:,} are listed, and " if count > most else ""
        note = (
            f"To keep the page small, only the {chosen} {listed}{detailed:,} have a chart and a "
            "table. The forecasts' own file, or to_pandas(), has them all."
        )
    return Listing("", list(columns), entries, note)


def _columns(view: View, rows: Integers) -> dict[str, list[str]]:
    totals, has_percent, earlier = view.forecast[rows, -1], view.has_percent[rows], view.earlier
    columns = {f"next {view.periods.horizon}": list(map(said, totals))}
    if view.level is not None:
        ends = view.ends(view.level)[rows, :, -1].T
        columns[f"{view.level:g}% range"] = list(map(words.between, *ends))
    if view.horizon > 1:
        columns[f"per {view.periods.noun}"] = list(map(said, totals / view.horizon))
    if earlier:
        now, then = earlier.forecast[rows], earlier.actual[rows]
        is_enough = earlier.is_whole[rows] | (abs(now) > ENOUGH_TO_COMPARE * abs(totals))
        name = "last year" if earlier.is_last_year else f"the latest {view.periods.horizon}"
        now = np.where(is_enough & ~np.isnan(totals), now, np.nan)
        columns[f"against {name}"] = list(map(words.moved, now, then, has_percent))
    if own := view.measures(slice(None), slice(view.horizon), 1):
        for name, key in {"average miss": "", "seasonal naive's": "naive_"}.items():
            errors = own[f"{key}mae"][rows], own[f"{key}wape"][rows]
            columns[name] = list(
                map(words.miss, *errors, has_percent & view.has_percent[view.whole])
            )
    return columns


def _remark(view: View, row: int) -> str:
    if row >= view.panel.series or (last := view.panel.last[row]) == view.panel.periods - 1:
        return ""
    if last < 0:
        return "no history yet"
    state = "behind" if last + view.horizon >= view.panel.periods else "ended"
    return f"{state}: forecast from {view.periods.name(last)}, and not in the totals"
