"""The mix by least squares on the simplex: the shares that would have had the least squared error.

The mixer keeps the fading sums of products of the experts' errors. It needs none of its own past
forecasts, so a long delay cannot make it oscillate. It adds some imaginary rounds in which the
errors are uncorrelated and the prior's experts do well, so that the shares neither chase luck nor
cancel one large error with another. After each round, the shares move towards each expert in turn,
or away from it, as far as lowers the loss. That follows the minimum closely, for one round moves it
little.

One vast surprise would rule the sums for thousands of rounds. So the mixer starts afresh once the
first expert's recent squared errors are `OUTDATED` times its earlier mean, or their mean is as
many times smaller.

An expert with no forecast leaves its share to the others, in proportion to theirs. It is charged
the error of the prior's mix of them, so that it earns nothing in its absence. Rows that
share a time make one round. kernels/online/simplex.h has the same constants.
"""

from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jwerm.numerics.factor import divide
from jwerm.numerics.layouts import A, split
from jwerm.numerics.problems import Rounds
from jwerm.numerics.replay import replay

PRIOR_ROUNDS = 16
RECENT_FADING = 0.9
OUTDATED = 1e4
TIE_BREAK = 1e-3  # The prior's part in that proportion, for the others may all have no share.
FLATTEST = 1e-9  # Less curvature than this share of that expert's total is only rounding.


class SimplexState(NamedTuple, Generic[A]):
    products: Float[A, "experts experts"]
    weights: Float[A, " experts"]
    rounds: Float[A, ""]  # They fade as the products do.
    recent: Float[A, ""]  # The first expert's squared errors, which fade far faster.
    shares: Float[A, " experts"]  # Each expert's part in the latest forecast.

    @staticmethod
    def shapes(experts: int) -> list[tuple[int, ...]]:
        return [(experts, experts), (experts,), (), (), (experts,)]


class _Notes(NamedTuple):
    issued: Float[Array, "rows 1"]
    shares: Float[Array, "rows experts"]
    has_errors: Bool[Array, ""]  # In the present round.


_Loop = tuple[SimplexState[Array], _Notes]


def _improved(
    state: SimplexState[Array], fading: Array, prior: Array, first: Array
) -> SimplexState[Array]:
    rounds, least_error = fading * state.rounds + 1, state.products.diagonal().min()
    # On the simplex the loss is w'Mw, up to a constant.
    penalty = jnp.diag(state.products.diagonal()) - least_error * (prior[None] + prior[:, None])
    M = state.products + PRIOR_ROUNDS / rounds * penalty

    def move(k: Array, weights: Array) -> Array:
        pull, held = M @ weights, weights[k]
        descent = weights @ pull - pull[k]
        curvature = M[k, k] - weights @ pull + 2 * descent
        moves = curvature > FLATTEST * least_error
        step = jnp.minimum(divide(descent, curvature, moves), 1)
        empties = step * (1 - held) <= -held
        step = jnp.where(empties, divide(-held, 1 - held), step)
        return (weights * (1 - step)).at[k].set(jnp.where(empties, 0, held + step * (1 - held)))

    weights = lax.fori_loop(0, len(prior), move, state.weights / state.weights.sum())
    total, recent = state.products[0, 0], state.recent
    has_risen = (rounds > PRIOR_ROUNDS) & (recent * rounds > OUTDATED * (total - recent))
    is_outdated = has_risen | (total > OUTDATED * rounds * (1 - RECENT_FADING) * recent)
    afresh = state._replace(
        products=0 * state.products, weights=first, rounds=0 * rounds, recent=0 * recent
    )
    improved = state._replace(weights=weights, rounds=rounds)
    return jax.tree.map(partial(jnp.where, is_outdated), afresh, improved)


def mix(
    states: Float[Array, "series cells"],
    rounds: Rounds[Array],
    fading: Float[Array, " 1"],
    prior: Float[Array, " experts"],
    first: Float[Array, " experts"],
) -> tuple[Float[Array, "series cells"], Float[Array, "rows 1"], Float[Array, "rows experts"]]:
    """Do ``Engine.simplex`` on forecasts that have the rows first, and give every row's shares."""

    def read(row: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Give the forecasts, which are missing, and the shares of what stands in for those."""
        is_missing = jnp.isnan(rounds.forecasts[row])
        said, awake = (
            jnp.nan_to_num(rounds.forecasts[row]),
            jnp.where(is_missing, 0, weights),
        )
        awake = divide(awake, awake.sum())
        return jnp.where(is_missing, awake @ said, said), is_missing, awake

    def learn(row: Array, loop: _Loop) -> _Loop:
        (state, notes), (said, _, awake) = loop, read(row, prior)
        errors, weight = said - rounds.targets[row], rounds.weights[row]
        teaches = ~jnp.isnan(errors[0]) & (weight > 0) & awake.any()
        products = jnp.where(notes.has_errors, 1, fading) * state.products
        products += weight * jnp.outer(errors, errors)
        recent = (
            jnp.where(notes.has_errors, 1, RECENT_FADING) * state.recent + weight * errors[0] ** 2
        )
        taught = state._replace(products=products, recent=recent)
        state = jax.tree.map(partial(jnp.where, teaches), taught, state)
        has_errors = notes.has_errors | teaches
        done = has_errors & rounds.closes[row]
        state = lax.cond(done, _improved, lambda same, *_: same, state, fading[0], prior, first)
        return state, notes._replace(has_errors=has_errors & ~done)

    def forecast(row: Array, loop: _Loop) -> _Loop:
        (state, notes), (said, is_missing, awake) = (
            loop,
            read(row, loop[0].weights + TIE_BREAK * prior),
        )
        shares = jnp.where(is_missing, 0, state.weights) + awake * (state.weights @ is_missing)
        shares = jnp.where(awake.any(), shares, state.shares)
        issued = jnp.where(awake.any(), said[0] + state.weights @ (said - said[0]), jnp.nan)
        notes = notes._replace(
            issued=notes.issued.at[row].set(issued), shares=notes.shares.at[row].set(shares)
        )
        return state._replace(shares=shares), notes

    def unpack(cells: Array) -> SimplexState[Array]:
        state = SimplexState._make(split(cells, SimplexState.shapes(len(prior))))
        return state._replace(weights=jnp.where(state.rounds > 0, state.weights, first))

    notes = _Notes(rounds.issued, jnp.zeros_like(rounds.forecasts), jnp.zeros((), bool))
    states, notes = replay(learn, forecast, unpack, states, notes, rounds.turns, rounds.known)
    return states, notes.issued, notes.shares
