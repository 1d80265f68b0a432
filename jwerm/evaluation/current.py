"""What a user forecasts with today, for a backtest to be compared with."""

from typing import TypeAlias

import numpy as np

from jwerm.common.arguments import Target
from jwerm.common.arrays import Reals
from jwerm.data.rows import Data
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.weights import Weights, counts_time

Current: TypeAlias = Weights | Target | None
"""One scheme, or a forecast for each target."""


def is_timed(current: Current) -> bool:
    """Whether the user's present scheme counts time."""
    return isinstance(current, Weights) and counts_time(current)


def checked_current(current: Current, data: Data, loss: Loss) -> Weights | Reals | None:
    """Give the one scheme, or the forecasts in the order of the arranged data's rows."""
    if current is None or (isinstance(current, Weights) and len(current) == 1):
        return current
    shape = data.shaped(np.broadcast_to(0, len(data))).shape
    try:
        values = np.asarray(None if isinstance(current, Weights) else current, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != shape:
        raise InputError(
            f"current is {current!r:.60}; give the one scheme that you use, such as "
            f"jwerm.Window(250), or your own forecasts as numbers of shape {shape}."
        )
    index = getattr(current, "index", None)
    if data.index is not None and hasattr(index, "equals") and not data.index.equals(index):
        raise InputError("current has another index than y; align them, as with reindex.")
    values = data.schema.missing.blanked(np.where(np.isfinite(values), values, np.nan).ravel())
    if np.isnan(values).all():
        raise InputError("current holds no number; give a forecast for at least some rows.")
    if (outside := np.flatnonzero(loss.refuses(values))).size:
        raise InputError(
            f"current[{outside[0]}] is {values[outside[0]]:g}, but under the {loss.title} a "
            f"forecast is on the scale of the targets, which are {loss.domain}."
        )
    return values if data.order is None else values[data.order]
