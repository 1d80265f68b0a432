"""Write forecasts beside the rows they belong to."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jwerm.atomic import replacing, unwritable
from jwerm.errors import InputError
from jwerm.tables.table import Table

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"^([-=+@])"


def check_output(
    path: str | os.PathLike[str],
    source: str | os.PathLike[str],
    suffixes: tuple[str, ...] = (".csv", ".parquet"),
) -> None:
    """Refuse, before any long work, an output that cannot or must not be written.

    Raises:
        InputError: If ``path`` is the file ``source``, has none of the ``suffixes``,
            or is not in a folder that can be written to.
    """
    real = Path(os.path.realpath(path))
    try:
        if real.is_dir():
            raise InputError(f"The output {path} is a folder; give a file name.")
        if real.exists() and os.path.exists(source) and real.samefile(source):
            raise InputError(f"The output {path} is the input file; choose another name.")
        if Path(path).suffix.lower() not in suffixes:
            raise InputError(
                f"The output {path} has no known suffix; end it in {' or '.join(suffixes)}."
            )
        if not real.parent.is_dir():
            raise InputError(f"The folder {real.parent} does not exist; create it first.")
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise InputError(f"The output {path} is not a writable file; choose another name.")
        tempfile.TemporaryFile(dir=real.parent).close()
    except OSError as error:
        raise unwritable(path, error) from None


def write_forecasts(
    path: str | os.PathLike[str], table: Table, columns: ArrayLike | Mapping[str, ArrayLike]
) -> None:
    """Write the time, the series, the target and the forecasts, in the input's row order.

    A write that fails leaves an earlier file at ``path`` as it was.

    Args:
        path: A name ending in ``.csv`` or ``.parquet``.
        table: What was read.
        columns: Arrays by name, or one array to be called ``forecast``. Each has one value for
            each row of ``table``, oldest first, and NaN where there is none.

    Raises:
        InputError: If the file cannot be written.
    """
    import pyarrow as pa

    from jwerm.tables.arrow import from_numpy, is_text, pc

    check_output(path, table.source)
    named = columns if isinstance(columns, Mapping) else {"forecast": columns}
    forecasts = {str(name): np.asarray(values, np.float64) for name, values in named.items()}
    for name, values in forecasts.items():
        if values.shape != table.target.shape:
            raise ValueError(f"{name} has shape {values.shape}; expected {table.target.shape}.")

    in_file_order = np.empty_like(table.order)
    in_file_order[table.order] = np.arange(table.order.size)
    names = [*_apart([*table.cells, table.target_name], list(forecasts)), *forecasts]
    arrays = [
        *table.cells.values(),
        *(from_numpy(values[in_file_order]) for values in (table.target, *forecasts.values())),
    ]

    if Path(path).suffix.lower() == ".parquet":
        from pyarrow.parquet import write_table as write
    else:
        from pyarrow.csv import write_csv as write

        names = [re.sub(_FORMULA, r"'\1", name) for name in names]
        arrays = [
            pc.replace_substring_regex(cells, _FORMULA, r"'\1") if is_text(cells) else cells
            for cells in arrays
        ]

    with replacing(path) as file:
        write(pa.Table.from_arrays(arrays, names), file)


def _apart(inputs: list[str], outputs: list[str]) -> list[str]:
    """Rename the input's columns that share a name, in any letter case, with a forecast's."""
    taken = {name.lower() for name in outputs}
    names = []
    for name in inputs:
        while name.lower() in taken or name in names:
            name += " (input)"
        names.append(name)
    return names
