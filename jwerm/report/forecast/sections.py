"""The page's key figures, and its sections after the series."""

from typing import NamedTuple

import numpy as np

import jwerm
from jwerm.common.text import about, counted, quote
from jwerm.horizons import changes as finding
from jwerm.report.forecast import words
from jwerm.report.forecast.verdict import Wording
from jwerm.report.forecast.view import View
from jwerm.report.forecast.words import said, share
from jwerm.report.summary import KeyFigure

MOST_CHANGES = 200
_EXPERTS = {
    "level": "The recent level, with its seasons",
    "level and long trend": "That level, with the long-run trend",
    "level and damped trend": "That level, with a recent trend that fades",
    "slow level": "A level with a longer memory",
    "seasonal naive": "Repeating the last season",
    "last value": "Repeating the last value",
    "pooled fit": "A fit to recent values, shared by all series",
    "pooled fit of changes": "A fit to recent changes, shared by all series",
    "fit for each hour": "A fit for each hour of the day",
    "fit for each series": "The shared fit, corrected for each series",
}


class Section(NamedTuple):
    id: str
    title: str
    finding: str
    table: list[list[str]]
    note: str


def key_figures(view: View, wording: Wording) -> list[KeyFigure]:
    found, earlier, whole = [], view.earlier, view.whole
    if view.level is not None:
        held = "not tested"
        if wording.checks and (view.horizon == 1 or ", all" in wording.checks[-1].name):
            held = f"held {share(wording.checks[-1].held)} of the time"
        ends = words.between(*view.ends(view.level)[whole, :, -1])
        found.append(KeyFigure(f"Likely range ({view.level:g}%)", ends, held))
    if earlier:
        name = "last year" if earlier.is_last_year else words.earlier_period(view)
        change = words.moved(
            earlier.forecast[whole], earlier.actual[whole], view.has_percent[whole]
        )
        detail = "like for like" if earlier.lacking else f"which had {said(earlier.actual[whole])}"
        found.append(KeyFigure(f"Against {name}", change, detail))
    if len(wording.checks) > 1:
        own = wording.checks[-1]
        found.append(KeyFigure("Miss of the total", own.miss, f"seasonal naive: {own.naive}"))
    if own := wording.current:
        found.append(KeyFigure("Your own forecast missed by", own.naive, f"this one: {own.miss}"))
    if view.horizon > 1:
        mean = view.forecast[whole, -1] / view.horizon
        each = f"{said(mean / len(view.current))} per series" if view.is_panel else ""
        found.append(KeyFigure(f"Average per {view.periods.noun}", said(mean), each))
    return found[:4]


def after_series(view: View, wording: Wording) -> list[Section]:
    found = _changes(view), _memory(view), _accuracy(view, wording)
    return [section for section in found if section]


def settings(view: View) -> list[tuple[str, str]]:
    outlook, schema = view.outlook, view.outlook.layout.table.schema
    seasons = (counted(f"{length:.4g}", view.periods.noun) for length in outlook.plan.seasons)
    rows = {
        "Target": view.target,
        "Series": ", ".join(schema.named.get("series") or ()),
        "History": view.periods.span(0, view.panel.periods - 1),
        "Horizon": view.periods.count(view.horizon),
        "Seasons": ", ".join(seasons) or "none",
        "Interval levels": ", ".join(f"{level:g}" for level in outlook.levels),
        "Scored from": view.periods.name(outlook.first_scored) if outlook.first_scored else "",
        "Version": f"jwerm {jwerm.__version__}",
    }
    return [(name, value) for name, value in rows.items() if value]


def _changes(view: View) -> Section:
    plan, periods, title = view.outlook.plan, view.periods, "What changed, and when"
    if not finding.can_search(plan):
        return Section("changes", title, "The history is too short to look for changes.", [], "")
    found, window = finding.shifts(plan), periods.count(finding.window_of(plan))
    note = (
        "These are found with hindsight, and no forecast used them. Each level is the mean of "
        f"{window}, without the seasons and the features that are known ahead. A gradual change is "
        "not listed, and a small or very recent one may be missed. Up to one series in twenty "
        "shows a shift by chance."
    )
    if not len(found.row):
        return Section("changes", title, "No lasting shift in level was found.", [], note)
    is_series = found.row < view.panel.series
    order = np.lexsort((-abs(found.after - found.before), is_series))[:MOST_CHANGES]
    table = [["series", "from", "level before", "level after", "change"]]
    for row, period, before, after in zip(*(part[order] for part in found), strict=True):
        name = view.name(row)
        change = words.moved(after, before, view.has_percent[row])
        table.append([name, periods.name(period), *words.told_apart(before, after), change])
    name, time, before, after, _ = table[1]
    whose = "the level"
    if view.is_panel:
        whose += f" of {quote(name)}" if is_series[order[0]] else " of the total"
    text = f"Looking back, {whose} shifted at {time}, from {before} to {after} per {periods.noun}."
    if view.is_panel and is_series.any():
        shifted = len(np.unique(found.row[is_series]))
        text += f" Lasting shifts were found in {shifted:,} of the {view.panel.series:,} series."
    if len(found.row) > MOST_CHANGES:
        text += f" The table has the largest {MOST_CHANGES} of {len(found.row):,}."
    return Section("changes", title, text, table if view.is_panel else [r[1:] for r in table], note)


def _memory(view: View) -> Section:
    lives, text, noun = view.outlook.half_lives()[view.current], "", view.periods.noun
    if (lives := lives[np.isfinite(lives)]).size:
        low, middle, high = (about(own, noun) for own in np.quantile(lives, [0.1, 0.5, 0.9]))
        whose = "a typical series' level" if view.is_panel else "the level"
        text = f"In {whose}, a value counts half as much after about {middle}."
        text += f" For most series that half-life is from {low} to {high}." if low != high else ""
    shares, names = view.outlook.latest.shares[view.current].mean(axis=0), view.outlook.expert_names
    table = [[_EXPERTS.get(names[at], names[at]), share(shares[at])] for at in (-shares).argsort()]
    note = (
        "A short half-life means that the level moves, so old values say little. The forecast is a "
        "weighted average of these methods, which favours those that have done well so far."
    )
    title = "How much history counts, and what the forecast is made of"
    return Section("memory", title, text, [["method", "share"], *table], note)


def _accuracy(view: View, wording: Wording) -> Section | None:
    if not wording.checks or view.horizon == 1:
        return None
    own = view.measures(slice(view.panel.series), slice(view.horizon), 0)
    has_percent, noun = [view.has_percent[view.whole]] * view.horizon, view.periods.noun
    misses = list(map(words.miss, own["mae"], own["wape"], has_percent))
    columns = {
        f"{noun}s ahead": [f"{step + 1:,}" for step in range(view.horizon)],
        "average miss": misses,
        "seasonal naive's": list(map(words.miss, own["naive_mae"], own["naive_wape"], has_percent)),
    }
    for level in view.outlook.levels:
        columns[f"{level:g}% range held"] = list(map(share, own[f"coverage_{level:g}"]))
    tested = np.flatnonzero(own["forecasts"])
    ends = (
        f"{misses[at]} at {view.periods.count(at + 1)} ahead" for at in np.unique(tested[[0, -1]])
    )
    text = f"The average miss was {', and '.join(ends)}."
    if tested[-1] + 1 < view.horizon:
        text += f" The history is too short to test the later {noun}s."
    note = f"These are forecasts for one series in one {noun}. " if view.is_panel else ""
    note += "An 80% range should hold the actual value eight times in ten."
    table = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    return Section("accuracy", "Accuracy by how far ahead", text, table, note)
