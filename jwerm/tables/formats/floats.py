"""Convert a large file's columns of decimals block by block, so that their text is never all held.

The text of a column takes part in choosing the file's decimal mark, and may be wanted as a time or
a label. So a column is converted only if it proves the point by itself, and only while no other
column could be read differently for lack of that proof. Whole numbers stay text, which is as small.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jwerm.tables.arrow import Column, is_text, matches, pc, to_floats, try_cast
from jwerm.tables.numbers import tidy
from jwerm.tables.wording import fold

_THOUSANDS = r"\s*[-+]?[1-9]\d{0,2}\.\d{3}(e.*)?\s*"
_COULD_HAVE_COMMA = r"\PN*(\pN[^\pL:/-]*)?(\pN,|,\pN+|\.\pN{3})(e.?\pN+)?\PN*"
# One proof could be a code such as -999.9, and a few could be labels.
_PROOFS = 10


@dataclass(frozen=True)
class Plan:
    """Columns by their place in the file.

    Attributes:
        floats: Those to convert.
        bare: Those of them that have needed no tidying, which the CSV parser can convert itself.
        watched: Those that stay text and have not proved the point.
    """

    floats: frozenset[int] = frozenset()
    bare: frozenset[int] = frozenset()
    watched: frozenset[int] = frozenset()

    def convert(self, columns: Sequence[Column]) -> list[Column | np.ndarray] | None:
        """Convert a block's columns, or return None if the block shows the plan to be unsafe."""
        if any(_could_have_comma(columns[i]) for i in self.watched):
            return None
        converted: list[Column | np.ndarray] = list(columns)
        for i in self.floats:
            if (numbers := _cast(columns[i])) is None:
                return None
            converted[i] = to_floats(numbers)
        return converted


def plan_floats(
    names: Sequence[str], columns: Sequence[Column], as_text: Collection[str], decimal: str | None
) -> Plan:
    """Choose from the file's first block."""
    if decimal == ",":
        return Plan()
    kept = {fold(name) for name in as_text}
    proved = {i for i, column in enumerate(columns) if _proves_point(column[:1000])}
    floats = {i for i in proved if fold(names[i]) not in kept and _cast(columns[i]) is not None}
    watched = set(range(len(columns))) - proved if floats and not decimal else ()
    bare = {i for i in floats if try_cast(columns[i], pa.float64()) is not None}
    plan = Plan(frozenset(floats), frozenset(bare), frozenset(watched))
    return Plan() if plan.convert(columns) is None else plan


def _could_have_comma(text: Column) -> bool:
    letters = b"".join(chunk.buffers()[2] or b"" for chunk in text.chunks)
    return (b"," in letters or b"." in letters) and bool(matches(text, _COULD_HAVE_COMMA).any())


def _cast(text: Column) -> Column | None:
    numbers = try_cast(text, pa.float64()) if is_text(text) else text
    return try_cast(tidy(text), pa.float64()) if numbers is None else numbers


def _proves_point(text: Column) -> bool:
    distinct = pa.chunked_array([pc.unique(text)])
    marked = matches(distinct, r"\s*[-+]?\d*\.\d+(e[-+]?\d+)?\s*")
    return (marked & ~matches(distinct, _THOUSANDS)).sum() >= _PROOFS
