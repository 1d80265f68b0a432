"""Wide tables and keys of several columns give what the long table with one label gives."""

import numpy as np
import pandas as pd
import pytest
from layouts import saved_and_loaded
from numpy.testing import assert_array_equal

from jwerm.data.labels import key_label
from jwerm.errors import InputError
from jwerm.io import read_table, write_forecasts
from jwerm.io.layout import Layout

BANK = """Country,Code,Indicator,2001,2002,2003,Total
Bland,B,growth,1.5,2.5,..,4
Bland,B,prices,7,8,9,24
Aland,A,growth,4.5,5.5,6.5,16.5
Aland,A,prices,7,8,9,24
"""
GROWTH = {"target": "growth", "series": "Country"}
SHOPS = "date,north,south,temp\n2024-01-01,1,2,9\n2024-01-02,3,4,8\n"


@pytest.fixture
def read(tmp_path):
    def read(content, like=None, **options):
        (path := tmp_path / "data.csv").write_text(content)
        return read_table(path, like=like and saved_and_loaded(like.layout), **options)

    return read


def rows(table):
    times = table.time.astype("M8[D]").astype(str) if table.local is not None else table.time
    found = zip(times.tolist(), table.series.tolist(), table.target.tolist(), strict=True)
    return sorted(row for row in found if not np.isnan(row[2]))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("spell", ["{}", "{0} [YR{0}]", "X{}", "growth_{}", "{}*"])
def test_years_across_the_header(tmp_path, suffix, spell):
    (source := tmp_path / "bank.csv").write_text(BANK)
    frame = pd.read_csv(source, na_values=[] if suffix == ".csv" else "..")
    frame = frame.rename(columns=lambda name: spell.format(name) if name.isdigit() else name)
    write = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}[suffix]
    write(path := tmp_path / f"wide{suffix}", index=False)
    table = read_table(path, **GROWTH)
    assert rows(table) == [
        (2001, "Aland", 4.5),
        (2001, "Bland", 1.5),
        (2002, "Aland", 5.5),
        (2002, "Bland", 2.5),
        (2003, "Aland", 6.5),
    ]
    assert not table.features
    write_forecasts(out := tmp_path / "out.csv", table, table.target)
    written = pd.read_csv(out)
    assert list(written) == ["year", "Country", "growth", "forecast"]
    assert written.year.tolist() == [2001, 2002, 2003] * 2
    assert_array_equal(written.growth, written.forecast)


def test_a_later_file_may_be_wide_or_long(read):
    first = read(BANK, **GROWTH)
    wide = "Country,Indicator,2004\nAland,prices,0\nAland,growth,1\n"
    for content in (wide, "Country,2004\nAland,1\n", "year,Country,growth\n2004,Aland,1\n"):
        assert rows(read(content, first)) == [(2004, "Aland", 1)]
    with pytest.raises(InputError, match="No row has 'growth'"):
        read("Country,Indicator,2004\nAland,prices,0\n", first)


def test_counted_periods_across_the_header(read):
    table = read("id,store,d_9,d_10\nA,x,3,4\nB,x,5,6\n", target="sales", series="id")
    assert rows(table) == [(9, "A", 3), (9, "B", 5), (10, "A", 4), (10, "B", 6)]
    assert rows(read("id,d_11\nA,7\n", table)) == [(11, "A", 7)]


def test_part_of_a_wide_table_s_key_may_be_empty(read):
    content = "State,Country,FY2020,FY2021\n,Aland,1,2\nNorth,Bland,3,4\n"
    table = read(content, target="cases", series="Country,State")
    assert table.series.tolist() == ["Aland / -", "Bland / North"] * 2
    assert rows(read("State,Country,2022\n,Aland,5\n", table)) == [(2022, "Aland / -", 5)]
    with pytest.raises(InputError, match="no label"):
        read(content, target="cases", series="State")


def test_calendar_columns_are_not_series(read):
    table = read("date,month,MO,KO\n2024-01-01,1,4.5,6\n", target="price", series="ticker")
    assert (table.series.tolist(), list(table.features)) == (["MO", "KO"], ["month"])


def test_dates_across_the_header(read):
    table = read("State,Lat,1/22/20,1/23/20\nA,1.5,0,2\n", target="cases", series="State")
    assert rows(table) == [("2020-01-22", "A", 0), ("2020-01-23", "A", 2)]
    assert rows(read("State,2/3/20\nA,5\n", table)) == [("2020-02-03", "A", 5)]


