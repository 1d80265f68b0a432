"""Hypothesis classes as Theorem 4.2 sees them: Example 4.1 and section 5 of Brock and Nagler."""

import math
from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, count, not_negative, number, numbers, positive
from jwerm.errors import InputError
from jwerm.models.basis.model import Basis
from jwerm.models.networks import MLP


class Hypotheses(ABC):
    """A class H_w for each norm of the weights. Subclass it to describe your own.

    Its methods take an array of norms ``||w||``, which is ``n_eff ** -0.5``.

    Attributes:
        c_p: C_P of (A2): how far apart two laws can put the same L2 distance.
        alpha: The logarithm of the covering number grows as ``norm ** -alpha`` (Proposition 4.3).
    """

    c_p: float = 1.0
    alpha: float = 0.0

    @abstractmethod
    def log_covering(self, epsilon: ArrayLike, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        """Bound log N_inf, the logarithm of how many balls in the sup-norm cover the class.

        Args:
            epsilon: The radius of the balls, for all the norms or for each.
            norm: The norms of the weights.
        """

    def approximation(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        """Bound the sup-norm distance from the best predictor to the class.

        Args:
            norm: The norms of the weights.
        """
        return np.zeros(np.shape(norm))

    def c_inf(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        """Give C_inf of (A3): the least ratio of an L2 distance to a sup-norm distance, or 0.

        Args:
            norm: The norms of the weights.
        """
        return np.zeros(np.shape(norm))

    def _order(
        self, norm: Float[np.ndarray, " schemes"], n: int, m_beta: int
    ) -> Float[np.ndarray, " schemes"]:
        """Evaluate section 5's expression for the learning error."""
        raise InputError(
            f"Section 5 has no expression for {type(self).__name__}; call "
            "learning_error(smallest_rate(setting))."
        )


class LinearClass(Hypotheses):
    """Linear functions of features whose norm is 1 at most (Example 4.1 and section 5.1).

    Args:
        features: The number of features, p.
        smallest: A lower bound on the eigenvalues of ``E[z z']`` under every row's law. The default
            always holds, and gives ``C_inf = 0``.
        largest: An upper bound on those eigenvalues. Leave it out if the features keep their law.
        radius: The largest norm of the coefficients.
    """

    def __init__(
        self, features: int, smallest: float = 0, largest: float | None = None, radius: float = 1
    ) -> None:
        self.features = count("features", features, "a whole number, 1 or more")
        self.radius = positive("radius", radius)
        self.smallest = number(
            "smallest",
            smallest,
            lambda v: (v >= 0) & (v * self.features <= 1 + 1e-9),
            f"an eigenvalue from 0 to 1/{self.features}, after scaling the features to a norm of 1 "
            "at most",
        )
        if largest is not None:
            remedy = f"an eigenvalue of {self.smallest:g}, the smallest, or more"
            largest = number("largest", largest, at_least(self.smallest), remedy)
            if self.smallest == 0:
                raise InputError(
                    "smallest is 0, so C_P is infinite; give a positive eigenvalue, or leave "
                    "largest out if the features keep their law."
                )
            self.c_p = math.sqrt(largest / self.smallest)

    @staticmethod
    def from_moments(moments: ArrayLike, radius: float = 1) -> "LinearClass":
        """Take the bounds on the eigenvalues from the features' second moments.

        The class also holds for every weighted mean of the laws.

        Args:
            moments: ``E[z z']`` under each law, of shape (laws, p, p).
            radius: The largest norm of the coefficients.
        """
        remedy = "finite, symmetric, positive definite matrices, of shape (laws, p, p)"
        matrices = numbers("moments", moments, np.isfinite, remedy, ndim=3)
        if matrices.shape != matrices.mT.shape or not np.allclose(matrices, matrices.mT):
            raise InputError(
                f"moments, of shape {matrices.shape}, is not symmetric; give {remedy}."
            )
        values = np.linalg.eigvalsh(matrices)
        trace = values.sum(axis=1).max()
        if values.min() <= 0 or trace > 1 + 1e-9:
            raise InputError(
                f"moments has an eigenvalue of {values.min():g} and a trace of {trace:g}; drop "
                "redundant features, and scale the rest to a norm of 1 at most."
            )
        return LinearClass(matrices.shape[1], values.min(), values.max(), radius)

    def log_covering(self, epsilon: ArrayLike, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        return _log_ball(self.radius, epsilon) * np.full(np.shape(norm), self.features)

    def c_inf(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        return np.full(np.shape(norm), math.sqrt(self.smallest))

    def _order(
        self, norm: Float[np.ndarray, " schemes"], n: int, m_beta: int
    ) -> Float[np.ndarray, " schemes"]:
        if self.smallest == 0:
            raise InputError(
                "Section 5.1 divides by C_inf, which is 0; give LinearClass smallest=."
            )
        leading = self.features * norm**2 * math.log(n)
        return leading + (leading * m_beta) ** 2 / self.smallest


class ScalarClass(LinearClass):
    """Constant predictors, for which ``C_P = C_inf = 1`` (Example 4.1).

    Args:
        radius: The largest size of the constant.
    """

    def __init__(self, radius: float = 1) -> None:
        super().__init__(features=1, smallest=1, largest=1, radius=radius)


class StepClass(Hypotheses):
    """Step functions of one uniform feature on [0, 1], sized as by ``Basis("step")`` (section 5.2).

    Args:
        slope: The Lipschitz constant of the best predictor.
        radius: The largest value of a step.
    """

    alpha = 2 / 3

    def __init__(self, slope: float = 1, radius: float = 1) -> None:
        self.slope = not_negative("slope", slope)
        self.radius = positive("radius", radius)

    def size(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        """Count the cells: ``ceil(norm ** (-2 / 3))``, up to the limit of ``Basis``.

        Args:
            norm: The norms of the weights.
        """
        cells = Basis("step").sizes(np.ravel(norm) ** -2.0, curves=1)
        return np.asarray(cells, float).reshape(np.shape(norm))

    def log_covering(self, epsilon: ArrayLike, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        return self.size(norm) * _log_ball(self.radius, epsilon)

    def approximation(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        return self.slope / self.size(norm)

    def c_inf(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        return self.size(norm) ** -0.5

    def _order(
        self, norm: Float[np.ndarray, " schemes"], n: int, m_beta: int
    ) -> Float[np.ndarray, " schemes"]:
        return norm ** (4 / 3) * math.log(n) + (norm * m_beta * math.log(n)) ** 2


class NetworkClass(Hypotheses):
    """ReLU networks on uniform features (section 5.3).

    The paper knows their covering number and approximation error only up to constants, which are
    taken as 1 here. So K_w and the rate are themselves orders, and not just the final bounds.

    Args:
        features: The number of features, d.
        model: An ``MLP`` of one size, which gives the smoothness, size rule and parameter bound.
    """

    def __init__(self, features: int, model: MLP | None = None) -> None:
        self.features = count("features", features, "a whole number, 1 or more")
        self.model = model = MLP() if model is None else model
        if not isinstance(model, MLP) or len(model.width + model.depth) > 2 or not model.bound:
            raise InputError(
                f"model is {model!r:.60}; give an MLP with one width, one depth and a bound."
            )
        if "auto" in model.width + model.depth:
            self.alpha = 2 * self.features / (2 * model.smoothness + self.features)

    def size(
        self, norm: ArrayLike
    ) -> tuple[Float[np.ndarray, "*norms"], Float[np.ndarray, "*norms"]]:
        """Give the networks' widths and depths.

        Args:
            norm: The norms of the weights.
        """
        given = self.model.settings()
        sized = self.model.sized(
            given["width"][:1], given["depth"][:1], np.ravel(norm) ** -2.0, self.features
        )
        return sized[:, 0].reshape(np.shape(norm)), sized[:, 1].reshape(np.shape(norm))

    def log_covering(self, epsilon: ArrayLike, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        width, depth = self.size(norm)
        bound = np.vectorize(self.model.limit, otypes=[float])(width)
        return (width * depth) ** 2 * np.maximum(np.log(width * bound / epsilon), 0)

    def approximation(self, norm: ArrayLike) -> Float[np.ndarray, "*norms"]:
        width, depth = self.size(norm)
        units = width * depth / np.sqrt(np.maximum(np.log(depth), 1))
        return units ** (-2 * self.model.smoothness / self.features)

    def _order(
        self, norm: Float[np.ndarray, " schemes"], n: int, m_beta: int
    ) -> Float[np.ndarray, " schemes"]:
        # Rounding a depth of 1 to 8 can cost a third; a limit that binds costs ever more.
        wanted = self.model.size_constant * norm ** (-self.alpha / 2)
        if not self.alpha or (np.prod(self.size(norm), axis=0) < wanted / 1.5).any():
            raise InputError(
                "Section 5.3 is for networks that grow by its size rule, and this one's size is "
                "fixed or at its limit; call learning_error(smallest_rate(setting))."
            )
        # The paper leaves m_beta out of the second term, though Proposition 4.3 (i) has it.
        logs = math.log(n) ** (2 * self.model.smoothness / self.features) + m_beta * math.log(n)
        return norm ** (2 - self.alpha) * logs


def _log_ball(radius: float, epsilon: ArrayLike) -> Reals:
    """Apply Lemma D.1 to one dimension, but never count less than one ball."""
    return np.maximum(np.log(3 * radius / np.asarray(epsilon)), 0)
