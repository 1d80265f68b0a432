"""Exports in the layouts of well-known sources, with invented values."""

import gzip
import io
import re
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from jwerm.errors import InputError
from jwerm.io import read_table
from jwerm.io.formats.files import read_sheet

Y = [1.5, 2.5, 3.5]
DAYS = [date(2024, 1, 29), date(2024, 1, 30), date(2024, 1, 31)]


def lines(pattern, times=DAYS):
    return "".join(pattern.format(t=t, y=y) + "\n" for t, y in zip(times, Y, strict=True))


def book(**sheets):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "d/m/yy"}) as saved:
        for title, rows in sheets.items():
            sheet = saved.add_worksheet(title)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def yfinance(*tickers, by_ticker=False, excel=False):
    """The first ticker's close is Y."""
    names = pd.MultiIndex.from_product([["Close", "Volume"], tickers], names=["Price", "Ticker"])
    frame = pd.DataFrame(7.0, pd.DatetimeIndex(DAYS, name="Date"), names)
    frame["Close", tickers[0]] = Y
    frame = frame.swaplevel(axis=1).sort_index(axis=1) if by_ticker else frame
    if not excel:
        return frame.to_csv()
    frame.to_excel(file := io.BytesIO(), engine="xlsxwriter")
    return file.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    return save


PLAIN = "date,x,y\n" + lines("{t},7,{y}")
MONTHS = [192607, 192608, 192609]
FRENCH_TABLE = ",Mkt-RF,SMB,RF\n" + lines("{t},   {y},   -2.56,    0.22", MONTHS)
FRENCH = (
    "This file was created by CMPT_ME_BEME_RETS using the 202312 CRSP database.\n"
    "The 1-month TBill return is from Ibbotson and Associates, Inc.\n\n"
    f"{FRENCH_TABLE}\n Annual Factors: January-December \n,Mkt-RF,SMB,RF\n"
    "  1927,   29.47,   -2.04,    3.12\n  1928,   35.39,    4.51,    3.56\n\n"
    "Copyright 2023 Kenneth R. French\n"
).replace("\n", "\r\n")
PORTFOLIOS = (
    "It contains value- and equal-weighted returns for 5 industry portfolios.\n\n"
    "The portfolios are constructed at the end of June.\n\n\n"
    f"  Average Value Weighted Returns -- Monthly\n{FRENCH_TABLE}\n\n"
    f"  Average Equal Weighted Returns -- Monthly\n{FRENCH_TABLE.replace('.5,', '.9,')}"
)
SHILLER_ROWS = [
    row.split(",")
    for row in (
        "Stock Market Data Used in a Book,,,,,,,,,,",
        "A. Writer,,,,,,,,,,Cyclically",
        ",,,,,,,,,,Adjusted",
        ",,,,Consumer,,,,,Real,Price",
        ",S&P,,,Price,,Long,,,Total,Earnings",
        ",Comp.,Dividend,Earnings,Index,Date,Interest,Real,Real,Return,Ratio",
        "Date,P,D,E,CPI,Fraction,Rate GS10,Price,Dividend,Price,CAPE",
    )
]
SHILLER = book(
    Disclaimer=[["The data are given as they are."]],
    Data=[
        *SHILLER_ROWS,
        *([1871.01 + i / 100, y, 7, 7, 7, 7, 7, y, 7, 7, "NA"] for i, y in enumerate(Y)),
        ["", "Sept 1st close is the price", "", "", "Aug, Sept CPI estimated"],
    ],
)
SPOT = "Cushing, OK WTI Spot Price FOB (Dollars per Barrel)"
EIA = book(
    Contents=[
        ["", "Workbook Contents"],
        ["", SPOT],
        [],
        ["", "Click worksheet name or tab at bottom for data"],
        ["", "Worksheet Name", "Description", "# Of Series", "Frequency", "Latest Data for"],
        ["", "Data 1", SPOT, 1, "Daily", "1/31/2024"],
        [],
        ["", "Release Date:", "2/7/2024"],
        ["", "Next Release Date:", "2/14/2024"],
        ["", "Excel File Name:", "rwtcd.xls"],
        ["", "Source:", "Energy Information Administration"],
    ],
    Data=[
        ["Back to Contents", f"Data 1: {SPOT}"],
        ["Sourcekey", "RWTC"],
        ["Date", SPOT],
        *zip(DAYS, Y, strict=True),
    ],
)
FRED = book(
    README=[["FRED Graph Observations"], [], ["DGS10", "Market Yield", "Data Updated: 2024-02-01"]],
    Daily=[["observation_date", "DGS10"], *zip(DAYS, Y, strict=True)],
)
H15 = (
    '"Series Description","Market yield, 10-year","Market yield, 2-year"\n'
    '"Unit:","Percent:_Per_Year","Percent:_Per_Year"\n"Multiplier:","1","1"\n'
    '"Currency:","NA","NA"\n"Time Period","RIFLGFCY10_N.B","RIFLGFCY02_N.B"\n'
) + lines("{t},{y},7")
ENTSOE = (
    ",Biomass,Biomass,Solar\n,Actual Aggregated,Actual Consumption,Actual Aggregated\n"
) + lines("{t} 00:00:00+01:00,{y},7,{y}")
MERGED = book(
    a=[
        ["Date", "Sales", "", "Cost", ""],
        ["", "North", "South", "Fixed", "Other"],
        *([t, y, 7, y, 7] for t, y in zip(DAYS, Y, strict=True)),
    ]
)
WORLD_BANK = (
    '\ufeff"Data Source","World Development Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
    '"Country Name","Country Code","Indicator Name","1960","1961","1962",\n'
    '"Aruba","ABW","GDP","","","",\n"Aland","ALA","GDP","1.5","2.5","3.5",\n'
    '"Bland","BLA","GDP","","","",\n'
)
WORLD_BANK_ZIP = zipped(
    {
        "Metadata_Indicator_API_NY.GDP_DS2_en_csv_v2_1.csv": "INDICATOR_CODE\nNY.GDP\n",
        "API_NY.GDP_DS2_en_csv_v2_1.csv": WORLD_BANK,
        "Metadata_Country_API_NY.GDP_DS2_en_csv_v2_1.csv": "Country Code\nABW\n",
    }
)
FRED_GRAPH = book(
    Graph=[
        ["FRED Graph Observations"],
        [],
        ["DGS10", "Market Yield, Percent"],
        [],
        ["Frequency: Daily"],
        ["observation_date", "DGS10"],
        *zip(DAYS, Y, strict=True),
    ]
)

