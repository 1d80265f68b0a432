"""Missing-value codes, categories, formatted numbers and the names in options."""

from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from layouts import saved_and_loaded
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.io import read_table

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content, *, after=None, **options):
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path := tmp_path / "data.parquet")
        else:
            (path := tmp_path / "data.csv").write_text(content)
        if after is None:
            return read_table(path, **{"target": "y", **options})
        return read_table(path, like=saved_and_loaded(after.layout), **options)

    return read


def column(*cells, separator="|"):
    """Make a file whose column x holds the cells."""
    return f"x{separator}y\n" + "".join(f"{cell}{separator}7\n" for cell in cells)


def labels(table, name="x"):
    found = table.categories[name]
    return [found.levels[code] if code >= 0 else None for code in found.codes]


def test_default_features_and_reasons(read):
    table = read(
        ',a,shop,e,on,open,dawn,y\n0,1,"N, 1\nx",,TRUE,no,6:10,5\n1,2,S,NA,false,,6:12,NA\n'
    )
    assert_array_equal(list(table.features.values()), [[1, 2], [1, 0], [0, NAN]])
    assert_array_equal(table.target, [5, NAN])
    assert labels(table, "shop") == ["N, 1\nx", "S"]
    assert table.column_order == ("column 1", "a", "shop", "e", "on", "open", "dawn", "y")
    assert table.left_out == {
        "column 1": "has no name, like a row counter or index",
        "e": "is empty",
        "dawn": "holds clock times",
    }


def test_parquet_types(read):
    table = read(
        {
            "at": pa.array([datetime(2024, 1, d) for d in (2, 1)], pa.timestamp("ms", "UTC")),
            "y": pa.array([1, None], pa.int8()),
            "flag": [True, None],
            "money": [Decimal("1.25"), Decimal("2.50")],
            "digits": ["3", "4"],
            "label": pa.array(["a", "b"]).dictionary_encode(),
            "nothing": [None, None],
            "nested": [[1], [2]],
        }
    )
    assert_array_equal(table.target, [NAN, 1])
    assert_array_equal(list(table.features.values()), [[NAN, 1], [2.5, 1.25], [4, 3]])
    assert labels(table, "label") == ["b", "a"]
    assert table.left_out.keys() == {"nested", "nothing"}


@pytest.mark.parametrize(
    ("content", "missing", "expected"),
    [
        (column("1", "X", " x "), ["x"], [1, NAN, NAN]),
        (column("-200.0", "-2e2", "200"), ["-200"], [NAN, NAN, 200]),
        (column("1.5", "-200", "0", "no data"), ["-200,0", "No Data"], [1.5, NAN, NAN, NAN]),
        (column("1,5", "-200", "0"), ["-200,0"], [1.5, NAN, 0]),
        (column("1", "-200", "0", separator=";"), ["-200,0"], [1, NAN, 0]),
        (column("1,5", "-200,0", "-9,9"), ["-200,-9.9"], [1.5, NAN, NAN]),
        (column("5%", "-999", "*"), ["-999,*"], [0.05, NAN, NAN]),
        (column("yes", "maybe"), ["maybe"], [1, NAN]),
        ({"x": pa.array([-99.99, 1], pa.float32()), "y": [7, 7]}, ["-99.99"], [NAN, 1]),
    ],
)
def test_declared_values_are_missing(read, content, missing, expected):
    assert_array_equal(read(content, missing=missing).features["x"], expected)


def test_missing_is_counted_and_spares_the_time_and_the_series(read):
    content = "t,s,c,k,y\n9,X,X,9,9\n10,9,a,1,x\n11,9,a,1,5\n"
    table = read(content, time="t", series="s", categories=["k"], missing=["9,X", "-1", "NA"])
    assert (table.time.tolist(), table.series.tolist()) == ([9, 10, 11], ["X", "9", "9"])
    assert (labels(table, "c"), labels(table, "k")) == ([None, "a", "a"], [None, "1", "1"])
    assert table.notes == (
        "2 cells were read as missing for holding '9', in 2 columns.",
        "2 cells were read as missing for holding 'X', in 2 columns.",
        "--missing '-1' matched no cell of the columns read.",
    )