@pytest.mark.parametrize(
    ("first", "keys", "heads", "start", "step"),
    [
        (
            "Year",
            [2020, 2021],
            pd.date_range("2020", periods=12, freq="MS").strftime("%b"),
            0,
            "MS",
        ),
        ("Year", [2020, 2021], ["Q1", "Q2", "Q3", "Q4"], 0, "QS"),
        ("Date", ["2020-01-01", "2020-01-02"], range(1, 25), 1, "h"),
        ("Date", ["2020-01-01", "2020-01-02"], [f"{h:02}:00" for h in range(24)], 0, "h"),
    ],
)
def test_part_of_the_time_across_the_header(read, first, keys, heads, start, step):
    values = np.arange(2 * len(heads))
    frame = pd.DataFrame(values.reshape(2, -1), pd.Index(keys, name=first), heads)
    table = read(frame.assign(Sum=0).to_csv(), target="load")
    times = pd.date_range("2020", periods=start + len(values), freq=step)[start:]
    assert_array_equal(table.time, times.to_numpy())
    assert_array_equal(table.target, values)
    assert_array_equal(read(frame[1:].to_csv(), table).time, table.time[len(heads) :])


@pytest.mark.parametrize(
    ("options", "names", "later"),
    [
        ({"target": "north,south"}, ("value", "series"), ["south"]),
        ({"target": "North, South", "series": "shop"}, ("value", "shop"), ["south"]),
        (
            {"target": "sales", "series": "shop", "features": ["temp"]},
            ("sales", "shop"),
            ["south", "west"],
        ),
    ],
)
def test_a_series_in_each_column(read, options, names, later):
    table = read(SHOPS, **options)
    assert (table.target_name, table.series_name) == names
    assert table.series.tolist() == ["north", "south"] * 2
    assert (table.target.tolist(), table.features["temp"].tolist()) == ([1, 2, 3, 4], [9, 9, 8, 8])
    assert read("date,temp,SOUTH,west\n2024-01-03,7,,5\n", table).series.tolist() == later


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SHOPS, {"target": "nroth"}, "Did you mean 'north'"),
        (SHOPS, {"target": "sales"}, "No column is named 'sales'"),
        (SHOPS, {"target": "nort", "series": "shop"}, "Did you mean 'north'"),
        (SHOPS, {"target": "north,suth"}, "Did you mean 'south'"),
        (SHOPS, {"target": "north", "series": "shop"}, "No column is named 'shop'"),
        (SHOPS.replace("02,", "01,"), {"target": "y", "series": "s"}, "No column is named 'y'"),
        (SHOPS.replace(",4,", ",x,"), {"target": "north,south"}, "Line 3, column 'south' holds"),
        ("date,Q1,Q2,Q3,Q4,x\n2024-01-01,1,0,0,0,5\n", {"target": "y"}, "No column is named 'y'"),
        ("id,sales,2020,2021\n1,5,0,1\n", {"target": "sale", "series": "id"}, "mean 'sales'"),
        (BANK.replace("5.5", "five"), GROWTH, "Line 4, column '2002' holds 'five'"),
        (
            f"date,{','.join(map(str, range(1, 49)))}\n2024-01-01{',5' * 48}\n",
            {"target": "y"},
            "No column",
        ),
        ("t1,t2,x\n1,2,3\n", {"target": "y"}, "No column is named 'y'. The header"),
        (BANK, {"target": "gdp"}, "add it to --series"),
        (BANK, GROWTH | {"series": "Contry"}, "Did you mean 'Country'"),
        (BANK, GROWTH | {"target": "gdp"}, "line 2 and line 3 .* differ in 'Indicator'"),
        ("s,2020-01-30,2020-02-30\na,1,2\n", {"target": "y", "series": "s"}, "header holds"),
        (SHOPS, {"target": "temp", "series": "north,North"}, "names a column twice"),
    ],
)
def test_what_is_not_clearly_wide_is_refused(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


KEYED = 'day,store,"item, size",y\n2024-01-01,1,a/b,1\n2024-01-01,2,07,2\n2024-01-02,1.0,a/b,3\n'


def test_a_key_of_several_columns(read, tmp_path):
    table = read(KEYED, target="y", series="Store,item, size")
    labels = [key_label(key) for key in (["1", "a/b"], ["2", "07"], ["1", "a/b"])]
    assert (table.series.tolist(), table.series_name) == (labels, "store + item, size")
    write_forecasts(out := tmp_path / "out.csv", table, table.target)
    written = pd.read_csv(out, dtype=str)
    assert list(written) == ["day", "store", "item, size", "y", "forecast"]
    assert written["item, size"].tolist() == ["a/b", "07", "a/b"]
    later = read('"item, size",day,store\n07,2024-01-03,2\n', table)
    assert later.series.tolist() == labels[1:2]


@pytest.mark.parametrize("series", ["item, size", ["item, size"]])
def test_a_layout_names_one_column_either_way(read, tmp_path, series):
    assert read(KEYED, target="y", series="item, size").layout.series == "item, size"
    like = Layout("y", [], "day", series, "dates")
    assert read_table(tmp_path / "data.csv", like=like).series_labels == ["07", "a/b"]


def test_labels_that_look_alike_are_pointed_out(read):
    table = read("s,y\nNorth,1\nnorth,2\n", target="y", series="s")
    assert "'North' and 'north'" in table.notes[0]
