"""Tells the screen which cells are undeclared codes for a missing value, such as -999.

A cell is one if it looks like a code, and lies half as far again from zero as any earlier value of
its column on that side. Its row is set aside however often that recurs. Once it has recurred too
often to be chance, it is refused, so that the user says what it is.

An everyday number that fills most of a column's first rows may be a steady price, or a sensor that
was not yet there. It is learnt from, and judged once the column has shown ten other values.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Ragged
from jwerm.data.missing import CODES, UNMISTAKABLE, looks_like_code, spelt
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen.ranges import Range

APART = 1.5
"""A code lies so many times as far from zero as the other values on its side."""
FEW_VALUES, FEW_VALUES_APART = 10, 50
"""A column with fewer values in its first rows may be a list of prices. There, a code that is also
an everyday number must lie so many ranges out as well."""
CLEARLY_APART, CLEAR_CELLS, OTHER_CELLS = 10, 5, 30
"""A code that lies so many times as far out, or so many ranges, is refused at its fifth cell. A
nearer one may be the cap of a heavy tail, and is refused at its thirtieth. The cells are counted
in each model, except that those of an unmistakable code which lies clearly apart are added up."""
_SMALLEST = float(np.abs(CODES).min())


class Found(NamedTuple):
    """The cells that have been set aside as codes."""

    model: Integers
    column: Integers
    value: Reals
    is_clear: Flags

    @property
    def first_kinds(self) -> list[tuple[int, float]]:
        """The column and the value of the first few different codes."""
        return list(dict.fromkeys(zip(self.column.tolist(), self.value.tolist(), strict=True)))[:3]


class Doubted(NamedTuple):
    """The columns that began with what may be a code."""

    model: Integers
    column: Integers
    value: Reals
    others: Reals  # (columns, `FEW_VALUES`): their other values so far, and then NaN.


@dataclass
class RecurringCodeError(Exception):
    """The screen knows no names, so `refusing` turns this into a message."""

    row: IndexedRows
    column: int
    value: float
    others: Range
    codes: Reals  # All that are to be declared.
    came_first: bool = False  # It filled the first rows of that row's model.


class Sentinels(NamedTuple):
    """What the screen knows of each model's codes."""

    are_real: Flags  # The user has said so.
    has_few_values: Flags  # (models, columns)
    found: Found
    doubted: Doubted

    @classmethod
    def init(cls, columns: int, models: int) -> "Sentinels":
        none = np.empty(0, np.int64)
        found = Found(none, none, np.empty(0), np.empty(0, bool))
        doubted = Doubted(none, none, np.empty(0), np.empty((0, FEW_VALUES)))
        return cls(np.zeros(models, bool), np.ones((models, columns), bool), found, doubted)

    def among(self, values: Reals, ranges: Range, models: Integers | int) -> Flags:
        """Tell which cells are codes. The rows may lack their targets, and ``ranges`` then too."""
        low, high = free_of_codes(ranges)
        flags = ((values < low) | (values > high)) & ~self.are_real[models, None]
        flags[flags] = looks_like_code(values[flags])
        if flags.any():
            has_few = self.has_few_values[models, : values.shape[1]]
            doubtful = flags & has_few & (ranges.distance(values) <= FEW_VALUES_APART)
            flags[doubtful] = np.isin(values[doubtful], UNMISTAKABLE)
        return flags

    def models_with(self, values: Reals, counts: Integers, seen: Range, ranges: Range) -> Flags:
        """Tell which models may have a code among their rows, whose extent is ``seen``."""
        flags = ~free_of_codes(ranges).holds(seen)
        if flags.any():
            models = ragged.owners(counts)
            at = np.flatnonzero(flags[models])
            cells = self.among(values[at], ragged.select(ranges, models[at]), models[at])
            flags = ragged.sizes(models[at[cells.any(axis=1)]], len(counts)) > 0
        return flags

    def counting(self, model: int, rows: IndexedRows, flags: Flags, ranges: Range) -> "Sentinels":
        """Note the codes among some rows of a model, which had these ranges before them.

        Raises:
            RecurringCodeError: If one has now come too often.
        """
        at, columns = np.nonzero(flags)
        value, others = rows.values[at, columns], Range(*(end[at, columns] for end in ranges))
        farthest = np.where(value < 0, -others.low, others.high)
        is_clear = np.abs(value) >= CLEARLY_APART * farthest
        is_clear |= others.distance(value) >= CLEARLY_APART
        found = ragged.concatenate(
            self.found, Found(np.full_like(at, model), columns, value, is_clear)
        )
        kinds = np.unique(np.column_stack([columns, value]), axis=0, return_index=True)[1]
        for cell in np.sort(kinds):
            same = (found.column == columns[cell]) & (found.value == value[cell])
            in_model = same & (found.model == model)
            clear = found.is_clear & (same if value[cell] in UNMISTAKABLE else in_model)
            if clear.sum() >= CLEAR_CELLS or in_model.sum() >= OTHER_CELLS:
                row, own = ragged.select(rows, at[cell]), ragged.select(others, cell)
                codes = np.unique(found.value[same | found.is_clear & (found.model == model)])
                raise RecurringCodeError(row, int(columns[cell]), value[cell], own, codes)
        return self._replace(found=found)

    def doubting(self, models: Integers, first: Ragged[Reals]) -> "Sentinels":
        """Note the values like codes that fill over half of a column in some models' first rows."""
        owners, (at, columns) = ragged.owners(first.counts), np.nonzero(looks_like_code(first.rows))
        cells = np.column_stack([owners[at], columns, first.rows[at, columns]])
        kinds, counts = np.unique(cells, axis=0, return_counts=True)
        kinds = kinds[2 * counts > first.counts[kinds[:, 0].astype(np.int64)]]
        owner, column = kinds[:, :2].astype(np.int64).T
        others = np.full((len(kinds), FEW_VALUES), np.nan)
        new = Doubted(models[owner], column, kinds[:, 2].astype(float), others)
        return self._replace(doubted=ragged.concatenate(self.doubted, new))

    def watching(self, new: Ragged[IndexedRows]) -> "Sentinels":
        """Gather the other values of the doubted columns, and settle those that have enough.

        Raises:
            RecurringCodeError: If a doubted value lies apart from them.
        """
        doubted = self.doubted
        if not len(doubted.model):
            return self
        others, starts = doubted.others.copy(), ragged.starts(new.counts)
        for k, (model, column, value) in enumerate(
            zip(doubted.model, doubted.column, doubted.value, strict=True)
        ):
            own = new.rows.values[starts[model] : starts[model] + new.counts[model], column]
            if (own == value).all():
                continue
            cells = np.append(others[k], own)
            cells = cells[~np.isnan(cells) & (cells != value)]
            cells = cells[np.sort(np.unique(cells, return_index=True)[1])[:FEW_VALUES]]
            others[k, : len(cells)] = cells
            low, high = free_of_codes(rest := Range(others[k].min(), others[k].max()))
            if (value < low or value > high) and not self.are_real[model]:
                row = ragged.select(new.rows, starts[model])
                raise RecurringCodeError(row, int(column), value, rest, np.array([value]), True)
        is_open = np.flatnonzero(np.isnan(others[:, -1]))
        return self._replace(doubted=ragged.select(doubted._replace(others=others), is_open))


