"""Abrupt changes are those that were simulated, at the date and size that a slow fit gives."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import jwerm
from jwerm.data import datasets, spill
from jwerm.evaluation.changes import drift, sample

ROWS, AT = 800, 500
STEP = np.arange(ROWS)
AFTER = STEP >= AT
*_FEATURES, NOISE = np.random.default_rng(0).normal(size=(4, ROWS))
X = np.column_stack(_FEATURES)
STEADY = 1 + X @ [1, 0.5, -1] + NOISE
BROKEN = STEADY + 2 * X[:, 1] * AFTER


def backtest(features, target, **settings):
    return jwerm.backtest(features, target, jwerm.Exponential([50]), **settings)


def assert_found(changes, *expected):
    """Each of the changes is a feature and a row, which its range must hold."""
    assert changes.feature.tolist() == [feature for feature, _ in expected]
    for change, (_, row) in zip(changes, expected, strict=True):
        assert change.earliest < row <= change.latest
        assert change.earliest < change.time <= change.latest
        assert abs(change.time - row) <= 15


def test_a_break_is_where_least_squares_at_every_date_puts_it():
    fits = {
        date: np.linalg.lstsq(np.c_[np.ones(ROWS), X, X[:, 1] * (date <= STEP)], BROKEN)
        for date in range(50, ROWS - 50)
    }
    date = min(fits, key=lambda date: fits[date][1])
    _, _, before, _, jump = fits[date][0]
    changes = backtest(X, BROKEN).changes
    assert changes.dtype.names == ("time", "earliest", "latest", "feature", "before", "after")
    assert_found(changes, ("x1", AT))
    assert changes.time[0] == date
    # The search weighs rows by their local noise. This is half of a standard error.
    np.testing.assert_allclose(
        [*changes.before, *changes.after], [before, before + jump], atol=0.03
    )


def test_the_evidence_is_the_likelihood_ratio_of_a_dense_local_level_model():
    random = np.random.default_rng(1)
    time, information = (np.arange(40) + 0.5) / 40, random.uniform(1, 4, 40)
    level = random.normal(size=40) * 2 / np.sqrt(information) + 9 * (time > 0.4)

    def deviance(design, variance):
        walk = np.minimum.outer(time, time) * 40 * variance / information.mean()
        precision = np.linalg.inv(np.diag(1 / information) + walk)
        fit = np.linalg.solve(design.T @ precision @ design, design.T @ precision @ level)
        errors = level - design @ fit
        volume = np.log(precision.sum()) - np.linalg.slogdet(precision)[1]
        return 39 * np.log(errors @ precision @ errors) + volume

    without, jump = (
        min(deviance(design, variance) for variance in drift._DRIFTS)
        for design in (np.ones((40, 1)), np.c_[np.ones(40), time > 0.4])
    )
    path = drift.Path(time, level * information, information, least_variance=1e-9)
    found = drift.weigh(path, 0.4, np.empty(0), np.empty(0))
    assert found.statistic == pytest.approx(without - jump, rel=1e-8)


@pytest.mark.parametrize(
    ("features", "target", "expected"),
    [
        (X, STEADY + 2 * AFTER, [("intercept", AT)]),
        (None, NOISE + 2 * AFTER, [("intercept", AT)]),
        (X, BROKEN - 2 * X[:, 2] * AFTER, [("x1", AT), ("x2", AT)]),
        (X, BROKEN + 3 * X[:, 0] * (STEP >= 200), [("x0", 200), ("x1", AT)]),
        (X, BROKEN - 3 * X[:, 1] * (STEP >= 250), [("x1", 250), ("x1", AT)]),
        (X, BROKEN + 1e3 * (STEP >= 200), [("intercept", 200), ("x1", AT)]),
        (X + 5, STEADY + 2 * (X[:, 1] + 5) * AFTER, [("x1", AT)]),
        (X, BROKEN - NOISE, [("x1", AT)]),
        (np.c_[np.ones(ROWS), X[:, 1], X], BROKEN, [("x1", AT)]),
        (X[470:550], (BROKEN + 4 * X[:, 1] * AFTER)[470:550], [("x1", 30)]),
    ],
    ids=[
        *("level", "no features", "together", "two features", "one twice", "vast"),
        *("uncentred", "exact", "collinear", "short"),
    ],
)
def test_what_broke_is_named(features, target, expected):
    assert_found(backtest(features, target).changes, *expected)


@pytest.mark.parametrize(
    "target",
    [
        STEADY,
        STEADY - NOISE,
        np.ones(ROWS),
        lfilter([1], [1, -0.95], NOISE),
        STEADY + 4 * NOISE * AFTER,
        STEADY + X[:, 0] * NOISE[::-1].cumsum() / 10,
        STEADY + X[:, 0] * np.clip((STEP - 400) / 100, -1, 1),
        STEADY + 2 * np.sin(STEP / 60),
    ],
    ids=["steady", "exact", "constant", "persistent", "variance", "walk", "ramp", "wave"],
)
def test_what_is_not_abrupt_is_not_reported(target):
    result = backtest(X, target)
    assert len(result.changes) == 0
    assert "Looking back" not in str(result)


def test_a_series_that_is_too_short_has_no_changes():
    assert len(backtest(X[:40], STEADY[:40] + 9 * (STEP[:40] >= 20)).changes) == 0


def test_rows_that_were_not_learnt_from_count_for_nothing():
    target, weights = BROKEN.copy(), np.ones(ROWS)
    target[480:520], target[700] = np.nan, 1e9
    target[100:200] += 4
    weights[100:200] = 0
    result = backtest(X, target, sample_weight=weights)
    assert result.set_aside.tolist() == [700]
    used = np.setdiff1d(STEP, np.r_[100:200, 480:520, 700])
    (found,), (expected,) = result.changes, backtest(X[used], target[used], time=used).changes
    assert found.tolist() == expected.tolist()
    assert found.earliest < 480 < 520 <= found.latest


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_coefficients_are_on_the_scale_of_the_link(loss):
    random, x = np.random.default_rng(2), X[:, 0]
    if loss == "logistic":
        target = 1.0 * (random.logistic(size=ROWS) < np.where(AFTER, -2, 2) * x)
        oracle = LogisticRegression(C=1e9, tol=1e-9)
    else:
        target = random.poisson(np.exp(1 + np.where(AFTER, -0.5, 0.5) * x))
        oracle = PoissonRegressor(alpha=0, tol=1e-9)
    (change,) = backtest(x, target, loss=loss, refit_every=200).changes
    slopes = oracle.fit(np.c_[x * (change.time > STEP), x * (change.time <= STEP)], target).coef_
    np.testing.assert_allclose([change.before, change.after], slopes.ravel(), atol=0.01)


def test_counts_that_begin_from_nothing_shift_in_level():
    target = np.random.default_rng(2).poisson(5 * AFTER)
    assert_found(backtest(X, target, loss="poisson", refit_every=200).changes, ("intercept", AT))


def test_the_changes_are_the_datas_whatever_the_model():
    curved = backtest(X, BROKEN, model=jwerm.Basis("spline", 4), refit_every=200)
    assert curved.changes.tolist() == backtest(X, BROKEN).changes.tolist()


def shops():
    columns = {"day": pd.date_range("2020", periods=ROWS), **dict(zip("abc", X.T, strict=True))}
    targets = {"east": STEADY, "west": BROKEN - NOISE + NOISE[::-1]}
    parts = [pd.DataFrame(columns | {"shop": shop, "y": y}) for shop, y in targets.items()]
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


def test_a_panel_names_its_series_unless_it_is_pooled():
    table = shops()
    result = backtest(table, "y", time="day", series="shop")
    alone = backtest(table[table.shop == "west"].drop(columns="shop"), "y", time="day").changes
    assert result.changes.tolist() == [("west", *alone[0].tolist())]
    assert " in 'west'." in " ".join(str(result).split())
    (pooled,) = backtest(table, "y", time="day", series="shop", pooled=True).changes
    assert "series" not in pooled.dtype.names
    assert pooled.earliest < np.datetime64("2020-01-01") + AT <= pooled.latest
    assert pooled.after - pooled.before == pytest.approx(1, abs=0.2)


def test_only_the_longest_series_are_searched_and_the_verdict_says_so(monkeypatch):
    monkeypatch.setattr(sample, "MOST_MODELS", 1)
    rows, series = np.r_[100:ROWS, STEP], np.repeat(["short", "long"], [ROWS - 100, ROWS])
    result = backtest(X[rows], BROKEN[rows], series=series)
    assert result.changes.series.tolist() == ["long"]
    assert "only the 1 longest" in " ".join(str(result).split())


def test_a_large_file_is_thinned_as_its_arrays_are(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_CELLS", 8 * ROWS)
    table = shops()
    table.to_parquet(tmp_path / "shops.parquet")
    expected = backtest(table, "y", time="day", series="shop")
    assert sum(len(piece.row) for piece in expected._summary._sample._pieces) < 1.1 * ROWS
    monkeypatch.setattr(datasets, "MOST_CELLS", 0)
    monkeypatch.setattr(datasets, "MOST_ROWS", 0)
    monkeypatch.setattr(spill, "PIECE", 97)
    found = backtest(tmp_path / "shops.parquet", "y", time="day", series="shop")
    assert spill.holds(found.forecast)
    assert found.changes.feature.tolist() == ["b"]
    assert found.changes.tolist() == expected.changes.tolist()


def test_the_search_does_not_need_the_users_arrays():
    features, target = X.copy(), BROKEN.copy()
    result = backtest(features, target)
    features[:], target[:] = 0, 0
    assert_found(pickle.loads(pickle.dumps(result)).changes, ("x1", AT))


def test_the_verdict_the_page_and_the_plot_show_a_change_and_names_stay_text():
    name = "<b>$x$\x1b"
    result = backtest({"a": X[:, 0], name: X[:, 1], "c": X[:, 2]}, BROKEN)
    (change,) = result.changes
    assert change.feature == name
    verb = "rose" if change.after > change.before else "fell"
    assert (
        f"Looking back, the effect of {name!r} {verb} from {change.before:.1f} to "
        f"{change.after:.1f} at index {change.time}."
    ) in " ".join(str(result).split())
    page = jwerm.report.render(result)
    assert "What changed, and when" in page
    assert f"{change.earliest} and {change.latest}" in page
    assert "<b>$" not in page
    assert "\x1b" not in page
    upright = [
        [line.get_xdata()[0] for line in axes.lines if np.ptp(line.get_xdata()) == 0]
        for axes in result.plot("coefficients").axes
    ]
    assert upright == [[change.time], [], [], []]


def test_the_command_gives_times_or_the_files_rows(command):
    table = shops().query("shop == 'west'").drop(columns="shop").sort_values("day")
    table.to_csv("dated.csv", index=False)
    table.drop(columns="day").to_csv("plain.csv", index=False)
    (expected,) = backtest(table[["a", "b", "c"]].to_numpy(), table.y.to_numpy()).changes
    (dated,), (plain,) = (
        json.loads(command(f"backtest {name}.csv --target y --json")[1])["changes"]
        for name in ("dated", "plain")
    )
    for name in "time", "earliest", "latest":
        assert dated[name] == str(np.datetime64("2020-01-01") + expected[name])
        assert plain[name] == expected[name] + 1
    assert (dated["feature"], dated["hindsight"]) == ("b", True)
    assert dated["after"] == pytest.approx(expected.after)
