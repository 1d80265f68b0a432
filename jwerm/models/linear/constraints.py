"""The l1 penalties, bounds and totals that a linear fit is crossed with."""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Flags, Integers, Reals, crossed, is_traced
from jwerm.common.checks import parameter
from jwerm.errors import InputError
from jwerm.models.linear.penalties import Penalties
from jwerm.numerics.problems import ConstrainedSettings

Pair: TypeAlias = tuple[Numbers | None, Numbers | None]
"""The least and the greatest slope. Each is one number, one for each feature, or None."""
Bounds: TypeAlias = Pair | list[Pair] | None

NOT_TRACED = (
    "Linear cannot be traced with l1, bounds or total; call it outside jit, vmap and grad, or "
    "leave those out."
)
_PAIR = "a tuple (low, high), such as (0, None), or a list of such tuples for a grid"


class Box(NamedTuple):
    """One pair of bounds. Each end is one number, or one for each feature."""

    low: Reals
    high: Reals

    @property
    def is_open(self) -> bool:
        return bool(np.isinf(self.low).all() and np.isinf(self.high).all())

    @property
    def is_uniform(self) -> bool:
        return self.low.ndim == self.high.ndim == 0

    @property
    def pair(self) -> Pair:
        low, high = (None if not end.ndim and np.isinf(end) else end.tolist() for end in self)
        return low, high


class Constraints(NamedTuple):
    """The values of ``l1``, ``bounds`` and ``total``, not yet crossed. NaN stands for no total."""

    l1: Reals
    boxes: tuple[Box, ...]
    total: Reals

    @classmethod
    def checked(cls, l1: Numbers, bounds: Bounds, total: Numbers | None) -> "Constraints":
        if is_traced(l1, bounds, total):
            raise InputError(NOT_TRACED)
        remedy = "a finite number of rows, 0 or more"
        penalties = parameter("l1", l1, lambda v: (v >= 0) & (v < 1e100), remedy)
        totals = np.array([np.nan])
        if total is not None:
            totals = parameter("total", total, lambda v: abs(v) < 1e100, "a finite number")
        if isinstance(bounds, list) and bounds and all(isinstance(own, tuple) for own in bounds):
            boxes = tuple(_box(f"bounds[{place}]", pair) for place, pair in enumerate(bounds))
        else:
            boxes = (_box("bounds", (None, None) if bounds is None else bounds),)
        return cls(penalties, boxes, totals)

    @property
    def has_bounds(self) -> bool:
        return len(self.boxes) > 1 or not self.boxes[0].is_open

    @property
    def has_total(self) -> bool:
        return not np.isnan(self.total[0])

    @property
    def act(self) -> bool:
        """Whether they are anything but the defaults."""
        return self.l1.tolist() != [0] or self.has_bounds or self.has_total

    @property
    def arguments(self) -> dict[str, object]:
        """The keywords of `jwerm.Linear` that give the same."""
        pairs = [box.pair for box in self.boxes]
        lists = {
            "l1": self.l1.tolist(),
            "bounds": [None] if pairs == [(None, None)] else pairs,
            "total": self.total.tolist() if self.has_total else [None],
        }
        return {name: each[0] if len(each) == 1 else each for name, each in lists.items()}

    def first(self) -> tuple[float, Pair, float | None]:
        total = float(self.total[0]) if self.has_total else None
        return float(self.l1[0]), self.boxes[0].pair, total

    def columns(self, penalties: Penalties) -> dict[str, Reals]:
        """Cross them with the penalties, as ``result.schemes`` shows that."""
        outer, l1, places, total = self._crossed(penalties)
        columns = outer._asdict() | {"l1": l1}
        if not all(box.is_uniform for box in self.boxes):
            columns["bounds"] = places.astype(float)
        elif self.has_bounds:
            columns["low"], columns["high"] = np.array(self.boxes)[places].T
        return columns | {"total": total} if self.has_total else columns

    def settings(self, penalties: Penalties, is_bound: Flags) -> ConstrainedSettings[np.ndarray]:
        """Cross them with the penalties, and refuse what no slopes can meet.

        Args:
            is_bound: For each feature, whether the bounds and the total act on its slope.
        """
        self._require_fit_for(is_bound)
        outer, l1, places, total = self._crossed(penalties)
        low, high, start, summed = np.zeros((4, len(l1), len(is_bound)))
        low[:], high[:], summed[:] = -np.inf, np.inf, is_bound
        for s, place in enumerate(places):
            low[s, is_bound], high[s, is_bound] = self.boxes[place]
            start[s, is_bound] = _feasible(low[s, is_bound], high[s, is_bound], total[s])
        return ConstrainedSettings(outer.ridge, outer.anchor, l1, total, low, high, start, summed)

    def _crossed(self, penalties: Penalties) -> tuple[Penalties, Reals, Integers, Reals]:
        outer, places = np.arange(len(penalties.ridge)), np.arange(len(self.boxes))
        outer, l1, places, total = crossed(a=outer, b=self.l1, c=places, d=self.total).values()
        return Penalties._make(own[outer] for own in penalties), l1, places, total

    def _require_fit_for(self, is_bound: Flags) -> None:
        if not len(is_bound):
            raise InputError("l1, bounds and total act on slopes, and there are none; give X.")
        features = int(is_bound.sum())
        if (self.has_bounds or self.has_total) and not features:
            raise InputError(
                "bounds and total do not act on levels or calendar terms, and there is no other "
                "feature; give a column of numbers, or leave them out."
            )
        for end in (end for box in self.boxes for end in box):
            if end.ndim and len(end) != features:
                raise InputError(
                    f"An end of bounds has {len(end)} values, and there are {features} features, "
                    "counting lags but not levels or calendar terms; give one value, or one for "
                    "each."
                )
        # SciPy reads a list of pairs as one for each variable.
        if len(self.boxes) == features > 1 and all(box.is_uniform for box in self.boxes):
            raise InputError(
                f"bounds lists {features} pairs for {features} features, which can be read in two "
                "ways. For each feature's own bounds, give (lows, highs). For a grid, write one "
                "end of any pair as a list with a value for each feature."
            )


