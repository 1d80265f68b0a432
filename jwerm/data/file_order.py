"""The order that the names of files give to rows which have no times."""

import re
from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from jwerm.data.numbered_dates import count_within_years, unix_times
from jwerm.errors import InputError

_RANDOM = re.compile(
    r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|(?=[0-9]*[a-f])[0-9a-f]{12,}|[0-9]{24,}",
    re.IGNORECASE,
)
_LONGEST_STEP = 100
_WORD = re.compile(rf"({_RANDOM.pattern})|([0-9]+)|(.)", re.IGNORECASE | re.DOTALL)


def natural(path: str | Path) -> tuple[list[int | str], str]:
    """Give a key that puts part-2 before part-10."""
    words = re.split(r"([0-9]+)", str(path))
    return [int(word) if k % 2 else word for k, word in enumerate(words)], str(path)


def require_known_order(
    paths: Iterable[str | Path], series: Collection[str | None], remedy: str
) -> None:
    """Refuse files that are not numbered: each name must first differ from the next in a number.

    The files of a partition by a column of ``series`` need no order with those of another.
    """
    groups: dict[tuple[str, ...], list[str | Path]] = {}
    for path in sorted(paths, key=natural):
        parts = Path(path).parts
        keys = (unquote(part.partition("=")[0]) for part in parts[:-1])
        depth = max((k + 1 for k, key in enumerate(keys) if key in series), default=0)
        groups.setdefault(parts[:depth], []).append(path)
    for first, second in (pair for group in groups.values() for pair in pairwise(group)):
        if not _are_numbered(str(first), str(second)):
            raise InputError(
                f"The rows have no times, and the names {first} and {second} do not say which "
                f"file is older; {remedy}, or number the files, as in part-1 and part-2."
            )


def _are_numbered(first: str, second: str) -> bool:
    """Tell whether names are alike but for numbers and random words, and a count differs first."""
    words, others = _WORD.findall(first), _WORD.findall(second)
    if [text for _, _, text in words] != [text for _, _, text in others]:
        return False
    pairs: list[tuple[int, int]] = []
    is_in_year = False
    for (random, number, _), (other_random, other, _) in zip(words, others, strict=True):
        if random != other_random and not pairs:
            return False
        if number and other and (pairs or int(number) != int(other)):
            pairs.append((int(number), int(other)))
        elif number and not pairs:
            is_in_year |= _is_year(int(number))
    if not pairs:
        return False
    (low, high), *rest = pairs
    if is_in_year or _is_year(low) or count_within_years(np.array([low, high], object)):
        return True
    if low < 2**62 and high < 2**62 and unix_times(np.array([low, high])) is not None:
        return True
    # In 11_2023 and 15-11-2023, the number that matters most comes last.
    if any(_is_year(own) for own, _ in rest) and any(own != other for own, other in rest):
        return False
    if high - low > 1 and any(other < own for own, other in rest):
        return False
    # Counts are close together, or else they are multiples of a file's rows. Random digits are not.
    return high - low <= _LONGEST_STEP or low % (high - low) == 0


def _is_year(number: int) -> bool:
    return 1900 <= number < 2100
