"""Newton's method for a weighted convex loss plus ``u'Qu / 2 - pull'u``.

The columns are about orthonormal under the weights, so tolerances do not depend on units. Each
step's length is found by a search along it.

- A smooth loss has converged once a step moves no row's score by more than ``SETTLED``; that step
  leaves an error of about its square. It is separable if the loss has gone flat in some direction.
- A kink is rounded off over a small share of a typical error, and the search is nearly exact, so
  each step brings a row into the bend or takes one out, as the simplex method would. It has
  converged once the slopes that a step's quadratic model promises, which balance exactly, are the
  true ones.
- The user's function is averaged over a small neighbourhood, and then treated like a kinked one.

kernels/convex/newton.h has the same constants and takes the same steps, so that both stop at the
same point.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.losses import Loss, Shape
from jwerm.numerics.factor import divide
from jwerm.numerics.problems import FitStatus

SETTLED = 1e-3
FINEST = 1e-3  # A typical error counts as at least this share of the targets' spread.
COARSER = 100  # The user's function is differenced, which costs digits, so its bend is wider.
SMOOTH = Shape.LOGISTIC, Shape.POISSON, Shape.GAMMA
_RUNNING = -1

_Derivatives = Callable[[Array], tuple[Array, Array]]
"""Gives a function's slope and curvature at some points."""


class Tolerances(NamedTuple):
    """What counts as small in a convex fit. The defaults are for float64."""

    rank: float = 1e-12  # An axis with no larger eigenvalue is empty.
    span: float = 1e-5  # A row with more than this along an empty axis lies outside the span.
    kink: float = 1e-8  # The share of a typical error over which a kink is rounded off.
    jump: float = 1e-3  # The user's function has a kink where its slope jumps by this share.
    balance: float = 1e-9  # The share by which promised and true slopes may differ.
    coarse_balance: float = 1e-7  # The same for the user's function.
    flat: float = 1e-10  # A curvature below this share of a typical one counts as none.
    stalled: float = 1e-8  # So does a descent below this share of the loss, where that is flat.
    floor: float = 1e-13  # The curvature beyond the bend, as a share of that within it.
    rounding: float = 1e-15  # A few units in the last place.
    tiny: float = 1e-145  # Its inverse may still be multiplied by ordinary numbers.
    exponent: float = 300  # The same holds for the exponential of this.

    @classmethod
    def of(cls, array: Array) -> "Tolerances":
        """Give those that suit an array's precision."""
        return cls() if array.dtype == jnp.float64 else _FLOAT32


_FLOAT32 = Tolerances(
    rank=1e-5,
    span=1e-2,
    kink=1e-5,
    jump=3e-2,
    balance=1e-4,
    coarse_balance=1e-3,
    flat=1e-5,
    stalled=1e-4,
    floor=1e-6,
    rounding=5e-7,
    tiny=1e-15,
    exponent=40,
)


class Problem(NamedTuple):
    """One fit, in coordinates ``u`` in which its columns are about orthonormal."""

    columns: Float[Array, "rows n"]  # Those that are not kept are zero.
    target: Float[Array, " rows"]
    weights: Float[Array, " rows"]
    kept: Bool[Array, " n"]
    Q: Float[Array, "n n"]
    pull: Float[Array, " n"]
    start: Float[Array, " n"]
    typical: Float[Array, ""]  # A smooth loss's curvature, or else the targets' long-run spread.
    free: Bool[Array, ""]  # It has no penalty, so it can be separable.


class _Point(NamedTuple):
    u: Float[Array, " n"]
    score: Float[Array, " rows"]  # For a clipped loss, this is less the target.
    status: Int[Array, ""]


def has_shape(loss: Loss, *shapes: Shape) -> bool:
    """Tell whether a loss has one of these formulas. The user's function has none."""
    return loss.form is not None and loss.form.shape in shapes


def smooth_range(loss: Loss) -> float:
    """Give the distance in the score over which a curvature holds: 0 at a kink, or if unknown."""
    if loss.form is None:
        return 0
    return 1 if has_shape(loss, *SMOOTH) else loss.form.width * loss.form.high


def derivatives_at(loss: Loss, score: Array, target: Array) -> tuple[Array, Array]:
    """Give the slope and the curvature of a built-in loss that has no kink."""
    if (form := loss.form) is not None and form.shape is Shape.CLIPPED:
        return _clipped(form.low, form.high, jnp.asarray(form.width), score - target)
    return _smooth(loss, target)(score)


