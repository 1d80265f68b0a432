"""A target that a resent history leaves out, or blanks beyond the reach, is refused."""

import numpy as np
import pytest
from oracles import drifting

import jwerm
from jwerm import InputError

X, Y = drifting(0, 210, 1, gaps=False)
TIME = np.arange(210)


def rows(at, blank=(), y=Y):
    return {"X": X[at], "y": np.where(np.isin(TIME, blank), np.nan, y)[at], "time": TIME[at]}


def fitted(blank=(), y=Y, reach="auto"):
    return jwerm.Forecaster(reach=reach).fit(**rows(np.r_[:200], blank, y))


@pytest.fixture(params=[4096, 20])
def lines(request, monkeypatch):
    """With 20 entries, the rows before 180 have only short hashes."""
    monkeypatch.setattr("jwerm.history.row_log.ENTRIES_ALONE", request.param)
    return request.param


@pytest.mark.usefixtures("lines")
@pytest.mark.parametrize(
    ("at", "blank"),
    [
        (np.r_[:200], [50, 51]),
        (np.r_[170:200], [179]),
        (np.r_[190:200], [190]),
        (np.r_[:201], [197, 198, 199, 200]),
    ],
)
def test_a_blanked_target_is_named(at, blank):
    with pytest.raises(InputError, match=f"row at {blank[0]} had a target, and is now blank"):
        fitted(reach=0).partial_fit(**rows(at, blank))


@pytest.mark.parametrize(
    ("at", "absent", "following"),
    [
        (np.r_[:50, 53:200], 50, 53),
        (np.r_[:10, 190:200], 10, 190),
        (np.r_[195, 197:200], 196, 197),
        (np.r_[150:197, 200], 197, 200),
    ],
)
def test_a_deleted_row_is_named(at, absent, following, lines):
    message = f"{absent} had a target, and is now absent"
    if absent < 200 - lines:
        message = f"{following} followed a row with a target that is now absent"
    with pytest.raises(InputError, match=f"The row at {message}"):
        fitted().partial_fit(**rows(at))


@pytest.mark.usefixtures("lines")
@pytest.mark.parametrize(
    "at", [np.r_[120:205], np.r_[30:90], np.r_[5, 60, 61, 183, 200:205], np.r_[7, 193:205]]
)
def test_windows_and_scattered_rows_pass(at):
    forecaster = fitted().partial_fit(**rows(at)).partial_fit(**rows(np.r_[200:210]))
    np.testing.assert_array_equal(
        forecaster.forecast_, jwerm.backtest(X, Y, time=TIME).forecast[200:]
    )


@pytest.mark.usefixtures("lines")
def test_a_row_that_never_had_a_target_may_go():
    at = np.delete(TIME, [50, 190])
    assert fitted([50, 190]).partial_fit(**rows(at)).n_samples_seen_ == 210


@pytest.mark.usefixtures("lines")
@pytest.mark.parametrize(("row", "value"), [(100, -999), (100, 1e7), (190, 1e7), (199, -999)])
def test_a_target_that_was_set_aside_may_be_blanked_but_not_replaced(row, value):
    forecaster = fitted(y=np.where(row == TIME, value, Y), reach=0)
    with pytest.raises(InputError, match=f"The row at {row} ") as error:
        forecaster.partial_fit(**rows(TIME))
    assert "learnt" not in str(error.value)
    for end in 205, 210:
        assert forecaster.partial_fit(**rows(TIME[:end], [row])).n_samples_seen_ == end


def test_yesterdays_call_may_be_made_again():
    forecaster = fitted().partial_fit(**rows(np.r_[190:203], [200, 201, 202]))
    forecaster.partial_fit(**rows(np.r_[191:204], [201, 202, 203]))
    assert forecaster.partial_fit(**rows(np.r_[190:203], [200, 201, 202])).cautions_ == [
        "The row at 200 is blank, but keeps the target that it had."
    ]


@pytest.mark.parametrize("pooled", [False, True])
def test_each_series_of_a_panel_is_judged_by_itself(pooled):
    def panel(at):
        return {"X": X[at], "y": Y[at], "time": TIME[at] // 3, "series": TIME[at] % 3}

    forecaster = jwerm.Forecaster(pooled=pooled).fit(**panel(np.r_[:201]))
    assert forecaster.partial_fit(**panel(np.r_[1:204:3])).n_samples_seen_ == 202
    with pytest.raises(InputError, match="The row at 50 of series '2' had a target"):
        forecaster.partial_fit(**panel(np.delete(TIME, 152)))


def test_a_window_may_start_within_a_shared_time():
    forecaster = jwerm.Forecaster().fit(X[:200], Y[:200], time=TIME[:200] // 4)
    at = np.r_[101, 103:210]
    assert forecaster.partial_fit(X[at], Y[at], time=TIME[at] // 4).n_samples_seen_ == 210
    with pytest.raises(InputError, match="The row at 25 had a target, and is now absent"):
        forecaster.partial_fit(X[at := np.r_[90:102, 103:210]], Y[at], time=TIME[at] // 4)
