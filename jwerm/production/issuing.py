"""Takes rows through a stream, and gathers what was said and found on the way."""

from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals
from jwerm.backtesting import trouble
from jwerm.backtesting.stream import State, Stream
from jwerm.backtesting.timeline import Entries
from jwerm.features.data import Arrivals


class Said(NamedTuple):
    """What was said of each row."""

    values: Reals  # Its forecast, and the lower and upper end of each of its intervals.
    step: Integers
    clipped: Flags
    troubles: Flags  # (rows, kinds), in the order of `trouble.SAID`.


class Outliers(NamedTuple):
    """Among the rows that became known."""

    set_aside: Entries
    recurred: Entries


def issued(
    stream: Stream, state: State, rows: Arrivals, abreast: int = 1
) -> tuple[State, Said, Outliers]:
    """Advance through rows that are new and in order, of which ``abreast`` move side by side."""
    count, none = len(rows.series), ragged.select(state.moment.waiting, slice(0))
    said = Said(
        np.empty((count, stream.recipe.outputs)),
        np.empty(count, np.int64),
        np.empty(count, bool),
        np.zeros((count, len(trouble.SAID)), bool),
    )
    outliers = [Outliers(none, none)]
    # Whole rows of the input, if it has many targets.
    size = -(-stream.sweep.block_size((), len(state.moment.known), abreast) // abreast) * abreast
    for at in (slice(start, start + size) for start in range(0, count, size)):
        state, step = stream.advance(state, ragged.select(rows, at))
        said.values[at] = np.column_stack([step.forecast, step.ends])
        said.step[at], said.clipped[at] = step.fitted.turn.new.step, step.fitted.clipped
        if (found := step.fitted.answers.trouble) is not None:
            said.troubles[at] = np.transpose([*trouble.counted(found.T).values()])
        judged, rulings = step.fitted.screened.rows.rows, step.fitted.screened.rulings
        if rulings.set_aside.any() or rulings.recurred.any():
            places = map(np.flatnonzero, (rulings.set_aside, rulings.recurred))
            outliers.append(Outliers._make(ragged.select(judged, own) for own in places))
    return state, said, ragged.concatenate(*outliers) if outliers[1:] else outliers[0]
