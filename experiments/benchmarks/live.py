"""One forecast and one update at a time."""

from river.linear_model import BayesianLinearRegression

import jwerm
from experiments.benchmarks.measure import Target, seconds, table

PAST, STEPS = 1000, 4096


def step() -> list[Target]:
    """The mean over many steps, so that work done only now and then is counted."""
    X, y = table(PAST + STEPS, 8)
    forecaster = jwerm.Forecaster().fit(X[:PAST], y[:PAST])
    model = BayesianLinearRegression()
    dicts, targets = [dict(enumerate(row)) for row in X[PAST:].tolist()], y[PAST:].tolist()

    def own() -> None:
        for t in range(PAST, PAST + STEPS):
            forecaster.predict(X[t : t + 1])
            forecaster.partial_fit(X[t : t + 1], y[t : t + 1])

    def river() -> None:
        for features, target in zip(dicts, targets, strict=True):
            model.predict_one(features)
            model.learn_one(features, target)

    own(), river()
    mine, theirs = (1e6 * seconds(run) / STEPS for run in (own, river))
    print(f"\nOne forecast and update at 8 features: jwerm {mine:.1f} µs; river {theirs:.1f} µs")
    return [Target("Live step / river's step, time", mine / theirs, high=5)]
