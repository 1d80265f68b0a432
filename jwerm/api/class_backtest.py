"""A backtest under the multinomial loss, and its result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jwerm.common.arguments import Column, Features
from jwerm.common.arrays import Reals
from jwerm.common.progress import running
from jwerm.common.resources import require_room
from jwerm.data.classes import as_numbers, in_sorted_order, labelled, sorted_classes
from jwerm.data.design import holes
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Built
from jwerm.errors import InputError, TooFewRowsError
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.classes import FORECASTS, ClassScores
from jwerm.evaluation.current import Current
from jwerm.evaluation.giveaways import find_giveaways
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.history.advancing import ForecastTable
from jwerm.history.ahead import forecast_ahead, newest_times, read_ahead
from jwerm.online.chunks import ChunkedState
from jwerm.online.classes.pooling import POOLED, ClassPool
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.pipeline import blocks_of, split_at
from jwerm.online.screen import sentinels
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.persist.checkpoint import Checkpoint
from jwerm.report.classes.verdict import ClassFindings, verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ClassBacktest:
    """Forecasts of n rows among K classes. Print it for the verdict.

    Rows are in the input's order, and classes in sorted order.

    Attributes:
        classes: (K,) the labels.
        probabilities: (n, K). A class has 0 until it has been seen. NaN where a feature is
            missing, or no class is known yet.
        forecast: (n,) the most likely class. With no forecast it is NaN, or None for text.
        scored: (n,) the rows that are complete and past the warm-up.
        new: The scored rows whose class had not been seen before. They count as wrong, and are
            left out of every log loss.
        forecast_loss: The mean log loss.
        accuracy: The share of the scored rows whose forecast was right.
        baselines: The log losses of ``"full history"``, of the classes that have followed the
            ``"last class"``, and of the running ``"frequencies"``.
        baseline_loss: That of full history.
        accuracies: Those of full history, of repeating the last class, and of the commonest one.
        gain: The share of full history's log loss that was saved, with a 95% confidence interval.
        schemes: One row a scheme, with its ``loss`` and its ``share`` of the latest mix.
        loss: (G,) each scheme's log loss.
        powers: The latest power of each forecast in the logarithmic pool.
        by_series: One row for each series of a panel, with its ``loss`` and ``accuracy``; or None.
        set_aside: The rows that were not learnt from, because of an outlier.
        giveaways: The features that give the target away.
        notes: The verdict's remarks on the input and on the fits.
        feature_names, left_out, index: As in a :class:`Backtest`.
    """

    def __init__(
        self, built: Built, pipeline: ForecastPipeline, state: ForecastState, scores: ClassScores
    ) -> None:
        data, pool, delay = built.data, pipeline.aggregator, pipeline.timeline.delay
        assert isinstance(pool, ClassPool)
        self._pipeline, self._state, self._design = pipeline, state, built.design
        self._schema = schema = data.schema
        self.index, self.feature_names = data.index, schema.labels
        self.left_out = built.design.left_out
        self.giveaways = find_giveaways(as_numbers(data), delay.value, delay.is_time)
        self.classes = sorted_classes(schema)
        self.probabilities = scores.table[:, 1 + in_sorted_order(schema)]
        self.forecast = labelled(scores.table[:, 0], schema)
        self.scored, self.new = scores.is_scored, np.flatnonzero(scores.is_new)
        self.set_aside = np.flatnonzero(scores.is_set_aside)

        losses, accuracies = (_named(FORECASTS, own) for own in scores.summary())
        self.baselines, self.accuracies = dict(losses), dict(accuracies)
        self.forecast_loss = self.baselines.pop("forecast")
        self.accuracy = self.accuracies.pop("forecast")
        self.baseline_loss = self.baselines["full history"]
        self.gain = scores.gain()
        self.powers = _named(POOLED, pool.powers(state.aggregator).mean(axis=0))

        count = pipeline.recipe.schemes
        self.loss = scores.scheme_losses / scores.weight_of_losses
        own = {"loss": self.loss, "share": pool.shares(state.aggregator).mean(axis=0)}
        own = {name: values[:count] for name, values in (own | scores.statuses).items()}
        self.schemes = tabulate(
            describe(pipeline.recipe, Ages(data, pipeline.timeline.pooled)) | own
        )
        self.by_series = _by_series(built, scores)

        said = fit_status.sentences(self.schemes, "At some rows, ", pipeline.learner.failure)
        said.pop("separable", None)  # The first rows of a class always are.
        self.notes = [
            *map(str, self.giveaways),
            *said.values(),
            *holes.of_table(data, built.design.calendar),
            *built.design.sentences_on_left_out,
            *built.notes,
            *sentinels.cautions(schema, state.predictor.screen.sentinels.found),
        ]
        self._findings = ClassFindings(
            rows=len(data),
            scored=int(self.scored.sum()),
            classes=len(self.classes),
            new=len(self.new),
            set_aside=len(self.set_aside),
            losses=losses,
            accuracies=accuracies,
            gain=self.gain,
            leading=str(self.schemes.label[self.schemes.share.argmax()]),
            notes=self.notes,
            giveaways=len(self.giveaways),
            schema=schema,
            recipe=pipeline.recipe,
            timeline=pipeline.timeline,
            by_series=self.by_series,
            trail=scores.trail(),
        )

    def plot(self, *which: str) -> "Figure":
        """Draw the backtest as a matplotlib figure.

        Args:
            *which: ``"accuracy"`` or ``"gain"``; by default both.
        """
        from jwerm.report import figures
        from jwerm.report.classes.charts import CHARTS

        return figures.drawn(CHARTS, self._findings, which)

    def predict(self, X: Features, *, time: Column = None, series: Column = None) -> np.ndarray:
        """Name the most likely class of rows that follow the table. The result is not changed.

        Args:
            X: The new rows' features, in the form that the backtest was given.
            time: Their times, or the name of that column of X.
            series: In a panel, the series of each row, or the name of that column of X.
        """
        return labelled(self._ahead(X, time, series)[:, 0], self._schema)

    def predict_proba(self, X: Features, *, time: Column = None, series: Column = None) -> Reals:
        """Give the probabilities of the ``classes`` for such rows, shape (m, K).

        Args:
            X: The new rows' features, in the form that the backtest was given.
            time: Their times, or the name of that column of X.
            series: In a panel, the series of each row, or the name of that column of X.
        """
        return self._ahead(X, time, series)[:, 1 + in_sorted_order(self._schema)]

    def _ahead(self, X: Features, time: Column, series: Column) -> Reals:
        pipeline, schema, state = self._pipeline, self._schema, ChunkedState.whole(self._state)
        earlier = Earlier(newest_times(pipeline, state))
        data, state = read_ahead(pipeline, state, schema, self._design, earlier, X, time, series)
        names = data.schema.series or ()
        if len(names) > schema.count and not pipeline.timeline.pooled:
            raise InputError(
                f"Series {names[schema.count]!r} has no model, for the backtest had no such rows."
            )
        return forecast_ahead(pipeline, state, data)

    def __repr__(self) -> str:
        return verdict(self._findings)


def run_classes(
    pipeline: ForecastPipeline,
    built: Built,
    current: Current,
    keep: frozenset[str],
    progress: bool,
    checkpoint: Checkpoint | None,
    pause: int | None = None,
) -> tuple[ClassBacktest, ForecastState, ForecastTable]:
    """Feed all of the arranged data to a pipeline that has seen no rows, and score it.

    Args:
        current, keep, checkpoint: Those of a backtest of numbers, which are refused if given.
        pause: Where a forecaster's open rows begin.

    Returns:
        The result; the state after ``pause`` rows, by default all; and what was said of each row.
    """
    for name, value in {"current": current, "checkpoint": checkpoint, "keep": keep or None}.items():
        if value is not None:
            raise InputError(f"{name} is not for the multinomial loss; leave it out.")
    timeline, data = pipeline.timeline, built.data
    pause = len(data) if pause is None else pause
    data.require_rows(FIRST_ROWS + 1, timeline.rows_needed(FIRST_ROWS), f"a backtest {timeline}")
    size = min(pipeline.learner.block_size((), data.schema.count, data.abreast), len(data))
    _require_memory(pipeline, len(data), size)
    state, scores = pipeline.init(data.schema.count), ClassScores(pipeline, data)
    paused, rows = state, 0
    with running(len(data), progress) as bar:
        blocks = blocks_of(data, split_at(data.blocks(size), pause), timeline, bar)
        for after, output in pipeline.scan(state, blocks):
            state, rows = after, rows + len(output.block.rows.series)
            paused = state if rows <= pause else paused
            scores.update(output)
    pipeline.learner.require_a_fit(scores.weight_of_losses > 0)
    if not scores.weight_of_losses:
        raise TooFewRowsError(
            f"Too few rows: none of the {len(data):,} is left to score after the warm-up. Give a "
            "longer history or fewer features."
        )
    return ClassBacktest(built, pipeline, state, scores), paused, scores.table


def _require_memory(pipeline: ForecastPipeline, rows: int, block: int) -> None:
    learner, series = pipeline.learner, pipeline.schema.count
    fits = 2 * pipeline.timeline.models(series) * learner.schemes * (learner.features + 2) ** 2
    of_class = 2 * rows + 6 * block * (learner.schemes + len(POOLED)) + 2 * series * learner.outputs
    what = f"A backtest of {rows:,} rows and {learner.outputs:,} classes"
    require_room(8 * learner.outputs * (fits + of_class), what, "use fewer rows, series or classes")


def _named(names: tuple[str, ...], values: Reals) -> Mapping[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _by_series(built: Built, scores: ClassScores) -> Records | None:
    labels, codes = built.data.series_labels, built.data.series
    if labels is None or codes is None:
        return None
    losses, accuracies = np.stack([scores.summary(codes == k) for k in range(len(labels))], axis=1)
    columns = {"rows": np.bincount(codes[scores.is_scored], minlength=len(labels))}
    figures = {"loss": losses[:, 0], "baseline_loss": losses[:, 1], "accuracy": accuracies[:, 0]}
    return tabulate({"series": np.array(labels), **columns, **figures})