READ = {
    "one ticker": (yfinance("ABC"), "Close", "lines 1 to 3.*'Date'"),
    "one ticker, named": (yfinance("ABC"), "close abc", "'Close ABC'"),
    "one ticker, on top": (yfinance("ABC", by_ticker=True), "Close", "'Date'"),
    "a ticker of digits": (yfinance("7203.T"), "Close", "'Date'"),
    "tickers": (yfinance("ABC", "XYZ"), "Close ABC", "'Close ABC', 'Close XYZ'"),
    "tickers of digits": (yfinance("0700.HK", "7203.T"), "Close 0700.HK", "'Close 7203.T'"),
    "tickers on top": (yfinance("ABC", "XYZ", by_ticker=True), "ABC Close", "'XYZ Volume'"),
    "tickers in Excel": (yfinance("ABC", "XYZ", excel=True), "Close ABC", "'Close XYZ'"),
    "one ticker in Excel": (yfinance("ABC", excel=True), "Close", "'Date'"),
    "French": (FRENCH, "Mkt-RF", "line 4.*Another starts on line 9: 'Annual Factors"),
    "French portfolios": (PORTFOLIOS, "Mkt-RF", "Another starts.*Equal Weighted"),
    "Shiller": (SHILLER, "P", "'Real Price'.*'Real Total Return Price'.*from row 11"),
    "Shiller, joined": (SHILLER, "Real Price", "'Real Price'"),
    "Shiller, in full": (SHILLER, "S&P Comp. P", "'S&P Comp. P'"),
    "EIA": (EIA, SPOT, "Sheet 'Data' was read.*row 3"),
    "EIA by key": (EIA, "RWTC", "Row 3 has words"),
    "FRED": (FRED, "DGS10", "Sheet 'Daily' was read"),
    "FRED, with the name in its preamble": (FRED_GRAPH, "DGS10", "header is on row 6"),
    "FRED-MD": ("sasdate,RPI\nTransform:,5\n" + lines("{t},{y}"), "RPI", "Line 2.*Transform"),
    "French deciles": (PORTFOLIOS.replace("SMB", "Dec 2"), "Mkt-RF", "Another starts.*Equal"),
    "units with digits": (PLAIN.replace("y\n", "y\n,1000 t,2015=100\n"), "y", "Line 2 has"),
    "a key to the flags": (
        "shop,y\n" + lines("A,{y}") + "\n:,not available\nb,break in series\n",
        "y",
        "from line 6",
    ),
    "a starred note": ("shop,y\n" + lines("A,{y}") + "* Provisional,\n", "y", "from line 5"),
    "one column from Windows": ("y\r\r\n1.5\r\r\n2.5\r\r\n3.5\r\r\n", "y", "No time"),
    "double spacing": ((",y\nday,kg\n" + lines("{t},{y}")).replace("\n", "\r\r\n"), "y", "'day'"),
    "H.15": (H15, "RIFLGFCY10_N.B", "line 5"),
    "H.15 by title": (H15, "Market yield, 10-year", "Line 3.*Multiplier"),
    "ENTSO-E": (ENTSOE, "Solar", "'Biomass Actual Consumption'"),
    "ENTSO-E, joined": (ENTSOE, "Biomass Actual Aggregated", "lines 1 to 2"),
    "merged cells": (MERGED, "Sales North", "rows 1 to 2"),
    "merged cells, lower row": (MERGED, "North", "'Date'"),
    "two rows of units": (PLAIN.replace("y\n", "y\nday,1000 t,%\n,sum,mean\n"), "y", "Line 3 has"),
    "title with a comma": ("Returns, made up\n,y\n" + lines("{t},{y}"), "y", "line 2"),
    "title that lists the columns": ("By day, x, y, and no more\n\n" + PLAIN, "y", "line 3"),
    "title with dates": ("Days,2024-01-29,2024-01-30,2024-01-31\n\n" + PLAIN, "y", "line 3"),
    "a title and one unit": ("Sales,daily\ndate,y\n,kg\n" + lines("{t},{y}"), "y", "Line 3 has"),
    "a preamble of values": ("x,1,\n" + PLAIN, "y", "The header is on line 2;"),
    "a dated preamble": ("Date,2024-02-01\nSales\nday,y\n" + lines("{t},{y}"), "y", "line 3"),
    "years above": (",2023,2024\ndate,y,y\n" + lines("{t},7,{y}"), "2024 y", "'2023 y'"),
    "dashes for units": (PLAIN.replace("y\n", "y\n,-,-\n"), "y", "Line 2 has"),
    "short notes": (PLAIN + "1) Provisional\n[2] Revised,,\n", "y", "from line 5"),
    "long notes": (PLAIN + '"  * 3-month bills, as revised"\n' * 500, "y", "from line 5"),
    "note of many lines": (
        PLAIN + '"These changed:\n' + "2019,1,2\n" * 300 + 'end"\n',
        "y",
        "line 5",
    ),
    "note with commas": (PLAIN + "Prices as of Jan 5, 2024\n", "y", "from line 5"),
    "numbered notes": (PLAIN + "\nFootnotes\n1,Revised in May\n2,Not final\n", "y", "from line 6"),
    "dated note": (PLAIN + ",,\nLast updated:,2024-02-05,\n", "y", "from line 6"),
    "other table": (PLAIN + "\nStatistic,Value\nMean,2.5\nMost,3.5\n", "y", "starts on line 6"),
    "zip": (zipped({"d/": "", "d/a.csv": PLAIN, "__MACOSX/d/._a.csv": "x"}), "y", "'d/a.csv'"),
    "zip with a readme": (zipped({"README.txt": "x", "a.csv": PLAIN}), "y", "not 'README.txt'"),
    "zip of a workbook": (zipped({"a.xlsx": FRED}), "DGS10", "'a.xlsx'"),
    "gzip of a workbook": (gzip.compress(FRED), "DGS10", "'Daily'"),
}


