import os
from importlib.util import find_spec
from pathlib import Path

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# A GPU machine may have nothing but JAX, NumPy and pytest.
collect_ignore_glob = [] if find_spec("pyarrow") else ["test_tables*", "test_project.py"]

LEVELS = ["avx512", "avx2", "baseline", "portable8", "scalar"]
ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "xla-gpu")]


def _select(name, monkeypatch):
    """Make one engine the one that runs, and yield its `engine=` argument."""
    import jax

    from jwerm.engines import library

    device = jax.devices("cpu")[0]
    if name in ("cuda", "xla-gpu"):
        if jax.default_backend() != "gpu":
            pytest.skip("JAX sees no GPU")
        device = jax.devices("gpu")[0]
    if name in ("native", "cuda", *LEVELS) and os.environ.get("JWERM_NATIVE") == "0":
        pytest.skip("JWERM_NATIVE=0: installed without kernels")
    if name in LEVELS:
        if library.levels() and name not in library.levels():
            pytest.skip(f"this processor has no {name}")
        monkeypatch.setenv("JWERM_SIMD", name)
    with jax.default_device(device):
        yield "xla" if name.startswith("xla") else "native"


@pytest.fixture(params=["xla", *LEVELS, *ON_GPU])
def engine(request, monkeypatch):
    """Every engine, at every vector width and on every device."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=["xla", "native", *ON_GPU])
def either_engine(request, monkeypatch):
    """Both engines, for code that does not depend on the vector width."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=[*LEVELS, ON_GPU[0]])
def native(request, monkeypatch):
    """The native engine alone, for tests of so many shapes that XLA would compile for minutes."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture
def blocks_of(monkeypatch):
    """Makes sweeps advance by so many rows at a time."""
    from jwerm.models.method import Sweep

    def patch(rows):
        for kind in Sweep.__subclasses__():
            monkeypatch.setattr(kind, "block_size", lambda *_, **__: rows)

    return patch


@pytest.fixture
def reference_data():
    """Finds a folder of public data that the repository does not hold."""

    def find(name):
        if not (root := os.environ.get("JWERM_DATA")):
            pytest.skip("JWERM_DATA does not name a folder of reference data")
        return Path(root) / name

    return find
