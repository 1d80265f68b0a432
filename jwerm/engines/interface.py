"""What an engine is given and what it returns.

A sweep takes two sequences: rows to learn from, and queries to answer. ``known[q]`` says how many
rows the answer to query ``q`` may use, and never decreases. Delays and refit cadences are nothing
more than choices of ``known``, so no engine has to know about either.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from jwerm.arrays import Array, Flags, Integers, Reals


class Memory(IntEnum):
    """How rows are weighted by age. Only ``DECAY`` carries a state; the others reread rows."""

    DECAY = 0
    WINDOW = 1
    PROFILE = 2


class Solver(IntEnum):
    """How rows are summarised: as a Givens factor, as moments, or as two sets of moments."""

    LEAST_SQUARES = 0
    PENALISED = 1
    SIGNED = 2


class Settings(NamedTuple):
    """One value a scheme in each field."""

    memory: Array  # Decay a row, or window size (ascending).
    tilt: Array  # Signed weights are the first moments minus `tilt` times the second.
    ridge: Array
    anchor: Array
    radius: Array


class Batch(NamedTuple):
    """Linear fits that one kernel can run together."""

    memory: Memory
    solver: Solver
    intercept: bool
    settings: Settings


class Block(NamedTuple):
    """A stretch of the sweep."""

    rows: Reals  # (rows, features + 1), target last, all finite.
    weights: Reals  # (rows,), zero for a missing row.
    queries: Reals  # (queries, features); NaN gives NaN.
    known: Integers  # (queries,), counted from rows[0].
    first_row: int = 0  # Where rows[0] stands in the whole history.
    query_is_next_row: bool = False  # Query q has the features of rows[known[q]].


class Answers(NamedTuple):
    """Outputs with the schemes first. NaN means no fit; what was not asked for is None."""

    predictions: Reals  # (schemes, queries)
    shrunk: Flags  # (schemes, queries): the query lay outside the span of the rows.
    leverage: Reals | None  # (schemes, queries)
    coefficients: Reals | None  # (schemes, queries, 1 + features)

    @staticmethod
    def room(name: str, schemes: int, queries: int, features: int) -> np.ndarray:
        """One output, not yet filled."""
        shape = (schemes, queries, 1 + features) if name == "coefficients" else (schemes, queries)
        return np.empty(shape, dtype=bool if name == "shrunk" else float)

    @classmethod
    def blank(cls, schemes: int, queries: int, features: int, keep: Collection[str]) -> "Answers":
        """Room for the predictions, their flags and whatever else is to be kept."""
        wanted = {"predictions", "shrunk", *keep}
        return cls._make(
            cls.room(name, schemes, queries, features) if name in wanted else None
            for name in cls._fields
        )

    def at(self, queries: slice) -> "Answers":
        """A view of some of the queries."""
        return self._make(None if values is None else values[:, queries] for values in self)

    def rows_first(self) -> "Answers":
        """A view with the axes in the order that users see: queries, then schemes."""
        return self._make(None if values is None else values.swapaxes(0, 1) for values in self)


INNER_MIXERS = 4


class MixerState(NamedTuple):
    """What the mixers have learnt. The last four columns stand for the inner mixers as experts of
    the outer one, whose regrets are in row 0."""

    regret: Array  # (4, experts + 4)
    squares: Array  # (4, experts + 4): sums of squared regrets.
    recent: Array  # (experts + 4,): recent squared errors.
    largest: Array  # (5,): each mixer's largest squared regret.
    scale: Array  # (2,): the sum of the mix's squared errors, surprises clipped, and their count.
    shares: Array  # (experts,): each expert's part in the latest forecast.

    @classmethod
    def fresh(cls, experts: int) -> "MixerState":
        table = INNER_MIXERS, experts + INNER_MIXERS
        return cls._make(map(np.zeros, (table, table, table[1], INNER_MIXERS + 1, 2, experts)))


class Engine(Protocol):
    """Pure functions on NumPy arrays. A state of None stands for no rows."""

    @property
    def name(self) -> str:
        """``"native"`` or ``"xla"``."""

    @property
    def detail(self) -> str:
        """The instruction set or the device."""

    def sweep(
        self,
        batch: Batch,
        state: Reals | None,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals | None, Answers]:
        """Answer the block's queries; the new state (schemes, cells) holds all its rows."""

    def long_run(self, state: Reals | None, block: Block) -> tuple[Reals, Reals]:
        """The upper triangle of the covariance of all known rows, at each query."""

    def fence(self, forecasts: Reals) -> Reals:
        """Clip each column of (experts, rows) to its own Tukey fences."""

    def mix(
        self, state: MixerState, forecasts: Reals, issued: Reals, targets: Reals, known: Integers
    ) -> tuple[MixerState, Reals]:
        """Mix new rows' forecasts, learning from each earlier row once it is known.

        Args:
            state: What the rows before these have taught.
            forecasts: (experts, rows): the rows still waiting for a target, then the new ones. A
                row has a forecast if its last expert has, and the mix starts from that one.
            issued: (waiting rows, 5): what each mixer said then, the outer one last.
            targets: For as many rows as become known; NaN teaches nothing.
            known: For each new row.

        Returns:
            The state, and ``issued`` for all the rows.
        """


def moments_size(columns: int) -> int:
    """Moments are stored as total weight, means, then the upper triangle of centred products."""
    return 1 + columns + columns * (columns + 1) // 2


def with_constant_column(moments: Reals, columns: int, column: int, value: float) -> Reals:
    """The moments (..., cells) that the same rows would have if one column had never varied."""
    first, second = np.triu_indices(columns)
    moments = moments.copy()
    moments[..., 1 + column] = value
    moments[..., 1 + columns + np.flatnonzero((first == column) | (second == column))] = 0
    return moments


def padded(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Extend an axis with zeros, so that few different shapes are ever compiled."""
    shape = list(array.shape)
    shape[axis] = length
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
