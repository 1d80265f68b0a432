"""How far the errors of a series grow with its forecasts.

A forecast that exceeds the recent ones by some share has errors that exceed theirs by a slope
times that share. The slope is 0 for errors of one size, and 1 for those in proportion. Slopes are
judged on a series' whole past, for the last forecast of such a size may lie far back.
"""

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.branching import quotient

SLOPES = np.array([0, 0.03, 0.1, 0.25, 0.5, 0.75, 1, 1.25])
PLAUSIBLE = 1.0
"""A slope is still possible while its log likelihood is within this of the best."""
SMALLEST = 0.03
"""Even a forecast of zero has this share of the usual error."""


def misfit(error: Reals, usual_error: Reals, excess: Reals) -> Reals:
    """Give Laplace's negative log likelihood of each error under each slope, but for a constant.

    A row with nothing to compare counts for 0, and no one error can decide the slope.
    """
    is_known = (usual_error > 0) & ~np.isnan(error)
    surprise = np.where(is_known, quotient(error, np.maximum(usual_error, 1e-6 * error)), 0)
    excess = np.where(is_known, excess, 0)
    factors = _on_the_line(excess, SLOPES[:, None])
    # A peak that is not yet learnt has a large forecast and a vast error, whatever the slope. Such
    # an error meets the same ceiling under all of them. That of a small forecast is only clipped.
    ceiling = np.where(excess > 0, 4 + np.log(np.maximum(surprise, 1)), np.inf)
    surprise = np.where(excess > 0, surprise, np.minimum(surprise, 10))
    return np.minimum(np.log(factors) + surprise / factors, ceiling).T


def factor(misfits: Reals, excess: Reals) -> Reals:
    """Give the largest multiple of the usual error that some plausible slope gives each row."""
    is_plausible = misfits <= np.asfortranarray(misfits).min(axis=1, keepdims=True) + PLAUSIBLE
    gentlest, steepest = is_plausible.argmax(axis=1), -1 - is_plausible[:, ::-1].argmax(axis=1)
    return _on_the_line(excess, SLOPES[np.where(excess > 0, steepest, gentlest)])


def _on_the_line(excess: Reals, slope: Reals) -> Reals:
    """Errors may grow faster than in proportion, as those of a rare peak do, but not shrink so."""
    return np.maximum(1 + excess * slope, np.clip(1 + excess, SMALLEST, 1))
