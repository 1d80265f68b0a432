"""A backtest's findings in plain words."""

import textwrap
from dataclasses import dataclass

import numpy as np

from jwerm.arrays import Reals
from jwerm.backtesting.schemes import Schemes, aligned, number
from jwerm.backtesting.scores import Record

LEAST_GAIN = 0.01
"""A smaller gain is not put down to forgetting."""


@dataclass(frozen=True)
class Findings:
    rows: int
    features: int
    timeline: str
    engine: str
    record: Record
    baseline: int  # Full history's place among the losses.
    schemes: Schemes
    half_lives: Reals  # Each scheme's, or its equivalent.
    half_life: float  # The mix's.
    last_value_share: float

    @property
    def to_beat(self) -> float:
        """The loss below which a gain is put down to forgetting, and not to a penalty."""
        grid, added = np.split(self.record.ordinary.schemes, [len(self.schemes)])
        return (1 - LEAST_GAIN) * np.append(grid[self.half_lives == np.inf], added).min()

    @property
    def forgetting_helps(self) -> bool:
        return bool(self.record.ordinary.forecast < self.to_beat)


def verdict(found: Findings) -> str:
    paragraphs = [" ".join(_advice(found)), *_cautions(found)]
    opening, *cautions = (textwrap.fill(text, 88, break_on_hyphens=False) for text in paragraphs)
    scope = (
        f"Scored on {found.record.losses.rows:,} of {_counted(found.rows, 'row')} "
        f"{found.timeline}: {_counted(found.features, 'feature')}, "
        f"{_counted(len(found.schemes), 'scheme')}, {found.engine} engine."
    )
    return "\n".join([opening, "", _table(found), "", scope, *cautions])


def _advice(found: Findings) -> list[str]:
    losses = found.record.ordinary
    full_history = losses.schemes[found.baseline]
    full = _compared(losses.forecast, full_history, "full history", " squared error")
    last = _compared(losses.forecast, losses.last_value, "repeating the last value", "")
    where = " on ordinary rows" * (losses.rows < found.record.losses.rows)
    sentences = [
        _memory(found),
        f"The forecast, chosen online with no look-ahead, had {full} and {last}{where}.",
    ]
    if found.last_value_share >= 0.005:
        sentences.append(f"The last value is {found.last_value_share:.0%} of the latest forecast.")
    if found.forgetting_helps:
        sentences.append(_single_fit(found))
    elif losses.forecast < (1 - LEAST_GAIN) * full_history:
        sentences.append("That gain came from the choice of penalty, not from forgetting.")
    return sentences


def _memory(found: Findings) -> str:
    if not found.forgetting_helps:
        return "Forgetting does not help here: remember everything."
    if found.half_life >= found.rows:
        return "Forgetting has helped at times, but at present the mix remembers everything."
    rows = f"{found.half_life:,.0f}" if found.half_life >= 10 else f"{found.half_life:.2g}"
    worth = min(1 / np.tanh(np.log(2) / 2 / max(found.half_life, 1e-3)), found.rows)
    return (
        f"Forgetting helps: the mix has a half-life of about {rows} row{'s' * (rows != '1')}, "
        f"and so remembers as much as a window of {worth:,.0f}."
    )


def _single_fit(found: Findings) -> str:
    """The mix's half-life may work only with a penalty or beside others, so name a whole scheme."""
    losses = found.record.ordinary.schemes[: len(found.schemes)]
    if not losses.min() < found.to_beat:
        return "The gain needs the mix: no single scheme beat full history by 1%."
    return f"For a single fit, the best in hindsight was {found.schemes.label[losses.argmin()]}."


def _compared(loss: float, other: float, name: str, what: str) -> str:
    if abs(loss - other) <= 0.0005 * other:
        return f"the same{what} as {name}"
    if other == 0:
        return f"more{what} than {name}"
    if loss > 3 * other:
        return f"{number(loss / other)} times as much{what} as {name}"
    change = 100 * abs(loss / other - 1)
    amount = f"{change:.0f}%" if 10 <= change < 99 else f"{change:.1f}%"
    if loss < 0.001 * other:
        amount = "over 99.9%"
    return f"{amount} {'less' if loss < other else 'more'}{what} than {name}"


def _table(found: Findings) -> str:
    losses, ordinary = found.record.losses, found.record.ordinary
    best = ordinary.schemes[: len(found.schemes)].argmin()
    columns = [["", "forecast, mixed online", "full history", "last value", "best in hindsight"]]
    for title, of in [("mean squared error", losses), ("on ordinary rows", ordinary)]:
        values = of.forecast, of.schemes[found.baseline], of.last_value, of.schemes[best]
        columns.append([title, *map(number, values)])
    shown = columns if ordinary.rows < losses.rows else columns[:2]
    return textwrap.indent(aligned(map(list, zip(*shown, strict=True))), "  ")


def _cautions(found: Findings) -> list[str]:
    schemes, record, cautions = found.schemes, found.record, []
    for rows, caution in (
        (record.incomplete, "Not learnt from or scored: {} with a missing value."),
        (
            record.set_aside,
            "Not ordinary, so not learnt from: {} with a value far outside the past.",
        ),
        (record.clipped, "Predicted from a clipped feature: {}."),
    ):
        if len(rows):
            cautions.append(caution.format(_counted(len(rows), "row")))
    if unfitted := int(np.count_nonzero(schemes.no_fit)):
        cautions.append(
            f"{_counted(unfitted, 'scheme')} had no fit at some rows, where full history's "
            "forecast was scored instead; see schemes.no_fit."
        )
    if schemes.weight_lost.any():
        cautions.append(
            f"max_rows cut off up to {100 * schemes.weight_lost.max():.3g}% of a scheme's weight; "
            "see schemes.weight_lost."
        )
    return cautions


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
