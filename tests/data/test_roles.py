"""Which column of a frame is the time, and what is said when an argument names the wrong one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jwerm
from jwerm.data.design import holes
from jwerm.data.design.choosing import Request
from jwerm.data.design.reading import Given, read_first
from jwerm.data.labels import read_labels
from jwerm.data.missing import NOTHING_DECLARED

DAYS = pd.date_range("2023-01-01", periods=200)
NOISE = np.random.default_rng(0).normal(size=200)
TABLE = pd.DataFrame({"t": DAYS, "p": NOISE, "k": np.resize([*"abc"], 200), "y": np.arange(200.0)})
NEWEST_FIRST = TABLE[::-1].reset_index(drop=True)
COMPACT = NEWEST_FIRST.t.dt.strftime("%Y%m%d").astype(int)
UNIX = (NEWEST_FIRST.t - pd.Timestamp(0)) // pd.Timedelta("1s")
UNDATED = NEWEST_FIRST.drop(columns="t")


def built(X, features=None, categories=None, lags=1, **roles):
    request = Request.checked(features, categories, lags, None, 1, pooled=False)
    return read_first(Given(X, "y", **roles), request, NOTHING_DECLARED, False)


READ = {
    "ISO categories": NEWEST_FIRST.astype({"t": str}).astype({"t": "category"}),
    "timestamp categories": NEWEST_FIRST.astype({"t": "category"}),
    "compact dates": UNDATED.assign(date=COMPACT),
    "Unix times": UNDATED.assign(timestamp=UNIX),
    "intervals": UNDATED.set_index(pd.interval_range(DAYS[0], periods=200)[::-1]),
    "a number as its name": NEWEST_FIRST.rename(columns={"t": 0}),
    "records": NEWEST_FIRST.to_records(index=False),
    "periods in Arrow": pa.Table.from_pandas(NEWEST_FIRST.set_index("t").to_period("D")),
}
REFUSED = {
    "month names": NEWEST_FIRST.assign(t=NEWEST_FIRST.t.dt.strftime("%d %b %Y")),
    "month first": NEWEST_FIRST.assign(t=NEWEST_FIRST.t.dt.strftime("%B %d, %Y")),
    "compact dates": UNDATED.assign(t=COMPACT),
    "compact index": UNDATED.set_index(COMPACT),
    "Unix times": UNDATED.assign(t=UNIX),
}


@pytest.mark.parametrize("form", READ)
def test_dates_that_can_be_read_are_the_time(form):
    data = built(READ[form]).data
    assert data.schema.names[-1] == "y lag 1"
    np.testing.assert_array_equal(data.features.values[-1], NEWEST_FIRST.y.shift(-1))


@pytest.mark.parametrize("features", [None, "p"])
@pytest.mark.parametrize("form", REFUSED)
def test_other_dates_are_never_run_backwards(form, features):
    with pytest.raises(jwerm.InputError, match=r"time holds|run backwards|oldest row first"):
        built(REFUSED[form], features)


@pytest.mark.parametrize(
    ("times", "rhythm"),
    [
        (DAYS.strftime("%Y%m%d").astype(int), "every day"),
        (pd.date_range("2001", periods=200, freq="MS").strftime("%Y%m").astype(int), "every month"),
        (UNIX[::-1].to_numpy(), "every day"),
        (19723 + np.arange(200), "in steps of 1"),
    ],
)
def test_numbers_that_spell_dates_are_dates(times, rhythm):
    table = TABLE.assign(t=times).drop(index=195)
    assert str(built(table, time="t").design.calendar) == rhythm
    forecaster = jwerm.Forecaster(time="t", lags=1).fit(table[:190], "y")
    assert "has no row" in forecaster.partial_fit(table[190:], "y").cautions_[-1]


def test_blanks_around_a_label_do_not_make_a_series():
    assert read_labels(["a ", " b", "a"], ("a", "b"))[0].tolist() == [0, 1, 0]
    assert read_labels(["a "], ("a ",))[1] == ("a ",)


def test_features_may_be_listed_as_on_the_command_line():
    assert built(TABLE, "p,k", lags=None).data.schema.names == ("p", "k=b", "k=c")
    assert built(TABLE, "none").data.schema.names == ("y lag 1",)
    assert built(TABLE.assign(none=NOISE), "none", lags=None).data.schema.names == ("none",)


def test_a_hole_in_elapsed_times_is_named_in_hours():
    data, design, *_ = built(TABLE.assign(t=DAYS - DAYS[0]).drop(index=40), time="t")
    assert "40 days, 0:00:00 has no row" in holes.of_table(data, design.calendar)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": ["t", "p"]}, "time lists the columns 't', 'p'"),
        ({"series": ["k", "k"]}, "names a column twice"),
        ({"y": ["y", "p"]}, "y lists the columns"),
        ({"features": "y"}, "which is the target"),
        ({"series": "y"}, "series names 'y', which is the target"),
        ({"time": "y"}, "time names 'y', which is the target"),
        ({"lags": "k:1"}, "no feature of numbers"),
        ({"lags": 500}, "Choose a shorter lag"),
        ({"categories": "p"}, "like a measurement"),
    ],
)
def test_a_refusal_names_its_cause(options, message):
    with pytest.raises(jwerm.InputError, match=message):
        jwerm.backtest(TABLE, **{"y": "y"} | options)
