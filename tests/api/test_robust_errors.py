"""White, Newey-West and clustered errors of rolling fits."""

import numpy as np
import pytest
from oracles import PROFILE, dated, drifting, uneven_hours

import jwerm
from jwerm import Expanding, Exponential, InputError, Window


def kish(weights):
    return weights.sum() ** 2 / (weights @ weights)


def sandwich(Z, y, memory, own, date, series, errors, lags, lugsail=False):
    """The standard errors of one fit, from the matrix of all pairs of its rows."""
    w, same = memory * own, series[:, None] == series
    solver = np.linalg.pinv(Z * np.sqrt(w)[:, None]) * np.sqrt(w)
    scores = solver * (y - Z @ (solver @ y))

    def term(kernel, cluster, lags=0):
        _, cluster = np.unique(cluster, return_inverse=True)
        n, weight = kish(memory), np.bincount(cluster, memory)
        count = kish(np.bincount(cluster, memory**2) / weight)
        apart = np.abs(np.arange(-lags, lags + 1))
        mean_kernel = (1 - apart / (lags + 1)) @ (count - apart) / count**2
        correction = 1 / (1 - mean_kernel) * (n - 1) / (n - Z.shape[1])
        return correction * ((scores @ kernel) * scores).sum(axis=1)

    if errors == "white":
        return np.sqrt(term(np.eye(len(y)), np.arange(len(y))))
    apart = np.abs(date[:, None] - date)
    near = np.maximum(1 - apart / (lags + 1), 0)
    far = lugsail * (near - np.maximum(1 - apart / max((lags + 1) // 3, 1), 0))
    if errors == "newey-west":
        return np.sqrt(np.maximum(term(near, date), term(near + far, date)))
    added = np.array([term(near, date, lags), term(same, series)])
    total = added.sum(axis=0) - term(near * same, date * 1000 + series)
    gained = term(far, date, lags) - term(far * same, date * 1000 + series)
    return np.sqrt(np.where(total > 0, total, added.max(axis=0)) + np.maximum(gained, 0))


@pytest.mark.parametrize(
    ("errors", "lags", "pooled"),
    [
        ("white", None, False),
        ("white", None, True),
        ("newey-west", 3, False),
        ("newey-west", None, True),
        ("newey-west", 500, False),
        ("clustered", 0, True),
        ("clustered", 4, True),
        ("clustered", None, True),
    ],
)
def test_any_weights_on_a_shuffled_panel_with_gaps_and_ties(errors, lags, pooled, blocks_of):
    blocks_of(250)
    rng = np.random.default_rng(0)
    hours, series = rng.choice([0, 0, 1, 5], 600).cumsum(), rng.integers(4, size=600)
    series[(hours > 400) & (series == 3)] = 0
    X, own = rng.normal(size=(600, 2)), rng.choice([0, 0.3, 1, 5], 600)
    y = X[:, 0] + rng.normal(size=600) * (1 + np.abs(X[:, 1]))
    y[rng.random(600) < 0.05] = np.nan
    order = rng.permutation(600)
    hours, series, X, y, own = (values[order] for values in (hours, series, X, y, own))
    grid = Window("400h") + Window(70) + Exponential("3d") + Exponential("9 steps") + Expanding()
    grid += jwerm.PowerLaw(0.3) + jwerm.Profile(3 * np.tile(PROFILE, 12))
    options = {"time": dated(hours), "series": series, "pooled": pooled, "sample_weight": own}
    fits = jwerm.rolling(X, y, grid, errors=errors, lags=lags, **options)
    table = np.r_[np.tile(PROFILE, 12), np.zeros(600)]
    for t in np.flatnonzero(hours > 200)[::25]:
        past = (hours <= hours[t]) & (pooled | (series == series[t]))
        use = past & np.isfinite(y) & (own > 0)
        date = np.unique(hours[past]).searchsorted(hours[use])
        age, later = hours[t] - hours[use], (hours[use, None] < hours[past]).sum(axis=1)
        steps = len(set(hours[past])) - 1 - date
        memories = [age < 400, later < 70, 0.5 ** (age / 72), 0.5 ** (steps / 9), age >= 0]
        for g, memory in enumerate([*memories, (1.0 + later) ** -0.3, table[later]]):
            rows = np.c_[np.ones(600), X][use], y[use], 1.0 * memory, own[use], date, series[use]
            wanted = sandwich(
                *(values[memory > 0] for values in rows),
                errors,
                fits.lags[t, g] if lags is None else lags,
                lugsail=lags is None,
            )
            np.testing.assert_allclose(fits.standard_errors[t, g], wanted, rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_a_window_gives_the_numbers_of_statsmodels(intercept, weighted):
    import statsmodels.api as sm

    X, y = drifting(1, 400, gaps=False)
    design, at = np.c_[np.ones((400, int(intercept))), X], slice(not intercept, None)
    own = 1.0 + weighted * (np.arange(400) % 4)
    for ours, theirs in [
        ({"noise": "inverse"}, {}),
        ({"errors": "white"}, {"cov_type": "HC1"}),
        (
            {"errors": "newey-west", "lags": 5},
            {"cov_type": "HAC", "cov_kwds": {"maxlags": 5, "use_correction": True}},
        ),
    ]:
        fits = jwerm.rolling(X, y, Window(120), intercept=intercept, sample_weight=own, **ours)
        for t in 20, 119, 120, 255, 399:
            rows = slice(max(t - 119, 0), t + 1)
            peer = sm.WLS(y[rows], design[rows], own[rows]).fit(use_t=True, **theirs)
            np.testing.assert_allclose(fits.standard_errors[t, 0, at], peer.bse, rtol=1e-9)
            np.testing.assert_allclose(fits.t_statistics[t, 0, at], peer.tvalues, rtol=1e-9)
            if fits.errors == "classic" or (fits.errors == "white" and not weighted):
                np.testing.assert_allclose(fits.p_values[t, 0, at], peer.pvalues, rtol=1e-7)
                ends = np.array(fits.confidence_intervals(90))[:, t, 0, at]
                np.testing.assert_allclose(ends.T, peer.conf_int(0.1), rtol=1e-7)


def test_a_pooled_window_gives_the_numbers_of_statsmodels(monkeypatch):
    import statsmodels.api as sm

    monkeypatch.setattr("jwerm.models.linear.robust.terms.TABLE_CELLS", 2_000)  # In several parts.
    rng = np.random.default_rng(0)
    date, series = np.nonzero(rng.random((90, 12)) < 0.8)
    x, y = rng.normal(size=(2, len(date))) + rng.normal(size=(2, 90))[:, date]
    y += rng.normal(size=12)[series]
    rows = date >= 50
    peer, steps = sm.OLS(y[rows], sm.add_constant(x[rows])), date[rows] - 50
    for ours, kind, theirs in [
        ({"lags": 0}, "cluster", {"groups": np.c_[steps, series[rows]]}),
        ({"errors": "newey-west", "lags": 0}, "cluster", {"groups": steps}),
        ({"errors": "newey-west", "lags": 4}, "hac-groupsum", {"time": steps, "maxlags": 4}),
    ]:
        grid = Window("40 steps")
        fits = jwerm.rolling(x, y, grid, time=date, series=series, pooled=True, **ours)
        wanted = peer.fit(cov_type=kind, cov_kwds=theirs)
        np.testing.assert_allclose(fits.standard_errors[-1, 0], wanted.bse, rtol=1e-9)


HARD = {
    "an offset": lambda X, y, t: (X + 1e7, y + 1e7),
    "an outlier in the target": lambda X, y, t: (X, y + 1e9 * (t == 700)),
    "an outlier in a feature": lambda X, y, t: (X + 1e5 * (t == 700)[:, None], y),
    "a trend": lambda X, y, t: (np.c_[X[:, 0], t], y + t),
    "columns that become collinear": lambda X, y, t: (
        np.c_[X[:, 0], X[:, 0] + X[:, 1] * np.where(t > 600, 1e-4, 1)],
        y,
    ),
    "a break with little noise": lambda X, y, t: (X, X[:, 0] * (t > 600) + 1e-6 * y),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_data_cost_few_digits(case):
    rng, t = np.random.default_rng(0), np.arange(1500)
    X, y = HARD[case](rng.normal(size=(1500, 2)), rng.normal(size=1500), t)
    fits = jwerm.rolling(X, y, Window(100) + Exponential(8), errors="newey-west", lags=6)
    for now in 650, 720, 810, 1000, 1499:
        rows = t[max(now - 900, 0) : now + 1]
        Z, centred = np.c_[np.ones(len(rows)), X[rows] - X[now]], y[rows] - y[now]
        for g, memory in enumerate([1.0 * (now - rows < 100), 0.5 ** ((now - rows) / 8)]):
            use = memory > 0
            wanted = sandwich(
                Z[use], centred[use], memory[use], 1, *[rows[use]] * 2, "newey-west", 6
            )
            np.testing.assert_allclose(fits.standard_errors[now, g, 1:], wanted[1:], rtol=1e-5)


@pytest.mark.parametrize("errors", ["white", "newey-west", "clustered"])
def test_later_rows_change_nothing_and_many_targets_are_a_panel(errors):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=400), rng.normal(size=(400, 5))
    y[300:] *= 1e6
    grid, options = Window("50 steps") + Exponential(90) + Expanding(), {"pooled": True}
    whole = jwerm.rolling(x, y, grid, errors=errors, **options)
    options |= dict(zip(("time", "series"), np.divmod(np.arange(1500), 5), strict=True))
    first = jwerm.rolling(x[:300].repeat(5), y[:300].ravel(), grid, errors=errors, **options)
    assert np.isfinite(first.p_values[50:]).all()
    for name in "standard_errors", "degrees_of_freedom", "lags":
        found, wanted = getattr(whole, name)[:300], getattr(first, name)
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=1e-8)


def test_what_is_not_identified_is_nan_and_the_rest_is_right():
    X, y = drifting(0)
    options = {"errors": "newey-west", "time": dated(uneven_hours(0))}
    whole, fewer = (
        jwerm.rolling(x, y, Window(40) + Exponential(9), **options)
        for x in (np.c_[X, 2 * X[:, 0]], X)
    )
    assert np.isnan(whole.standard_errors[:, :, [1, 4]]).all()
    assert np.isfinite(fewer.standard_errors[20:]).all()
    np.testing.assert_allclose(
        whole.standard_errors[20:, :, [0, 2, 3]], fewer.standard_errors[20:, :, [0, 2, 3]]
    )
    exact = jwerm.rolling(*drifting(0, gaps=False), Window(4), errors="white")
    assert np.isnan(exact.standard_errors).all()
    assert np.isnan(exact.degrees_of_freedom).all()


def test_a_column_that_is_long_gone_has_its_right_error_or_none():
    rng, t = np.random.default_rng(0), np.arange(700)
    x, y = rng.normal(size=700) * (t < 30), rng.normal(size=700)
    fits = jwerm.rolling(x, y, Exponential(3), intercept=False, errors="white")
    errors = fits.standard_errors[100:, 0, 1]
    np.testing.assert_allclose(errors[np.isfinite(errors)], errors[0], rtol=1e-6)


def test_a_long_history_is_not_read_again_for_each_fit(monkeypatch):
    from jwerm.models.linear.robust import errors

    read_again, direct = [], errors.direct_variances
    monkeypatch.setattr(
        errors, "direct_variances", lambda *a: read_again.extend(a[4]) or direct(*a)
    )
    rng, t = np.random.default_rng(0), np.arange(12_000)
    X = np.c_[100 + rng.normal(size=len(t)).cumsum(), t > 5_000]
    y = X[:, 0] + rng.normal(size=len(t))
    jwerm.rolling(X, y, Expanding() + Window(2_000) + Exponential(300), errors="newey-west")
    assert len(read_again) < 500


def test_a_series_with_no_usable_row_has_no_errors():
    y = np.random.default_rng(0).normal(size=(50, 2)) * [1, np.nan]
    fits = jwerm.rolling(None, y, Expanding(), errors="white")
    assert np.isnan(fits.standard_errors[:, 1]).all()
    assert fits.standard_errors[-1, 0, 0, 0] == pytest.approx(y[:, 0].std(ddof=1) / 50**0.5)


def test_the_default_lags_and_the_degrees_of_freedom():
    y = np.random.default_rng(0).normal(size=(1000, 12))
    fits = jwerm.rolling(None, y[:, 0], Window(250) + Exponential(40), errors="newey-west")
    # Squared weights with a half-life of 20 are worth 2 * 20 / log(2) = 57.7 dates.
    assert fits.lags[-1].tolist() == [31, 15]
    np.testing.assert_allclose(fits.degrees_of_freedom[-1], [249 / 32, 56.7 / 16], rtol=1e-3)
    panel = jwerm.rolling(None, y, Window("250 steps"), pooled=True, lags=1)
    assert panel.errors == "clustered"
    assert panel.degrees_of_freedom[-1, 0, 0] == pytest.approx(11)
    assert {"t_intercept", "p_intercept", "degrees_of_freedom", "lags"} < set(panel.to_dict())
    assert jwerm.rolling(None, y[:, 0], Window(9), pooled=True).errors == "classic"


def test_a_short_memory_covers_under_strong_autocorrelation():
    from scipy.signal import lfilter

    y = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=200_000))
    default, plain = (
        np.mean(
            jwerm.rolling(None, y, Exponential(20), errors="newey-west", lags=n).p_values[
                500:, 0, 0
            ]
            > 0.05
        )
        for n in (None, 7)
    )
    assert plain < 0.92 < default < 0.97


def test_a_pooled_panel_with_overlapping_labels_seldom_rejects_a_true_null():
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=(2, 6010, 20)) + rng.normal(size=(2, 6010, 1))
    sums = shocks.cumsum(axis=1)
    x, y = (sums[:, 10:] - sums[:, :-10]).reshape(2, -1)
    time, series = np.divmod(np.arange(len(y)), 20)
    options = {"time": time, "series": series, "pooled": True}
    default, classic = (
        np.mean(jwerm.rolling(x, y, Window("100 steps"), **options, **own).p_values[2000:] < 0.05)
        for own in ({}, {"errors": "classic"})
    )
    assert default < 0.1
    assert classic > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": "HAC"}, 'errors is .HAC.; choose "classic", "white", "newey-west" or'),
        ({"lags": 3}, "classic errors have none"),
        ({"errors": "white", "lags": 3}, "white errors have none"),
        ({"errors": "newey-west", "lags": -1}, "lags is -1; give a whole number of dates"),
        ({"errors": "newey-west", "lags": 2.5}, "lags is 2.5"),
        ({"errors": "newey-west", "lags": [1, 2]}, "lags"),
        ({"errors": "clustered"}, "needs several series in one model"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        jwerm.rolling(*drifting(0), Window(40), **options)


def test_a_level_is_a_percentage():
    with pytest.raises(InputError, match="a percentage"):
        jwerm.rolling(*drifting(0), Window(40)).confidence_intervals(0.95)