def free_of_codes(ranges: Range) -> Range:
    """Give the ranges within which no value can be a code."""
    least = np.nextafter(_SMALLEST, 0)
    return Range(np.minimum(APART * ranges.low, -least), np.maximum(APART * ranges.high, least))


@contextmanager
def refusing(
    schema: Schema, time_of: Callable[[IndexedRows], int] | None = None
) -> Generator[None]:
    """Word the refusal of a code. ``time_of`` gives a row's time, if that is not in the row."""
    try:
        yield
    except RecurringCodeError as error:
        row, (low, high) = error.row, error.others
        place = ""
        if error.came_first:
            place = " in its first rows" + (
                f" of {schema.series[row.series]!r}" if schema.series else ""
            )
        elif schema.clock:
            named = schema.row(row.series, time_of(row) if time_of else row.time)
            place = f", as in the{named.removeprefix('The')}"
        elif schema.series:
            place = f", as in {schema.series[row.series]!r}"
        far = f", far from its other values ({low:g} to {high:g})" if low or high else ""
        raise InputError(
            f"{holding(schema, error.column, error.value)} again and again{place}{far}; give "
            f"missing=[{','.join(map(spelt, error.codes))}] if that marks missing values, or "
            'missing="none" if it is real.'
        ) from None


def cautions(schema: Schema, found: Found) -> list[str]:
    """Say of the first few codes that they were taken as such, for one may be real."""
    return [
        f"{holding(schema, column, value)}, which was taken for a missing-value code; if it is "
        'real, set missing to "none".'
        for column, value in found.first_kinds
    ]


def holding(schema: Schema, column: int, value: float) -> str:
    return f"Column {(*schema.labels, schema.target_name or 'y')[column]!r} holds {spelt(value)}"
