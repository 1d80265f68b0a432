"""Finds features that give the target away. A sample of rows tells, so the cost is fixed."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.durations import scale_of
from jwerm.common.text import counted
from jwerm.data import spill
from jwerm.data.columns import Columns
from jwerm.data.rows import LARGEST, Data
from jwerm.evaluation.codes import CALENDAR_NAMES, is_code, is_wave
from jwerm.evaluation.products import likely_powers

_ROWS, _FEWEST, _TARGETS, _NAMED = 400, 20, 8, 8
_AHEAD, _BEHIND, _GAP = 7, 400, 32
# A fit is exact if it leaves this share of the target's changes, which allows for rounding.
_EXACT = 0.01
_COARSEST = 0.1  # The rounding of a product or a ratio excuses at most this share more.
_SPOILT = 0.02  # So many rows may break a rule.


class Giveaway(NamedTuple):
    """Features from which a target can be read off, and the claim about them."""

    features: tuple[str, ...]
    claim: str

    def __str__(self) -> str:
        *first, last = [repr(name) for name in self.features[:_NAMED]]
        if (more := len(self.features) - _NAMED) > 0:
            first, last = [*first, last], f"{more} more"
        names = f"features {', '.join(first)} and {last}" if first else f"feature {last}"
        return (
            f"The {names} {self.claim}. Unless {'they are' if first else 'it is'} known when the "
            f"forecast is made, these errors are too good to be true: leave "
            f"{'them' if first else 'it'} out."
        )


class _Rule(NamedTuple):
    """A giveaway by column numbers. Its claim has a place for the target's name."""

    columns: list[int]
    claim: str
    is_plain: bool = False  # A sum or a product, in which no column has a slope of its own.


def find_giveaways(data: Data, delay: float, delay_is_time: bool) -> tuple[Giveaway, ...]:
    """Copies of a target, parts or factors of it, and its values from times not yet known.

    Args:
        data: Arranged rows.
        delay: In distinct times, or in seconds if ``delay_is_time``.
    """
    names, count = data.schema.labels, data.target.rows
    if not names or count < _FEWEST:
        return ()
    behind = _BEHIND if delay_is_time else int(min(delay + _GAP, _BEHIND))
    rows, inside, time = _windows(data, min(count, _ROWS + 3 * len(names)), behind)
    if delay_is_time and (clock := data.schema.clock):
        placed = clock.positions(time, scale := scale_of(delay))
        age = clock.seconds(placed[:, [behind]] - placed, scale)
    else:
        steps = (np.diff(time, prepend=time[:, :1]) != 0).cumsum(axis=1)
        age = steps[:, [behind]] - steps
    now, found = _read(data.features, rows[:, behind]), []
    run = slice(behind - 3, behind + 1)
    gaps = np.diff(time[:, run] if data.schema.per_second else age[:, run])
    even = rows[inside[:, run].all(axis=1) & (gaps == np.median(gaps)).all(axis=1), run]

    def is_calendar(k: int) -> bool:
        if names[k] in CALENDAR_NAMES:
            return True
        runs = spill.take(data.features.column(k), even).astype(float)
        return len(runs) >= _FEWEST and is_wave(np.where(np.isfinite(runs), runs, np.nan))

    for j in range(min(data.target.width, _TARGETS)):
        label = (data.target.names or range(data.target.width))[j]
        target = f"the target {label!r}" if data.schema.many_targets else "the target"
        around = np.where(inside, spill.take(data.target.column(j), rows), np.nan)
        around[~(np.abs(around) < np.inf)] = np.nan
        # Changes are from the last row with a target, which gaps may put some way back.
        last = np.arange(len(rows)), behind - 1 - np.isnan(around[:, behind - 1 :: -1]).argmin(1)
        y, before = around[:, behind], _read(data.features, rows[last])
        same = list(_in_own_row(now, now - before, y, y - around[last]))
        taken = {k for rule in same for k in rule.columns}
        rules = [kept for rule in same if (kept := _without_codes(rule, now, y, is_calendar))]
        for rule in _in_other_rows(now, around, age < delay, behind):
            if rule.columns[0] not in taken and not is_calendar(rule.columns[0]):
                rules.append(rule)
        found += [
            Giveaway(tuple(names[k] for k in rule.columns), rule.claim.format(target))
            for rule in rules
        ]
    return tuple(found[:_NAMED])


