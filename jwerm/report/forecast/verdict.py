"""What is forecast and how far to trust it, in plain words, for a terminal or a notebook."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jwerm.common.text import aligned, printable, quote
from jwerm.horizons.outlook import Outlook
from jwerm.horizons.plan import YOUNGEST_SCORED
from jwerm.report import notebook
from jwerm.report.forecast import words
from jwerm.report.forecast.view import View
from jwerm.report.forecast.words import said, share
from jwerm.report.phrases import is_same
from jwerm.report.verdict import paragraph

FEW_HORIZONS = 10
"""A backtest that spans fewer says little about the sum over one."""
FAR_SHORT = 0.1
"""Ranges are called too narrow if they held so much less often than they should."""
_ROUNDING = 1e-9


class Check(NamedTuple):
    """The backtest of one kind of forecast.

    Attributes:
        miss, naive: The average misses of the forecast and of its rival, as they are written.
        standing: "better than", "worse than" or "no better than".
        held: The share of the ranges that held, or NaN if there are none.
    """

    name: str
    miss: str
    naive: str
    standing: str
    held: float

    @property
    def loses(self) -> bool:
        return self.standing == "worse than"

    @property
    def compared(self) -> str:
        """The standing, unless the two misses are written alike."""
        return "about the same as" if self.miss == self.naive else self.standing


@dataclass(frozen=True)
class Wording:
    """The verdict's parts, which the terminal, the page and the notebook each lay out.

    Attributes:
        outlook: Sentences on what is forecast.
        trust: Sentences on the backtest, of which the first is the headline.
        checks: That of single forecasts, and then those of their sums, the widest last.
        current: The same against the user's own forecast, on the rows that have both.
    """

    outlook: list[str]
    trust: list[str]
    checks: list[Check]
    current: Check | None
    table: list[list[str]]

    @classmethod
    def of(cls, view: View) -> "Wording":
        checks, current = _checks(view), _current(view)
        outlook = [*_on_total(view), *_on_earlier(view)]
        return cls(outlook, _trust(view, checks, current), checks, current, _table(view, checks))


def verdict(outlook: Outlook) -> str:
    wording = Wording.of(View(outlook))
    blocks = [paragraph(" ".join(own)) for own in (wording.outlook, wording.trust)]
    if wording.table:
        table = aligned([list(map(printable, row)) for row in wording.table])
        blocks.append(textwrap.indent(table, "  "))
    if outlook.notes:
        blocks.append("\n".join(map(paragraph, outlook.notes)))
    return "\n\n".join(blocks)


def as_html(outlook: Outlook) -> str:
    wording = Wording.of(View(outlook))
    headline, *others = wording.outlook
    parts = [notebook.paragraph(headline, notebook.HEADLINE)]
    parts += [notebook.paragraph(" ".join(own)) for own in (others, wording.trust)]
    parts += [notebook.table(wording.table)] if wording.table else []
    return notebook.framed(parts, outlook.notes)


def _on_total(view: View) -> list[str]:
    periods, total, count = view.periods, view.forecast[view.whole, -1], view.panel.series
    subject = f"The forecast of {quote(view.target)}" if view.target else "The forecast"
    first, last = view.ahead[view.whole, [0, -1]]
    text = (
        f"{subject} for the next {periods.horizon} ({periods.span(first, last)}) is {said(total)}"
    )
    if view.is_panel:
        some = "all" if len(view.current) == count else f"{len(view.current):,} of the"
        text += f" in total over {some} {count:,} series"
    elif view.horizon > 1:
        text += " in total"
    averages = [f"{said(total / view.horizon)} per {periods.noun}"] if view.horizon > 1 else []
    if len(view.current) > 1:
        each = said(total / view.horizon / len(view.current))
        averages.append(f"{each} per series{f' and {periods.noun}' if averages else ''}")
    found = [f"{text}."]
    if averages:
        found.append(f"On average that is {', or '.join(averages)}.")
    if view.level is not None:
        ends = words.between(*view.ends(view.level)[view.whole, :, -1])
        found.append(f"The {view.level:g}% range{' of the total' if averages else ''} is {ends}.")
    return found


def _on_earlier(view: View) -> list[str]:
    earlier, period = view.earlier, words.earlier_period(view)
    if earlier is None:
        return ["The history has no period as long as that to compare it with."]
    now, then = earlier.forecast[view.whole], earlier.actual[view.whole]
    change = words.moved(now, then, view.has_percent[view.whole])
    change += " as" if change == "the same" else " than"
    if not earlier.lacking:
        return [f"The forecast is {change} in {period}, which had {said(then)}."]
    who = f"{earlier.lacking:,} of the series" if view.is_panel else "the history"
    return [
        f"Like for like, the forecast is {change} in {period}: "
        f"{' against '.join(words.told_apart(now, then))}.",
        f"Both figures leave out the {view.periods.noun}s for which {who} had no value then.",
    ]


def _standing(error: float, other: float, wape: float) -> str:
    is_exact = wape < _ROUNDING and other * wape <= _ROUNDING * error
    if is_exact or is_same(error, other):
        return "no better than"
    return "better than" if error < other else "worse than"


def _checks(view: View) -> list[Check]:
    periods, series, whole = (
        view.periods,
        slice(view.panel.series),
        slice(view.whole, view.whole + 1),
    )
    steps, noun = slice(view.horizon), periods.noun
    kinds = {f"one series, one {noun}" if view.is_panel else f"one {noun}": (series, steps)}
    if view.is_panel:
        kinds[f"the total, one {noun}"] = whole, steps
    if view.horizon > 1:
        kinds[f"the total, all {periods.horizon}"] = whole, slice(view.horizon, None)
    found, has_percent = [], view.has_percent[view.whole]
    for name, at in kinds.items():
        own = {key: float(value) for key, value in view.measures(*at).items()}
        if own.get("forecasts"):
            is_exact = own["wape"] < _ROUNDING
            miss = words.miss(own["mae"], own["wape"], has_percent)
            naive = words.miss(own["naive_mae"], own["naive_wape"], has_percent)
            held = np.nan if view.level is None else own[f"coverage_{view.level:g}"]
            standing = _standing(own["mae"], own["naive_mae"], own["wape"])
            found.append(
                Check(name, miss, naive, standing, 1.0 if is_exact and held >= 0 else held)
            )
    return found


def _current(view: View) -> Check | None:
    if view.scores is None:
        return None
    theirs, ours, size, count = view.scores.current[:, : view.panel.series, :-1].sum(axis=(1, 2))
    if not count:
        return None
    size, has_percent = size or np.nan, view.has_percent[view.whole]
    miss, other = (words.miss(own / count, own / size, has_percent) for own in (ours, theirs))
    return Check("your own forecast", miss, other, _standing(ours, theirs, ours / size), np.nan)


def _trust(view: View, checks: list[Check], current: Check | None) -> list[str]:
    if not checks:
        return _on_no_backtest(view)
    periods, (single, *sums) = view.periods, checks
    what = f"one series in one {periods.noun}" if view.is_panel else f"one {periods.noun}"
    found = [
        f"Tried on the past, forecasts for {what} missed by {single.miss} on average, which is "
        f"{single.compared} {periods.naive} ({single.naive})."
    ]
    if np.count_nonzero(view.panel.target == 0) > np.count_nonzero(view.panel.target > 0) > 0:
        found.append(
            "Most values are 0. The forecast is their mean, which single values always miss by "
            "much, so judge it by the totals."
        )
    if sums:
        widest = sums[-1]
        found.append(
            f"Those for {widest.name.replace(', one', ' in one').replace(', all', ' over')} missed "
            f"by {widest.miss}, which is {widest.compared} that rule ({widest.naive})."
        )
    if current:
        found.append(
            f"Where you had a forecast of your own, this one missed by {current.miss}, which is "
            f"{current.compared} yours ({current.naive})."
        )
    if view.level is not None:
        text = f"The {view.level:g}% ranges held the actual value {share(single.held)} of the time"
        found.append(text + (f", and {share(sums[-1].held)} for that total." if sums else "."))
        if min(single.held, checks[-1].held) < view.level / 100 - FAR_SHORT:
            found.append("That is too seldom, so allow for more than the range.")
    start = max(view.outlook.first_scored, view.outlook.plan.scored_season)
    if 1 < view.horizon > (tested := view.panel.periods - start) / FEW_HORIZONS:
        found.append(
            f"Only {periods.count(tested)} could be tested, so the figures for a total over "
            f"{periods.horizon} are rough."
        )
    return found


def _on_no_backtest(view: View) -> list[str]:
    if view.outlook.scores is None:
        return [
            "These forecasts come from an update, which has no backtest.",
            "To see how far to trust them, forecast from the whole history.",
        ]
    needed = view.periods.count(max(view.outlook.plan.scored_season + 1, YOUNGEST_SCORED))
    ranges = " and its range" if view.level is not None else ""
    return [
        "The history is too short to test the forecast on, so its error is not known.",
        f"A test needs more than {needed} of a series. Take the forecast{ranges} as a rough guide.",
    ]


def _table(view: View, checks: list[Check]) -> list[list[str]]:
    rows = [["forecast for", "average miss", "seasonal naive's"]] if checks else []
    rows += [[own.name, own.miss, own.naive] for own in checks]
    if view.level is None:
        return rows
    held = [f"{view.level:g}% range held", *(share(own.held) for own in checks)]
    return [[*row, cell] for row, cell in zip(rows, held, strict=False)]
