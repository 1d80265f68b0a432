"""Eager sweeps that give their predictions together with the derivatives in the rate of decay.

They run what a traced gradient runs, but in the engines' own few shapes, so that a history of a new
length compiles nothing.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from jwerm.backends.engine import Engine, Program
from jwerm.backends.native import Native
from jwerm.backends.xla import Xla
from jwerm.numerics.problems import LinearProblem, LinearSettings, SweepBlock, empty_summaries

_ALONG_RATE = LinearSettings._make(np.zeros((5, 1)))._replace(memory=np.ones(1))
"""The direction in which only the rate of decay moves."""


def by_rate(
    engine: Engine,
    problem: LinearProblem,
    block: SweepBlock,
    long_run: Float[np.ndarray, "queries triangle"],
) -> tuple[Float[np.ndarray, " queries"], Float[np.ndarray, " queries"]]:
    """Sweep one decaying scheme with no radius, from no rows and on a CPU.

    Returns:
        Its predictions, and their derivatives.
    """
    if isinstance(engine, Native):
        engine = Native(engine.level, direction=_ALONG_RATE, gives_primals=True)
    else:
        engine = _XlaByRate()
    empty = empty_summaries(problem, block.features, len(block.spans.rows))
    _, found = engine.sweep(problem, empty, block, long_run, None, ())
    # The native engine gives the two as schemes, and the xla engine as outputs.
    slopes, values = found.values.swapaxes(1, 2).reshape(2, len(block.known))
    return values, slopes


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
    """Sweep a tile, and carry the summary's derivative on beside it.

    The answers get two outputs: the predictions' derivatives, and the predictions.
    """
    (program, own), (summary, d_summary) = static, carried
    (summary, outputs), (d_summary, d_outputs) = jax.jvp(
        lambda rate, summary: program(own, settings._replace(memory=rate), summary, tile),
        (settings.memory, summary),
        (jnp.ones_like(settings.memory), d_summary),
    )
    ((answers, _), ends), ((d_answers, _), _) = outputs, d_outputs
    both = jnp.concatenate([d_answers.values, answers.values], axis=1)
    return (summary, d_summary), ((answers._replace(values=both), None), ends)
