"""What the features that are known ahead do to a series.

Changes of the target are regressed on changes of the features, so neither a drifting level nor a
season is mistaken for an effect. One fit is pooled. Each series then corrects it by a fit of its
own, and each hour of the day again.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Reals, ratio
from jwerm.horizons.arithmetic import carried_forward, recency, smoothed
from jwerm.horizons.experts.window import Window, padded
from jwerm.horizons.plan import Plan

RIDGE = 10
KNOTS = -1, -0.3, 0.3, 1
"""Where the effect of a measurement may bend, in its standard deviations."""
FEWEST_TO_BEND, MOST_THAT_BEND = 500, 16
FURTHEST = 3
"""A value counts as no further from the usual one than so many times the furthest so far."""
LARGEST_LOG = 3
_SHORTEST_HALF_LIFE = 200


def effects(
    plan: Plan, series: Int[np.ndarray, " series"], window: Window
) -> Float[np.ndarray, "series periods"]:
    """Give the logarithm of their factor for a relative series, and otherwise so many units."""
    known, is_present = window.known, window.is_present[:, : window.known]
    hours = None if plan.hours is None else plan.hours[window.span]
    has_week = hours is not None or plan.season in (5, 6, 7)
    lag = plan.longest_season if has_week and known > 3 * plan.longest_season else 1
    found = np.zeros(window.values.shape)
    if not plan.panel.ahead or known <= lag:
        return found
    terms = _terms(
        plan, [padded(own, series, window.span) for own in plan.panel.ahead.values()], is_present
    )
    changes = terms[:, lag:known] - terms[:, : known - lag]

    moves, weights, usual = _moves(window, found, lag)
    if (usual > 0).any():  # A noisy series has less say.
        weights *= np.minimum(ratio(np.median(usual[usual > 0]), usual), 2)
    pooled = (own.reshape(1, -1, *own.shape[2:]) for own in (changes, moves, weights))
    found += (terms @ _ridge(*pooled))[..., 0]

    whole = np.zeros(found.shape[1], np.int64)
    for parts in [whole] if hours is None else [whole, hours]:
        moves, weights, usual = _moves(window, found, lag)
        weights /= np.maximum(ratio(abs(moves), 1.5 * usual), 1)
        for part in np.unique(parts):
            at, learnt = np.flatnonzero(parts == part), np.flatnonzero(parts[lag:known] == part)
            slopes = _ridge(changes[:, learnt], moves[:, learnt], weights[:, learnt])
            found[:, at] += (terms[:, at] @ slopes)[..., 0]
    return np.where(window.is_relative, found.clip(-LARGEST_LOG, LARGEST_LOG), found)


def _moves(window: Window, found: Reals, lag: int) -> tuple[Reals, Reals, Reals]:
    """Give the changes that are left to explain, their weights, and each series' usual size."""
    past = np.s_[:, : window.known]
    values, is_present, found = window.values[past], window.is_present[past], found[past]
    factor = np.exp(found.clip(-LARGEST_LOG, LARGEST_LOG))
    left = np.where(window.is_relative, values / factor, values - found * window.unit)
    # Over the mean of the two values, a change is nearly that of the logarithm, and 0 is allowed.
    size = np.where(window.is_relative, (left[:, lag:] + left[:, :-lag]) / 2, window.unit)
    moves = ratio(left[:, lag:] - left[:, :-lag], size)
    weights = np.minimum(size / window.unit, 1) * (is_present[:, lag:] & is_present[:, :-lag])
    weights *= recency(moves.shape[1], max(window.known, _SHORTEST_HALF_LIFE))
    usual = ratio((weights * abs(moves)).sum(axis=1), weights.sum(axis=1))
    return moves, weights, usual[:, None]


def _ridge(features: Reals, targets: Reals, weights: Reals) -> Float[np.ndarray, "fits terms 1"]:
    weighted = (features * weights[..., None]).mT
    penalty = RIDGE * np.eye(features.shape[2])
    return np.linalg.solve(weighted @ features + penalty, weighted @ targets[..., None])


def _terms(
    plan: Plan, features: list[Reals], is_present: Bool[np.ndarray, "series known"]
) -> Float[np.ndarray, "series periods terms"]:
    """A flag also acts on the next step or day. A measurement may bend, and linger."""
    known, day = is_present.shape[1], 1 if plan.hours is None else plan.season
    flags, measurements = [], []
    for values in features:
        seen = values[:, :known][is_present]
        if ((seen == 0) | (seen == 1) | np.isnan(seen)).all():
            flag = _standardised(np.nan_to_num(values), is_present)
            flags += [flag, np.pad(flag, ((0, 0), (day, 0)))[:, :-day]]
            continue
        own = _standardised(carried_forward(values), is_present)
        measurements.append(own)
        if day > 1:
            measurements += [smoothed(own, 1 / (days * day)) for days in (0.25, 1.5)]
    if is_present.sum() >= FEWEST_TO_BEND and len(measurements) <= MOST_THAT_BEND:
        bends = (np.sign(knot) * (own - knot) for knot in KNOTS for own in tuple(measurements))
        measurements += [own.clip(0) for own in bends]
    terms = np.stack([*flags, *measurements], axis=2)
    return terms - ratio(
        is_present[:, None] @ terms[:, :known], is_present.sum(axis=1)[:, None, None]
    )


def _standardised(values: Reals, is_present: Bool[np.ndarray, "series known"]) -> Reals:
    """Centre each series and scale them together. A price counts by its ratio to the usual one."""
    past = values[:, : is_present.shape[1]]
    is_seen = is_present & ~np.isnan(past)
    if not is_seen.any():
        return np.zeros(values.shape)
    count = is_seen.sum(axis=1, keepdims=True)
    mean = ratio(np.where(is_seen, past, 0).sum(axis=1, keepdims=True), count)
    # A series that has only just begun is measured from its own first value.
    first = np.take_along_axis(values, np.isnan(values).argmin(axis=1)[:, None], axis=1)
    mean = np.where(count > 0, mean, first)
    size = np.where(mean > 0, mean, 1) if past[is_seen].min() > 0 else 1
    centred = np.nan_to_num((values - mean) / size)
    seen = centred[:, : past.shape[1]][is_seen]
    spread = np.sqrt(np.mean(seen**2))
    if not spread > 1e-12 * abs(past / size)[is_seen].max():
        return np.zeros(values.shape)
    return centred.clip(FURTHEST * seen.min(), FURTHEST * seen.max()) / spread
