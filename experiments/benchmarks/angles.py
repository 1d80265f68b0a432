"""Every pair of 1,000 models' subspaces."""

from itertools import combinations

import numpy as np
from scipy.linalg import subspace_angles

from experiments.benchmarks.measure import Target, seconds
from jwerm.transfer.angles import principal_angles
from jwerm.transfer.distances import conceptual_distances

MODELS, COLUMNS, COMPONENTS, SAMPLE = 1000, 12, 6, 100


def all_pairs() -> list[Target]:
    """SciPy's loop runs over all pairs of the first 100 models, and is scaled to those of 1,000."""
    rng = np.random.default_rng(0)
    bases = np.linalg.qr(rng.normal(size=(MODELS, COLUMNS, COMPONENTS)))[0]
    i, j = np.triu_indices(MODELS, 1)

    def distances() -> np.ndarray:
        return conceptual_distances(bases)

    def angles() -> np.ndarray:
        return principal_angles(bases[:, None], bases)

    def loop() -> list[np.ndarray]:
        return [subspace_angles(a, b) for a, b in combinations(bases[:SAMPLE], 2)]

    sampled, expected = (i[j < SAMPLE], j[j < SAMPLE]), np.sort(loop())
    np.testing.assert_allclose(angles()[sampled], expected, atol=1e-9)
    np.testing.assert_allclose(distances()[sampled], 1 - np.cos(expected).mean(axis=1), atol=1e-9)
    theirs = seconds(loop) * len(i) / len(expected)
    mine, square = seconds(distances), seconds(angles, repeats=1)
    print(
        f"\nAll {len(i):,} pairs of {MODELS:,} models: distances {mine:.2f} s; SciPy {theirs:.0f} s"
        f" (scaled from {len(expected):,} pairs); angles of both triangles {square:.1f} s"
    )
    return [Target("SciPy's loop / all conceptual distances, time", theirs / mine, low=25)]
