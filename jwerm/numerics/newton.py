"""Newton's method for a weighted convex loss plus ``u'Qu / 2 - pull'u``.

The columns are about orthonormal under the weights, so tolerances do not depend on units. Each
step's length is found by a search along it.

- A smooth loss has converged once a step moves no row's score by more than ``SETTLED``; that step
  leaves an error of about its square. It is separable if the loss has gone flat in some direction.
- A kink is rounded off over ``KINK`` of a typical error, and the search is nearly exact, so each
  step brings a row into the bend or takes one out, as the simplex method would. It has converged
  once the slopes that a step's quadratic model promises, which balance exactly, are the true ones.
- The user's function is averaged over a small neighbourhood, and then treated like a kinked one.

kernels/convex/newton.h has the same constants.
"""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.losses import Loss, Shape
from jwerm.numerics.layouts import A
from jwerm.numerics.problems import FitStatus

KINK = 1e-8
BALANCE = 1e-9  # The share by which promised and true slopes may differ.
SETTLED = 1e-3
FLAT = 1e-10  # A curvature below this share of a typical one counts as none.
FLOOR = 1e-13  # The curvature beyond the bend, as a share of that within it.
FINEST = 1e-3  # A typical error counts as at least this share of the targets' spread.
COARSER = 100  # The user's function is differenced, which costs digits.
_RUNNING = -1

_Derivatives = Callable[[Array], tuple[Array, Array]]
"""Gives a function's slope and curvature at some points."""


class Problem(NamedTuple, Generic[A]):
    """One fit, in coordinates ``u`` in which its columns are about orthonormal."""

    columns: Float[A, "rows n"]  # Those that are not kept are zero.
    target: Float[A, " rows"]
    weights: Float[A, " rows"]
    kept: Bool[A, " n"]
    Q: Float[A, "n n"]
    pull: Float[A, " n"]
    start: Float[A, " n"]
    typical: Float[A, ""]  # A smooth loss's curvature, or else the targets' long-run spread.
    free: Bool[A, ""]  # It has no penalty, so it can be separable.


class _Point(NamedTuple):
    u: Float[Array, " n"]
    score: Float[Array, " rows"]  # For a clipped loss, this is less the target.
    status: Int[Array, ""]


def solve(
    loss: Loss, problems: Problem[Array]
) -> tuple[Float[Array, "batch n"], Int[Array, " batch"]]:
    """Return the minimiser and the `FitStatus` of each of some stacked problems."""

    def one(problem: Problem[Array]) -> tuple[Array, Array]:
        point = _Point(problem.start, problem.columns @ problem.start, jnp.array(_RUNNING))
        if loss.form is not None and loss.form.shape is not Shape.CLIPPED:
            point = _descend(problem, point, _smooth(loss, problem.target), 1e-14 * problem.typical)
        else:
            point = _descend_smoothed(loss, problem, point)
        return point.u, point.status

    return jax.vmap(one)(problems)


def _smooth(loss: Loss, target: Array) -> _Derivatives:
    def derivatives(score: Array) -> tuple[Array, Array]:
        if loss.form is not None and loss.form.shape is Shape.POISSON:
            mean = jnp.exp(jnp.clip(score, -700, 300))
            return mean - target, mean
        yes, no = jax.nn.sigmoid(score), jax.nn.sigmoid(-score)
        return (1 - target) * yes - target * no, yes * no

    return derivatives


