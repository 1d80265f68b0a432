"""The recent values of the lagged columns, which a design carries for the next rows."""

import base64
from typing import NamedTuple, TypedDict

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.design.past import PastValues

Rows = tuple[Integers, Integers, Reals]
"""Some rows' series, their times, and their values in the lagged columns."""
_TYPES = {"counts": "<i8", "time": "<i8", "values": "<f8"}


class Saved(TypedDict):
    """Their JSON values."""

    labels: list[str]
    packed: dict[str, str]  # The arrays in Base64. Spelling them out would take long.


class Recent(NamedTuple):
    labels: list[str]  # Of the series.
    past: PastValues

    @classmethod
    def restored(cls, saved: Saved) -> "Recent":
        counts, time, values = (
            np.frombuffer(base64.b64decode(saved["packed"][name]), kind)
            for name, kind in _TYPES.items()
        )
        if len(counts) != len(saved["labels"]) or counts.min() < 0 or counts.sum() != len(time):
            raise ValueError("its counts of lagged values do not agree")
        return cls(saved["labels"], PastValues(counts, time, values.reshape(len(time), -1)))

    def saved(self) -> Saved:
        packed = {
            name: base64.b64encode(getattr(self.past, name).astype(kind).tobytes()).decode()
            for name, kind in _TYPES.items()
        }
        return {"labels": self.labels, "packed": packed}

    def joined(
        self, labels: list[str], new: Rows, replaces: Flags
    ) -> tuple[PastValues, Integers, Reals, Flags]:
        """Add the rows of a call, whose series are numbered by ``labels``.

        A blank cell changes nothing, except in the rows that ``replaces`` flags.

        Returns:
            All the values, the places of the call's rows among them, the values as they were saved,
            and which of the times were.
        """
        code = {label: place for place, label in enumerate(labels)}
        series = np.repeat([code[label] for label in self.labels], self.past.counts)
        # Side by side, so that a value that is given again is not averaged with the saved one.
        new_series, new_time, new_values = new
        given = np.hstack([new_values, np.full_like(new_values, np.nan)])
        saved = np.hstack([np.full_like(self.past.values, np.nan), self.past.values])
        past, places = PastValues.of(
            *ragged.concatenate((new_series, new_time, given), (series, self.past.time, saved))
        )
        given, saved = np.hsplit(past.values, 2)
        places, saved_places = np.split(places, [len(new_time)])
        was_saved = np.bincount(saved_places, minlength=len(past.time)) > 0
        values = np.where(np.isnan(given), saved, given)
        values[places[replaces]] = given[places[replaces]]
        return past._replace(values=values), places, saved, was_saved
