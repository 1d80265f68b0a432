"""What the other streams add, whether pieces equal one run, and what the forecaster costs.

python -m experiments.transfer.live gains|pieces|cost [--data FOLDER]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import jwerm
from jwerm import simulate, transfer


class Case(NamedTuple):
    name: str
    streams: list[tuple[np.ndarray, np.ndarray]]
    window: int = 90
    delay: int = 1
    times: list[np.ndarray] | None = None


def journeys(data: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    files = sorted((data / "following_distance").glob("*.csv"))
    tables = [pd.read_csv(file).drop(columns="Time").to_numpy(float) for file in files]
    return [(table[:, :-1], table[:, -1]) for table in tables]


def heating(data: Path) -> Case:
    """The authors' five homes overlap row for row, so only their calendar is a fair clock."""
    tables = [pd.read_csv(file) for file in sorted((data / "heating").glob("*.csv"))]
    features = ["time", "oTemp", "rain", "dayOfWeek"]
    streams = [(table[features].to_numpy(float), table.dTemp.to_numpy()) for table in tables]
    times = [
        (
            pd.to_datetime(own.date) + pd.to_timedelta(own.time // 100 * 60 + own.time % 100, "m")
        ).to_numpy()
        for own in tables
    ]
    return Case("The authors' heating data, on their calendar", streams, 700, times=times)


def gains(data: Path | None) -> None:
    planes = [(X, y) for X, y in simulate.hyperplanes(5, 5000, seed=1)]
    many = [(X, y) for X, y in simulate.hyperplanes(20, 1500, seed=1)]
    apart = [
        (X, y)
        for X, y in (
            simulate.hyperplanes(1, 2000, recurring=False, seed=seed)[0] for seed in range(5)
        )
    ]
    cases = [
        Case("5 hyperplanes of 5,000 rows", planes),
        Case("The same, with a delay of 10", planes, delay=10),
        Case("20 hyperplanes of 1,500 rows", many),
        Case("5 hyperplanes of 2,000 rows, with no recurrence", apart),
    ]
    if data:
        found = journeys(data)
        cases[:0] = (
            Case("The 6 journeys", found),
            Case("The same, with a delay of 5", found, delay=5),
            heating(data),
        )
    print("| Streams | Default alone | By itself | Together | The others add | Worst stream |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in cases:
        run = partial(transfer.run, window=case.window, delay=case.delay, progress=False)
        together = run(case.streams, time=case.times).by_stream
        singly = np.mean([run([stream]).by_stream.r2 for stream in case.streams])
        mean, worst = together.r2.mean(), (together.r2 - together.alone_r2).min()
        print(
            f"| {case.name} | {together.alone_r2.mean():.4f} | {singly:.4f} | {mean:.4f} | "
            f"{mean - singly:+.4f} | {worst:+.4f} |",
            flush=True,
        )


def pieces(data: Path | None) -> None:
    streams = journeys(data) if data else [(X, y) for X, y in simulate.hyperplanes(5, 3000)]
    X, y = (np.concatenate(each) for each in zip(*streams, strict=True))
    step = np.concatenate([np.arange(len(own)) for _, own in streams])
    name = np.arange(len(streams)).repeat([len(own) for _, own in streams])
    piece = np.sort(np.random.default_rng(0).choice(step.max(), 19, replace=False)).searchsorted(
        step
    )
    for delay in 1, 5:
        whole = np.concatenate(transfer.run(streams, delay=delay, progress=False).predictions)
        live, found = transfer.Forecaster(delay=delay), np.empty(len(y))
        with tempfile.TemporaryDirectory() as folder:
            for at in (piece == each for each in np.unique(piece)):
                found[at] = live.partial_fit(X[at], y[at], time=step[at], series=name[at]).forecast_
                live.save(path := Path(folder, "state.npz"))
                live = transfer.Forecaster.load(path)
            size = path.stat().st_size / (X.nbytes + y.nbytes)
        assert (np.isnan(found) == np.isnan(whole)).all()
        gap = np.nanmax(np.abs(found - whole))
        print(f"Delay {delay}: largest difference {gap:.1e}; the file is {size:.1f} of the rows.")


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def cost(_: Path | None) -> None:
    run = partial(transfer.run, progress=False)
    run(simulate.hyperplanes(70, 400))  # This compiles.
    streams = simulate.hyperplanes(100)
    own = cpu_seconds(lambda: [jwerm.backtest(X, y, progress=False).forecast for X, y in streams])
    shared = cpu_seconds(partial(run, streams))
    print(f"100 streams: backtests {own:.1f} s, transfer {shared:.1f} s, ratio {shared / own:.2f}")


def step(_: Path | None) -> None:
    transfer.run(simulate.hyperplanes(5, 400), progress=False)  # This compiles.
    for rows in 10_000, 100_000:
        X, y = (np.stack(each, axis=1) for each in zip(*simulate.hyperplanes(5, rows), strict=True))
        ticks, name = np.divmod(np.arange(5 * (rows - 20)), 5)
        live = transfer.Forecaster()
        past = X[:-20].reshape(len(ticks), -1), y[:-20].ravel()
        whole = cpu_seconds(partial(live.partial_fit, *past, time=ticks, series=name))
        each = [
            cpu_seconds(partial(live.partial_fit, X[t], y[t], time=t, series=np.arange(5)))
            for t in range(rows - 20, rows)
        ]
        print(
            f"5 streams of {rows:,} rows: {whole:.2f} s, and one more step {np.median(each):.3f} s"
        )


if __name__ == "__main__":
    parts = {"gains": gains, "pieces": pieces, "cost": cost, "step": step}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="Holds following_distance/ and heating/.")
    given = parser.parse_args()
    parts[given.part](given.data)
