"""What Theorem 4.2 is given, and what its conditions (2) and (3) then ask of a rate."""

import math
from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import above, at_least, not_negative, number, numbers, positive
from jwerm.errors import InputError
from jwerm.theory import mixing
from jwerm.theory.hypotheses import Hypotheses
from jwerm.theory.inputs import given
from jwerm.theory.weight_classes import WeightClass

_CELLS = 8192


class Setting:
    """A class of weights, a class of hypotheses and the dependence between rows.

    Nothing here can check assumptions (A1) to (A5), which concern the data and the loss.

    Args:
        beta, rho: Mixing profiles, functions of lags, or tables by lag.
        delta: The results hold with probability ``1 - 2 * delta``.
        c_l: C_L of (A1), which is 1 for the squared loss.
    """

    def __init__(
        self,
        weights: WeightClass,
        hypotheses: Hypotheses,
        *,
        beta: Any,
        rho: Any,
        delta: float = 0.05,
        c_l: float = 1,
    ) -> None:
        self.weights = given("weights", weights, WeightClass, "WeightClass(grid, n)")
        self.hypotheses = given("hypotheses", hypotheses, Hypotheses, "LinearClass(features)")
        remedy = "a number between 0 and 0.5, since the probability is 1 - 2 * delta"
        self.delta = number("delta", delta, lambda d: (d > 0) & (d < 0.5), remedy)
        self.c_l = positive("c_l", c_l)
        self.c_p = number("c_p", hypotheses.c_p, at_least(1), "a finite number of 1 or more")
        self.m_beta, self.k_rho = mixing.m_beta(beta, weights.n, delta), mixing.k_rho(rho)
        if self.k_rho == math.inf:
            raise InputError(
                f"rho is {rho!r:.60}, whose sum diverges, so no rate satisfies Theorem 4.2; give "
                "a profile that falls faster than 1 / lag."
            )

    @property
    def c_beta_rho(self) -> float:
        """Of Proposition 4.3 (i)."""
        return self.c_p**2 * self.k_rho + self.m_beta * self.weights.b_w

    @property
    def c_beta_inf(self) -> float:
        """Of Proposition 4.3 (ii), with the smallest C_inf in the class. ``inf`` if that is 0."""
        c_inf = float(Conditions(self).c_inf.min())
        return self.m_beta * self.weights.b_w * self.c_p / c_inf if c_inf else math.inf

    def weight_radius(self, lipschitz: float) -> float:
        """Epsilon_W, at which the weights are covered, for a rate with this Lipschitz constant."""
        lipschitz = not_negative("lipschitz", lipschitz)
        return self.weights.c_w**3 / (64 * (1 + self.weights.c_1 * lipschitz))

    def hypothesis_radius(self, norm: Any) -> Reals:
        """Epsilon_w, at which the hypotheses for weights of this norm are covered."""
        return numbers("norm", norm, above(0), "positive norms") ** 2 / (32 * self.weights.c_1)

    def k_w(self, norm: Any, lipschitz: float) -> Reals:
        """The complexity K_w of weights with this norm, for a rate with this Lipschitz constant."""
        epsilon = self.hypothesis_radius(norm)
        return self._k_w(self.hypotheses.log_covering(epsilon, np.asarray(norm, float)), lipschitz)

    def _k_w(self, log_covering: Reals, lipschitz: float) -> Reals:
        return 4 + math.log(self.weights.covering(self.weight_radius(lipschitz))) + 2 * log_covering


class Conditions:
    """The least value that (2) and (3) allow a rate at each of some norms, its knots.

    These are the class's own norms if they are few. Otherwise they cut its range into narrow
    cells, and each knot answers for the worst of its cell, so that an increasing rate which
    passes at the knots passes between them too.
    """

    def __init__(self, setting: Setting) -> None:
        self.setting, weights, model = setting, setting.weights, setting.hypotheses
        if weights.all_norms is None:
            self.knots = np.unique(np.geomspace(weights.c_w, weights.largest_norm, _CELLS + 1))
            self.ends = np.append(self.knots[1:], self.knots[-1])
        else:
            self.knots = self.ends = weights.all_norms
        epsilon = setting.hypothesis_radius(self.knots)

        def at_both_ends(method: str, *arguments: Reals) -> Reals:
            name, remedy = f"{type(model).__name__}.{method}", "finite values of 0 or more"
            found = (getattr(model, method)(*arguments, u) for u in (self.knots, self.ends))
            checked = [numbers(name, values, at_least(0), remedy) for values in found]
            if checked[0].shape not in ((), self.knots.shape):
                raise InputError(f"{name} has shape {checked[0].shape}; return one value a norm.")
            return np.array(checked)

        self.log_covering = at_both_ends("log_covering", epsilon).max(axis=0)
        self.approximation = at_both_ends("approximation").max(axis=0)
        self.c_inf = at_both_ends("c_inf").min(axis=0)

    def least(self, lipschitz: float) -> Reals:
        setting = self.setting
        scale = setting._k_w(self.log_covering, lipschitz) * self.ends**2
        variance = scale * setting.c_p**2 * setting.k_rho
        blocks = scale * setting.m_beta * setting.weights.b_w
        # Condition (2) is r**2 >= variance + blocks * min(2, r * C_P / C_inf): either will do.
        with np.errstate(divide="ignore", over="ignore"):
            half = blocks * setting.c_p / self.c_inf / 2
            root = np.minimum(np.sqrt(variance + 2 * blocks), half + np.sqrt(half**2 + variance))
        return np.maximum(root, 2 * math.sqrt(setting.c_l) * self.approximation)
