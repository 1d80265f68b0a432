"""What ``jwerm update`` does with a state from ``jwerm transfer``."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from jwerm import io
from jwerm.cli import arguments, output, resuming, streams
from jwerm.cli.delivery import delivered
from jwerm.cli.rewording import in_options, in_rows_of, reworded
from jwerm.cli.updating import Request
from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.text import counted, listing, nearest, quote
from jwerm.data.design.reading import Given
from jwerm.data.labels import Coded, read_labels
from jwerm.data.missing import Missing
from jwerm.data.rows import Rows, Schema
from jwerm.errors import InputError, TooFewRowsError
from jwerm.io import Table
from jwerm.io.layout import Layout
from jwerm.transfer import Forecaster
from jwerm.transfer.streams import read_rows


@in_options("transfer")
def advance(
    forecaster: Forecaster,
    request: Request,
    files: Sequence[Path],
    joining: Sequence[str],
    leaving: Sequence[str],
) -> None:
    """Remove some streams, and add the rows of all the files at once, so their order is free."""
    out = request.outputs["--out"]
    notes = _remove(forecaster, leaving) if leaving else []
    found, on_files = _read(forecaster, request, files)
    tables, before = found.tables, forecaster.n_samples_seen_
    if not tables and (out or not leaving):
        raise InputError("No file has a row; give one with data.")
    remember(forecaster, tables)
    _add(forecaster, found, joining, request.allow_gap)

    notes = request.notes(*notes, *on_files, *map(reworded, forecaster.cautions_))
    ends = np.cumsum([len(table.target) for table in tables.values()])
    forecasts = np.split(forecaster.forecast_, ends[:-1]) if tables else []
    text = _described(tables, forecasts, forecaster.n_samples_seen_ - before, notes, request.json)
    with delivered(text, forecaster, request.saved_to):
        if out and any(table.series_name for table in tables.values()):
            io.write_forecasts(out, *tables.values(), {"forecast": forecaster.forecast_})
        elif out:
            io.write_streams(out, tables, forecasts)


def remember(forecaster: Forecaster, tables: Mapping[str, Table]) -> None:
    """Keep the codes for missing values, and the spellings of each stream that has a file."""
    for name, table in tables.items():
        declared = Missing.checked(forecaster.get_params()["missing"])
        forecaster.set_params(missing=arguments.missing(table, declared))
        if table.series_name is None:
            forecaster.file_layout_ = (forecaster.file_layout_ or {}) | {name: asdict(table.layout)}


def _remove(forecaster: Forecaster, leaving: Sequence[str]) -> list[str]:
    with streams.naming("--remove"):
        forecaster.remove(leaving)
    saved = forecaster.file_layout_ or {}
    forecaster.file_layout_ = {name: own for name, own in saved.items() if name not in leaving}
    return [f"Removed series: {listing(leaving)}. The others were run again from their start."]


def _read(
    forecaster: Forecaster, request: Request, files: Sequence[Path]
) -> tuple[streams.Streams, list[str]]:
    """Read the files, and give notes on them. One that has no rows is passed over."""
    known, layout = forecaster.schema_.series or (), _layout(forecaster, request)
    if len(files) > 1 and (layout.series or not known):
        raise InputError(f"All the rows for {request.state} come in one file; give one at a time.")
    saved = forecaster.file_layout_ or {}
    by_name = dict(zip(streams.names_among(files, known), files, strict=True))
    tables, notes = {}, []
    for name, file in by_name.items():
        own = Layout(**saved[name]) if name in saved and not layout.series else layout
        own = replace(own, features=layout.features, categories=[])
        with streams.naming(file):
            try:
                tables[name] = io.read_table(file, like=own, **request.reading)
            except TooFewRowsError:
                notes.append(f"{name}: The file has no rows.")
            else:
                notes += [f"{name}: {note}" for note in tables[name].notes]
    streams.require_distinct(files)
    return streams.Streams(by_name, tables, "calendar"), notes


def _layout(forecaster: Forecaster, request: Request) -> Layout:
    """Give the layout of a file whose spellings are not known yet."""
    schema, series = forecaster.schema_, request.columns["series"]
    saved = next(iter((forecaster.file_layout_ or {}).values()), None)
    if saved:
        saved = saved | {"series": series, "date_formats": [], "decimals": {}, "units": {}}
    if not (series or "series" in schema.named):  # The file's name then says which stream it is.
        schema = replace(schema, series=None)
    return resuming.layout_for(schema, saved, request.state, request.columns, "transfer")[0]


def _add(
    forecaster: Forecaster, found: streams.Streams, joining: Sequence[str], allow_gap: bool
) -> None:
    """Add the rows. A new stream must be among those that are to join."""
    schema, each = forecaster.schema_, []
    known = schema.series or ()
    _, allowed, _ = read_labels(joining, known)
    for name, table in found.tables.items():
        with streams.naming(found.files[name]), in_options(), in_rows_of(table):
            rows, schema = _rows(name, table, schema)
            if unknown := [own for own in schema.series or () if own not in allowed]:
                raise InputError(
                    f"The state has no stream {quote(unknown[0])}.{nearest(unknown[0], known)} "
                    f"Use one of its names ({listing(known)}), or give --join "
                    f"{quote(unknown[0])} to start a new stream."
                )
        each.append(rows)
    if absent := [name for name in allowed if name not in (schema.series or ())]:
        raise InputError(
            f"--join names {listing(absent)}, but no row is of such a stream; correct the name."
        )
    if each:
        forecaster.add(ragged.concatenate(*each), schema, allow_gap)


def _rows(name: str, table: Table, like: Schema) -> tuple[Rows, Schema]:
    series = arguments.series(table)
    if series is None and like.series:
        series = Coded(np.zeros(len(table.target), np.int64), [name])
    target = {table.target_name: table.target}
    return read_rows(Given(table.features, target, arguments.times(table), series), like)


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
