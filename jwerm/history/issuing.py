"""Takes rows through a stream, and gathers what was said and found on the way."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.rows import Rows
from jwerm.evaluation import fit_status
from jwerm.online.pipeline import Pipeline, State
from jwerm.online.timeline import IndexedRows


class Said(NamedTuple):
    """What was said of each row."""

    values: Reals  # Its forecast, and the lower and upper end of each of its intervals.
    step: Integers
    clipped: Flags
    troubles: Flags  # (rows, kinds), in the order of `trouble.SAID`.


class OutlierRows(NamedTuple):
    """Among the rows that became known."""

    set_aside: IndexedRows
    recurred: IndexedRows


def issued(
    stream: Pipeline, state: State, rows: Rows, abreast: int = 1
) -> tuple[State, Said, OutlierRows]:
    """Advance through rows that are new and in order, of which ``abreast`` move side by side."""
    count, none = len(rows.series), ragged.select(state.moment.waiting, slice(0))
    said = Said(
        np.empty((count, stream.recipe.outputs)),
        np.empty(count, np.int64),
        np.empty(count, bool),
        np.zeros((count, len(fit_status.SAID)), bool),
    )
    outliers = [OutlierRows(none, none)]
    # Whole rows of the input, if it has many targets.
    size = -(-stream.sweep.block_size((), len(state.moment.known), abreast) // abreast) * abreast
    for at in (slice(start, start + size) for start in range(0, count, size)):
        state, step = stream.advance(state, ragged.select(rows, at))
        said.values[at] = np.column_stack([step.forecast, step.ends])
        said.step[at], said.clipped[at] = step.fitted.schedule.new.step, step.fitted.clipped
        if (found := step.fitted.answers.trouble) is not None:
            said.troubles[at] = np.transpose([*fit_status.counted(found.T).values()])
        judged, rulings = step.fitted.screened.rows.rows, step.fitted.screened.rulings
        if rulings.set_aside.any() or rulings.recurred.any():
            places = map(np.flatnonzero, (rulings.set_aside, rulings.recurred))
            outliers.append(OutlierRows._make(ragged.select(judged, own) for own in places))
    return state, said, ragged.concatenate(*outliers) if outliers[1:] else outliers[0]
