"""MASE and the coverage of the intervals, on each task of a folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from experiments.horizons import own
from experiments.horizons.rivals import Rivals
from experiments.horizons.tasks import read_reference, read_task
from experiments.markdown import print_header, print_row

RIVALS = "AutoETS", "AutoTheta", "LightGBM"
PUBLISHED = {"seasonal_naive": "Seasonal naive", "auto_ets": "AutoETS", "tirex": "TiRex"}


def report(folder: Path, names: Sequence[str] | None, rivals: Rivals | None) -> None:
    reference, others = read_reference(folder), RIVALS if rivals else ()
    published = (f"{name}, published" for name in PUBLISHED.values())
    print_header("MASE", "Task", ["jwerm", *others, "Seasonal naive", *published])
    table, coverage = [], {}
    for name in names or reference:
        task = read_task(folder, name)
        ours = own.forecast(task)
        theirs = [rivals.forecast(rival, task) for rival in others]
        scores = [task.mase(found) for found in (ours.values, *theirs, task.seasonal_naive())]
        table.append(scores + [reference[name].get(key, np.nan) for key in PUBLISHED])
        print_row(name, map(_score, table[-1]))
        coverage[name] = ours.coverage(task.actual())[:, [0, (task.horizon - 1) // 2, -1]].ravel()
    if ratios := [np.divide(row, row[-1]) for row in table if np.isfinite(row[-1])]:
        print_row("**geometric mean over TiRex**", map(_score, np.exp(np.log(ratios).mean(axis=0))))

    steps = (f"{level}%, {step}" for level in own.LEVELS for step in ("first", "middle", "last"))
    print_header("Coverage of the held-out targets, by step", "Task", steps)
    for name, shares in (coverage | {"**mean**": np.mean([*coverage.values()], axis=0)}).items():
        print_row(name, (f"{share:.1%}" for share in shares))


def _score(value: float) -> str:
    return f"{value:.3f}" if np.isfinite(value) else "n/a"
