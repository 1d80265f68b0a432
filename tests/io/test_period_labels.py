"""Times that are written as labels are read, or refused if they run backwards."""

import numpy as np
import pytest
from layouts import saved_and_loaded
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.io import read_table


@pytest.fixture
def read(tmp_path):
    """Write labels beside the targets 0, 1, 2 and so on, and read them."""

    def read(labels, name="label", like=None, **options):
        rows = [f"{label},{y}" for y, label in enumerate(labels)]
        (path := tmp_path / "data.csv").write_text("\n".join([f"{name},y", *rows, ""]))
        if like is not None:
            return read_table(path, like=saved_and_loaded(like.layout))
        return read_table(path, target="y", **options)

    return read


def months(*texts):
    return np.array(texts, "M8[us]")


QUARTERS = months("1999-10", "2000-01", "2000-04")
HALVES = months("2023-07", "2024-01", "2024-07")
READ = {
    "Q4 99,Q1 00,Q2 00": QUARTERS,
    "Q4'99,Q1'00,Q2'00": QUARTERS,
    "4Q99,1Q00,2Q00": QUARTERS,
    "99Q4,00Q1,00Q2": QUARTERS,
    "2023-S2,2024-S1,2024-S2": HALVES,
    "2023H2,2024H1,2024H2": HALVES,
    "H2 2023,H1 2024,H2 2024": HALVES,
    "2H2023,1H2024,2H2024": HALVES,
    "2019/20,2020/21,2021/22": [2019, 2020, 2021],
    "1998-99,1999-00,2000-01": [1998, 1999, 2000],
    "2009/10,2010/11,2011/12": [2009, 2010, 2011],
    "2019-2020,2020-2021,2021-2022": [2019, 2020, 2021],
    "FY2019,FY2020,FY2021": [2019, 2020, 2021],
    "FY99,FY00,FY01": [1999, 2000, 2001],
    "FY 19/20,FY 20/21,FY 21/22": [2019, 2020, 2021],
    "2011-12,2012-01,2012-02": months("2011-12", "2012-01", "2012-02"),
}


@pytest.mark.parametrize(("labels", "times"), READ.items(), ids=READ)
def test_a_newest_first_file_is_reversed_and_one_more_row_is_read_alike(read, labels, times):
    labels = labels.split(",")
    table = read(labels[::-1])
    assert_array_equal(table.time, times)
    assert table.target.tolist() == [2, 1, 0]
    for label, time in zip(labels, times, strict=True):
        assert_array_equal(read([label], like=table).time, [time])


def test_labels_yield_to_dates_and_to_the_order_within_a_year(read):
    table = read(["2024-01-02,FY2024", "2024-01-01,FY2024"], name="day,fiscal")
    assert (table.time_name, list(table.categories)) == ("day", ["fiscal"])
    assert read(["FY2023", "FY2023", "FY2024"]).time is None
    assert read(["FY2024", "FY2023", "FY2023"]).target.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("FY2019,FY2020,soon", "Line 4.*'soon', which is not a year"),
        ("2019/20,2020/21,2021/23", "Line 4.*not a year"),
        ("2024H1,2024H2,2024H3", "Line 4.*not a date"),
        ("Q3 68,Q4 68,Q1 69", "century"),
        ("FY67,FY68,FY69", "century"),
    ],
)
def test_a_label_that_does_not_fit_is_named(read, labels, message):
    with pytest.raises(InputError, match=message):
        read(labels.split(","))


UNREAD = [
    ("label", "Autumn 2022,Spring 2023,Autumn 2023,Spring 2024"),
    ("label", "Q3 FY23,Q4 FY23,Q1 FY24,Q2 FY24"),
    ("label", "KW 9 2024,KW 10 2024,KW 11 2024"),
    ("label", "2023 P12,2023 P13,2024 P1"),
    ("month", "10/23,11/23,12/23,01/24,02/24"),
    ("week", "wk 9,wk 10,wk 11"),
]


@pytest.mark.parametrize(("name", "labels"), UNREAD)
def test_other_labels_must_run_forwards(read, name, labels):
    labels = labels.split(",")
    first = read(labels, name)
    assert (first.time, first.target.tolist()) == (None, list(range(len(labels))))
    assert_array_equal(read(labels, name, like=first).target, first.target)
    for options in ({}, {"features": []}, {"like": first}):
        with pytest.raises(InputError, match="newest row seems to come first"):
            read(labels[::-1], name, **options)

    declared = read(labels[::-1], name, categories=[name])
    assert_array_equal(read(labels[::-1], name, like=declared).target, first.target)


def test_labels_are_followed_within_each_series(read):
    rows = ["a,Spring 2024", "b,Spring 2023", "c,Spring 2022", "a,Spring 2025"]
    assert read(rows, "shop,label", series="shop").target.tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match=r"Line 2.*'Spring 2025' and line 5 holds 'Spring 2024'"):
        read(rows[::-1], "shop,label", series="shop")


@pytest.mark.parametrize("labels", ["H203,H102,H101", "2h15,1h45,1h30", "$2021,$2020,$2019"])
def test_codes_durations_and_prices_are_not_times(read, labels):
    table = read(labels.split(","))
    assert (table.time, table.target.tolist()) == (None, [0, 1, 2])
