"""Reading: a file gives the clean file's values, or one error that says what to do."""

import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.io import read_table

CLEAN = "date,x,y\n2024-01-30,1.5,10\n2024-01-31,,2000\n2024-02-01,-3.25,30\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data.csv"
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path := tmp_path / "data.parquet")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **{"target": "y", **options})

    return read


def dated(*times):
    """Make a file whose target counts its rows."""
    return "when;y\n" + "".join(f"{time};{row}\n" for row, time in enumerate(times))


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "thousands commas": CLEAN.replace("2000", '"2,000"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "thousands spaces": CLEAN.replace("2000", "2\N{NARROW NO-BREAK SPACE}000"),
    "minus sign": CLEAN.replace("-3", "\N{MINUS SIGN}3"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": ("Caf\xe9\n" + CLEAN).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "padding": CLEAN.replace(",", " , "),
    "upper case": CLEAN.replace(",y", ",Y"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "separator after rows only": CLEAN.replace("0\n", "0,\n"),
    "separator after header only": CLEAN.replace("y\n", "y,\n"),
    "title": 'Sales, "2024\nsep=,\n\n' + CLEAN,
    "title that names the target": "y\nTarget,y\n" + CLEAN,
    "R row names": '"date","x","y"\n' + CLEAN[9:].replace("2024", '"7",2024'),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "#N/A", "NULL", "-", "?")},
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_saved_forms_give_the_clean_values(read, content):
    table = read(content)
    assert (table.time_name, list(table.features)) == ("date", ["x"])
    assert_array_equal(table.features["x"], [1.5, np.nan, -3.25], strict=True)
    assert_array_equal(table.target, [10.0, 2000.0, 30.0], strict=True)


REFUSED = [
    ("", {}, "is empty"),
    (" \n\n", {}, "is empty"),
    ("x,y", {}, "No rows follow the header on line 1"),
    (b"PK\x03\x04\x14\0", {}, "Excel"),
    (b"\x1f\x8b\x08\0", {}, "compressed, and damaged"),
    (b"\xfd7zXZ\0", {}, "unpack it"),
    (bytes(range(256)), {}, "not text"),
    (b"PAR1\x15\0\0", {}, "damaged"),
    ("x,x,y\n1,2,3\n", {"features": ["x"]}, "Columns 1 and 2 are both named 'x'"),
    ("Ab,aB,y\n1,2,3\n", {"features": ["ab"]}, "could mean 'Ab', 'aB'"),
    ("Title\ndate,sales\n1,2\n", {"target": "slaes"}, "Did you mean 'sales'"),
    ("a,flag\n1,Y\n2,N\n", {}, "No column is named 'y'"),
    (CLEAN, {"time": "dat"}, "Did you mean 'date'"),
    ("x,y\n1,2\n\n \n3\n", {}, "Line 5 has 1 cell where 2"),
    ("x,y\n1,2\n3,4,5\n", {}, "Line 3 has 3 cells where 2"),
    ("x,y\n1,2,5\n3,4,5\n", {}, "Line 2 has 3 cells where 2"),
    ('y,s\n1,"a\n2,b\n3,c"\n4,d\n', {}, "Line 2 opens a quote"),
    ('y,s\n1,a\n2,"b\n3,c\n', {}, "Line 3 opens a quote"),
    ('s,y\na,1\n"b,2\nc,3\n', {}, "Line 3 opens a quote"),
    ("x,y\n1,2\n\n \noops,3\n", {}, "Line 5, column 'x' holds 'oops', which is not a number"),
    ('s,y\n"a\nb",1\nc,#DIV/0!\n', {}, "Line 4, column 'y' holds '#DIV/0!'"),
    ("x,y\n10\N{SUPERSCRIPT TWO},2\n6,3\n", {}, "Line 2, column 'x'"),
    ("x,y\ntrue,2\nmaybe,3\n", {}, "Line 3, column 'x' holds 'maybe', which is not true or"),
    ("s,y\na,1\nb,2\nTotal,3\n", {}, "Line 4.*summary"),
    ("x;y\n1;1,234\n", {}, "Line 2, column 'y' holds '1,234'.*--decimal"),
    ("x;y\n1;1.234\n", {}, "Line 2, column 'y' holds '1.234'.*--decimal"),
    ("x;y\n1.5;2,5\n", {}, "'2,5', with a decimal comma.*'1.5', with a decimal point"),
    (CLEAN, {"decimal": ","}, "Line 2, column 'x' holds '1.5'.*decimal comma"),
    (CLEAN, {"decimal": ";"}, "--decimal is ';'"),
    (CLEAN, {"features": ["Y"]}, "is the target"),
    (CLEAN, {"features": ["x", "X"]}, "listed twice"),
    (CLEAN, {"features": ["date"], "time": "date"}, "never a feature"),
    (CLEAN, {"time": "y"}, "both the target and the time"),
    ("e,y\n,1\n", {"features": ["e"]}, "Column 'e' is empty"),
    (",y\n0,1\n", {"features": ["column 1"]}, "has no name"),
    ("x,y\n1,2\n", {"date_format": "%Y"}, "no column holds dates"),
    ("a,b,y\n2024-01-01,2024-01-02,1\n", {}, "could be the time: 'a', 'b'"),
    (dated("2024-01-01", "", "2024-01-03"), {}, "Line 3 has no time"),
    (dated("2024-02-28", "2024-02-30"), {}, "Line 3.*'2024-02-30', which is not a date"),
    (dated("13/01/2024", "01/14/2024"), {}, "Line 3.*not a date"),
    (dated("2024-01-01 10:00Z", "2024-01-01 11:00"), {}, "Line 3.*no time zone"),
    (dated("01/02/2024", "02/01/2024"), {}, "1 February 2024 or 2 January 2024.*'%d/%m/%Y'"),
    (dated("1/2/2024 9:00 PM", "2/1/2024 9:00 AM"), {}, "order of the rows.*'%m/%d/%Y'"),
    (dated("31/12/67", "31/12/68", "31/12/69"), {}, "century"),
    (dated("30012024", "31012024", "01022024"), {"time": "when"}, "does not sort as a number"),
    (CLEAN, {"date_format": "%d.%m.%Y"}, "Line 2.*does not fit --date-format"),
    (CLEAN, {"date_format": "%d%d"}, "does not fit --date-format"),
    ("y" + ",c" * 10_000 + "\n", {}, "10,001 columns"),
    ("y,s\n1,a\n2," + "a" * 100_001, {}, "Line 3.*limit"),
    ("y" * 5_000_000, {}, "Line 1.*limit"),
    ({"y": pa.array([], pa.float64())}, {}, "no rows"),
    ({"y": [1, 2], "x": ["1", "two"]}, {}, "Row 2, column 'x' holds 'two'"),
    ({"y": [1, 2], "t": [date(2024, 1, 1), None]}, {}, "Row 2 has no time"),
    ({"y": [1, 2], "t": [[1], [2]]}, {"time": "t"}, "Column 't' holds list"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_refusals_name_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_paths_that_are_not_tables(tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    for name, message in [("no.csv", "does not exist"), ("", "folder"), ("cut.parquet", "damaged")]:
        with pytest.raises(InputError, match=message):
            read_table(tmp_path / name, target="y")


ASCENDING = [
    ("2023-12-31", "2024-01-02", "2024-02-01"),
    ("2023/12/31", "2024/1/2", "2024/2/1"),
    ("31.12.2023", "02.01.2024", "01.02.2024"),
    ("12/31/2023", "1/2/2024", "2/1/2024"),
    ("01/01/2024", "01/02/2024", "01/03/2024"),  # Ambiguous, but in one order either way.
    ("31-Dec-23", "02-Jan-24", "01-Feb-24"),
    ("December 31, 2023", "January 2, 2024", "February 1, 2024"),
    ("2023-12", "2024-01", "2024-10"),
    ("Dec 2023", "Jan 2024", "Feb 2024"),
    ("1600-01-01", "2024-01-01", "2500-01-01"),
    ("1/13/2024 12:30 AM", "1/13/2024 9:00 AM", "1/13/2024 1:00 PM"),
    ("2024-10-27T02:30+02:00", "2024-10-27T02:15+01:00", "2024-10-27T01:20Z"),
    ("27.10.2024 02:30 +0200", "27.10.2024 02:15 +01", "27.10.2024 01:20:00.5 UTC"),
]


@pytest.mark.parametrize("times", ASCENDING, ids=lambda times: times[0])
def test_dates_order_the_rows(read, times):
    table = read(dated(*reversed(times)))
    assert table.target.tolist() == [2, 1, 0]
    assert "'when' was taken as the time" in table.notes[0]
    assert "in reverse" in table.notes[1]


@pytest.mark.parametrize(
    ("times", "date_format"),
    [
        (("10", "9", "100"), None),
        (("0,5", "-1,5", "2"), None),
        (("1700000000000000002", "1700000000000000001", "1700000000000000003"), None),
        (("01/02/2024", "02/01/2024", "01/03/2024"), "%d/%m/%Y"),
        (("01022024", "02012024", "01032024"), "%d%m%Y"),
    ],
)
def test_rows_out_of_order_are_sorted(read, times, date_format):
    table = read(dated(*times), time="WHEN", date_format=date_format)
    assert table.target.tolist() == [1, 0, 2]
    assert table.notes[-1] == "The rows were out of order, so they were sorted by 'when'."


@pytest.mark.parametrize(
    ("name", "values", "is_time"),
    [
        ("Year", (2024, 2023, 2022), True),
        ("", (20240201, 20240131, 20240130), True),
        ("time", (9.5, 9.7, 9.6), False),
        ("price", (3, 2, 1), False),
        ("team", ("Marketing 2", "Marketing 1", "Junior 3"), False),
    ],
)
def test_other_columns_are_the_time_only_on_good_evidence(read, name, values, is_time):
    table = read(dated(*values).replace("when", name))
    assert table.target.tolist() == ([2, 1, 0] if is_time else [0, 1, 2])


def test_named_features_keep_their_order_and_other_columns_are_not_parsed(read):
    table = read("a,Unit_Price,bad,y\n1,2,3,4\n5,6,oops,8\n", features=["unit price", "A"])
    assert list(table.features) == ["Unit_Price", "a"]
    assert table.left_out == {}


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1234), (",", 1.234)])
def test_decimal_option_settles_an_ambiguous_mark(read, decimal, expected):
    assert read("x;y\n1;1,234\n", decimal=decimal).target.tolist() == [expected]


def test_one_column_keeps_its_gaps(read):
    table = read("y\n1,5\n\n3\n\n")
    assert_array_equal(table.target, [1.5, np.nan, 3])
    assert table.features == {}


def test_a_file_of_several_blocks_is_read_exactly(read):
    values = np.random.default_rng(0).normal(size=130_000)
    text = "x,y\n" + "".join(f"{value},{value}\n" for value in values.tolist())
    assert_array_equal(read(text).target, values)
    with pytest.raises(InputError, match="Line 130003, column 'y'"):
        read(text + " \n1,oops\n")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("dates", [False, True])
def test_a_pandas_index_is_never_a_feature(tmp_path, suffix, dates):
    index = pd.to_datetime(["2024-01-03", "2024-01-02", "2024-01-01"]) if dates else [4, 7, 9]
    path = tmp_path / f"frame.{suffix}"
    getattr(pd.DataFrame({"y": [1, 2, 3]}, index=index), f"to_{suffix}")(path)
    table = read_table(path, target="y")
    assert table.features == {}
    assert table.target.tolist() == ([3, 2, 1] if dates else [1, 2, 3])


def test_reading_and_writing_import_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace("\n", ",\n").replace(",,", ',"NA",'))
    script = (
        "import sys; from jwerm.io import read_table, write_forecasts\n"
        "for source, out in [('a.csv', 'b.parquet'), ('b.parquet', 'c.csv')]:\n"
        "    table = read_table(f'{sys.argv[1]}/{source}', target='y')\n"
        "    write_forecasts(f'{sys.argv[1]}/{out}', table, table.target)\n"
        "read_table(f'{sys.argv[1]}/a.csv', target='x', series='y', timezone='Europe/Paris')\n"
        "assert not {'pandas', 'jax'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
