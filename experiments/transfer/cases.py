"""The sets of streams, each with the settings that the paper's authors use for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.svm import SVR

from jwerm import io, simulate
from jwerm.transfer.detectors import DETECTORS

PARTS = "following", "heating", "hyperplanes", "streams"
FAULTS = {"A": None, "B": "failure", "C": "intermittent", "D": "deterioration"}
PLANES = {
    "window": 30,
    "drift_threshold": 0.6,
    "tolerance": 0.01,
    "model": SVR(kernel="linear", C=1, epsilon=0.01),
}
HEATING = {
    "window": 700,
    "drift_threshold": 0.6,
    "tolerance": 0.5,
    "model": SVR(gamma=0.001, C=5, epsilon=0.001),
}
FOLLOWING = {"window": 90, "warm_up": 3.0}  # The rest is the preset's own.


@dataclass(frozen=True)
class Size:
    rows: int
    variants: tuple[str, ...]
    homes: int
    days: int
    counts: tuple[int, ...]
    rows_for_counts: int
    draws: int  # Of random bases.


SIZES = {
    "quick": Size(1100, ("sudden A",), 2, 50, (2, 4), 700, 1),
    "full": Size(
        10_000,
        tuple(f"{drift} {variant}" for drift in ("sudden", "gradual") for variant in FAULTS),
        5,
        365,
        (2, 5, 7, 12, 17, 25, 40),
        3000,
        3,
    ),
}


Stream = tuple[np.ndarray, np.ndarray]
"""Features and targets."""


class Case(NamedTuple):
    part: str
    name: str
    streams: list[Stream]
    settings: dict[str, object]
    draws: int
    detectors: tuple[str, ...] = DETECTORS


def cases(parts: list[str], size: Size, journeys: Path | None) -> list[Case]:
    found = []
    if "heating" in parts:
        homes = simulate.heating(size.homes, size.days)
        found.append(Case("heating", "heating", homes, HEATING, size.draws))
    if "following" in parts and journeys:
        streams = [_journey(file) for file in sorted(journeys.glob("*.csv"))]
        found.append(Case("following", "following", streams, FOLLOWING, size.draws))
    for name in size.variants * ("hyperplanes" in parts):
        found.append(Case("hyperplanes", name, _planes(name, 5, size.rows), PLANES, size.draws))
    for count in size.counts * ("streams" in parts):
        streams = _planes("sudden A", count, size.rows_for_counts)
        found.append(Case("streams", f"{count} streams", streams, PLANES, 1, ("adwin",)))
    return found


def _planes(name: str, streams: int, rows: int) -> list[Stream]:
    drift, variant = name.split()
    return simulate.hyperplanes(streams, rows, drift=drift, fault=FAULTS[variant])


def _journey(file: Path) -> Stream:
    """Without its times: all the journeys start together, and advance row for row."""
    table = io.read_table(file, target="FollowingTime")
    return np.column_stack(list(table.features.values())), table.target
