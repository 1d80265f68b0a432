"""A grid of networks: each fit's preparation, its training, and its predictions."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jwerm.backends import Devices
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.buffers import padded
from jwerm.common.resources import cores, require_room
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.networks import codes, masked, running, sampling, scaling
from jwerm.models.networks.fits import DIVERGED, FIXED, SIZES, Fits
from jwerm.models.networks.masked import Padded
from jwerm.models.networks.modules import Own, adopt
from jwerm.models.networks.scaling import Scaler
from jwerm.models.networks.settings import DEEPEST, MLP, WIDEST, Network
from jwerm.models.networks.training import Job, Recipe, Rows, outputs
from jwerm.models.training_set import TrainingSet
from jwerm.numerics.problems import FitStatus

TILE = 128
"""Rows are predicted so many at a time, so that none depends on how many there are."""
PRIOR_ROWS = 5
"""Few rows can be fitted exactly, so the noise level is given so many of the constant's errors."""


class NetworkTrainer:
    """``weightings`` times the model's settings, weightings varying slowest."""

    def __init__(
        self,
        model: Network,
        loss: Loss,
        seed: Sequence[int],
        features: int,
        weightings: int,
        devices: Any,
    ) -> None:
        self.devices = Devices.of(devices)
        self.model, self.loss, self.features = model, loss, features
        self.cards = sampling.deck_size(max(model.steps, model.refit_steps or 0) * model.batch_size)
        settings = model.settings(seed)
        self.count, self.weightings = weightings * len(settings["seed"]), weightings
        _require_memory(self.count, self.count * 2000)
        self.weighting = np.arange(weightings).repeat(len(settings["seed"]))
        self.settings = {name: np.tile(column, weightings) for name, column in settings.items()}
        with running.arithmetic(), self._blaming_the_user():
            self.own = None if isinstance(model, MLP) else adopt(model.module, features)
            self._require_room(self._architecture(self._sizes(np.ones(self.count))))

    def fit(self, previous: Reals, training_set: TrainingSet) -> Reals:
        """Every fit as one vector. Training continues from ``previous``, unless that is empty."""
        old = self._read(previous) if len(previous) else None
        rows, n_eff, scalers = self._prepare(training_set)
        sizes = self._sizes(n_eff[self.weighting])
        architecture = self._architecture(sizes)
        self._require_room(architecture)
        new = Fits(np.zeros((self.count, Fits.columns(architecture))), architecture)
        new.n_eff[:], new.sizes[:] = n_eff[self.weighting], sizes
        if not (live := np.flatnonzero(new.n_eff).tolist()):
            return new.table.ravel()
        recipe = Recipe(architecture, self.loss, self.model.optimiser)
        are_codes = np.zeros(self.features, bool)
        if self.own:
            with running.arithmetic(), self._blaming_the_user():
                are_codes = codes.find(self.own, training_set.features)
        drawn = self.model.batch_size * min(self.model.steps, 1000)
        devices = self.devices.for_training(self.count * architecture.layout.size * drawn)

        def trained(own: Sequence[int]) -> list[list[Reals]]:
            with running.arithmetic(), self._blaming_the_user():
                jobs = [
                    self._job(
                        g, training_set.origin, scalers[self.weighting[g]], are_codes, old, new
                    )
                    for g in own
                ]
                results = running.train(recipe, rows, jobs, self.count, devices)
            new.state[own] = DIVERGED
            for g, job, (variables, sound) in zip(own, jobs, results, strict=True):
                if sound:
                    new.record(g, job.scaler, variables)
            return [[new.table[g]] for g in own]

        found = devices.share((training_set.origin, new.table.shape), live, trained)
        new.table[live] = [row for (row,) in found]
        return new.table.ravel()

    def predict(self, cells: Reals, features: Reals) -> Reals:
        """(networks, rows), with NaN where there is no fit."""
        fits, predictions = self._read(cells), np.full((self.count, len(features)), np.nan)
        if not fits.fitted.any():
            return predictions
        cpu, starts = Devices.of(None), range(0, len(features), TILE)
        with running.arithmetic():
            networks = jax.device_put((fits.variables, fits.sizes, fits.scalers))
            tiles = ((*networks, padded(features[at : at + TILE], TILE)) for at in starts)
            found = cpu.map(outputs, tiles, fits.architecture)
            for start, output in zip(starts, found, strict=True):
                values = self.loss.response(fits.scalers.score(output.T))
                predictions[:, start : start + TILE] = values[: len(features) - start].T
        predictions[~(fits.fitted[:, None] & np.isfinite(predictions))] = np.nan
        return predictions

    def widened(self, cells: Reals, added: int) -> Reals:
        """Give the fits of an ``MLP`` the last so many features, which nothing reads as yet."""
        table = cells.reshape(self.count, -1)
        before, after = (Padded.around(self.features - n, table[:, SIZES]) for n in (added, 0))
        old, new = Fits(table, before), Fits(np.zeros((self.count, Fits.columns(after))), after)
        new.table[:, :FIXED] = table[:, :FIXED]
        for wider, values in zip(new.scalers[:4], old.scalers[:4], strict=True):
            wider[:, :-added] = values
        for g in range(self.count):
            new.variables[g] = after.pad(before.cut(old.variables[g], old.sizes[g]))
        return new.table.ravel()

    def trouble(self, cells: Reals) -> np.ndarray:
        diverged = self._read(cells).state == DIVERGED
        return np.where(diverged, FitStatus.DIVERGED, FitStatus.NONE).astype(np.int8)

    def sizes(self, cells: Reals) -> dict[str, Integers]:
        width, depth = self._read(cells).sizes.T.astype(np.int64)
        return {} if self.own else {"width": width, "depth": depth}

    def _prepare(self, training_set: TrainingSet) -> tuple[Rows, Reals, dict[int, Scaler]]:
        """Each scheme is measured on its own rows alone, down to the order of its sums."""
        count = len(training_set.targets)
        length = 2**13 if count <= 2**13 else 1 << max(count - 1, 2**15).bit_length()
        decks = np.zeros((self.weightings, self.cards), np.int32)
        rows = Rows(np.zeros((length, self.features)), np.zeros(length), decks)
        rows.features[:count], rows.targets[:count] = (
            training_set.features[::-1],
            training_set.targets[::-1],
        )
        n_eff, scalers = np.zeros(self.weightings), {}
        for scheme, weights in enumerate(training_set.weights[:, ::-1]):
            (size,) = training_set._replace(weights=weights[weights != 0][None]).n_eff
            if size > 0:
                n_eff[scheme], decks[scheme] = max(size, 1), sampling.deck(weights, self.cards)
                at, shares = sampling.survey(weights)
                scalers[scheme] = scaling.measure(
                    self.loss, rows.features[at], rows.targets[at], shares, n_eff[scheme]
                )
        return rows, n_eff, scalers

    def _job(
        self, g: int, origin: int, scaler: Scaler, are_codes: Flags, old: Fits | None, new: Fits
    ) -> Job:
        model, size, n_eff = self.model, new.sizes[g], new.n_eff[g]
        if old and not (old.fitted[g] and old.sizes[g, 1] <= size[1]):
            old = None
        if old and not scaling.is_near(old.scaler(g), scaler):
            old = None
        seed = int(self.settings["seed"][g])
        rng = np.random.default_rng([origin, seed])
        offsets, pipeline = rng.random(model.batch_size), rng.integers(2**62)
        if self.own:
            variables = old.variables[g] if old else self.own.initial(seed)
            scaler = scaling.held(old.scaler(g), scaler) if old else scaler
            scaler = scaling.unscaled(scaler, are_codes)
        else:
            layers = masked.fresh(rng, scaler, size)
            if old:
                learnt = old.architecture.cut(old.variables[g], old.sizes[g])
                layers = masked.grafted(masked.rescaled(learnt, old.scaler(g), scaler), layers)
            variables = new.architecture.pad(layers)
        steps = model.steps
        if old:
            steps = model.refit_steps or np.ceil(steps * max(1 - old.n_eff[g] / n_eff, 0.2))
        varied = max(np.count_nonzero(scaler.gain), 1)
        return Job(
            variables=variables,
            size=size,
            scaler=Scaler._make(np.asarray(field, float) for field in scaler),
            weighting=self.weighting[g],
            offsets=offsets,
            seed=pipeline,
            steps=np.int64(steps),
            rate=self.settings["learning_rate"][g] if model.learning_rate else np.float64(0),
            decay=self.settings["weight_decay"][g] * varied**0.5 / n_eff**0.8,
            doubt=np.maximum(PRIOR_ROWS / (PRIOR_ROWS + n_eff), scaler.coarseness(self.loss)),
            bound=np.float64(model.limit(size[0]) if isinstance(model, MLP) else np.inf),
        )

    def _sizes(self, n_eff: Reals) -> Reals:
        if isinstance(model := self.model, MLP):
            return model.sized(self.settings["width"], self.settings["depth"], n_eff, self.features)
        return np.ones((self.count, 2))

    def _architecture(self, sizes: Reals) -> Own | Padded:
        return self.own or Padded.around(self.features, sizes)

    def _read(self, cells: Reals) -> Fits:
        columns, spare = divmod(len(cells), self.count)
        if not spare and columns > FIXED and np.isfinite(cells).all():
            table = cells.reshape(self.count, columns)
            if ((table[:, SIZES] >= 1) & (table[:, SIZES] <= [WIDEST, DEEPEST])).all():
                architecture = self._architecture(table[:, SIZES])
                if columns == Fits.columns(architecture):
                    return Fits(table, architecture)
        raise ValueError(f"these {len(cells)} numbers are not the fits of {self.count} networks")

    def _require_room(self, architecture: Own | Padded) -> None:
        size, units = Fits.columns(architecture), self.features + 1
        if isinstance(architecture, Padded):
            units += architecture.width * architecture.depth
        kept = 32 * size + 8 * self.model.batch_size
        working = 32 * size + 16 * max(self.model.batch_size, TILE) * units
        at_once = min(cores(), self.count)
        decks = 8 * self.cards * self.weightings
        _require_memory(self.count, self.count * kept + at_once * working + decks)

    @contextmanager
    def _blaming_the_user(self) -> Generator[None]:
        """What their module or optimiser raises while it is traced is bad input."""
        needs = {}
        if not isinstance(self.model, MLP):
            needs["module"] = (
                f"turn an array of shape (rows, {self.features}) into one number a row, and take "
                "`train` if it has dropout or batch statistics"
            )
        if self.model.optimiser is not None:
            needs["optimiser"] = "work under jax.jit on float32 parameters"
        try:
            yield
        except Exception as error:
            if not needs or isinstance(error, InputError | MemoryError):
                raise
            cause = str(error).partition("\n")[0]
            remedies = " ".join(f"The {part} must {need}." for part, need in needs.items())
            raise InputError(
                f"The {' or the '.join(needs)} failed ({type(error).__name__}: {cause:.160}). "
                f"{remedies}"
            ) from error


def _require_memory(networks: int, needed: int) -> None:
    remedy = "use fewer schemes or seeds, smaller networks or a smaller batch_size"
    require_room(needed, f"Training {networks:,} of these networks", remedy)
