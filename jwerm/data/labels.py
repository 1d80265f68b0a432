"""Reads the labels of a panel's series as codes."""

import json
import re
from collections.abc import Sequence
from datetime import date
from functools import partial
from itertools import compress
from numbers import Real
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, values_of
from jwerm.data import spill
from jwerm.data.design.categories import spell
from jwerm.errors import InputError


class Coded(NamedTuple):
    """Each row's place among the labels, all of which are used."""

    codes: Integers
    labels: Sequence[object]


def read_labels(
    series: object, known: tuple[str, ...]
) -> tuple[Integers, tuple[str, ...], list[object]]:
    """Give each row's code, the names of all codes, and the new labels: numbers, or else text.

    Labels are told apart by their text, so 7, 7.0 and " 7" are one series, as they are in a file.
    New ones are numbered after those known, in sorted order.
    """
    codes, labels = series if isinstance(series, Coded) else encoded(series)
    for code, label in enumerate(labels):
        if label is None or str(label).strip() in ("", "<NA>") or label != label:
            row = np.flatnonzero(codes == code)[0]
            raise InputError(f"series is missing in row {row}; give every row a label.")
    numbers = all(isinstance(label, Real) for label in labels)
    places, new = {name: code for code, name in enumerate(known)}, []
    names = [name if name in places else spell(name.strip()) for name in map(name_of, labels)]
    keys: list = list(labels) if numbers else names
    for i in sorted(range(len(labels)), key=keys.__getitem__):
        if names[i] not in places:
            places[names[i]] = len(places)
            new.append(labels[i] if numbers else names[i])
    return (
        spill.mapped(np.array([places[name] for name in names], np.int64).take, codes),
        tuple(places),
        new,
    )


def key_label(parts: Sequence[str]) -> str:
    """Name a series whose key has several columns, as in ``north / 12``. No two keys are alike."""
    return " / ".join(json.dumps(p, ensure_ascii=False) if {*'/"'} & {*p} else p for p in parts)


def key_parts(label: str) -> list[str]:
    """Undo `key_label`."""
    parts = re.findall(r'("(?:[^"\\]|\\.)*"|[^/"]+)(?: / |$)', label)
    return [json.loads(part) if part.startswith('"') else part for part in parts]


def joined_labels(columns: Sequence[object]) -> Coded:
    """Give one label for each combination that occurs in the columns of a key."""
    read = [(codes, names) for codes, names, _ in (read_labels(own, ()) for own in columns)]
    if len({len(codes) for codes, _ in read}) > 1:
        raise InputError("The columns of series differ in length; give one label for each row.")
    codes, keys = read[0][0], [(name,) for name in read[0][1]]
    for own, names in read[1:]:
        pairs = spill.mapped(partial(_paired, len(names)), codes, own)
        used = spill.distinct(pairs)
        codes = spill.mapped(used.searchsorted, pairs)
        keys = [(*keys[pair // len(names)], names[pair % len(names)]) for pair in used.tolist()]
    return Coded(codes, list(map(key_label, keys)))


def _paired(count: int, first: Integers, second: Integers) -> Integers:
    return first * count + second


def name_of(label: object) -> str:
    if isinstance(label, date | np.datetime64) and getattr(label, "tzinfo", None) is None:
        return str(np.datetime_as_string(np.datetime64(getattr(label, "asm8", label)), "auto"))
    if isinstance(label, bool | np.bool_):
        return str(label).lower()  # As a file's reader spells it.
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def encoded(series: object) -> tuple[np.ndarray, list[object]]:
    if not isinstance(series, np.ndarray | list | tuple | str | int):
        import narwhals.stable.v2 as nw

        column = nw.from_native(series, series_only=True, pass_through=True)
        text = isinstance(column, nw.Series) and column.dtype in (
            nw.Categorical,
            nw.Enum,
            nw.String,
        )
        if text and not column.null_count():
            # Arrow hashes text without making a Python object of each cell.
            import pyarrow as pa

            coded = pa.chunked_array([column.to_arrow()]).dictionary_encode().combine_chunks()
            used = (
                np.bincount(codes := np.asarray(coded.indices), minlength=len(coded.dictionary)) > 0
            )
            labels = list(compress(coded.dictionary.to_pylist(), used))
            return (used.cumsum() - 1).take(codes), labels
        if isinstance(column, nw.Series) and (text or column.dtype in (nw.Int128, nw.UInt128)):
            series = values_of(column)
    if isinstance(series, np.ma.MaskedArray) and np.ma.is_masked(series):
        series = series.tolist()
    values = np.atleast_1d(np.asarray(series, object if isinstance(series, list | tuple) else None))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(f"series has shape {values.shape}; give one label for each row.")
    if values.dtype.kind == "O":
        places: dict[object, int] = {}
        try:
            codes = [places.setdefault(label, len(places)) for label in values.tolist()]
        except TypeError as error:
            raise InputError(f"series holds an {error}; give text or numbers as labels.") from None
        return np.array(codes, np.int64), list(places)
    heads = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
    labels, codes = _distinct(values[heads])
    codes = codes if len(heads) == len(values) else codes.repeat(np.diff(heads, append=len(values)))
    return codes, list(labels) if labels.dtype.kind == "M" else labels.tolist()


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the distinct values, and place each among them. Small integers need no search."""
    if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < len(values):
        used = np.bincount(values) > 0
        return np.flatnonzero(used), (used.cumsum() - 1).take(values)
    labels = np.unique(values)
    return labels, labels.searchsorted(values)
