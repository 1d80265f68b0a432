"""A forecast's amounts, ranges and errors as they are said."""

import numpy as np

from jwerm.report.forecast.view import View
from jwerm.report.phrases import amount, percent

NOTHING = "\N{EN DASH}"


def said(value: float) -> str:
    """Write three digits, as in 612 million or 14,300, for a forecast is good for no more."""
    return NOTHING if np.isnan(value) else amount(float(f"{value:.3g}") + 0)


def told_apart(*values: float) -> list[str]:
    """Write numbers with three digits, or with more if different ones would read alike."""
    short = list(map(said, values))
    if len(set(short)) == len(set(values)) or np.isnan(values).any():
        return short
    return list(map(amount, values))


def between(low: float, high: float) -> str:
    """Write a range, as in "590 to 640 million"."""
    if np.isnan(low + high):
        return NOTHING
    lower, upper = told_apart(low, high)
    if " " in lower and lower.split()[-1] == upper.split()[-1]:
        lower = lower.split()[0]
    return f"{lower} to {upper}"


def share(value: float) -> str:
    return (
        NOTHING if np.isnan(value) else "0%" if value == 0 else percent(value).replace(".0%", "%")
    )


def miss(mae: float, wape: float, has_percent: bool) -> str:
    """Write the average miss, in percent where that means something."""
    return share(wape) if has_percent and not np.isnan(wape) else said(mae)


def moved(now: float, then: float, has_percent: bool) -> str:
    """Word an amount against an earlier one, as in "2.1% more" or "the same"."""
    if np.isnan(now + then):
        return NOTHING
    if abs(now - then) <= 0.0005 * abs(then):
        return "the same"
    way = "more" if now > then else "less"
    is_relative = has_percent and then > 0 and 0 <= now < 10 * then
    return f"{share(abs(now / then - 1)) if is_relative else said(abs(now - then))} {way}"


def earlier_period(view: View) -> str:
    if view.earlier is None or not view.earlier.is_last_year:
        return f"the latest {view.periods.horizon}"
    return f"the same {view.periods.horizon} last year"
