"""Rate functions that satisfy Theorem 4.2: the smallest, and those of Proposition 4.3."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common.arrays import Reals
from jwerm.common.checks import choice, number, numbers, positive
from jwerm.errors import InputError
from jwerm.theory.inputs import require_instance
from jwerm.theory.setting import Conditions, Setting

_A_SETTING = "Setting(weights, hypotheses, beta=..., rho=...)"


@dataclass(frozen=True, repr=False)
class Rate:
    """An increasing, Lipschitz function ``r`` of ``||w||`` that satisfies conditions (2) and (3).

    It is not a bound on an error: Theorem 4.2 multiplies its square by an unknown constant.

    Attributes:
        setting: The setting whose conditions it satisfies.
        lipschitz: K, the Lipschitz constant with which its K_w was found.
        a: The constant A of a closed form, or None.
    """

    setting: Setting
    lipschitz: float
    _function: Callable[[Reals], Reals]
    a: float | None = None

    def __call__(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        """Evaluate the rate.

        Args:
            norm: Norms of weights, ``n_eff ** -0.5``, within the range of the class.
        """
        low, high = self.setting.weights.c_w, self.setting.weights.largest_norm
        remedy = f"a norm, n_eff ** -0.5, within the class's range of {low:g} to {high:g}"
        inside = numbers(
            "norm", norm, lambda u: (u >= low * (1 - 1e-9)) & (u <= high * (1 + 1e-9)), remedy
        )
        return self._function(inside)

    def __repr__(self) -> str:
        form = "smallest" if self.a is None else f"closed form with A={self.a:.4g}"
        return f"Rate({form}, K={self.lipschitz:.4g}; it bounds errors up to an unknown constant)"


def smallest_rate(setting: Setting, lipschitz: float | None = None) -> Rate:
    """Find the smallest increasing, K-Lipschitz function of ``||w||`` that satisfies (2) and (3).

    Args:
        setting: The weights, the hypotheses and the dependence between rows.
        lipschitz: The constant K. A small one lifts the rate where it would be steep, and for whole
            families a large one raises K_w. By default it is, for a finite class, the least that
            lifts nothing, and otherwise the power of 2 that gives the least geometric mean.
    """
    conditions = Conditions(require_instance("setting", setting, Setting, _A_SETTING))
    knots = conditions.knots

    def lifted(limit: float) -> Reals:
        rising = np.maximum.accumulate(conditions.least(limit))
        intercepts = rising - limit * knots
        needed = np.maximum.accumulate(intercepts[::-1])[::-1]
        return np.where(needed > intercepts, np.maximum(needed + limit * knots, rising), rising)

    if lipschitz is not None:
        lipschitz = positive("lipschitz", lipschitz)
    else:
        rises = np.diff(np.maximum.accumulate(conditions.least(1)))
        lipschitz = float(np.max(rises / np.diff(knots), initial=0)) or 1.0
        if setting.weights.whole_families:
            powers = [2.0**k for k in range(math.ceil(math.log2(1 + lipschitz)) + 3)]
            lipschitz = min(powers, key=lambda limit: np.log(lifted(limit)).mean())
    values = lifted(lipschitz)
    return Rate(setting, lipschitz, lambda norm: np.interp(norm, knots, values))


def closed_form_rate(setting: Setting, part: str) -> Rate:
    """Find a rate of Proposition 4.3, with the least ``A >= 1`` at which it satisfies (2) and (3).

    With ``v = norm ** (2 - alpha) * log(n)``, part ``"i"`` is ``sqrt(A * C_beta_rho * v)``, and
    part ``"ii"`` is ``sqrt(A * C_P**2 * K_rho * v) + A * C_beta_inf * v``.

    Args:
        setting: The weights, the hypotheses and the dependence between rows.
        part: ``"i"`` or ``"ii"``. The second needs a class whose C_inf is above 0.
    """
    conditions = Conditions(require_instance("setting", setting, Setting, _A_SETTING))
    weights = setting.weights
    remedy = "a number of 0 or more and under 2"
    power = 2 - number("alpha", setting.hypotheses.alpha, lambda a: (a >= 0) & (a < 2), remedy)
    part = choice("part", part, ("i", "ii"))
    if weights.n == 1:
        raise InputError("n is 1, where log(n) makes the closed forms 0; give 2 rows or more.")
    if part == "i":
        under_root = setting.c_beta_rho
        linear = 0.0
    else:
        under_root = setting.c_p**2 * setting.k_rho
        linear = setting.c_beta_inf
    if linear == math.inf:
        raise InputError('Part "ii" divides by C_inf, which is 0 for this class; give part "i".')

    def terms(norm: Reals, a: float) -> tuple[Reals, Reals]:
        scaled = a * norm**power * math.log(weights.n)
        return np.sqrt(under_root * scaled), linear * scaled

    first, second = terms(conditions.knots, 1)
    ends = np.array([weights.c_w, weights.c_1])
    # A raises K, which raises K_w and so A, but only through a logarithm: this climbs to the least.
    a = 1.0
    while True:
        root, line = terms(ends, a)
        lipschitz = float(np.max(power * (root / 2 + line) / ends))  # The slope peaks at an end.
        least = conditions.least(lipschitz)
        needed = float(np.max(2 * least / (first + np.sqrt(first**2 + 4 * second * least)))) ** 2
        if needed <= a:
            break
        a = needed * (1 + 1e-12)
    return Rate(setting, lipschitz, lambda norm: np.add(*terms(norm, a)), a)
