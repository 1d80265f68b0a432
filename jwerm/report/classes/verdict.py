"""The verdict of a backtest of classes."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jwerm.common.text import aligned, counted, number, printable
from jwerm.data.rows import Schema
from jwerm.evaluation.classes import ClassTrail
from jwerm.evaluation.gain import Gain
from jwerm.evaluation.schemes import Records
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline

TITLES = {
    "forecast": "This forecast",
    "full history": "Full history",
    "last class": "The last class",
    "frequencies": "The commonest class",
}


class ClassFindings(NamedTuple):
    """What the verdict, the plots and the report are made from.

    Attributes:
        losses, accuracies: Those of the forecast and of each baseline.
        giveaways: How many of the notes, the first ones, name features that give the target away.
    """

    rows: int
    scored: int
    classes: int
    new: int
    set_aside: int
    losses: Mapping[str, float]
    accuracies: Mapping[str, float]
    gain: Gain
    leading: str
    notes: Sequence[str]
    giveaways: int
    schema: Schema
    recipe: Recipe
    timeline: Timeline
    by_series: Records | None
    trail: ClassTrail


def verdict(found: ClassFindings) -> str:
    title = f"Backtest of {counted(found.rows, 'row')}; classes: {found.classes:,}"
    remarks = "\n".join(map(_filled, [leading(found), *notes(found)]))
    return "\n\n".join([title, _filled(" ".join(headline(found))), aligned(table(found)), remarks])


def headline(found: ClassFindings) -> list[str]:
    own, last = found.accuracies["forecast"], found.accuracies["last class"]
    right = (
        f"The forecast named the right class in {own:.1%} of {counted(found.scored, 'scored row')}"
        f", against {last:.1%} for repeating the last class."
    )
    doubt = ["So its most likely class is no better than that."] if own <= last else []
    return [right, *doubt, _on(found.gain)]


def table(found: ClassFindings) -> list[list[str]]:
    rows = [
        [title, number(found.losses[name]), f"{found.accuracies[name]:.1%}"]
        for name, title in TITLES.items()
    ]
    return [["", "log loss", "accuracy"], *rows]


def leading(found: ClassFindings) -> str:
    return f"Of the schemes, {found.leading} now has the largest share."


def notes(found: ClassFindings) -> list[str]:
    said = list(found.notes)
    if found.new:
        said.append(
            f"In {counted(found.new, 'scored row')} the class had not been seen before. Those "
            "count as wrong, and are left out of the log loss."
        )
    if found.set_aside:
        said.append(
            f"Not learnt from, for a value far outside the past: {counted(found.set_aside, 'row')}."
        )
    return said


def _on(gain: Gain) -> str:
    side = "less" if gain.estimate >= 0 else "more"
    text = f"It had {abs(gain.estimate):.1%} {side} log loss than the same model on full history"
    return f"{text} (95% interval of the gain: {gain.low:.1%} to {gain.high:.1%})."


def _filled(text: str) -> str:
    return textwrap.fill(printable(text), 88, break_long_words=False)
