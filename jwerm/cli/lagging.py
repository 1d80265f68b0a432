"""``--lags``: its text, its columns, and the recent values that a saved state carries for them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jwerm import ragged, spill
from jwerm.arrays import Flags
from jwerm.backtesting.timeline import BEFORE_ALL
from jwerm.cli import arguments
from jwerm.cli.recent import Recent, Rows, Saved
from jwerm.cli.rewording import AGAIN
from jwerm.durations import Unit, read_length, spelt
from jwerm.errors import InputError
from jwerm.features.door import MAX_FEATURES
from jwerm.features.lags import Back, Past
from jwerm.features.times import Clock, read_times
from jwerm.production.history import History
from jwerm.production.ledger import LINES_ALONE, LINES_IN_PANEL, short_prints_kept
from jwerm.production.open_rows import MOST_LAG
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
    """The lags of a design.

    Attributes:
        recent: The lagged columns' values at each series' latest times, if a state has them.
    """

    lags: list[Lag] = field(default_factory=list)
    delay: int | str = 1
    recent: Recent | None = None

    @classmethod
    def restored(cls, saved: Saved, history: History) -> "Lagging":
        recent = Recent.restored(saved)
        if recent and not _belongs_to(history, recent, saved.get("fingerprint")):
            raise InputError(
                "Rows were added to this state from Python, so the values that it keeps for --lags "
                f"are out of date; go on updating it from Python, or {AGAIN} on the whole history."
            )
        return cls(saved["lags"], saved["delay"], recent)

    def saved(self, history: History) -> Saved:
        found: Saved = {"lags": self.lags, "delay": self.delay}
        if self.recent and history.ledger is not None:
            found["fingerprint"] = history.fingerprint()
        return found | self.recent.saved() if self.recent else found

    def columns(
        self, table: Table, history: History | None, saving: bool
    ) -> tuple[dict[str, np.ndarray], "Lagging", list[str]]:
        """The lagged features; the lagging of a next file, if ``saving``; and notes.

        ``history`` is what a state has made of the files before this one, if there were any.
        """
        if not self.lags:
            return {}, self, []
        names, rows = list(dict.fromkeys(column for column, _ in self.lags)), len(table.target)
        is_spilled = spill.holds(table.target)
        time = spill.arange(rows, is_spilled) if table.time is None else arguments.times(table)
        ticks, clock = read_times(time, history.schema.clock if history else None)
        labels = list(
            dict.fromkeys([*table.series_labels, *(self.recent.labels if self.recent else [])])
        )
        columns = [(table.features | {table.target_name: table.target})[name] for name in names]
        delay = _back(self.delay, clock)
        backs = {f"{c} lag {n}": (names.index(c), _back(n, clock)) for c, n in self.lags}
        ways = [delay, *(lag for _, lag in backs.values())]
        kept = _times_kept(table, history, len(labels))
        past = Past(ticks[:0], ticks[:0], np.empty((0, len(names))))
        early, repeats, gathered = dict.fromkeys(backs, 0), 0, [_rows_of(past)]

        def lagged(at: slice) -> dict[str, np.ndarray]:
            """Of the next rows. What later ones will need of them is carried on."""
            nonlocal past, repeats
            new = table.series_codes[at], ticks[at], np.column_stack([own[at] for own in columns])
            if self.recent and history:
                whole, places, changed, filled = self.recent.joined(labels, new)
                # Whether a target has come too late is for the forecaster to say.
                changed |= filled & (np.array(names) != table.target_name)
                _refuse_used(whole, changed, history, labels, names, delay, backs.values())
                gathered.append(_rows_of(whole))
            else:
                whole, places = Past.of(*ragged.concatenate(new, _rows_of(past)))
                repeats += len(places) - len(whole.time)
                gathered.extend([new] if saving else [])
            if sum(len(own[1]) for own in gathered[1:]) > len(gathered[0][1]):
                gathered[:] = [_rows_of(_latest(gathered, kept, ways))]
            past, places = whole.recent(1, ways), places[: len(new[0])]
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
        recent = Recent(labels, _latest(gathered, kept, ways))
        return found, Lagging(self.lags, self.delay, recent), notes


def _belongs_to(history: History, recent: Recent, fingerprint: int | None) -> bool:
    if fingerprint is not None:
        return fingerprint == history.fingerprint()
    # A version 1 state has none, but its values must at least reach each series' last target.
    ends = recent.past.time[recent.past.counts.cumsum() - 1]
    newest = dict(zip(recent.labels, ends.tolist(), strict=True))
    answered = history.last_answered().items()
    return all(time <= newest.get(label, BEFORE_ALL) for label, time in answered)


def _rows_of(past: Past) -> Rows:
    return ragged.owners(past.counts), past.time, past.values


def _latest(parts: list[Rows], times: int, ways: list[Back]) -> Past:
    """Keep of some rows what the lags of each series' latest so many times need."""
    return Past.of(*ragged.concatenate(*parts))[0].recent(times, ways)


def _times_kept(table: Table, history: History | None, series: int) -> int:
    """A row that is given again must get the lags that it had, as far back as that is checked."""
    lines = LINES_ALONE if table.series_name is None else LINES_IN_PANEL
    asking = spill.after_last(lambda target: ~np.isnan(target), table.target, table.series_codes)
    open_rows = [table.series_codes[asking], *([history.open_rows.series] if history else [])]
    ahead = sum(int(np.bincount(own).max(initial=0)) for own in open_rows)
    return lines + short_prints_kept(series) + MOST_LAG + ahead


def _refuse_used(
    past: Past,
    changed: Flags,
    history: History,
    labels: list[str],
    names: list[str],
    delay: Back,
    backs: Iterable[tuple[int, Back]],
) -> None:
    """Refuse a change to a value that a row with a target has had as a lag."""
    if not changed.any():
        return
    answered, series = history.last_answered(), np.arange(len(labels))
    time = np.array([answered.get(label, BEFORE_ALL) for label in labels])
    known = ragged.count_up_to(past.time, past.counts, time, series)
    last, owners = ragged.starts(past.counts) + known - 1, ragged.owners(past.counts)
    used = np.full((len(labels), len(names)), -1)
    for column, lag in backs:
        source = np.minimum(past.source(lag), past.source(delay))[last]
        used[:, column] = np.maximum(used[:, column], np.where(known > 0, source, -1))
    if (cells := np.argwhere(changed & (np.arange(len(owners))[:, None] <= used[owners]))).size:
        at, column = cells[0]
        known_as = history.schema.series.index(labels[owners[at]]) if history.schema.series else 0
        raise InputError(
            f"{history.schema.row(known_as, past.time[at])} was given before with another "
            f"{quote(names[column])}, which later rows have as a lag; leave it out, or "
            f"{AGAIN} on the corrected history."
        )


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
