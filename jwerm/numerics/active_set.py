"""Least squares under an l1 penalty, bounds and a total, by the primal active-set method.

Each slope is either *held* at a bound or at zero, or *free* on one side of zero, where the penalty
is linear. A step solves exactly for the free slopes. If that takes one past a bound or zero, the
step stops there and holds it. If not, the held slope along which the objective falls fastest is
freed, and if there is none the minimum is found. See Nocedal and Wright, *Numerical Optimization*,
section 16.5. One more row seldom changes which slopes are held, so from the last fit a search
usually takes one step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.numerics import moments
from jwerm.numerics.layouts import Factor
from jwerm.numerics.problems import ConstrainedSettings

_VANISHING = 1e-11  # A ridge of this share of each column's squares picks the shortest of ties.
_TIED = 1e-9  # A pivot below this share of them means that there are ties.
_SETTLED = 1e-13  # A slope of the objective below this share of the fit's size is rounding error.
_CONSTANT = 1e-26  # A column whose scatter is below this share of its squares has not moved.


class Quadratic(NamedTuple):
    """The objective ``b'Hb / 2 - g'b + l1'|b|``. Tolerances are in units of each ``length``."""

    H: Float[Array, "p p"]
    g: Float[Array, " p"]
    l1: Float[Array, " p"]
    length: Float[Array, " p"]


class Minimum(NamedTuple):
    """One fit. If it ``has_ties``, other slopes are as good."""

    intercept: Float[Array, ""]
    slopes: Float[Array, " p"]
    has_ties: Bool[Array, ""]
    converged: Bool[Array, ""]


class _Point(NamedTuple):
    slopes: Float[Array, " p"]
    side: Float[Array, " p"]  # The sign of a free slope, and 0 for a held one.
    entered: Int[Array, ""]  # The slope that the last step freed, or -1.
    has_ties: Bool[Array, ""]
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


def moments_of(
    factor: Factor[Array], intercept: bool
) -> tuple[Float[Array, " p+1"], Float[Array, "p p+1"]]:
    """Multiply out one factor into the means and the centred products, with the target last."""
    first, upper = int(intercept), factor.upper + jnp.eye(len(factor.upper) + 1)[:-1]
    mean = upper[0, 1:] if intercept else jnp.zeros(upper.shape[1])
    rows, pivots = upper[first:, first:], factor.pivots[first:, None]
    scatter = jnp.where(pivots > 0, pivots * rows, 0)[:, :-1].T @ jnp.where(pivots > 0, rows, 0)
    has_moved = jnp.diag(scatter) > _CONSTANT * factor.squares[first:]
    return mean, jnp.where(has_moved[:, None] & jnp.append(has_moved, True)[None], scatter, 0)


def fit(
    mean: Float[Array, " p+1"],
    scatter: Float[Array, "p p+1"],
    covariance: Float[Array, " triangle"],
    setting: ConstrainedSettings[Array],
    start: Float[Array, " p"],
) -> Minimum:
    """Minimise under one setting, from slopes that meet its constraints."""
    quadratic = _posed(scatter, moments.square(covariance, len(mean)), setting)
    low, high, l1 = setting.low, setting.high, quadratic.l1
    is_free = (start > low) & (start < high) & ((start != 0) | (l1 == 0))
    # The total's multiplier is found from the free slopes, so there must be one.
    lacks_one = ((is_free * setting.summed).sum() == 0) & ~jnp.isnan(setting.total)
    is_free |= lacks_one & (jnp.arange(len(start)) == setting.summed.argmax())
    side = is_free * jnp.where((start > 0) | ((start == 0) & (high > 0)), 1.0, -1.0)
    no = jnp.array(False)
    point = lax.while_loop(
        lambda point: ~point.converged & (point.steps < 50 + 10 * len(start)),
        lambda point: _step(quadratic, setting, point),
        _Point(start, side, jnp.array(-1), no, no, jnp.array(0)),
    )
    intercept = mean[-1] - mean[:-1] @ point.slopes
    return Minimum(intercept, point.slopes, point.has_ties, point.converged)


