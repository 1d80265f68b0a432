"""One stream of a generator that draws several, and the random numbers that are its own."""

from typing import Any, Self

import numpy as np

from jwerm.common import checks
from jwerm.common.arrays import Integers, Reals
from jwerm.common.resources import require_room


class Stream(tuple[Reals, Reals]):
    """The pair ``(X, y)``, which also knows how it was made.

    Attributes:
        X: (n, d).
        y: (n,).
        truth: (n,), the target without its noise.
        concept: (n,), an id that means the same in every stream, or None if nothing changes.
        time: (n,) of ``datetime64``, or None if the rows have no dates.
    """

    truth: Reals
    concept: Integers | None
    time: np.ndarray | None

    def __new__(
        cls,
        X: Reals,
        y: Reals,
        truth: Reals,
        concept: Integers | None = None,
        time: np.ndarray | None = None,
    ) -> Self:
        stream = super().__new__(cls, (X, y))
        stream.truth, stream.concept, stream.time = truth, concept, time
        return stream

    @property
    def X(self) -> Reals:
        return self[0]

    @property
    def y(self) -> Reals:
        return self[1]

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (*self, self.truth, self.concept, self.time)

    def __repr__(self) -> str:
        return "Stream(rows={:,}, features={})".format(*self.X.shape)


def generators(seed: Any, stream: int, parts: int) -> list[np.random.Generator]:
    """One for each part of a stream, so that a change to one part leaves the others alone."""
    seed = checks.integer("seed", seed, 0, 2**53)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,))).spawn(parts)


def require_streams(streams: int, rows: int, columns: int, remedy: str) -> None:
    """Refuse streams of so many numbers a row if they cannot be held, with room to draw one."""
    overhead = 2000  # The bytes of a stream's objects, which matter when streams are short.
    require_room(
        (8 * rows * columns + overhead) * streams + 8 * rows * 16,
        f"{streams:,} streams of {rows:,} rows",
        remedy,
    )
