"""A long series is swept in blocks of time: on a CPU alone and for a small grid, on a GPU for any.

The scalar level runs the GPU's threads in a loop. Cases on "cuda" are marked ``gpu``.
"""

import hard_cases
import numpy as np
import pytest
from oracles import dense_fit, drifting, row_weights

import jwerm

ROWS = 7400
# Where blocks end in a call that starts a series: on a CPU, and in a GPU's tree of merges.
EDGES = [4096, 5176, 7336, 256, 1024, 4352]
ORIGINS = [*(edge + step for edge in EDGES for step in (0, 1, 2)), ROWS - 1]
HALVING = jwerm.Exponential(900), lambda age: 0.5 ** (age / 900)
SCHEMES = {
    "plain": (*HALVING, {}),
    "through-zero": (jwerm.Expanding(), lambda age: 1.0 + 0 * age, {"intercept": False}),
    "penalised": (*HALVING, {"ridge": 30, "anchor": 50}),
    "signed": (jwerm.Brown(1e-3), lambda age: (2 - (age + 1) / 1e3) * 0.999**age, {}),
}


@pytest.fixture(autouse=True)
def one_call(blocks_of):
    blocks_of(1 << 20)


@pytest.mark.covering
@pytest.mark.parametrize(("delay", "every"), [(1, 1), (3, 7)])
@pytest.mark.parametrize("keep", [(), ("coefficients", "leverage")])
@pytest.mark.parametrize("name", SCHEMES)
def test_fits_at_the_edges_of_blocks(name, keep, delay, every, native):
    (grid, by_age, model), (X, y) = SCHEMES[name], drifting(0, ROWS)
    options = {"keep": ["predictions", *keep], "delay": delay, "refit_every": every}
    result = jwerm.walk_forward(X, y, grid, jwerm.Linear(**model), engine=native, **options)
    for row in ORIGINS:
        known = row // every * every - delay + 1
        weights = row_weights(by_age, known)
        b, forecast, leverage = dense_fit(X[:known], y[:known], weights, X[row], **model)
        np.testing.assert_allclose(result.predictions[row, 0], forecast, rtol=1e-9, atol=1e-9)
        if keep:
            np.testing.assert_allclose(result.coefficients[row, 0], b, rtol=1e-9, atol=1e-9)
            np.testing.assert_allclose(result.leverage[row, 0], leverage, rtol=1e-8)


@pytest.mark.covering
@pytest.mark.parametrize("schemes", [1, 3])
@pytest.mark.parametrize("features", [1, 8, 9, 10, 17])
def test_pieces_agree_with_the_whole_and_a_short_series_to_the_bit(
    features, schemes, native, blocks_of
):
    X, y = drifting(features, 5400, features)
    grid = jwerm.Exponential([2000, 30, np.inf][:schemes])
    whole = jwerm.walk_forward(X, y, grid, engine=native).predictions
    for size in (250, 2500):
        blocks_of(size)
        pieces = jwerm.walk_forward(X, y, grid, engine=native).predictions
        np.testing.assert_array_equal(pieces[:257], whole[:257])
        np.testing.assert_allclose(pieces[50:], whole[50:], rtol=1e-9, atol=1e-9)


@pytest.mark.covering
@pytest.mark.parametrize("name", ["plain", "through-zero", "penalised"])
def test_gaps_in_time_age_whole_blocks(name, native):
    X, y = drifting(1, ROWS)
    hours = np.random.default_rng(1).choice([0, 1, 1, 5], ROWS).cumsum()
    hours[5000:] += 10**7  # Nothing is left of the rows before this.
    time, model = np.datetime64("2001-01-01") + hours.astype("m8[h]"), SCHEMES[name][2]
    grid = jwerm.Exponential("900h")
    result = jwerm.walk_forward(X, y, grid, jwerm.Linear(**model), time=time, engine=native)
    for row in ORIGINS:
        known = np.searchsorted(hours, hours[row])
        weights = 0.5 ** ((hours[known - 1] - hours[:known]) / 900)
        forecast = dense_fit(X[:known], y[:known], weights, X[row], **model)[1]
        np.testing.assert_allclose(result.predictions[row, 0], forecast, rtol=1e-9, atol=1e-9)


