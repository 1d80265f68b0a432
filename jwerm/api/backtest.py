"""``backtest``: fit a grid at every row, choose among it online, and say what that gained."""

from collections.abc import Iterable
from functools import partial
from typing import cast

from jwerm import backends
from jwerm.api.class_backtest import run_classes
from jwerm.api.result import Backtest
from jwerm.common.arguments import Column, DeviceChoice, Features, Length, Numbers, Path, Target
from jwerm.common.progress import running
from jwerm.data.classes import read_built
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Built, Given, read_first
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Data
from jwerm.data.stored import Stored, paths_of
from jwerm.errors import InputError, TooFewRowsError
from jwerm.evaluation.current import Current, checked_current, is_timed
from jwerm.evaluation.evaluation import BacktestState, Evaluation
from jwerm.evaluation.outputs import RowOutputs
from jwerm.evaluation.summary import BacktestSummary
from jwerm.losses import LossChoice
from jwerm.models.named import ModelChoice
from jwerm.online import chunks
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.checks import bytes_kept, require_memory, require_targets
from jwerm.online.chunks import ChunkedState
from jwerm.online.default import forecasting_recipe
from jwerm.online.forecasting import ForecastPipeline
from jwerm.online.pipeline import blocks_of, split_at
from jwerm.online.recipe import KEPT_BY_BACKTEST, MIXED
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.screen.outliers import FIRST_ROWS, FIRST_TIMES
from jwerm.online.timeline import Timeline
from jwerm.persist.checkpoint import Checkpoint
from jwerm.persist.run_hash import identity
from jwerm.weights import Weights


