"""A grid of networks: each fit's preparation, its training, and its predictions."""

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Protocol

import jax
import numpy as np
import optax
from jax.core import eval_context
from jaxtyping import Float, Int, PyTree

from jwerm.backends import Devices
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import padded, power_of_two
from jwerm.common.ragged import Index
from jwerm.common.resources import cores, require_room
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.networks import codes, running
from jwerm.models.networks.architecture import Architecture
from jwerm.models.networks.fits import FitTable
from jwerm.models.networks.jobs import Draws, Setting, TrainingPlan, Weighting, rows_worth
from jwerm.models.networks.parameters import one_of, read_start
from jwerm.models.networks.sizing import Sizing
from jwerm.models.networks.training import TILE, TrainingJob, TrainingProgram, TrainingRows, outputs
from jwerm.models.training_set import TrainingSet
from jwerm.numerics.problems import FitStatus

_WORK_A_SECOND = 2.2e9
"""A core trains about so many parameters on a row each."""


class Trainable(Protocol):
    """What the trainer needs of a model with one module. `jwerm.Network` explains each member."""

    steps: int
    refit_steps: int | None
    batch_size: int | None
    optimiser: optax.GradientTransformation | None
    start: PyTree

    @property
    def sizing(self) -> Sizing: ...

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]: ...

    def architecture(self, shape: tuple[int, ...], outputs: int) -> Architecture: ...

    def requirements(self, shape: tuple[int, ...]) -> dict[str, str]: ...


