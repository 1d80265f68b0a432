"""Check the options, open the file and name its columns."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jwerm.errors import InputError
from jwerm.tables.layout import Layout
from jwerm.tables.table import Table


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    features: Sequence[str] | None = None,
    time: str | None = None,
    series: str | None = None,
    categories: Sequence[str] = (),
    missing: Sequence[str] = (),
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    timezone: str | None = None,
    like: Mapping[str, Any] | None = None,
) -> Table:
    """Read a delimited text file or a Parquet file.

    Args:
        path: The file.
        target: The column to forecast. Names match in any letter case.
        features: The columns to forecast from. By default, all other numeric columns.
        time: The column that orders the rows. By default, the one that holds dates, if any.
        series: The column that says which series of a panel each row belongs to.
        date_format: A ``strptime`` format for the time column.
        decimal: The decimal mark, ``"."`` or ``","``. By default, the one that fits.
        timezone: The IANA zone of dates that are written without one.
        like: An earlier table's ``layout``, in place of the four column arguments. It also
            settles spellings that this file leaves open. The target may then be absent, and
            any column of numbers empty.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    from jwerm.tables.assemble import assemble
    from jwerm.tables.files import read_sheet
    from jwerm.tables.roles import choose_roles, match_roles
    from jwerm.tables.zones import check_timezone

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}; give a point (.) or a comma (,).")
    if timezone is not None:
        check_timezone(timezone)

    if like is None:
        if target is None or not target.strip():
            raise InputError("--target is empty; give the name of the column to forecast.")
        earlier, cells = None, read_sheet(Path(path), [target])
        roles = choose_roles(cells, target, features, time, series)
    elif any(name is not None for name in (target, features, time, series)):
        raise TypeError("like names the columns; leave out target, features, time and series.")
    else:
        earlier = Layout(**like)
        names = (earlier.target, earlier.time, earlier.series, *earlier.features)
        cells = read_sheet(Path(path), [name for name in names if name is not None])
        roles = match_roles(cells, earlier)
    return assemble(Path(path).absolute(), cells, roles, earlier, date_format, decimal, timezone)