def test_a_later_file_remembers_missing_values(read):
    first = read(column("1,5", "-200", "X"), missing=["-200,0", "X"])
    table = read(column("0", "-200.0", "-1", "-999"), after=first, missing=["-1"])
    assert_array_equal(table.features["x"], [0, NAN, NAN, -999])
    assert not any("matched no" in note for note in table.notes)
    assert table.layout.missing == ["X", "-200.0", "-1"]


def test_levels_come_in_order_of_time_and_merge_spellings(read):
    content = "t,x,y\n5,b,1\n4,,1\n3,NEW  YORK,1\n2,None,1\n1, New York,1\n0,NA,1\n"
    found = read(content, time="t").categories["x"]
    assert found.levels == ("NA", "New York", "None", "b")
    assert found.codes.tolist() == [0, 1, 2, 1, -1, 3]


@pytest.mark.parametrize("content", [column("1.0", "", "2"), {"x": [1, NAN, 2], "y": [7] * 3}])
def test_codes_are_categories_when_asked(read, content):
    table = read(content, features=[], categories=["X"])
    assert (table.features, labels(table)) == ({}, ["1", None, "2"])


def test_a_few_digits_among_words_are_levels(read):
    cells = ["5", *["north", "south"] * 10]
    assert labels(read(column(*cells), features=["x"])) == cells


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([f"id{n}" for n in range(501)], "over 500 different values"),
        ([f"id{n}" for n in range(6000)], "over 500 different values"),
        (["a", "b" * 201], "over 200 characters"),
    ],
    ids=["many", "very many", "long"],
)
def test_free_text_is_left_out_and_refused_if_named(read, cells, reason):
    table = read(column(*cells))
    assert (table.categories, reason in table.left_out["x"]) == ({}, True)
    for option in ("features", "categories"):
        with pytest.raises(InputError, match=reason):
            read(column(*cells), **{option: ["x"]})


def test_spellings_do_not_count_towards_the_limit(read):
    cells = [f"{prefix}{n}" for prefix in ("id", "ID") for n in range(500)]
    assert len(read(column(*cells)).categories["x"].levels) == 500


@pytest.mark.parametrize(
    ("cell", "label"), [("7", "7"), ("Y", "Y"), ("2024-01-01", "2024-01-01"), ("", None)]
)
def test_a_category_stays_one(read, cell, label):
    first = read("a,x,n,y\nu,red,1,7\n")
    table = read(f"X,N,A\n{cell},2,v\n", after=first)
    assert (labels(table), labels(table, "a"), list(table.features)) == ([label], ["v"], ["n"])


def test_columns_dropped_from_the_layout_are_not_needed(read):
    first = read("a,x,n,y\nu,red,1,7\n")
    first = replace(first, layout=replace(first.layout, features=[], categories=["x"]))
    assert list(read("x,y\nblue,1\n", after=first).categories) == ["x"]


@pytest.mark.parametrize(
    ("later", "target"),
    [("1,2\n", 2), ("y,other,x\n2,0,1\n", 2), ("x,z\n1,2\n", NAN), ({"x": [1]}, NAN)],
)
def test_given_names_serve_only_a_later_file_with_no_header(read, later, target):
    table = read(later, after=read("5,6\n7,8\n", columns=["x", "y"]))
    assert table.features["x"].tolist() == [1]
    assert_array_equal(table.target, [target])
    assert table.layout.columns == ["x", "y"]


