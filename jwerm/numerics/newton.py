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
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jwerm.common.arrays import Array
from jwerm.losses import Loss, Shape
from jwerm.numerics.problems import FitStatus

KINK, BALANCE, SETTLED, FLAT = 1e-8, 1e-9, 1e-3, 1e-10
FLOOR = 1e-13  # The curvature beyond the bend, as a share of that within it.
FINEST = 1e-3  # A typical error counts as at least this share of the targets' spread.
COARSER = 100  # The user's function is differenced, which costs digits.
_GOING = -1

_Bend = Callable[[Array], tuple[Array, Array]]


class Problem(NamedTuple):
    columns: Array  # (rows, n); those that are not kept are zero.
    target: Array
    weights: Array
    kept: Array
    Q: Array
    pull: Array
    start: Array
    typical: Array  # The size of a smooth loss's curvature; or else the targets' long-run spread.
    free: Array  # Without a penalty, so that it can be separable.


class _Point(NamedTuple):
    u: Array
    score: Array  # For a clipped loss, less the target.
    trouble: Array


def solve(loss: Loss, problems: Problem) -> tuple[Array, Array]:
    """The minimiser and the trouble of each problem in a batch."""

    def one(problem: Problem) -> tuple[Array, Array]:
        point = _Point(problem.start, problem.columns @ problem.start, jnp.array(_GOING))
        if loss.form is not None and loss.form.shape is not Shape.CLIPPED:
            point = _descend(problem, point, _smooth(loss, problem.target), 1e-14 * problem.typical)
        else:
            point = _in_rounds(loss, problem, point)
        return point.u, point.trouble

    return jax.vmap(one)(problems)


def _smooth(loss: Loss, target: Array) -> _Bend:
    def bend(score: Array) -> tuple[Array, Array]:
        if loss.form is not None and loss.form.shape is Shape.POISSON:
            mean = jnp.exp(jnp.clip(score, -700, 300))
            return mean - target, mean
        yes, no = jax.nn.sigmoid(score), jax.nn.sigmoid(-score)
        return (1 - target) * yes - target * no, yes * no

    return bend


