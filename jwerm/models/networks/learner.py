"""A grid of networks: each fit's preparation, its training, and its predictions."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

from jwerm.arrays import Integers, Reals
from jwerm.engines.interface import Trouble
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.lesson import Lesson
from jwerm.models.networks import masked, sampling, scaling, training
from jwerm.models.networks.fits import DIVERGED, FITTED, Fits
from jwerm.models.networks.masked import Padded
from jwerm.models.networks.modules import Own, adopt
from jwerm.models.networks.scaling import Scaler
from jwerm.models.networks.settings import MLP, Network
from jwerm.models.networks.training import Job, Recipe, Rows

TILE = 128
"""Rows are predicted so many at a time, so that none depends on how many there are."""
POWER, DOUBT = 0.75, 10


class NetworkLearner:
    """``weightings`` times the model's settings, weightings varying slowest."""

    def __init__(
        self, model: Network, loss: Loss, seed: Sequence[int], features: int, weightings: int
    ) -> None:
        self.model, self.loss, self.features = model, loss, features
        settings = model.settings(seed)
        self.count = weightings * len(settings["seed"])
        _require_memory(self.count, 8 * Fits.columns(features, 8))
        self.weighting = np.arange(weightings).repeat(len(settings["seed"]))
        self.settings = {name: np.tile(column, weightings) for name, column in settings.items()}
        self.cards = sampling.deck_size(max(model.steps, model.refit_steps or 0) * model.batch_size)
        self.own: Own | None = None
        with _arithmetic(), self._blaming_the_user():
            if not isinstance(model, MLP):
                self.own = adopt(model.module, features)
                if not self.own.layout.size:
                    raise InputError("The module has no parameters; give one that can be trained.")
            self._require_room(self._architecture(self._sizes(np.ones(self.count))))

    def fit(self, previous: Reals, lesson: Lesson) -> Reals:
        old = self._read(previous) if len(previous) else None
        rows, n_eff, scalers = self._prepare(lesson)
        sizes = self._sizes(n_eff[self.weighting])
        architecture = self._architecture(sizes)
        self._require_room(architecture)
        columns = Fits.columns(self.features, architecture.layout.size)
        new = Fits(np.zeros((self.count, columns)), self.features)
        new.n_eff[:], new.sizes[:] = n_eff[self.weighting], sizes
        if not (live := np.flatnonzero(new.n_eff > 0)).size:
            return new.table.ravel()
        before = self._architecture(old.sizes) if old else architecture
        with _arithmetic(), self._blaming_the_user():
            jobs = [
                self._job(
                    g, lesson.origin, scalers[self.weighting[g]], old, before, new, architecture
                )
                for g in live
            ]
            results = _run(Recipe(architecture, self.loss, self.model.optimiser), rows, jobs)
        for g, job, (variables, sound) in zip(live, jobs, results, strict=True):
            new.state[g], new.variables[g] = (FITTED, variables) if sound else (DIVERGED, 0)
            for field, value in zip(new.scalers, job.scaler, strict=True):
                field[g] = value
        return new.table.ravel()

    def predict(self, cells: Reals, features: Reals) -> Reals:
        fits = self._read(cells)
        architecture, scores = self._architecture(fits.sizes), np.empty((self.count, len(features)))
        with _arithmetic():
            networks = jax.device_put((fits.variables, fits.sizes, fits.scalers))
            for start in range(0, len(features), TILE):
                tile = np.zeros((TILE, self.features))
                used = min(TILE, len(features) - start)
                tile[:used] = features[start : start + used]
                output = training.outputs(architecture, _is_accelerated(), *networks, tile)
                score = fits.scalers.score(np.asarray(output).T).T
                scores[:, start : start + used] = self.loss.response(score)[:, :used]
        scores[~(fits.fitted[:, None] & np.isfinite(scores))] = np.nan
        return scores

    def trouble(self, cells: Reals) -> np.ndarray:
        diverged = self._read(cells).state == DIVERGED
        return np.where(diverged, Trouble.DIVERGED, Trouble.NONE).astype(np.int8)

    def sizes(self, cells: Reals) -> dict[str, Integers]:
        width, depth = self._read(cells).sizes.T.astype(np.int64)
        return {} if self.own else {"width": width, "depth": depth}

    def _prepare(self, lesson: Lesson) -> tuple[Rows, Reals, dict[int, Scaler]]:
        """Each scheme is measured on its own rows alone, down to the order of its sums."""
        count, schemes = len(lesson.targets), len(lesson.weights)
        length = _bucket(count)
        rows = Rows(
            np.zeros((length, self.features)),
            np.zeros(length),
            np.zeros((schemes, self.cards), np.int32),
        )
        rows.features[:count], rows.targets[:count] = lesson.features[::-1], lesson.targets[::-1]
        n_eff, scalers = np.zeros(schemes), {}
        for scheme, weights in enumerate(lesson.weights[:, ::-1]):
            held = lesson._replace(weights=weights[weights != 0][None])
            if not (size := held.n_eff[0]) > 0:
                continue
            n_eff[scheme], rows.decks[scheme] = max(size, 1), sampling.deck(weights, self.cards)
            at, shares = sampling.survey(weights)
            scalers[scheme] = scaling.measure(
                self.loss, rows.features[at], rows.targets[at], shares, n_eff[scheme]
            )
        return rows, n_eff, scalers

    def _job(
        self,
        g: int,
        origin: int,
        scaler: Scaler,
        old: Fits | None,
        before: Any,
        new: Fits,
        after: Any,
    ) -> Job:
        model, size, n_eff = self.model, new.sizes[g], new.n_eff[g]
        seed = int(self.settings["seed"][g])
        rng = np.random.default_rng([origin, seed])
        offsets, stream = rng.random(model.batch_size), rng.integers(2**62)
        warm = (
            old is not None
            and old.fitted[g]
            and old.sizes[g, 1] <= size[1]
            and scaling.is_near(old.scaler(g), scaler)
        )
        if self.own:
            variables = old.variables[g] if warm else self.own.initial(seed)
            scaler = scaling.held(old.scaler(g), scaler) if warm else scaler
        else:
            layers = masked.fresh(rng, scaler, size)
            if warm:
                learnt = before.cut(old.variables[g], old.sizes[g])
                layers = masked.grafted(masked.rescaled(learnt, old.scaler(g), scaler), layers)
            variables = after.pad(layers)
        steps = model.steps
        if warm:
            steps = model.refit_steps or np.ceil(steps * max(1 - old.n_eff[g] / n_eff, 0.25))
        return Job(
            variables,
            size,
            Scaler._make(np.asarray(field, float) for field in scaler),
            self.weighting[g],
            offsets,
            stream,
            np.int64(steps),
            self.settings["learning_rate"][g] if model.optimiser is None else np.float64(0),
            self.settings["weight_decay"][g] / n_eff**POWER,
            DOUBT / (DOUBT + n_eff),
            model.bounds(size[:1])[0] if isinstance(model, MLP) else np.float64(np.inf),
        )

    def _sizes(self, n_eff: Reals) -> Reals:
        if isinstance(model := self.model, MLP):
            return model.sized(self.settings["width"], self.settings["depth"], n_eff, self.features)
        return np.ones((self.count, 2))

    def _architecture(self, sizes: Reals) -> Own | Padded:
        return self.own or _padded(Padded.around(self.features, sizes))

    def _read(self, cells: Reals) -> Fits:
        columns, spare = divmod(len(cells), self.count)
        if not spare and columns > Fits.columns(self.features, 0) and np.isfinite(cells).all():
            fits = Fits(cells.reshape(self.count, columns), self.features)
            if (fits.sizes == self._sizes(fits.n_eff)).all() and (
                fits.variables.shape[1] == self._architecture(fits.sizes).layout.size
            ):
                return fits
        raise ValueError(f"these {len(cells)} numbers are not the fits of {self.count} networks")

    def _require_room(self, architecture: Own | Padded) -> None:
        size, units = architecture.layout.size, self.features + 1
        if isinstance(architecture, Padded):
            units += architecture.width * architecture.depth
        working = 32 * size + 16 * max(self.model.batch_size, TILE) * units
        kept = 32 * size + 8 * self.model.batch_size
        _require_memory(self.count, kept + working * min(_threads() / self.count, 1))

    @contextmanager
    def _blaming_the_user(self) -> Iterator[None]:
        """What their module or optimiser raises while it is traced is bad input."""
        try:
            yield
        except Exception as error:
            theirs = ["module"] * (not isinstance(self.model, MLP))
            theirs += ["optimiser"] * (self.model.optimiser is not None)
            if not theirs or isinstance(error, InputError | MemoryError):
                raise
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
            raise InputError(
                f"The {' or the '.join(theirs)} failed ({cause}). A module must turn an array of "
                f"shape (rows, {self.features}) into one number a row, and both must work under "
                "jax.jit."
            ) from error


