"""A folder of tables, read as runs: a table, a delay and the rows to score."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv, parquet

from jwerm.common.arrays import Reals

READERS = {".parquet": parquet.read_table, ".csv": csv.read_csv}


@dataclass(frozen=True, eq=False)
class Run:
    """The complete rows of one table, oldest first.

    Attributes:
        series: Each row's series, or None if the table is not a panel.
        scored: The rows behind every figure.
        reference_loss: What reference.json gives for the best plain scheme, if anything.
    """

    table: str
    delay: int
    X: Reals
    y: Reals
    time: NDArray | None
    series: NDArray | None
    scored: NDArray[np.bool_]
    reference_loss: float | None

    @property
    def name(self) -> str:
        return f"{self.table}@{self.delay}"

    def per_series(self, forecast: Callable[[Reals, Reals, int], Reals]) -> Reals:
        """Calls ``forecast(X, y, delay)`` on each series alone, and restores the rows' order."""
        groups = _groups(self.series, len(self.y))
        parts = [forecast(self.X[rows], self.y[rows], self.delay) for rows in groups]
        return np.concatenate(parts)[np.argsort(np.concatenate(groups))]

    def loss(self, forecast: Reals) -> float:
        return float(np.mean((forecast - self.y)[self.scored] ** 2))


def read_runs(folder: Path) -> Iterator[Run]:
    """Every table with a column ``y`` at delay 1, and at the further delays of reference.json."""
    listing = folder / "reference.json"
    reference = json.loads(listing.read_text()) if listing.exists() else {}
    for path in sorted(folder.iterdir()):
        if not (read := READERS.get(path.suffix.lower())):
            continue
        table = read(path)
        if "y" not in table.column_names:
            continue
        X, y, time, series = _complete_rows(table)
        listed = {
            entry["delay"]: entry
            for name, entry in reference.items()
            if name.rpartition("@")[0] == path.stem
        }
        for delay in sorted({1, *listed}):
            entry = listed.get(delay, {})
            if "first_scored_row" in entry:
                scored = np.arange(len(y)) >= entry["first_scored_row"]
            else:
                scored = _after_warm_up(X, series, delay)
            if not scored.any():
                raise ValueError(f"{path} has too few complete rows to score at delay {delay}.")
            yield Run(path.stem, delay, X, y, time, series, scored, entry.get("best_plain"))


def _complete_rows(table: pa.Table) -> tuple[Reals, Reals, NDArray | None, NDArray | None]:
    if "time" in table.column_names and _is_ordered(table["time"].type):
        table = table.sort_by("time")
    features = [
        field.name
        for field in table.schema
        if field.name not in ("time", "series", "y") and _is_number(field.type)
    ]
    values = np.column_stack([np.asarray(table[name], dtype=float) for name in (*features, "y")])
    complete = np.isfinite(values).all(axis=1)
    time, series = (
        np.asarray(table[name])[complete] if name in table.column_names else None
        for name in ("time", "series")
    )
    return values[complete, :-1], values[complete, -1], time, series


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_ordered(kind: pa.DataType) -> bool:
    return _is_number(kind) or pa.types.is_temporal(kind)


def _groups(series: NDArray | None, rows: int) -> list[NDArray[np.intp]]:
    if series is None:
        return [np.arange(rows)]
    return [np.flatnonzero(series == name) for name in np.unique(series)]


def _after_warm_up(X: Reals, series: NDArray | None, delay: int) -> NDArray[np.bool_]:
    """From a tenth of the way into each series, or from where a backtest starts if later."""
    scored = np.zeros(len(X), dtype=bool)
    for rows in _groups(series, len(X)):
        scored[rows[max(len(rows) // 10, max(30, 2 * X.shape[1]) + delay) :]] = True
    return scored
