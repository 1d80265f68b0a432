"""Kalman filters of a regression whose level and slopes wander, and whose error persists.

    target = level + error + slopes . features + noise

The level and the slopes are random walks, the error is autoregressive, and the noise has a variance
of 1. Three choices keep the covariance well conditioned at O(p²) a row, with no square root:

- Features are measured from the first row, which alone places the level. So no offset and no huge
  prior variance ever enters the arithmetic.
- A slope's prior is worth one row at its feature's spread, and is topped up as that grows.
  So no row can be far more informative than all that came before it.
- Only a symmetric matrix is ever added to the covariance or taken from it.

kernels/filters/kalman.h does the same, and lays its states out alike.
"""

from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.losses import Loss
from jwerm.losses.gamma import LEAST_MEAN
from jwerm.numerics.factor import divide
from jwerm.numerics.layouts import A, split
from jwerm.numerics.problems import FilterProblem, FilterSettings

LEVEL, ERROR, SLOPES = 0, 1, 2
"""The places in a state."""
PRIOR_GROWTH = np.e
"""A prior is topped up once its feature's variance has grown by this, which no data hit exactly."""
LARGEST_MOVE = 4
"""Of a row's log odds. One that was sure and wrong has no curvature, and would swing a filter."""


class Units(NamedTuple, Generic[A]):
    """What a series' complete rows say of its columns. All its filters share this."""

    rows: Float[A, " *series"]
    mean_weight: Float[A, " *series"]
    mean_target: Float[A, " *series"]
    origin: Float[A, "*series features"]  # The first row.
    mean: Float[A, "*series features"]  # From the origin.
    variance: Float[A, "*series features"]
    prior: Float[A, "*series features"]  # The precision of each slope's prior.


