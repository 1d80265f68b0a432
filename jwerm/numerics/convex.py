"""Linear fits under a convex loss: one scheme's, at one origin after another.

Rows are centred, and turned onto axes on which their weighted products and the penalty sum to the
identity. Axes that the rows leave empty are left out, which gives the shortest slopes in
standardised units. These functions serve the xla engine and traced calls alike, and
kernels/convex/ does the same in C++, but turns only rows that are badly conditioned.
"""

from collections.abc import Collection
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import namespace
from jwerm.losses import Loss, Shape
from jwerm.numerics import moments, newton
from jwerm.numerics.factor import divide
from jwerm.numerics.layouts import A, Solution
from jwerm.numerics.newton import Tolerances, has_shape
from jwerm.numerics.problems import (
    Answers,
    ConvexProblem,
    ConvexSettings,
    FitStatus,
    LongRun,
    SweepBlock,
)
from jwerm.weights.grid import ArrayT

STAND_IN_RIDGE = 0.125  # One row's worth, at the logistic loss's greatest curvature.
SEARCH_GROWTH = (
    16  # A fit that steps is searched for again once its rows have grown by one in so many.
)
CHECKED_ROWS = 32  # A step is judged by the new rows, and by so many before them.


class Form(NamedTuple):
    """What is fixed as a program is compiled. No fit holds more than ``length`` rows."""

    loss: Loss
    intercept: bool
    length: int
    may_step: bool = False  # Whether a scheme may have longest_step.


class History(NamedTuple, Generic[A]):
    """The rows to learn from, group after group."""

    values: Float[A, "rows features+1"]  # The target is last.
    weights: Float[A, " rows"]
    ticks: Int[A, " rows"]  # Ages are differences of these.
    profiles: Float[A, "profiles+1 ages"]  # The last is all ones, for a scheme that has none.


class Runs(NamedTuple):
    """The runs of a block's queries that know the same rows. Each has one origin."""

    query: Int[np.ndarray, " origins"]  # One of its queries.
    series: Int[np.ndarray, " origins"]
    owners: Int[np.ndarray, " queries"]  # Each query's run.

    @classmethod
    def of(cls, block: SweepBlock) -> "Runs":
        counts = block.spans.queries
        closes = ragged.closes(block.known[: counts.sum()], counts)
        return cls(np.flatnonzero(closes), ragged.owners(counts)[closes], closes.cumsum() - closes)


class Origins(NamedTuple, Generic[A]):
    """The points at which fits are made. Rows are given by their places in the history."""

    known: Float[A, " *origins"]  # How many rows its group has had.
    is_first: Bool[A, " *origins"]  # Whether a new group begins, which has no earlier fit.
    oldest: Int[A, " *origins"]  # The first row that it may use.
    newest: Int[A, " *origins"]  # The last known row that has weight, if not before the oldest.
    now: Int[A, " *origins"]  # The ticks of the last known row.
    covariance: Float[A, "*origins triangle"]  # These three are as in `LongRun`.
    mean_weight: Float[A, " *origins"]
    anchors: Float[A, "*origins 1+features"]


class Objective(NamedTuple):
    """The weighted losses of some rows, plus ``unit * (b'Pb - 2 pull'b)``.

    The first row is not the history's. It has weight only if the others have none or are all of
    one class, and then lies at their centre, half way between the classes.
    """

    columns: Float[Array, "rows n"]  # The intercept's, and then the centred features.
    target: Float[Array, " rows"]
    weights: Float[Array, " rows"]
    P: Float[Array, "n n"]
    pull: Float[Array, " n"]
    unit: Float[Array, ""]
    centre: Float[Array, " n"]
    one_row: Float[Array, ""]  # The weight that a query has in its leverage.
    spread: Float[Array, ""]  # The targets' deviation in the long run.
    rows: Int[Array, ""]  # How many of the history's it holds, or zero if none has weight.
    is_stand_in: Bool[Array, ""]

    def products(self) -> Float[Array, "n n"]:
        return (self.columns.T * self.weights) @ self.columns + self.P


