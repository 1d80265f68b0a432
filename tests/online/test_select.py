"""The running leader, and the half-life that gradient descent tunes."""

import numpy as np
import pytest
from oracles import dated, dense_fit, drifting

import jwerm
from jwerm import Exponential, Gradient, InputError, Linear, Window, backends
from jwerm.numerics import problems
from jwerm.online.aggregators.descent import PastLoss


@pytest.mark.parametrize("delay", [1, 5])
@pytest.mark.parametrize("grid", [None, Window([8, 40]) + jwerm.Brown(0.05)])
def test_the_leader_has_the_least_loss_so_far(grid, delay):
    X, y = drifting(0, 400)
    own = np.arange(400) % 3
    result = jwerm.backtest(
        X, y, grid, select="leader", delay=delay, score_weight=own, keep="predictions"
    )
    P, full = (
        result.predictions,
        jwerm.walk_forward(X, y, jwerm.Expanding(), delay=delay).predictions,
    )
    losses = np.where(result.scored[:, None], (np.where(np.isnan(P), full, P) - y[:, None]) ** 2, 0)
    rows = np.flatnonzero(np.isfinite(result.forecast))[delay + 3 :]
    so_far = np.where(
        np.isnan(P[rows]), np.inf, (own[:, None] * losses).cumsum(axis=0)[rows - delay]
    )
    np.testing.assert_allclose(
        so_far[np.arange(len(rows)), result.leader[rows]], so_far.min(axis=1)
    )
    np.testing.assert_array_equal(result.forecast[rows], P[rows, result.leader[rows]])
    assert len(set(result.leader[rows])) > 1
    assert result.schemes.share[result.leader[-1]] == 1
    assert result.half_life == result.half_lives[-1]


def test_before_any_loss_the_longest_memory_leads():
    result = jwerm.backtest(*drifting(0, gaps=False), Window([8, 900, 40]), select="leader")
    assert result.leader[30:32].tolist() == [-1, 1]


def test_the_tuned_losses_and_their_slopes_are_those_of_walk_forwards(either_engine):
    (X, y), counts = drifting(0, 500, gaps=False), np.array([300, 200])
    known, ones = np.maximum(np.r_[:300, :200] - 2, 0), np.ones(500)
    starts = np.array([0, 300])
    spans = problems.Spans(starts, counts, starts, counts, 0 * counts)
    block = problems.SweepBlock(spans, np.c_[X, y], ones, X, known, gaps=ones)
    settings = problems.LinearSettings(*np.array([[np.log(2)], [0], [1], [2], [np.inf]]))
    problem = problems.LinearProblem(
        problems.Forgetting.DECAY, problems.Solver.PENALISED, True, settings
    )
    loss = PastLoss(backends.choose(either_engine), problem, block, ones)
    values, slopes = loss(np.array([2.0, 3.0]))

    def direct(at, log):
        grid, model = Exponential(np.exp(log)), Linear(ridge=1, anchor=2)
        walk = jwerm.walk_forward(X[at], y[at], grid, model, delay=3)
        return ((walk.predictions[:, 0] - y[at])[known[at] > 30] ** 2).sum()

    for value, slope, at, log in zip(
        values, slopes, (slice(300), slice(300, 500)), (2, 3), strict=True
    ):
        assert value == pytest.approx(direct(at, log))
        difference = direct(at, log + 1e-5) - direct(at, log - 1e-5)
        assert slope == pytest.approx(difference / 2e-5, rel=1e-6)


def test_each_row_ages_the_past_by_the_half_life_of_its_day():
    X, y = drifting(1, 600)
    result = jwerm.backtest(X, y, Window(9), Linear(anchor=1), select="gradient")
    path = result.half_lives
    seen = np.flatnonzero(np.isfinite(path))
    changes = seen[1:][np.diff(path[seen]) != 0]
    assert set(changes) <= {seen[seen > k][0] for k in (64, 128, 250, 500)}
    assert len(changes) >= 2
    applied = np.interp(np.arange(600) + 1, seen, np.arange(len(seen)), 0)
    decays = 0.5 ** (1 / path[seen][np.ceil(applied).astype(int)])
    for t in seen[-1], seen[300]:
        v = np.r_[np.cumprod(decays[1:t][::-1])[::-1], 1]
        assert result.forecast[t] == pytest.approx(dense_fit(X[:t], y[:t], v, X[t], anchor=1)[1])


@pytest.mark.parametrize("speed", [0, 0.01, 0.1])
def test_descent_ends_near_the_best_half_life(speed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = (X * (1 + speed * rng.normal(size=X.shape).cumsum(axis=0))).sum(axis=1) + rng.normal(
        size=3000
    )
    grid = Exponential(np.geomspace(2, 4096, 23))
    result = jwerm.backtest(X, y, grid, select="gradient", keep="predictions")
    losses = np.mean((np.c_[result.forecast, result.predictions] - y[:, None])[1000:] ** 2, axis=0)
    assert losses[0] < 1.02 * losses[1:].min()


@pytest.mark.parametrize(("history", "delay"), [(20, 1), (128, 100), (10**12, 1)])
def test_any_history_is_enough_to_tune_on(history, delay):
    result = jwerm.backtest(*drifting(1, 600), select=Gradient(history=history), delay=delay)
    assert abs(np.log(result.half_life / 128)) > 0.5


def test_a_half_life_in_time_is_tuned_like_one_in_rows():
    X, y = drifting(1, 600)
    rows = jwerm.backtest(X, y, select="gradient")
    timed = jwerm.backtest(X, y, time=dated(np.arange(600)), select=Gradient(start="128h"))
    np.testing.assert_allclose(timed.forecast, rows.forecast, rtol=1e-7)
    assert timed.half_life_duration.total_seconds() == pytest.approx(3600 * rows.half_life)


def test_a_shared_half_life_is_tuned_on_all_series():
    X, y = drifting(1, 600)
    alone = jwerm.backtest(X, y, select="gradient").half_lives
    quiet = 1e-6 * np.random.default_rng(0).normal(size=600)
    shared = jwerm.backtest(X, np.c_[quiet, y], select="gradient", memory="shared").half_lives
    np.testing.assert_allclose(shared, np.c_[alone, alone], rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"select": "best"}, "select is 'best'"),
        (lambda: {"select": "gradient", "model": Linear(ridge=[0, 1])}, "one ridge"),
        (lambda: {"select": Gradient(every=0)}, "every is 0"),
        (lambda: {"select": Gradient(start=-1)}, "start is -1"),
        (lambda: {"select": Gradient(start=[50])}, "give one positive"),
        (lambda: {"select": Gradient(start="1d")}, "no times"),
    ],
)
def test_bad_choices_are_named(make, message):
    with pytest.raises(InputError, match=message):
        jwerm.backtest(*drifting(0), **make())
