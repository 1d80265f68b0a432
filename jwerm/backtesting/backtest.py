"""``backtest``: fit a grid at every row, mix it online, and say what that gained."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jwerm import engines
from jwerm.backtesting.options import (
    require_max_rows,
    require_memory,
    require_model,
    require_outputs,
)
from jwerm.backtesting.progress import blocks_with_progress
from jwerm.backtesting.recipe import Recipe
from jwerm.backtesting.result import Backtest
from jwerm.backtesting.schemes import describe
from jwerm.backtesting.scores import Scores
from jwerm.backtesting.stream import Stream
from jwerm.backtesting.timeline import Timeline
from jwerm.engines.interface import Answers
from jwerm.errors import InputError
from jwerm.features.data import read_data
from jwerm.features.screen import FIRST_ROWS
from jwerm.models import Linear
from jwerm.weights import Weights


def backtest(
    X: Any,
    y: Any,
    weights: Weights | None = None,
    model: Linear | None = None,
    *,
    delay: int = 1,
    refit_every: int = 1,
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> Backtest:
    """Find how much of the past to remember, and forecast every row with no look-ahead.

    With neither ``weights`` nor ``model``, 15 half-lives are crossed with six penalties, rows with
    absurd cells are set aside, and the last known value joins the mix. With either, the other is
    those half-lives or ``Linear()``, rows are taken as they are, and full history joins the mix.

    The other arguments are those of :func:`walk_forward`, except that ``"predictions"`` too are
    kept only if named in ``keep``. Without them, memory does not grow with rows times schemes.

    Raises:
        InputError: If an argument cannot be used, no row can be scored, or the outputs would not
            fit in memory.

    Example:
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
        >>> result = backtest(x, np.linspace(-3, 3, 2000) * x + noise)
        >>> result.forecast_loss < result.baseline_loss / 3
        True
    """
    data, timeline = read_data(X, y), Timeline.checked(delay, refit_every)
    features, outputs = data.schema.width, require_outputs(keep)
    model = None if model is None else require_model(model, features)
    recipe = Recipe.of(weights, model, require_max_rows(max_rows))
    stream = Stream(recipe, timeline, features, engines.choose(engine))
    require_memory(outputs, len(data), recipe.schemes, features)
    purpose = f"a backtest {timeline}"
    data.require_rows(FIRST_ROWS + 1, timeline.first_row_with(FIRST_ROWS) + 1, purpose)
    table = describe(recipe.weights, recipe.penalties, len(data), recipe.max_rows)

    forecast, sweep = np.empty(len(data)), stream.mix.sweep
    scores = Scores(sweep.schemes, recipe.baseline, timeline.delay)
    kept = {name: Answers.room(name, recipe.schemes, len(data), features) for name in outputs}
    for at, rows in blocks_with_progress(data, sweep.block_size(outputs), progress):
        step = stream.advance(rows, outputs)
        forecast[at] = step.forecast
        scores.add(at.start, rows, step)
        for name, whole in kept.items():
            whole[:, at] = getattr(step.answers, name)[: recipe.schemes]
    record = scores.close(stream.set_aside)
    if not record.losses.rows:
        raise InputError(
            f"Too few rows: none of the {len(data):,} is left to score, for {purpose} first "
            f"fits up to {max(FIRST_ROWS, 2 * features + 1):,} complete rows. Give a longer "
            "history or fewer features."
        )
    return Backtest(data, stream, forecast, record, table, kept)
