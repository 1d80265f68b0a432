"""The weighted Bernstein inequality for mixing rows: Lemmas A.1 and A.2 of Brock and Nagler."""

from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import above, count, numbers, positive
from jwerm.theory.inputs import rows
from jwerm.theory.mixing import as_mixing, coupling_risk, k_rho
from jwerm.theory.weight_classes import sizes_by_origin
from jwerm.weights import Weights


def bernstein_tail(
    weights: Weights,
    n: int,
    deviation: Any,
    *,
    largest: float,
    variance: float,
    beta: Any,
    rho: Any,
    block: int | None = None,
) -> Reals:
    """Bounds the chance that a weighted mean is over ``deviation`` from its expectation.

    No constant is hidden, and weights may be signed. With blocks of ``m`` rows, the bound is::

        4 * exp(-s**2 / (8 * variance * sum(w**2) * K_rho + 3 * m * largest * max(abs(w)) * s))
            + n / m * beta(m)

    Args:
        deviation: ``s``, a number or an array.
        largest: No row's value is larger in size.
        variance: No row's variance is larger.
        beta, rho: Mixing profiles, functions of lags, or tables by lag.
        block: ``m``. By default the best is taken, of all up to 256 and of 256 longer ones.

    Returns:
        Probabilities of shape (schemes, *deviation.shape), 1 where the inequality says nothing.
    """
    n = rows(weights, n, "bernstein_tail")
    deviation = numbers("deviation", deviation, above(0), "positive, finite numbers")
    largest, spread = positive("largest", largest), positive("variance", variance) * k_rho(rho)
    if block is None:
        lengths = np.append(np.arange(1, 257), np.geomspace(257, max(n, 257), 256).round())
    else:
        lengths = np.array([count("block", block)])
    lengths = np.unique(np.minimum(lengths, n))
    risks = coupling_risk(as_mixing("beta", beta), n, lengths)
    _, norm, peak = next(sizes_by_origin(weights, n, n))
    s = deviation.ravel()
    tail = np.ones((len(weights), len(s)))
    for length, risk in zip(lengths, risks, strict=True):
        exponent = s / (8 * spread * norm**2 / s + 3 * length * largest * peak)
        tail = np.minimum(tail, 4 * np.exp(-exponent) + risk)
    return tail.reshape(len(weights), *deviation.shape)
