"""From bytes to cells: workbooks, pipes, margins, files with no header, and large files."""

import gzip
import io
import os
import re
import sys
import threading
import zipfile
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal, assert_equal

from jwerm.errors import InputError
from jwerm.io import read_table
from jwerm.io.formats import delimited, source
from jwerm.io.formats.date_system import epoch_of
from jwerm.io.formats.files import read_sheet

SPELLINGS = Path(__file__).parents[1] / "fixtures" / "spellings"
DAYS = [date(2024, 1, 30), date(2024, 1, 31), date(2024, 2, 1)]
HEADER = ["date", "x", "sales"]
ROWS = [[DAYS[0], 1.5, 10], [DAYS[1], None, 2000], [DAYS[2], -3.25, 30]]
HEAD, BODY = "date,x,sales\n", "2024-01-30,1.5,10\n2024-01-31,,2000\n2024-02-01,-3.25,30\n"


def assert_clean(table):
    assert_array_equal(table.time, np.array(DAYS, "M8[us]"))
    assert_array_equal(list(table.features.values()), [[1.5, np.nan, -3.25]])
    assert_array_equal(table.target, [10, 2000, 30])


def workbook(**sheets):
    """Write each sheet's rows. Text that starts with # becomes an error cell."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        formats = {date: "d/m/yy", datetime: "d/m/yy h:mm", time: "h:mm", timedelta: "h:mm"}
        formats = {kind: book.add_format({"num_format": form}) for kind, form in formats.items()}
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            if title == "hidden":
                sheet.hide()
            for i, row in enumerate(rows):
                for j, cell in enumerate(row):
                    if str(cell).startswith("#"):
                        sheet.write_formula(i, j, "=1/0", None, cell)
                    else:
                        sheet.write(i, j, cell, formats.get(type(cell)))
    return file.getvalue()


def changed(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return [HEADER, *rows]


@pytest.fixture
def read(tmp_path):
    """Read text, bytes, a sheet's rows, or sheets by their names."""

    def read(content, **options):
        content = {"data": content} if isinstance(content, list) else content
        content = workbook(**content) if isinstance(content, dict) else content
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "data", **{"target": "sales", **options})

    return read


REFUSED_FILES = {
    "refused-no-header.csv": "no header: line 1 holds '2024-01-30'.*3 names.*--columns",
    "refused-total-row.csv": "Line 5.*summary",
    "refused-day-or-month.csv": "1 February 2024 or 2 January 2024.*--date-format",
    "refused-thousands-or-decimals.csv": "Line 2.*'1,250'.*--decimal",
}


@pytest.mark.parametrize("path", sorted(SPELLINGS.glob("[!.]*")), ids=lambda path: path.name)
def test_each_spelling_gives_the_clean_values_or_its_refusal(path):
    if path.name in REFUSED_FILES:
        with pytest.raises(InputError, match=REFUSED_FILES[path.name]):
            read_table(path, target="sales")
    else:
        assert_clean(table := read_table(path, target="sales"))
        assert [name.lower() for name in table.features] == ["température"]


NAMED = {"columns": HEADER}
OFFSET = [
    [],
    ["Sales by day"],
    [],
    *([None, None, *row] for row in (HEADER, ROWS[0], [], *ROWS[1:])),
]
CLEAN = [
    (HEAD + BODY + "\nCopyright 2024 A. Shop\n", {}, "from line 6, was skipped: 'Copyright"),
    (HEAD + BODY + "Source: till,,\n", {}, "from line 5"),
    (HEAD + BODY + ',,\nEnd,,\n,,\n"All figures, net\nof tax",,\n' + ",,\n" * 300, {}, "line 6"),
    (HEAD + "day,m3/s,%\n" + BODY, {}, "Line 2 has words.*units"),
    ("sep=:\n" + (HEAD + BODY).replace(",", ":"), {}, ""),
    (f"```csv\n{HEAD}{BODY}```\n", {}, "from line 6"),
    (BODY, NAMED, ""),
    (BODY.replace("\n", ",\n"), NAMED, ""),
    (BODY.replace(",", ";").replace(".", ","), NAMED, ""),
    ("Sales in 2024\n\n" + BODY, NAMED, "The data starts on line 3"),
    (HEAD.upper() + BODY, NAMED, ""),
    ("Tag,Wert,Umsatz\n" + BODY, NAMED, "--columns replaced the names on line 1: 'Tag'"),
    (ROWS, NAMED, ""),
    (OFFSET, {}, "The header is on row 4"),
    ([HEADER, [None, "kg", "EUR"], *ROWS], {}, "Row 2 has words"),
    ([HEADER, *ROWS, [], ["Source:", "till"]], {}, "from row 6"),
    ([["date", 2023, 2024], *ROWS], {"target": "2024"}, ""),
    ([["date", date(2023, 1, 1), date(2024, 1, 1)], *ROWS], {"target": "2024-01-01"}, ""),
    (changed(1, 1, "NaN"), {}, ""),
    (changed(1, 1, "#N/A"), {}, ""),
    (changed(0, 1, "1.5"), {}, ""),
    (changed(0, 1, " 1,5"), {}, ""),
    (changed(1, 2, "2.000"), {"decimal": ","}, ""),
    (changed(1, 0, "2024-01-31"), {}, ""),
    (changed(1, 0, "31/01/2024"), {}, ""),
    ({"notes": [["Read me"]], "empty": [], "Daily": [HEADER, *ROWS]}, {}, "Sheet 'Daily' was"),
    ({"a": [HEADER, *ROWS], "hidden": changed(0, 2, 99)}, {}, "Sheet 'a' was read"),
    ({"a": changed(0, 2, 99), "My data": [HEADER, *ROWS]}, {"sheet": "MY DATA"}, ""),
]