@pytest.mark.parametrize(("content", "target", "note"), READ.values(), ids=READ)
def test_the_target_is_read_and_a_later_file_is_read_alike(save, content, target, note):
    table = read_table(path := save(content), target=target)
    assert_array_equal(table.target, Y)
    assert re.search(note, " ".join(table.notes))
    later = read_table(path, like=table.layout)
    np.testing.assert_equal((later.target, later.features), (table.target, table.features))


PAGE = "date,x,y\n2024-02-01,7,4.5\n"
REFUSED = {
    "a price of two tickers": (yfinance("A", "B"), "Close", "'Close A', 'Close B'; give one"),
    "the same in Excel": (yfinance("A", "B", excel=True), "Close", "'Close A', 'Close B'; give"),
    "a ticker of two prices": (yfinance("A", "B"), "A", "'Close A', 'Volume A'; give one"),
    "a misspelt name": (yfinance("A", "B"), "Clos A", "Did you mean 'Close A'"),
    "a name under a title": ("Returns, daily\n\n,Ret\n" + lines("{t},{y}"), "y", "has 'Ret';"),
    "a merged heading": (MERGED, "Sales", "'Sales North', 'Sales South'"),
    "nominal or real": (SHILLER, "Dividend", "'D', 'Real Dividend'"),
    "a header again": (f"{PLAIN}\n{PAGE}", "y", "header comes again below line 5"),
    "a short first part": ("shop,y\nA,1\n\nshop,y\nB,2\n", "y", "header comes again"),
    "a second page": (f"{PLAIN}\nPage two\n{PAGE}", "y", "header comes again"),
    "words amid the rows": (f"{PLAIN}\nsoon,not,known\n2024-02-01,7,4.5\n", "y", "below line 5"),
    "a total": (PLAIN + "\nGrand total,21,7.5\n", "y", "Line 6.*summary"),
    "a row cut short": ("shop,x,y\nNew York,1,2\nSan Jose,1\n", "y", "Line 3 has 2 cells"),
    "a repeated target": ("x,y,y\n1,2,3\n", "y", "Columns 2 and 3 are both named 'y'"),
    "two tables in a zip": (zipped({"a.csv": PLAIN, "b.csv": PLAIN}), "y", "'a.csv', 'b.csv'"),
    "a damaged zip": (zipped({"a.csv": PLAIN}).replace(b"a.csv", b"b.csv", 1), "y", "damaged"),
}


