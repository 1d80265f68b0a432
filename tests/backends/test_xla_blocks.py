"""The xla engine in small tiles, so that short series are cut into many blocks of time."""

import jax
import numpy as np
import pytest
from oracles import dense_fit, drifting

import jwerm
from jwerm.backends.xla.tiles import Shape

SMALL = Shape(lanes=4, stretch=8, splits=(2, 2), leaf=4, at_once=6, is_fixed=True)
LENGTHS = [131, 9, 47, 1, 80]
HALF_LIVES, SIZES, THETAS = [4, 30, np.inf], [7, 19, 70], [0.004, 0.01, 0.02]
GRIDS = {
    "decay": (jwerm.Exponential(HALF_LIVES), [lambda k, h=h: 0.5 ** (k / h) for h in HALF_LIVES]),
    "window": (jwerm.Window(SIZES), [lambda k, s=s: 1.0 * (k < s) for s in SIZES]),
    "brown": (
        jwerm.Brown(THETAS),
        [lambda k, t=t: (2 - t * (k + 1)) * (1 - t) ** k / (2 - t) for t in THETAS],
    ),
}


@pytest.fixture
def small(device, monkeypatch):
    monkeypatch.setattr(Shape, "of", lambda *_: SMALL)


def panel():
    series = np.random.default_rng(0).permutation(np.arange(len(LENGTHS)).repeat(LENGTHS))
    return *drifting(0, len(series), 2), series


def walk(X, y, grid, **options):
    return jwerm.walk_forward(X, y, grid, engine="xla", **options)


def assert_matches_oracle(predictions, X, y, weights_at):
    """``weights_at(row)`` gives each scheme's weights of the rows known there."""
    compared = 0
    for row in range(8, len(y)):
        for scheme, v in enumerate(weights_at(row)):
            if len(v) > 4 and (fit := dense_fit(X[: len(v)], y[: len(v)], v, X[row])):
                assert predictions[row, scheme] == pytest.approx(fit[1], abs=1e-8, nan_ok=True)
                compared += 1
    assert compared > 2 * (len(y) - 20)


@pytest.mark.parametrize(("delay", "every"), [(1, 1), (3, 1), (2, 5)])
@pytest.mark.parametrize("name", GRIDS)
def test_every_series_of_a_panel_matches_the_oracle(name, delay, every, small, blocks_of):
    (grid, by_age), (X, y, series) = GRIDS[name], panel()
    blocks_of(1000 if every == 1 else 101)
    found = walk(X, y, grid, series=series, delay=delay, refit_every=every).predictions
    for s in 0, 2, 4:
        own = series == s

        def weights_at(row):
            known = max(row // every * every + 1 - delay, 0)
            return [weight(np.arange(known))[::-1] for weight in by_age]

        assert_matches_oracle(found[own], X[own], y[own], weights_at)


def test_coefficients_match_the_oracle(small):
    (X, y), grid = drifting(2, 50, 2), GRIDS["decay"][0] + GRIDS["window"][0]
    found = walk(X, y, grid, keep=["predictions", "leverage", "coefficients"])
    expected = dense_fit(X[:49], y[:49], np.ones(49), X[49])[0]
    np.testing.assert_allclose(found.coefficients[49, [2, 5]], [expected] * 2)


def test_blocks_side_by_side_give_the_sequential_result(small, monkeypatch):
    X, y, series = panel()
    X[:, 1] = np.where(np.arange(len(y)) < 120, 3.7, X[:, 1])
    options = {"series": series, "keep": ["predictions", "leverage"]}
    parallel = walk(X, y, GRIDS["decay"][0], **options)
    monkeypatch.setattr(Shape, "of", lambda *_: SMALL._replace(stretch=256))
    in_turn = walk(X, y, GRIDS["decay"][0], **options)
    assert parallel.shrunk.any()
    assert (parallel.predictions != in_turn.predictions)[np.isfinite(in_turn.predictions)].any()
    np.testing.assert_array_equal(parallel.shrunk, in_turn.shrunk)
    np.testing.assert_allclose(parallel.predictions, in_turn.predictions, atol=1e-9)
    np.testing.assert_allclose(parallel.leverage, in_turn.leverage, rtol=1e-7)


def uneven_days(rows):
    """With shared days, and a gap that empties the windows."""
    gaps = np.random.default_rng(1).choice([0, 0, 1, 1, 2, 5], rows)
    gaps[rows // 2] = 300
    return gaps.cumsum()


@pytest.mark.parametrize("family", [jwerm.Window, jwerm.Exponential])
def test_uneven_times_match_the_oracle(family, small):
    (X, y), days, spans = drifting(1, 150, 2), uneven_days(150), [25, 60, 200]
    grid = family([f"{span}d" for span in spans])
    found = walk(X, y, grid, time=days.astype("datetime64[D]")).predictions

    def weights_at(row):
        known = days[days < days[row]]
        age = known.max(initial=0) - known
        return [1.0 * (age < s) if family is jwerm.Window else 0.5 ** (age / s) for s in spans]

    assert_matches_oracle(found, X, y, weights_at)


@pytest.mark.optimised
@pytest.mark.parametrize("name", [*GRIDS, "days"])
def test_later_rows_and_series_change_no_bit(name, small):
    X, y, series = panel()
    grid = GRIDS[name][0] if name in GRIDS else jwerm.Window(["25d", "60d", "200d"])
    time = np.arange(len(y)) if name in GRIDS else uneven_days(len(y)).astype("datetime64[D]")
    whole = walk(X, y, grid, series=series, time=time).predictions
    for end in 37, 100, 163, 231:
        start = walk(X[:end], y[:end], grid, series=series[:end], time=time[:end]).predictions
        np.testing.assert_array_equal(start, whole[:end])


@pytest.mark.parametrize(("features", "schemes"), [(1, 1), (8, 64), (64, 90), (100, 5000)])
def test_a_tile_fills_an_accelerator_and_its_summaries_take_at_most_512_mb(features, schemes):
    cells = (features + 2) ** 2
    lanes = Shape.of(cells, schemes, on_cpu=False, is_fixed=True).lanes
    megabytes = 8 * cells * lanes * schemes / 2**20
    assert megabytes <= 512
    assert megabytes > 256 or lanes == 4096


@pytest.mark.gpu
@pytest.mark.parametrize("family", [jwerm.Window, jwerm.Exponential])
def test_one_long_series_on_a_gpu_agrees_with_the_cpu(family):
    (X, y), grid = drifting(0, 100_001, 8), family(np.geomspace(64, 4096, 13).round())
    on_gpu = walk(X, y, grid).predictions
    np.testing.assert_array_equal(walk(X[:30_011], y[:30_011], grid).predictions, on_gpu[:30_011])
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_allclose(on_gpu[100:], walk(X, y, grid).predictions[100:], atol=1e-8)
