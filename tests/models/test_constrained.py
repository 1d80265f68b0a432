"""Linear(l1=, bounds=, total=) against scikit-learn, SciPy and a linear programme's certificate."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog, lsq_linear, minimize
from sklearn.linear_model import ElasticNet

import jwerm
from jwerm import Expanding, Exponential, Linear, Window
from jwerm.backends.native import Native
from jwerm.backends.xla import Xla
from jwerm.errors import InputError

GRID = Exponential(15) + Window(25)


@pytest.fixture(params=["native", "xla"])
def each_search(request, monkeypatch):
    """Swap the search alone, since the xla engine's sweeps are slow to compile."""
    if request.param == "xla":
        monkeypatch.setattr(Native, "constrain", staticmethod(Xla().constrain))


def sample(rows=90, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5)) + rng.normal(size=(rows, 1))
    return X, X @ [0.7, 0.4, 0, -0.3, 0.05] + 0.5 + rng.normal(size=rows)


def weights_of(rows):
    age = np.arange(rows)[::-1]
    return 0.5 ** (age / 15), 1.0 * (age < 25)


@pytest.mark.usefixtures("each_search")
def test_each_row_of_a_walk_is_scikit_learns_elastic_net():
    X, y = sample()
    X = X * [1e-3, 1, 1e4, 1, 1] + [0, 100, 0, 0, 0]
    model = Linear(ridge=[0, 3], l1=[0.5, 4])
    walk = jwerm.walk_forward(X, y, GRID, model, delay=2, keep="coefficients")
    assert walk.converged.all()
    assert (walk.coefficients[-1, :, 1:] == 0).any()
    for row in (12, 40, 89):
        past, target = X[: row - 1], y[: row - 1]
        for g, scheme in enumerate(walk.schemes):
            v = weights_of(row - 1)[g // 4]
            lasso, ridge = scheme.l1 * target.std() / v.sum(), scheme.ridge / v.sum()
            net = ElasticNet(
                lasso + ridge, l1_ratio=lasso / (lasso + ridge), tol=1e-14, max_iter=10**5
            )
            net.fit(past / past.std(axis=0), target, sample_weight=v)
            found = walk.coefficients[row, g, 1:] * past.std(axis=0)
            np.testing.assert_allclose(found, net.coef_, atol=1e-7)
            assert walk.predictions[row, g] == pytest.approx(
                net.predict(X[[row]] / past.std(axis=0))[0]
            )


def test_bounds_and_a_total_match_scipy():
    X, y = sample()
    low, high = [0, -np.inf, 0.1, -0.1, 0], [0.5, 0.2, np.inf, 0.3, 0]
    box = jwerm.fit(X, y, GRID, Linear(intercept=False, bounds=(low, high)))
    whole = jwerm.fit(X, y, GRID, Linear(bounds=(0, 0.6), total=[1, 2, 0, 3]))
    for g, v in enumerate(weights_of(len(y))):
        root = np.sqrt(v)
        exact = lsq_linear(X[:, :4] * root[:, None], y * root, (low[:4], high[:4]), "bvls").x
        np.testing.assert_allclose(box.coefficients[g], [0, *exact, 0], atol=1e-8)
        exact = minimize(
            lambda b, v=v: v @ (y - b[0] - X @ b[1:]) ** 2 / v.sum(),
            np.full(6, 0.2),
            bounds=[(None, None)] + [(0, 0.6)] * 5,
            constraints={"type": "eq", "fun": lambda b: b[1:].sum() - 1},
            tol=1e-14,
        )
        np.testing.assert_allclose(whole.coefficients[4 * g], exact.x, atol=1e-6)
        np.testing.assert_allclose(
            whole.coefficients[4 * g + 2 :, 1:][:2], [[0] * 5, [0.6] * 5], atol=1e-14
        )


def gap(X, y, v, found, l1, low, high, total, ridge, anchor):
    """Bound the excess objective by that of its linearisation, over a box around the slopes."""
    b, errors, S = found[1:], y - found[0] - X @ found[1:], np.cov(X.T, bias=True)
    pull = S @ b - (X - X.mean(axis=0)).T @ y / len(y)
    slope = 2 * (ridge * np.diag(S) * b + anchor * pull - X.T @ (v * errors))
    price = 2 * l1 * (y.std() or np.sqrt(np.diag(S).mean())) * X.std(axis=0)
    ends = np.maximum(low, b - 1), np.minimum(high, b + 1)
    parts = np.hstack([np.maximum(ends, 0), np.maximum(np.negative(ends), 0)[::-1]]).T
    equality = {} if np.isnan(total) else {"A_eq": [[1] * 5 + [-1] * 5], "b_eq": [total]}
    best = linprog(np.append(price + slope, price - slope), bounds=parts, **equality)
    return slope @ b + price @ abs(b) - best.fun + abs(v @ errors)


@pytest.mark.usefixtures("each_search")
@pytest.mark.parametrize("case", ["twins", "constant", "no target"])
def test_degenerate_fits_are_feasible_and_optimal_from_the_first_row(case):
    X, y = sample(30, seed=1)
    X[:, 1] = {"twins": X[:, 0], "constant": 0.3}.get(case, X[:, 1])
    y = 0 * y if case == "no target" else y
    model = Linear(
        anchor=2 * (case == "constant"), l1=[0, 1], bounds=[(0, 0.25), (-1, None)], total=1
    )
    walk = jwerm.walk_forward(X, y, GRID, model, keep="coefficients")
    assert walk.converged.all()
    slopes = walk.coefficients[1:, :, 1:]
    np.testing.assert_allclose(slopes.sum(axis=2), 1, atol=1e-12)
    assert ((slopes >= walk.schemes.low[:, None]) & (slopes <= walk.schemes.high[:, None])).all()
    for row in (1, 2, 4, 29):
        for g, own in enumerate(walk.schemes):
            setting = own.l1, own.low, own.high, own.total, own.ridge, own.anchor
            v, found = weights_of(row)[g // 4], walk.coefficients[row, g]
            assert gap(X[:row], y[:row], v, found, *setting) < 1e-6


@pytest.mark.usefixtures("each_search")
def test_a_panel_with_gaps_and_a_cadence_is_its_series_alone():
    X, y = sample()
    X[20, 0] = y[31] = np.nan
    time, series = np.divmod(np.arange(90), 2)
    order = np.random.default_rng(0).permutation(90)
    model, given = Linear(l1=[0, 1], bounds=[(0, 0.25), (-1, None)], total=1), {"refit_every": 3}
    given |= {"keep": "coefficients"}
    panel = jwerm.walk_forward(
        X[order], y[order], GRID, model, time=time[order], series=series[order], **given
    )
    for own in (0, 1):
        alone, at = (
            jwerm.walk_forward(X[own::2], y[own::2], GRID, model, **given),
            order.argsort()[own::2],
        )
        np.testing.assert_allclose(panel.predictions[at], alone.predictions, atol=1e-9)
        moved = abs(np.diff(alone.coefficients[..., 1:], axis=0, prepend=np.nan)).sum(axis=2)
        np.testing.assert_allclose(panel.turnover[at], moved, atol=1e-9)
        assert np.isnan(alone.predictions[1:, 0]).sum() == 2 + (own == 0)


def test_a_saved_forecaster_goes_on_as_the_backtest_does(tmp_path):
    X, y = sample(160)
    model = Linear(l1=[0, 2], bounds=([0, 0, 0, -0.2, 0], None), total=1)
    result = jwerm.backtest(X, y, GRID, model, keep=["coefficients", "mix_coefficients"])
    np.testing.assert_allclose(result.mix_coefficients[100:, 1:].sum(axis=1), 1)
    moved = abs(np.diff(result.mix_coefficients[:, 1:], axis=0)).sum(axis=1)
    np.testing.assert_allclose(result.mix_turnover[1:], moved)
    assert result.turnover.shape == result.coefficients.shape[:2]
    assert "l1 2" in result.schemes.label[1]
    jwerm.Forecaster(GRID, model).fit(X[:120], y[:120]).save(tmp_path / "state.npz")
    live = jwerm.Forecaster.load(tmp_path / "state.npz").partial_fit(X[120:159], y[120:159])
    assert live.predict(X[159:])[0] == pytest.approx(result.forecast[159], rel=1e-9)
    with pytest.raises(InputError, match="not the model"):
        jwerm.Forecaster.load(tmp_path / "state.npz", model=Linear(l1=[0, 2], total=1))


def test_a_row_is_shrunk_only_where_tied_slopes_would_predict_it_differently():
    X, y = sample()
    twins, model = X[:, [0, 0]], Linear(bounds=[(0, None), ([0, 0], [9, 0])])
    fitted = jwerm.fit(twins, y, Expanding(), model)
    slope = np.polyfit(X[:, 0], y, 1)[0]
    np.testing.assert_allclose(fitted.coefficients[:, 1:] / slope, [[0.5, 0.5], [1, 0]], atol=1e-3)
    assert fitted.shrunk([[1, 1], [1, 2]]).tolist() == [[False, False], [True, False]]
    assert jax.tree.map(lambda leaf: leaf, fitted).shrunk([[1, 2]]).tolist() == [[True, False]]
    expected = fitted.coefficients[:, 0] + fitted.parameters["slopes"] @ [1, 2]
    np.testing.assert_allclose(jax.tree.map(np.copy, fitted).predict([[1, 2]])[0], expected, 1e-5)


@pytest.mark.parametrize(
    ("settings", "given", "said"),
    [
        ({"l1": [1, -1]}, {}, r"l1\[1\] is -1"),
        ({"bounds": (1, 0)}, {}, "low end above"),
        ({"bounds": (0, np.nan)}, {}, r"bounds\[1\] is nan"),
        ({"bounds": [[0, 1], [0, 2]]}, {}, "give a tuple"),
        ({"bounds": ([0, 0], None)}, {}, "2 values, and there are 5 features"),
        ({"bounds": [(0, 1)] * 5}, {}, "read in two ways"),
        ({"bounds": (0, 0.1), "total": 1}, {}, "between 0 and 0.5"),
        ({"l1": 1, "radius": 1}, {}, "radius cannot be combined"),
        ({"l1": 1}, {"loss": "huber"}, "for the squared loss"),
        ({"l1": 1}, {"weights": jwerm.Brown(0.1)}, "negative weights"),
    ],
)
def test_what_cannot_be_fitted_is_refused(settings, given, said):
    with pytest.raises(InputError, match=said):
        jwerm.fit(*sample(), **{"weights": Expanding(), "model": Linear(**settings)} | given)


def test_tracing_is_refused():
    X, y = sample()
    with pytest.raises(InputError, match="cannot be traced"):
        jax.jit(lambda y: jwerm.fit(X, y, GRID, Linear(l1=1)).coefficients)(y)


def with_shifts():
    X, y = sample(120)
    sector = np.array(["u", "v"] * 45 + ["w", "u", "v"] * 10)
    days = pd.date_range("2024-01-01", periods=120)
    shifts = np.c_[sector == "v", sector == "w", days.day_of_week >= 5]
    table = pd.DataFrame(X[:, :2], days, ["a", "b"]).assign(sector=sector)
    model = Linear(bounds=[(0, [0.3, 2]), (0.5, 0.5), (-9, 9)], total=1)
    return table, y + shifts @ [-2, 3, -1], shifts, model


@pytest.mark.usefixtures("each_search")
def test_bounds_and_a_total_leave_levels_and_calendar_terms_free():
    table, y, shifts, model = with_shifts()
    result = jwerm.backtest(table, y, Expanding(), model, calendar="weekend", keep="coefficients")
    for row in 60, 119:
        # With b = 1 - a, the total is met and the rest is bounded least squares.
        design = np.c_[np.ones(120), table.a - table.b, shifts][:row]
        for g, ends in enumerate([(0, 0.3), (0.5, 0.5 + 1e-12), (-8, 9)]):
            low, high = (
                [far, end, far, far, far] for far, end in zip((-99, 99), ends, strict=True)
            )
            exact = lsq_linear(design, (y - table.b)[:row], (low, high), "bvls").x
            wanted = np.insert(exact, 2, 1 - exact[1])
            np.testing.assert_allclose(result.coefficients[row, g], wanted, atol=1e-7)


def test_a_level_that_comes_late_takes_no_share_of_the_total(tmp_path):
    table, y, _, model = with_shifts()
    result = jwerm.backtest(table, y, Expanding(), model, calendar="weekend")
    live = jwerm.Forecaster(Expanding(), model, calendar="weekend").fit(table[:80], y[:80])
    live.partial_fit(table[80:100], y[80:100]).save(tmp_path / "state.npz")
    live = jwerm.Forecaster.load(tmp_path / "state.npz").partial_fit(table[100:119], y[100:119])
    assert live.predict(table[119:])[0] == pytest.approx(result.forecast[119], rel=1e-7)
    with pytest.raises(InputError, match="there is no other feature"):
        jwerm.backtest(table[["sector"]], y, model=Linear(total=1))


@pytest.mark.parametrize("totals", [[0, 9], [0, 5, 6, 7, 8, 9]])
def test_the_mix_has_no_coefficients_of_fits_that_it_does_not_hold(totals):
    """Only a slope of 0 fits. The last value's share must not go to full history under another."""
    x, steps = np.random.default_rng(0).normal(size=(2, 300))
    model = Linear(total=totals)
    result = jwerm.backtest(100 * x, steps.cumsum(), Window(5), model, keep="mix_coefficients")
    assert result.last_value_share > 0.5
    assert not (result.mix_coefficients[100:, 1] > 1).any()
