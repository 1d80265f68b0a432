"""After a revision within reach, a forecaster agrees with a backtest of the corrected history."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import jwerm
from jwerm import InputError

DAYS = pd.date_range("2022-01-03", periods=700)
FEW = jwerm.Exponential([10, 100])


def sales(days=300, shops="a", times=DAYS):
    """Each row's label is its day's number, and its shop."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(days), list(shops)])
    table = pd.DataFrame(rng.normal(size=(len(index), 3)), index, ["x", "price", "y"])
    table["y"] += 10 + table.x * np.linspace(-2, 2, len(table))
    table["day"] = times[index.get_level_values(0)]
    return table.assign(shop=index.get_level_values(1)) if len(shops) > 1 else table


def roles(table):
    return {"time": "day"} | ({"series": "shop"} if "shop" in table else {})


def forecaster_for(table, **settings):
    return jwerm.Forecaster(**roles(table), level=80, **settings)


def with_cell(table, row, column, value):
    table = table.copy()
    table.loc[row, column] = value
    return table


def assert_fresh(forecaster, call, corrected, **settings):
    """The last call's forecasts and intervals are those of one backtest."""
    fresh = jwerm.backtest(corrected, "y", **roles(corrected), level=80, **settings)
    at = corrected.index.get_indexer(call.index)
    found = forecaster.forecast_, *forecaster.interval(80)
    assert np.isfinite(found[0][-1])
    for own, expected in zip(found, (fresh.forecast, *fresh.interval(80)), strict=True):
        np.testing.assert_allclose(own, expected[at], rtol=1e-9, atol=1e-9)


def reloaded(forecaster, folder):
    forecaster.save(folder / "s.npz")
    return jwerm.Forecaster.load(folder / "s.npz")


