"""A grid of networks: each fit's preparation, its training, and its predictions."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import jax
import numpy as np
import optax
from jaxtyping import Bool, Float, Int

from jwerm.backends import Devices
from jwerm.common.arrays import Reals
from jwerm.common.buffers import padded
from jwerm.common.resources import cores, require_room
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.networks import running, sampling, scaling
from jwerm.models.networks.architecture import Architecture, NetworkFit
from jwerm.models.networks.fits import FitTable
from jwerm.models.networks.scaling import Scaler
from jwerm.models.networks.training import TrainingJob, TrainingProgram, TrainingRows, outputs
from jwerm.models.training_set import TrainingSet, effective_rows
from jwerm.numerics.problems import FitStatus

_TILE = 128
"""Rows are predicted so many at a time, so that none depends on how many there are."""
_PRIOR_ROWS = 5
"""Few rows can be fitted exactly, so the noise also counts so many of the constant's errors."""


class Trainable(Protocol):
    """What the trainer needs of a model. `jwerm.Network` explains each member."""

    steps: int
    refit_steps: int | None
    batch_size: int
    optimiser: optax.GradientTransformation | None

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]: ...

    def architecture(self, features: int) -> Architecture: ...

    def network_sizes(
        self, settings: dict[str, np.ndarray], n_eff: Float[np.ndarray, " networks"], features: int
    ) -> Float[np.ndarray, "networks 2"]: ...

    def limit(self, width: float) -> float: ...

    def requirements(self, features: int) -> dict[str, str]: ...


class _PreparedRows(NamedTuple):
    """One origin's rows, with each weighting's n_eff and, unless that is 0, its units."""

    rows: TrainingRows
    n_eff: Float[np.ndarray, " weightings"]
    scalers: dict[int, Scaler]


