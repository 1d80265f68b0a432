"""Settles a design from what the user asks for, and from the first rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arguments import Length
from jwerm.common.durations import require_not_too_short
from jwerm.common.text import listing, nearest, quote
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.calendar_terms import read_terms, suitable_terms, with_auto
from jwerm.data.design.categories import levels_of
from jwerm.data.design.design import Design, Inputs, local_dates
from jwerm.data.design.frame import SourceColumns
from jwerm.data.design.lagging import Lagging
from jwerm.data.design.lags import Lag, Lags, bound, read_back, read_lags
from jwerm.data.design.past import Back
from jwerm.data.design.unfit import NEVER_CHANGES, unfit_columns
from jwerm.data.rows import Schema
from jwerm.data.validation import MAX_FEATURES
from jwerm.errors import InputError

Names = str | Iterable[str] | None
"""What a user may give as a list of columns or terms."""


class Request(NamedTuple):
    """The arguments that say which features are wanted.

    Attributes:
        features: The columns to use, if the user listed them.
        categories: Those that the user declared to be categories.
        apart: Whether each series of a panel gets its own model.
    """

    features: list[str] | None
    categories: list[str]
    lags: list[Lag]
    terms: list[str]
    delay: Back
    apart: bool

    @classmethod
    def checked(
        cls,
        features: Names,
        categories: Names,
        lags: Lags,
        calendar: Names,
        delay: Length,
        pooled: bool,
    ) -> "Request":
        terms = calendar.split(",") if isinstance(calendar, str) else _names("calendar", calendar)
        return cls(
            None if features is None else _names("features", features),
            _names("categories", categories),
            read_lags(lags),
            read_terms(terms),
            read_back("delay", delay),
            not pooled,
        )

    @property
    def needs_time(self) -> bool:
        return bool(self.lags or self.terms)

    def among(self, columns: Sequence[str]) -> "Request":
        """Read "a,b" and "none" as the command does, unless a column has that name."""

        def parted(names: list[str]) -> list[str]:
            if len(names) != 1 or names[0] in columns:
                return names
            parts = (part if part in columns else part.strip() for part in names[0].split(","))
            return [part for part in parts if part]

        features = self.features and parted(self.features)
        if features and [name.lower() for name in features if name not in columns] == ["none"]:
            features = [] if len(features) == 1 else features
        return self._replace(features=features, categories=parted(self.categories))


def choose(
    request: Request,
    frame: SourceColumns,
    schema: Schema,
    calendar: Calendar | None,
    judged: bool,
) -> tuple[Design, list[str]]:
    """Give the design, and notes. Unless the columns are ``judged``, all are used."""
    roles = {name for _, name in schema.columns}
    own, unfit = [name for name in (*frame.numbers, *frame.categories) if name not in roles], {}
    if request.features is not None:
        require_among("features", request.features, own)
        own = [name for name in own if name in (*request.features, *request.categories)]
    elif judged:
        spare = [*roles, *request.categories]
        unfit = unfit_columns(frame, spare, request.apart and schema.series is not None)
    used = [name for name in own if name not in unfit]

    lags, notes = _lags(request, frame, schema, calendar)
    terms = request.terms
    if terms:
        local = local_dates(frame, schema)
        terms = with_auto(terms, suitable_terms(np.asarray(local)) if "auto" in terms else [])
        if not terms:
            notes.append("The dates trace no daily, weekly or yearly cycle twice; none was added.")
    numbers = [name for name in used if name in frame.numbers]
    needed = {*numbers, *(column for column, _ in lags)} - roles
    inputs = tuple(name for name in frame.numbers if name in needed)
    design = Design(
        Inputs(len(inputs), inputs if schema.names else None),
        numbers,
        {n: levels_of(frame.categories[n], frame.target) for n in used if n in frame.categories},
        terms,
        Lagging(lags, request.delay),
        left_out={name: reason for name, reason in unfit.items() if name not in needed},
        idle={n: frame.categories[n].levels[0] for n, why in unfit.items() if why == NEVER_CHANGES},
    )
    if len(numbers) + len(lags) + sum(len(v) - 1 for v in design.levels.values()) > MAX_FEATURES:
        raise InputError(
            f"The columns, categories and lags make over {MAX_FEATURES:,} features, which is the "
            "limit; choose fewer features and lags."
        )
    return design, notes


def require_among(argument: str, wanted: Iterable[str], columns: Sequence[str]) -> None:
    for name in wanted:
        if name not in columns:
            remedy = f"Choose among {listing(columns)}." if columns else "It has none to spare."
            raise InputError(
                f"{argument} has {quote(name)}, but X has no such column to use."
                f"{nearest(name, columns)} {remedy}"
            )


def _lags(
    request: Request, frame: SourceColumns, schema: Schema, calendar: Calendar | None
) -> tuple[list[Lag], list[str]]:
    if request.lags and schema.many_targets:
        raise InputError(
            "lags needs one target; stack the targets in a long table, and give series."
        )
    lags = [(column or frame.target_name, lag) for column, lag in request.lags]
    for column, _ in lags:
        is_named = any(column == name for _, name in schema.columns)
        if column in frame.categories or (is_named and column not in frame.numbers):
            raise InputError(
                f"lags has {quote(column)}, which is no feature of numbers; only those and "
                "the target can be lagged."
            )
    require_among("lags", (column for column, _ in lags), [frame.target_name, *frame.numbers])
    for length in (lag for _, lag in lags if isinstance(lag, str)):
        if not schema.per_second:
            raise InputError(
                f"lags has {length}, a duration, but the rows have no dates; give time as dates or "
                "timestamps, or count in rows."
            )
        if calendar is not None:
            require_not_too_short("lags", length, calendar.seconds)
    return bound(lags, request.delay)


def _names(argument: str, given: Names) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument} is {given!r:.60}; give a name, or a list of names.")
    return names
