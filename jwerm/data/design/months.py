"""On which days rows are dated if they come once, twice or thrice a month."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers

ONE_DAY = np.timedelta64(1, "D")
LAST_DAY = 31
"""A day that a month lacks stands for its last, so this one is always the end of the month."""
_MATCHING = 0.9


class Dating(NamedTuple):
    """The rule that dates the rows of each month.

    Attributes:
        kind: "dates" for the ``days`` themselves; "business start" or "business end"; "weekday"
            for the first such day from the one in ``days`` on; "last weekday"; or "same" for the
            day that the latest row had.
        weekday: Monday is 0.
        shift: So many days are added to a date before its month is read. That keeps rows together
            which fall on either side of the turn of a month.
    """

    kind: str = "same"
    days: tuple[int, ...] = ()
    weekday: int = 0
    shift: int = 0

    @property
    def per_month(self) -> int:
        return max(len(self.days), 1)

    def months(self, dates: np.ndarray) -> np.ndarray:
        """Give the month that each date belongs to."""
        return (dates + self.shift * ONE_DAY).astype("M8[M]")

    def numbered(self, dates: np.ndarray) -> Integers:
        """Count the months since 1970, or their parts if they have several."""
        months = self.months(dates).view(np.int64)
        if self.per_month == 1:
            return months
        middles = np.convolve(self.days, [0.5, 0.5], "valid")
        return months * self.per_month + middles.searchsorted(day_of_month(dates))

    def dated(self, numbers: Integers, like: np.ndarray) -> np.ndarray:
        """Undo `numbered`. Where there is no rule, the dates in ``like`` show the day."""
        months, parts = np.divmod(numbers, self.per_month)
        first = months.view("M8[M]").astype("M8[D]")
        last = (months + 1).view("M8[M]").astype("M8[D]") - ONE_DAY
        only_weekday = [day == self.weekday for day in range(7)]
        match self.kind:
            case "dates":
                return np.minimum(first + (np.take(self.days, parts) - 1) * ONE_DAY, last)
            case "business start":
                return np.busday_offset(first, 0, "forward")
            case "business end":
                return np.busday_offset(last, 0, "backward")
            case "weekday":
                earliest = first + (self.days[0] - 1) * ONE_DAY
                return np.busday_offset(earliest, 0, "forward", only_weekday)
            case "last weekday":
                return np.busday_offset(last, 0, "backward", only_weekday)
        return np.minimum(first + (like - self.months(like)), last)


def dating_of(dates: np.ndarray, per_month: int) -> Dating | None:
    """Find the rule that gives the most of some dates, if it gives nearly all."""
    rules = [Dating("dates", _commonest_days(dates, per_month))]
    if per_month == 1:
        weekday = int(np.bincount(weekday_of(dates)).argmax())
        rules += [Dating("business end"), Dating("business start")]
        rules += [Dating("weekday", (day,), weekday) for day in (1, 8, 15, 22)]
        rules.append(Dating("last weekday", weekday=weekday))
    shares = [np.mean(rule.dated(rule.numbered(dates), dates) == dates) for rule in rules]
    return rules[np.argmax(shares)] if max(shares) >= _MATCHING else None


def day_of_month(dates: np.ndarray) -> Integers:
    return (dates - dates.astype("M8[M]")).view(np.int64) + 1


def weekday_of(dates: np.ndarray) -> Integers:
    """Number the days from Monday. The year 1970 began on a Thursday."""
    return (dates.view(np.int64) + 3) % 7


def _commonest_days(dates: np.ndarray, count: int) -> tuple[int, ...]:
    """Pick the days that match the most dates. A tie goes to the later, as a month's end is."""
    days = np.arange(LAST_DAY, 0, -1)
    own, is_last = day_of_month(dates)[:, None], (day_of_month(dates + ONE_DAY) == 1)[:, None]
    matches, found = (own == days) | (is_last & (own < days)), set()
    for _ in range(count):
        best = matches.sum(axis=0).argmax()
        found.add(int(days[best]))
        matches = matches[~matches[:, best]]
    return tuple(sorted(found))
