"""``backtest``: fit a grid at every row, choose among it online, and say what that gained."""

from collections.abc import Iterable, Iterator
from typing import Any

from jwerm import backends
from jwerm.api.result import Backtest
from jwerm.common.arrays import Flags
from jwerm.common.progress import Bar, running
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Built, Given, read_first
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Data, Rows
from jwerm.data.stored import paths_of
from jwerm.errors import InputError, TooFewRowsError
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.baselines import Baselines
from jwerm.evaluation.outputs import Outputs
from jwerm.evaluation.recorder import Recorder
from jwerm.evaluation.schemes import describe
from jwerm.evaluation.scores import Scores
from jwerm.evaluation.survey import survey
from jwerm.models.estimator.model import Estimator
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.options import require_memory, require_outputs, require_targets
from jwerm.online.pipeline import Pipeline, State
from jwerm.online.recipe import Recipe
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.screen.outliers import FIRST_ROWS, FIRST_TIMES
from jwerm.online.timeline import Timeline
from jwerm.online.walker import Walker
from jwerm.persist.checkpoint import Checkpoint
from jwerm.persist.run_hash import identity
from jwerm.weights import Expanding, Weights, counts_time


@backends.collective
def backtest(
    X: Any,
    y: Any,
    weights: Weights | None = None,
    model: Any = None,
    *,
    loss: Any = None,
    score: Any = None,
    lags: Lags = None,
    calendar: Names = None,
    features: Names = None,
    categories: Names = None,
    time: Any = None,
    series: Any = None,
    pooled: bool = False,
    memory: str | None = None,
    sample_weight: Any = None,
    score_weight: Any = None,
    missing: Codes = None,
    delay: Any = 1,
    refit_every: Any = "auto",
    select: str | Gradient = "mix",
    level: Any = None,
    current: Weights | None = None,
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    seed: Any = 0,
    engine: str = "auto",
    devices: Any = None,
    checkpoint: Any = None,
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
    recipe = Recipe.of(weights, model, loss, score, seed, select, level, max_rows)
    timeline = Timeline.checked(delay, refit_every, pooled, memory, recipe.method.is_costly)
    needs_time = recipe.counts_time or timeline.counts_time or is_timed(current)
    request = Request.checked(features, categories, lags, calendar, delay, timeline.pooled)
    outputs = require_outputs(keep, recipe.method)
    with Checkpoint.kept(checkpoint, *paths_of(X)) as saving:
        given = Given(X, y, time, series, sample_weight, score_weight)
        built = read_first(given, request, Missing.checked(missing), needs_time)
        stream = Pipeline(recipe, timeline, built.data.schema, backends.choose(engine, devices))
        built = built._replace(data=timeline.arrange(built.data))
        return run(stream, built, current, outputs, progress, saving)[0]


def run(
    stream: Pipeline,
    built: Built,
    current: Weights | None,
    keep: frozenset[str],
    progress: bool,
    checkpoint: Checkpoint | None,
    pause: int | None = None,
) -> tuple[Backtest, State, Outputs]:
    """Feed a fresh stream the whole of the arranged data, and score it.

    The state that comes back is the one after ``pause`` rows of the sweep, by default all of them.
    """
    data = built.data
    pause = len(data) if pause is None else pause
    recipe, timeline, sweep = stream.recipe, stream.timeline, stream.sweep
    models = timeline.models(data.schema.count)
    require_memory(keep, len(data), recipe.schemes, sweep.features, models, data.schema.count)
    purpose = f"a backtest {timeline}"
    data.require_rows(FIRST_ROWS + 1, timeline.rows_needed(FIRST_ROWS), purpose)
    require_targets(data, recipe.method, recipe.score)
    if checkpoint and isinstance(recipe.method.model, Estimator):
        raise InputError(
            "A checkpoint cannot hold fitted estimators, for it holds no code; leave it out, or "
            "choose a linear model, a basis or a network."
        )
    swept = data.swept()
    rival, name = (None, None) if current is None else _rival(current, stream, swept)
    size, done = sweep.block_size(keep, data.schema.count, data.abreast), 0
    ongoing = _Ongoing(stream, swept, keep, rival)
    scores, outputs = ongoing.scores, ongoing.outputs
    if checkpoint:
        same = identity(stream, swept, current, keep, size, pause)
        done = checkpoint.resume(same, ongoing, swept, outputs.columns)
    paused = ongoing.state
    with running(len(data), progress) as bar:
        blocks = (block for block in _cut(swept.blocks(size), pause) if block.start >= done)
        for block in ongoing.advance(swept, blocks, bar, overlapped=len(data) > size):
            if block.stop > pause:  # A checkpoint from here on would have lost that state.
                continue
            paused = ongoing.state
            if checkpoint and checkpoint.is_due(block.stop):
                ongoing.settle()
                checkpoint.save()
    if swept is not data and data.order is not None:
        outputs.unsort(data.order)
    sweep.require_a_fit(bool(scores.scored_rows.any()))
    if not scores.scored_rows.any():
        raise TooFewRowsError(
            f"Too few rows: none of the {len(data):,} is left to score, for {purpose} first "
            f"fits up to {rows_to_warm_up(sweep.features):,} complete rows"
            f"{f' at {FIRST_TIMES} times or more' * (data.time is not None)}"
            f"{' of each series' * (models > 1)}. Give a longer history or fewer features"
            f"{', or pool the series' * (models > 1)}."
        )
    result = Backtest(built, stream, ongoing.state, scores, outputs, ongoing.recorder, name)
    return result, paused, outputs


def _cut(blocks: Iterable[slice], place: int) -> Iterator[slice]:
    """Part the block that runs across a place."""
    for block in blocks:
        if block.start < place < block.stop:
            yield from (slice(block.start, place), slice(place, block.stop))
        else:
            yield block


class _Ongoing:
    """All that changes as a backtest runs. A checkpoint saves its attributes, and theirs."""

    def __init__(
        self, stream: Pipeline, data: Data, keep: frozenset[str], rival: Walker | None
    ) -> None:
        recipe, found = stream.recipe, survey(data, stream.timeline)
        is_screened = found.set_aside.size or found.recurred.size
        unscreened = _alone(Expanding(), stream, data) if is_screened else None
        baselines = Baselines(recipe.method.loss, recipe.score, found, unscreened)
        self.scores = Scores(data, stream, found.set_aside, baselines)
        self.outputs = Outputs(data, recipe, keep, found)
        self.recorder = Recorder(data, stream, found.set_aside, self.scores.dates)
        state = stream.start(data.schema.count)
        self.state = state._replace(screening=state.screening.trusting(data.schema))
        self._stream, self._rival = stream, rival
        self._wanted = {*keep, *["stale"] * isinstance(recipe.method.model, Estimator)}

    def advance(
        self, data: Data, blocks: Iterable[slice], bar: Bar, overlapped: bool
    ) -> Iterator[slice]:
        """Gives each block once it is done. The next may be under way, but has changed nothing."""

        def read(block: slice) -> tuple[Rows, Flags, Any]:
            bar.begin(block)
            rows = data.read(at := data.at(block))
            marks = self.recorder.choose(self.scores.dates_of(at), rows)
            return rows, marks.flags, (block, at, rows, marks)

        steps = self._stream.steps(self.state, map(read, blocks), self._wanted, overlapped)
        for self.state, step, (block, at, rows, marks) in steps:
            current = self._rival.advance(rows, ()).predictions[0] if self._rival else None
            self.recorder.add(rows, marks, step)
            self.scores.add(at, rows, step, current)
            self.outputs.add(at, rows, step)
            yield block

    def settle(self) -> None:
        """Leave nothing half done, before a save."""
        self.recorder.sum_up()

    def restored(self) -> None:
        """Fill the caches, which are not saved."""
        self.state = self.state._replace(fits=self._stream.sweep.restored(self.state.fits))
        for walker in filter(None, (self._rival, self.scores.baselines.full_history)):
            walker.state = walker.sweep.restored(walker.state)


def is_timed(current: Any) -> bool:
    return isinstance(current, Weights) and counts_time(current)


def _rival(current: Any, stream: Pipeline, data: Data) -> tuple[Walker, str]:
    if not isinstance(current, Weights) or len(current) != 1:
        raise InputError(
            f"current is {current!r:.60}; give the one scheme that you use, such as "
            "jwerm.Window(250)."
        )
    walker, ages = _alone(current, stream, data), Ages(data, stream.timeline.pooled)
    return walker, str(describe(current, stream.recipe.plain_method, ages)["label"][0])


def _alone(scheme: Weights, stream: Pipeline, data: Data) -> Walker:
    """One scheme, fitted to the rows as they are."""
    recipe = stream.recipe
    return Walker(
        data, stream.timeline, scheme, recipe.plain_method, stream.engine, recipe.max_rows
    )
