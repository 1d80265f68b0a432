"""Runs the convex fits of `jwerm.numerics.convex` on a block, in programs of a few fixed shapes.

A fit's compiled shape follows from its own rows, so no other fit can change its rounding.
"""

from collections.abc import Collection, Iterator
from typing import cast

import jax
import numpy as np

from jwerm.backends.xla.programs import Call
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, jax_settings
from jwerm.common.buffers import padded
from jwerm.numerics import convex, newton
from jwerm.numerics.convex import Form, History, Origins
from jwerm.numerics.layouts import Solution
from jwerm.numerics.problems import ConvexProblem, ConvexSettings, LongRun, Predictions, SweepBlock

_LENGTHS = 4 ** np.arange(4, 24)  # A fit is padded to one of these numbers of rows.
_ORIGINS = 64  # One call takes so many.
_SPARE_ROWS = 512  # Between them, they may reach over so many more rows than each holds.
_CELLS_AT_ONCE = 1 << 20


def minimise(
    call: Call,
    problem: ConvexProblem,
    state: Reals,
    block: SweepBlock,
    long_run: LongRun,
    keep: Collection[str],
) -> tuple[Reals, Predictions]:
    state, n, runs = state.copy(), block.features + 1, convex.Runs.of(block)
    wants_all = "coefficients" in keep
    if block.marked is not None:
        keep = {*keep, "coefficients"}
    predicted = Predictions.blank(
        state.shape[1], len(block.known), block.features, {*keep, "status"}
    )
    history, origins = convex.laid_out(problem, block, long_run, runs)
    origins.is_first[:] = False  # Each series goes on from its own state.
    for series in np.unique(runs.series):
        own = slice(*runs.series.searchsorted([series, series + 1]))
        for scheme, settings in enumerate(map(ConvexSettings, *problem.settings)):
            fit = Solution.of(state[series, scheme], n)
            for run, fits in _fits(call, problem, history, settings, origins, own, fit):
                first, end = runs.owners.searchsorted([run.start, run.stop])
                for start in range(first, end, size := max(_CELLS_AT_ONCE // n**2, 1)):
                    at = slice(start, min(start + size, end))
                    places = runs.owners[at] - run.start if len(fits.b) > 1 else slice(None)
                    part = _answer(problem, ragged.select(fits, places), block.queries[at], keep)
                    predicted.put(part, slice(scheme, scheme + 1), at)
    if block.marked is not None and (every := predicted.coefficients) is not None:
        marked = every[:, block.marked]
        predicted = predicted._replace(coefficients=every if wants_all else None, marked=marked)
    return state, predicted


def _fits(
    call: Call,
    problem: ConvexProblem,
    history: History[np.ndarray],
    settings: ConvexSettings,
    origins: Origins[np.ndarray],
    own: slice,
    fit: Solution[np.ndarray],
) -> Iterator[tuple[slice, Solution[np.ndarray]]]:
    """Yield runs of one series' origins, with a fit for each or one for all. ``fit`` is updated."""
    start = own.start
    while start < own.stop:
        waits = ~convex.is_due(fit, origins.known[start : own.stop], settings.patience)
        if waits[0]:
            run = slice(start, start + int(waits.sum()))
            yield run, Solution._make(field[None] for field in fit)
        else:
            some = ragged.select(origins, slice(start, min(start + _ORIGINS, own.stop)))
            first, length, count = _reached(history.ticks, settings, some)
            some = ragged.select(some, np.minimum(np.arange(_ORIGINS), count - 1))
            form = Form(
                problem.loss, problem.intercept, length, newton.smooth_range(problem.loss) > 0
            )
            fits = _search(call, form, history, settings, some, fit, first)
            for field, found in zip(fit, fits, strict=True):
                field[...] = found[-1]
            run = slice(start, start + count)
            yield run, ragged.select(fits, slice(count))
        start = run.stop


def _reached(
    ticks: Integers, settings: ConvexSettings, origins: Origins[np.ndarray]
) -> tuple[int, int, int]:
    """Find the first origin's first row and padded length, and how many can share its call."""
    low, end, reach = origins.oldest[0], origins.newest + 1, int(settings.reach)
    now = ticks[origins.newest] if settings.rate > 0 else origins.now
    too_old = np.maximum(now, np.iinfo(np.int64).min + reach) - reach
    first = low + ticks[low : end[-1]].searchsorted(too_old, side="right")
    first = np.minimum(np.maximum(first, origins.oldest), end)
    lengths = end - first
    if settings.profile >= 0:  # Its ages run on through the newest rows, even if they are missing.
        lengths = np.maximum(lengths, (lengths > 0) * (now - ticks.take(first, mode="clip") + 1))
    lengths = _LENGTHS[_LENGTHS.searchsorted(lengths)]
    belongs = (lengths == lengths[0]) & (end - first[0] <= lengths[0] + _SPARE_ROWS)
    return int(first[0]), int(lengths[0]), int(belongs.cumprod().sum())


def _search(
    call: Call,
    form: Form,
    history: History[np.ndarray],
    settings: ConvexSettings,
    origins: Origins[np.ndarray],
    fit: Solution[np.ndarray],
    first: int,
) -> Solution[np.ndarray]:
    """Call the compiled search with the rows from ``first`` on, and the scheme's own profile."""
    room = form.length + _SPARE_ROWS
    *by_row, profiles = history
    profile = profiles[int(settings.profile)].take(np.arange(form.length), mode="clip")
    history = History(*(padded(own[first : first + room], room) for own in by_row), profile[None])
    settings = settings._replace(profile=np.zeros(()))
    oldest, newest = np.maximum(origins.oldest - first, 0), origins.newest - first
    origins = origins._replace(oldest=oldest, newest=newest)
    with jax_settings():
        found = call(convex.search, form, history, settings, origins, jax.tree.map(np.copy, fit))
    return jax.tree.map(np.asarray, found.solution)


def _answer(
    problem: ConvexProblem, fits: Solution[np.ndarray], features: Reals, keep: Collection[str]
) -> Predictions:
    """Give one scheme's predictions. A feature that is NaN gives NaN."""
    found = convex.answer(problem.loss, problem.intercept, fits, features, keep)
    if not problem.blanks:
        found = found._replace(is_identified=found.is_fitted[:, None])
    return found.only_where(cast(jax.Array, ~np.isnan(features).any(axis=1))).with_nan()
