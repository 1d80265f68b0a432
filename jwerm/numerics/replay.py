"""Runs an online rule over a panel: before each forecast, it learns from the rows known by then."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jwerm.common.arrays import Reals, jax_settings
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics.problems import Rounds, Turns

State = TypeVar("State")
Notes = TypeVar("Notes")

_FEW_ROWS, _ROWS_IN_BLOCK, _CELLS_IN_BLOCK = 1 << 10, 1 << 14, 1 << 20
_WAITING_ROWS = 64


def replay(
    learn: Callable[[Array, tuple[State, Notes]], tuple[State, Notes]],
    forecast: Callable[[Array, tuple[State, Notes]], tuple[State, Notes]],
    unpack: Callable[[Array], State],
    states: Float[Array, "series cells"],
    notes: Notes,
    turns: Turns,
    known: Int[Array, " rows"],
) -> tuple[Float[Array, "series cells"], Notes]:
    """Take each series through its rows, and return the new states and the notes.

    Both steps take a row's number and ``(state, notes)``. A series' state is a row of ``states``,
    and the notes, such as the forecasts so far, are shared by all series.
    """

    def series(s: Array, carry: tuple[Array, Notes]) -> tuple[Array, Notes]:
        states, notes = carry
        turn = jax.tree.map(lambda column: column[s], turns)

        def step(
            row: Array, loop: tuple[tuple[State, Notes], Array]
        ) -> tuple[tuple[State, Notes], Array]:
            both, learnt = loop
            asked = row < turn.forecast_to  # One step past the last forecast learns the rest.
            stop = lax.max(learnt, lax.select(asked, known[row], turn.learn_to))
            both = lax.fori_loop(learnt, stop, learn, both)
            return lax.fori_loop(row, row + asked, forecast, both), stop

        start = (unpack(states[s]), notes), turn.learn_from
        (state, notes), _ = lax.fori_loop(turn.forecast_from, turn.forecast_to + 1, step, start)
        cells, _ = ravel_pytree(state)
        return states.at[s].set(cells), notes

    return lax.fori_loop(0, len(states), series, (states, notes))


def play(
    rule: Callable[..., tuple[Array, ...]],
    state: Float[np.ndarray, "series cells"],
    rounds: Rounds[np.ndarray],
    *settings: np.ndarray | float,
) -> tuple[Reals, ...]:
    """Call a compiled ``rule(state, rounds, *settings)``, padded and with the rows first."""
    count = len(rounds.targets)
    turns, forecasts, *columns = rounds
    # Each length is compiled afresh, so the blocks of a backtest share one. It has room for the
    # rows that wait from the block before.
    usual = min(_ROWS_IN_BLOCK, _CELLS_IN_BLOCK // len(forecasts)) if count > _FEW_ROWS else 0
    length = power_of_two(max(count - _WAITING_ROWS, _FEW_ROWS, usual)) + _WAITING_ROWS
    arrays = (padded(column, length) for column in (forecasts.T, *columns))
    with jax_settings():
        after, *by_row = rule(state, Rounds._make((turns, *arrays)), *settings)
        return np.asarray(after), *(np.asarray(values)[:count] for values in by_row)