class Found(NamedTuple):
    """A solution, with what its derivative needs to know of the search."""

    solution: Solution[Array]
    origin: Int[Array, " *fits"]  # The place of the origin at which it was made.
    bend: Float[Array, " *fits"]  # How far to either side a kink was rounded off.


def laid_out(
    problem: ConvexProblem, block: SweepBlock, long_run: LongRun, runs: Runs
) -> tuple[History, Origins]:
    """Give a block's rows and origins, as arrays of the block's own kind."""
    xp = namespace(block, long_run)
    ticks = xp.arange(len(block.rows)) if block.clock is None else block.clock
    profiles = xp.vstack([problem.profiles, xp.ones(problem.profiles.shape[1])])
    known, start = block.known[runs.query], block.spans.row[runs.series]
    weighted_before = xp.append(0, xp.cumsum(block.weights > 0))
    anchors = xp.zeros((len(known), block.features + 1))
    origins = Origins(
        known=(block.spans.first_row[runs.series] + known).astype(float),
        is_first=xp.diff(runs.series, prepend=-1) > 0,
        oldest=start + problem.oldest[runs.query],
        newest=xp.maximum(weighted_before.searchsorted(weighted_before[start + known]), start) - 1,
        now=xp.append(0, ticks)[start + known],
        covariance=long_run.covariance[runs.query],
        mean_weight=long_run.mean_weight[runs.query],
        anchors=anchors if long_run.anchors is None else long_run.anchors[runs.query],
    )
    return History(block.rows, block.weights, ticks, profiles), origins


def is_due(fit: Solution, known: ArrayT, patience: Float[np.ndarray, ""]) -> ArrayT:
    """Tell whether a fit has waited for enough new rows."""
    return (known != fit.known) & ((known - fit.known) * patience >= fit.rows)


def search(
    form: Form,
    history: History[Array],
    settings: ConvexSettings,
    origins: Origins[Array],
    fit: Solution[Array],
) -> Found:
    """Give the fit in force at each origin. Each starts from the last, the first from ``fit``."""

    def refit(last: Found, place: Array, origin: Origins[Array]) -> Found:
        fit = last.solution
        is_warm = (fit.rows > 0) & (fit.trouble != FitStatus.UNCONVERGED)

        def attempt(loop: tuple[Found, Array, Array, Array]) -> tuple[Found, Array, Array, Array]:
            """A warm start that fails is tried cold, and a separable fit with more ridge."""
            _, is_stand_in, starts_warm, _ = loop
            objective = objective_at(form, history, settings, origin, is_stand_in)
            is_free = (settings.ridge == 0) & (settings.anchor == 0)
            solution, bend = _minimum(form, objective, fit, starts_warm, is_free)
            is_stuck = starts_warm & (solution.trouble == FitStatus.UNCONVERGED)
            needs_ridge = (solution.trouble == FitStatus.SEPARABLE) & ~objective.is_stand_in
            found = Found(solution._replace(known=origin.known), place, bend)
            return found, is_stand_in | needs_ridge, is_warm & ~is_stuck, is_stuck | needs_ridge

        is_trusted = jnp.array(False)
        if form.may_step:
            stepped, is_trusted = lax.cond(
                settings.longest_step > 0,
                lambda: _stepped(form, history, settings, origin, fit),
                lambda: (fit, jnp.array(False)),
            )
            last = last._replace(solution=stepped)
        start = last, jnp.array(False), is_warm, ~is_trusted
        return lax.while_loop(lambda loop: loop[-1], attempt, start)[0]

    def step(last: Found, place: Array) -> tuple[Found, Found]:
        origin = jax.tree.map(lambda field: field[place], origins)
        last = jax.tree.map(lambda field: jnp.where(origin.is_first, 0, field), last)
        due = is_due(last.solution, origin.known, settings.patience)
        found = lax.cond(due, lambda: refit(last, place, origin), lambda: last)
        return found, found

    start = Found(fit, jnp.zeros((), int), jnp.zeros(()))
    return lax.scan(step, start, jnp.arange(len(origins.known)))[1]


