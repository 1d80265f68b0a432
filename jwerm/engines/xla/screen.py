"""Keeps absurd cells out of the default fits, and lets real changes in.

The long-run covariance never fades, so one bad cell would spoil every scheme for good. Clipping it
is not enough: 20 deviations of a target can be thousands of deviations of its noise. A row with
such a cell is therefore set aside, like a missing one.

A column's scale is the root mean square of its *departures* from its usual value, so a rare 0/1
flag has scale 1 however rare it is. Nothing here depends on a column's units or origin.

kernels/screen.cc has the same constants.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jwerm.arrays import Array as AnyArray
from jwerm.arrays import namespace
from jwerm.engines.interface import Rulings, Screened, Turns
from jwerm.engines.states import ScreenState, split
from jwerm.engines.xla.factor import divide
from jwerm.engines.xla.replay import replay

FENCE = 20
"""A cell is absurd beyond this many of its column's scales."""
FAR_FENCE = 1000
"""Up to this many, a value is still predicted from, and a rare feature may explain a target."""
SEASONED = 31
"""With fewer departures than this, a column's slope is too little known to go that far."""
RARE = 0.1
"""A feature is rare if it has departed in no more than this share of the rows."""
CONFIRMATIONS = 3
"""So many absurd departures in succession are a change, and the fence moves out to hold them."""
TRIAL = 250
"""A change that goes back within this many rows was a glitch after all."""
RETRACTION = 100
"""A column's first departure cannot be judged. It is taken back if so many times the second."""

T = TypeVar("T")


def squared_departures(rows: AnyArray, usual: AnyArray) -> AnyArray:
    squares = (rows - usual) ** 2
    return namespace(rows).where(squares > (1e-15 * usual) ** 2, squares, 0)  # Not the last bit.


def _fence(state: ScreenState) -> Array:
    squared = divide(FENCE**2 * state.squares, state.departures)
    return jnp.where(state.departures > 0, squared, jnp.inf)


def _reach(state: ScreenState) -> Array:
    """How far from its usual value a cell may lie. A change is believed one row early."""
    return jnp.where(state.run >= CONFIRMATIONS - 1, jnp.inf, jnp.sqrt(_fence(state)))


def _where(condition: Array, a: T, b: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)


def _end_trial_if_back(state: ScreenState, new: Array) -> tuple[ScreenState, Array]:
    away = (state.trial_fence > 0) & (new > state.trial_fence)
    back = (state.rows < state.trial_end) & ~away.any()
    # Each value of the glitch counts as one on the fence, so that what keeps recurring gets in.
    clipped = state.trial_fence * (state.departures - state.trial_departures)
    squares = jnp.where(clipped > 0, state.trial_squares + clipped, state.squares)
    ended = state._replace(squares=squares, trial_end=0.0)
    return _where(back, ended, state), (back * (state.rows - state.trial_end + TRIAL)).astype(int)


def _judge(state: ScreenState, new: Array) -> tuple[ScreenState, Rulings]:
    state, glitch = _end_trial_if_back(state, new)
    fence, departs = _fence(state), new > 0
    absurd = new > fence
    # A holiday may explain a large target, and any target at all the second time.
    rare = (absurd[-1] & departs & (state.departures <= RARE * state.complete)).at[-1].set(False)
    near = new[-1] <= (FAR_FENCE / FENCE) ** 2 * fence[-1]
    absurd = absurd.at[-1].set(absurd[-1] & ~(rare & (near | (state.blamed > 0))).any())
    run = jnp.where(absurd, state.run + 1, jnp.where(departs, 0, state.run))
    confirmed = run >= CONFIRMATIONS

    # A trial begins when forecasts start to believe the change. A scale that rests on one or two
    # departures is no ground for calling anything a glitch.
    tried = absurd & (run >= CONFIRMATIONS - 1) & (state.departures - state.run >= CONFIRMATIONS)
    change = tried.any() & (state.rows >= state.trial_end)
    on_trial = state._replace(
        trial_fence=jnp.where(tried, fence, 0),
        trial_squares=state.squares,
        trial_departures=state.departures,
        trial_end=state.rows + TRIAL,
    )

    retracted = (state.departures == 1) & departs & (RETRACTION**2 * new < state.squares)
    departures = jnp.where(retracted, 1, state.departures + departs)
    squares = jnp.where(retracted, 0, state.squares) + jnp.where(absurd, fence, new)
    state = _where(change, on_trial, state)._replace(
        squares=jnp.where(confirmed, departures * new * (2 / FENCE) ** 2, squares),
        departures=departures,
        run=jnp.where(confirmed, 0, run),
        blamed=jnp.where(rare, 1, state.blamed),
        complete=state.complete + 1,
    )
    aside = (absurd & ~confirmed).any()
    return state, Rulings._make((aside, ~aside, glitch, change, retracted))


@jax.jit
def screen(
    states: Array, turns: Turns, rows: Array, queries: Array, known: Array
) -> tuple[Array, Screened]:
    """``Engine.screen`` on padded arrays. Incomplete rows are passed over."""

    def learn(row: Array, both: tuple[ScreenState, Screened]) -> tuple[ScreenState, Screened]:
        state, found = both
        judged = _judge(state, squared_departures(rows[row], state.usual))
        passed = state, jax.tree.map(jnp.zeros_like, judged[1])
        state, ruling = _where(jnp.isnan(rows[row]).any(), passed, judged)
        near = jnp.abs(rows[row, -1] - state.usual[-1]) <= _reach(state)[-1]
        ruling = ruling._replace(believed=ruling.believed | near)
        rulings = jax.tree.map(lambda whole, one: whole.at[row].set(one), found.rulings, ruling)
        return state._replace(rows=state.rows + 1), found._replace(rulings=rulings)

    # Large values are normal in skewed data, and a linear model should extrapolate to them. So a
    # feature is pulled in to its fence only if it lies far beyond, or its slope is little known.
    def pull_in(q: Array, both: tuple[ScreenState, Screened]) -> tuple[ScreenState, Screened]:
        state, (rulings, believable, clipped) = both
        usual, reach = state.usual[:-1], _reach(state)[:-1]
        limit = jnp.where(state.departures[:-1] >= SEASONED, FAR_FENCE / FENCE, 1) * reach
        far = jnp.abs(queries[q] - usual) > limit
        features = jnp.where(far, usual + jnp.copysign(reach, queries[q] - usual), queries[q])
        return state, Screened(
            rulings, believable.at[q].set(features), clipped.at[q].set(far.any())
        )

    def unpack(cells: Array) -> ScreenState:
        return ScreenState._make(split(cells, ScreenState.shapes(rows.shape[1])))

    none = jnp.zeros(len(rows), bool)
    rulings = Rulings._make((none, none, none.astype(int), none, jnp.zeros(rows.shape, bool)))
    found = Screened._make((rulings, queries, jnp.zeros(len(queries), bool)))
    return replay(learn, pull_in, unpack, states, found, turns, known)
