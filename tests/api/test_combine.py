"""``combine`` against a row-by-row oracle, and under inputs that are late, missing or wild."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from jwerm import InputError, combine


def sample(noise=(1, 1.5, 2), rows=600, seed=0):
    rng = np.random.default_rng(seed)
    truth = 50 + 10 * np.sin(np.arange(rows) / 5)
    X = truth[:, None] + rng.normal(size=(rows, len(noise))) * noise
    return X, truth + rng.normal(size=rows)


def troubled(noise=(1, 1.5, 2), rows=600, seed=0):
    X, y = sample(noise, rows, seed)
    X[:40, 0] = X[90:120, 1] = X[150] = y[-3:] = y[60] = np.nan
    X[70, 0] *= 10
    X[[130, 131, 132, 133], 1] = 0
    y[80] = 1e6
    return X, y


def error(forecast, y):
    return np.nanmean((forecast - y) ** 2)


def screened(X, y, delay):
    """The manual's rule, a row at a time. Gives the wild values, and the rows that teach."""
    wild, teaches, errors = np.zeros(X.shape, bool), np.zeros(len(y), bool), {}
    spreads = []
    for t, row in enumerate(X):
        if not (present := sorted(row[~np.isnan(row)])):
            continue
        targets = [value for value in y[: max(t - delay + 1, 0)] if not np.isnan(value)]
        middles = present[(len(present) - 1) // 2], present[len(present) // 2]
        middle = min(middles, key=lambda v: abs(v - targets[-1])) if targets else middles[0]
        known = sorted([e for s, e in errors.items() if s <= t - delay][-251:])
        if targets:
            large = known[-3] if len(known) >= 3 else 0
            if len(known) < 20:
                large = max(large, abs(middle), abs(targets[-1]))
            wild[t] = abs(row - middle) > 3 * large
        if not np.isnan(y[t]):
            before = sorted(spreads[-251:])
            furthest = np.nanmax(abs(np.append(row[~wild[t]], y[t]) - middle))
            teaches[t] = len(before) >= 3 and furthest <= 3 * before[-3]
            errors[t] = abs(y[t] - middle)
            spreads.append(furthest)
    return wild, teaches


@pytest.mark.parametrize(("noise", "delay"), [((1, 2), 1), ((1, 1.5, 2), 1), ((1, 1, 2, 6), 5)])
def test_the_wild_values_and_the_last_shares_are_the_oracles(noise, delay):
    X, y = troubled(noise)
    result, (wild, teaches) = combine(X, y, delay), screened(X, y, delay)
    np.testing.assert_array_equal(result.wild, wild)
    assert wild[70, 0]
    assert wild[130:134, 1].all()
    assert np.flatnonzero(result.wild_target).tolist() == [80]

    taught = np.flatnonzero(teaches[:-delay])
    kept = np.where(wild, np.nan, X)[taught]
    errors = np.where(np.isnan(kept), np.nanmean(kept, axis=1)[:, None], kept) - y[taught, None]
    fading, count = 0.5 ** (np.arange(len(taught))[::-1] / 128), len(noise)
    ridge = np.sqrt(16 * (fading @ errors**2) / fading.sum())
    design = np.vstack([errors * np.sqrt(fading)[:, None], ridge * np.eye(count), [1e5] * count])
    goal = np.r_[np.zeros(len(taught)), ridge.min() ** 2 / ridge / count, 1e5]
    # The mixer takes one pass of descent a row, so it trails the exact minimum a little.
    np.testing.assert_allclose(result.shares[-1], nnls(design, goal)[0], atol=2e-3)


def test_the_shares_lie_on_the_simplex_and_give_the_forecast():
    X, y = troubled()
    result = combine(X, y)
    assert np.flatnonzero(np.isnan(result.forecast)).tolist() == [150]
    assert np.isnan(result.shares[150]).all()
    X, shares, wild = (np.delete(a, 150, axis=0) for a in (X, result.shares, result.wild))
    assert shares.min() >= 0
    assert shares[0].tolist() == [0, 0.5, 0.5]
    assert not shares[wild | np.isnan(X)].any()
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-12)
    forecast = np.nansum(shares * X, axis=1)
    np.testing.assert_allclose(forecast, np.delete(result.forecast, 150), rtol=1e-12)


