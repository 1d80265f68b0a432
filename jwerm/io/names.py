"""Match the names in an option to a file's columns."""

import re
from collections.abc import Sequence

from jwerm.common.text import fold, quote
from jwerm.errors import InputError
from jwerm.io.sheet import RawSheet

_MOST_COMMAS = 8


def has(sheet: RawSheet, name: str) -> bool:
    """Tell whether some column has a name, in any letter case."""
    return fold(name) in map(fold, sheet.columns)


def find_all(sheet: RawSheet, items: Sequence[str]) -> list[str]:
    """Find a list that was split at commas, rejoining items where a name holds a comma."""
    with_commas = {_folded_list(name): name for name in sheet.columns if "," in name}
    names, at = [], 0
    while at < len(items):
        for end in range(min(len(items), at + 1 + _MOST_COMMAS), at + 1, -1):
            if name := with_commas.get(_folded_list(",".join(items[at:end]))):
                break
        else:
            name, end = sheet.find(items[at]) if items[at].strip() else None, at + 1
        if name:
            names.append(name)
        at = end
    return names


def find_key(sheet: RawSheet, option: str | None) -> list[str]:
    """Find the columns that ``--series`` lists."""
    if option is None:
        return []
    key = find_all(sheet, option.split(","))
    if not key:
        raise InputError("--series is empty; give the name of the column of labels.")
    if len(set(key)) < len(key):
        raise InputError(f"--series is {quote(option)}, which names a column twice; give it once.")
    return key


def spellings(items: Sequence[str]) -> set[str]:
    """List every name that `find_all` might find, for use before the header is known."""
    return {
        gap.join(item.strip() for item in items[start:end])
        for start in range(len(items))
        for end in range(start + 1, min(len(items), start + 1 + _MOST_COMMAS) + 1)
        for gap in (",", ", ")
    }


def _folded_list(name: str) -> str:
    """Fold a name, and drop the spaces around its commas."""
    return re.sub(" ?, ?", ",", fold(name))
