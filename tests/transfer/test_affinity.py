"""Angles, distances, affinities and clusters, against subspaces and groups built to order."""

import jax
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist

from jwerm import InputError
from jwerm.transfer import angles, cosines
from jwerm.transfer.angles import principal_angles
from jwerm.transfer.clustering import cluster
from jwerm.transfer.distances import Atlas, affinity, conceptual_distances, prediction_distances
from jwerm.transfer.subspaces import components

RIGHT = np.pi / 2
MIXED = np.array([0, 1e-10, 1e-5, 0.7, RIGHT - 1e-10, RIGHT])
AXES = np.eye(4)


def frame(rng, rows, columns):
    return np.linalg.qr(rng.normal(size=(rows, columns)))[0]


def pair_at(rng, wanted, extra=0):
    """Two bases at these angles, neither orthonormal. The first has `extra` more columns."""
    k = len(wanted)
    inside, outside, more = np.split(frame(rng, 2 * k + 2, 2 * k + extra), [k, 2 * k], axis=1)
    spans = np.hstack([inside, more]), inside * np.cos(wanted) + outside * np.sin(wanted)
    sizes = k + extra, k
    mixes = [frame(rng, n, n) * rng.uniform(1, 2, (n, 1)) for n in sizes]
    return [span @ mix for span, mix in zip(spans, mixes, strict=True)]


def random_bases(rng, count, rows, widest):
    return [frame(rng, rows, k) for k in [widest, *rng.integers(1, widest + 1, count - 1)]]


def scipy_distances(bases, others):
    def one(a, b):
        return 1 - np.cos(subspace_angles(a, b)).sum() / max(a.shape[1], b.shape[1])

    return np.array([[one(a, b) for b in others] for a in bases])


