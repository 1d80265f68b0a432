"""The post-COVID load competition: each day's 24 hours, forecast at 07:00 of the day before."""

from pathlib import Path

import pandas as pd

from experiments.horizons import own
from experiments.horizons.rivals import Rivals
from experiments.horizons.tasks import Task, read_table
from experiments.markdown import print_header, print_row

DAYS, HORIZON = 30, 40
PUBLISHED = {"The winners": 10844, "Second place": 11849, "The organisers' benchmark": 15515}


def task_of(table: pd.DataFrame) -> Task:
    """The table ends at 23:00, and so does each window."""
    return Task(table, HORIZON, 168, [HORIZON + 24 * day for day in reversed(range(DAYS))])


def report(path: Path, rivals: Rivals | None) -> None:
    task = task_of(read_table(path))
    found = {"jwerm": own.forecast(task).values}
    if rivals:
        found["LightGBM"] = rivals.forecast("LightGBM", task)
    found["The same hour a week before"] = task.seasonal_naive()
    print_header("Day-ahead load, steps 17 to 40", "Forecast", ["MAE"])
    for name, values in found.items():
        print_row(name, [f"{abs(values - task.actual())[..., -24:].mean():,.0f}"])
    for name, error in PUBLISHED.items():
        print_row(f"{name}, published", [f"{error:,}"])
