"""Each engine's products, fits and predictions of a ReLU layer, against the columns written out."""

import numpy as np
import pytest

from jwerm import backends
from jwerm.backends import library
from jwerm.backends.live import LiveRelu
from jwerm.numerics.relu import ReluFit, ReluRuns

SHAPES = [(0, 0, 3), (1, 1, 1), (6, 0, 9), (3, 27, 64), (8, 128, 65), (23, 40, 530)]


def random_fit(features, units, rows):
    normal = np.random.default_rng(0).normal
    shapes = features, features, (units, features + 1), (3, 1 + features + units)
    return ReluFit._make(normal(size=shape) for shape in shapes), 4 * normal(size=(rows, features))


def stacked(*fits):
    return ReluFit._make(map(np.stack, zip(*fits, strict=True)))


def columns_of(fit, X):
    inputs = np.c_[((X - fit.mean) * fit.inverse_scale).clip(-5, 5), np.ones(len(X))]
    return np.c_[np.ones(len(X)), X - fit.mean, (inputs @ fit.weights.T).clip(0)]


@pytest.mark.parametrize(("features", "units", "rows"), SHAPES)
def test_predictions_are_those_of_the_columns(engine, features, units, rows):
    fit, X = random_fit(features, units, rows)
    later = ReluFit._make(own + 1 for own in fit)
    later.coefficients[:, 1 + features + units // 2 :] = 0
    edges = np.array([0, rows // 3, rows // 3, rows])
    found = backends.choose(engine).relu_predictions(stacked(fit, fit, later), edges, X)
    for own, at in (fit, slice(rows // 3)), (later, slice(rows // 3, rows)):
        np.testing.assert_allclose(
            found[:, at], own.coefficients @ columns_of(own, X[at]).T, 0, 1e-9
        )


@pytest.mark.parametrize(("features", "units", "rows"), SHAPES)
def test_each_run_has_the_products_of_its_own_columns(engine, features, units, rows):
    (fit, X), rng = random_fit(features, units, rows), np.random.default_rng(1)
    fits = [
        fit._replace(inverse_scale=k * fit.inverse_scale, weights=fit.weights + k)
        for k in (1, 2, 3)
    ]
    y, roots = rng.normal(size=rows), rng.normal(size=(2, rows)).clip(0)
    edges, sizes = np.array([0, rows // 4, rows // 4, rows]), np.tile([units, units // 2], (3, 1))
    _, scales, layers, _ = stacked(*fits)
    runs = ReluRuns(edges, sizes, scales, layers, np.c_[X - fit.mean, y], roots)
    found = backends.choose(engine).relu_products(runs)
    for (run, weighting), size in np.ndenumerate(sizes):
        columns = np.c_[y, columns_of(fits[run], X)] * roots[weighting, :, None]
        columns = columns[edges[run] : edges[run + 1]]
        columns[:, 2 + features + size :] = 0
        expected = np.triu(columns.T @ columns)
        np.testing.assert_allclose(np.triu(found[run, weighting]), expected, 1e-12, 1e-9)


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 41])
def test_a_ridge_is_least_squares_with_further_rows(engine, columns):
    rng = np.random.default_rng(0)
    tables, penalties = rng.normal(size=(2, 60, 1 + columns)), rng.uniform(size=(2, 3, columns))
    penalties[:, 1, 1::3], penalties[:, 2, -1] = np.inf, -1e3
    found = backends.choose(engine).ridge(np.triu(tables.mT @ tables), penalties)
    assert np.isnan(found[:, 2]).all()
    for table, setting in np.ndindex(2, 2):
        own, (y, *X) = penalties[table, setting], tables[table].T
        used, expected = own < np.inf, np.zeros(columns)
        rows = np.vstack([np.transpose(X)[:, used], np.diag(np.sqrt(own[used]))])
        expected[used] = np.linalg.lstsq(rows, np.pad(y, (0, used.sum())))[0]
        np.testing.assert_allclose(found[table, setting], expected, 0, 1e-12)


@pytest.mark.parametrize("level", library.levels())
def test_a_single_row_has_the_bits_that_it_has_among_others(level):
    fit, X = random_fit(8, 128, 77)
    X[5, 2] = np.nan
    together = backends.Native(level).relu_predictions(stacked(fit), np.array([0, 77]), X)[0]
    live = LiveRelu(level, fit)
    assert np.flatnonzero(np.isnan(together)).tolist() == [5]
    np.testing.assert_array_equal([live.predict(row) for row in X], together)
