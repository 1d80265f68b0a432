"""Times and numbers as exports write them: ranges, Unix times, hours ending and suffixes."""

import numpy as np
import pandas as pd
import pytest
from layouts import saved_and_loaded
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.io import read_table

PARIS, NEW_YORK = "Europe/Paris", "America/New_York"
HOUR = pd.Timedelta(hours=1)


@pytest.fixture
def read(tmp_path):
    def read(header, cells, like=None, **options):
        rows = (f"{cell}{row}" if cell.endswith(";") else f"{cell};{row}" for row, cell in cells)
        (path := tmp_path / "data.csv").write_text("\n".join([f"{header};y", *rows, ""]))
        if like is not None:
            return read_table(path, like=saved_and_loaded(like.layout), **options)
        return read_table(path, target="y", **options)

    return lambda header, cells, **options: read(header, enumerate(map(str, cells)), **options)


def around(day, zone, step="h"):
    """Three whole local days, with the change of the clocks in the second."""
    first, last = (pd.Timestamp(day) + pd.Timedelta(days=n) for n in (-1, 2))
    return pd.date_range(first, last, freq=step, tz=zone, inclusive="left")


def assert_times(table, expected):
    expected = expected.tz_convert(None) if expected.tz else expected
    assert_array_equal(table.time, expected.to_numpy())
    assert_array_equal(table.target, np.arange(len(expected)))


def labelled(time):
    changes = time.hour in (1, 2, 3) and time.day in (27, 31)
    return f"{time:%d/%m/%Y %H:%M:%S}" + f" ({time:%Z})" * changes


RANGES = {
    "dotted": lambda a, b: f"{a:%d.%m.%Y %H:%M} - {b:%d.%m.%Y %H:%M}",
    "zone at the end": lambda a, b: f"{a:%d.%m.%Y %H:%M} - {b:%d.%m.%Y %H:%M} (CET/CEST)",
    "zone where it changes": lambda a, b: f"{labelled(a)} - {labelled(b)}",
    "clock alone": lambda a, b: f"{a:%Y-%m-%d %H:%M} - {b:%H:%M}",
    "tight": lambda a, b: f"{a:%Y-%m-%d %H:%M}-{b:%H:%M}",
    "dash": lambda a, b: f"{a:%Y-%m-%d %H:%M}\N{EN DASH}{b:%Y-%m-%d %H:%M}",
    "ISO": lambda a, b: f"{a.isoformat()}/{b.isoformat()}",
    "no range": lambda a, b: f"{a:%Y-%m-%d %H:%M %Z}",
}


@pytest.mark.parametrize("step", ["h", "15min"])
@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("spelling", RANGES)
def test_a_range_is_dated_by_its_start(read, spelling, day, step):
    times = around(day, PARIS, step)
    cells = [RANGES[spelling](time, time + times.freq) for time in times]
    assert_times(read("MTU", cells, timezone=PARIS), times)
    first = read("MTU (CET/CEST)", cells[:-1])
    assert_times(first, times[:-1])
    assert_times(read("MTU (CET/CEST)", cells[-1:], like=first), times[-1:])


