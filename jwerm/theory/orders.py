"""The paper's conclusions. Each holds up to constants that it does not give."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, numbers, positive
from jwerm.errors import InputError
from jwerm.theory.inputs import choices, given
from jwerm.theory.rates import Rate
from jwerm.theory.setting import Setting
from jwerm.theory.sums import name_of, sum_along, total_along


@dataclass(frozen=True, repr=False, eq=False)
class UpToConstants:
    """An error is at most ``C * learning_order + C' * drift_order``, with C and C' unknown.

    Compare how these change with the history, the memory or the drift. Their level says nothing.

    Attributes:
        claim: Which error, and by which result.
        drift_order: None where the claim is about the learning error alone.
        probability: With which the claim holds, for all the class's weights at once.
    """

    claim: str
    learning_order: Reals
    drift_order: Reals | None
    probability: float

    def __repr__(self) -> str:
        terms = {"learning_order": self.learning_order, "drift_order": self.drift_order}
        lines = [
            f"{name}: {np.array2string(values, formatter={'float': '{:.3g}'.format})}"
            for name, values in terms.items()
            if values is not None
        ]
        head = f"{self.claim}, with probability {self.probability:.10g}."
        return "\n".join([head, "Up to unknown constants, so not a numeric guarantee.", *lines])


@dataclass(frozen=True, repr=False)
class BestMemory:
    """The scheme that minimises the bound, if its unknown constants are in the assumed ratio.

    Only the way in which it scales with the drift and the history is meaningful.

    Attributes:
        index, scheme: Its place in the grid, and its name.
        n_eff_order: Its effective sample size.
        at_edge: Whether that is the grid's smallest or largest, so that the best may lie beyond.
    """

    index: int
    scheme: str
    n_eff_order: float
    assumed_ratio: float
    at_edge: bool

    def __repr__(self) -> str:
        edge = ", at the edge of the grid" * self.at_edge
        return (
            f"{self.scheme}, n_eff {self.n_eff_order:.4g}{edge}, if the unknown constants are in "
            f"the ratio {self.assumed_ratio:g}.\nOnly its scaling is meaningful."
        )


def learning_error(rate: Rate) -> UpToConstants:
    """Theorem 4.2 for each scheme of the grid: ``r(||w||)**2 * log(1 / delta)**2``."""
    setting = _setting(rate)
    learning = _learning(rate, setting.weights.norms)
    return _claim(setting, "Learning error (Theorem 4.2)", learning)


def model_order(setting: Setting) -> UpToConstants:
    """Section 5's expression for the learning error of each scheme, under its model class.

    As there, it counts delta, C_P, K_rho, C_1 and B_W among the constants.
    """
    given("setting", setting, Setting, "Setting(weights, StepClass(), beta=..., rho=...)")
    if (weights := setting.weights).n == 1:
        raise InputError("n is 1, where log(n) makes section 5's orders 0; give 2 rows or more.")
    learning = setting.hypotheses._order(weights.norms, weights.n, setting.m_beta)
    return _claim(setting, "Learning error (section 5)", learning)


def out_of_sample(rate: Rate, drift: Any) -> UpToConstants:
    """Corollary 4.4: each scheme's excess risk at the next row.

    Args:
        drift: Each scheme's drift error or a bound on it, such as ``smooth_drift`` gives.
    """
    setting = _setting(rate)
    drift = _drift(drift, len(setting.weights.grid), "scheme")
    learning = _learning(rate, setting.weights.norms)
    return _claim(setting, "Excess risk (Corollary 4.4)", learning, drift)


def time_uniform(rate: Rate, chosen: Any, drift: Any) -> UpToConstants:
    """Theorem 4.5: the excess risk summed over origins, however a scheme is chosen at each.

    Args:
        rate: For a ``WeightClass`` whose ``first`` reaches back over those origins.
        chosen: The index of the scheme in use at each of the last origins.
        drift: The drift error at each, such as ``smooth_drift(..., chosen=chosen)`` gives.
    """
    setting = _setting(rate)
    grid, n, first = setting.weights.grid, setting.weights.n, setting.weights.first
    chosen = choices(chosen, grid, n)
    if (start := n - len(chosen) + 1) < first:
        raise InputError(
            f"chosen goes back to a history of {start} rows, and the class only to {first}; "
            f"give WeightClass first={start}."
        )
    drift = _drift(drift, len(chosen), "origin")
    squares = sum_along(grid, n, chosen, lambda _, block: block**2)
    learning = _learning(rate, np.sqrt(squares) / total_along(grid, n, chosen))
    claim = f"Excess risk summed over {len(chosen)} origins (Theorem 4.5)"
    return _claim(setting, claim, np.asarray(learning.sum()), np.asarray(drift.sum()))


def best_memory(rate: Rate, drift: Any, *, ratio: float) -> BestMemory:
    """The scheme with the least ``learning_order + ratio * drift_order`` in Corollary 4.4.

    Args:
        drift: As in :func:`out_of_sample`.
        ratio: The drift term's unknown constant over the learning term's. The answer moves with it.
    """
    weights, ratio = _setting(rate).weights, positive("ratio", ratio)
    norms = weights.norms
    best = int(np.argmin(_learning(rate, norms) + ratio * _drift(drift, len(norms), "scheme")))
    at_edge = bool(np.isclose(norms[best], [norms.min(), norms.max()], rtol=1e-9, atol=0).any())
    return BestMemory(best, name_of(weights.grid, best), float(norms[best] ** -2), ratio, at_edge)


def _setting(rate: Any) -> Setting:
    return given("rate", rate, Rate, "smallest_rate(setting)").setting


def _learning(rate: Rate, norms: Reals) -> Reals:
    return (rate(norms) * math.log(rate.setting.delta)) ** 2


def _drift(drift: Any, length: int, each: str) -> Reals:
    remedy = f"one finite drift error of 0 or more for each {each}, {length} in all"
    drift = numbers("drift", drift, at_least(0), remedy)
    if drift.shape not in ((), (length,)):
        raise InputError(f"drift has shape {drift.shape}; give {remedy}.")
    return np.broadcast_to(drift, length).copy()


def _claim(
    setting: Setting, claim: str, learning: Reals, drift: Reals | None = None
) -> UpToConstants:
    return UpToConstants(claim, learning, drift, 1 - 2 * setting.delta)
