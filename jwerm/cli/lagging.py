"""``--lags``: its text, its columns, and the recent values that a saved state carries for them."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jwerm import ragged, spill
from jwerm.cli import arguments
from jwerm.durations import Unit, read_length, spelt
from jwerm.errors import InputError
from jwerm.features.door import MAX_FEATURES
from jwerm.features.lags import Back, Past
from jwerm.features.times import Clock, read_times
from jwerm.production.ledger import LINES_ALONE, LINES_IN_PANEL
from jwerm.tables import Table
from jwerm.tables.wording import quote

Lag = tuple[str, int | str]
"""A column, and a number of distinct times or a duration."""
_MOST_STEPS = 10**9


def read_lags(text: str | None, target: str) -> list[Lag]:
    """From items like ``7``, ``1-3``, ``24h`` and ``price:1``."""
    lags: list[Lag] = []
    for item in arguments.names(text) or ():
        column, _, length = (part.strip() for part in item.rpartition(":"))
        if steps := re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", length):
            first, last = int(steps[1]), int(steps[2] or steps[1])
            lengths: Any = range(first, last + 1)[: MAX_FEATURES + 1] if first else ()
        elif re.fullmatch(r"[\d.]+\s*[a-zA-Z].*", length):
            value, unit = read_length("--lags", length)
            lengths = [spelt(value, unit)] * (unit is Unit.TIME)
        else:
            lengths = ()
        if not lengths:
            raise InputError(
                f"--lags has {quote(item)}; give times back from 1 up, such as 1,7 or 1-3, a "
                "duration such as 24h, or another column's lag, such as price:1."
            )
        lags += [(column or target, length) for length in lengths]
    return lags


def bound(lags: list[Lag], delay: int | str) -> tuple[list[Lag], list[str]]:
    """The lags with those inside the delay moved out to it, and a note if any was."""
    least, unit = read_length("delay", delay)
    moved: list[Lag] = []
    for column, length in lags:
        value, own = read_length("--lags", length)
        early = (own is Unit.TIME) == (unit is Unit.TIME) and value < least
        moved.append((column, length if not early else _spelt(least, unit)))
    early = list(dict.fromkeys(str(a[1]) for a, b in zip(lags, moved, strict=True) if a != b))
    note = (
        f"With a delay of {delay}, a lag of {' or '.join(early)} is not known in time, so the lag "
        f"of {delay} stands in."
    )
    return list(dict.fromkeys(moved)), [note] * bool(early)


@dataclass(frozen=True)
class Lagging:
    """Every field is a JSON value.

    Attributes:
        recent: For each series, its latest times and the lagged columns' values at them.
    """

    lags: list[Lag] = field(default_factory=list)
    delay: int | str = 1
    recent: dict[str, list[list[Any]]] = field(default_factory=dict)

    def columns(
        self, table: Table, clock: Clock | None, saving: bool
    ) -> tuple[dict[str, np.ndarray], "Lagging", list[str]]:
        """The lagged features; the lagging of a next file, if ``saving``; and notes."""
        if not self.lags:
            return {}, self, []
        names, rows = list(dict.fromkeys(column for column, _ in self.lags)), len(table.target)
        is_spilled = spill.holds(table.target)
        time = spill.arange(rows, is_spilled) if table.time is None else arguments.times(table)
        ticks, clock = read_times(time, clock)
        labels = list(dict.fromkeys([*table.series_labels, *self.recent]))
        columns = [(table.features | {table.target_name: table.target})[name] for name in names]
        delay = _back(self.delay, clock)
        backs = {f"{c} lag {n}": (names.index(c), _back(n, clock)) for c, n in self.lags}
        # A row that is given again must get the lags that it had, as far back as that is checked.
        checked = LINES_ALONE if table.series_name is None else LINES_IN_PANEL
        reach = checked if saving else 1, [delay, *(lag for _, lag in backs.values())]
        past = Past(ticks[:0], ticks[:0], np.empty((0, len(names))))
        early, repeats = dict.fromkeys(backs, 0), 0

        def lagged(at: slice) -> dict[str, np.ndarray]:
            """Of the next rows. What later ones will need of them is carried on."""
            nonlocal past, repeats
            new = table.series_codes[at], ticks[at], np.column_stack([own[at] for own in columns])
            if self.recent:
                whole, places = self._with_recent(table, labels, names, new, clock)
            else:
                whole, places = Past.of(
                    *ragged.concatenate(new, (ragged.owners(past.counts), *past[1:]))
                )
                repeats += len(places) - len(whole.time)
            past, places = whole.recent(*reach), places[: len(new[0])]
            known, found = whole.source(delay)[places], {}
            for name, (column, lag) in backs.items():
                wanted = whole.source(lag)[places]
                early[name] += int((wanted > known).sum())
                found[name] = whole.at(column, np.minimum(wanted, known))
            return found

        if is_spilled and not self.recent:
            found = spill.several(map(lagged, spill.pieces(rows, ticks, 1 + len(backs) // 16)))
        else:
            found = lagged(slice(None))
        notes = [
            f"{quote(name)} falls within the delay in {count:,} of {rows:,} rows, where the newest "
            "value known stands in."
            for name, count in early.items()
            if count
        ]
        if not saving:
            return found, self, notes
        if repeats:
            raise InputError(
                "Rows of one series share a time, so a later file could not continue their lags; "
                "remove the repeats, name a panel's labels with --series, or leave out --lags."
            )
        cuts = past.counts.cumsum()[:-1]
        parts = zip(labels, np.split(past.time, cuts), np.split(past.values, cuts), strict=True)
        recent = {label: [time.tolist(), *values.T.tolist()] for label, time, values in parts}
        return found, Lagging(self.lags, self.delay, recent), notes

    def _with_recent(
        self, table: Table, labels: list[str], names: list[str], new: Any, clock: Clock
    ) -> tuple[Past, np.ndarray]:
        """The saved rows with the table's, and the places of them all, the table's first."""
        # Side by side, so that a value that is given again is not averaged with the saved one.
        parts = [(*new[:2], np.hstack([new[2], np.full_like(new[2], np.nan)]))]
        newest = np.zeros(len(labels), np.int64)
        for code, label in enumerate(labels):
            time, *values = self.recent.get(label, [[]] * (1 + len(names)))
            beside = np.vstack([np.full_like(values, np.nan, float), values]).T
            parts.append((np.full(len(time), code), np.array(time, np.int64), beside))
            newest[code] = max(time, default=0)
        past, places = Past.of(*ragged.concatenate(*parts))
        given, saved = np.hsplit(past.values, 2)
        owners = ragged.owners(past.counts)
        changed = (np.abs(given - saved) > 0) & (past.time < newest[owners])[:, None]
        changed &= np.array(names) != table.target_name  # The forecaster checks that itself.
        if changed.any():
            at, column = np.argwhere(changed)[0]
            where = "" if table.series_name is None else f" of series {quote(labels[owners[at]])}"
            raise InputError(
                f"The row{where} at {clock.show(past.time[at])} was given before with another "
                f"{quote(names[column])}, which later rows have as a lag; leave it out, or "
                "backtest again on the corrected history."
            )
        values = np.where(np.isnan(given), saved, given)
        return past._replace(values=values), places


def _spelt(value: float, unit: Unit) -> int | str:
    return spelt(value, unit) if unit is Unit.TIME else int(value)


def _back(length: int | str, clock: Clock) -> Back:
    value, unit = read_length("--lags", length)
    if unit is not Unit.TIME:
        return Back(int(min(value, _MOST_STEPS)), False)
    if not clock.per_second:
        raise InputError(
            f"{length} is a duration, but the rows have no dates; name their column with --time, "
            "or count in rows."
        )
    return Back(max(round(value * clock.per_second), 1), True)
