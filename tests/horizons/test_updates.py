"""A forecaster with a horizon must give a fresh run's forecasts, however its rows came."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from jwerm import Forecaster, InputError, forecast
from jwerm.horizons.online import run
from jwerm.persist import panel_file

KEY = {"time": "week", "series": ["store", "item"]}
WEEKS = pd.date_range("2020-01-03", periods=210, freq="W-FRI")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product(
        [WEEKS, [2, 10, 11], ["a", "b"]], names=["week", "store", "item"]
    )
    table = rows.to_frame(index=False)
    table["promo"] = rng.choice(["none", "leaflet"], len(table), p=[0.8, 0.2])
    table["price"], table["heat"] = rng.uniform(4, 6, len(table)), rng.normal(size=len(table))
    wave = 1 + 0.3 * np.sin(table.week.dt.day_of_year / 58)
    lift = np.where(table.promo == "none", 1, 1.5) * rng.uniform(0.9, 1.1, len(table))
    return table.assign(sales=(500 * wave * lift / table.price).round(2))


def up_to(table, week):
    """Give the history before a week, and the plans of the next six."""
    plans = table[table.week.isin(WEEKS[week : week + 6])].drop(columns=["sales", "heat"])
    return table[table.week < WEEKS[week]], plans


def fitted(table, week=190, **settings):
    history, plans = up_to(table, week)
    return Forecaster(horizon=6, **KEY, **settings).fit(history, "sales", future=plans)


def assert_fresh(forecaster, history, plans):
    fresh = forecast(history, "sales", 6, future=plans, **KEY)
    for by in None, "total", "store":
        pd.testing.assert_frame_equal(forecaster.to_pandas(by), fresh.to_pandas(by), rtol=1e-9)


def at(table, week, store=2, item="a"):
    return (table.week == WEEKS[week]) & (table.store == store) & (table.item == item)


def test_nights_with_revisions_and_series_that_come_and_go(table, tmp_path, monkeypatch):
    table = table[(table.store != 11) | (table.week >= WEEKS[192])].copy()
    table = table[(table.store != 10) | (table.item == "a") | (table.week < WEEKS[193])]
    late = at(table, 186, 10)
    path, notes = tmp_path / "state.npz", []
    fitted(table[~late]).save(path)
    blocks, run_block = [], run._Block.run
    monkeypatch.setattr(run._Block, "run", lambda *own: blocks.append(1) or run_block(*own))
    for week in 191, 193, 194, 203:
        table.loc[at(table, week - 4), "sales"] += 12.5
        table.loc[at(table, week - 3, 2, "b"), "sales"] = np.nan
        table.loc[at(table, week + 1), "price"] *= 0.8
        table.loc[at(table, 193), "promo"] = "poster" if week > 191 else "none"
        history, plans = up_to(table, week)
        blocks.clear()
        with Forecaster.updating(path) as forecaster:
            forecaster.partial_fit(history[history.week > WEEKS[180]], future=plans)
        assert len(blocks) < 6 or week == 194  # A new level is a new feature, which is learnt anew.
        notes += forecaster.cautions_
        assert_fresh(forecaster, history, plans)
        assert_fresh(Forecaster.load(path), history, plans)
    for words in "New series: '11 / a'", "Late or ended", "Ended, at", "came late":
        assert sum(words in note for note in notes) == 1


def test_a_new_series_may_bring_its_whole_history(table):
    history, plans = up_to(table, 190)
    forecaster = fitted(table[table.store != 10])
    forecaster.partial_fit(history[history.store == 10], future=plans)
    assert_fresh(forecaster, history, plans)


def test_an_old_revision_is_refused_and_stops_only_its_series(table):
    forecaster, (history, plans) = fitted(table), up_to(table, 191)
    before, wrong = forecaster.forecast_, history.copy()
    wrong.loc[at(wrong, 160), "sales"] += 1
    wrong.loc[at(wrong, 190, 11), "week"] = pd.Timestamp("2203-08-26")
    with pytest.raises(InputError, match="2203"):
        forecaster.partial_fit(wrong, future=plans)
    np.testing.assert_array_equal(forecaster.forecast_, before)

    forecaster.partial_fit(wrong, future=plans, on_error="skip")
    assert sorted(forecaster.refused_) == ["11 / a", "2 / a"]
    assert "beyond the reach of 120 days" in forecaster.refused_["2 / a"]
    taken = history[~at(history, 190) & ~at(history, 190, 11)]
    assert_fresh(
        forecaster,
        taken,
        table[table.week.isin(WEEKS[190:197])]
        .drop(columns=["sales", "heat"])
        .pipe(lambda d: d[~at(d, 196) & ~at(d, 196, 11)]),
    )

    history = history.assign(sales=wrong.sales)
    forecaster.set_params(reach="1y").partial_fit(history, future=plans)
    assert_fresh(forecaster, history, plans)


def test_a_quarter_is_within_the_reach(table):
    forecaster, (history, plans) = fitted(table), up_to(table, 190)
    history = history.assign(sales=history.sales + at(history, 173))
    forecaster.partial_fit(history[at(history, 173)])
    assert_fresh(forecaster, history, plans)


def test_other_plans_are_tried_without_a_trace(table):
    forecaster, (_, plans) = fitted(table), up_to(table, 190)
    before = forecaster.forecast_
    on, off = (forecaster.predict(plans.assign(promo=own)) for own in ("leaflet", "none"))
    np.testing.assert_allclose(on / off, 1.5, rtol=0.15)
    np.testing.assert_array_equal(forecaster.predict(), before)


def test_old_plans_do_not_undo_what_happened(table):
    forecaster, (history, plans) = fitted(table), up_to(table, 190)
    forecaster.partial_fit(None, future=up_to(table, 184)[1].assign(price=9.0))
    assert_fresh(forecaster, history, plans)


def test_rows_without_times_are_appended_from_the_very_first():
    Y = np.sin(np.arange(70) * np.pi / 2)[:, None] + np.random.default_rng(0).normal(
        0, 0.1, (70, 2)
    )
    forecaster = Forecaster(horizon=3, reach=0)
    for part in np.split(Y, [1, 2, 20, 50]):
        forecaster = pickle.loads(pickle.dumps(forecaster.partial_fit(None, part)))
    np.testing.assert_allclose(forecaster.forecast_, forecast(None, Y, 3).values, rtol=1e-9)
    assert clone(forecaster).get_params() == forecaster.get_params()
    with pytest.raises(InputError, match="settings have changed"):
        forecaster.set_params(horizon=4).partial_fit(None, Y)


def test_a_state_of_another_method_is_made_again_from_the_rows(table, tmp_path, monkeypatch):
    fitted(table).save(tmp_path / "state.npz")
    monkeypatch.setattr(panel_file, "METHOD", 2)
    loaded = Forecaster.load(tmp_path / "state.npz")
    assert loaded._tracked.earlier is None
    assert_fresh(loaded, *up_to(table, 190))


def test_a_forecaster_of_one_step_predicts_under_a_key_of_two_columns(table):
    history, rows = (table[table.week < WEEKS[60]], table[table.week == WEEKS[60]])
    forecaster = Forecaster(**KEY).fit(history, "sales")
    predicted = forecaster.predict(rows.drop(columns="sales"))
    np.testing.assert_allclose(predicted, forecaster.partial_fit(rows, "sales").forecast_)


def test_plans_that_would_be_passed_over_are_refused(table):
    forecaster, (_, plans) = fitted(table), up_to(table, 190)
    with pytest.raises(InputError, match="spell them alike"):
        forecaster.predict(plans.rename(columns={"promo": "Promo"}))
    with pytest.raises(InputError, match="steps to come"):
        forecaster.predict(up_to(table, 200)[1])


def test_one_series_cannot_leave_the_others_behind(table):
    rows = table[(table.week == WEEKS[190]) | at(table, 199)]
    forecaster = fitted(table).partial_fit(rows, on_error="skip")
    assert "9 periods ahead" in forecaster.refused_["2 / a"]
