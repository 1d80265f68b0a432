"""Forecasts of a class that need no features, made by counting the classes that came before.

They are the frequencies over three memories; the classes that have followed the last known one; and
the chance that the last class lasts, given how long it has lasted. The last two count what came a
whole delay later, so they are right at any delay.

Rows that share a time have no order. They share an age, which is the number of rows with a later
time. In a run they count as one row of their commonest class, or not at all if that is tied.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, ratio
from jwerm.online.schedule import Groups, Schedule

NAMES = "frequencies", "recent frequencies", "latest frequencies", "transitions", "duration"
_HALF_LIVES = np.inf, 128, 8
_LONGEST_RUN = 64
_HALVINGS_IN_STRETCH = 256
_PRIOR_ROWS = 2.0
"""A count starts from so many rows of the forecast that knows less."""


class ClassForecasts(NamedTuple):
    """Of a block's new rows, in their order.

    Attributes:
        chances: Under each of the `NAMES`. They are 0 for a class that is not known.
        is_known: The classes that each row's model has met. The others do not exist for it.
        last: The code of the last known class of its series, or -1.
    """

    chances: Float[np.ndarray, "names rows classes"]
    is_known: Bool[np.ndarray, "rows classes"]
    last: Int[np.ndarray, " rows"]


class Tallies(NamedTuple):
    """Each series' counts.

    Attributes:
        following: How often each class came, by the last class that was known then.
        lasting: How often the last class came again and how often not, by its run.
        run: The last known class, or -1, and how many rows in a row have had it.
        waiting: The ``run`` that each waiting row knew.
    """

    frequencies: Float[np.ndarray, "series decays classes"]
    following: Float[np.ndarray, "series classes classes"]
    lasting: Float[np.ndarray, "series runs 2"]
    run: Int[np.ndarray, "series 2"]
    waiting: Int[np.ndarray, "waiting 2"]

    @classmethod
    def init(cls, series: int, classes: int) -> "Tallies":
        return cls(
            np.zeros((series, len(_HALF_LIVES), classes)),
            np.zeros((series, classes, classes)),
            np.zeros((series, _LONGEST_RUN, 2)),
            np.tile(np.array([-1, 0]), (series, 1)),
            np.empty((0, 2), np.int64),
        )

    def with_new_classes(self, added: int) -> "Tallies":
        same, more = (0, 0), (0, added)
        return self._replace(
            frequencies=np.pad(self.frequencies, (same, same, more)),
            following=np.pad(self.following, (same, more, more)),
        )

    def step(self, schedule: Schedule) -> tuple["Tallies", ClassForecasts]:
        table, waiting = schedule.table, len(self.waiting)
        codes = np.where(table.weights > 0, np.nan_to_num(table.values[:, -1], nan=-1), -1)
        codes = codes.astype(np.int64)
        is_known = self._known(schedule, codes)
        after = Tallies._make(own.copy() for own in self)
        runs = np.concatenate([self.waiting, np.zeros((len(is_known), 2), np.int64)])
        chances = np.empty((len(NAMES), *is_known.shape))
        for series, released, new, known in walk(schedule.by_series):
            has_class = codes[released] >= 0
            released, known = released[has_class], np.append(0, has_class.cumsum())[known]
            own, ticks = codes[released], ticks_of(table.time[released])
            each_run = _runs(after.run[series], own, ticks)
            runs[waiting + new], after.run[series] = each_run[known], each_run[-1]
            counted = after._counted(
                series, own, ticks, runs[released], each_run[known], known, is_known[new]
            )
            for whole, part in zip(chances, counted, strict=True):
                whole[new] = part
        after = after._replace(waiting=runs[schedule.still_waiting])
        return after, ClassForecasts(chances, is_known, runs[waiting:, 0])

    def _known(self, schedule: Schedule, codes: Integers) -> Flags:
        """Flag for each new row the classes of its model's rows that have become known."""
        before = self.frequencies[:, 0] > 0
        if schedule.pooled:
            before = self.frequencies[:, 0].sum(axis=0, keepdims=True) > 0
        is_known = np.zeros((len(schedule.new.series), before.shape[1]), bool)
        for model, released, new, known in walk(schedule.by_model):
            first = np.full(before.shape[1] + 1, len(released))  # The last stands for no class.
            np.minimum.at(first, codes[released], np.arange(len(released)))
            is_known[new] = before[model] | (first[:-1] < known[:, None])
        return is_known

    def _counted(
        self,
        series: int,
        codes: Integers,
        ticks: Integers,
        had: Integers,
        has: Integers,
        known: Integers,
        among: Flags,
    ) -> list[Float[np.ndarray, "new classes"]]:
        """Count one series' released rows in place, and forecast its new ones.

        Args:
            had, has: The runs that the released rows knew, and that the new ones know.
            known: How many of the released rows each new one knows.
            among: The classes that it knows.
        """
        is_class = (codes[:, None] == np.arange(among.shape[1])).astype(float)
        even = among / np.maximum(among.sum(axis=1, keepdims=True), 1)
        frequencies = []
        for counts, half_life in zip(self.frequencies[series], _HALF_LIVES, strict=True):
            sums = fading_sums(counts, is_class, ticks, half_life)
            counts[:] = sums[-1]
            frequencies.append(_shares(sums[known], frequencies[0] if frequencies else even))

        usual, (last, length) = frequencies[0], has.T
        had_last = (had[:, 0] >= 0)[:, None]
        following = _by_context(self.following[series], had[:, 0], had_last * is_class, last, known)
        has_stayed = codes == had[:, 0]
        outcomes = had_last * np.column_stack([has_stayed, ~has_stayed]).astype(float)
        in_all = fading_sums(self.lasting[series].sum(axis=0), outcomes, ticks)[known]
        by_run = _by_context(self.lasting[series], had[:, 1] - 1, outcomes, length - 1, known)
        stays = _shares(by_run, _shares(in_all, np.full(2, 0.5)))[:, :1]
        is_last = last[:, None] == np.arange(among.shape[1])
        others = np.where(is_last, 0, usual)
        duration = stays * is_last + (1 - stays) * normalised(others)
        return [*frequencies, _shares(following, usual), normalised(duration)]