@pytest.mark.covering
@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.parametrize("row", [1024, 4096, 4097, 5175, 6256])
def test_the_future_changes_nothing(row, name, native):
    (grid, _, model), (X, y) = SCHEMES[name], drifting(2, ROWS)

    def predictions(X, y):
        result = jwerm.walk_forward(X, y, grid, jwerm.Linear(**model), engine=native)
        return result.predictions[: row + 1]

    whole = predictions(X, y)
    np.testing.assert_array_equal(predictions(X[: row + 1], y[: row + 1]), whole)
    for scale in (0, np.nan, 1e12):
        other_X, other_y = X.copy(), y.copy()
        other_X[row + 1 :] *= scale
        other_y[row:] *= scale
        np.testing.assert_array_equal(predictions(other_X, other_y), whole)


@pytest.mark.covering
@pytest.mark.parametrize("make", [c for c in hard_cases.CASES if c is not hard_cases.long_run])
def test_hard_cases_across_blocks(make, native, blocks_of):
    """Against the sweep in one piece, which test_accuracy.py holds to exact answers."""
    X, y, schemes, _ = make()
    halves = [scheme.size or np.inf for scheme in schemes if scheme.kind != "window"]
    grid, wait = jwerm.Exponential(halves), 3850

    # Missing rows in front move the case to where every engine cuts it.
    X, y = np.r_[np.full((wait, X.shape[1]), np.nan), X], np.r_[np.full(wait, np.nan), y]
    cut = jwerm.walk_forward(X, y, grid, engine=native)
    blocks_of(250)
    plain = jwerm.walk_forward(X, y, grid, engine=native, keep=["predictions", "leverage"])
    unique = plain.leverage <= 1e6
    assert unique[wait:].mean() > 0.3
    np.testing.assert_allclose(cut.predictions[unique], plain.predictions[unique], 1e-14, 1e-5)
    assert not cut.shrunk[unique].any()
    assert cut.shrunk[plain.shrunk].all()
    np.testing.assert_array_equal(np.isnan(cut.predictions), np.isnan(plain.predictions))


@pytest.mark.parametrize("native", ["scalar"], indirect=True)
@pytest.mark.parametrize("name", SCHEMES)
def test_a_gpu_cuts_each_series_of_a_small_panel(name, native, blocks_of):
    """The first series is too long for its share of blocks, and the last has only one."""
    (grid, by_age, model), lengths = SCHEMES[name], [6000, 600, 300, 257, 30, 30, 30, 20]
    (X, y), starts = drifting(4, sum(lengths)), np.cumsum([0, *lengths])
    series = np.repeat(np.arange(len(lengths)), lengths)
    for size in (1 << 20, 4000):
        blocks_of(size)
        result = jwerm.walk_forward(X, y, grid, jwerm.Linear(**model), series=series, engine=native)
        for start, length in zip(starts, lengths, strict=False):
            for known in (length - 1, length // 2 + 5):
                rows, row = slice(start, start + known), start + known
                expected = dense_fit(X[rows], y[rows], row_weights(by_age, known), X[row], **model)
                np.testing.assert_allclose(result.predictions[row, 0], expected[1], 1e-9, 1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize("features", [8, 20])
@pytest.mark.parametrize("native", ["cuda"], indirect=True)
def test_a_series_that_fills_a_gpu(features, native):
    X, y = drifting(3, 300_000, features, gaps=False)
    halves = 2.0 ** np.arange(5, 21)
    found = jwerm.walk_forward(X, y, jwerm.Exponential(halves), engine=native).predictions
    for row in (65_536, 65_537, 299_999):
        weights = (0.5 ** (np.arange(row)[::-1] / half) for half in halves)
        expected = [dense_fit(X[:row], y[:row], v, X[row])[1] for v in weights]
        np.testing.assert_allclose(found[row], expected, rtol=1e-8, atol=1e-8)
