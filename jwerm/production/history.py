"""All that a forecaster has learnt, and how new rows are added to it."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jwerm import ragged, spill
from jwerm.arrays import Reals, is_complete
from jwerm.backtesting import trouble
from jwerm.backtesting.ages import Ages
from jwerm.backtesting.ahead import forecast_ahead, read_ahead
from jwerm.backtesting.options import require_memory, require_targets
from jwerm.backtesting.screen import screen_alone
from jwerm.backtesting.sentinels import refusing
from jwerm.backtesting.stream import State, Stream
from jwerm.errors import FitWarning
from jwerm.features.data import Arrivals, Data, Schema
from jwerm.production import cautions
from jwerm.production.identity import Identity
from jwerm.production.ledger import LINES_ALONE, LINES_IN_PANEL, Ledger, prints


class Fed(NamedTuple):
    history: "History"
    said: Reals  # For each row, its forecast and the lower and upper end of each of its intervals.
    cautions: list[str]


@dataclass(frozen=True)
class History:
    """It is never changed, so a call that fails loses nothing. Without times there is no ledger."""

    stream: Stream
    schema: Schema
    state: State
    ledger: Ledger | None

    @classmethod
    def start(cls, stream: Stream, schema: Schema) -> "History":
        empty = cls(stream, schema, stream.start(schema.count), None)
        return replace(empty, ledger=empty._blank_ledger(schema.count)) if schema.clock else empty

    @classmethod
    def after(cls, stream: Stream, data: Data, state: State, said: Reals) -> "History":
        """Where a backtest of the arranged data has ended."""
        empty = cls.start(stream, data.schema)
        if empty.ledger is None:
            return replace(empty, state=state)
        if (swept := data.swept()) is not data and data.order is not None:
            data, said = swept, spill.take(said, data.order)
        steps, ledger = Ages(data, whole=stream.timeline.coupled).steps_of_rows(), empty.ledger
        # A piece costs as much as the whole ledger.
        for run in data.blocks(max(spill.PIECE, len(ledger.lines.rows.time))):
            at, later = data.at(run), len(data) - run.stop
            own = np.r_[run] if steps is None else steps[at]
            ledger = ledger.with_rows(
                data.read(at), own, said[at], state.moment, empty._lines, later
            )
        return replace(empty, state=state, ledger=ledger)

    @property
    def arrays(self) -> dict[str, Any]:
        """The fields that a file holds as arrays, by their names."""
        return {"state": self.state, "ledger": self.ledger}

    def fed(self, data: Data, shared_times: bool | None) -> Fed:
        """Add the rows of a call. A code that recurs is refused at once, whatever the delay."""
        with refusing(data.schema):
            fed = self._grown(data.schema)._declaring(data.schema)._fed(data, shared_times)
            screen_alone(fed.history.state.screening, fed.history.state.moment.waiting)
        notes = cautions.new_series((data.schema.series or ())[self.schema.count :])
        return fed._replace(cautions=notes + fed.cautions)

    def _declaring(self, schema: Schema) -> "History":
        """Apply what has been said of codes, also to the rows that are still to be learnt from."""
        moment, screening = self.state.moment, self.state.screening.trusting(schema)
        waiting = moment.waiting._replace(values=schema.missing.blanked(moment.waiting.values))
        state = self.state._replace(moment=moment._replace(waiting=waiting), screening=screening)
        return replace(self, schema=schema, state=state)

    def _fed(self, data: Data, shared_times: bool | None) -> Fed:
        stream, history = self.stream, self
        require_targets(data, stream.recipe.method, stream.recipe.score)
        data = stream.timeline.arrange(data)
        order = data.at(slice(0, len(data)))
        rows, ledger, moment = data.read(order), history.ledger, history.state.moment
        if ledger is None:
            history, said, found = history.with_new(rows, data.abreast)
            return Fed(history, ragged.unsorted(said, order), found)

        rows, kinds = Identity(ledger, moment, stream.timeline, data.schema, rows).sort(
            shared_times
        )
        said = np.where(kinds.line[:, None] < 0, np.nan, ledger.lines.rows.said[kinds.line])
        if kinds.fills.size:
            history = history._filled(
                ledger, kinds.line[kinds.fills], ragged.select(rows, kinds.fills)
            )
        new = ragged.select(rows, np.flatnonzero(kinds.new))
        history, said[kinds.new], found = history.with_new(new, data.abreast)
        return Fed(history, ragged.unsorted(said[kinds.same_as], order), found + kinds.cautions)

    def with_new(self, rows: Arrivals, abreast: int = 1) -> Fed:
        """With rows that are known to be new and in order."""
        stream, state, ledger, count = self.stream, self.state, self.ledger, len(rows.series)
        said, steps = np.empty((count, stream.recipe.outputs)), np.empty(count, np.int64)
        clipped = np.empty(count, bool)
        aside = recurred = ragged.select(state.moment.waiting, slice(0))
        troubles = np.zeros((len(trouble.SAID), count), bool)
        # Whole rows of the input, if it has many targets.
        size = -(-stream.sweep.block_size((), self.schema.count, abreast) // abreast) * abreast
        for at in (slice(start, start + size) for start in range(0, count, size)):
            state, step = stream.advance(state, ragged.select(rows, at))
            said[at] = np.column_stack([step.forecast, step.ends])
            steps[at], clipped[at] = step.fitted.turn.new.step, step.fitted.clipped
            if (found := step.fitted.answers.trouble) is not None:
                troubles[:, at] = [*trouble.counted(found.T).values()]
            judged, rulings = step.fitted.screened.rows.rows, step.fitted.screened.rulings
            if rulings.set_aside.any() or rulings.recurred.any():
                aside, recurred = (
                    ragged.concatenate(so_far, ragged.select(judged, np.flatnonzero(flags)))
                    for so_far, flags in ((aside, rulings.set_aside), (recurred, rulings.recurred))
                )
        if ledger is not None:
            ledger = ledger.with_rows(rows, steps, said, state.moment, self._lines)
        if count and troubles[-2:, -1].any() and np.isnan(said[-1, 0]):
            warnings.warn(f"There is no forecast. {stream.sweep.failure}", FitWarning, stacklevel=4)
        schema, whole = self.schema, is_complete(rows.values[:, :-1])
        notes = [
            *cautions.flagged(schema, rows, ~whole, "lacks a feature, so has no forecast"),
            *cautions.flagged(
                schema,
                rows,
                whole & np.isnan(said[:, 0]),
                "has no forecast: its model is still warming up",
            ),
            *cautions.flagged(schema, rows, clipped, "was predicted from a clipped feature"),
            *(
                note
                for (name, what), flags in zip(trouble.SAID.items(), troubles, strict=True)
                if name != "separable"
                for note in cautions.flagged(schema, rows, flags, f"met a scheme that {what}")
            ),
            *cautions.outliers(schema, aside, recurred),
        ]
        return Fed(replace(self, state=state, ledger=ledger), said, notes)

    def forecast(self, X: Any, time: Any, series: Any) -> tuple[Data, Reals]:
        """A row that the ledger holds gets what was said of it then."""
        data, state = read_ahead(self.stream, self.state, self.schema, X, time, series)
        if (ledger := self._grown(data.schema).ledger) is None:
            return data, forecast_ahead(self.stream, state, data)
        rows = data.read(slice(0, len(data)))
        line = Identity(
            ledger, state.moment, self.stream.timeline, data.schema, rows
        ).lines_of_old_rows()
        said = forecast_ahead(self.stream, state, data, only=line < 0)
        said[line >= 0] = ledger.lines.rows.said[line[line >= 0]]
        return data, said

    def require_sound(self) -> None:
        """The kernels trust these counts, so a file must not bring wrong ones."""
        moment, fits, screening = self.state.moment, self.state.fits, self.state.screening
        known, fitted = (
            counts.sum(keepdims=True) if self.stream.timeline.pooled else counts
            for counts in (moment.known, moment.fitted)
        )
        held_back, waiting = screening.held.counts, moment.waiting
        choice, intervals = self.state.choice, self.state.intervals
        issued = choice and choice[1:], intervals and intervals.waiting
        lengths = {len(column) for column in jax.tree.leaves((waiting, issued))}
        if not (
            len(lengths) == 1
            and np.isin(waiting.series, np.arange(self.schema.count)).all()
            and (fits.first + fits.held.counts + held_back == known).all()
            and (screening.judged + held_back == known).all()
            and (np.diff([0 * known, fits.first, fits.used, fitted, known], axis=0) >= 0).all()
        ):
            raise ValueError("its counts of rows do not agree")

    @property
    def _lines(self) -> int:
        return LINES_ALONE if self.schema.series is None else LINES_IN_PANEL

    def _blank_ledger(self, series: int) -> Ledger:
        return Ledger.start(series, self._lines, self.stream.recipe.outputs)

    def _grown(self, schema: Schema) -> "History":
        more, ledger, sweep = schema.count - self.schema.count, self.ledger, self.stream.sweep
        if not more:
            return self
        require_memory(
            frozenset(), 0, sweep.schemes, sweep.features, self.stream.timeline.models(more)
        )
        ledger = ledger and ragged.concatenate(ledger, self._blank_ledger(more))
        return History(self.stream, schema, self.stream.grown(self.state, schema.count), ledger)

    def _filled(self, ledger: Ledger, lines: np.ndarray, rows: Arrivals) -> "History":
        moment = self.state.moment
        waiting = ragged.select(moment.waiting, np.arange(len(moment.waiting.time)))
        at = waiting.number.searchsorted(ledger.lines.rows.number[lines])
        waiting.values[at], waiting.weights[at] = rows.values, rows.weights
        waiting.score_weights[at] = rows.score_weights
        state = self.state._replace(moment=moment._replace(waiting=waiting))
        return replace(self, state=state, ledger=ledger.with_outcomes(lines, prints(rows)[1]))
