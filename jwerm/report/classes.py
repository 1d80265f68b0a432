"""The verdict of a backtest of classes."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jwerm.common.text import aligned, counted, number, printable
from jwerm.evaluation.gain import Gain

_TITLES = {
    "forecast": "This forecast",
    "full history": "Full history",
    "last class": "The last class",
    "frequencies": "The commonest class",
}


class ClassFindings(NamedTuple):
    """``losses`` and ``accuracies`` have the forecast and each baseline."""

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


def verdict(found: ClassFindings) -> str:
    own, last = found.accuracies["forecast"], found.accuracies["last class"]
    head = (
        f"The forecast named the right class in {own:.1%} of {counted(found.scored, 'scored row')}"
    )
    head += f", against {last:.1%} for repeating the last class. "
    if own <= last:
        head += "So its most likely class is no better than that. "
    table = [
        [title, number(found.losses[name]), f"{found.accuracies[name]:.1%}"]
        for name, title in _TITLES.items()
    ]
    notes = [f"Of the schemes, {found.leading} now has the largest share.", *found.notes]
    if found.new:
        notes.append(
            f"In {counted(found.new, 'scored row')} the class had not been seen before. Those "
            "count as wrong, and are left out of the log loss."
        )
    if found.set_aside:
        notes.append(
            f"Not learnt from, for a value far outside the past: {counted(found.set_aside, 'row')}."
        )
    title = f"Backtest of {counted(found.rows, 'row')}; classes: {found.classes:,}"
    figures = aligned([["", "log loss", "accuracy"], *table])
    return "\n\n".join(
        [title, _filled(head + _on(found.gain)), figures, "\n".join(map(_filled, notes))]
    )


def _on(gain: Gain) -> str:
    side = "less" if gain.estimate >= 0 else "more"
    text = f"It had {abs(gain.estimate):.1%} {side} log loss than the same model on full history"
    return f"{text} (95% interval of the gain: {gain.low:.1%} to {gain.high:.1%})."


def _filled(text: str) -> str:
    return textwrap.fill(printable(text), 88, break_long_words=False)