def _descend_smoothed(loss: Loss, problem: Problem[Array], point: _Point) -> _Point:
    """Round off the kinks and descend, up to four times.

    The errors may turn out far smaller than at the start, and the bend must then shrink too.
    """
    form, target = loss.form, problem.target
    shares = problem.weights / problem.weights.sum()

    changes = target - target[-1]
    spread = _typical_size(changes, (shares > 0) & (changes != 0))
    finest = FINEST * jnp.where(spread > 0, spread, problem.typical)

    def smoothing_width(point: _Point) -> Array:
        errors = point.score - (target if form is None else 0)
        size = KINK * jnp.maximum(_typical_size(errors, shares), finest)
        if form is None:  # It may have a link of its own, under which errors say nothing.
            own = _typical_size(point.score, shares)
            return jnp.maximum(COARSER * jnp.minimum(size, KINK * jnp.maximum(own, 1)), 1e-9 * own)
        return jnp.maximum(form.width, size / (form.high - form.low))

    def once(loop: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, _, descents = loop
        width = smoothing_width(point)
        point = point._replace(status=jnp.array(_RUNNING))
        if form is None:
            force = shares @ jnp.abs(loss.slope(point.score + width, target)) + 1e-100
            derivatives = partial(_averaged, loss, target, width, force)
            point = _descend(problem, point, derivatives, FLOOR * force / width, COARSER * BALANCE)
        else:
            derivatives = partial(_clipped, form.low, form.high, width)
            point = _descend(problem, point, derivatives, FLOOR / width, BALANCE)
        return point, width, descents + 1

    def is_too_wide(loop: tuple[_Point, Array, Array]) -> Array:
        point, width, descents = loop
        return (descents < 4) & (smoothing_width(point) < width / 10)

    if form is not None:
        point = point._replace(score=point.score - target)
    point, _, _ = lax.while_loop(is_too_wide, once, (point, jnp.array(jnp.inf), jnp.array(0)))
    return point


def _typical_size(values: Float[Array, " rows"], weights: Array) -> Float[Array, ""]:
    """Give a mean size that a minority of huge values does not move, or zero if none has weight."""
    sizes = jnp.abs(values)
    shares = weights / jnp.maximum(weights.sum(), 1e-300)

    def cap_at_mean(loop: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        _, mean, count = loop
        return mean, shares @ jnp.minimum(sizes, mean), count + 1

    def has_halved(loop: tuple[Array, Array, int]) -> Array:
        cap, mean, count = loop
        return (mean < cap / 2) & (count <= 60)

    mean = shares @ sizes
    cap, _, _ = lax.while_loop(has_halved, cap_at_mean, cap_at_mean((mean, mean, 0)))
    return cap


def _clipped(low: float, high: float, width: Array, error: Array) -> tuple[Array, Array]:
    slope = jnp.clip(error / width, low, high)
    return slope, ((slope > low) & (slope < high)) / width


def _averaged(
    loss: Loss, target: Array, reach: Array, force: Array, score: Array
) -> tuple[Array, Array]:
    left, right = (loss.slope(score + side, target) for side in (-reach, reach))
    across = (loss(score + reach, target) - loss(score - reach, target)) / (2 * reach)
    slope = jnp.where(right - left > 1e-3 * force, across, (left + right) / 2)
    return slope, jnp.maximum(right - left, 0) / (2 * reach)


def _descend(
    problem: Problem[Array],
    point: _Point,
    derivatives: _Derivatives,
    floor: Array,
    balance: float | None = None,
) -> _Point:
    """Take Newton's steps. ``balance`` is a kinked loss's tolerance, and None for a smooth one."""
    Z, Q, pull = problem.columns, problem.Q, problem.pull
    weights, typical = problem.weights, problem.typical
    counts = weights > 0
    scale = typical * weights.sum()

    def weighted(score: Array) -> tuple[Array, Array]:
        slope, curvature = derivatives(score)
        return jnp.where(counts, weights * slope, 0), jnp.where(counts, weights * curvature, 0)

    def iterate(loop: tuple[_Point, Array]) -> tuple[_Point, Array]:
        (u, score, _), steps = loop
        slope, curvature = weighted(score)
        curvature += weights * floor
        gradient = slope @ Z + Q @ u - pull
        hessian = (Z.T * curvature) @ Z + Q
        hessian += jnp.diag(jnp.where(problem.kept, 1e-15 * jnp.diag(hessian), typical))
        factor = jnp.linalg.cholesky(hessian)
        step = -jax.scipy.linalg.cho_solve((factor, True), gradient)
        move = jnp.where(counts, Z @ step, 0)
        descent = -gradient @ step
        reach = jnp.abs(move).max()
        if balance is None:
            done = (reach <= SETTLED) | (descent <= 1e-20 * scale)
            flattest = jnp.fmin(jnp.diag(factor).min() ** 2, descent / (step @ step))
            flat = problem.free & (flattest < FLAT * typical) & (descent < 1e-8 * scale)
        else:
            flat = False
            after, _ = weighted(score + move)
            imbalance = jnp.abs(after - slope - curvature * move).sum()
            done = imbalance <= balance * (jnp.abs(slope) + jnp.abs(after)).sum()
            digits = 1e-14 * jnp.minimum(jnp.abs(problem.target).max(), jnp.abs(score).max())
            done = jnp.isfinite(imbalance) & (done | ((balance > BALANCE) & (reach <= digits)))

        def along(t: Array) -> tuple[Array, Array]:
            slope, curvature = weighted(score + t * move)
            penalty = step @ (Q @ (u + t * step) - pull)
            return slope @ move + penalty, curvature @ move**2 + step @ Q @ step

        share, safe = (0.1, 2 / reach) if balance is None else (1e-3, jnp.inf)
        t = _line_search(along, share * descent, safe, done | flat)
        status = jnp.select(
            [~jnp.isfinite(descent), flat, done],
            [FitStatus.UNCONVERGED, FitStatus.SEPARABLE, FitStatus.NONE],
            _RUNNING,
        )
        u = jnp.where(jnp.isfinite(descent), u + t * step, u)
        moved = jnp.where(jnp.isfinite(descent), score + t * move, score)
        return _Point(u, moved, status), steps + 1

    def is_running(loop: tuple[_Point, Array]) -> Array:
        point, steps = loop
        limit = 100 if balance is None else 200 + 30 * len(problem.kept)
        return (point.status == _RUNNING) & (steps < limit)

    point, _ = lax.while_loop(is_running, iterate, (point, jnp.array(0)))
    return point._replace(
        status=jnp.where(point.status == _RUNNING, FitStatus.UNCONVERGED, point.status)
    )


def _line_search(along: _Derivatives, tolerance: Array, safe: Array | float, found: Array) -> Array:
    """Find a length at which the slope is near zero. Past the minimum, it is under ``safe``."""

    def trial(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        t, low, high, count, _ = loop
        slope, curvature = along(t)
        good = (jnp.abs(slope) <= tolerance) & ~((slope > 0) & (t > safe))
        low, high = jnp.where(slope < 0, t, low), jnp.where(slope < 0, high, t)
        newton = t - slope / curvature
        spent = (count == 120) | (high - low <= 1e-15 * low)
        is_bracketed = (newton > low) & (newton < high)
        # The first case that holds gives the next length. Every third trial bisects.
        cases, lengths = zip(
            (good, t),
            (spent, low),
            (high == jnp.inf, jnp.clip(newton, 2 * t, 32 * t)),
            (is_bracketed & (count % 3 != 2), newton),
            (low == 0, high / 8),
            (high > 4 * low, jnp.sqrt(low * high)),
            strict=True,
        )
        t = jnp.select(cases, lengths, (low + high) / 2)
        return t, low, high, count + 1, good | spent

    def is_searching(loop: tuple[Array, ...]) -> Array:
        *_, found = loop
        return ~found

    start = jnp.array(1.0), jnp.array(0.0), jnp.array(jnp.inf), jnp.array(0), found
    t, *_ = lax.while_loop(is_searching, trial, start)
    return t
