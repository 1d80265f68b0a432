import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from oracles import drifting

import jwerm
from jwerm import backends
from jwerm.backends import library
from jwerm.numerics import factor, summaries
from jwerm.numerics.problems import LinearSettings, Solver

needs_kernels = pytest.mark.skipif(
    os.environ.get("JWERM_NATIVE") == "0", reason="JWERM_NATIVE=0: installed without kernels"
)


@needs_kernels
def test_the_kernels_loaded_and_auto_uses_the_widest(monkeypatch):
    monkeypatch.delenv("JWERM_SIMD", raising=False)
    assert not isinstance(library.load("cpu"), str)
    engine = backends.choose("auto")
    assert engine.name == "native"
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as info:
            flags = set(info.read().split())
        widest = (
            "avx512" if "avx512dq" in flags else "avx2" if {"avx2", "fma"} <= flags else "baseline"
        )
        assert engine.detail == widest


@needs_kernels
def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("JWERM_SIMD", "sse9")
    with pytest.raises(jwerm.InputError, match="JWERM_SIMD is 'sse9'"):
        jwerm.backtest(*drifting(0), engine="native")


def test_without_kernels_auto_is_xla_and_native_says_why(monkeypatch):
    monkeypatch.setattr(library, "is_built", lambda _: False)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    assert jwerm.backtest(*drifting(0)).engine == "xla"
    with pytest.raises(jwerm.InputError, match="installed without its cpu kernels"):
        jwerm.backtest(*drifting(0), engine="native")


@pytest.mark.gpu
def test_the_cuda_kernel_runs_and_agrees_with_the_cpu():
    assert backends.choose("native").detail.startswith("cuda")
    X, y = drifting(0, 20_000, 8)
    grid = jwerm.Window(np.arange(40, 4000, 99)) + jwerm.Exponential(np.arange(8, 999, 9))
    on_gpu = jwerm.walk_forward(X, y, grid, engine="native").predictions
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = jwerm.walk_forward(X, y, grid, engine="native").predictions
    np.testing.assert_allclose(on_gpu[100:], on_cpu[100:], atol=1e-8)


@pytest.mark.parametrize("solver", [Solver.LEAST_SQUARES, Solver.PENALISED])
def test_the_xla_sweep_is_differentiable_in_the_decay(solver):
    X, y = drifting(0, 60, gaps=False)
    learner = summaries.Summariser(solver, True, 3)
    settings = LinearSettings._make(np.zeros(5))

    def loss(rate):
        def step(summary, row):
            fit = learner.solve(summary, settings, None)
            forecast, _ = factor.predict_full_rank(fit, learner.design(row[:-1]))
            return learner.add(summary, row, 1.0, jax.numpy.exp(-rate)), forecast

        _, forecasts = jax.lax.scan(step, learner.empty(), np.c_[X, y])
        return ((forecasts[20:] - y[20:]) ** 2).sum()

    def direct(rate):
        grid = jwerm.Exponential(theta=rate)
        return ((jwerm.walk_forward(X, y, grid).predictions[20:, 0] - y[20:]) ** 2).sum()

    with jax.enable_x64(True):
        gradient = float(jax.grad(loss)(np.float64(0.1)))
    assert gradient == pytest.approx((direct(0.100001) - direct(0.099999)) / 2e-6, rel=1e-5)


def test_using_jwerm_changes_no_jax_setting():
    script = """
import jax, numpy
before = dict(jax.config.values)
import jwerm
jwerm.backtest(None, numpy.arange(50.0))
assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
