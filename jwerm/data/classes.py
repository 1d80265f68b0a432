"""Targets that are labels. Each class gets a code, in the order in which the classes appear."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import NamedTuple, Self, TypeAlias, cast

import numpy as np

from jwerm.common.arrays import Integers, Reals, is_traced
from jwerm.common.text import listing
from jwerm.data.columns import take_out
from jwerm.data.design.categories import Categories
from jwerm.data.design.reading import Built, Given, in_memory
from jwerm.data.missing import NOTHING_DECLARED, Missing
from jwerm.data.rows import Data, Label, Schema
from jwerm.data.validation import BLANK, read_data
from jwerm.errors import InputError
from jwerm.losses.multinomial import MOST_CLASSES

Classes: TypeAlias = tuple[Label, ...]


class Labels(NamedTuple):
    """A column of labels.

    Attributes:
        distinct: The labels that it has.
        places: Each row's place among those, or -1 if it has none.
    """

    distinct: list[Label]
    places: Integers

    @classmethod
    def read(cls, column: object, missing: Missing = NOTHING_DECLARED) -> Self:
        if isinstance(column, Categories):
            return cls(list(column.levels), column.codes)
        cells, each = _cells(column), slice(None)
        rows = np.arange(len(cells))
        if cells.dtype != object:  # Only the distinct cells need be looked at.
            cells, rows, each = np.unique(cells, return_index=True, return_inverse=True)
        found: dict[Label, int] = {}
        labels = map(partial(_label, missing=missing), cells.tolist(), rows.tolist())
        places = [-1 if own is None else found.setdefault(own, len(found)) for own in labels]
        return cls(list(found), np.array(places, np.int64)[each])

    def codes(self, classes: Classes) -> Reals:
        """Give each row's place among some classes: NaN with no label, and -1 with another."""
        places = {label: code for code, label in enumerate(classes)}
        return np.array([*(places.get(own, -1) for own in self.distinct), np.nan])[self.places]


def read_plain(given: Given, needs_time: bool) -> Data:
    """Read rows as they are, whose target is labels."""
    given, labels = _apart(given, NOTHING_DECLARED)
    return _coded(read_data(*given, needs_time=needs_time), labels, ())


def read_built(
    given: Given, read: Callable[[Given], Built], missing: Missing, known: Classes = ()
) -> Built:
    """Read them with a function that takes only numbers. The ``known`` classes keep their codes."""
    if given.y is BLANK:
        built = read(given)
        schema = replace(built.data.schema, classes=known)
        return built._replace(data=replace(built.data, schema=schema))
    given, labels = _apart(given, missing)
    built = read(given)
    target = built.data.schema.target_name or "y"
    if any(name == target for name, _ in built.design.lagging.lags):
        raise InputError(
            "lags asks for earlier targets, but classes are not numbers; leave those lags out. "
            "The forecast already learns from the last class."
        )
    if built.is_taken is not None:
        labels = labels._replace(places=labels.places[built.is_taken])
    data = _coded(built.data, labels, known)
    new = (data.schema.classes or ())[len(known) :]
    notes = [f"New classes: {listing(map(str, new))}."] if known and new else []
    return built._replace(data=data, notes=[*built.notes, *notes])


def labels_in(X: object, y: object, missing: Missing) -> Labels:
    """Read ``y``, or the column of X that it names."""
    return _apart(Given(X, y), missing)[1]


def in_sorted_order(schema: Schema) -> Integers:
    """Give the codes in the order of their labels, which is the order that users see."""
    return np.argsort(np.array(schema.classes or ()), kind="stable")


def outputs_shown(values: Reals, schema: Schema) -> Reals:
    """Sort the last axis but one if it has classes, and otherwise drop it if it has one output."""
    if schema.classes is not None:
        return values[..., in_sorted_order(schema), :]
    return values if values.shape[-2] > 1 else values[..., 0, :]


def sorted_classes(schema: Schema) -> np.ndarray:
    return np.sort(np.array(schema.classes or ()))


def labelled(codes: Reals, schema: Schema) -> np.ndarray:
    """Turn codes into labels. A missing code gives NaN among numbers, and None otherwise."""
    labels, is_missing = np.array(schema.classes or ()), np.isnan(codes)
    if not is_missing.any():
        return labels[codes.astype(np.int64)]
    labels = np.append(labels, np.nan if labels.dtype.kind in "if" else np.array([None]))
    return labels[np.where(is_missing, -1, codes).astype(np.int64)]


