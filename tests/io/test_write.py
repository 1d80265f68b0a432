"""Writing: forecasts land beside their own rows, and no file is harmed."""

import csv
import errno
import os

import numpy as np
import pyarrow.parquet as pq
import pytest

from jwerm.common.atomic import replacing
from jwerm.errors import InputError
from jwerm.io import check_output, read_table, write_forecasts


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("day,x,y\n14/01/2024,0,2\n15/01/2024,0,\n\n13/01/2024,0,1\n")
    return path


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_rows_come_back_in_the_input_order_at_full_precision(source, tmp_path):
    table = read_table(source, target="y")
    for name in ("out.CSV", "out.parquet"):
        write_forecasts(tmp_path / name, table, [np.nan, 0.1 + 0.2, 1 / 3])
    assert rows(tmp_path / "out.CSV") == [
        ["day", "y", "forecast"],
        ["14/01/2024", "2", "0.30000000000000004"],
        ["15/01/2024", "", "0.3333333333333333"],
        ["13/01/2024", "1", ""],
    ]
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "day": ["14/01/2024", "15/01/2024", "13/01/2024"],
        "y": [2, None, 1],
        "forecast": [0.1 + 0.2, 1 / 3, None],
    }


@pytest.mark.parametrize(
    ("name", "written"), [("Forecast", "Forecast (input)"), ("=1+1", "'=1+1"), ("@a", "'@a")]
)
def test_names_neither_clash_nor_run_as_formulas(source, tmp_path, name, written):
    source.write_text(f"x,{name}\n1,-2\n")
    write_forecasts(tmp_path / "out.csv", read_table(source, target=name), [-3])
    assert rows(tmp_path / "out.csv") == [[written, "forecast"], ["-2", "-3"]]


def test_a_failed_write_leaves_the_earlier_file(source, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (out := tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_forecasts(out, read_table(source, target="y"), np.zeros(3))
    assert out.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {source, out}


def test_overwriting_keeps_links_and_permissions(source, tmp_path):
    (real := tmp_path / "real.csv").touch(mode=0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    write_forecasts(link, read_table(source, target="y"), np.zeros(3))
    assert (len(rows(real)), real.stat().st_mode & 0o777) == (4, 0o600)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in.csv", "is the input"),
        ("soft.csv", "is the input"),
        ("hard.csv", "is the input"),
        ("", "is a folder"),
        ("nowhere/out.csv", "does not exist"),
        ("out.xlsx", "suffix"),
    ],
)
def test_bad_outputs_are_refused(source, tmp_path, name, message):
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, source)


def test_a_read_only_folder_is_refused(source, tmp_path):
    (folder := tmp_path / "locked").mkdir(mode=0o500)
    if os.access(folder, os.W_OK):
        pytest.skip("this user can write anywhere")
    with pytest.raises(InputError, match="cannot be written"):
        check_output(folder / "out.csv", source)


def test_a_panel_is_written_with_its_labels_and_every_column(source, tmp_path):
    source.write_text("Lower_90,t,y\n=cmd,2,1\n007,1,2\n -a ,1,3\n")
    table = read_table(source, target="y", time="t", series="lower_90")
    columns = {"forecast": table.target * 10, "lower_90": [np.nan, -1, -2]}
    write_forecasts(tmp_path / "out.csv", table, columns)
    assert rows(tmp_path / "out.csv") == [
        ["t", "Lower_90 (input)", "y", "forecast", "lower_90"],
        ["2", "'=cmd", "1", "10", "-2"],
        ["1", "007", "2", "20", ""],
        ["1", "'-a", "3", "30", "-1"],
    ]
    write_forecasts(tmp_path / "out.parquet", table, columns)
    assert pq.read_table(tmp_path / "out.parquet")[1].to_pylist() == ["=cmd", "007", "-a"]


def test_a_renamed_column_does_not_clash_in_turn(source, tmp_path):
    source.write_text("forecast (input),forecast\na,1\n")
    table = read_table(source, target="forecast", series="forecast (input)")
    write_forecasts(tmp_path / "out.csv", table, [2])
    assert len(set(rows(tmp_path / "out.csv")[0])) == 3


def test_an_interrupted_replacement_leaves_nothing(tmp_path):
    def interrupted():
        with replacing(tmp_path / "state.npz") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["", "nowhere/state.npz"])
def test_only_a_file_can_be_replaced(tmp_path, name):
    with pytest.raises(InputError, match="The output"), replacing(tmp_path / name):
        pass
