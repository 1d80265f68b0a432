"""What the default promises on data that it was not built around."""

import json
import re
from functools import cache

import numpy as np
import pytest
from oracles import said

import jwerm


def steady(seed, rows=2000, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, X @ [1, -2, 0.5, 3] + noise * rng.normal(size=rows)


def error(X, y, rows, truth=None):
    return np.mean((jwerm.backtest(X, y).forecast - (y if truth is None else truth))[rows] ** 2)


@pytest.mark.parametrize(("noise", "delay"), [(1, 1), (1, 22), (1e-4, 1), (1e-4, 22)])
def test_without_drift_it_costs_at_most_two_percent(noise, delay):
    results = [jwerm.backtest(*steady(seed, noise=noise), delay=delay) for seed in range(20)]
    assert np.mean([r.forecast_loss / r.baseline_loss for r in results]) <= 1.02
    assert not any(r.forgetting_helps for r in results)


def with_flag(seed, first=300, effect=25):
    X, y = steady(seed, 3000)
    X[:, 3], y = 0, y - 3 * X[:, 3]
    X[first::150, 3] = 1
    return X, y + effect * X[:, 3]


def quiet(seed):
    """A 0/1 target that rests for hundreds of rows, which invites a mixer to amplify rounding."""
    rng = np.random.default_rng(seed)
    y = np.cumsum(rng.random(4000) < 1 / 300) % 2.0
    X = 0.03 * rng.normal(size=(4000, 4)).cumsum(axis=0)
    return X + np.outer(y, [1, 0, 0, 0]), y


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", [steady, with_flag, quiet])
def test_units_and_origins_change_no_forecast(make, seed):
    X, y = make(seed)
    X[700, 1] = 1e6
    scales = np.array([1e-9, -3.7, 1e12, 250])
    moved = jwerm.backtest(scales * (X + np.array([1e3, -7, 1e4, 3])), -0.03 * y + 100).forecast
    original = jwerm.backtest(X, y).forecast
    floor = 0 if y.min() >= 0 else -np.inf
    np.testing.assert_allclose(
        np.maximum((moved - 100) / -0.03, floor), original, atol=1e-7 * y.std()
    )


@pytest.mark.parametrize("noise", [1, 0.01])
@pytest.mark.parametrize("column", [1, "target"])
@pytest.mark.parametrize("row", [0, 1, 15, 30, 31, 99, 700])
def test_one_absurd_cell_does_no_lasting_harm(row, column, noise):
    X, y = steady(row, 2500, noise)
    later = slice(row + 1000, row + 1500)
    clean = error(X, y, later)
    cells = y if column == "target" else X[:, column]
    cells[row] = 1e6 * cells.std()
    assert error(X, y, later) <= 1.05 * clean
    assert jwerm.backtest(X, y).set_aside.tolist() == [row]


@pytest.mark.parametrize("row", [0, 20, 200, 400])
def test_an_absurd_cell_in_a_flag_column_before_or_after_its_first_use(row):
    X, y = with_flag(0)
    clean = error(X, y, slice(row + 1000, None))
    X[row, 3] = 1e6 * X[:, 3].std()
    assert error(X, y, slice(row + 1000, None)) <= 1.05 * clean


def test_an_absurd_cell_in_a_target_that_has_not_yet_moved():
    X, y = steady(0, 3000)
    y[:200] = 0
    clean = error(X, y, slice(1100, None))
    y[100] = 1e7
    assert error(X, y, slice(1100, None)) <= 1.05 * clean


@pytest.mark.parametrize("first", [5, 300, 2000])
@pytest.mark.parametrize("effect", [10, 100, 2000, 1e7])
def test_a_rare_flag_keeps_its_full_effect(first, effect):
    X, y = with_flag(1, first, effect)
    result = jwerm.backtest(X, y)
    flagged = np.flatnonzero(X[:, 3])[3:]
    assert set(result.set_aside) <= set(np.flatnonzero(X[:, 3])[:2])
    assert abs(np.mean((result.forecast - y)[flagged])) < 0.1 * effect


@pytest.mark.parametrize("jump", [10, 1e3, 1e6])
def test_a_true_jump_in_the_target_is_followed(jump):
    X, y = steady(2, 4000)
    y[2000:] += jump
    result = jwerm.backtest(X, y)
    squares, last_value = (result.forecast - y) ** 2, np.mean(np.diff(y[2100:]) ** 2)
    assert len(result.set_aside) <= 2
    assert squares[2010:2100].mean() < 1.5 * last_value
    assert squares[3000:].mean() < last_value / 3


def test_a_true_jump_in_a_feature_is_followed():
    X, y = steady(3, 3000)
    X[1500:, 0] += 1e4
    y[1500:] += 1e4
    assert error(X, y, slice(1510, None)) < 1.3


@pytest.mark.parametrize("delay", [1, 5])
@pytest.mark.parametrize("column", [1, "target"])
def test_two_absurd_cells_in_a_row_are_like_blanks(column, delay):
    X, y = steady(2, 2000)
    cells, run = y if column == "target" else X[:, column], slice(500, 502)
    cells[run] = np.nan
    blank = jwerm.backtest(X, y, delay=delay, keep="predictions")
    cells[run] = 1e6
    result = jwerm.backtest(X, y, delay=delay, keep="predictions")
    after = slice(run.stop + delay, None)
    assert result.set_aside.tolist() == list(range(500, run.stop))
    np.testing.assert_allclose(result.predictions[after], blank.predictions[after], rtol=1e-12)
    assert np.mean((result.forecast - y)[after] ** 2) < 1.01 * np.mean(
        (blank.forecast - y)[after] ** 2
    )


def test_recurring_absurd_cells_in_a_rare_flag():
    X, y = with_flag(0, 50)
    X[[560, 660, 760], 3] = 1e6, 1e6, 1e3
    assert jwerm.backtest(X, y).predict([0, 0, 0, 1])[0] == pytest.approx(25, abs=1)


@pytest.mark.parametrize("sigma", [1.5, 2])
def test_large_values_in_skewed_data_are_predicted_from(sigma):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, sigma, 3000)
        y = 2 * x + rng.normal(size=3000)
        plain = jwerm.backtest(x, y, jwerm.Expanding())
        assert jwerm.backtest(x, y).forecast_loss < 1.2 * plain.forecast_loss


