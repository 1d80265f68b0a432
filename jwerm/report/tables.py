"""The report's tables."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.text import counted, number, shortened
from jwerm.data.rows import Schema
from jwerm.evaluation.changes.table import DATES
from jwerm.evaluation.findings import WORTHWHILE
from jwerm.evaluation.scores import NOTABLE
from jwerm.report.advice import CAUSES
from jwerm.report.changes import moved
from jwerm.report.charts.view import LONGEST_NAME, ROW, ResultView
from jwerm.report.context import Context
from jwerm.report.phrases import error, error_heading, limits, percent

MOST_AWAITED = 10_000
MOST_CHANGES = 12
MOST_SERIES = 50
MOST_NAMES = 200
NOTHING = "\N{EN DASH}"


class PageTable(NamedTuple):
    """A table of the report, with the words around it.

    Attributes:
        rows: The cells. The first row holds the headings, and an empty one stands for many.
        note: How to read it.
        finding: What it shows for these data.
        minor: The columns that a phone does without.
        bars: The length of a bar beside each row's first cell, from -1 to 1.
    """

    rows: list[list[str]]
    note: str = ""
    finding: str = ""
    minor: tuple[int, ...] = ()
    bars: Sequence[float] = ()


def awaited(view: ResultView) -> PageTable | None:
    """Tabulate the forecasts of the rows that have no target yet."""
    result, rows = view.result, view.awaited
    if not rows.size:
        return None
    shown = rows[:MOST_AWAITED]
    if view.trail.series is not None:
        shown = shown[view.trail.series[shown].argsort(kind="stable")]
    forecast = result.forecast.ravel()[shown]
    levels = sorted(result.coverage)
    intervals = [[end.ravel()[shown] for end in result.interval(level)] for level in levels]
    spelt = _alike(np.append(forecast, intervals))

    columns = [[view.time_label or "Time", *view.when(view.trail.time[shown])]]
    if view.trail.series is not None:
        columns.insert(0, [view.heading, *map(view.name, view.trail.series[shown])])
    columns.append(["Forecast", *map(spelt, forecast)])
    for level, (lower, upper) in zip(levels, intervals, strict=True):
        cells = (
            NOTHING if np.isnan(low) else f"{spelt(low)} to {spelt(high)}"
            for low, high in zip(lower, upper, strict=True)
        )
        columns.append([f"{level:g}% interval", *cells])

    notes = []
    if len(rows) > len(shown):
        notes.append(f"These are the earliest {len(shown):,}; the command's --out writes them all.")
    if np.isnan(forecast).any():
        notes.append("A row has no forecast if it lacks a feature, or its series is too short.")
    narrower_intervals = tuple(range(len(columns) - len(levels), len(columns) - 1))
    cells = [list(row) for row in zip(*columns, strict=True)]
    return PageTable(cells, " ".join(notes), _on_awaited(view), narrower_intervals)


def _on_awaited(view: ResultView) -> str:
    """Count the forecasts, and say when they are for."""
    rows, series = view.awaited, view.trail.series
    made = rows[~np.isnan(view.result.forecast.ravel()[rows])]
    if not made.size:
        return f"No forecast could be made for the {counted(len(rows), 'row')} that await one."
    text = f"There {'is' if len(made) == 1 else 'are'} {counted(len(made), 'forecast')}"
    if series is not None and (count := len(np.unique(series[made]))) > 1:
        text += f" of {count:,} {view.findings.kinds}"
    text += f", for {view.period(view.trail.time[made])}."
    if len(made) < len(rows):
        text += f" None could be made for {counted(len(rows) - len(made), 'other row')}."
    return text


def _alike(values: Reals) -> Callable[[float], str]:
    """Choose one format for some numbers, with four digits and enough to tell them apart."""
    values = values[np.isfinite(values)]
    size = np.abs(values).max(initial=0) or 1
    spread = np.ptp(values) if values.size else 0
    finest = min(size / 1000, spread / 10) if spread > 1e-9 * size else size / 1000
    digits = max(-int(np.floor(np.log10(finest))), 0)
    spec = f",.{digits}f" if 1e-5 < size < 1e15 else ".3e"
    return lambda value: NOTHING if np.isnan(value) else format(value, spec)


def by_series(view: ResultView) -> PageTable | None:
    """Tabulate the series of a panel, from the largest gain to the smallest."""
    if (table := view.result.by_series) is None:
        return None
    scored = np.flatnonzero(table.scored_rows)
    order = scored[np.argsort(-table.gain[scored], kind="stable")]
    if len(table) <= MOST_SERIES:
        order = np.append(order, np.flatnonzero(table.scored_rows == 0))
    note = (
        f"The gain is the share of full history's {view.findings.recipe.score} that the forecast "
        "saved. One series is harder to judge than all of them together. Where there is enough "
        "evidence, the table gives the gain's likely range, at 95% confidence, and says yes if "
        "the forecast clearly beat every model that forgets nothing."
    )
    places: list[int | None] = order.tolist()
    if len(order) > MOST_SERIES:
        half = MOST_SERIES // 2
        places = [*places[:half], None, *places[-half:]]
        note += f" Of all {len(table):,}, only the {half} largest and smallest gains are listed."
    elif len(order) < len(table):
        note += f" Not listed: {len(table) - len(order):,} with too few rows to be scored."
    miss = error_heading(view.findings.recipe.score)
    headings = "Rows scored", miss, "Gain over full history", "Likely range", "Forgetting helps"
    rows = [[view.heading, *headings, f"Half-life, in {view.findings.step}s"]]
    rows += [[] if at is None else [view.name(at), *_cells(view, table[at])] for at in places]
    helped = np.count_nonzero(table.forgetting_helps)
    finding = (
        f"The forecast beat full history in {np.sum(table.gain[scored] > 0):,} of {len(scored):,}. "
        f"Judged one by one, forgetting clearly helps in {f'{helped:,}' if helped else 'none'}."
    )
    gains = np.nan_to_num([0 if at is None else table.gain[at] for at in places]).clip(-1, 1)
    bars = (gains / max(np.abs(gains).max(), WORTHWHILE)).round(2).tolist()
    minor_names = "Rows scored", "Likely range", *rows[0][-2:]
    filled = {at for row in rows[1:] for at, cell in enumerate(row) if cell != NOTHING}
    kept = sorted({0, *filled})
    rows = [row and [row[at] for at in kept] for row in rows]
    minor = tuple(at for at, name in enumerate(rows[0]) if at and name in minor_names)
    return PageTable(rows, note, finding, minor, bars)


def _cells(view: ResultView, series: np.record) -> list[str]:
    if not series["scored_rows"]:
        return ["0", NOTHING, NOTHING, NOTHING, NOTHING, NOTHING]
    gain, low, high, half_life = (series[k] for k in ("gain", "gain_low", "gain_high", "half_life"))
    return [
        f"{series['scored_rows']:,}",
        error(series["loss"], view.findings.recipe.score),
        percent(gain) if np.isfinite(gain) else NOTHING,
        limits(low, high) if np.isfinite(low) else NOTHING,
        "yes" if series["forgetting_helps"] else NOTHING,
        "never forgets" if view.memory(half_life) == np.inf else number(half_life),
    ]


def changes(view: ResultView) -> PageTable | None:
    """Tabulate the clearest abrupt changes, in their own order."""
    found = view.findings.changes
    if not len(found.table):
        return None
    shown = np.sort(np.argsort(-found.statistic, kind="stable")[:MOST_CHANGES])
    table = found.table[shown]
    times = np.reshape(view.when(np.ravel([table[name] for name in DATES])), (3, -1))
    rows = [["What", "How", "When", "Likely between"]]
    for at, (time, earliest, latest) in zip(shown.tolist(), times.T.tolist(), strict=True):
        feature = shortened(str(found.table[at].feature), LONGEST_NAME)
        name = f"Effect of {feature}" if found.column[at] else "Base level"
        when = f"row {time}" if view.time_label == ROW else time
        rows.append([name, moved(view.findings, at), when, f"{earliest} and {latest}"])
    if found.series is not None:
        names = [view.heading, *map(view.name, found.series[shown])]
        rows = [[name, *row] for name, row in zip(names, rows, strict=True)]
    note = (
        "These were found by looking back over all the rows, so no forecast knew of them. An "
        "effect is the change for one unit more of a feature, in a linear fit, and need not be a "
        "cause. The base level is what is left when the features' effects are taken out. The "
        "range of dates has 95% confidence. Gradual change is not listed."
    )
    if len(shown) < len(found.table):
        note += f" These are the {len(shown)} clearest of {len(found.table):,}."
    return PageTable(rows, note, minor=(rows[0].index("Likely between"),))


def experts(view: ResultView) -> PageTable | None:
    """Tabulate the families in the mix, under the split of the gain."""
    findings = view.findings
    if len(findings.experts) == 1:
        return None
    score = findings.recipe.score
    rows = [["Kind of model", error_heading(score), "Share of the latest forecast"]]
    rows += [[own.family, error(own.loss, score), f"{own.share:.0%}"] for own in findings.experts]
    note = (
        "The forecast blends these kinds of model. The memory grid is straight-line fits that "
        "forget at different rates. Kalman filters let the level and the effects wander, and "
        "errors persist. A ReLU layer finds curves, and features that act together."
    )
    gain, finding = findings.gains.baseline, ""
    if gain.estimate >= NOTABLE:
        shares = {CAUSES[name]: own / gain.estimate for name, own in findings.sources.items()}
        parts = [f"{name} ({share:.0%})" for name, share in shares.items() if share >= 0.005]
        finding = f"The gain over full history comes from {', and '.join(parts)}."
    return PageTable(rows, note, finding)


def retraining(view: ResultView) -> PageTable | None:
    if (table := view.findings.retraining) is None:
        return None
    note = (
        f"Each cell is the mean {view.findings.recipe.score} of one scheme, had the model been "
        "refitted only that often. Lower is better."
    )
    return PageTable(table.cells, note)


class NameList(NamedTuple):
    """The first ``names`` of a list, and words for how many ``more`` it has."""

    names: list[str]
    more: str


def columns(schema: Schema, context: Context) -> tuple[dict[str, NameList], dict[str, NameList]]:
    """Group the columns that were used by their use, and those left out by the reason."""
    used, target = context.columns, schema.target_name
    if not used:
        used = [(target, "target")] if target else []
        used += [(name, role) for role, name in schema.columns if name != target]
        used += [(name, "feature") for name in schema.labels]
    return grouped(used), grouped(context.left_out)


def grouped(pairs: Sequence[tuple[str, str]]) -> dict[str, NameList]:
    groups = defaultdict(list)
    for name, kind in pairs:
        groups[kind].append(shortened(str(name), 4 * LONGEST_NAME))
    return {kind: _name_list(names) for kind, names in groups.items()}


def _name_list(names: list[str]) -> NameList:
    more = len(names) - MOST_NAMES
    return NameList(names[:MOST_NAMES], f"and {more:,} more" if more > 0 else "")
