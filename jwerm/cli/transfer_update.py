"""What ``jwerm update`` does with a state from ``jwerm transfer``."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from jwerm import io
from jwerm.cli import arguments, output, streams
from jwerm.cli.delivery import delivered
from jwerm.cli.updating import Request
from jwerm.common.arrays import Reals
from jwerm.common.text import counted, fold
from jwerm.data.design.reading import Given
from jwerm.data.labels import Coded
from jwerm.errors import InputError
from jwerm.io import Table
from jwerm.io.layout import Layout
from jwerm.transfer import Forecaster


def advance(forecaster: Forecaster, request: Request, files: Sequence[Path]) -> None:
    """Add the rows of all the files at once, so that their order settles nothing."""
    known, layout = forecaster.schema_.series, _layout(forecaster, request)
    if len(files) > 1 and (layout.series or not known):
        raise InputError(f"All the rows for {request.state} come in one file; give one at a time.")
    saved = forecaster.file_layout_ or {}
    tables = {}
    for name, file in zip(streams.names_among(files, known or ()), files, strict=True):
        own = Layout(**saved[name]) if name in saved and not layout.series else layout
        own = replace(own, features=layout.features, categories=[])
        with streams.naming(file):
            tables[name] = io.read_table(file, like=own, **request.reading)
            arguments.require_no_codes(tables[name])
    streams.require_distinct(files)

    before = forecaster.n_samples_seen_
    forecaster.add_together([_given(own, name if known else None) for name, own in tables.items()])
    if not layout.series:
        remember(forecaster, tables)
    ends = np.cumsum([len(table.target) for table in tables.values()])
    forecasts = np.split(forecaster.forecast_, ends[:-1])
    notes = [f"{name}: {note}" for name, table in tables.items() for note in table.notes]
    notes = request.notes(*notes, *forecaster.cautions_)
    text = _described(tables, forecasts, forecaster.n_samples_seen_ - before, notes, request.json)
    with delivered(text, forecaster, request.saved_to):
        if (out := request.outputs["--out"]) and layout.series:
            io.write_forecasts(out, *tables.values(), {"forecast": forecaster.forecast_})
        elif out:
            io.write_streams(out, tables, forecasts)


def remember(forecaster: Forecaster, tables: Mapping[str, Table]) -> None:
    """Keep each stream's spellings and codes for missing values, for later updates."""
    layouts = {name: asdict(table.layout) for name, table in tables.items()}
    forecaster.file_layout_ = (forecaster.file_layout_ or {}) | layouts


def _layout(forecaster: Forecaster, request: Request) -> Layout:
    """Give the layout of a file whose spellings are not known yet."""
    schema, state = forecaster.schema_, request.state
    if schema.clock is None or (schema.width and not schema.names):
        raise InputError(
            f"{state} has no times or no names for its features, so a file cannot be matched to "
            "it; update it from Python."
        )
    first = next(iter((forecaster.file_layout_ or {}).values()), {})
    named = {role: own[0] if len(own) == 1 else list(own) for role, own in schema.named.items()}
    known = {**named, "target": schema.target_name} | {k: v for k, v in first.items() if v}
    names: dict = {}
    for role in "target", "time", "series":
        given, own = request.columns[role], known.get(role)
        spelt = ",".join(own) if isinstance(own, list) else own
        if given and spelt and fold(given) != fold(spelt):
            raise InputError(
                f"--{role} is {given!r}, but {state} has the column {spelt!r}; leave it out."
            )
        if not (own or given or role == "series"):
            raise InputError(f"{state} does not know its {role} column's name; give --{role}.")
        names[role] = own or given
    features = list(schema.names or ())
    if first:
        unspelt = replace(Layout(**first), date_formats=[], decimals={}, units={})
        return replace(unspelt, features=features, series=names["series"])
    kinds = {"naive": "dates", "zoned": "dates", "elapsed": "clock times"}
    time_kind, zoned = kinds.get(schema.clock.kind, "numbers"), schema.clock.kind == "zoned"
    return Layout(**names, features=features, time_kind=time_kind, zoned=zoned)


def _given(table: Table, name: str | None) -> Given:
    series = arguments.series(table)
    if series is None and name is not None:
        series = Coded(np.zeros(len(table.target), np.int64), [name])
    return Given(table.features, table.target, arguments.times(table), series)


def _described(
    tables: Mapping[str, Table],
    forecasts: Sequence[Reals],
    added: int,
    notes: list[str],
    json: bool,
) -> str:
    rows, asked = sum(map(len, forecasts)), []
    for (name, table), forecast in zip(tables.items(), forecasts, strict=True):
        records = output.records(
            table, {"forecast": forecast}, np.flatnonzero(np.isnan(table.target))
        )
        asked += records if table.series_name else [{"stream": name} | row for row in records]
    if json:
        found = {"rows": rows, "new_rows": added, "refused": {}, "notes": notes}
        return output.dumped(found | {"forecasts": asked})
    counts = f"Of {counted(rows, 'row')}, new: {added:,}; known already: {rows - added:,}."
    lines = output.wrapped([counts, *notes])
    if not asked:
        return "\n".join([*lines, "To ask for a forecast, add a row with an empty target."])
    return "\n".join([*lines, "", *output.first_lines(asked[: output.MOST_SHOWN], len(asked))])
