"""All the rows that have been given, in the order in which they came."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Flags
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.data.columns import Columns
from jwerm.data.design.design import Design
from jwerm.data.design.frame import EARLIEST
from jwerm.data.rows import Data, Schema


@dataclass(frozen=True)
class Table:
    """A row may hold only a plan, which is the features that are known ahead.

    Attributes:
        time: Ticks. Rows that came without times are numbered within their series.
        ahead: The names of the features that are known ahead.
        holidays: The calendar terms that name a place's holidays.
        numbered: For each column of the key, whether its labels are numbers.
    """

    schema: Schema
    design: Design
    series: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    target: Float[np.ndarray, " rows"]
    features: dict[str, Float[np.ndarray, " rows"]]
    ahead: tuple[str, ...] = ()
    holidays: tuple[str, ...] = ()
    numbered: tuple[bool, ...] = ()

    def __len__(self) -> int:
        return len(self.target)

    @property
    def clock(self) -> Clock:
        return self.schema.clock or NO_CLOCK

    @property
    def data(self) -> Data:
        """The same rows, as the checks and the calendar take them."""
        names = tuple(self.features) or None
        schema = replace(self.schema, width=len(self.features), names=names, clock=self.clock)
        return Data(
            Columns("X", tuple(self.features.values()), len(self), names),
            Columns("y", (self.target,), len(self)),
            replace(schema, many_targets=False),
            self.time,
            self.series,
        )

    def where(self, at: Flags | np.ndarray) -> "Table":
        features = {name: values[at] for name, values in self.features.items()}
        return replace(
            self,
            series=self.series[at],
            time=self.time[at],
            target=self.target[at],
            features=features,
        )

    def joined(self, later: "Table") -> "Table":
        """Add rows, and take their schema and their design.

        A feature that only they have is the flag of a new level, and so was 0 before. One that they
        lack is missing.
        """
        features = {
            name: np.append(
                self.features.get(name, np.zeros(len(self))),
                later.features.get(name, np.full(len(later), np.nan)),
            )
            for name in self.features | later.features
        }
        rows = {name: np.append(getattr(self, name), getattr(later, name)) for name in _BY_ROW}
        return replace(later, features=features, **rows)

    def latest_targets(self) -> Int[np.ndarray, " series"]:
        """Give the time of each series' last target, or `EARLIEST`."""
        found, has_target = np.full(self.schema.count, EARLIEST), ~np.isnan(self.target)
        np.maximum.at(found, self.series[has_target], self.time[has_target])
        return found


_BY_ROW = "series", "time", "target"
