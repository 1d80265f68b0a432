"""Features that give the target away are named, and honest ones are not."""

import numpy as np
import pytest

import jwerm
from jwerm.data.design.calendar_terms import calendar_columns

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


PRICE, UNITS = 10 + 2 * B, np.random.default_rng(1).poisson(1.5, N)
TOTAL = np.exp(6 + NOISE).round()
PART = (TOTAL * np.exp(B - 4)).round()


@pytest.mark.parametrize(
    ("y", "factors", "kind"),
    [
        (PRICE * UNITS, [PRICE, UNITS], "product"),
        ((PRICE * UNITS).round(), [PRICE.round(2), UNITS], "product"),
        (spoilt(PRICE * UNITS), [PRICE, UNITS], "product"),
        (-B * NOISE, [B, NOISE], "product"),
        (B / NOISE, [1e-30 * B, 1e30 * NOISE], "ratio"),
        ((100 * PART / TOTAL).round(1), [PART, TOTAL], "ratio"),
        (np.where(UNITS, PRICE / np.maximum(UNITS, 1), 0), [PRICE, UNITS], "ratio"),
        (100 * (PRICE / (50 + NOISE.cumsum()) - 1), [PRICE, 50 + NOISE.cumsum()], "ratio"),
        (PRICE * UNITS * NOISE, [PRICE, UNITS, NOISE], "product"),
        (TOTAL / PRICE**2, [TOTAL, PRICE], "ratio"),
    ],
)
def test_products_and_ratios(y, factors, kind):
    features = dict(zip("uvw", factors, strict=False))
    proxy = y * (1 + 0.3 * A)
    assert named(y, proxy=proxy, **features) == [(tuple(features), f"give the target as a {kind}")]


def test_a_product_among_many_features():
    X = np.random.default_rng(0).lognormal(size=(300, 120))
    result = jwerm.backtest(X, X[:, 7] * X[:, 90] / X[:, 41], jwerm.Expanding())
    assert [found.features for found in result.giveaways] == [("x7", "x41", "x90")]


def test_an_interaction_with_noise_is_not_named():
    assert named(PRICE * UNITS * (1 + 0.05 * NOISE), price=PRICE, units=UNITS) == []


@pytest.mark.parametrize("levels", [2, 3, 12, 24])
def test_a_code_is_not_named(levels):
    code = np.random.default_rng(0).integers(1, levels + 1, N)
    for y in 10.0 * code, code + 1e-3 * NOISE, code**3 * (1 + 1e-4 * NOISE), 1 / code:
        assert named(y, code=code) == []
    flags = {f"code={k}": code == k for k in range(2, levels + 1)}
    assert named(NOISE[code], **flags) == []


def test_a_code_is_named_if_it_is_the_target():
    up, stars = 1.0 * (B > 0), np.digitize(B, [-1, 0, 1])
    assert (
        named(up, leak=up) == named(stars, leak=stars) == [(("leak",), "is a copy of the target")]
    )
    assert named(up, down=1 - up) == [(("down",), "is the target in other units")]
    assert named(up, leak=lagged(up, -1)) == [(("leak",), "holds the target of 1 row later")]


def test_a_code_hides_no_leak_and_a_count_is_no_code():
    assert named(Y, rest=Y - 5 * (B > 0), flag=B > 0) == [
        (("rest",), "gives the target almost exactly, given some codes or calendar terms")
    ]
    count = np.random.default_rng(0).poisson(30, N)
    assert named(count, revenue=2.5 * count) == [(("revenue",), "is the target in other units")]


def test_the_users_own_calendar_terms_are_not_named():
    day = np.arange(N)
    week = {f"day {k}": day % 7 == k for k in range(1, 7)}
    assert named(1.0 * (day % 7 >= 5), **week) == []
    assert named(2 * day + NOISE[day % 7], day=day, **week) == []
    assert named((day % 7 + 1.0) * (day % 12 + 1), weekday=day % 7 + 1, month=day % 12 + 1) == []
    dates = np.busday_offset("2020-01-01", day)
    phase = 2 * np.pi * dates.astype(float) / 365.25
    for y in np.sin(phase), 9 + np.sin(phase) + np.cos(phase), np.exp(np.cos(phase)):
        assert named(y, {"time": dates}, sin=np.sin(phase), cos=np.cos(phase)) == []


def test_the_calendar_terms_of_the_command_are_not_named():
    times = np.random.default_rng(0).integers(1, 5000, N).cumsum().astype("M8[m]")
    terms = calendar_columns("hour", times) | calendar_columns("weekend", times)
    for y in terms["hour sin 1"] + 3 * terms["hour cos 2"], terms["weekend"]:
        assert named(1.0 * y, {"time": times}, **terms) == []


def test_a_list_price_times_a_small_quantity_is_named():
    rng = np.random.default_rng(0)
    price, quantity = rng.choice([4.99, 5.99, 7.49], N), rng.integers(1, 6, N)
    assert [own[0] for own in named(price * quantity, price=price, quantity=quantity)] == [
        ("price", "quantity")
    ]
