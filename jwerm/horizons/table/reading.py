"""Reads a history, its plans and later rows, through the same checks as a backtest's."""

from dataclasses import replace
from numbers import Real

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import fold, listing, nearest, quote
from jwerm.data import spill
from jwerm.data.columns import take_out
from jwerm.data.design.calendar_terms import HOLIDAYS
from jwerm.data.design.choosing import Request
from jwerm.data.design.design import Design, Inputs
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Given, in_memory, read_first, read_later
from jwerm.data.design.splitting import kinds_of
from jwerm.data.labels import Coded, encoded
from jwerm.data.missing import Missing, looks_like_code
from jwerm.data.rows import Data
from jwerm.data.validation import NO_TARGET, read_data
from jwerm.errors import InputError
from jwerm.evaluation.survey import survey
from jwerm.horizons.table.table import Table
from jwerm.online.timeline import Timeline

MOST_FEATURES = 100
_USUAL_NAMES = {"y": "y", "time": "ds", "series": "unique_id"}


def read_table(
    given: Given, request: Request, missing: Missing, current: object = None
) -> tuple[Table, Reals | None, list[str]]:
    """Give the first rows, the user's own forecast of each if there is one, and notes."""
    given = _with_usual_names(given)
    if isinstance(current, str):
        given, current = _without_column(given, current)
    holidays = tuple(term for term in request.terms if term.startswith(HOLIDAYS))
    request = request._replace(lags=[], terms=[], apart=True)
    built = read_first(given, request, missing, needs_time=False)
    data, schema = built.data, built.data.schema
    if schema.width > MOST_FEATURES:
        raise InputError(
            f"The columns and categories make {schema.width:,} features, and a forecast of many "
            f"steps takes up to {MOST_FEATURES}; choose fewer with features."
        )
    data.require_rows(0, 1, "a forecast")
    table = replace(
        _table(data, built.design, np.zeros(0, np.int64)),
        holidays=holidays,
        numbered=_numbered(given, data),
    )
    to_come = table.time > table.latest_targets().max()
    ahead = (name for name, values in table.features.items() if np.isfinite(values[to_come]).any())
    notes = [*built.design.sentences_on_left_out, *built.notes]
    own = None if current is None else _own_forecasts(current, data)
    return replace(table, ahead=tuple(ahead)), own, notes


def read_update(
    like: Table, given: Given, future: object, missing: Missing
) -> tuple[Table, list[str]]:
    """Read later rows and plans. Without times, they follow their series' last targets."""
    new, notes = like.where(np.zeros(0, np.int64)), []
    if given.X is not None or given.y is not None:
        new, notes = _read_rows(like, given, missing)
    if future is not None:
        # Plans without times come after the new rows, and may name the series that those brought.
        new = new.joined(
            read_plans(new if new.schema.clock else like.joined(new), Given(future, None))
        )
    if late := sorted(_columns_of(new.ahead) - _columns_of(like.ahead)):
        notes.append(f"From now on known ahead, as the plans have them: {listing(late)}.")
    return new, notes


def _read_rows(like: Table, given: Given, missing: Missing) -> tuple[Table, list[str]]:
    schema = like.schema
    if given.y is None and schema.target_name in kinds_of(given.X, ()).columns:
        given = given._replace(y=schema.target_name)
    if given.y is None:
        return read_plans(like, given), []
    design = replace(like.design, calendar=None, is_settled=True)
    built = read_later(given, design, schema, missing, Earlier(rows=len(like)))
    if schema.clock and not built.data.schema.clock:
        raise InputError("The first rows had dates, so give dates for these rows too.")
    built.data.require_scale()
    new = _table(built.data, built.design, like.latest_targets() + 1)
    flags = (
        name
        for name in new.features
        if name not in like.features and name.partition("=")[0] in _columns_of(like.ahead)
    )
    ahead = tuple(dict.fromkeys([*like.ahead, *flags]))
    return replace(new, ahead=ahead, holidays=like.holidays, numbered=like.numbered), built.notes


def read_plans(like: Table, given: Given) -> Table:
    """Read rows to come. Each feature that they have is known ahead."""
    schema, design = like.schema, replace(like.design, calendar=None, is_settled=True)
    given = in_memory(given._replace(y=NO_TARGET), schema)
    names, columns = schema.labels, kinds_of(given.X, ()).columns
    if columns and schema.names:
        numbers = schema.labels if design.inputs is None else design.numbers
        _require_spelt_alike(columns, [*numbers, *design.levels])
        numbers = tuple(name for name in numbers if name in columns)
        levels = {name: own for name, own in design.levels.items() if name in columns}
        design = replace(
            design, inputs=Inputs(len(numbers), numbers), numbers=numbers, levels=levels, idle={}
        )
        flags = (name for name in names if name not in columns and name.partition("=")[0] in levels)
        names = (*numbers, *flags)
    some = replace(schema, width=len(names), names=names if schema.names and names else None)
    try:
        data = read_later(given, design, some, None, Earlier(rows=len(like))).data
    except InputError as error:
        raise InputError(f"In future: {error}") from None
    plans = _table(data, like.design, like.latest_targets() + 1)
    if schema.clock and not data.schema.clock:
        raise InputError("The history has dates, so give dates for the rows of future too.")
    ahead = (name for name, values in plans.features.items() if np.isfinite(values).any())
    return replace(
        plans,
        schema=replace(schema, series=data.schema.series, clock=data.schema.clock),
        ahead=tuple(dict.fromkeys([*like.ahead, *ahead])),
        holidays=like.holidays,
        numbered=like.numbered,
    )


