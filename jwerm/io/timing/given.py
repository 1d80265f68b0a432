"""Read a time that an option gives, in ISO form or as a file spells its own."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from jwerm.common.text import quote
from jwerm.errors import InputError
from jwerm.io.arrow import from_strings
from jwerm.io.sheet import RawSheet
from jwerm.io.table import Table
from jwerm.io.timing.time_columns import WHOLE
from jwerm.io.timing.times import TimeHints, read_times


def read_time(table: Table, option: str, text: str) -> np.generic | datetime:
    """Read a time of the table's kind. One with no zone is a reading of the table's wall clock."""
    if table.time is None:
        raise InputError(f"{option} is given, but no column holds times; name it with --time.")
    sheet = RawSheet({option: from_strings([text])}, frozenset())
    hints = TimeHints(None, None, table.decimal, None, replace(table.layout, hours=None))
    try:
        times, _ = read_times(sheet, {option: WHOLE}, np.zeros(1, np.intp), hints)
    except InputError:
        times = None
    if (
        not times
        or times.doubt
        or times.kind != table.layout.time_kind
        or times.zoned > table.zoned
    ):
        example = _example(table.time if table.local is None else table.local)
        raise InputError(f"{option} is {quote(text)}; give a time such as {example}.")
    time = times.values[0]
    if not table.zoned or table.local is None:
        return time
    if not times.zoned:
        near = abs(table.local - time).argmin()
        time += table.time[near] - table.local[near]
    return time.astype("M8[us]").item().replace(tzinfo=UTC)


def _example(times: np.ndarray) -> str:
    middle = times[len(times) // 2]
    return str(np.datetime_as_string(middle, "auto") if middle.dtype.kind == "M" else middle)
