"""The user's estimator, against loops written by hand."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import joblib
import numpy as np
import pytest
from oracles import drifting
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeCV, SGDRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_info

import jwerm

GRID = jwerm.Window(40) + jwerm.Exponential(25) + jwerm.Expanding()
X, Y = drifting(0, 400, gaps=False)


class Mean:
    """No scikit-learn estimator. It notes its weights, and may refuse so many rows."""

    seen: ClassVar = []

    def __init__(self, refuses=()):
        self.refuses = refuses

    def fit(self, X, y, sample_weight):
        if len(y) in self.refuses:
            raise ValueError("not that many")
        self.seen.append(sample_weight)
        self.mean = np.average(y, weights=sample_weight)

    def predict(self, X):
        return np.full(len(X), self.mean)


def by_hand(model, known, scheme, keyword="sample_weight", y=Y):
    w = GRID.matrix(known)[scheme]
    rows = np.flatnonzero(w)
    return model.fit(X[rows], y[rows], **{keyword: w[rows] / (w @ w)})


@pytest.mark.parametrize(
    ("model", "keyword"),
    [
        (Ridge(20), "sample_weight"),
        (make_pipeline(StandardScaler(), Ridge(20)), "ridge__sample_weight"),
        (TransformedTargetRegressor(Ridge(20)), "sample_weight"),
    ],
)
def test_a_walk_is_the_loop(model, keyword):
    walk = jwerm.walk_forward(X, Y, GRID, model, delay=3, refit_every=100)
    assert not hasattr(model, "n_features_in_")
    assert np.isnan(walk.predictions[:100]).all()
    for start, scheme in (100, 0), (200, 1), (300, 2):
        expected = by_hand(model, start - 2, scheme, keyword).predict(X[start : start + 100])
        np.testing.assert_allclose(walk.predictions[start : start + 100, scheme], expected)


def test_a_classifier_gives_probabilities_and_is_scored_by_log_loss():
    y = 1.0 * (np.median(Y) < Y)
    found = jwerm.fit(X, y, GRID, LogisticRegression()).predict(X)[:, 1]
    expected = by_hand(LogisticRegression(), 400, 1, y=y).predict_proba(X)[:, 1]
    np.testing.assert_allclose(found, expected)
    y[150:250] = 0
    result = jwerm.backtest(X, y, GRID, LogisticRegression(), refit_every=50, keep="predictions")
    assert (result.score, result.schemes.separable.tolist()) == ("logistic", [100, 0, 0])
    np.testing.assert_allclose(result.predictions[200:300, 0], 0.5 / 41)


def test_a_pipeline_may_pick_columns_by_name():
    import pandas as pd

    frame = pd.DataFrame(X, columns=list("abc"))
    model = make_pipeline(make_column_transformer(("passthrough", ["c"])), Ridge())
    found = jwerm.fit(frame, Y, GRID, model).predict(frame)
    np.testing.assert_allclose(found, jwerm.fit(X[:, 2], Y, GRID, Ridge()).predict(X[:, 2]))


def test_the_weights_sum_to_n_eff_and_the_fits_are_few():
    Mean.seen.clear()
    y = np.random.default_rng(0).normal(size=20_000)
    own = np.where(np.arange(20_000) % 3, 1e-6, 0)
    jwerm.walk_forward(0 * y + 1, y, GRID, Mean(), sample_weight=own)
    assert len(Mean.seen) == 3 * 73
    np.testing.assert_allclose([w.sum() for w in Mean.seen], [w @ w for w in Mean.seen])
    np.testing.assert_allclose(Mean.seen[-1], 1)  # Full history is an unweighted fit.
    assert min(w.min() for w in Mean.seen) > 0
    assert [len(w) for w in Mean.seen[-3:-1]] == [27, 500]  # A window, and 30 half-lives.


def shrunk(weights, penalty):
    """What a penalty leaves of the true effect, where the feature's square is always 1."""
    n_eff = weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1)
    return n_eff / (n_eff + penalty)


