"""Keeps absurd cells out of the default fits, and lets real changes in.

The long-run covariance never fades, so one bad cell would spoil every scheme for good. Clipping it
is not enough: 20 deviations of a target can be thousands of deviations of its noise. A row with
such a cell is therefore set aside, like a missing one.

A column's scale is the root mean square of its *departures* from its usual value, so a rare 0/1
flag has scale 1 however rare it is. Nothing here depends on a column's units or origin.

The rows of one time are judged together, by the earlier times. A column is absurd at that time if
most of its departures are.

kernels/screen.cc has the same constants.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jwerm.arrays import Array as AnyArray
from jwerm.arrays import namespace
from jwerm.engines.interface import Rulings, Screened, Turns
from jwerm.engines.states import Columns, ScreenState, split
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
"""So many absurd times in succession are a change, and the fence moves out to hold them."""
LINGERING = 10
"""So are this many in a few of the rows, as when one series is large, unless a code repeats."""
TRIAL = 250
"""A change that goes back within this many times was a glitch after all."""
RETRACTION = 100
"""A column's first departure cannot be judged. It is taken back if so many times the second."""

T = TypeVar("T")


def squared_departures(rows: AnyArray, usual: AnyArray) -> AnyArray:
    squares = (rows - usual) ** 2
    return namespace(rows).where(squares > (1e-15 * usual) ** 2, squares, 0)  # Not the last bit.


class _Sums(NamedTuple):
    """For each column, over the complete rows of one time."""

    rows: Array
    departures: Array
    absurd: Array
    clipped_squares: Array
    blamed: Array
    peak: Array  # The largest absurd square, not a sum.

    def joined(self, other: "_Sums") -> "_Sums":
        return jax.tree.map(jnp.add, self, other)._replace(peak=jnp.maximum(self.peak, other.peak))


def _fence(columns: Columns) -> Array:
    squared = divide(FENCE**2 * columns.squares, columns.departures)
    return jnp.where(columns.departures > 0, squared, jnp.inf)


def _reach(columns: Columns) -> Array:
    """How far from its usual value a cell may lie. A change is believed one time early."""
    believed = (columns.run >= CONFIRMATIONS - 1) | (columns.lingering >= LINGERING - 1)
    return jnp.where(believed, jnp.inf, jnp.sqrt(_fence(columns)))


def _where(condition: Array, a: T, b: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)


def _with(state: ScreenState, **changes: Array) -> ScreenState:
    return state._replace(table=jnp.column_stack(state.columns._replace(**changes)))


def _end_trial_if_back(state: ScreenState, lead: Array) -> tuple[ScreenState, Array]:
    """``lead`` is by how many rows those within the old fence outnumber the others."""
    c = state.columns
    back = (state.times < state.trial_end) & ((c.trial_fence == 0) | (lead > 0)).all()
    # Each value of the glitch counts as one on the fence, so that what keeps recurring gets in.
    clipped = c.trial_fence * (c.departures - c.trial_departures)
    ended = _with(state, squares=jnp.where(clipped > 0, c.trial_squares + clipped, c.squares))
    length = (back * (state.rows - state.trial_row)).astype(int)
    return _where(back, ended._replace(trial_end=0.0), state), length


def _one_row(state: ScreenState, new: Array) -> _Sums:
    c, fence = state.columns, _fence(state.columns)
    absurd = new > fence
    # A holiday may explain a large target, and any target at all the second time.
    rare = (absurd[-1] & (new > 0) & (c.departures <= RARE * state.complete)).at[-1].set(False)
    near = new[-1] <= (FAR_FENCE / FENCE) ** 2 * fence[-1]
    absurd = absurd.at[-1].set(absurd[-1] & ~(rare & (near | (c.blamed > 0))).any())
    parts = jnp.ones(()), new > 0, absurd, jnp.where(absurd, fence, new), rare, absurd * new
    return _Sums._make(part.astype(new.dtype) for part in parts)


