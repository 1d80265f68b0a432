"""Notice a number such as -999 that stands for a missing value and was not declared."""

import re
from collections.abc import Mapping

import numpy as np

from jwerm.errors import InputError
from jwerm.tables.missing import NONE
from jwerm.tables.sheet import Sheet, listing

_REPEATS = 5
_DISTINCT = 20
# The chance that a real tail, capped at the value, leaves so wide a gap below the cap.
_CHANCE = 1e-5
_MOST_CODES = 3  # Such as -999, -888 and -777 for three reasons.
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
    values, rows = columns[name], columns[name] == code
    rest = values[np.isfinite(values) & ~np.isin(values, found[name])]
    every = ",".join(dict.fromkeys(_spell(code) for codes in found.values() for code in codes))
    others = f" Such values also recur in {listing(list(found)[1:])}." if len(found) > 1 else ""
    raise InputError(
        f"{sheet.cell(name, rows.argmax())}, as {rows.sum():,} of its cells do, far from the "
        f"others ({rest.min():g} to {rest.max():g}).{others} Give --missing {every} if that marks "
        f"missing values, or --missing {NONE} if it is real."
    )


def _codes(values: np.ndarray) -> list[float]:
    finite = values if np.isfinite(values).all() else values[np.isfinite(values)]
    if finite.size < _REPEATS + _DISTINCT:
        return []
    # A code lies outwards: a negative least value, or a positive greatest one.
    ends = {-1: finite.min(), 1: finite.max()}
    signs = [sign for sign, end in ends.items() if sign * end > 0 and _is_code(end)]
    return [code for sign in signs for code in _top_codes(sign * finite, sign)]


def _top_codes(values: np.ndarray, sign: int) -> list[float]:
    distinct, counts = (array[::-1] for array in np.unique(values, return_counts=True))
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
