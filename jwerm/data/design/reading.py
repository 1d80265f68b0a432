"""The one way in: from a user's arguments to checked rows with all their features."""

from collections.abc import Callable, Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.text import listing, nearest, quote
from jwerm.data import spill
from jwerm.data.columns import Columns, take_out
from jwerm.data.design.categories import Categories
from jwerm.data.design.choosing import Request, choose, require_among
from jwerm.data.design.design import Design, Made
from jwerm.data.design.frame import Earlier, Frame
from jwerm.data.design.holes import NO_TIME
from jwerm.data.design.lagging import Era
from jwerm.data.design.sampling import calendar_of
from jwerm.data.design.splitting import as_categories, kinds_of
from jwerm.data.indexes import dates_in
from jwerm.data.missing import Missing
from jwerm.data.overlapping import find_overlap
from jwerm.data.rows import Data, Schema
from jwerm.data.stored import is_stored, read_stored
from jwerm.data.validation import NO_TARGET, names_in, read_data
from jwerm.errors import InputError


class Given(NamedTuple):
    """The arguments that hold a call's rows. Those after X may name its columns."""

    X: object
    y: object
    time: object = None
    series: object = None
    sample_weight: object = None
    score_weight: object = None

    @property
    def names(self) -> set[str]:
        """The text that may name columns."""
        lists = (own if isinstance(own, list | tuple) else [own] for own in self[1:])
        return {name for own in lists for name in own[:100] if isinstance(name, str)}


class Built(NamedTuple):
    """A call's rows, with the design as they leave it.

    Attributes:
        gaps: For each column or lag that lacks any values, the rows that do, oldest first.
    """

    data: Data
    design: Design
    notes: list[str]
    gaps: dict[str, np.ndarray]


def read_first(
    given: Given,
    request: Request,
    missing: Missing,
    needs_time: bool,
    times_kept: Callable[[Schema], int] | None = None,
) -> Built:
    """Read the first rows, and settle the design. If y names a column, the others are judged.

    If rows may be given again, ``times_kept`` says for how many times of each series.
    """
    judged, given = isinstance(given.y, str), _in_memory(given)
    kinds = kinds_of(given.X, given.names)
    spare = [name for name in kinds.columns if name not in given.names]
    require_among("categories", request.categories, spare)
    if kinds.columns:
        require_among("features", request.features or (), kinds.columns)
    dates = [name for name in kinds.dates if name not in request.categories]
    if (
        dates
        and given.time is None
        and dates_in(getattr(given.X, "index", None), but=given.names) is None
    ):
        if len(dates) > 1:
            raise InputError(f"X has dates in {listing(dates)}; name one of them as the time.")
        given = given._replace(time=dates.pop())
    text = [name for name in kinds.columns if name in (*kinds.text, *request.categories)]
    unused: list[str] = dates if judged else []
    if request.features is not None and kinds.columns:
        wanted = {*request.features, *request.categories, *(name for name, _ in request.lags)}
        unused = [name for name in kinds.columns if name not in wanted | given.names]
    given, aside = _apart(given, [*text, *unused])
    data = read_data(*given, needs_time=needs_time or request.needs_time, missing=missing)
    earlier = Earlier(times_kept=times_kept(data.schema) if times_kept and data.schema.clock else 1)
    calendar, is_settled = calendar_of(data, earlier)
    if not (judged or aside or request.needs_time or request.features is not None) or not len(data):
        return Built(data, Design(calendar=calendar, is_settled=is_settled), [], {})

    left_out = {
        name: "holds dates" for name in unused if name in dates and request.features is None
    }
    order = _order(data)
    categories: dict[str, Categories] = {}
    for name in (name for name in text if name not in unused):
        found = as_categories(aside[name], order, missing)
        if isinstance(found, Categories) and found.levels:
            categories[name] = found
        elif judged and request.features is None and name not in request.categories:
            left_out[name] = found if isinstance(found, str) else "is empty"
        else:
            reason = found if isinstance(found, str) else "is empty"
            raise InputError(f"Column {quote(name)} of X {reason}; leave it out.")
    frame = _frame(data, categories, order)
    design, notes = choose(request, frame, data.schema, calendar, judged)
    reasons, lagging = left_out | design.left_out, design.lagging
    if (
        calendar
        and frame.target_name in lagging.columns
        and request.delay not in (1, str(request.delay))
    ):
        overlap = find_overlap(data.arranged(by_time=False), 1, False, False)
        lagging = replace(lagging, delay_counts_rows=overlap is not None)
    left_out = {name: reasons[name] for name in kinds.columns if name in reasons}
    design = replace(
        design, lagging=lagging, calendar=calendar, is_settled=is_settled, left_out=left_out
    )
    made = design.applied(frame, data.schema, earlier)
    return Built(_with_features(data, made, order), made.design, notes + made.notes, made.gaps)


