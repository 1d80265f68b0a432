"""An engine whose fits are split over devices."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import jax

from jwerm.backends.engine import Engine, Launcher
from jwerm.backends.forwarding import Forwarding
from jwerm.backends.native import Native
from jwerm.backends.sharding.devices import Devices
from jwerm.backends.sharding.exchange import Message
from jwerm.backends.sharding.lockstep import in_lockstep
from jwerm.backends.sharding.parts import Task, split
from jwerm.backends.xla import Xla
from jwerm.common.arrays import Integers, Reals
from jwerm.numerics.problems import (
    ConvexProblem,
    LinearProblem,
    LongRun,
    Predictions,
    SweepBlock,
)


@dataclass(frozen=True)
class Sharded(Forwarding):
    """Splits the fits over ``devices``. Each process does all other work whole, on its CPU."""

    local: Native | Xla
    devices: Devices

    @property
    def _inner(self) -> Engine:
        return self.local

    @property
    def name(self) -> str:
        return self.local.name

    @property
    def detail(self) -> str:
        detail = self.local.detail
        if len(self.devices) > 1:
            detail += f", {len(self.devices)} devices"
        if self.devices.is_joint:
            detail += f" in {len(self.devices.counts)} processes"
        return detail

    @property
    def cells_in_block(self) -> int:
        return self.local.cells_in_block

    @property
    def overlaps(self) -> bool:
        """Processes must exchange their results in one order, so from one thread."""
        return len(self.devices.counts) == 1 and self.local.overlaps

    def sweep(
        self,
        problem: LinearProblem,
        state: Reals,
        block: SweepBlock,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        def run(engine: Native | Xla, task: Task) -> tuple[Reals, Predictions]:
            settings, profiles = task.by_scheme
            part = problem._replace(settings=settings)
            return engine.sweep(part, task.state, task.block, task.by_query, profiles, keep)

        return self._distribute(run, Task((problem.settings, profiles), long_run, state, block))

    def minimise(
        self,
        problem: ConvexProblem,
        state: Reals,
        block: SweepBlock,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        def run(engine: Native | Xla, task: Task) -> tuple[Reals, Predictions]:
            oldest, long_run = task.by_query
            part = problem._replace(settings=task.by_scheme, oldest=oldest)
            return engine.minimise(part, task.state, task.block, long_run, keep)

        # A fit costs in proportion to its memory, so each device gets long and short ones.
        task = Task(problem.settings, (problem.oldest, long_run), state, block)
        return self._distribute(run, task, interleaved=True)

    def _distribute(
        self,
        run: Callable[[Native | Xla, Task], tuple[Reals, Predictions]],
        task: Task,
        interleaved: bool = False,
    ) -> tuple[Reals, Predictions]:
        if len(self.devices) == 1:
            return run(replace(self.local, device=self.devices.local[0]), task)
        parts = split(task, len(self.devices), interleaved)

        def run_part(members: Integers, device: jax.Device, launcher: Launcher | None) -> Message:
            engine = replace(self.local, device=device, launcher=launcher)
            return parts.cut(members, *run(engine, parts.part(members)))

        step = task.state.shape, task.block.rows.shape, task.block.queries.shape
        results = self.devices.share(
            step, parts.members, lambda own: in_lockstep(self.devices, run_part, own)
        )
        return parts.joined(list(results))
