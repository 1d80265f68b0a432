"""Turns a user's arguments into checked rows with all their features."""

import re
import sys
from collections.abc import Callable, Collection, Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.durations import Scale, read_duration
from jwerm.common.text import nearest, quote
from jwerm.data import spill
from jwerm.data.columns import Columns, take_out
from jwerm.data.design import skipping
from jwerm.data.design.calendar import by_series
from jwerm.data.design.categories import Categories
from jwerm.data.design.choosing import Request, choose, require_among
from jwerm.data.design.design import Design, Made
from jwerm.data.design.frame import Earlier, SourceColumns
from jwerm.data.design.holes import NO_TIME
from jwerm.data.design.revisable import Changes
from jwerm.data.design.revising import own_rhythms, revised
from jwerm.data.design.roles import require_clear_roles, time_column
from jwerm.data.design.sampling import Use, calendar_of
from jwerm.data.design.splitting import as_categories, kinds_of
from jwerm.data.design.unfit import LEVELS_UNASKED
from jwerm.data.indexes import dates_in
from jwerm.data.missing import Missing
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
    def roles(self) -> dict[str, object]:
        """The arguments after y, by their names."""
        return {role: value for role, value in self._asdict().items() if role not in ("X", "y")}

    @property
    def names(self) -> set[str]:
        """The text that may name columns."""
        arguments = self.y, *self.roles.values()
        lists = (own if isinstance(own, list | tuple) else [own] for own in arguments)
        return {name for own in lists for name in own[:100] if isinstance(name, str)}


class Built(NamedTuple):
    """A call's rows, with the design as they leave it.

    Attributes:
        gaps: For each column or lag that lacks any values, the rows that do, oldest first.
        changes: Those that the call makes to values that earlier rows had as lags.
        is_taken: Which of the call's rows these are, if it has others.
    """

    data: Data
    design: Design
    notes: list[str]
    gaps: dict[str, np.ndarray]
    changes: Changes = Changes.none()
    is_taken: Flags | None = None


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
    judged, given = isinstance(given.y, str), in_memory(given)
    kinds = kinds_of(given.X, given.names)
    request = request.among(kinds.columns)
    require_clear_roles(given.roles | {"y": given.y}, request.features or (), kinds.columns)
    spare = [name for name in kinds.columns if name not in given.names]
    require_among("categories", request.categories, spare)
    if kinds.columns:
        require_among("features", request.features or (), kinds.columns)
    wanted = {*(request.features or ()), *request.categories, *(name for name, _ in request.lags)}
    if given.time is None and dates_in(getattr(given.X, "index", None), but=given.names) is None:
        taken = {*given.names, *request.categories}
        given = given._replace(time=time_column(given.X, kinds, taken, wanted, judged))
    dates = [name for name in kinds.dates if name not in {*given.names, *request.categories}]
    text = [name for name in kinds.columns if name in (*kinds.text, *request.categories)]
    text = [name for name in text if name not in given.names]
    unused: list[str] = dates if judged else []
    if request.features is not None and kinds.columns:
        unused = [name for name in kinds.columns if name not in wanted | given.names]
    given, aside = _apart(given, [*text, *unused])
    data = read_data(*given, needs_time=needs_time or request.needs_time, missing=missing)
    if data.schema.shape:
        raise InputError(
            f"X has shape {(data.target.rows, *data.schema.shape)}; give a table with one row a "
            "time step. A flax module can take more axes in fit and walk_forward."
        )
    earlier = Earlier(times_kept=times_kept(data.schema) if times_kept and data.schema.clock else 1)
    use = Use(request.needs_time, request.delay if request.lags else 1)
    calendar, is_settled = calendar_of(data, earlier, use, {})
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
            _require_codes(name, found)
            categories[name] = found
        elif judged and request.features is None and name not in request.categories:
            left_out[name] = found if isinstance(found, str) else "is empty"
        else:
            reason = found if isinstance(found, str) else "is empty"
            raise InputError(f"Column {quote(name)} of X {reason}; leave it out.")
    frame = _frame(data, categories, order)
    design, notes = choose(request, frame, data.schema, calendar, judged)
    reasons = left_out | design.left_out
    left_out = {name: reasons[name] for name in kinds.columns if name in reasons}
    design = replace(design, calendar=calendar, is_settled=is_settled, left_out=left_out)
    notes += own_rhythms(calendar)
    made = design.applied(frame, data.schema, earlier)
    return Built(_with_features(data, made, order), made.design, notes + made.notes, made.gaps)


