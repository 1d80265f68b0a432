import inspect
import json
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from jwerm import Linear, transfer
from jwerm.report.plots.affinity import draw_affinity
from jwerm.report.plots.key import Key
from jwerm.report.plots.serving import NEITHER, OWN, Lanes, draw_serving
from jwerm.simulate import hyperplanes

ROWS = 150
PAIRS = [tuple(pair) for pair in hyperplanes(2, ROWS, features=3, segment=50, concepts=2, shared=1)]
DAYS = [pd.date_range(start, periods=ROWS) for start in ("2020-04-01", "2020-01-01")]
A, B = (
    pd.DataFrame(X, columns=["u", "v", "w"]).assign(y=y, day=days)
    for (X, y), days in zip(PAIRS, DAYS, strict=True)
)
MONTHS = pd.date_range("1990", periods=ROWS + 1, freq="MS").delete(20).strftime("%d/%m/%Y")


@pytest.fixture
def command(command):
    """Runs jwerm transfer in a folder with a.csv and b.csv."""
    A.to_csv("a.csv", index=False)
    B.to_csv("b.csv", index=False)
    return lambda line: command(f"transfer --target y --window 10 {line}")


def test_files_spelt_differently_give_the_librarys_numbers_on_the_calendar(command):
    Path("old").mkdir()
    B.iloc[::-1, ::-1].rename(columns=str.upper).assign(note="x").to_parquet("old/a.parquet")
    code, out, err = command("a.csv old/a.parquet --json --out f.csv")
    expected, found = transfer.run(PAIRS, window=10, time=DAYS), json.loads(out)
    assert (code, err, found["clock"], found["rows"]) == (0, "", "calendar", 2 * ROWS)
    assert (found["features"], found["left_out"]) == (["u", "v", "w"], {"note": "holds text"})
    assert [row["r2"] for row in found["by_stream"]] == pytest.approx(expected.by_stream.r2)

    written, given = pd.read_csv("f.csv"), pd.concat([A, B[::-1]])
    assert written.stream.tolist() == ["a"] * ROWS + ["old/a"] * ROWS
    assert pd.to_datetime(written.day, format="ISO8601").tolist() == given.day.tolist()
    forecasts = np.r_[expected.predictions[0], expected.predictions[1][::-1]]
    np.testing.assert_allclose(written[["y", "forecast"]].T, [given.y, forecasts], rtol=1e-9)

    errors = []
    for (X, y), scored, own in zip(PAIRS, expected.scored, expected.predictions, strict=True):
        Z = np.c_[np.ones(ROWS), X]
        for t in np.flatnonzero(scored):
            errors.append([own[t] - y[t], Z[t] @ np.linalg.lstsq(Z[:t], y[:t])[0] - y[t]])
    assert [found["loss"], found["baseline_loss"]] == pytest.approx(np.square(errors).mean(axis=0))


def test_the_clock_of_rows_needs_no_calendar_and_options_reach_the_library(command):
    A.assign(day=MONTHS).to_csv("a.csv", index=False)
    B.drop(columns="day").to_csv("b.csv", index=False)
    options = "--preset paper --detector repro --selection cs-thresh --distance random --seed 3"
    code, out, _ = command(f"a.csv b.csv --clock rows {options} --model linear --out f.parquet")
    settings = {"preset": "paper", "distance": "random", "seed": 3, "model": Linear(ridge=1)}
    expected = transfer.run(PAIRS, "repro", "cs-thresh", 10, **settings)
    assert (code, out.startswith(str(expected)), "Clock: rows." in out) == (0, True, True)
    written = pd.read_parquet("f.parquet")
    np.testing.assert_allclose(written.forecast, np.concatenate(expected.predictions), rtol=1e-9)
    assert written.day.isna().tolist() == [False] * ROWS + [True] * ROWS


def test_the_note_on_shared_times_is_true_of_the_clock(command):
    hours = pd.date_range("2023-10-29", periods=ROWS - 1, freq="h")
    B.assign(day=hours.insert(2, hours[2])).to_csv("b.csv", index=False)
    notes = json.loads(command("a.csv b.csv --clock rows --json")[1])["notes"]
    assert notes[-1].startswith("'b': Some rows share a time in 'day'; they come in the file's")
    assert ("--timezone" in notes[-1], "--series" in notes[-1]) == (True, False)


def test_the_commands_defaults_are_the_librarys():
    from jwerm.cli.transfer import transfer as shell

    own, theirs = (inspect.signature(f).parameters for f in (shell, transfer.run))
    shared = own.keys() & theirs.keys()
    assert len(shared) > 10
    assert {k: str(own[k].default) for k in shared} == {k: str(theirs[k].default) for k in shared}


