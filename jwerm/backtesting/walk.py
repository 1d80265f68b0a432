"""``walk_forward``: every scheme refitted at every row."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jwerm import engines
from jwerm.arrays import Flags, Reals
from jwerm.backtesting.options import (
    require_max_rows,
    require_memory,
    require_model,
    require_outputs,
)
from jwerm.backtesting.progress import blocks_with_progress
from jwerm.backtesting.schemes import Schemes, describe, tabulate
from jwerm.backtesting.timeline import Timeline
from jwerm.engines.interface import Answers
from jwerm.features.data import read_data
from jwerm.models import Linear, LinearSweep
from jwerm.weights import Weights, require_weights


@dataclass(frozen=True, repr=False, eq=False)
class WalkForward:
    """Out-of-sample results for n rows under G schemes. ``[t]`` is the fit that predicts row t.

    Attributes:
        predictions: (n, G). NaN where a scheme has no fit or the row lacks a feature.
        shrunk: (n, G). True where the row lies outside the span of the rows that were fitted, so
            that least squares has no single answer and the shortest slopes were used.
        coefficients: (n, G, 1 + p) if kept, intercept first. NaN where one is not identified.
        leverage: (n, G) if kept: ``x' (X'VX + penalties)^-1 x``. Infinite where shrunk.
        schemes: One row a scheme.
        engine: ``"native"`` or ``"xla"``.
        feature_names: The input's column names, or x0, x1, ...
        index: The input's pandas index, if it had one.
    """

    predictions: Reals
    shrunk: Flags
    leverage: Reals | None
    coefficients: Reals | None
    schemes: Schemes
    engine: str
    feature_names: tuple[str, ...]
    index: Any

    def __repr__(self) -> str:
        return (
            f"Walk-forward of {len(self.predictions):,} rows ({self.engine} engine)\n{self.schemes}"
        )


def walk_forward(
    X: Any,
    y: Any,
    weights: Weights,
    model: Linear | None = None,
    *,
    delay: int = 1,
    refit_every: int = 1,
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> WalkForward:
    """Predict each row from the rows before it, under every scheme.

    Args:
        X: Features, shape (n, p), oldest row first: an array, a data frame or a dict of columns.
        y: Target, shape (n,). A row with a non-finite value has no weight and still ages the past.
        weights: The grid of schemes.
        model: ``Linear()`` unless given.
        delay: Row t is predicted from the targets of rows up to ``t - delay``.
        refit_every: Refit at rows 0, k, 2k, ... and use that fit until the next.
        keep: Further outputs: ``"coefficients"``, ``"leverage"``.
        max_rows: Fit power laws and profiles to no more than this many of the newest rows.
            ``schemes.weight_lost`` reports the share of weight that is cut off.
        engine: ``"auto"``, ``"native"`` or ``"xla"``.
        progress: Show a bar on long runs.

    Raises:
        InputError: If an argument cannot be used, or the outputs would not fit in memory.

    Example:
        >>> from jwerm import Window
        >>> walk_forward([0, 1, 2, 3], [1, 3, 5, 9], Window(2)).predictions.ravel().tolist()
        [nan, 1.0, 5.0, 7.0]
    """
    data, timeline = read_data(X, y), Timeline.checked(delay, refit_every)
    features, outputs = data.schema.width, require_outputs(keep) | {"predictions"}
    model, runner = require_model(model, features), engines.choose(engine)
    max_rows = require_max_rows(max_rows)
    sweep = LinearSweep(
        require_weights(weights), model.penalties, model.intercept, features, runner, max_rows
    )
    require_memory(outputs, len(data), sweep.schemes, features)
    data.require_rows(1, timeline.first_row_with(1) + 1, f"a walk-forward {timeline}")
    table = describe(weights, model.penalties, len(data), max_rows)

    answers = Answers.blank(sweep.schemes, len(data), features, outputs)
    for at, rows in blocks_with_progress(data, sweep.block_size(outputs), progress):
        sweep.append(rows)
        sweep.advance(
            rows[:, :-1],
            timeline.fitted(np.arange(at.start, at.stop)),
            outputs,
            query_is_next_row=timeline.query_is_next_row,
            out=answers.at(at),
        )
    return WalkForward(
        *answers.rows_first(), tabulate(table), runner.name, data.schema.labels, data.index
    )
