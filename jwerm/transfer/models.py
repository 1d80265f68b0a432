"""A stream's frozen models as others see them, and their predictions for any stream's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.transfer.history import LocalModel
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import Stream
from jwerm.transfer.subspaces import components

TILE = 512
LARGEST = 1e60  # So that sums of squared errors stay finite.


@dataclass(frozen=True, eq=False)
class Model:
    number: int  # Its place among all the run's models.
    origin: int
    stream: Stream
    local: LocalModel
    settings: Settings

    @property
    def window(self) -> tuple[Reals, Reals]:
        rows = self.stream.taught[self.local.start : self.local.end]
        return self.stream.X[rows], self.stream.y[rows]

    @cached_property
    def basis(self) -> Reals:
        (X, y), settings = self.window, self.settings
        # Two windows that each keep every dimension have no angle between them.
        varying = int(np.count_nonzero(np.ptp(X, axis=0))) + bool(np.ptp(y))
        most = None if settings.as_published else max(varying - 1, 1)
        basis = components(X, y, settings.variance_share, most)
        if settings.distance != "random":
            return basis
        rng = np.random.default_rng([settings.seed, self.origin, self.local.end])
        return np.linalg.qr(rng.standard_normal(basis.shape))[0]

    def predict(self, X: Reals) -> Reals:
        return _bounded(self.local.model.predict(X))


class Lineup:
    """Models in a fixed order. If all are affine, one product gives all their predictions."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = tuple(models)
        self.numbers = np.array([model.number for model in models], np.int64)
        lines = [model.local.model.coefficients for model in models]
        self.coefficients = None if any(line is None for line in lines) else np.array(lines).T

    def __len__(self) -> int:
        return len(self.models)


class Predictor:
    """Predicts one stream's rows, as they are asked for in order of time.

    Other models than affine ones are called on whole tiles, whose predictions are kept until the
    stream has moved on. A fixed shape also keeps rounding independent of later rows.
    """

    def __init__(self, stream: Stream) -> None:
        self._X = np.where(np.isnan(stream.X), 0, stream.X)
        self._tiles: dict[int, dict[int, Reals]] = {}

    def __call__(self, lineups: Sequence[Lineup], rows: Integers) -> Reals:
        """Shape (rows, models)."""
        lineups = [lineup for lineup in lineups if len(lineup)]
        if not lineups:
            return np.empty((len(rows), 0))
        affine = [lineup.coefficients for lineup in lineups if lineup.coefficients is not None]
        if len(affine) == len(lineups):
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
                for lineup in lineups
                for model in lineup.models
            ]
        )

    def _tile(self, model: Model, tile: int) -> Reals:
        if model.number not in (kept := self._tiles[tile]):
            rows = np.arange(tile * TILE, (tile + 1) * TILE)
            kept[model.number] = model.predict(self._X.take(rows, axis=0, mode="clip"))
        return kept[model.number]


def _bounded(predictions: Reals) -> Reals:
    return np.nan_to_num(predictions, nan=LARGEST).clip(-LARGEST, LARGEST)
