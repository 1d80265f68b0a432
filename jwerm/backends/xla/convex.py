"""Linear fits under a convex loss: sets each problem up, and answers queries from its solution.

Rows are centred, and turned onto axes on which their weighted products and the penalty sum to the
identity. Axes that the rows leave empty are left out, which gives the shortest slopes in
standardised units. kernels/convex/convex.h has the same constants.
"""

from collections.abc import Collection
from typing import NamedTuple

import jax
import numpy as np

from jwerm.backends.xla.programs import Call
from jwerm.common import ragged
from jwerm.common.arrays import Reals, jax_settings
from jwerm.common.buffers import ceil_div
from jwerm.losses import Shape
from jwerm.numerics import newton
from jwerm.numerics.layouts import Solution
from jwerm.numerics.problems import (
    ConvexProblem,
    ConvexSettings,
    FitStatus,
    LongRun,
    Predictions,
    SweepBlock,
)

RANK = 1e-12  # An axis with no larger eigenvalue is empty.
SPAN = 1e-5  # A row with more than this along an empty axis lies outside the span.
STAND_IN_RIDGE = 0.125  # One row's worth, at the logistic loss's greatest curvature.


class _Task(NamedTuple):
    """One scheme at one origin."""

    fit: Solution  # A view of the state.
    scheme: ConvexSettings
    rows: Reals  # The intercept's column, the centred features and the target.
    weights: Reals
    excess: float  # The weights are this many times those that give age 0 a weight of 1.
    warm: bool


def minimise(
    call: Call,
    problem: ConvexProblem,
    state: Reals,
    block: SweepBlock,
    long_run: LongRun,
    keep: Collection[str],
) -> tuple[Reals, Predictions]:
    state = state.copy()
    spans = block.spans
    n = block.features + 1
    predicted = Predictions.blank(
        state.shape[1], len(block.known), block.features, {*keep, "status"}
    )
    for series, queries in ragged.ties(block.known[: spans.queries.sum()], spans.queries):
        first = queries.start
        fits = Solution.of(state[series], n)
        known = spans.first_row[series] + block.known[first]
        due = (known != fits.known) & (
            (known - fits.known) * problem.settings.patience >= fits.rows
        )
        start = spans.row[series]
        rows = slice(start + problem.oldest[first], start + block.known[first])
        tasks = [
            _task(problem, scheme, Solution.of(state[series, scheme], n), block, rows)
            for scheme in np.flatnonzero(due)
        ]
        origin = _Origin(call, problem, ragged.select(long_run, slice(first, first + 1)))
        origin.refit([task for task in tasks if task])
        fits.known[due] = known
        predicted.put(_answer(problem, fits, block.queries[queries]), queries=queries)
    return state, predicted


def _task(
    problem: ConvexProblem, index: int, fit: Solution, block: SweepBlock, at: slice
) -> _Task | None:
    """Weight and centre a scheme's rows, or return None if none has weight."""
    scheme = ConvexSettings._make(values[index] for values in problem.settings)
    warm = bool(fit.rows > 0 and fit.trouble != FitStatus.UNCONVERGED)
    fit.rows[...] = fit.trouble[...] = 0
    if not (usable := np.flatnonzero(block.weights[at])).size:
        return None
    clock = np.arange(at.start, at.stop) if block.clock is None else block.clock[at]
    now = clock[usable[-1] if scheme.rate > 0 else -1]
    used = slice(clock.searchsorted(now - int(scheme.reach), side="right"), usable[-1] + 1)
    age = now - clock[used]
    rows = block.rows[at][used]
    weights = block.weights[at][used] * np.exp(-scheme.rate * age)
    if scheme.profile >= 0:
        weights = weights * problem.profiles[int(scheme.profile), age]
    if not weights.sum() > 0:
        return None
    rows = np.column_stack([np.full(len(rows), float(problem.intercept)), rows])
    if problem.intercept:
        reference = rows[np.flatnonzero(weights)[-1], 1:-1]
        centre = reference + weights @ (rows[:, 1:-1] - reference) / weights.sum()
        fit.b[0] += fit.b[1:] @ (centre - fit.centre[1:])
        rows[:, 1:-1] -= centre
        fit.centre[1:] = centre
    fit.rows[...] = len(rows)
    excess = np.exp(min(scheme.rate * (clock[-1] - now), 70))
    return _Task(fit, scheme, rows, weights, excess, warm)


