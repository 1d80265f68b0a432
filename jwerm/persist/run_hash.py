"""What makes one backtest the same as another, for a checkpoint to be matched by."""

import hashlib

import jax
import numpy as np

import jwerm
from jwerm.backends.sharding.fingerprint import fingerprint
from jwerm.data.rows import Data
from jwerm.online.forecasting import ForecastPipeline
from jwerm.weights import Weights

Identity = dict[str, dict[str, str]]
"""The parts of a run, under the words for a difference in them."""


def identity(
    pipeline: ForecastPipeline,
    data: Data,
    current: Weights | None,
    keep: frozenset[str],
    block: int,
    pause: int,
) -> Identity:
    recipe, engine = pipeline.recipe, pipeline.engine
    program = {"jwerm": jwerm.__version__, "jax": jax.__version__, "numpy": np.__version__}
    program |= {"engine": f"{engine.name} ({engine.detail})"}
    settings = vars(pipeline.timeline) | {"level": recipe.levels, "max_rows": recipe.max_rows}
    settings |= {"seed": recipe.seeds, "keep": sorted(keep)}
    objects = {"weights": recipe.weights, "model": recipe.model, "loss": recipe.loss}
    objects = objects | {"score": recipe.score, "select": recipe.rule, "current": current}
    settings |= {f"digest of {name}": fingerprint(value)[:16] for name, value in objects.items()}
    rows = {"rows": len(data), "digest of the columns' names": fingerprint(data.schema)[:16]}
    parts = {
        "another program": program,
        "other settings": settings,
        "other data": rows | {"digest of the values": _digest(data)},
        "other blocks": {"rows": block, "rows before those that stay open": pause},
    }
    return {kind: {name: str(v) for name, v in own.items()} for kind, own in parts.items()}


def _digest(data: Data) -> str:
    """Of every value that the sweep is given, and of where its rows lie in the input."""
    digest = hashlib.sha256()
    for run in data.blocks(max((1 << 17) // (data.schema.width + 1), 1)):
        rows = data.read(at := data.at(run))
        given = data.time, data.series, data.weights, data.score_weights, data.order
        own = (values for values, g in zip((*rows[1:], at), given, strict=True) if g is not None)
        for values in rows.values, *own:
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
