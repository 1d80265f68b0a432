"""Check the options, and read a file into a table."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jwerm.errors import InputError
from jwerm.io.layout import Layout
from jwerm.io.options import ReadOptions
from jwerm.io.table import Table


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
    usual_names: bool = False,
    like: Layout | None = None,
    plans: bool = False,
    classes: bool = False,
) -> Table:
    """Read a delimited text file, a workbook, or a Parquet file or folder.

    Args:
        path: The file.
        target: The column to forecast. Names match in any letter case. For a wide table, a new
            name for its values, or its columns of series parted by commas.
        features: The columns to forecast from. By default, all the others that can be.
        time: The column that orders the rows, or several parted by commas. By default, those
            that hold dates, if any.
        series: The column that says which series of a panel each row belongs to, or several
            parted by commas.
        categories: Columns to read as categories even if they hold numbers.
        missing: Words and numbers that mark a missing value. An item may list several.
        sheet: The sheet of a workbook.
        columns: The names of the columns, for a file with no header.
        date_format: A ``strptime`` format for the column of dates, ``"excel"`` or ``"number"``.
        decimal: The decimal mark, ``"."`` or ``","``. By default, the one that fits.
        timezone: The IANA zone of dates that are written without one.
        usual_names: Whether columns named ``ds`` and ``unique_id`` are the time and the series,
            where those are not given.
        like: An earlier table's ``layout``, in place of the five column arguments. It also
            settles what this file and the other arguments leave open. The target may then be
            absent, and any column of numbers or categories empty.
        plans: Whether such a later file may lack features too. Its layout lists those that it has.
        classes: Whether the target holds labels.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    from jwerm.io.assemble import assemble
    from jwerm.io.names import has
    from jwerm.io.roles import choose_roles, match_roles
    from jwerm.io.search import find_first_table, find_later_table
    from jwerm.io.timing.times import TimeHints
    from jwerm.io.timing.zones import check_timezone

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}; give a point (.) or a comma (,).")
    if timezone is not None:
        check_timezone(timezone)
    path, options = (
        Path(path),
        ReadOptions(missing, sheet, columns, date_format, decimal, timezone, classes),
    )

    if like is not None:
        if categories or any(name is not None for name in (target, features, time, series)):
            raise TypeError(
                "like names the columns; leave out target, features, time, series and categories."
            )
        cells = find_later_table(path, like, options)
        if plans:
            like = like.keeping(lambda name: has(cells, name))
        present = [name for name in like.idle if has(cells, name)]
        earlier = replace(like, categories=[*like.categories, *present])
        roles = match_roles(cells, earlier, plans)
        return assemble(path.absolute(), cells, roles, earlier, options)

    if target is None or not target.strip():
        raise InputError("--target is empty; give the name of the column to forecast.")
    named = features or ()
    long = find_first_table(path, target, time, series, named, categories, options, usual_names)
    hints = TimeHints(date_format, decimal, None, timezone, None)
    roles = choose_roles(
        long.sheet, long.target, features, long.time, long.series, categories, hints
    )
    table = assemble(path.absolute(), long.sheet, roles, None, options)
    layout = replace(
        table.layout,
        stacked=list(long.stacked),
        others_too=long.others_too,
        indicator=long.indicator,
    )
    return replace(table, layout=layout)
