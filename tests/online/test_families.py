"""The default's families beside the grid: their mix, their causality and what they gain."""

import numpy as np
import pytest
from oracles import drifting, mixed, skip_the_beginning
from scipy.optimize import nnls

import jwerm
from jwerm import Expanding, InputError, Kalman, backends
from jwerm.evaluation.experts import ExpertLosses
from jwerm.numerics.problems import Rounds, Turns
from jwerm.online.aggregators.mixers import Simplex
from jwerm.online.default import BANK


def curved(seed, rows=1500):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, X[:, 0] * X[:, 1] + abs(X[:, 2]) + 0.3 * rng.normal(size=rows)


def by_simplex(experts, y, prior, delay=1, engine="auto"):
    """Give the forecasts and the shares of the mixer alone, on experts with the rows last."""
    mixer = Simplex(prior, np.eye(len(prior))[0], 512, backends.choose(engine))
    n, ones = len(y), np.ones(len(y), bool)
    known = np.maximum(np.arange(n) - delay + 1, 0)
    turns = Turns(*np.array([[0], [0], [0], [n]]))
    rounds = Rounds(turns, experts, y, 1.0 * ones, ones, known, np.full((n, 1), np.nan))
    _, issued, shares = mixer.run(mixer.start(1), rounds, ones)
    return issued[:, 0], shares


def test_the_simplex_follows_the_constrained_minimum(engine):
    rng = np.random.default_rng(0)
    y, prior = rng.normal(size=800), np.array([0.5, 0.5, *[0] * 9])
    experts = (
        y + rng.normal(size=800) + np.arange(1, 12)[:, None] ** 0.5 * rng.normal(size=(11, 800))
    )
    experts[3, 100:200] = np.nan
    forecast, shares = by_simplex(experts, y, prior, 3, engine)
    np.testing.assert_allclose(forecast, np.nansum(shares * experts.T, axis=1))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.min() == shares[150, 3] == 0

    fading = 0.5 ** (np.arange(797)[::-1] / 512)
    errors = (np.where(np.isnan(experts), experts[:2].mean(axis=0), experts) - y)[:, :797]
    own = 16 * errors**2 @ fading / fading.sum()
    design = np.vstack([(errors * fading**0.5).T, np.diag(own**0.5), np.full(11, 1e5)])
    best, _ = nnls(design, np.r_[np.zeros(797), own.min() * prior / own**0.5, 1e5])
    np.testing.assert_allclose(shares[-1], best, atol=2e-3)


def test_the_linear_default_is_what_the_manual_says(monkeypatch):
    skip_the_beginning(monkeypatch)
    X, y = drifting(0, 300, gaps=False)
    y += np.linspace(-30, 30, 300) * (np.arange(300) < 20)  # So wide a range clips no filter.
    result = jwerm.backtest(X, y, model="linear", delay=2)
    monkeypatch.setattr("jwerm.online.default.can_filter", lambda _: False)
    grid = jwerm.backtest(X, y, delay=2).forecast
    is_warm = np.arange(300) >= 32

    walks = (jwerm.walk_forward(X, y, Expanding(), Kalman(*own), delay=2) for own in BANK)
    members = np.where(is_warm, [walk.predictions[:, 0] for walk in walks], np.nan)
    filters, _ = by_simplex(members, y, np.full(len(BANK), 1 / len(BANK)), 2)
    families = np.where(is_warm, [grid, filters], np.nan)
    blend, _ = by_simplex(families, y, np.array([0.5, 0.5]), 2)
    expected, _ = mixed(np.c_[families[0], blend], y, 2)
    np.testing.assert_allclose(result.forecast[32:], expected[32:], rtol=1e-8)
    assert result.experts.family.tolist() == ["memory grid", "Kalman filters"]
    np.testing.assert_allclose(result.experts.loss, ((families - y)[:, 32:] ** 2).mean(axis=1))


def test_the_shares_make_the_latest_forecast(monkeypatch):
    said, update = [], ExpertLosses.update

    def noting(self, state, output):
        said.append(output.forecast.families.values[:, -1])
        return update(self, state, output)

    monkeypatch.setattr(ExpertLosses, "update", noting)
    result = jwerm.backtest(*curved(0, 4000))
    assert result.experts.share @ said[-1] == pytest.approx(result.forecast[-1])
    assert result.forecast_loss < 1.05 * result.experts.loss.min() < 0.25 * result.loss.min()


PANELS = {
    "one series": {},
    "a model each": {"series": 3},
    "borrowing": {"series": 3, "memory": "shared"},
    "borrowing, linear": {"series": 3, "memory": "shared", "model": "linear", "refit_every": 4},
    "pooled": {"series": 3, "pooled": True},
}