def test_a_remembered_sheet_does_not_stop_a_text_file(read):
    first = read(column("1"))
    first = replace(first, layout=replace(first.layout, sheet="Monthly"))
    assert read(column("2"), after=first).layout.sheet == "Monthly"


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (("$1,234.50", "-$5", "($6)", "$ (7)", "$-8", "$ -"), [1234.5, -5, -6, -7, -8, 0], "$"),
        (("1.234,5 €", "-2 €", "NA", "(3) €", "- €"), [1234.5, -2, NAN, -3, 0], "€"),
        (("R$ 5,5", "+R$ 6"), [5.5, 6], "R$"),
        (("7.1%", "-0.5 %", "(2%)", "", "+100%"), [0.071, -0.005, -0.02, NAN, 1], "5% is 0.05"),
        (("7,1%", "1.200,5%"), [0.071, 12.005], "5% is 0.05"),
        (("5", "(1,200.5)", "-2"), [5, -1200.5, -2], "(5) as -5"),
    ],
)
def test_formatted_numbers(read, cells, expected, note):
    table = read(column(*cells))
    assert_array_equal(table.features["x"], expected)
    assert note in table.notes[0]


def test_a_later_file_keeps_the_unit(read):
    with pytest.raises(InputError, match=r"holds '5 €', and the first file had it in \$"):
        read(column("5 €"), after=read(column("$5")))
    assert "with no %" in read(column("5"), after=read(column("5%"))).notes[0]


def test_names_that_hold_commas(read):
    content = "Price, net;a;Kind,main;Day, UTC;Hour;y\n1;2;3;2024-01-31;5;7\n"
    options = {"features": ["a", "price", "net"], "categories": ["Kind", " main"]}
    table = read(content, time="Day, UTC,Hour", **options)
    assert (list(table.features), list(table.categories)) == (["a", "Price, net"], ["Kind,main"])
    assert table.time_name == "Day, UTC + Hour"
    assert read(content, time="day, utc", **options).time_name == "Day, UTC"


NAMED = "date,hour,store,price,y\n2024-01-31,5,a,1,7\n"
REFUSED = [
    (column("1", "X"), {}, "Line 3, column 'x' holds 'X'.*--missing X if.*--categories x"),
    (column(*range(10), *["no data"] * 200), {}, "Line 12.*--missing 'no data' if"),
    (column("-1", "-1"), {"features": ["x"], "missing": ["-1"]}, "'x' is empty"),
    (column("$5", "6"), {}, r"Line 2, column 'x' holds '\$5'.*same currency"),
    (column("$5", "6 €"), {}, r"Line 2, column 'x' holds '\$5'"),
    (column("5%", "0.06"), {}, "Line 2, column 'x' holds '5%'"),
    (column("(-5)", "6"), {}, "Line 2, column 'x'"),
    (column("$1,234"), {}, "--decimal"),
    (column("a"), {"target": "x"}, "Line 2, column 'x' holds 'a', which is not a number"),
    (NAMED, {"categories": ["y"]}, "is the target.*--categories"),
    (NAMED, {"time": "date,hour", "features": ["hour"]}, "is the time"),
    (NAMED, {"time": "price", "features": ["date"]}, "holds dates"),
    (NAMED, {"categories": ["stroe"]}, "Did you mean 'store'"),
    (NAMED, {"series": "stor"}, "Did you mean 'store'"),
    (NAMED, {"features": ["prise"]}, "Did you mean 'price'"),
    (NAMED, {"time": "date,huor"}, "Did you mean 'hour'"),
    (NAMED, {"time": "date,huor=price"}, "the part 'huor'. Did you mean 'hour'"),
    (NAMED, {"timezone": "new york"}, "Did you mean 'America/New_York'"),
    (NAMED, {"timezone": "Europe/Pariss"}, "Did you mean 'Europe/Paris'"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_refusals_name_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_parquet_category_of_digits_is_no_number(tmp_path):
    import pandas as pd

    pd.DataFrame({"grade": pd.Categorical(["3", "4", "3"]), "y": [1.0, 2, 3]}).to_parquet(
        path := tmp_path / "t.parquet"
    )
    table = read_table(path, target="y")
    assert (table.features, table.categories["grade"].levels) == ({}, ("3", "4"))