class NetworkTrainer:
    """Trains a network for each weighting crossed with each of a model's settings.

    The weightings vary slowest. All the fits at one origin are passed about as a flat `FitTable`.

    Attributes:
        networks: How many there are.
    """

    def __init__(
        self,
        model: Trainable,
        loss: Loss,
        seeds: Sequence[int],
        features: int,
        weightings: int,
        devices: Devices | None,
    ) -> None:
        settings = model.settings(seeds)
        per_weighting = len(settings["seed"])
        self.networks = weightings * per_weighting
        _require_memory(self.networks, self.networks * 2000)
        self._model = model
        self._loss = loss
        self._features = features
        self._weightings = weightings
        self._devices = Devices.of(devices)
        self._weighting_of = np.arange(weightings).repeat(per_weighting)
        self._settings = {name: np.tile(column, weightings) for name, column in settings.items()}
        most_steps = max(model.steps, model.refit_steps or 0)
        self._slots = sampling.table_size(most_steps * model.batch_size)
        with self._running_user_code():
            smallest = model.network_sizes(self._settings, np.ones(self.networks), features)
            self._architecture = model.architecture(features).fitting(smallest)
            self._require_room(self._architecture)

    def fit(
        self, previous: Float[np.ndarray, " old_cells"], training_set: TrainingSet
    ) -> Float[np.ndarray, " cells"]:
        """Train every network. Each continues from its ``previous`` fit, unless that is empty."""
        old = self._read(previous) if len(previous) else None
        prepared = self._prepared(training_set)
        new = self._blank_fits(prepared.n_eff[self._weighting_of])
        with_rows = np.flatnonzero(new.n_eff).tolist()
        if not with_rows:
            return new.cells.ravel()
        model, architecture, origin = self._model, new.architecture, training_set.origin
        program = TrainingProgram(architecture, self._loss, model.optimiser)
        with self._running_user_code():
            is_code = architecture.find_codes(training_set.features)
        draws = model.batch_size * min(model.steps, 1000)
        devices = self._devices.for_training(self.networks * architecture.layout.size * draws)

        def train(networks: Sequence[int]) -> list[list[Reals]]:
            with self._running_user_code():
                jobs = [self._job(each, origin, prepared, is_code, old, new) for each in networks]
                results = running.train(program, prepared.rows, jobs, self.networks, devices)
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
        self, cells: Float[np.ndarray, " cells"], features: Float[np.ndarray, "rows features"]
    ) -> Float[np.ndarray, "networks rows"]:
        """Predict some rows. NaN means no fit."""
        fits = self._read(cells)
        predictions = np.full((self.networks, len(features)), np.nan)
        if not fits.is_fitted.any():
            return predictions
        cpu = Devices.of(None)
        starts = range(0, len(features), _TILE)
        with running.arithmetic():
            networks = jax.device_put((fits.variables, fits.sizes, fits.scalers))
            tiles = ((*networks, padded(features[at : at + _TILE], _TILE)) for at in starts)
            by_tile = cpu.map(outputs, tiles, fits.architecture)
            for start, output in zip(starts, by_tile, strict=True):
                values = self._loss.response(fits.scalers.score(output.T))
                predictions[:, start : start + _TILE] = values[: len(features) - start].T
        predictions[~(fits.is_fitted[:, None] & np.isfinite(predictions))] = np.nan
        return predictions

    def status(self, cells: Float[np.ndarray, " cells"]) -> Int[np.ndarray, " networks"]:
        """Give each network's `FitStatus`."""
        has_diverged = self._read(cells).has_diverged
        return np.where(has_diverged, FitStatus.DIVERGED, FitStatus.NONE).astype(np.int8)

    def sizes(self, cells: Float[np.ndarray, " cells"]) -> dict[str, Int[np.ndarray, " networks"]]:
        """Give each network's width and depth, if those are among the model's settings."""
        width, depth = self._read(cells).sizes.T.astype(np.int64)
        return {"width": width, "depth": depth} if "width" in self._settings else {}

    def require_whole(self, cells: Float[np.ndarray, " cells"]) -> None:
        """Raise ValueError unless these numbers can be the fits of this grid."""
        self._read(cells)

    def _read(self, cells: Float[np.ndarray, " cells"]) -> FitTable[Architecture]:
        return FitTable.read(cells, self.networks, self._architecture)

    def _blank_fits(self, n_eff: Float[np.ndarray, " networks"]) -> FitTable[Architecture]:
        """Make room for networks of the sizes that so many rows call for."""
        sizes = self._model.network_sizes(self._settings, n_eff, self._features)
        architecture = self._architecture.fitting(sizes)
        self._require_room(architecture)
        fits = FitTable.blank(self.networks, architecture)
        fits.n_eff[:] = n_eff
        fits.sizes[:] = sizes
        return fits

    def _prepared(self, training_set: TrainingSet) -> _PreparedRows:
        """Measure each weighting on its own rows alone, so that no other changes its rounding."""
        count = len(training_set.targets)
        length = 2**13 if count <= 2**13 else 1 << max(count - 1, 2**15).bit_length()
        rows = TrainingRows(
            features=np.zeros((length, self._features)),
            targets=np.zeros(length),
            tables=np.zeros((self._weightings, self._slots), np.int32),
        )
        rows.features[:count] = training_set.features[::-1]
        rows.targets[:count] = training_set.targets[::-1]
        n_eff, scalers = np.zeros(self._weightings), {}
        for weighting, weights in enumerate(training_set.weights[:, ::-1]):
            effective = float(effective_rows(weights[weights != 0]))
            if effective > 0:
                n_eff[weighting] = max(effective, 1)
                rows.tables[weighting] = sampling.table(weights, self._slots)
                at, shares = sampling.subsample(weights)
                scalers[weighting] = scaling.measure(
                    self._loss, rows.features[at], rows.targets[at], shares, n_eff[weighting]
                )
        return _PreparedRows(rows, n_eff, scalers)

    def _job(
        self,
        network: int,
        origin: int,
        prepared: _PreparedRows,
        is_code: Bool[np.ndarray, " features"],
        old: FitTable[Architecture] | None,
        new: FitTable[Architecture],
    ) -> TrainingJob:
        """Say how one network is to be trained."""
        setting = {name: column[network] for name, column in self._settings.items()}
        weighting = self._weighting_of[network]
        scaler, n_eff = prepared.scalers[weighting], prepared.n_eff[weighting]
        size = new.sizes[network]
        width, depth = size
        previous = None if old is None else old.fit_of(network)
        if previous is not None and not _is_good_start(previous, depth, scaler):
            previous = None

        seed = int(setting["seed"])
        rng = np.random.default_rng([origin, seed])
        offsets = rng.random(self._model.batch_size)
        dropout_seed = rng.integers(2**62)
        variables, scaler = new.architecture.start(previous, size, scaler, seed, rng)
        scaler = scaler.passing_codes(is_code)
        varied_features = max(np.count_nonzero(scaler.inverse_unit), 1)
        prior_share = _PRIOR_ROWS / (_PRIOR_ROWS + n_eff)
        return TrainingJob(
            variables=variables,
            size=size,
            scaler=Scaler._make(np.asarray(field, float) for field in scaler),
            weighting=weighting,
            offsets=offsets,
            seed=np.asarray(dropout_seed),
            steps=np.asarray(self._steps(previous, n_eff), np.int64),
            learning_rate=np.asarray(setting.get("learning_rate", 0), float),
            decay=setting["weight_decay"] * varied_features**0.5 / n_eff**0.8,
            prior_share=np.maximum(prior_share, scaler.discreteness(self._loss)),
            bound=np.asarray(self._model.limit(width), float),
        )

    def _steps(self, previous: NetworkFit[Architecture] | None, n_eff: float) -> int:
        """Count a fit's minibatches. A refit takes more, the more of its rows are new."""
        if previous is None:
            return self._model.steps
        share = max(1 - previous.n_eff / n_eff, 0.2)
        return self._model.refit_steps or int(np.ceil(self._model.steps * share))

    def _require_room(self, architecture: Architecture) -> None:
        batch_size = self._model.batch_size
        columns = FitTable.columns(architecture)
        units = self._features + 1 + architecture.hidden_units
        bytes_kept = 32 * columns + 8 * batch_size
        bytes_in_training = 32 * columns + 16 * max(batch_size, _TILE) * units
        needed = (
            self.networks * bytes_kept
            + min(cores(), self.networks) * bytes_in_training
            + self._weightings * 8 * self._slots
        )
        _require_memory(self.networks, needed)

    @contextmanager
    def _running_user_code(self) -> Generator[None]:
        """Apply the networks' settings of JAX, and report an error in the user's code as theirs."""
        requirements = self._model.requirements(self._features)
        try:
            with running.arithmetic():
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


def _is_good_start(previous: NetworkFit[Architecture], depth: float, scaler: Scaler) -> bool:
    """Whether a fit is no deeper than the next is to be, and its target was much the same."""
    _, previous_depth = previous.size
    return previous_depth <= depth and scaler.is_near(previous.scaler)


def _require_memory(networks: int, needed: int) -> None:
    remedy = "use fewer schemes or seeds, smaller networks or a smaller batch_size"
    require_room(needed, f"Training {networks:,} of these networks", remedy)
