"""An engine whose fits are split over devices."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import jax

from jwerm.backends.engine import Launcher
from jwerm.backends.native import Native
from jwerm.backends.sharding.devices import Devices
from jwerm.backends.sharding.exchange import Message
from jwerm.backends.sharding.lockstep import in_lockstep
from jwerm.backends.sharding.parts import Task, split
from jwerm.backends.xla import Xla
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.losses import Loss
from jwerm.numerics.inference import Inference
from jwerm.numerics.problems import (
    ConstrainedProblem,
    ConvexProblem,
    FilterProblem,
    LinearProblem,
    LongRun,
    Predictions,
    Rounds,
    SimplexSettings,
    SoftmaxProblem,
    SoftmaxSummary,
    SweepBlock,
)
from jwerm.numerics.relu import ReluFit


@dataclass(frozen=True)
class Sharded:
    """Splits the fits over ``devices``. Each process does all other work whole, on its CPU."""

    local: Native | Xla
    devices: Devices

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

    def constrain(
        self,
        problem: ConstrainedProblem,
        state: Reals,
        block: SweepBlock,
        factors: Reals,
        covariance: Reals,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        return self.local.constrain(problem, state, block, factors, covariance, keep)

    def filter(
        self, problem: FilterProblem, state: Reals, block: SweepBlock, ahead: Reals
    ) -> tuple[Reals, Predictions]:
        return self.local.filter(problem, state, block, ahead)

    def classify(
        self, problem: SoftmaxProblem, state: SoftmaxSummary, block: SweepBlock
    ) -> tuple[SoftmaxSummary, Reals]:
        return self.local.classify(problem, state, block)

    def long_run(self, state: Reals, block: SweepBlock) -> tuple[Reals, Reals, Reals]:
        return self.local.long_run(state, block)

    def infer(
        self, factors: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool
    ) -> Inference:
        return self.local.infer(factors, noise, rows, n, intercept)

    def relu_products(self, weights: Reals, inputs: Reals, linear: Reals) -> Reals:
        return self.local.relu_products(weights, inputs, linear)

    def relu_predictions(self, fit: ReluFit, queries: Reals) -> Reals:
        return self.local.relu_predictions(fit, queries)

    def fence(self, forecasts: Reals) -> Reals:
        return self.local.fence(forecasts)

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        return self.local.mix(state, rounds, baseline, loss, marked)

    def simplex(
        self, state: Reals, rounds: Rounds, settings: SimplexSettings, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        return self.local.simplex(state, rounds, settings, marked)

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