def _in_rounds(loss: Loss, problem: Problem, point: _Point) -> _Point:
    """The errors may turn out far smaller than at the start, and the bend must then shrink too."""
    form, target, shares = loss.form, problem.target, problem.weights / problem.weights.sum()

    changes = target - target[-1]
    spread = _typical_size(changes, (shares > 0) & (changes != 0))
    finest = FINEST * jnp.where(spread > 0, spread, problem.typical)

    def bend_size(point: _Point) -> Array:
        errors = point.score - (target if form is None else 0)
        size = KINK * jnp.maximum(_typical_size(errors, shares), finest)
        if form is None:  # It may have a link of its own, under which errors say nothing.
            own = _typical_size(point.score, shares)
            return jnp.maximum(COARSER * jnp.minimum(size, KINK * jnp.maximum(own, 1)), 1e-9 * own)
        return jnp.maximum(form.width, size / (form.high - form.low))

    def once(loop: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, width = loop[0]._replace(trouble=jnp.array(_GOING)), bend_size(loop[0])
        if form is None:
            force = shares @ jnp.abs(loss.slope(point.score + width, target)) + 1e-100
            bend = partial(_averaged, loss, target, width, force)
            point = _descend(problem, point, bend, FLOOR * force / width, COARSER * BALANCE)
        else:
            bend = partial(_clipped, form.low, form.high, width)
            point = _descend(problem, point, bend, FLOOR / width, BALANCE)
        return point, width, loop[2] + 1

    point = point if form is None else point._replace(score=point.score - target)
    start = point, jnp.array(jnp.inf), jnp.array(0)
    return lax.while_loop(lambda s: (s[2] < 4) & (bend_size(s[0]) < s[1] / 10), once, start)[0]


def _typical_size(values: Array, weights: Array) -> Array:
    """A minority of huge values does not move it. Zero if none has weight."""
    sizes, shares = jnp.abs(values), weights / jnp.maximum(weights.sum(), 1e-300)

    def capped(loop: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        return loop[1], shares @ jnp.minimum(sizes, loop[1]), loop[2] + 1

    start = capped((0, shares @ sizes, 0))
    return lax.while_loop(lambda s: (s[1] < s[0] / 2) & (s[2] <= 60), capped, start)[0]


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
    problem: Problem, point: _Point, bend: _Bend, floor: Array, balance: float | None = None
) -> _Point:
    """``balance`` is the tolerance of a kinked loss, and None for a smooth one."""
    Z, _, weights, kept, Q, pull, _, typical, free = problem
    counts, scale = weights > 0, typical * weights.sum()

    def weighted(score: Array) -> tuple[Array, Array]:
        slope, curvature = bend(score)
        return jnp.where(counts, weights * slope, 0), jnp.where(counts, weights * curvature, 0)

    def iterate(loop: tuple[_Point, Array]) -> tuple[_Point, Array]:
        (u, score, _), (slope, curvature) = loop[0], weighted(loop[0].score)
        curvature += weights * floor
        gradient = slope @ Z + Q @ u - pull
        hessian = (Z.T * curvature) @ Z + Q
        hessian += jnp.diag(jnp.where(kept, 1e-15 * jnp.diag(hessian), typical))
        factor = jnp.linalg.cholesky(hessian)
        step = -jax.scipy.linalg.cho_solve((factor, True), gradient)
        move = jnp.where(counts, Z @ step, 0)
        descent, reach = -gradient @ step, jnp.abs(move).max()
        if balance is None:
            done = (reach <= SETTLED) | (descent <= 1e-20 * scale)
            flattest = jnp.fmin(jnp.diag(factor).min() ** 2, descent / (step @ step))
            flat = free & (flattest < FLAT * typical) & (descent < 1e-8 * scale)
        else:
            after, flat = weighted(score + move)[0], False
            imbalance = jnp.abs(after - slope - curvature * move).sum()
            done = imbalance <= balance * (jnp.abs(slope) + jnp.abs(after)).sum()
            digits = 1e-14 * jnp.minimum(jnp.abs(problem.target).max(), jnp.abs(score).max())
            done = jnp.isfinite(imbalance) & (done | ((balance > BALANCE) & (reach <= digits)))

        def along(t: Array) -> tuple[Array, Array]:
            slope, curvature = weighted(score + t * move)
            penalty = step @ (Q @ (u + t * step) - pull)
            return slope @ move + penalty, curvature @ move**2 + step @ Q @ step

        share, safe = (0.1, 2 / reach) if balance is None else (1e-3, jnp.inf)
        t = _search(along, share * descent, safe, done | flat)
        trouble = jnp.select(
            [~jnp.isfinite(descent), flat, done],
            [FitStatus.UNCONVERGED, FitStatus.SEPARABLE, FitStatus.NONE],
            _GOING,
        )
        moved = (
            jnp.where(jnp.isfinite(descent), a + t * b, a) for a, b in ((u, step), (score, move))
        )
        return _Point(next(moved), next(moved), trouble), loop[1] + 1

    limit = 100 if balance is None else 200 + 30 * len(kept)
    point, _ = lax.while_loop(
        lambda loop: (loop[0].trouble == _GOING) & (loop[1] < limit), iterate, (point, jnp.array(0))
    )
    return point._replace(
        trouble=jnp.where(point.trouble == _GOING, FitStatus.UNCONVERGED, point.trouble)
    )


def _search(along: _Bend, tolerance: Array, safe: Array, found: Array) -> Array:
    """A length at which the slope is near zero. Past the minimum, it must be under ``safe``."""

    def trial(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        t, low, high, count, _ = loop
        slope, curvature = along(t)
        good = (jnp.abs(slope) <= tolerance) & ~((slope > 0) & (t > safe))
        low, high = jnp.where(slope < 0, t, low), jnp.where(slope < 0, high, t)
        newton, spent = t - slope / curvature, (count == 120) | (high - low <= 1e-15 * low)
        t = jnp.select(
            [
                good,
                spent,
                high == jnp.inf,
                (newton > low) & (newton < high) & (count % 3 != 2),
                low == 0,
                high > 4 * low,
            ],
            [t, low, jnp.clip(newton, 2 * t, 32 * t), newton, high / 8, jnp.sqrt(low * high)],
            (low + high) / 2,
        )
        return t, low, high, count + 1, good | spent

    start = (*map(jnp.array, (1.0, 0.0, jnp.inf, 0)), found)
    return lax.while_loop(lambda loop: ~loop[-1], trial, start)[0]