def test_a_feature_is_clipped_only_when_beyond_belief_and_never_in_silence():
    X, y = steady(0)
    result = jwerm.backtest(X, y)
    np.testing.assert_allclose(result.predict([[100, 0, 0, 0]]), 100, rtol=0.1)
    with pytest.warns(UserWarning, match="Row 1 of X .* clipped"):
        far = result.predict([[0] * 4, [1e6, 0, 0, 0]])[1]
    np.testing.assert_allclose(far, X[:, 0].max(), rtol=0.2)
    X[-1, 0], y[-1] = 1e6, np.nan
    assert "with an extreme feature capped: 1 row, at index 1999." in str(jwerm.backtest(X, y))


def test_one_absurd_target_does_not_decide_the_verdict():
    X, y = steady(0)
    y += np.linspace(-3, 3, 2000) * X[:, 0]
    clean = jwerm.backtest(X, y)
    y[500] = 9999
    result = jwerm.backtest(X, y)
    assert result.forecast_loss > 1e4
    assert result.forgetting_helps
    found = re.search(r"Without outliers, it had (\d+)% less", said(result))
    gain = int(found[1])
    assert gain == pytest.approx(100 * (1 - clean.forecast_loss / clean.baseline_loss), abs=1)


def test_rounding_does_not_steer_a_plain_grid_after_a_constant_start():
    X, y = steady(0, 600)
    y[:100] = 1
    grid = jwerm.Window([50, 250]) + jwerm.Exponential([8, 64])
    moved = jwerm.backtest(3.7 * X + 11, 0.3 * y + 5, grid).forecast
    np.testing.assert_allclose((moved - 5) / 0.3, jwerm.backtest(X, y, grid).forecast, atol=1e-8)


def test_a_wild_scheme_does_not_spoil_a_plain_grid():
    X, y = with_flag(4)
    X[:, 2] *= np.arange(3000) % 400 < 20
    grid = jwerm.Window([5, 6, 500]) + jwerm.Exponential([1, 4])
    result = jwerm.backtest(X + 1e-7 * steady(5, 3000)[0], y, grid)
    assert result.loss.max() > 1e6
    assert result.forecast_loss <= 1.1 * result.loss.min()


@cache
def reference_runs(folder):
    from jwerm.io import read_table

    runs = json.loads((folder / "reference.json").read_text())
    tables = {
        name: read_table(folder / f"{name.split('@')[0]}.parquet", target="y") for name in runs
    }
    return [(tables[name].features, tables[name].target, run) for name, run in runs.items()]


def test_the_default_beats_the_best_plain_scheme_on_real_data(reference_data):
    ratios = []
    for X, y, run in reference_runs(reference_data("drift")):
        forecast = jwerm.backtest(X, y, delay=run["delay"]).forecast
        ratios.append(np.mean((forecast - y)[run["first_scored_row"] :] ** 2) / run["best_plain"])
    assert np.exp(np.mean(np.log(ratios))) <= 0.80
    assert max(ratios) <= 1.02


@pytest.mark.parametrize(
    "grid",
    [
        jwerm.Exponential([*2 ** np.arange(14), np.inf]),
        jwerm.Window(2 ** np.arange(3, 14)),
        jwerm.Window([50, 250]) + jwerm.Exponential([8, 64]),
    ],
    ids=["half-lives", "windows", "small"],
)
def test_a_plain_grid_mixes_within_a_tenth_of_its_best_on_real_data(grid, reference_data):
    for X, y, run in reference_runs(reference_data("drift")):
        result = jwerm.backtest(X, y, grid, delay=run["delay"], keep="predictions")
        errors = np.column_stack([result.forecast, result.predictions]) - y[:, None]
        mix, *schemes = np.mean(errors[run["first_scored_row"] :] ** 2, axis=0)
        assert mix <= 1.1 * min(schemes)
        assert result.forecast_loss <= 1.1 * result.loss.min()