@pytest.mark.parametrize(
    ("header", "cells", "first"),
    [
        ("Week", ["2024-01-07 - 2024-01-13", "2024-01-14 - 2024-01-20"], "2024-01-07"),
        ("Week", ["Jan 7, 2024 to Jan 13, 2024", "Jan 14, 2024 to Jan 20, 2024"], "2024-01-07"),
        ("MTU (UTC)", ["13.01.2024 05:00 - 13.01.2024 06:00"], "2024-01-13T05"),
        ("when", ["2024-01-13 05:00-01:00", "2024-01-13 06:00-01:00"], "2024-01-13T06"),
        ("Date;Time", [f"2024-01-13;0{h}:00-0{h + 1}:00" for h in range(5)], "2024-01-13"),
        ("Date;Hour", ["2024-01-13;05 - 06", "2024-01-13;06 - 07"], "2024-01-13T05"),
        ("when", ["1/13/2024 11 a.m. UTC", "1/13/2024 12 p.m. UTC"], "2024-01-13T11"),
        ("when", ["1/13/2024 12 AM", "1/13/2024 1 AM"], "2024-01-13"),
        ("when", ["01/13/2024 23", "01/13/2024 24"], "2024-01-13T23"),
        ("when", ["2024-01-12 HE24", "2024-01-13 HE01"], "2024-01-13"),
        ("Date;Hour_Ending_CST", ["2024-01-13;5", "2024-01-13;6"], "2024-01-13T05"),
        ("<DATE>;<TIME>", ["20240113;050000", "20240113;060000"], "2024-01-13T05"),
        ("day;Delivery Hour", ["2024-01-13;5", "2024-01-13;6"], "2024-01-13T05"),
        ("year;period", ["2024;M03", "2024;M02"], "2024-02-01"),
        ("year;period", ["2024;Q03", "2024;Q02"], "2024-04-01"),
        ("DATE;TIME PERIOD", ["2024-01-31;2024Jan", "2024-02-29;2024Feb"], "2024-01-31"),
        ("updated;when", ["2024-06-21;2024-01", "2024-06-21;2024-02"], "2024-01-01"),
        ("on;clock", ["2024-01-13;05:00", "2024-01-13;06:00"], "2024-01-13T05"),
        ("date", [2024011305, 2024011306], "2024-01-13T05"),
        ("timestamp", [20240113050000, 20240113050001], "2024-01-13T05"),
    ],
)
def test_other_spellings(read, header, cells, first):
    table = read(header, cells)
    assert table.time[0] == np.datetime64(first)
    assert (np.diff(table.time) > np.timedelta64(0)).all()


@pytest.mark.parametrize("day", ["%d.%m.%Y", "%m/%d/%Y"])
def test_a_range_that_passes_midnight_shows_the_day(read, day):
    times = pd.date_range("2024-01-01", periods=50, freq="h")
    table = read("MTU", [f"{time:{day} %H:%M} - {time + HOUR:{day} %H:%M}" for time in times])
    assert_times(table, times)
    assert (table.doubt, table.date_format) == (None, day)


def test_an_empty_row_for_the_skipped_hour_is_left_out(tmp_path):
    rows = [f"31.03.2024 0{h}:00 - 31.03.2024 0{h + 1}:00,{'' if h == 2 else h}" for h in range(5)]
    (path := tmp_path / "a.csv").write_text("\n".join(["MTU (CET/CEST),y", *rows]))
    table = read_table(path, target="y")
    assert table.target.tolist() == [0, 1, 3, 4]
    assert "from line 4" in " ".join(table.notes)


@pytest.mark.parametrize("name", ["timestamp", "time", "ts", "openTime", "created_at"])
@pytest.mark.parametrize("scale", [1, 1.0, 10**3, 10**6, 10**9])
def test_unix_times(read, name, scale):
    times = pd.date_range("2023-01-02", periods=30, freq="90s")
    cells = [int(time.timestamp()) * scale for time in times]
    assert_times(table := read(name, cells), times)
    assert table.zoned
    assert "Unix time" in " ".join(table.notes)
    assert_times(read(name, cells[-1:], like=table), times[-1:])
    assert read(name, cells, date_format="number").time.tolist() == cells


@pytest.mark.parametrize(
    ("name", "first"),
    [("order_id", 1_700_000_000), ("seq", 1_700_000_000), ("time_ns", 10**9), ("timestamp", 5)],
)
def test_counters_are_not_unix_times(read, name, first):
    assert read(name, range(first, first + 20), time=name).layout.time_kind == "numbers"
    told = read(name, [first], time=name, date_format="unix")
    assert told.time[0] == np.datetime64(first, "s")


def test_long_durations_are_not_unix_times(read):
    durations = np.random.default_rng(0).integers(10**9, 2 * 10**9, 50)
    assert list(read("cpu_time", durations).features) == ["cpu_time"]


@pytest.mark.parametrize(
    "spelling",
    ["%Y%b", "%Y %b", "%b%Y", "%b '%y", "%Y-M%m", "%Y%m", "%Y.%m", "%m/%d/%Y", "%d/%m/%Y"],
)
def test_months_under_any_name_are_the_time(read, spelling):
    months = pd.date_range("2020", periods=14, freq="MS")
    table = read("Monat", months.strftime(spelling).str.upper()[::-1])
    assert_array_equal(table.time, months.to_numpy())
    assert (table.target[0], table.doubt) == (13, None)


