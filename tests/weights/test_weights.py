import dataclasses

import jax
import jax.numpy as jnp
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


class Stretched(jwerm.CustomFamily):
    """Its parameters have names that the built-in families use for other things."""

    scale: jax.Array
    rate: jax.Array = 0.5

    def __call__(self, age):
        return jnp.exp(-(((1 + age) / self.scale[:, None]) ** self.rate[:, None]))


def stretched_table(scales, power, ages):
    return np.exp(-((np.arange(1, ages + 1) / np.array(scales)[:, None]) ** power))


def mixed_grid():
    grid = every_family()[0] + Exponential(theta=[0.1, 0.2]) + Profile([[1, 2], [3, 1]])
    return grid + Profile(lambda age: jnp.stack([1 + age, 1 / (1 + age)])) + Stretched([3, 9])


def test_a_grid_is_indexed_as_its_matrix_is():
    grid = mixed_grid()
    count, matrix = len(grid), grid.matrix(9)
    shuffled = np.random.default_rng(0).permutation(count)
    picks = [*range(-count, count), slice(1, -1), slice(None, None, -2), np.arange(count) % 3 > 0]
    for at in *picks, shuffled.repeat(2).tolist(), jnp.array([3, 0]):
        expected = np.atleast_2d(matrix[at])
        assert len(grid[at]) == len(expected)
        np.testing.assert_allclose(grid[at].matrix(9), expected, rtol=1e-14)
    np.testing.assert_allclose([scheme.matrix(9)[0] for scheme in grid], matrix, rtol=1e-14)
    np.testing.assert_allclose(sum(list(grid)).matrix(9), matrix, rtol=1e-14)
    with pytest.raises(IndexError):
        grid[count]
    with pytest.raises(TypeError):
        1 + grid


def test_picked_durations_keep_their_scales():
    grid = Window(["36h", "2d", "1mo"]) + Exponential(["1y", "12h"])
    expected = Exponential("12h") + Window(["1mo", "36h"])
    assert repr(grid[[4, 2, 0]]) == repr(expected)
    assert [family.scale for family in grid[[4, 2, 0]].families] == [
        family.scale for family in expected.families
    ]


def test_a_traced_grid_is_indexed_and_a_traced_place_picks_from_one_family():
    grid, families = (
        Window([2, 3]) + Expanding() + mixed_grid()[-8:],
        [Exponential([2, 4, 8]), Stretched([2, 4, 8])],
    )

    @jax.jit
    def picked(grid, place):
        return sum([grid[::-2], *(family[place] for family in families)]).matrix(9)

    expected = [*grid.matrix(9)[::-2], *(family.matrix(9)[2] for family in families)]
    np.testing.assert_allclose(picked(grid, 2), expected, atol=1e-6)
    with pytest.raises(InputError, match="index one family"):
        jax.eval_shape(lambda place: grid[place], 2)
    with pytest.raises(InputError, match="not a mask"):
        jax.eval_shape(lambda mask: families[0][mask], np.ones(3, bool))


def test_a_custom_family_is_a_profile_everywhere(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 2)), rng.normal(size=120)
    own, table = Stretched([3, 9]), Profile(stretched_table([3, 9], 0.5, 120))
    for call in (
        lambda grid: jwerm.weighted_risk(y, grid),
        lambda grid: jwerm.fit(X, y, grid).coefficients,
        lambda grid: jwerm.walk_forward(X, y, Window(9) + grid, delay=2).predictions,
        lambda grid: jwerm.rolling(X, y, grid).standard_errors,
        lambda grid: jwerm.backtest(X, y, grid).forecast,
    ):
        np.testing.assert_allclose(call(own), call(table), rtol=1e-9)
    assert jwerm.fit(X, y, own).schemes.label.tolist() == ["Stretched 0", "Stretched 1"]
    with pytest.raises(InputError, match="weights cannot be saved, for a saved file holds no code"):
        jwerm.Forecaster(own).fit(X, y).save(tmp_path / "state.npz")


def test_a_grid_that_jax_returned_is_used_in_float64():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    grid = Exponential([3, 7]) + Brown(0.125) + Stretched(5)
    found, expected = (jwerm.fit(X, y, own).coefficients for own in (jax.device_put(grid), grid))
    np.testing.assert_array_equal(found, expected)


def test_a_custom_family_may_be_a_dataclass_and_have_vectors():
    @dataclasses.dataclass(frozen=True)
    class Polynomial(jwerm.CustomFamily):
        coefficients: np.ndarray

        def __call__(self, age):
            return np.polynomial.polynomial.polyval(age, self.coefficients.T)

    expected = [[0.75, 0.25], [0.5, 0.5]]
    np.testing.assert_array_equal(Polynomial([[1, 1, 1], [2, 0, 0]]).matrix(2), expected)


@pytest.mark.parametrize("x64", [False, True])
def test_gradients_are_zero_at_an_infinite_half_life(x64):
    def total(half_lives):
        grid, losses = Exponential(half_lives), np.arange(9.0)
        risks = (jwerm.weighted_risk(losses, grid, every_origin=every) for every in (False, True))
        return sum(part.sum() for part in (*risks, grid.n_eff(9), grid.matrix(9) ** 2))

    with jax.enable_x64(x64), jax.debug_nans(True):
        for derivative in jax.grad, jax.jacfwd:
            found = jax.jit(derivative(total))(np.array([3, np.inf]))
            assert found[0] < 0
            assert found[1] == 0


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
        (lambda: Window([3, 4])[2:], "pick one or more"),
        (lambda: Window([3, 4])[[]], "pick one or more"),
        (lambda: Stretched([1, 2], [1, 2, 3]), "one for every scheme"),
        (lambda: Stretched([1, np.nan]), r"scale\[1\] is nan"),
        (lambda: jax.eval_shape(Profile(np.exp).__call__, np.ones(2)), "with jax.numpy"),
        (lambda: Window(3).matrix(0), "n is 0"),
        (lambda: jwerm.Linear(ridge=-1), "ridge is -1"),
        (lambda: jwerm.Linear(radius=0), "radius is 0"),
        (lambda: jwerm.Linear(intercept="no"), "True or False"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
