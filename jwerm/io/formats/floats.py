"""Choose the columns of a large file that can be read as numbers at once, and never held as text.

The text of a column takes part in choosing the file's decimal mark, and may be wanted as a time or
a label. So a column is converted only if it proves the point by itself, and only while no other
column could be read differently for lack of that proof. Whole numbers stay text, which is as small.
"""

import pyarrow as pa

from jwerm.io.arrow import Column, has_any, matches, try_cast, unique
from jwerm.io.numbers import tidy

_THOUSANDS = r"\s*[-+]?[1-9]\d{0,2}\.\d{3}(e.*)?\s*"
_COULD_HAVE_COMMA = r"\PN*(\pN[^\pL:/-]*)?(\pN,|,\pN+|\.\pN{3})(e.?\pN+)?\PN*"
# One proof could be a code such as -999.9, and a few could be labels.
_PROOFS = 10


def proves_point(text: Column) -> bool:
    """Tell whether a column's first cells are numbers whose decimal mark must be the point."""
    distinct = tidy(unique(text))
    marked = matches(distinct, r"[-+]?\d*\.\d+(e[-+]?\d+)?") & ~matches(distinct, _THOUSANDS)
    return marked.sum() >= _PROOFS and try_cast(distinct, pa.float64()) is not None


def could_have_comma(text: Column) -> bool:
    """Tell whether any cell could be a number with a decimal comma."""
    return has_any(text, b",.") and bool(matches(text, _COULD_HAVE_COMMA).any())
