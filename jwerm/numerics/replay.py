"""Runs an online rule over a panel: before each forecast, it learns from the rows known by then."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jwerm.common.arrays import Reals, jax_settings
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics.problems import Rounds, Turns

State = TypeVar("State")
Notes = TypeVar("Notes")


def replay(
    learn: Callable[[Array, tuple[State, Notes]], tuple[State, Notes]],
    forecast: Callable[[Array, tuple[State, Notes]], tuple[State, Notes]],
    unpack: Callable[[Array], State],
    states: Array,
    notes: Notes,
    turns: Turns,
    known: Array,
) -> tuple[Array, Notes]:
    """Both steps take a row number and (state, notes). A series' state is a row of ``states``."""

    def series(s: Array, carry: tuple[Array, Notes]) -> tuple[Array, Notes]:
        states, notes = carry
        turn = jax.tree.map(lambda column: column[s], turns)

        def step(row: Array, loop: tuple[Any, Array]) -> tuple[Any, Array]:
            asked = row < turn.forecast_to  # One step past the last forecast learns the rest.
            stop = lax.max(loop[1], lax.select(asked, known[row], turn.learn_to))
            both = lax.fori_loop(loop[1], stop, learn, loop[0])
            return lax.fori_loop(row, row + asked, forecast, both), stop

        start = (unpack(states[s]), notes), turn.learn_from
        (state, notes), _ = lax.fori_loop(turn.forecast_from, turn.forecast_to + 1, step, start)
        return states.at[s].set(ravel_pytree(state)[0]), notes

    return lax.fori_loop(0, len(states), series, (states, notes))


def capacity(rows: int) -> int:
    return power_of_two(max(rows, 1024))


def play(
    rule: Callable[..., tuple[Array, ...]], state: Reals, rounds: Rounds, *settings: Any
) -> tuple[Reals, ...]:
    """Call a compiled ``rule(state, rounds, *settings)``, with the forecasts' rows first."""
    count, (turns, forecasts, *columns) = len(rounds.targets), rounds
    arrays = (padded(column, capacity(count)) for column in (forecasts.T, *columns))
    with jax_settings():
        after, *by_row = rule(state, Rounds._make((turns, *arrays)), *settings)
        return np.asarray(after), *(np.asarray(values)[:count] for values in by_row)