def _stepped(
    form: Form,
    history: History[Array],
    settings: ConvexSettings,
    origin: Origins[Array],
    fit: Solution[Array],
) -> tuple[Solution[Array], Bool[Array, ""]]:
    """Take one Newton step from a fit's last search, and tell whether it is short enough to trust.

    Its error is of the order of its square. The fit keeps the centre and the axes of that search.
    """
    objective = objective_at(form, history, settings, origin, jnp.array(False))
    columns, weights = objective.columns + (objective.centre - fit.centre), objective.weights
    slope, curvature = newton.derivatives_at(form.loss, columns @ fit.searched_b, objective.target)
    P, pull = 2 * objective.unit * objective.P, 2 * objective.unit * objective.pull
    hessian = (columns.T * weights * curvature) @ columns + P
    axes, kept, _ = _whitened(hessian, fit.centre, weights.sum())
    T = axes * kept[:, None]
    step = T @ (pull - P @ fit.searched_b - (weights * slope) @ columns) @ T

    ages = jnp.arange(len(weights))[::-1]
    is_checked = (weights > 0) & (ages < origin.known - fit.known + CHECKED_ROWS)
    is_trusted = (
        (fit.trouble == FitStatus.NONE)
        & (fit.rows > 0)
        & ((objective.rows - fit.searched_rows) * SEARCH_GROWTH < fit.searched_rows)
        & (kept.sum() == fit.kept.sum())
        & (jnp.where(is_checked, abs(columns @ step), 0).max() <= settings.longest_step)
    )
    rows = objective.rows.astype(float)
    return fit._replace(known=origin.known, rows=rows, b=fit.searched_b + step), is_trusted


def objective_at(
    form: Form,
    history: History[Array],
    settings: ConvexSettings,
    origin: Origins[Array],
    is_stand_in: Bool[Array, ""],
) -> Objective:
    """Set up one fit. A stand-in for a separable one has more ridge."""
    loss = form.loss
    values, weights, rows, excess = _weighted(form.length, history, settings, origin)
    features, target, total = values[:, :-1], values[:, -1], weights.sum()
    centre = jnp.zeros(features.shape[1])
    if form.intercept:  # Measured from one of the rows, a constant column is exactly zero.
        centre = features[0] + divide(weights @ (features - features[0]), total)
        features = features - centre
    columns = jnp.column_stack(
        [jnp.full(len(target), float(form.intercept)), features.at[0].set(0)]
    )

    covariance = moments.square(origin.covariance, values.shape[1])
    variance = divide(covariance[-1, -1], origin.mean_weight)
    spread = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    has_one_class = jnp.array(False)
    if form.intercept and has_shape(loss, Shape.LOGISTIC, Shape.POISSON):
        has_one_class = weights @ target == 0
        if has_shape(loss, Shape.LOGISTIC):
            has_one_class |= weights @ (1 - target) == 0
    one_row = excess * origin.mean_weight
    weights = weights.at[0].set(jnp.where(total > 0, has_one_class * one_row, 1))
    half_way = jnp.minimum(spread, 1) / 2 if has_shape(loss, Shape.POISSON) else 0.5
    target = target.at[0].set(jnp.where(weights[0] > 0, half_way, target[0]))

    is_stand_in |= has_one_class
    S = jnp.pad(covariance[:-1, :-1], (1, 0))
    ridge = settings.ridge + is_stand_in * STAND_IN_RIDGE
    return Objective(
        columns,
        target,
        weights,
        P=excess * (settings.anchor * S + ridge * jnp.diag(jnp.diag(S))),
        pull=excess * settings.anchor * (S @ origin.anchors),
        unit=_penalty_unit(loss, spread),
        centre=jnp.pad(centre, (1, 0)),
        one_row=one_row,
        spread=spread,
        rows=jnp.where(total > 0, rows, 0),
        is_stand_in=is_stand_in,
    )


