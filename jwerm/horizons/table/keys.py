"""The names of a panel's series in sorted order, and of the totals over them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.data.labels import key_parts, name_of
from jwerm.horizons.table.table import Table

WHOLE = "total"


class Keys(NamedTuple):
    """The series and the totals of a panel.

    Attributes:
        order: The code of each series of the panel.
        labels: Each one's name as text.
        columns: The columns of the key, with numbers where the labels were such.
        totals: As `Panel.totals`.
        total_names: For each total, the column that it is over and its label there.
    """

    order: Int[np.ndarray, " series"]
    labels: tuple[str, ...]
    columns: dict[str, np.ndarray]
    totals: tuple[Int[np.ndarray, " series"], ...]
    total_names: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, table: Table) -> "Keys":
        schema = table.schema
        labels = schema.series or (schema.target_name or "y",)
        names = schema.named.get("series") or ("series",)
        parts = zip(*map(key_parts, labels), strict=True) if len(names) > 1 else [labels]
        numbered = table.numbered or (False,)
        columns = [_typed(own, flag) for own, flag in zip(parts, numbered, strict=True)]
        order = np.arange(len(labels)) if schema.many_targets else np.lexsort(columns[::-1])
        key = {name: own[order] for name, own in zip(names, columns, strict=True)}

        totals, total_names = [], []
        if len(labels) > 1:
            totals, total_names = [np.zeros(len(labels), np.int64)], [(WHOLE, WHOLE)]
        for name, own in key.items() if len(key) > 1 and totals else ():
            levels, members = np.unique_inverse(own)
            totals.append(members + len(total_names))
            total_names += [(name, name_of(level)) for level in levels.tolist()]
        return cls(
            order, tuple(labels[code] for code in order), key, tuple(totals), tuple(total_names)
        )

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Tell each series and each total from all the others, whatever joins the panel later."""
        return [*(("", label) for label in self.labels), *self.total_names]


def _typed(labels: tuple[str, ...], is_numbered: bool) -> np.ndarray:
    """Give numbers only if they spell the labels, for 007 is not 7."""
    text = np.array(labels)
    for kind in (np.int64, np.float64) if is_numbered else ():
        try:
            numbers = text.astype(kind)
        except (ValueError, OverflowError):
            continue
        if tuple(map(name_of, numbers.tolist())) == tuple(labels):
            return numbers
    return text
