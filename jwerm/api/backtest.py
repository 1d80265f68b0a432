"""``backtest``: fit a grid at every row, choose among it online, and say what that gained."""

from collections.abc import Iterable, Iterator

from jwerm import backends
from jwerm.api.result import Backtest
from jwerm.common.arguments import Column, DeviceChoice, Features, Length, Numbers, Path, Target
from jwerm.common.progress import running
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Built, Given, read_first
from jwerm.data.missing import Codes, Missing
from jwerm.data.stored import Stored, paths_of
from jwerm.errors import InputError, TooFewRowsError
from jwerm.evaluation.evaluation import Evaluation
from jwerm.evaluation.outputs import Outputs
from jwerm.losses import LossChoice
from jwerm.models.named import ModelChoice
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.checks import require_memory, require_targets
from jwerm.online.default import forecasting_recipe
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.pipeline import blocks_of
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.screen.outliers import FIRST_ROWS, FIRST_TIMES
from jwerm.online.timeline import Timeline
from jwerm.persist.checkpoint import Checkpoint
from jwerm.persist.run_hash import identity
from jwerm.weights import Weights, counts_time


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
    current: Weights | None = None,
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    seed: Numbers = 0,
    engine: str = "auto",
    devices: DeviceChoice = None,
    checkpoint: Path | None = None,
    progress: bool = True,
) -> Backtest:
    """Find how much of the past to remember, and forecast every row with no look-ahead.

    With neither ``weights`` nor ``model``, 15 half-lives are crossed with six penalties. With
    either, the other is those half-lives or ``Linear()``. Whatever is fitted, rows with an outlier
    are set aside, and the baselines join the mix.

    The arguments not listed are those of :func:`walk_forward`, except that ``"predictions"`` too
    are kept only if named in ``keep``. Without them, memory does not grow with rows times schemes.

    Args:
        X: Also a Parquet file, a folder of them or a ``pyarrow.dataset.Dataset``, which may be
            larger than memory. Columns of text and of categories get a 0/1 feature a level.
        y: Also the name of a column of X. Its other columns are then chosen as the command chooses
            them, so counters, identifiers and columns that are mostly gaps are left out.
        lags: Earlier values as features: ``[1, 7]`` periods of the table's calendar, a length such
            as ``"1y"``, or another column's, such as ``"price:1"``.
        calendar: ``"auto"``, or any of ``"hour"``, ``"weekday"``, ``"weekend"``, ``"month"``,
            ``"season"`` and a place's public holidays, such as ``"holidays:US"``.
        features: The columns of X to use, whatever they look like.
        categories: Columns of numbers that are codes for categories.
        score: The loss to report and to choose by, if not ``loss``. It may also be ``"zero-one"``.
        memory: In a panel, choose the memory for each ``"series"``, or one that is ``"shared"``.
            By default it goes with the model.
        score_weight: Each row's weight in the losses and in choosing; by default ``sample_weight``.
        missing: A number that stands for a missing value, such as ``-999``, or a list of them. An
            undeclared one is set aside, and refused if it recurs; ``"none"`` says that it is real.
        select: ``"mix"``, ``"leader"``, ``"gradient"`` or a :class:`Gradient`.
        level: Percentages for prediction intervals, such as ``[80, 95]``.
        current: The one scheme that you use today, to measure the gain over. It is fitted to the
            rows as they are, unpenalised or with the first setting of ``model``.
        checkpoint: A file to save progress in. After an interruption, the same call goes on from
            there to the same result. It is deleted once the run has succeeded.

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
    outputs = recipe.wanted(keep)
    with Checkpoint.kept(checkpoint, *paths_of(X)) as saving:
        given = Given(X, y, time, series, sample_weight, score_weight)
        built = read_first(given, request, Missing.checked(missing), needs_time)
        pipeline = ForecastPipeline(
            recipe, timeline, built.data.schema, backends.choose(engine, devices)
        )
        built = built._replace(data=timeline.arrange(built.data))
        return run(pipeline, built, current, outputs, progress, saving)[0]


def run(
    pipeline: ForecastPipeline,
    built: Built,
    current: Weights | None,
    keep: frozenset[str],
    progress: bool,
    checkpoint: Checkpoint | None,
    pause: int | None = None,
) -> tuple[Backtest, ForecastState, Outputs]:
    """Feed a fresh stream the whole of the arranged data, and score it.

    The state that comes back is the one after ``pause`` rows of the sweep, by default all of them.
    """
    data = built.data
    pause = len(data) if pause is None else pause
    recipe, timeline, learner = pipeline.recipe, pipeline.timeline, pipeline.learner
    models = timeline.models(data.schema.count)
    require_memory(keep, len(data), recipe.schemes, learner.features, models, data.schema.count)
    purpose = f"a backtest {timeline}"
    data.require_rows(FIRST_ROWS + 1, timeline.rows_needed(FIRST_ROWS), purpose)
    require_targets(data, recipe)
    if checkpoint and recipe.model.keeps_objects:
        raise InputError(
            "A checkpoint cannot hold fitted estimators, for it holds no code; leave it out, or "
            "choose a linear model, a basis or a network."
        )
    swept = data.swept()
    size, done = learner.block_size(keep, data.schema.count, data.abreast), 0
    evaluation = Evaluation(pipeline, swept, keep, current)
    scores, outputs = evaluation.scores, evaluation.outputs
    if checkpoint:
        same = identity(pipeline, swept, current, keep, size, pause)
        done = checkpoint.resume(same, evaluation, swept, outputs.columns)
    paused = evaluation.state
    with running(len(data), progress) as bar:
        runs = (run for run in _cut(swept.blocks(size), pause) if run.start >= done)
        blocks = map(evaluation.marked, blocks_of(swept, runs, timeline, bar))
        scan = pipeline.scan(evaluation.state, blocks, evaluation.want, prefetch=len(data) > size)
        for state, output in scan:
            evaluation.update(state, output)
            done += len(output.block.rows.series)
            if done > pause:  # A checkpoint from here on would have lost that state.
                continue
            paused = state
            if checkpoint and checkpoint.is_due(done):
                evaluation.settle()
                checkpoint.save()
    if swept is not data and data.order is not None:
        outputs.unsort(data.order)
    learner.require_a_fit(bool(scores.scored_rows.any()))
    if not scores.scored_rows.any():
        raise TooFewRowsError(
            f"Too few rows: none of the {len(data):,} is left to score, for {purpose} first "
            f"fits up to {rows_to_warm_up(learner.features):,} complete rows"
            f"{f' at {FIRST_TIMES} times or more' * (data.time is not None)}"
            f"{' of each series' * (models > 1)}. Give a longer history or fewer features"
            f"{', or pool the series' * (models > 1)}."
        )
    result = Backtest(built, pipeline, evaluation)
    return result, paused, outputs


def _cut(blocks: Iterable[slice], place: int) -> Iterator[slice]:
    """Part the block that runs across a place."""
    for block in blocks:
        if block.start < place < block.stop:
            yield from (slice(block.start, place), slice(place, block.stop))
        else:
            yield block


def is_timed(current: Weights | None) -> bool:
    return isinstance(current, Weights) and counts_time(current)