@pytest.mark.parametrize("rows", [30, 300, 3000])
@pytest.mark.parametrize("max_rows", [None, 100])
def test_a_penalty_counts_in_effective_rows(rows, max_rows):
    rng, age = np.random.default_rng(0), np.arange(rows)[::-1]
    x, own = rng.choice([-1.0, 1.0], rows), rng.choice([0, 1e-3, 5e-3], rows)
    hours = rng.integers(1, 9, rows).cumsum()
    grid = jwerm.Window(60) + jwerm.Exponential(20) + jwerm.Exponential("4d") + jwerm.Expanding()
    grid += jwerm.PowerLaw(0.7) + jwerm.Profile(lambda age: 9 / (5 + age))
    elapsed = hours[-1] - hours
    weights = [age < 60, 0.5 ** (age / 20), 0.5 ** (elapsed / 96), age >= 0]
    weights = np.array([*weights, (1 + age) ** -0.7, 1 / (5 + age)]) * own
    walk = jwerm.walk_forward(  # One more row asks for the slope of the fit to all the others.
        np.r_[x, 1],
        np.r_[x, 1],
        grid,
        Ridge(50, fit_intercept=False),
        time=np.r_[hours, hours[-1] + 1].astype("M8[h]"),
        sample_weight=np.r_[own, 1],
        refit_every=rows,
        max_rows=max_rows,
    )
    expected = shrunk(weights * (age < (max_rows or rows)), 50)
    np.testing.assert_allclose(walk.predictions[-1], expected)


@pytest.mark.parametrize("pooled", [False, True])
def test_each_model_of_a_panel_has_its_own_effective_rows(pooled):
    time, series = np.r_[0:900, 870:900], np.repeat(["old", "new"], [900, 30])
    x, weights = np.random.default_rng(0).choice([-1.0, 1.0], 930), 0.5 ** ((899 - time) / 20)
    grid, model = jwerm.Exponential("20 steps"), Ridge(50, fit_intercept=False)
    fitted = jwerm.fit(x, x, grid, model, time=time, series=series, pooled=pooled)
    expected = [shrunk(weights[pooled | (series == name)], 50) for name in ("old", "new")]
    found = fitted.predict([[1.0], [1.0]], series=["old", "new"])
    np.testing.assert_allclose(found[:, 0], expected)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=0.02, tol=1e-8),
        HistGradientBoostingRegressor(max_iter=1, learning_rate=1, l2_regularization=70),
    ],
)
def test_a_decay_and_a_window_of_one_n_eff_are_regularised_alike(model):
    time = np.arange(3000) // 2  # Each time has one row of each kind.
    x, grid = np.tile([-1.0, 1.0], 1500), jwerm.Exponential("25 steps") + jwerm.Window("72 steps")
    decay, window = jwerm.fit(x, 1.0 * (x > 0), grid, model, time=time).predict([[1.0]])[0]
    assert 0.6 < window < 0.8
    assert decay == pytest.approx(window, abs=1e-3)


def test_a_penalty_that_applies_once_a_row_is_as_strong_under_a_decay():
    x, grid = np.tile([-1.0, 1.0], 1500), jwerm.Exponential(50) + jwerm.Window(144)
    model = SGDRegressor(alpha=1, tol=None, max_iter=100)
    np.testing.assert_allclose(jwerm.fit(x, x, grid, model).predict([[1.0]]), 0.5, atol=0.03)


@pytest.mark.parametrize("days", [False, True])
def test_the_retraining_table_keeps_time_over_gaps_and_a_long_delay(days):
    time = np.busday_offset("2024-01-01", np.arange(400))
    options, unit = {"time": time, "delay": 15}, "s" if days else " steps"
    table = jwerm.backtest(
        X, Y, GRID, Mean(), refit_every="5d" if days else 10, **options
    ).retraining
    assert len(table.every) == 5
    for every, losses in zip(table.every, table.loss.T, strict=True):
        walk = jwerm.walk_forward(None, Y, GRID, refit_every=f"{every:.0f}{unit}", **options)
        np.testing.assert_allclose(
            losses, ((walk.predictions - Y[:, None])[-table.rows :] ** 2).mean(axis=0)
        )