def _learn(state: ScreenState, sums: _Sums) -> tuple[ScreenState, Array, Array, Array]:
    """Also which columns' change is confirmed, whether a trial begins, and which are retracted."""
    c, departs, absurd = state.columns, sums.departures > 0, 2 * sums.absurd > sums.departures
    run = jnp.where(absurd, c.run + 1, jnp.where(departs, 0, c.run))
    lingers = (sums.absurd > 0) & (sums.peak != c.peak)
    lingering = jnp.where(lingers, c.lingering + 1, jnp.where(departs, 0, c.lingering))
    confirmed = (run >= CONFIRMATIONS) | (lingering >= LINGERING)

    # A trial begins when forecasts start to believe the change. A scale that rests on one or two
    # moves is no ground for calling anything a glitch.
    tried = absurd & (run >= CONFIRMATIONS - 1) & (c.moves - c.run >= CONFIRMATIONS)
    change = tried.any() & (state.times >= state.trial_end)
    on_trial = _with(
        state._replace(trial_row=state.rows, trial_end=state.times + TRIAL),
        trial_fence=jnp.where(tried, _fence(c), 0),
        trial_squares=c.squares,
        trial_departures=c.departures,
    )

    dwarfed = RETRACTION**2 * sums.clipped_squares * c.departures < c.squares * sums.departures
    retracted = (c.moves == 1) & dwarfed
    departures = ~retracted * c.departures + sums.departures
    moved_out = departures * sums.peak * (2 / FENCE) ** 2
    state = _with(
        _where(change, on_trial, state),
        squares=jnp.where(confirmed, moved_out, ~retracted * c.squares + sums.clipped_squares),
        departures=departures,
        moves=~retracted * c.moves + departs,
        run=jnp.where(confirmed, 0, run),
        lingering=jnp.where(confirmed, 0, lingering),
        peak=jnp.where(departs, sums.peak, c.peak),
        blamed=jnp.where(sums.blamed > 0, 1, c.blamed),
    )
    state = state._replace(complete=state.complete + sums.rows, times=state.times + 1)
    return state, confirmed, change, retracted


@jax.jit
def screen(
    states: Array, turns: Turns, rows: Array, ends: Array, queries: Array, known: Array
) -> tuple[Array, Screened]:
    """``Engine.screen`` on padded arrays. ``ends`` is 0 but in the first row of a time."""

    def take(begin: Array, both: tuple[ScreenState, Screened]) -> tuple[ScreenState, Screened]:
        (state, found), end, usual = both, ends[begin], both[0].columns.usual

        def over_rows(of: Callable[[Array], T], join: Callable[[T, T], T]) -> T:
            def add(row: Array, total: T) -> T:
                more = join(total, of(squared_departures(rows[row], usual)))
                return _where(jnp.isnan(rows[row]).any(), total, more)

            return lax.fori_loop(begin, end, add, jax.tree.map(jnp.zeros_like, of(usual)))

        lead = over_rows(lambda new: jnp.where(new > state.columns.trial_fence, -1, 1), jnp.add)
        before, glitch = _end_trial_if_back(state, lead)
        after, confirmed, change, retracted = _learn(
            before, over_rows(partial(_one_row, before), _Sums.joined)
        )

        def rule(row: Array, rulings: Any) -> Rulings:
            absurd = _one_row(before, squared_departures(rows[row], usual)).absurd > 0
            complete, first = ~jnp.isnan(rows[row]).any(), row == begin
            aside = complete & (absurd & ~confirmed).any()
            near = jnp.abs(rows[row, -1] - usual[-1]) <= _reach(after.columns)[-1]
            own = (
                aside,
                (complete & ~aside) | near,
                first * glitch,
                first & change,
                first & retracted,
            )
            return Rulings._make(
                whole.at[row].set(v) for whole, v in zip(rulings, own, strict=True)
            )

        rulings = lax.fori_loop(begin, end, rule, found.rulings)
        return after._replace(rows=state.rows + end - begin), found._replace(rulings=rulings)

    def learn(row: Array, both: tuple[ScreenState, Screened]) -> tuple[ScreenState, Screened]:
        return lax.fori_loop(row, row + (ends[row] > 0), take, both)

    # Large values are normal in skewed data, and a linear model should extrapolate to them. So a
    # feature is pulled in to its fence only if it lies far beyond, or its slope is little known.
    def pull_in(q: Array, both: tuple[ScreenState, Screened]) -> tuple[ScreenState, Screened]:
        (state, found), c = both, both[0].columns
        usual, reach = c.usual[:-1], _reach(c)[:-1]
        limit = jnp.where(c.departures[:-1] >= SEASONED, FAR_FENCE / FENCE, 1) * reach
        far = jnp.abs(queries[q] - usual) > limit
        features = jnp.where(far, usual + jnp.copysign(reach, queries[q] - usual), queries[q])
        own = zip(found[1:], (features, far.any(), c.moves[-1] < 2), strict=True)
        return state, Screened._make((found.rulings, *(whole.at[q].set(v) for whole, v in own)))

    def unpack(cells: Array) -> ScreenState:
        return ScreenState._make(split(cells, ScreenState.shapes(rows.shape[1])))

    none, sure = jnp.zeros(len(rows), bool), jnp.zeros(len(queries), bool)
    rulings = Rulings._make((none, none, none.astype(int), none, jnp.zeros(rows.shape, bool)))
    return replay(
        learn, pull_in, unpack, states, Screened(rulings, queries, sure, sure), turns, known
    )
