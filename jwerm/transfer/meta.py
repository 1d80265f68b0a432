"""One stream's meta-learner: least squares on chosen models' predictions, on a sliding window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.transfer.exchange import OWN_MODELS, Inbox, Library, Offer, stable_by
from jwerm.transfer.history import History
from jwerm.transfer.models import Lineup, Model, Predictor
from jwerm.transfer.recall import HALF_LIVES, recall
from jwerm.transfer.rules import select
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import Stream

AVERAGED_ROWS = 20
"""The paper averages the foreign models for a new stream's first so many rows."""
PENALTY = 10
"""Times the best input's mean squared error: a prior of about ±0.3 on each weight."""


class _Span(NamedTuple):
    """Rows that are predicted from one fit of the meta-learner."""

    rows: Integers
    known: int
    switch: int  # The latest. It is -1 before the stream has a model, and -2 before any row.
    fresh: bool  # It is the stream's first, or the first since that switch.


@dataclass
class Served:
    """What a stream's rows got from the frozen models. NaN or -1 where there was none."""

    local: Reals
    combined: Reals  # (rows, 1) for the paper's method. The default's has recall's forecasts too.
    used: Integers  # The meta-learner's models, the local one among them.
    leader: Integers  # The number of the model with the most weight.
    calculations: int = 0

    @classmethod
    def blank(cls, rows: int, outputs: int) -> "Served":
        nothing = np.full((rows, 1 + outputs), np.nan)
        return cls(nothing[:, 0], nothing[:, 1:], np.zeros(rows, np.int64), np.full(rows, -1))


def as_published(
    stream: Stream, history: History, own: Sequence[Model], inbox: Inbox, settings: Settings
) -> Served:
    served, predictor = Served.blank(len(stream.y), 1), Predictor(stream)
    offer, chosen = Offer(Lineup(())), np.empty(0, np.int64)
    stable = stable_by(own, len(stream.taught))
    for rows, known, switch, fresh in _spans(stream, history, settings.cadence, warm_up=1):
        local = own[history.in_force[switch]] if switch >= 0 else None
        if fresh:
            offer = inbox.collect(stream.time[rows[0]], stable_by(stable, known), local)
        lineups = offer.lineup, Lineup([local] if local else [])
        if not (count := sum(map(len, lineups))):
            continue
        first = history.since[switch] if fresh and local else max(known - 2 * settings.window, 0)
        window = stream.taught[first:known]
        both = predictor(lineups, np.r_[window, np.resize(rows, settings.cadence)])
        past, now, y = both[: len(window)], both[len(window) :], stream.y[window]
        inputs = np.arange(count)
        if local:
            if fresh or offer.clusters is None:  # CS-Clust holds its choice until the next switch.
                eligible = offer.lineup.numbers != local.number
                chosen, spent = select(past[:, :-1], y, eligible, offer.clusters, settings)
                served.calculations += spent
            inputs, served.local[rows] = np.append(chosen, count - 1), now[: len(rows), -1]
        if local or known >= AVERAGED_ROWS:
            forecast, weights = _least_squares(past[:, inputs], y, now[:, inputs], penalty=0)
        else:
            forecast, weights = now.mean(axis=1), np.ones(count)
        served.combined[rows, 0], served.used[rows] = forecast[: len(rows)], len(inputs)
        served.leader[rows] = np.hstack([x.numbers for x in lineups])[inputs[weights.argmax()]]
    return served


