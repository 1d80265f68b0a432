"""SAWS and ARW on their authors' own experiments, beside the figures that they published."""

from pathlib import Path

import numpy as np
from pyarrow import csv

import jwerm
from experiments.drift import arw, saws
from experiments.drift.window_fits import WindowFits, predict
from experiments.markdown import print_header, print_row
from jwerm.common.arrays import Reals

# From the saved outputs of real_electricity_prediction/main.ipynb in github.com/ch3702/SAWS.
ELECTRICITY_WINDOWS = (1, 7, 14, 30, 180, 365, 1826)
PUBLISHED_ELECTRICITY = (46.2427, 201.8341, 611.1451, 95.7082, 45.7789, 55.5508, 51.6716, 52.1490)
# From those of code-synthetic-data/figures.ipynb in github.com/eliselyhan/ARW, by noise deviation.
MEAN_WINDOWS = (1, 4, 16, 64, 256)
PUBLISHED_CONSTANT_MEAN = {
    1: (0.01505914, 0.04251311, 0.02511315, 0.01340073, 0.00992641, 0.01004731),
    10: (1.29260665, 4.11720648, 2.57221189, 1.39608199, 1.01460084, 0.98171329),
}
TRIAL_SEEDS = {1: range(20), 10: range(20, 40)}


def report(victoria: Path | None) -> None:
    if victoria is None:
        print("\nSAWS's electricity row is left out: give victoria_daily.csv with --victoria.")
    else:
        columns = ["SAWS", *(f"window {size}" for size in ELECTRICITY_WINDOWS)]
        print_header("SAWS on Victorian electricity demand", "Mean squared error", columns)
        for name, row in {
            "Published": PUBLISHED_ELECTRICITY,
            "Reproduced": electricity(victoria, delay=2),
            "With the freshest fit": electricity(victoria, delay=1),
        }.items():
            print_row(name, (f"{value:.4f}" for value in row))

    columns = ["ARW", *(f"window {size}" for size in MEAN_WINDOWS)]
    print_header("ARW on a constant mean", "Excess risk", columns)
    for noise, published in PUBLISHED_CONSTANT_MEAN.items():
        for name, row in {"published": published, "reproduced": constant_mean(noise)}.items():
            print_row(f"Noise {noise}, {name}", (f"{value:.8f}" for value in row))


def electricity(path: Path, delay: int) -> Reals:
    """The mean squared error of SAWS and of each fixed window, from the second row on.

    The authors score each fit one row late, which is a delay of 2, and forecast 0 before any fit.
    """
    X, y = _read_victoria(path)
    forecasts = [saws.forecast(X, y, delay, constant=10, relative=False, shortest=1)]
    fits = WindowFits(X, y, ELECTRICITY_WINDOWS)
    for size in ELECTRICITY_WINDOWS:
        coefficients = np.array([fits.coefficients(end, size) for end in range(len(y))])
        forecasts.append(predict(X, coefficients, delay))
    return np.mean((np.nan_to_num(forecasts) - y)[:, 1:] ** 2, axis=1)


def _read_victoria(path: Path) -> tuple[Reals, Reals]:
    """Each day's weather from 2016 to 2020, and the next day's demand."""
    table = csv.read_csv(path)
    low, high, sun, rain, demand = (
        np.array(table[name], dtype=float)
        for name in ("min_temperature", "max_temperature", "solar_exposure", "rainfall", "demand")
    )
    seen = np.flatnonzero(np.isfinite(sun))
    sun = np.interp(np.arange(len(sun)), seen, sun[seen])
    date = np.asarray(table["date"])
    days = (date >= np.datetime64("2016")) & (date < np.datetime64("2021"))
    weather = np.column_stack([low, high, sun, np.nan_to_num(rain)])
    return weather[days][:-1], 5e-4 * demand[days][1:]


def constant_mean(noise: int) -> Reals:
    """The excess risk of ARW's choice among five moving averages, then of fixed look-backs'."""
    held_out = np.random.RandomState(2024).randint(2, 5, size=100)
    return np.mean([_trial(held_out, noise, seed) for seed in TRIAL_SEEDS[noise]], axis=0)


def _trial(held_out: np.ndarray, noise: int, seed: int) -> Reals:
    truth, rng = 5.0, np.random.RandomState(seed)
    training = rng.normal(truth, noise, 3 * held_out.sum())
    validation = rng.normal(truth, noise, held_out.sum())
    candidates = _moving_averages(training, 3 * held_out)
    adaptive = [
        arw.winner(arw.Gaps.between((validation - means[:, None]) ** 2, held_out[:periods]), seed)
        for periods, means in enumerate(candidates, start=1)
    ]
    # Over a fixed look-back, the least squared error belongs to the candidate nearest its mean.
    distance = np.abs(_moving_averages(validation, held_out)[:, :, None] - candidates[:, None, :])
    choices = np.column_stack([adaptive, distance.argmin(axis=-1)])
    return np.mean((np.take_along_axis(candidates, choices, axis=1) - truth) ** 2, axis=0)


def _moving_averages(values: Reals, counts: np.ndarray) -> Reals:
    """At each period, the mean of all values in each window of periods: (periods, windows)."""
    by_period = np.stack([np.add.reduceat(values, np.cumsum(counts) - counts), counts])
    sums, rows = jwerm.weighted_risk(by_period, jwerm.Window(MEAN_WINDOWS), every_origin=True)
    return sums / rows
