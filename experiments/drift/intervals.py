"""How often the default's intervals hold the target, and how wide they are."""

from pathlib import Path

import numpy as np

from experiments.drift import backtests
from experiments.drift.runs import read_runs
from experiments.markdown import print_header, print_row

LEVEL = 90


def report(folder: Path) -> None:
    columns = ["Coverage", "Mean width", "Width / target's deviation", "Rows without finite bounds"]
    print_header(f"{LEVEL}% intervals", "Run", columns)
    for run in read_runs(folder):
        lower, upper = (bound[run.scored] for bound in backtests.interval(run, LEVEL))
        y, widths = run.y[run.scored], upper - lower
        # An infinite interval covers and a missing one does not; neither has a width to average.
        finite = np.isfinite(widths)
        coverage, width = np.mean((lower <= y) & (y <= upper)), widths[finite].mean()
        note = " (0/1 target, not regression)" if np.isin(run.y, (0, 1)).all() else ""
        cells = [
            f"{coverage:.1%}",
            f"{width:.4g}",
            f"{width / y.std():.2f}",
            f"{(~finite).sum():,}",
        ]
        print_row(run.name + note, cells)
