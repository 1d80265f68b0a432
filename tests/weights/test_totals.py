import math

import numpy as np
import pytest

from jwerm.weights.totals import decayed_totals


@pytest.mark.parametrize("newest", [0, 40])
def test_decayed_totals_are_the_plain_sums(newest):
    rng = np.random.default_rng(0)
    ages = newest + np.append(0, rng.lognormal(sigma=3, size=3000).cumsum())[::-1]
    rows, rates = rng.integers(1, 9, len(ages)), np.array([0, *np.geomspace(1e-9, 0.1, 17), 1e300])
    expected = [math.fsum(rows * np.exp(-rate * ages)) for rate in rates]
    np.testing.assert_allclose(decayed_totals(rates, ages, rows), expected, rtol=1e-14)
