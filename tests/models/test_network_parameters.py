"""Networks for researchers: parameters out and in, inputs of any shape, and several outputs."""

import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from nnx_modules import flax_nnx, nnx_linear
from sklearn.linear_model import LogisticRegression, Ridge

import jwerm
from jwerm import MLP, Expanding, InputError, Network, VectorLoss, Window

rng = np.random.default_rng(0)
X, NEW, NOISE = 5 + rng.normal(size=(600, 3)), 5 + rng.normal(size=(20, 3)), rng.normal(size=600)
Y = 10 + np.abs(X[:, 0] - 5) + X[:, 1] + 0.1 * NOISE
GRID = Window(200) + Expanding()
STILL = {"steps": 1, "learning_rate": 1e-12}
GAUSSIAN = VectorLoss(lambda p, y: (y - p[0]) ** 2 * jnp.exp(-2 * p[1]) / 2 + p[1], 2)


def by_hand(parameters, rows):
    """Apply an MLP in NumPy, by the formulas of the manual."""
    scaling, (*hidden, output) = parameters.scaling, parameters.variables
    units = (rows.clip(scaling.low, scaling.high) - scaling.centre) * scaling.inverse_unit
    for kernel, bias in hidden:
        units = np.maximum(units @ kernel + bias, 0)
    return scaling.constant + scaling.spread * (units @ output.kernel + output.bias)[:, 0]


@pytest.fixture(scope="module")
def fitted():
    return jwerm.fit(X, Y, GRID, MLP([5, 9], [1, 2], steps=100))


def test_an_mlp_can_be_applied_by_hand_from_its_parameters(fitted):
    predictions, stacked = fitted.predict(NEW), fitted.parameters
    assert {len(leaf) for leaf in jax.tree.leaves(stacked)} == {8}
    for g, one in enumerate(fitted):
        width, depth = int(one.schemes.width[0]), int(one.schemes.depth[0])
        assert [len(bias) for _, bias in one.parameters.variables] == [width] * depth + [1]
        for parameters in one.parameters, jax.tree.map(lambda leaf, g=g: leaf[g], stacked):
            np.testing.assert_allclose(by_hand(parameters, NEW), predictions[:, g], atol=1e-5)
    np.testing.assert_allclose(fitted[5].predict(NEW), predictions[:, 5], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(NEW), predictions)


def test_an_eager_fit_predicts_and_differentiates_under_jit(fitted):
    slopes = jax.jit(jax.grad(lambda rows, one: one.predict(rows).sum()))(NEW, fitted[3])
    step, parameters = np.array([1e-6, 0, 0]), fitted[3].parameters
    expected = (by_hand(parameters, NEW + step) - by_hand(parameters, NEW - step)) / 2e-6
    np.testing.assert_allclose(slopes[:, 0], expected, atol=1e-4)


def test_training_starts_from_the_parameters_that_are_given(fitted):
    inside, deep = NEW.clip(3, 7), fitted[fitted.schemes.depth == 2]
    one = jwerm.fit(X[:300], Y[:300], GRID, MLP(12, 2, start=fitted[4].parameters, **STILL))
    np.testing.assert_allclose(one.predict(inside).T, [fitted[4].predict(inside)] * 2, atol=5e-3)
    each = jwerm.fit(X, Y, GRID, MLP([5, 9], start=deep.parameters, **STILL))
    np.testing.assert_allclose(each.predict(inside), deep.predict(inside), atol=5e-3)
    for model, rows, message in [
        (MLP(start=deep.parameters), X, "or of 2 of them"),
        (MLP(start=deep[0].parameters), X[:, :2], "not the variables"),
        (MLP(depth=1, start=deep[0].parameters), X, "2 hidden layers"),
        (MLP(start=np.ones(3)), X, "not the layers"),
        (Network(nn.Dense(1), start=deep[0].parameters), X, "of a linen module"),
    ]:
        with pytest.raises(InputError, match=message):
            jwerm.fit(rows, Y, GRID, model)


def test_series_of_different_sizes_are_stacked():
    series = np.where(np.arange(600) < 20, "short", "long")
    panel = jwerm.fit(X, Y, Expanding(), MLP(steps=30), series=series)
    assert panel.parameters.is_fitted.shape == (2, 1)
    for at, name in enumerate(panel.series):
        own = jax.tree.map(lambda leaf, at=at: leaf[at], panel[0].parameters)
        np.testing.assert_allclose(by_hand(own, NEW), panel[0].predict(NEW, series=name), atol=1e-5)


def test_a_list_of_modules_is_a_grid_of_each_one_alone():
    nnx, modules = flax_nnx(), [nn.Dense(1), nnx_linear(3, 1)]
    both = jwerm.fit(X, Y, GRID, Network(modules, steps=50, seed=[1, 2]))
    assert both.schemes.module.tolist() == [0, 0, 1, 1] * 2
    assert both.schemes.label[2] == "window 200, module 1, seed 1"
    predictions = both.predict(NEW)
    for at, module in enumerate(modules):
        alone = jwerm.fit(X, Y, GRID, Network(module, steps=50, seed=[1, 2]))
        np.testing.assert_array_equal(predictions[:, both.schemes.module == at], alone.predict(NEW))
        one = both[4 + 2 * at].parameters
        inputs = one.scaling.inputs(NEW).astype(np.float32)
        if at:
            nnx.update(own := nnx.clone(module), one.variables)
        output = own(inputs) if at else module.apply(one.variables, inputs)
        np.testing.assert_allclose(one.scaling.score(output[:, 0]), alone.predict(NEW)[:, 2], 1e-6)
        for start in one, one.variables:
            again = jwerm.fit(X, Y, Expanding(), Network(module, start=start, **STILL))
            np.testing.assert_allclose(again.predict(NEW), alone.predict(NEW)[:, 2:3], 1e-6)
    traced = jax.jit(both[[7, 0, 2]].predict)(NEW)
    np.testing.assert_allclose(traced, predictions[:, [7, 0, 2]], 1e-5)
    with pytest.raises(InputError, match="different modules"):
        both.parameters  # noqa: B018


