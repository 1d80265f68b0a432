"""Losses, shares and intervals in words."""

import numpy as np

from jwerm.common.text import number
from jwerm.evaluation.gain import Gain
from jwerm.losses import Loss


def heading(score: Loss) -> str:
    return f"mean {score} ({score.detail})" if score.detail else f"mean {score}"


def error_heading(score: Loss) -> str:
    """Head a column of `error` cells."""
    return "typical miss (RMSE)" if score.is_squared else heading(score)


def error(loss: float, score: Loss) -> str:
    """Write a mean loss. A squared one is given by its root, which is in the target's units."""
    return amount(np.sqrt(loss) if score.is_squared else loss)


def amount(value: float) -> str:
    """Write a number as it is said, such as 0.6572, 101,094 or 640.3 million."""
    rounded = float(f"{value:.4g}")
    for size, word in (1e12, "trillion"), (1e9, "billion"), (1e6, "million"):
        if size <= abs(rounded) < 1000 * size:
            return f"{rounded / size:.4g} {word}"
    return number(value)


def percent(share: float) -> str:
    if 0.999 < share < 1:
        return "over 99.9%"
    digits = 0 if 0.1 <= abs(share) < 0.99 or share <= -0.1 else 1
    return f"{100 * share:,.{digits}f}%"


def limits(low: float, high: float) -> str:
    """Word the interval of a gain. No gain can pass 100%, so an end there is left unsaid."""
    if low > 0.999:
        return "over 99.9%"
    return f"at least {percent(low)}" if high >= 1 else f"{percent(low)} to {percent(high)}"


def ranged(gain: Gain) -> str:
    """Word what follows "the gain", such as "is 4.0% to 12%"."""
    if gain.low == -np.inf:
        return "rests on too little evidence to be sure of" if gain.high > 0 else "is a loss"
    return f"is {limits(gain.low, gain.high)}"


def sureness(gain: Gain) -> str:
    """Word a sentence on how sure the comparison in the sentence before it is."""
    if gain.is_supported:
        return f"Allowing for chance, that gain {ranged(gain)}."
    if gain.high < 0:
        return "That shortfall is more than chance."
    if gain.low == -np.inf:
        return f"That figure {ranged(gain)}."
    return "A difference of that size could be chance."


def is_same(loss: float, other: float) -> bool:
    """Whether two losses are too close for a percentage to show their difference."""
    return abs(loss - other) <= 0.0005 * other


def compared(loss: float, other: float, name: str, score: Loss) -> str:
    """Word a loss against that of a named rival, such as "12% less squared error than that"."""
    if is_same(loss, other):
        return f"the same {score} as {name}"
    if other == 0:
        return f"more {score} than {name}"
    if loss > 3 * other:
        return f"{number(loss / other)} times as much {score} as {name}"
    size = "over 99.9%" if loss < 0.001 * other else percent(abs(loss / other - 1))
    return f"{size} {'less' if loss < other else 'more'} {score} than {name}"


def relative(loss: float, other: float) -> str:
    """Word a loss against another for a cell of a table, such as "12% less"."""
    if is_same(loss, other):
        return "the same"
    if other == 0 or loss > 1000 * other:
        return "far more"
    if loss > 3 * other:
        return f"{number(loss / other)} times"
    size = ">99.9%" if loss < 0.001 * other else percent(abs(loss / other - 1))
    return f"{size} {'less' if loss < other else 'more'}"