def improved(
    stream: Stream,
    history: History,
    own: Sequence[Model],
    library: Library,
    settings: Settings,
    adaptive: Reals,
) -> Served:
    """``adaptive`` holds forecasts that learn at every row, which join the frozen models."""
    size, cadence = 2 * settings.window, settings.cadence
    served, predictor = Served.blank(len(stream.y), 1 + len(HALF_LIVES)), Predictor(stream)
    taught, extra = stream.taught, adaptive.shape[1]
    stable = stable_by(own, len(taught))
    since, mine = np.array([model.local.stable for model in stable]), Lineup(())
    for rows, known, switch, fresh in _spans(stream, history, cadence, warm_up=4):
        if not known:
            continue
        local = own[history.in_force[switch]] if switch >= 0 else None
        if fresh and local:
            held = since.searchsorted(known, side="right")
            earlier = stable[max(held - OWN_MODELS, 0) : held]
            mine = Lineup([*(model for model in earlier if model is not local), local])
        offer = library.before(stream.time[rows[0]])
        # The shapes are fixed, so that no forecast's rounding depends on the rows that follow.
        lessons = np.arange(known - size, known + cadence)
        at = np.append(taught.take(lessons, mode="clip"), np.resize(rows, cadence))
        every = np.hstack([predictor((offer.lineup, mine), at), adaptive[at]])
        y, count = stream.y[at[:-cadence]], every.shape[1] - extra
        past, now = every[:-cadence], every[-cadence:]
        if not stream.known[at[0]]:  # The rows of a stream's first time have no forecast.
            past[:] = np.where(np.isnan(past), y[:, None], past)

        window, offered = slice(max(size - known, 0), size), len(offer.lineup)
        eligible = offer.lineup.numbers != (local.number if local else -1)
        chosen, spent = select(
            past[window, :offered], y[window], eligible, offer.clusters, settings
        )
        inputs = np.append(chosen, np.arange(count - bool(local), count + extra))
        stacked, _ = _least_squares(past[window, inputs], y[window], now[:, inputs], PENALTY)

        past -= y[:, None]
        past *= past
        past[: window.start] = 0
        arrived = np.resize(np.minimum(stream.known[rows] - known, cadence), cadence)
        # The adaptive forecasts together count for as much as the frozen models together.
        prior = np.repeat([1 / max(count, 1), 1 / extra], [count, extra])
        recalled, weights = recall(past, size, now, arrived, prior)

        served.combined[rows] = np.column_stack([stacked, recalled])[: len(rows)]
        served.used[rows], served.calculations = len(inputs) - extra, served.calculations + spent
        if count:
            weights, numbers = weights[: len(rows)], np.append(offer.lineup.numbers, mine.numbers)
            leads = weights[:, :count].sum(axis=1) > weights[:, count:].sum(axis=1)
            served.leader[rows] = np.where(leads, numbers[weights[:, :count].argmax(axis=1)], -1)
        if local:
            served.local[rows] = now[: len(rows), count - 1]
    return served


def _spans(stream: Stream, history: History, cadence: int, warm_up: int) -> Iterator[_Span]:
    """A span starts at each switch and every ``cadence`` rows; before the first, ``warm_up``."""
    known = stream.known[stream.asked]
    starts = [0, *known.searchsorted([1, *history.switches]).tolist(), len(known)]
    for switch, (start, stop) in enumerate(pairwise(starts), -2):
        step = cadence if switch >= 0 else warm_up
        cuts = [start, *range(start // step * step + step, stop, step), stop] * (stop > start)
        for at, end in pairwise(cuts):
            yield _Span(stream.asked[at:end], int(known[at]), switch, at == start and switch != -1)


def _least_squares(past: Reals, y: Reals, now: Reals, penalty: float) -> tuple[Reals, Reals]:
    """The forecasts, and how much each input moves them. With no penalty it is the paper's."""
    means, level = past.mean(axis=0), y.mean()
    centred = past - means
    if penalty:
        errors, gram = past - y[:, None], centred.T @ centred
        ridge = penalty * np.einsum("ij,ij->j", errors, errors).min() / len(y)
        gram.flat[:: len(gram) + 1] += ridge + 1e-10 * gram.diagonal() + 1e-300
        weights = np.linalg.solve(gram, (y - level) @ centred)
    else:
        weights = np.linalg.lstsq(centred, y - level)[0]
    return level + (now - means) @ weights, np.abs(weights) * np.ptp(past, axis=0)
