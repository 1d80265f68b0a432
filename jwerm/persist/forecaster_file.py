"""A forecaster's file: what it holds, and how it is read back."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NamedTuple

from jwerm.data.design.design import Design
from jwerm.data.missing import Missing
from jwerm.data.rows import Schema
from jwerm.data.times import Clock
from jwerm.errors import InputError
from jwerm.history.history import History
from jwerm.online.forecasting import ForecastPipeline
from jwerm.persist import archive, consistency, design_file
from jwerm.persist.settings import Settings, Specs, require_savable, restored
from jwerm.persist.version_1 import designs, state
from jwerm.persist.version_1.settings import as_specs, with_plain_linear

_FILE = archive.Format("forecaster", 2, "restore a copy, or save it afresh")


class Contents(NamedTuple):
    settings: Settings
    history: History
    notes: dict[str, object]
    file_layout: dict[str, object] | None


def write(
    path: archive.Path,
    specs: Specs,
    history: History,
    notes: dict[str, object],
    file_layout: dict[str, object] | None,
) -> archive.Checksums:
    require_savable(specs)
    try:
        notes_text = json.dumps({"notes": notes, "file_layout": file_layout})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"notes_ cannot be saved ({error}); keep only JSON values in it."
        ) from None
    header = {
        "settings": specs,
        "schema": asdict(history.schema),
        "design": json.dumps(design_file.saved(history.design)),  # Its keys are the user's names.
        "notes": notes_text,
    }
    return _FILE.write(path, header, history.arrays)


def read(
    path: archive.Path, code: Settings, pipeline_of: Callable[[Settings, Schema], ForecastPipeline]
) -> tuple[Contents, archive.Checksums]:
    """Read a file of any version. ``code`` holds the settings that a file cannot."""
    with _FILE.reading(path) as (header, arrays, checksums):
        is_old, fields = header["version"] == 1, header["schema"]
        if is_old:
            settings = with_plain_linear(restored(as_specs(header["settings"]), code))
        else:
            settings = restored(header["settings"], code)
        fields |= {k: tuple(v) for k, v in fields.items() if isinstance(v, list)}
        fields["columns"] = tuple(map(tuple, fields["columns"]))
        codes, rest_is_real = fields.get("missing", Missing())
        fields["missing"] = Missing(tuple(map(float, codes)), bool(rest_is_real))
        schema = Schema(**fields | {"clock": fields["clock"] and Clock.restored(fields["clock"])})
        design = (
            Design() if is_old else design_file.restored(json.loads(header["design"]), schema.clock)
        )
        empty = History.init(pipeline_of(settings, schema), schema, design)
        if is_old:
            arrays = state.converted(arrays, empty)
        history = replace(empty, **archive.filled(empty.arrays, arrays))
        consistency.require(history)
        if is_old:
            history = state.completed(history)
        history = replace(history, state=history.pipeline.restored(history.state))
        notes = json.loads(header["notes"])
        layout = notes["file_layout"]
        if is_old and layout:
            history, asked = designs.taken_over(history, layout)
            settings, layout = settings | asked, layout["table"]
        return Contents(settings, history, notes["notes"], layout), checksums
