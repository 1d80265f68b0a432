"""The report's tables."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.text import number, shortened
from jwerm.evaluation.findings import OPEN
from jwerm.report.charts.run import LONGEST_NAME, Run
from jwerm.report.context import Context
from jwerm.report.verdict import limits, percent

MOST_AWAITED, MOST_SERIES, MOST_NAMES = 14, 50, 200
NOTHING = "\N{EN DASH}"


class Table(NamedTuple):
    rows: list[list[str]]  # The first holds the headings. An empty one stands for those left out.
    note: str = ""
    finding: str = ""
    minor: tuple[int, ...] = ()  # The columns that a phone does without.
    bars: Sequence[float] = ()  # From -1 to 1, beside each row's first cell.


def awaited(run: Run) -> Table | None:
    result = run.result
    if not (rows := run.awaited).size:
        return None
    shown, forecast = rows[:MOST_AWAITED], result.forecast.ravel()
    levels = sorted(result.coverage)
    ends = [[end.ravel()[shown] for end in result.interval(level)] for level in levels]
    spelt = _alike(np.append(forecast[shown], ends))
    columns = [[run.time_label or "Time", *run.when(run.trail.time[shown])]]
    if run.trail.series is not None:
        columns.append([run.kind.capitalize(), *map(run.name, run.trail.series[shown])])
    columns.append(["Forecast", *map(spelt, forecast[shown])])
    for level, pairs in zip(levels, ends, strict=True):
        cells = (
            NOTHING if np.isnan(a) else f"{spelt(a)} to {spelt(b)}"
            for a, b in zip(*pairs, strict=True)
        )
        columns.append([f"{level:g}% interval", *cells])
    notes = [f"These are the first {len(shown)} of {len(rows):,}."] * (len(rows) > len(shown))
    if np.isnan(forecast[shown]).any():
        notes.append("A row has no forecast if it lacks a feature, or its series is too short.")
    minor = tuple(range(len(columns) - len(levels), len(columns) - 1))
    return Table(list(map(list, zip(*columns, strict=True))), " ".join(notes), minor=minor)


def _alike(values: Reals) -> Callable[[float], str]:
    """Writes numbers with the same decimals: enough for four digits, and to tell them apart."""
    values = values[np.isfinite(values)]
    size = np.abs(values).max(initial=0) or 1
    spread = np.ptp(values) if values.size else 0
    finest = min(size / 1000, spread / 10) if spread > 1e-9 * size else size / 1000
    digits = max(-int(np.floor(np.log10(finest))), 0)
    spec = f",.{digits}f" if 1e-5 < size < 1e15 else ".3e"
    return lambda value: NOTHING if np.isnan(value) else format(value, spec)


def by_series(run: Run) -> Table | None:
    if (table := run.result.by_series) is None:
        return None
    scored = np.flatnonzero(table.scored_rows)
    order = scored[np.argsort(-table.gain[scored], kind="stable")]
    order = (
        np.append(order, np.flatnonzero(table.scored_rows == 0))
        if len(table) <= MOST_SERIES
        else order
    )
    note = (
        "Gain is the share of full history's error that the forecast saved, with its 95% "
        "confidence interval. Forgetting helps if the forecast surely beat every scheme that "
        "forgets nothing. One series is harder to judge than all of them together."
    )
    places: list[int | None] = order.tolist()
    if len(order) > MOST_SERIES:
        half = MOST_SERIES // 2
        places = [*places[:half], None, *places[-half:]]
        note += f" Of all {len(table):,}, only the {half} largest and smallest gains are listed."
    elif len(order) < len(table):
        note += f" Not listed: {len(table) - len(order):,} with too few rows to be scored."
    headings = "Rows scored", "Error", "Gain", "Its interval", "Forgetting helps"
    rows = [[run.kind.capitalize(), *headings, f"Half-life, in {run.found.step}s"]]
    rows += [[] if at is None else [run.name(at), *_cells(run, table[at])] for at in places]
    helped = np.count_nonzero(table.forgetting_helps)
    finding = (
        f"The forecast beat full history in {np.sum(table.gain[scored] > 0):,} of {len(scored):,}. "
        f"Judged one by one, forgetting helps in {f'{helped:,}' if helped else 'none'}."
    )
    gains = np.nan_to_num([0 if at is None else table.gain[at] for at in places]).clip(-1, 1)
    bars = (gains / max(np.abs(gains).max(), OPEN)).round(2).tolist()
    return Table(rows, note, finding, (1, 2, 4), bars)


def _cells(run: Run, series: np.record) -> list[str]:
    if not series["scored_rows"]:
        return ["0", *[NOTHING] * 5]
    gain, low, high, half_life = (series[k] for k in ("gain", "gain_low", "gain_high", "half_life"))
    return [
        f"{series['scored_rows']:,}",
        number(series["loss"]),
        percent(gain) if np.isfinite(gain) else NOTHING,
        limits(low, high) if np.isfinite(low) else "unbounded",
        "yes" if series["forgetting_helps"] else "unproven",
        "all" if run.memory(half_life) == np.inf else number(half_life),
    ]


def retraining(run: Run) -> Table | None:
    if (table := run.found.retraining) is None:
        return None
    note = (
        f"Each cell is the mean {run.found.recipe.score} of one scheme, had the model been "
        "refitted only that often. Lower is better."
    )
    return Table(table.cells, note)


class Names(NamedTuple):
    names: list[str]
    more: str


def columns(run: Run, context: Context) -> tuple[dict[str, Names], dict[str, Names]]:
    """The names of the columns by their use, and of those left out by the reason."""
    used = context.columns
    if not used:
        used = [(run.target, "target")] if run.target else []
        used += [(name, role) for role, name in run.found.schema.columns if name != run.target]
        used += [(name, "feature") for name in run.found.schema.labels]
    return _grouped(used), _grouped(context.left_out)


def _grouped(pairs: Sequence[tuple[str, str]]) -> dict[str, Names]:
    groups = defaultdict(list)
    for name, kind in pairs:
        groups[kind].append(shortened(str(name), 4 * LONGEST_NAME))
    return {
        kind: Names(
            names[:MOST_NAMES], f"and {len(names) - MOST_NAMES:,} more" * (len(names) > MOST_NAMES)
        )
        for kind, names in groups.items()
    }
