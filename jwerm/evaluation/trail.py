"""What a backtest went through, for its plots."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.data import spill
from jwerm.data.indexes import dates_in
from jwerm.data.rows import Data
from jwerm.data.times import Clock, read_times
from jwerm.evaluation.ages import Ages


@dataclass(frozen=True, eq=False, repr=False)
class Trail:
    """A backtest's n rows, its losses in B runs of time, and its memory and fits at M marks.

    Many targets count as series, and their rows are flattened. Times are ``datetime64`` if the rows
    had dates, in UTC if those had a zone. Otherwise they are the time's numbers, elapsed seconds,
    or the rows' places in their series.

    Attributes:
        target: (n,) in the input's order.
        loss_time: (B,) where each run ends.
        losses: For ``"forecast"``, ``"baseline"``, ``"last_value"``, ``"mean"``, and any
            ``"seasonal"`` and ``"current"``, (B,) weighted sums over the ordinary scored rows of
            the whole panel; and their ``"weight"``.
        mark_time: (M,) the times of the marked forecasts.
        half_life: (M, 3) the share-weighted quartiles of the schemes' half-lives, in steps. With a
            memory for each series, the quartiles of their medians. NaN where the last value had
            the whole forecast.
        last_value_share: (M,) in a panel, the mean.
        coefficients: (M, 1 + p) the share-weighted mean of the schemes', the intercept first; in a
            panel, the median over series. Each is NaN unless schemes with half of the share
            identify it. None unless the model is linear.
        baseline_coefficients: The same of full history.
        feature_scale: (p,) each feature's standard deviation, without incomplete or absurd rows.
    """

    target: Reals
    loss_time: np.ndarray
    losses: dict[str, Reals]
    mark_time: np.ndarray
    half_life: Reals
    last_value_share: Reals
    coefficients: Reals | None
    baseline_coefficients: Reals | None
    feature_scale: Reals
    _data: Data = field(kw_only=True)
    _index: Any = field(kw_only=True)

    @cached_property
    def time(self) -> np.ndarray:
        """(n,) each row's time."""
        return _shown(*_ticks(self._data, self._index))

    @cached_property
    def series(self) -> Integers | None:
        """(n,) each row's place in ``by_series``, or None without a panel."""
        return None if self._data.series is None else spill.mapped(np.copy, self._data.series)

    def __repr__(self) -> str:
        sizes = len(self.target), len(self.loss_time), len(self.mark_time)
        return "Trail of {:,} rows, with {:,} runs of losses and {:,} marks".format(*sizes)


def distinct_times(data: Data, index: Any) -> np.ndarray:
    """Those of the whole panel, in order."""
    ticks, clock = _ticks(data, index)
    return _shown(spill.distinct(ticks), clock)


def row_names(data: Data, index: Any, rows: Integers) -> list[str]:
    """By date if they have one, and otherwise by their place in the input."""
    if not len(rows):
        return []
    if data.time is not None or dates_in(index) is not None:
        ticks, clock = _ticks(data, index)
        prefix = "time " if clock.kind == "numbers" else ""
        names = [prefix + clock.show(tick) for tick in ticks[rows]]
    else:
        names = [f"index {row}" for row in rows // data.target.width]
    if data.series is None or data.schema.series is None:
        return names
    labels = (data.schema.series[code] for code in data.series[rows])
    return [f"{name} in {label!r}" for name, label in zip(names, labels, strict=True)]


def _ticks(data: Data, index: Any) -> tuple[Integers, Clock]:
    if data.time is not None and data.schema.clock:
        return data.time if data.is_spilled else data.time.copy(), data.schema.clock
    if (dates := dates_in(index)) is not None:
        ticks, clock = read_times(dates, None)
        return ticks.repeat(data.target.width), clock
    steps = Ages(data, whole=False).steps_of_rows()
    return spill.arange(len(data), data.is_spilled) if steps is None else steps, Clock("integers")


def _shown(ticks: Integers, clock: Clock) -> np.ndarray:
    if clock.kind == "elapsed":
        return spill.mapped(lambda own: own / clock.per_second, ticks)
    if clock.kind != "numbers":
        return clock.values(ticks)
    kind = np.result_type(*set(spill.each(lambda own: clock.values(own).dtype, ticks)))
    return spill.mapped(lambda own: clock.values(own).astype(kind, copy=False), ticks)
