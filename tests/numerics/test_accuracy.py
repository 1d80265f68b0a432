"""Plain least squares against exact rational arithmetic and certified values."""

from functools import cache, reduce
from operator import add

import hard_cases
import numpy as np
import pytest
from hard_cases import Case, Scheme

import jwerm

FAMILIES = {
    "window": jwerm.Window,
    "halflife": jwerm.Exponential,
    "expanding": lambda _: jwerm.Expanding(),
}


def rare_interactions():
    """Columns that are live on few rows: rank is lost just after some very small pivots."""
    rng, hour = np.random.default_rng(0), np.arange(150)
    waves = [f(2 * np.pi * k * (hour % 24) / 24) for k in (1, 2, 3, 4) for f in (np.sin, np.cos)]
    waves, off = np.column_stack(waves).round(4), hour % 72 >= 60
    X = np.column_stack([rng.normal(size=(260, 2))[:150], off, waves, waves * off[:, None]])
    schemes = Scheme("window", 56), Scheme("window", 30), Scheme("expanding")
    return Case(X, X[:, :3].sum(axis=1) + rng.normal(size=150), schemes, (*range(59, 72), 134, 138))


def shorter_run():
    """The start of the long run, for the engine that is slow to finish it."""
    X, y, schemes, origins = hard_cases.long_run()
    return Case(X[:50_000], y[:50_000], schemes, (*origins[:2], *range(4_999, 50_000, 5_000)))


@cache
def solved(make):
    case = make()
    grid = reduce(add, (FAMILIES[scheme.kind](scheme.size) for scheme in case.schemes))
    answers = [
        [hard_cases.expected(case, s, origin) for s in case.schemes] for origin in case.origins
    ]
    return case, grid, *np.moveaxis(answers, -1, 0)


@pytest.mark.exhaustive(engine="xla", make=hard_cases.long_run)
@pytest.mark.exhaustive(engine="xla", make=rare_interactions)
@pytest.mark.parametrize("make", [*hard_cases.CASES, rare_interactions, shorter_run])
def test_hard_case(make, engine):
    case, grid, value, leverage = solved(make)
    result = jwerm.walk_forward(case.X, case.y, grid, engine=engine)
    predictions, shrunk = (a[list(case.origins)] for a in (result.predictions, result.shrunk))
    unique, outside = leverage <= 1e6, np.isinf(leverage) & ~np.isnan(value)
    assert result.engine == engine
    assert np.abs(predictions - value)[unique].max() <= 1e-4
    np.testing.assert_array_equal(np.isnan(predictions), np.isnan(value))
    assert shrunk[outside].all()
    assert not shrunk[unique].any()
    assert np.abs(predictions - value)[outside].max(initial=0) < 100


def test_moments_lose_rank_cleanly_too(engine):
    case, grid, value, leverage = solved(rare_interactions)
    model = jwerm.Linear(radius=1e30)  # Never binds, but takes the fit through moments.
    result = jwerm.walk_forward(case.X, case.y, grid, model, engine=engine)
    predictions, shrunk = (a[list(case.origins)] for a in (result.predictions, result.shrunk))
    assert np.abs(predictions - value)[leverage <= 1e6].max() <= 1e-3
    assert shrunk[np.isinf(leverage)].all()
    assert np.abs(predictions[np.isinf(leverage)]).max() < 200


def digits(coefficients, truth):
    return -np.log10(max(np.abs(coefficients / truth - 1).max(), 1e-15))


# Correct digits of the worst coefficient under Householder QR in float64.
HOUSEHOLDER = {"Norris": 12.1, "Pontius": 12.2, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.5}
HOUSEHOLDER |= {"Longley": 10.9, "Wampler1": 9.3, "Wampler2": 13.7, "Wampler3": 9.1}
HOUSEHOLDER |= {"Wampler4": 7.8, "Wampler5": 5.9}


@pytest.mark.parametrize("name", HOUSEHOLDER)
def test_nist_certified_coefficients(name, engine, reference_data):
    lines = (reference_data("nist") / f"{name}.dat").read_text().splitlines()
    cells = [line.split() for line in lines[30:55]]
    truth = np.array([float(c[1]) for c in cells if c and c[0][0] == "B" and c[0][1:].isdigit()])
    table, intercept = np.loadtxt(lines[60:]), not name.startswith("NoInt")
    X = (
        table[:, 1:]
        if name == "Longley"
        else table[:, 1:] ** np.arange(1, len(truth) + 1 - intercept)
    )
    model = jwerm.Linear(intercept=intercept)
    fitted = jwerm.fit(X, table[:, 0], jwerm.Expanding(), model, engine=engine)
    assert digits(fitted.coefficients[0, 1 - intercept :], truth) >= HOUSEHOLDER[name] - 1.5


def test_a_quintic_keeps_the_digits_that_normal_equations_lose(engine):
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    fitted = jwerm.fit(X, 1 + X.sum(axis=1), jwerm.Expanding(), engine=engine)
    assert digits(fitted.coefficients[0], 1) > 8


def test_a_dummy_trap_and_a_stuck_column_stay_exact_over_a_long_run(native):
    rng, n = np.random.default_rng(0), 400_000
    x, level = rng.normal(size=n), rng.integers(3, size=n)
    stuck = np.where(np.arange(n) < 200, rng.normal(size=n), 3.7)
    X, y = np.column_stack([x, stuck, 0.1 * np.eye(3)[level]]), x + level + rng.normal(size=n)
    grid = jwerm.Exponential(2000) + jwerm.Expanding()
    result = jwerm.walk_forward(X, y, grid, engine=native)
    roots = np.sqrt(grid.matrix(n - 1))
    for scheme, columns in enumerate(([0, 2, 3, 4], slice(None))):
        Z = X[:, columns]
        b = np.linalg.lstsq(Z[:-1] * roots[scheme, :, None], y[:-1] * roots[scheme])[0]
        assert result.predictions[-1, scheme] == pytest.approx(Z[-1] @ b, abs=1e-7)
    assert not result.shrunk[1000:].any()