def test_averaging_noisy_fits_is_not_taken_for_forgetting():
    class Noisy(Mean):
        def predict(self, X):
            return self.mean + np.sin(1e6 * self.mean * X[:, 0])

    x, y = np.random.default_rng(0).normal(size=(2, 800))
    grid = jwerm.Exponential([32, 64, 128, 512, 2048])
    still = jwerm.backtest(x, y, grid, Noisy(), refit_every=40)
    assert (still.gain.is_supported, still.forgetting_helps) == (True, False)
    assert "may come from averaging" in " ".join(str(still).split())
    assert jwerm.backtest(
        x, y + np.arange(800) / 100, grid, Noisy(), refit_every=40
    ).forgetting_helps


def test_a_row_that_is_refused_spoils_no_other():
    levels = np.where(np.arange(400) == 150, 9, np.arange(400) % 3)
    with pytest.warns(jwerm.FitWarning, match="In predicting.*unknown categories"):
        walk = jwerm.walk_forward(
            levels, Y, GRID, make_pipeline(OneHotEncoder(), Ridge()), refit_every=100
        )
    assert np.flatnonzero(~walk.converged.all(axis=1)).tolist() == [150]
    assert np.isnan(walk.predictions[100:]).sum() == 3


def test_wrappers_are_accepted_and_repeat():
    search = RidgeCV(np.logspace(0, 3, 9), cv=KFold(3, shuffle=True))
    for model in VotingRegressor([("a", Ridge())]), StackingRegressor([("a", Ridge())]), search:
        first, second = (jwerm.fit(X, Y, jwerm.Window(40), model).predict(X) for _ in range(2))
        np.testing.assert_array_equal(first, second)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_ensemble_weights_the_pipelines_among_its_members(order, wrapped):
    model = VotingRegressor([("a", scaled(Ridge(20))), ("b", Ridge(3))][::order])
    found = jwerm.fit(X, Y, GRID, make_pipeline(model) if wrapped else model).predict(X)[:, 1]
    members = by_hand(scaled(Ridge(20)), 400, 1, "ridge__sample_weight"), by_hand(Ridge(3), 400, 1)
    np.testing.assert_allclose(found, np.mean([member.predict(X) for member in members], axis=0))


@pytest.mark.parametrize(
    ("wrapper", "inner", "y"),
    [
        (lambda inner: StackingRegressor([("a", inner)], inner), Ridge(), Y),
        (lambda inner: VotingRegressor([("a", TransformedTargetRegressor(inner))]), Ridge(), Y),
        (CalibratedClassifierCV, LogisticRegression(), 1.0 * (np.median(Y) < Y)),
    ],
)
def test_a_pipeline_of_one_step_is_that_step_in_any_wrapper(wrapper, inner, y):
    found = jwerm.fit(X, y, GRID, wrapper(make_pipeline(inner))).predict(X)[:, 1]
    model = by_hand(wrapper(inner), 400, 1, y=y)
    expected = model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)
    np.testing.assert_allclose(found, expected)


def test_bagging_weights_a_pipeline_in_its_own_way():
    model = BaggingRegressor(scaled(Ridge(20)), 3, max_samples=100, random_state=0)
    found = jwerm.fit(X, Y, GRID, model).predict(X)[:, 1]
    np.testing.assert_allclose(found, by_hand(model, 400, 1).predict(X))


def test_a_frozen_pipeline_is_not_changed():
    frozen = FrozenEstimator(inner := scaled(Ridge()).fit(X, Y))
    found = jwerm.fit(X, Y, GRID, VotingRegressor([("a", frozen)])).predict(X)[:, 0]
    np.testing.assert_allclose(found, inner.predict(X))
    assert frozen.estimator is inner


def lightgbm_stand_in():
    class LGBMRegressor(Mean, BaseEstimator):
        """As in LightGBM, the verbosity is a parameter only once it has been set."""

        __module__ = "lightgbm.sklearn"

        def __init__(self, **others):
            self.set_params(**others)

        def get_params(self, deep=True):
            return {k: v for k, v in vars(self).items() if k != "mean"}

        def set_params(self, **others):
            vars(self).update(others)

        def fit(self, X, y, sample_weight):
            self.mean = self.fitted_ = 0.0
            if getattr(self, "verbosity", getattr(self, "verbose", 1)) >= 1:
                print("[LightGBM] [Info] Start training from score 0")

    return LGBMRegressor