def _posed(scatter: Array, covariance: Array, setting: ConstrainedSettings[Array]) -> Quadratic:
    # The anchor pulls towards slopes c for which S c is the features' covariance with the target.
    products, variances = scatter + setting.anchor * covariance[:-1], jnp.diag(covariance)[:-1]
    H, g = products[:, :-1] + setting.ridge * jnp.diag(variances), products[:, -1]
    least = jnp.where(jnp.diag(H) > 0, jnp.diag(H), jnp.inf).min()
    size = jnp.where(jnp.diag(H) > 0, jnp.diag(H), jnp.where(least < jnp.inf, least, 1))
    # The square of the total's shortfall is 0 wherever it holds, and fills a rank that it repairs.
    summed = setting.summed
    stiffness = jnp.where(jnp.isnan(setting.total), 0, summed / (summed / size).sum())
    typical = summed @ variances / jnp.maximum(summed.sum(), 1)
    target = jnp.where(covariance[-1, -1] > 0, covariance[-1, -1], typical)
    return Quadratic(
        H + _VANISHING * jnp.diag(size) + jnp.outer(stiffness, summed),
        g + stiffness * jnp.nan_to_num(setting.total),
        setting.l1 * jnp.sqrt(target) * jnp.sqrt(variances),
        jnp.sqrt(size),
    )


def _step(quadratic: Quadratic, setting: ConstrainedSettings[Array], point: _Point) -> _Point:
    b, side, l1 = point.slopes, point.side, quadratic.l1
    goal, multiplier, has_ties = _goal(quadratic, setting, b, side)
    low = jnp.where((l1 > 0) & (side > 0), jnp.maximum(setting.low, 0), setting.low)
    high = jnp.where((l1 > 0) & (side < 0), jnp.minimum(setting.high, 0), setting.high)
    allowed = jnp.clip(goal, low, high)
    is_last = (setting.summed > 0) & (jnp.abs(side) @ setting.summed == 1)
    blocks = (allowed != goal) & (~is_last | jnp.isnan(setting.total))
    shares = jnp.where(blocks, (allowed - b) / jnp.where(blocks, goal - b, 1), jnp.inf)
    blocked, share = shares.argmin(), jnp.minimum(shares.min(), 1)
    moved = jnp.clip(b + share * (goal - b), jnp.minimum(b, allowed), jnp.maximum(b, allowed))
    stopped = _Point(
        moved.at[blocked].set(allowed[blocked]),
        side.at[blocked].set(0),
        jnp.array(-1),
        has_ties,
        (blocked == point.entered) & ~(share > 0),  # It was freed by rounding error.
        point.steps + 1,
    )
    arrived = _freed(quadratic, setting, stopped._replace(slopes=allowed, side=side), multiplier)
    return jax.tree.map(lambda *both: jnp.where(blocks.any(), *both), stopped, arrived)


def _goal(
    quadratic: Quadratic, setting: ConstrainedSettings[Array], b: Array, side: Array
) -> tuple[Array, Array, Array]:
    """Find the best slopes with the held ones fixed, the total's multiplier, and any ties."""
    H, g, l1, length = quadratic
    total, summed, is_free = setting.total, setting.summed, side != 0
    held = jnp.where(is_free, 0, b)
    factor = jnp.linalg.cholesky(jnp.where(is_free[:, None] & is_free[None], H, jnp.eye(len(b))))
    sides = jnp.column_stack([g - l1 * side - H @ held, summed]) * is_free[:, None]
    goal, ones = jax.scipy.linalg.cho_solve((factor, True), sides).T
    goal, multiplier = jnp.where(is_free, goal, b), jnp.zeros(())
    for _ in range(2):  # The second pass removes what cancellation has left.
        excess = jnp.where(jnp.isnan(total), 0, (summed @ goal - total) / (summed @ ones))
        goal, multiplier = goal - excess * ones, multiplier + excess
    return goal, multiplier, (is_free & (jnp.diag(factor) ** 2 < _TIED * length**2)).any()


def _freed(
    quadratic: Quadratic, setting: ConstrainedSettings[Array], point: _Point, multiplier: Array
) -> _Point:
    """Free the held slope along which the objective falls fastest, or else say it has converged."""
    (H, g, l1, length), b = quadratic, point.slopes
    pull = g - multiplier * setting.summed - H @ b
    up = jnp.where(b < setting.high, pull - jnp.where(b >= 0, l1, -l1), 0)
    down = jnp.where(b > setting.low, jnp.where(b > 0, l1, -l1) - pull, 0)
    rounding = _SETTLED * (jnp.abs(g) + l1)
    descents = jnp.where(point.side == 0, (jnp.maximum(up, down) - rounding) / length, 0)
    chosen = descents.argmax()
    is_positive = jnp.where(up > down, b >= 0, b > 0)[chosen]
    return point._replace(
        side=point.side.at[chosen].set(jnp.where(is_positive, 1.0, -1.0)),
        entered=chosen,
        converged=descents[chosen] <= _SETTLED * (length @ jnp.abs(b)),
    )
