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
from jwerm.losses import Shape
from jwerm.numerics import newton
from jwerm.numerics.layouts import Solution
from jwerm.numerics.problems import (
    Block,
    ConvexBatch,
    ConvexSettings,
    FitStatus,
    LongRun,
    Predictions,
)

RANK, SPAN = 1e-12, 1e-5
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
    batch: ConvexBatch,
    state: Reals,
    block: Block,
    long_run: LongRun,
    keep: Collection[str],
) -> tuple[Reals, Predictions]:
    state, spans, n = state.copy(), block.spans, block.features + 1
    answers = Predictions.blank(state.shape[1], len(block.known), n - 1, {*keep, "status"})
    for s, at in ragged.ties(block.known[: spans.queries.sum()], spans.queries):
        q = at.start
        fits, known = Solution.of(state[s], n), spans.first_row[s] + block.known[q]
        due = (known != fits.known) & ((known - fits.known) * batch.settings.patience >= fits.rows)
        rows = slice(spans.row[s] + batch.oldest[q], spans.row[s] + block.known[q])
        tasks = [
            _task(batch, g, Solution.of(state[s, g], n), block, rows) for g in np.flatnonzero(due)
        ]
        origin = _Origin(call, batch, ragged.select(long_run, slice(q, q + 1)))
        origin.refit([t for t in tasks if t])
        fits.known[due] = known
        answers.put(_answer(batch, fits, block.queries[at]), queries=at)
    return state, answers


def _task(batch: ConvexBatch, g: int, fit: Solution, block: Block, at: slice) -> _Task | None:
    scheme = ConvexSettings._make(values[g] for values in batch.settings)
    warm = bool(fit.rows > 0 and fit.trouble != FitStatus.UNCONVERGED)
    fit.rows[...] = fit.trouble[...] = 0
    if not (usable := np.flatnonzero(block.weights[at])).size:
        return None
    clock = np.arange(at.start, at.stop) if block.clock is None else block.clock[at]
    now = clock[usable[-1] if scheme.rate > 0 else -1]
    used = slice(clock.searchsorted(now - int(scheme.reach), side="right"), usable[-1] + 1)
    age, rows = now - clock[used], block.rows[at][used]
    weights = block.weights[at][used] * np.exp(-scheme.rate * age)
    if scheme.profile >= 0:
        weights = weights * batch.profiles[int(scheme.profile), age]
    if not weights.sum() > 0:
        return None
    rows = np.column_stack([np.full(len(rows), 1.0 * batch.intercept), rows])
    if batch.intercept:
        reference = rows[np.flatnonzero(weights)[-1], 1:-1]
        centre = reference + weights @ (rows[:, 1:-1] - reference) / weights.sum()
        fit.b[0] += fit.b[1:] @ (centre - fit.centre[1:])
        rows[:, 1:-1], fit.centre[1:] = rows[:, 1:-1] - centre, centre
    fit.rows[...] = len(rows)
    return _Task(fit, scheme, rows, weights, np.exp(min(scheme.rate * (clock[-1] - now), 70)), warm)


