"""What every engine can do. Both lay their states out alike, so either can go on from the other."""

from collections.abc import Collection
from typing import Protocol

from jwerm.common.arrays import Flags, Reals
from jwerm.common.buffers import power_of_two
from jwerm.losses import Loss
from jwerm.numerics.problems import Block, ConvexBatch, LinearBatch, LongRun, Predictions, Rounds

CELLS_IN_CACHE = 1 << 20


class Engine(Protocol):
    """Pure functions on NumPy arrays. Each takes a state and returns the next one first."""

    @property
    def name(self) -> str:
        """``"native"`` or ``"xla"``."""

    @property
    def detail(self) -> str:
        """The instruction set or the device."""

    @property
    def cells_in_block(self) -> int:
        """About how many numbers the rows and the outputs of one call should come to."""

    @property
    def overlaps(self) -> bool:
        """Whether another thread may call it, to work on one block ahead."""

    def sweep(
        self,
        batch: LinearBatch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        """Answer the block's queries; the new state (series, schemes, cells) holds all its rows."""

    def minimise(
        self,
        batch: ConvexBatch,
        state: Reals,
        block: Block,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        """Answer each query from a fit to the rows that it knows. The state is `Solution`s."""

    def long_run(self, state: Reals, block: Block) -> tuple[Reals, Reals, Reals]:
        """At each query, the known rows' centred products over their count, and their mean weight.

        The state is their moments, then that count.
        """

    def fence(self, forecasts: Reals) -> Reals:
        """Clip each column of (experts, rows) to its own Tukey fences."""

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        """Fill in ``issued``: what each mixer says, the outer one last.

        Last come the experts' shares in each marked row. They mean nothing unless it was forecast.
        """


def capacity(count: int) -> int:
    """The length to which the native engine pads so many rows."""
    # The extra rows leave room for a short delay, and keep the schemes' outputs from all falling
    # into one set of the cache. Above some size, finer steps save more copying than compiling.
    size = power_of_two(max(count - 39, 32))
    if size > 1 << 14:
        size = -(-(count - 39) // (size // 16)) * (size // 16)
    return size + 40