@pytest.mark.parametrize("is_real", [False, True])
def test_lightgbm_logs_only_if_asked(is_real, capfd):
    kind = pytest.importorskip("lightgbm").LGBMRegressor if is_real else lightgbm_stand_in()
    for options in {}, {"verbose": 1}, {"verbosity": 1}:
        for model in kind(n_estimators=2, **options), scaled(kind(n_estimators=2, **options)):
            with warnings.catch_warnings(action="ignore"):
                jwerm.fit(X, Y, GRID, model)
            assert ("[LightGBM]" in capfd.readouterr().out) == bool(options)


def process_settings():
    threads = [pool["num_threads"] for pool in threadpool_info()]
    return list(warnings.filters), threads, np.random.get_state()[1].tolist()  # noqa: NPY002


def test_fits_in_threads_leave_the_process_as_it_was():
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    class Overlapping(Mean):
        """If nothing keeps them apart, the second fit begins within the first, and ends last."""

        def fit(self, X, y, sample_weight):
            began, awaited = (first_began, second_began)
            if first_began.is_set():
                began, awaited = second_began, first_ended
            began.set()
            awaited.wait(1)
            self.mean = np.random.random()  # noqa: NPY002

    def fitted():
        return jwerm.fit(X, Y, jwerm.Expanding(), Overlapping(), seed=5).predict(X[:1]).item()

    jwerm.fit(X, Y, GRID, Mean())  # Imports add filters.
    before = process_settings()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fitted)
        first.add_done_callback(lambda _: first_ended.set())
        first_began.wait()
        second = pool.submit(fitted)
    assert process_settings() == before
    assert [first.result(), second.result()] == [np.random.RandomState(5).random()] * 2


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "loky", "sequential"])
def test_any_backend_of_joblib_gives_the_same_fits(backend):
    with joblib.parallel_config(backend=backend):
        found = jwerm.fit(X, Y, GRID, jwerm.Estimator(Ridge(20), jobs=2)).predict(X)
    expected = [by_hand(Ridge(20), 400, scheme).predict(X) for scheme in range(3)]
    np.testing.assert_allclose(found.T, expected)


def test_trees_wait_for_the_first_count():
    counts = np.r_[np.zeros(45), np.arange(35) % 4]
    result = jwerm.backtest(
        X[:80],
        counts,
        jwerm.Expanding(),
        "trees",
        loss="poisson",
        refit_every=35,
        keep="predictions",
    )
    np.testing.assert_allclose(result.predictions[35:70], 0.5 / 36)
    assert (result.forecast[70:] > 0.05).all()


def test_the_retraining_table_is_what_slower_backtests_give(blocks_of):
    blocks_of(70)
    Mean.seen.clear()
    result = jwerm.backtest(X, Y, GRID, Mean(), refit_every=20)
    table = result.retraining
    assert len(Mean.seen) == 3 * 19
    assert (table.every.tolist(), table.rows) == ([20, 40, 80, 160], 240)
    for every, losses in zip(table.every, table.loss.T, strict=True):
        walk = jwerm.walk_forward(None, Y, GRID, refit_every=every)
        np.testing.assert_allclose(
            losses, ((walk.predictions - Y[:, None])[160:] ** 2).mean(axis=0)
        )
    assert "refitted every" in str(result)


def test_workers_give_the_same_fits_and_a_seed_repeats():
    class Where(Mean):
        def predict(self, X):
            return np.full(len(X), self.process)

        def fit(self, X, y, sample_weight):
            self.process = os.getpid()

    def forest(seed, jobs):
        model = jwerm.Estimator(RandomForestRegressor(3), jobs=jobs)
        return jwerm.walk_forward(X, Y, GRID, model, refit_every=150, seed=seed).predictions[150:]

    np.testing.assert_array_equal(forest(1, 1), forest(1, 2))
    assert (forest(1, 1) != forest(2, 1)).any()
    assert os.getpid() not in jwerm.fit(X, Y, GRID, jwerm.Estimator(Where(), jobs=2)).predict(X[:1])


def test_signed_weights_are_handed_over_only_on_request():
    grid = jwerm.Brown(0.05)
    with pytest.raises(jwerm.InputError, match=r"negative weights.*signed=True"):
        jwerm.fit(X, Y, grid, Mean())
    found = jwerm.fit(X, Y, grid, jwerm.Estimator(Mean(), signed=True)).predict(X[:1])
    np.testing.assert_allclose(found[0], grid.matrix(400) @ Y)


