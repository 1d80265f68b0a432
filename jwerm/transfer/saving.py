"""The file of a transfer forecaster: its rows and one state. Base models are fitted again."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from jwerm.backends.engine import Engine
from jwerm.common.arguments import Path
from jwerm.persist import archive, forecaster_file, settings
from jwerm.persist.archive import Archive, Checksums
from jwerm.persist.forecaster_file import Notes
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import SortedStream, names_of
from jwerm.transfer.tracking import Tracked

METHOD = 2
"""It goes up whenever a state of the same rows would differ. Another method's state is not used."""


class Contents(NamedTuple):
    arguments: settings.Settings
    tracked: Tracked
    notes: Notes


def write(
    path: Path, specs: settings.Specs, tracked: Tracked, notes: Notes, expected: Checksums | None
) -> Checksums:
    header = {
        "settings": specs,
        "schema": asdict(tracked.schema),
        "transfer": {"method": METHOD, "streams": len(tracked.earlier.streams)},
    }
    rows = [{"X": own.X, "y": own.y, "time": own.time} for own in tracked.streams]
    arrays = {"rows": rows, "earlier": tracked.earlier}
    return forecaster_file.write_checked(path, header, arrays, notes, expected)


def contents(file: Archive, code: Mapping[str, object], engine: Engine) -> Contents:
    arguments = settings.restored(file.header["settings"], code)
    empty = Tracked.init(Settings.checked(arguments), forecaster_file.schema_in(file), engine)
    tracked = replace(empty, streams=_streams(file, empty))
    if file.header["transfer"]["method"] == METHOD:
        like = empty.sharing.init(file.header["transfer"]["streams"])
        earlier = archive.filled({"earlier": like}, file.arrays)["earlier"]
        tracked = replace(tracked, earlier=empty.sharing.restored(earlier))
        _require_agreement(tracked)
    return Contents(arguments, tracked, Notes(**file.header["notes"]))


def _streams(file: Archive, empty: Tracked) -> list[SortedStream]:
    schema = empty.schema
    like = {"X": np.empty((0, schema.width)), "y": np.empty(0), "time": np.empty(0, np.int64)}
    saved = archive.filled({"rows": [like] * schema.count}, file.arrays)["rows"]
    streams = []
    for name, rows in zip(names_of(schema), saved, strict=True):
        X, y, time = rows["X"], rows["y"], rows["time"]
        if not len(X) == len(y) == len(time) or (time[1:] < time[:-1]).any():
            raise ValueError(f"the rows of stream {name} are not whole and in order")
        streams.append(SortedStream(name, X, y, time, np.arange(len(y)), empty.sharing.delay))
    return streams


def _require_agreement(tracked: Tracked) -> None:
    time = tracked.earlier.time.item()
    for stream, own in zip(tracked.ordered, tracked.earlier.streams, strict=False):
        if len(own.forecast) != len(stream.until(time).y):
            raise ValueError(f"its state has other rows of stream {stream.name}")
