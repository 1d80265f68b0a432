"""The total weight of a history under many decays, with no exponential for each row."""

import numpy as np
from jaxtyping import Float, Int

_BITS, _TERMS = 5, 11


def decayed_totals(
    rates: Float[np.ndarray, " *schemes"],
    ages: Float[np.ndarray, " times"],
    rows: Int[np.ndarray, " times"],
) -> Float[np.ndarray, " *schemes"]:
    """Sum ``rows * exp(-rate * ages)`` for each rate, to rounding error. The ages are in order.

    Ages that round to the same five bits share a Taylor series about that centre, whose moments
    serve all the rates. Its k-th term is under ``32 ** -k`` of their rows.
    """
    fraction, exponent = np.frexp(ages)
    centres = np.ldexp(np.rint(fraction * 2**_BITS), exponent - _BITS)
    starts = np.flatnonzero(np.diff(centres, prepend=-1))
    offsets = (centres - ages) / np.where(centres > 0, centres, 1)
    with np.errstate(over="ignore"):
        decays = np.minimum(rates[..., None] * centres[starts], 1000)
    totals, terms, powers = np.zeros(rates.shape), np.exp(-decays), rows.astype(float)
    for k in range(1, _TERMS + 1):
        totals += terms @ np.add.reduceat(powers, starts)
        terms *= decays / k
        powers *= offsets
    return totals