@pytest.mark.parametrize("name", PANELS)
def test_no_later_row_and_no_cut_changes_a_forecast(name):
    (X, y), options = curved(1, 660), {"delay": 3} | PANELS[name]
    count = options.pop("series", 1)
    X[[200, 401], 1], y[[300, 500]] = np.nan, [np.nan, 1e5]
    # The last series starts late, so its first rows reach a pooled fit long after their time.
    at = np.flatnonzero((np.arange(660) % count < 2) | (np.arange(660) > 150))
    columns = {"time": at // count} | ({"series": at % count} if count > 1 else {})
    X, y = X[at], y[at]

    def cut(rows):
        return {name: column[rows] for name, column in columns.items()}

    whole = jwerm.backtest(X, y, **columns, **options).forecast
    end = len(y) - 60
    changed = jwerm.backtest(
        X + (at >= at[end])[:, None], y - 9 * (at >= at[end - 3 * count]), **columns, **options
    )
    np.testing.assert_array_equal(changed.forecast[:end], whole[:end])
    shorter = jwerm.backtest(X[:end], y[:end], **cut(slice(end)), **options)
    np.testing.assert_array_equal(shorter.forecast, whole[:end])

    live, found = jwerm.Forecaster(**options), []
    for rows in np.split(np.arange(len(y)), len(y) - count * np.array([150, 101, 100, 40])):
        found += [*live.partial_fit(X[rows], y[rows], **cut(rows)).forecast_]
    np.testing.assert_allclose(found, whole, rtol=1e-9)


def test_the_engines_agree():
    found = [jwerm.backtest(*curved(2, 400), engine=name).forecast for name in ("auto", "xla")]
    np.testing.assert_allclose(*found, rtol=1e-7)


@pytest.mark.parametrize("model", [None, "linear"])
def test_short_series_borrow_only_where_they_share(model):
    rng = np.random.default_rng(3)
    X, series, time = rng.normal(size=(3000, 8)), np.arange(3000) % 50, np.arange(3000) // 50
    y = X.sum(axis=1) + rng.normal(size=3000) + 0.3 * rng.normal(size=50)[series]
    options = {"series": series, "time": time, "model": model}
    apart, shared = (jwerm.backtest(X, y, memory=own, **options) for own in ("series", "shared"))
    assert shared.forecast_loss < 0.9 * apart.forecast_loss
    others = jwerm.backtest(X, y + (series > 0), **options)
    np.testing.assert_array_equal(others.forecast[::50], apart.forecast[::50])


def test_filters_follow_a_drifting_probability():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(1500, 2))
    y = 1.0 * (X[:, 0] + 4 * np.sin(np.arange(1500) / 12) > rng.logistic(size=1500))
    result = jwerm.backtest(X, y, loss="logistic")
    grid, filters, *_ = result.experts.loss
    assert result.forecast_loss < 1.02 * filters < grid


def test_the_penalties_grow_with_the_features_and_the_rows_of_a_time():
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(400, 16)), rng.normal(size=400)
    panel = {"series": np.arange(400) % 10, "time": np.arange(400) // 10, "pooled": True}
    result = jwerm.backtest(X, y, keep="predictions", **panel)
    assert (result.schemes.ridge[-2], result.schemes.anchor[-2]) == (640, 40)
    same = jwerm.walk_forward(X, y, Expanding(), jwerm.Linear(ridge=640, anchor=40), **panel)
    np.testing.assert_allclose(result.predictions[100:, -2], same.predictions[100:, 0])


def test_the_mixs_coefficients_are_kept_for_every_row():
    rng = np.random.default_rng(6)
    X, slope = rng.normal(size=(2000, 2)), np.sin(np.arange(2000) / 150)
    y = 3 + slope * X[:, 0] - X[:, 1] + 0.1 * rng.normal(size=2000)
    result = jwerm.backtest(X, y, model="linear", keep="mix_coefficients")
    kept = result.mix_coefficients
    assert np.isnan(kept[:31]).all()
    np.testing.assert_allclose(kept[200:].T, np.broadcast_arrays(3, slope[200:], -1), atol=0.2)
    rebuilt = kept[:, 0] + (kept[:, 1:] * X).sum(axis=1)  # It lacks only the naive forecasts.
    assert np.mean((rebuilt - result.forecast)[200:] ** 2) < 0.05 * result.forecast_loss
    plain = jwerm.backtest(X, y, model="linear")
    np.testing.assert_array_equal(plain.forecast, result.forecast)
    np.testing.assert_allclose(plain.trail.coefficients, kept[plain.trail.mark_time])


def test_current_takes_outside_forecasts_in_the_inputs_order():
    (X, y), rng = curved(7, 300), np.random.default_rng(7)
    own, time = y + 2 * rng.normal(size=300), rng.permutation(300)
    own[time < 100] = np.nan
    result = jwerm.backtest(X, y, time=time, current=own)
    np.testing.assert_array_equal(result.scored, time >= 100)
    assert result.current_loss == pytest.approx(np.nanmean((own - y) ** 2))
    gain = 1 - result.forecast_loss / result.current_loss
    assert result.gain_over_current.estimate == pytest.approx(gain)
    assert "your own forecasts" in " ".join(str(result).split())
    with pytest.raises(InputError, match=r"forecasts as numbers of shape \(300,\)"):
        jwerm.backtest(X, y, current=own[1:])


@pytest.mark.parametrize("first", [300, 4500])
def test_a_late_category_gives_the_layer_of_one_run(first):
    """The update puts its column last, and the one run puts it among its own kind."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(first + 900, 8))
    kind = rng.choice(["a", "b"], len(X))
    kind[first + 5 :: 7] = "c"
    table = {"kind": kind} | {f"x{k}": own for k, own in enumerate(X.T)}
    y = X[:, 0] * X[:, 1] + (kind == "c") + 0.3 * rng.normal(size=len(X))
    early, late = (
        {k: v[at] for k, v in table.items()} for at in (slice(first), slice(first, None))
    )
    forecaster = jwerm.Forecaster().fit(early, y[:first]).partial_fit(late, y[first:])
    whole = jwerm.backtest(table, y).forecast
    np.testing.assert_allclose(forecaster.forecast_, whole[first:], atol=1e-7)
