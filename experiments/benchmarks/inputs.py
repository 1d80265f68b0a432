"""Simulated inputs of one size, in each form that a public feature takes."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import jwerm
from experiments.benchmarks.measure import Reals, table

FEATURES, DAYS, STREAMS = 7, 500, 3


class Inputs:
    """What is costly is made on first use, which falls in the run that warms up."""

    def __init__(self, rows: int, folder: Path) -> None:
        self.rows, self.folder = rows, folder
        self.X, self.y = table(rows, FEATURES)
        rng = np.random.default_rng(1)
        self.classes = np.digitize(self.y, [-2, 0, 2])
        self.counts = rng.poisson(np.exp(self.y / self.y.std()))
        self.forecasts = self.y[:, None] + rng.normal(size=(rows, 5)) * np.arange(1, 6)
        self.days, self.shops = np.divmod(np.arange(rows), 20)

    @cached_property
    def hourly(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.X).add_prefix("x").assign(y=self.y)
        return frame.assign(time=pd.date_range("2000", periods=self.rows, freq="h"))

    @cached_property
    def rivals(self) -> pd.DataFrame:
        return pd.DataFrame(self.forecasts).add_prefix("forecast").assign(y=self.y)

    @cached_property
    def demand(self) -> pd.DataFrame:
        """One hourly series with a daily cycle."""
        cycle = 5 * np.sin(2 * np.pi * np.arange(self.rows) / 24)
        return self.hourly[["time"]].assign(y=50 + cycle + self.X[:, 0])

    @cached_property
    def sales(self) -> pd.DataFrame:
        """Daily series with a weekly cycle. More rows make more series, not longer ones."""
        day, shop = np.divmod(np.arange(self.rows), self.rows // DAYS)
        dates = np.datetime64("2020-01-01") + day
        sold = 50 + 5 * np.sin(2 * np.pi * day / 7 + shop) + self.X[:, 0]
        return pd.DataFrame({"unique_id": shop, "ds": dates, "y": sold})

    @cached_property
    def streams(self) -> list[jwerm.simulate.Stream]:
        return list(jwerm.simulate.hyperplanes(STREAMS, self.rows // STREAMS))

    @cached_property
    def homes(self) -> pd.DataFrame:
        """The streams as one long table."""
        frames = [
            pd.DataFrame(X).add_prefix("x").assign(y=y, home=home, time=self.hourly["time"])
            for home, (X, y) in enumerate(self.streams)
        ]
        return pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)

    @cached_property
    def windows(self) -> Reals:
        """The features in windows of 100 rows, one for each model that is to be compared."""
        return self.X.reshape(-1, 100, FEATURES)

    @cached_property
    def backtest(self) -> jwerm.Backtest:
        return jwerm.backtest(self.hourly, "y", level=90, progress=False)

    @cached_property
    def class_backtest(self) -> jwerm.ClassBacktest:
        return jwerm.backtest(self.X, self.classes, loss="multinomial", progress=False)

    @cached_property
    def forecast(self) -> jwerm.Forecast:
        return jwerm.forecast(self.sales, horizon=14, progress=False)

    @cached_property
    def transfer(self) -> jwerm.transfer.Transfer:
        return jwerm.transfer.run(self.streams, progress=False)

    def file(self, name: str, frame: pd.DataFrame) -> Path:
        """A table as CSV, Parquet or Excel, by the name's suffix. It is written only once."""
        path = self.folder / name
        if not path.exists():
            write = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
            write[path.suffix](path, index=False)
        return path