def require_no_codes(table: Table) -> None:
    """Refuse a code for missing values that recurs. Only series that hold one are screened."""
    is_suspect = np.zeros(table.schema.count, bool)
    for values in table.target, *table.features.values():
        for at in spill.pieces(len(table)):
            is_suspect[table.series[at][looks_like_code(values[at])]] = True
    if is_suspect.any() and not table.schema.missing.rest_is_real:
        timeline = Timeline.checked(1, 1, pooled=False)
        survey(timeline.arrange(table.where(is_suspect[table.series]).data), timeline)


def _require_spelt_alike(columns: list[str], features: list[str]) -> None:
    """A column that differs from a feature only in its case would be passed over in silence."""
    lacking = {fold(name): name for name in features if name not in columns}
    for name in columns:
        if name not in features and fold(name) in lacking:
            raise InputError(
                f"future has {quote(name)}, where the history has {quote(lacking[fold(name)])}; "
                "spell them alike."
            )


def _columns_of(features: tuple[str, ...]) -> set[str]:
    return {name.partition("=")[0] for name in features}


def _with_usual_names(given: Given) -> Given:
    """Take the columns that other libraries call ``unique_id``, ``ds`` and ``y`` as they do."""
    if given.y is None:
        given = given._replace(y=_USUAL_NAMES["y"])
    given = in_memory(given)
    columns = kinds_of(given.X, ()).columns
    unnamed = (role for role in ("time", "series") if getattr(given, role) is None)
    return given._replace(
        **{role: _USUAL_NAMES[role] for role in unnamed if _USUAL_NAMES[role] in columns}
    )


def _without_column(given: Given, name: str) -> tuple[Given, object]:
    columns = [own for own in kinds_of(given.X, ()).columns if own not in given.names]
    if name not in columns:
        remedy = f"Choose among {listing(columns)}." if columns else "Add it, or leave current out."
        raise InputError(
            f"current is {quote(name)}, but there is no such column to spare."
            f"{nearest(name, columns)} {remedy}"
        )
    rest, found = take_out(given.X, [name])
    return given._replace(X=rest), found[name]


def _own_forecasts(current: object, data: Data) -> Reals:
    try:
        values = read_data(None, current, missing=data.schema.missing).targets
    except InputError as error:
        raise InputError(f"current must hold numbers, as the target does: {error}") from None
    if len(values) != len(data) or np.isnan(values).all():
        raise InputError(
            f"current has {np.isfinite(values).sum():,} numbers for {len(data):,} targets; give a "
            "forecast or NaN for each target, or the name of such a column."
        )
    return values


def _table(data: Data, design: Design, next_step: Integers) -> Table:
    """Rows that have no times are numbered from each series' next step."""
    schema, columns = data.schema, np.empty((data.schema.width + 1, len(data)))
    for at in spill.pieces(len(data)):
        columns[:, at] = data.read(np.arange(at.start, at.stop)).values.T
    series = np.zeros(len(data), np.int64) if data.series is None else np.asarray(data.series)
    time = data.time
    if time is None:
        order, counts = ragged.grouped(series, schema.count)
        first = np.pad(next_step.clip(0), (0, schema.count - len(next_step)))
        time = ragged.unsorted(ragged.counted_from(first, counts), order)
    features = dict(zip(schema.labels, columns[:-1], strict=True))
    return Table(schema, design, series, np.asarray(time), columns[-1], features)


def _numbered(given: Given, data: Data) -> tuple[bool, ...]:
    key = data.schema.named.get("series", ())
    if data.series_labels is None or data.schema.many_targets:
        return ()
    _, columns = take_out(given.X, key)
    if len(key) < 2 and not any(isinstance(own, Coded) for own in columns.values()):
        return (all(isinstance(label, Real) for label in data.series_labels),)
    # A file's labels are text. They count as numbers for as long as all of them look like such.
    return tuple(
        isinstance(own, Coded) or isinstance(encoded(np.asarray(own)[:1].tolist())[1][0], Real)
        for own in (columns.get(name, [""]) for name in key)
    )
