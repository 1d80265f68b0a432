"""Several files as streams with the same columns, on one clock."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from jwerm.cli import arguments
from jwerm.common.arguments import Column
from jwerm.common.text import fold, listing, plural, printable, quote
from jwerm.data.design.frame import SourceColumns
from jwerm.data.design.unfit import unfit_columns
from jwerm.data.times import read_times
from jwerm.errors import InputError
from jwerm.io import Table, read_table

_OR_ROWS = "or give --clock rows to advance the streams row for row"
_SPELLINGS = lambda f: f.stem, lambda f: Path(f.parent.name, f.stem), lambda f: f.name, str


@dataclass(frozen=True)
class Streams:
    """Files and their tables by the stream's name. Features are named as in the first file."""

    files: dict[str, Path]
    tables: dict[str, Table]
    clock: str

    @property
    def first(self) -> Table:
        return next(iter(self.tables.values()))

    @property
    def pairs(self) -> dict[str, tuple[dict[str, np.ndarray], np.ndarray]]:
        return {name: (table.features, table.target) for name, table in self.tables.items()}

    @property
    def times(self) -> list[Column] | None:
        return (
            list(map(arguments.times, self.tables.values())) if self.clock == "calendar" else None
        )

    def calendar(self) -> Callable[[int], str] | None:
        """Give a function that writes out the time of a step of the shared clock."""
        if (times := self.times) is None:
            return None
        clock = read_times(times[0], None)[1]
        ticks = np.unique(np.concatenate([read_times(time, clock)[0] for time in times]))
        return lambda step: clock.show(ticks[step]).replace("T", "\n")


def read(
    files: Sequence[Path],
    clock: str | None,
    target: str,
    features: list[str] | None,
    time: str | None,
    **spelling: Unpack[arguments.Spelling],
) -> Streams:
    """Read each file by itself, so that the order of the files settles nothing."""
    if clock is not None and clock.lower() not in ("calendar", "rows"):
        raise InputError(f"--clock is {clock!r}; choose calendar or rows.")
    tables = {}
    for file in files:
        with naming(file):
            tables[file] = read_table(file, target=target, features=features, time=time, **spelling)
            arguments.require_no_codes(tables[file])
    require_distinct(files)
    tables = _numeric(tables, named=features is not None)
    timed = any(table.time is not None for table in tables.values())
    clock = clock.lower() if clock else "calendar" if timed else "rows"
    if clock == "calendar":
        _require_one_calendar(tables)
    names = _names(files)
    return Streams(
        dict(zip(names, files, strict=True)), dict(zip(names, _matched(tables), strict=True)), clock
    )


@contextmanager
def naming(file: Path | str) -> Generator[None]:
    """Within this block, a refusal names the file, or the option."""
    try:
        yield
    except InputError as error:
        named = str(error).startswith(f"{file} ")
        raise InputError(error if named else f"{file}: {error}") from None


def require_distinct(files: Sequence[Path]) -> None:
    """Refuse a file that is given twice, under any path. All the files must exist."""
    seen = {}
    for file in files:
        status = file.stat()
        if (key := (status.st_dev, status.st_ino or file.resolve())) in seen:
            raise InputError(f"{seen[key]} and {file} are the same file; give each stream once.")
        seen[key] = file


def names_among(files: Sequence[Path], known: Collection[str]) -> list[str]:
    """Name the streams of later files: by the longest name of each that is known, or as new.

    Where known streams of the same stem are told apart by their folders, so is a new one.
    """
    owners: dict[str, Path] = {}
    by_folder = {Path(name).name for name in known if Path(name).parent.name}
    for file, new in zip(files, _names(files), strict=True):
        spellings = (printable(str(spelling(file))) for spelling in reversed(_SPELLINGS))
        if printable(file.stem) in by_folder:
            new = printable(str(Path(Path(os.path.abspath(file)).parent.name, file.stem)))
        name = next((own for own in spellings if own in known), new)
        if name in owners:
            raise InputError(f"{owners[name]} and {file} are both the stream {name!r}; give one.")
        owners[name] = file
    return list(owners)