class FilterState(NamedTuple, Generic[A]):
    """The level in the mean is the one at the origin. A flat row holds each lower triangle."""

    units: Units[A]
    mean: Float[A, "*series filters features+2"]
    covariance: Float[A, "*series filters features+2 features+2"]

    @staticmethod
    def size(features: int, filters: int) -> int:
        n = features + SLOPES
        return 3 + 4 * features + filters * (n + n * (n + 1) // 2)

    @staticmethod
    def unpacked(cells: Float[np.ndarray, "*series cells"], p: int) -> "FilterState[np.ndarray]":
        n, lead = p + SLOPES, cells.shape[:-1]
        units = Units._make(split(cells, [()] * 3 + [(p,)] * 4))
        each = cells[..., 3 + 4 * p :].reshape(*lead, -1, n + n * (n + 1) // 2)
        covariance, (i, j) = np.empty((*each.shape[:-1], n, n)), np.tril_indices(n)
        covariance[..., i, j] = covariance[..., j, i] = each[..., n:]
        return FilterState(units, each[..., :n], covariance)

    def packed(self) -> Float[np.ndarray, "series cells"]:
        units, mean, covariance = jax.tree.map(np.asarray, self)
        each = np.dstack([mean, covariance[..., *np.tril_indices(mean.shape[-1])]])
        return np.column_stack([*units, each.reshape(len(each), -1)])


class Row(NamedTuple):
    """One that is missing has a weight of 0, and finite values."""

    values: Float[Array, "*rows features+1"]
    weight: Float[Array, " *rows"]
    gap: Float[Array, " *rows"]  # The time since the row before.


class Estimate(NamedTuple):
    """What a forecast needs of a `FilterState`."""

    is_fitted: Bool[Array, " *fits"]
    origin: Float[Array, "*fits features"]
    mean: Float[Array, "*fits filters features+2"]

    @classmethod
    def of(cls, state: FilterState) -> "Estimate":
        return cls(state.units.rows > 0, state.units.origin, state.mean)


def step(problem: FilterProblem, state: FilterState[Array], row: Row) -> FilterState[Array]:
    """Let a row's time pass, and learn from it."""
    before, target = state.units, row.values[-1]
    units = _with_row(before, row, problem.scales)
    weight = divide(row.weight, units.mean_weight)
    if problem.loss.predicts_counts and problem.scales:
        weight /= jnp.maximum(units.mean_target, 1)

    state = lax.cond(
        (units.prior > before.prior).any(),
        partial(_with_stronger_priors, before.prior),
        lambda same: same,
        state._replace(units=units),
    )
    later = _passed(problem.settings, state, row.gap)
    z = jnp.concatenate([jnp.ones(SLOPES, target.dtype), row.values[:-1] - units.origin])
    gain = (later.covariance * z[None, None]).sum(axis=2)
    variance = jnp.maximum((gain * z[None]).sum(axis=1), 0)
    score = (later.mean * z[None]).sum(axis=1)
    slope, curvature = _newton(problem.loss, score, target, weight * variance)
    inverse = weight / (1 + weight * curvature * variance)
    later = _corrected(later, gain, -slope * inverse, curvature * inverse)
    first = _started(problem, state, target, jnp.where(weight > 0, weight, 1))
    return jax.tree.map(partial(jnp.where, before.rows > 0), later, first)


def answer(
    problem: FilterProblem,
    estimates: Estimate,
    features: Float[Array, "queries features"],
    ahead: Float[Array, " queries"],
) -> tuple[Float[Array, "filters queries"], Float[Array, "filters queries 1+features"]]:
    """Give each query's predictions and coefficients, from its own estimate."""
    _, origin, mean = estimates
    decay = _decay(problem.settings.persistence[None], ahead[:, None])
    level, slopes = mean[..., LEVEL] + decay * mean[..., ERROR], mean[..., SLOPES:]
    score = level + (slopes * (features - origin)[:, None]).sum(axis=2)
    intercept = level - (slopes * origin[:, None]).sum(axis=2)
    return problem.loss.response(score).T, jnp.dstack([intercept, slopes]).swapaxes(0, 1)


def sweep(
    problem: FilterProblem, states: FilterState[Array], rows: Row, series: Int[Array, " rows"]
) -> tuple[FilterState[Array], Estimate]:
    """Take each row into its series' state. Also give the estimate after each."""

    def learn(states: FilterState[Array], at: tuple[Row, Array]) -> tuple[FilterState, Estimate]:
        row, own = at
        state = step(problem, jax.tree.map(lambda each: each[own], states), row)
        return jax.tree.map(lambda a, b: a.at[own].set(b), states, state), Estimate.of(state)

    return lax.scan(learn, states, (rows, series))


def sweep_afresh(problem: FilterProblem, rows: Row, opens: Bool[Array, " rows"]) -> Estimate:
    """Give the estimate after each row, starting from nothing at each that opens a series."""
    features, filters = rows.values.shape[1] - 1, len(problem.settings.level)
    nothing = FilterState.unpacked(np.zeros(FilterState.size(features, filters)), features)
    nothing = jax.tree.map(lambda cells: jnp.asarray(cells, rows.values.dtype), nothing)

    def learn(state: FilterState[Array], at: tuple[Row, Array]) -> tuple[FilterState, Estimate]:
        row, is_first = at
        state = step(problem, jax.tree.map(partial(jnp.where, is_first), nothing, state), row)
        return state, Estimate.of(state)

    return lax.scan(jax.checkpoint(learn, prevent_cse=False), nothing, (rows, opens))[1]


def _with_row(units: Units[Array], row: Row, scales: bool) -> Units[Array]:
    counts = (row.weight > 0).astype(row.weight.dtype)
    rows = units.rows + counts
    share, origin = divide(counts, rows), jnp.where(units.rows > 0, units.origin, row.values[:-1])
    origin *= jnp.sign(rows)
    change = row.values[:-1] - origin - units.mean
    mean = units.mean + share * change
    variance = (1 - share) * (units.variance + share * change**2)
    mean_weight = units.mean_weight + share * (row.weight - units.mean_weight)
    if not scales:
        mean, variance, mean_weight = -origin, jnp.sign(rows) + 0 * origin, jnp.sign(rows)
    mean_target = units.mean_target + share * (row.values[-1] - units.mean_target)
    prior = jnp.where(variance > PRIOR_GROWTH * units.prior, variance, units.prior)
    return Units(rows, mean_weight, mean_target, origin, mean, variance, prior)


def _with_stronger_priors(
    before: Float[Array, " features"], state: FilterState[Array]
) -> FilterState[Array]:
    """Observe each slope to be 0, with as much precision as its prior has gained."""
    gained = state.units.prior - before

    def observe(state: FilterState[Array], j: Array) -> tuple[FilterState[Array], None]:
        at, gain = SLOPES + j, state.covariance[:, SLOPES + j]
        kept = 1 / (1 + gained[j] * gain[:, at])
        state = _corrected(state, gain, -state.mean[:, at] * gained[j] * kept, gained[j] * kept)
        # Its own row is written again, in a form in which nothing cancels.
        own = gain * kept[:, None]
        own = own.at[:, at].add(jnp.where(before[j] == 0, divide(1 + 0 * gained[j], gained[j]), 0))
        covariance = state.covariance.at[:, at].set(own).at[..., at].set(own)
        return state._replace(covariance=covariance), None

    return lax.scan(observe, state, jnp.arange(len(before)))[0] if len(before) else state


def _passed(settings: FilterSettings, state: FilterState[Array], gap: Array) -> FilterState[Array]:
    units, covariance = state.units, state.covariance
    decay = _decay(settings.persistence, gap)
    kept = jnp.ones_like(state.mean).at[:, ERROR].set(decay)
    covariance *= kept[:, :, None] * kept[:, None]
    # A slope turns about its feature's mean, and so moves the level at the origin.
    noise = gap * settings.slopes[:, None] * divide(1 + 0 * units.variance, units.variance)[None]
    shift = noise * units.mean[None]
    level = gap * settings.level + (shift * units.mean[None]).sum(axis=1)
    diagonal = jnp.column_stack([level, settings.error * (1 - decay**2), noise])
    covariance = covariance.at[:, *np.diag_indices(kept.shape[1])].add(diagonal)
    covariance = covariance.at[:, LEVEL, SLOPES:].add(-shift).at[:, SLOPES:, LEVEL].add(-shift)
    return state._replace(mean=state.mean * kept, covariance=covariance)


def _decay(persistence: Array, time: Array) -> Array:
    """Give ``persistence ** time``, with a finite derivative at a persistence of 0."""
    is_positive = persistence > 0
    of_zero = jnp.where(time == 0, 1, jnp.where(time == 1, persistence, 0))
    return jnp.where(is_positive, jnp.where(is_positive, persistence, 1) ** time, of_zero)


def _corrected(
    state: FilterState[Array], gain: Float[Array, "filters n"], step: Array, share: Array
) -> FilterState[Array]:
    """Move the mean along the gain, and take the gain's square from the covariance."""
    square = gain[:, :, None] * gain[:, None] * share[:, None, None]
    return FilterState(state.units, state.mean + gain * step[:, None], state.covariance - square)


def _newton(loss: Loss, score: Array, target: Array, variance: Array) -> tuple[Array, Array]:
    """Give the loss's slope in the score, and a curvature under which one step is safe.

    ``variance`` is that of the score, times the row's weight.
    """
    mean = loss.response(score)
    if loss.predicts_probability:
        least = abs(mean - target) / LARGEST_MOVE - divide(jnp.ones_like(mean), variance)
        return mean - target, jnp.maximum(mean * (1 - mean), least)
    if loss.predicts_counts:  # The curvature at a mean that is far too low would overshoot.
        return mean - target, jnp.maximum(mean, (mean + target) / 2)
    if loss.has_log_link:  # The gamma loss, whose expected curvature is 1.
        ratio = target / jnp.maximum(mean, LEAST_MEAN)
        return 1 - ratio, jnp.maximum(1, (1 + ratio) / 2)
    if loss.is_squared or loss.form is None:
        return mean - target, jnp.ones_like(mean)
    delta = loss.form.high
    return jnp.clip(mean - target, -delta, delta), delta / jnp.maximum(abs(mean - target), delta)


def _started(
    problem: FilterProblem, state: FilterState[Array], target: Array, weight: Array
) -> FilterState[Array]:
    """Nothing is known of the level before the first row, so that row alone places it."""
    level, curvature, error = target, 1, problem.settings.error
    if problem.loss.predicts_counts:
        level, curvature = jnp.log(target + 0.5), target + 0.5
    elif problem.loss.has_log_link:
        level = jnp.log(jnp.maximum(target, LEAST_MEAN))
    if problem.loss.predicts_probability:
        level = jnp.log((target + 0.5) / (1.5 - target))
        curvature = (target + 0.5) * (1.5 - target) / 4
    corner = jnp.array([[error + 1 / (weight * curvature), -error], [-error, error]])
    covariance = state.covariance.at[:, :SLOPES, :SLOPES].set(jnp.moveaxis(corner, 2, 0))
    return state._replace(mean=state.mean.at[:, LEVEL].set(level), covariance=covariance)