@pytest.mark.parametrize("header", ["Jahr;x", "TIME_PERIOD;x"])
def test_a_run_of_years_is_the_time_in_any_order(read, header):
    table = read(header, [f"{year};7" for year in (2003, 2001, 2004, 2000, 2002)])
    assert table.target.tolist() == [3, 1, 4, 0, 2]


def test_the_date_of_an_export_is_not_its_time(read):
    table = read("LAST UPDATE;TIME_PERIOD", [f"21/06/24 23:00:00;{year}" for year in (2001, 2000)])
    assert (table.time.tolist(), table.left_out) == ([2000, 2001], {"LAST UPDATE": "holds dates"})


@pytest.mark.parametrize("cells", [[2003, 2001, 2004, 2000, 2002, 2001], range(1700, 2100, 50)])
def test_numbers_of_a_year_s_size_stay_a_feature(read, cells):
    assert list(read("built", cells).features) == ["built"]


def hour_number(start):
    return (start - start.normalize()) // HOUR + 1


ENDINGS = {
    "one cell": ("hour ending", lambda t: t.tz_localize(None) + HOUR),
    "one cell, any name": ("Datetime", lambda t: t.tz_localize(None) + HOUR),
    "the clock at the end": ("hour ending", lambda t: (t + HOUR).tz_localize(None)),
    "24:00": ("Hour Ending", lambda t: f"{t:%m/%d/%Y} {t.hour + 1:02}:00" + " DST" * t.fold),
    "by the clock": ("Date;Hour", lambda t: f"{t:%F};{t.hour + 1}"),
    "marked": ("Date;HE", lambda t: f"{t:%F};{t.hour + 1:02}" + "X" * t.fold),
    "counted": ("Date;Hour", lambda t: f"{t:%F};{hour_number(t)}"),
}


@pytest.mark.parametrize(
    ("day", "zone"),
    [
        ("2024-03-10", NEW_YORK),
        ("2024-11-03", NEW_YORK),
        ("2024-03-31", PARIS),
        ("2024-10-27", PARIS),
    ],
)
@pytest.mark.parametrize("spelling", ENDINGS)
def test_hours_ending(read, spelling, day, zone):
    (header, write), starts = ENDINGS[spelling], around(day, zone)
    options = {"date_format": "%m/%d/%Y"} if spelling == "24:00" else {}
    assert_times(read(header, map(write, starts), timezone=zone, **options), starts + HOUR)


def test_counted_hours_are_remembered(read):
    header, write = ENDINGS["counted"]
    first = read(header, map(write, around("2024-03-31", PARIS)), timezone=PARIS)
    morning = around("2024-10-27", PARIS)[24:32]
    assert_times(read(header, map(write, morning), like=first), morning + HOUR)


@pytest.mark.parametrize("spell", ["{}.{:02}".format, "{}.{}".format, lambda y, m: y + m / 100])
def test_a_year_and_month_as_one_number(read, spell):
    months = pd.date_range("1871-01", periods=22, freq="MS")
    cells = [spell(month.year, month.month) for month in months]
    assert_times(table := read("Date", cells), months)
    assert_times(read("Date", cells, date_format="%Y.%m"), months)
    assert_times(read("Date", cells[-1:], like=table), months[-1:])


@pytest.mark.parametrize("cells", [[2020.1, 2020.2, 2020.3], [2020.0, 2020.25], [2020.01, 2021.04]])
def test_other_fractions_of_a_year_stay_numbers(read, cells):
    assert read("Date", cells).time.tolist() == cells


@pytest.mark.parametrize(
    ("header", "cells", "options", "message"),
    [
        ("when", ["2024-01-13 05:00 EST", "2024-01-13 06:00 PST"], {}, "several zones"),
        ("CDID", ["2023", "2023 Q1", "2023 JAN"], {}, "mixes years and quarters and months"),
        ("year;period", [f"2024;M{month:02}" for month in range(1, 14)], {}, "'M13'.*not a month"),
        ("timestamp", [1712310000, 1712310030], {}, "Unix time or a date's digits"),
        ("date", [1700000000, 1700000000000], {"date_format": "unix"}, "Line 2.*in milliseconds"),
        ("Date", [f"2020.{week}" for week in range(1, 20)], {}, "do not sort as a number"),
        ("Date;Hour", ["2024-01-13;24", "2024-01-13;25"], {"timezone": PARIS}, "no 25th hour"),
        (
            "Date;Hour",
            [f"2024-11-03;{hour}" for hour in (1, 2, 25, 3)],
            {"timezone": NEW_YORK},
            "last hour or the one that came twice",
        ),
        (
            "hour ending",
            [f"2024-03-10 0{hour}:00" for hour in range(1, 5)],
            {"timezone": NEW_YORK},
            "Line 3.*clocks skipped",
        ),
    ],
)
def test_an_unclear_time_is_refused(read, header, cells, options, message):
    with pytest.raises(InputError, match=message):
        read(header, cells, **options)


