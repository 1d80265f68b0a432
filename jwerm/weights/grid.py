"""What all grids of weighting schemes can do, and how they are joined."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jwerm.common.arrays import Array, Flags, namespace
from jwerm.common.checks import count
from jwerm.common.durations import Duration, Scale, Unit, require_not_too_short, spelt
from jwerm.errors import InputError

_AGES_AT_ONCE = 1 << 14


class Weights(ABC):
    """A grid of weighting schemes. Join grids with ``+``.

    A grid is a pytree whose leaves are its parameters, so it can be an argument of ``jit`` or
    ``grad``, and new values do not recompile.
    """

    _leaves: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        fields = vars(self)
        return [fields[name] for name in self._leaves], tuple(fields[n] for n in self._static)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: Any) -> Self:
        # JAX rebuilds grids from tracers, gradients and placeholders, none of which can be checked.
        grid = object.__new__(cls)
        vars(grid).update(zip((*cls._leaves, *cls._static), (*leaves, *static), strict=True))
        return grid

    @property
    @abstractmethod
    def families(self) -> tuple["Family", ...]:
        """The parts that were joined to make this grid, in order."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __call__(self, age: Array) -> Array:
        """Weights of shape (schemes, ages), not normalised. Age 0 is the newest row.

        Where the parameter is a duration, ages are in seconds.
        """

    def __add__(self, other: "Weights") -> "Grid":
        if not isinstance(other, Weights):
            return NotImplemented
        return Grid(*self.families, *other.families)

    def matrix(self, n: int) -> Array:
        """The weights of ``n`` rows, shape (schemes, n), oldest row first, each summing to 1.

        Example:
            >>> from jwerm import Expanding, Window
            >>> (Window(2) + Expanding()).matrix(4).tolist()
            [[0.0, 0.0, 0.5, 0.5], [0.25, 0.25, 0.25, 0.25]]
        """
        require_rows(self, "matrix")
        weights = self(namespace(self).arange(count("n", n) - 1, -1, -1, dtype=float))
        total = weights.sum(axis=1, keepdims=True)
        return weights / namespace(weights).where(total > 0, total, np.nan)

    def n_eff(self, n: int) -> Array:
        """How many equally weighted rows each scheme is worth: ``sum(w)**2 / sum(w**2)``.

        Example:
            >>> from jwerm import Exponential
            >>> Exponential(half_life=[10, float("inf")]).n_eff(500).round().tolist()
            [29.0, 500.0]
        """
        n = count("n", n)
        require_rows(self, "n_eff")
        return namespace(self).concatenate([family._n_eff(n) for family in self.families])


class Family(Weights):
    """Schemes of one shape that differ in a parameter."""

    name: ClassVar[str]
    unit: Unit = Unit.ROWS
    scales: tuple[Scale, ...] = ()  # Those in which its durations were given.

    @property
    def scale(self) -> Scale:
        """What its ages are measured on, if they are in time."""
        return Scale.ELAPSED

    @property
    def lengths(self) -> list[float]:
        """The parameter that defines each scheme. A duration comes with its scale."""
        values = next(iter(self.parameters.values())).tolist()
        return list(map(Duration, values, self.scales)) if self.scales else values

    @property
    def families(self) -> tuple["Family", ...]:
        return (self,)

    @property
    def parameters(self) -> dict[str, Array]:
        """Each scheme's parameters by name, the one that defines it first."""
        return {}

    @property
    def reach(self) -> float:
        """The age from which no row has weight."""
        return np.inf

    @property
    def rate(self) -> Array:
        """Of each scheme's decay, for a unit of age; 0 if it has none."""
        return np.zeros(len(self))

    @property
    def forgets_nothing(self) -> Flags:
        """Which schemes are full history by definition."""
        return np.zeros(len(self), dtype=bool)

    def __len__(self) -> int:
        return next((np.shape(v)[-1] for v in self.parameters.values()), 1)

    def __repr__(self) -> str:
        given = list(self.parameters.items())[:1]
        if self.unit is not Unit.ROWS:
            lengths = [spelt(x, self.unit) if x < np.inf else np.inf for x in self.lengths]
            given = [(name, lengths) for name, _ in given]
        arguments = "".join(
            f"{k}={v.tolist() if isinstance(v, np.ndarray) else v}" for k, v in given
        )
        return f"{type(self).__name__}({arguments})"

    def _n_eff(self, n: int) -> Array:
        xp = namespace(self)
        total = squares = 0.0
        for start in range(0, int(min(n, self.reach)), _AGES_AT_ONCE):
            weights = self(xp.arange(start, min(start + _AGES_AT_ONCE, n), dtype=float))
            total, squares = total + weights.sum(axis=1), squares + (weights**2).sum(axis=1)
        return total**2 / xp.where(squares > 0, squares, np.nan)


class Grid(Weights):
    """Several families, one after another. Made by ``+``."""

    _leaves = ("_families",)

    def __init__(self, *families: Family) -> None:
        self._families = families

    @property
    def families(self) -> tuple[Family, ...]:
        return self._families

    def __len__(self) -> int:
        return sum(map(len, self._families))

    def __call__(self, age: Array) -> Array:
        return namespace(self, age).concatenate([family(age) for family in self._families])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._families))


def require_weights(weights: Any) -> Weights:
    """Refuse anything but a grid."""
    if not isinstance(weights, Weights):
        raise InputError(
            f"weights is {weights!r:.60}; give a grid such as jwerm.Window([50, 250]) + "
            "jwerm.Exponential(half_life=[8, 64])."
        )
    return weights


def counts_time(weights: Weights) -> bool:
    return any(family.unit is Unit.TIME for family in weights.families)


def require_long_enough(weights: Weights, spacing_seconds: float) -> None:
    """Refuse durations far below the time between rows. The longest must come nearer to it."""
    lengths = [
        (length, "A half-life" if "half_life" in family.parameters else "A window")
        for family in weights.families
        if family.unit is Unit.TIME
        for length in family.lengths
    ]
    if lengths:
        for (length, name), factor in (min(lengths), 100), (max(lengths), 10):
            require_not_too_short(name, length, spacing_seconds, factor)


def require_rows(weights: Weights, purpose: str) -> None:
    """Refuse durations where there are no times."""
    if counts_time(weights):
        raise InputError(
            f"{purpose} knows only rows, and {weights!r:.80} has a duration; give numbers of rows, "
            "or call fit or backtest with time=."
        )
