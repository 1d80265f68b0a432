"""One forecast and one update at a time."""

from collections.abc import Callable, Iterator
from time import perf_counter

import pandas as pd
from river.linear_model import BayesianLinearRegression

import jwerm
from experiments.benchmarks.measure import Target, table

PAST, STEPS, RUNS = 1000, 4096, 6
ROWS = PAST + RUNS * STEPS
X, Y = table(ROWS, 8)

Step = Callable[[int], object]


def _river() -> Step:
    model, dicts, y = (
        BayesianLinearRegression(),
        [dict(enumerate(x)) for x in X.tolist()],
        Y.tolist(),
    )
    return lambda t: (model.predict_one(dicts[t]), model.learn_one(dicts[t], y[t]))


def _plain() -> Step:
    live = jwerm.Forecaster().fit(X[:PAST], Y[:PAST])
    return lambda t: (live.predict(X[t : t + 1]), live.partial_fit(X[t : t + 1], Y[t : t + 1]))


def _with_intervals() -> Step:
    live = jwerm.Forecaster(level=90).fit(X[:PAST], Y[:PAST])
    return lambda t: (
        live.predict(X[t : t + 1]),
        live.predict_interval(X[t : t + 1], 90),
        live.partial_fit(X[t : t + 1], Y[t : t + 1]),
    )


def _with_rows(frame: pd.DataFrame, rows: list, time: str | None = None) -> Step:
    live = jwerm.Forecaster(time=time).fit(frame[:PAST], Y[:PAST])
    return lambda t: (live.predict(rows[t]), live.partial_fit(rows[t], Y[t]))


def _cases() -> Iterator[tuple[str, Step, float]]:
    """Each has a name and a bound. Its rows are made beforehand, as river's are."""
    frame = pd.DataFrame(X).add_prefix("x")
    dated = frame.assign(date=pd.date_range("2020-01-01", periods=len(X), freq="h"))
    yield "Live step", _plain(), 5
    yield "With intervals", _with_intervals(), 10
    yield "With a time column, in a dict", _with_rows(dated, dated.to_dict("records"), "date"), 10
    yield "With a one-row frame", _with_rows(frame, [frame[t : t + 1] for t in range(ROWS)]), 10
    rows = [dated[t : t + 1] for t in range(ROWS)]
    yield "With a time column, in a one-row frame", _with_rows(dated, rows, "date"), 10


def _microseconds(step: Step) -> float:
    """The mean over many steps, so that work done only now and then is counted."""
    times = []
    for start in range(PAST, ROWS, STEPS):
        began = perf_counter()
        for t in range(start, start + STEPS):
            step(t)
        times.append(perf_counter() - began)
    return 1e6 * min(times[1:]) / STEPS


def step() -> list[Target]:
    theirs, targets = _microseconds(_river()), []
    print(f"\nOne forecast and update at 8 features: river {theirs:.1f} µs")
    for name, own, bound in _cases():
        mine = _microseconds(own)
        print(f"{name}: {mine:.1f} µs")
        targets.append(Target(f"{name} / river's step, time", mine / theirs, high=bound))
    return targets