LAGS = {"lags": "1,7,price:2", "features": ["x"]}
CASES = {
    "alone": ("a", {}),
    "lags": ("a", LAGS),
    "delay": ("a", {"delay": 3, "lags": [3, 7], "weights": FEW}),
    "durations": ("a", {"delay": "2d", "refit_every": "7d", "weights": jwerm.Window("30d") + FEW}),
    "estimator": ("a", {"model": jwerm.Estimator(Ridge()), "weights": FEW}),
    "panel": ("abc", LAGS | {"model": "linear"}),
    "pooled": ("abc", LAGS | {"pooled": True}),
    "shared": ("abc", {"memory": "shared", "delay": 2, "weights": FEW}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_revision_gives_a_fresh_runs_forecasts(case, tmp_path):
    shops, settings = CASES[case]
    truth, shop = sales(300, shops), shops[-1]
    table = with_cell(truth, (230, shop), "y", np.nan).drop((240, shop))
    forecaster = forecaster_for(table, **settings)
    start = forecaster.backtest if case in ("lags", "panel", "shared") else forecaster.fit
    start(table.loc[:259], "y")

    revisions = [
        (200, "y", 12.5, "had 'y' as [\\d.]+, and now has it as 12.5"),
        (210, "x", 0.5, "had 'x' as .*, and now has it as 0.5"),
        (220, "price", np.nan, "had 'price' as .*, and now has it blank"),
        (230, "y", 9.0, "had 'y' blank, and now has it as 9"),
        (240, None, None, "came late"),
        (250, "y", np.nan, "had 'y' as .*, and now has it blank"),
    ]
    for night, (day, column, value, said) in enumerate(revisions, 260):
        row = day, shop
        if column is None:
            table = pd.concat([table, truth.loc[[row]]]).sort_index()
        else:
            table = with_cell(table, row, column, value)
        if night % 2:
            forecaster = reloaded(forecaster, tmp_path)
        call = table.loc[day - 3 : night]
        if day != 250:  # A row may be revised alone, but a target is withdrawn only in a window.
            call = pd.concat([table.loc[[row]], table.loc[night:night]])
        forecaster.partial_fit(call, "y")
        caution = pd.Series(forecaster.cautions_)
        assert caution.str.contains(f"^1 row was revised.*{DAYS[day]:%Y-%m-%d}.* {said}").any()

    call = table.loc[150:]
    forecaster.partial_fit(call, "y")
    assert not any("revised" in caution for caution in forecaster.cautions_)
    assert forecaster.n_samples_seen_ == len(table)
    assert_fresh(forecaster, call, table, **settings)


@pytest.mark.parametrize("pooled", [False, True])
def test_many_nights_of_revisions_new_levels_and_series(pooled, tmp_path):
    """The kept state moves on many times, while rows stay open and series come and go."""
    rng = np.random.default_rng(1)
    table = sales(120, "abcd").assign(sky=lambda own: rng.choice(["sun", "rain"], len(own)))
    day = table.index.get_level_values(0)
    table.loc[(day > 70) & (day % 3 == 0), "sky"] = "hail"
    table = table[((table.shop != "d") | (day >= 60)) & ((table.shop != "a") | (day <= 80))].copy()
    settings = {"weights": FEW, "model": jwerm.Linear(ridge=1), "lags": [1, 2], "pooled": pooled}
    forecaster = forecaster_for(table, reach=8, **settings).fit(table.loc[:49], "y")
    for night in range(50, 118):
        if night % 4 == 0:
            table.loc[(night - rng.integers(1, 9), "b"), "y"] += 1
        call = table.loc[night - 9 : night + 2].copy()
        call.loc[night + 1 :, "y"] = np.nan
        forecaster.partial_fit(call, "y")
        assert forecaster.history_.kept.count <= 4 * 8 * 4
        if night % 11 == 0:
            forecaster = reloaded(pickle.loads(pickle.dumps(forecaster)), tmp_path)
    table.loc[118:, "y"] = np.nan
    assert_fresh(forecaster, call, table, **settings)


def test_rows_of_the_fast_path_can_be_revised():
    rng = np.random.default_rng(2)
    X, time = rng.normal(size=(5000, 2)), np.arange(5000)
    y = X[:, 0] + rng.normal(size=5000)
    forecaster = jwerm.Forecaster().fit(X[:400], y[:400], time=time[:400])
    for t in range(400, 4990):
        forecaster.partial_fit(X[t], y[t], time=t)
    assert forecaster.history_.kept.count < 3000
    y[4870] += 1
    forecaster.partial_fit(X[4870], y[4870], time=4870).partial_fit(
        X[4990:], y[4990:], time=time[4990:]
    )
    fresh = jwerm.backtest(X, y, time=time).forecast[4990:]
    np.testing.assert_allclose(forecaster.forecast_, fresh, rtol=1e-9)


def test_a_target_filled_within_the_delay_survives_a_later_revision():
    table, settings = sales(), {"delay": 5, "weights": FEW}
    forecaster = forecaster_for(table, reach=1, **settings)
    forecaster.fit(with_cell(table, (257, "a"), "y", np.nan).loc[:259], "y")
    assert forecaster.partial_fit(table.loc[257:257], "y").cautions_ == []
    table = with_cell(table, (255, "a"), "y", 11.0)
    forecaster.partial_fit(table.loc[255:255], "y").partial_fit(table.loc[260:], "y")
    assert_fresh(forecaster, table.loc[260:], table, **settings)


def test_one_of_many_targets_and_a_weight_may_be_revised():
    table, weights = sales(), np.ones(300)
    X, Y = table[["x"]].to_numpy(), table[["y", "price"]].to_numpy().copy()
    forecaster = jwerm.Forecaster(FEW).fit(X[:290], Y[:290], weights[:290], time=DAYS[:290])
    Y[250, 1], weights[260] = 0.5, 3
    forecaster.partial_fit(X, Y, weights, time=DAYS[:300])
    assert forecaster.cautions_[0].startswith("3 rows were revised")
    fresh = jwerm.backtest(X, Y, FEW, sample_weight=weights, time=DAYS[:300])
    np.testing.assert_allclose(forecaster.forecast_, fresh.forecast, rtol=1e-9)


@pytest.mark.parametrize("start", ["fit", "backtest"])
@pytest.mark.parametrize(
    ("times", "reach", "rows_within", "words"),
    [
        (DAYS, "auto", 121, "120 days or 3,000 steps"),
        (pd.date_range("1900", periods=200, freq="YS"), "auto", 2, "120 days"),
        (pd.date_range("2024", periods=3100, freq="min"), "auto", 3000, "120 days"),
        (np.arange(200) * 10, "auto", 120, "120 steps"),
        (DAYS, 13, 13, "13 steps"),
        (DAYS, "2w", 15, "14d"),
    ],
)
def test_the_reach_ends_where_it_says(times, reach, rows_within, words, start, tmp_path):
    table = sales(len(times), times=times)
    forecaster = jwerm.Forecaster(FEW, time="day", reach=reach)
    getattr(forecaster, start)(table[:-5], "y")
    forecaster = reloaded(forecaster.partial_fit(table[-5:], "y"), tmp_path)
    before = forecaster.history_
    with pytest.raises(InputError, match=f"or fit again .* The reach is {words}.* only rows"):
        forecaster.partial_fit(table[-rows_within - 1 :].assign(y=10.0), "y")
    assert forecaster.history_ is before
    forecaster.partial_fit(table[-rows_within:].assign(y=10.0), "y")
    assert forecaster.cautions_[0].startswith(f"{rows_within:,} rows were revised")


@pytest.mark.parametrize("column", ["y", "price"])
def test_an_old_lagged_value_is_refused_with_the_reach(column):
    table = sales()
    forecaster = forecaster_for(table, weights=FEW, **LAGS).fit(table, "y")
    with pytest.raises(InputError, match=r"2022-04-13 .*only rows from 2022-07-01 on"):
        forecaster.partial_fit(with_cell(table, (100, "a"), column, 1.0), "y")


@pytest.mark.parametrize("lags", [None, [1]])
def test_no_row_is_lost_by_being_left_out_or_asked_for(lags):
    table, settings = sales(), {"weights": FEW, "lags": lags}
    forecaster = forecaster_for(table, **settings).fit(table.loc[:279], "y")
    table = with_cell(table, (260, "a"), "y", 12.5)
    with pytest.raises(InputError, match=r"2022-09-30 had a target, and is now absent.* blank"):
        forecaster.partial_fit(table.loc[250:285].drop(270), "y")
    # Yesterday's call, which asks for the rows that have had their targets since.
    forecaster.partial_fit(with_cell(table, slice(277, None), "y", np.nan).loc[255:279], "y")
    forecaster.partial_fit(table.loc[240:250].assign(y=np.nan), "y")
    assert_fresh(forecaster.partial_fit(table.loc[280:], "y"), table.loc[280:], table, **settings)


@pytest.mark.parametrize("value", [np.nan, 10.0])
def test_an_outlier_is_named_when_it_comes_and_may_be_corrected(value):
    table, settings = sales(), {"weights": FEW, "lags": [1]}
    forecaster = forecaster_for(table, **settings).fit(table.loc[:279], "y")
    forecaster.partial_fit(with_cell(table, (270, "a"), "y", 1e7).loc[270:270], "y")
    assert "2022-09-30 has a value far outside the past" in forecaster.cautions_[1]
    table = with_cell(table, (270, "a"), "y", value)
    assert_fresh(forecaster.partial_fit(table.loc[260:], "y"), table.loc[260:], table, **settings)


def test_a_pooled_series_may_join_with_its_past_and_a_code_be_declared():
    table, settings = sales(300, "abc"), {"weights": FEW, "pooled": True, "lags": [1]}
    table = with_cell(table[(table.shop != "c") | (table.day >= DAYS[240])], (250, "a"), "x", -999)
    forecaster = forecaster_for(table, **settings).fit(table[table.shop != "c"].loc[:279], "y")
    forecaster.set_params(missing=[-999]).partial_fit(table.loc[240:], "y")
    assert "New series: 'c'." in forecaster.cautions_
    assert_fresh(forecaster, table.loc[240:], table, **settings, missing=[-999])


def test_rows_that_share_times_are_not_revised():
    y, time = sales().y.to_numpy(), np.arange(300) // 3
    forecaster = jwerm.Forecaster(FEW).fit(None, y, time=time)
    with pytest.raises(InputError, match="Rows that may share a time cannot be revised"):
        forecaster.partial_fit(None, [1.0], time=[90])


@pytest.mark.parametrize(
    ("reach", "time", "message"),
    [
        (-1, DAYS[:9], "reach is -1; give"),
        (1.5, DAYS[:9], "reach is 1.5; give"),
        (False, DAYS[:9], "reach is False; give"),
        ("soon", DAYS[:9], "reach is 'soon'; give"),
        ("3m", DAYS[:9], 'for months write "3mo"'),
        ("30d", np.arange(9), "reach is 30d, but the rows have no dates"),
    ],
)
def test_a_bad_reach_is_refused(reach, time, message):
    with pytest.raises(InputError, match=message):
        jwerm.Forecaster(reach=reach).fit(None, np.arange(9.0), time=time)


def test_the_file_is_at_most_twice_as_large_plus_the_rows_within_reach(tmp_path):
    table, sizes = sales(700, "abc"), []
    for reach in 0, "auto":
        forecaster = forecaster_for(table, weights=FEW, reach=reach).fit(table.loc[:399], "y")
        for first in range(400, 700, 20):
            forecaster.partial_fit(table.loc[first : first + 19], "y")
        forecaster.save(tmp_path / "s.npz")
        sizes.append(Path(tmp_path / "s.npz").stat().st_size)
    assert sizes[1] < 2 * sizes[0] + 1.25 * 121 * 3 * 9 * 8
