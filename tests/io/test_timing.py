"""Real times, panels, clock changes, and a later file read like the first."""

from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from layouts import saved_and_loaded
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.io import read_table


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
            layout = saved_and_loaded(table.layout)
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
        (["a\N{NO-BREAK SPACE}b"], ["a b"]),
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


def table_of(header, rows):
    """Make a file whose target counts its rows."""
    return f"{header};y\n" + "".join(f"{row};{at}\n" for at, row in enumerate(rows))


HOURS = pd.date_range("2023-12-30 22:00", periods=60, freq="h")
QUARTER_HOURS = pd.date_range("2024-02-28 22:00", periods=120, freq="15min")
MINUTES = pd.date_range("2024-01-13 23:00", periods=130, freq="min")
DAYS = pd.date_range("2023-12-20", periods=80)
MONTHS = pd.date_range("2022-11-01", periods=16, freq="MS")
QUARTERS = pd.date_range("2022-10-01", periods=7, freq="QS")
WEEKS = pd.date_range("2020-11-02", periods=70, freq="7D")


def hour_ending(t):
    return f"{t - pd.Timedelta('1h'):%Y-%m-%d};{t.hour or 24}"


SPLIT = {
    "clock": ("Date;Time", HOURS, "{:%d/%m/%Y;%H:%M}".format),
    "dotted clock": ("Date;Time", MINUTES, "{:%d.%m.%Y;%H.%M.%S}".format),
    "hours.minutes": ("Date;Time", QUARTER_HOURS, "{:%Y-%m-%d;%H.%M}".format),
    "twelve hours": ("Zeit;Tag", HOURS, "{:%I:%M %p;%Y-%m-%d 00:00:00}".format),
    "hhmm": ("date;time (UTC)", QUARTER_HOURS, "{:%Y%m%d;%H%M}".format),
    "bare hhmm": ("date;hour", HOURS, lambda t: f"{t:%Y-%m-%d};{t.hour * 100}"),
    "hhmmss": ("date;time", MINUTES, lambda t: f"{t:%Y-%m-%d};{int(f'{t:%H%M%S}')}"),
    "hour": ("Hour;Date", HOURS, lambda t: f"{t.hour};{t:%m/%d/%Y}"),
    "hour ending": ("Date;Hour Ending", HOURS, hour_ending),
    "24:00": ("Date;Time", HOURS, lambda t: hour_ending(t) + ":00"),
    "minute": ("min;date;hr", QUARTER_HOURS, "{:%M;%Y-%m-%d;%H}".format),
    "serial": ("date;hour", HOURS, lambda t: f"{(t - datetime(1899, 12, 30)).days};{t.hour}"),
    "month": ("month;year", MONTHS, "{:%m;%Y}".format),
    "month name": ("Year;Month", MONTHS, "{:%Y;%B}".format),
    "day": ("Date;Month;Year", DAYS, "{:%d;%b;%Y}".format),
    "day of year": ("year;day", DAYS, "{:%Y;%j}".format),
    "all": ("minute;day;year;hour;month", QUARTER_HOURS, "{:%M;%d;%Y;%H;%m}".format),
    "quarter": ("year;quarter", QUARTERS, lambda t: f"{t.year};Q{t.quarter}"),
    "week": ("WEEK;YEAR", WEEKS, "{:%V;%G}".format),
    "2024Q1": ("when", QUARTERS, lambda t: f"{t.year}Q{t.quarter}"),
    "Q1 2024": ("when", QUARTERS, lambda t: f"Q{t.quarter} {t.year}"),
    "2024-W05": ("when", WEEKS, "{:%G-W%V}".format),
    "2024-W05-3": ("when", DAYS, "{:%G-W%V-%u}".format),
    "one cell, 24:00": ("when", HOURS, lambda t: hour_ending(t).replace(";", " ") + ":00"),
    "one cell, dotted": ("when", MINUTES, "{:%d/%m/%Y %H.%M.%S}".format),
    "exponent": ("date", DAYS, lambda t: f"2.{f'{t:%Y%m%d}'[1:].rstrip('0')}e7"),
    "serials": ("Sale date", HOURS, lambda t: f"{t.to_julian_date() - 2415018.5:.6f}"),
    "typed and text": ("when", DAYS, lambda t: f"{t:%Y-%m-%d}" if t.day % 7 else f"{t:%d/%m/%Y}"),
}


@pytest.mark.parametrize(("header", "times", "spell"), SPLIT.values(), ids=SPLIT)
def test_split_and_spelt_times(read, later, header, times, spell):
    rows, expected = [spell(t) for t in times], times.to_numpy().astype("M8[us]")
    given = {"time": header.replace(";", ",")}
    for options in (given, {}):
        table = read(table_of(header, rows[::-1]), **options)
        assert_array_equal(table.time, expected, strict=True)
        assert_array_equal(table.local, expected, strict=True)
        assert table.target.tolist() == list(range(len(rows)))[::-1]
        assert (table.features, table.categories, table.doubt) == ({}, {}, None)
        assert table.time_name.split(" + ") == list(table.cells)
        assert sorted(table.cells) == sorted(header.split(";"))
    for row in (2, -1):
        table = later(table_of(header, rows), table_of(header, [rows[row]]), **given)
        assert_array_equal(table.time, expected[[row]])


