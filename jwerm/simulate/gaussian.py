"""Stationary Gaussian sequences with a given autocorrelation, drawn exactly."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy import fft

from jwerm.common.arrays import Reals
from jwerm.errors import InputError

Draw: TypeAlias = Callable[[np.random.Generator, int], Float[np.ndarray, "sequences rows"]]
"""A function that draws so many independent sequences of unit variance."""


def independent(rows: int) -> Draw:
    """Prepare to draw white noise."""
    return lambda rng, sequences: rng.standard_normal((sequences, rows))


def correlated(rows: int, correlation: Callable[[Reals], Reals]) -> Draw:
    """Prepare to draw sequences whose autocorrelation is this function of the lag.

    The covariance is embedded in a circulant matrix, whose eigenvalues one FFT finds.
    """
    half = fft.next_fast_len(rows, real=True)
    by_lag = np.r_[1.0, correlation(np.arange(1.0, half + 1))]
    if not by_lag[1:].any():
        return independent(rows)
    spectrum = fft.dct(by_lag, type=1)
    if not spectrum.min() >= -1e-9 * spectrum.max():
        raise InputError(
            "mixing is not the autocorrelation of a process that can be drawn; give a profile "
            "that is convex and falls from 1, such as theory.Geometric(0.8)."
        )
    amplitude = np.sqrt(half * spectrum.clip(0))
    amplitude[[0, -1]] *= np.sqrt(2)  # These two have no imaginary part to share the variance.

    def draw(rng: np.random.Generator, sequences: int) -> Reals:
        waves = rng.standard_normal((sequences, 2 * (half + 1))).view(np.complex128)
        return fft.irfft(waves * amplitude, overwrite_x=True)[:, :rows]

    return draw