@pytest.mark.parametrize(("content", "target", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_ambiguous_is_refused(save, content, target, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content), target=target)


def test_a_heading_over_several_columns_does_not_make_all_columns_series(save):
    with pytest.raises(InputError, match="'Close A', 'Close B'; give one"):
        read_table(path := save(yfinance("A", "B")), target="Close", series="Ticker")
    assert_array_equal(read_table(path, target="Close A,Close B").target[::2], Y)


def test_the_time_may_be_named_from_another_row_of_the_header(save):
    table = read_table(save(EIA), target="RWTC", time="Date")
    assert (table.time_name, table.target.tolist()) == ("Date", Y)


def test_a_name_in_the_preamble_is_not_a_column(save):
    months = pd.date_range("2024", periods=12, freq="MS").strftime("%b")
    rows = [[year, *range(12 * i, 12 * i + 12)] for i, year in enumerate((2022, 2023, 2024))]
    preamble = [["Series Id:", "CUUR0"], ["Years:", "2022 to 2024"], []]
    table = read_table(save(book(BLS=[*preamble, ["Year", *months], *rows])), target="CUUR0")
    assert_array_equal(table.target, np.arange(36))


def test_a_repeated_name_matters_only_where_it_is_used(save):
    table = read_table(save("x,z,z,y\n1,2,3,4\n"), target="y")
    assert list(table.features) == ["x"]
    assert list(table.left_out) == ["z (column 2)", "z (column 3)"]
    for header, name in ("x,z,y,y", "y"), ("x,x,z,y", "x"):
        with pytest.raises(InputError, match=f"both named '{name}'"):
            read_table(save(f"{header}\n1,2,3,4\n"), like=table.layout)


WIDE_ROWS = [row.replace('"', "").split(",") for row in WORLD_BANK[1:].splitlines()]
WIDE_BOOK = book(Data=WIDE_ROWS, Metadata=[["CODE", "NAME"], ["NY.GDP", "GDP"]])


@pytest.mark.parametrize("target", ["GDP", "Aland", "value", "1961"])
@pytest.mark.parametrize("content", [WORLD_BANK, WORLD_BANK_ZIP, WIDE_BOOK], ids=range(3))
def test_a_row_of_years_is_the_header(save, content, target):
    sheet = read_sheet(save(content), [target])
    assert list(sheet.columns)[2:6] == ["Indicator Name", "1960", "1961", "1962"]
    assert sheet.lines.tolist() == [6, 7, 8]


@pytest.mark.parametrize("times", ["1/22/20,1/23/20,1/24/20", "2020Q1,2020Q2,2020Q3"])
def test_a_row_of_dates_is_the_header(save, times):
    sheet = read_sheet(save(f"Cases, by place\nplace,{times}\nAland,1,2,3\n"), ["Aland"])
    assert list(sheet.columns) == ["place", *times.split(",")]


def two_tables(rows):
    days = pd.date_range("2023-01-01", periods=rows)
    return "date,x\n" + "".join(f"{day:%F},9\n" for day in days) + "\nSales\n" + PLAIN


@pytest.mark.parametrize("features", [[], ["x"]])
def test_a_later_file_is_read_from_the_table_that_has_the_target(save, features):
    first = read_table(path := save(two_tables(3)), target="y", features=features)
    later = read_table(path, like=first.layout)
    assert later.target.tolist() == Y
    assert_array_equal(later.time, np.array(DAYS, "M8[us]"))


def test_a_later_file_is_refused_if_its_target_may_lie_in_a_table_far_below(save):
    first = read_table(save(PLAIN), target="y")
    with pytest.raises(InputError, match="no column named 'y', and another table starts on line"):
        read_table(save(two_tables(200)), like=first.layout)


def eurostat(times, labels=("GEO (Labels)",)):
    """Each time has a column of flags beside it, which has no name."""

    def row(label, values):
        return [*label, *(cell for value in values for cell in (value, ""))]

    count = len(labels)
    return book(
        Sheet=[
            ["Data extracted on 01/02/2024 10:00:00 from [ESTAT]"],
            ["Dataset:", "Made up [made_up]"],
            [],
            ["Time frequency", "", "Annual"],
            [],
            row(["TIME"] * count, times),
            labels,
            row(["Aland"] * count, Y[: len(times)]),
            row(["Bland"] * count, [":"] * len(times)),
            [],
            ["Special value"],
            [":", "not available"],
        ]
    )


@pytest.mark.parametrize("times", [["2020", "2021", "2022"], ["2020-Q1", "2020-Q2", "2020-Q3"]])
@pytest.mark.parametrize(
    ("labels", "series"),
    [
        (["GEO (Labels)"], "TIME"),
        (["GEO (Labels)"], "GEO (Labels)"),
        (["GEO (Codes)", "GEO (Labels)"], "GEO (Labels)"),
    ],
)
def test_the_row_that_names_the_labels_is_no_series(save, times, labels, series):
    table = read_table(save(eurostat(times, labels)), target="gdp", series=series)
    later = read_table(save(eurostat(times[:1], labels)), like=table.layout)
    assert table.series_labels == later.series_labels == ["Aland", "Bland"]
    assert table.target[table.series == "Aland"].tolist() == Y
    assert_array_equal(later.target, [Y[0], np.nan])
