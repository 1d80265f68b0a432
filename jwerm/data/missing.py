"""Numbers that stand for a missing value: those that a user declares, and those that look so."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Reals
from jwerm.common.checks import parameter
from jwerm.data import spill
from jwerm.data.columns import Columns

NONE = "none"
"""Says that every value that is not declared is real."""
Codes = float | str | Sequence[float | str] | None
"""What a user may give as ``missing``."""


def _with_single_precision(values: list[float] | tuple[float, ...]) -> Reals:
    """List some numbers as they were typed, and as float32 has them if it holds their digits."""
    with np.errstate(over="ignore"):
        singles = [float(np.float32(v)) for v in values if float(str(np.float32(v))) == v]
    return np.unique(np.array([*values, *singles], float))


_NINES = [10**digits - 1 for digits in range(1, 16)]
_DECIMALS = [float(f"{whole}.{part}") for whole, part in product(_NINES[:7], _NINES[:6])]
_ALL_NINES = _NINES + _DECIMALS
_NEIGHBOURS = [nines - step for nines, step in product(_NINES[3:], (1, 2))]

UNMISTAKABLE = _with_single_precision(
    [-value for value in _ALL_NINES + _NEIGHBOURS]
    + [value for value in _ALL_NINES + _NEIGHBOURS if value > 999]
    + [-nines // 9 * digit for nines, digit in product(_NINES[2:], range(1, 9))]
    + [-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1]
)
"""Such as -9, -99.9, -888, 9999, 9998 and the ends of an integer type."""
EVERYDAY = _with_single_precision(
    [value for value in _ALL_NINES if 9 < value <= 999] + [*range(-1000, 0, 100), -10_000, -100_000]
)
"""Codes that are also common as prices and amounts, such as 9.99, 99, 999 and -200."""
CODES = np.union1d(UNMISTAKABLE, EVERYDAY)


class Missing(NamedTuple):
    """What a user has said of codes."""

    codes: tuple[float, ...] = ()
    rest_is_real: bool = False

    @classmethod
    def checked(cls, given: object) -> "Missing":
        if given is None:
            return NOTHING_DECLARED
        items = list(given) if isinstance(given, list | tuple | set | np.ndarray) else [given]
        numbers = [item for item in items if not (isinstance(item, str) and item.lower() == NONE)]
        remedy = f'a finite number that marks missing values, "{NONE}"'
        codes = parameter("missing", numbers, np.isfinite, remedy) if numbers else []
        return cls(tuple(np.unique(codes).tolist()), len(numbers) < len(items))

    @property
    def argument(self) -> list[float | str] | None:
        """Say the same as a value of ``missing``."""
        return ([*self.codes, NONE] if self.rest_is_real else [*self.codes]) or None

    @property
    def spellings(self) -> Reals:
        return _with_single_precision(self.codes)

    def blanked(self, values: np.ndarray) -> Reals:
        """Put NaN in place of the codes."""
        if not self.codes:
            return values
        return np.where(np.isin(values, self.spellings), np.nan, values.astype(np.float64))

    def blanked_columns(self, columns: Columns) -> Columns:
        """Do the same to a table. Only the columns that hold a code are copied."""
        if not self.codes:
            return columns
        is_code = partial(np.isin, test_elements=self.spellings)
        each = (columns.column(j) for j in range(columns.width))
        values = (
            own if spill.first(is_code, own) is None else spill.mapped(self.blanked, own)
            for own in each
        )
        return replace(columns, values=tuple(values))


NOTHING_DECLARED = Missing()


def looks_like_code(values: Reals) -> Flags:
    """Tell which values are among the `CODES`."""
    return CODES.take(CODES.searchsorted(values), mode="clip") == values


def spelt(code: float) -> str:
    """Write a code as it was typed, even if it has passed through single precision."""
    is_single = abs(code) < 1e7 and float(np.float32(code)) == code
    return np.format_float_positional(np.float32(code) if is_single else code, trim="-")