def read_later(
    given: Given,
    design: Design,
    like: Schema,
    missing: Missing | None,
    earlier: Earlier,
    skipped: Collection[str] = (),
) -> Built:
    """Read rows that follow others. The features of new levels come after the known ones.

    Rows that are only to be predicted get no new features, and need no times. The rows of
    the series named in ``skipped`` are passed over.
    """
    given = given._replace(X=_plainly_named(given.X))
    inputs, aside, categorical = like, {}, [*design.levels, *design.idle]
    if design.inputs is not None:
        inputs = replace(like, width=design.inputs.width, names=design.inputs.names)
        given = in_memory(given, replace(like, names=(*(inputs.names or ()), *categorical)))
        given, aside = _apart(given, categorical)
        if lacking := [name for name in design.levels if name not in aside]:
            raise InputError(
                f"X has no column {quote(lacking[0])}; give the categories of the fit too."
            )
        if not inputs.width:  # Further columns are ignored, as they are beside named features.
            roles = given.names | {name for _, name in like.columns}
            given = _apart(given, [n for n in kinds_of(given.X, ()).columns if n not in roles])[0]
    elif not is_stored(given.X):
        given = with_target_apart(given)
    data = read_data(*given, like=inputs, missing=missing)
    whole, is_taken = data, None
    if skipped:
        data, is_taken = skipping.without_series(whole, like, skipped)
    clock, notes = data.schema.clock, _on_unknown_offsets(design, like, data)
    if design.calendar:  # The clock may have learnt more of its zone, or the times may have ended.
        design = replace(design, calendar=clock and design.calendar.on(clock))
    if clock and clock != like.clock:
        eras = [
            era._replace(calendar=era.calendar and era.calendar.on(clock)) for era in design.eras
        ]
        design = replace(design, eras=eras)
    if data.time is None and data.schema.clock and (design.terms or design.lagging.lags):
        data = replace(data, time=_next_times(data, design, earlier))
    elif design.makes_features or given.y is not NO_TARGET:
        design, changes = revised(design, data, earlier)
        notes += changes
    if design.inputs is None:
        return Built(data, design, notes, {}, is_taken=is_taken)

    order = _order(data)
    whole_order = order if is_taken is None else _order(whole)
    categories = {}
    for name, column in aside.items():
        if isinstance(found := as_categories(column, whole_order, data.schema.missing), str):
            raise InputError(f"Column {quote(name)} of X {found}; give the levels of a category.")
        categories[name] = (
            found if is_taken is None else skipping.among(found, is_taken[whole_order])
        )
    frame = replace(_frame(data, categories, order), target_name=like.target_name or "y")
    design, frame, on_levels = design.with_new_levels(frame, earlier)
    notes += on_levels
    made = design.applied(frame, data.schema, earlier)
    names = like.labels if given.y is NO_TARGET else dict.fromkeys([*like.labels, *made.features])
    made = made._replace(features={name: made.features[name] for name in names})
    data = _with_features(data, made, order)
    return Built(data, made.design, notes + made.notes, made.gaps, made.changes, is_taken)


def _on_unknown_offsets(design: Design, like: Schema, data: Data) -> list[str]:
    """Say so if lags of days reach back to rows whose offsets a version 1 state did not keep."""
    old, new = like.clock, data.schema.clock
    if old is None or new is None or old.zone or old.changes or not new.changes:
        return []
    recent = design.lagging.recent
    if recent is None or data.time is None:
        return []
    first = new.changes[0][0] * new.per_second
    later = data.time[data.time > recent.past.time.max()]
    lengths = [lag for _, lag in design.lagging.lags if isinstance(lag, str)]
    in_days = [lag for lag in lengths if read_duration("lags", lag).scale is not Scale.ELAPSED]
    if not any((new.before(later, lag) < first).any() for lag in in_days):
        return []
    return [
        f"The state does not know the offsets of its rows before {new.show(first)}, so lags that "
        "reach back there count a day as 24 hours, as they did when it was saved."
    ]


