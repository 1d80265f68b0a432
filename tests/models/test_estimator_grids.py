"""Lists of estimators, and the coefficient paths of linear ones."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import jwerm
from jwerm.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 3)) * [1, 10, 0.1] + 5
Y = X @ [1, 0.1, 0] + RNG.normal(size=100)
GRID = jwerm.Window([20, 40])


class Shifted(Ridge):
    """A user's own, of which jwerm can know nothing."""


def test_a_list_is_crossed_with_the_weights_and_gives_its_paths():
    models = [Ridge(3), make_pipeline(StandardScaler(), Lasso(0.1))]
    walk = jwerm.walk_forward(X, Y, GRID, models, refit_every=30, keep="coefficients")
    assert walk.schemes.label[1] == "window 20, estimator 1"
    for g, (start, model) in enumerate((start, own) for start in (40, 20) for own in models):
        expected = model.fit(X[start:60], Y[start:60]).predict(X[60:90])
        np.testing.assert_allclose(walk.predictions[60:90, g], expected)
        path = walk.coefficients[60:90, g]
        np.testing.assert_allclose(path[:, 0] + (path[:, 1:] * X[60:90]).sum(axis=1), expected)
    assert np.flatnonzero(walk.turnover[:, 0] > 0).tolist() == [60, 90]
    fitted = jwerm.fit(X, Y, GRID, models)
    np.testing.assert_allclose(fitted[[3, 0, 1]].predict(X), fitted.predict(X)[:, [3, 0, 1]])
    np.testing.assert_allclose(fitted.predict(X)[:, 2], fitted[2].estimators.predict(X))
    np.testing.assert_allclose(fitted.coefficients[2, 1:], Ridge(3).fit(X[60:], Y[60:]).coef_)


@pytest.mark.parametrize("other", [Lasso(0.1), DecisionTreeRegressor(max_depth=2)])
def test_a_saved_list_goes_on_as_the_backtest_does(other, tmp_path):
    given = {"weights": GRID, "model": [Ridge(3), other], "refit_every": 30}
    result = jwerm.backtest(X, Y, **given)
    jwerm.Forecaster(**given).fit(X[:70], Y[:70]).save(tmp_path / "state.npz")
    live = jwerm.Forecaster.load(tmp_path / "state.npz").partial_fit(X[70:99], Y[70:99])
    assert live.predict(X[99:])[0] == pytest.approx(result.forecast[99], rel=1e-9)


def test_only_an_estimator_that_is_known_to_be_linear_has_coefficients():
    for model in (Shifted(), make_pipeline(PolynomialFeatures(), Ridge())):
        assert jwerm.fit(X, Y, GRID, model).coefficients is None
    declared = jwerm.fit(X, Y, GRID, jwerm.Estimator(Shifted(), linear=True))
    np.testing.assert_allclose(declared.coefficients[0, 1:], Ridge().fit(X[80:], Y[80:]).coef_)
    with pytest.raises(InputError, match="no coef_"):
        jwerm.fit(X, Y, GRID, jwerm.Estimator(DecisionTreeRegressor(), linear=True))


@pytest.mark.parametrize(
    ("models", "said"),
    [
        ([], "empty list"),
        ([Ridge(), jwerm.Linear()], r"model\[1\] is Linear"),
        ([Ridge(), LogisticRegression()], "predict different things"),
    ],
)
def test_a_list_that_is_no_grid_is_refused(models, said):
    with pytest.raises(InputError, match=said):
        jwerm.fit(X, Y, GRID, models)
