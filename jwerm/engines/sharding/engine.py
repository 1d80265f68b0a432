"""An engine whose fits are split over devices."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax

from jwerm.arrays import Integers, Reals
from jwerm.engines.interface import Answers, Batch, Block, ConvexBatch, Engine, LongRun
from jwerm.engines.sharding.abreast import abreast
from jwerm.engines.sharding.devices import Devices
from jwerm.engines.sharding.parts import Task, split


@dataclass(frozen=True)
class Sharded:
    """All else, such as the fences and the mixer, each process does whole on its first device."""

    alone: Engine
    devices: Devices
    cells_in_block: int

    @property
    def name(self) -> str:
        return self.alone.name

    @property
    def detail(self) -> str:
        count, processes = len(self.devices), len(self.devices.counts)
        joint = f" in {processes} processes" * self.devices.is_joint
        return self.alone.detail + f", {count} devices{joint}" * (count > 1)

    @property
    def overlaps(self) -> bool:
        """Processes must exchange their results in one order, so from one thread."""
        return len(self.devices.counts) == 1 and self.alone.overlaps

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.alone, name)

        def on_first(*args: Any, **kwargs: Any) -> Any:
            with jax.default_device(self.devices.local[0]):
                return found(*args, **kwargs)

        return on_first

    def sweep(
        self,
        batch: Batch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Answers]:
        def run(task: Task) -> tuple[Reals, Answers]:
            (settings, profiles), long_run, state, block = task
            own = batch._replace(settings=settings)
            return self.alone.sweep(own, state, block, long_run, profiles, keep)

        return self._spread(run, Task((batch.settings, profiles), long_run, state, block))

    def minimise(
        self,
        batch: ConvexBatch,
        state: Reals,
        block: Block,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Answers]:
        def run(task: Task) -> tuple[Reals, Answers]:
            settings, (oldest, long_run), state, block = task
            own = batch._replace(settings=settings, oldest=oldest)
            return self.alone.minimise(own, state, block, long_run, keep)

        # These cost in proportion to their memory, so each device is dealt long and short ones.
        return self._spread(run, Task(batch.settings, (batch.oldest, long_run), state, block), True)

    def _spread(
        self, run: Callable[[Task], tuple[Reals, Answers]], task: Task, dealt: bool = False
    ) -> tuple[Reals, Answers]:
        parts = split(task, len(self.devices), dealt)

        def one(places: Integers) -> Any:
            return parts.cut(places, *run(parts.part(places)))

        step = task.state.shape, task.block.rows.shape, task.block.queries.shape
        found = self.devices.share(step, parts.runs, lambda own: abreast(self.devices, one, own))
        return parts.joined(list(found))
