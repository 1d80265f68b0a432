"""Follow each series from one row of the file to its next. ``codes`` numbers each row's series."""

import numpy as np


def neighbours(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with the next of its series, as two arrays of row numbers."""
    rows = codes.argsort(kind="stable")
    same = codes[rows][1:] == codes[rows][:-1]
    return rows[:-1][same], rows[1:][same]


def is_monotonic(times: np.ndarray, codes: np.ndarray) -> bool:
    """Tell whether the times only rise, or only fall, within the series."""
    before, after = neighbours(codes)
    return bool((times[after] > times[before]).all() or (times[after] < times[before]).all())


def is_sorted(times: np.ndarray, codes: np.ndarray) -> bool:
    """Tell whether the times never fall, or never rise, within the series."""
    before, after = neighbours(codes)
    return bool((times[after] >= times[before]).all() or (times[after] <= times[before]).all())


def first_wrap(outer: np.ndarray, inner: np.ndarray, cycle: int, codes: np.ndarray) -> int | None:
    """Find where an ordered file's ``inner`` count starts over while the ``outer`` one stays.

    October to September under one fiscal year do so, and sorting would put January first. A panel
    read as one series starts over too, but then goes past the count at which it began.
    """
    rows = codes.argsort(kind="stable")
    outer, inner = outer[rows], inner[rows]
    same = (outer[1:] == outer[:-1]) & (np.diff(codes[rows]) == 0)
    direction = np.sign(np.sign(np.diff(inner))[same].sum())
    steps = direction * np.diff(inner)
    back = np.flatnonzero(same & (steps < 0))
    if not back.size or (steps[back] >= -cycle / 2).any() or not is_sorted(outer, codes[rows]):
        return None
    starts = np.flatnonzero(np.append(True, ~same))
    run = starts.searchsorted(back, "right") - 1
    first, last = inner[starts[run]], inner[np.append(starts[1:], rows.size)[run] - 1]
    once = direction * (last - first) <= 0
    return int(rows[back[once][0] + 1]) if once.any() else None


def as_recorded(times: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """List the rows series by series in the file's order, reversing a series that mostly falls."""
    before, after = neighbours(codes)
    rises = (times[after] > times[before]).astype(int) - (times[after] < times[before])
    falling = np.bincount(codes[before], rises, minlength=codes.max() + 1) < 0
    rows = np.arange(codes.size)
    rows = np.concatenate([rows[~falling[codes]], rows[falling[codes]][::-1]])
    return rows[codes[rows].argsort(kind="stable")]
