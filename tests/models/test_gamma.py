"""The gamma loss, or QLIKE."""

import numpy as np
import pytest
from sklearn.linear_model import GammaRegressor
from sklearn.metrics import mean_gamma_deviance

import jwerm
from jwerm import backends
from jwerm.errors import InputError

ENGINES = ["native", "xla"] if backends.library.is_built("cpu") else ["xla"]


def variances(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    mean = np.exp(X @ [0.6, -0.3] + np.where(np.arange(rows) < rows // 2, 0, 1.5))
    return X, mean * rng.normal(size=rows) ** 2, mean


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fit_is_scikit_learns_in_any_units(engine):
    X, y, _ = variances(120)
    peer = GammaRegressor(alpha=0, tol=1e-12, solver="newton-cholesky")
    peer.fit(X, y, sample_weight=0.5 ** (np.arange(120)[::-1] / 30))
    for unit in (1, 1e-12):
        fitted = jwerm.fit(X, unit * y, jwerm.Exponential(30), loss="qlike", engine=engine)
        np.testing.assert_allclose(fitted.predict(X)[:, 0], unit * peer.predict(X), rtol=1e-5)


def test_the_default_follows_a_shift_in_variance_in_any_units():
    X, y, mean = variances(600)
    result, small = (jwerm.backtest(X, unit * y, loss="gamma") for unit in (1, 1e-8))
    np.testing.assert_allclose(small.forecast[50:], 1e-8 * result.forecast[50:], rtol=1e-4)
    assert mean_gamma_deviance(mean[400:], result.forecast[400:]) < 0.1
    assert result.gain.estimate > 0


def test_the_engines_filter_and_mix_alike():
    X, y, _ = variances(80)
    found = [
        jwerm.backtest(X, y, model=jwerm.Kalman(), loss="gamma", engine=own) for own in ENGINES
    ]
    np.testing.assert_allclose(found[0].forecast, found[-1].forecast, rtol=1e-7)


def test_a_variance_of_zero_is_refused():
    with pytest.raises(InputError, match="positive numbers"):
        jwerm.fit([1, 2, 3], [1, 0, 2], jwerm.Expanding(), loss="gamma")