def walk(groups: Groups) -> list[tuple[int, Integers, Integers, Integers]]:
    """List the groups that have anything to do.

    With each come the places in the table of the rows that it releases, the places of its new rows
    among all the new ones, and how many of the first each of those knows.
    """
    table = np.arange(groups.counts.sum())[groups.order]
    new = np.arange(groups.new.sum())[groups.asked]
    starts, first_new = ragged.starts(groups.counts), ragged.starts(groups.new)
    found = []
    for group in np.flatnonzero(groups.released + groups.new).tolist():
        released = table[starts[group] : starts[group] + groups.released[group]]
        own = slice(first_new[group], first_new[group] + groups.new[group])
        found.append((group, released, new[own], groups.known_in_table[own]))
    return found


def ticks_of(time: Integers) -> Integers:
    """Count for each of some rows in order of time how many of them are no later."""
    return ragged.ends_of_ties(time, np.array([len(time)])) + 1


def fading_sums(start: Reals, terms: Reals, ticks: Integers, half_life: float = np.inf) -> Reals:
    """Give the sum before the first term and after each. What came earlier fades with the ticks."""
    sums, halvings = np.vstack([start, terms]), np.append(0, ticks) / half_life
    # Within a stretch, later terms are scaled up instead, so that a running sum does the work.
    for _, at in ragged.ties(halvings // _HALVINGS_IN_STRETCH, np.array([len(sums)])):
        own, growth = sums[at], np.exp2(halvings[at] - halvings[at.start])[:, None]
        if at.start:
            own[0] += sums[at.start - 1] * np.exp2(halvings[at.start - 1] - halvings[at.start])
        own *= growth
        own.cumsum(axis=0, out=own)
        own /= growth
    return sums


def normalised(counts: Reals) -> Reals:
    """Scale the last axis to a sum of 1. Nothing stays nothing."""
    totals = np.einsum("...k->...", counts)[..., None]  # Far faster than `sum` on a short axis.
    return ratio(counts, totals)


def _shares(counts: Reals, prior: Reals) -> Reals:
    return normalised(counts + _PRIOR_ROWS * prior)


def _runs(before: Integers, codes: Integers, ticks: Integers) -> Int[np.ndarray, "1+rows 2"]:
    """Give the last class and the length of its run, before the rows and after each."""
    counts = ticks == np.arange(1, len(ticks) + 1)  # A time counts at its last row.
    if not counts.all():
        votes = np.zeros((counts.sum(), codes.max() + 1))
        np.add.at(votes, (counts.cumsum() - counts, codes), 1)
        is_decided = (votes == votes.max(axis=1, keepdims=True)).sum(axis=1) == 1
        codes, counts[counts.copy()] = votes.argmax(axis=1)[is_decided], is_decided
    last, places = np.append(before[0], codes), np.arange(len(codes) + 1)
    began = np.append(1 - before[1], np.where(last[1:] != last[:-1], places[1:], -_LONGEST_RUN))
    length = places - np.maximum.accumulate(began) + 1
    return np.column_stack([last, np.minimum(length, _LONGEST_RUN)])[np.append(0, counts.cumsum())]


def _by_context(
    counts: Reals, contexts: Integers, outcomes: Reals, asked: Integers, known: Integers
) -> Reals:
    """Add outcomes to their contexts' counts in place, and give the counts that each query knew."""
    order, span = contexts.argsort(kind="stable"), len(contexts) + 1
    keys = contexts[order] * span + order
    sums = np.vstack([np.zeros(outcomes.shape[1]), outcomes[order]]).cumsum(axis=0)
    new = sums[keys.searchsorted(asked * span + known)] - sums[keys.searchsorted(asked * span)]
    found = np.where(asked[:, None] >= 0, counts[asked] + new, 0)
    counts += np.diff(sums[keys.searchsorted(np.arange(len(counts) + 1) * span)], axis=0)
    return found