@pytest.mark.parametrize("delay", [1, 4])
@pytest.mark.parametrize("row", [6, 20, 71, 81, 400])
def test_later_rows_change_nothing_earlier(row, delay):
    X, y = troubled()
    whole = combine(X, y, delay)
    X[row + 1 :], y[row + 1 - delay :] = -7 * X[row + 1 :], 1e4
    for other in combine(X, y, delay), combine(X[: row + 1], y[: row + 1], delay):
        for name in "forecast", "shares", "wild":
            own, expected = (getattr(result, name)[: row + 1] for result in (other, whole))
            np.testing.assert_array_equal(own, expected)


@pytest.mark.parametrize("noise", [(1, 1.5), (1, 1.5, 2, 2)])
@pytest.mark.parametrize("row", [1, 2, 5, 19, 300])
def test_a_wild_value_is_as_good_as_a_missing_one(noise, row):
    X, y = sample(noise)
    X[row, 0] *= 10
    found = combine(X, y)
    X[row, 0] = np.nan
    missing = combine(X, y)
    assert np.argwhere(found.wild != missing.wild).tolist() == [[row, 0]]
    assert error(found.forecast, y) <= 1.005 * error(missing.forecast, y)


@pytest.mark.parametrize("row", [0, 1, 3, 10, 300])
@pytest.mark.parametrize("value", [-1e12, 400])
def test_an_absurd_target_does_no_lasting_harm(row, value):
    X, y = sample()
    found = combine(X, np.where(np.arange(len(y)) == row, value, y))
    assert np.flatnonzero(found.wild_target).tolist() == [row]
    assert error(found.forecast, y) <= 1.005 * error(combine(X, y).forecast, y)


def test_peaks_that_one_input_foresees_are_believed_once_they_recur():
    X, y = sample()
    X[25::25, 0] += 100
    y[25::25] += 100
    result = combine(X, y)
    assert np.flatnonzero(result.wild[:, 0]).tolist() == [25, 50, 75]
    assert result.shares[-1, 0] > 0.95


def test_an_input_that_is_exact_takes_all():
    _, y = sample()
    assert combine(y[:, None] + [0, 5, -9], y).shares[-1] == pytest.approx([1, 0, 0], abs=1e-6)


def panel():
    parts = {"north": troubled(), "south": troubled((2, 1, 1), 300, seed=1), "new": sample(rows=2)}
    frames = [
        pd.DataFrame(X, columns=["a", "b", "c"]).assign(
            y=y, shop=shop, day=pd.date_range("2024", periods=len(y))
        )
        for shop, (X, y) in parts.items()
    ]
    return pd.concat(frames, ignore_index=True).sample(frac=1, random_state=0), parts


def test_each_series_of_a_shuffled_panel_is_combined_as_if_alone():
    table, parts = panel()
    result = combine(table, "y", "2d", series="shop")
    assert result.names == ("a", "b", "c")
    order = table.index.argsort()
    alone = [combine(X, y, 2) for X, y in parts.values()]
    for name in "forecast", "shares", "wild", "wild_target":
        expected = np.concatenate([getattr(own, name) for own in alone])
        np.testing.assert_array_equal(getattr(result, name)[order], expected)


def test_shared_shares_are_one_for_each_time_and_use_no_target_of_it():
    table, _ = panel()
    result = combine(table, "y", series="shop", memory="shared")
    day = pd.Timestamp("2024-09-01")
    north, south = result.shares[table.day == day]
    np.testing.assert_array_equal(north, south)
    table.loc[table.day >= day, "y"] += 3
    changed, early = combine(table, "y", series="shop", memory="shared"), table.day <= day
    np.testing.assert_array_equal(changed.forecast[early], result.forecast[early])


