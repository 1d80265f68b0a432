"""The quick experiments meet their targets, and the manual quotes the full ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from experiments.rates.__main__ import NAMES, run
from experiments.rates.measures import Interval, Memories, bootstrap, largest, lowest, slope_against
from experiments.rates.report import Finding

DOCS = Path(__file__).parents[2] / "docs/evidence"


@pytest.mark.parametrize("name", NAMES)
def test_a_quick_experiment(name, tmp_path):
    run(name, "quick", tmp_path)
    record = json.loads((tmp_path / f"{name}.json").read_text())
    assert {found["met"] for found in record["findings"]} - {None} == {True}, record["findings"]
    assert record["settings"]["replicates"] > 1
    assert imread(tmp_path / f"{name}.png").std() > 0.05


@pytest.mark.parametrize("name", NAMES)
def test_the_manual_quotes_the_saved_results(name):
    page = (DOCS / "rates.md").read_text()
    record = json.loads((DOCS / "rates" / f"{name}.json").read_text())
    assert record["size"] == "full"
    for found in record["findings"]:
        assert Finding("", Interval(**found["measured"]), None, None).cells()[0] in page


def test_a_finding_can_miss():
    verdicts = [Finding("", Interval(v, v, v), 1, (0.9, 1.1)).met for v in (0.8, 1, 1.2, np.nan)]
    assert verdicts == [False, True, False, False]


def test_an_interval_has_the_width_of_the_normal_one():
    draws = np.random.default_rng(0).normal(size=400)
    found = bootstrap(float, draws)
    assert found.value == pytest.approx(draws.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * draws.std() / 20, rel=0.1)


def test_the_band_of_a_largest_gap_covers_zero_when_there_is_none():
    rng = np.random.default_rng(0)
    assert sum(largest(rng.normal(size=(100, 20))).low == 0 for _ in range(20)) >= 17
    assert largest(rng.normal(size=(100, 20)) - np.eye(20)[3]).low > 0.5


def test_slopes_and_minima_of_known_curves():
    x = np.geomspace(10, 1000, 9)
    assert slope_against(x)(3 * x**-0.7) == pytest.approx(-0.7)
    assert lowest(x, x / 70 + 70 / x) == pytest.approx(70, rel=0.01)
    assert lowest(x, 1 / x) == 1000


@pytest.mark.parametrize("family", ["window", "exponential", "Brown"])
def test_memories_have_the_size_asked_for(family):
    weights, rows, _ = Memories.of(family, 100, 1000, 2)
    np.testing.assert_allclose(1 / (weights.matrix(rows) ** 2).sum(axis=1), [100, 1000], rtol=0.01)
