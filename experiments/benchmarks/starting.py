"""First calls in a fresh process, and the default backtest without the kernels."""

import json
import os
import subprocess
import sys

from experiments.benchmarks.measure import Target

# Prints the seconds that the import takes, and then a backtest with each of some settings.
_SCRIPT = """
import json, sys, time
from experiments.benchmarks.measure import table
rows, calls = json.loads(sys.argv[1])
X, y = table(rows, 8)
times = [time.perf_counter()]
from jwerm import backtest
times.append(time.perf_counter())
for settings in calls:
    backtest(X, y, **settings)
    times.append(time.perf_counter())
print(json.dumps([end - start for start, end in zip(times, times[1:])]))
"""


def _in_fresh_process(rows: int, *calls: dict[str, object]) -> list[float]:
    command = [sys.executable, "-c", _SCRIPT, json.dumps([rows, calls])]
    no_cache = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return json.loads(subprocess.check_output(command, env=no_cache))


def first_call() -> list[Target]:
    imported, first = min((_in_fresh_process(10_000, {"level": 90}) for _ in range(3)), key=sum)
    print(f"\nImport of backtest {imported:.2f} s; first call, with intervals, {first:.2f} s")
    return [Target("First backtest with intervals, after the import, seconds", first, high=1)]


def without_kernels() -> list[Target]:
    _, first, *later = _in_fresh_process(100_000, *[{"engine": "xla"}] * 3, *[{}] * 5)
    warm, native = min(later[:2]), min(later[2:])
    print(f"\n100,000 x 8: xla {first:.1f} s at first, then {warm:.2f} s; native {native:.2f} s")
    return [
        Target("Default backtest: xla / native, time", warm / native, high=15),
        Target("Default backtest on xla: compiling, seconds", first - warm, high=10),
    ]