@pytest.mark.parametrize("case", ["hour", "minute", "month", "day", "all", "quarter", "week"])
def test_parts_with_other_names_are_known_by_their_values(read, case):
    header, times, spell = SPLIT[case]
    names = "abcde"[: header.count(";") + 1]
    if case == "all":
        times = pd.date_range("2023-12-01", "2024-01-31", freq="315min")
    table = read(table_of(";".join(names), map(spell, times)), time=",".join(names))
    assert_array_equal(table.time, times.to_numpy())


def test_typed_parts(read):
    table = read({"day": [date(2024, 1, 31)] * 2, "time": [time(9, 30), time(8)], "y": [1, 0]})
    assert_array_equal(table.time, instants("2024-01-31T08:00", "2024-01-31T09:30"))
    table = read({"year": [2024.0, 2023.0], "month": [1.0, 12.0], "y": [1, 0]})
    assert_array_equal(table.time, instants("2023-12-01", "2024-01-01"))


@pytest.mark.parametrize(
    ("header", "rows", "name"),
    [
        ("at;hour;month", [f"{t};{t.hour};{t.month}" for t in HOURS], "at"),
        ("date;hour", [f"{t:%Y-%m-%d};{t.day % 24}" for t in DAYS], "date"),
        ("year;month;day", [f"{t:%Y;%m;%u}" for t in DAYS], "year + month"),
        ("year;month;week;day", [f"{t:%Y;%m;%V;%d}" for t in DAYS], "year + month + day"),
        ("year;quarter;month", [f"{t.year};{t.quarter};{t.month}" for t in MONTHS], "year + month"),
        ("year;month;period", [f"{t:%Y;%m};{n}" for n, t in enumerate(DAYS)], "period"),
    ],
)
def test_other_calendar_columns_stay_features(read, header, rows, name):
    table = read(table_of(header, rows))
    assert table.time_name == name
    assert list(table.features) == [n for n in header.split(";") if n not in name.split(" + ")]


def test_numbered_dates_are_no_feature_unasked(read):
    content = table_of("when;due date;sales to date", ["2024-01-31;45322;45322"])
    assert read(content).left_out == {"due date": "holds dates"}
    assert list(read(content, features=["due date"]).features) == ["due date"]


def test_a_date_given_alone_mentions_its_hour(read):
    header, times, spell = SPLIT["hour"]
    table = read(table_of(header, map(spell, times)), time="date")
    assert "--time Date,Hour would add it" in table.notes[0]


def epidemiological(sunday):
    """A week belongs to the year of its Wednesday."""
    wednesday = sunday + pd.Timedelta("3D")
    return f"{wednesday.year};{(wednesday.day_of_year - 1) // 7 + 1}"


def test_us_weeks_are_told_by_their_53rd(read, later):
    sundays = pd.date_range("2013-10-06", "2021-03-01", freq="7D")
    rows = list(map(epidemiological, sundays))
    assert "2014;53" in rows
    assert_array_equal(read(table_of("year;week", rows)).time, sundays.to_numpy())
    short = table_of("year;week", rows[:5])
    assert_array_equal(read(short, time="year,epiweek=week").time, sundays[:5].to_numpy())
    # A file with no 53rd is taken as ISO; the 53rd that comes later still gets its own date.
    turn = later(short, table_of("year;week", ["2014;52", "2014;53", "2015;1"]))
    assert_array_equal(turn.time, instants("2014-12-22", "2014-12-25", "2014-12-29"))


def test_weeks_of_any_count_keep_their_order(read):
    rows = [f"{year};{week}" for year in range(2000, 2029) for week in range(54)]
    table = read(table_of("year;week", rows))
    assert (np.diff(table.time) > np.timedelta64(0, "D")).all()
    assert table.target.tolist() == list(range(len(rows)))


HALF_CONVERTED = dated("2024-11-01", "2024-12-01", "13/01/2024", "14/01/2024")
FISCAL = [f"{t.year + (t.month > 9)};{t.month}" for t in MONTHS]
CALENDAR_YEAR = [f"{t:%Y;%V}" for t in pd.date_range("2019-01-07", periods=60, freq="7D")]
NIGHT_LAST = [f"{t - pd.Timedelta('1h'):%Y-%m-%d};{t:%H:%M}" for t in HOURS]
TWO = {"time": "a,b"}

