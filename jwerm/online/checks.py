"""What every run checks before it starts."""

import numpy as np

from jwerm.backends import Engine
from jwerm.common.resources import require_room
from jwerm.data.classes import in_sorted_order
from jwerm.data.clock import NO_CLOCK
from jwerm.data.rows import Data, Schema
from jwerm.errors import InputError
from jwerm.losses import ZeroOne
from jwerm.models.model import Setup
from jwerm.models.relu.cadence import FIRST_REFIT
from jwerm.models.relu.layer import SCALING_ROWS
from jwerm.online.recipe import Recipe
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.online.timeline import Timeline
from jwerm.weights.grid import require_long_enough


def setup_of(recipe: Recipe, schema: Schema, engine: Engine) -> Setup:
    if schema.shape and not recipe.model.takes_any_shape:
        raise InputError(
            f"Each row of X has shape {schema.shape}, and {recipe.model.name} takes a "
            "table; give X.reshape(len(X), -1), or a flax module as the model."
        )
    if (recipe.loss.predicts_classes or recipe.score.predicts_classes) and schema.classes is None:
        raise InputError(
            "The multinomial loss is for fit, walk_forward, backtest and Forecaster, outside jit, "
            "vmap and grad; call one of those, or train a network on a VectorLoss."
        )
    return Setup(
        loss=recipe.loss,
        features=schema.width,
        engine=engine,
        clock=schema.clock or NO_CLOCK,
        seeds=recipe.seeds,
        max_rows=recipe.max_rows,
        names=schema.names,
        first_rows=FIRST_ROWS,
        one_design=schema.many_targets,
        tuned=recipe.tuned,
        shape=schema.shape,
        classes=max(len(schema.classes or ()), 1),
        class_order=tuple(in_sorted_order(schema).tolist()),
        shifts=schema.shifts,
    )


def require_targets(data: Data, recipe: Recipe) -> None:
    """Refuse targets that a loss or a classifier cannot take."""
    losses = {f"the {loss}": loss for loss in (recipe.loss, recipe.score) if loss.domain}
    if recipe.model.classifies:
        losses["a classifier"] = ZeroOne()
    for name, loss in losses.items():
        if (at := data.first_target(loss.refuses)) is not None:
            row, column = divmod(at, data.target.width)
            raise InputError(
                f"{data.target.place(column)} holds {data.targets[at]:g} in row {row}, but {name} "
                f"takes {loss.domain}; recode the target, or choose another loss or model."
            )


def require_clock(recipe: Recipe, timeline: Timeline, schema: Schema) -> None:
    """Refuse durations that the rows' times cannot measure, or that are far too short for them."""
    if (recipe.counts_time or timeline.counts_time) and not schema.per_second:
        found = "time holds plain numbers" if schema.clock else "the rows have no times"
        raise InputError(
            f"A duration is given, but {found}; give time as dates or timestamps, or count in rows."
        )
    require_long_enough(recipe.weights, schema.spacing)


def place_of_level(level: float, levels: tuple[float, ...]) -> int:
    if not np.isscalar(level) or level not in levels:
        asked = f"only {', '.join(f'{v:g}' for v in levels)}" if levels else "none"
        raise InputError(
            f"There is no interval at level {level!r:.60}: the run was asked for {asked}. "
            "Name it in level=[...]."
        )
    return levels.index(level)


def bytes_kept(recipe: Recipe, timeline: Timeline, schema: Schema, rows: int) -> int:
    """Estimate the memory of all that a backtest has learnt and summed by its end."""
    features, series = schema.table_width, schema.count
    summaries = len(recipe.memories) if recipe.is_least_squares else recipe.schemes
    of_model = 4 * (summaries + 3) * (features + 3) ** 2
    of_series = 1500 + 160 * (features + 3) + 110 * recipe.schemes
    of_row = 170 + 48 * bool(recipe.levels)
    if families := recipe.families_on(timeline):
        banks = 2 if families.has_layer and rows > FIRST_REFIT * series else 1
        of_model += 4 * banks * len(families.bank) * (features + 4) ** 2
        of_series += 4700  # The mixers of the banks and of the families.
        of_row += 8 * (features + 5) * families.has_layer
    rows_held = min(rows, SCALING_ROWS * series)
    arrays = timeline.models(series) * of_model + series * of_series + rows_held * of_row
    return arrays + arrays // 7  # The scores' copies, and the gaps that the allocator leaves.


def require_memory(
    keep: frozenset[str],
    rows: int,
    schemes: int,
    features: int,
    models: int = 1,
    series: int | None = None,
    kept: int = 0,
) -> None:
    """Refuse outputs, or a grid, that would not fit in the memory that is free now.

    The bytes are measured peaks, and a test holds their sum to what a panel takes.

    Args:
        rows: How many are to be forecast. With none, only the fits count.
        models: How many are stepped at once.
        series: How many are stepped at once; by default, one for each model.
        kept: The `bytes_kept` of a backtest.
    """
    series = min(models if series is None else series, rows)
    bytes_a_fit = {"predictions": 9, "leverage": 8, "coefficients": 8 * (1 + features)}
    outputs = rows * schemes * sum(bytes_a_fit[name] for name in keep)
    fits = 16 * models * schemes * (features + 3) ** 2
    mixes_and_scores = series * (90_000 + 700 * schemes)
    block = 32 * schemes * min(rows, 32 * series)
    working = fits + mixes_and_scores + block + kept
    what, remedy = "Fitting", "use fewer series, schemes or features"
    if outputs > working:
        what = f"The {' and '.join(sorted(keep))} of {rows:,} rows under"
        remedy = "keep fewer outputs, use fewer schemes or rows, or call backtest, which streams"
    require_room(outputs + working, f"{what} {schemes:,} schemes", remedy)
