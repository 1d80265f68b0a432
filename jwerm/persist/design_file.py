"""A design as JSON values, and back."""

from dataclasses import fields, replace
from typing import TypedDict

from jwerm.data.clock import Clock
from jwerm.data.design.calendar import Calendar, OwnCalendar
from jwerm.data.design.design import Design, Inputs
from jwerm.data.design.eras import Era
from jwerm.data.design.lagging import Lagging
from jwerm.data.design.months import Dating
from jwerm.data.design.recent import Recent, Saved
from jwerm.data.design.unasked import Unasked

JSON = dict[str, object]


class _Lagging(TypedDict):
    lags: list[tuple[str, int | str]]
    delay: int | str
    recent: Saved | None


def saved(design: Design) -> JSON:
    lagging = design.lagging
    eras = [(era.until, _fields(era.calendar), era.fills_holes) for era in design.eras]
    own = vars(lagging) | {"recent": lagging.recent and lagging.recent.saved()}
    return vars(design) | {"lagging": own, "eras": eras, "calendar": _fields(design.calendar)}


def restored(found: dict, clock: Clock | None) -> Design:
    """The calendars take the clock of the history that they are saved with."""
    own: _Lagging = found["lagging"]
    lagging = Lagging(
        [(column, lag) for column, lag in own["lags"]],
        own["delay"],
        own["recent"] and Recent.restored(own["recent"]),
    )
    width, names = found["inputs"] or (None, None)
    return replace(
        Design(**found),
        inputs=None if width is None else Inputs(width, names and tuple(names)),
        lagging=lagging,
        calendar=_calendar(found["calendar"], clock),
        eras=[Era(until, _calendar(own, clock), fills) for until, own, fills in found["eras"]],
        unasked={name: Unasked(*own) for name, own in found["unasked"].items()},
    )


def _fields(calendar: Calendar | None) -> JSON | None:
    if calendar is None:
        return None
    found = {f.name: getattr(calendar, f.name) for f in fields(calendar) if f.name != "clock"}
    return found | {"others": [(labels, _fields(own)) for labels, own in calendar.others]}


def _calendar(found: dict | None, clock: Clock | None) -> Calendar | None:
    if found is None or clock is None:
        return None
    calendar = Calendar(clock, **found)
    if not calendar.step > 0:
        raise ValueError("its calendar has no step")
    kind, days, weekday, shift = calendar.dating
    others = (OwnCalendar(tuple(labels), _calendar(own, clock)) for labels, own in found["others"])
    return replace(
        calendar,
        closed=tuple((start, stop) for start, stop in calendar.closed),
        dating=Dating(kind, tuple(days), weekday, shift),
        others=tuple(others),
    )
