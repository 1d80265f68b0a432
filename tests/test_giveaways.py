"""Features that give the target away are named, and honest ones are not."""

import numpy as np
import pytest

import jwerm

N = 600
A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, N))
Y = 50 + 3 * A + 2 * B + NOISE
WALK = 1000 + NOISE.cumsum()


def lagged(values, rows):
    shifted = np.roll(values, rows)
    shifted[: max(rows, 0)] = np.nan
    return shifted


def spoilt(values):
    return np.where(np.arange(N) % 150 == 70, 1e6, values)


def named(y, options=None, **features):
    result = jwerm.backtest({"a": A, "c": C} | features, y, **options or {})
    return [(found.features, found.claim) for found in result.giveaways]


@pytest.mark.parametrize(
    ("feature", "claim"),
    [
        (Y, "is a copy of the target"),
        (Y.round(2), "is a copy of the target"),
        (spoilt(Y), "is a copy of the target"),
        ((32 + 1.8 * Y).round(1), "is the target in other units"),
        (np.exp(Y / 5), "is the target on another scale"),
        (-np.exp(Y / 5), "is the target on another scale"),
        (lagged(Y, -1), "holds the target of 1 row later"),
    ],
)
def test_one_feature(feature, claim):
    assert named(Y, leak=feature) == [(("leak",), claim)]


def test_parts_and_a_copy_are_named_apart():
    casual = (Y * np.random.default_rng(1).uniform(0, 0.2, N)).round(2)
    assert named(Y, casual=casual, copy=Y, members=(Y - casual).round(2)) == [
        (("copy",), "is a copy of the target"),
        (("casual", "members"), "sum to the target"),
    ]
    assert named(Y, cost=B * 9, revenue=Y + B * 9) == [
        (("cost", "revenue"), "together give the target almost exactly")
    ]


@pytest.mark.parametrize("delay", [3, "3d"])
def test_a_lag_within_the_delay(delay):
    options = {"delay": delay, "time": np.datetime64("2020-01-01") + np.arange(N).astype("m8[D]")}
    assert named(Y, options, early=lagged(Y, 2), known=lagged(Y, 3)) == [
        (("early",), "holds the target of 2 rows earlier, which is within the delay")
    ]


def test_honest_features_are_not_named():
    assert named(Y, b=B, lag=lagged(Y, 1)) == []
    assert named(WALK, lag=lagged(WALK, 1)) == []
    assert named(np.abs(NOISE).cumsum(), counter=np.arange(N)) == []
    state = (np.arange(N) // 100 % 2).astype(float)
    assert named(state, lag=lagged(state, 1)) == []
    closed = np.arange(N) % 20 == 0
    assert named(Y * ~closed, closed=closed) == []
    spike = np.arange(N) == 300
    assert named(Y + 1e6 * spike, event=B + 1e6 * spike) == []


def test_a_panel_is_followed_series_by_series():
    size = np.tile([1.0, 1e4, 1e7], N // 3)
    y, options = WALK + size, {"series": size, "time": np.arange(N) // 3, "pooled": True}
    assert named(y, options, lag=lagged(y, 3)) == []
    assert named(y, options, next=lagged(y, -3)) == [(("next",), "holds the target of 1 row later")]


@pytest.mark.parametrize("step", [2, 7])
def test_regular_gaps_hide_nothing(step):
    gaps = np.where(np.arange(N) % step, np.nan, 0)
    assert named(Y, leak=Y, b=B + gaps) == [(("leak",), "is a copy of the target")]
    assert named(Y + gaps, b=B, rest=Y - B) == [(("b", "rest"), "sum to the target")]
    assert named(WALK + gaps, lag=lagged(WALK, step)) == []


def test_one_of_many_targets():
    assert named({"u": Y, "v": WALK}, leak=WALK) == [(("leak",), "is a copy of the target 'v'")]


def test_the_verdict_opens_with_it():
    assert str(jwerm.backtest({"total": Y}, Y)).startswith("The feature 'total' is a copy of")