def read_later(
    given: Given, design: Design, like: Schema, missing: Missing | None, earlier: Earlier
) -> Built:
    """Read rows that follow others. The features of new levels come after the known ones.

    Rows that are only to be predicted get no new features, and need no times.
    """
    inputs, aside, categorical = like, {}, [*design.levels, *design.idle]
    if design.inputs is not None:
        inputs = replace(like, width=design.inputs.width, names=design.inputs.names)
        given = _in_memory(given, replace(like, names=(*(inputs.names or ()), *categorical)))
        given, aside = _apart(given, categorical)
        for name in design.levels.keys() - aside.keys():
            raise InputError(f"X has no column {quote(name)}; give the categories of the fit too.")
        if not inputs.width:  # Further columns are ignored, as they are beside named features.
            roles = given.names | {name for _, name in like.columns}
            given = _apart(given, [n for n in kinds_of(given.X, ()).columns if n not in roles])[0]
    elif not is_stored(given.X):
        given = _apart(given, [])[0]
    data = read_data(*given, like=inputs, missing=missing)
    if design.calendar:  # The clock may have learnt more of its zone, or the times may have ended.
        clock = data.schema.clock
        design = replace(design, calendar=clock and replace(design.calendar, clock=clock))
    if data.time is None and data.schema.clock and (design.terms or design.lagging.lags):
        data = replace(data, time=_next_times(data, design, earlier))
    if not design.is_settled and (design.makes_features or given.y is not NO_TARGET):
        design = _with_calendar(design, data, earlier)
    if design.inputs is None:
        return Built(data, design, [], {})

    order, categories = _order(data), {}
    for name, column in aside.items():
        if isinstance(found := as_categories(column, order, data.schema.missing), str):
            raise InputError(f"Column {quote(name)} of X {found}; give the levels of a category.")
        categories[name] = found
    frame = replace(_frame(data, categories, order), target_name=like.target_name or "y")
    design, frame, notes = design.with_new_levels(frame, earlier)
    made = design.applied(frame, data.schema, earlier)
    names = like.labels if given.y is NO_TARGET else dict.fromkeys([*like.labels, *made.features])
    made = made._replace(features={name: made.features[name] for name in names})
    return Built(_with_features(data, made, order), made.design, notes + made.notes, made.gaps)


def _in_memory(given: Given, like: Schema | None = None) -> Given:
    """Give Parquet as a dict of columns, and collect a lazy frame once."""
    if not is_stored(given.X):
        collect = getattr(given.X, "collect", None)
        return (
            given._replace(X=collect())
            if callable(collect) and not hasattr(given.X, "iloc")
            else given
        )
    roles = dict(zip(Given._fields[2:], given[2:], strict=True))
    is_timed, is_learnt = given.time is not None, given.y is not NO_TARGET
    X, y, names = read_stored(given.X, given.y, names_in(roles, like), like, is_timed, is_learnt)
    time = names["time"][0] if like is None and "time" in names else given.time
    return given._replace(X=X, y=y, time=time)