@backends.collective
def backtest(
    X: Features | Stored,
    y: Target,
    weights: Weights | None = None,
    model: ModelChoice = None,
    *,
    loss: LossChoice = None,
    score: LossChoice = None,
    lags: Lags = None,
    calendar: Names = None,
    features: Names = None,
    categories: Names = None,
    time: Column = None,
    series: Column = None,
    pooled: bool = False,
    memory: str | None = None,
    sample_weight: Column = None,
    score_weight: Column = None,
    missing: Codes = None,
    delay: Length = 1,
    refit_every: Length = "auto",
    select: str | Gradient = "mix",
    level: Numbers | None = None,
    current: Current = None,
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    seed: Numbers = 0,
    engine: str = "auto",
    devices: DeviceChoice = None,
    checkpoint: Path | None = None,
    progress: bool = True,
) -> Backtest:
    """Find how much of the past to remember, and forecast every row with no look-ahead.

    With neither ``weights`` nor ``model``, 15 half-lives are crossed with six penalties, and mixed
    with Kalman filters and a ReLU layer. With either, the other is those half-lives or
    ``Linear()``. Whatever is fitted, rows with an outlier are set aside, and the baselines join the
    mix.

    Args:
        X: Features, shape (n, p): an array, a data frame or a dict of columns. It may also be a
            Parquet file, a folder of them or a ``pyarrow.dataset.Dataset``, which may be larger
            than memory. Columns of text and of categories get a 0/1 feature a level.
        y: The target, shape (n,), or (n, K) for K targets. It may also be the name of a column of
            X. The other columns are then chosen as the command chooses them, so counters,
            identifiers and columns that are mostly gaps are left out.
        weights: The grid of schemes.
        model: A ``Linear``, a ``Kalman``, a ``Basis``, an ``MLP``, a flax module, or an estimator
            whose ``fit`` takes ``sample_weight``. ``"linear"`` is the default without its layer.
        loss: The loss to train on: any that :func:`walk_forward` takes. By default it is squared,
            or for a classifier logistic. Under ``"multinomial"``, y holds labels, and the result
            is a :class:`ClassBacktest`.
        score: The loss to report and to choose by, if not ``loss``. It may also be ``"zero-one"``.
        lags: Earlier values as features: ``[1, 7]`` periods of the table's calendar, a length such
            as ``"1y"``, or another column's, such as ``"price:1"``.
        calendar: ``"auto"``, or any of ``"hour"``, ``"weekday"``, ``"weekend"``, ``"month"``,
            ``"season"`` and a place's public holidays, such as ``"holidays:US"``.
        features: The columns of X to use, whatever they look like.
        categories: Columns of numbers that are codes for categories.
        time: Each row's date, timestamp or number, or the name of that column of X. Without it,
            the oldest row must come first.
        series: Each row's label in a panel, or the name of that column of X.
        pooled: Whether to fit one model to all series, instead of one to each.
        memory: In a panel, choose the memory for each ``"series"``, or one that is ``"shared"``.
            By default it goes with the model.
        sample_weight: Each row's own weight, which multiplies the scheme's, or the name of that
            column of X.
        score_weight: Each row's weight in the losses and in choosing; by default ``sample_weight``.
        missing: A number that stands for a missing value, such as ``-999``, or a list of them. An
            undeclared one is set aside, and refused if it recurs; ``"none"`` says that it is real.
        delay: Row t is forecast from the targets of rows up to ``t - delay``. Given ``time``, it
            counts distinct times or is a duration such as ``"2d"``.
        refit_every: Refit at rows 0, k, 2k, ... and use that fit until the next. It counts like
            ``delay``. ``"auto"`` is every row, or for networks and estimators eight refits each
            time that the history doubles.
        select: How to make one forecast of the schemes' predictions: ``"mix"``, ``"leader"``,
            ``"gradient"`` or a :class:`Gradient`.
        level: Percentages for prediction intervals, such as ``[80, 95]``.
        current: The one scheme that you use today, to measure the gain over. It is fitted to the
            rows as they are, unpenalised or with the first setting of ``model``. It may also be
            your own forecasts, in the shape of y.
        keep: What to keep of every scheme at every row: any of ``"predictions"``,
            ``"coefficients"`` and ``"leverage"``. Without them, memory does not grow with rows
            times schemes. ``"mix_coefficients"`` keeps those behind each forecast.
        max_rows: Whatever is refitted from rows sees no more than this many of the newest.
            ``schemes.weight_lost`` reports the share of weight that is cut off.
        seed: The seed for networks and the ReLU layer, and for estimators that have none. A list
            is crossed with networks.
        engine: ``"auto"``, ``"native"`` or ``"xla"``.
        devices: Spread the work over ``"all"`` of JAX's devices, so many of them, or a list.
        checkpoint: A file to save progress in. After an interruption, the same call goes on from
            there to the same result. It is deleted once the run has succeeded.
        progress: Whether to show a bar on long runs.

    Raises:
        InputError: If an argument cannot be used, no row can be scored, or the outputs would not
            fit in memory.

    Example:
        >>> import numpy as np
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
        >>> result = backtest(x, np.linspace(-3, 3, 2000) * x + noise)
        >>> result.forecast_loss < result.baseline_loss / 3
        True
    """
    recipe = forecasting_recipe(
        weights,
        model,
        loss=loss,
        score=score,
        select=select,
        level=level,
        max_rows=max_rows,
        seed=seed,
    )
    timeline = Timeline.checked(delay, refit_every, pooled, memory, recipe.model.is_costly)
    needs_time = recipe.counts_time or timeline.counts_time or is_timed(current)
    request = Request.checked(features, categories, lags, calendar, delay, timeline.pooled)
    kept = recipe.wanted(keep, KEPT_BY_BACKTEST)
    with Checkpoint.kept(checkpoint, *paths_of(X)) as saving:
        given = Given(X, y, time, series, sample_weight, score_weight)
        codes, has_classes = Missing.checked(missing), recipe.loss.predicts_classes
        read = partial(read_first, request=request, missing=codes, needs_time=needs_time)
        built = read_built(given, read, codes) if has_classes else read(given)
        pipeline = ForecastPipeline(
            recipe, timeline, built.data.schema, backends.choose(engine, devices)
        )
        built = built._replace(data=timeline.arrange(built.data))
        if has_classes:
            return cast(Backtest, run_classes(pipeline, built, current, kept, progress, saving)[0])
        result, _, _ = run(pipeline, built, current, kept, progress, saving)
    return result


