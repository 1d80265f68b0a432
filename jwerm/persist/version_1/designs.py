"""Converts the design of a version 1 file, which the command kept beside its layout."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from jwerm.data.design.design import Design, Inputs
from jwerm.data.design.eras import Era
from jwerm.data.design.lagging import Lagging
from jwerm.data.design.lags import read_back
from jwerm.data.design.past import PastValues
from jwerm.data.design.recent import Recent
from jwerm.history.history import History


class _OldLagging(TypedDict):
    lags: list[tuple[str, int | str]]
    delay: int | str
    recent: dict[str, list[list[float]]]  # Each series' times, and then each lagged column.


class _OldDesign(TypedDict):
    numbers: list[str]
    levels: dict[str, list[str]]
    calendar: list[str]
    lagging: _OldLagging
    weights: dict[str, str]


class _OldTable(TypedDict):
    target: str
    features: list[str]
    time: str | None
    series: str | None


class CommandLayout(TypedDict):
    table: _OldTable
    design: _OldDesign


def taken_over(history: History, layout: CommandLayout) -> tuple[History, dict[str, object]]:
    """Give the history with that design, and the settings that would ask for it."""
    old, table = layout["design"], layout["table"]
    answered = history.last_answered() if history.log else {}
    lags = [(column, read_back("lags", lag)) for column, lag in old["lagging"]["lags"]]
    lagging = Lagging(
        lags,
        read_back("delay", old["lagging"]["delay"]),
        recent=_recent(old["lagging"]["recent"]),
    )
    inputs = tuple(name for name in table["features"] if name not in old["weights"].values())
    design = Design(
        Inputs(len(inputs), inputs),
        old["numbers"],
        old["levels"],
        old["calendar"],
        lagging,
        eras=[Era(answered, None, fills_holes=False)] if lags else [],
        frozen_levels={name: len(levels) for name, levels in old["levels"].items()},
        frozen_until=answered,
    )
    roles = {"time": table["time"], "series": table["series"]} | old["weights"]
    columns = dict(history.schema.columns) | {role: name for role, name in roles.items() if name}
    schema = replace(history.schema, columns=tuple(columns.items()), target_name=table["target"])
    settings: dict[str, object] = {
        "lags": [f"{column}:{lag}" for column, lag in lags],
        "calendar": old["calendar"],
        "features": [*old["numbers"], *old["levels"]],
        "categories": list(old["levels"]),
    }
    return replace(history, schema=schema, design=design), settings


def _recent(each: dict[str, list[list[float]]]) -> Recent | None:
    if not each:
        return None
    counts = np.array([len(own[0]) for own in each.values()])
    time = np.concatenate([np.array(own[0], np.int64) for own in each.values()])
    return Recent(
        list(each), PastValues(counts, time, np.hstack([own[1:] for own in each.values()]).T)
    )