def _weighted(
    length: int, history: History[Array], settings: ConvexSettings, origin: Origins[Array]
) -> tuple[Float[Array, "length+1 features+1"], Float[Array, " length+1"], Array, Array]:
    """Take the rows up to the newest, after one spare, and weight them.

    Returns:
        The rows and their weights; how many are within reach; and by what factor the weights exceed
        those that give age 0 a weight of 1, since a decay counts from its newest row with weight.
        Each row that is left out is replaced by one that is not, so that it leaves no trace.
    """
    wanted = origin.newest + jnp.arange(-length, 1)
    places = jnp.maximum(wanted, 0)
    ticks = history.ticks[places]
    lag = jnp.maximum(origin.now - ticks[-1], 0)
    ages = ticks[-1] - ticks + jnp.where(settings.rate > 0, 0, lag)
    is_in_reach = ((wanted >= origin.oldest) & (ages < settings.reach)).at[0].set(False)
    ages, own = jnp.where(is_in_reach, ages, 0), history.weights[places]
    is_used = is_in_reach & (own > 0)
    profile = history.profiles[settings.profile.astype(int)].take(ages, mode="clip")
    weights = jnp.where(is_used, own * jnp.exp(-settings.rate * ages) * profile, 0)

    last = jnp.where(weights > 0, places, -1).max()
    values = jnp.where(last >= 0, history.values[jnp.where(is_used, places, last)], 0.5)
    most = min(70, Tolerances.of(values).exponent / 2)
    return values, weights, is_in_reach.sum(), jnp.exp(jnp.minimum(settings.rate * lag, most))


def _penalty_unit(loss: Loss, spread: Float[Array, ""]) -> Float[Array, ""]:
    """Give the factor that frees a penalty from the target's units."""
    if (form := loss.form) is not None and form.shape is Shape.CLIPPED:
        return jnp.minimum(1, form.high / spread) if form.width else 1 / spread
    return spread if has_shape(loss, Shape.POISSON) else jnp.ones(())


def _minimum(
    form: Form, objective: Objective, last: Solution[Array], is_warm: Array, is_free: Array
) -> tuple[Solution[Array], Float[Array, ""]]:
    """Search from the last fit, or if not ``is_warm`` from a constant. Also give the bend."""
    loss, target, weights = form.loss, objective.target, objective.weights
    products = objective.products()
    axes, kept, blank = _whitened(products, objective.centre, weights.sum())
    T = axes * kept[:, None]

    mean = weights @ target / weights.sum()
    if has_shape(loss, Shape.LOGISTIC, Shape.POISSON):
        typical = jnp.where(has_shape(loss, Shape.POISSON) & (mean > 0), mean, 1)
        constant = jnp.log(typical)
    elif has_shape(loss, Shape.GAMMA):
        typical, constant = jnp.ones(()), jnp.log(mean)
    else:
        typical, constant = objective.spread, target[0]
    if loss.form is None:  # The user's function may have a link of its own.
        guesses = jnp.stack([constant, mean, 0, jnp.log(jnp.where(mean == 0, 1, abs(mean)))])
        risks = loss(guesses[:, None], target) @ weights
        constant = guesses[jnp.where(jnp.isnan(risks), jnp.inf, risks).argmin()]
    level = last.b[0] + last.b @ (objective.centre - last.centre)
    start = jnp.where(is_warm, last.b, 0).at[0].set(jnp.where(is_warm, level, constant))

    problem = newton.Problem(
        objective.columns @ T.T,
        target,
        weights,
        kept,
        Q=2 * objective.unit * T @ objective.P @ T.T,
        pull=2 * objective.unit * T @ objective.pull,
        start=T @ (products @ start),
        typical=typical,
        free=is_free & ~objective.is_stand_in,
    )
    u, status, bend = newton.solve(loss, problem)
    status = jnp.where(objective.is_stand_in & (status == 0), FitStatus.SEPARABLE, status)
    b = u @ T
    is_finite = jnp.isfinite(b).all()
    b, rows = jnp.where(is_finite, b, 0), jnp.where(is_finite, objective.rows, 0)
    solution = Solution(
        known=last.known,
        rows=rows,
        trouble=jnp.where(objective.rows > 0, status, FitStatus.NONE),
        searched_rows=rows,
        centre=objective.centre,
        b=b,
        searched_b=b,
        kept=kept,
        blank=blank,
        axes=jnp.where(kept[:, None], axes * jnp.sqrt(objective.one_row), axes),
    )
    return Solution._make(field.astype(float) for field in solution), bend


