"""Cases for hardware that a machine lacks are counted in the summary, and are not skips."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent

# The machine has one GPU, and AVX2 but no AVX-512.
CASES = """
import jax
import pytest
from jwerm.backends import library

jax.default_backend, jax.local_device_count = lambda: "gpu", lambda: 1
library.levels = lambda: ["avx2", "baseline"]

@pytest.mark.parametrize("engine", ["avx512", "avx2"])
@pytest.mark.parametrize("size", [1, 2])
def test_on_each_width(engine, size): ...

@pytest.mark.gpu
def test_on_one(): ...

@pytest.mark.gpu(count=2)
def test_on_two(): ...

@pytest.mark.gpu(count=2)
def test_unwanted(): ...
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_they_are_counted_once_in_one_line(options, tmp_path):
    (tmp_path / "conftest.py").write_text((TESTS / "conftest.py").read_text())
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu")
    (tmp_path / "test_cases.py").write_text(CASES)
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    line = [sys.executable, "-m", "pytest", "-q", *options, "-k", "not unwanted"]
    ended = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    *_, counts, totals = ended.stdout.splitlines()
    assert counts == "Cases deselected for absent hardware: 2 for avx512, 1 for several GPUs"
    assert totals.startswith("3 passed")
    assert "skipped" not in totals
