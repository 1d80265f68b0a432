"""The native kernels under JAX's transformations, against the same kernels called eagerly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jwerm.backends import ffi, library
from jwerm.backends.native import Native
from jwerm.numerics.layouts import moments_size
from jwerm.numerics.problems import (
    Forgetting,
    LinearProblem,
    LinearSettings,
    Solver,
    Spans,
    SweepBlock,
    empty_summaries,
)

pytestmark = pytest.mark.skipif(not library.levels(), reason="The kernels are not built.")

WANT = "leverage", "coefficients"
LEVELS = [level for level in library.levels() if level != "portable8"]
LEVELS.append(pytest.param(library.CUDA, marks=pytest.mark.gpu))
COUNTS = np.array([25, 15])


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def problem_of(forgetting, solver, memory, ridge=0.0, anchor=0.0, tilt=0.0, intercept=True):
    columns = np.broadcast_arrays(np.array(memory, float), tilt, ridge, anchor, np.inf)
    return LinearProblem(forgetting, solver, intercept, LinearSettings(*columns))


def block_of(rows, weights=None, counts=COUNTS, **others):
    """Each row is predicted from those before it in its series."""
    starts = np.cumsum(counts) - counts
    known = np.concatenate([np.arange(count) for count in counts])
    weights = np.where(known % 7 == 5, 0, 1.0 + known % 2) if weights is None else weights
    spans = Spans(starts, counts, starts, counts, 0 * counts)
    return SweepBlock(spans, rows, weights, rows[:, :-1], known, query_is_next_row=True, **others)


def eager(problem, block, profiles=None, want=WANT):
    engine, series, covariance = Native(library.level()), len(block.spans.row), None
    if problem.solver is not Solver.LEAST_SQUARES:
        moments = np.zeros((series, moments_size(block.features + 1) + 1))
        covariance = engine.long_run(moments, block)[1]
    state = empty_summaries(problem, block.features, series)
    return engine.sweep(problem, state, block, covariance, profiles, want)[1]


def traced(problem, block, profiles=None):
    covariance = None if problem.solver is Solver.LEAST_SQUARES else ffi.long_run(block)[0]
    return ffi.sweep(library.level(), problem, block, covariance, profiles, WANT)


def assert_same(answers, expected, at=(), tolerance=1e-9):
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(answers))
    found = jax.tree.map(lambda field: np.asarray(field)[at], answers)
    is_fitted, is_identified = np.isfinite(expected.only), np.isfinite(expected.coefficients)
    np.testing.assert_array_equal(found.is_fitted, is_fitted)
    np.testing.assert_array_equal(found.shrunk, expected.shrunk)
    np.testing.assert_array_equal(found.is_identified, is_identified)
    for name in ("values", *WANT):
        wanted = np.nan_to_num(getattr(expected, name), posinf=0)
        np.testing.assert_allclose(getattr(found, name), wanted, tolerance, tolerance)


def rows_of(*batch):
    """Rows that float32 holds exactly."""
    rows = np.random.default_rng(0).normal(size=(*batch, COUNTS.sum(), 3))
    return rows.astype(np.float32).astype(float)


@pytest.mark.parametrize(
    ("x64", "solver", "tolerance"),
    [(True, Solver.PENALISED, 1e-9), (False, Solver.LEAST_SQUARES, 1e-6)],
)
def test_nested_batches_of_rows_and_settings_are_one_call(x64, solver, tolerance):
    rows, rates = rows_of(2, 3), np.array([[0.5, 0.125], [0.25, 0.0]])
    problems = [problem_of(Forgetting.DECAY, solver, own, ridge=0.5) for own in rates]

    def run(rows, rates):
        settings = problems[0].settings._replace(memory=rates)
        return traced(problems[0]._replace(settings=settings), block_of(rows))

    over_rows = jax.vmap(jax.vmap(run, (0, None)), (0, None))
    with jax.enable_x64(x64), jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        lowered = jax.jit(jax.vmap(over_rows, (None, 0))).lower(rows, rates)
        answers = lowered.compile()(rows, rates)

    assert lowered.as_text().count("@jwerm_sweep") == 1
    assert "while" not in lowered.as_text()
    assert answers.values.dtype == (np.float64 if x64 else np.float32)
    for at in np.ndindex(2, 2, 3):
        assert_same(answers, eager(problems[at[0]], block_of(rows[at[1:]])), at, tolerance)


def test_a_batch_of_targets_on_one_design_and_a_clock():
    problem = problem_of(Forgetting.WINDOW, Solver.LEAST_SQUARES, [6, 20])
    features, targets = rows_of()[:, :-1], rows_of(3)[..., 0]
    others = {"counts": COUNTS.sum(keepdims=True), "clock": np.arange(40) * 3 // 2}

    def run(targets):
        block = block_of(jnp.column_stack([features, targets]), **others)
        return traced(problem, block._replace(queries=features))

    with jax.enable_x64(True):
        answers = jax.jit(jax.vmap(run))(targets)
    for at, own in enumerate(targets):
        assert_same(answers, eager(problem, block_of(np.c_[features, own], **others)), at)


def test_a_batch_of_both_rows_and_profiles_pairs_them():
    problem = problem_of(Forgetting.PROFILE, Solver.LEAST_SQUARES, [0, 0])
    rows, profiles = rows_of(3), np.random.default_rng(1).uniform(size=(3, 2, 9))
    with jax.enable_x64(True):
        run = jax.jit(jax.vmap(lambda rows, own: traced(problem, block_of(rows), own)))
        answers = run(rows, profiles)
    for at in range(3):
        assert_same(answers, eager(problem, block_of(rows[at]), profiles[at]), at)


def differences(problem, block, direction, step=1e-4):
    """Differentiate the eager predictions by a central difference of the fourth order."""

    def at(steps):
        moved = jax.tree.map(lambda own, way: own + steps * step * way, problem.settings, direction)
        return eager(problem._replace(settings=moved), block, want=()).only

    return np.nan_to_num(8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def tangents(problem, block, direction, level):
    assert level != library.CUDA or library.has_cuda()  # This registers the kernels.
    with jax.enable_x64(True), jax.debug_nans(True):
        is_plain = problem.solver is Solver.LEAST_SQUARES
        covariance = None if is_plain else np.asarray(ffi.long_run(block)[0])
        with jax.default_device(jax.devices("gpu" if level == library.CUDA else "cpu")[0]):
            return np.asarray(ffi.tangents(level, problem, block, covariance, direction))


def awkward(rows):
    """Ordinary rows, and the same with a column that repeats, is constant, or starts late."""
    repeated, constant, late = rows.copy(), rows.copy(), rows.copy()
    repeated[:, 1], constant[:, 0], late[:12, 1] = 1 - 2 * rows[:, 0], 3, 0
    return rows, repeated, constant, late


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("solver", Solver)
def test_tangents_are_the_derivatives_of_the_predictions(solver, intercept, level):
    rates, gaps = np.array([0.3, 0.1, 0.01]), np.arange(40) % 3 * 0.75
    problem = problem_of(Forgetting.DECAY, solver, rates, 0.5, 2.0, rates / 20, intercept)
    direction = LinearSettings(-rates, rates / 30, rates + 1, rates - 1, 0 * rates)
    assert ffi.has_tangents(problem)
    for rows in awkward(rows_of()):
        block = block_of(rows, gaps=gaps)
        expected = differences(problem, block, direction, 1e-3)
        assert np.abs(expected).max() > 0.01
        found = tangents(problem, block, direction, level)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("level", LEVELS[-2:])
@pytest.mark.parametrize("features", [2, 12])
@pytest.mark.parametrize("solver", Solver)
def test_tangents_pass_from_one_block_of_time_to_the_next(solver, features, level):
    rates, counts = np.array([0.03, 0.002, 0.0003]), np.array([1500, 700])
    problem = problem_of(Forgetting.DECAY, solver, rates, 0.5, 2.0, rates / 20)
    direction = LinearSettings(-rates, rates / 30, rates + 1, rates - 1, 0 * rates)
    rows = np.random.default_rng(0).normal(size=(counts.sum(), features + 1))
    block = block_of(rows, counts=counts, gaps=np.arange(len(rows)) % 3 * 0.75)
    settled = block.known > 40
    expected = differences(problem, block, direction, 1e-3)[:, settled]
    found = tangents(problem, block, direction, level)[:, settled]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


def test_a_batch_of_tangents_agrees_with_a_complex_step_of_the_normal_equations():
    rows, rates = rows_of(2), np.linspace(0, 0.4, 11)
    problem = problem_of(Forgetting.DECAY, Solver.LEAST_SQUARES, rates)
    direction = LinearSettings(1 + 0 * rates, *np.zeros((4, 11)))

    def run(rows):
        block = block_of(rows, np.ones(40), np.array([40]))
        return ffi.tangents(library.level(), problem, block, None, direction)

    with jax.enable_x64(False):
        found = np.asarray(jax.jit(jax.vmap(run))(rows))
    for member, scheme, row in np.ndindex(2, 11, 34):
        known = rows[member, : row + 6]
        design = np.c_[np.ones(len(known)), known[:, :-1]]
        weighted = design.T * np.exp(-(rates[scheme] + 1e-30j) * np.arange(len(known))[::-1])
        b = np.linalg.solve(weighted @ design, weighted @ known[:, -1])
        expected = (np.r_[1, rows[member, row + 6, :-1]] @ b).imag * 1e30
        assert found[member, scheme, row + 6] == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("level", [*LEVELS[:1], *LEVELS[-2:]])
@pytest.mark.parametrize("fading", ["column", "rows"])
def test_tangents_stay_right_however_far_a_pivot_has_faded(fading, level):
    """The schemes' pivots have come to either side of underflow when the rows move again."""
    rates = np.linspace(0.6, 0.8, 201)
    problem = problem_of(Forgetting.DECAY, Solver.LEAST_SQUARES, rates)
    direction = LinearSettings(rates, *np.zeros((4, 201)))
    rows, weights = np.random.default_rng(2).normal(size=(1040, 3)), np.ones(1040)
    (rows[:, 0] if fading == "column" else weights)[20:1020] = 0
    block = block_of(rows, weights, np.array([1040]))

    found = tangents(problem, block, direction, level)

    assert np.isfinite(found).all()
    expected = differences(problem, block, direction)
    for settled in (slice(0, 900), slice(1023, None)):
        np.testing.assert_allclose(found[:, settled], expected[:, settled], rtol=1e-6, atol=1e-7)


def test_windows_and_a_radius_have_no_tangents():
    assert not ffi.has_tangents(problem_of(Forgetting.WINDOW, Solver.LEAST_SQUARES, [5]))
    problem = problem_of(Forgetting.DECAY, Solver.PENALISED, [0.1])
    confined = problem._replace(settings=problem.settings._replace(radius=np.ones(1)))
    assert not ffi.has_tangents(confined)
