"""Features from the clock and the calendar. Each depends on its own row's date alone."""

import numpy as np

from jwerm import spill
from jwerm.arrays import Reals

TERMS = ("hour", "weekday", "weekend", "month", "season")
# The first day and month have no flag: the others are measured from them.
_DAYS = ("Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAY = np.timedelta64(1, "D")


def calendar_columns(term: str, local: np.ndarray) -> dict[str, np.ndarray]:
    """The features of one of ``TERMS``, from wall-clock dates."""
    if term in ("hour", "season"):
        start = local.astype("M8[D]" if term == "hour" else "M8[Y]")
        end = start + np.timedelta64(1, "D" if term == "hour" else "Y")
        start, end = start.astype("M8[us]"), end.astype("M8[us]")
        phase = (local.astype("M8[us]") - start) / (end - start)
        return _waves(term, phase, 4 if term == "hour" else 2)
    if term == "month":
        month = local.astype("M8[M]").view(np.int64) % 12
        return {f"month={name}": month == k for k, name in enumerate(_MONTHS, 1)}
    day = (local.astype("M8[D]").view(np.int64) + 3) % 7  # 1970 began on a Thursday.
    if term == "weekend":
        return {"weekend": day >= 5}
    return {f"weekday={name}": day == k for k, name in enumerate(_DAYS, 1)}


def suitable_terms(local: np.ndarray) -> list[str]:
    """The cycles that the dates are close enough to trace, and run long enough to repeat."""
    distinct = spill.distinct(local)
    if len(distinct) < 2:
        return []
    steps, span = np.empty(len(distinct) - 1), (distinct[-1] - distinct[0]) / _DAY
    for before, after in spill.neighbours(None, len(distinct)):
        steps[before] = (distinct[after] - distinct[before]) / _DAY
    step = np.median(steps, overwrite_input=True)
    cycles = {"hour": 1, "weekday": 7, "season": 365}
    return [term for term, days in cycles.items() if step <= days / 2 <= span / 4]


def _waves(term: str, phase: Reals, harmonics: int) -> dict[str, np.ndarray]:
    # Or the sine of a half turn would be a feature of size 1e-16.
    return {
        f"{term} {wave.__name__} {k}": wave(2 * np.pi * k * phase).round(14)
        for k in range(1, harmonics + 1)
        for wave in (np.sin, np.cos)
    }
