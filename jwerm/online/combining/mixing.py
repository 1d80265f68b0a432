"""Runs the default's mixer over the user's own forecasts."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.data.rows import Data
from jwerm.online.aggregators import rounds
from jwerm.online.aggregators.mixers import Simplex
from jwerm.online.combining.wild import screen
from jwerm.online.timeline import Timeline

HALF_LIFE = 128
"""Of the errors, in steps. It is short, for outside forecasts may not adapt to a drift."""


class Mixed(NamedTuple):
    """What was said of each row, in the order of the input. See `Wild` for the flags."""

    forecast: Float[np.ndarray, " rows"]
    shares: Float[np.ndarray, "rows inputs"]
    wild: Bool[np.ndarray, "rows inputs"]
    wild_target: Bool[np.ndarray, " rows"]


def mix(data: Data, timeline: Timeline, engine: Engine) -> Mixed:
    """Combine the features of arranged data. The shares are as large, so it is all one block."""
    at, inputs, series = data.at(slice(0, len(data))), data.schema.width, data.schema.count
    schedule = timeline.step(timeline.init(inputs, series), data.read(at))
    values, wild = schedule.new.values, screen(schedule)
    even = np.full(inputs, 1 / inputs)
    mixer = Simplex(even, even, HALF_LIFE, engine)
    _, issued, shares = rounds.step(
        mixer,
        rounds.Record.init(mixer, 1 if timeline.shared else series),
        schedule,
        np.where(wild.inputs, np.nan, values[:, :-1]).T,
        np.where(wild.teaches, values[:, -1], np.nan),
        marked=np.ones(len(data), bool),
    )
    assert shares is not None
    columns = issued[:, 0], shares, wild.inputs, wild.target
    return Mixed._make(ragged.unsorted(column, at) for column in columns)
