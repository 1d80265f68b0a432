import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import every_family, row_weights

from jwerm import (
    Brown,
    CustomFamily,
    Expanding,
    Exponential,
    InputError,
    PowerLaw,
    Profile,
    Window,
    weighted_risk,
)
from jwerm import risk as risk_module

LOSSES = np.random.default_rng(0).exponential(size=(2, 300))


def direct(losses, by_age):
    present = np.isfinite(losses)
    weights = np.array([row_weights(f, len(losses))[present] for f in by_age])
    totals = weights.sum(axis=1)
    return weights @ losses[present] / np.where(totals > 0, totals, np.nan)


class Hyperbolic(CustomFamily):
    scale: jax.Array

    def __call__(self, age):
        return 1 / (1 + jnp.divide(age, self.scale[:, None]))


def test_risk_at_the_last_and_at_every_origin():
    grid, by_age = every_family()
    losses = LOSSES.copy()
    losses[1, [0, 5, 299]], losses[1, 100:115] = np.inf, np.nan
    expected = np.array([[direct(row[: t + 1], by_age) for t in range(300)] for row in losses])
    running = weighted_risk(losses, grid, every_origin=True)
    assert isinstance(running, np.ndarray)
    assert running.dtype == np.float64
    np.testing.assert_allclose(running, expected, rtol=1e-9)
    np.testing.assert_allclose(weighted_risk(losses, grid), expected[:, -1], rtol=1e-10)


@pytest.mark.parametrize("every_origin", [False, True])
@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-4), (True, 1e-12)])
def test_risk_under_jit_vmap_and_grad(every_origin, x64, tolerance):
    grid = Window([5, 400]) + Exponential([3, np.inf]) + Brown(0.05) + Expanding() + PowerLaw(1)
    grid += Profile([1, 2]) + Profile(lambda age: jnp.exp(-jnp.sqrt(age)))

    def risk(losses, grid):
        return weighted_risk(losses, grid, every_origin=every_origin).reshape(-1, len(grid))[-1]

    with jax.enable_x64(x64):
        batched = jax.jit(jax.vmap(risk, (0, None)))(LOSSES, grid)
        slopes = jax.jit(jax.jacrev(risk))(LOSSES[0], grid)
    np.testing.assert_allclose(batched, LOSSES @ grid.matrix(300).T, rtol=tolerance)
    np.testing.assert_allclose(slopes, grid.matrix(300), atol=tolerance / 10)


@pytest.mark.parametrize("every_origin", [False, True])
@pytest.mark.parametrize(
    ("family", "value"),
    [
        (Exponential, 7.0),
        (lambda t: Exponential(theta=t), 0.1),
        (Brown, 0.05),
        (PowerLaw, 0.7),
        (Hyperbolic, 7.0),
        (lambda scale: Profile(lambda age: jnp.exp(-age / scale)), 7.0),
    ],
)
def test_gradient_in_a_parameter_matches_a_finite_difference(family, value, every_origin):
    losses = np.where(np.arange(300) % 50 == 0, np.nan, LOSSES[0])

    def total(value):
        risks = weighted_risk(losses, family(value), every_origin=every_origin)
        return risks[-200:].sum()

    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        gradient = float(jax.grad(total)(value))
    assert gradient == pytest.approx((total(value + 1e-6) - total(value - 1e-6)) / 2e-6, rel=1e-5)


def test_blocks_change_nothing(monkeypatch):
    monkeypatch.setattr(risk_module, "_EAGER_CELLS", 512)
    monkeypatch.setattr(risk_module, "_TRACED_CELLS", 256)
    table = np.linspace(2, 1, 300)  # It has no weight for the ages of the padding.
    grid = Exponential([3, 30, 300]) + Profile(lambda age: jnp.take(table, age.astype(int)))
    expected = LOSSES @ grid.matrix(300).T
    np.testing.assert_allclose(weighted_risk(LOSSES, grid), expected, rtol=1e-13)
    running = weighted_risk(LOSSES, grid, every_origin=True)
    np.testing.assert_allclose(running[:, -1], expected, rtol=1e-13)
    np.testing.assert_allclose(jax.jit(weighted_risk)(LOSSES, grid), expected, rtol=1e-5)


def test_an_eager_call_holds_few_weights_at_once():
    losses, grid = np.ones(100_000), Hyperbolic(np.arange(1, 101))
    tracemalloc.start()
    risks = weighted_risk(losses, grid)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(risks, 1)
    assert peak < losses.nbytes * len(grid) / 3


@pytest.mark.parametrize("every_origin", [False, True])
def test_short_histories_share_their_programs(every_origin, caplog):
    grid = Window(5) + Exponential(3) + PowerLaw(1) + Hyperbolic(2)
    weighted_risk(np.ones(9), grid, every_origin=every_origin)
    with jax.log_compiles():
        for rows in 1, 10, 200:
            weighted_risk(np.ones(rows), grid, every_origin=every_origin)
    assert "Compiling" not in caplog.text


def test_a_masked_loss_is_missing():
    assert weighted_risk(np.ma.array([1, 100, 3], mask=[0, 1, 0]), Expanding()) == 2


def test_a_huge_loss_leaves_no_trace_outside_its_window_or_before_it():
    grid = Window(10) + Exponential(5) + Brown(0.1) + PowerLaw(1)
    spiked = LOSSES[0].copy()
    spiked[150] = 1e30
    clean, risks = (weighted_risk(x, grid, every_origin=True) for x in (LOSSES[0], spiked))
    np.testing.assert_array_equal(risks[:150], clean[:150])
    np.testing.assert_array_equal(risks[160:, 0], clean[160:, 0])


def test_every_origin_and_its_gradient_need_no_square_matrix():
    n, grid = 50_000, Window(30_000) + Exponential(99) + Brown(0.01) + PowerLaw(0.5)

    def total(losses, grid):
        return weighted_risk(losses, grid, every_origin=True).sum()

    compiled = jax.jit(jax.grad(total, (0, 1))).lower(jnp.ones(n), grid).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < n * n / 10


@pytest.mark.parametrize(
    ("losses", "weights", "message"),
    [([], Expanding(), "at least one"), (["a"], Expanding(), "numbers"), ([1], [1], "a grid")],
)
def test_bad_arguments_are_named(losses, weights, message):
    with pytest.raises(InputError, match=message):
        weighted_risk(losses, weights)
