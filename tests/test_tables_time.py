"""Real times, panels, clock changes, and a later file read like the first."""

import json
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.tables import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path := tmp_path / "data.parquet")
        else:
            (path := tmp_path / "data.csv").write_text(content)
        return read_table(path, **{"target": "y", **options})

    return read


def dated(*times):
    return "when;y\n" + "".join(f"{time};{row}\n" for row, time in enumerate(times))


def instants(*texts):
    return np.array(texts, "M8[us]")


def night(*clocks):
    """Times on the night when Paris went back from 03:00 to 02:00."""
    return [f"2024-10-27 {clock}" for clock in clocks]


@pytest.fixture
def later(read):
    """Read files in turn, each like the one before, with the layout saved as JSON between."""

    def later(first, *others, again=None, **options):
        table = read(first, **options)
        for content in others:
            layout = json.loads(json.dumps(table.layout))
            table = read(content, target=None, like=layout, **again or {})
        return table

    return later


@pytest.mark.parametrize(
    ("cell", "options", "expected", "zoned"),
    [
        ("2024-01-31", {}, instants("2024-01-31"), False),
        ("31.01.2024 2:30 PM", {}, instants("2024-01-31T14:30"), False),
        ("Feb 1950", {}, instants("1950-02-01"), False),
        ("2024-01-31T10:00+01:00", {"timezone": "Asia/Tokyo"}, instants("2024-01-31T09:00"), True),
        ("31/01/2024 00:30 +0100", {}, instants("2024-01-30T23:30"), True),
        ("2024-07-01 12:00", {"timezone": "America/New_York"}, instants("2024-07-01T16:00"), True),
        ("2024-01-31 00:00:00.000000001", {}, np.array([1706659200000000001], "M8[ns]"), False),
        ("1/2/2024 9:00", {"date_format": "%d/%m/%Y"}, instants("2024-02-01T09:00"), False),
        ("24|032 +0100", {"date_format": "%y|%j %z"}, instants("2024-01-31T23:00"), True),
        ("20240229", {}, instants("2024-02-29"), False),
        ("192607", {}, instants("1926-07-01"), False),
        ("20230229", {}, np.array([20230229]), False),
        ("202413", {}, np.array([202413]), False),
        ("2024", {}, np.array([2024]), False),
        ("202401.5", {}, np.array([202401.5]), False),
        ("00:01:30", {}, np.array([90 * 10**9]), False),
        ("0h01", {"date_format": "%Hh%M"}, np.array([60 * 10**9]), False),
        (pa.array([date(1960, 1, 31)]), {}, instants("1960-01-31"), False),
        (pa.array([date(2024, 1, 31)], pa.date64()), {}, instants("2024-01-31"), False),
        (pa.array([0], pa.timestamp("ns", "Asia/Tokyo")), {}, instants("1970-01-01"), True),
        (pa.array([20240131], pa.int32()), {}, instants("2024-01-31"), False),
        (pa.array([time(0, 1)], pa.time32("s")), {}, np.array([60 * 10**9]), False),
    ],
)
def test_the_time_is_the_real_one(read, cell, options, expected, zoned):
    content = dated(cell) if isinstance(cell, str) else {"when": cell, "y": [0]}
    table = read(content, time="when", **options)
    assert_array_equal(table.time, expected, strict=True)
    assert (table.zoned, table.doubt) == (zoned, None)


def test_an_ambiguous_day_orders_the_rows_but_leaves_a_doubt(read):
    table = read(dated("01/01/2024", "01/02/2024", "01/03/2024"))
    assert table.date_format is None
    for part in ("Line 3", "1 February 2024 or 2 January 2024", "'%d/%m/%Y'", "'%m/%d/%Y'"):
        assert part in table.doubt
    settled = read(dated("01/02/2024", "01/13/2024"))
    assert (settled.doubt, settled.date_format) == (None, "%m/%d/%Y")


BY_STORE = (
    "store,day,flag,y\n1,2024-01-01,0,0\n1,2024-01-02,0,1\n2,2024-01-01,0,2\n2,2024-01-02,1,3\n"
)


