"""Eager sweeps whose predictions are replaced by their derivatives in the rate of decay.

They run what a traced gradient runs, but in the engines' own few shapes, so that a history of a new
length compiles nothing.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jwerm.backends.engine import Engine, Program
from jwerm.backends.native import Native
from jwerm.backends.xla import Xla
from jwerm.numerics.problems import LinearSettings


def by_rate(engine: Engine) -> Engine:
    """Give a CPU engine that differentiates one decaying scheme, from no rows, with no radius."""
    if not isinstance(engine, Native):
        return _XlaByRate()
    unmoved = LinearSettings._make(np.zeros((5, 1)))
    return Native(engine.level, direction=unmoved._replace(memory=np.ones(1)))


@dataclass(frozen=True)
class _XlaByRate(Xla):
    def scan(
        self, program: Program, static: Hashable, shared: PyTree, carry: PyTree, inputs: PyTree
    ) -> PyTree:
        # The first summary is all zeros, and so is its derivative.
        return super().scan(_differentiated, (program, static), shared, (carry, carry), inputs)


def _differentiated(
    static: tuple[Program, Hashable], settings: LinearSettings, carried: PyTree, tile: PyTree
) -> tuple[PyTree, PyTree]:
    """Sweep a tile, and carry the summary's derivative on beside it. Flags stay as they are."""
    (program, own), (summary, d_summary) = static, carried
    (summary, outputs), (d_summary, d_outputs) = jax.jvp(
        lambda rate, summary: program(own, settings._replace(memory=rate), summary, tile),
        (settings.memory, summary),
        (jnp.ones_like(settings.memory), d_summary),
    )
    slopes = jax.tree.map(lambda a, da: a if a.dtype == bool else da, outputs, d_outputs)
    return (summary, d_summary), slopes