def column(tmp_path, cells, target="x"):
    rows = (f"{cell};{row}" for row, cell in enumerate(cells))
    (path := tmp_path / "a.csv").write_text("\n".join(["x;y", *rows]))
    return read_table(path, target=target)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.1K", "658.79M", "2B", "950", "-"], [1100, 658_790_000, 2e9, 950, np.nan]),
        (["1,5K", "-2,25M"], [1500, -2_250_000]),
        (["$1.5m", "($2.5bn)", "$1,200.5"], [1.5e6, -2.5e9, 1200.5]),
        (["1,5 M€", "2,5 k€"], [1.5e6, 2500]),
        (["1.2k", "3.4m"], [1200, 3.4e6]),
        (["1.25M", "3.5M"], [1.25e6, 3.5e6]),
    ],
)
def test_suffixes(tmp_path, cells, values):
    table = column(tmp_path, cells)
    assert_array_equal(table.target, values)
    assert "thousand, million" in " ".join(table.notes)


@pytest.mark.parametrize(
    "cells", [["5m", "7.5m"], ["300 K", "290 K"], ["5t", "6t"], ["4.8", "5M", "5.1"], ["5mm", "2m"]]
)
def test_a_unit_is_not_a_suffix(tmp_path, cells):
    with pytest.raises(InputError, match="may be a unit"):
        column(tmp_path, cells)


def test_the_marks_of_eurostat_and_entsoe_are_missing(tmp_path):
    assert_array_equal(column(tmp_path, ["1.5", ": ", "n/e"]).target, [1.5, np.nan, np.nan])


def test_a_bound_is_refused_with_both_remedies(tmp_path):
    with pytest.raises(InputError, match="write a number in its place, or give --missing '<1'"):
        column(tmp_path, ["5", "<1"])


def test_codes_with_a_letter_stay_categories(tmp_path):
    assert column(tmp_path, ["3M", "6M", "3M"], "y").categories["x"].levels == ("3M", "6M")


def test_of_opening_and_closing_times_the_first_is_taken(read):
    times = pd.date_range("2024-01-01", periods=5, freq="h")
    opens = times.as_unit("ms").asi8
    table = read("open_time;close_time", [f"{ms};{ms + 3_599_999}" for ms in opens])
    assert_times(table, times)
    assert (table.time_name, table.left_out) == ("open_time", {"close_time": "holds dates"})
    assert "same order by 'close_time'" in " ".join(table.notes)


@pytest.mark.parametrize("step", ["h", "15min"])
@pytest.mark.parametrize("day", ["2024-03-10", "2024-11-03"])
def test_utc_is_taken_before_local_time(read, day, step):
    times, spelling = around(day, NEW_YORK, step), "%m/%d/%Y %I:%M:%S %p"
    cells = [f"{time.tz_convert('UTC'):{spelling}};{time:{spelling}}" for time in times]
    assert_times(read("utc;ept", cells, date_format=spelling), times)
    with pytest.raises(InputError, match="could be the time: 'utc', 'ept'"):
        read("utc;ept", cells, date_format=spelling, timezone=NEW_YORK)


@pytest.mark.parametrize(
    ("first", "second"), [("1234", "2435"), ("1234", "5566"), ("1123", "4567"), ("1234", "234?")]
)
def test_two_columns_of_dates_that_differ_in_order_or_ties_are_refused(read, first, second):
    cells = [f"2024-01-0{a};2024-01-0{b}" for a, b in zip(first, second, strict=True)]
    with pytest.raises(InputError, match="could be the time: 'ordered', 'sent'"):
        read("ordered;sent", cells)