class NetworkTrainer:
    """Trains a network for each weighting crossed with each of a model's settings.

    The weightings vary slowest. All the fits at one origin are passed about as a flat `FitTable`.

    Attributes:
        networks: How many there are.
        per_weighting: How many settings there are.
        settings: Those, stacked.
        plan: How they are trained, with the architecture of the smallest that they can be.
        starts: The user's, if any.
    """

    def __init__(
        self,
        model: Trainable,
        loss: Loss,
        seeds: Sequence[int],
        shape: tuple[int, ...],
        weightings: int,
        devices: Devices | None,
    ) -> None:
        columns = model.settings(seeds)
        self._seeds, self._has_sizes = columns["seed"], "width" in columns
        self.per_weighting = count = len(self._seeds)
        self.networks = weightings * count
        _require_memory(self.networks, self.networks * 2000)
        self._requirements = model.requirements(shape)
        self._features = math.prod(shape)
        self._weightings = weightings
        self._devices = Devices.of(devices)
        asked = np.column_stack([columns.get(name, np.ones(count)) for name in ("width", "depth")])
        rates = columns.get("learning_rate", np.zeros(count))
        self.settings = Setting(np.nan_to_num(asked), rates, columns["weight_decay"])
        smallest = model.sizing.sizes(self.settings.size, 1.0, self._features)
        with eval_context(), self._running_user_code():
            architecture = model.architecture(shape, loss.outputs)
        program = TrainingProgram(architecture, loss, model.optimiser, model.batch_size is None)
        steps = model.steps, model.refit_steps, model.batch_size
        self.plan = TrainingPlan(program, model.sizing, *steps)
        self.plan = self.plan_for(smallest)
        if program.takes_all_rows and architecture.layout.structure.children()[1].num_leaves:
            raise InputError(
                "The module keeps statistics of its minibatches, which must be drawn by the "
                "weights; give a batch_size."
            )
        self.starts = None
        if model.start is not None:
            self.starts = read_start(model.start, architecture, self.networks)
            if (depth := self.starts.size[0, 1]) > smallest[:, 1].min():
                raise InputError(f"start has {depth:g} hidden layers; give that depth or more.")

    def plan_for(self, sizes: Float[np.ndarray, "networks 2"], origins: int = 0) -> TrainingPlan:
        """Give the plan for networks of these sizes, if they fit in memory with so many draws."""
        plan, networks = self.plan, self.networks
        architecture = plan.program.architecture.fitting(sizes)
        batch_size, columns = plan.batch_size or 0, FitTable.columns(architecture)
        units = self._features + 1 + architecture.hidden_units
        bytes_kept = 32 * columns + 8 * batch_size
        bytes_in_training = 32 * columns + 16 * max(batch_size, TILE) * units
        needed = (
            (networks + origins * self.per_weighting * architecture.redraws) * bytes_kept
            + min(cores(), networks) * bytes_in_training
            + self._weightings * 8 * plan.slots
        )
        _require_memory(networks, needed)
        return plan._replace(program=plan.program._replace(architecture=architecture))

    def largest(self, rows: int) -> Float[np.ndarray, "networks 2"]:
        """Give a size that each network does not exceed, however so many rows are weighted."""
        sizes = self.plan.sizing.largest(self.settings.size, rows, self._features)
        return np.tile(sizes, (self._weightings, 1))

    def draws(self, plan: TrainingPlan, origin: int, setting: int) -> tuple[Draws, Reals]:
        """See `TrainingPlan.draws`."""
        with self.blaming_user_code():
            return plan.draws(origin, int(self._seeds[setting]), self.settings.size[setting])

    def fit(
        self, previous: Float[np.ndarray, " old_cells"], training_set: TrainingSet
    ) -> Float[np.ndarray, " cells"]:
        """Train every network. Each continues from its ``previous`` fit, unless that is empty."""
        old = self.read(previous).fits if len(previous) else None
        rows, weightings = self._prepared(training_set)
        n_eff = np.array([0 if own is None else own.n_eff for own in weightings], float)
        sizes = self.plan.size(self.settings, n_eff[:, None]).reshape(-1, 2)
        plan, origin = self.plan_for(sizes), training_set.origin
        architecture = plan.program.architecture
        new = FitTable.blank(self.networks, architecture)
        new.n_eff[:], new.sizes[:] = n_eff.repeat(self.per_weighting), sizes
        with_rows = np.flatnonzero(new.n_eff).tolist()
        if not with_rows:
            return new.cells.ravel()
        features = rows.features[: len(training_set.targets)]
        if architecture.takes_ids:
            _require_ids(features)
        with self._running_user_code():
            trial_variables = architecture.trial_variables()
            is_code = codes.find(architecture, trial_variables, features, len(features))
        visits = (plan.batch_size or len(features)) * min(plan.steps, 1000)
        work = self.networks * architecture.layout.size * visits
        devices = self._devices.for_work(work / (_WORK_A_SECOND * cores()))
        draws = cache(partial(self.draws, plan, origin))

        def job_of(network: int) -> TrainingJob:
            place, at = divmod(network, self.per_weighting)
            setting, weighting = Setting._make(own[at] for own in self.settings), weightings[place]
            assert weighting is not None
            last, start = one_of(old, network), one_of(self.starts, network)
            job = plan.job(setting, *draws(at), weighting, is_code, last, start)
            return job._replace(weighting=np.asarray(place))

        def train(networks: Sequence[int]) -> list[list[Reals]]:
            with self._running_user_code():
                jobs = list(map(job_of, networks))
                results = running.train(plan.program, rows, jobs, self.networks, devices)
            for network, job, result in zip(networks, jobs, results, strict=True):
                if result.is_sound:
                    new.record_fit(network, job.scaler, result.variables)
                else:
                    new.record_divergence(network)
            return [[new.cells[network]] for network in networks]

        from_all_processes = devices.share((origin, new.cells.shape), with_rows, train)
        new.cells[with_rows] = [row for (row,) in from_all_processes]
        return new.cells.ravel()

    def predict(
        self,
        cells: Float[np.ndarray, " cells"],
        features: Float[np.ndarray, "rows features"],
        networks: Index = slice(None),
    ) -> Float[np.ndarray, "networks rows outputs"]:
        """Predict some rows, by all the networks or by some. NaN means no fit."""
        whole, loss = self.read(cells), self.plan.program.loss
        fits = FitTable(whole.cells[networks], whole.architecture)
        predictions = np.full((len(fits.cells), len(features), loss.outputs), np.nan)
        if not fits.is_fitted.any():
            return predictions
        cpu = Devices.of(None)
        starts = range(0, len(features), TILE)
        with running.arithmetic():
            arrays = jax.device_put((fits.variables, fits.sizes, fits.scalers))
            tiles = ((*arrays, padded(features[at : at + TILE], TILE)) for at in starts)
            by_tile = cpu.map(outputs, tiles, fits.architecture)
            for start, output in zip(starts, by_tile, strict=True):
                values = loss.response(fits.scalers.score(np.atleast_3d(output).T)).T
                predictions[:, start : start + TILE] = values[:, : len(features) - start]
        predictions[~(fits.is_fitted[:, None] & np.isfinite(predictions).all(axis=2))] = np.nan
        return predictions

    def status(self, cells: Float[np.ndarray, " cells"]) -> Int[np.ndarray, " networks"]:
        """Give each network's `FitStatus`."""
        has_diverged = self.read(cells).has_diverged
        return np.where(has_diverged, FitStatus.DIVERGED, FitStatus.NONE).astype(np.int8)

    def sizes(self, cells: Float[np.ndarray, " cells"]) -> dict[str, Int[np.ndarray, " networks"]]:
        """Give each network's width and depth, if those are among the model's settings."""
        width, depth = self.read(cells).sizes.T.astype(np.int64)
        return {"width": width, "depth": depth} if self._has_sizes else {}

    def read(self, cells: Float[np.ndarray, " cells"]) -> FitTable:
        """Unflatten the fits, or raise ValueError if these numbers cannot be those of this grid."""
        return FitTable.read(cells, self.networks, self.plan.program.architecture)

    def _prepared(self, training_set: TrainingSet) -> tuple[TrainingRows, list[Weighting | None]]:
        """Measure each weighting on its own rows alone, so that no other changes its rounding."""
        plan, count = self.plan, len(training_set.targets)
        length = 2**13 if count <= 2**13 else power_of_two(max(count, 2**16))
        if plan.batch_size is None or self._features > 1000:  # Then padding costs too much.
            length = power_of_two(max(count, TILE))
        tables = np.zeros((self._weightings, length))
        if plan.batch_size is not None:
            tables = np.zeros((self._weightings, plan.slots), np.int32)
        rows = TrainingRows(np.zeros((length, self._features)), np.zeros(length), tables)
        rows.features[:count] = training_set.features[::-1]
        rows.targets[:count] = training_set.targets[::-1]
        weightings: list[Weighting | None] = [None] * self._weightings
        for place, weights in enumerate(training_set.weights[:, ::-1]):
            if n_eff := rows_worth(weights[weights != 0]):
                weighting = plan.weighting(rows.features, rows.targets, weights, n_eff)
                tables[place, : len(weighting.table)] = weighting.table
                weightings[place] = weighting._replace(table=tables[place])
        return rows, weightings

    @contextmanager
    def _running_user_code(self) -> Generator[None]:
        with self.blaming_user_code(), running.arithmetic():
            yield

    @contextmanager
    def blaming_user_code(self) -> Generator[None]:
        """Report an error in the user's module or optimiser as theirs."""
        requirements = self._requirements
        try:
            yield
        except Exception as error:
            if not requirements or isinstance(error, InputError | MemoryError):
                raise
            cause, _, _ = str(error).partition("\n")
            parts = " or the ".join(requirements)
            remedies = " ".join(f"The {part} must {need}." for part, need in requirements.items())
            raise InputError(
                f"The {parts} failed ({type(error).__name__}: {cause:.160}). {remedies}"
            ) from error


def places_of(trainers: Sequence[NetworkTrainer]) -> list[Integers]:
    """Give the places in the grid of each module's networks. It is the slowest of the settings."""
    networks, settings = trainers[0].networks, trainers[0].per_weighting
    places = np.arange(len(trainers) * networks).reshape(-1, len(trainers), settings)
    return [own.ravel() for own in places.swapaxes(0, 1)]


def _require_ids(features: Float[np.ndarray, "rows features"]) -> None:
    if (others := features[(features % 1 != 0) | (abs(features) >= 2**31)]).size:
        raise InputError(
            f"The module takes only integers, and X holds {others[0]:g}; give ids of 32 bits, or "
            "have the module convert the columns that are ids, as in x[:, 0].astype(int)."
        )


def _require_memory(networks: int, needed: int) -> None:
    remedy = "use fewer schemes or seeds, smaller networks or a smaller batch_size"
    require_room(needed, f"Training {networks:,} of these networks", remedy)
