"""The weighted Bernstein inequality for mixing rows: Lemmas A.1 and A.2 of Brock and Nagler."""

import numpy as np
from jaxtyping import Float

from jwerm.common.arguments import Numbers
from jwerm.common.checks import above, count, numbers, positive
from jwerm.theory.inputs import history_length
from jwerm.theory.mixing import MixingLike, as_mixing, coupling_risk, k_rho
from jwerm.theory.weight_classes import norms_by_origin
from jwerm.weights import Weights


def bernstein_tail(
    weights: Weights,
    n: int,
    deviation: Numbers,
    *,
    largest: float,
    variance: float,
    beta: MixingLike,
    rho: MixingLike,
    block: int | None = None,
) -> Float[np.ndarray, "schemes *deviations"]:
    """Bound the chance that a weighted mean is over ``deviation`` from its expectation.

    No constant is hidden, and weights may be signed. With blocks of ``m`` rows, the bound is::

        4 * exp(-s**2 / (8 * variance * sum(w**2) * K_rho + 3 * m * largest * max(abs(w)) * s))
            + n / m * beta(m)

    Args:
        weights: The grid of schemes.
        n: The number of rows in the history.
        deviation: The distance ``s``, as a number or an array.
        largest: A bound on the size of each row's value.
        variance: A bound on each row's variance.
        beta: The beta-mixing coefficients, as a profile, a function of lags or a table by lag.
        rho: The rho-mixing coefficients, in any of the same forms.
        block: The length ``m``. By default the best is taken, of all up to 256 and of 256 longer
            ones.

    Returns:
        The probabilities, which are 1 where the inequality says nothing.
    """
    n = history_length(weights, n, "bernstein_tail")
    deviations = numbers("deviation", deviation, above(0), "positive, finite numbers")
    largest = positive("largest", largest)
    long_run_variance = positive("variance", variance) * k_rho(rho)
    if block is None:
        lengths = np.append(np.arange(1, 257), np.geomspace(257, max(n, 257), 256).round())
    else:
        lengths = np.array([count("block", block)])
    lengths = np.unique(np.minimum(lengths, n))
    risks = coupling_risk(as_mixing("beta", beta), n, lengths)
    norms = next(norms_by_origin(weights, n, first=n))
    s = deviations.ravel()
    from_variance = 8 * long_run_variance * norms.euclidean**2 / s
    tail = np.ones((len(weights), len(s)))
    for length, risk in zip(lengths, risks, strict=True):
        exponent = s / (from_variance + 3 * length * largest * norms.maximum)
        tail = np.minimum(tail, 4 * np.exp(-exponent) + risk)
    return tail.reshape(len(weights), *deviations.shape)
