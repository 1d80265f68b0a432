"""A random ReLU layer under jit, vmap and grad, against eager calls and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from relu_oracle import curved

import jwerm

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(autouse=True)
def strict_float64():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        yield


def awkward(rows, seed):
    """Missing cells, row weights, and a feature that stands still for nine tenths of the rows."""
    (X, y), rng = curved(rows, seed, features=5), np.random.default_rng(seed)
    X[: 9 * rows // 10, 2] = 3
    X[rng.integers(0, rows, 4), 1] = y[rng.integers(0, rows, 4)] = y[:9] = np.nan
    return X, y, rng.uniform(0.5, 2, rows)


def assert_equal(found, expected):
    for own, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=1e-8)


def test_replicates_of_a_walk():
    def walk(X, y, weights, half_life):
        grid = jwerm.Exponential(half_life) + jwerm.Brown(0.05)
        model = jwerm.Basis("relu", ["auto", 3], ridge=[2, 0.1])
        options = {"sample_weight": weights, "delay": 2, "max_rows": 90, "seed": 4}
        return jwerm.walk_forward(X, y, grid, model, **options).predictions

    replicates = [(*awkward(130, seed), np.array([2.0 + 50 * seed])) for seed in range(2)]
    found = jax.jit(jax.vmap(walk))(*map(np.array, zip(*replicates, strict=True)))
    assert_equal(list(found), [walk(*replicate) for replicate in replicates])


def test_a_walk_past_the_rows_of_the_scaling():
    def walk(X, y, weights):
        options = {"sample_weight": weights, "refit_every": 2450}
        return jwerm.walk_forward(X, y, jwerm.Exponential(900), "relu:9", **options).predictions

    given = awkward(5000, 0)
    assert_equal(jax.jit(walk)(*given), walk(*given))


def test_the_fits_of_a_panel_and_their_parameters():
    X, y, weights = awkward(150, 1)
    series = np.repeat([0, 1, 2], [5, 45, 100])
    asked, of = 3 * curved(21, 2, features=5)[0], np.arange(21) % 3

    def fit(X, y):
        grid = jwerm.Window(40) + jwerm.Profile([0, 4, 3, 2, 1])
        return jwerm.fit(X, y, grid, "relu", series=series, sample_weight=weights)

    def said(fitted):
        return fitted.predict(asked, series=of), fitted.parameters

    eager = fit(X, y)
    assert_equal(jax.jit(lambda *given: said(fit(*given)))(X, y), said(eager))
    assert_equal(said(jax.tree.map(jnp.asarray, eager)), said(eager))

    own = {name: values[2, 0] for name, values in eager.parameters.items()}
    centred = asked - own["mean"]
    units = ((centred / own["scale"]).clip(-5, 5) @ own["directions"].T + own["biases"]).clip(0)
    by_hand = own["intercept"] + centred @ own["slopes"] + units @ own["unit_slopes"]
    assert_equal(by_hand, eager.predict(asked, series=2)[:, 0])
    assert np.count_nonzero(own["unit_slopes"]) <= own["size"] == eager.schemes["size"][0]


def test_gradients_match_finite_differences_of_the_eager_call():
    X, y, weights = awkward(80, 1)
    point = {
        "X": X,
        "y": y,
        "weights": weights,
        "half_life": np.array(40.0),
        "ridge": np.array(0.3),
    }

    def risk(point, xp=jnp):
        grid, model = (
            jwerm.Exponential(point["half_life"]),
            jwerm.Basis("relu", ridge=point["ridge"]),
        )
        found = jwerm.walk_forward(
            point["X"], point["y"], grid, model, sample_weight=point["weights"]
        ).predictions
        return (xp.nan_to_num(found) ** 2).mean()

    with jax.debug_nans(False):
        gradient = jax.jit(jax.grad(risk))(point)
    rng = np.random.default_rng(0)
    for name, value in point.items():
        direction = rng.normal(size=value.shape)
        if name == "X":
            direction[:, 2] = 0  # A feature that moved would join the units.
        above, below = (risk(point | {name: value + h * direction}, np) for h in (1e-6, -1e-6))
        slope = (np.asarray(gradient[name]) * direction).sum()
        assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-8)
