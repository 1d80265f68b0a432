"""How often `changes` names and dates a break in one of seven slopes, and how often it errs."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import jwerm
from experiments.markdown import print_header, print_row
from jwerm.common.arrays import Reals

FEATURES, SIZE, WITHIN = 7, 1.5, 15


class Case(NamedTuple):
    """A process. Its ``noise`` and ``features`` have these autocorrelations, and unit variance.

    Attributes:
        breaks: For each break, the columns that jump. They are spread over the history.
        drift: A gradual change in the level or a slope, or with "walks", in all of them.
    """

    breaks: tuple[tuple[int, ...], ...] = ()
    noise: float = 0.0
    features: float = 0.0
    correlation: float = 0.0
    heavy_tails: bool = False
    changing_variance: bool = False
    drift: str = ""


ONE = ((3,),)
CASES = {
    "One slope": Case(ONE),
    "One slope, correlation 0.9": Case(ONE, correlation=0.9),
    "One slope, correlation 0.5, AR 0.9 noise": Case(ONE, 0.9, correlation=0.5),
    "One slope, AR 0.9 features and noise": Case(ONE, 0.9, 0.9),
    "One slope, AR 0.9 features": Case(ONE, features=0.9),
    "The level": Case(((0,),)),
    "The level, AR 0.5 noise": Case(((0,),), 0.5),
    "Two slopes together, correlation 0.5": Case(((2, 5),), correlation=0.5),
    "Three slopes in turn, correlation 0.5": Case(((2,), (5,), (1,)), correlation=0.5),
    "One slope three times": Case(3 * ONE),
    "No break, AR 0.5 noise": Case(noise=0.5),
    "No break, AR 0.8 noise": Case(noise=0.8),
    "No break, AR 0.95 noise": Case(noise=0.95),
    "No break, AR 0.95 features and noise": Case(noise=0.95, features=0.95),
    "No break, AR 0.8 noise, Student's t(3)": Case(noise=0.8, heavy_tails=True),
    "No break, AR 0.8 noise of changing variance, AR 0.9 features": Case(
        noise=0.8, features=0.9, changing_variance=True
    ),
    "A random walk": Case(drift="walk"),
    "A ramp over a fifth of the rows": Case(drift="ramp"),
    "A wave": Case(drift="wave"),
    "Random walks in all, AR 0.9 features": Case(features=0.9, correlation=0.5, drift="walks"),
}


def report(runs: int = 150) -> None:
    columns = ["Any change reported", f"All named, within {WITHIN} rows", "Range holds the date"]
    print_header(f"Abrupt changes, in {runs} runs of 1,000 to 5,000 rows", "Process", columns)
    for seed, (name, case) in enumerate(CASES.items()):
        random, reported, named, held = np.random.default_rng(100 + seed), [], [], []
        for _ in range(runs):
            X, y, truth = _simulate(case, random)
            # The search is the same whatever the grid, so a small one saves time.
            found = jwerm.backtest(X, y, jwerm.Expanding(), progress=False).changes
            matches = [(row, found[found.feature == feature]) for row, feature in truth]
            reported.append(len(found) > 0)
            named.append(all((abs(own.time - row) <= WITHIN).any() for row, own in matches))
            if len(found) == len(truth):
                held += [any((own.earliest < row) & (row <= own.latest)) for row, own in matches]
        shares = reported, named if case.breaks else [], held
        print_row(name, (f"{np.mean(own):.1%}" if own else "" for own in shares))


def _simulate(
    case: Case, random: np.random.Generator
) -> tuple[Reals, Reals, list[tuple[int, str]]]:
    """Give the features, the target, and the row and the feature of each break."""
    rows = int(random.choice([1000, 2000, 5000]))
    time = np.arange(rows) / rows
    shocks = random.normal(size=(rows, FEATURES + 1))
    mixed = (
        np.sqrt(1 - case.correlation) * shocks[:, 1:] + np.sqrt(case.correlation) * shocks[:, :1]
    )
    X = _autoregressive(mixed, case.features)
    shocks = (
        random.standard_t(3, rows) / np.sqrt(3) if case.heavy_tails else random.normal(size=rows)
    )
    noise = _autoregressive(shocks, case.noise)
    if case.changing_variance:
        noise *= np.exp(0.7 * _autoregressive(random.normal(size=rows), 0.98))

    coefficients, truth = np.tile(random.normal(size=FEATURES + 1), (rows, 1)), []
    for k, columns in enumerate(case.breaks):
        row = int(rows * (k + random.uniform(0.1, 0.9)) / len(case.breaks))
        coefficients[row:, columns] += SIZE * random.choice([-1, 1], len(columns))
        truth += [(row, f"x{column - 1}" if column else "intercept") for column in columns]
    walks = random.normal(size=coefficients.shape).cumsum(axis=0) / np.sqrt(rows)
    if case.drift == "walks":
        coefficients += SIZE * walks
    elif case.drift:
        paths = {
            "walk": walks[:, 0],
            "ramp": np.clip(5 * (time - random.uniform(0.1, 0.9)), -0.5, 0.5),
            "wave": np.sin(2 * np.pi * (random.uniform(1, 5) * time + random.random())),
        }
        coefficients[:, random.integers(2)] += SIZE * paths[case.drift]
    return X, coefficients[:, 0] + (coefficients[:, 1:] * X).sum(axis=1) + noise, truth


def _autoregressive(shocks: Reals, persistence: float) -> Reals:
    innovations = np.concatenate([shocks[:1], np.sqrt(1 - persistence**2) * shocks[1:]])
    return lfilter([1], [1, -persistence], innovations, axis=0)
