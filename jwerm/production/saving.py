"""A forecaster's file: what it holds, and how it is read back."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NamedTuple

from jwerm.backtesting import archive
from jwerm.backtesting.stream import Stream
from jwerm.design import saving as designs
from jwerm.design.design import Design
from jwerm.errors import InputError
from jwerm.features.data import Schema
from jwerm.features.missing import Missing
from jwerm.features.times import Clock
from jwerm.production import migration, old_designs
from jwerm.production.history import History
from jwerm.production.settings import decoded, encoded, stored, supplied

Settings = dict[str, object]

_FILE = archive.Format("forecaster", 2, "restore a copy, or save it afresh", encoded, decoded)


class Contents(NamedTuple):
    settings: Settings
    history: History
    notes: dict[str, object]
    file_layout: dict[str, object] | None


def write(path: archive.Path, contents: Contents) -> archive.Checksums:
    try:
        notes = json.dumps({"notes": contents.notes, "file_layout": contents.file_layout})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"notes_ cannot be saved ({error}); keep only JSON values in it."
        ) from None
    history = contents.history
    header = {
        "settings": stored(contents.settings),
        "schema": asdict(history.schema),
        "design": json.dumps(designs.saved(history.design)),  # Its keys are the user's names.
        "notes": notes,
    }
    return _FILE.write(path, header, history.arrays)


def read(
    path: archive.Path, code: Settings, stream_of: Callable[[Settings, Schema], Stream]
) -> tuple[Contents, archive.Checksums]:
    """Read a file of any version. ``code`` holds the settings that a file cannot."""
    with _FILE.reading(path) as (header, arrays, checksums):
        is_old, fields = header["version"] == 1, header["schema"]
        settings = supplied(header["settings"], code)
        if is_old:
            settings["model"] = migration.model(settings["model"])
        fields |= {k: tuple(v) for k, v in fields.items() if isinstance(v, list)}
        fields["columns"] = tuple(map(tuple, fields["columns"]))
        codes, rest_is_real = fields.get("missing", Missing())
        fields["missing"] = Missing(tuple(map(float, codes)), bool(rest_is_real))
        schema = Schema(**fields | {"clock": fields["clock"] and Clock.restored(fields["clock"])})
        design = (
            Design() if is_old else designs.restored(json.loads(header["design"]), schema.clock)
        )
        empty = History.start(stream_of(settings, schema), schema, design)
        if is_old:
            arrays = archive.named(empty.arrays) | migration.arrays(
                arrays, empty.stream, empty.state
            )
        history = replace(empty, **archive.filled(empty.arrays, arrays))
        history.require_sound()
        if is_old:
            history = migration.completed(history)
        fits = history.stream.sweep.restored(history.state.fits)
        history = replace(history, state=history.state._replace(fits=fits))
        notes = json.loads(header["notes"])
        layout = notes["file_layout"]
        if is_old and layout:
            history, asked = old_designs.taken_over(history, layout)
            settings, layout = settings | asked, layout["table"]
        return Contents(settings, history, notes["notes"], layout), checksums
