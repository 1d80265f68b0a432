"""Checks on the keywords that ``fit``, ``walk_forward`` and ``backtest`` share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jwerm.common.checks import count, parameter
from jwerm.common.resources import require_room
from jwerm.data import spill
from jwerm.data.clock import NO_CLOCK
from jwerm.data.rows import Data, Schema
from jwerm.errors import InputError
from jwerm.losses import Loss, ZeroOne
from jwerm.models.estimator.model import Estimator
from jwerm.models.method import Feed, Method
from jwerm.online.screen.outliers import FIRST_ROWS

OUTPUTS = ("predictions", "coefficients", "leverage")


def require_targets(data: Data, method: Method, score: Loss | None = None) -> None:
    """Refuse targets that a loss or a classifier cannot take."""
    losses = {f"the {loss}": loss for loss in (method.loss, score) if loss and loss.domain}
    if isinstance(method.model, Estimator) and method.model.classifies:
        losses["a classifier"] = ZeroOne()
    for name, loss in losses.items():
        if (at := spill.first(loss.refuses, data.targets)) is not None:
            row, column = divmod(at, data.target.width)
            raise InputError(
                f"{data.target.place(column)} holds {data.targets[at]:g} in row {row}, but {name} "
                f"takes {loss.domain}; recode the target, or choose another loss or model."
            )


def feed_of(schema: Schema, max_rows: int | None, weighted: bool = True) -> Feed:
    shared = schema.width, schema.clock or NO_CLOCK, max_rows, weighted
    return Feed(*shared, FIRST_ROWS, schema.names, schema.many_targets)


def require_clock(schema: Schema, needed: bool) -> None:
    if needed and not schema.per_second:
        found = "time holds plain numbers" if schema.clock else "the rows have no times"
        raise InputError(
            f"A duration is given, but {found}; give time as dates or timestamps, or count in rows."
        )


def require_levels(level: Any) -> tuple[float, ...]:
    """In per cent, ascending."""
    if level is None or (isinstance(level, list | tuple) and not level):
        return ()
    remedy = "a percentage above 1 and under 100, such as 90"
    return tuple(
        np.unique(parameter("level", level, lambda v: (v > 1) & (v < 100), remedy)).tolist()
    )


def place_of_level(level: Any, levels: tuple[float, ...]) -> int:
    if not np.isscalar(level) or level not in levels:
        asked = f"only {', '.join(f'{v:g}' for v in levels)}" if levels else "none"
        raise InputError(
            f"There is no interval at level {level!r:.60}: the run was asked for {asked}. "
            "Name it in level=[...]."
        )
    return levels.index(level)


def require_max_rows(max_rows: Any) -> int | None:
    return None if max_rows is None else count("max_rows", max_rows)


def require_outputs(keep: str | Iterable[str] | None, method: Method) -> frozenset[str]:
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if unknown := [name for name in names if name is not None and name not in OUTPUTS]:
        raise InputError(f"keep names {unknown[0]!r:.60}; choose from {', '.join(OUTPUTS)}.")
    for name, has in ("coefficients", method.is_linear), ("leverage", method.has_leverage):
        if name in names and not has:
            raise InputError(
                f"keep names {name}, but {type(method.model).__name__} gives none; leave that out."
            )
    return frozenset(name for name in OUTPUTS if name in names)


def require_memory(
    keep: frozenset[str],
    rows: int,
    schemes: int,
    features: int,
    models: int = 1,
    series: int | None = None,
) -> None:
    """Refuse outputs, or a grid, that would not fit in the memory that is free now.

    The bytes are measured peaks, and a test holds their sum to what a panel takes.

    Args:
        rows: How many are to be forecast. With none, only the fits count.
        series: How many those rows belong to; by default, one for each model.
    """
    series = min(models if series is None else series, rows)
    bytes_a_fit = {"predictions": 9, "leverage": 8, "coefficients": 8 * (1 + features)}
    outputs = rows * schemes * sum(bytes_a_fit[name] for name in keep)
    fits = 16 * models * schemes * (features + 3) ** 2
    mixes_and_scores = series * (90_000 + 700 * schemes)
    block = 32 * schemes * min(rows, 32 * series)
    working = fits + mixes_and_scores + block
    what, remedy = "Fitting", "use fewer series, schemes or features"
    if outputs > working:
        what = f"The {' and '.join(sorted(keep))} of {rows:,} rows under"
        remedy = "keep fewer outputs, use fewer schemes or rows, or call backtest, which streams"
    require_room(outputs + working, f"{what} {schemes:,} schemes", remedy)
