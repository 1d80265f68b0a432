"""Each engine's last factor of the intervals, against its closed form where every target misses."""

import numpy as np

from jwerm import backends
from jwerm.common import ragged
from jwerm.numerics.correction import Corrected, Trials
from jwerm.numerics.problems import Spans


def test_the_factor_moves_by_whole_batches_within_its_limits(engine):
    """One series always misses, one never does, one has no rows and one has a delay of 70."""
    counts, had = np.array([400, 4000, 0, 300]), np.array([0, 10, 5, 127])
    series, place = ragged.owners(counts), ragged.counted_from(0, counts)
    known = np.maximum(place - 69 * (series == 3), 0)
    rows = np.random.default_rng(0).permutation(len(series))
    misses, errors = np.array([0.2, 0.05]), np.where(series == 1, 0, 1e9)
    spans = Spans(ragged.starts(counts), counts, ragged.starts(counts), counts, had)
    trials = Trials(spans, misses, rows, errors, np.full(len(rows), 0.01), rows, known)
    before = Corrected(np.tile([1, 1.1], (len(rows), 1)), *np.zeros((2, 4, 2)))

    found = backends.choose(engine).correct(before, trials)
    moves = 0.01 * (np.array([1, 0, 0, 1])[:, None] - misses)
    counted = np.maximum((had[series] + known) // 64 * 64 - had[series], 0)
    expected = [1, 1.1] * np.exp((counted[:, None] * moves[series]).clip(-1, 3))
    np.testing.assert_allclose(found.widths[rows], np.maximum.accumulate(expected, axis=1))
    left = np.minimum((had + counts) % 64, counts)
    np.testing.assert_allclose(found.pending, left[:, None] * moves)
    np.testing.assert_allclose(found.correction, ((counts - left)[:, None] * moves).clip(-1, 3))
    assert (before.widths == [1, 1.1]).all()
