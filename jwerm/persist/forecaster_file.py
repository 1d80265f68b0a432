"""A forecaster's file: what it holds, and how it is written and read back."""

import json
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from enum import Enum
from typing import NamedTuple, cast

from jwerm.common import atomic
from jwerm.common.arguments import Json, Length, Path
from jwerm.data.design.design import Design
from jwerm.data.missing import Missing
from jwerm.data.rows import Schema
from jwerm.data.times import Clock
from jwerm.errors import InputError
from jwerm.history.history import History
from jwerm.history.reach import Reach
from jwerm.online.forecasting import ForecastPipeline
from jwerm.persist import archive, consistency, design_file, settings
from jwerm.persist.archive import Archive, Checksums
from jwerm.persist.settings import Settings, Specs
from jwerm.persist.version_1 import designs, state
from jwerm.persist.version_1.settings import as_specs, with_plain_linear

PipelineMaker = Callable[[Settings, Schema], ForecastPipeline]

FILE = archive.Format("forecaster", 2, "restore a copy, or save it afresh")


class Kind(Enum):
    """The kinds of state that such a file can hold, each with the class that loads it."""

    ONE_STEP = "jwerm.Forecaster"
    MANY_STEPS = "jwerm.MultiStepForecaster"
    TRANSFER = "jwerm.transfer.Forecaster"

    @classmethod
    def of(cls, header: Mapping[str, object]) -> "Kind":
        if "transfer" in header:
            return cls.TRANSFER
        return cls.MANY_STEPS if "panel" in header else cls.ONE_STEP


class Notes(NamedTuple):
    """What a file keeps for others: a forecaster's ``notes_`` and its ``file_layout_``."""

    notes: dict[str, Json]
    file_layout: dict | None


class Contents(NamedTuple):
    settings: Settings
    history: History
    notes: Notes


def write(
    path: Path, specs: Specs, history: History, notes: Notes, expected: Checksums | None
) -> Checksums:
    header = {
        "settings": specs,
        "schema": asdict(history.schema),
        "design": design_file.saved(history.design),
    }
    return write_checked(path, header, history.arrays | _kept_arrays(history), notes, expected)


def write_checked(
    path: Path, header: dict, arrays: object, notes: Notes, expected: Checksums | None
) -> Checksums:
    """Write a file under its lock. If checksums are expected, another file there is kept."""
    with atomic.locked(path, wait=True):
        if expected is not None and archive.checksums_of(path) not in (expected, None):
            raise InputError(
                f"{path} has changed since this forecaster loaded or saved it, and saving would "
                "undo that change; add the rows again within "
                "`with Forecaster.updating(path) as forecaster:`, or give overwrite=True."
            )
        settings.require_savable(header["settings"])
        try:
            json.dumps(notes)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"notes_ cannot be saved ({error}); keep only JSON values in it."
            ) from None
        return FILE.write(path, header | {"notes": notes._asdict()}, arrays)


@contextmanager
def reading(path: Path, *kinds: Kind) -> Generator[Archive]:
    """Read a file of one of some kinds. Whatever does not fit within the block is damage."""
    with FILE.reading(path) as file:
        if (kind := Kind.of(file.header)) not in kinds:
            raise InputError(
                f"{path} holds a {kind.value}, not a {kinds[0].value}; read it with "
                f"{kind.value}.load."
            )
        yield file


def contents(file: Archive, code: Mapping[str, object], pipeline_of: PipelineMaker) -> Contents:
    """Restore a one-step state of any version. ``code`` holds the settings that a file cannot."""
    read_version = _read_version_1 if file.header["version"] == 1 else _read_version_2
    return read_version(file, code, pipeline_of)


def _read_version_2(
    file: Archive, code: Mapping[str, object], pipeline_of: PipelineMaker
) -> Contents:
    own_settings = settings.restored(file.header["settings"], code)
    schema = schema_in(file)
    design = design_file.restored(file.header["design"], schema.clock)
    empty = History.init(pipeline_of(own_settings, schema), schema, design)
    reach = Reach.checked(cast(Length, own_settings["reach"]), schema)
    history = _with_caches(_filled(empty, file.arrays))
    history = _with_kept(history, empty.keeping(reach), file.arrays)
    return Contents(own_settings, history, Notes(**file.header["notes"]))


def _read_version_1(
    file: Archive, code: Mapping[str, object], pipeline_of: PipelineMaker
) -> Contents:
    own_settings = with_plain_linear(settings.restored(as_specs(file.header["settings"]), code))
    schema = schema_in(file)
    empty = History.init(pipeline_of(own_settings, schema), schema, Design())
    history = _with_caches(state.completed(_filled(empty, state.converted(file.arrays, empty))))
    notes = json.loads(file.header["notes"])
    layout = notes["file_layout"]
    if layout:
        history, design_settings = designs.taken_over(history, layout)
        own_settings |= design_settings
        layout = layout["table"]
    history = history.keeping(Reach.checked("auto", schema))
    return Contents(own_settings, history, Notes(notes["notes"], layout))


def schema_in(file: Archive) -> Schema:
    fields = dict(file.header["schema"])
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    fields["columns"] = tuple(map(tuple, fields["columns"]))
    codes, rest_is_real = fields.get("missing", Missing())
    fields["missing"] = Missing(tuple(map(float, codes)), bool(rest_is_real))
    if fields["clock"]:
        fields["clock"] = Clock.restored(fields["clock"])
    return Schema(**fields)


def _filled(empty: History, arrays: archive.Arrays) -> History:
    history = replace(empty, **archive.filled(empty.arrays, arrays))
    consistency.require(history)
    return history


def _kept_arrays(history: History) -> dict[str, dict]:
    kept = history.kept
    return {} if kept is None else {"kept": {"start": kept.start, "since": kept.since}}


def _with_kept(history: History, empty: History, arrays: archive.Arrays) -> History:
    if empty.kept is None:
        return history
    saved = archive.filled(_kept_arrays(empty), arrays)["kept"]
    kept = replace(empty.kept, has_caches=False, **saved)
    consistency.require_kept(history, kept)
    return replace(history, kept=kept)


def _with_caches(history: History) -> History:
    return replace(history, state=history.pipeline.restored(history.state))
