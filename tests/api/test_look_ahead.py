"""Nothing that is unknown at a row may change its output, or any before it, by a single bit."""

import numpy as np
import pytest
from oracles import drifting, every_family

import jwerm
from jwerm.backends import library

KEEP = ["predictions", "coefficients", "leverage"]
PENALTIES = jwerm.Linear(ridge=[0, 3], anchor=[0, 5])
RUNS = {
    "walk": (jwerm.walk_forward, {"weights": every_family()[0], "model": PENALTIES}),
    "walk-keep": (
        jwerm.walk_forward,
        {"weights": every_family()[0], "model": PENALTIES, "keep": KEEP},
    ),
    "ball": (
        jwerm.walk_forward,
        {
            "weights": jwerm.Brown(0.08) + jwerm.Window(40),
            "model": jwerm.Linear(radius=[0.3, 2, 50]),
        },
    ),
    "default": (jwerm.backtest, {"keep": KEEP}),
    "own-grid": (jwerm.backtest, {"weights": every_family()[0], "model": PENALTIES, "keep": KEEP}),
}


def awkward(seed):
    """Gaps, a flag that is late and first absurd, wild cells, a glitch, and a jump."""
    X, y = drifting(seed)
    X[:, 2] = 0
    X[50, 2], X[[75, 110, 111], 2] = 1e6, 1
    X[3, 1], y[[20, 90]] = 1e7, -1e7
    X[62:67, 1] = 1e5
    y[130:] += 1e4
    return X, y


def futures(X, y, row, delay, rng):
    """The same past with other futures: random, missing, absurd, and none at all."""
    for scale in (1, np.nan, 1e12):
        other_X, other_y = X.copy(), y.copy()
        unknown = other_X[row + 1 :], other_y[max(row + 1 - delay, 0) :]
        for values in unknown:
            values[:] = rng.normal(size=values.shape)
            values[:40] *= scale
        yield other_X, other_y
    if row >= 60:
        yield X[: row + 1], y[: row + 1]


@pytest.mark.optimised
@pytest.mark.covering
@pytest.mark.exhaustive(engine="xla", name="walk")
@pytest.mark.exhaustive(engine="xla", name="own-grid")
@pytest.mark.exhaustive(engine="xla", name="walk-keep")
@pytest.mark.parametrize(("delay", "every"), [(1, 1), (2, 1), (13, 1), (3, 4)])
@pytest.mark.parametrize("name", RUNS)
def test_the_future_changes_nothing(name, delay, every, engine, blocks_of):
    run, options = RUNS[name]
    blocks_of(64)
    rng = np.random.default_rng([delay, every])
    X, y = awkward(delay)

    def outputs(X, y):
        result = run(X, y, **options, delay=delay, refit_every=every, engine=engine)
        names = [n for n in ("forecast", "shrunk", *KEEP) if getattr(result, n, None) is not None]
        return {name: getattr(result, name) for name in names}

    whole = outputs(X, y)
    rows = [rng.integers(20, 45), 74 + delay, rng.integers(60, 159), 130 + delay, 66 + delay]
    for row in rows if engine == "native" and library.level() == library.levels()[0] else rows[1:3]:
        for other in futures(X, y, row, delay, rng):
            for name, values in outputs(*other).items():
                np.testing.assert_array_equal(values[: row + 1], whole[name][: row + 1], name)


@pytest.mark.parametrize("features", [2, 12])
@pytest.mark.parametrize("weights", [jwerm.Exponential([50, np.inf]), jwerm.Window([64, 100])])
def test_a_clipped_feature_is_clipped_whether_or_not_its_target_is_known(weights, features, native):
    """With only forecasts wanted, a kernel may take them from the rows that it adds."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, features))
    X[[180, 210, 240], 0] = 1000
    y = X.sum(axis=1) + 0.1 * rng.normal(size=300)

    def run(X, y):
        return jwerm.backtest(X, y, weights, select="leader", keep="predictions", engine=native)

    whole = run(X, y)
    assert 240 in whole.clipped
    for row in 179, 240:
        unknown = run(X[: row + 1], np.append(y[:row], np.nan))
        np.testing.assert_array_equal(unknown.predictions, whole.predictions[: row + 1])


@pytest.mark.parametrize("delay", [1, 5])
def test_a_target_is_used_as_soon_as_it_is_known(delay, either_engine):
    X, y = drifting(0, gaps=False)
    changed = y + (np.arange(160) == 100)
    before, after = (jwerm.backtest(X, t, delay=delay, engine=either_engine) for t in (y, changed))
    assert np.flatnonzero(np.abs(before.forecast - after.forecast) > 0)[0] == 100 + delay


@pytest.mark.covering
@pytest.mark.parametrize("size", [1, 7, 31, 76])
@pytest.mark.parametrize("name", RUNS)
def test_the_block_size_changes_nothing(name, size, native, blocks_of):
    (run, options), (X, y) = RUNS[name], awkward(0)
    field = "forecast" if run is jwerm.backtest else "predictions"
    whole = getattr(run(X, y, **options, delay=1 + size % 2 * 2, engine=native), field)
    blocks_of(size)
    pieces = getattr(run(X, y, **options, delay=1 + size % 2 * 2, engine=native), field)
    np.testing.assert_array_equal(pieces, whole)
