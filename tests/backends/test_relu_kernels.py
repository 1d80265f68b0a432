"""Each engine's products and predictions of a ReLU layer, against the columns written out."""

import numpy as np
import pytest

from jwerm import backends
from jwerm.backends import library
from jwerm.backends.live import LiveRelu
from jwerm.numerics.relu import ReluFit

SHAPES = [(0, 0, 3), (1, 1, 1), (6, 0, 9), (3, 27, 64), (8, 128, 65), (23, 40, 530)]


def random_fit(features, units, rows):
    normal = np.random.default_rng(0).normal
    shapes = features, features, (units, features + 1), (3, 1 + features + units)
    return ReluFit._make(normal(size=shape) for shape in shapes), 4 * normal(size=(rows, features))


@pytest.mark.parametrize(("features", "units", "rows"), SHAPES)
def test_products_and_predictions_are_those_of_the_columns(engine, features, units, rows):
    (fit, X), chosen = random_fit(features, units, rows), backends.choose(engine)
    inputs = np.c_[((X - fit.mean) * fit.inverse_scale).clip(-5, 5), np.ones(rows)]
    columns = np.c_[np.ones(rows), X - fit.mean, (inputs @ fit.weights.T).clip(0)]
    products = chosen.relu_products(fit.weights, inputs.T, columns[:, : 1 + features].T)
    np.testing.assert_allclose(products, columns.T @ columns, rtol=1e-12, atol=1e-10)
    predictions = chosen.relu_predictions(fit, X)
    np.testing.assert_allclose(predictions, fit.coefficients @ columns.T, rtol=0, atol=1e-10)


@pytest.mark.parametrize("level", library.levels())
def test_a_single_row_has_the_bits_that_it_has_among_others(level):
    fit, X = random_fit(8, 128, 77)
    X[5, 2] = np.nan
    together, live = backends.Native(level).relu_predictions(fit, X)[0], LiveRelu(level, fit)
    assert np.flatnonzero(np.isnan(together)).tolist() == [5]
    np.testing.assert_array_equal([live.predict(row) for row in X], together)
