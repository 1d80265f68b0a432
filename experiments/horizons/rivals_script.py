# /// script
# dependencies = ["statsforecast==2.1.1", "mlforecast==1.1.0", "lightgbm==4.7.0", "pyarrow"]
# ///
"""One rival's forecasts of one task. It runs without jwerm, on the folder that rivals.py fills."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import Differences, LocalStandardScaler
from statsforecast import StatsForecast, models

CORES = 2
RECENT_FOR_STATISTICS, RECENT_FOR_TREES = 500, 2 * 8760
# By the first letter of the dates' frequency: the main season, and LightGBM's date features.
CALENDARS = {
    "h": (24, ["hour", "dayofweek", "dayofyear"]),
    "D": (7, ["dayofweek", "day", "month", "dayofyear"]),
    "B": (5, ["dayofweek", "day", "month", "dayofyear"]),
    "W": (52, ["dayofyear"]),
    "M": (12, ["month"]),
    "Q": (4, ["quarter"]),
}
LONG_LAGS = {24: [25, 48, 72, 144, 167, 168, 169, 336], 7: [8, 14, 21, 28, 364, 365]}


class Problem(NamedTuple):
    table: pd.DataFrame
    horizon: int
    frequency: str | int
    season: int
    date_features: list[str | Callable[[pd.Series], pd.Series]]

    def split(self, held_out: int, recent: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give each series' recent history, and its window."""
        age = self.table.groupby("unique_id").cumcount(ascending=False) - held_out
        return self.table[age.between(0, recent - 1)], self.table[age.between(-self.horizon, -1)]


def read_problem(table: pd.DataFrame, horizon: int, season: int) -> Problem:
    table = table.rename(columns={"series": "unique_id", "time": "ds"})
    table["unique_id"] = table.unique_id.factorize()[0]

    def phase(times: pd.Series) -> pd.Series:
        return times % season

    if table.ds.dtype.kind != "M":
        return Problem(table, horizon, 1, season, [phase])
    table["ds"] = table.ds.dt.as_unit("ns")
    frequency = pd.infer_freq(table.ds[table.unique_id == 0])
    return Problem(table, horizon, frequency, *CALENDARS.get(frequency[0], (season, [])))


def statistical(problem: Problem, name: str, held_out: int) -> np.ndarray:
    history, _ = problem.split(held_out, RECENT_FOR_STATISTICS)
    model = getattr(models, name)(season_length=problem.season)
    cores = min(CORES, history.unique_id.nunique())
    forecaster = StatsForecast([model], problem.frequency, n_jobs=cores)
    return forecaster.forecast(problem.horizon, history[["unique_id", "ds", "y"]])[name].to_numpy()


def trees(problem: Problem, difference: int, held_out: int) -> np.ndarray:
    """One recursive model for all the series, of their standardised values or differences."""
    history, window = problem.split(held_out, RECENT_FOR_TREES)
    season, length = problem.season, history.groupby("unique_id").size().median()
    long_lags = LONG_LAGS.get(season, [season + 1, 2 * season])
    lags = {*range(1, max(season, 4) + 1), *(lag for lag in long_lags if lag < length / 2)}
    model = LGBMRegressor(
        objective="l1", n_estimators=200, n_jobs=CORES, verbose=-1, force_col_wise=True
    )
    forecaster = MLForecast(
        {"trees": model},
        problem.frequency,
        lags=sorted(lags),
        lag_transforms={1: [RollingMean(max(season, 4), 1), RollingMean(3 * max(season, 4), 1)]},
        date_features=problem.date_features,
        target_transforms=[
            *([Differences([difference])] if difference else []),
            LocalStandardScaler(),
        ],
    )
    forecaster.fit(history, static_features=[], dropna=False)
    plans = window.drop(columns="y") if window.shape[1] > 3 else None
    return forecaster.predict(problem.horizon, X_df=plans).trees.to_numpy()


def best_difference(problem: Problem, held_out: int, windows: int) -> int:
    """Choose among none, the first and the seasonal, on up to three windows before any scored."""
    earlier = [held_out + problem.horizon * (back + 1) for back in range(min(windows, 3))]

    def error(difference: int, held_out: int) -> float:
        history, window = problem.split(held_out, RECENT_FOR_TREES)
        changes = history.groupby("unique_id").y.diff(problem.season).abs()
        scales = window.unique_id.map(changes.groupby(history.unique_id).mean())
        return (abs(window.y - trees(problem, difference, held_out)) / scales[scales > 0]).mean()

    candidates = sorted({0, 1, problem.season})
    return min(candidates, key=lambda lag: sum(error(lag, held) for held in earlier))


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    job = json.loads((folder / "job.json").read_text())
    problem = read_problem(pd.read_parquet(folder / "table.parquet"), job["horizon"], job["season"])
    held_out, start = job["held_out"], time.perf_counter()
    if job["model"] == "LightGBM":
        forecast = partial(trees, problem, best_difference(problem, held_out[0], len(held_out)))
    else:
        forecast = partial(statistical, problem, job["model"])
    forecasts = np.reshape([*map(forecast, held_out)], (len(held_out), -1, problem.horizon))
    np.savez(folder / "found.npz", forecasts=forecasts, seconds=time.perf_counter() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
