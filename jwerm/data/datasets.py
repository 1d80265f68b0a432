"""A Parquet file, a folder of them or an Arrow dataset as one table, spilled if it is large."""

import os
import re
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from jwerm.common.prefetch import one_ahead
from jwerm.data import periods, spill
from jwerm.data.file_order import natural
from jwerm.data.spill_arrow import spilled, usual
from jwerm.errors import InputError

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset, Scanner
    from pyarrow.parquet import ParquetFile

MOST_CELLS, MOST_ROWS = 1 << 23, 1 << 17
"""A table with more than both is spilled."""
_CELLS_IN_BATCH = 1 << 20
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_file(file: IO[bytes] | Path, name: str) -> pa.Table:
    """``name`` is for messages."""
    with _opened(file, name) as parquet:
        schema, rows = periods.dated_schema(parquet.schema_arrow), parquet.metadata.num_rows
        if not _is_large(schema, rows):
            # With no threads and no reading ahead, only one column's bytes are held at a time.
            table = parquet.read(use_threads=False)
            table.validate(full=True)
            return periods.dated(table)
    return _collected(schema, rows, _batches(file, name), name)


def read_folder(folder: Path, time: str | None) -> pa.Table:
    """Read a folder in order of ``time`` if its files do not overlap, or else by their names.

    A folder named like ``year=2024`` gives its files a column.
    """

    def named(part: Path) -> str:
        return f"In the folder {folder}, {part.relative_to(folder)}"

    schemas, spans, rows = {}, {}, 0
    for part in parts_of(folder):
        with _opened(part, named(part)) as parquet:
            if parquet.metadata.num_rows:  # An empty part often has other types.
                schemas[part] = periods.dated_schema(parquet.schema_arrow)
                spans[part], rows = _span(parquet, time), rows + parquet.metadata.num_rows
    if not schemas:
        raise InputError(f"The folder {folder} has no rows; give one that holds Parquet files.")
    schema = _common(schemas)
    if all(spans.values()):
        in_time = sorted(spans, key=spans.__getitem__)
        if all(spans[a][1] <= spans[b][0] for a, b in pairwise(in_time)):
            schemas = {part: schemas[part] for part in in_time}
    keys = _partitions(folder, list(schemas), schema.names)

    def batches() -> Iterator[pa.RecordBatch]:
        for k, part in enumerate(schemas):
            for batch in _batches(part, named(part)):
                columns = [_widened(batch[field.name], field, named(part)) for field in schema]
                columns += [pa.repeat(values[k], len(batch)) for values in keys.values()]
                yield pa.RecordBatch.from_arrays(columns, schema=whole)

    fields = [*schema, *(pa.field(key, values.type) for key, values in keys.items())]
    whole = pa.schema(fields, schema.metadata)
    return _collected(whole, rows, batches(), str(folder))


def read_dataset(dataset: "Dataset | Scanner") -> tuple[pa.Table, list[str]]:
    """Read a ``pyarrow.dataset.Dataset`` or ``Scanner`` in its own order, and list its files."""
    files: dict[str, None] = {}

    def batches() -> Iterator[pa.RecordBatch]:
        for batch, fragment in dataset.scan_batches():
            if len(batch) and hasattr(fragment, "path"):
                files[fragment.path] = None
            yield periods.dated(batch)

    with _reading("The dataset"):
        if hasattr(dataset, "scanner"):
            dataset = dataset.scanner(use_threads=False, batch_readahead=1, fragment_readahead=1)
        schema, rows = periods.dated_schema(dataset.projected_schema), dataset.count_rows()
        return _collected(schema, rows, batches(), "The dataset"), list(files)