def test_a_panel_is_sorted_stably_and_is_not_out_of_order(read):
    table = read(BY_STORE, series="Store", time="day")
    assert table.target.tolist() == [0, 2, 1, 3]
    assert_array_equal(table.series, np.array(["1", "2", "1", "2"]), strict=True)
    assert (table.series_name, list(table.features), table.notes) == ("store", ["flag"], ())


def test_shared_times_suggest_the_series(read):
    (note,) = read(BY_STORE, time="day").notes
    assert "enter together" in note
    assert "--series 'store'" in note
    (note,) = read("t,x,y\n1,1,0\n2,2,0\n2,3,0\n3,4,0\n4,5,0\n", time="t").notes
    assert "line 3 and line 4" in note
    assert "--series makes" in note


@pytest.mark.parametrize(
    ("weeks", "target", "note"),
    [
        ((2, 1, 2, 1), [1, 3, 0, 2], "in reverse"),
        ((1, 2, 2, 1), [0, 3, 1, 2], "out of order"),
        ((1, 1, 1, 2), [0, 1, 2, 3], "Rows of one series share a time, as row 1 and row 2"),
    ],
)
def test_notes_on_order_are_about_each_series(read, weeks, target, note):
    table = read({"s": list("aabb"), "t": weeks, "y": range(4)}, series="s", time="t")
    assert table.target.tolist() == target
    assert [note in n for n in table.notes] == [True]


def test_a_period_that_rises_within_each_series_is_the_time(read):
    panel = "s,week,y\na,1,0\na,2,1\nb,1,2\nb,2,3\n"
    assert read(panel, series="s").time.tolist() == [1, 1, 2, 2]
    table = read(panel.replace("week", "x"), series="s")
    assert (table.time, table.target.tolist()) == (None, [0, 1, 2, 3])
    assert "first row of each series" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        (
            "s,y\n 1 ,0\n007,0\nNA,0\n1.0,0\n1.10,0\nTrue,0\n",
            ["1", "007", "NA", "1", "1.10", "true"],
        ),
        ([1, 2], ["1", "2"]),
        ([1.0, 1e15], ["1", "1000000000000000"]),
        ([1.0, 1.5], ["1", "1.5"]),
        ([Decimal("1.00")], ["1"]),
        ([True], ["true"]),
        (pa.array([" 007", "NA"]).dictionary_encode(), ["007", "NA"]),
    ],
)
def test_labels_are_spelt_alike_in_every_format(read, content, labels):
    content = content if isinstance(content, str) else {"s": content, "y": [0] * len(labels)}
    assert read(content, series="s").series.tolist() == labels


CHANGE = night("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")
PARIS = {"timezone": "Europe/Paris"}

