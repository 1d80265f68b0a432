"""A backtest's findings in plain words."""

import textwrap
from dataclasses import dataclass

import numpy as np

from jwerm.backtesting.schemes import Schemes, aligned, number

LEAST_GAIN = 0.01
"""A smaller gain is not put down to forgetting."""


@dataclass(frozen=True)
class Findings:
    rows: int
    scored: int
    features: int
    timeline: str
    engine: str
    forecast_loss: float
    baseline_loss: float
    last_value_loss: float
    unforgetting_loss: float  # The lowest among the schemes that forget nothing.
    half_life: float
    last_value_share: float
    incomplete: int
    set_aside: int
    schemes: Schemes

    @property
    def forgetting_helps(self) -> bool:
        return bool(self.forecast_loss < (1 - LEAST_GAIN) * self.unforgetting_loss)


def verdict(found: Findings) -> str:
    paragraphs = [" ".join(_advice(found)), *_cautions(found)]
    opening, *cautions = (textwrap.fill(text, 88, break_on_hyphens=False) for text in paragraphs)
    scope = (
        f"Scored on {found.scored:,} of {_counted(found.rows, 'row')} {found.timeline}: "
        f"{_counted(found.features, 'feature')}, {_counted(len(found.schemes), 'scheme')}, "
        f"{found.engine} engine."
    )
    return "\n".join([opening, "", _table(found), "", scope, *cautions])


def _advice(found: Findings) -> list[str]:
    if not found.forgetting_helps:
        sentences = ["Forgetting does not help here: remember everything."]
    elif found.half_life >= found.rows:
        sentences = ["Forgetting has helped at times, but at present the mix remembers everything."]
    else:
        rows = f"{found.half_life:,.0f}" if found.half_life >= 10 else f"{found.half_life:.2g}"
        worth = min(1 / np.tanh(np.log(2) / 2 / max(found.half_life, 1e-3)), found.rows)
        sentences = [
            f"Forgetting helps: use a half-life of about {rows} row{'s' * (rows != '1')}, "
            f"which remembers as much as a window of {worth:,.0f}."
        ]
    full = _compared(found.forecast_loss, found.baseline_loss, "full history", " squared error")
    last = _compared(found.forecast_loss, found.last_value_loss, "repeating the last value", "")
    sentences.append(f"The forecast, chosen online with no look-ahead, had {full} and {last}.")
    if not found.forgetting_helps and found.forecast_loss < (1 - LEAST_GAIN) * found.baseline_loss:
        sentences.append("Full history with a penalty on the slopes did about as well.")
    if found.last_value_share >= 0.005:
        sentences.append(
            f"The last value makes up {found.last_value_share:.0%} of the latest forecast."
        )
    return sentences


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
    best = found.schemes[found.schemes.loss.argmin()]
    losses = {
        "forecast, mixed online": found.forecast_loss,
        "full history": found.baseline_loss,
        "last value": found.last_value_loss,
        f"best in hindsight: {best.label}": best.loss,
    }
    rows = ([name, number(loss)] for name, loss in losses.items())
    return textwrap.indent(aligned([["", "mean squared error"], *rows]), "  ")


def _cautions(found: Findings) -> list[str]:
    schemes, cautions = found.schemes, []
    if found.incomplete:
        rows = _counted(found.incomplete, "row")
        cautions.append(f"Not learnt from or scored: {rows} with a missing value.")
    if found.set_aside:
        cautions.append(
            f"Scored but not learnt from: {_counted(found.set_aside, 'row')} with a value far "
            "outside its column's past. Such rows can dominate the errors above."
        )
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
