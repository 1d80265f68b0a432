"""A table laid out as series by periods."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from jwerm.data.design.calendar import Calendar


@dataclass(frozen=True)
class Panel:
    """Its periods run from the first target of any series to the last. NaN is a missing value.

    Attributes:
        ahead: The features that are known ahead. They go on for a horizon after the last period.
        past: Those that are not.
        totals: For the whole panel and then for each column of its key, the total that each series
            belongs to. The totals are numbered throughout.
        dates: The wall-clock time of each period and of a horizon more, if the rows have dates.
    """

    target: Float[np.ndarray, "series periods"]
    ahead: dict[str, Float[np.ndarray, "series periods+horizon"]] = field(default_factory=dict)
    past: dict[str, Float[np.ndarray, "series periods"]] = field(default_factory=dict)
    totals: tuple[Int[np.ndarray, " series"], ...] = ()
    calendar: Calendar | None = None
    dates: np.ndarray | None = None

    @property
    def series(self) -> int:
        return len(self.target)

    @property
    def periods(self) -> int:
        return self.target.shape[1]

    @cached_property
    def first(self) -> Int[np.ndarray, " series"]:
        """The period of each series' first target. For a series with none it is after the last."""
        has_target = ~np.isnan(self.target)
        return np.where(has_target.any(axis=1), has_target.argmax(axis=1), self.periods)

    @cached_property
    def last(self) -> Int[np.ndarray, " series"]:
        """That of its last target, or -1."""
        from_end = np.isnan(self.target[:, ::-1]).argmin(axis=1)
        return np.where(self.first < self.periods, self.periods - 1 - from_end, -1)

    @cached_property
    def kinds(self) -> Int[np.ndarray, " rows"]:
        """Give 0 for each series, and then for each total 1 plus its place in `totals`."""
        counts = [self.series, *(np.ptp(own) + 1 for own in self.totals)]
        return np.arange(len(counts)).repeat(counts)

    def summed(self, series: Int[np.ndarray, " some"], values: np.ndarray) -> np.ndarray:
        """Add up some series' values into each of the totals."""
        from scipy.sparse import csr_array

        totals = np.concatenate([own[series] for own in self.totals])
        members = np.tile(np.arange(len(series)), len(self.totals))
        shape = len(self.kinds) - self.series, len(series)
        sums = csr_array((np.ones(len(totals)), (totals, members)), shape=shape)
        flat = values.reshape(len(series), int(np.prod(values.shape[1:])))
        return (sums @ flat).reshape(-1, *values.shape[1:])
