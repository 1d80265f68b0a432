"""Streams whose target is the mean of three features, and changes which three."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from jwerm.common import checks
from jwerm.common.arrays import Reals
from jwerm.errors import InputError
from jwerm.simulate.streams import Stream, generators, require_streams

_TRANSITIONS = {"sudden": 0, "gradual": 100}
_Corruption = Callable[[np.random.Generator, Reals], Reals]

_NOISES: dict[str, _Corruption] = {
    "paper": lambda rng, y: y + rng.choice([0, -0.1, 0.1], len(y), p=[0.9, 0.05, 0.05]),
    "code": lambda rng, y: np.minimum(y + 0.05 * (rng.random(len(y)) < 0.2), 1),
}
_FAULTS: dict[str, _Corruption] = {
    "failure": lambda rng, x: np.zeros_like(x),
    "intermittent": lambda rng, x: x * (rng.random(len(x)) >= 0.3),
    "deterioration": lambda rng, x: x + np.linspace(0, 0.2, len(x)) * rng.uniform(-1, 1, len(x)),
}


def hyperplanes(
    streams: int = 5,
    rows: int = 10_000,
    *,
    drift: str = "sudden",
    recurring: bool = True,
    segment: int = 500,
    concepts: int = 5,
    shared: int = 3,
    features: int = 10,
    noise: str | float | None = "paper",
    fault: str | None = None,
    seed: int = 0,
) -> list[Stream]:
    """Draw features uniform on the unit cube, and a target that is the mean of three of them.

    The three, which may repeat, are the concept. Its id has their numbers in rising order as its
    digits, in base ``features``. A stream does not depend on how many come after it.

    Args:
        streams: The number of streams.
        rows: The length of each stream.
        drift: ``"gradual"`` puts 100 rows between segments, in which the chance of the new concept
            rises evenly from 0.
        recurring: Whether a stream cycles through its concepts, or has a fresh one each segment.
        segment: How many rows a concept lasts.
        concepts: How many concepts a stream cycles through.
        shared: How many of its ``concepts`` a stream takes from the one before. Without
            recurrence that holds for each run of ``concepts`` segments.
        features: The number of features.
        noise: ``"paper"`` adds 0.1 or -0.1 to a tenth of the targets. ``"code"`` adds 0.05 to a
            fifth, up to 1. A number ``a`` adds uniform noise from ``-a`` to ``a``, and None none.
        fault: What befalls one relevant feature of each stream once the target is known.
            ``"failure"`` zeroes it from a random row on, ``"intermittent"`` zeroes it in 30% of
            rows, and ``"deterioration"`` adds uniform noise whose bound rises from 0 to 0.2.
        seed: The seed of the random numbers.

    Example:
        >>> (X, y), other = hyperplanes(2, rows=2500)
        >>> X.shape, len(set(other.concept))
        ((2500, 10), 5)
    """
    streams = checks.count("streams", streams, "1 or more")
    rows = checks.count("rows", rows)
    segment = checks.count("segment", segment)
    features = checks.integer("features", features, 1, 10**6)
    concepts = checks.integer("concepts", concepts, 1, 10**6)
    remedy = f"a whole number from 0 to concepts, which is {concepts:,}"
    shared = int(checks.number("shared", shared, checks.whole(0, concepts), remedy))
    recurring = checks.flag("recurring", recurring)
    transition = _TRANSITIONS[checks.choice("drift", drift, _TRANSITIONS)]
    add_fault = None if fault is None else _FAULTS[checks.choice("fault", fault, _FAULTS, "None")]
    add_noise = _noise(noise)
    require_streams(streams, rows, features + 3, "ask for fewer streams, rows or features")

    turn, within = np.divmod(np.arange(rows), segment + transition)
    chance_of_next = (within - segment) / max(transition, 1)
    last_turn = int(turn[-1]) + 1 if chance_of_next[-1] > 0 else int(turn[-1])
    cycles = 1 if recurring else last_turn // concepts + 1
    new_to_neighbour = concepts - shared if streams > 1 else 0
    _require_concepts(cycles * (concepts + new_to_neighbour), features, cycles)

    drawn = []
    ids = np.empty((cycles, 0), np.int64)
    for number in range(streams):
        for_ids, for_X, for_turns, for_noise, for_fault = generators(seed, number, 5)
        ids = _next_concepts(for_ids, ids, concepts, shared, features)
        turns = (turn + (for_turns.random(rows) < chance_of_next)) % ids.size
        used = np.stack(np.unravel_index(ids.ravel(), (features,) * 3)).take(turns, axis=1)
        X = for_X.random((rows, features))
        truth = X.take(used + features * np.arange(rows)).mean(axis=0)
        if add_fault:
            onset = for_fault.integers(rows) if fault == "failure" else 0
            sensor = used[for_fault.integers(3), for_fault.integers(onset, rows)]
            X[onset:, sensor] = add_fault(for_fault, X[onset:, sensor])
        drawn.append(Stream(X, add_noise(for_noise, truth), truth, ids.take(turns)))
    return drawn


def _next_concepts(
    rng: np.random.Generator,
    before: Int[np.ndarray, "cycles earlier"],
    concepts: int,
    shared: int,
    features: int,
) -> Int[np.ndarray, "cycles concepts"]:
    """Draw a stream's concepts: some that the stream before had, and others that it had not."""
    kept = rng.permuted(before, axis=1)[:, :shared]
    wanted = len(before) * concepts - kept.size
    fresh = np.empty(0, np.int64)
    while len(fresh) < wanted:
        triples = np.sort(rng.integers(features, size=(3, 2 * len(before) * concepts)), axis=0)
        fresh = np.r_[fresh, np.ravel_multi_index(tuple(triples), (features,) * 3)]
        _, first_seen = np.unique(fresh, return_index=True)
        fresh = fresh[np.sort(first_seen)]
        fresh = fresh[~np.isin(fresh, before)]
    return rng.permuted(np.hstack([kept, fresh[:wanted].reshape(len(before), -1)]), axis=1)


def _require_concepts(needed: int, features: int, cycles: int) -> None:
    if needed > (possible := math.comb(features + 2, 3)):
        fewer = "a longer segment, or fewer rows" if cycles > 1 else "or fewer concepts"
        raise InputError(
            f"features is {features:,}, which allows {possible:,} concepts, but a stream and its "
            f"neighbour need {needed:,}; give more features, {fewer}."
        )


def _noise(noise: object) -> _Corruption:
    if isinstance(noise, str):
        return _NOISES[checks.choice("noise", noise, _NOISES, "the size of uniform noise", "None")]
    size = 0 if noise is None else checks.not_negative("noise", noise)
    return lambda rng, y: y + size * rng.uniform(-1, 1, len(y))