@cache
def _padded(architecture: Padded) -> Padded:
    """The first of those that are equal, whose layout is known."""
    return architecture


def _run(recipe: Recipe, rows: Rows, jobs: list[Job]) -> list[Any]:
    """One ``vmap`` on an accelerator. On a CPU the cores share the networks out."""
    device = _device()
    rows = jax.device_put(rows, device)
    if _is_accelerated():
        stacked = jax.tree.map(lambda *fields: np.stack(fields), *jobs)
        return list(zip(*jax.device_get(training.train_all(recipe, rows, stacked)), strict=True))

    def train(job: Job) -> Any:
        with _arithmetic():
            return jax.device_get(program(rows, job))

    program = training.train_one.lower(recipe, rows, jobs[0]).compile()
    pool = ThreadPoolExecutor(min(_threads(), len(jobs)))
    try:
        return list(pool.map(train, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _bucket(rows: int) -> int:
    """8,192 rows, 65,536, and then powers of two."""
    return 2**13 if rows <= 2**13 else 1 << max(rows - 1, 2**15).bit_length()


def _device() -> Any:
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def _is_accelerated() -> bool:
    return _device().platform != "cpu"


def _threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _arithmetic() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def _require_memory(networks: int, each: float) -> None:
    if (needed := networks * each) < 2**28:
        return
    import psutil

    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{networks:,} networks of this size need {needed / 2**30:,.1f} GiB, and "
            f"{free / 2**30:.1f} GiB are free; use fewer schemes or seeds, smaller networks or a "
            "smaller batch_size."
        )
