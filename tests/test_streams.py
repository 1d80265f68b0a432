"""The generators of several streams draw what the manual says."""

import pickle
from itertools import pairwise

import numpy as np
import pytest

from jwerm import InputError
from jwerm.simulate import hyperplanes


def test_a_stream_is_a_pair_that_keeps_its_truth_through_a_pickle():
    stream = hyperplanes(1, 30)[0]
    X, y = copy = pickle.loads(pickle.dumps(stream))
    np.testing.assert_array_equal(X, stream.X)
    np.testing.assert_array_equal(y, stream.y)
    np.testing.assert_array_equal(copy.truth, stream.truth)
    np.testing.assert_array_equal(copy.concept, stream.concept)
    assert copy.time is None


@pytest.mark.parametrize("drift", ["sudden", "gradual"])
def test_the_digits_of_a_concept_are_the_features_that_it_averages(drift):
    for stream in hyperplanes(3, 333, drift=drift, segment=20, noise=None):
        digits = [[int(digit) for digit in f"{concept:03}"] for concept in stream.concept]
        assert all(three == sorted(three) for three in digits)
        assert stream.X.shape == (333, 10)
        expected = [sum(x[three]) / 3 for x, three in zip(stream.X, digits, strict=True)]
        np.testing.assert_allclose(stream.truth, expected)
        np.testing.assert_array_equal(stream.y, stream.truth)


@pytest.mark.parametrize("shared", [0, 3, 5])
@pytest.mark.parametrize(("recurring", "distinct"), [(True, 5), (False, 20)])
def test_neighbours_share_so_many_concepts(recurring, distinct, shared):
    streams = hyperplanes(6, 200, segment=10, recurring=recurring, shared=shared)
    for stream in streams:
        turns = stream.concept[: distinct * 10 : 10]
        assert len(set(turns)) == distinct
        np.testing.assert_array_equal(stream.concept, np.resize(turns, 20).repeat(10))
    for a, b in pairwise(streams):
        assert len(set(a.concept) & set(b.concept)) == shared * distinct // 5


def test_every_possible_concept_can_be_used():
    stream = hyperplanes(1, 220, segment=1, recurring=False)[0]
    assert len(set(stream.concept)) == 220


def test_a_gradual_drift_moves_over_in_a_hundred_rows():
    cycles = hyperplanes(1, 110 * 400, drift="gradual", segment=10)[0].concept.reshape(-1, 110)
    moved = cycles != cycles[:, :1]
    assert not moved[:, :11].any()
    assert (cycles[:-1] == cycles[1:, :1])[moved[:-1]].all()
    by_tens = moved[:, 10:].mean(axis=0).reshape(10, 10).mean(axis=1)
    np.testing.assert_allclose(by_tens, np.arange(10) / 10 + 0.045, atol=0.025)


def test_a_last_transition_leads_to_a_fresh_concept():
    stream = hyperplanes(1, 550, drift="gradual", segment=10, recurring=False)[0]
    assert len(set(stream.concept)) == 6


def test_the_noises():
    paper, code, uniform = (
        hyperplanes(1, 20_000, **options)[0] for options in ({}, {"noise": "code"}, {"noise": 0.3})
    )
    sizes, counts = np.unique((paper.y - paper.truth).round(9), return_counts=True)
    assert sizes.tolist() == [-0.1, 0, 0.1]
    np.testing.assert_allclose(counts / 20_000, [0.05, 0.9, 0.05], atol=0.006)
    raised = code.y != code.truth
    assert raised.mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_allclose(code.y[raised], (code.truth[raised] + 0.05).clip(0, 1))
    quartiles = np.quantile(uniform.y - uniform.truth, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, np.linspace(-0.3, 0.3, 5), atol=0.01)


@pytest.mark.parametrize("fault", ["failure", "intermittent", "deterioration"])
def test_a_fault_spoils_one_relevant_feature_and_not_the_target(fault):
    for sound, faulty in zip(hyperplanes(8, 4000), hyperplanes(8, 4000, fault=fault), strict=True):
        np.testing.assert_array_equal(faulty.y, sound.y)
        changed = faulty.X != sound.X
        (sensor,), spoilt = np.flatnonzero(changed.any(axis=0)), changed.any(axis=1)
        assert any(str(sensor) in f"{concept:03}" for concept in set(sound.concept[spoilt]))
        if fault == "deterioration":
            error = (faulty.X - sound.X)[:, sensor].reshape(4, -1)
            bounds = [error.max(axis=1), -error.min(axis=1)]
            np.testing.assert_allclose(bounds, [[0.05, 0.1, 0.15, 0.2]] * 2, atol=0.02)
            continue
        assert not faulty.X[spoilt, sensor].any()
        if fault == "failure":
            assert np.diff(spoilt).sum() == 1
            assert spoilt[-1]
        else:
            assert spoilt.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    "draw",
    [
        lambda n, seed: hyperplanes(n, 700, drift="gradual", fault="failure", seed=seed),
        lambda n, seed: hyperplanes(n, 100, segment=7, recurring=False, seed=seed),
    ],
)
def test_a_stream_depends_on_the_seed_and_not_on_later_streams(draw):
    for few, many, other in zip(draw(2, 0), draw(4, 0), draw(2, 1), strict=False):
        np.testing.assert_array_equal(np.column_stack(few), np.column_stack(many))
        assert (few.y != other.y).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"streams": 0}, "streams is 0"),
        ({"rows": 2.5}, "rows is 2.5"),
        ({"drift": "slow"}, 'give "sudden" or "gradual"'),
        ({"fault": ["failure"]}, '"deterioration", or None'),
        ({"noise": "loud"}, "size of uniform noise"),
        ({"noise": -1}, "noise is -1"),
        ({"recurring": "no"}, "True or False"),
        ({"concepts": 2}, "shared is 3; .* concepts, which is 2"),
        ({"features": 2}, "allows 4 concepts, .* need 7"),
        ({"recurring": False, "segment": 10}, "a longer segment"),
        ({"seed": -1}, "seed is -1"),
        ({"rows": 10**13}, "GB of memory"),
        ({"streams": 10**12, "rows": 1}, "GB of memory"),
    ],
)
def test_hyperplanes_refuse(options, message):
    with pytest.raises(InputError, match=message):
        hyperplanes(**options)
