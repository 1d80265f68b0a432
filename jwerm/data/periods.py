"""Reads the periods that pandas writes to Parquet, as bare counts, as their first moments."""

import json
import re
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jwerm.errors import InputError

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)

_MONTHS = "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"
_WEEKDAYS = "SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_UNITS = {"D": "D", "H": "h", "T": "m", "min": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_UNITS |= {unit: unit for unit in ("h", "s", "ms", "us", "ns")}


def dated_schema(schema: pa.Schema) -> pa.Schema:
    """Put timestamps in the place of periods."""
    for place, field in enumerate(schema):
        if frequency := _frequency(field):
            unit = "ns" if frequency.endswith(("ns", "N")) else "us"
            schema = schema.set(place, pa.field(field.name, pa.timestamp(unit)))
    return schema


def dated(rows: Rows) -> Rows:
    """Put timestamps in the place of periods."""
    schema, columns = dated_schema(rows.schema), rows.columns
    if schema is rows.schema or schema == rows.schema:
        return rows
    for place, field in enumerate(rows.schema):
        if frequency := _frequency(field):
            counts, kind = columns[place].cast(pa.int64()), schema.field(place).type
            starts = _starts(np.asarray(counts.fill_null(0)), frequency).astype(f"M8[{kind.unit}]")
            columns[place] = pa.array(starts, kind, mask=np.asarray(counts.is_null()))
    return type(rows).from_arrays(columns, schema=schema)


def _frequency(field: pa.Field) -> str | None:
    """Arrow knows the type only once pandas has registered it, and else leaves it as metadata."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return field.type.freq
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    return None


def _starts(counts: NDArray[np.int64], frequency: str) -> np.ndarray:
    """Periods are counted from 1970, which began on a Thursday. An anchor names their end."""
    unit, _, anchor = re.sub(r"^\d+", "", frequency).partition("-")
    if unit in _MONTHS_IN and anchor in ("", *_MONTHS):
        return (counts * _MONTHS_IN[unit] + _MONTHS.index(anchor or "DEC") - 11).view("M8[M]")
    if unit == "W" and anchor in _WEEKDAYS:
        return (7 * counts - 10 + _WEEKDAYS.index(anchor)).view("M8[D]")
    if unit == "B":
        return np.busday_offset(np.zeros(1, "M8[D]"), counts)
    if unit in _UNITS:
        return counts.view(f"M8[{_UNITS[unit]}]")
    raise InputError(
        f"The file holds periods of frequency {frequency!r:.60}, which is not a known one; write "
        "them as dates, with to_timestamp()."
    )