def _whitened(
    products: Float[Array, "n n"], centre: Float[Array, " n"], total_weight: Float[Array, ""]
) -> tuple[Float[Array, "n n"], Bool[Array, " n"], Bool[Array, " n"]]:
    """Find the axes on which ``products`` is the identity.

    Returns:
        The axes, which of them the rows fill, and which coefficients are not identified.
    """
    small, n = Tolerances.of(products), len(products)
    varies = jnp.diag(products) > 0
    sizes = jnp.sqrt(jnp.where(varies, jnp.diag(products), 1))
    # A column that does not vary gets an eigenvalue of its own, below all others, and so an axis.
    apart = jnp.diag(jnp.where(varies, 0, -1.0 - jnp.arange(n)))
    values, vectors = jnp.linalg.eigh(products / sizes / sizes[:, None] + apart)
    kept, is_apart = values > small.rank, values < -0.5
    vectors = jnp.where(is_apart[:, None] != varies, vectors.T, 0)
    is_felt = ~kept[:, None] & (jnp.abs(vectors) > small.span)
    axes = vectors / sizes
    shift = jnp.where(is_felt, axes * centre, 0)
    moves_level = jnp.abs(shift.sum(axis=1)) > small.span * jnp.abs(shift).sum(axis=1)
    outside = jnp.where(is_apart, 1 / small.tiny, jnp.sqrt(total_weight)) / small.span
    lengths = jnp.where(kept, lax.rsqrt(jnp.maximum(values, small.rank)), outside)
    axes = jnp.where(is_apart[:, None], is_felt, axes) * lengths[:, None]
    return axes, kept, is_felt.any(axis=0).at[0].set(moves_level.any())


def for_any_precision(fits: Solution) -> Solution:
    """Shorten the axes of columns that have not varied, which are too long for float32."""
    axes = fits.axes
    is_endless = abs(axes) >= min(1e100, float(np.finfo(axes.dtype).max))
    return fits._replace(axes=namespace(axes).where(is_endless, 1e17, axes))


def coefficients(fits: Solution) -> Float[Array, "*fits 1+features"]:
    """Give the intercept and the slopes. Where they are not identified, they are the shortest."""
    level = fits.b[..., :1] - (fits.b * fits.centre).sum(axis=-1, keepdims=True)
    return namespace(fits).concatenate([level, fits.b[..., 1:]], axis=-1)


def answer(
    loss: Loss,
    intercept: bool,
    fits: Solution,
    features: Float[ArrayT, "queries features"],
    want: Collection[str],
) -> Answers:
    """Answer each query from a fit of its own. The fits' last axis is the queries'."""
    xp = namespace(fits, features)
    x = xp.column_stack([xp.full(len(features), float(intercept)), features]) - fits.centre
    along = (x[..., None, :] * fits.axes).sum(axis=-1)
    is_fitted, is_kept = fits.rows > 0, fits.kept > 0
    answers = Answers(
        values=loss.response((x * fits.b).sum(axis=-1))[..., None],
        is_fitted=is_fitted,
        shrunk=is_fitted & (~is_kept & (abs(along) > 1)).any(axis=-1),
        status=fits.trouble.astype(np.int8),
    )
    if "leverage" in want:
        answers = answers._replace(leverage=(xp.where(is_kept, along, 0) ** 2).sum(axis=-1))
    if "coefficients" in want:
        is_identified = is_fitted[..., None] & (fits.blank == 0)
        answers = answers._replace(coefficients=coefficients(fits), is_identified=is_identified)
    return answers
