"""Each scheme's summary at a run of origins. An origin is the number of rows known.

The origins may belong to several series, one after another.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jwerm.engines.xla.learners import Learner, Summary
from jwerm.engines.xla.programs import Axes, program


@program([Axes(0)] * 2 + [Axes()] * 5, [Axes(0)] * 2)
def decayed(
    learner: Learner,
    states: Summary,
    rates: Array,
    rows: Array,
    weights: Array,
    gaps: Array,
    begins: Array,
    ends: Array,
) -> tuple[Summary, Summary]:
    """The summaries before the rows ``ends``, and before every row, with the schemes first.

    Where ``begins`` is not negative, it names the series of ``states`` that starts at that row.
    """

    def one(states: Summary, rate: Array) -> Summary:
        def step(summary: Summary, move: tuple[Array, ...]) -> tuple[Summary, Summary]:
            row, weight, gap, series = move
            summary = jax.tree.map(
                lambda s, leaf: jnp.where(series < 0, leaf, s[series]), states, summary
            )
            return learner.add(summary, row, weight, jnp.exp(-rate * gap), gap), summary

        return lax.scan(step, learner.empty(), (rows, weights, gaps, begins))[1]

    summaries = jax.vmap(one)(states, rates)
    return jax.tree.map(lambda leaf: leaf[:, ends], summaries), summaries


@program([Axes(), Axes(), Axes(0, 1), Axes(0, 1), Axes(None, 0)], [Axes(0, 1)])
def windowed(
    learner: Learner, rows: Array, weights: Array, lows: Array, cuts: Array, highs: Array
) -> tuple[Summary]:
    """Summaries of rows [low, high), where ``lows`` and ``cuts`` have the schemes first.

    Cut the clock into periods as long as the window. Every window is then a tail of one period and
    a head of the next. Both grow away from the cut, so no row is ever removed.
    """

    def grown(cuts: Array, stops: Array, way: Array) -> Summary:
        def step(carry: tuple, move: tuple[Array, Array]) -> tuple[tuple, Summary]:
            (summary, last_cut, at), (cut, stop) = carry, move
            summary = jax.tree.map(lambda leaf: jnp.where(cut == last_cut, leaf, 0), summary)
            at = jnp.where(cut == last_cut, at, cut)

            def add(i: Array, summary: Summary) -> Summary:
                row = at + way * i - (way < 0)
                return learner.add(summary, rows[row], weights[row])

            summary = lax.fori_loop(0, way * (stop - at), add, summary)
            return (summary, cut, stop), summary

        return lax.scan(step, (learner.empty(), cuts[0], cuts[0]), (cuts, stops))[1]

    def one(lows: Array, cuts: Array) -> Summary:
        both = jax.vmap(grown)(
            jnp.stack([cuts, cuts[::-1]]), jnp.stack([highs, lows[::-1]]), jnp.array([1, -1])
        )
        tails = jax.tree.map(lambda leaf: leaf[1, ::-1], both)
        return jax.vmap(learner.merge)(tails, jax.tree.map(lambda leaf: leaf[0], both))

    return (jax.vmap(one)(lows, cuts),)


@program([Axes(0)] + [Axes()] * 3 + [Axes(None, 0)] * 2, [Axes(0, 1)])
def profiled(
    learner: Learner,
    profiles: Array,
    rows: Array,
    weights: Array,
    clock: Array,
    lows: Array,
    highs: Array,
) -> tuple[Summary]:
    """Summaries of rows [low, high), each refitted from the newest row back."""

    def one(profile: Array, low: Array, high: Array) -> Summary:
        def add(back: Array, summary: Summary) -> Summary:
            at = high - 1 - back
            weight = profile[clock[high - 1] - clock[at]] * weights[at]
            return learner.add(summary, rows[at], jnp.where(at >= low, weight, 0))

        return lax.fori_loop(0, (highs - lows).max(), add, learner.empty())

    return (jax.vmap(jax.vmap(one, (None, 0, 0)), (0, None, None))(profiles, lows, highs),)
