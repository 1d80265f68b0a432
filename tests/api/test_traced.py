"""Least squares under jit, vmap and grad, against direct solves, eager calls and differences.

Every traced program takes seconds to compile, so each test puts many things in one.
"""

import hard_cases
import jax
import numpy as np
import pytest
from oracles import dated, dense_fit, drifting, every_family, row_weights, uneven_hours

import jwerm
from jwerm import Brown, Expanding, Exponential, InputError, Linear, Profile, Window
from jwerm.backends import library

pytestmark = pytest.mark.usefixtures("device")

X, Y = drifting(0)
OWN = np.random.default_rng(1).uniform(0.5, 2, len(Y))
KEEP = "coefficients", "leverage"
ENGINES = pytest.mark.parametrize("name", ["auto", "xla"])


@pytest.fixture(autouse=True)
def strict():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        yield


def assert_traced_is_eager(call, *arguments):
    found, expected = jax.jit(call)(*arguments), call(*arguments)
    for own, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert isinstance(own, jax.Array)
        np.testing.assert_allclose(np.asarray(own, float), other, rtol=1e-8, atol=1e-8)
    return found


def assert_gradient_is_differences(risk, given, step=1e-6):
    """Compare with central differences of eager calls, along one random direction each."""
    gradients, rng = jax.jit(jax.grad(risk))(given), np.random.default_rng(2)
    for name, value in given.items():
        direction = rng.normal(size=np.shape(value)) * np.nan_to_num(value)
        up, down = (risk(given | {name: value + t * direction}) for t in (step, -step))
        assert np.isfinite(gradients[name]).all(), name
        found = np.sum(np.asarray(gradients[name]) * direction)
        assert found == pytest.approx((up - down) / (2 * step), rel=1e-4, abs=0), name


@pytest.mark.exhaustive(name="xla")
@ENGINES
def test_every_family_matches_a_direct_solve_and_the_eager_call(name):
    grid, by_age = every_family()

    def walk(X, y, own):
        options = {"sample_weight": own, "delay": 3, "refit_every": 2, "keep": KEEP}
        found = jwerm.walk_forward(X, y, grid, engine=name, **options)
        return found.predictions[20:], found.shrunk, found.coefficients[20:], found.leverage[20:]

    predictions, *_ = assert_traced_is_eager(walk, X, Y, OWN)
    for scheme, weight in enumerate(by_age):
        direct = dense_fit(X[:148], Y[:148], row_weights(weight, 148), X[151], own=OWN[:148])
        assert float(predictions[131, scheme]) == pytest.approx(direct[1], nan_ok=True)


