"""Lags as a user writes them."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from numbers import Integral

import numpy as np

from jwerm.common.arguments import Length
from jwerm.common.durations import Unit, read_length, spelt
from jwerm.common.text import quote
from jwerm.data.design.past import Back
from jwerm.data.validation import MAX_FEATURES
from jwerm.errors import InputError

Lag = tuple[str, Back]
"""A column, and how far back it is taken."""
Lags = int | str | timedelta | Iterable[int | str | timedelta] | None
"""What a user may give as ``lags``."""
_MOST_STEPS = 10**9


def read_lags(given: Lags) -> list[Lag]:
    """Read items like ``7``, ``"1-3"``, ``"24h"`` and ``"price:1"``. The target has no name."""
    if isinstance(given, str):
        given = [item for item in given.split(",") if item.strip()]
    items = () if given is None else given if isinstance(given, Iterable) else [given]
    lags: list[Lag] = []
    for item in items:
        is_duration = isinstance(item, timedelta | np.timedelta64)
        text = spelt(*read_length("lags", item)) if is_duration else str(item)
        column, _, length = (part.strip() for part in text.rpartition(":"))
        lengths: Sequence[Back] = ()
        if steps := re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", length):
            first, last = int(steps[1]), int(steps[2] or steps[1])
            lengths = range(first, last + 1)[: MAX_FEATURES + 1] if first else ()
        elif re.fullmatch(r"[\d.]+\s*[a-zA-Z].*", length):
            lengths = [read_back("lags", length)]
        if not lengths:
            raise InputError(
                f"lags has {quote(text)}; give periods back from 1 up, such as 1,7 or 1-3, a "
                "length such as 24h or 1y, or another column's lag, such as price:1."
            )
        lags += [(column, length) for length in lengths]
        if len(lags) > MAX_FEATURES:
            raise InputError(f"lags would make over {MAX_FEATURES:,} features; choose fewer.")
    return lags


def read_back(name: str, length: Length) -> Back:
    """Give a count as a number, and a length of time in its usual spelling."""
    value, unit = read_length(name, length)
    return spelt(value, unit) if unit is Unit.TIME else int(min(value, _MOST_STEPS))


def bound(lags: list[Lag], delay: Back) -> tuple[list[Lag], list[str]]:
    """Move the lags that are inside the delay out to it, and give a note if there are any."""

    def is_early(lag: Back) -> bool:
        alike = isinstance(lag, Integral) == isinstance(delay, Integral)
        return alike and read_length("lags", lag)[0] < read_length("delay", delay)[0]

    early = list(dict.fromkeys(str(lag) for _, lag in lags if is_early(lag)))
    note = (
        f"With a delay of {delay}, a lag of {' or '.join(early)} is not known in time, so the lag "
        f"of {delay} stands in."
    )
    moved = ((column, delay if is_early(lag) else lag) for column, lag in lags)
    return list(dict.fromkeys(moved)), [note] if early else []