def _require_codes(name: str, column: Categories) -> None:
    """Refuse a measurement that was declared a category, before a model is built for its levels."""
    levels, rows = column.levels, len(column.codes)
    if len(levels) <= max(LEVELS_UNASKED, rows // 2):
        return
    if 2 * sum(bool(re.fullmatch(r"-?\d*\.\d+", level)) for level in levels) > len(levels):
        raise InputError(
            f"Column {quote(name)} of X has {len(levels):,} different fractions in {rows:,} rows, "
            "like a measurement; leave it out of the categories."
        )


def _plainly_named(X: object) -> object:
    """Give X in a form whose columns can be picked by name, and whose periods are dates."""
    if isinstance(X, np.ndarray) and X.dtype.names:
        return {name: X[name] for name in X.dtype.names}
    if (pa := sys.modules.get("pyarrow")) and isinstance(X, pa.Table):
        from jwerm.data.periods import dated

        return dated(X)
    if (pd := sys.modules.get("pandas")) and isinstance(X, pd.DataFrame):
        is_named = X.columns.inferred_type == "string"
        if not is_named and any(kind.kind not in "biuf" for kind in X.dtypes):
            return X.set_axis(list(map(str, X.columns)), axis=1)
    return X


def in_memory(given: Given, like: Schema | None = None) -> Given:
    """Give Parquet as a dict of columns, and collect a lazy frame once."""
    if not is_stored(given.X):
        collect = getattr(given.X, "collect", None)
        is_lazy = callable(collect) and not hasattr(given.X, "iloc")
        return given._replace(X=_plainly_named(collect() if is_lazy else given.X))
    is_timed, is_learnt = given.time is not None, given.y is not NO_TARGET
    X, y, names = read_stored(
        given.X, given.y, names_in(given.roles, like), like, is_timed, is_learnt
    )
    time = names["time"][0] if like is None and "time" in names else given.time
    return given._replace(X=X, y=y, time=time)


def with_target_apart(given: Given) -> Given:
    """Take the target out of X, if y names one of its columns."""
    return _apart(given, [])[0]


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


def _frame(data: Data, categories: dict[str, Categories], order: Integers | slice) -> SourceColumns:
    schema, rows, in_order = data.schema, data.target.rows, partial(spill.take, at=order)
    for name, column in categories.items():
        if len(column.codes) != rows:
            raise InputError(f"Column {quote(name)} of X has {len(column.codes)} rows, not {rows}.")
    numbers = {name: data.features.column(j) for j, name in enumerate(schema.labels)}
    weights = {"sample_weight": data.weights, "score_weight": data.score_weights}
    numbers |= {n: own for role, n in schema.columns if (own := weights.get(role)) is not None}
    is_panel = data.series is not None and not schema.many_targets
    return SourceColumns(
        {name: in_order(values) for name, values in numbers.items()},
        categories,
        schema.target_name or "y",
        in_order(data.target.column(0)),
        None if data.time is None else in_order(data.time[:: data.target.width]),
        in_order(data.series) if is_panel else np.broadcast_to(np.int64(0), rows),
        schema.series if is_panel and schema.series else ("",),
        None if data.local is None else in_order(data.local),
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
    shifts = tuple(place for place, name in enumerate(names) if name in made.shifts)
    schema = replace(data.schema, width=len(names), names=names or None, shifts=shifts)
    return replace(data, features=features, schema=schema, local=None, lags=made.lags)


def _next_times(data: Data, design: Design, earlier: Earlier) -> Integers:
    """Date rows that come without times: each follows the last of its series."""
    if design.terms and data.schema.clock and data.schema.clock.is_mixed:
        raise InputError("The rows are from several time zones, so give time for these rows too.")
    series = np.zeros(len(data), np.int64) if data.series is None else data.series
    order, counts = ragged.grouped(series, data.schema.count)
    newest = np.pad(earlier.newest, (0, len(counts) - len(earlier.newest)), constant_values=NO_TIME)
    last = np.where(newest == NO_TIME, newest.max(), newest).repeat(counts)
    steps = ragged.counted_from(1, counts)
    found = last + steps
    for calendar, is_on in by_series(design.calendar, data.schema.series or ("",)):
        rows = is_on.repeat(counts)
        if calendar:
            found[rows] = calendar.following(last[rows], steps[rows])
        elif rows.any() and (design.terms or design.lagging.counts_time):
            raise InputError("The rows come at uneven times, so give time for these rows too.")
    return ragged.unsorted(found, order)
