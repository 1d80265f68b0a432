"""A model that is written against the public protocol works everywhere, with no other edit."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jwerm
from examples import kernel_smoother
from examples.kernel_smoother import KernelSmoother
from jwerm import Expanding, Exponential, InputError, Window
from jwerm.models import Model, Recursive, Refitting

DECAYS = Exponential([10, 40]) + Expanding()


class NormalEquations(Recursive):
    """Least squares from running products, with a trace of ridge for the first rows."""

    def initial(self):
        return np.zeros((self.schemes, self.features + 2, self.features + 2))

    def update(self, summary, decay, features, target, weight):
        row = np.r_[1, features, target]
        return decay[:, None, None] * summary + weight * np.outer(row, row)

    def predict(self, summary, features):
        ridge = 1e-11 * np.eye(self.features + 1)
        slopes = np.linalg.solve(summary[:, :-1, :-1] + ridge, summary[:, :-1, -1:])[..., 0]
        return slopes[:, :1] + slopes[:, 1:] @ features.T


class Range(Refitting):
    outputs = 2

    def predict(self, training, features):
        kept = np.where(training.weights > 0, training.targets, np.nan)
        ends = np.column_stack([np.nanmin(kept, axis=1), np.nanmax(kept, axis=1)])
        return ends[:, None].repeat(len(features), axis=1)


@dataclass(frozen=True)
class Made(Model):
    kind: type

    def learner(self, weights, setup):
        return self.kind(weights, setup)


MODELS = [KernelSmoother((0.2, 0.6)), Made(NormalEquations)]


def table(rows=160, series=2):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, rows * series))
    days = np.datetime64("2024-01-01") + rng.integers(1, 4, rows).cumsum().repeat(series)
    y = np.sin(2 * x) + 0.1 * noise
    x[rng.choice(len(x) - 10, 4)], y[rng.choice(len(x) - 10, 4)] = np.nan, np.nan
    return pd.DataFrame({"day": days, "shop": np.arange(len(x)) % series, "x": x, "y": y})


def test_the_manual_shows_the_example_whole():
    page = Path(__file__).parents[2] / "docs" / "architecture.md"
    assert Path(kernel_smoother.__file__).read_text() in page.read_text()


def test_the_example_gives_the_kernel_means_of_its_windows():
    rows = table(series=1).dropna()
    x, y = rows.x.to_numpy(), rows.y.to_numpy()
    found = jwerm.walk_forward(x, y, Window([20, 50]), KernelSmoother((0.2, 0.6)), delay=3)
    assert found.schemes.label[1] == "window 20, bandwidth 0.6"
    for t in range(60, len(x)):
        expected = [
            np.average(y[past], weights=np.exp(-(((x[past] - x[t]) / width) ** 2) / 2))
            for past in (slice(t - 22, t - 2), slice(t - 52, t - 2))
            for width in (0.2, 0.6)
        ]
        np.testing.assert_allclose(found.predictions[t], expected, rtol=1e-9)


@pytest.mark.parametrize("grid", [DECAYS, Exponential(["20d", "90d"])], ids=["rows", "days"])
@pytest.mark.parametrize("options", [{}, {"delay": 4, "refit_every": 5}, {"pooled": True}], ids=str)
def test_a_recursive_model_agrees_with_the_kernels(grid, options, blocks_of):
    rows = table()
    blocks_of(37)
    options |= {"time": rows.day, "series": rows.shop, "sample_weight": 1 + rows.index % 3}
    found, expected = (
        jwerm.walk_forward(rows.x, rows.y, grid, model, **options).predictions[40:]
        for model in (Made(NormalEquations), jwerm.Linear())
    )
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_the_example_beats_the_line_that_it_bends():
    rows = table(300, series=1)
    smoothed = jwerm.backtest(rows, "y", model=KernelSmoother())
    assert smoothed.forecast_loss < jwerm.backtest(rows, "y").forecast_loss / 4
    assert "bandwidth" in jwerm.report.render(smoothed)


@pytest.mark.parametrize("model", MODELS, ids=["refitting", "recursive"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_forecaster_in_pieces_gives_the_backtest(model, pooled, tmp_path):
    rows, path = table(), tmp_path / "state.npz"
    options = {"time": "day", "series": "shop", "pooled": pooled, "delay": 2, "level": 80}
    whole = jwerm.backtest(rows, "y", DECAYS, model, **options)
    jwerm.Forecaster(DECAYS, model, **options).fit(rows[:200], "y").save(path)
    later = jwerm.Forecaster.load(path, model=model).partial_fit(rows[200:], "y")
    assert np.isfinite(later.forecast_).sum() > 110
    np.testing.assert_allclose(later.forecast_, whole.forecast[200:], atol=1e-9)
    np.testing.assert_allclose(later.interval(80), np.array(whole.interval(80))[:, 200:], atol=1e-9)


def test_a_saved_forecaster_knows_its_model_again(tmp_path):
    jwerm.Forecaster(DECAYS, MODELS[0]).fit(table(series=1), "y").save(tmp_path / "state.npz")
    with pytest.raises(InputError, match=r"bandwidths\[1\] is 0.7, but was 0.6"):
        jwerm.Forecaster.load(tmp_path / "state.npz", model=KernelSmoother((0.2, 0.7)))


def test_several_outputs_get_an_axis():
    y = pd.Series(np.random.default_rng(0).normal(size=80))
    found = jwerm.walk_forward(None, y, Window([5, 9, 20]), Made(Range)).predictions
    assert found.shape == (80, 2, 3)
    np.testing.assert_array_equal(found[:, 0, 1], y.rolling(9, 1).min().shift())
    np.testing.assert_array_equal(found[:, 1, 2], y.rolling(20, 1).max().shift())
    last = jwerm.fit(y.index, y, Window(5), Made(Range)).predict([0.0])
    assert last.tolist() == [[[y[-5:].min()], [y[-5:].max()]]]
    with pytest.raises(InputError, match="predicts 2 numbers a row"):
        jwerm.backtest(None, y, Window(5), Made(Range))


def test_a_recursive_model_refuses_windows():
    with pytest.raises(InputError, match="cannot take Window"):
        jwerm.walk_forward([1, 2, 3], [1, 2, 3], Window(2), Made(NormalEquations))
