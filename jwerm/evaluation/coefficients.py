"""The linear coefficients behind a block's marked forecasts."""

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import is_complete
from jwerm.evaluation.accumulator import ScoredOutput
from jwerm.evaluation.shares import LEAST_SHARE
from jwerm.online.recipe import Recipe

_LEAST_FAMILY_SHARE = 1e-3
"""Each linear family counts for so much more, so that both count if the others have it all."""


def scheme_shares(recipe: Recipe, output: ScoredOutput) -> Float[np.ndarray, "marks experts"]:
    """Give the shares in the mix. With no mix, the scheme that made a forecast has it all."""
    if output.forecast.shares is not None:
        return output.forecast.shares
    rows, predictions = np.asarray(output.block.marked), output.predicted.schemes.only
    if recipe.tuned is None:
        place = np.asarray(output.forecast.chosen)[rows]
    else:
        tuned = len(predictions) - 1
        place = np.where(np.isnan(predictions[tuned, rows]), recipe.baseline, tuned)
    return (place[:, None] == np.arange(len(predictions))).astype(float)


def mixed(recipe: Recipe, output: ScoredOutput) -> Float[np.ndarray, "marks 1+features"]:
    """Average the coefficients of the schemes, and of any Kalman filters, by their shares."""
    coefficients = np.asarray(output.predicted.schemes.marked).swapaxes(0, 1)
    if output.forecast.shares is not None:  # Full history is mixed under one setting alone.
        coefficients = coefficients[:, : recipe.candidates]
    shares = scheme_shares(recipe, output)[:, : coefficients.shape[1]]
    said, others = output.forecast.families, output.predicted.families
    if said is not None and others is not None:
        grid, filters = np.asarray(said.shares).T[:2, :, None] + _LEAST_FAMILY_SHARE
        shares = np.hstack([grid * shares, filters * np.nan_to_num(np.asarray(said.filter_shares))])
        # A filter has only its prior for a slope that the rows do not identify.
        is_unknown = np.isnan(coefficients[:, [recipe.baseline]])
        own = np.where(is_unknown, np.nan, np.asarray(others.filters.marked).swapaxes(0, 1))
        coefficients = np.hstack([coefficients, own])
    found = _mean(coefficients, shares)
    found[~output.predicted.is_warm[np.asarray(output.block.marked)]] = np.nan
    return found


def _mean(
    coefficients: Float[np.ndarray, "marks fitted coefficients"],
    shares: Float[np.ndarray, "marks fitted"],
) -> Float[np.ndarray, "marks coefficients"]:
    """Average each coefficient over the fits that identify it, if they hold half the share."""
    total = shares.sum(axis=1, keepdims=True)
    sums = np.einsum("ms,msj->mj", shares, coefficients)
    held = total.repeat(sums.shape[1], axis=1)
    gappy = np.flatnonzero(~is_complete(sums))
    if gappy.size:
        is_known = ~np.isnan(coefficients[gappy])
        known = np.where(is_known, coefficients[gappy], 0)
        sums[gappy] = np.einsum("ms,msj->mj", shares[gappy], known)
        held[gappy] = np.einsum("ms,msj->mj", shares[gappy], is_known)
    return sums / np.where((2 * held >= total) & (total > LEAST_SHARE), held, np.nan)
