"""Components, angles, distances and affinities under jit, vmap and grad."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist

from jwerm import InputError
from jwerm.transfer import (
    affinity,
    cluster,
    components,
    conceptual_distances,
    cosines,
    prediction_distances,
    principal_angles,
)

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(autouse=True)
def strictest_settings():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.debug_nans(True),
    ):
        yield


def windows():
    """Of full rank, with two constant columns, with a missing row, of rank 1, and constant."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(7, 30, 5)) @ rng.normal(size=(7, 5, 5))
    Z[1, :, :2] = 0.1
    Z[2, 3, 1] = np.inf
    Z[3] = Z[3, :, :1] * rng.normal(size=5)
    Z[4] = 0.3
    return Z


def traced_steps(Z):
    bases = jax.vmap(partial(components, share=0.9, most=3))(Z[..., :-1], Z[..., -1])
    distances = conceptual_distances(bases)
    return bases, distances, affinity(distances, 2)


def eager_steps(Z):
    bases = [components(window[:, :-1], window[:, -1], 0.9, 3) for window in Z]
    distances = conceptual_distances(bases)
    return bases, distances, affinity(distances, 2)


def slope(function, at, along, step=1e-6):
    return (function(at + step * along) - function(at - step * along)) / (2 * step)


@pytest.mark.parametrize(("x64", "offset", "atol"), [(True, 0, 1e-12), (False, 1000, 1e-3)])
def test_traced_equals_eager_from_windows_to_affinities(x64, offset, atol):
    Z = windows() + offset
    bases, *expected = eager_steps(Z)
    with jax.enable_x64(x64):
        padded, distances, links = jax.device_get(jax.jit(traced_steps)(Z))
    assert {basis.shape[1] for basis in bases} == {0, 1, 2, 3}
    for found, basis in zip(padded, bases, strict=True):
        np.testing.assert_allclose(found[:, : basis.shape[1]], basis, atol=atol)
        assert not found[:, basis.shape[1] :].any()
    np.testing.assert_allclose([distances, links], expected, atol=atol)
    assert (distances == distances.T).all()
    assert not distances.diagonal().any()


def test_the_gradient_of_affinity_by_the_windows():
    rng = np.random.default_rng(1)
    Z, worth = windows(), rng.normal(size=(7, 7))
    gradient = np.asarray(jax.jit(jax.grad(lambda Z: (traced_steps(Z)[2] * worth).sum()))(Z))
    assert np.isfinite(gradient).all()
    for along in rng.normal(size=(3, *Z.shape)):
        along[1, :, :2] = along[4] = 0  # A constant column that moves is suddenly standardised.
        expected = slope(lambda Z: (eager_steps(Z)[2] * worth).sum(), Z, along)
        assert (gradient * along).sum() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("space", [4, 7], ids=["spans that must meet", "spans apart"])
def test_the_derivatives_of_angles_at_orthonormal_bases(space):
    rng = np.random.default_rng(2)
    U, V = np.linalg.qr(rng.normal(size=(2, space, 3)))[0]
    along = rng.normal(size=U.shape)

    def angles(t):  # A column of zeros adds a right angle, which does not move.
        return principal_angles(jnp.pad(U + t * along, [(0, 0), (0, 1)]), np.c_[V, V[:, 0]])

    found = np.asarray(jax.jit(jax.jacrev(angles))(0.0))
    moving = min(3, space - 3)
    expected = slope(lambda t: np.sort(subspace_angles(U + t * along, V))[-moving:], 0, 1, 1e-5)
    np.testing.assert_allclose(found, [*[0] * (3 - moving), *expected, 0], atol=1e-7)


def test_the_second_derivative_of_a_distance():
    U, V, along = np.random.default_rng(3).normal(size=(3, 5, 2))

    def distance(t):
        return conceptual_distances([U + t * along], [V])[0, 0]

    expected = (distance(1e-4) - 2 * distance(0.0) + distance(-1e-4)) / 1e-8
    found = jax.jit(jax.hessian(distance))(0.0)
    assert float(found) == pytest.approx(expected, rel=1e-5)


def test_bases_of_mixed_sizes_in_several_bands(monkeypatch):
    monkeypatch.setattr(cosines, "_CELLS_ON_A_GPU", 24)
    rng = np.random.default_rng(4)
    bases = [rng.normal(size=(6, k)) for k in (2, 1, 2)]
    others = [rng.normal(size=(6, k)) for k in (1, 2, 3)]

    def by_scipy(a, b):
        return 1 - np.cos(subspace_angles(a, b)).sum() / max(a.shape[1], b.shape[1])

    found = jax.jit(lambda bases: conceptual_distances(iter(others), bases))(bases)
    np.testing.assert_allclose(found, [[by_scipy(a, b) for b in bases] for a in others], atol=1e-14)


def test_prediction_distances_and_their_gradient():
    predictions, along = np.random.default_rng(5).normal(size=(2, 4, 9))
    predictions[3], along[3] = predictions[0], along[0]

    def total(predictions):
        return affinity(prediction_distances(predictions), 1).sum()

    found = jax.jit(prediction_distances)(predictions)
    np.testing.assert_allclose(found, cdist(predictions, predictions) / 3, rtol=1e-14)
    gradient = np.asarray(jax.jit(jax.grad(total))(predictions))
    assert (gradient * along).sum() == pytest.approx(slope(total, predictions, along), rel=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (cluster, "cluster that"),
        (lambda A: affinity(A[:2]), r"shape \(2, 3\)"),
        (lambda A: affinity(A, A[0, 0]), "neighbours is traced"),
        (lambda A: components(A, A[0], most=A[0, 0]), "most is traced"),
        (lambda A: conceptual_distances([A], [A[:2]]), "3 rows and others 2"),
        (lambda A: conceptual_distances([A], devices=1), "devices is for eager calls"),
        (lambda A: prediction_distances(A[0]), r"shape \(3,\)"),
    ],
)
def test_what_cannot_be_traced_is_named(call, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(call, np.eye(3))
