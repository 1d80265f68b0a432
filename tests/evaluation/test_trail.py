"""What a backtest records for its plots, and the schemes that cannot be told from the best."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from scipy.signal import lfilter

import jwerm
from jwerm import Brown, Exponential, Linear, PowerLaw, Window
from jwerm.evaluation.bins import PanelBins
from jwerm.evaluation.confidence_set import near_best
from jwerm.evaluation.evaluation import Evaluation

ROWS = 420
_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(ROWS, 2))
Y = 1 + np.sin(np.arange(ROWS) / 40) * X[:, 0] + X[:, 1] + 0.3 * _RNG.normal(size=ROWS)
X[[100, 101, 102, ROWS - 1], 1] = Y[150] = np.nan
GLITCHED = Y + 1e4 * (np.arange(ROWS) // 2 == 150)
SERIES, TIME = np.arange(ROWS) % 3, np.arange(ROWS) // 3 * 10
KEEP = "coefficients", "mix_coefficients"
GRID = Window([10, 50]) + Exponential([5, 30])


def behind_the_last_forecast(result, row):
    """From the shares and the kept coefficients of a backtest that ends with that row."""
    share, memory = result.schemes.share, np.append(result.schemes.memory, np.inf)
    order, with_mean = memory.argsort(), np.append(share, result.baseline_share)
    sums = with_mean[order].cumsum() / with_mean.sum()
    quartiles = [memory[order][np.argmax(sums >= level)] for level in (0.25, 0.5, 0.75)]
    if len(result.experts) > 1:  # The filters' coefficients are in it too.
        return quartiles, result.mix_coefficients[row]
    return quartiles, np.average(result.coefficients[row, share > 0], 0, share[share > 0])


def full_history(result):
    return result.coefficients[:, np.char.startswith(result.schemes.label, "full history").argmax()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delay": 3, "refit_every": 5},
        {"select": "leader"},
        {"weights": GRID + Exponential(np.inf)},
        {"weights": Brown(0.9) + PowerLaw(1) + Exponential(np.inf), "model": Linear(ridge=[0, 2])},
        {"weights": Exponential([20, np.inf]), "loss": "huber"},
    ],
    ids=["default", "late", "leader", "windows", "signed", "huber"],
)
def test_a_mark_is_the_end_of_a_shorter_backtest(options):
    y = Y if "weights" in options else GLITCHED
    trail = jwerm.backtest(X, y, **options).trail
    assert 170 < len(trail.mark_time) <= 200
    assert trail.mark_time[-1] == ROWS - 2
    for mark in (
        60,
        np.searchsorted(trail.mark_time, 310),
        -1,
    ):  # The second is just after the glitch.
        row = trail.mark_time[mark]
        cut = jwerm.backtest(X[: row + 1], y[: row + 1], keep=KEEP, **options)
        quartiles, coefficients = behind_the_last_forecast(cut, row)
        if "model" not in options:  # A profile's memory depends on the length of the history.
            np.testing.assert_array_equal(trail.half_life[mark], quartiles)
        assert trail.last_value_share[mark] == pytest.approx(cut.last_value_share)
        np.testing.assert_allclose(trail.coefficients[mark], coefficients, rtol=1e-7)
        full = full_history(cut)[row]
        np.testing.assert_allclose(trail.baseline_coefficients[mark], full, rtol=1e-9)


def test_marks_change_no_forecast_and_give_it_back(native, monkeypatch):
    """Windows and decays take shortcuts past the coefficients, and targets share lanes."""
    targets = np.column_stack([Y, -2 * Y])
    one, two = (jwerm.backtest(X, y, GRID, select="leader") for y in (Y, targets))
    rows = one.trail.mark_time
    forecasts = np.einsum("mj,mj->m", one.trail.coefficients, np.c_[np.ones(ROWS), X][rows])
    np.testing.assert_allclose(forecasts, one.forecast[rows], rtol=1e-9)
    np.testing.assert_allclose(two.trail.coefficients, -one.trail.coefficients / 2, rtol=1e-8)
    np.testing.assert_array_equal(one.trail.half_life.T, [one.half_lives[rows]] * 3)

    marked = jwerm.backtest(X, Y, GRID)
    monkeypatch.setattr(Evaluation, "marked", lambda _, block: block)
    monkeypatch.setattr("jwerm.evaluation.recorder.Recorder.update", lambda _, state, __: state)
    np.testing.assert_array_equal(jwerm.backtest(X, Y, GRID).forecast, marked.forecast)


def test_the_engines_leave_one_trail():
    own, other = (
        jwerm.backtest(X, Y, Exponential([5, 30]), engine=engine).trail
        for engine in ("auto", "xla")
    )
    np.testing.assert_array_equal(own.half_life, other.half_life)
    np.testing.assert_allclose(own.coefficients, other.coefficients, rtol=1e-7)
    np.testing.assert_allclose(own.baseline_coefficients, other.baseline_coefficients, rtol=1e-9)


def test_the_trail_of_gradient_tuning(monkeypatch):
    # Any change of half-life will do, and this one compiles nothing.
    monkeypatch.setattr(
        "jwerm.online.aggregators.tuning.descend", lambda _, start, *rest: start - 1
    )
    result = jwerm.backtest(X, Y, select="gradient")
    trail, rows = result.trail, result.trail.mark_time
    assert len(set(result.half_lives[rows])) == 4
    np.testing.assert_array_equal(trail.half_life.T, [result.half_lives[rows]] * 3)
    forecasts = trail.coefficients[:, 0] + (trail.coefficients[:, 1:] * X[rows]).sum(axis=1)
    np.testing.assert_allclose(forecasts, result.forecast[rows], rtol=1e-9)


def test_a_panel_sums_up_its_series():
    """They are shuffled, one is sparse and one ends early."""
    kept = ((SERIES != 1) | (TIME % 30 != 0)) & ((SERIES != 2) | (TIME < 1000))
    rows = np.random.default_rng(1).permutation(np.flatnonzero(kept))
    result = jwerm.backtest(X[rows], Y[rows], series=SERIES[rows], time=TIME[rows])
    trail = result.trail
    np.testing.assert_array_equal(trail.time, TIME[rows])
    np.testing.assert_array_equal(trail.target, Y[rows])
    np.testing.assert_array_equal(result.by_series.series[trail.series], SERIES[rows])
    for now, present in (900, [0, 1, 2]), (1300, [0, 1]):
        each = [kept & (s == SERIES) & (now >= TIME) for s in present]
        alone = [jwerm.backtest(X[own], Y[own]).trail for own in each]
        (mark,) = np.flatnonzero(trail.mark_time == now)
        medians = [own.half_life[-1, 1] for own in alone]
        quartiles = np.quantile(medians, [0.25, 0.5, 0.75], method="lower")
        np.testing.assert_array_equal(trail.half_life[mark], quartiles)
        middle = np.median([own.coefficients[-1] for own in alone], axis=0)
        np.testing.assert_allclose(trail.coefficients[mark], middle)
        shares = [own.last_value_share[-1] for own in alone]
        assert trail.last_value_share[mark] == pytest.approx(np.mean(shares))


@pytest.mark.parametrize(
    ("pooled", "memory"), [(True, "shared"), (True, "series"), (False, "shared")]
)
def test_series_that_share_a_model_or_a_memory(pooled, memory, blocks_of):
    def run(rows):
        panel = {"series": SERIES[:rows], "time": TIME[:rows], "pooled": pooled, "memory": memory}
        return jwerm.backtest(X[:rows], GLITCHED[:rows], keep=KEEP, **panel)

    trail, cut = run(ROWS).trail, run(360)
    (mark,) = np.flatnonzero(trail.mark_time == TIME[359])
    assert trail.half_life[mark, 1] == cut.half_life
    assert trail.last_value_share[mark] == pytest.approx(cut.last_value_share)
    full = full_history(cut)[-3:]
    np.testing.assert_allclose(trail.baseline_coefficients[mark], np.median(full, axis=0))
    if memory == "shared":
        each = [behind_the_last_forecast(cut, row)[1] for row in (-3, -2, -1)]
        np.testing.assert_allclose(trail.coefficients[mark], np.median(each, axis=0))

    blocks_of(100)
    again = run(ROWS).trail
    np.testing.assert_allclose(again.losses["forecast"], trail.losses["forecast"])
    for name in "mark_time", "half_life", "coefficients", "feature_scale":
        np.testing.assert_allclose(getattr(again, name), getattr(trail, name))


def test_what_is_not_identified_is_missing():
    flag = 1.0 * (np.arange(ROWS) % 140 == 139)
    trail = jwerm.backtest(np.c_[X[:, 0], flag], Y, Window(30), select="leader").trail
    unseen = trail.mark_time % 140 >= 30
    np.testing.assert_array_equal(np.isnan(trail.coefficients[:, 2]), unseen)
    np.testing.assert_array_equal(
        np.isnan(trail.baseline_coefficients[:, 2]), trail.mark_time < 140
    )
    assert np.isfinite(trail.coefficients[:, :2]).all()


def test_the_last_value_alone_has_no_memory():
    trail = jwerm.backtest(X, Y + 1e9 * (np.arange(ROWS) >= 400), GRID).trail
    alone = trail.last_value_share > 1 - 1e-6
    assert 0 < alone.sum() < 12
    assert (alone == np.isnan(trail.half_life).T).all()
    assert np.isnan(trail.coefficients[alone]).all()


def test_costly_fits_have_a_memory_too():
    from sklearn.linear_model import LinearRegression

    result = jwerm.backtest(X, Y, Window([20, 100]), LinearRegression(), refit_every=100)
    assert result.trail.mark_time[0] >= 100
    assert result.trail.half_life[-1, 1] == result.half_life


def test_a_model_without_coefficients_still_has_a_memory():
    result = jwerm.backtest(X, Y, Exponential([10, 100]), "spline:4")
    assert result.trail.coefficients is result.trail.baseline_coefficients is None
    assert result.trail.half_life[-1, 1] == result.half_life


def test_the_losses_add_up():
    weights = np.random.default_rng(2).integers(3, size=ROWS)
    result = jwerm.backtest(X, Y, score_weight=weights, current=Window(50), keep="predictions")
    trail, rows = result.trail, np.flatnonzero(result.scored)
    np.testing.assert_array_equal(trail.loss_time, rows)
    np.testing.assert_allclose(
        trail.losses["forecast"], (weights * (result.forecast - Y) ** 2)[rows]
    )
    for name in "baseline", "last_value", "current":
        mean = trail.losses[name].sum() / trail.losses["weight"].sum()
        assert mean == pytest.approx(getattr(result, f"{name}_loss"))

    odds = jwerm.backtest(X, np.where(np.isnan(Y), Y, Y > 1), Window(100), loss="logistic")
    sums = {name: values.sum() for name, values in odds.trail.losses.items()}
    assert "current" not in sums
    assert sums["last_value"] / sums["weight"] == pytest.approx(odds.last_value_loss)


def test_outliers_are_left_out():
    result = jwerm.backtest(X, GLITCHED, keep="predictions")
    rows = result.trail.loss_time
    assert set(np.flatnonzero(result.scored)) - set(rows) == set(range(300, 302))
    errors = result.predictions[rows] - Y[rows, None]
    np.testing.assert_allclose(result.schemes.ordinary_loss, np.mean(errors**2, axis=0))
    usable = ~np.isnan(X[:, 1]) & (np.abs(GLITCHED) < 100)
    np.testing.assert_allclose(result.trail.feature_scale, X[usable].std(axis=0))


def test_times_are_dates_where_the_rows_had_them():
    import pandas as pd

    days = pd.date_range("2024-01-01", periods=ROWS)
    targets = np.column_stack([Y, -Y])
    trail = jwerm.backtest(pd.DataFrame(X, days), targets, GRID).trail
    np.testing.assert_array_equal(trail.time, days.repeat(2))
    np.testing.assert_array_equal(trail.target, targets.ravel())
    np.testing.assert_array_equal(trail.series, [0, 1] * ROWS)
    assert trail.mark_time[-1] == trail.loss_time[-1] == days[-2]
    undated = jwerm.backtest(X, Y, GRID, series=SERIES).trail
    np.testing.assert_array_equal(undated.time, TIME // 10)


def test_a_result_lets_go_of_the_table():
    features, target = X.copy(), Y.copy()
    result, alive = jwerm.backtest(features, target), [weakref.ref(features), weakref.ref(target)]
    del features, target
    gc.collect()
    assert [ref() for ref in alive] == [None, None]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).trail.target, Y)


def losses_of(rng, excess, overlap=0, runs=256):
    """Squared errors that are mostly common to the schemes, and last for ``overlap`` more runs."""
    noise = rng.normal(size=(1 + len(excess), runs + overlap))
    noise = lfilter(np.ones(overlap + 1), overlap + 1, noise)[:, overlap:]
    return (noise[0] + 0.3 * noise[1:]) ** 2 * (1 + np.array(excess))[:, None]


@pytest.mark.exhaustive(overlap=0)
@pytest.mark.parametrize("overlap", [0, 3])
def test_the_set_holds_the_best_and_drops_the_worse(overlap):
    rng = np.random.default_rng(overlap)
    kept = np.array([near_best(losses_of(rng, [0, 0, 0, 1], overlap), overlap) for _ in range(100)])
    assert 0.88 <= kept[:, :3].all(axis=1).mean() < 1
    assert kept[:, 3].mean() < 0.1


def test_the_set_agrees_with_arch():
    from arch.bootstrap import MCS

    rng, compared = np.random.default_rng(0), []
    for _ in range(5):
        losses = losses_of(rng, np.linspace(0, 0.3, 8))
        oracle = MCS(losses.T, 0.05, reps=400, block_size=8, bootstrap="circular", seed=0)
        oracle.compute()
        p = oracle.pvalues.sort_index()["Pvalue"].to_numpy()
        clear = (p < 0.01) | (p > 0.1)  # Other resamples may decide those between otherwise.
        np.testing.assert_array_equal(near_best(losses, 0)[clear], p[clear] > 0.05)
        compared += list(p[clear] > 0.05)
    assert min(compared.count(True), compared.count(False)) >= 10


def test_enormous_losses_and_copies_do_not_disturb_the_set():
    losses = losses_of(np.random.default_rng(0), [0, 0, 0.6])
    wild = losses[0] + np.outer([1e3, 1e200], np.arange(256) == 7)
    found = near_best(np.vstack([losses, wild, losses[0] * (1 + 1e-15)]), 0)
    assert found.tolist() == [True, True, False, False, False, True]
    assert near_best(losses[:, :7], 0).all()
    assert near_best(losses * [[0], [1], [0]], 0).tolist() == [True, False, True]


@pytest.mark.parametrize("most", [7, 100])
def test_losses_are_summed_in_bins_in_any_order(most):
    bins, steps = PanelBins(100, most), np.arange(400) % 100
    sums, expected = bins.zeros(2), np.zeros((most, 2))
    for block in np.split(np.arange(400), [30, 90]):
        bins.add(sums, steps[block], X[block].T[[0, 0]] * [[1], [2]])
    np.add.at(expected, steps // -(-100 // most), X[:400, :1] * [1, 2])
    np.testing.assert_allclose(sums, expected.T)


def test_a_backtest_tells_its_schemes_apart():
    result = jwerm.backtest(X, GLITCHED)
    assert result.near_best[result.schemes.ordinary_loss.argmin()]
    assert not result.near_best[result.schemes.memory > 100].any()
    assert jwerm.backtest(X, Y, Window([50, 50, 300])).near_best.tolist() == [True, True, False]