def _box(name: str, pair: object) -> Box:
    """A list is a pair only if it holds two plain values, for one of lists could be a grid."""
    if isinstance(pair, list) and not any(isinstance(end, list | np.ndarray) for end in pair):
        pair = tuple(pair)
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise InputError(f"{name} is {pair!r:.60}; give {_PAIR}.")
    low, high = _end(f"{name}[0]", pair[0], -np.inf), _end(f"{name}[1]", pair[1], np.inf)
    if low.ndim and high.ndim and len(low) != len(high):
        raise InputError(
            f"{name} has {len(low)} low ends and {len(high)} high ones; give one of each for "
            "each feature."
        )
    if (inverted := np.flatnonzero(low > high)).size:
        place = f" for feature {inverted[0]}" if low.ndim or high.ndim else ""
        raise InputError(f"{name} has its low end above its high end{place}; give (low, high).")
    return Box(low, high)


def _end(name: str, given: object, default: float) -> Reals:
    cells = np.array(given, dtype=object)
    cells[np.vectorize(lambda cell: cell is None, otypes=[bool])(cells)] = default
    remedy = "a finite number, or None for no bound"
    values = parameter(name, cells.tolist(), lambda v: (abs(v) < 1e100) | (v == default), remedy)
    return values.reshape(cells.shape)


def _feasible(low: Reals, high: Reals, total: float) -> Float[np.ndarray, " features"]:
    """Find slopes that meet the constraints, of which as few as possible are not 0 or a bound."""
    slopes = np.clip(0.0, low, high)
    if np.isnan(total):
        return slopes
    least, most = low.sum(), high.sum()
    rounding = 1e-12 * (abs(total) + np.abs(slopes).sum())
    if not least - rounding <= total <= most + rounding:
        raise InputError(
            f"total is {total:g}, but within the bounds {len(low)} slopes sum to between "
            f"{least:g} and {most:g}; widen the bounds, or give a total in that range."
        )
    for place in range(len(slopes)):
        wanted = slopes[place] + (total - slopes.sum())
        slopes[place] = np.clip(wanted, low[place], high[place])
        if slopes[place] == wanted:
            break
    return slopes