def planted(rng, sizes, spread=0.03):
    """The affinity of normal blobs around the corners of a simplex, and who belongs where."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    points = np.eye(len(sizes) + 2)[truth] + spread * rng.normal(size=(len(truth), len(sizes) + 2))
    return affinity(cdist(points, points)), truth


def together(labels):
    return labels[:, None] == labels


@pytest.mark.parametrize("extra", [0, 2])
@pytest.mark.parametrize("wanted", [MIXED, [1e-10, 2e-10, 3e-10], [np.pi / 4] * 3, [RIGHT]])
def test_angles_match_constructed_subspaces(wanted, extra):
    U, V = pair_at(np.random.default_rng(0), wanted, extra)
    U = U * np.geomspace(1e-300, 1e300, U.shape[1])
    for found in principal_angles(U, V), principal_angles(V, U):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=4e-15)


@pytest.mark.parametrize(("x64", "atol"), [(True, 4e-15), (False, 2e-6)])
def test_angles_under_jit_and_vmap(x64, atol):
    U, V = pair_at(np.random.default_rng(1), MIXED, extra=1)
    with jax.enable_x64(x64):
        found = jax.jit(jax.vmap(lambda u: principal_angles(u, V)))(np.stack([U, 0 * U]))
    np.testing.assert_allclose(found, [MIXED, [RIGHT] * 6], rtol=0, atol=atol)


@pytest.mark.parametrize("compiled_from", [1, 10**9])
def test_angles_broadcast_over_several_tiles(compiled_from, monkeypatch):
    monkeypatch.setattr(angles, "_WORTH_COMPILING", compiled_from)
    rng = np.random.default_rng(2)
    # Turning one axis within each of three planes makes every pair's angles differences of turns.
    turns = rng.uniform(0, RIGHT, (60, 1, 3))
    turns[1] = turns[0] + 1e-10
    inside, outside = np.split(frame(rng, 7, 6), 2, axis=1)
    bases = (inside * np.cos(turns) + outside * np.sin(turns)) @ rng.normal(size=(3, 3))
    expected = np.sort(np.abs(turns - turns[:, 0]))
    found = principal_angles(bases[:, None], bases)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def test_spans_that_must_meet_are_measured_on_the_device(monkeypatch):
    monkeypatch.setattr(angles, "_WORTH_COMPILING", 1)
    monkeypatch.setattr(np.linalg, "svdvals", None)
    rng = np.random.default_rng(2)
    turns = np.array([0, 1e-10, 1e-5, 0.7, RIGHT - 1e-10])
    planes = np.stack([np.column_stack([[1, 0, 0], [0, np.cos(t), np.sin(t)]]) for t in turns])
    planes = frame(rng, 3, 3) @ planes
    expected = np.stack([np.zeros((5, 5)), np.abs(turns[:, None] - turns)], axis=-1)
    found = principal_angles(planes[:, None], planes)
    np.testing.assert_allclose(found, expected, rtol=0, atol=4e-15)


@pytest.mark.parametrize(
    ("U", "V", "expected"),
    [
        (AXES[:, [0, 0]], AXES[:, :2], [0, RIGHT]),
        (AXES[:, :3] * [1, 0, 1], AXES[:, [2, 0, 0]], [0, 0, RIGHT]),
        (0 * AXES[:, :2], 0 * AXES, [RIGHT, RIGHT]),
        (np.eye(2, 3) + 1, np.eye(2, 3) - 2, [0, 0, RIGHT]),
        (AXES[:, :0], AXES, []),
    ],
)
def test_missing_directions_are_right_angles(U, V, expected):
    for found in principal_angles(U, V), principal_angles(V, U):
        np.testing.assert_allclose(found, expected, atol=1e-15)


@pytest.mark.parametrize(("share", "most"), [(0.5, None), (0.95, None), (1, None), (1, 2)])
def test_components_are_those_of_the_standardised_window(share, most):
    rng = np.random.default_rng(3)
    Z = rng.normal(size=(40, 5)) @ rng.normal(size=(5, 5))
    _, sizes, axes = np.linalg.svd((Z - Z.mean(axis=0)) / Z.std(axis=0))
    k = most or next(k for k in range(1, 6) if sum(sizes[:k] ** 2) >= share * sum(sizes**2))
    given = np.vstack([Z, [1, np.nan, 1, 1, 1]]) * [1e-200, 1, 1e200, 1, 1] + [0, 1e4, 0, 0, 0]
    found = components(given[:, :-1], given[:, -1], share, most)
    np.testing.assert_allclose(np.abs(axes[:k] @ found), np.eye(k), atol=1e-9)


def test_identical_constant_and_short_windows():
    X = np.random.default_rng(4).normal(size=(30, 12))
    flat = np.where(np.arange(12) < 10, 0.1, X)
    windows = [X, X[::-1], flat, X[:2], X[:1], X[:0], np.full((30, 12), 0.1)]
    bases = [components(Z[:, :-1], Z[:, -1], share=1, most=3) for Z in windows]
    assert [basis.shape for basis in bases] == [(12, k) for k in (3, 3, 2, 1, 0, 0, 0)]
    np.testing.assert_allclose(bases[2][:10], 0, atol=1e-15)
    distances = conceptual_distances(bases)
    assert distances[0, 1] == 0
    assert distances[4].tolist() == [1, 1, 1, 1, 0, 0, 0]
    links = affinity(distances)
    np.testing.assert_allclose(links[4], [np.exp(-1)] * 4 + [1] * 3)
    assert together(cluster(links))[distances == 0].all()


@pytest.mark.parametrize(("count", "rows", "widest"), [(35, 12, 6), (5, 11, 10), (4, 31, 25)])
def test_distances_of_mixed_sizes_match_scipy(count, rows, widest):
    rng = np.random.default_rng(5)
    bases = random_bases(rng, count, rows, widest)
    expected = scipy_distances(bases[-4:], bases)
    # The same spans, through skewed, zero and repeated columns.
    bases[0] = bases[0] @ rng.normal(size=(widest, widest))
    bases[1] = np.hstack([bases[1], 0 * bases[1][:, :1], bases[1]])[:, :widest]
    found = conceptual_distances(bases)
    np.testing.assert_allclose(found[-4:], expected, rtol=0, atol=1e-13)
    assert (found == found.T).all()
    np.testing.assert_allclose(conceptual_distances(bases, bases[:2]), found[:, :2], atol=1e-14)


def test_only_rounding_is_taken_for_zero():
    rng = np.random.default_rng(6)
    basis = frame(rng, 12, 6)
    assert not conceptual_distances([basis @ frame(rng, 6, 6) for _ in range(9)]).any()
    U, V = pair_at(rng, [0, 0, 0, 0, 1e-5])
    np.testing.assert_allclose(conceptual_distances([U], [V]), 1e-10 / 2 / 5, rtol=1e-3)


def test_an_atlas_computes_one_row_in_one_shape(monkeypatch):
    bases = random_bases(np.random.default_rng(7), 70, 12, 6)
    whole, shapes, tile = conceptual_distances(bases), [], cosines._tile
    monkeypatch.setattr(cosines, "_tile", lambda a, b: shapes.append(a.shape) or tile(a, b))
    atlas = Atlas()
    for place, basis in enumerate(bases):
        np.testing.assert_allclose(atlas.add(basis), whole[place, :place], atol=1e-14)
    assert set(shapes) == {(1, 12, 6)}
    assert len(shapes) < 2 * len(bases)
    atlas.remove(3)
    atlas.remove(-1)
    kept = np.r_[:3, 4:69]
    np.testing.assert_allclose(atlas.distances, whole[kept][:, kept], atol=1e-14)
    np.testing.assert_array_equal(np.hstack(atlas.models), np.hstack([bases[i] for i in kept]))


def test_prediction_distances_survive_a_large_level_and_a_wild_model():
    predictions = 1e9 + np.array([[0, 0], [1, 7], [0, 0], [1e200, -1e200]])
    found = prediction_distances(predictions)
    np.testing.assert_allclose(found[0], [0, 5, 0, 1e200], rtol=1e-15)
    np.testing.assert_array_equal(prediction_distances(predictions[:2], predictions), found[:2])


@pytest.mark.parametrize("neighbours", [1, 3, 50])
def test_affinity_is_scaled_by_each_models_own_neighbour(neighbours):
    places = np.array([0, 0, 0, 1, 1.5, 4, 9])
    distances = np.abs(places[:, None] - places)
    scales = [sorted(row)[min(neighbours, 6)] or min(row[row > 0]) for row in distances]
    expected = np.exp(-(distances**2) / np.outer(scales, scales))
    for unit in 1e-200, 1, 1e200:
        np.testing.assert_allclose(affinity(distances * unit, neighbours), expected, rtol=1e-12)


@pytest.mark.parametrize("spread", [0.001, 0.05])
@pytest.mark.parametrize(
    "sizes", [[12], [64], [15, 15], [3, 3, 3], [12] * 5, [30, 4, 4, 4], [9] * 10], ids=str
)
def test_planted_clusters_are_found_in_any_order(sizes, spread):
    rng = np.random.default_rng(8)
    links, truth = planted(rng, sizes, spread * min(min(sizes) / 9, 1))
    np.testing.assert_array_equal(cluster(links), truth)
    for order in (rng.permutation(len(truth)) for _ in range(2)):
        found = cluster(links[order][:, order])
        np.testing.assert_array_equal(together(found), together(truth[order]))


@pytest.mark.parametrize("most", [1, 3, 10])
def test_doubtful_and_excess_clusters_do_not_depend_on_order(most):
    rng = np.random.default_rng(9)
    for sizes, spread in ([9, 7, 5, 12], 0.15), ([8, 9, 10, 10, 13], 0.001), ([4] * 12, 0.01):
        links, truth = planted(rng, sizes, spread)
        labels, order = cluster(links, most), rng.permutation(len(truth))
        assert labels.max() < most
        found = cluster(links[order][:, order], most)
        np.testing.assert_array_equal(together(found), together(labels[order]))


def test_the_smallest_clusters_share_a_label_when_there_are_too_many():
    truth = np.repeat([0, 1, 2, 3], [2, 5, 3, 4])
    assert cluster(1.0 * together(truth), most=3).tolist() == [0] * 2 + [1] * 5 + [0] * 3 + [2] * 4


@pytest.mark.parametrize(
    "places", [[], [0], [0, 0], [0] * 20, [0, 0, 1, 1], [0] * 12 + [1] * 9 + [2] * 2], ids=len
)
def test_copies_form_one_cluster_each(places):
    assert cluster(affinity(1.0 - together(np.array(places)))).tolist() == places


def test_models_with_no_affinity_stand_alone():
    truth = np.array([0, 1, 0, 0, 2])
    assert cluster(1.0 * together(truth)).tolist() == truth.tolist()
    assert cluster(np.zeros((2, 2))).tolist() == [0, 1]
    assert cluster(affinity([[0, 3], [3, 0]])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: principal_angles(AXES, AXES[:3]), "U has 4 rows and V has 3"),
        (lambda: principal_angles([AXES] * 2, [AXES] * 3), "leading axes"),
        (lambda: principal_angles(AXES[0], AXES), r"U has shape \(4,\)"),
        (lambda: principal_angles(AXES, AXES + np.inf), r"V\[0, 0\] is inf"),
        (lambda: components(AXES, [1, 2]), r"y has shape \(2,\)"),
        (lambda: components(AXES, AXES[0], share=95), "share is 95"),
        (lambda: conceptual_distances([AXES], [AXES, AXES[:3]]), r"others\[1\] has 3 rows"),
        (lambda: conceptual_distances([AXES, AXES * np.nan]), r"bases\[1\]\[0, 0\] is nan"),
        (lambda: Atlas().add(AXES * np.nan), "is nan"),
        (lambda: Atlas([AXES]).remove(1), "index is 1"),
        (lambda: prediction_distances(AXES, AXES[:, :3]), "covers 4 rows and others 3"),
        (lambda: affinity([[0, 1], [2, 0]]), r"distances\[0, 1\] is 1 and"),
        (lambda: cluster(AXES - 1), r"affinity\[0, 1\] is -1"),
        (lambda: cluster(AXES, most=0), "most is 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("function", "width"), [(principal_angles, 6), (cosines._tile, 6), (cosines._tile, 16)]
)
def test_it_lowers_for_cuda_without_tf32(function, width):
    bases = jax.ShapeDtypeStruct((8, 20, width), np.float32)
    module = jax.export.export(jax.jit(function), platforms=["cuda"])(bases, bases).mlir_module()
    products = [line for line in module.splitlines() if "dot_general" in line and " = st" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.gpu
def test_the_gpu_is_as_accurate():
    rng = np.random.default_rng(10)
    with jax.enable_x64(True):
        found = jax.jit(principal_angles)(*pair_at(rng, MIXED))
    np.testing.assert_allclose(found, MIXED, rtol=0, atol=1e-13)
    for bases in random_bases(rng, 300, 12, 6), random_bases(rng, 70, 31, 25):
        expected = scipy_distances(bases[-3:], bases)
        found = conceptual_distances(bases, devices=1)
        np.testing.assert_allclose(found[-3:], expected, atol=1e-12)
        assert not np.diag(found).any()


def test_a_tight_group_is_found_among_strays():
    rng = np.random.default_rng(0)
    points = np.vstack([0.5 * rng.normal(size=(9, 5)) + 2, rng.standard_t(2, size=(50, 5))])
    labels = cluster(affinity(prediction_distances(points)))
    assert set(labels[:9]).isdisjoint(labels[9:])