def test_names_stay_text(command):
    names = '=$\\no$<script>"', "_\x1b[2J店"
    for name, frame in zip(names, (A, B), strict=True):
        frame.to_csv(f"{name}.csv", index=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        code, out, _ = command(f"{names[0]}.csv {names[1]}.csv --out f.csv --plot p.svg")
    assert (code, "\x1b" in out, "Clock: the calendar of 'day'" in out) == (0, False, True)
    assert set(pd.read_csv("f.csv").stream) == {f"'{names[0]}", r"_\x1b[2J店"}
    drawn = set(ElementTree.parse("p.svg").getroot().itertext())
    assert {names[0], f"a model of stream {names[0]}", r"_\x1b[2J\u5e97", "2020-01-01"} <= drawn


@pytest.mark.parametrize(
    ("other", "line", "message"),
    [
        (B, "a.csv gone.csv", "jwerm: gone.csv does not exist"),
        (B, "a.csv b.csv link.csv", "b.csv and link.csv are the same file"),
        (B, "a.csv b.csv --out link.csv", "is the input file"),
        (B, "a.csv gone.csv --plot p.jpg", "end it in .png or .svg or .pdf"),
        (B, "a.csv b.csv --clock wall", "--clock is 'wall'"),
        (B, "a.csv b.csv --model svr --pool 0", "pool is 0"),
        (B.assign(u=1e60 * B.u), "a.csv b.csv", "b.csv: Column 'u' holds"),
        (B.drop(columns="y"), "a.csv b.csv", "b.csv: "),
        (B.drop(columns="v"), "a.csv b.csv", "b.csv lacks the feature 'v' of a.csv;"),
        (B.assign(v=None), "b.csv a.csv", "b.csv lacks the feature 'v' of a.csv (there it is"),
        (B.drop(columns="day"), "b.csv a.csv", "b.csv has no time column, unlike a.csv"),
        (B.drop(columns="day"), "b.csv --clock calendar", "b.csv has no time column, so"),
        (B.assign(day=MONTHS), "a.csv b.csv", "--date-format '%d/%m/%Y'"),
        (B.assign(day=range(ROWS)), "a.csv b.csv", "times of b.csv are numbers"),
        (B.assign(day=DAYS[1].tz_localize("UTC")), "a.csv b.csv", "a.csv have no time zone"),
        (B.rename(columns={"day": "born"}), "a.csv b.csv", "b.csv has its times in 'born'"),
    ],
)
def test_bad_input_exits_with_two_and_one_message(other, line, message, command):
    other.to_csv("b.csv", index=False)
    Path("link.csv").symlink_to("b.csv")
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_plot_that_fails_leaves_earlier_outputs_whole(command, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("jwerm.transfer.plots.overview", fail)
    for name in "f.csv", "p.png":
        Path(name).write_text("earlier")
    with pytest.raises(MemoryError):
        command("a.csv b.csv --out f.csv --plot p.png")
    assert Path("f.csv").read_text() == Path("p.png").read_text() == "earlier"


def test_a_lane_shows_whose_model_served_most_of_each_bin():
    # Models 1 and 2 are the second stream's, and outnumber model 0 only together.
    served = [np.repeat([-1, 0, 1, 2], 500), np.resize([0, 0, 0, 1, 1, 2, 2, 2], 1000)]
    lanes = Lanes.of([np.arange(2000), np.arange(1000, 2000)], served, np.array([0, 1, 1]))
    key, axes = Key(["a", "b"], np.ones(2, int)), Figure().add_subplot()
    draw_serving(axes, lanes, key, "none")
    first, second = (image.get_array()[0, [30, 90, 150, 240]] for image in axes.images)
    np.testing.assert_allclose(first, [to_rgba(NEITHER), to_rgba(OWN), *key.colours[[1, 1]]])
    np.testing.assert_allclose(second, [to_rgba("white")] * 2 + [to_rgba(OWN)] * 2)
    changes = [[line[0, 0] for line in marks.get_segments()] for marks in axes.collections]
    np.testing.assert_allclose(np.concatenate(changes), [500, 1000, 1500, 1000], atol=lanes.width)


@pytest.mark.parametrize(
    ("clusters", "squares"), [([], []), ([0], [(0, 1)]), ([1, 0, 1, 0, 1], [(0, 2), (2, 3)])]
)
def test_the_affinities_are_outlined_by_cluster(clusters, squares):
    clusters, figure = np.array(clusters, int), Figure()
    key, axes = Key(["a", "b"], np.ones(2, int)), figure.add_subplot()
    draw_affinity(axes, 1.0 * np.equal.outer(clusters, clusters), clusters, 1 - clusters, key)
    assert [(patch.get_x(), patch.get_width()) for patch in axes.patches] == squares
    if squares:
        ordered = np.sort(clusters)
        np.testing.assert_array_equal(axes.images[0].get_array(), np.equal.outer(ordered, ordered))
        margin = axes.child_axes[0].images[0].get_array()[:, 0]
        np.testing.assert_allclose(margin, key.colours[1 - ordered])


def test_split_times_are_written_back_and_a_counter_is_left_out(command):
    for name, frame in ("a.csv", A), ("b.csv", B):
        rows = np.arange(len(frame))
        parts = {"year": 2000 + rows // 12, "month": 1 + rows % 12, "n": rows, "sky": "sun"}
        frame.select_dtypes("number").assign(**parts).to_csv(name, index=False)
    found = json.loads(command("a.csv b.csv --out f.csv --json")[1])
    assert found["left_out"] == {"sky": "holds text", "n": "counts the rows"}
    assert list(pd.read_csv("f.csv").iloc[13][:3].items()) == [
        ("stream", "a"),
        ("year", 2001),
        ("month", 2),
    ]