def test_weights_count_in_learning_and_in_scoring():
    X, y = sample()
    X[::2, :2], weights = X[::2, 1::-1], np.tile([1, 0], 300)
    light = combine(X, y, sample_weight=weights)
    np.testing.assert_array_equal(light.forecast, combine(X, np.where(weights, y, np.nan)).forecast)
    heavy = combine(X, y, sample_weight=weights + 0.01)
    assert heavy.shares[-1, 1] > heavy.shares[-1, 0] + 0.2
    expected = np.average((heavy.forecast - y) ** 2, weights=weights + 0.01)
    assert heavy.forecast_loss == pytest.approx(expected)


def test_a_frame_keeps_a_late_input_and_loses_its_counter_and_text():
    X, y = sample()
    X[:500, 2] = np.nan
    table = pd.DataFrame(X, columns=["a", "b", "late"])
    table = table.assign(y=y, n=range(600), kind=["u", "v"] * 300)
    result = combine(table, "y")
    assert result.left_out == {"n": "counts the rows", "kind": "holds text"}
    np.testing.assert_array_equal(result.forecast, combine(X, y).forecast)
    rows, loss, own, gain = result.by_input["late"]
    expected = error(X[500:, 2], y[500:]), error(result.forecast[500:], y[500:])
    assert (rows, loss, own) == pytest.approx((100, *expected))
    assert gain.low < gain.estimate == pytest.approx(1 - own / loss)
    assert result.mean_loss == pytest.approx(error(np.nanmean(X, axis=1), y))
    assert combine(table, "y", inputs=["b", "late"]).names == ("b", "late")


def test_the_verdict_names_what_was_left_out_and_admits_to_no_gain():
    def said(*arguments):
        return " ".join(str(combine(*arguments)).split())

    text = said(*troubled())
    assert "1 outlier of 'x0', in row 70." in text
    assert "Not scored: 1 target far from every input, in row 80." in text
    assert "Allowing for chance" in said(*sample((1, 4)))
    X, y = sample()
    text = said(np.c_[X[:, 0], X[:, 0], np.full(600, np.nan)], y)
    assert "Weighting the inputs by their record gained nothing." in text
    assert "gained nothing on that input alone" in text


X, Y = sample(rows=100)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, kind=["u", "v"] * 50)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[:, 0], Y), {}, "nothing to combine in 1 column"),
        ((X, Y[1:]), {}, "^forecasts has 100 rows but y has 99"),
        ((X[:0], Y[:0]), {}, "Too few rows"),
        ((X, X), {}, "y has 3 columns"),
        ((X, Y * np.nan), {}, "no usable value"),
        ((X * np.nan, Y), {}, "No row has a forecast"),
        ((X, np.where(np.arange(100) % 9 == 8, -999, Y)), {}, "missing="),
        ((X, Y, 0), {}, "^delay is 0"),
        ((X, Y, "2d"), {}, "the rows have no dates"),
        ((X, Y), {"memory": "all"}, "^memory is"),
        ((TABLE, "z"), {}, "forecasts has no such column"),
        ((TABLE, "y"), {"inputs": ["a", "z"]}, "^inputs has 'z'"),
        ((TABLE, "y"), {"inputs": ["a", "kind"]}, "'kind' of forecasts holds text"),
        ((TABLE, "y"), {"series": "kind", "memory": "shared"}, "need time"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(InputError, match=message):
        combine(*arguments, **options)


def test_an_input_that_is_always_far_off_is_soon_dropped():
    X, y = sample()
    X[:, 2] /= 1000
    assert combine(X, y).shares[6:, 2].max() < 0.05


def test_an_absent_input_leaves_its_share_to_the_good_ones():
    X, y = sample(noise=(1, 1, 10))
    X[300:330, 0] = np.nan
    assert np.nanmax(combine(X, y).shares[300:330, 2]) < 0.05
