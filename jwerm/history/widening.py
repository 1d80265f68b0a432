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
from jwerm.history.rewinding import now_and_then
from jwerm.models import widening
from jwerm.online.checks import require_memory
from jwerm.online.forecasting import ForecastPipeline, with_guarded
from jwerm.online.safeguards.beginning import Beginning, Complete
from jwerm.online.safeguards.warm_up import WarmUp
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen.ranges import Range
from jwerm.online.screen.screen import NEVER, ScreenState

AnyRows = TypeVar("AnyRows", Rows, IndexedRows, Complete)


def widened(history: History, names: Sequence[str], are_levels: bool) -> History:
    """Add features with these names, after the old ones."""
    return now_and_then(history, lambda own: _widened(own, names, are_levels))


def _widened(history: History, names: Sequence[str], are_levels: bool) -> History:
    added = len(names)
    schema = _with_names(history.schema, names)
    if are_levels:
        schema = replace(
            schema, shifts=(*schema.shifts, *range(history.schema.width, schema.width))
        )
    old = history.pipeline
    pipeline = ForecastPipeline(old.recipe, old.timeline, schema, old.engine)
    models = old.timeline.models(schema.count)
    require_memory(frozenset(), 0, pipeline.learner.schemes, schema.width, models)

    position, predictor = history.state.timeline, history.state.predictor
    position = position._replace(waiting=_rows(position.waiting, added))
    tuning = predictor.tuning
    if tuning is not None:
        tuning = tuning._replace(past=_ragged_rows(tuning.past, added))
    state = with_guarded(
        history.state._replace(timeline=position),
        warm_up=_warm_up(predictor.warm_up, added),
        screen=_screen(predictor.screen, added),
        beginning=_beginning(predictor.beginning, added),
        fits=pipeline.learner.widened(predictor.fits, added),
        families=pipeline.families
        and predictor.families
        and pipeline.families.widened(predictor.families, added),
        tuning=tuning,
    )
    open_rows = _rows(history.open_rows, added)
    return replace(history, pipeline=pipeline, schema=schema, state=state, open_rows=open_rows)


def _with_names(schema: Schema, names: Sequence[str]) -> Schema:
    if schema.width and not schema.names:
        raise InputError("The features have no names; fit again on a data frame or a dict.")
    all_names = (*(schema.names or ()), *names)
    taken = {*(schema.names or ()), *(name for _, name in schema.columns)}
    for name in names:
        if not isinstance(name, str) or name in taken:
            raise InputError(f"A new feature is named {name!r:.60}; give text that no column has.")
        taken.add(name)
    if len(all_names) > MAX_FEATURES:
        raise InputError(
            f"With {names[-1]!r:.60} there would be {len(all_names):,} features, and the limit is "
            f"{MAX_FEATURES:,}; fit again with fewer."
        )
    return replace(schema, width=len(all_names), names=all_names, added=schema.added + len(names))


def _rows(rows: AnyRows, added: int) -> AnyRows:
    """Widen the one field of some rows that has two axes, which holds their values."""
    return jax.tree.map(lambda own: widening.rows(own, added) if own.ndim == 2 else own, rows)


def _ragged_rows(table: Ragged[AnyRows], added: int) -> Ragged[AnyRows]:
    return Ragged(_rows(table.rows, added), table.counts)


def _ranges(ranges: Range, added: int, has_rows: Flags) -> Range:
    return Range._make(
        widening.rows(end, added, np.where(has_rows, 0, np.nan)[:, None]) for end in ranges
    )


def _warm_up(warm_up: WarmUp, added: int) -> WarmUp:
    padding = (0, 0), (0, added)
    first, varied = np.pad(warm_up.first, padding), np.pad(warm_up.varied, padding)
    return warm_up._replace(first=first, varied=varied)


def _screen(screen: ScreenState, added: int) -> ScreenState:
    outliers, counts = screen.outliers
    sentinels = screen.sentinels
    target = screen.ranges.low.shape[1] - 1

    def moved(columns: Integers) -> Integers:
        """The target's column stays the last."""
        return np.where(columns == target, target + added, columns)

    sentinels = sentinels._replace(
        has_few_values=widening.rows(sentinels.has_few_values, added, True),
        found=sentinels.found._replace(column=moved(sentinels.found.column)),
        doubted=sentinels.doubted._replace(column=moved(sentinels.doubted.column)),
    )
    members = screen.members
    members = members._replace(
        ranges=_ranges(members.ranges, added, members.rows > 0),
        reach=Range(
            widening.rows(members.reach.low, added), widening.rows(members.reach.high, added, 1)
        ),
        outliers=members.outliers._replace(column=moved(members.outliers.column)),
    )
    return screen._replace(
        ranges=_ranges(screen.ranges, added, screen.started < NEVER),
        outliers=Ragged(outliers._replace(column=moved(outliers.column)), counts),
        held=_ragged_rows(screen.held, added),
        sentinels=sentinels,
        members=members,
    )


def _beginning(beginning: Beginning, added: int) -> Beginning:
    old = beginning.moments
    low, high = _ranges(Range(old.low, old.high), added, old.weight > 0)
    moments = old._replace(
        mean=widening.rows(old.mean, added),
        products=widening.products(old.products, added),
        low=low,
        high=high,
    )
    return beginning._replace(moments=moments, since=_ragged_rows(beginning.since, added))
