"""The default transfer on hyperplanes: against separate backtests, and against its own rows."""

from functools import partial

import jwerm
from experiments.benchmarks.measure import Target, seconds
from jwerm.simulate import hyperplanes


def scaling() -> list[Target]:
    many, short, long = hyperplanes(100), hyperplanes(5), hyperplanes(5, 100_000)

    def separately() -> None:
        for X, y in many:
            jwerm.backtest(X, y, progress=False)

    run = partial(jwerm.transfer.run, progress=False)
    jobs = {
        "100 separate default backtests of 10,000 rows": separately,
        "Transfer among those 100": partial(run, many),
        "Transfer among 5 streams of 10,000 rows": partial(run, short),
        "Transfer among 5 streams of 100,000 rows": partial(run, long),
    }
    print("\n| Job, at 10 features | Seconds |\n|---|--:|")
    times = []
    for name, job in jobs.items():
        times.append(seconds(job, 3))  # The first run compiles, and is not the best.
        print(f"| {name} | {times[-1]:.2f} |", flush=True)
    return [
        Target("Transfer among 100 streams / their backtests, time", times[1] / times[0], high=5),
        Target("Transfer, ten times the rows: time", times[3] / times[2], high=12),
    ]
