"""Each row's step, which is its place among the distinct times of its series or of the panel."""

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.ragged import Index
from jwerm.data.rows import Data
from jwerm.evaluation.ages import Ages
from jwerm.online.timeline import Timeline

_SLACK = 0.05
"""Days and months vary a little in length, which must not count as one more step of delay."""


class TimeIndex:
    """Looks up the steps of a table's rows. A lone series is its own panel.

    Attributes:
        series_lengths: How many steps each series has.
        series_delays: The delay, in the steps of each series.
        panel_length: How many steps the whole panel has.
        panel_delay: The delay, in those steps.
    """

    def __init__(self, data: Data, timeline: Timeline) -> None:
        ages, delay = Ages(data, whole=False), timeline.delay
        self.series_lengths = ages.steps
        self.series_delays = np.ceil(delay.value / ages.per_step(delay.unit) - _SLACK).clip(1)
        self.panel_length = int(self.series_lengths[0])
        self.panel_delay = float(self.series_delays[0])
        self._series_steps = self._panel_steps = ages.steps_of_rows()
        if data.schema.count > 1 and self._series_steps is not None:
            self._panel_steps, spans, self.panel_length = ages.panel_steps(self._series_steps)
            if timeline.coupled and not delay.is_time:
                self.panel_delay = float(delay.value)
            else:
                delays = self.series_delays * (spans / self.series_lengths)
                self.panel_delay = float(np.round(np.median(delays)))

    def series_steps(self, at: Index) -> Integers:
        return np.r_[at] if self._series_steps is None else self._series_steps[at]

    def panel_steps(self, at: Index) -> Integers:
        return np.r_[at] if self._panel_steps is None else self._panel_steps[at]
