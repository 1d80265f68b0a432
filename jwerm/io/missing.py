"""Blank the values that ``--missing`` declares, and count the cells that hold them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from jwerm.common.text import quote
from jwerm.data import spill, spill_arrow
from jwerm.io.arrow import Column, encode, is_text, null_where, pc, try_cast
from jwerm.io.numbers import spells_missing
from jwerm.io.sheet import RawSheet

# Says that the file has no other codes.
NONE = "none"

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+")


class MissingValues:
    """The values that are declared missing, and how many cells of each column held them.

    Words are blanked before the decimal mark is chosen, and numbers after.

    Attributes:
        values: Single words and numbers, the numbers with a decimal point.
    """

    def __init__(self, items: Sequence[str], remembered: Sequence[str]) -> None:
        items = [item.replace("\N{MINUS SIGN}", "-").strip() for item in items]
        self._ambiguous = [item for item in items if _COMMA_NUMBER.fullmatch(item)]
        self._remembered = remembered
        self._counts: dict[str, Counter[str | float]] = defaultdict(Counter)
        self.values: list[str] = []
        self._add([*remembered, *_split(item for item in items if item not in self._ambiguous)])

    def add_ambiguous(self, *, decimal_comma: bool) -> None:
        """Take an item such as ``-200,0`` as one number or as two, now that the mark is known."""
        one = [item.replace(",", ".") for item in self._ambiguous]
        self._add(one if decimal_comma else _split(self._ambiguous))

    def blank_text(self, sheet: RawSheet, names: Iterable[str]) -> RawSheet:
        """Empty the cells that spell a value, in those columns that are not plain numbers."""
        if not (words := [value for value in self.values if value.lower() != NONE]):
            return sheet
        spelt = ("".join(rf"\x{{{ord(letter):x}}}" for letter in word) for word in words)
        pattern, columns = rf"^[\s\pZ]*(?:{'|'.join(spelt)})[\s\pZ]*$", dict(sheet.columns)
        for name in names:
            if is_text(column := columns[name]) and try_cast(column, pa.float64()) is None:
                columns[name] = spill_arrow.mapped(partial(self._blank, name, pattern), column)
        return replace(sheet, columns=columns)

    def blank_numbers(self, name: str, values: np.ndarray, kind: pa.DataType) -> np.ndarray:
        """Put NaN in place of the declared numbers. ``kind`` is the type the file gave them."""
        for code in numbers_among(self.values):
            with np.errstate(over="ignore"):
                is_code = partial(np.equal, np.float32(code) if kind == pa.float32() else code)
            if cells := spill.count(is_code, values):
                self._counts[name][code] += cells
                values = spill.mapped(partial(_blanked, is_code), values)
        return values

    def holds(self, name: str, label: str, rows: int) -> bool:
        """Tell whether a label is a declared value, and if so count its rows."""
        if found := any(_key(label) == _key(v) for v in self.values if v.lower() != NONE):
            self._counts[name][_key(label)] += rows
        return found

    def notes(self) -> list[str]:
        """Count each value's cells, and name a value given for this file that matched none."""
        notes = []
        for value in self.values:
            counts = {name: n for name, found in self._counts.items() if (n := found[_key(value)])}
            if total := sum(counts.values()):
                where = f"{len(counts)} columns" if len(counts) > 1 else quote(next(iter(counts)))
                cells = f"{total:,} cells were" if total > 1 else "1 cell was"
                notes.append(f"{cells} read as missing for holding {quote(value)}, in {where}.")
            elif value not in self._remembered and not spells_missing(value):
                notes.append(f"--missing {quote(value)} matched no cell of the columns read.")
        return notes

    def _blank(self, name: str, pattern: str, column: Column) -> Column:
        found = pc.match_substring_regex(column, pattern, ignore_case=True)
        cells, codes = encode(column.filter(found))
        for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
            self._counts[name][_key(cell)] += count
        return null_where(found, column)

    def _add(self, values: Collection[str]) -> None:
        known = {_key(value): value for value in self.values}
        for value in values:
            known.setdefault(_key(value), value)
        self.values = list(known.values())


def numbers_among(values: Iterable[str]) -> list[float]:
    """Pick out the numbers from the values that a layout has as missing."""
    return [key for key in map(_key, values) if isinstance(key, float)]


def _blanked(is_code: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    return np.where(is_code(values), np.nan, values)


def _split(items: Iterable[str]) -> list[str]:
    return [value.strip() for item in items for value in item.split(",") if value.strip()]


def _key(value: str) -> str | float:
    value = value.strip()
    return float(value) if _NUMBER.fullmatch(value) else value.casefold()
