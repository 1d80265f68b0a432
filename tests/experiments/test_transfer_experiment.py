"""The transfer experiment runs, and counts the paper's claims as it says."""

import json

from experiments.transfer import claims
from experiments.transfer.__main__ import run
from experiments.transfer.measures import Cell


def test_the_quick_experiment(tmp_path, capsys):
    run(["streams"], "quick", None, tmp_path, jobs=1)
    cells = json.loads((tmp_path / "transfer.json").read_text())["cells"]
    r2 = {cell["rule"]: cell["r2"] for cell in cells if cell["streams"] == 4}
    assert r2["default"] > r2["cs-clust"] > r2["detector alone"] > r2["last value"]
    assert f"| 4 streams, adwin | {r2['detector alone']:.3f} |" in capsys.readouterr().out
    assert (tmp_path / "streams.png").stat().st_size


def test_the_claims_are_counted(capsys):
    rules = "detector alone; none; p-thresh; mi-thresh; cs-thresh; cs-clust; cs-thresh, random"
    rules += "; cs-clust, random; default; default, each stream by itself; default alone"
    runs = [0.5, -9, -3, 0.6, 0.59, 0.4, 0.5, 0.5, 0.7, 0.7, 0.7], [0.5] * 11
    claims.report(
        [
            Cell("", "", 2, "", rule, r2, 0, 0, calculations=100 if rule == "mi-thresh" else 25)
            for values in runs
            for rule, r2 in zip(rules.split("; "), values, strict=True)
        ]
    )
    printed = capsys.readouterr().out
    assert "| p-thresh | 1 | 1 |\n| mi-thresh | 0 | 0 |" in printed
    assert "| cs-thresh against mi-thresh | 0 | 2 | 0 | -0.005 | 0.25 |" in printed
    assert "| cs-clust against mi-thresh | 0 | 1 | 1 | -0.100 | 0.25 |" in printed
