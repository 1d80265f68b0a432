"""A user's own settings of JAX change no result."""

from contextlib import contextmanager

import jax
import numpy as np
import pytest
from oracles import drifting

import jwerm
from jwerm.backends.xla import programs
from jwerm.cli import installation

X, Y = drifting(0, 150)
GRID = jwerm.Window(30) + jwerm.Exponential(20)
STRICT = {
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_numpy_dtype_promotion": "strict",
    "jax_numpy_rank_promotion": "raise",
}


@contextmanager
def strictly():
    """The settings are global, as a user's are, so that jwerm's own threads have them too."""
    before = {name: getattr(jax.config, name) for name in STRICT}
    try:
        for name, value in STRICT.items():
            jax.config.update(name, value)
        yield
        assert {name: getattr(jax.config, name) for name in STRICT} == STRICT
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def quartic(prediction, target):
    return (prediction - target) ** 4


CALLS = {
    "default": lambda: jwerm.backtest(X, Y, engine="xla").forecast,
    "walk": lambda: jwerm.walk_forward(X, Y, GRID, engine="xla").predictions,
    "leader": lambda: jwerm.backtest(X, Y, GRID, select="leader").forecast,
    "own loss": lambda: jwerm.fit(X, Y, GRID, loss=quartic).predict(X),
    "network": lambda: jwerm.fit(X, Y, GRID, jwerm.MLP(16, steps=5)).predict(X),
}


@pytest.mark.parametrize("call", CALLS)
def test_strict_promotion_and_the_search_for_nans_change_nothing(call):
    with strictly():
        found = CALLS[call]()
    assert np.isfinite(found).any()
    np.testing.assert_array_equal(found, CALLS[call]())


def test_the_installed_xla_takes_every_option():
    assert programs.retired() == []


def test_a_retired_option_costs_no_other_and_is_reported(monkeypatch):
    known = dict(programs._OPTIONS)
    monkeypatch.setitem(programs._OPTIONS, "xla_cpu_retired", True)
    monkeypatch.setattr(programs, "options", programs.options.__wrapped__)
    assert programs.options() == known
    assert "this XLA lacks xla_cpu_retired" in installation.describe()
