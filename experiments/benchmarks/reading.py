"""Reading clean files of a million rows: time against pandas parsing the dates, and memory."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from experiments.benchmarks.measure import Target, seconds, table
from jwerm.io import read_table

ROWS = 1_000_000
DAY_FIRST = "%d/%m/%Y %H:%M"

# The first, small read loads the libraries. VmHWM, unlike ru_maxrss, is not inherited.
_PEAK = """
import re, sys
from pathlib import Path
from jwerm.io import read_table
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
read_table(sys.argv[1], target="y")
before = peak()
read_table(sys.argv[2], target="y")
print(peak() - before)
"""


def against_pandas() -> list[Target]:
    import pandas as pd
    import polars as pl

    X, y = table(ROWS, 8)
    times = np.datetime64("2000-01-01", "ms") + np.arange(ROWS) * np.timedelta64(10, "m")
    plain = pl.DataFrame({"time": times, **{f"x{i}": x for i, x in enumerate(X.T)}, "y": y})
    shops = np.random.default_rng(0).choice(["north", "south", "east", "west"], ROWS)
    iso = partial(pl.DataFrame.write_csv, datetime_format="%Y-%m-%dT%H:%M:%S")
    day_first = partial(pl.DataFrame.write_csv, datetime_format=DAY_FIRST)
    dated = partial(pd.read_csv, parse_dates=["time"])
    files = {
        "CSV, ISO times": (plain, iso, dated),
        "CSV, four decimals": (plain, partial(iso, float_precision=4), dated),
        "CSV, a text category": (plain.with_columns(shop=shops), iso, dated),
        "CSV, day-first dates": (plain, day_first, partial(dated, date_format=DAY_FIRST)),
        "Parquet": (plain, pl.DataFrame.write_parquet, pd.read_parquet),
    }
    arrays = 8 * ROWS * plain.width
    print(f"\n| A time and 9 numbers ({arrays / 1e6:.0f} MB as arrays) | File, MB ", end="")
    print("| jwerm, s | pandas, s | Peak / file | Peak / arrays |\n|---|--:|--:|--:|--:|--:|")
    targets = []
    with tempfile.TemporaryDirectory() as folder:
        small, path = Path(folder, "small"), Path(folder, "large")
        for name, (frame, write, peer) in files.items():
            write(frame.head(5000), small)
            write(frame, path)
            ours = seconds(partial(read_table, path, target="y"), 3)
            theirs = seconds(partial(peer, path), 3)
            peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, small, path]))
            size = path.stat().st_size
            print(
                f"| {name} | {size / 1e6:.0f} | {ours:.2f} | {theirs:.2f} "
                f"| {peak / size:.2f} | {peak / arrays:.2f} |",
                flush=True,
            )
            if peer is not pd.read_parquet:
                targets.append(Target(f"Reading {name} / pandas, time", ours / theirs, high=1.5))
    return targets
