"""The result of a backtest."""

from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jwerm.common.arguments import Column, Features
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.durations import Unit
from jwerm.common.text import MOST_NAMED
from jwerm.data import spill
from jwerm.data.design import holes
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Built
from jwerm.data.overlapping import find_overlap
from jwerm.errors import InputError
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.evaluation import Evaluation
from jwerm.evaluation.findings import Findings, NamedRows
from jwerm.evaluation.giveaways import find_giveaways
from jwerm.evaluation.remembered import Remembered, Shares
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.evaluation.trail import Trail, row_names
from jwerm.history.ahead import forecast_ahead, newest_times, read_ahead
from jwerm.online.checks import place_of_level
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
        baseline_loss, last_value_loss: The first two of those.
        season: The length of that season in distinct times, or None.
        current_loss: The loss of the ``current`` setting, if one was named.
        gain, gain_over_current: The share of those losses that the forecast saved, with a 95%
            confidence interval. Rows that are set aside are left out.
        forgetting_helps: Whether the data support a gain over every scheme that forgets nothing.
        loss: (G,) each scheme's loss. Its minimum is hindsight: nobody could have picked it then.
        schemes: One row a scheme, with the half-life in steps that its ``memory`` is worth, its
            ``loss``, its ``ordinary_loss`` on the rows that are not set aside, its ``share``
            of the latest forecast, and the scored rows at which it had ``no_fit`` or was
            ``shrunk``.
        giveaways: The features that give the target away.
        overlap: If the targets overlap beyond the delay, the ``delay`` that they need; else None.
        score: The name of the loss that all these are of.
        retraining: For the user's estimator, each scheme's loss at slower cadences; else None.
        half_life: The memory of the latest forecast, in distinct times: the share-weighted median
            half-life.
        half_life_duration: That in time, at the rows' mean spacing; None if infinite or undated.
        half_lives: (n,) the half-life behind each forecast, for the leader and for gradient tuning.
        leader: (n,) the place in ``schemes`` of the leader, and -1 where none of them led.
        coverage: For each level, the share of the scored rows that its intervals held.
        last_value_share: The last value's share of the latest forecast.
        baseline_share: That of the other experts beside the grid: the running mean, seasonal
            naive, and full history if the grid lacks it.
        set_aside: The rows that were not learnt from, because of an outlier.
        recurred: The rows at which outliers had recurred often enough to be taken as real.
        clipped: The rows that were predicted from a feature pulled in to its range.
        predictions, leverage, coefficients: As in a walk-forward if kept, else None.
        engine: ``"native"`` or ``"xla"``.
        feature_names: The input's column names, or x0, x1, ...
        left_out: The columns that were not chosen as features, with the reasons.
        calendar: The rhythm of the times, or None if they are uneven or there are none.
        index: The input's pandas index, if it had one.
    """

    def __init__(self, built: Built, pipeline: ForecastPipeline, evaluation: Evaluation) -> None:
        state, scores, outputs = evaluation.state, evaluation.scores, evaluation.outputs
        recorder, current = evaluation.recorder, evaluation.current_label
        data, design = built.data, built.design
        self.calendar, self.left_out = design.calendar, design.left_out
        self.built = built._replace(data=data.without_values())
        recipe, timeline, losses = pipeline.recipe, pipeline.timeline, scores.losses()
        self.giveaways = find_giveaways(data, timeline.delay.value, timeline.delay.is_time)
        delay = timeline.delay
        self.overlap = find_overlap(data, delay.value, delay.is_time, timeline.coupled)
        self._recorder, lengths = recorder, recorder.lengths
        self._data, self._pipeline, self._state = self.built.data, pipeline, state
        self._scores, self._outputs, self._current = scores, outputs, current
        self.forecast, self.index = data.shaped(outputs.forecast), data.index
        self.engine, self.feature_names = (
            pipeline.engine_name,
            data.schema.labels,
        )
        self.set_aside, self.recurred, self.clipped = (
            np.unique(rows // data.target.width)
            for rows in (outputs.set_aside, outputs.recurred, outputs.clipped)
        )
        self.predictions, self.leverage, self.coefficients = (
            data.shaped(outputs.columns[name]) if name in outputs.columns else None
            for name in ("predictions", "leverage", "coefficients")
        )
        self._gains = gains = scores.gains()
        grid = slice(recipe.schemes)
        self.loss, self.forecast_loss = losses.schemes[grid], losses.forecast
        self.baselines, self.season = losses.baselines, scores.baselines.period
        self.baseline_loss = losses.baselines["full history"]
        self.last_value_loss = losses.baselines["last value"]
        self.current_loss = losses.current if current else None
        self.gain, self.gain_over_current = gains.baseline, gains.current if current else None
        self.forgetting_helps = gains.forgetting_helps
        self.coverage = dict(zip(recipe.levels, outputs.coverage().tolist(), strict=True))

        self._ages = ages = recorder.ages
        table = describe(recipe, ages)
        self._memory = memory = Remembered(pipeline, state, scores, lengths)
        # A series that was never forecast has no say.
        active = scores.scored_rows > 0 if len(memory.half_life) > 1 else slice(None)
        self._shares = shares = Shares._make(part[active].mean(axis=0) for part in memory.shares)
        self.last_value_share = float(shares.last_value)
        self.baseline_share = float(shares.full_history + shares.mean + shares.seasonal)
        counts = {"no_fit": scores.no_fit[grid], "shrunk": scores.shrunk[grid]}
        counts |= {name: values[grid] for name, values in scores.trouble.items()}
        sizes = pipeline.learner.sizes(state.predictor.fits, int(ages.counts.argmax()))
        table |= {name: values[grid] for name, values in sizes.items()}
        table["memory"] = lengths.half_lives[ages.counts.argmax() * (len(lengths.half_lives) > 1)]
        table |= {"loss": self.loss, "ordinary_loss": scores.losses(ordinary=True).schemes[grid]}
        self.schemes = tabulate(table | {"share": shares.schemes} | counts)
        self._failure = pipeline.learner.failure
        self.score, self.retraining = recipe.score.name, None
        if recipe.model.judges_cadences:
            labels = np.append(table["label"], "full history")[: recipe.candidates]
            self.retraining = scores.staleness.table(
                labels, timeline.refit_every, int(ages.steps.max())
            )
        self.half_life, self.half_life_duration = _median(memory.half_life[active]), None
        if data.schema.per_second:
            seconds = _median((memory.half_life * lengths.per_step(Unit.TIME))[active])
            self.half_life_duration = timedelta(seconds=seconds) if seconds < 1e13 else None

        self.leader = self.half_lives = None
        if (chosen := outputs.columns.get("chosen")) is None:
            return
        if recipe.tuned is not None:
            per_step = lengths.per_step(recipe.tuned)

            def tuned(path: Reals, forecast: Reals, model: Integers) -> Reals:
                return np.where(np.isnan(forecast), np.nan, path) / per_step[model]

            half_lives = spill.mapped(tuned, chosen, outputs.forecast, self._model)
        else:
            place = spill.mapped(lambda own: np.nan_to_num(own, nan=-1).astype(np.int64), chosen)
            beside = np.tile([np.inf, np.nan], (len(lengths.half_lives), 1))
            each = np.hstack([lengths.half_lives, beside])
            half_lives = spill.mapped(lambda *at: each[at], self._model, place)
            leader = spill.mapped(lambda own: np.where(own < recipe.schemes, own, -1), place)
            self.leader = data.shaped(leader)
        self.half_lives = data.shaped(half_lives)

    @property
    def _model(self) -> Integers:
        """Each row's series if that has both a model and a memory of its own, or else 0."""
        if self._data.series is None or self._pipeline.timeline.coupled:
            return np.broadcast_to(0, len(self._data))
        return self._data.series

    @property
    def scored(self) -> Flags:
        """(n,) the rows that the losses are taken over: complete, and past the warm-up."""
        return self._data.shaped(spill.mapped(np.copy, self._outputs.columns["scored"]))

    def interval(self, level: float) -> tuple[Reals, Reals]:
        """The lower and upper ends of each row's prediction interval, at one of the levels."""
        lower = 2 * place_of_level(level, self._pipeline.recipe.levels)
        ends = (spill.mapped(np.copy, self._outputs.ends[:, end]) for end in (lower, lower + 1))
        return self._data.shaped(next(ends)), self._data.shaped(next(ends))

    @cached_property
    def by_series(self) -> Records | None:
        """One row for each series or target, with its own figures. None without a panel."""
        if self._data.series_labels is None:
            return None
        recipe, each = self._pipeline.recipe, range(self._data.schema.count)
        losses = [self._scores.losses(s) for s in each]
        gains = [self._scores.gains(s) for s in each]
        columns = {
            "series": self._data.series_labels,
            "rows": self._data.counts,
            "scored_rows": self._scores.scored_rows,
            "loss": [loss.forecast for loss in losses],
            "baseline_loss": [loss.baselines["full history"] for loss in losses],
            "last_value_loss": [loss.baselines["last value"] for loss in losses],
            **dict(
                zip(
                    ("gain", "gain_low", "gain_high"),
                    np.transpose([g.baseline for g in gains]),
                    strict=True,
                )
            ),
            "forgetting_helps": [gain.forgetting_helps for gain in gains],
            "half_life": np.where(self._scores.scored_rows, self._memory.half_life, np.nan),
        }
        if self._current:
            columns["current_loss"] = [loss.current for loss in losses]
        for level, share in zip(recipe.levels, self._outputs.coverage(by_series=True), strict=True):
            columns[f"coverage_{level:g}"] = share
        return tabulate({name: np.asarray(values) for name, values in columns.items()})

    @cached_property
    def loss_by_series(self) -> Reals:
        """(S, G): each scheme's loss in each series, in the order of ``by_series``."""
        each = range(self._data.schema.count)
        return np.array([self._scores.losses(s).schemes[: len(self.loss)] for s in each])

    @cached_property
    def sample_weight(self) -> Reals:
        """(n,) weights that average 1, as a starting point for any other learner.

        They are the schemes' profiles, each normalised and cut off at zero, averaged by share.
        Rows that are incomplete or were set aside get none. The user's own weights are included.
        """
        each_row = 120 + 16 * len(self._pipeline.recipe.weights)
        spill.require_room(self.forecast, each_row, "Sample weights", "use fewer rows")
        data, usable = self._data, ~self._outputs.incomplete
        usable[self._outputs.set_aside] = False
        shared = data.series is None or self._pipeline.timeline.shared
        memory = np.zeros(len(data), np.int64) if shared else np.asarray(data.series)
        ages = Ages(data, self._pipeline.timeline.pooled)
        return data.shaped(self._memory.weights(ages, usable, data.weights, memory))

    @cached_property
    def near_best(self) -> Flags:
        """(G,) the schemes that cannot be told from the best at 95%, on the ordinary rows."""
        return self._scores.near_best()

    @cached_property
    def trail(self) -> Trail:
        """The losses, the memory and the coefficients through time: what ``plot`` draws."""
        dates, losses = self._scores.through_time()
        losses = {name: sums for name, sums in losses.items() if name != "current" or self._current}
        target = self._outputs.columns["target"]
        return self._recorder.trail(self._data, self.index, target, dates, losses)

    def plot(self, *which: str, series: object = None) -> "Figure":
        """Draw the backtest as a matplotlib figure.

        Args:
            which: Any of ``"memory"``, ``"gain"``, ``"path"``, ``"forecasts"`` and
                ``"coefficients"``; by default all.
            series: In a panel, the series whose forecasts are shown.
        """
        from jwerm.report import figures

        return figures.plot(self, which, series)

    def predict(self, X: Features, *, time: Column = None, series: Column = None) -> Reals:
        """Forecasts for m rows that follow the table, shape (m,). The result is not changed.

        Those within the delay are what a longer backtest would have issued. Later ones use all the
        targets in the table, from the next refit on.
        """
        earlier = Earlier(newest_times(self._pipeline, self._state))
        history = self._pipeline, self._state, self._data.schema, self.built.design, earlier
        data, state = read_ahead(*history, X, time, series)
        known, names = self._data.schema.count, data.schema.series or ()
        if len(names) > known and not self._pipeline.timeline.pooled:
            raise InputError(
                f"Series {names[known]!r} has no model, for the backtest had no such rows."
            )
        return data.shaped(forecast_ahead(self._pipeline, state, data)[:, 0])

    def __repr__(self) -> str:
        return verdict(self.findings)

    def _repr_html_(self) -> str:
        from jwerm.report import notebook

        return notebook.as_html(self)

    @property
    def findings(self) -> Findings:
        """What the verdict is worded from."""
        outputs, by_series = self._outputs, self.by_series
        return Findings(
            recipe=self._pipeline.recipe,
            timeline=self._pipeline.timeline,
            schema=self._data.schema,
            engine=self.engine,
            rows=len(self._data),
            steps=int(self._ages.steps.max()),
            losses=self._scores.losses(),
            ordinary=self._scores.losses(ordinary=True),
            gains=self._gains,
            current=self._current,
            coverage=self.coverage,
            schemes=self.schemes,
            by_series=by_series,
            retraining=self.retraining,
            half_life=self.half_life,
            half_life_duration=self.half_life_duration,
            tied=self._ages.tied,
            shares=self._shares,
            season=self.season,
            failure=self._failure,
            incomplete=spill.count(np.asarray, outputs.incomplete),
            set_aside=self._named(outputs.set_aside),
            recurred=self._named(outputs.recurred),
            clipped=self._named(outputs.clipped),
            giveaways=self.giveaways,
            overlap=self.overlap,
            design=tuple(self.design_notes),
            codes=tuple(
                sentinels.cautions(self._data.schema, self._state.predictor.screen.sentinels.found)
            ),
        )

    @cached_property
    def design_notes(self) -> list[str]:
        """Sentences on the calendar and its holes, and on how the features were made."""
        left_out = self.built.design.sentences_on_left_out
        return [*holes.of_table(self._data, self.calendar), *left_out, *self.built.notes]

    def _named(self, rows: Integers) -> NamedRows:
        return NamedRows(len(rows), row_names(self._data, self.index, rows[:MOST_NAMED]))


def _median(values: Reals) -> float:
    """One of the values, so that infinities do no harm."""
    return float(np.quantile(values, 0.5, method="lower"))