def as_numbers(data: Data) -> Data:
    """Give the target as a feature would have it: its own numbers, or its places when sorted."""
    labels = np.array(data.schema.classes or ())
    values = labels.argsort().argsort() if labels.dtype.kind == "U" else labels
    codes = np.nan_to_num(data.targets, nan=-1).astype(np.int64)
    return replace(data, target=replace(data.target, values=(np.append(values, np.nan)[codes],)))


def _apart(given: Given, missing: Missing) -> tuple[Given, Labels]:
    """Take the labels out, and leave numbers in their place."""
    given = in_memory(given)
    X, y = given.X, given.y
    if is_traced(y):
        raise InputError("The labels are traced; call this outside jit, vmap and grad.")
    if isinstance(y, str) and y in (found := take_out(X, [y])[1]):
        labels = Labels.read(found[y], missing)
        return given._replace(X=_with_column(X, y, _numbers(labels))), labels
    if y is None or (isinstance(y, str) and np.ndim(cast(np.ndarray, X)) != 1 and _rows(X) != 1):
        return given, Labels([], np.empty(0, np.int64))  # The reader refuses it.
    name = getattr(y, "name", None)
    if len(columns := y if isinstance(y, Mapping) else getattr(y, "columns", ())) == 1:
        (name,) = columns
    labels = Labels.read(y[name] if isinstance(y, Mapping) and len(y) == 1 else y, missing)
    numbers: object = _numbers(labels)
    if (pd := sys.modules.get("pandas")) and isinstance(y, pd.Series | pd.DataFrame):
        numbers = pd.Series(numbers, y.index, name=name)
    elif isinstance(name, str) and name:
        numbers = {name: numbers}
    return given._replace(y=numbers), labels


def _rows(X: object) -> int:
    """Count the rows of a table. A dict of single values is one row."""
    if isinstance(X, Mapping):
        return max(map(np.size, X.values()), default=0)
    return len(cast(np.ndarray, X)) if hasattr(X, "__len__") else 0


def _numbers(labels: Labels) -> Reals:
    """No code that a user may have declared missing is among these."""
    return np.where(labels.places < 0, np.nan, labels.places + np.pi)


def _with_column(X: object, name: str, values: Reals) -> object:
    import narwhals.stable.v2 as nw

    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        column = nw.new_series(name, values, backend=frame.implementation)
        return frame.with_columns(column).to_native()
    columns = cast(Mapping, X)
    return {
        **columns,
        name: values[0] if np.ndim(columns[name]) == 0 == len(values) - 1 else values,
    }


def _cells(column: object) -> np.ndarray:
    cells = np.atleast_1d(np.asarray(column, None if hasattr(column, "dtype") else object))
    if cells.shape[1:] not in ((), (1,)):
        raise InputError(f"y has shape {cells.shape}; give one label a row, not a column a class.")
    if cells.dtype.kind in "mM":
        raise InputError("y holds dates or durations; give labels as text or whole numbers.")
    return cells.ravel()


def _label(cell: object, row: int, missing: Missing) -> Label | None:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, str | bool):
        return None if cell == "" else cell
    if cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if isinstance(cell, Real) and (cell != cell or cell in missing.codes):
        return None
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        return cell
    kind = "continuous" if isinstance(cell, float) else type(cell).__name__
    cause = "Complex data not supported" if kind == "complex" else f"Unknown label type: {kind}"
    raise InputError(
        f"{cause}. y holds {cell!r:.60} in row {row}, and the multinomial loss "
        "takes text or whole numbers; recode the target, or choose another loss."
    )


def _coded(data: Data, labels: Labels, known: Classes) -> Data:
    """Put the codes in the target. New classes follow the known ones, in order of time."""
    places = labels.places
    if data.time is not None:
        places = places[np.argsort(data.time, kind="stable")]
    in_order = (labels.distinct[place] for place in dict.fromkeys(places[places >= 0].tolist()))
    classes = tuple(dict.fromkeys([*known, *in_order]))
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"y has {len(classes):,} different values, like a measurement or an identifier, and "
            f"the limit is {MOST_CLASSES} classes; group them, or choose another loss."
        )
    if len(kinds := {isinstance(label, str): label for label in classes}) > 1:
        raise InputError(
            f"The classes mix text and numbers, such as {kinds[True]!r:.60} and {kinds[False]!r}; "
            "give them all as one or the other."
        )
    target = replace(data.target, values=(labels.codes(classes),))
    return replace(data, target=target, schema=replace(data.schema, classes=classes))
