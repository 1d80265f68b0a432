"""Kalman filters on the xla engine, in calls of one length."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from jwerm.backends.xla.programs import compiled
from jwerm.common import ragged
from jwerm.common.arrays import Reals, is_complete, jax_settings
from jwerm.common.buffers import padded, power_of_two
from jwerm.losses import Loss
from jwerm.numerics import kalman
from jwerm.numerics.kalman import Estimate, FilterState, Row
from jwerm.numerics.problems import FilterProblem, FilterSettings, Predictions, SweepBlock

_AT_ONCE = 256


def run(
    problem: FilterProblem, state: Reals, block: SweepBlock, ahead: Reals
) -> tuple[Reals, Predictions]:
    """Do ``Engine.filter``."""
    spans, count = block.spans, len(state)
    at = ragged.counted_from(spans.row, spans.rows)
    assert block.gaps is not None
    rows = Row._make(column[at] for column in (block.rows, block.weights, block.gaps))
    # Padding rows go to one more series.
    states = FilterState.unpacked(padded(state, power_of_two(count + 1)), block.features)
    series, estimates = ragged.owners(spans.rows) - count, [Estimate.of(states)]
    static = problem.loss, problem.scales
    sweep, answer = (partial(compiled(own), static, problem.settings) for own in (_sweep, _answer))
    with jax_settings():
        for some in _pieces(len(at)):
            own, owners = _piece((rows, series), some)
            states, after = sweep(states, own, owners + count)
            estimates.append(after)
        known = ragged.concatenate(*jax.tree.map(np.asarray, estimates))
        owners = ragged.owners(spans.queries)
        last = len(states.mean) + ragged.starts(spans.rows)[owners] + block.known - 1
        known = ragged.select(known, np.where(block.known > 0, last, owners))
        asked = known, np.nan_to_num(block.queries), ahead
        pieces = _pieces(max(len(ahead), 1))
        parts = [answer(*_piece(asked, some)) for some in pieces]
    values, coefficients = (np.hstack(own)[:, : len(ahead)] for own in zip(*parts, strict=True))
    is_fitted = np.asarray(known.is_fitted)
    values = np.where(is_fitted & is_complete(block.queries), values, np.nan)
    predictions = Predictions(values[..., None], np.zeros(values.shape, bool))
    if block.marked is not None:
        coefficients = np.where(is_fitted[:, None], coefficients, np.nan)
        predictions = predictions._replace(marked=coefficients[:, block.marked])
    return states.packed()[:count], predictions


def _pieces(count: int) -> list[slice]:
    return [slice(start, start + _AT_ONCE) for start in range(0, count, _AT_ONCE)]


def _piece(columns: tuple, some: slice) -> tuple:
    return jax.tree.map(lambda column: padded(column[some], _AT_ONCE), columns)


def _sweep(
    static: tuple[Loss, bool],
    settings: FilterSettings,
    states: FilterState,
    rows: Row,
    series: Array,
) -> tuple[FilterState, Estimate]:
    return kalman.sweep(FilterProblem(*static, settings), states, rows, series)


def _answer(
    static: tuple[Loss, bool],
    settings: FilterSettings,
    known: Estimate,
    features: Array,
    ahead: Array,
) -> tuple[Array, Array]:
    return kalman.answer(FilterProblem(*static, settings), known, features, ahead)
