"""A random ReLU layer, against least squares on explicit columns."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from relu_oracle import curved, predicted
from threadpoolctl import threadpool_info, threadpool_limits

import jwerm
from jwerm import backends
from jwerm.evaluation.evaluation import Evaluation
from jwerm.losses import SQUARED
from jwerm.models import Setup
from jwerm.models.learner import Batch, Queries
from jwerm.models.relu.learner import ReluLearner
from jwerm.models.relu.refitter import Refitter
from jwerm.models.relu.settings import ReluSettings
from jwerm.models.row_buffer import BufferedRows
from jwerm.persist import checkpoint

SMALL = jwerm.Basis("relu", 12)


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def gappy(rows, seed=0):
    (X, y), rng = curved(rows, seed), np.random.default_rng(seed)
    X[rng.integers(0, rows - 1, rows // 50), 1] = y[rng.integers(0, rows - 1, rows // 50)] = np.nan
    own = rng.uniform(0.5, 2, rows)
    own[rng.integers(0, rows - 1, 3)] = 0
    return X, y, own


def own_learner(weights, features=4, size=12):
    setup = Setup(SQUARED, features, backends.choose("auto", None))
    settings = None if size is None else ReluSettings(np.array([float(size)]))
    return ReluLearner(weights, setup, settings, own_cadence=True)


def walked(learner, X, y, time=None, cuts=(), state=None, start=0):
    """Predict each row from those of earlier times, in pieces. One group has them all."""
    time = np.arange(len(y)) if time is None else time
    known, parts = time.searchsorted(time), []
    state = learner.init(1) if state is None else state
    for begin, end in zip([start, *cuts], [*cuts, len(y)], strict=True):
        at = slice(state.used[0], known[end - 1])
        count = at.stop - at.start
        rows = BufferedRows(np.c_[X[at], y[at]], np.ones(count), *[time[at]] * 3)
        queries = Queries(X[begin:end], known[begin:end], np.array([end - begin]))
        batch = Batch((rows, np.array([count])), queries, known[[end - 1]])
        state, found = learner.step(state, batch)
        parts.append(found.only[0])
    return np.concatenate(parts), state


def size_of(state):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize("rows", [1, 7, 500, 4900])
def test_a_fit_is_ridge_regression_on_the_columns(rows):
    X, y, own = gappy(rows) if rows > 7 else (*curved(rows), np.ones(rows))
    asked, ages = 3 * curved(20, 1)[0], np.arange(rows)[::-1]
    profile = np.linspace(3, -0.01, 400)
    grid = jwerm.Window(300) + jwerm.Exponential([20, 700]) + jwerm.Profile(profile)
    grid += jwerm.Expanding()
    by_age = ages < 300, 0.5 ** (ages / 20), 0.5 ** (ages / 700)
    by_age += np.append(profile / 3, 0)[ages.clip(max=400)], np.ones(rows)
    sizes = ["auto", 9] if rows < 4096 else [30, 9]
    fitted = jwerm.fit(
        X, y, grid, jwerm.Basis("relu", sizes, ridge=[2, 0.5]), sample_weight=own, seed=3
    )
    expected = [
        predicted(X, y, w, asked, size, ridge, own, seed=3)
        for w in by_age
        for size in sizes
        for ridge in (2, 0.5)
    ]
    assert_close(fitted.predict(asked).T, expected)


def test_an_automatic_size_follows_n_eff():
    X, y = curved(4400)
    fitted = jwerm.fit(X, y, jwerm.Window(100) + jwerm.Exponential([50, np.inf]), "relu")
    assert fitted.schemes["size"].tolist() == [25, 36, 256]
    assert fitted.schemes["ridge"].tolist() == [2] * 3
    assert_close(fitted.predict(X[:9])[:, 2], predicted(X, y, 1, X[:9]))
    assert jwerm.Basis().ridge.tolist() == [0]


def test_a_long_history_needs_no_decay_in_the_grid():
    X, y = curved(4700)
    walk = jwerm.walk_forward(X, y, jwerm.Window(100), "relu", refit_every=2300)
    expected = predicted(X[:4600], y[:4600], np.arange(4600) >= 4500, X[4600:])
    assert_close(walk.predictions[4600:, 0], expected)


def test_a_walk_has_the_fits_of_the_rows_that_it_knows(blocks_of):
    X, y, own = gappy(5200)
    grid = jwerm.Exponential(900) + jwerm.Window(200)
    options = {"sample_weight": own, "delay": 3, "refit_every": 650}
    whole = jwerm.walk_forward(X, y, grid, SMALL, **options).predictions
    for row in 650, 3900, 4550:
        known = slice(row - 2)
        fitted = jwerm.fit(X[known], y[known], grid, SMALL, sample_weight=own[known])
        assert_close(whole[row : row + 650], fitted.predict(X[row : row + 650]))
    blocks_of(301)
    assert_close(jwerm.walk_forward(X, y, grid, SMALL, **options).predictions, whole)


def test_the_automatic_cadence_grows_and_a_given_one_is_obeyed():
    X, y = curved(40)
    for cadence, known in ("auto", 32), (1, 39):
        found = jwerm.walk_forward(X, y, jwerm.Expanding(), "relu:5", refit_every=cadence)
        assert_close(found.predictions[39], predicted(X[:known], y[:known], 1, X[39:], 5))


@pytest.mark.parametrize("rows", [300, 4500])
def test_units_origins_and_constant_features_change_nothing(rows):
    X, y, own = gappy(rows)
    grid, asked = jwerm.Exponential(400) + jwerm.Window(250), curved(20, 1)[0]

    def moved(X, constant):
        return np.insert(X * [1e-9, 1, 1e12, 5] + [0, -1e4, 1e13, 0.1], 1, constant, axis=1)

    plain = jwerm.fit(X, y, grid, SMALL, sample_weight=own).predict(asked)
    fitted = jwerm.fit(moved(X, 0.1), 1e7 * y - 1e10, grid, SMALL, sample_weight=1e-30 * own)
    assert_close((fitted.predict(moved(asked, 9)) + 1e10) / 1e7, plain)


def test_a_feature_that_first_moves_late_gets_its_slope():
    X, y = curved(5000)
    X[:4500, 2] = 0
    y, X[:, 2] = y + 2 * X[:, 2], 7 + 1e-3 * X[:, 2]
    fitted = jwerm.fit(X, y, jwerm.Expanding(), SMALL)
    assert_close(fitted.predict(X[-9:])[:, 0], predicted(X, y, 1, X[-9:], 12))
    assert np.diff(fitted.predict([[0, 0, 7, 0], [0, 0, 7.001, 0]])[:, 0]) == pytest.approx(2, 0.05)


def test_no_ridge_fits_collinear_columns():
    X = curved(200)[0][:, :1] * [1, 2]
    fitted = jwerm.fit(X, 3 * X[:, 0], jwerm.Expanding(), jwerm.Basis("relu", ridge=0))
    assert_close(fitted.predict(X)[:, 0], 3 * X[:, 0], 1e-6)


def test_rows_of_one_time_share_an_age():
    (X, y), time = curved(4800), np.arange(4800) // 7
    stamps = np.datetime64("2020-01-01") + (time + time // 5).astype("timedelta64[D]")
    grid = jwerm.Exponential("90 steps") + jwerm.Exponential(500) + jwerm.Exponential("99d")
    fitted = jwerm.fit(X, y, grid, SMALL, time=stamps, series=np.arange(4800) % 7, pooled=True)
    later_rows, days = 4800 - time.searchsorted(time, "right"), (stamps[-1] - stamps).astype(int)
    halvings = (time[-1] - time) / 90, later_rows / 500, days / 99
    expected = [predicted(X, y, 0.5**own, X[:9], 12) for own in halvings]
    assert_close(fitted.predict(X[:9]).T, expected)


@pytest.mark.parametrize("width", [1, 37])
def test_its_own_cadence(width):
    (X, y), time = curved(13_000), np.arange(13_000) // width
    learner = own_learner(jwerm.Exponential("300 steps"))
    found, state = walked(learner, X, y, time)
    refits = [-(-128 // width) * width]
    while refits[-1] < len(y):
        due = min(refits[-1] + int(np.ceil(refits[-1] / 10)), refits[-1] + 2048)
        refits.append(-(-due // width) * width)
    assert np.isnan(found[: refits[0]]).all()
    for k, end in pairwise(refits):
        by_age = 0.5 ** ((time[k - 1] - time[:k]) / 300)
        assert_close(found[k:end], predicted(X[:k], y[:k], by_age, X[k:end], 12))
    assert learner.next_refit(state).tolist() == [due]
    asked = np.vstack([X[-5:], 9 * X[0], [0, np.nan, 0, 0]])
    fits = jax.tree.map(lambda own: own[None], learner.latest_fit(state))
    (latest,) = backends.choose("auto").relu_predictions(fits, np.array([0, len(asked)]), asked)
    assert_close(latest[:5], found[-5:])
    assert_close(latest[5], predicted(X[:k], y[:k], by_age, 9 * X[:1], 12)[0])
    assert np.isnan(latest[6])
    in_pieces, _ = walked(learner, X, y, time, [1, 127, 129, 130, 700, 4097, 4700, 9001])
    np.testing.assert_array_equal(in_pieces, found)


def test_neither_later_rows_nor_threads_change_a_bit():
    X, y, _ = gappy(5600)
    learner, threads = own_learner(jwerm.Expanding(), size=None), threadpool_info()
    with threadpool_limits(1):
        whole, _ = walked(learner, X, y)
    for end in 129, 1500, 5555:
        np.testing.assert_array_equal(walked(learner, X[:end], y[:end])[0], whole[:end])
    X[4800:], y[4799:] = 1e3 * X[4800:], np.nan
    with threadpool_limits(2):
        np.testing.assert_array_equal(walked(learner, X, y)[0][:4800], whole[:4800])
    assert threadpool_info() == threads


def test_memory_is_small_at_first_and_then_fixed():
    X, y = curved(30_000)
    learner = own_learner(jwerm.Expanding(), size=None)
    assert size_of(learner.init(1)) < 100
    assert size_of(walked(learner, X[:300], y[:300])[1]) < 300 * 80
    state = walked(own_learner(jwerm.Expanding()), X, y, cuts=range(999, 30_000, 999))[1]
    assert size_of(state) < 2100 * 80


def test_short_series_are_not_visited(monkeypatch):
    monkeypatch.delattr(Refitter, "__init__")
    learner, counts = own_learner(jwerm.Expanding()), np.full(50, 127)
    (X, y), time = curved(50 * 127), np.tile(np.arange(127), 50)
    rows = BufferedRows(np.c_[X, y], np.ones(len(y)), time, time, time)
    batch = Batch((rows, counts), Queries(X, time + 1, counts), counts)
    state, found = learner.step(learner.init(50), batch)
    assert np.isnan(found.only).all()
    assert learner.latest_fit(state, 3) is None
    assert (learner.next_refit(state) == 128).all()


@pytest.mark.parametrize("rows", [50, 400, 5000])
def test_a_new_feature_is_as_if_it_had_been_zero(rows):
    X, y = curved(rows + 1500, features=6)
    X[:rows, 4:] = 0
    narrow, wide = (own_learner(jwerm.Exponential(999), features) for features in (4, 6))
    state = wide.widened(walked(narrow, X[:rows, :4], y[:rows])[1], 2)
    found, _ = walked(wide, X, y, state=wide.restored(state), start=rows)
    assert_close(found, walked(wide, X, y)[0][rows:])


def test_each_series_of_a_panel_is_as_it_is_alone(blocks_of):
    parts = [curved(rows, rows) for rows in (4700, 5, 300, 4500)]
    X, y = map(np.concatenate, zip(*parts, strict=True))
    series = np.repeat(range(4), [len(y) for _, y in parts])
    options = {"weights": jwerm.Exponential(500), "model": SMALL, "refit_every": 220}
    blocks_of(700)
    together = jwerm.walk_forward(X, y, **options, series=series).predictions
    for own in 0, 2, 3:
        alone = jwerm.walk_forward(*parts[own], **options).predictions
        np.testing.assert_array_equal(together[series == own], alone)


def test_a_saved_forecaster_goes_on_as_the_backtest(tmp_path):
    X, y = curved(4700)
    options = {"weights": jwerm.Exponential(500) + jwerm.Window(99), "model": SMALL, "seed": 5}
    expected = jwerm.backtest(X, y, **options).forecast
    live = jwerm.Forecaster(**options).fit(X[:200], y[:200])
    for begin, end in (200, 4400), (4400, 4699):
        live.save(tmp_path / "state.npz")
        live = jwerm.Forecaster.load(tmp_path / "state.npz")
        live.partial_fit(X[begin:end], y[begin:end])
        assert_close(live.predict(X[end : end + 1]), expected[end])


def test_an_interrupted_backtest_goes_on_from_its_moments(tmp_path, monkeypatch, blocks_of):
    monkeypatch.setattr(checkpoint, "SECONDS", 0)
    blocks_of(1500)
    given, path = (*curved(5000), jwerm.Exponential(500), SMALL), tmp_path / "run.npz"
    expected, update, blocks = jwerm.backtest(*given).forecast, Evaluation.update, []

    def interrupted(*given):
        blocks.append(None)
        if len(blocks) == 4:
            raise KeyboardInterrupt
        return update(*given)

    monkeypatch.setattr(Evaluation, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jwerm.backtest(*given, checkpoint=path)
    np.testing.assert_array_equal(jwerm.backtest(*given, checkpoint=path).forecast, expected)
    assert len(blocks) == 5


def test_max_rows_binds_only_what_is_refitted_from_rows():
    X, y = curved(4601)
    for grid, by_age in (jwerm.Window(999), np.arange(4600) >= 4500), (jwerm.Expanding(), 1):
        found = jwerm.walk_forward(X, y, grid, SMALL, refit_every=2300, max_rows=100).predictions
        assert_close(found[-1], predicted(X[:-1], y[:-1], by_age, X[-1:], 12))


def test_with_no_features_it_is_a_mean():
    y = curved(4500)[1]
    fitted = jwerm.fit(np.empty((4500, 0)), y, jwerm.Expanding(), SMALL)
    assert_close(fitted.predict(np.empty((1, 0))), y.mean())


@pytest.mark.parametrize(
    ("model", "loss", "said"),
    [
        ({"anchor": 1}, None, "no anchor"),
        ({"limits": (0, 1)}, None, "no limits"),
        ({}, "huber", "squared loss"),
    ],
)
def test_what_it_refuses(model, loss, said):
    with pytest.raises(jwerm.InputError, match=said):
        jwerm.fit(*curved(50), jwerm.Expanding(), jwerm.Basis("relu", **model), loss=loss)
