"""Which calendar each row is on, where series differ or the rhythm has changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.ragged import Index
from jwerm.data.design.calendar import Calendar, by_series
from jwerm.data.design.frame import EARLIEST, LATEST, limits_of


class Era(NamedTuple):
    """Rows that came under another calendar. If they are given again, they get its features."""

    until: dict[str, int]  # The last of them in each series.
    calendar: Calendar | None
    fills_holes: bool = True  # Those of a version 1 file did not.


class Scope(NamedTuple):
    """One calendar, and up to which time it may hold in each series."""

    limits: Integers
    calendar: Calendar | None
    fills_holes: bool


def scopes_of(calendar: Calendar | None, eras: Sequence[Era], labels: Sequence[str]) -> list[Scope]:
    """List the calendars of some series, oldest first."""
    present = Era(dict.fromkeys(labels, LATEST), calendar)
    return [
        Scope(np.where(is_on, limits_of(era.until, labels), EARLIEST), own, era.fills_holes)
        for era in (*eras, present)
        for own, is_on in by_series(era.calendar, labels)
    ]


def split(scopes: list[Scope], series: Integers, time: Integers) -> Iterator[tuple[Scope, Index]]:
    """Give each scope that is the first to hold for some rows, with those rows."""
    if len(scopes) == 1:
        yield scopes[0], slice(None)
        return
    is_left = np.ones(len(time), bool)
    for scope in scopes:
        if (rows := np.flatnonzero(is_left & (time <= scope.limits[series]))).size:
            is_left[rows] = False
            yield scope, rows
