"""The forecasts of some twenty configurations stay what they were."""

import numpy as np
import pytest
from pinned import FILE, RUNS, numbers


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_pinned_numbers(name):
    with np.load(FILE) as pinned:
        np.testing.assert_allclose(numbers(name), pinned[name], rtol=1e-9, atol=1e-9)
