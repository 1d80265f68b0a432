"""From the text of options, and from tables, to the library's arguments."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np

import jwerm
from jwerm.common.text import fold, listing
from jwerm.data import spill
from jwerm.data.labels import Coded, key_parts
from jwerm.data.times import Instants, PlainNumbers
from jwerm.errors import InputError
from jwerm.io import Table
from jwerm.io.sheet import no_such_column

if TYPE_CHECKING:
    from jwerm import Weights
    from jwerm.data.design.lags import Lag
    from jwerm.data.missing import Missing
    from jwerm.losses import LossChoice


class Spelling(TypedDict):
    """The options that say how a file is spelt, as the reader takes them."""

    missing: Sequence[str]
    date_format: str | None
    decimal: str | None
    timezone: str | None
    sheet: str | None
    columns: list[str] | None


class TableColumns(TypedDict):
    """A table as the library takes it: X has every column, and the others name theirs."""

    X: dict[str, object]
    y: str
    time: NotRequired[str]
    series: NotRequired[str | list[str]]


class NamedColumns(TableColumns):
    """The same, with its columns of weights."""

    sample_weight: NotRequired[str]
    score_weight: NotRequired[str]


class Chosen(TypedDict):
    """The options that name columns, with the names spelt as the file has them."""

    features: list[str] | None
    categories: list[str]
    lags: list[int | str]


def length(text: str) -> int | float | str:
    """Read a number, or else keep the text, which may be a duration."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name for name in text.split(",") if name.strip()]


def features(text: str | None) -> list[str] | None:
    return [] if text is not None and text.strip().lower() == "none" else names(text)


def with_others(
    features: list[str] | None, others: list[str | None], target: str
) -> list[str] | None:
    """Give the columns to read: the features, if they are listed, and those of other options."""
    more = {fold(name): name for name in others if name}
    for name in [target, *(features or ())]:
        more.pop(fold(name), None)
    return features if features is None else [*features, *more.values()]


def reading(
    missing: list[str] | None,
    date_format: str | None,
    decimal: str | None,
    timezone: str | None,
    sheet: str | None,
    columns: str | None,
) -> Spelling:
    return Spelling(
        missing=missing or (),
        date_format=date_format,
        decimal=decimal,
        timezone=timezone,
        sheet=sheet,
        columns=None if columns is None else columns.split(","),
    )


def missing(table: Table, earlier: "Missing | None" = None) -> list[float | str] | None:
    """Say ``--missing`` as the library takes it, along with what a state has had ``earlier``.

    The reader has blanked the values already. The library gets only those that it would take for
    codes, for a 0 or a 1 would also blank the features that are made from categories.
    """
    from jwerm.data.missing import CODES, NONE, Missing
    from jwerm.io.missing import numbers_among

    values, earlier = table.layout.missing, earlier or Missing()
    codes = np.union1d(np.intersect1d(numbers_among(values), CODES), earlier.codes)
    return Missing(
        tuple(codes.tolist()), earlier.rest_is_real or NONE in map(fold, values)
    ).argument


def require_no_codes(table: Table) -> None:
    """Refuse a code that recurs in a table, as a backtest of it would."""
    from jwerm.cli.rewording import in_options, in_rows_of
    from jwerm.data.missing import Missing
    from jwerm.data.validation import read_data
    from jwerm.evaluation.survey import survey
    from jwerm.online.timeline import Timeline

    target, declared = {table.target_name: table.target}, Missing.checked(missing(table))
    with in_options(), in_rows_of(table):
        data = read_data(table.features, target, times(table), missing=declared)
        survey(data, Timeline.checked(1, 1, pooled=False))


def levels(text: str | None) -> list[float]:
    try:
        return [float(part.strip(" %")) for part in text.split(",")] if text else []
    except ValueError:
        raise InputError(f"--level is {text!r}; give percentages such as 80,95.") from None


def seasons(text: str) -> str | list[float]:
    if (word := text.strip().lower()) in ("auto", "none"):
        return word
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--season is {text!r:.60}; give auto, none, or numbers of steps such as 24,168."
        ) from None


def current(window: str | None, half_life: str | None) -> "Weights | None":
    if window is not None and half_life is not None:
        raise InputError("--current-window and --current-half-life are both given; keep one.")
    if window is not None:
        return jwerm.Window(length(window))
    return None if half_life is None else jwerm.Exponential(length(half_life))


