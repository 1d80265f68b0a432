"""Gives a history more features, as if it had always had them and they had always been 0."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np

from jwerm.common.arrays import Flags, Integers
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows, Schema
from jwerm.data.validation import MAX_FEATURES
from jwerm.errors import InputError
from jwerm.history.history import History
from jwerm.models import widening
from jwerm.online.checks import require_memory
from jwerm.online.forecasting import (
    ForecastPipeline,
    with_guarded,
)
from jwerm.online.safeguards.beginning import Beginning, Complete
from jwerm.online.safeguards.warm_up import WarmUp
from jwerm.online.screen.ranges import Range
from jwerm.online.screen.screen import NEVER, ScreenState
from jwerm.online.timeline import IndexedRows

AnyRows = TypeVar("AnyRows", Rows, IndexedRows, Complete)


def widened(history: History, names: Sequence[str]) -> History:
    """The new features follow the old ones."""
    old, state, added = history.pipeline, history.state, len(names)
    schema = _with_names(history.schema, names)
    pipeline = ForecastPipeline(old.recipe, old.timeline, schema, old.engine)
    models = old.timeline.models(schema.count)
    require_memory(frozenset(), 0, pipeline.learner.schemes, schema.width, models)
    position, tuning = state.timeline, state.predictor.tuning
    state = with_guarded(
        state._replace(timeline=position._replace(waiting=_rows(position.waiting, added))),
        warm_up=_warm_up(state.predictor.warm_up, added),
        screen=_screening(state.predictor.screen, added),
        beginning=_beginning(state.predictor.beginning, added),
        fits=pipeline.learner.widened(state.predictor.fits, added),
        tuning=tuning and tuning._replace(past=_each(tuning.past, added)),
    )
    open_rows = _rows(history.open_rows, added)
    return replace(history, pipeline=pipeline, schema=schema, state=state, open_rows=open_rows)


def _with_names(schema: Schema, names: Sequence[str]) -> Schema:
    if schema.width and not schema.names:
        raise InputError("The features have no names; fit again on a data frame or a dict.")
    every = (*(schema.names or ()), *names)
    taken = {*(schema.names or ()), *(name for _, name in schema.columns)}
    for name in names:
        if not isinstance(name, str) or name in taken:
            raise InputError(f"A new feature is named {name!r:.60}; give text that no column has.")
        taken.add(name)
    if len(every) > MAX_FEATURES:
        raise InputError(
            f"With {names[-1]!r:.60} there would be {len(every):,} features, and the limit is "
            f"{MAX_FEATURES:,}; fit again with fewer."
        )
    return replace(schema, width=len(every), names=every, added=schema.added + len(names))


def _rows(rows: AnyRows, added: int) -> AnyRows:
    """Their values are their one table."""
    return jax.tree.map(lambda own: widening.rows(own, added) if own.ndim == 2 else own, rows)


def _each(held: Ragged[AnyRows], added: int) -> Ragged[AnyRows]:
    return Ragged(_rows(held.rows, added), held.counts)


def _ranges(ranges: Range, added: int, has_rows: Flags) -> Range:
    return Range._make(
        widening.rows(end, added, np.where(has_rows, 0, np.nan)[:, None]) for end in ranges
    )


def _warm_up(warm_up: WarmUp, added: int) -> WarmUp:
    ends = (0, 0), (0, added)
    return warm_up._replace(first=np.pad(warm_up.first, ends), varied=np.pad(warm_up.varied, ends))


def _screening(screening: ScreenState, added: int) -> ScreenState:
    (outliers, counts), sentinels = screening.outliers, screening.sentinels
    target = screening.ranges.low.shape[1] - 1

    def moved(columns: Integers) -> Integers:
        return np.where(columns == target, target + added, columns)

    sentinels = sentinels._replace(
        has_few_values=widening.rows(sentinels.has_few_values, added, True),
        found=sentinels.found._replace(column=moved(sentinels.found.column)),
        doubted=sentinels.doubted._replace(column=moved(sentinels.doubted.column)),
    )
    members = screening.members
    members = members._replace(
        ranges=_ranges(members.ranges, added, members.rows > 0),
        reach=Range(
            widening.rows(members.reach.low, added), widening.rows(members.reach.high, added, 1)
        ),
        outliers=members.outliers._replace(column=moved(members.outliers.column)),
    )
    return screening._replace(
        ranges=_ranges(screening.ranges, added, screening.started < NEVER),
        outliers=Ragged(outliers._replace(column=moved(outliers.column)), counts),
        held=_each(screening.held, added),
        sentinels=sentinels,
        members=members,
    )


def _beginning(beginning: Beginning, added: int) -> Beginning:
    old = beginning.moments
    low, high = _ranges(Range(old.low, old.high), added, old.weight > 0)
    mean, products = widening.rows(old.mean, added), widening.products(old.products, added)
    moments = old._replace(mean=mean, products=products, low=low, high=high)
    return beginning._replace(moments=moments, since=_each(beginning.since, added))
