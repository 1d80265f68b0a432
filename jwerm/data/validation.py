"""Checks the user's arguments once, so that the rest of the package can trust them."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import densified
from jwerm.data import spill
from jwerm.data.columns import CONVERT, Columns, WordsError, read_columns, take_out
from jwerm.data.indexes import dates_in, require_oldest_first
from jwerm.data.labels import Coded, joined_labels, read_labels
from jwerm.data.missing import Missing
from jwerm.data.rows import Data, Schema
from jwerm.data.stored import Names, is_stored, read_stored
from jwerm.data.times import Instants, PlainNumbers, read_ticks, require_true_order, spacing_of
from jwerm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

MAX_FEATURES = 1000
HEAVIEST, LIGHTEST = 1e30, 1e-100

NO_TARGET = object()
"""Stands for ``y`` in rows that are only to be predicted."""
BLANK = object()
"""And in rows whose targets are still to come."""
_IF_LABELS = (
    'if it holds classes, give loss="multinomial" to backtest, Forecaster, fit or walk_forward, '
    "and otherwise convert it to numbers"
)
_WEIGHTS = "sample_weight", "score_weight"
_LONGEST_KEY = 32  # A longer list holds labels, not the names of columns.


def read_data(
    X: object,
    y: object,
    time: object = None,
    series: object = None,
    sample_weight: object = None,
    score_weight: object = None,
    *,
    needs_time: bool = False,
    like: Schema | None = None,
    missing: Missing | None = None,
) -> Data:
    """Pair features with a target. X may be None, for a model with only a level.

    The arguments after ``y`` are columns, or the names of columns in X; ``series`` may name
    several. Dates in a pandas index stand in for ``time``. Later rows are read ``like`` the first,
    and may lack such dates unless the caller ``needs_time``: their schema then has no clock.
    An array X with more than two axes is flattened, and the schema keeps its shape.
    If X is a Parquet file, a folder of them or an Arrow dataset, ``y`` too may be a name.
    The codes in ``missing`` become NaN; by default they are those of the first rows.
    """
    X, given = densified("X", X), {"time": time, "series": series}
    given |= {"sample_weight": sample_weight, "score_weight": score_weight}
    names = names_in(given, like)
    if is_stored(X):
        X, y, names = read_stored(X, y, names, like, given["time"] is not None, y is not NO_TARGET)
    indexes = (getattr(table, "index", None) for table in (X, y))
    index = next((index for index in indexes if hasattr(index, "equals")), None)
    rest, found, names = _with_named_columns(X, index, given, names, like)
    if isinstance(rest, dict) and hasattr(X, "index"):  # One row, whose index names its columns.
        index = None
    X, shape = _flattened(rest, like)
    features, target = _read_pair(X, y, like, found)
    if features.width > MAX_FEATURES and not shape:
        raise InputError(
            f"X has {features.width} columns and the limit is {MAX_FEATURES}; select fewer."
        )
    schema = like or Schema(features.width, features.names, shape=shape)
    schema = schema if missing is None else replace(schema, missing=missing)
    features, target = map(schema.missing.blanked_columns, (features, target))
    data = Data(features, target, schema)
    index = index if data.index is None else data.index
    for name, column in {"y": target, **found}.items():
        own = getattr(column, "index", None)
        if hasattr(own, "equals") and index is not None and not own.equals(index):
            raise InputError(
                f"X and {name} have different indexes, so their rows may not belong together; "
                f"align them, or pass {name}.to_numpy() to pair them by position."
            )
    taken, is_optional = [name for own in names.values() for name in own], False
    if found["time"] is None and (like is None or like.clock):
        found["time"] = dates = dates_in(index, but=taken)
        is_optional = dates is not None and dates.is_unique
        is_optional &= not needs_time and found["series"] is None
    if found["time"] is None and like and like.is_time_optional:
        like, schema = like.without_times(), schema.without_times()

    labels, ticks, codes, local = None, None, None, None
    if like is None:
        schema = replace(
            schema,
            columns=tuple((role, name) for role, own in names.items() for name in own),
            is_time_optional=is_optional,
            weighted=tuple(name for name in _WEIGHTS if found[name] is not None),
            target_name=target.names[0] if target.names else None,
        )
    else:
        _require_like(
            like, found, y is NO_TARGET, bool(like.weighted) and bool(np.isnan(data.targets).all())
        )
    if target.width > 1 and like is None:
        if found["series"] is not None:
            raise InputError(
                "y has several columns and series is given; stack them in a long table."
            )
        labels = list(target.names or range(target.width))
        schema = replace(schema, series=tuple(map(str, labels)), many_targets=True)
    if found["series"] is not None:
        codes, known, labels = read_labels(found["series"], schema.series or ())
        codes, schema = _one_a_row("series", codes, target.rows), replace(schema, series=known)
    if found["time"] is not None:
        ticks, clock, local = read_ticks(found["time"], schema.clock, *names.get("time", ()))
        local = None if local is None else _one_a_row("time", local, target.rows)
        ticks, schema = _one_a_row("time", ticks, target.rows), replace(schema, clock=clock)
        schema = schema if like else replace(schema, spacing=spacing_of(ticks, clock))
        require_true_order(ticks, clock, codes, 1 if codes is None else schema.count)
    else:
        require_oldest_first(index, codes, but=taken)
    weights, score_weights = (_read_weights(name, found[name], target.rows) for name in _WEIGHTS)
    score_weights = weights if score_weights is None else score_weights
    if schema.many_targets:
        ticks = None if ticks is None else ticks.repeat(target.width)
        weights, score_weights = (
            None if own is None else own.repeat(target.width) for own in (weights, score_weights)
        )
        codes = np.tile(np.arange(target.width), target.rows)
    spilled = not schema.many_targets and spill.holds(target.column(0))
    return Data(
        features,
        target,
        schema,
        ticks,
        codes,
        weights,
        score_weights,
        series_labels=labels,
        is_spilled=spilled,
        local=local,
    )


def names_in(given: dict[str, object], like: Schema | None) -> Names:
    """Give the columns that the arguments may name, or that they named in the first rows."""
    earlier = like.named if like else {}
    names = {key: own for key, own in earlier.items() if given[key] is None}
    names |= {key: (value,) for key, value in given.items() if isinstance(value, str)}
    key = given["series"]
    if not isinstance(key, list | tuple) or not 0 < len(key) <= _LONGEST_KEY:
        return names
    texts = tuple(name for name in key if isinstance(name, str))
    is_known = like is None or {*texts} == {*earlier.get("series", ())}
    if len(set(texts)) == len(key) and is_known:  # Any other list holds labels.
        names["series"] = earlier.get("series", texts)
    return names


def _with_named_columns(
    X: object, index: "pd.Index | None", given: dict[str, object], names: Names, like: Schema | None
) -> tuple[object, dict[str, object], Names]:
    """Give X without the named columns, the arguments with those filled in, and the names."""
    if not names:
        return X, given, names
    wanted = [name for own in names.values() for name in own]
    rest, columns = take_out(X, wanted)
    if index is not None:
        columns = {
            name: index.get_level_values(name) for name in wanted if name in index.names
        } | columns
    found = dict(given)
    for key, own in names.items():
        lacking = [name for name in own if name not in columns]
        if not lacking:
            parts = [columns[name] for name in own]
            found[key] = parts[0] if len(parts) == 1 else joined_labels(parts)
        elif len(lacking) < len(own):
            raise InputError(
                f"{key} is {list(own)!r:.80}, but X has no column {lacking[0]!r}; name columns "
                "that it has, or give an array with one label for each row."
            )
        elif isinstance(given[key], list | tuple):  # It names no column, so it holds labels.
            others = {role: own for role, own in names.items() if role != key}
            return _with_named_columns(X, index, given, others, like)
        # In later rows, text that names no column is the label or the time of them all.
        elif given[key] is not None and (like is None or key in _WEIGHTS):
            raise InputError(
                f"{key} is {own[0]!r}, but X has no such column; name one of its columns, or give "
                "one value for each row."
            )
    return rest, found, names


def _flattened(X: object, like: Schema | None) -> tuple[object, tuple[int, ...] | None]:
    """Make a table of an array with more than two axes, and give the shape of one of its rows."""
    is_array = isinstance(X, np.ndarray | jax.Array)
    shape = X.shape[1:] if is_array and X.ndim > 2 else None
    if like is not None and shape != like.shape:
        found = f"has shape {X.shape}" if is_array else "is not an array"
        wanted = ", ".join(map(str, like.shape or [like.width]))
        raise InputError(f"X {found}; give an array of shape (rows, {wanted}), as in the fit.")
    return (X.reshape(len(X), math.prod(shape)), shape) if is_array and shape else (X, None)


def _rows_in(key: object) -> int:
    is_wrapped = isinstance(key, Coded | Instants | PlainNumbers)
    return np.size(key[0] if is_wrapped else cast("ArrayLike", key))


def _read_pair(
    X: object, y: object, like: Schema | None, found: dict[str, object]
) -> tuple[Columns, Columns]:
    nothing = X is None or (isinstance(X, dict) and not X)
    features = None if nothing else read_columns("X", X, like.names or None if like else None)
    if like and features and features.width == 1 < like.width == features.rows and _is_flat(X):
        features = read_columns("X", features.column(0)[None, :])
    if like is not None and (width := features.width if features else 0) != like.width:
        raise InputError(  # scikit-learn's checks look for these words.
            f"X has {width} features, but jwerm is expecting {like.width} features as input; "
            f"give shape (rows, {like.width}), as in the fit."
        )
    targets = like.count if like and like.many_targets else 1
    if y is NO_TARGET or y is BLANK:
        keys = [found[key] for key in ("time", "series") if found[key] is not None]
        rows = features.rows if features else max(map(_rows_in, keys), default=1)
        target = Columns("y", np.broadcast_to(np.nan, (rows, targets)), rows)
    else:
        many = like.series if like and like.many_targets else None
        try:
            target = read_columns("y", [y] if like and _is_cell(y) else y, many)
        except WordsError as error:
            if like:
                raise
            raise InputError(f"{str(error).removesuffix(CONVERT)}{_IF_LABELS}.") from None
        if many and target.width == 1 and target.rows == targets and _is_flat(y):
            target = read_columns("y", target.column(0)[None, :])
    if not target.width or (like and target.width != targets):
        raise InputError(f"y has {target.width} columns; give {targets}, one for each target.")
    features = features or Columns("X", (), target.rows)
    if features.rows != target.rows:
        raise InputError(
            f"X has {features.rows} rows but y has {target.rows}; give one target for each row, "
            "with NaN where it is not known."
        )
    names = () if like else target.names or ()
    for j, name in enumerate(features.names or ()):
        if name in names and np.array_equal(
            features.column(j), target.column(names.index(name)), True
        ):
            raise InputError(f"{features.place(j)} is the target itself; drop it from X.")
    return features, target


def _is_flat(values: object) -> bool:
    return np.ndim(cast("ArrayLike", values)) == 1


def _is_cell(value: object) -> bool:
    return np.isscalar(value) or getattr(value, "ndim", None) == 0


def _require_like(
    like: Schema, found: dict[str, object], only_predicted: bool, blank: bool
) -> None:
    for name in like.weighted:
        if found[name] is None and not blank:
            raise InputError(f"The history has a {name} for each row; give {name} for these too.")
    time, series = found["time"], found["series"]
    panel = like.series is not None and not like.many_targets
    for name, had, has in ("series", panel, series), ("time", like.clock is not None, time):
        if has is not None and not had:
            raise InputError(
                f"{name} is given, but the history has none; leave it out, or start again with it."
            )
        if had and has is None and not (name == "time" and only_predicted):
            raise InputError(f"The history has a {name} for each row; give {name} for these too.")


def _one_a_row(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    """Check that there is a value for each row. A single one stands for all."""
    if len(values) not in (1, rows):
        raise InputError(
            f"{name} has {len(values)} values but there are {rows} rows; give one a row."
        )
    return values if len(values) == rows else values.repeat(rows)


def _read_weights(name: str, given: object, rows: int) -> Reals | None:
    if given is None:
        return None
    columns = read_columns(name, [given] * rows if np.isscalar(given) else given)
    if (columns.rows, columns.width) != (rows, 1):
        raise InputError(
            f"{name} has shape ({columns.rows}, {columns.width}); give ({rows},), one a row."
        )
    weights = columns.column(0)
    if (
        bad := spill.first(lambda w: ~((w >= 0) & (w <= np.float64(HEAVIEST))), weights)
    ) is not None:
        raise InputError(
            f"{name} is {weights[bad]:g} in row {bad}; give a number from 0 to {HEAVIEST:g}."
        )
    return spill.mapped(lambda w: np.where(w < np.float64(LIGHTEST), 0, w.astype(float)), weights)
