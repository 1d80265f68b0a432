"""From known rows to a mixed forecast: for a grid of the user's, and for the default."""

from collections.abc import Collection
from copy import copy, deepcopy
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Flags, Integers, Reals
from jwerm.backtesting.history import Screening
from jwerm.engines.interface import Answers
from jwerm.features.screen import Event, Verdict
from jwerm.models import LinearSweep
from jwerm.selection import Mix, tamed


class Queries(NamedTuple):
    features: Reals
    known: Integers  # How many rows have revealed their target,
    fitted: Integers  # and how many of those are in the fit.
    voided: Flags  # In the warm-up, or short of a feature.


class Mixed(NamedTuple):
    forecast: Reals
    answers: Answers  # Of every scheme that is fitted, full history included.
    clipped: Flags  # Predicted from a feature that was pulled in to its fence.


class GridMix:
    """The user's schemes and full history, on the rows as they are."""

    def __init__(self, sweep: LinearSweep, schemes: int, baseline: int) -> None:
        self.sweep, self._schemes, self._baseline = sweep, schemes, baseline
        self.set_aside = np.empty(0, dtype=np.int64)
        self._mix = Mix(max(schemes, baseline + 1), baseline, sweep.engine)

    @property
    def shares(self) -> Reals:
        """Each scheme's part in the latest forecast, then full history's if that was added."""
        return np.append(self._mix.shares, 0)[: self._schemes + 1]

    def set_aside_after(self, rows: Reals) -> Integers:
        return self.set_aside

    def advance(self, new: Reals, queries: Queries, keep: Collection[str]) -> Mixed:
        self.sweep.append(new)
        self._mix.reveal(new[:, -1])
        answers = self.sweep.advance(queries.features, queries.fitted, {"leverage", *keep})
        predictions, leverage = answers.predictions, np.asarray(answers.leverage)
        experts = tamed(predictions, leverage, predictions[self._baseline])
        forecast = self._mix.advance(experts, queries.known, queries.voided)
        return Mixed(forecast, answers, np.zeros_like(queries.voided))


class DefaultMix:
    """The default's schemes on screened rows, fenced, and the last value."""

    def __init__(self, sweep: LinearSweep, baseline: int) -> None:
        self.sweep = sweep
        self._screening = Screening(sweep.features + 1)
        self._mix = Mix(sweep.schemes + 1, baseline, sweep.engine)
        self._untaught = copy(self._mix)
        self._before_change = copy(sweep), copy(self._mix)

    @property
    def shares(self) -> Reals:
        """Each scheme's part in the latest forecast, then the last value's."""
        return self._mix.shares

    @property
    def set_aside(self) -> Integers:
        return self._screening.set_aside

    def set_aside_after(self, rows: Reals) -> Integers:
        """The rows that would have been set aside once these too were known."""
        screening = deepcopy(self._screening)
        screening.release(rows)
        return screening.set_aside

    def advance(self, new: Reals, queries: Queries, keep: Collection[str]) -> Mixed:
        released = self._screening.release(new)
        # The first rows are judged together, so none of them may be used before the last is known.
        fitted = np.where(queries.known >= self._screening.started, queries.fitted, 0)
        after = np.minimum(queries.known - released.start, len(released.rows))
        features, clipped = released.believable(queries.features, after)
        last_value = released.last_value[after]
        held_back = len(new) > len(released.rows)
        self._mix.reveal(
            (new if held_back else released.rows[len(released.rows) - len(new) :])[:, -1]
        )

        answers = Answers.blank(self.sweep.schemes, len(fitted), self.sweep.features, keep)
        forecast = np.empty(len(fitted))

        def run(rows: slice, at: slice) -> None:
            self.sweep.append(released.rows[rows])
            if len(fitted[at]):
                part = self.sweep.advance(features[at], fitted[at], keep, out=answers.at(at))
                experts = np.vstack([self.sweep.engine.fence(part.predictions), last_value[at]])
                forecast[at] = self._mix.advance(experts, queries.known[at], queries.voided[at])

        row = query = 0
        for event in released.events:
            unaware = int(np.searchsorted(after, event.row, side="right"))
            run(slice(row, event.row), slice(query, unaware))
            row, query = event.row, unaware
            self._obey(event, released.usual)
        run(slice(row, None), slice(query, None))
        return Mixed(forecast, answers, clipped & ~queries.voided)

    def _obey(self, event: Event, usual: Reals) -> None:
        sweep, mix = self._before_change
        match event.verdict:
            case Verdict.CHANGE:
                self._before_change = copy(self.sweep), copy(self._mix)
            case Verdict.GLITCH:
                self.sweep = copy(sweep)
                self.sweep.append(np.full((event.length, sweep.features + 1), np.nan))
                self._mix.go_back_to(mix)
            case Verdict.RETRACT:
                for fits in (self.sweep, sweep):
                    fits.hold_constant(event.column, usual[event.column])
                if event.column == sweep.features:
                    self._mix.go_back_to(self._untaught)
