"""Finds features that give the target away. A sample of rows tells, so the cost is fixed."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Reals, is_complete
from jwerm.common.durations import scale_of
from jwerm.common.text import counted
from jwerm.data.rows import LARGEST, Data
from jwerm.evaluation.codes import CALENDAR_NAMES, is_code, is_wave
from jwerm.evaluation.lookup import sample_neighbourhoods, values_at
from jwerm.evaluation.products import likely_powers

_SAMPLED_ROWS = 400
_FEWEST_ROWS = 20
_MOST_TARGETS = 8
_MOST_NAMED = 8
# A sampled row is compared with so many rows ahead, and with those behind to beyond the delay.
_AHEAD = 7
_BEYOND_DELAY = 32
_MOST_BEHIND = 400
# A fit is exact if it leaves this share of the target's changes, which allows for rounding.
_EXACT = 0.01
_COARSEST = 0.1  # The rounding of a product or a ratio excuses at most this share more.
_SPOILT = 0.02  # This share of the rows may break a relation.


class Giveaway(NamedTuple):
    """Features from which a target can be read off. Print it for a warning.

    Attributes:
        features: Their names.
        claim: How they give the target, in words that follow those names.
    """

    features: tuple[str, ...]
    claim: str

    def __str__(self) -> str:
        names = [repr(name) for name in self.features[:_MOST_NAMED]]
        if len(self.features) > _MOST_NAMED:
            names.append(f"{len(self.features) - _MOST_NAMED} more")
        *first, last = names
        subject = f"features {', '.join(first)} and {last}" if first else f"feature {last}"
        they_are, them = ("they are", "them") if first else ("it is", "it")
        return (
            f"The {subject} {self.claim}. Unless {they_are} known when the forecast is made, these "
            f"errors are too good to be true: leave {them} out."
        )


class _Relation(NamedTuple):
    """A giveaway by column numbers. Its claim has a place for the target's name."""

    columns: list[int]
    claim: str
    is_plain: bool = False  # A sum or a product, in which no column has a slope of its own.


def find_giveaways(data: Data, delay: float, delay_is_time: bool) -> tuple[Giveaway, ...]:
    """Find copies of a target, parts or factors of it, and its values from times not yet known.

    Args:
        data: Arranged rows.
        delay: The delay in distinct times, or in seconds if ``delay_is_time``.
    """
    names = data.schema.labels
    if not names or data.target.rows < _FEWEST_ROWS:
        return ()
    search, giveaways = _GiveawaySearch(data, delay, delay_is_time), []
    for column in range(min(data.target.width, _MOST_TARGETS)):
        label = data.target.names[column] if data.target.names else column
        target = f"the target {label!r}" if data.schema.many_targets else "the target"
        for relation in search.relations(column):
            features = tuple(names[k] for k in relation.columns)
            giveaways.append(Giveaway(features, relation.claim.format(target)))
    return tuple(giveaways[:_MOST_NAMED])


