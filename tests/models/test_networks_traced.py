"""Networks under jit, vmap and grad. Each traced program takes seconds to compile."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from nnx_modules import nnx_linear

import jwerm
from jwerm import MLP, Expanding, Exponential, InputError, Network, VectorLoss, Window

pytestmark = pytest.mark.usefixtures("device")

rng = np.random.default_rng(0)
X, NEW, NOISE = rng.normal(size=(160, 3)), rng.normal(size=(9, 3)), rng.normal(size=160)
Y = np.abs(X[:, 0]) + np.tanh(X[:, 1]) + 0.3 * NOISE
OWN = rng.uniform(0.5, 2, 160)
GAPS = np.where((np.arange(160) // 20 == 3) | (np.arange(160) == 7), np.nan, 1)
PLAIN = {"batch_size": None, "dtype": "float64"}


@pytest.fixture(autouse=True)
def strict():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.debug_nans(True),
    ):
        yield


def flagged(predictions):
    """A number stands for no prediction, since NaN would trip ``jax_debug_nans``."""
    return jnp.where(jnp.isnan(predictions), -99.0, predictions)


def assert_traced_is_eager(call, *arguments, atol=1e-8):
    compiled = jax.jit(lambda *traced: flagged(call(*traced)))
    eager = call(*arguments)
    assert np.isfinite(eager).mean() > 0.4
    np.testing.assert_allclose(compiled(*arguments), np.nan_to_num(eager, nan=-99), 0, atol)
    return compiled


def assert_gradient_is_differences(function, *arguments):
    """Compare along one random direction for each argument."""
    both = jax.jit(jax.value_and_grad(function, range(len(arguments))))
    _, gradients = both(*arguments)
    for at, gradient in enumerate(gradients):
        step = jax.tree.map(lambda own: 1e-7 * rng.normal(size=np.shape(own)), arguments[at])
        values = []
        for sign in np.add, np.subtract:
            moved = jax.tree.map(sign, arguments[at], step)
            values.append(both(*arguments[:at], moved, *arguments[at + 1 :])[0])
        found = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(step)))
        assert found != 0
        assert found == pytest.approx((values[0] - values[1]) / 2, rel=1e-4, abs=0)


@pytest.mark.optimised
def test_a_walk_forward_of_a_panel_is_the_eager_one_and_does_not_look_ahead():
    """Sizes grow, a leap starts a network afresh, and a gap leaves a window without a fit."""
    grid = Exponential(9.3) + Window(8) + jwerm.Profile(lambda age: np.where(age < 30, 1, -0.1))
    model, series = MLP(steps=30, size_constant=9, dtype="float64"), np.arange(160) % 3 == 0
    options = {"series": series, "delay": 2, "refit_every": 13, "max_rows": 70}

    def walk(x, y, own):
        return jwerm.walk_forward(x, y, grid, model, sample_weight=own, **options).predictions

    y, x = (Y + 40 * (np.arange(160) > 110)) * GAPS, X * np.roll(GAPS, 12)[:, None]
    compiled = assert_traced_is_eager(walk, x, y, OWN)
    is_later = np.arange(160) >= 100
    changed = compiled(x + 1e3 * is_later[:, None], y - 1e3 * is_later, OWN + is_later)
    np.testing.assert_array_equal(changed[:100], compiled(x, y, OWN)[:100])


def test_training_on_all_the_rows_reaches_least_squares_and_its_gradient():
    model = Network(nn.Dense(1), 150, optimiser=optax.sgd(0.5), **PLAIN)

    def trained(half_life, own, x, y):
        fitted = jwerm.fit(x, y, Exponential(half_life), model, sample_weight=own)
        return fitted[0].predict(NEW).sum()

    def solved(half_life, own, x, y):
        weighted = (
            jnp.c_[jnp.ones(160), x].T * (own * 2 ** (-np.arange(160.0)[::-1] / half_life))[None]
        )
        slopes = jnp.linalg.solve(weighted @ jnp.c_[jnp.ones(160), x], weighted @ y)
        return (np.c_[np.ones(9), NEW] @ slopes).sum()

    arguments = 40.0, OWN, X, Y
    found, expected = (
        jax.jit(jax.value_and_grad(own, range(4)))(*arguments) for own in (trained, solved)
    )
    for own, oracle in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, oracle, rtol=1e-6, atol=1e-9)


def test_what_has_no_derivative_or_cannot_be_traced_is_refused():
    def total(half_life=9.0, own=OWN, size=9, **settings):
        grid = Exponential(half_life) + Window(size)
        return jwerm.fit(X, Y, grid, MLP(**settings), sample_weight=own).predict(NEW).sum()

    for function, value, message in [
        (jax.grad(total), 9.0, "batch_size=None"),
        (jax.grad(lambda own: total(own=own)), OWN, "batch_size=None"),
        (jax.grad(lambda size: total(size=size)), 9.0, "size"),
        (lambda width: total(width=width), 9, "width is traced"),
        (lambda steps: total(steps=steps), 9, "steps is traced"),
    ]:
        with pytest.raises(InputError, match=message):
            jax.eval_shape(function, value)


@pytest.mark.exhaustive
@pytest.mark.parametrize("batch_size", [16, None])
def test_gradients_through_refits_match_finite_differences(batch_size):
    def risk(x, y, rate, decay, half_life=12.3, own=OWN):
        model = MLP(6, 2, 20, batch_size, rate, weight_decay=decay, dtype="float64")
        grid = Exponential(half_life) + Window(15)
        walked = jwerm.walk_forward(x, y * GAPS, grid, model, sample_weight=own, refit_every=40)
        return (jnp.nan_to_num(walked.predictions) ** 2).mean()

    by_weights = () if batch_size else (12.3, OWN)
    assert_gradient_is_differences(risk, X * [1, 1, 0], Y, 0.02, 1.0, *by_weights)


@pytest.mark.exhaustive
def test_a_gradient_reaches_the_start():
    def total(start):
        model = Network(nn.Dense(1), 5, start=start, dtype="float64")
        return jwerm.fit(X, Y, Expanding(), model).predict(NEW).sum()

    assert_gradient_is_differences(total, {"params": {"kernel": NEW[:3, :1], "bias": np.ones(1)}})


class Mixed(nn.Module):
    """Has a code, dropout and batch statistics."""

    @nn.compact
    def __call__(self, rows, train):
        hidden = jnp.hstack([nn.Embed(4, 2)(rows[:, 0].astype(int)), nn.Dense(4)(rows[:, 1:])])
        hidden = nn.Dropout(0.1, deterministic=not train)(nn.BatchNorm(not train)(hidden))
        return nn.Dense(1)(nn.tanh(hidden))


SHORT = {"steps": 30, "dtype": "float64"}
IDS = np.arange(160) % 4
HOURS = (
    np.datetime64("2020-01-01", "ns") + np.timedelta64(1, "h") * rng.integers(3, size=160).cumsum()
)
QUANTILES = VectorLoss(lambda p, y: jnp.abs(p - y).sum() + (p[0] - p[1]) / 2, 2)
CASES = {
    "float32": lambda: (X, Y, MLP(16, steps=200), {}),
    "automatic depth": lambda: (X, Y, MLP(["auto", 7], "auto", **SHORT), {}),
    "all rows": lambda: (X, Y, MLP(5, steps=30, **PLAIN), {}),
    "logistic": lambda: (X, 1.0 * (Y > 1), MLP(5, **SHORT), {"loss": "logistic"}),
    "poisson": lambda: (X, np.floor(Y**2), MLP(5, **SHORT), {"loss": "poisson"}),
    "pinball": lambda: (X, Y, MLP(5, **SHORT), {"loss": "pinball:0.8"}),
    "own loss": lambda: (X, Y, MLP(5, **SHORT), {"loss": lambda p, y: jnp.cosh(p - y)}),
    "outputs": lambda: (X, Y, MLP(5, **SHORT), {"loss": QUANTILES}),
    "codes": lambda: (np.c_[IDS, X], Y, Network(Mixed(), **SHORT), {}),
    "ids": lambda: (IDS, Y, Network(nn.Embed(4, 1), **SHORT), {}),
    "shape": lambda: (X.reshape(160, 3, 1), Y, Network(nn.Conv(1, 3, padding=0), **SHORT), {}),
    "modules": lambda: (X, Y, Network([nn.Dense(1), nnx_linear(3, 1)], **SHORT), {"seed": [1, 2]}),
    "targets": lambda: (X, np.c_[Y, -NOISE], MLP(5, **SHORT), {}),
    "times": lambda: (X, Y, MLP(5, **SHORT), {"time": HOURS, "series": IDS, "pooled": True}),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_walk_forward_is_the_eager_one(name):
    x, y, model, options = CASES[name]()
    grid = Exponential(9.3) + Window(30) + jwerm.PowerLaw(1)
    grid += Window("20h") + Exponential("7.3h") if name == "times" else jwerm.Brown(0.03)

    def walk(x, y):
        return jwerm.walk_forward(x, y, grid, model, refit_every=45, **options).predictions

    assert_traced_is_eager(walk, x, y, atol=1e-6 if name == "float32" else 1e-8)


@pytest.mark.exhaustive
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_replicates_under_vmap_give_each_ones_fit(platform, monkeypatch):
    monkeypatch.setattr("jwerm.models.networks.traced._is_batched", lambda: platform == "gpu")
    grid, model, targets = Window(50) + Expanding(), MLP([4, 6], **SHORT), np.stack([Y, NOISE])
    fits = jax.jit(jax.vmap(lambda y: jwerm.fit(X, y, grid, model)))(targets)
    for at, y in enumerate(targets):
        traced, eager = (
            jax.tree.map(lambda leaf, at=at: leaf[at], fits),
            jwerm.fit(X, y, grid, model),
        )
        np.testing.assert_allclose(traced.predict(NEW), eager.predict(NEW), 0, 1e-8)
        for pair in zip(
            *(jax.tree.leaves(own[1].parameters) for own in (traced, eager)), strict=True
        ):
            np.testing.assert_allclose(*pair, 0, 1e-8)


@pytest.mark.exhaustive
def test_float32_suffers_no_offset_and_flags_a_network_that_diverges():
    model = MLP(16, steps=100, learning_rate=[0.02, 1e30], bound=None)

    @jax.jit
    def run(x, new):
        fitted = jwerm.fit(x, Y, Exponential(100), model)
        return flagged(fitted.predict(new)), fitted.converged

    with jax.enable_x64(False):
        (plain, converged), (offset, _) = run(X, NEW), run(X + 1000, NEW + 1000)
    assert plain.dtype == np.float32
    assert converged.tolist() == [True, False]
    assert (np.asarray(plain)[:, 1] == -99).all()
    np.testing.assert_allclose(offset, plain, atol=0.02 * 0.3)