class Flat(nn.Module):
    @nn.compact
    def __call__(self, images):
        assert images.shape[1:] == (40, 30)
        return nn.Dense(1)(images[:, 3, 7:9])


def test_an_array_of_any_shape_reaches_the_module_as_it_is():
    images = 1 + rng.normal(size=(100, 40, 30))
    y = 2 * images[:, 3, 7] - images[:, 3, 8]
    images[5, 0, 0] = np.nan
    fitted = jwerm.fit(images, y, Expanding(), Network(Flat(), learning_rate=0.05))[0]
    kernel = fitted.parameters.variables["params"]["Dense_0"]["kernel"]
    np.testing.assert_allclose(fitted.parameters.scaling.spread * kernel[:, 0], [2, -1], atol=0.01)
    np.testing.assert_allclose(fitted.predict(images[:6]), [*y[:5], np.nan], atol=0.02)
    for call, message in [
        (lambda: fitted.predict(images.swapaxes(1, 2)), r"shape \(rows, 40, 30\)"),
        (lambda: jwerm.fit(images, y, GRID), "Linear takes a table"),
        (lambda: jwerm.walk_forward(images, y, GRID, MLP()), "MLP takes a table"),
        (lambda: jwerm.backtest(images, y, GRID, Flat()), "in fit and walk_forward"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_ids_reach_a_module_that_takes_only_integers():
    ids, effects = np.arange(600) % 4, np.array([3.0, -2, 1, 0])
    model = Network(nn.Embed(4, 1), steps=300, learning_rate=0.05)
    fitted = jwerm.fit(ids, effects[ids], Expanding(), model)
    np.testing.assert_allclose(fitted.predict([0, 1, 2, 3])[:, 0], effects, atol=0.02)
    with pytest.raises(InputError, match=r"X holds 3\.5"):
        jwerm.fit(ids + 0.5, effects[ids], Expanding(), model)


def test_several_outputs_learn_a_mean_and_a_spread():
    x = np.tile([0.0, 1], 300)
    y = 1 - 2 * x + np.exp(x - 1) * NOISE
    model = Network(nn.Dense(2), learning_rate=0.05, scale=False)
    predictions = jwerm.fit(x, y, GRID, model, loss=GAUSSIAN).predict([0.0, 1])
    expected = [[y[x == level].mean(), np.log(y[x == level].std())] for level in (0, 1)]
    np.testing.assert_allclose(predictions[..., 1], expected, atol=0.02)
    walked = jwerm.walk_forward(x, y, GRID, model, loss=GAUSSIAN, refit_every=300)
    assert walked.predictions.shape == (600, 2, 2)
    np.testing.assert_allclose(walked.predictions[-2:, :, 1], expected, atol=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jwerm.fit(X, Y, GRID, loss=GAUSSIAN), "Linear predicts one"),
        (lambda: jwerm.backtest(X, Y, GRID, MLP(), loss=GAUSSIAN), "a forecast is one"),
        (lambda: jwerm.backtest(X, Y, GRID, score=GAUSSIAN), "a forecast is one"),
        (lambda: jwerm.fit(X, Y, GRID, nn.Dense(3), loss=GAUSSIAN), "return 2 numbers"),
        (lambda: VectorLoss(lambda p, y: p - y, 2), "return one number"),
        (lambda: VectorLoss(lambda p: p, 2), "failed on 2 outputs"),
        (lambda: Network([]), "a list of them"),
        (lambda: Network([nn.Dense(1)] * 2, start={}), "several modules"),
        (lambda: MLP(dtype="float16"), "dtype is"),
        (lambda: jwerm.fit(X, Y, GRID, Network(nn.BatchNorm(), batch_size=None)), "a batch_size"),
        (lambda: jwerm.fit(X, Y, GRID).estimators, "not an estimator"),
        (lambda: jwerm.fit(X, Y, GRID, Ridge()).parameters, "fitted.estimators"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_fitted_estimators_are_given_and_only_the_chosen_one_predicts(monkeypatch):
    fitted = jwerm.fit(X, Y, GRID, Ridge(alpha=50))
    expected = [Ridge(alpha=50).fit(X[-rows:], Y[-rows:]) for rows in (200, 600)]
    for found, own in zip(fitted.estimators, expected, strict=True):
        np.testing.assert_allclose(found.coef_, own.coef_)
    assert fitted[1].estimators is fitted.estimators[1]
    asked = []
    monkeypatch.setattr(fitted.estimators[0], "predict", asked.append)
    np.testing.assert_allclose(fitted[1].predict(NEW), expected[1].predict(NEW))
    assert not asked


def test_a_panel_has_estimators_for_each_series():
    series, classes = np.arange(600) % 2, 1.0 * (NOISE > 0)
    with pytest.warns(jwerm.FitWarning, match="one class"):
        fitted = jwerm.fit(X, classes * series, GRID, LogisticRegression(), series=series)
    assert fitted.estimators[0].tolist() == [None, None]
    chances = fitted[1].estimators[1].predict_proba(NEW)[:, 1]
    np.testing.assert_allclose(fitted.predict(NEW, series=1)[:, 1], chances)
