"""Mistyped times and corrections are refused by name, in the words of whoever was asked."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import drifting

import jwerm
from jwerm import InputError

X, Y = drifting(0, 400, 1, gaps=False)
MEAN = jwerm.Expanding()
YEAR = pd.DateOffset(years=1)


def dates(frequency):
    return pd.date_range("2019-01-07", periods=400, freq=frequency)


SEASONS = pd.date_range("2019-01-01", periods=1200)
SEASONS = SEASONS[(SEASONS.month >= 4) & (SEASONS.month <= 10)]
OLD_TYPOS = pd.DatetimeIndex(["1999-01-07", "2009-01-08", *dates("D")[2:]])
MISTYPED = {
    **{f: (dates(f), dates(f)[350] + YEAR) for f in ("min", "h", "D", "B", "W", "MS")},
    "quarters": (dates("QS"), dates("QS")[350] + 10 * YEAR),
    "zoned": (dates("h").tz_localize("UTC"), pd.Timestamp("2091-01-21", tz="UTC")),
    "swapped": (dates("D") + pd.Timedelta("18D"), pd.Timestamp("2020-10-01")),
    "hours by months": (dates("h"), dates("h")[350] + pd.DateOffset(months=9)),
    "minutes by a month": (dates("min"), dates("min")[350] + pd.DateOffset(months=1)),
    "seasonal": (SEASONS[:400], SEASONS[350] + YEAR),
    "old typos": (OLD_TYPOS, OLD_TYPOS[350] + 10 * YEAR),
    "years": (1674 + np.arange(400), 2204),
    "numbers": (np.arange(400), 3500),
    "fractions": (np.arange(400) / 8, 437.5),
    "nanoseconds": (dates("D").as_unit("ns").asi8, pd.Timestamp("2029-12-23").value),
    "digits": (dates("D").strftime("%Y%m%d").astype(int).to_numpy(), 20291223),
}


@pytest.mark.parametrize(("time", "typed"), MISTYPED.values(), ids=MISTYPED)
def test_a_time_far_beyond_the_others_is_refused_and_loses_nothing(time, typed):
    shown = str(typed)[:10].replace("20291223", "2029-12-23")  # Those digits are read as a date.
    message = rf"The row at {shown}.* after the one before it.*allow_gap=True"
    forecaster = jwerm.Forecaster().fit(X[:340], Y[:340], time=time[:340])
    for t in range(340, 350):
        forecaster.partial_fit(X[t], Y[t], time=time[t])
    for target in Y[350], np.nan, None:
        with pytest.raises(InputError, match=message):
            forecaster.partial_fit(X[350], target, time=typed)
    forecaster.partial_fit(X[350:], Y[350:], time=time[350:])
    np.testing.assert_array_equal(
        forecaster.forecast_, jwerm.backtest(X, Y, time=time).forecast[350:]
    )

    first = X[:351], Y[:351]
    for start in jwerm.Forecaster(MEAN).fit, jwerm.Forecaster(MEAN).backtest:
        with pytest.raises(InputError, match=message):
            start(*first, time=[*time[:350], typed])
        start(*first, time=[*time[:350], typed], allow_gap=True)


def test_several_mistyped_times_do_not_vouch_for_each_other():
    time = dates("D")
    forecaster = jwerm.Forecaster(MEAN).fit(X[:300], Y[:300], time=time[:300])
    with pytest.raises(InputError, match="2020-11-03 comes 367 days after"):
        forecaster.partial_fit(X[300:], Y[300:], time=time[300:] + YEAR)
    typed = [time[0] - 20 * YEAR, *time[1:397], *(time[397] + k * YEAR for k in (10, 20, 30))]
    with pytest.raises(InputError, match="2030-02-08 comes"):
        forecaster.fit(X, Y, time=typed)


@pytest.mark.parametrize(
    ("frequency", "closed"),
    [
        *[("min", "16D"), ("h", "7D"), ("bh", "21D"), ("B", "63D"), ("D", "62D")],
        *[("W", "91D"), ("MS", "184D"), ("YS", "731D")],
    ],
)
def test_weekends_holidays_and_closures_pass(frequency, closed):
    time = pd.date_range("1900-01-01", periods=120, freq=frequency)
    time = time.where(np.arange(120) < 100, time + pd.Timedelta(closed))
    forecaster = jwerm.Forecaster(MEAN)
    for at in np.split(np.arange(120), [1, 2, 3, 9, 100, 101]):
        forecaster.partial_fit(X[at], Y[at], time=time[at])
    assert forecaster.n_samples_seen_ == 120


def test_a_closure_like_an_earlier_one_passes():
    y = np.resize(Y, len(SEASONS))
    forecaster = jwerm.Forecaster(MEAN).fit(None, y[:428], time=SEASONS[:428])
    assert forecaster.partial_fit(None, y[428:], time=SEASONS[428:]).n_samples_seen_ == len(y)


def test_a_first_call_must_go_on_after_a_gap_for_long():
    def fit(since):
        time = dates("h").where(np.arange(400) < since, dates("h") + 10 * YEAR)
        return jwerm.Forecaster(MEAN).fit(X, Y, time=time)

    assert fit(200).n_samples_seen_ == 400
    with pytest.raises(InputError, match="The row at 2029-01-21T16"):
        fit(352)


def test_rows_that_ask_far_ahead_do_not_hide_a_mistyped_year():
    time, y = dates("W"), np.where(np.arange(400) < 300, Y, np.nan)
    forecaster = jwerm.Forecaster(MEAN).fit(X[:326], y[:326], time=time[:326])
    with pytest.raises(InputError, match="comes 372 days after the last target before it"):
        forecaster.partial_fit(X[300], Y[300], time=time[300] + YEAR)
    forecaster.partial_fit(X[326:399], None, time=time[326:399])
    assert forecaster.partial_fit(X[399], Y[399], time=time[399]).n_samples_seen_ == 400


def test_a_real_long_gap_is_allowed_once():
    time = dates("D").where(np.arange(400) < 300, dates("D") + 2 * YEAR)
    whole = jwerm.backtest(X, Y, time=time).forecast
    np.testing.assert_array_equal(jwerm.Forecaster().fit(X, Y, time=time).forecast_, whole)
    forecaster = jwerm.Forecaster().fit(X[:300], Y[:300], time=time[:300])
    forecaster.partial_fit(X[300:], Y[300:], time=time[300:], allow_gap=True)
    np.testing.assert_array_equal(forecaster.forecast_, whole[300:])
    with pytest.raises(InputError, match="comes 365 days after"):
        forecaster.partial_fit(X[0], 1.0, time=time[-1] + YEAR)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_panel_is_judged_by_its_newest_time(pooled):
    time, series = dates("3D"), np.where(np.arange(400) < 40, "idle", "busy")
    forecaster = jwerm.Forecaster(MEAN, pooled=pooled).fit(X, Y, time=time, series=series)
    for name in "busy", "idle", "new":
        with pytest.raises(InputError, match=f"of series '{name}' comes 365 days after"):
            forecaster.partial_fit(X[0], 1.0, time=time[-1] + YEAR, series=name)
    forecaster.partial_fit(X[:2], Y[:2], time=time[-1], series=["idle", "new"])
    assert forecaster.n_samples_seen_ == 402


@pytest.fixture
def small_log(monkeypatch):
    """20 entries, and 200 short hashes for a lone series."""
    for name in "ENTRIES_ALONE", "ENTRIES_IN_PANEL":
        monkeypatch.setattr(f"jwerm.history.row_log.{name}", 20)
    monkeypatch.setattr("jwerm.history.row_log.SHORT_HASHES_IN_ALL", 200)
    monkeypatch.setattr("jwerm.history.row_log.FEWEST_SHORT_HASHES", 50)


@pytest.mark.parametrize("start", ["fit", "backtest"])
@pytest.mark.parametrize("shops", [1, 3])
def test_a_rolling_window_goes_on_and_a_correction_in_it_is_named(shops, start, tmp_path):
    X, y = drifting(0, 6000 * shops, 2, gaps=False)
    y[shops * 1020] = np.nan
    keys = {"time": np.arange(len(y)) // shops}
    keys |= {"series": np.arange(len(y)) % shops} if shops > 1 else {}

    def rows(first, end, X=X, y=y):
        at = slice(first * shops, end * shops)
        return {"X": X[at], "y": y[at]} | {name: own[at] for name, own in keys.items()}

    forecaster = jwerm.Forecaster(MEAN)
    getattr(forecaster, start)(**rows(0, 5990))
    forecaster.save(tmp_path / "s")
    forecaster = jwerm.Forecaster.load(tmp_path / "s")
    for night in range(5991, 5994):
        assert forecaster.partial_fit(**rows(night - 5000, night)).n_samples_seen_ == night * shops
    assert forecaster.cautions_[-1].endswith("is too old for its forecast to have been kept.")
    wrong = np.arange(len(y)) == 1010 * shops
    for window in (0, 6000), (1000, 6000), (1010, 1011):
        for change in {"y": y + 1e-9 * wrong}, {"X": X + wrong[:, None]}:
            with pytest.raises(InputError, match=r"row at 1010 (of series '0' )?is not as it was"):
                forecaster.partial_fit(**rows(*window, **change))
    with pytest.raises(InputError, match=r"row at 1020 .*has its target far too late"):
        forecaster.partial_fit(**rows(1000, 6000, y=np.nan_to_num(y)))
    with pytest.raises(InputError, match=r"The row at -1 .*is out of order"):
        forecaster.partial_fit(**rows(0, 1) | {"time": -1})
    assert forecaster.partial_fit(**rows(0, 6000) | {"y": None}).n_samples_seen_ == len(y)


@pytest.mark.usefixtures("small_log")
def test_rows_beyond_all_memory_pass_only_if_all_are_given():
    time = np.arange(400)
    forecaster = jwerm.Forecaster(MEAN).fit(X, Y, time=time)
    for first in 0, 180:
        assert (
            forecaster.partial_fit(X[first:], Y[first:], time=time[first:]).n_samples_seen_ == 400
        )
    for first, changed, message in (
        (
            100,
            -1,
            "rows from 100 up to 179 differ from the history, or are too old .* leave them out",
        ),
        (0, 5, "rows from 0 up to 179 are too old .* one of them is not as it was"),
        (0, 200, "row at 200 is not as it was"),
    ):
        with pytest.raises(InputError, match=f"The {message}"):
            forecaster.partial_fit(X[first:], (Y + (time == changed))[first:], time=time[first:])


@pytest.mark.usefixtures("small_log")
def test_an_old_row_cannot_pass_for_its_twin():
    time, y = np.arange(120) // 2, np.arange(120) % 2
    forecaster = jwerm.Forecaster(MEAN).fit(None, y, time=time)
    with pytest.raises(InputError, match="The row at 5 is not as it was"):
        forecaster.partial_fit(None, [1, 1], time=5)


TABLE = pd.DataFrame({"day": dates("D"), "x": X[:, 0], "price": X[::-1, 0], "y": Y})
SAVE = "backtest in.csv --target y --features x --lags 1,5,price:2 --save s.npz"


@pytest.fixture
def run(command):
    def run(line, table):
        table.to_csv("in.csv", index=False)
        before = Path("s.npz").exists() and Path("s.npz").read_bytes()
        code, out, err = command(line)
        if code:
            assert (code, out, err.count("\n")) == (2, "", 1)
            assert before == (Path("s.npz").exists() and Path("s.npz").read_bytes())
            assert not re.search(
                r"\w=|fit (again|with)|\bX\b|of y|[a-z]_[a-z]|Forecaster|jwerm\.|\(\)", err
            )
            offered = command("update --help")[1] + command("backtest --help")[1]
            assert all(f"{option} " in offered for option in re.findall(r"--[a-z-]+", err))
        return err

    return run


def changed(row, column, value, table=TABLE):
    return table.assign(**{column: table[column].mask(table.index == row, value)})


def test_the_commands_refuse_a_mistyped_year(run):
    typed = changed(200, "day", pd.Timestamp("2029-07-26"))[:203]
    message = "The row at 2029-07-26 comes 3,651 days after the one before it, at 2019-07-28"
    assert message in run(SAVE, typed)
    assert run(SAVE.removesuffix("--save s.npz"), typed) == run(SAVE, TABLE[:200]) == ""
    assert message in (err := run("update s.npz in.csv", typed[200:]))
    assert "give --allow-gap if" in err
    assert run("update s.npz in.csv", TABLE[200:203]) == ""
    assert run("update s.npz in.csv --allow-gap", typed[200:201]) == ""
    assert run(f"{SAVE} --allow-gap", typed) == ""


@pytest.mark.usefixtures("small_log")
@pytest.mark.parametrize("row", [200, 203, 383])
def test_the_command_names_the_row_that_was_changed_and_not_its_lags(row, run):
    first = changed(row + 2, "price", np.nan, changed(row + 1, "y", np.nan))
    assert run(f"{SAVE} --reach 0", first[:390]) == run("update s.npz in.csv", first[199:391]) == ""
    for at, column in (row, "y"), (row, "x"), (row, "price"), (row + 1, "y"), (row + 2, "price"):
        for rows in slice(None), slice(200, None), slice(at, at + 1):
            err = run("update s.npz in.csv", changed(at, column, 7, first)[rows])
            assert f"The row at {TABLE.day[at]:%Y-%m-%d} " in err
    assert run("update s.npz in.csv", first[200:]) == ""


@pytest.mark.usefixtures("small_log")
@pytest.mark.parametrize("column", ["y", "x", "price"])
def test_a_window_goes_on_after_a_code_in_it_is_declared(column, run):
    table = TABLE.assign(**{column: TABLE[column].mask(TABLE.index.isin([300, 380, 389]), -999)})
    assert run(SAVE, table[:390]) == ""
    assert run("update s.npz in.csv --missing -999", table[250:395]) == ""
    assert run("update s.npz in.csv", table[251:396]) == ""


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pd.concat([TABLE[200:201], TABLE[200:201].assign(y=0)]), "given twice.* keep one"),
        (TABLE[199:200].assign(x=0), "other features.* jwerm backtest --save again"),
        (changed(195, "y", np.nan)[192:201], "2019-07-21 had a target, and is now blank.* --save"),
        (TABLE[192:201].drop(195), "2019-07-21 had a target, and is now absent"),
        (TABLE[:1].assign(day="2018-12-01"), "out of order"),
        (TABLE[190:191], "needs a delay of 10.* with that --delay"),
        (changed(201, "x", 1e60)[200:203][::-1], r"'x' holds 1e\+60 in data row 2"),
        (TABLE[200:240].assign(x=1e-60), "'x' never exceeds"),
        (TABLE[200:201].assign(day=5), "day"),
    ],
)
def test_an_update_is_refused_in_the_commands_own_words(rows, message, run):
    assert run(f"{SAVE} --reach 0", changed(190, "y", np.nan)[:200]) == ""
    assert re.search(message, run("update s.npz in.csv", rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--delay 0", "--delay is 0"),
        ("--refit-every 0", "--refit-every is 0"),
        ("--reach soon", "--reach is 'soon'"),
        ("--level 0", "--level is 0"),
        ("--select best", '--select is .*"leader" or "gradient".$'),
        ("--select gradient --loss huber", "for the linear model"),
        ("--select gradient --series shop --pooled --memory series", "out --memory series"),
        ("--current-window 0", "is 0; give a whole number"),
        ("--model trees --features none", "name some with --features"),
        ("--weight zero", "--weight column is zero in every row"),
        ("--weight heavy", r"--weight column is 1e\+40 in data row 400"),
        ("--lags 500", "'y lag 500' could be made"),
        ("--time number --current-window 3d", "name a column of dates with --time"),
    ],
)
def test_a_first_run_is_refused_in_the_commands_own_words(options, message, run):
    table = TABLE.assign(shop=["a", "b"] * 200, zero=0, heavy=1e40, number=range(400))[::-1]
    assert re.search(message, run(f"backtest in.csv --target y --save s.npz {options}", table))


def test_what_the_command_cannot_do_is_left_to_python(run):
    line = "backtest in.csv --target y --save s.npz --series shop --pooled"
    assert "name its column with --time" in run(line, TABLE[["y"]].assign(shop=["a", "b"] * 200))
    forecaster = jwerm.Forecaster(MEAN, score_by=lambda p, y: (p - y) ** 2, time="day")
    forecaster.fit(TABLE[["day"]][:2], TABLE.y[:2]).save("s.npz")
    assert "update the state from Python" in run("update s.npz in.csv", TABLE)