class _Origin:
    """What the schemes of one origin share."""

    def __init__(self, call: Call, batch: ConvexBatch, long_run: LongRun) -> None:
        self._call, self._batch, self._mean_weight = call, batch, long_run.mean_weight[0]
        n = int(np.sqrt(2 * long_run.covariance.shape[1]))
        self._anchor = np.zeros(n) if long_run.anchors is None else long_run.anchors[0]
        upper = np.zeros((n, n))
        upper[np.triu_indices(n)] = long_run.covariance[0]
        self._S = np.pad((upper + np.triu(upper, 1).T)[:-1, :-1], (1, 0))
        self._spread = np.sqrt(upper[-1, -1] / (self._mean_weight or 1)) or 1.0
        form, self._unit = batch.loss.form, 1.0
        self._shape = None if form is None else form.shape
        if form is not None and form.shape is Shape.CLIPPED:
            self._unit = min(1, form.high / self._spread) if form.width else 1 / self._spread
        elif self._shape is Shape.POISSON:
            self._unit = self._spread

    def refit(self, tasks: list[_Task]) -> None:
        self._solve([task for task in tasks if not self._has_one_class(task)])
        stand_ins = [self._stand_in(task) for task in tasks]
        self._solve(separable := [task for task in stand_ins if task])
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
            length = 4 ** -(-max(len(task.rows) - 1, 255).bit_length() // 2)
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
                for task, u, trouble in zip(some, *map(np.asarray, found), strict=False):
                    self._settle(task, u, trouble)
        again = [
            t._replace(warm=False)
            for t in tasks
            if t.warm and t.fit.trouble == FitStatus.UNCONVERGED
        ]
        if again:
            self._solve(again)

    def _pose(self, task: _Task, length: int) -> newton.Problem:
        (fit, scheme, rows, weights, excess, warm), S = task, self._S
        X, target, total = rows[:, :-1], rows[:, -1], weights.sum()
        P = excess * (scheme.anchor * S + scheme.ridge * np.diag(np.diag(S)))
        pull = excess * scheme.anchor * S @ self._anchor
        A = (X.T * weights) @ X + P
        sizes = np.sqrt(np.diag(A))
        varied = np.flatnonzero(sizes)
        values, vectors = np.zeros(len(A)), np.eye(len(A))
        both = np.ix_(varied, varied)
        values[varied], vectors[both] = np.linalg.eigh(
            A[both] / np.outer(sizes[varied], sizes[varied])
        )
        fit.kept[:] = kept = values > RANK
        axes = vectors.T / np.where(sizes > 0, sizes, 1e-145)
        null, varies = axes[~kept] * (np.abs(vectors.T[~kept]) > SPAN), sizes[~kept, None] > 0
        shift = null * fit.centre
        fit.blank[:] = null.any(axis=0)
        fit.blank[0] = (np.abs(shift.sum(axis=1)) > SPAN * np.abs(shift).sum(axis=1)).any()
        fit.axes[~kept] = axes[~kept] * np.where(varies, np.sqrt(total), 1) / SPAN
        fit.axes[kept] = axes[kept] / np.sqrt(values[kept, None])
        T = fit.axes * kept[:, None]

        mean = weights @ target / total
        typical = mean if self._shape is Shape.POISSON and mean > 0 else 1.0
        smooth = self._shape in (Shape.LOGISTIC, Shape.POISSON)
        if not warm:
            level = np.log(typical) if smooth else target[np.flatnonzero(weights)[-1]]
            if self._shape is None:  # The user's function may have a link of its own.
                levels = np.array([level, mean, 0, np.log(abs(mean) or 1)])
                with np.errstate(invalid="ignore", over="ignore"):
                    risks = self._batch.loss(levels[:, None], target) @ weights
                level = levels[np.nan_to_num(risks, nan=np.inf).argmin()]
            fit.b[:] = np.eye(len(A))[0] * level * self._batch.intercept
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

    def _settle(self, task: _Task, u: Reals, trouble: int) -> None:
        fit, kept = task.fit, task.fit.kept > 0
        fit.trouble[...] = trouble
        if trouble != FitStatus.SEPARABLE:
            fit.b[:] = u[kept] @ fit.axes[kept]
            fit.axes[kept] *= np.sqrt(task.excess * self._mean_weight)


def _stacked(*values: Reals) -> Reals:
    return np.stack(values)


def _answer(batch: ConvexBatch, fits: Solution, queries: Reals) -> Predictions:
    x = (
        np.column_stack([np.full(len(queries), 1.0 * batch.intercept), queries])
        - fits.centre[:, None]
    )
    none = np.where(fits.rows > 0, 0, np.nan)[:, None]
    scores = (x * fits.b[:, None]).sum(axis=-1) + none
    along = np.abs(np.einsum("gqk,gjk->gqj", x, fits.axes))
    kept = fits.kept[:, None] > 0
    shrunk = (~kept & (along > 1)).any(axis=-1) & ~np.isnan(scores)
    leverage = np.where(shrunk, np.inf, (np.where(kept, along, 0) ** 2).sum(axis=-1)) + 0 * scores
    coefficients = fits.b + none
    coefficients[:, 0] -= (fits.b * fits.centre).sum(axis=-1)
    coefficients[(fits.blank > 0) & batch.blanks] = np.nan
    predictions = batch.loss.response(scores)
    return Predictions(
        predictions[..., None], shrunk, leverage, coefficients[:, None], None, fits.trouble[:, None]
    )