REFUSED = [
    ("s,y\na,1\n ,2\n", {"series": "s"}, "Line 3 has no label in column 's'"),
    ({"s": [1, np.nan], "y": [1, 2]}, {"series": "s"}, "Row 2 has no label"),
    ({"s": [[1]], "y": [1]}, {"series": "s"}, "not labels"),
    ("s,y\n" + "a" * 201 + ",1\n", {"series": "s"}, "label over the limit"),
    (BY_STORE, {"series": "y"}, "both the target and the series"),
    (BY_STORE, {"series": "day", "time": "day"}, "both the time and the series"),
    (BY_STORE, {"series": "store", "features": ["store"]}, "is the series"),
    (dated("1", "inf"), {"time": "when"}, "Line 3.*not a time"),
    (dated(*CHANGE), {}, "Line 5.*line 4.*--timezone Europe/Paris"),
    (dated(*CHANGE[::-1]), {}, "Line 5.*line 4.*--timezone Europe/Paris"),
    ({"s": ["a", "b"] * 6, "t": np.repeat(CHANGE, 2), "y": range(12)}, {"series": "s"}, "Row 7"),
    (dated(*CHANGE), {"timezone": "Paris"}, "not a known time zone"),
    (dated(*CHANGE), {"timezone": ""}, "not a known time zone"),
    (dated("2024-03-31 01:30", "2024-03-31 02:30"), PARIS, "Line 3.*clocks skipped"),
    (dated(*night("02:30")), PARIS, "Line 2.*came twice"),
    (dated(*night("01:00", "02:00", "02:00", "02:00")), PARIS, "Line 3.*came twice"),
    (dated(*night("02:00", "04:00", "01:00", "02:00")), PARIS, "Line 2.*came twice"),
    (dated("01/01/2024", "01/07/2024"), PARIS, "1 July 2024 or 7 January"),
    (dated("1", "2"), PARIS | {"time": "when"}, "--timezone does not apply"),
    ("x,y\n1,2\n", PARIS, "no column holds dates"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_refusals_name_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    "clocks",
    [
        ("13:30", "14:00", "14:30", "14:00", "14:30", "15:00"),
        ("01:00", "02:30", "02:00", "03:00", "09:00", "10:30", "10:00", "11:00"),
    ],
)
def test_other_disorder_is_sorted(read, clocks):
    assert "out of order" in read(dated(*night(*clocks))).notes[-1]


def test_a_repeated_hour_in_hourly_rows_mentions_the_zone(read):
    assert "--timezone" in read(dated(*night("01:00", "02:00", "02:00", "03:00"))).notes[-1]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("step", ["30min", "60min"])
@pytest.mark.parametrize("order", ["by time", "by series", "newest first"])
def test_local_times_give_back_the_instants_they_came_from(read, zone, step, order):
    utc = pd.date_range("2023-03-01", "2024-04-10", freq=step)
    local = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    frame = pd.DataFrame({"t": local.repeat(2), "s": ["a", "b"] * len(utc)})
    frame["y"] = np.arange(len(frame)) // 2
    frame = {
        "by time": frame,
        "by series": frame.sort_values("s", kind="stable"),
        "newest first": frame[::-1],
    }[order]
    table = read(dict(frame), series="s", timezone=zone)
    # Lord Howe goes back half an hour, so hourly rows meet it once and only their order is sure.
    if (zone, step) != ("Australia/Lord_Howe", "60min"):
        assert_array_equal(table.time, utc.repeat(2).to_numpy())
    assert_array_equal(table.target, np.arange(len(frame)) // 2)


@pytest.mark.parametrize(
    ("clocks", "utc", "which"),
    [(("01:30", "02:00"), "00:00", "first"), (("02:00", "03:00"), "01:00", "second")],
)
def test_one_pass_through_the_repeated_hour_follows_its_neighbour(read, clocks, utc, which):
    table = read(dated(*night(*clocks)), **PARIS)
    assert table.time[clocks.index("02:00")] == np.datetime64(f"2024-10-27T{utc}")
    assert f"taken as the {which}" in table.notes[-1]


FIRST = "shop;day;a;b;y\n1;30/01/2024;1,5;2;3\n1;31/01/2024;1,5;2;3\n"
NAN = np.nan

NEXT = {
    "one row": ("shop;day;a;b;y\n1;01/02/2024;1,234;2;3\n", [1.234, 2, 3]),
    "thousands": ("shop;day;a;b;y\n1;1/2/2024 0:00;1.234;2;3\n", [1234, 2, 3]),
    "blank target": ("shop;day;a;b;y\n1;01/02/2024;1;2;\n", [1, 2, NAN]),
    "no target": ("Title\nshop;day;a;b\n1;01/02/2024;1;2\n", [1, 2, NAN]),
    "blank features": ("shop;day;a;b;y\n1;01/02/2024;NA;;\n", [NAN, NAN, NAN]),
    "other columns": ("B;Y;at;A;note;DAY;Shop\n2;3;2020-01-01;1;5%;01/02/2024;1\n", [1, 2, 3]),
    "decimal point": ("shop;day;a;b;y\n1;1 Feb 2024;1.5;2;3\n", [1.5, 2, 3]),
    "plain CSV": ("shop,day,a,b,y\n1,2024-02-01,1.234,2,3\n", [1.234, 2, 3]),
    "compact date": ("shop,day,a,b,y\n1,20240201,1,2,3\n", [1, 2, 3]),
    "Parquet": ({"shop": [1], "day": [datetime(2024, 2, 1)], "a": [1], "b": [None]}, [1, NAN, NAN]),
}


@pytest.mark.parametrize(("content", "values"), NEXT.values(), ids=NEXT)
def test_a_later_file_is_read_like_the_first(later, content, values):
    table = later(FIRST, content, series="shop")
    assert (table.series_name, table.time_name, table.target_name) == ("shop", "day", "y")
    assert (table.series.tolist(), list(table.features)) == (["1"], ["a", "b"])
    assert_array_equal(table.time, instants("2024-02-01"), strict=True)
    assert_array_equal(np.concatenate([*table.features.values(), table.target]), values)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (("01/31/2024", "01/02/2024"), {}, instants("2024-01-02")),
        (("31/01/2024", "2024-02-01", "02/03/2024"), {}, instants("2024-03-02")),
        (("31/01/2024", "02/13/2024"), {}, instants("2024-02-13")),
        (("1/2/24 9:00", "1/3/24"), {"date_format": "%d/%m/%y %H:%M"}, instants("2024-03-01")),
        (("31012012", "01022012"), {"date_format": "%d%m%Y"}, instants("2012-02-01")),
        (("31012012", "20120211"), {"date_format": "%d%m%Y"}, instants("2012-02-11")),
        (("20240131", "202412"), {}, instants("2024-12-01")),
        (("202400", "202401"), {}, np.array([202401])),
        (("2024-01-01 10:00", "2024-07-01 10:00"), PARIS, instants("2024-07-01T08:00")),
        (("2024-01-01 10:00", "2024-07-01 10:00Z"), PARIS, instants("2024-07-01T10:00")),
    ],
)
def test_later_times_are_read_as_the_first_were(later, cells, options, expected):
    table = later(*map(dated, cells), time="when", **options)
    assert_array_equal(table.time, expected, strict=True)


