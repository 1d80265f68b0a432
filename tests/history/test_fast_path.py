"""A single row gets from the fast path just what it would get from the pipeline."""

from copy import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jwerm
from jwerm import InputError
from jwerm.backends import library

pytestmark = pytest.mark.skipif(not library.levels(), reason="installed without kernels")

PAST, ROWS = 420, 432
VALUES = np.random.default_rng(0).normal(size=(ROWS, 3))
TABLE = pd.DataFrame({"a": VALUES[:, 0], "b": (VALUES[:, 1] > 0) * 2, "y": VALUES.sum(axis=1)})
DAYS = pd.date_range("2020-01-01", periods=ROWS)
DATED = TABLE.assign(t=DAYS)


class Twins:
    """Two forecasters, of which the second never takes the fast path."""

    def __init__(self, table, **settings):
        self.fast = jwerm.Forecaster(**settings).fit(table, "y")
        self.slow = copy(self.fast)
        self.slow._fast_path.forecast = self.slow._fast_path.add = lambda *_: None
        self.taken = 0

    def step(self, X, y="y", **time):
        """Give both a row, and give the cautions or the refusal, which must be the same."""
        said = []
        for live in self.fast, self.slow:
            pending = len(live._fast_path._pending)
            try:
                ahead = live.predict(X, **time).tolist()
                live.partial_fit(X, y, **time)
                said.append((ahead, live.forecast_.tolist(), live.cautions_))
            except InputError as error:
                said.append((str(error),))
            self.taken += len(live._fast_path._pending) > pending
        assert said[0] == said[1]
        return said[0][-1]


def test_every_form_of_a_row_is_taken():
    twins = Twins(DATED[:PAST], time="t")
    row = (DATED[t : t + 1] for t in range(PAST, ROWS)).__next__
    twins.step(row())
    twins.step(row()[["y", "t", "b", "a"]].assign(note="unused"))
    twins.step((own := row()).drop(columns="y"), own.y)
    twins.step(row().set_index("t"))
    twins.step(row().to_dict("records")[0])
    twins.step(pl.from_pandas(row()))
    twins.step(pl.from_pandas(row()).cast({"t": pl.Datetime("ns")}))
    twins.step(pl.from_pandas(row()).cast({"t": pl.Date}))
    twins.step([0.5, 2], 1, time=row().t.to_numpy())
    twins.step([0.5, 2], 1.0, time=str(row().t.item()))
    twins.step(row().rename(columns={"t": "when"}), time="when")
    assert twins.taken == 11


def test_every_refusal_is_kept():
    twins, row = Twins(DATED[:PAST], time="t", reach=0), DATED[PAST : PAST + 1]
    late = pl.from_pandas(row).with_columns(
        pl.col("t").cast(pl.Datetime("ns")) + pl.duration(nanoseconds=1)
    )
    for X, y, cause in [
        (row.astype({"b": "category"}), "y", "holds the text"),
        (row.assign(a="1.5"), "y", "holds the text"),
        (pd.concat([row, row.a], axis=1), "y", "two columns of one name"),
        (row.drop(columns="a"), "y", "no column 'a'"),
        (row.drop(columns="t"), "y", "give time"),
        (row, "a", "no column 'a'"),
        (row, row.y.reset_index(drop=True), "different indexes"),
        (row.assign(t=pd.NaT), "y", "missing"),
        ({"a": 1.0, "b": 0, "t": None}, 1.0, "time"),
        (row.assign(t=row.t.dt.tz_localize("UTC")), "y", "with a time zone"),
        (row.assign(t=row.t + pd.Timedelta(days=400)), "y", "allow_gap"),
        (row.assign(t=DAYS[PAST - 1]), "y", "2021-02-23"),
        *([(late, "y", "cannot hold")] if DAYS.unit != "ns" else []),
    ]:
        assert cause in twins.step(X, y)
    assert twins.taken == 0


def test_a_plain_row_has_the_order_of_the_columns():
    twins = Twins(TABLE[:PAST], features=["b", "a"])
    twins.step(np.array([0.5, 2]), 1.0)
    twins.step({"a": 0.5, "b": 2}, 1.0)


@pytest.mark.parametrize(
    "times",
    [
        np.arange(ROWS) - 500,
        pd.bdate_range("2020-01-01", periods=ROWS),
        pd.date_range(end="2021-04-01", periods=ROWS, freq="D", tz="Europe/London"),
        DAYS + pd.to_timedelta(np.random.default_rng(0).integers(-1, 2, ROWS), "h"),
    ],
    ids=["numbers", "business days", "summer time", "jittered"],
)
def test_a_hole_is_named(times):
    table = TABLE.assign(t=times)
    twins = Twins(table[:PAST], time="t")
    said = [twins.step(table[t : t + 1]) for t in np.r_[PAST : PAST + 3, PAST + 4 : ROWS - 1]]
    assert [bool(cautions) for cautions in said] == [t == 3 for t in range(10)]
    assert "has no row" in said[3][0]
    assert twins.taken == 10


def test_a_new_offset_is_learnt():
    twins = Twins(TABLE[:PAST].assign(t=DAYS[:PAST].strftime("%Y-%m-%dT09:00+01:00")), time="t")
    for day, offset in zip(DAYS[PAST:], [1, 1, 2, 2], strict=False):
        twins.step([0.5, 2], 1.0, time=f"{day:%Y-%m-%d}T09:00+0{offset}:00")
    assert twins.taken == 3
    assert twins.fast.schema_ == twins.slow.schema_


def test_a_calendar_is_settled_by_single_rows():
    table = TABLE.assign(t=pd.date_range("2020-01-01", periods=ROWS, freq="95min"))
    twins = Twins(table[:PAST], time="t")
    assert not twins.fast.history_.design.is_settled
    for t in range(PAST, ROWS):
        twins.step(table[t : t + 1])
    assert twins.taken > 10
    assert twins.fast.history_.design.is_settled


@pytest.mark.parametrize(("delay", "is_dated"), [(1, True), (3, False)])
def test_intervals_are_the_backtests_to_the_bit(delay, is_dated):
    """The errors grow with the forecasts, which have a floor, and some rows lie further ahead."""
    rng, rows, levels = np.random.default_rng(1), 640, [50, 90, 99.9]
    x = rng.uniform(size=(rows, 1))
    y = np.maximum(x[:, 0] * (4 + rng.normal(size=rows)) - 0.5, 0)
    y[500] = np.nan
    time = np.delete(pd.bdate_range("2020", periods=rows + 1), 600) if is_dated else None
    whole = jwerm.backtest(x, y, time=time, delay=delay, level=levels)
    wanted = np.array([whole.interval(level) for level in levels])
    live = jwerm.Forecaster(delay=delay, level=levels)
    live.fit(x[:PAST], y[:PAST], time=time[:PAST] if is_dated else None)
    taken = 0
    for t in range(PAST, rows):
        now = time[t] if is_dated else None
        assert np.array_equal(live.predict_interval(x[t], 90, time=now), wanted[1, :, t : t + 1])
        live.partial_fit(x[t], y[t], time=now)
        assert np.array_equal([live.interval(level) for level in levels], wanted[..., t : t + 1])
        taken += bool(live._fast_path._pending)
    assert taken > 200