LAYOUTS = {
    "panel": (Y, Exponential(9) + Window(12), {"series": np.arange(160) % 7 % 3}),
    "pooled": (
        Y,
        Exponential(9),
        {"series": np.r_[:160] % 4, "time": np.r_[:160] // 4, "pooled": True},
    ),
    "targets": (np.c_[Y, Y[::-1]], Exponential(9), {}),
    "durations": (
        Y,
        Exponential("9h") + Window("30h"),
        {"time": dated(uneven_hours(160)), "delay": "5h"},
    ),
}


@pytest.mark.exhaustive(layout="pooled")
@pytest.mark.exhaustive(layout="targets")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_panels_and_times_give_the_eager_result(layout):
    y, grid, options = LAYOUTS[layout]

    def walk(X, y):
        return jwerm.walk_forward(X, y, grid, Linear(ridge=[1, 3]), **options).predictions

    assert np.isfinite(assert_traced_is_eager(walk, X, y)).mean() > 0.8


def test_a_fit_is_a_pytree_that_predicts_inside_and_outside_jit():
    grid, new = Exponential([6, 40]) + Window(30), np.eye(3)
    fitted = jax.jit(lambda X, y: jwerm.fit(X, y, grid))(X, Y)
    b, expected, _ = dense_fit(X, Y, row_weights(lambda age: 0.5 ** (age / 40), 160), new[0])
    np.testing.assert_allclose(fitted.coefficients[1], b)
    np.testing.assert_allclose(fitted[1].parameters["slopes"], b[1:])
    eager = jwerm.fit(X, Y, grid)
    for own in fitted.predict(new), jax.jit(eager.predict)(new):
        assert float(own[0, 1]) == pytest.approx(expected)
        np.testing.assert_allclose(own, eager.predict(new))


def test_a_fit_that_comes_out_of_vmap_has_the_replicates_first():
    def results(ys):
        fitted = jax.vmap(lambda y: jwerm.fit(X, y, Exponential([6, 40])))(ys)
        return fitted.parameters["slopes"], fitted[1].parameters["slopes"], fitted[1].predict(X[:4])

    shapes = [own.shape for own in jax.eval_shape(results, np.tile(Y, (5, 1)))]
    assert shapes == [(5, 2, 3), (5, 3), (5, 4)]


def test_a_basis_sizes_itself_under_a_profile_that_is_not_traced():
    def risk(y):
        return jwerm.walk_forward_risk(X, y, Profile(lambda age: 1 / (1 + age)), jwerm.Basis())

    assert jax.eval_shape(risk, Y).shape == (1,)


def test_a_profile_closes_over_a_traced_value_in_float32_without_a_warning():
    with jax.enable_x64(False):
        found = jax.eval_shape(lambda v: Profile(lambda age: 1 / (v + age))(np.arange(3.0)), 2.0)
    assert found.dtype == np.float32


def test_predict_maps_over_single_rows():
    def predictions(X):
        return jax.vmap(jwerm.fit(X, Y, Exponential([6, 40])).predict)(X[:5])

    assert jax.eval_shape(predictions, X).shape == (5, 1, 2)


def test_a_half_life_in_time_may_be_traced():
    def risk(grid):
        assert repr(grid).startswith("Exponential(half_life=")
        return jwerm.walk_forward_risk(X, Y, grid, time=dated(uneven_hours(160)))

    assert_traced_is_eager(risk, Exponential("9h"))


def test_a_grid_and_a_model_print_whatever_jax_puts_in_them():
    assert repr(jax.tree.map(np.shape, Exponential([4, 9]))) == "Exponential(half_life=(2,))"
    jax.eval_shape(lambda ridge: len(repr(Linear(ridge))), 1.0)


@pytest.mark.exhaustive
@ENGINES
@pytest.mark.parametrize("make", hard_cases.CASES)
def test_hard_case(make, name):
    case = make()
    families = {"window": Window, "halflife": Exponential, "expanding": lambda _: Expanding()}
    grid = sum(families[scheme.kind](scheme.size) for scheme in case.schemes)
    walk = jax.jit(lambda X, y: jwerm.walk_forward(X, y, grid, engine=name).predictions)
    found = np.asarray(walk(case.X, case.y))[list(case.origins)]
    answers = [[hard_cases.expected(case, s, at) for s in case.schemes] for at in case.origins]
    value, leverage = np.moveaxis(answers, -1, 0)
    assert np.abs(found - value)[leverage <= 1e6].max() <= 1e-4
    np.testing.assert_array_equal(np.isnan(found), np.isnan(value))


@ENGINES
def test_an_offset_of_1000_barely_moves_a_float32_forecast(name):
    X, y = drifting(3, 3000, 4)
    grid = Exponential([20, 2000]) + Window(60)
    with jax.enable_x64(False):
        walk = jax.jit(lambda X: jwerm.walk_forward(X, y, grid, engine=name).predictions[30:])
        plain, offset = walk(X), walk(X + 1000)
    assert plain.dtype == np.float32
    np.testing.assert_allclose(offset, plain, atol=0.02)  # The noise has a deviation of 1.
    np.testing.assert_allclose(plain, jwerm.walk_forward(X, y, grid).predictions[30:], atol=0.02)


@ENGINES
def test_gradients_by_settings_are_finite_through_warm_up_gaps_and_rank_loss(name):
    stuck = np.c_[X[:, :2], np.where(np.arange(160) < 70, 3.7, X[:, 2])]

    def risk(v):
        plain = jwerm.walk_forward_risk(stuck, Y, Exponential(v["half_life"]), engine=name)
        model = Linear(ridge=v["ridge"], anchor=v["anchor"])
        return (
            plain.sum() + jwerm.walk_forward_risk(X, Y, Brown(v["theta"]), model, engine=name).sum()
        )

    given = {"half_life": np.array([5.0, 60]), "theta": 0.01, "ridge": 2.0, "anchor": 0.5}
    assert_gradient_is_differences(risk, given)


GRIDS = {
    "decay": lambda v: (Exponential(20 * v), None),
    "window": lambda v: (Window([3, 25]), Linear(ridge=v)),
    "profile": lambda v: (Profile(lambda age: (1 + age) ** -v), None),
    "radius": lambda v: (Exponential(20), Linear(radius=v)),
}


@pytest.mark.exhaustive(grid="window")
@pytest.mark.exhaustive(grid="profile")
@pytest.mark.exhaustive(grid="radius")
@pytest.mark.parametrize("grid", GRIDS)
def test_gradients_reach_the_data_and_the_row_weights(grid):
    def risk(v):
        weights, model = GRIDS[grid](v["setting"])
        options = {"sample_weight": v["own"], "delay": 2}
        return jwerm.walk_forward_risk(v["X"], v["y"], weights, model, **options).sum()

    assert_gradient_is_differences(risk, {"X": X, "y": Y, "own": OWN, "setting": 0.8})


@pytest.mark.exhaustive
def test_a_second_derivative_and_no_nan_on_the_way():
    X, y = drifting(0, gaps=False)

    def risk(half_life):
        return jwerm.walk_forward_risk(X, y, Exponential(half_life), warm_up=10)[0]

    with jax.debug_nans(True):
        curvature = jax.grad(jax.grad(risk))(12.0)
    assert float(curvature) == pytest.approx(
        (risk(12.01) - 2 * risk(12) + risk(11.99)) / 1e-4, rel=1e-4
    )


def test_replicates_under_vmap_have_their_own_data_and_half_lives():
    def risk(y, half_life):
        return jwerm.walk_forward_risk(X, y, Exponential(half_life) + Window(20))

    given = (
        np.stack([Y, Y[::-1], np.nan_to_num(X[:, 1]) ** 2]),
        np.array([[4.0, 9], [5, 50], [7, 8]]),
    )
    expected = [risk(*own) for own in zip(*given, strict=True)]
    np.testing.assert_allclose(jax.jit(jax.vmap(risk))(*given), expected, rtol=1e-8)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_traced_weighting_that_is_out_of_range_has_no_fit(loss):
    """A window's size reaches the native kernel, which must not read outside the rows."""

    def last(sizes, exponent):
        grid = Window(sizes) + jwerm.PowerLaw(exponent)
        return jwerm.walk_forward(X, Y, grid, loss=loss).predictions[-1]

    with jax.enable_x64(False):
        found = jax.jit(last)(np.array([30, -3, 0, 7.5, np.nan, np.inf]), np.array([-0.5, 1]))
    assert np.isnan(np.asarray(found)[1:-1]).all()
    np.testing.assert_allclose(np.asarray(found)[[0, -1]], last(30, 1), rtol=1e-4)


@pytest.mark.parametrize("has_cuda", [True, False])
def test_a_program_for_a_gpu_takes_values_and_gradients_from_the_kernel(has_cuda, monkeypatch):
    if not library.levels():
        pytest.skip("The kernels are not built.")
    monkeypatch.setattr(library, "has_cuda", lambda: has_cuda)
    rows = 20 + has_cuda  # A shape of its own, so that it is traced afresh.
    risk = jax.grad(lambda h: jwerm.walk_forward_risk(X[:rows], Y[:rows], jwerm.Exponential(h))[0])
    text = jax.jit(risk).trace(5.0).lower(lowering_platforms=("cuda",)).as_text()
    assert ("@jwerm_sweep" in text) == ("@jwerm_tangents" in text) == has_cuda
    assert "level =" not in text


@pytest.mark.optimised
def test_a_later_row_changes_no_bit_of_an_earlier_prediction():
    grid = Exponential(9) + Window(20)
    walk = jax.jit(lambda X, y: jwerm.walk_forward(X, y, grid, delay=3, engine="xla").predictions)
    rows = np.arange(160)
    changed = walk(X + 1e6 * (rows > 100)[:, None], Y - 1e9 * (rows > 97))
    np.testing.assert_array_equal(changed[:101], walk(X, Y)[:101])
    assert (np.asarray(changed[101:]) != np.asarray(walk(X, Y)[101:])).all()


def mean_loss(predictions, y, weights=None):
    is_common = np.isfinite(predictions).all(axis=1) & np.isfinite(y)
    weights = None if weights is None else weights[is_common]
    return np.average(abs(predictions - y[:, None])[is_common], axis=0, weights=weights)


@pytest.mark.parametrize("fits_at_once", [1 << 24, 400])
def test_the_risk_is_the_mean_loss_on_common_rows(fits_at_once, monkeypatch, blocks_of):
    """A long gap leaves the short window without a fit, so those rows count for no scheme."""
    monkeypatch.setattr("jwerm.api.walk_forward_risk.FITS_AT_ONCE", fits_at_once)
    blocks_of(50)
    grid, y = Exponential([4, 9, 30]) + Window([6, 50]), np.where(np.r_[:160] // 10 == 8, np.nan, Y)

    def risk(y):
        return jwerm.walk_forward_risk(X, y, grid, score="absolute", score_weight=OWN, warm_up=12)

    predictions = jwerm.walk_forward(X, y, grid).predictions
    expected = mean_loss(predictions[12:], y[12:], OWN[12:])
    np.testing.assert_allclose(assert_traced_is_eager(risk, y), expected)


def test_a_missing_target_spoils_no_gradient_by_a_scores_parameter():
    def risk(v):
        y, grid = np.exp(Y), Exponential(9)
        return jwerm.walk_forward_risk(X, y, grid, score=lambda p, t: v * abs(p / t - 1))[0]

    assert float(jax.jit(jax.grad(risk))(3.0)) == pytest.approx(risk(1.0))


def test_the_risk_under_a_loss_of_several_outputs():
    loss = jwerm.VectorLoss(lambda p, t: (p[0] - t) ** 2 + (p[1] + t) ** 2, 2)
    given = Y, Exponential([9, 30]), jwerm.MLP(width=2, depth=1, steps=2)
    options = {"loss": loss, "refit_every": 80}
    found = jwerm.walk_forward(X, *given, **options).predictions[80:]
    losses = (found[:, 0] - Y[80:, None]) ** 2 + (found[:, 1] + Y[80:, None]) ** 2

    def risk(X):
        return jwerm.walk_forward_risk(X, *given, **options)

    np.testing.assert_allclose(risk(X), np.nanmean(losses, axis=0))
    assert jax.eval_shape(risk, X).shape == (2,)
    with pytest.raises(InputError, match="same size"):
        jwerm.walk_forward_risk(X, *given, score="absolute", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (jax.grad(lambda v: jwerm.walk_forward_risk(X, Y, Window(v))[0]), "window's size"),
        (lambda v: jwerm.walk_forward(X, Y, Expanding(), delay=v), "delay is traced"),
        (lambda v: jwerm.walk_forward(X, Y, Expanding(), time=v * np.r_[:160.0]), "time is traced"),
        (lambda v: jwerm.fit(X, Y * v, Expanding(), "trees"), "cannot be traced|outside jit"),
        (lambda v: jwerm.fit(X, Y * v, Expanding(), devices=1), "devices is given"),
        (lambda v: Exponential(9).n_eff(v), "n is traced"),
        (lambda v: Exponential([4, 9])[: v.astype(int)], "slice are traced"),
        (lambda v: jwerm.fit(X, Y, Expanding())[: v.astype(int)], "index is traced"),
        (lambda v: Exponential(v * np.ones(0)), "half_life is empty"),
        (lambda v: Profile(v * np.ones((2, 2, 2))), "profile has shape"),
        (lambda v: jwerm.backtest(X, Y * v), "y is traced"),
        (lambda v: jwerm.backtest(X, Y, Exponential(v)), "outside jit"),
        (lambda v: jwerm.backtest(X, Y, score=lambda p, y: v * abs(p - y)), "outside jit"),
        (lambda v: jwerm.Forecaster(model=Linear(ridge=v)).fit(X, Y), "outside jit"),
        (lambda v: jwerm.rolling(X, Y, Exponential(v)), "outside jit"),
    ],
)
def test_what_cannot_be_traced_says_so(call, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(call, 9.0)