def run(
    pipeline: ForecastPipeline,
    built: Built,
    current: Current,
    keep: frozenset[str],
    progress: bool,
    checkpoint: Checkpoint | None,
    pause: int | None = None,
) -> tuple[Backtest, ChunkedState, RowOutputs]:
    """Feed all of the arranged data to a pipeline that has seen no rows, and score it.

    Args:
        pause: Where a forecaster's open rows begin, for it goes on from the state before them.
            That state is in one chunk.

    Returns:
        The result; the pipeline's state after ``pause`` rows, by default all; and the rows'
        forecasts and intervals.
    """
    data = built.data
    at_once = data.schema.count
    if pause is None and not pipeline.timeline.coupled:
        at_once = min(at_once, chunks.SERIES_IN_CHUNK)
    _require_runnable(pipeline, data, keep, at_once, checkpoint)
    pause = len(data) if pause is None else pause
    size = pipeline.learner.block_size(keep, at_once, data.abreast)
    fed = data.swept()
    compared = checked_current(current, data, pipeline.recipe.loss)
    evaluation = Evaluation(pipeline, fed, keep, compared)
    state = BacktestState(0, ChunkedState.init(pipeline, at_once), evaluation.init())
    if checkpoint:
        saved = checkpoint.resume(identity(pipeline, fed, compared, keep, size, pause), fed, state)
        if saved is not None:
            learnt = saved.pipeline.mapped(pipeline.restored)
            state = BacktestState(saved.rows, learnt, evaluation.restored(saved.evaluation))

    paused, resumed_at = state.pipeline, state.rows
    with running(len(data), progress) as bar:
        runs = split_at(split_at(fed.blocks(size), pause), resumed_at)
        pieces = (at for at in runs if at.start >= resumed_at)
        blocks = map(evaluation.marked, blocks_of(fed, pieces, pipeline.timeline, bar))
        prefetch = len(data) > size
        scan = chunks.scan(pipeline, state.pipeline, blocks, evaluation.want, prefetch)
        for learnt, output in scan:
            rows = state.rows + len(output.block.rows.series)
            state = BacktestState(rows, learnt, evaluation.update(state.evaluation, output))
            if rows <= pause:  # A later checkpoint would have lost the paused state.
                paused = learnt
                if checkpoint:
                    checkpoint.save_if_due(state)

    has_scored_rows = bool(state.evaluation.scores.scored_rows.any())
    _require_scored_rows(pipeline, data, has_scored_rows, not isinstance(compared, Weights | None))
    summary = BacktestSummary(pipeline, evaluation, state, data, fed)
    return Backtest(built, pipeline, state.pipeline, summary), paused, summary.rows


def _require_runnable(
    pipeline: ForecastPipeline,
    data: Data,
    keep: frozenset[str],
    at_once: int,
    checkpoint: Checkpoint | None,
) -> None:
    recipe, timeline, features = pipeline.recipe, pipeline.timeline, pipeline.learner.features
    kept = bytes_kept(recipe, timeline, data.schema, len(data))
    models = timeline.models(at_once)
    require_memory(keep - {MIXED}, len(data), recipe.schemes, features, models, at_once, kept)
    data.require_rows(FIRST_ROWS + 1, timeline.rows_needed(FIRST_ROWS), f"a backtest {timeline}")
    require_targets(data, recipe)
    if checkpoint and recipe.model.keeps_objects:
        raise InputError(
            "A checkpoint cannot hold fitted estimators, for it holds no code; leave it out, or "
            "choose a linear model, a basis or a network."
        )


def _require_scored_rows(
    pipeline: ForecastPipeline, data: Data, has_scored_rows: bool, has_own_forecasts: bool
) -> None:
    pipeline.learner.require_a_fit(has_scored_rows)
    if has_scored_rows:
        return
    warm_up = f"{rows_to_warm_up(pipeline.learner.features):,} complete rows"
    remedy = "Give a longer history or fewer features"
    if has_own_forecasts:
        remedy = "Only rows with a value of current are scored, so give those for later rows too"
    if data.time is not None:
        warm_up += f" at {FIRST_TIMES} times or more"
    if pipeline.timeline.models(data.schema.count) > 1:
        warm_up += " of each series"
        remedy += ", or pool the series"
    raise TooFewRowsError(
        f"Too few rows: none of the {len(data):,} is left to score, for a backtest "
        f"{pipeline.timeline} first fits up to {warm_up}. {remedy}."
    )
