"""The harness of experiments/horizons holds out the right rows, and scores them as by hand."""

import json

import numpy as np
import pandas as pd
import pytest

from experiments.horizons import etth2, load, own
from experiments.horizons.tasks import Task, read_task


@pytest.fixture
def task(tmp_path):
    targets = {"b": [5, 1, 3, 1, 4, 2, 0, 9], "a": [1, 2, 4, 3, 8, 7, 6, 9, 10]}
    rows = [(name, *row) for name, values in targets.items() for row in enumerate(values)]
    pd.DataFrame(rows[::-1], columns=["series", "time", "y"]).to_parquet(tmp_path / "t.parquet")
    entry = {"horizon": 2, "windows": 2, "season": 2}
    (tmp_path / "reference.json").write_text(json.dumps({"t": entry}))
    return read_task(tmp_path, "t")


def test_the_windows_are_the_last_blocks_of_each_series(task):
    assert task.actual().tolist() == [[[7, 6], [4, 2]], [[9, 10], [0, 9]]]
    assert task.history(task.held_out[0]).y.tolist() == [1, 2, 4, 3, 8, 5, 1, 3, 1]
    assert task.seasonal_naive().tolist() == [[[3, 8], [3, 1]], [[7, 6], [4, 2]]]


def test_mase_scales_each_window_by_its_own_history(task):
    errors, scales = np.array([3, 1, 3, 5.5]), np.array([8 / 3, 2 / 2, 14 / 5, 4 / 4])
    assert task.mase(task.seasonal_naive()) == pytest.approx(np.mean(errors / scales))


def test_coverage_is_by_level_and_step(task):
    ends = np.ones((2, 2, 2, 2, 2)) * np.array([[4, 7], [1, 9]])[..., None, None]
    coverage = own.Forecasts(task.actual(), ends).coverage(task.actual())
    assert coverage.tolist() == [[0.5, 0.25], [0.75, 0.75]]


def test_the_online_error_scores_whole_horizons_from_the_first_scored_row():
    targets = np.array([[0.0], [1], [3], [6], [10]])
    last_value = targets[..., None].repeat(2, axis=2)
    assert etth2.squared_error(last_value, targets, 2) == (2**2 + 5**2 + 3**2 + 7**2) / 4


def test_the_load_is_known_up_to_seven_on_the_day_before():
    hours = pd.date_range("2021-01-01", "2021-02-16 23:00", freq="h")
    task = load.task_of(pd.DataFrame({"series": "city", "time": hours, "y": range(len(hours))}))
    assert {task.history(held).time.iloc[-1].hour for held in task.held_out} == {7}
    assert task.actual()[..., -24:].ravel().tolist() == task.table.y[-720:].tolist()


def test_one_forecaster_gives_what_a_fresh_call_for_each_window_does():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"series": ["a"] * 50 + ["b"] * 40, "time": np.r_[:50, :40]})
    table["price"] = rng.normal(size=90)
    table["y"] = 20 + table.time % 4 - table.price + rng.normal(size=90)
    task = Task(table, 3, 4, [6, 3])
    fresh = [own.forecast_once(task, task.history(held), held).values for held in task.held_out]
    np.testing.assert_allclose(own.forecast(task).values, fresh, rtol=1e-6)
