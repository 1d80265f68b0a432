"""A task: a long table, and the windows at the end of each series that are held out in turn."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

KEY = ["series", "time"]
Windows = Float[np.ndarray, "windows series horizon"]


@dataclass(frozen=True)
class Task:
    """The table is sorted by series and time, and has a row for each period of a series.

    Attributes:
        season: That of MASE and of seasonal naive.
        held_out: For each window, earliest first, how many of each series' last rows are unknown.
        past_only: The features that are not known ahead.
    """

    table: pd.DataFrame
    horizon: int
    season: int
    held_out: Sequence[int]
    past_only: Sequence[str] = ()

    @property
    def has_dates(self) -> bool:
        return self.table.time.dtype.kind == "M"

    @property
    def known_ahead(self) -> list[str]:
        return [name for name in self.table if name not in (*KEY, "y", *self.past_only)]

    def history(self, held_out: int) -> pd.DataFrame:
        return self.table[self._later_rows >= held_out]

    def window(self, held_out: int) -> pd.DataFrame:
        return self.table[self._later_rows.between(held_out - self.horizon, held_out - 1)]

    def actual(self) -> Windows:
        targets = [self.window(held_out).y for held_out in self.held_out]
        return np.reshape(targets, (len(targets), -1, self.horizon))

    def seasonal_naive(self) -> Windows:
        steps = np.arange(self.horizon) % self.season - self.season
        return np.array([[y[steps - held] for y in self._targets] for held in self.held_out])

    def mase(self, forecasts: Windows) -> float:
        """A history that repeats itself exactly has no scale, and so is left out."""
        if not np.isfinite(forecasts).all():
            return np.nan
        changes = [abs(y[self.season :] - y[: -self.season]) for y in self._targets]
        scales = np.array([[np.nanmean(own[:-held]) for own in changes] for held in self.held_out])
        errors = np.nanmean(abs(forecasts - self.actual()), axis=2)
        return float(np.mean(errors[scales > 0] / scales[scales > 0]))

    @cached_property
    def _later_rows(self) -> pd.Series:
        return self.table.groupby("series").cumcount(ascending=False)

    @cached_property
    def _targets(self) -> list[np.ndarray]:
        return [y.to_numpy(float) for _, y in self.table.groupby("series").y]


def read_reference(folder: Path) -> dict[str, dict]:
    return json.loads((folder / "reference.json").read_text("utf-8"))


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path).sort_values(KEY, ignore_index=True)


def read_task(folder: Path, name: str) -> Task:
    entry = read_reference(folder)[name]
    horizon = entry["horizon"]
    held_out = range(entry["windows"] * horizon, 0, -horizon)
    return Task(read_table(folder / f"{name}.parquet"), horizon, entry["season"], held_out)