class _Origin:
    """What the schemes of one origin share."""

    def __init__(self, call: Call, problem: ConvexProblem, long_run: LongRun) -> None:
        self._call = call
        self._batch = problem
        self._mean_weight = long_run.mean_weight[0]
        n = int(np.sqrt(2 * long_run.covariance.shape[1]))
        self._anchor = np.zeros(n) if long_run.anchors is None else long_run.anchors[0]
        upper = np.zeros((n, n))
        upper[np.triu_indices(n)] = long_run.covariance[0]
        self._S = np.pad((upper + np.triu(upper, 1).T)[:-1, :-1], (1, 0))
        self._spread = np.sqrt(upper[-1, -1] / (self._mean_weight or 1)) or 1.0
        form = problem.loss.form
        self._unit = 1.0
        self._shape = None if form is None else form.shape
        if form is not None and form.shape is Shape.CLIPPED:
            self._unit = min(1, form.high / self._spread) if form.width else 1 / self._spread
        elif self._shape is Shape.POISSON:
            self._unit = self._spread

    def refit(self, tasks: list[_Task]) -> None:
        self._solve([task for task in tasks if not self._has_one_class(task)])
        stand_ins = [self._stand_in(task) for task in tasks]
        separable = [task for task in stand_ins if task]
        self._solve(separable)
        for task in separable:
            task.fit.trouble[...] = task.fit.trouble or FitStatus.SEPARABLE

    def _has_one_class(self, task: _Task) -> bool:
        target = task.rows[task.weights > 0, -1]
        return self._batch.intercept and bool(
            (self._shape in (Shape.LOGISTIC, Shape.POISSON) and not target.any())
            or (self._shape is Shape.LOGISTIC and (target == 1).all())
        )

    def _stand_in(self, task: _Task) -> _Task | None:
        if self._has_one_class(task):  # One more row at the centre, half way between the classes.
            prior = np.eye(1, task.rows.shape[1])
            prior[0, -1] = min(self._spread, 1) / 2 if self._shape is Shape.POISSON else 0.5
            weights = np.append(task.weights, self._mean_weight * task.excess)
            task = task._replace(rows=np.vstack([task.rows, prior]), weights=weights)
        elif task.fit.trouble != FitStatus.SEPARABLE:
            return None
        return task._replace(scheme=task.scheme._replace(ridge=task.scheme.ridge + STAND_IN_RIDGE))

    def _solve(self, tasks: list[_Task]) -> None:
        # A problem's compiled shape follows from its own rows, so no other can change its rounding.
        by_length: dict[int, list[_Task]] = {}
        for task in tasks:
            length = 4 ** ceil_div(max(len(task.rows) - 1, 255).bit_length(), 2)
            by_length.setdefault(length, []).append(task)
        for length, group in by_length.items():
            size = max(1024 // length, 1)
            for start in range(0, len(group), size):
                some = group[start : start + size]
                posed = [self._pose(task, length) for task in some]
                problems = (posed[min(k, len(some) - 1)] for k in range(size))
                with jax_settings():
                    found = self._call(
                        newton.solve, self._batch.loss, jax.tree.map(_stacked, *problems)
                    )
                for task, u, status in zip(some, *map(np.asarray, found), strict=False):
                    self._settle(task, u, status)
        again = [
            t._replace(warm=False)
            for t in tasks
            if t.warm and t.fit.trouble == FitStatus.UNCONVERGED
        ]
        if again:
            self._solve(again)

    def _pose(self, task: _Task, length: int) -> newton.Problem:
        """Write a task's problem on whitened axes, padded to so many rows."""
        fit, scheme, rows, weights, excess, warm = task
        X, target = rows[:, :-1], rows[:, -1]
        S = self._S
        P = excess * (scheme.anchor * S + scheme.ridge * np.diag(np.diag(S)))
        pull = excess * scheme.anchor * S @ self._anchor
        A = (X.T * weights) @ X + P
        _whiten(fit, A, weights.sum())
        kept = fit.kept > 0
        T = fit.axes * kept[:, None]

        mean = weights @ target / weights.sum()
        typical = mean if self._shape is Shape.POISSON and mean > 0 else 1.0
        smooth = self._shape in (Shape.LOGISTIC, Shape.POISSON)
        if not warm:
            constant = np.log(typical) if smooth else target[np.flatnonzero(weights)[-1]]
            if self._shape is None:  # The user's function may have a link of its own.
                guesses = np.array([constant, mean, 0, np.log(abs(mean) or 1)])
                with np.errstate(invalid="ignore", over="ignore"):
                    risks = self._batch.loss(guesses[:, None], target) @ weights
                constant = guesses[np.nan_to_num(risks, nan=np.inf).argmin()]
            fit.b[:] = 0
            if self._batch.intercept:
                fit.b[0] = constant
        room = 0, length - len(rows)
        return newton.Problem(
            np.pad(X @ T.T, (room, (0, 0))),
            np.pad(target, room, mode="edge"),
            np.pad(weights, room),
            kept,
            2 * self._unit * T @ P @ T.T,
            2 * self._unit * T @ pull,
            T @ (A @ fit.b),
            typical if smooth else self._spread,
            not (scheme.ridge or scheme.anchor),
        )

    def _settle(self, task: _Task, u: Reals, status: int) -> None:
        fit = task.fit
        kept = fit.kept > 0
        fit.trouble[...] = status
        if status != FitStatus.SEPARABLE:
            fit.b[:] = u[kept] @ fit.axes[kept]
            fit.axes[kept] *= np.sqrt(task.excess * self._mean_weight)


def _whiten(fit: Solution, products: Reals, total_weight: float) -> None:
    """Give a fit the axes on which ``products`` is the identity, and flag what is left out."""
    sizes = np.sqrt(np.diag(products))
    varied = np.flatnonzero(sizes)
    values, vectors = np.zeros(len(products)), np.eye(len(products))
    both = np.ix_(varied, varied)
    values[varied], vectors[both] = np.linalg.eigh(
        products[both] / np.outer(sizes[varied], sizes[varied])
    )
    fit.kept[:] = kept = values > RANK
    axes = vectors.T / np.where(sizes > 0, sizes, 1e-145)
    null = axes[~kept] * (np.abs(vectors.T[~kept]) > SPAN)
    shift = null * fit.centre
    fit.blank[:] = null.any(axis=0)
    fit.blank[0] = (np.abs(shift.sum(axis=1)) > SPAN * np.abs(shift).sum(axis=1)).any()
    varies = sizes[~kept, None] > 0
    fit.axes[~kept] = axes[~kept] * np.where(varies, np.sqrt(total_weight), 1) / SPAN
    fit.axes[kept] = axes[kept] / np.sqrt(values[kept, None])


def _stacked(*values: Reals) -> Reals:
    return np.stack(values)


def _answer(problem: ConvexProblem, fits: Solution, queries: Reals) -> Predictions:
    design = np.column_stack([np.full(len(queries), float(problem.intercept)), queries])
    x = design - fits.centre[:, None]
    nan_if_unfitted = np.where(fits.rows > 0, 0, np.nan)[:, None]
    scores = (x * fits.b[:, None]).sum(axis=-1) + nan_if_unfitted
    along = np.abs(np.einsum("gqk,gjk->gqj", x, fits.axes))
    kept = fits.kept[:, None] > 0
    shrunk = (~kept & (along > 1)).any(axis=-1) & ~np.isnan(scores)
    leverage = np.where(shrunk, np.inf, (np.where(kept, along, 0) ** 2).sum(axis=-1))
    leverage += 0 * scores  # It is NaN wherever the score is.
    coefficients = fits.b + nan_if_unfitted
    coefficients[:, 0] -= (fits.b * fits.centre).sum(axis=-1)
    if problem.blanks:
        coefficients[fits.blank > 0] = np.nan
    predictions = problem.loss.response(scores)
    return Predictions(
        predictions[..., None], shrunk, leverage, coefficients[:, None], None, fits.trouble[:, None]
    )
