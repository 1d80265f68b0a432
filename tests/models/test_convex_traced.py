"""Convex fits under jit, vmap and grad, against eager calls and their finite differences.

The eager calls run on the native kernel, which shares no code with the JAX functions.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jwerm

pytestmark = pytest.mark.usefixtures("device")

ROWS = 48
KEEP = "coefficients", "leverage"
FIELDS = "predictions", "shrunk", "converged", "separable", *KEEP


@pytest.fixture(autouse=True)
def strictly():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        warnings.catch_warnings(action="ignore", category=jwerm.FitWarning),
    ):
        yield


def sample(loss, rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    signal = X @ [0.6, -0.4, 0.2]
    if loss == "logistic":
        return X, 1.0 * (signal + rng.logistic(size=rows) > 0)
    if loss == "poisson":
        return X, 1.0 * rng.poisson(np.exp(0.5 + signal))
    return X, signal + rng.standard_t(3, rows)


def assert_same(traced, eager, fields=FIELDS):
    for name in fields:
        ours, theirs = (np.asarray(getattr(own, name), float) for own in (traced, eager))
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8, err_msg=name)


def assert_gradients(risk, given, gradients, step=1e-5):
    """Compare each with a central difference of eager calls, along a random direction."""
    rng = np.random.default_rng(1)
    for name, value in given.items():
        direction = rng.normal(size=np.shape(value)) * np.nan_to_num(value)
        up, down = (risk(given | {name: value + t * direction})[0] for t in (step, -step))
        found = np.sum(np.asarray(gradients[name]) * direction)
        assert found == pytest.approx((up - down) / (2 * step), rel=1e-4, abs=1e-7), name


def total(*arrays):
    """Sum the finite cells under fixed, uneven weights."""
    xp = np if isinstance(arrays[0], np.ndarray) else jnp
    cells = xp.concatenate([own.ravel() for own in arrays])
    return xp.arcsinh(xp.where(xp.isfinite(cells), cells, 0)) @ np.cos(np.arange(len(cells)))


@pytest.mark.exhaustive(loss="poisson")
@pytest.mark.exhaustive(loss="huber:0.5")
@pytest.mark.parametrize("loss", ["logistic", "pinball:0.7", "poisson", "huber:0.5"])
def test_a_walk_forward_and_all_its_gradients(loss):
    """The first fits lack rank or are separable, and a window of 3 always lacks rank."""
    X, y = sample(loss)
    X[9, 1] = y[[0, 20, 21]] = np.nan
    rng = np.random.default_rng(2)
    given = {
        "X": X,
        "own": rng.uniform(0.5, 2, ROWS),
        "half_life": np.array([6.0]),
        "table": rng.uniform(0.5, 2, 25),
        "power": np.array(0.7),
        "ridge": np.array([0, 0.5]),
    }
    if loss != "logistic":
        given["y"] = y

    def risk(v):
        grid = jwerm.Exponential(v["half_life"]) + jwerm.Window([3, 17])
        grid += jwerm.Profile(v["table"]) + jwerm.Profile(lambda age: (1 + age) ** -v["power"])
        options = {"sample_weight": v["own"], "delay": 2, "max_rows": 40, "keep": KEEP}
        model = jwerm.Linear(ridge=v["ridge"])
        walk = jwerm.walk_forward(v["X"], v.get("y", y), grid, model, loss=loss, **options)
        return total(walk.predictions, walk.coefficients, walk.leverage), walk

    (_, walk), gradients = jax.jit(jax.value_and_grad(risk, has_aux=True))(given)
    eager = risk(given)[1]
    assert eager.shrunk.any()
    assert eager.separable.any() == (loss in ("logistic", "poisson"))
    assert_same(walk, eager)
    assert all(np.isfinite(own).all() for own in gradients.values())
    assert_gradients(risk, given, gradients)


def test_a_fit_under_a_loss_of_ones_own_is_differentiated_by_what_it_closes_over():
    X, y = sample("robust")

    def risk(v):
        def loss(prediction, target):
            return jnp.sqrt(v["width"] + (prediction - target) ** 2)

        fitted = jwerm.fit(X, y, jwerm.Exponential(v["half_life"]), loss=loss)
        return total(fitted.predict(X[:4])), fitted

    given = {"width": np.array(0.5), "half_life": np.array([9.0, 40])}
    (_, fitted), gradients = jax.jit(jax.value_and_grad(risk, has_aux=True))(given)
    np.testing.assert_allclose(fitted.coefficients, risk(given)[1].coefficients, atol=1e-7)
    assert_gradients(risk, given, gradients, step=1e-3)


@pytest.mark.exhaustive(name="xla")
@pytest.mark.parametrize("name", ["auto", "xla"])
def test_replicates_in_float32_are_near_the_eager_fits(name):
    X, y = map(np.stack, zip(*(sample("logistic", 200, seed) for seed in range(3)), strict=True))

    def predict(X, y):
        grid = jwerm.Exponential([30, 300])
        return jwerm.fit(X + 1000, y, grid, loss="logistic", engine=name).predict(X[:5] + 1000)

    with jax.enable_x64(False):
        found = jax.jit(jax.vmap(predict))(X, y)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, list(map(predict, X, y)), atol=1e-3)
