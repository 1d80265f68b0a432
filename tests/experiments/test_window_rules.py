"""SAWS and ARW, the peers of experiments/drift, are the published rules and never look ahead."""

import json

import numpy as np
import pytest

from experiments.drift import arw, papers, rules, saws
from experiments.drift.hindsight import best_plain_loss
from experiments.drift.runs import read_runs
from experiments.drift.window_fits import WindowFits

RULES = pytest.mark.parametrize("rule", [rules.saws_forecast, rules.arw_forecast])


def drifting(rows=400):
    """Two features and a rare flag; the first slope changes sign every 100 rows."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(rows, 2)), rng.random(rows) < 0.05])
    slope = np.where(np.arange(rows) // 100 % 2, -3, 3)
    return X, slope * X[:, 0] + X[:, 1] + X[:, 2] + rng.normal(size=rows)


def test_saws_reproduces_the_electricity_row(reference_data):
    losses = papers.electricity(reference_data("files") / "victoria_daily.csv", delay=2)
    published = [46.2427, 201.8341, 611.1451, 95.7082, 45.7789, 55.5508, 51.6716, 52.1490]
    np.testing.assert_allclose(losses, published, rtol=0, atol=5e-5)


def test_saws_with_the_freshest_fit_matches_a_separate_implementation(reference_data):
    losses = papers.electricity(reference_data("files") / "victoria_daily.csv", delay=1)
    expected = [45.25, 129.62, 1667.97, 200.71, 41.19, 53.30, 50.53, 51.14]
    np.testing.assert_allclose(losses, expected, rtol=0, atol=5e-3)


@pytest.mark.parametrize(
    ("noise", "published"),
    [
        (1, [0.01505914, 0.04251311, 0.02511315, 0.01340073, 0.00992641, 0.01004731]),
        (10, [1.29260665, 4.11720648, 2.57221189, 1.39608199, 1.01460084, 0.98171329]),
    ],
)
def test_arw_reproduces_the_constant_mean_table(noise, published):
    np.testing.assert_allclose(papers.constant_mean(noise), published, rtol=0, atol=5e-9)


@RULES
@pytest.mark.parametrize("delay", [1, 7])
def test_a_forecast_uses_targets_up_to_the_delay_and_no_later(rule, delay):
    X, y = drifting(250)
    honest = rule(X, y, delay)
    # Successive rows put the first changed target at every place in one of ARW's periods.
    for changed in range(120, 135):
        other_X, other_y, first_told = X.copy(), y.copy(), changed + delay
        other_y[changed:] += 1000 * X[changed:, 0]
        other_X[first_told + 1 :] *= 1000
        forecast = rule(other_X, other_y, delay)
        np.testing.assert_array_equal(forecast[:first_told], honest[:first_told])
        assert forecast[first_told] != honest[first_told]


@RULES
def test_a_rule_follows_breaks_in_any_units(rule):
    X, y = drifting()
    forecast = rule(X, y, 1)
    # Full history averages the two slopes, which leaves a squared error of about 10.
    assert np.mean((forecast - y)[100:] ** 2) < 6
    np.testing.assert_allclose(rule(X, 1024 * y, 1), 1024 * forecast, rtol=1e-6)


def test_window_fits_have_minimum_norm():
    X, y = drifting(60)
    X = X * [1, 50, 1] + [0, 200, 1]
    design, fits = np.column_stack([np.ones(60), X]), WindowFits(X, y, [2, 8])
    for end in range(12, 60):
        for size in (1, 2, 3, 8, 11):
            expected = np.linalg.lstsq(design[end - size : end], y[end - size : end])[0]
            np.testing.assert_allclose(fits.coefficients(end, size), expected, atol=1e-5)


def test_adapted_saws_matches_refitting_from_the_rows():
    X, y = drifting(250)
    design, expected, kept = np.column_stack([np.ones(250), X]), [], 0

    def fit(rows):
        return np.linalg.lstsq(design[rows], y[rows])[0]

    def loss(rows, coefficients):
        return np.mean((design[rows] @ coefficients - y[rows]) ** 2) / 2

    for end in range(1, 248):
        variance = 2 * loss(range(end), fit(range(end))) * end / max(end - 4, 1)
        limit, passed = 0.3 * variance * 4 * np.log(12 + end), []
        for size in [size for size in (16, 32, 64, 128) if size <= kept] + [kept + 1]:
            rows = range(end - size, end)
            if any(loss(i, fit(rows)) - loss(i, fit(i)) > limit / len(i) for i in passed):
                break
            passed.append(rows)
        kept = len(passed[-1])
        expected.append(design[end + 2] @ fit(passed[-1]))

    forecast = saws.forecast(X, y, 3, constant=0.3, relative=True, shortest=16)
    np.testing.assert_allclose(forecast[3:], expected, atol=1e-8)


def test_arw_estimate_matches_its_definition_under_drift():
    rng = np.random.default_rng(1)
    for jump in np.linspace(0, 3, 20):
        periods = rng.normal(size=(30, 4)) + jump * (np.arange(30) >= 22)[:, None]
        pools = [periods[-k:] for k in range(1, 31)]
        mean = np.array([pool.mean() for pool in pools])
        noise = np.array([pool.std(ddof=1) * np.sqrt(2 * np.log(20) / pool.size) for pool in pools])
        bias = np.tril(abs(mean[:, None] - mean) - noise[:, None] - noise).max(axis=1).clip(0)
        estimate = arw.present_mean(periods.sum(axis=1), (periods**2).sum(axis=1), np.full(30, 4))
        assert estimate == pytest.approx(mean[np.argmin(bias + noise)])


def test_a_folder_becomes_runs_and_a_panel_is_fitted_by_series(tmp_path):
    x = np.random.default_rng(2).normal(size=100)
    lines = [f"{t},{k},{k * x[t]},{x[t]}" for k in (2, -5) for t in range(100)]
    (tmp_path / "panel.csv").write_text("\n".join(["time,series,y,x", *lines]))
    (tmp_path / "single.csv").write_text("\n".join(["y,x", ",1", *(f"{v},{v}" for v in x)]))
    (tmp_path / "no_target.csv").write_text("a,b\n1,2\n")
    listed = {"single@5": {"delay": 5, "first_scored_row": 60, "best_plain": 1.0}}
    (tmp_path / "reference.json").write_text(json.dumps(listed))

    runs = list(read_runs(tmp_path))

    scored = {run.name: run.scored.sum() for run in runs}
    assert scored == {"panel@1": 2 * 69, "single@1": 69, "single@5": 40}
    assert best_plain_loss(runs[0]) < 1e-20
