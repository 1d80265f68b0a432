"""What Theorem 4.2 is given, and what its conditions (2) and (3) then ask of a rate."""

import math

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common.arrays import Reals
from jwerm.common.checks import above, at_least, not_negative, number, numbers, positive
from jwerm.errors import InputError
from jwerm.theory import mixing
from jwerm.theory.hypotheses import Hypotheses
from jwerm.theory.inputs import require_instance
from jwerm.theory.mixing import MixingLike
from jwerm.theory.weight_classes import WeightClass

_CELLS = 8192


class Setting:
    """A class of weights, a class of hypotheses and the dependence between rows.

    Nothing here can check assumptions (A1) to (A5), which concern the data and the loss.

    Args:
        weights: The class of weight vectors over which the results hold at once.
        hypotheses: The class of predictors.
        beta: The beta-mixing coefficients, as a profile, a function of lags or a table by lag.
        rho: The rho-mixing coefficients, in any of the same forms.
        delta: The results hold with probability ``1 - 2 * delta``.
        c_l: C_L of (A1), which is 1 for the squared loss.
    """

    def __init__(
        self,
        weights: WeightClass,
        hypotheses: Hypotheses,
        *,
        beta: MixingLike,
        rho: MixingLike,
        delta: float = 0.05,
        c_l: float = 1,
    ) -> None:
        self.weights = require_instance("weights", weights, WeightClass, "WeightClass(grid, n)")
        self.hypotheses = require_instance(
            "hypotheses", hypotheses, Hypotheses, "LinearClass(features)"
        )
        remedy = "a number between 0 and 0.5, since the probability is 1 - 2 * delta"
        self.delta = number("delta", delta, lambda d: (d > 0) & (d < 0.5), remedy)
        self.c_l = positive("c_l", c_l)
        self.c_p = number("c_p", hypotheses.c_p, at_least(1), "a finite number of 1 or more")
        self.m_beta = mixing.m_beta(beta, weights.n, delta)
        self.k_rho = mixing.k_rho(rho)
        if self.k_rho == math.inf:
            raise InputError(
                f"rho is {rho!r:.60}, whose sum diverges, so no rate satisfies Theorem 4.2; give "
                "a profile that falls faster than 1 / lag."
            )

    @property
    def c_beta_rho(self) -> float:
        """The constant of Proposition 4.3 (i)."""
        return self.c_p**2 * self.k_rho + self.m_beta * self.weights.b_w

    @property
    def c_beta_inf(self) -> float:
        """The constant of Proposition 4.3 (ii) at the least C_inf, or ``inf`` if that is 0."""
        c_inf = float(Conditions(self).c_inf.min())
        return self.m_beta * self.weights.b_w * self.c_p / c_inf if c_inf else math.inf

    def weight_radius(self, lipschitz: float) -> float:
        """Give epsilon_W, the radius at which the weights are covered.

        Args:
            lipschitz: The Lipschitz constant of the rate.
        """
        lipschitz = not_negative("lipschitz", lipschitz)
        return self.weights.c_w**3 / (64 * (1 + self.weights.c_1 * lipschitz))

    def hypothesis_radius(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        """Give epsilon_w, the radius at which the hypotheses are covered.

        Args:
            norm: The norms of the weights.
        """
        return numbers("norm", norm, above(0), "positive norms") ** 2 / (32 * self.weights.c_1)

    def k_w(self, norm: ArrayLike, lipschitz: float) -> Float[np.ndarray, "*norms"]:
        """Give the complexity K_w.

        Args:
            norm: The norms of the weights.
            lipschitz: The Lipschitz constant of the rate.
        """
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
        self.setting = setting
        weights, hypotheses = setting.weights, setting.hypotheses
        if weights.all_norms is None:
            self.knots = np.unique(np.geomspace(weights.c_w, weights.largest_norm, _CELLS + 1))
            self.ends = np.append(self.knots[1:], self.knots[-1])
        else:
            self.knots = self.ends = weights.all_norms
        epsilon = setting.hypothesis_radius(self.knots)

        def at_both_ends(method: str, *arguments: Reals) -> Reals:
            name = f"{type(hypotheses).__name__}.{method}"
            evaluate = getattr(hypotheses, method)
            checked = [
                numbers(name, evaluate(*arguments, norm), at_least(0), "finite values of 0 or more")
                for norm in (self.knots, self.ends)
            ]
            if checked[0].shape not in ((), self.knots.shape):
                raise InputError(f"{name} has shape {checked[0].shape}; return one value a norm.")
            return np.array(checked)

        self.log_covering = at_both_ends("log_covering", epsilon).max(axis=0)
        self.approximation = at_both_ends("approximation").max(axis=0)
        self.c_inf = at_both_ends("c_inf").min(axis=0)

    def least(self, lipschitz: float) -> Float[np.ndarray, " knots"]:
        """Give the least value at each knot, for a rate with this Lipschitz constant."""
        setting = self.setting
        scale = setting._k_w(self.log_covering, lipschitz) * self.ends**2
        variance = scale * setting.c_p**2 * setting.k_rho
        blocks = scale * setting.m_beta * setting.weights.b_w
        # Condition (2) is r**2 >= variance + blocks * min(2, r * C_P / C_inf): either will do.
        with np.errstate(divide="ignore", over="ignore"):
            half = blocks * setting.c_p / self.c_inf / 2
            root = np.minimum(np.sqrt(variance + 2 * blocks), half + np.sqrt(half**2 + variance))
        return np.maximum(root, 2 * math.sqrt(setting.c_l) * self.approximation)
