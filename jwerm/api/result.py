"""The result of a backtest."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common.arguments import Column, Features
from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import MOST_NAMED
from jwerm.data.design import holes
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Built
from jwerm.data.overlapping import find_overlap
from jwerm.errors import InputError
from jwerm.evaluation.changes.table import Changes
from jwerm.evaluation.findings import Findings, NamedRows
from jwerm.evaluation.giveaways import find_giveaways
from jwerm.evaluation.schemes import Records
from jwerm.evaluation.summary import BacktestSummary
from jwerm.evaluation.trail import Trail
from jwerm.evaluation.turnover import rows_before, turnover
from jwerm.history.ahead import forecast_ahead, newest_times, read_ahead
from jwerm.online.checks import place_of_level
from jwerm.online.chunks import ChunkedState
from jwerm.online.forecasting import ForecastPipeline
from jwerm.online.screen import sentinels
from jwerm.report.verdict import verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Backtest:
    """Forecasts for n rows, and the record of G schemes. Print it for the verdict.

    Rows are in the input's order; with K targets, arrays have an axis of K after the first. Every
    loss is a mean of the run's ``score`` over the same ``scored`` rows. In a panel with a memory
    for each series, shares are their means and the half-life their median.

    Attributes:
        forecast: (n,) what was predicted for each row. NaN in the warm-up, and where a feature is
            missing.
        forecast_loss: The loss of ``forecast``.
        baselines: The losses of ``"full history"``, the ``"last value"``, the running ``"mean"``
            and, where there is a season, ``"seasonal"`` naive. They take the rows as they are.
        baseline_loss: The loss of full history.
        last_value_loss: The loss of the last value.
        season: The length of the season in distinct times, or None.
        current_loss: The loss of the ``current`` setting, if one was named.
        gain: The share of full history's loss that the forecast saved, with a 95% confidence
            interval. Rows that are set aside are left out.
        gain_over_current: The same for the ``current`` setting, if one was named.
        forgetting_helps: Whether the data support a gain over every scheme that forgets nothing.
        experts: One row for each ``family`` in the mix, with its ``loss`` and its ``share`` of the
            latest forecast. The other shares, and the half-life, are those within the memory grid.
        sources: ``gain.estimate``, split among ``"shrinkage"``, ``"persistence"`` of the errors,
            ``"drift"`` and ``"nonlinearity"``.
        loss: (G,) each scheme's loss. Its minimum is hindsight: nobody could have picked it then.
        schemes: One row a scheme, with the half-life in steps that its ``memory`` is worth, its
            ``loss``, its ``ordinary_loss`` on the rows that are not set aside, its ``share``
            of the latest forecast, and the scored rows at which it had ``no_fit`` or was
            ``shrunk``.
        giveaways: The features that give the target away.
        overlap: If the targets overlap beyond the delay, the ``delay`` that they need; else None.
        score: The name of the loss by which the run was scored.
        retraining: For the user's estimator, each scheme's loss at slower cadences; else None.
        half_life: The memory of the latest forecast, in distinct times: the share-weighted median
            half-life.
        half_life_duration: That half-life as a duration, at the rows' mean spacing. None if it is
            infinite, or the rows have no dates.
        half_lives: (n,) the half-life behind each forecast, for the leader and for gradient tuning.
        leader: (n,) the place in ``schemes`` of the leader, and -1 where none of them led.
        coverage: For each level, the share of the scored rows that its intervals held.
        last_value_share: The last value's share of the latest forecast.
        baseline_share: The share of the other experts beside the grid: the running mean, seasonal
            naive, and full history if the grid lacks it.
        set_aside: The rows that were not learnt from, because of an outlier.
        recurred: The rows at which outliers had recurred often enough to be taken as real.
        clipped: The rows that were predicted from a feature pulled in to its range.
        predictions: (n, G) each scheme's predictions, if ``keep`` named them; else None.
        leverage: (n, G) each scheme's leverage at each row, if ``keep`` named it; else None.
        coefficients: (n, G, 1 + features) the coefficients behind each prediction, the intercept
            first, if ``keep`` named them; else None.
        mix_coefficients: (n, 1 + features) the linear fits' coefficients, averaged by their shares
            in each forecast, if ``keep`` named them; else None.
        engine: Which engine made the fits: ``"native"`` or ``"xla"``.
        feature_names: The input's column names, or x0, x1, ...
        left_out: The columns that were not chosen as features, with the reasons.
        calendar: The rhythm of the times, or None if they are uneven or there are none.
        index: The input's pandas index, if it had one.
    """

    def __init__(
        self,
        built: Built,
        pipeline: ForecastPipeline,
        state: ChunkedState,
        summary: BacktestSummary,
    ) -> None:
        self._pipeline, self._state, self._summary = pipeline, state, summary
        self._data = summary.data
        self._built = built._replace(data=summary.data)
        self._failure = pipeline.learner.failure
        self.engine = pipeline.engine_name
        self.score = pipeline.recipe.score.name
        self.schemes = summary.scheme_table()
        self.retraining = summary.retraining(self.schemes)
        self._set_input(built)
        self._set_rows()
        self._set_losses()
        self._set_memory()

    def _set_input(self, built: Built) -> None:
        """Describe the table, while its values are still at hand."""
        data, timeline, delay = built.data, self._pipeline.timeline, self._pipeline.timeline.delay
        self.index = data.index
        self.feature_names = data.schema.labels
        self.calendar = built.design.calendar
        self.left_out = built.design.left_out
        self.giveaways = find_giveaways(data, delay.value, delay.is_time)
        self.overlap = find_overlap(data, delay.value, delay.is_time, timeline.coupled)

    def _set_rows(self) -> None:
        data, rows = self._data, self._summary.rows
        shaped = {name: data.shaped(values) for name, values in rows.columns.items()}
        self.forecast = shaped["forecast"]
        self.predictions = shaped.get("predictions")
        self.leverage = shaped.get("leverage")
        self.coefficients = shaped.get("coefficients")
        self.mix_coefficients = shaped.get("mix_coefficients")
        self.set_aside = np.unique(rows.set_aside // data.target.width)
        self.recurred = np.unique(rows.recurred // data.target.width)
        self.clipped = np.unique(rows.clipped // data.target.width)

    def _set_losses(self) -> None:
        summary = self._summary
        losses, gains = summary.losses, summary.gains
        self.loss = losses.schemes[: len(self.schemes)]
        self.forecast_loss = losses.forecast
        self.baselines = dict(losses.baselines)
        self.baseline_loss = losses.baselines["full history"]
        self.last_value_loss = losses.baselines["last value"]
        self.season = summary.scores.season
        self.current_loss = losses.current if summary.current_label else None
        self.gain = gains.baseline
        self.gain_over_current = gains.current if summary.current_label else None
        self.forgetting_helps = gains.forgetting_helps
        self.experts, self.sources = summary.experts, summary.sources
        self.coverage = summary.coverage()

    def _set_memory(self) -> None:
        summary, recipe = self._summary, self._pipeline.recipe
        shares = summary.shares
        self.last_value_share = float(shares.last_value)
        self.baseline_share = float(shares.full_history + shares.mean + shares.seasonal)
        self.half_life = summary.half_life
        self.half_life_duration = summary.half_life_duration()
        self.half_lives = self.leader = None
        if recipe.rule.picks_one:
            self.half_lives = self._data.shaped(summary.row_half_lives())
            if recipe.tuned is None:
                self.leader = self._data.shaped(summary.rows.leaders(recipe.schemes))

    @property
    def scored(self) -> Bool[np.ndarray, "n ..."]:
        """The rows that the losses are taken over: those that are complete and past the warm-up."""
        return self._data.shaped(self._summary.rows.scored())

    def interval(self, level: float) -> tuple[Reals, Reals]:
        """Give the lower and upper ends of each row's prediction interval.

        Args:
            level: One of the percentages that the backtest was given as ``level``.
        """
        place = place_of_level(level, self._pipeline.recipe.levels)
        lower, upper = self._summary.rows.interval(place)
        return self._data.shaped(lower), self._data.shaped(upper)

    @cached_property
    def by_series(self) -> Records | None:
        """One row for each series or target, with its own figures. None without a panel."""
        return None if self._data.series_labels is None else self._summary.series_table()

    @cached_property
    def loss_by_series(self) -> Float[np.ndarray, "series G"]:
        """Each scheme's loss in each series, in the order of ``by_series``."""
        losses = map(self._summary.scores.losses, range(self._data.schema.count))
        return np.array([own.schemes[: len(self.loss)] for own in losses])

    @cached_property
    def sample_weight(self) -> Float[np.ndarray, "n ..."]:
        """Weights for the rows that average 1, as a starting point for any other learner.

        They are the schemes' profiles, each normalised and cut off at zero, averaged by share.
        Rows that are incomplete or were set aside get none. The user's own weights are included.
        """
        return self._data.shaped(self._summary.sample_weight())

    @cached_property
    def near_best(self) -> Bool[np.ndarray, " G"]:
        """The schemes that cannot be told from the best at 95%, on the ordinary rows."""
        return self._summary.scores.near_best()

    @cached_property
    def turnover(self) -> Reals | None:
        """(n, G) how far the slopes moved since the series' row before, if they were kept."""
        return self._turnover(self.coefficients)

    @cached_property
    def mix_turnover(self) -> Reals | None:
        """(n,) the same of ``mix_coefficients``: the sum of the sizes of the slopes' changes."""
        return self._turnover(self.mix_coefficients)

    def _turnover(self, coefficients: Reals | None) -> Reals | None:
        return None if coefficients is None else turnover(coefficients, rows_before(self._data))

    @property
    def changes(self) -> Records:
        """The abrupt changes in the coefficients of a linear fit. They are found in hindsight.

        A record has the ``time`` of the change, a 95% confidence range from ``earliest`` to
        ``latest``, the ``feature`` or ``"intercept"``, and its coefficient ``before`` and
        ``after``. With a model for each series, it also has the ``series``.
        """
        return self._changes.table

    @cached_property
    def _changes(self) -> Changes:
        return self._summary.changes()

    @cached_property
    def trail(self) -> Trail:
        """The losses, the memory and the coefficients through time, which ``plot`` draws."""
        return self._summary.trail()

    def plot(self, *which: str, series: object = None) -> "Figure":
        """Draw the backtest as a matplotlib figure.

        Args:
            *which: Any of ``"memory"``, ``"gain"``, ``"path"``, ``"forecasts"`` and
                ``"coefficients"``; by default all.
            series: In a panel, the series whose forecasts are shown.
        """
        from jwerm.report import figures

        return figures.plot(self, which, series)

    def predict(self, X: Features, *, time: Column = None, series: Column = None) -> Reals:
        """Forecast rows that follow the table, one number a row. The result is not changed.

        Those within the delay get what a longer backtest would have issued. Later ones use all the
        targets in the table, from the next refit on.

        Args:
            X: The new rows' features, in the form that the backtest was given.
            time: Their times, or the name of that column of X.
            series: In a panel, the series of each row, or the name of that column of X.
        """
        pipeline, schema = self._pipeline, self._data.schema
        earlier = Earlier(newest_times(pipeline, self._state))
        data, state = read_ahead(
            pipeline, self._state, schema, self._built.design, earlier, X, time, series
        )
        names = data.schema.series or ()
        if len(names) > schema.count and not pipeline.timeline.pooled:
            raise InputError(
                f"Series {names[schema.count]!r} has no model, for the backtest had no such rows."
            )
        return data.shaped(forecast_ahead(pipeline, state, data)[:, 0])

    def __repr__(self) -> str:
        return verdict(self._findings)

    def _repr_html_(self) -> str:
        from jwerm.report import notebook

        return notebook.as_html(self)

    @cached_property
    def _findings(self) -> Findings:
        """What the verdict, the plots, the report and the command's output are made from."""
        summary, schema = self._summary, self._data.schema
        found = self._state.gathered(lambda own: own.predictor.screen.sentinels.found)
        return Findings(
            built=self._built,
            recipe=self._pipeline.recipe,
            timeline=self._pipeline.timeline,
            schema=schema,
            engine=self.engine,
            rows=len(self._data),
            steps=summary.steps,
            tied=summary.ages.tied,
            losses=summary.losses,
            ordinary=summary.ordinary_losses,
            gains=summary.gains,
            current=summary.current_label,
            coverage=self.coverage,
            schemes=self.schemes,
            by_series=self.by_series,
            retraining=self.retraining,
            half_life=self.half_life,
            half_life_duration=self.half_life_duration,
            shares=summary.shares,
            experts=self.experts,
            sources=self.sources,
            season=self.season,
            failure=self._failure,
            incomplete=summary.rows.count_incomplete(),
            set_aside=self._named(summary.rows.set_aside),
            recurred=self._named(summary.rows.recurred),
            clipped=self._named(summary.rows.clipped),
            changes=self._changes,
            giveaways=self.giveaways,
            overlap=self.overlap,
            design=self._design_notes(),
            codes=tuple(sentinels.cautions(schema, found)),
        )

    def _design_notes(self) -> tuple[str, ...]:
        left_out = self._built.design.sentences_on_left_out
        return *holes.of_table(self._data, self.calendar), *left_out, *self._built.notes

    def _named(self, rows: Integers) -> NamedRows:
        return NamedRows(len(rows), self._summary.labels.names(rows[:MOST_NAMED]))
