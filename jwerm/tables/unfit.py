"""Columns that can be read, but that nobody would want as features without asking."""

import re
from collections.abc import Collection

import numpy as np

from jwerm.tables.steps import neighbours
from jwerm.tables.table import Categories, Table

# Each level is a feature, and a fit costs the cube of their number.
LEVELS_UNASKED = 30
_IDENTIFIERS = {"id", "uid", "uuid", "guid"}
# These may also name a measurement, so they count only if no value comes twice.
_SERIALS = {"no", "nr", "num", "number", "key", "index", "code", "row", "serial", "#", "ref"}
_SERIALS |= {"reference", "record", "invoice", "order", "ticket", "account", "transaction"}
_FEWEST = 10


def unfit_columns(table: Table, spare: Collection[str] = (), apart: bool = False) -> dict[str, str]:
    """Counters, identifiers, idle categories and columns that are mostly gaps, with the reasons.

    Args:
        spare: Columns that are not to be judged.
        apart: Whether each series of a panel gets its own model.
    """
    series = table.series_codes
    in_time, recorded = neighbours(series), table.order.argsort()
    in_file = recorded[:-1], recorded[1:]
    numbers = {name: values for name, values in table.features.items() if name not in spare}
    reasons = {name: _as_label(name, v, (in_time, in_file)) for name, v in numbers.items()}
    for name in table.categories.keys() - set(spare):
        reasons[name] = _as_idle(table.categories[name], in_time if apart else None)
    found = {name: reason for name, reason in reasons.items() if reason}
    return found | _mostly_gaps({n: v for n, v in numbers.items() if n not in found}, table.target)


def _as_label(name: str, values: np.ndarray, orders: tuple) -> str | None:
    if (values[:1000] % 1 > 0).any():
        return None
    whole = values[np.isfinite(values)]
    if len(whole) < _FEWEST or (whole % 1).any() or np.ptp(whole) <= 1:
        return None
    dense = np.ptp(whole) + 1 == len(whole)
    words = re.findall(r"[^\W_]+|#", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
    serial = not _SERIALS.isdisjoint(words[-1:])
    distinct = (dense or serial) and len(np.unique(whole)) == len(whole)
    if (dense and distinct) or any(_counts(values[b] - values[a]) for a, b in orders):
        return "counts the rows"
    if distinct or not _IDENTIFIERS.isdisjoint(words[:1] + words[-1:]):
        return "looks like an identifier"
    return None


def _counts(steps: np.ndarray) -> bool:
    """Whether a column moves one way only, and often by its least step: rows may be missing."""
    steps = steps[np.isfinite(steps)]
    if len(steps) < _FEWEST - 1 or steps.min() <= 0 <= steps.max():
        return False
    return bool((np.abs(steps) == np.abs(steps).min()).mean() >= 0.25)


def _as_idle(column: Categories, pairs: tuple[np.ndarray, np.ndarray] | None) -> str | None:
    levels, codes = len(column.levels), column.codes
    if (codes == codes[0]).all():
        return "never changes"
    if pairs is not None and (codes[pairs[0]] == codes[pairs[1]]).all():
        return "never changes within a series"
    if levels > np.count_nonzero(codes >= 0) / 2 > _FEWEST:
        return "looks like an identifier or free text"
    if levels > min(LEVELS_UNASKED, max(len(codes) // _FEWEST, 2)):
        return f"has {levels:,} categories, too many to use unasked"
    return None


def _mostly_gaps(columns: dict[str, np.ndarray], target: np.ndarray) -> dict[str, str]:
    """A gap costs its whole row, so the emptiest columns go until half of the rows are left."""
    known = np.isfinite(target)
    gaps = {name: ~np.isfinite(values) & known for name, values in columns.items()}
    lost, found = np.zeros(len(target), bool), {}
    for name in sorted(gaps, key=lambda name: np.count_nonzero(gaps[name])):
        if np.count_nonzero(more := lost | gaps[name]) > np.count_nonzero(known) / 2:
            share = np.count_nonzero(gaps[name]) / np.count_nonzero(known)
            found[name] = f"is missing in {share:.0%} of the rows that have a target"
        else:
            lost = more
    return found