class _GiveawaySearch:
    """A sample of rows with their neighbours, in which each target is looked for."""

    def __init__(self, data: Data, delay: float, delay_is_time: bool) -> None:
        self._data, self._names = data, data.schema.labels
        behind = _MOST_BEHIND if delay_is_time else int(min(delay + _BEYOND_DELAY, _MOST_BEHIND))
        samples = min(data.target.rows, _SAMPLED_ROWS + 3 * len(self._names))
        self._rows, self._in_series, time = sample_neighbourhoods(data, samples, behind, _AHEAD)
        self._own = behind  # The sampled row's place among its neighbours.
        self._features = self._features_at(self._rows[:, behind])

        if delay_is_time and (clock := data.schema.clock):
            scale = scale_of(delay)
            placed = clock.positions(time, scale)
            age = clock.seconds(placed[:, [behind]] - placed, scale)
        else:
            steps = (np.diff(time, prepend=time[:, :1]) != 0).cumsum(axis=1)
            age = steps[:, [behind]] - steps
        self._is_unknown = age < delay

        last_four = slice(behind - 3, behind + 1)
        gaps = np.diff((time if data.schema.per_second else age)[:, last_four])
        is_even = self._in_series[:, last_four].all(axis=1) & (gaps == np.median(gaps)).all(axis=1)
        self._even_runs = self._rows[is_even, last_four]

    def relations(self, column: int) -> Iterator[_Relation]:
        """Find how the features give away the target in one column."""
        x, own = self._features, self._own
        targets = values_at(self._data.target, column, self._rows)
        targets[~self._in_series] = np.nan
        y = targets[:, own]
        # Changes are from the last row with a target, which gaps may put some way back.
        newest_first = targets[:, :own][:, ::-1]
        previous = np.arange(len(y)), own - 1 - np.isnan(newest_first).argmin(axis=1)
        x_change = x - self._features_at(self._rows[previous])

        explained = set()
        for relation in _in_own_row(x, x_change, y, y - targets[previous]):
            explained.update(relation.columns)
            if kept := _without_codes(relation, x, y, self._is_calendar):
                yield kept
        for relation in _in_other_rows(x, targets, self._is_unknown, own):
            (feature,) = relation.columns
            if feature not in explained and not self._is_calendar(feature):
                yield relation

    def _features_at(self, rows: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows features"]:
        columns = self._data.features
        return np.column_stack([values_at(columns, k, rows) for k in range(columns.width)])

    def _is_calendar(self, feature: int) -> bool:
        if self._names[feature] in CALENDAR_NAMES:
            return True
        runs = values_at(self._data.features, feature, self._even_runs)
        return len(runs) >= _FEWEST_ROWS and is_wave(runs)


def _without_codes(
    relation: _Relation, x: Reals, y: Reals, is_calendar: Callable[[int], bool]
) -> _Relation | None:
    """Give what is left of a relation once codes and calendar terms are excused.

    A code is not excused where it holds the target's own values, or is part of a plain relation
    beside a measurement, as a quantity is beside a price. A list of prices counts as a
    measurement there, and is told by its fractions.
    """
    columns = [k for k in relation.columns if not is_calendar(k)]
    measured = [k for k in columns if not is_code(x[:, k])]
    has_no_calendar = columns == relation.columns
    if has_no_calendar and len(columns) == 1:
        pairs = np.column_stack([x[:, columns[0]], y])
        own, target = pairs[is_complete(pairs)].T
        if measured or np.isclose(np.unique(target)[:, None], own, atol=0).any(axis=1).all():
            return relation
    if not measured:
        has_fractions = (x[:, columns] % 1 > 0).any()
        is_named = relation.is_plain and has_fractions and has_no_calendar and len(columns) > 1
        return relation if is_named else None
    if relation.columns == (columns if relation.is_plain else measured):
        return relation
    verb = "give" if len(measured) > 1 else "gives"
    return _Relation(measured, verb + " {} almost exactly, given some codes or calendar terms")


def _in_own_row(
    x: Float[np.ndarray, "rows features"],
    x_change: Float[np.ndarray, "rows features"],
    y: Float[np.ndarray, " rows"],
    change: Float[np.ndarray, " rows"],
) -> Iterator[_Relation]:
    """Find features that give the target of their own row. Changes are from the row before."""
    rows = is_complete(np.column_stack([x, y, change]))
    if rows.sum() < _FEWEST_ROWS:
        return
    # One outlier would hide a copy, and one spike that two columns share would feign one.
    table = np.column_stack([x, y])[rows]
    low, high = np.quantile(table, [0.01, 0.99], axis=0, method="nearest")
    reach = np.where(high > low, 3 * (high - low), np.inf)
    rows[rows] = ((table >= low - reach) & (table <= high + reach)).all(axis=1)
    x, x_change, y, change = x[rows], x_change[rows], y[rows], change[rows]
    if len(y) < _FEWEST_ROWS or np.ptp(y) == 0:
        return

    others = []
    rises = np.sign(change)
    moves = (((x_change != 0) | (change != 0)[:, None]) & ~np.isnan(x_change)).sum(axis=0)
    agreement = rises @ np.sign(np.nan_to_num(x_change)) / np.maximum(moves, 1)
    for k in np.flatnonzero(np.ptp(x, axis=0) > 0):
        if abs(agreement[k]) > 0.5 and (slope := _exact_slopes(x[:, [k]], y, change)) is not None:
            plain = abs(slope[0] - 1) < _EXACT and np.median(np.abs(x[:, k] - y)) < _EXACT * y.std()
            yield _Relation([k], "is a copy of {}" if plain else "is {} in other units")
        elif abs(agreement[k]) > 1 - _SPOILT and _is_monotonic(x[:, k], y, rises):
            yield _Relation([k], "is {} on another scale")
        else:
            others.append(k)

    for find in _linear_relation, _product_relation:
        while others and (relation := find(x[:, others], y, change)):
            columns = [others[k] for k in relation.columns]
            yield relation._replace(columns=columns)
            others = [k for k in others if k not in columns]


def _linear_relation(x: Reals, y: Reals, change: Reals) -> _Relation | None:
    if 2 * x.shape[1] >= len(y) or (slopes := _exact_slopes(x, y, change)) is None:
        return None
    # Several parts that are each too small to matter may matter together.
    for least in _EXACT, _EXACT / 10:
        parts = np.flatnonzero(np.abs(slopes) * x.std(axis=0) > least * change.std()).tolist()
        if parts and (fewer := _exact_slopes(x[:, parts], y, change)) is not None:
            break
    else:
        parts, fewer = list(range(x.shape[1])), slopes
    if len(parts) == 1:
        return _Relation(parts, "gives {} almost exactly")
    if np.allclose(fewer, 1, atol=0.05):
        return _Relation(parts, "sum to {}", is_plain=True)
    return _Relation(parts, "together give {} almost exactly")


def _product_relation(x: Reals, y: Reals, change: Reals) -> _Relation | None:
    # Ratios are often given to few digits. Rounding leaves errors that are uniform over its step.
    rounding = np.diff(np.unique(y)).min() / np.sqrt(12)
    for powers in likely_powers(x, y):
        factors = np.flatnonzero(powers)
        sizes = np.abs(x[:, factors]).max(axis=0)  # Or the product of large units could overflow.
        with np.errstate(all="ignore"):
            product = np.prod((x[:, factors] / sizes) ** powers[factors], axis=1)
        rows = np.abs(product) < LARGEST  # A ratio says nothing where it divides by zero.
        if rows.sum() < _FEWEST_ROWS or np.ptp(product[rows]) == 0:
            continue
        if _exact_slopes(product[rows, None], y[rows], change[rows], rounding) is not None:
            kind = "ratio" if powers.min() < 0 else "product"
            return _Relation(factors.tolist(), "give {} as a " + kind, is_plain=True)
    return None


def _exact_slopes(x: Reals, y: Reals, change: Reals, rounding: float = 0) -> Reals | None:
    """Give the least-squares slopes, if they leave next to nothing in nearly all rows.

    Args:
        rounding: The typical error that is allowed besides, for a target that was rounded.
    """
    scale = x.std(axis=0)
    design = np.column_stack([(x - x.mean(axis=0)) / scale, np.ones(len(y))])
    y = y - y.mean()
    rows = np.arange(len(y))
    for attempt in range(3):
        kept = design[rows]  # Normal equations are precise enough, and wake no BLAS threads.
        solution = np.linalg.lstsq(kept.T @ kept, y[rows] @ kept, rcond=1e-12)[0]
        error = np.abs(design @ solution - y)
        rows = error.argsort()[: int(len(y) * (1 - _SPOILT))]
        # A lag leaves little of a wandering target's spread, but all of its changes.
        spread = min(y[rows].std(), change[rows].std())
        if attempt == 0 and np.median(error) > 0.3 * spread:
            return None
    allowed = _EXACT * spread + min(rounding, _COARSEST * spread)
    exact = np.sqrt(np.mean(error[rows] ** 2)) < allowed and spread > 1e-9 * y.std()
    return solution[:-1] / scale if exact else None


def _is_monotonic(x: Reals, y: Reals, rises: Reals) -> bool:
    """Whether the target follows the order of x. It must go both ways, or any trend would do."""
    steps = np.sign(np.diff(y[np.lexsort((y, x))]))
    up, down = (steps > 0).sum(), (steps < 0).sum()
    both_ways = min((rises > 0).mean(), (rises < 0).mean()) > 0.1
    return both_ways and up + down >= _FEWEST_ROWS and min(up, down) <= _SPOILT * (up + down)


def _in_other_rows(
    x: Float[np.ndarray, "rows features"],
    around: Float[np.ndarray, "rows offsets"],
    unknown: Bool[np.ndarray, "rows offsets"],
    own: int,
) -> Iterator[_Relation]:
    """Find features that repeat the target of a nearby row before it is known.

    Args:
        around: The targets of each row's neighbours.
        unknown: Which of those its forecast may not use.
        own: Its own place among them.
    """
    # Where the target stands still, a late value cannot be told from one that was known.
    moved = np.abs(np.diff(around, prepend=np.nan)) > 0
    for k in np.flatnonzero(np.isin(x, around).sum(axis=0) >= _FEWEST_ROWS):
        judged = moved & ~np.isnan(x[:, [k]])
        counts = judged.sum(axis=0)
        equal = (judged & (around == x[:, [k]])).sum(axis=0)
        matches = (counts >= _FEWEST_ROWS) & (equal >= (1 - _SPOILT) * counts)
        early = (judged & unknown).sum(axis=0) > counts / 2
        if matches.any() and early[matches].all() and (shift := int(matches.argmax()) - own):
            rows = counted(abs(shift), "row")
            when = "later" if shift > 0 else "earlier, which is within the delay"
            yield _Relation([k], f"holds {{}} of {rows} {when}")