NOT_LIKE = [
    ([FIRST, "shop;day;a;y\n1;01/02/2024;1;3\n"], "lacks 'b'"),
    ([FIRST, "shop;day;a;b\n1;01/02/2024;1;oops\n"], "Line 2, column 'b' holds 'oops'"),
    ([FIRST, "shop\tday\ta\tb\n1\t01/02/2024\t1.234\t2\n"], "--decimal"),
    ([FIRST, "shop;day;a;b\n1;01-02-2024;1;2\n"], "--date-format"),
    ([FIRST, "shop;day;a;b\n1;45323;1;2\n"], "numbers where the first file's were dates"),
    (["x;y\n1;1,5\n", "x;y\n1;1.5\n", "x;y\n1;1.500\n"], "--decimal"),
    ([dated("2024-01-31"), dated("01/02/2024")], "--date-format"),
    ([dated("01/01/2024"), dated("01/02/2024")], "--date-format"),
    ([dated("31/01/2024"), dated("02/13/2024"), dated("03/04/2024")], "--date-format"),
    ([dated("2024-01-01 10:00Z"), dated("2024-01-02 10:00")], "has no time zone"),
    ([dated("2024-01-01 10:00"), dated("2024-01-02 10:00Z")], "first file's times had none"),
    (["a,A,y\n1,2,3\n", "a,y\n1,3\n"], "apart"),
]


@pytest.mark.parametrize(("files", "message"), NOT_LIKE, ids=[n[1] for n in NOT_LIKE])
def test_a_later_file_is_never_misread(later, files, message):
    with pytest.raises(InputError, match=message):
        later(*files)


def test_options_override_what_was_saved(later):
    again = {"date_format": "%m/%d/%Y", "decimal": "."}
    table = later(FIRST, "shop;day;a;b\n1;03/04/2024;1.234;2\n", again=again)
    assert_array_equal(table.time, instants("2024-03-04"))
    assert table.features["a"].tolist() == [1.234]
    assert "No column is named 'y'" in table.notes[0]


def test_later_files_of_few_cells(later):
    assert len(later(dated("2024-01-01"), "when\n2024-01-02\n\n2024-01-03\n").time) == 2
    total = later(FIRST, "shop;day;a;b\n1;01/02/2024;1;2\nTotal;01/02/2024;1;2\n", series="shop")
    assert total.series.tolist() == ["1", "Total"]
