"""What makes one backtest the same as another, for a checkpoint to be matched by."""

import hashlib

import jax
import numpy as np

import jwerm
from jwerm.backends.sharding.fingerprint import fingerprint
from jwerm.common import specs
from jwerm.common.arrays import Reals
from jwerm.data.rows import Data
from jwerm.online.forecasting import ForecastPipeline
from jwerm.persist.settings import spec_of
from jwerm.weights import Weights

Identity = dict[str, specs.Parts]
"""The parts of a run, under the words for a difference in them."""

_CELLS_AT_ONCE = 1 << 17


def identity(
    pipeline: ForecastPipeline,
    data: Data,
    current: Weights | Reals | None,
    keep: frozenset[str],
    block: int,
    pause: int,
) -> Identity:
    """List all that a run must share with the one whose checkpoint it goes on from."""
    engine = pipeline.engine
    return {
        "another program": {
            "jwerm": jwerm.__version__,
            "jax": jax.__version__,
            "numpy": np.__version__,
            "engine": f"{engine.name} ({engine.detail})",
        },
        "other settings": _settings(pipeline, current, keep),
        "other data": {
            "rows": str(len(data)),
            "digest of the columns' names": fingerprint(data.schema),
            "digest of the values": _digest(data),
        },
        "other blocks": {"rows": str(block), "rows before those that stay open": str(pause)},
    }


def _settings(
    pipeline: ForecastPipeline, current: Weights | Reals | None, keep: frozenset[str]
) -> specs.Parts:
    """A spec only describes the user's code, so that is also compared by its digest."""
    recipe = pipeline.recipe
    settings = {
        "weights": recipe.weights,
        "model": recipe.model,
        "loss": recipe.loss,
        "score": recipe.score,
        "select": recipe.rule,
        "level": recipe.levels,
        "max_rows": recipe.max_rows,
        "seed": recipe.seeds,
        "current": fingerprint(current) if isinstance(current, np.ndarray) else current,
        "families": recipe.families and list(recipe.families.names),
        "keep": sorted(keep),
    }
    parts = {name: str(value) for name, value in vars(pipeline.timeline).items()}
    for name, value in settings.items():
        spec = spec_of(name, value)
        if specs.holds_code(spec):
            parts[f"digest of {name}"] = fingerprint(value)
        parts |= specs.parts(name, spec)
    return parts


def _digest(data: Data) -> str:
    """Digest every value that the pipeline is given, and where its rows lie in the input."""
    digest = hashlib.sha256()
    for run in data.blocks(max(_CELLS_AT_ONCE // (data.schema.width + 1), 1)):
        at = data.at(run)
        rows = data.read(at)
        columns = [
            (data.target, rows.values),
            (data.time, rows.time),
            (data.series, rows.series),
            (data.weights, rows.weights),
            (data.score_weights, rows.score_weights),
            (data.order, at),
        ]
        for source, values in columns:
            if source is not None:
                digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