def _numeric(tables: dict[Path, Table], named: bool) -> dict[Path, Table]:
    """Drop the categories and, unless features are named, any column that one file spoils."""
    reasons: dict[str, str] = {}
    for file, table in tables.items():
        if named and table.categories:
            raise InputError(
                f"{file}: {listing(table.categories)} must hold numbers, for transfer takes no "
                "categories; correct the file or --features."
            )
        if not named:
            unfit = unfit_columns(
                SourceColumns(
                    table.features,
                    {},
                    table.target_name,
                    table.target,
                    None,
                    table.series_codes,
                    ("",),
                )
            )
            reasons |= {fold(name): reason for name, reason in unfit.items()}
    kept = {}
    for file, table in tables.items():
        unfit = {name: reasons[fold(name)] for name in table.features if fold(name) in reasons}
        features = {name: v for name, v in table.features.items() if name not in unfit}
        left_out = table.left_out | dict.fromkeys(table.categories, "holds text") | unfit
        kept[file] = replace(table, features=features, left_out=left_out)
    return kept


def _names(files: Sequence[Path]) -> list[str]:
    """Name the streams by their stems, or by folder, suffix or path where those are alike."""
    names = [printable(file.stem) for file in files]
    for longer in _SPELLINGS[1:]:
        counts, others = Counter(names), [printable(str(longer(file))) for file in files]
        names = [
            own if counts[own] == 1 else other for own, other in zip(names, others, strict=True)
        ]
    return names if len(set(names)) == len(names) else [f"{k}: {n}" for k, n in enumerate(names, 1)]


def _require_one_calendar(tables: dict[Path, Table]) -> None:
    first, like = next((item for item in tables.items() if item[1].time_name), (None, None))
    for file, table in tables.items():
        if like is None or like.time_name is None or table.time_name is None:
            unlike = f", unlike {first}" if first else ""
            raise InputError(
                f"{file} has no time column{unlike}, so it cannot be put on a calendar; name one "
                f"with --time, {_OR_ROWS}."
            )
        if table.doubt:
            raise InputError(f"{file}: {table.doubt}")
        if fold(table.time_name) != fold(like.time_name):
            raise InputError(
                f"{file} has its times in {quote(table.time_name)} and {first} in "
                f"{quote(like.time_name)}; rename one, choose with --time, {_OR_ROWS}."
            )
        if (kind := table.layout.time_kind) != like.layout.time_kind:
            raise InputError(
                f"The times of {file} are {kind} and those of {first} are "
                f"{like.layout.time_kind}; write them alike, {_OR_ROWS}."
            )
        if table.zoned != like.zoned:
            naive, zoned = (first, file) if table.zoned else (file, first)
            raise InputError(
                f"The times of {naive} have no time zone, unlike those of {zoned}; give it, as in "
                "--timezone Europe/Paris."
            )


def _matched(tables: dict[Path, Table]) -> list[Table]:
    """Every file must have the features that any has."""
    (first, like), *_ = tables.items()
    matched = []
    for file, table in tables.items():
        own = _spellings(like, first, table, file)
        _spellings(table, file, like, first)
        features = {name: table.features[spelling] for name, spelling in own.items()}
        matched.append(replace(table, features=features))
    return matched


def _spellings(like: Table, other: Path, table: Table, file: Path) -> dict[str, str]:
    """Find how ``table`` spells each feature of ``like``. An exact match wins."""
    spare = {fold(name): name for name in table.features if name not in like.features}
    found = {n: n if n in table.features else spare.pop(fold(n), "") for n in like.features}
    if absent := [name for name, spelling in found.items() if not spelling]:
        reasons = table.left_out | {table.time_name or "": "was taken as the time"}
        why = [f" (there it {r})" for name, r in reasons.items() if fold(name) == fold(absent[0])]
        raise InputError(
            f"{file} lacks the {plural('feature', len(absent))} {listing(absent)} of {other}"
            f"{why[0] if why and len(absent) == 1 else ''}; correct the file, or list the "
            "columns that all files have in --features."
        )
    return found