def solve(
    loss: Loss, problem: Problem
) -> tuple[Float[Array, " n"], Int[Array, ""], Float[Array, ""]]:
    """Return the minimiser, its `FitStatus`, and how far to either side a kink was rounded off."""
    point = _Point(problem.start, problem.columns @ problem.start, jnp.array(_RUNNING))
    if has_shape(loss, *SMOOTH):
        floor = 10 * Tolerances.of(point.u).rounding * problem.typical
        point, bend = _descend(loss, problem, point, _smooth(loss, problem.target), floor), 0.0
    else:
        point, bend = _descend_smoothed(loss, problem, point)
    return point.u, point.status, jnp.asarray(bend, float)


def _smooth(loss: Loss, target: Array) -> _Derivatives:
    def derivatives(score: Array) -> tuple[Array, Array]:
        if has_shape(loss, Shape.POISSON):
            mean = jnp.exp(jnp.minimum(score, Tolerances.of(score).exponent))
            return mean - target, mean
        if has_shape(loss, Shape.GAMMA):
            ratio = target * jnp.exp(jnp.minimum(-score, Tolerances.of(score).exponent))
            return 1 - ratio, ratio
        yes, no = jax.nn.sigmoid(score), jax.nn.sigmoid(-score)
        return (1 - target) * yes - target * no, yes * no

    return derivatives


