"""Tell whether several columns of dates put the rows in the same order."""

from collections.abc import Sequence

import numpy as np

from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.io.sheet import RawSheet
from jwerm.io.timing.time_columns import WHOLE
from jwerm.io.timing.times import TimeHints, read_times

_HOUR = np.timedelta64(1, "h")
# Fewer times than this could be in the same order by chance.
_FEWEST_TIMES = 3


def give_one_order(
    sheet: RawSheet, names: Sequence[str], codes: np.ndarray, hints: TimeHints
) -> bool:
    """Tell whether the first column can stand for the others as the time.

    All must hold dates, in the same order and with the same ties. The one exception is local time
    beside UTC, which repeats an hour when clocks go back.
    """
    if hints.timezone is not None:  # It could describe any one of the columns.
        return False
    try:
        spill.require_room(sheet.columns[names[0]], 64, "Comparing times", "name one with --time")
        first, *others = columns = [read_times(sheet, {n: WHOLE}, codes, hints)[0] for n in names]
    except InputError:
        return False
    if any(times.kind != "dates" for times in columns):
        return False
    order = first.values.argsort(kind="stable")
    ordered = first.values[order]
    if np.count_nonzero(np.diff(ordered)) + 1 < _FEWEST_TIMES:
        return False
    return all(_follows(ordered, other.values[order]) for other in others)


def _follows(ordered: np.ndarray, other: np.ndarray) -> bool:
    steps, other_steps = np.diff(ordered), np.diff(other)
    agree = np.sign(steps) == np.sign(other_steps)
    if np.ptp(other - ordered) == _HOUR:
        agree |= steps.astype(bool) & (steps - other_steps == _HOUR)
    return bool(agree.all())
