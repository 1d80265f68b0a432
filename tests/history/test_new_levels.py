"""A feature or a level that comes late is learnt as if it had been there from the start."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

import jwerm
from jwerm import InputError

GRID = jwerm.Exponential([25, np.inf])


def offers(days=150, shops=1, since=100):
    """From some day on, a random third of the rows have a new level that is worth 12 more."""
    rng, step = np.random.default_rng(0), np.arange(days * shops) // shops
    table = pd.DataFrame(
        {"day": np.datetime64("2024-01-01") + step, "x": rng.normal(size=len(step))}
    )
    table["offer"] = rng.choice(["plain", "coupon"], len(step))
    table.loc[(step >= since) & (rng.random(len(step)) < 1 / 3), "offer"] = "bundle"
    table["y"] = 20 + 3 * table.x + 12 * (table.offer == "bundle") + rng.normal(size=len(step))
    return table.assign(shop=[*"abc"[:shops]] * days) if shops > 1 else table


def flagged(table):
    flags = {"bundle": 1.0 * (table.offer == "bundle"), "never": 0.0, "nor": 0.0}
    return table.drop(columns=["offer", "y"]).assign(**flags)


SETTINGS = {
    "default": {"delay": 3, "level": 90},
    "no intercept": {"weights": GRID, "model": jwerm.Linear(intercept=False)},
    "every memory": {
        "weights": GRID + jwerm.Window(40) + jwerm.Brown(0.03) + jwerm.PowerLaw(1),
        "model": jwerm.Linear([0, 2], [0, 3]),
        "refit_every": 7,
    },
    "leader": {"select": "leader"},
    "gradient": {"select": "gradient"},
    "huber": {"loss": "huber:2"},
    "spline": {"weights": GRID, "model": "spline"},
    "huber steps": {"weights": GRID, "model": jwerm.Basis("step", [1, 3]), "loss": "huber:9"},
    "estimator": {"weights": GRID, "model": linear_model.Ridge(0.1)},
    "each": {"series": "shop"},
    "pooled": {"series": "shop", "pooled": True},
}


def widened_at(day, table, folder, **settings):
    """Gives a forecaster that has gained its features on a day, with open rows, and been saved."""
    X, rows = flagged(table), day * table.day.value_counts().max()
    y = table.y.where(table.index < rows)
    y[y.index == 5] = 1e6  # The screen remembers this by its column.
    first = X.drop(columns=["bundle", "never", "nor"])[: rows + 6], y[: rows + 6]
    forecaster = jwerm.Forecaster(time="day", **settings).fit(*first).add_features("bundle")
    forecaster.add_features(["never", "nor"]).save(folder / "s")
    code = {"model": settings["model"]} if "model" in settings else {}
    return jwerm.Forecaster.load(folder / "s", **code), X, y.fillna(table.y)


@pytest.mark.parametrize("day", [8, 45, 100])
@pytest.mark.parametrize("name", SETTINGS)
def test_an_added_feature_gives_the_backtest_that_always_had_it(name, day, tmp_path):
    settings = SETTINGS[name]
    table = offers(shops=3 if "series" in settings else 1, since=day)
    forecaster, X, y = widened_at(day, table, tmp_path, **settings)
    whole = jwerm.backtest(X, y, time="day", **settings)
    np.testing.assert_allclose(forecaster.partial_fit(X, y).forecast_, whole.forecast, rtol=1e-7)
    assert forecaster.feature_names_in_.tolist() == ["x", "bundle", "never", "nor"]
    for row, value in (3, 1), ((table.offer == "bundle").idxmax(), 0):
        revised = X.assign(bundle=X.bundle.mask(X.index == row, value))
        if X.day[row] < X.day.max() - pd.Timedelta("120D"):
            with pytest.raises(InputError, match="given before with other features"):
                forecaster.partial_fit(revised, y)
        else:
            found = forecaster.partial_fit(revised, y).forecast_
            whole = jwerm.backtest(revised, y, time="day", **settings)
            np.testing.assert_allclose(found, whole.forecast, rtol=1e-7)


def test_either_engine_takes_a_widened_state(either_engine, tmp_path):
    settings = {"weights": GRID, "engine": either_engine}
    forecaster, X, y = widened_at(100, offers(), tmp_path, **settings)
    forecaster = jwerm.Forecaster.load(tmp_path / "s", engine=either_engine).partial_fit(X, y)
    expected = jwerm.backtest(X, y, time="day", **settings).forecast
    np.testing.assert_allclose(forecaster.forecast_, expected, rtol=1e-7)


@pytest.mark.parametrize("own", [False, True])
def test_a_network_keeps_what_it_knew_and_learns_the_rest(own, tmp_path):
    import flax.linen as nn

    model = jwerm.Network(nn.Dense(1), 300, 64, 0.1) if own else jwerm.MLP(4, 1, steps=300)
    table, settings = offers(220), {"weights": jwerm.Expanding(), "model": model, "refit_every": 30}
    forecaster, X, y = widened_at(100, table, tmp_path, **settings)
    before = jwerm.Forecaster(time="day", **settings).fit(X[["day", "x"]][:100], y[:100])
    found = forecaster.predict(X[106:109].assign(bundle=0))
    np.testing.assert_allclose(found, before.predict(X[106:109]), atol=0.5 if own else 1e-4)
    found = forecaster.partial_fit(X, y).predict([[0, 0, 0, 0], [0, 1, 0, 0]])
    np.testing.assert_allclose(found, [20, 32], atol=1.5)


def test_features_that_cannot_be_added_change_nothing():
    X, y = flagged(offers()), offers().y
    forecaster = jwerm.Forecaster(GRID, time="day").fit(X, y)
    for names, message in (
        (["a", "x"], "named 'x'"),
        (["day"], "named 'day'"),
        (["a", "a"], "named 'a'"),
        ([3], "named 3"),
        (map(str, range(997)), "1,001 features"),
    ):
        with pytest.raises(InputError, match=message):
            forecaster.add_features(names)
    assert forecaster.n_features_in_ == 4
    with pytest.raises(InputError, match="have no names"):
        jwerm.Forecaster(GRID).fit(X.x.to_numpy(), y).add_features("a")


@pytest.fixture
def run(command):
    """Gives the forecasts and the notes."""

    def run(line, table):
        table.to_csv("in.csv", index=False)
        code, out, err = command(f"{line} --out out.csv --json")
        assert (code, err) == (0, "")
        return pd.read_csv("out.csv").forecast.to_numpy(), " ".join(json.loads(out)["notes"])

    return run


BACKTEST, UPDATE = "backtest in.csv --target y", "update s.npz in.csv"


@pytest.mark.parametrize(
    ("options", "spelling"),
    [
        ("", {}),
        ("", {"bundle": None}),
        ("", {"coupon": "plain"}),
        ("--categories offer", {"plain": 1, "coupon": 2, "bundle": 7}),
        ("--features offer", {"coupon": "plain"}),
        # The new feature has another place among these, and so would meet other random units.
        ("--lags 1,7 --calendar weekday --level 90 --model linear", {}),
        ("--series shop --pooled", {}),
        ("--series shop --delay 2", {}),
    ],
)
def test_updates_learn_a_new_level_as_a_backtest_does(options, spelling, run):
    shops = 3 if "shop" in options else 1
    table = offers(shops=shops)
    table["offer"] = table.offer.map(lambda level: spelling.get(level, level))
    whole = run(f"{BACKTEST} {options}", table)[0]
    run(f"{BACKTEST} {options} --save s.npz", table[: 95 * shops])
    told = []
    for first, end in (90, 120), (119, 130), (0, 150):
        at = slice(first * shops, end * shops)
        found, notes = run(UPDATE, table[at])
        np.testing.assert_allclose(found, whole[at], rtol=1e-7)
        told.append("New in column 'offer'" in notes)
    assert told == [True, False, False]


def test_an_idle_column_may_be_absent_or_a_label_of_the_file(run):
    table = offers(since=999)
    whole = run(BACKTEST, table)[0]
    run(f"{BACKTEST} --save s.npz", table[:100].assign(batch="first"))
    run(UPDATE, table[90:110])
    found, notes = run(UPDATE, table[90:].assign(batch="second"))
    np.testing.assert_array_equal(found, whole[90:])
    assert "'batch' is 'second' throughout" in notes


def test_an_idle_column_is_taken_up_by_files_of_one_row(run):
    table = offers().replace({"offer": {"coupon": "plain"}})
    whole, first = run(BACKTEST, table)[0], (table.offer == "bundle").idxmax()
    run(f"{BACKTEST} --save s.npz", table[:first])
    found = [run(UPDATE, table[row : row + 1])[0][0] for row in range(first, first + 10)]
    np.testing.assert_allclose(found, whole[first : first + 10], rtol=1e-7)
    np.testing.assert_allclose(run(UPDATE, table[90:])[0], whole[90:], rtol=1e-7)


@pytest.mark.parametrize("back", [0, 99])
def test_a_label_of_each_file_neither_stops_the_job_nor_grows(back, run, command):
    table, notes = offers(since=999), []
    run(f"{BACKTEST} --save s.npz --reach 5", table[:60].assign(batch="first"))
    for night in range(60, 72):
        rows = table[max(night - back, 60) : night + 1]
        notes.append(run(UPDATE, rows.assign(batch=f"night {night}"))[1])
    assert sum("too many to use unasked" in own for own in notes) == (back == 0)
    run(UPDATE, table[:80].assign(batch="all"))
    assert jwerm.Forecaster.load("s.npz").n_features_in_ == 2 + (1 if back else 5)
    table.assign(batch="last", y=table.y + (table.index == 62)).to_csv("in.csv", index=False)
    assert "The row at 2024-03-03 was given before with another target" in command(UPDATE)[2]


def test_an_idle_column_that_gets_too_many_levels_at_once_stays_out(run):
    table = offers(since=999).assign(remark=["none"] * 100 + [f"r{k}" for k in range(50)])
    whole = run(BACKTEST, table)[0]
    run(f"{BACKTEST} --save s.npz", table[:100])
    np.testing.assert_array_equal(run(UPDATE, table[100:140])[0], whole[100:140])
    np.testing.assert_array_equal(run(UPDATE, table[138:])[0], whole[138:])


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("data.design.design.MAX_LEVELS", "With 'bundle', column 'offer' would have over 2 levels"),
        ("history.widening.MAX_FEATURES", "With 'offer=bundle' there would be 3 features"),
    ],
)
def test_a_level_past_a_limit_is_refused(limit, message, run, command, monkeypatch):
    run(f"{BACKTEST} --save s.npz", offers()[:100])
    before = Path("s.npz").read_bytes()
    monkeypatch.setattr(f"jwerm.{limit}", 2)
    offers().to_csv("in.csv", index=False)
    code, _, err = command(UPDATE)
    assert (code, message in err, "jwerm backtest --save again" in err) == (2, True, True)
    assert Path("s.npz").read_bytes() == before
