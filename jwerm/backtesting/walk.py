"""``walk_forward``: every scheme refitted at every row."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax

from jwerm import engines
from jwerm.arrays import Flags, Reals
from jwerm.backtesting.ages import Ages
from jwerm.backtesting.options import (
    require_max_rows,
    require_memory,
    require_model,
    require_outputs,
)
from jwerm.backtesting.schemes import Records, describe, tabulate
from jwerm.backtesting.timeline import Timeline
from jwerm.backtesting.walker import Walker
from jwerm.engines.interface import Answers
from jwerm.errors import InputError
from jwerm.features.door import read_data
from jwerm.models import Linear
from jwerm.weights import Weights, counts_time, require_weights


@dataclass(frozen=True, repr=False, eq=False)
class WalkForward:
    """Out-of-sample results for n rows under G schemes. ``[t]`` is the fit that predicts row t.

    Rows are in the input's order. With K targets, each array has an axis of K after the first.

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
    schemes: Records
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
    time: Any = None,
    series: Any = None,
    pooled: bool = False,
    sample_weight: Any = None,
    delay: Any = 1,
    refit_every: Any = 1,
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> WalkForward:
    """Predict each row from the rows before it, under every scheme.

    Args:
        X: Features, shape (n, p): an array, a data frame or a dict of columns.
        y: Target, shape (n,), or (n, K) for K targets. A row with a non-finite value has no weight
            and still ages the past.
        weights: The grid of schemes.
        model: ``Linear()`` unless given.
        time: Each row's date, timestamp or number. Without it, the oldest row must come first.
            Like the next and ``sample_weight``, it may be the name of a column of X.
        series: Each row's label, in a panel.
        pooled: Fit one model to all series, instead of one to each.
        sample_weight: Each row's own weight, which multiplies the scheme's.
        delay: Row t is predicted from the targets of rows up to ``t - delay``. Given ``time``, it
            counts distinct times or is a duration such as ``"2d"``.
        refit_every: Refit at rows 0, k, 2k, ... and use that fit until the next. It counts like
            ``delay``.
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
    timeline = Timeline.checked(delay, refit_every, pooled)
    needs_time = counts_time(require_weights(weights)) or timeline.counts_time
    data = timeline.arrange(read_data(X, y, time, series, sample_weight, needs_time=needs_time))
    data = data.with_one_design()
    features, outputs = data.schema.width, require_outputs(keep) | {"predictions"}
    model = require_model(model)
    runner = engines.choose(engine)
    max_rows = require_max_rows(max_rows)
    walker = Walker(data, timeline, weights, model.penalties, model.intercept, runner, max_rows)
    require_memory(outputs, len(data), walker.sweep.schemes, features)
    data.require_rows(1, timeline.rows_needed(1), f"a walk-forward {timeline}")
    table = describe(weights, model.penalties, Ages(data, timeline.pooled), max_rows)

    answers = Answers.blank(walker.sweep.schemes, len(data), features, outputs)
    for at, rows in walker.blocks(outputs, progress):
        answers.put(walker.advance(rows, outputs), queries=at)
    if not walker.state.used.any():
        raise InputError(f"Too few rows: none is predicted {timeline}. Give a longer history.")
    shaped = jax.tree.map(data.shaped, answers.rows_first())
    return WalkForward(*shaped[:4], tabulate(table), runner.name, data.schema.labels, data.index)