def _apart(given: Given, names: list[str]) -> tuple[Given, dict[str, object]]:
    """Take those of some columns that X has out of it, and the target if y names one."""
    X, y = given.X, given.y
    if not (names or isinstance(y, str)):
        return given, {}
    rest, aside = take_out(X, [*names, y] if isinstance(y, str) else names)
    if isinstance(y, str):
        if y not in aside:
            columns = kinds_of(X, ()).columns
            raise InputError(
                f"y is {quote(y)}, but X has no such column.{nearest(y, columns)} Name one, or "
                "give one target for each row."
            )
        y = {y: _listed(aside.pop(y))}
    if rest is None and (by_place := getattr(X, "iloc", None)) is not None:
        rest = by_place[:, :0]  # Its index may hold the time or the series.
    elif aside and (rest is None or (isinstance(rest, Mapping) and not rest)):
        rest = _no_columns(next(iter(aside.values())))
    return given._replace(X=rest, y=y), aside


def _listed(column: object) -> object:
    return [column] if column is None or np.isscalar(column) else column


def _no_columns(like: object) -> np.ndarray:
    column = like.codes if isinstance(like, Categories) else _listed(like)
    return np.empty((len(column) if isinstance(column, Sized) else 1, 0))


def _order(data: Data) -> Integers | slice:
    """Give the input's rows in order of time."""
    time = None if data.time is None else data.time[:: data.target.width]
    return slice(None) if time is None or spill.ascends(time) else spill.argsort(time)


def _frame(data: Data, categories: dict[str, Categories], order: Integers | slice) -> Frame:
    schema, rows, in_order = data.schema, data.target.rows, partial(spill.take, at=order)
    for name, column in categories.items():
        if len(column.codes) != rows:
            raise InputError(f"Column {quote(name)} of X has {len(column.codes)} rows, not {rows}.")
    numbers = {name: data.features.column(j) for j, name in enumerate(schema.labels)}
    weights = {"sample_weight": data.weights, "score_weight": data.score_weights}
    numbers |= {n: own for role, n in schema.columns if (own := weights.get(role)) is not None}
    is_panel = data.series is not None and not schema.many_targets
    return Frame(
        {name: in_order(values) for name, values in numbers.items()},
        categories,
        schema.target_name or "y",
        in_order(data.target.column(0)),
        None if data.time is None else in_order(data.time[:: data.target.width]),
        in_order(data.series) if is_panel else np.broadcast_to(np.int64(0), rows),
        schema.series if is_panel and schema.series else ("",),
    )


def _with_features(data: Data, made: Made, order: Integers | slice) -> Data:
    own = {name: data.features.column(j) for j, name in enumerate(data.schema.labels)}
    inverse = order if isinstance(order, slice) else spill.argsort(order)
    values = tuple(
        own[name] if name in made.design.numbers else spill.take(column, inverse)
        for name, column in made.features.items()
    )
    names = tuple(made.features)
    features = Columns("X", values, data.target.rows, names or None, data.index)
    schema = replace(data.schema, width=len(names), names=names or None)
    return replace(data, features=features, schema=schema)


def _with_calendar(design: Design, data: Data, earlier: Earlier) -> Design:
    """Infer the calendar afresh. The rows that have been learnt keep the lags that they had."""
    calendar, is_settled = calendar_of(data, earlier)
    lagging, eras = design.lagging, design.lagging.eras
    is_new = not eras or eras[-1].until != earlier.answered
    if lagging.lags and is_new and str(calendar) != str(design.calendar):
        lagging = replace(lagging, eras=[*eras, Era(earlier.answered, design.calendar)])
    return replace(design, calendar=calendar, is_settled=is_settled, lagging=lagging)


def _next_times(data: Data, design: Design, earlier: Earlier) -> Integers:
    """Date rows that come without times: each follows the last of its series."""
    if design.calendar is None and (design.terms or design.lagging.counts_time):
        raise InputError("The rows come at uneven times, so give time for these rows too.")
    series = np.zeros(len(data), np.int64) if data.series is None else data.series
    order, counts = ragged.grouped(series, data.schema.count)
    newest = np.pad(earlier.newest, (0, len(counts) - len(earlier.newest)), constant_values=NO_TIME)
    last = np.where(newest == NO_TIME, newest.max(), newest).repeat(counts)
    steps = ragged.counted_from(1, counts)
    found = design.calendar.following(last, steps) if design.calendar else last + steps
    return ragged.unsorted(found, order)