@pytest.mark.parametrize(("content", "options", "note"), CLEAN, ids=range(len(CLEAN)))
def test_margins_names_and_mixed_cells_give_the_clean_values(read, content, options, note):
    assert_clean(table := read(content, **options))
    notes = " ".join(note for note in table.notes if "taken as the time" not in note)
    assert re.search(note, notes) if note else not notes


TWO_SHEETS = {"Daily": [HEADER, *ROWS], "Weekly": [HEADER, *ROWS]}
REFUSED = [
    (HEAD + BODY + "\nsoon,1,2\n", {}, "Line 6, column 'date' holds 'soon'"),
    (HEAD + BODY + "\n2024-02-02,1\n", {}, "Line 6 has 2 cells"),
    (HEAD + BODY + "\nSource: till\n" + BODY, {}, "Line 6 has 1 cell"),
    (HEAD + BODY + "oops,,\n", {}, "Line 5, column 'date' holds 'oops'"),
    ("x,sales\n$5,$6\n1,2\n", {}, "Line 2.*'\\$6'"),
    ("x,sales\n1,2\n\n#DIV/0!,#DIV/0!\n", {}, "Line 4.*'#DIV/0!'"),
    ("sales\n1\n2\n\nnot known\n", {}, "Line 5.*'not known'"),
    (BODY, {"columns": ["date", "sales"]}, "--columns has 2 names, and line 1 has 3 cells"),
    (BODY, {"columns": [*HEADER, "z"]}, "--columns has 4 names"),
    (BODY, {"columns": ["date", "x", "y"]}, "No column is named 'sales'"),
    ("2024-01-29,1\n" + BODY, NAMED, "line 1 has 2 cells"),
    (HEAD + BODY, {"columns": ["date", "sales", "x"]}, "Line 1 is a header"),
    (HEAD + BODY, {"sheet": "a"}, "leave out --sheet"),
    (ROWS, {}, "no header: row 1 holds"),
    ([HEADER], {}, "No rows follow the header on row 1"),
    ([], {}, "is empty"),
    (changed(1, 1, "#DIV/0!"), {}, "Row 3, column 'x' holds '#DIV/0!'"),
    ([[], *changed(2, 2, "#REF!")], {}, "Row 5, column 'sales' holds '#REF!'"),
    (changed(1, 1, "1,234"), {}, "Row 3, column 'x' holds '1,234'.*--decimal"),
    (changed(1, 1, "1.234"), {}, "Row 3, column 'x' holds '1.234'.*--decimal"),
    (changed(1, 2, DAYS[0]), {}, "Row 3, column 'sales' holds '2024-01-30'"),
    (changed(1, 2, True), {}, "Row 3, column 'sales' holds 'True'"),
    (changed(1, 0, "soon"), {}, "Row 3, column 'date' holds 'soon'"),
    (changed(1, 0, 45322), {}, "Row 3, column 'date' holds '45322'"),
    ([HEADER, *ROWS, ["Total", -1.75, 2040]], {}, "Row 5.*summary"),
    (TWO_SHEETS, {}, "Sheets 'Daily', 'Weekly' have a column named 'sales'.*--sheet"),
    (TWO_SHEETS, {"sheet": "weakly"}, "Did you mean 'Weekly'"),
    (TWO_SHEETS, {"target": "slaes"}, "Did you mean 'sales'"),
    (workbook(a=ROWS)[:-40], {}, "is damaged"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), {}, "has a password"),
    (gzip.compress(b"sales\n" + b"1\n" * 1000)[:-12], {}, "cut short"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_refusals_name_the_place(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize("last", ["2024-02-02,,", "2 Feb 2024,,", "NA,NA,NA"])
def test_a_row_with_no_values_is_not_taken_for_text_below_the_table(tmp_path, last):
    (tmp_path / "a.csv").write_text(f"{HEAD}{BODY}\n{last}\n")
    assert read_sheet(tmp_path / "a.csv", ["sales"]).lines.tolist() == [2, 3, 4, 6]


def test_typed_cells_are_never_guessed(read):
    moments = [datetime(2024, 2, 1, 6, 30), date(2024, 1, 2)]
    rows = [["at", "on", "sales"], [moments[0], True, 1.234], [moments[1], False, 2.345]]
    table = read(rows, decimal=",")
    assert_array_equal(table.time, np.array(moments[::-1], "M8[us]"))
    assert_equal((table.features, table.target), ({"on": [0, 1]}, [2.345, 1.234]))


def test_clock_times_in_a_workbook_order_the_rows(read):
    table = read([["time", "sales"], [time(14, 30), 2], [time(9), 1], [time(23, 59), 3]])
    assert table.target.tolist() == [1, 2, 3]


def test_what_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(source, "ALWAYS_UNPACKED", 1000)
    rows = b"sales\n" + b"1\n" * 2_000_000
    with zipfile.ZipFile(file := io.BytesIO(workbook(a=ROWS)), "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet2.xml", rows)
    for content in (file.getvalue(), gzip.compress(rows)):
        with pytest.raises(InputError, match="unpacks to more than"):
            read(content)


def test_a_stray_cell_in_the_far_corner_is_refused(read):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "sales")
        sheet.write("XFD10000", 1)
    with pytest.raises(InputError, match="limit of 50,000,000 cells"):
        read(file.getvalue())


@contextmanager
def pipe(content, *, endless=False):
    """Give a path as process substitution does."""
    out, into = os.pipe()

    def write():
        with suppress(BrokenPipeError), open(into, "wb") as file:
            while file.write(content) and endless:
                pass

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield Path(f"/dev/fd/{out}")
    finally:
        os.close(out)
        writer.join()


@pytest.mark.parametrize("name", ["clean.csv", "compressed.csv.gz", "workbook.xlsx", "parquet"])
def test_every_format_comes_through_a_pipe(name, monkeypatch):
    if name == "parquet":
        pq.write_table(pa.table(list(zip(*ROWS, strict=True)), HEADER), file := io.BytesIO())
    content = file.getvalue() if name == "parquet" else (SPELLINGS / name).read_bytes()
    with pipe(content) as path:
        assert_clean(read_table(path, target="sales"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_clean(read_table("/dev/stdin", target="sales"))


def test_an_endless_pipe_is_refused(monkeypatch):
    monkeypatch.setattr(source, "MAX_STREAM_BYTES", 1_000_000)
    with pipe(b"y\n" * 1000, endless=True) as path, pytest.raises(InputError, match="for a pipe"):
        read_table(path, target="y")


def test_a_terminal_is_not_waited_for(monkeypatch):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb"), open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with pytest.raises(InputError, match="Standard input is not a file or a pipe"):
            read_table("/dev/stdin", target="y")


def long_file(last=None, z=lambda i: i % 7):
    """Make 300 rows, whose columns x and sales prove the decimal point."""
    rows = [f"{DAYS[0] + timedelta(i)};{i / 16};{z(i)};{i / 4 - 9}\n" for i in range(300)]
    return "date;x;z;sales\n" + "".join(rows) + (f"2030-01-01;{last}\n" if last else "")


@pytest.fixture
def as_large(monkeypatch):
    return lambda: monkeypatch.setattr(delimited, "LARGE_BYTES", 1000)


ACCENTS = long_file(z=lambda i: "é" * (i % 3) + "€œ")
LARGE = {
    "clean": (long_file(), {}),
    "missing at the end": (long_file("NA;1;"), {}),
    "word at the end": (long_file("oops;1;2"), {}),
    "word in an unused column": (long_file("oops;1;2"), {"features": ["z"]}),
    "ragged at the end": (long_file("1;2"), {}),
    "comma at the end": (long_file("1,5;1;2"), {}),
    "comma in another column": (long_file("1;1,5;2"), {}),
    "thousands in another column": (long_file("1;1,234;2"), {}),
    "comma before a sign": (long_file("1;1,5 %;2", z=lambda i: f"{i} %"), {}),
    "point that others settle": (long_file(z=lambda i: f"{1 + i}.125"), {}),
    "point that nothing settles": (long_file("1;1.234;2"), {"target": "z", "features": []}),
    "wrong --decimal": (long_file(), {"decimal": ","}),
    "large integers": (long_file(z=lambda i: 2**60 - i), {"time": "z"}),
    "labels": (long_file(z=lambda i: f"{i % 20}.10"), {"series": "z"}),
    "empty rows and a footer": (long_file().replace(".5\n", ".5\n;;;\n \n") + "\nA b c\n" * 40, {}),
    "line breaks": (long_file("oops;a;2", z=lambda i: '"a\n""b"""' if i % 3 else "c"), {}),
    "inches": (long_file("oops;a;2", z=lambda i: '5" pipe'), {}),
    "open quote": (long_file(z=lambda i: '"a' if i == 100 else "a"), {}),
    "long title": ("A title, and more of it\n" * 30 + long_file("oops;1;2"), {}),
    "full-width footer": (long_file() + "Source: till;;;\n", {}),
    "empty lines at the end": (long_file() + "\n\n", {}),
    "second table": (long_file() + ";;;\nBy year;;;\nyear;x;z;sales\n2024;1;2;3\n", {}),
    "a row of missing values": (
        "x;sales\n" + "".join(f"{i}.5;{i}.25\nNA;NA\n" for i in range(200)),
        {},
    ),
    "late line break": (long_file('1;"a\nb";2') + "soon;1;c;2\n", {}),
    "late open quote": (long_file('1;2;"3'), {}),
    "late accent": (long_file("1;é;2").encode("cp1252"), {"series": "z"}),
    "late empty label": (long_file("1;;2", z=lambda i: "a"), {"series": "z"}),
    "title and bom": (("Sales\r\n\r\n" + long_file()).encode("utf-8-sig"), {}),
    "cr": (("Sales\n\n" + long_file()).replace("\n", "\r"), {}),
    "crlf": (long_file("oops;1;2").replace("\n", "\r\n"), {}),
    **{
        encoding: (ACCENTS.encode(encoding), {"series": "z"})
        for encoding in ("utf-8", "utf-16", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize(("content", "options"), LARGE.values(), ids=LARGE)
def test_size_changes_no_reading_and_hides_no_refusal(read, as_large, content, options):
    def outcome():
        try:
            table = read(content, **options)
        except InputError as error:
            return str(error)
        return table.target, table.features, table.time, table.series, table.notes, table.left_out

    whole = outcome()
    as_large()
    assert_equal(outcome(), whole)


def test_a_large_file_keeps_no_text_for_its_decimals(tmp_path, as_large):
    as_large()
    (path := tmp_path / "a.csv").write_text(long_file("NA;1;2"))
    columns = read_sheet(path, ["sales"], as_text=["SALES"]).columns
    assert [name for name in columns if columns[name].type == pa.float64()] == ["x"]
    assert columns["x"].to_pylist() == [i / 16 for i in range(300)] + [None]


def rewritten(content, name, change):
    """An archive with one member changed."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return file.getvalue()


@pytest.mark.parametrize("from_1904", [False, True])
@pytest.mark.parametrize("options", [{}, {"date_format": "excel"}])
def test_unformatted_days_count_from_the_workbooks_own_epoch(read, from_1904, options):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"date_1904": from_1904}) as book:
        sheet, clock = book.add_worksheet(), book.add_format({"num_format": "h:mm"})
        sheet.write_row(0, 0, ["date", "time", "sales"])
        for i, (day, share) in enumerate(zip(DAYS, [0.25, 0.5, 1], strict=True), 1):
            sheet.write_datetime(i, 0, day, book.add_format({"num_format": "0"}))
            sheet.write(i, 1, share, clock)
            sheet.write(i, 2, i)
    expected = np.array(DAYS, "M8[us]") + np.array([6, 12, 24], "m8[h]")
    assert_array_equal(read(file.getvalue(), time="date,time", **options).time, expected)


def test_the_epoch_of_the_other_workbook_formats(read):
    xls, ods = ((SPELLINGS / f"workbook.{kind}").read_bytes() for kind in ("xls", "ods"))
    later_xls = xls.replace(b"\x22\0\x02\0\0\0", b"\x22\0\x02\0\x01\0")
    # calamine, which dates the formatted cells, agrees that this is the record.
    assert (read(later_xls).time - read(xls).time == np.timedelta64(1462, "D")).all()
    null_date = (
        b'<table:calculation-settings><table:null-date table:date-value="1904-01-01"/>'
        b"</table:calculation-settings><table:table "
    )
    later_ods = rewritten(ods, "content.xml", lambda xml: xml.replace(b"<table:table ", null_date))

    def xlsb(flags):
        """A book begins, a long record holds a decoy, and the properties follow."""
        records = b"\x83\x01\0" + b"\x80\x01\x82\x01" + b"\x99\x01\x01\x01".ljust(130, b"\0")
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr("xl/workbook.bin", records + b"\x99\x01\x04" + flags + b"\0\x01\0")
        return file.getvalue()

    for usual, later in (xls, later_xls), (ods, later_ods), (xlsb(b"\x20"), xlsb(b"\x21")):
        assert epoch_of(io.BytesIO(usual)) == date(1899, 12, 30)
        assert epoch_of(io.BytesIO(later)) == date(1904, 1, 1)
