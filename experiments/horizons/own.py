"""jwerm's forecasts of a task, by its public calls and with the same settings for every task."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

import jwerm
from experiments.horizons.tasks import KEY, Task, Windows

LEVELS = 80, 95


class Forecasts(NamedTuple):
    values: Windows
    ends: Float[np.ndarray, "windows levels 2 series horizon"]

    def coverage(self, actual: Windows) -> Float[np.ndarray, "levels horizon"]:
        lower, upper = self.ends.transpose(2, 1, 0, 3, 4)
        is_inside = (lower <= actual) & (actual <= upper)
        return is_inside.sum(axis=(1, 2)) / np.isfinite(actual).sum(axis=(0, 1))


def forecast_once(task: Task, history: pd.DataFrame, held_out: int) -> jwerm.Forecast:
    plans = _plans(task, held_out)
    return jwerm.forecast(history, "y", future=plans, progress=False, **_settings(task))


def forecast(task: Task) -> Forecasts:
    """One forecaster goes through the windows, which gives what a fresh call for each would."""
    forecaster, values, ends = jwerm.Forecaster(**_settings(task)), [], []
    labels, sent = task.table.series.unique(), pd.Index([], int)
    for held_out in task.held_out:
        history = task.history(held_out)
        forecaster.partial_fit(history.drop(sent), "y", future=_plans(task, held_out))
        sent = history.index
        if not np.array_equal(forecaster.result_.series, labels):
            raise SystemExit("jwerm has sorted the series in another order than pandas.")
        values.append(forecaster.forecast_)
        ends.append([forecaster.interval(level) for level in LEVELS])
    return Forecasts(np.array(values), np.array(ends))


def _settings(task: Task) -> dict:
    season = "auto" if task.has_dates else task.season
    return {"horizon": task.horizon, "time": "time", "series": "series", "season": season}


def _plans(task: Task, held_out: int) -> pd.DataFrame | None:
    return task.window(held_out)[[*KEY, *task.known_ahead]] if task.known_ahead else None
