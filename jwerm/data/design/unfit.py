"""Columns that can be read, but that nobody would want as features without asking."""

import re
from collections.abc import Collection
from functools import reduce

import numpy as np

from jwerm.data import spill
from jwerm.data.design.categories import Categories
from jwerm.data.design.frame import SourceColumns

# Each level is a feature, and a fit costs the cube of their number.
LEVELS_UNASKED = 30
_IDENTIFIERS = {"id", "uid", "uuid", "guid"}
# These may also name a measurement, so they count only if no value comes twice.
_SERIALS = {"no", "nr", "num", "number", "key", "index", "code", "row", "serial", "#", "ref"}
_SERIALS |= {"reference", "record", "invoice", "order", "ticket", "account", "transaction"}
_FEWEST = 10
NEVER_CHANGES = "never changes"


def unfit_columns(
    frame: SourceColumns, spare: Collection[str] = (), apart: bool = False
) -> dict[str, str]:
    """Name the counters, identifiers, idle categories and columns of gaps, with the reasons.

    Args:
        spare: Columns that are not to be judged.
        apart: Whether each series of a panel gets its own model.
    """
    numbers = {name: values for name, values in frame.numbers.items() if name not in spare}
    reasons = {name: _as_label(name, values, frame) for name, values in numbers.items()}
    for name in frame.categories.keys() - set(spare):
        reasons[name] = _as_idle(frame.categories[name], frame.series if apart else None)
    found = {name: reason for name, reason in reasons.items() if reason}
    return found | _mostly_gaps({n: v for n, v in numbers.items() if n not in found}, frame.target)


def most_levels(rows: int) -> int:
    """Say how many levels a category of so many rows may have, and still be used unasked."""
    return min(LEVELS_UNASKED, max(rows // _FEWEST, 2))


def _as_label(name: str, values: np.ndarray, frame: SourceColumns) -> str | None:
    if values.dtype.kind == "b" or (values[:1000] % 1 > 0).any():
        return None
    count, low, high = 0, np.inf, -np.inf
    for whole in spill.each(lambda own: own[np.isfinite(own)].astype(float), values):
        if (whole != np.floor(whole)).any():
            return None
        count, low, high = count + len(whole), whole.min(initial=low), whole.max(initial=high)
    if count < _FEWEST or high - low <= 1:
        return None
    dense = high - low + 1 == count
    words = re.findall(r"[^\W_]+|#", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
    serial = not _SERIALS.isdisjoint(words[-1:])
    distinct = (dense or serial) and spill.count(np.isfinite, spill.distinct(values)) == count
    if (dense and distinct) or _counts(values, frame.series) or _counts(values, None):
        return "counts the rows"
    if distinct or not _IDENTIFIERS.isdisjoint(words[:1] + words[-1:]):
        return "looks like an identifier"
    return None


def _counts(values: np.ndarray, series: np.ndarray | None) -> bool:
    """Tell whether a column moves one way only, and often by its least step."""
    count, low, high, least, often = 0, np.inf, -np.inf, np.inf, 0
    for before, after in spill.neighbours(series, len(values)):
        with np.errstate(invalid="ignore"):
            steps = np.subtract(values[after], values[before], dtype=float)
        steps = steps[np.isfinite(steps)]
        count, low, high = count + len(steps), steps.min(initial=low), steps.max(initial=high)
        if low <= 0 <= high:
            return False
        if (smallest := min(abs(low), abs(high))) != least:
            least, often = smallest, 0
        often += np.count_nonzero(np.abs(steps) == least)
    return bool(count >= _FEWEST - 1 and often >= 0.25 * count)


def _as_idle(column: Categories, series: np.ndarray | None) -> str | None:
    levels, codes = len(column.levels), column.codes
    if spill.first(lambda own: own != codes[0], codes) is None:
        return NEVER_CHANGES
    pairs = spill.neighbours(series, len(codes))
    if series is not None and all((codes[a] == codes[b]).all() for a, b in pairs):
        return "never changes within a series"
    if levels > spill.count(lambda own: own >= 0, codes) / 2 > _FEWEST:
        return "looks like an identifier or free text"
    if levels > most_levels(len(codes)):
        return f"has {levels:,} categories, too many to use unasked"
    return None


def _mostly_gaps(columns: dict[str, np.ndarray], target: np.ndarray) -> dict[str, str]:
    """Name the emptiest columns, until half of the rows are left with no gap."""

    def lost(*names: str) -> int:
        def lacks(known: np.ndarray, *own: np.ndarray) -> np.ndarray:
            return np.isfinite(known) & ~reduce(np.logical_and, map(np.isfinite, own))

        return spill.count(lacks, target, *(columns[name] for name in names))

    known, gaps = spill.count(np.isfinite, target), {name: lost(name) for name in columns}
    kept, found = [], {}
    for name in sorted(filter(gaps.get, gaps), key=gaps.__getitem__):
        if sum(gaps[n] for n in (*kept, name)) > known / 2 < lost(*kept, name):
            found[name] = f"is missing in {gaps[name] / known:.0%} of the rows that have a target"
        else:
            kept.append(name)
    return found
