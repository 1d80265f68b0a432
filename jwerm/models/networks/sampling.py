"""Rows drawn in proportion to the size of their weights.

Each scheme gets a deck, in which a row has cards in proportion to its weight. Rows are counted from
the newest, so old rows without weight change no card. A minibatch takes one card from each of so
many equal piles. From step to step it moves through a pile by the golden ratio, which visits the
rows about as evenly as epochs do.
"""

from functools import cache

import jax
import numpy as np

from jwerm.common.arrays import Array, Integers, Reals, namespace

GOLDEN = (5**0.5 - 1) / 2
SURVEY = 4096


def deck_size(draws: int) -> int:
    return 1 << min(max((2 * draws - 1).bit_length(), 17), 22)


def deck(weights: Reals, cards: int) -> Integers:
    """Each card is a row's number, or its complement ``~row`` if the weight is negative."""
    rows = np.arange(len(weights), dtype=np.int32)
    return np.where(weights < 0, ~rows, rows).repeat(_dealt(weights, cards)[0])


def draw(decks: Array, scheme: Array, offsets: Array, step: Array) -> tuple[Array, Array]:
    """The rows of a minibatch and their signs. ``offsets`` are uniform on [0, 1), one a row."""
    xp, piles, cards = namespace(decks, offsets, step), len(offsets), decks.shape[1]
    moved = offsets + GOLDEN * step
    places = (xp.arange(piles) + moved - xp.floor(moved)) * (cards / piles)
    drawn = decks[scheme, xp.minimum(places.astype(np.int32), cards - 1)]
    return xp.maximum(drawn, ~drawn), xp.where(drawn < 0, -1, 1)


def survey(weights: Reals) -> tuple[Integers, Reals]:
    """A bounded number of rows that stand for all, and their signed shares of the weight."""
    counts, exact = _dealt(weights, SURVEY)
    rows = np.flatnonzero(counts)
    return rows, np.sign(weights[rows]) * np.maximum(exact[rows], 1) / SURVEY


def key_of(seed: Array) -> Array:
    """A key that does not depend on the user's choice of generator."""
    return jax.random.key(seed, impl="threefry2x32")


def _dealt(weights: Reals, cards: int) -> tuple[Integers, Reals]:
    """How many cards each row gets, and how many it is due."""
    totals = np.cumsum(np.abs(weights) / np.abs(weights).max())
    due = totals / totals[-1] * cards
    whole = due.astype(np.int64)
    dealt = whole + (_jitter(cards)[whole] < due - whole)
    return np.diff(dealt, prepend=0), np.diff(due, prepend=0)


@cache
def _jitter(cards: int) -> Reals:
    """Cards at even gaps could fall in step with a season."""
    return np.random.default_rng(0).random(cards + 1)