def _without_codes(
    rule: _Rule, x: Reals, y: Reals, is_calendar: Callable[[int], bool]
) -> _Rule | None:
    """What is left of a rule once codes and calendar terms are excused.

    A code is not excused where it holds the target's own values, or is part of a plain rule
    beside a measurement, as a quantity is beside a price. A list of prices counts as a
    measurement there, and is told by its fractions.
    """
    columns = [k for k in rule.columns if not is_calendar(k)]
    measured = [k for k in columns if not is_code(x[:, k])]
    if len(rule.columns) == len(columns) == 1:
        pairs = np.column_stack([x[:, columns[0]], y])
        own, target = pairs[is_complete(pairs)].T
        if measured or np.isclose(np.unique(target)[:, None], own, atol=0).any(axis=1).all():
            return rule
    if not measured:
        has_fractions = (x[:, columns] % 1 > 0).any()
        is_named = rule.is_plain and has_fractions and len(rule.columns) == len(columns) > 1
        return rule if is_named else None
    if rule.columns == (columns if rule.is_plain else measured):
        return rule
    verb = "give" if len(measured) > 1 else "gives"
    return _Rule(measured, verb + " {} almost exactly, given some codes or calendar terms")


def _windows(data: Data, samples: int, behind: int) -> tuple[Integers, Flags, Integers]:
    """The rows around each sampled one, whether they are of its series, and their times."""
    order, series, time = data.order, data.series, data.time
    if data.schema.many_targets:
        series, time = None, None if time is None else time[:: data.target.width]
        order = None if time is None else time.argsort(kind="stable")
    elif series is not None:
        swept = spill.take(series, slice(None) if order is None else order)
        if not spill.ascends(swept):
            grouped = spill.by_series(swept)
            order = grouped if order is None else spill.take(order, grouped)
    # Even steps would meet only one phase of a season.
    picks = np.random.default_rng(0).choice(data.target.rows, samples, replace=False)
    places = np.sort(picks)[:, None] + np.arange(-behind, _AHEAD + 1)
    held = places.clip(0, data.target.rows - 1)
    rows, inside = held if order is None else spill.take(order, held), places == held
    if series is not None:
        own = spill.take(series, rows)
        inside &= own == own[:, [behind]]
    return rows, inside, rows if time is None else spill.take(time, rows)


def _read(columns: Columns, rows: Integers) -> Reals:
    values = np.empty((len(rows), columns.width))
    for j in range(columns.width):
        values[:, j] = spill.take(columns.column(j), rows)
    return np.where(np.isfinite(values), values, np.nan)


def _in_own_row(x: Reals, x_change: Reals, y: Reals, change: Reals) -> Iterator[_Rule]:
    rows = is_complete(np.column_stack([x, y, change]))
    if rows.sum() < _FEWEST:
        return
    # One wild cell would hide a copy, and one spike that two columns share would feign one.
    table = np.column_stack([x, y])[rows]
    low, high = np.quantile(table, [0.01, 0.99], axis=0, method="nearest")
    reach = np.where(high > low, 3 * (high - low), np.inf)
    rows[rows] = ((table >= low - reach) & (table <= high + reach)).all(axis=1)
    x, x_change, y, change = x[rows], x_change[rows], y[rows], change[rows]
    if len(y) < _FEWEST or np.ptp(y) == 0:
        return

    others, rises = [], np.sign(change)
    moves = (((x_change != 0) | (change != 0)[:, None]) & ~np.isnan(x_change)).sum(axis=0)
    agreement = rises @ np.sign(np.nan_to_num(x_change)) / np.maximum(moves, 1)
    for k in np.flatnonzero(np.ptp(x, axis=0) > 0):
        if abs(agreement[k]) > 0.5 and (slope := _exact_slopes(x[:, [k]], y, change)) is not None:
            plain = abs(slope[0] - 1) < _EXACT and np.median(np.abs(x[:, k] - y)) < _EXACT * y.std()
            yield _Rule([k], "is a copy of {}" if plain else "is {} in other units")
        elif abs(agreement[k]) > 1 - _SPOILT and _is_monotonic(x[:, k], y, rises):
            yield _Rule([k], "is {} on another scale")
        else:
            others.append(k)

    for find in _linear_rule, _product_rule:
        while others and (rule := find(x[:, others], y, change)):
            columns = [others[k] for k in rule.columns]
            yield rule._replace(columns=columns)
            others = [k for k in others if k not in columns]


