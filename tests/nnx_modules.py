"""flax.nnx reaches into JAX's private modules, so it can lag a release of jax."""

import pytest


def flax_nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def nnx_linear(*sizes, **options):
    nnx = flax_nnx()
    return nnx.Linear(*sizes, rngs=nnx.Rngs(0), **options)