def parts_of(folder: Path) -> list[Path]:
    """List the files in natural order, without those like ``_SUCCESS`` that writers leave."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}); check the path.")

    found, seen = [], {}
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (first := seen.setdefault(os.path.realpath(root), root)) != root:
            raise InputError(
                f"{first} and {root} are one folder, whose rows would count twice; remove the "
                "link, or start its name with _."
            )
        if {"_delta_log", ".hoodie"} & set(folders):
            raise InputError(
                f"{root} is a versioned table, whose files include rows that were deleted; export "
                "it as plain Parquet."
            )
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        found += [Path(root, name) for name in files if name[0] not in "._"]
    return sorted(found, key=natural)


def _is_large(schema: pa.Schema, rows: int) -> bool:
    return rows > MOST_ROWS and rows * len(schema) > MOST_CELLS


def _collected(
    schema: pa.Schema, rows: int, batches: Iterable[pa.RecordBatch], name: str
) -> pa.Table:
    if not _is_large(schema, rows):
        return pa.Table.from_batches(list(batches), schema)
    needed, folder = 8 * rows * len(schema), tempfile.gettempdir()
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{name} has {rows:,} rows of {len(schema):,} columns, which need {needed / 1e9:,.1f} "
            f"GB in {folder}, and {free / 1e9:,.1f} GB is free; set TMPDIR to a folder on a larger "
            "disk, or keep only the rows and columns you need."
        )
    return spilled(schema, one_ahead(batches))


def _batches(file: IO[bytes] | Path, name: str) -> Iterator[pa.RecordBatch]:
    # With a buffer, a row group is never held whole.
    with _opened(file, name, buffer_size=1 << 16) as parquet:
        size = min(max(_CELLS_IN_BATCH // len(parquet.schema_arrow), 1024), spill.PIECE)
        for batch in parquet.iter_batches(size, use_threads=False):
            batch.validate(full=True)
            yield periods.dated(batch)


@contextmanager
def _opened(file: IO[bytes] | Path, name: str, buffer_size: int = 0) -> Generator["ParquetFile"]:
    # `pq.read_table` would import the dataset layer, and pandas with it.
    from pyarrow.parquet import ParquetFile

    options = {"page_checksum_verification": True, "pre_buffer": False, "buffer_size": buffer_size}
    with _reading(name), ExitStack() as stack:
        own = stack.enter_context(pa.OSFile(str(file))) if isinstance(file, Path) else file
        yield ParquetFile(own, **options)


@contextmanager
def _reading(name: str) -> Generator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"{name} cannot be read ({reason}); check the path.") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{name} is damaged or is not Parquet; export it again. "
            f"The reader says: {' '.join(str(error).split())!r}"
        ) from None


def _span(parquet: "ParquetFile", time: str | None) -> tuple[int, ...]:
    """Give the first and last time if the file notes them, by default of its one dated column."""
    fields = list(parquet.schema_arrow)
    names = [f.name for f in fields if pa.types.is_timestamp(f.type) or pa.types.is_date(f.type)]
    if time is not None:  # Dates in text may not sort as they are spelt.
        names = [f.name for f in fields if f.name == time and pa.types.is_primitive(f.type)]
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    chunks = (group.column(j) for group in groups for j in range(group.num_columns))
    noted = [chunk.statistics for chunk in chunks if [chunk.path_in_schema] == names]
    if not noted or not all(own and own.has_min_max for own in noted):
        return ()
    # The files of a folder may count in different units.
    tick = _NANOSECONDS[getattr(parquet.schema_arrow.field(names[0]).type, "unit", "ns")]
    return tick * min(own.min_raw for own in noted), tick * max(own.max_raw for own in noted)


def _common(schemas: dict[Path, pa.Schema]) -> pa.Schema:
    """Find one schema for parts that differ in their columns' order, widths or units."""
    (first, schema), types = next(iter(schemas.items())), {}
    for part, own in schemas.items():
        if len(set(own.names)) < len(own):
            raise InputError(f"{part} has two columns of one name; rename one.")
        for name in sorted(set(own.names) ^ set(schema.names)):
            has, lacks = (part, first) if name in own.names else (first, part)
            raise InputError(
                f"{has} has a column {name!r:.60} and {lacks} has none; give all the files of a "
                "folder the same columns."
            )
        for field in (field for field in own if not pa.types.is_null(field.type)):
            source, kind = types.setdefault(field.name, (part, usual(field.type)))
            pair = [pa.schema({"": kind}), pa.schema({"": usual(field.type)})]
            try:
                wider = pa.unify_schemas(pair, promote_options="permissive").types[0]
            except pa.ArrowException:
                raise InputError(
                    f"Column {field.name!r:.60} holds {field.type} values in {part}, but "
                    f"{schemas[source].field(field.name).type} in {source}; write all the files "
                    "of a folder with the same types."
                ) from None
            types[field.name] = source, wider
    fields = [(name, types.get(name, (first, pa.null()))[1]) for name in schema.names]
    return pa.schema(fields, schema.metadata)


def _widened(cells: pa.Array, field: pa.Field, place: str) -> pa.Array:
    """Cast one file's cells to the type that the folder's files have in common."""
    try:
        return cells.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"{place} has {cells.type} values in column {field.name!r:.60} that do not fit the "
            f"{field.type} of the other files ({error}); write all the files of a folder with the "
            "same types."
        ) from None


def _partitions(folder: Path, parts: list[Path], taken: list[str]) -> dict[str, pa.Array]:
    """Give each part's whole number or text for each key that is not a column already."""
    pairs = ((name.partition("=") for name in p.relative_to(folder).parts[:-1]) for p in parts)
    each = [{unquote(key): unquote(value) for key, is_key, value in own if is_key} for own in pairs]
    for part, own in zip(parts, each, strict=True):
        for key in sorted(own.keys() ^ each[0].keys()):
            raise InputError(
                f"Only one of {parts[0]} and {part} is in a partition by {key!r:.60}; give a "
                "folder whose files are all partitioned alike."
            )
    found = {}
    for key in (key for key in each[0] if key not in taken):
        cells = [None if own[key] == _NO_VALUE else own[key] for own in each]
        whole = all(re.fullmatch("-?[0-9]{1,18}", cell) for cell in cells if cell is not None)
        found[key] = pa.array(cells, pa.large_string()).cast(
            pa.int64() if whole else "large_string"
        )
    return found
