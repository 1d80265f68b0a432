"""A stream's frozen models as others see them, and their predictions for any stream's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals
from jwerm.transfer.history import LocalModel
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import SortedStream
from jwerm.transfer.subspaces import components

TILE = 512
LARGEST = 1e60
"""Predictions are clipped to this size, so that sums of squared errors stay finite."""


def number_of(origin: int, index: int) -> int:
    """Number a stream's model, in a way that no later model or stream changes."""
    return origin << 32 | index


@dataclass(frozen=True, eq=False)
class StreamModel:
    """One stream's model, as the whole run knows it.

    Attributes:
        number: Its name in arrays. See `number_of`.
        origin: The place of its stream.
        stream: That stream.
        local: The fit, and the record of its use there.
        settings: The run's settings.
    """

    number: int
    origin: int
    stream: SortedStream
    local: LocalModel
    settings: Settings

    @property
    def window(self) -> tuple[Float[np.ndarray, "rows features"], Float[np.ndarray, " rows"]]:
        """The features and targets that it was trained on."""
        rows = self.stream.learnable[self.local.start : self.local.end]
        return self.stream.X[rows], self.stream.y[rows]

    @cached_property
    def basis(self) -> Float[np.ndarray, "features+1 components"]:
        """The subspace that stands for it in conceptual distances."""
        X, y = self.window
        settings = self.settings
        # Two windows that each keep every dimension have no angle between them.
        varying = int(np.count_nonzero(np.ptp(X, axis=0))) + bool(np.ptp(y))
        most = None if settings.as_published else max(varying - 1, 1)
        basis = np.asarray(components(X, y, settings.variance_share, most))
        if settings.distance != "random":
            return basis
        rng = np.random.default_rng([settings.seed, self.origin, self.local.end])
        return np.linalg.qr(rng.standard_normal(basis.shape))[0]

    def predict(self, X: Float[np.ndarray, "rows features"]) -> Float[np.ndarray, " rows"]:
        """Predict rows of any stream. The predictions are always finite."""
        predictions = self.local.model.predict(X)
        return np.nan_to_num(predictions, nan=LARGEST).clip(-LARGEST, LARGEST)


class Models:
    """Every stream's models, to be found by their numbers."""

    def __init__(self, by_stream: Sequence[Sequence[StreamModel]]) -> None:
        self.by_stream = by_stream
        self._by_number = {model.number: model for own in by_stream for model in own}

    def numbered(self, numbers: Int[np.ndarray, " models"]) -> list[StreamModel]:
        """List the models that have these numbers."""
        return [self._by_number[number] for number in numbers.tolist()]


def numbers_of(models: Sequence[StreamModel]) -> Int[np.ndarray, " models"]:
    """Give the models' numbers."""
    return np.array([model.number for model in models], np.int64)


class ModelBatch:
    """Models in a fixed order. If all are affine, one product gives all their predictions."""

    def __init__(self, models: Sequence[StreamModel]) -> None:
        self.models = tuple(models)
        self.numbers = numbers_of(models)
        lines = [model.local.model.coefficients for model in models]
        self.coefficients = None if any(line is None for line in lines) else np.array(lines).T

    def __len__(self) -> int:
        return len(self.models)


class StreamPredictor:
    """The predictions of any models for one stream's rows, which are asked for in order of time.

    Other models than affine ones are called on whole tiles, whose predictions are kept until the
    stream has moved on. A fixed shape also keeps rounding independent of later rows.
    """

    def __init__(self, stream: SortedStream) -> None:
        self._X = stream.X
        self._tiles: dict[int, dict[int, Reals]] = {}

    def __call__(
        self, batches: Sequence[ModelBatch], rows: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "rows models"]:
        """Predict these rows by the models of all the batches, in order."""
        batches = [batch for batch in batches if len(batch)]
        if not batches:
            return np.empty((len(rows), 0))
        affine = [batch.coefficients for batch in batches if batch.coefficients is not None]
        if len(affine) == len(batches):
            lines = np.hstack(affine)
            found = self._X[rows] @ lines[1:]
            found += lines[0]
            return found.clip(-LARGEST, LARGEST, out=found)
        tiles, which = np.unique_inverse(rows // TILE)
        self._tiles = {tile: self._tiles.get(tile, {}) for tile in tiles.tolist()}
        at = which * TILE + rows % TILE
        return np.column_stack(
            [
                np.concatenate([self._tile(model, tile) for tile in self._tiles])[at]
                for batch in batches
                for model in batch.models
            ]
        )

    def _tile(self, model: StreamModel, tile: int) -> Reals:
        if model.number not in (kept := self._tiles[tile]):
            rows = np.arange(tile * TILE, (tile + 1) * TILE)
            kept[model.number] = model.predict(
                np.nan_to_num(self._X.take(rows, axis=0, mode="clip"))
            )
        return kept[model.number]
