"""An engine whose fits are split over devices."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import jax

from jwerm.backends.native import Native
from jwerm.backends.sharding.devices import Devices
from jwerm.backends.sharding.exchange import Message
from jwerm.backends.sharding.lockstep import abreast
from jwerm.backends.sharding.parts import Task, split
from jwerm.backends.xla import Xla
from jwerm.common.arrays import Integers, Reals
from jwerm.numerics.problems import Block, ConvexBatch, LinearBatch, LongRun, Predictions


@dataclass(frozen=True)
class Sharded:
    """All else, such as the fences and the mixer, each process does whole on its CPU."""

    alone: Native | Xla
    devices: Devices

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
        return getattr(self.alone, name)

    def sweep(
        self,
        batch: LinearBatch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        def run(engine: Native | Xla, task: Task) -> tuple[Reals, Predictions]:
            (settings, profiles), long_run, state, block = task
            own = batch._replace(settings=settings)
            return engine.sweep(own, state, block, long_run, profiles, keep)

        return self._spread(run, Task((batch.settings, profiles), long_run, state, block))

    def minimise(
        self,
        batch: ConvexBatch,
        state: Reals,
        block: Block,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        def run(engine: Native | Xla, task: Task) -> tuple[Reals, Predictions]:
            settings, (oldest, long_run), state, block = task
            own = batch._replace(settings=settings, oldest=oldest)
            return engine.minimise(own, state, block, long_run, keep)

        # These cost in proportion to their memory, so each device is dealt long and short ones.
        return self._spread(run, Task(batch.settings, (batch.oldest, long_run), state, block), True)

    def _spread(
        self,
        run: Callable[[Native | Xla, Task], tuple[Reals, Predictions]],
        task: Task,
        dealt: bool = False,
    ) -> tuple[Reals, Predictions]:
        if len(self.devices) == 1:
            return run(replace(self.alone, device=self.devices.local[0]), task)
        parts = split(task, len(self.devices), dealt)

        def one(places: Integers, device: jax.Device) -> Message:
            return parts.cut(places, *run(replace(self.alone, device=device), parts.part(places)))

        step = task.state.shape, task.block.rows.shape, task.block.queries.shape
        found = self.devices.share(step, parts.runs, lambda own: abreast(self.devices, one, own))
        return parts.joined(list(found))
