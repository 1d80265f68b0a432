"""The default's grid on a wide design, which a lower threshold brings down to 12 features."""

import numpy as np
import pytest

import jwerm

FEATURES, ROWS, SPACING = 12, 150, 4


@pytest.fixture(autouse=True)
def wide_from_twelve(monkeypatch):
    monkeypatch.setattr("jwerm.online.default.WIDE", FEATURES)
    monkeypatch.setattr("jwerm.models.linear.wide.WIDE", FEATURES)
    monkeypatch.setattr("jwerm.models.linear.wide._FEATURES_A_ROW", FEATURES // SPACING)


def in_blocks_of(monkeypatch, rows):
    monkeypatch.setattr("jwerm.models.linear.wide.WideLearner.block_size", lambda *_: rows)


def drifting(seed=0, rows=ROWS):
    """One feature first moves at row 69, and one target is missing."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, FEATURES + 1))
    X[:69, 3] = 2
    y = (X * (1 + 0.1 * rng.normal(size=X.shape).cumsum(axis=0))).sum(axis=1)
    y[101] = np.nan
    return X, y + rng.normal(size=rows)


def by_definition(X, y, time, query, half_life, anchor, ridge):
    """Solve one penalised fit to the rows before the query's time, from its weights."""
    known, steps = np.searchsorted(time, time[query]), np.unique(time, return_inverse=True)[1]
    ticks = np.zeros(known)
    for step in range(steps[known - 1] + 1):
        start, end = np.searchsorted(steps, [step, step + 1])
        has_multiple = any(count % SPACING == 0 for count in range(start + 1, end + 1))
        if has_multiple or start <= 69 < end or start <= 1:
            ticks[start:], renewed = step, end
    usable = ~np.isnan(y[:known])
    table = np.column_stack([X, y])[:known]
    weights = 0.5 ** ((ticks[-1] - ticks[usable]) / half_life)
    long_run = np.cov(table[:renewed][usable[:renewed]].T, bias=True)
    long_run *= X.shape[1] * renewed / (steps[renewed - 1] + 1) / 8
    mean = np.average(table[usable], axis=0, weights=weights)
    products = (table[usable] - mean).T * weights @ (table[usable] - mean)
    products += anchor * long_run + ridge * np.diag(long_run.diagonal())
    return mean[-1] + (X[query] - mean[:-1]) @ np.linalg.solve(
        products[:-1, :-1], products[:-1, -1]
    )


@pytest.mark.parametrize("time", [np.arange(ROWS), np.arange(ROWS) * 2 // 3], ids=["rows", "ties"])
def test_every_scheme_is_the_fit_that_the_renewals_define(time):
    X, y = drifting()
    result = jwerm.backtest(X, y, time=time, keep="predictions")
    anchors_and_ridges = [(0.02, 0), (2, 0), (16, 0), (128, 0), (2, 32), (0, 2)]
    for memory, half_life in (0, 1), (4, 16), (14, np.inf):
        for setting, penalties in enumerate(anchors_and_ridges):
            queries = [71, 72, 73, *range(100, 106), *range(127, 133)]
            expected = [by_definition(X, y, time, at, half_life, *penalties) for at in queries]
            found = result.predictions[queries, 6 * memory + setting]
            np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize("timing", [{}, {"delay": 3, "refit_every": 3}])
def test_no_bit_depends_on_blocks_later_rows_or_what_is_kept(monkeypatch, timing):
    X, y = drifting()
    whole = jwerm.backtest(X, y, keep="predictions", **timing)
    in_blocks_of(monkeypatch, 17)
    pieces = jwerm.backtest(X[:-7], y[:-7], **timing)
    np.testing.assert_array_equal(pieces.forecast, whole.forecast[:-7])


def test_features_that_never_move_do_not_make_a_design_wide():
    X, y = drifting()
    padded = jwerm.backtest(np.column_stack([X[:, :6], np.ones((ROWS, 8))]), y)
    np.testing.assert_allclose(padded.forecast, jwerm.backtest(X[:, :6], y).forecast, rtol=1e-9)


def test_collinear_features_give_what_a_new_factor_at_each_row_gives():
    X, y = drifting()
    X[:, -3:] = np.eye(3)[np.arange(ROWS) % 3]
    X[:, 5] = X[:, 0] - 1e3 * X[:, 1]
    # One factor serves many targets, and it is never updated.
    both = jwerm.backtest(X, np.column_stack([y, -y]), keep="predictions").predictions
    alone = jwerm.backtest(X, y, keep="predictions").predictions
    np.testing.assert_allclose(alone[40:], both[40:, 0], atol=1e-6)


def test_each_series_of_a_panel_has_its_own_renewals(monkeypatch):
    (X, y), (other_X, other_y) = drifting(), drifting(1)
    alone = jwerm.backtest(other_X[5:], other_y[5:]).forecast
    in_blocks_of(monkeypatch, 64)
    series = np.repeat([0, 1], [ROWS, ROWS - 5])
    panel = jwerm.backtest(np.vstack([X, other_X[5:]]), np.append(y, other_y[5:]), series=series)
    np.testing.assert_allclose(panel.forecast[ROWS:], alone, rtol=1e-9)


def test_a_saved_forecaster_goes_on_as_the_backtest_does(tmp_path):
    X, y = drifting(rows=400)  # A narrow design would take the fast path by now.
    jwerm.Forecaster().fit(X[:-8], y[:-8]).save(tmp_path / "state.npz")
    live, forecasts = jwerm.Forecaster.load(tmp_path / "state.npz"), []
    for row, target in zip(X[-8:], y[-8:], strict=True):
        forecasts.append(live.predict(row).item())
        live.partial_fit(row, target)
    np.testing.assert_allclose(forecasts, jwerm.backtest(X, y).forecast[-8:], rtol=1e-12)
