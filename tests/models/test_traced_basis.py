"""Basis expansions under jit, vmap and grad, against eager calls and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jwerm
from jwerm.models.basis.columns import Ranges

pytestmark = pytest.mark.usefixtures("device")

KINDS = ["step", "spline", "fourier", "polynomial"]
ROWS = 150


@pytest.fixture(autouse=True)
def strict_float64():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        yield


def awkward(seed):
    """A trend that outgrows its range, a flag that gains values, a wild cell and missing ones."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (ROWS, 2))
    X[:, 0] += seed * np.arange(ROWS) / 80
    X[:50, 1] = X[:50, 1] > 0
    y = np.sin(2 * X).sum(axis=1) + 0.1 * rng.normal(size=ROWS)
    X[130, 0], X[rng.integers(0, 100, 4), 1], y[rng.integers(0, ROWS, 6)] = 1e4, np.nan, np.nan
    return X, y, rng.uniform(0.5, 2, ROWS)


def assert_equal(found, expected, tolerance=1e-8):
    for own, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, other, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_traced_columns_are_the_eager_ones_and_then_zeros(kind):
    # Whole numbers fall on the borders of cells, where rounding must not differ.
    X = np.c_[np.arange(-20, 70.0), np.arange(90) % 2, np.arange(90) % 7]
    ranges = Ranges(np.zeros(3), np.array([49.0, 1, 6]), np.array([0.0, 1, 0]))
    model = jwerm.Basis(kind, 9, limits=[None, None, (0, 6)])
    columns, room = model.columns(3), model.room(3, 90)
    expanded = jax.jit(lambda X, size: columns.expanded(X, ranges, size, room))
    for size in range(1, 10):
        expected = columns.expanded(X, ranges, size)
        padded = np.pad(expected, ((0, 0), (0, room.columns - expected.shape[1])))
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            assert_equal(expanded(X, size), padded, 1e-13)


@pytest.mark.exhaustive(kind="spline")
@pytest.mark.exhaustive(kind="fourier")
@pytest.mark.exhaustive(kind="polynomial")
@pytest.mark.parametrize("kind", KINDS)
def test_replicates_of_a_walk_each_choose_their_own_ranges_and_sizes(kind):
    def walk(X, y, weights, half_life):
        grid, model = jwerm.Exponential(half_life), jwerm.Basis(kind, ["auto", 2])
        options = {"sample_weight": weights, "delay": 2, "keep": "leverage"}
        found = jwerm.walk_forward(X, y, grid, model, **options)
        return found.predictions, found.shrunk, found.leverage

    replicates = [(*awkward(0), np.array([20, 200.0])), (*awkward(1), np.array([60, 30.0]))]
    found = jax.jit(jax.vmap(walk))(*map(np.array, zip(*replicates, strict=True)))
    for place, replicate in enumerate(replicates):
        assert_equal([own[place] for own in found], walk(*replicate))


@pytest.mark.exhaustive(kind="step")
@pytest.mark.exhaustive(kind="spline")
@pytest.mark.exhaustive(kind="polynomial")
@pytest.mark.parametrize("kind", KINDS)
def test_the_fits_of_a_panel_and_their_parameters(kind):
    X, y, weights = awkward(1)
    series = (np.arange(ROWS) >= 45).astype(int)
    asked, of = np.c_[np.linspace(-3, 4, 20), np.linspace(2, -1, 20)], np.arange(20) % 2

    def fit(X, y):
        model, options = jwerm.Basis(kind, ridge=0.1), {"series": series, "sample_weight": weights}
        return jwerm.fit(X, y, jwerm.Exponential([5, 100]), model, **options)

    def said(fitted, asked):
        methods = fitted.predict, fitted.shrunk, fitted.leverage
        return [method(asked, series=of) for method in methods], fitted.parameters

    eager, traced = fit(X, y), jax.jit(fit)(X, y)
    assert_equal(said(traced, asked), said(eager, asked))
    assert_equal(said(jax.tree.map(jnp.asarray, eager), asked), said(eager, asked))

    parameters = eager.parameters
    assert parameters["size"][1].tolist() == eager.schemes["size"].tolist()
    assert parameters["is_binary"][:, 0].tolist() == [[0, 1], [0, 0]]
    assert parameters["high"][1, 0, 0] == np.sort(X[45:, 0][~np.isnan(X[45:, 1] + y[45:])])[-2]


@pytest.mark.exhaustive(kind="step")
@pytest.mark.exhaustive(kind="fourier")
@pytest.mark.exhaustive(kind="polynomial")
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences_of_the_eager_call(kind):
    X, y, weights = awkward(1)
    point = {
        "X": X,
        "y": y,
        "weights": weights,
        "half_life": np.array(40.0),
        "ridge": np.array(0.3),
    }

    def risk(point, xp=jnp):
        grid, model = jwerm.Exponential(point["half_life"]), jwerm.Basis(kind, ridge=point["ridge"])
        found = jwerm.walk_forward(
            point["X"], point["y"], grid, model, sample_weight=point["weights"]
        ).predictions
        return (xp.nan_to_num(found) ** 2).mean()

    with jax.debug_nans(False):
        value, gradient = jax.value_and_grad(risk)(jax.tree.map(jnp.asarray, point))
    assert_equal(value, risk(point, np))

    rng = np.random.default_rng(0)
    at_a_knot = np.zeros_like(X)
    at_a_knot[X[:31, 0].argmin(), 0] = 1
    directions = {name: rng.normal(size=own.shape) for name, own in point.items()}
    directions["X"][:50, 1] = 0  # A flag that moved would no longer be one.
    for name, direction in [*directions.items(), ("X", at_a_knot)]:
        above, below = (
            risk(point | {name: point[name] + h * direction}, np) for h in (1e-6, -1e-6)
        )
        slope = (np.asarray(gradient[name]) * direction).sum()
        assert slope == pytest.approx((above - below) / 2e-6, rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("name", ["size", "limits"])
def test_what_fixes_the_columns_cannot_be_traced(name):
    with pytest.raises(jwerm.InputError, match=f"{name} is traced"):
        jax.jit(lambda given: jwerm.Basis(**{name: given}))(jnp.array([2.0, 5]))
