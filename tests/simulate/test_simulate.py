"""The processes have the laws that they claim, and the errors match direct calculation."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import jwerm
from jwerm import InputError, theory
from jwerm.simulate import Breaks, RandomWalk, Regimes, Smooth, autoregression, regression

GRID = jwerm.Window([20, 60]) + jwerm.Exponential(15) + jwerm.Brown(0.05)
TRUTHS = {
    "level": {"features": 0},
    "line": {"features": 3},
    "normal line": {"features": 2, "inputs": "normal"},
    "waves": {"features": 1, "smoothness": 1},
    "normal waves": {"features": 2, "smoothness": 2, "inputs": "normal"},
}


def distances(sample, first, second):
    X = sample.points(8192)
    return np.sqrt(np.square(sample.target(X, first) - sample.target(X, second)).mean(axis=1))


@pytest.mark.parametrize(
    "draw",
    [
        lambda **k: regression(50, drift=Smooth(0.1, 0.7), mixing=theory.Geometric(0.5), **k),
        lambda **k: regression(50, 2, smoothness=1, drift=Regimes(7), shift=1, **k),
        lambda **k: autoregression(50, [0.5, 0.2], **k),
    ],
)
def test_a_replicate_depends_on_its_number_and_the_seed_alone(draw):
    five, two = draw(replicates=5, seed=3), draw(replicates=[4, 1], seed=3)
    for name in ("X", "y", "truth", "coefficients"):
        np.testing.assert_allclose(getattr(two, name), getattr(five, name)[[4, 1]], atol=1e-14)
    assert len(np.unique(np.r_[five.y, draw(replicates=5, seed=4).y])) == 10 * 50


def test_drift_leaves_the_inputs_and_the_noise_as_they_were():
    still, moving = regression(50), regression(50, drift=RandomWalk(1))
    np.testing.assert_array_equal(still.X, moving.X)
    np.testing.assert_allclose(still.y - still.truth, moving.y - moving.truth, atol=1e-12)


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_sizes_are_distances_in_l2(truth):
    drift = [Breaks([10, 20], [0.5, 3])]
    sample = regression(30, drift=drift, signal=2, replicates=3, **truth)
    norm = np.sqrt(np.square(sample.target(sample.points(8192), 0)).mean(axis=1))
    np.testing.assert_allclose(norm, 2, rtol=0.01)
    for first, second, size in [(0, 9, 0), (9, 10, 0.5), (10, 19, 0), (19, 20, 3), (20, 30, 0)]:
        np.testing.assert_allclose(distances(sample, first, second), size, rtol=0.01)
    for row in (0, 10, 29):
        at_its_own = np.diag(sample.target(sample.X[:, row], row))
        np.testing.assert_allclose(sample.truth[:, row], at_its_own, atol=1e-12)


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_regimes_recur(truth):
    sample = regression(40, drift=Regimes(5, regimes=3, size=2), replicates=2, **truth)
    for first, second, size in [(0, 4, 0), (4, 5, 2), (9, 10, 2), (0, 15, 0), (7, 39, 0)]:
        np.testing.assert_allclose(distances(sample, first, second), size, rtol=0.01)


@pytest.mark.parametrize(
    ("drift", "exponent"),
    [(Smooth(0.1, e), e) for e in (0.2, 0.5, 0.8, 0.999, 1)] + [(RandomWalk(0.1), 0.5)],
)
def test_smooth_drift_has_its_exponent_on_every_scale(drift, exponent):
    path = regression(300, 19, drift=drift, inputs="normal", replicates=150).coefficients
    for start, lag in [(0, 1), (299, 1), (100, 10), (0, 300)]:
        moved = np.square(path[:, start + lag] - path[:, start]).sum(axis=1).mean()
        assert moved**0.5 == pytest.approx(0.1 * lag**exponent, rel=0.05)


def test_a_long_path_keeps_its_exponent():
    path = regression(200_000, 0, drift=Smooth(1, 0.3)).coefficients[0, :, 0]
    assert np.mean((path[100:] - path[:-100]) ** 2) == pytest.approx(100**0.6, rel=0.1)


@pytest.mark.parametrize("smoothness", [0.5, 1, 2])
def test_the_waves_fall_at_the_rate_of_their_smoothness(smoothness):
    x = (np.arange(8192) + 0.5) / 8192
    values = regression(1, 1, smoothness=smoothness).target(x)[0]
    angles = np.outer(x, np.pi * 2.0 ** np.arange(12))
    fit, residual, *_ = np.linalg.lstsq(np.c_[np.cos(angles), np.sin(angles)], values)
    heights = np.hypot(*fit.reshape(2, -1))
    assert residual < 1e-18
    np.testing.assert_allclose(heights[1:] / heights[:-1], 2.0**-smoothness, rtol=1e-5)


@pytest.mark.parametrize(
    ("mixing", "correlation"),
    [
        (None, lambda k: 0),
        (theory.Independent(), lambda k: 0),
        (theory.Geometric(0.8), lambda k: 0.8**k),
        (theory.Polynomial(1.5, 4), lambda k: (1 + k / 4) ** -1.5),
        (lambda k: np.maximum(1 - k / 8, 0), lambda k: max(1 - k / 8, 0)),
    ],
)
def test_inputs_and_noise_mix_as_asked(mixing, correlation):
    sample = regression(1001, 2, mixing=mixing, noise=2, replicates=200)
    latent = np.dstack([special.ndtri(sample.X), (sample.y - sample.truth) / 2])
    for lag in (0, 1, 2, 5, 30):
        found = np.einsum("rti,rtj->ij", latent[:, lag:], latent[:, : 1001 - lag])
        expected = np.eye(3) * (correlation(lag) if lag else 1)
        np.testing.assert_allclose(found / (200 * (1001 - lag)), expected, atol=0.025)


@pytest.mark.parametrize("inputs", ["uniform", "normal"])
def test_shift_and_noise_follow_their_paths(inputs):
    sample = regression(2, 1, inputs=inputs, shift=-2, noise=lambda u: 1 + 4 * u, replicates=1500)
    np.testing.assert_allclose((sample.y - sample.truth).std(axis=0), [1, 3], rtol=0.06)
    for shift, drawn in [(0, sample.X[:, 0]), (-1, sample.X[:, 1]), (-2, sample.points())]:
        assert stats.kstest(drawn.ravel(), law(inputs, shift).cdf).pvalue > 0.001


def law(inputs, shift):
    if inputs == "normal":
        return stats.norm(shift)
    rate = -shift * 12**0.5
    return stats.truncexpon(rate, scale=1 / rate) if shift else stats.uniform()


@pytest.mark.parametrize("inputs", ["uniform", "normal"])
@pytest.mark.parametrize("shift", [0, -1.5])
def test_the_weighted_target_averages_by_weight_and_density(inputs, shift):
    sample = regression(60, 2, drift=RandomWalk(0.3), inputs=inputs, shift=shift, replicates=2)
    X = sample.points(5)
    density = np.array([law(inputs, shift * t / 60).pdf(X).prod(axis=1) for t in range(60)])
    truths = np.array([sample.target(X, t) for t in range(60)])
    mass = GRID.matrix(60)[:, :, None] * density
    expected = np.einsum("gtm,trm->rmg", mass, truths) / mass.sum(axis=1).T
    np.testing.assert_allclose(sample.weighted_target(X, GRID), expected, rtol=1e-9)


def test_the_weighted_target_is_what_endless_data_would_learn():
    """Replicates of an autoregression share their truth, so their rows can be pooled."""
    slopes = np.r_[np.full(20, 0.9), np.full(21, -0.3)][:, None]
    sample = autoregression(40, slopes, replicates=6000)
    x, y = sample.X.ravel(), sample.y.ravel()
    for centre in (0.5, 3):
        near = np.abs(np.abs(x) - centre) < 0.15
        found = np.mean(y[near] * np.sign(x[near]))
        expected = sample.weighted_target([centre], jwerm.Expanding())[0, 0, 0]
        assert found == pytest.approx(expected, abs=0.05)
    # Large values come from the persistent regime, so the plain average of truths would be wrong.
    assert expected > 2 * 3 * slopes[:40].mean()


def test_a_signed_mixture_that_is_no_law_has_no_target():
    sample = regression(200, 1, inputs="normal", shift=6, drift=Smooth(0.01))
    found = sample.weighted_target([-3, 6], jwerm.Brown(0.1) + jwerm.Window(10))[0]
    assert np.isnan(found).tolist() == [[True, False], [False, False]]
    with pytest.warns(jwerm.FitWarning, match="no weighted target at"):
        errors = autoregression(1000, 0.5, noise=lambda u: 3 - 2 * u).errors(jwerm.Brown(0.02))
    assert np.isnan(errors).ravel().tolist() == [False, True, True]


def test_a_function_of_time_takes_one_time():
    assert regression(2, noise=lambda u: 1 if u < 0.6 else 3).noise.tolist() == [1, 1, 3]
    sample = autoregression(2, lambda u: [0.5 * u, 0.2])
    assert sample.coefficients[0, :, 1:].tolist() == [[0, 0.2], [0.25, 0.2], [0.5, 0.2]]


def test_an_abrupt_shift_does_not_underflow():
    shift = np.r_[np.zeros(50), np.full(51, 60.0)]
    sample = regression(100, 1, inputs="normal", shift=shift, drift=Breaks(50))
    found = sample.weighted_target([0, 60], jwerm.Window([50, 100]))[0]
    old, new = sample.target([0, 60], 0)[0], sample.target([0, 60])[0]
    np.testing.assert_allclose(found, [[new[0], old[0]], [new[1], new[1]]])


def test_an_autoregression_follows_its_equation_from_its_stationary_law():
    sample = autoregression(5, [0.6, 0.3], noise=2, replicates=4000)
    np.testing.assert_array_equal(sample.X[:, 2:], np.dstack([sample.y[:, 1:4], sample.y[:, :3]]))
    shocks = sample.y - sample.X @ [0.6, 0.3]
    np.testing.assert_allclose(shocks, sample.y - sample.truth, atol=1e-12)
    np.testing.assert_allclose(np.cov(shocks.T), 4 * np.eye(5), atol=0.3)
    variance = 4 * (1 - 0.3) / ((1 + 0.3) * ((1 - 0.3) ** 2 - 0.6**2))
    expected = variance * np.array([[1, 0.6 / 0.7], [0.6 / 0.7, 1]])
    for X in (sample.X[:, 0], sample.X[:, 4], sample.points()):
        np.testing.assert_allclose(np.cov(X.T), expected, rtol=0.08)


def test_the_next_law_of_a_drifting_autoregression():
    sample = autoregression(30, lambda u: 0.95 * u, noise=np.linspace(3, 1, 31), replicates=4000)
    assert sample.points().var() == pytest.approx(sample.y[:, -1].var(), rel=0.08)
    np.testing.assert_allclose(sample.target([2.0]), 1.9)


def test_errors_match_least_squares_and_exact_integrals():
    sample = regression(120, 2, drift=Smooth(0.02, 0.7), replicates=3)
    found, matrix = sample.errors(GRID, points=8192), GRID.matrix(120)
    gram = np.array([[12, 6, 6], [6, 4, 3], [6, 3, 4]]) / 12  # Of 1, x1 and x2 on the unit square.
    for r, (X, y, path) in enumerate(zip(sample.X, sample.y, sample.coefficients, strict=True)):
        design = np.c_[np.ones(120), X]
        for g, w in enumerate(matrix):
            fitted = np.linalg.solve(design.T * w @ design, design.T * w @ y)
            best = w @ path[:-1]
            gaps = fitted - path[-1], fitted - best, best - path[-1]
            expected = [gap @ gram @ gap for gap in gaps]
            np.testing.assert_allclose([part[r, g] for part in found], expected, rtol=1e-3)


def test_errors_of_a_level_and_of_crossed_models():
    level = regression(50, 0, replicates=2)
    gap = level.y[:, -10:].mean(axis=1) - level.truth[:, 0]
    np.testing.assert_allclose(level.errors(jwerm.Window(10)).excess[:, 0], gap**2)
    sample = regression(80, 1, drift=Breaks(70), replicates=2)
    crossed = sample.errors(GRID, jwerm.Linear(ridge=[0, 5]))
    for found, expected in zip(crossed, sample.errors(GRID), strict=True):
        np.testing.assert_allclose(found[:, ::2], expected, atol=1e-12)


def test_errors_of_your_own_fit_under_covariate_shift():
    sample = regression(50, 1, smoothness=3, shift=-1)
    found = sample.split(np.full((1, 4096, 1), 0.25), jwerm.Window(30))
    expected, _ = integrate.quad(
        lambda x: (sample.target([x])[0, 0] - 0.25) ** 2 * law("uniform", -1).pdf(x), 0, 1
    )
    np.testing.assert_allclose(np.ravel(found), [expected, expected, 0], rtol=1e-3, atol=1e-20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regression(0), "rows is 0"),
        (lambda: regression(9, -1), "features is -1"),
        (lambda: regression(9, 0, smoothness=1), "features is 0"),
        (lambda: regression(9, smoothness=0), "smoothness is 0"),
        (lambda: regression(9, drift=0.1), "drift is 0.1; give Smooth"),
        (lambda: regression(9, drift=Breaks(10)), "break is at row 10"),
        (lambda: regression(9, noise=[1, 2]), "noise has 2 values; give 10"),
        (lambda: regression(9, noise=lambda u: 1 - 2 * u), r"noise\[5\] is -0.11"),
        (lambda: regression(9, inputs="beta"), "inputs is 'beta'"),
        (lambda: regression(9, shift=np.nan), "shift is nan"),
        (lambda: regression(9, mixing=0.5), "mixing .*give a profile"),
        (lambda: regression(99, mixing=lambda k: 1.0 * (k < 9)), "not the autocorrelation"),
        (lambda: regression(9, replicates=[]), "replicates is"),
        (lambda: regression(9, seed=None), "seed is None"),
        (lambda: regression(10**9, replicates=10**6), "GB of memory"),
        (lambda: regression(10**12), "GB of memory"),
        (lambda: Smooth(0.1, 1.5), "exponent is 1.5"),
        (lambda: Breaks([1, 2], [1, 2, 3]), "3 values for 2 breaks"),
        (lambda: Regimes(10, regimes=1), "regimes is 1"),
        (lambda: autoregression(9, [0.5, 0.5]), "row 0, which is not stationary"),
        (lambda: autoregression(9, lambda u: 2 * u), "row 5, which is not stationary"),
        (lambda: autoregression(9, np.zeros((9, 2))), r"shape \(10, lags\)"),
        (lambda: autoregression(9, np.zeros(10)), "may be lags or times"),
        (lambda: autoregression(9, 0.5, noise=0), "noise is 0"),
        (lambda: autoregression(399, [[1.8, -0.9], [-1.8, -0.9]] * 200), "explodes by row"),
        (lambda: regression(9).target([1, 2, 3]), r"give \(m, 4\)"),
        (lambda: regression(9, 1).target([0, np.nan]), r"X\[1\] is nan"),
        (lambda: regression(9, 1).target([0], row=10), "row is 10"),
        (lambda: regression(9).split(np.zeros((1, 8, 3)), GRID), r"give \(1, m, 4\)"),
        (lambda: regression(9).errors(jwerm.Window("3d")), "duration"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
