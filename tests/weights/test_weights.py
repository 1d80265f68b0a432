import jax
import numpy as np
import pytest
from oracles import every_family, row_weights

import jwerm
from jwerm import Brown, Expanding, Exponential, InputError, PowerLaw, Profile, Window


@pytest.mark.parametrize("n", [1, 2, 50, 20_000])
def test_matrix_and_n_eff_follow_the_definitions(n):
    grid, by_age = every_family()
    expected = np.array([w / w.sum() for w in (row_weights(f, n) for f in by_age)])
    assert len(grid) == len(by_age)
    assert grid.matrix(n).dtype == np.float64
    np.testing.assert_allclose(grid.matrix(n), expected, rtol=1e-9, atol=1e-15)
    np.testing.assert_allclose(grid.n_eff(n), 1 / (expected**2).sum(axis=1), rtol=1e-9)


def test_brown_weights_go_negative_and_cancel_a_linear_trend():
    weights = Brown(0.05).matrix(2000)[0]
    assert weights.min() < 0
    assert weights @ np.arange(2000) == pytest.approx(1999)


def test_an_infinite_half_life_is_full_history():
    grid = Exponential(np.inf) + Exponential(theta=0) + PowerLaw(0) + Expanding()
    np.testing.assert_allclose(grid.matrix(7), 1 / 7)
    np.testing.assert_allclose(grid.n_eff(7), 7)


def test_a_grid_is_a_pytree_and_new_values_do_not_recompile():
    traces = []

    @jax.jit
    def worth(grid):
        traces.append(1)
        return grid.n_eff(100), grid.matrix(100)

    for scale in (1, 2):
        grid = Window(10 * scale) + Exponential([scale, 9]) + Brown(0.1 / scale) + Expanding()
        grid += PowerLaw(scale) + Profile([scale, 1])
        n_eff, matrix = worth(grid)
        np.testing.assert_allclose(n_eff, grid.n_eff(100), rtol=1e-4)
        np.testing.assert_allclose(matrix, grid.matrix(100), atol=1e-6)
    assert len(traces) == 1


def test_several_profiles_at_once():
    np.testing.assert_allclose(Profile([[1, 1], [3, 1]]).matrix(2), [[0.5, 0.5], [0.25, 0.75]])
    assert len(Profile(lambda age: np.stack([1 + age, 2 + age]))) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Exponential(half_life=0), "half_life is 0; give a positive number"),
        (lambda: Exponential([4, -1]), r"half_life\[1\] is -1"),
        (lambda: Exponential(np.nan), "half_life is nan"),
        (lambda: Exponential("30 parsecs"), "half_life is '30 parsecs'"),
        (lambda: Exponential([]), r"half_life is \[\]"),
        (lambda: Exponential(), "exactly one"),
        (lambda: Exponential(3, theta=0.1), "exactly one"),
        (lambda: Exponential(theta=-1), "theta is -1"),
        (lambda: Window(0), "size is 0"),
        (lambda: Window(2.5), "size is 2.5; give a whole number"),
        (lambda: Window(True), "size is True"),
        (lambda: Window([[1, 2], [3]]), "size is"),
        (lambda: Brown(1), "strictly between 0 and 1"),
        (lambda: PowerLaw(-1), "exponent is -1"),
        (lambda: Profile([1, np.nan]), "nan at age 1"),
        (lambda: Profile([1, -2]), "sums to -1"),
        (lambda: Profile(["a"]), "one number for each age"),
        (lambda: Profile(lambda age: 1.0), "one weight for each age"),
        (lambda: Profile(lambda age: 1 if age < 5 else 0), "array operations"),
        (lambda: Window(3).matrix(0), "n is 0"),
        (lambda: jwerm.Linear(ridge=-1), "ridge is -1"),
        (lambda: jwerm.Linear(radius=0), "radius is 0"),
        (lambda: jwerm.Linear(intercept="no"), "True or False"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
