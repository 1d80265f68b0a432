"""The GPU's benchmark, with the CPU standing in."""

import jax
import pytest

from experiments.benchmarks import gpu


@pytest.mark.exhaustive
def test_it_prints_a_row_for_each_job(capsys, monkeypatch):
    monkeypatch.setattr(gpu, "seconds", lambda *_: 0.5)
    targets = gpu.compare(jax.local_devices(backend="cpu")[0], shrink=400)
    assert [target.measured for target in targets] == [64 * 5000 / 0.5 / 1e9, 1, 1]
    assert capsys.readouterr().out.count("| 0.5 | 0.5 |") == 4


def test_it_measures_nothing_without_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr("sys.argv", ["gpu"])
    with pytest.raises(SystemExit, match="JAX sees no GPU"):
        gpu.main()
