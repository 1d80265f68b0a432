"""Notice a number such as -999 that stands for a missing value and was not declared."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from jwerm import spill
from jwerm.errors import InputError
from jwerm.tables.missing import NONE
from jwerm.tables.sheet import Sheet
from jwerm.tables.wording import listing

_REPEATS = 5
_DISTINCT = 20
# The chance that a real tail, capped at the value, leaves so wide a gap below the cap.
_CHANCE = 1e-5
_MOST_CODES = 3  # Such as -999, -888 and -777 for three reasons.
_ENOUGH = 100  # No more of the outermost values count.
_CODE = re.compile(
    r"-?9+\.9+|-9+|99+"  # All nines.
    r"|-[1-9]0+"  # A round negative.
    r"|-?999+[78]|-([1-8])\1\1+"  # The codes that come beside the nines.
    r"|-3276[78]|32767|65535|-214748364[78]|2147483647"  # The ends of an integer type.
)


def refuse_codes(sheet: Sheet, columns: Mapping[str, np.ndarray]) -> None:
    """Refuse columns whose extreme value recurs, looks like a code and lies apart from the rest."""
    found = {name: codes for name, values in columns.items() if (codes := _codes(values))}
    if not found:
        return
    name, (code, *_) = next(iter(found.items()))
    values, is_code = columns[name], partial(np.equal, code)
    low, high = _ends(spill.each(lambda own: own[~np.isin(own, found[name])], values))
    row, cells = spill.first(is_code, values), spill.count(is_code, values)
    every = ",".join(dict.fromkeys(_spell(code) for codes in found.values() for code in codes))
    others = f" Such values also recur in {listing(list(found)[1:])}." if len(found) > 1 else ""
    raise InputError(
        f"{sheet.cell(name, row or 0)}, as {cells:,} of its cells do, far from the others "
        f"({low:g} to {high:g}).{others} Give --missing {every} if that marks missing values, or "
        f"--missing {NONE} if it is real."
    )


def _codes(values: np.ndarray) -> list[float]:
    # A code lies outwards: a negative least value, or a positive greatest one.
    ends = zip((-1, 1), _ends(spill.each(np.asarray, values)), strict=True)
    signs = [sign for sign, end in ends if sign * end > 0 and _is_code(end)]
    return [code for sign in signs for code in _top_codes(*_top(values, sign), sign)]


def _ends(parts: Iterable[np.ndarray]) -> tuple[float, float]:
    """Return the least and the greatest finite value."""
    low, high = np.inf, -np.inf
    for part in filter(len, parts):
        if np.isinf(ends := [np.fmin.reduce(part), np.fmax.reduce(part)]).any():
            ends = (
                np.fmin.reduce(part := np.where(np.isinf(part), np.nan, part)),
                np.fmax.reduce(part),
            )
        low, high = np.fmin(low, ends[0]), np.fmax(high, ends[1])
    return low, high


def _top(values: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the outermost distinct values times the sign, falling, and their counts."""
    top, counts = np.empty(0), np.empty(0)
    for part in spill.each(lambda own: sign * own[np.isfinite(own)], values):
        part = part[part >= top[0]] if len(top) == _ENOUGH else part
        top, which = np.unique_inverse(np.append(top, part))
        top, counts = top[-_ENOUGH:], np.bincount(which, np.append(counts, 0 * part + 1))[-_ENOUGH:]
    return top[::-1], counts[::-1]


def _top_codes(distinct: np.ndarray, counts: np.ndarray, sign: int) -> list[float]:
    found = []
    for taken in range(1, min(_MOST_CODES, distinct.size - _DISTINCT) + 1):
        code, repeats = distinct[taken - 1], counts[:taken].sum()
        if code <= 0 or not _is_code(sign * code):
            break
        if repeats >= _REPEATS and _lies_apart(code, repeats, distinct[taken:]):
            found = (sign * distinct[:taken]).tolist()
    return found


def _lies_apart(code: float, repeats: int, rest: np.ndarray) -> bool:
    """Test the gap below ``code`` against the top of ``rest``, whose distinct values fall.

    If the repeats were a real tail that had been capped, the tail would also fill the gap. The
    heaviest usual tail is a power law, whose logarithm is exponential. The next ``k`` values
    give its rate, and the gap in units of the spacing that this predicts then exceeds ``z`` with
    chance ``(1 + z / k) ** -k``.
    """
    k = min(20, rest.size // 4)
    points = np.array([code, rest[0], rest[k]])
    if code < 1.5 * rest[0]:  # A top price of 999 above one of 899.
        return False
    top, edge, inner = np.log(points) if rest[k] > 0 else points
    return bool(
        repeats * np.log1p(k / repeats) * (top - edge)
        > k * (_CHANCE ** (-1 / k) - 1) * (edge - inner)
    )


def _is_code(value: float) -> bool:
    return abs(value) >= 9 and bool(_CODE.fullmatch(_spell(value)))


def _spell(value: float) -> str:
    """Write a number as it was typed, even if it has passed through single precision."""
    single = abs(value) < 1e7 and float(np.float32(value)) == value
    return np.format_float_positional(np.float32(value) if single else value, trim="-")
