"""The default's last step: the mix of a stream's own forecast with all that sharing gives."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.backends.engine import Engine
from jwerm.common import ragged
from jwerm.losses import SQUARED
from jwerm.numerics.problems import Rounds, Turns
from jwerm.online.aggregators.mixers import Mix
from jwerm.transfer import pooled, recall
from jwerm.transfer.default import AdaptiveForecasts
from jwerm.transfer.streams import SortedStream

COMBINATIONS = 1 + len(recall.HALF_LIVES)
"""The meta-learner's forecast, and recall's."""
_EXPERTS = 1 + len(pooled.HALF_LIVES) + COMBINATIONS


class MixRecord(NamedTuple):
    """A mixer's state, and its experts and outputs at the rows that it has yet to learn from."""

    cells: Float[np.ndarray, "1 cells"]
    experts: Float[np.ndarray, "waiting experts"]
    issued: Float[np.ndarray, "waiting outputs"]


class MixingState(NamedTuple):
    """One stream's two mixers."""

    shared: MixRecord
    both: MixRecord


class Mixing:
    """Mixes a stream's own forecast with the pooled models' and the frozen models' combined ones.

    A model can be wrong by any amount on rows unlike those that it was trained on, and a mixer
    learns that only afterwards. So no expert may pass both the stream's own forecast and the range
    of its earlier targets. Those experts are mixed first, starting from the steadiest recall, and
    that is then mixed with the stream's own forecast: where there is nothing to gain, two experts
    cost far less than nine do.
    """

    def __init__(self, engine: Engine) -> None:
        self._shared = Mix(_EXPERTS, _EXPERTS - 1, engine, SQUARED)
        self._both = Mix(2, 0, engine, SQUARED)

    def init(self) -> MixingState:
        """Give a stream's state before any rows."""
        return MixingState._make(
            MixRecord(rule.start(1), np.empty((0, rule.experts)), np.empty((0, rule.outputs)))
            for rule in (self._shared, self._both)
        )

    def step(
        self,
        state: MixingState,
        stream: SortedStream,
        adaptive: AdaptiveForecasts,
        combined: Float[np.ndarray, "new combinations"],
    ) -> tuple[MixingState, Float[np.ndarray, " new"]]:
        """Forecast the stream's last rows, for which the experts' forecasts are given."""
        alone = adaptive.alone
        released = stream.released[-len(alone) :]
        lowest = np.append(np.nan, np.fmin.accumulate(stream.y))[released]
        highest = np.append(np.nan, np.fmax.accumulate(stream.y))[released]
        experts = np.vstack([adaptive.pooled.T, combined.T])
        experts = experts.clip(np.fmin(lowest, alone), np.fmax(highest, alone))
        first, shared = _mix(self._shared, state.shared, stream, experts)
        second, both = _mix(self._both, state.both, stream, np.vstack([alone, shared]))
        # Until the stream has its own forecast, the steadiest recall serves.
        return MixingState(first, second), np.where(np.isnan(alone), experts[-1], both)


def _mix(
    rule: Mix, record: MixRecord, stream: SortedStream, new: Float[np.ndarray, "experts new"]
) -> tuple[MixRecord, Float[np.ndarray, " new"]]:
    """Mix the experts. Each row learns from those past the delay."""
    experts = np.hstack([record.experts.T, new])
    waiting, rows = len(record.experts), experts.shape[1]
    known = (stream.released[-rows:] - (len(stream.y) - rows)).clip(0)
    learnt = known[-1]
    rounds = Rounds(
        Turns._make(np.array([[0], [learnt], [waiting], [rows]])),
        experts,
        stream.y[-rows:],
        np.ones(rows),
        ragged.closes(stream.time[-rows:], np.array([rows])),
        known,
        np.vstack([record.issued, np.full((rows - waiting, rule.outputs), np.nan)]),
    )
    cells, issued, _ = rule.run(record.cells, rounds)
    record = MixRecord(cells, experts.T[learnt:].copy(), issued[learnt:].copy())
    return record, issued[waiting:, -1]
