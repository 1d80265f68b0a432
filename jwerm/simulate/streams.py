"""One stream of a generator that draws several, and the random numbers that are its own."""

from typing import Self

import numpy as np
from jaxtyping import Float, Int, Shaped

from jwerm.common import checks
from jwerm.common.arrays import Reals
from jwerm.common.resources import require_room


class Stream(tuple[Reals, Reals]):
    """The pair ``(X, y)``, which also knows how it was made.

    Args:
        X: The features.
        y: The targets.
        truth: The targets without their noise.
        concept: Each row's concept, as an id that means the same in every stream. It is None if
            nothing changes.
        time: Each row's ``datetime64``, or None if the rows have no dates.
    """

    truth: Float[np.ndarray, " rows"]
    concept: Int[np.ndarray, " rows"] | None
    time: Shaped[np.ndarray, " rows"] | None

    def __new__(
        cls,
        X: Float[np.ndarray, "rows features"],
        y: Float[np.ndarray, " rows"],
        truth: Float[np.ndarray, " rows"],
        concept: Int[np.ndarray, " rows"] | None = None,
        time: Shaped[np.ndarray, " rows"] | None = None,
    ) -> Self:
        stream = super().__new__(cls, (X, y))
        stream.truth = truth
        stream.concept = concept
        stream.time = time
        return stream

    @property
    def X(self) -> Float[np.ndarray, "rows features"]:
        """The features."""
        return self[0]

    @property
    def y(self) -> Float[np.ndarray, " rows"]:
        """The targets."""
        return self[1]

    def __getnewargs__(self) -> tuple[np.ndarray | None, ...]:
        return self.X, self.y, self.truth, self.concept, self.time

    def __repr__(self) -> str:
        rows, features = self.X.shape
        return f"Stream(rows={rows:,}, features={features})"


def generators(seed: int, stream: int, parts: int) -> list[np.random.Generator]:
    """Make a generator for each part of a stream, so that a change to one leaves the rest alone."""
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