def _descend_smoothed(loss: Loss, problem: Problem, point: _Point) -> tuple[_Point, Array]:
    """Round off the kinks and descend, up to four times. Also give the reach of the last bend.

    The errors may turn out far smaller than at the start, and the bend must then shrink too.
    """
    form, target, small = loss.form, problem.target, Tolerances.of(point.u)
    shares = problem.weights / problem.weights.sum()

    changes = target - target[-1]
    spread = _typical_size(changes, (shares > 0) & (changes != 0))
    finest = FINEST * jnp.where(spread > 0, spread, problem.typical)

    def smoothing_width(point: _Point) -> Array:
        errors = point.score - (target if form is None else 0)
        size = jnp.maximum(_typical_size(errors, shares), finest)
        if form is None:  # It may have a link of its own, under which errors say nothing.
            own = _typical_size(point.score, shares)
            size = jnp.minimum(size, jnp.maximum(own, 1))
            return COARSER * small.kink * jnp.maximum(size, FINEST * own)
        return jnp.maximum(form.width, small.kink * size / (form.high - form.low))

    def once(loop: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, _, descents = loop
        width = smoothing_width(point)
        point = point._replace(status=jnp.array(_RUNNING))
        if form is None:
            force = shares @ jnp.abs(loss.slope(point.score + width, target)) + small.tiny
            derivatives = partial(_averaged, loss, target, width, small.jump * force)
            floor = small.floor * force / width
        else:
            derivatives = partial(_clipped, form.low, form.high, width)
            floor = small.floor / width
        return _descend(loss, problem, point, derivatives, floor), width, descents + 1

    def is_too_wide(loop: tuple[_Point, Array, Array]) -> Array:
        point, width, descents = loop
        return (descents == 0) | ((descents < 4) & (smoothing_width(point) < width / 10))

    if form is not None:
        point = point._replace(score=point.score - target)
    point, width, _ = lax.while_loop(is_too_wide, once, (point, jnp.zeros(()), jnp.array(0)))
    return point, width if form is None else width * max(-form.low, form.high)


def _typical_size(values: Float[Array, " rows"], weights: Array) -> Float[Array, ""]:
    """Give a mean size that a minority of huge values does not move, or zero if none has weight."""
    sizes = jnp.abs(values)
    shares = divide(weights, weights.sum())

    def cap_at_mean(loop: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        _, mean, count = loop
        return mean, shares @ jnp.minimum(sizes, mean), count + 1

    def has_halved(loop: tuple[Array, Array, int]) -> Array:
        cap, mean, count = loop
        return (count == 0) | ((mean < cap / 2) & (count <= 60))

    mean = shares @ sizes
    cap, _, _ = lax.while_loop(has_halved, cap_at_mean, (mean, mean, 0))
    return cap


def _clipped(low: float, high: float, width: Array, error: Array) -> tuple[Array, Array]:
    slope = jnp.clip(error / width, low, high)
    return slope, ((slope > low) & (slope < high)) / width


def _averaged(
    loss: Loss, target: Array, reach: Array, jump: Array, score: Array
) -> tuple[Array, Array]:
    left, right = (loss.slope(score + side, target) for side in (-reach, reach))
    across = (loss(score + reach, target) - loss(score - reach, target)) / (2 * reach)
    slope = jnp.where(right - left > jump, across, (left + right) / 2)
    return slope, jnp.maximum(right - left, 0) / (2 * reach)


def _descend(
    loss: Loss, problem: Problem, point: _Point, derivatives: _Derivatives, floor: Array
) -> _Point:
    """Take Newton's steps. Every row's curvature is raised by ``floor``."""
    Z, Q, pull = problem.columns, problem.Q, problem.pull
    target, weights, typical = problem.target, problem.weights, problem.typical
    is_smooth, small = has_shape(loss, *SMOOTH), Tolerances.of(Z)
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
        noise = small.rounding * jnp.diag(hessian)
        factor = jnp.linalg.cholesky(hessian + jnp.diag(jnp.where(problem.kept, noise, typical)))
        step = -jax.scipy.linalg.cho_solve((factor, True), gradient)
        move = jnp.where(counts, Z @ step, 0)
        descent = -gradient @ step
        reach = jnp.abs(move).max()
        if is_smooth:
            done = (reach <= SETTLED) | (descent <= small.flat**2 * scale)
            least = small.flat * typical
            flat = (jnp.diag(factor).min() ** 2 < least) | (descent < least * (step @ step))
            flat &= descent < small.stalled * scale
            if has_shape(loss, Shape.LOGISTIC):  # The scores may put every row on its own side.
                flat |= (~counts | ((target == (score > 0)) & (score != 0))).all()
            flat &= problem.free
        else:
            flat = False
            after, _ = weighted(score + move)
            imbalance = jnp.abs(after - slope - curvature * move).sum()
            # Beside a narrow bend, rounding blurs a penalty's curvature, and so spoils long steps.
            imbalance += noise.max() * jnp.sqrt(weights.sum() * (step @ step))
            balance = small.coarse_balance if loss.form is None else small.balance
            done = imbalance <= balance * (jnp.abs(slope) + jnp.abs(after)).sum()
            if loss.form is None:
                size = jnp.minimum(jnp.abs(target).max(), jnp.abs(score).max())
                done |= reach <= 10 * small.rounding * size
            done &= jnp.isfinite(imbalance)

        def along(t: Array) -> tuple[Array, Array]:
            slope, curvature = weighted(score + t * move)
            penalty = step @ (Q @ (u + t * step) - pull)
            return slope @ move + penalty, curvature @ move**2 + step @ Q @ step

        if is_smooth:  # A short step is sure to descend.
            t = _line_search(along, 0.1 * descent, done | flat | (reach < 0.5), reach)
        else:
            t = _line_search(along, 1e-3 * descent, done)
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
        limit = 100 if is_smooth else 200 + 30 * len(problem.kept)
        return (point.status == _RUNNING) & (steps < limit)

    point, _ = lax.while_loop(is_running, iterate, (point, jnp.array(0)))
    return point._replace(
        status=jnp.where(point.status == _RUNNING, FitStatus.UNCONVERGED, point.status)
    )


def _line_search(
    along: _Derivatives, tolerance: Array, found: Array, reach: Array | None = None
) -> Array:
    """Find a length at which the slope is near zero. It is 1 if it is ``found`` already.

    A smooth loss gives the ``reach`` of a whole step, and may pass its minimum only if no score
    then moves by over 2.
    """

    def trial(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        t, low, high, count, _ = loop
        slope, curvature = along(t)
        good = jnp.abs(slope) <= tolerance
        low, high = jnp.where(slope < 0, t, low), jnp.where(slope < 0, high, t)
        newton = jnp.where(curvature > 0, t - divide(slope, curvature), jnp.inf)
        spent = (count == 120) | (high - low <= Tolerances.of(t).rounding * low)
        is_bracketed = (newton > low) & (newton < high)
        if reach is not None:
            good &= ~((slope > 0) & (t * reach > 2))
            is_bracketed &= low > 0
        # The first case that holds gives the next length. Every third trial bisects.
        cases = (
            (good, t),
            (spent, low),
            (high == jnp.inf, jnp.clip(newton, 2 * t, 32 * t)),
            (is_bracketed & (count % 3 != 2), newton),
            (low == 0, high / 8),
            (high > 4 * low, jnp.sqrt(low * jnp.where(low > 0, high, 0))),
        )
        t = (low + high) / 2
        for holds, length in reversed(cases):
            t = jnp.where(holds, length, t)
        return t, low, high, count + 1, good | spent

    def is_searching(loop: tuple[Array, ...]) -> Array:
        *_, found = loop
        return ~found

    start = jnp.ones(()), jnp.zeros(()), jnp.full((), jnp.inf), jnp.array(0), found
    t, *_ = lax.while_loop(is_searching, trial, start)
    return t