def _linear_rule(x: Reals, y: Reals, change: Reals) -> _Rule | None:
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
        return _Rule(parts, "gives {} almost exactly")
    if np.allclose(fewer, 1, atol=0.05):
        return _Rule(parts, "sum to {}", is_plain=True)
    return _Rule(parts, "together give {} almost exactly")


def _product_rule(x: Reals, y: Reals, change: Reals) -> _Rule | None:
    # Ratios are often given to few digits. Rounding leaves errors that are uniform over its step.
    rounding = np.diff(np.unique(y)).min() / np.sqrt(12)
    for powers in likely_powers(x, y):
        factors = np.flatnonzero(powers)
        sizes = np.abs(x[:, factors]).max(axis=0)  # Or the product of large units could overflow.
        with np.errstate(all="ignore"):
            product = np.prod((x[:, factors] / sizes) ** powers[factors], axis=1)
        rows = np.abs(product) < LARGEST  # A ratio says nothing where it divides by zero.
        if rows.sum() < _FEWEST or np.ptp(product[rows]) == 0:
            continue
        if _exact_slopes(product[rows, None], y[rows], change[rows], rounding) is not None:
            kind = "ratio" if powers.min() < 0 else "product"
            return _Rule(factors.tolist(), "give {} as a " + kind, is_plain=True)
    return None


def _exact_slopes(x: Reals, y: Reals, change: Reals, rounding: float = 0) -> Reals | None:
    """Least-squares slopes, if they leave next to nothing in nearly all rows.

    Args:
        rounding: The typical error that is allowed besides, for a target that was rounded.
    """
    scale, rows = x.std(axis=0), np.arange(len(y))
    design = np.column_stack([(x - x.mean(axis=0)) / scale, np.ones(len(y))])
    y = y - y.mean()
    for attempt in range(3):
        kept = design[rows]  # Normal equations are precise enough, and wake no BLAS threads.
        solution = np.linalg.lstsq(kept.T @ kept, y[rows] @ kept, rcond=1e-12)[0]
        error = np.abs(design @ solution - y)
        rows = error.argsort()[: int(len(y) * (1 - _SPOILT))]
        # A lag leaves little of a wandering target's spread, but all of its changes.
        spread = min(y[rows].std(), change[rows].std())
        if not attempt and np.median(error) > 0.3 * spread:
            return None
    allowed = _EXACT * spread + min(rounding, _COARSEST * spread)
    exact = np.sqrt(np.mean(error[rows] ** 2)) < allowed and spread > 1e-9 * y.std()
    return solution[:-1] / scale if exact else None


def _is_monotonic(x: Reals, y: Reals, rises: Reals) -> bool:
    """Any two columns that only rise are in step, so the target must go both ways."""
    steps = np.sign(np.diff(y[np.lexsort((y, x))]))
    up, down = (steps > 0).sum(), (steps < 0).sum()
    both_ways = min((rises > 0).mean(), (rises < 0).mean()) > 0.1
    return both_ways and up + down >= _FEWEST and min(up, down) <= _SPOILT * (up + down)


def _in_other_rows(x: Reals, around: Reals, unknown: Flags, own: int) -> Iterator[_Rule]:
    """Features that repeat the target of a nearby row, which is ``unknown`` at the time."""
    # Where the target stands still, a late value cannot be told from one that was known.
    moved = np.abs(np.diff(around, prepend=np.nan)) > 0
    for k in np.flatnonzero(np.isin(x, around).sum(axis=0) >= _FEWEST):
        judged = moved & ~np.isnan(x[:, [k]])
        counts = judged.sum(axis=0)
        equal = (judged & (around == x[:, [k]])).sum(axis=0)
        matches = (counts >= _FEWEST) & (equal >= (1 - _SPOILT) * counts)
        early = (judged & unknown).sum(axis=0) > counts / 2
        if matches.any() and early[matches].all() and (shift := int(matches.argmax()) - own):
            rows = counted(abs(shift), "row")
            when = "later" if shift > 0 else "earlier, which is within the delay"
            yield _Rule([k], f"holds {{}} of {rows} {when}")