UNCLEAR = [
    (table_of("a;b;c", ["2024;1;2"]), {"time": "a,b,c"}, "a month or a day.*year=a,month=b,day=c"),
    (table_of("a;b", ["2024;1", "2024;2"]), TWO, "a month or a quarter"),
    (table_of("a;b", ["2024-01-01;2024-01-02"]), TWO, "do not make a time"),
    (table_of("a;b", ["2024-01-01;47", "2024-01-01;48"]), TWO, "'a', 'b' do not make a time"),
    (table_of("year;day", ["2024;5"]), {"time": "year,day"}, "'year', 'day' do not make"),
    (table_of("a;b", ["2024-01-01 10:00;5"]), TWO, "has a time of day already"),
    (table_of("a;b", ["2024-01-01;5"]), {"time": "a,A"}, "names a column twice"),
    (table_of("date;hour", [f"2024-01-01;{h}" for h in range(26)]), {}, "Line 27.*give the zone"),
    (table_of("date;hour", [f"2024-01-01;{h}" for h in (1, 2, 3, "")]), {}, "Line 5 has no time"),
    (table_of("date;hour", ["01/02/2024;1", "02/01/2024;1", "02/01/2024;2"]), {}, "%d/%m/%Y"),
    (table_of("date;a;b", ["2024-01-01;1:00;2:00", "2024-01-01;3:00;4:00"]), {}, "part of the"),
    (table_of("year;month;day", ["2023;2;29"]), {}, "Line 2.*that 2023-02 does not have"),
    (table_of("year;month", ["2024;1"]), {"date_format": "%Y"}, "leave the option out"),
    (table_of("year;month", FISCAL), {}, "Line 4.*fiscal year"),
    (table_of("year;month", FISCAL[::-1]), {}, "Line 4.*fiscal"),
    (table_of("year;week", CALENDAR_YEAR), {}, "Line 53.*starts over"),
    (table_of("date;time", NIGHT_LAST), {}, "Line 4.*passes midnight"),
    (dated("2024Q1", "2024Q5"), {}, "Line 3.*not a date"),
    (HALF_CONVERTED, {}, "Line 2.*1 November 2024 or 11 January 2024.*'%Y-%d-%m'"),
    (HALF_CONVERTED, {"date_format": "%d/%m/%Y"}, "swaps day and month"),
    (table_of("date", ["19000"]), {}, "1952-01-07.*--date-format excel or --date-format number"),
    (table_of("date", ["5"]), {"date_format": "excel"}, "not a date as Excel"),
]


@pytest.mark.parametrize(("content", "options", "message"), UNCLEAR, ids=[r[2] for r in UNCLEAR])
def test_an_unclear_time_is_refused(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        (table_of("a;b;c", ["2024;1;2"]), {"time": "a,day=b,c"}, "2024-02-01"),
        (table_of("a;b", ["01/02/2024;5"]), TWO | {"date_format": "%d/%m/%Y"}, "2024-02-01T05"),
        (table_of("a;b", ["1022024;5"]), TWO | {"date_format": "%d%m%Y"}, "2024-02-10T05"),
        (table_of("date", ["2.018123e7"]), {"date_format": "%Y%m%d"}, "2018-12-30"),
        (HALF_CONVERTED, {"date_format": "%Y-%d-%m"}, "2024-01-11"),
        (HALF_CONVERTED, {"date_format": "%Y-%m-%d"}, "2024-01-13"),
        (table_of("date", ["19000"]), {"date_format": "excel"}, "1952-01-07"),
        (table_of("date", ["45000"]), {"date_format": "number"}, 45000),
    ],
)
def test_options_settle_an_unclear_time(read, content, options, first):
    expected = np.datetime64(first) if isinstance(first, str) else first
    assert read(content, **options).time[0] == expected


def test_a_file_after_a_swapped_one_must_prove_its_reading(later):
    swapped = {"date_format": "%Y-%d-%m"}
    with pytest.raises(InputError, match="2 January 2024 or 1 February 2024"):
        later(HALF_CONVERTED, dated("2024-01-02"), **swapped)
    assert later(HALF_CONVERTED, dated("2024-01-15"), **swapped).time == instants("2024-01-15")


def test_a_panel_that_starts_over_is_no_fiscal_year(read):
    rows = [f"{year};{month}" for year in (2023, 2024) for _ in "ab" for month in range(1, 13)]
    assert len(set(read(table_of("year;month", rows)).time)) == 24


@pytest.mark.parametrize(
    ("content", "options", "local"),
    [
        (dated("2024-07-01T08:00Z"), {}, "08:00"),
        (dated("2024-07-01T08:00Z"), PARIS, "10:00"),
        (dated("2024-07-01 10:00"), PARIS, "10:00"),
        (dated("2024-07-01T13:30+05:30"), {}, "13:30"),
        (dated("1 Jul 2024 03:00 -05"), {}, "03:00"),
        (dated("+0100 2024|183|09"), {"time": "when", "date_format": "%z %Y|%j|%H"}, "09:00"),
        (table_of("date;time", ["2024-07-01;04:00-0400"]), {}, "04:00"),
        (table_of("date;hour", ["2024-07-01;10"]), PARIS | {"time": "date,hour"}, "10:00"),
        ({"t": pa.array([1719820800], pa.timestamp("s", "Asia/Tokyo")), "y": [0]}, {}, "17:00"),
    ],
)
def test_the_local_time_is_what_the_clock_showed(read, content, options, local):
    table = read(content, **options)
    assert_array_equal(table.time, instants("2024-07-01T08:00"))
    assert_array_equal(table.local, instants(f"2024-07-01T{local}"))
