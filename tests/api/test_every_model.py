"""Every model and loss, under options that differ: no look-ahead, and no care for how it is fed."""

import numpy as np
import pytest
from oracles import PROFILE, drifting
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from test_look_ahead import futures
from test_pairs import assert_no_look_ahead, assert_pieces_give_the_backtest, build

import jwerm

pytestmark = pytest.mark.filterwarnings(
    "ignore::jwerm.FitWarning", "ignore::scipy.linalg.LinAlgWarning"
)

GRID = jwerm.Window(40) + jwerm.Exponential(2) + jwerm.Profile(PROFILE)
NETWORK = jwerm.MLP(8, 1, steps=40, refit_steps=10)
MODELS = {
    "logistic default": {"loss": "logistic"},
    "pinball default": {"loss": jwerm.Pinball(0.8)},
    "poisson": {"loss": "poisson", "weights": GRID, "max_rows": 90},
    "huber": {"loss": "huber", "weights": GRID, "model": jwerm.Linear(anchor=[0, 2])},
    "step": {"weights": GRID, "model": "step"},
    "spline": {"weights": GRID + jwerm.Brown(0.02), "model": jwerm.Basis("spline", ["auto", 4])},
    "fourier": {"weights": GRID, "model": "fourier:3", "loss": "absolute"},
    "polynomial": {"weights": GRID, "model": jwerm.Basis("polynomial", 3, ridge=1)},
    "network": {"weights": GRID, "model": NETWORK, "refit_every": 30},
    "ridge": {"weights": GRID, "model": Ridge(), "refit_every": "auto", "max_rows": 50},
    "tree": {"weights": GRID, "model": DecisionTreeRegressor(max_features=2), "refit_every": 25},
    "relu": {"weights": GRID, "model": jwerm.Basis("relu", ["auto", 4])},
}
OPTIONS = [
    ("none", "targets", 3, 4, "mix", False),
    ("shared", "pooled", "5h", 1, "leader", True),
    ("uneven", "shared memory", 1, "1d", "mix", True),
    ("shared", "each", 3, 1, "mix", False),
]


def recoded(y, loss):
    with np.errstate(invalid="ignore"):
        return {"logistic": np.floor(y) % 2, "poisson": np.floor(np.abs(y))}.get(loss, y)


@pytest.mark.parametrize("name", MODELS)
def test_the_future_changes_nothing(name, blocks_of):
    (X, y), options, rng = drifting(0), MODELS[name], np.random.default_rng(0)
    blocks_of(64)

    def outputs(X, y):
        result = jwerm.backtest(
            X, recoded(y, options.get("loss")), **options, delay=2, keep="predictions"
        )
        return np.c_[result.forecast, result.predictions]

    whole = outputs(X, y)
    assert np.isfinite(whole[70:]).mean() > 0.8
    for row in 35, 96, 120:
        for other in futures(X, y, row, 2, rng):
            if np.isfinite(other[1]).sum() > 62:
                np.testing.assert_array_equal(outputs(*other)[: row + 1], whole[: row + 1])


@pytest.mark.optimised
def test_nor_on_the_xla_engine():
    (X, y), rng = drifting(0, 70), np.random.default_rng(0)

    def outputs(X, y):
        return jwerm.walk_forward(X, recoded(y, "logistic"), GRID, loss="logistic", engine="xla")

    whole = outputs(X, y).predictions
    for other in futures(X, y, 60, 1, rng):
        np.testing.assert_array_equal(outputs(*other).predictions[:61], whole[:61])


@pytest.mark.parametrize(
    ("name", "values"),
    [(name, OPTIONS[(k + j) % 4]) for k, name in enumerate(MODELS) for j in range(2)],
    ids=str,
)
def test_with_times_panels_and_saves(name, values, tmp_path):
    case = dict(
        zip(("time", "shape", "delay", "refit_every", "select", "weighted"), values, strict=True)
    )
    settings, rows, *timeline = build(case | {"grid": "default", "level": None})
    settings |= MODELS[name]
    rows["y"] = recoded(rows["y"], loss := settings.get("loss"))
    assert_no_look_ahead(settings, rows, *timeline, lambda y: recoded(y, loss), [(0.6, 1e3)])
    assert_pieces_give_the_backtest(settings, rows, *timeline, case["time"], tmp_path, 3)


@pytest.mark.parametrize("name", ["huber", "spline", "network", "ridge"])
def test_a_series_in_a_panel_is_as_it_is_alone(name):
    parts = [drifting(seed, rows) for seed, rows in enumerate([100, 5, 130])]
    X, y = map(np.concatenate, zip(*parts, strict=True))
    series = np.repeat([0, 1, 2], [100, 5, 130])
    together = jwerm.walk_forward(X, y, **MODELS[name], series=series).predictions
    alone = jwerm.walk_forward(*parts[2], **MODELS[name]).predictions
    np.testing.assert_array_equal(together[105:], alone)
    options = {k: v for k, v in MODELS[name].items() if k not in ("refit_every", "max_rows")}
    together = jwerm.fit(X, y, **options, series=series).predict(X[:9], series=2)
    np.testing.assert_array_equal(together, jwerm.fit(*parts[2], **options).predict(X[:9]))


@pytest.mark.parametrize("name", ["logistic default", "spline", "network", "ridge"])
def test_the_next_forecast_is_that_of_a_longer_backtest(name):
    (X, y), options = drifting(1, 122, gaps=False), MODELS[name] | {"delay": 3}
    y = recoded(y, options.get("loss"))
    expected = jwerm.backtest(X, y, **options).forecast[119:]
    np.testing.assert_allclose(
        jwerm.backtest(X[:119], y[:119], **options).predict(X[119:]), expected
    )


def test_a_network_that_diverges_spoils_no_other():
    X, y = drifting(0)
    options = {"width": 8, "depth": 1, "steps": 40, "refit_steps": 10, "bound": None}
    both = jwerm.MLP(learning_rate=[1e9, 0.02], **options)
    result = jwerm.backtest(X, y, GRID, both, refit_every=40, keep="predictions")
    alone = jwerm.backtest(
        X, y, GRID, jwerm.MLP(learning_rate=0.02, **options), refit_every=40, keep="predictions"
    )
    assert (result.schemes.diverged > 0).tolist() == [True, False] * 3
    assert "diverged" in str(result)
    np.testing.assert_array_equal(result.scored, alone.scored)
    np.testing.assert_allclose(result.predictions[:, 1::2], alone.predictions, rtol=1e-4, atol=1e-4)
    with pytest.raises(jwerm.InputError, match=r"No fit could be made\. Training diverged"):
        jwerm.backtest(X, y, GRID, jwerm.MLP(learning_rate=1e9, **options), refit_every=40)


def test_a_network_beats_a_line_on_a_drifting_curve():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, 3))
    y = np.sin(3 * X[:, 0] + np.arange(1000) / 400) * X[:, 1] + 0.1 * rng.normal(size=1000)
    result = jwerm.backtest(X, y, jwerm.Exponential([64, 256]), jwerm.MLP(), refit_every=50)
    assert result.forecast_loss < 0.5 * jwerm.backtest(X, y).forecast_loss