def test_a_failure_is_reported_and_spoils_no_other():
    result = jwerm.backtest(X, Y, jwerm.Window([40, 60]), Mean([40, 200]), refit_every=100)
    assert result.schemes.failed.tolist() == result.schemes.no_fit.tolist() == [300, 0]
    assert np.isfinite(result.forecast[100:]).all()  # Though full history failed at 200.
    assert "raise an error" in " ".join(str(result).split())
    with pytest.raises(
        jwerm.InputError, match=r"No fit.*After 400 rows.*ValueError: not that many"
    ):
        jwerm.fit(X, Y, GRID, Mean([40, 400]))
    with pytest.warns(jwerm.FitWarning, match="did not converge"):
        assert not jwerm.fit(X, Y, GRID, Lasso(1e-4, max_iter=1)).converged.any()


def test_a_file_names_only_scikit_learns_own(tmp_path):
    path = tmp_path / "state.npz"
    forecaster = jwerm.Forecaster(GRID, Mean(), refit_every=70).fit(X, Y)
    forecaster.save(path)
    with pytest.raises(jwerm.InputError, match=r"model \(Mean\) is code.*load\(path, model="):
        jwerm.Forecaster.load(path)
    with pytest.raises(jwerm.InputError, match="refuses is of length 1, but was of length 0"):
        jwerm.Forecaster.load(path, model=Mean([7]))
    assert jwerm.Forecaster.load(path, model=Mean()).predict(X[:1]) == forecaster.predict(X[:1])

    model = make_pipeline(StandardScaler(), Ridge(7), memory=str(tmp_path / "cache"))
    forecaster = jwerm.Forecaster(GRID, model, refit_every=70).fit(X, Y)
    forecaster.save(path)
    loaded = jwerm.Forecaster.load(path)
    assert (loaded.model.memory, loaded.predict(X[:1])) == (None, forecaster.predict(X[:1]))
    with pytest.raises(jwerm.InputError, match="settings have changed"):
        loaded.set_params(model__ridge__alpha=8).partial_fit(X, Y)


@pytest.mark.parametrize("of_nnx", [False, True])
def test_other_code_is_not_taken_for_the_saved_code(of_nnx, tmp_path):
    import optax
    from flax import linen
    from nnx_modules import nnx_linear

    def steep(prediction, target):
        return (prediction - target) ** 4

    framed = StandardScaler().set_output(transform="pandas")
    pairs = [
        (
            "model",
            *(
                jwerm.Network(linen.Sequential([linen.Dense(1), f]))
                for f in (linen.relu, linen.tanh)
            ),
        ),
        ("model", *(jwerm.MLP(optimiser=f(0.01)) for f in (optax.adam, optax.sgd))),
        ("model", *(GridSearchCV(Ridge(), {"alpha": range(1, k)}) for k in (3, 4))),
        ("model", *(make_pipeline(s, Ridge()) for s in (framed, StandardScaler()))),
        ("score_by", steep, lambda p, y: (p - y) ** 2),
    ]
    if of_nnx:
        pairs = [("model", *(nnx_linear(3, 1, use_bias=b) for b in (True, False)))]
    for name, own, other in pairs:
        jwerm.Forecaster(GRID, **{name: own}).fit(X[:1], Y[:1]).save(path := tmp_path / "state.npz")
        assert getattr(jwerm.Forecaster.load(path, **{name: own}), name) is own
        with pytest.raises(jwerm.InputError, match=f"not the {name} that the file was saved with"):
            jwerm.Forecaster.load(path, **{name: other})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": KNeighborsRegressor()}, "KNeighborsRegressor takes no sample_weight"),
        ({"model": make_pipeline(KNeighborsRegressor())}, "takes no sample_weight"),
        ({"model": Ridge}, "give an instance"),
        ({"model": Ridge(), "loss": "logistic"}, "Ridge has no predict_proba"),
        ({"model": LogisticRegression(), "loss": "squared"}, "a classifier takes 0 and 1"),
        ({"model": Ridge(), "keep": "leverage"}, "Estimator gives none"),
        ({"model": "trees", "loss": "huber"}, "trees cannot be trained on"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(jwerm.InputError, match=message):
        jwerm.backtest(X, Y, **options)
