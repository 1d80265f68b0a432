"""Small steps on arrays of series by periods."""

import numpy as np

from jwerm.common.arrays import Reals


def recency(count: int, half_life: float) -> Reals:
    """Weight the last of so many periods by 1, and each earlier one by less."""
    return np.exp2(np.arange(1 - count, 1) / half_life)


def smoothed(values: np.ndarray, rate: float) -> Reals:
    """Smooth exponentially along the periods, from a start of 0."""
    from scipy.linalg import get_lapack_funcs  # scipy.signal takes a second to import.

    band = np.tile([1, rate - 1], (values.shape[1], 1)).T
    solve = get_lapack_funcs("tbtrs")
    return solve(band, (rate * values).T, uplo="L", diag="U", overwrite_b=True)[0].T


def centred_mean(values: np.ndarray, length: int) -> Reals:
    """Average over so many periods around each one. Those beyond either end count as 0."""
    series, periods = values.shape
    before = length // 2 + 1
    sums = np.zeros((series, periods + length + 1))
    np.cumsum(values, axis=1, out=sums[:, before : before + periods])
    sums[:, before + periods :] = sums[:, before + periods - 1, None]
    means = (sums[:, length:] - sums[:, :-length]) / length
    return means[:, :-1] if length % 2 else (means[:, :-1] + means[:, 1:]) / 2


def carried_forward(values: Reals) -> Reals:
    """Put the latest earlier value in the place of each NaN, if there is one."""
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    latest = np.maximum.accumulate(np.where(is_missing, 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, latest, axis=1)
