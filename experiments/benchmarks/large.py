"""The whole command on a Parquet file of 50 million rows: its peak memory, and its rate.

``JWERM_LARGE_ROWS`` sets another size. The file and its unpacked columns need 200 bytes a row in
the temporary folder.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jwerm
from experiments.benchmarks.measure import Target, seconds

ROWS, IN_MEMORY, FEATURES, _GROUP = 50_000_000, 5_000_000, 8, 1_000_000

# VmHWM, unlike ru_maxrss, is not inherited. It counts the mapped pages that have been touched.
_COMMAND = """
import atexit, re, sys
from pathlib import Path
from jwerm.cli import main
@atexit.register
def peak():
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1], file=sys.stderr)
main()
"""


def from_parquet(rows: int | None = None) -> list[Target]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = rows or int(os.environ.get("JWERM_LARGE_ROWS", ROWS))
    first = min(rows, IN_MEMORY)
    in_memory = _rate_in_memory(first)
    print(f"\n| {rows:,} rows by {FEATURES} features | s | Million rows a second | Peak, GB |")
    print(f"|---|--:|--:|--:|\n| Arrays in memory, warm, the first {first:,} rows ", end="")
    print(f"| {first / in_memory:.1f} | {in_memory / 1e6:.2f} | |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path, schema = Path(folder, "large.parquet"), pa.table(next(_pieces(1))).schema
        with pq.ParquetWriter(path, schema) as writer:
            for piece in _pieces(rows):
                writer.write_table(pa.table(piece))
        os.sync()  # Or the command would wait for this file to reach the disk.
        out = "--out", Path(folder, "forecasts.parquet")
        took, peak = _command(path, rows, "--out", *out)
        peaks = peak, _command(path, rows, "and --report", *out, "--report", f"{path}.html")[1]
    return [
        Target("From Parquet: peak memory, GB", max(peaks), high=2),
        Target("From Parquet / in memory, rows a second", rows / took / in_memory, low=0.8),
    ]


def _pieces(rows: int) -> Iterator[dict[str, np.ndarray]]:
    """A row a second: normal features, unit noise, and slopes that swing slowly."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, _GROUP):
        at = np.arange(start, min(start + _GROUP, rows))
        y, *X = rng.normal(size=(1 + FEATURES, len(at)))
        for j, column in enumerate(X):
            y += column * (1 + np.sin(at / 20_000 + j))
        features = {f"x{j}": column for j, column in enumerate(X)}
        yield {"time": np.datetime64("2020", "us") + at.view("m8[s]"), **features, "y": y}


def _rate_in_memory(rows: int) -> float:
    pieces = list(_pieces(rows))
    times, *X, y = (np.concatenate([piece[name] for piece in pieces]) for name in pieces[0])
    X = np.column_stack(X)
    jwerm.backtest(X[:100_000], y[:100_000], time=times[:100_000])
    return rows / seconds(lambda: jwerm.backtest(X, y, time=times, progress=False), 2)


def _command(path: Path, rows: int, label: str, *options: str | Path) -> tuple[float, float]:
    """Seconds from the start of a fresh process to its end, and its peak in GB."""
    line = "backtest", path, "--target", "y", "--time", "time", "--json", *options
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _COMMAND, *line], capture_output=True, check=True)
    took, peak = time.perf_counter() - start, 1024 * int(done.stderr.split()[-1]) / 1e9
    assert json.loads(done.stdout)["rows"] == rows
    print(
        f"| The command, {label} | {took:.1f} | {rows / took / 1e6:.2f} | {peak:.2f} |", flush=True
    )
    return took, peak


if __name__ == "__main__":
    print(*from_parquet(*map(int, sys.argv[1:])), sep="\n")