def require_targets(table: Table, **losses: "LossChoice") -> None:
    """Refuse a target that a loss cannot take, and name its row in the file."""
    from jwerm.losses import require_loss

    for option, name in losses.items():
        loss = require_loss(f"--{option}", name or "squared")
        if loss.domain and (at := spill.first(loss.refuses, table.target)) is not None:
            raise InputError(
                f"Column {table.target_name!r} holds {table.target[at]:g} in data row "
                f"{table.order[at] + 1}, but the {loss} takes {loss.domain}; recode it."
            )


def times(table: Table) -> np.ndarray | Instants | PlainNumbers | None:
    if table.time is not None and table.layout.time_kind == "numbers":
        return PlainNumbers(table.time)
    if table.time is not None and table.layout.time_kind == "clock times":
        return table.time.view("m8[ns]")
    if not table.zoned or table.time is None:
        return table.time
    typed = (getattr(column.type, "tz", None) for column in table.cells.values())
    return Instants(table.time, table.layout.timezone or next(typed, None) or "", table.local)


def series(table: Table) -> Coded | None:
    return None if table.series_name is None else Coded(table.series_codes, table.series_labels)


def among(own: list[str], wanted: list[str]) -> list[str]:
    """Pick those of a file's columns that an option lists, where a name may hold commas."""
    listed = f",{','.join(map(fold, wanted))},"
    return [name for name in own if f",{','.join(map(fold, name.split(',')))}," in listed]


def column(table: Table, option: str, name: str, target: bool = False) -> str:
    """Spell a numeric column's name as the file does. It may be the ``target`` if allowed."""
    numeric = [table.target_name, *table.features] if target else list(table.features)
    if found := [own for own in numeric if fold(own) == fold(name)]:
        return name if name in found else found[0]
    if fold(name) not in map(fold, table.column_order):
        raise InputError(f"{option} is {name!r}. {no_such_column(name, table.column_order)}")
    raise InputError(f"{option} is {name!r}; choose a spare column of numbers: {listing(numeric)}.")


def has_targets(table: Table) -> bool:
    return spill.count(np.isnan, table.target) < len(table.target)


def table_rows(table: Table) -> TableColumns:
    """Give a table as the library takes it: X has every column, and the others name theirs."""
    X: dict[str, object] = {**table.features, **table.categories, table.target_name: table.target}
    if table.classes is not None:
        X[table.target_name] = table.labels
    found = TableColumns(X=X, y=table.target_name)
    if table.time_name is not None:
        X[table.time_name], found["time"] = times(table), table.time_name
    if isinstance(key := table.layout.series, list) and len(key) > 1:
        parts = zip(*map(key_parts, table.series_labels), strict=True)
        X |= {name: Coded(table.series_codes, [*own]) for name, own in zip(key, parts, strict=True)}
        found["series"] = key
    elif table.series_name is not None:
        X[table.series_name], found["series"] = series(table), table.series_name
    return found


def rows(table: Table, weight_columns: Mapping[str, str | None]) -> NamedColumns:
    found = NamedColumns(**table_rows(table))
    for role in "sample_weight", "score_weight":
        if name := weight_columns.get(role):
            found[role] = own = column(table, "--weight", name)
            found["X"][own] = weights(table, own)
    return found


def design(
    table: Table, named: list[str] | None, categories: str | None, lags: "Sequence[Lag]"
) -> Chosen:
    own = [*table.features, *table.categories]
    lagged = [name and column(table, "--lags", name, target=True) for name, _ in lags]
    return {
        "features": None if named is None else among(own, named),
        "categories": among(own, names(categories) or []),
        "lags": [
            f"{name}:{lag}" if name else lag for name, (_, lag) in zip(lagged, lags, strict=True)
        ],
    }


def weights(table: Table, name: str) -> np.ndarray:
    # A row that awaits its target may await its weight too.
    values = spill.mapped(
        lambda own, target: np.where(np.isnan(own) & np.isnan(target), 1, own),
        table.features[name],
        table.target,
    )
    if (bad := spill.first(lambda own: ~(own >= 0), values)) is not None:
        raise InputError(
            f"Column {name!r} is empty or negative in data row {table.order[bad] + 1}; "
            "give each row a weight of 0 or more."
        )
    return values
