"""What all grids of weighting schemes can do, and how they are joined."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby
from typing import ClassVar, Self, TypeAlias, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jwerm.common.arrays import is_traced, is_traced_index, namespace
from jwerm.common.checks import count
from jwerm.common.durations import Duration, Scale, Unit, require_not_too_short, spelt
from jwerm.errors import InputError
from jwerm.weights.running import convolved_sums

ArrayT = TypeVar("ArrayT", np.ndarray, Array)
"""A NumPy array in an eager call, and a JAX array under ``jit``, ``vmap`` or ``grad``."""
Places: TypeAlias = Int[np.ndarray | Array, " chosen"]
"""The places of some schemes in a grid."""

_AGES_AT_ONCE = 1 << 14


class Weights(ABC):
    """A grid of weighting schemes. Join grids with ``+`` or ``sum``.

    Indexing by a place, a slice, a list of places or a mask gives a grid of those schemes, and
    iterating gives a grid for each scheme.

    A grid is a pytree whose leaves are its parameters, so it can be an argument of ``jit`` or
    ``grad``, and new values do not recompile. The parameters are NumPy arrays in float64. Inside
    such a transformation they are JAX's tracers, and so is whatever is computed from them.
    """

    _leaves: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[object], tuple[Hashable, ...]]:
        fields = vars(self)
        leaves = [fields[name] for name in self._leaves]
        static = tuple(fields[name] for name in self._static)
        return leaves, static

    @classmethod
    def _unflatten(cls, static: tuple[Hashable, ...], leaves: Iterable[object]) -> Self:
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
    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        """Give each scheme's weights, not normalised.

        Args:
            age: The ages to weight, of which 0 is the newest row's. Where the parameter is a
                duration, they are in seconds.
        """

    def __add__(self, other: "Weights") -> "Grid":
        if not isinstance(other, Weights):
            return NotImplemented
        return Grid(*self.families, *other.families)

    def __radd__(self, other: int) -> Self:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # sum starts at 0.

    def __iter__(self) -> Iterator["Weights"]:
        return (family[place] for family in self.families for place in range(len(family)))

    def __getitem__(self, at: slice | ArrayLike) -> "Weights":
        xp = namespace(at)
        if isinstance(at, slice):
            if is_traced_index(at):
                raise InputError("The ends of the slice are traced; give an array of places.")
        else:
            at = xp.asarray(at) if is_traced(at) or np.size(at) else slice(0)
            if is_traced(at) and xp.result_type(at).kind not in "iu":
                raise InputError("A traced index must hold whole numbers; give places, not a mask.")
        places = xp.arange(len(self))[at]
        if places.ndim > 1 or not places.size:
            raise InputError(
                f"The index picks schemes in the shape {places.shape}; pick one or more in a list."
            )
        return self._at(xp.atleast_1d(places))

    @abstractmethod
    def _at(self, places: Places) -> "Weights":
        """Make the grid of the schemes at these places."""

    def _with_leaves_at(self, places: Places) -> Self:
        return jax.tree.map(lambda leaf: namespace(leaf, places).asarray(leaf)[places], self)

    def _concrete(self, places: Places) -> list[int]:
        """Refuse traced places, for a grid whose schemes differ in more than their leaves."""
        if is_traced(places):
            raise InputError(
                f"The index is traced, but the schemes of {self!r:.60} differ in more than a "
                "parameter; index one family, or compute with the whole grid and index the result."
            )
        return places.tolist()

    def matrix(self, n: int) -> Float[np.ndarray, "schemes n"]:
        """Give each scheme's weights of a history, oldest row first, scaled to sum to 1.

        Args:
            n: The number of rows in the history.

        Example:
            >>> from jwerm import Expanding, Window
            >>> (Window(2) + Expanding()).matrix(4).tolist()
            [[0.0, 0.0, 0.5, 0.5], [0.25, 0.25, 0.25, 0.25]]
        """
        require_rows(self, "matrix")
        age = namespace(self).arange(count("n", n) - 1, -1, -1, dtype=float)
        weights = Grid(*self.families)(age)
        total = weights.sum(axis=1, keepdims=True)
        return weights / namespace(weights).where(total > 0, total, np.nan)

    def n_eff(self, n: int) -> Float[np.ndarray, " schemes"]:
        """Count how many equally weighted rows each scheme is worth: ``sum(w)**2 / sum(w**2)``.

        Args:
            n: The number of rows in the history.

        Example:
            >>> from jwerm import Exponential
            >>> Exponential(half_life=[10, float("inf")]).n_eff(500).round().tolist()
            [29.0, 500.0]
        """
        n = count("n", n)
        require_rows(self, "n_eff")
        parts = [family._n_eff(n) for family in self.families]
        return namespace(parts).concatenate(parts)


class Family(Weights):
    """Schemes of one shape that differ in a parameter.

    Attributes:
        name: The family's name in tables of schemes.
        length_noun: What a message calls one of its lengths.
        unit: What its ages count.
        scales: The scale in which each of its durations was given.
    """

    name: str
    length_noun: ClassVar[str] = "window"
    unit: Unit = Unit.ROWS
    scales: tuple[Scale, ...] = ()

    @property
    def scale(self) -> Scale:
        """The scale on which its ages are measured, if they are in time."""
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
    def parameters(self) -> dict[str, Float[np.ndarray, " schemes"]]:
        """The schemes' parameters by name. The one that defines them comes first."""
        return {}

    @property
    def reach(self) -> float:
        """The age from which no row has weight."""
        return np.inf

    @property
    def rate(self) -> Float[np.ndarray, " schemes"]:
        """Each scheme's rate of decay for a unit of age, which is 0 if it does not decay."""
        return np.zeros(len(self))

    @property
    def forgets_nothing(self) -> Bool[np.ndarray, " schemes"]:
        """Whether each scheme is full history by definition."""
        return np.zeros(len(self), dtype=bool)

    @property
    def is_valid(self) -> Bool[np.ndarray, " schemes"]:
        """Whether each scheme's parameter is in range. A traced one has not been checked."""
        return np.ones(len(self), dtype=bool)

    def running_sums(
        self, series: Float[ArrayT, "*batch rows"], age: Float[ArrayT, " rows"]
    ) -> Float[Array, "*batch rows schemes"]:
        """Sum a series under each scheme's weights, as they stood at every row.

        Args:
            series: The values to sum, with the oldest row first. It may end in padding.
            age: The ages from 0, one for each row that is not padding.
        """
        reached = int(min(series.shape[-1], self.reach))
        profiles = self(age[:reached])
        padding = (0, 0), (0, reached - profiles.shape[1])
        return convolved_sums(series, namespace(profiles).pad(profiles, padding))

    def __len__(self) -> int:
        return next((np.shape(v)[-1] for v in self.parameters.values()), 1)

    def __repr__(self) -> str:
        # JAX may put anything in a leaf, such as its shape, so nothing is computed from one.
        given = [name for name in self._leaves if getattr(self, name) is not None]
        if not given:
            return f"{type(self).__name__}()"
        name, values = given[0].lstrip("_"), getattr(self, given[0])
        are_numbers = isinstance(values, np.ndarray | Array) and not is_traced(values)
        if self.unit is not Unit.ROWS and are_numbers:
            shown = [spelt(x, self.unit) if x < np.inf else np.inf for x in self.lengths]
        else:
            shown = values.tolist() if isinstance(values, np.ndarray) else values
        return f"{type(self).__name__}({name}={shown})"

    def _at(self, places: Places) -> Weights:
        family = self._with_leaves_at(places)
        if len(set(self.scales)) > 1:
            family.scales = tuple(self.scales[place] for place in self._concrete(places))
        elif self.scales:
            family.scales = self.scales[:1] * len(places)
        return family

    def _n_eff(self, n: int) -> Float[np.ndarray, " schemes"]:
        xp = namespace(self)
        total = squares = 0.0
        for start in range(0, int(min(n, self.reach)), _AGES_AT_ONCE):
            weights = self(xp.arange(start, min(start + _AGES_AT_ONCE, n), dtype=float))
            total = total + weights.sum(axis=1)
            squares = squares + (weights**2).sum(axis=1)
        return total**2 / namespace(squares).where(squares > 0, squares, np.nan)


class Grid(Weights):
    """Several families, one after another, as ``+`` joins them."""

    _leaves = ("_families",)

    def __init__(self, *families: Family) -> None:
        self._families = families

    @property
    def families(self) -> tuple[Family, ...]:
        return self._families

    def __len__(self) -> int:
        return sum(map(len, self._families))

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        parts = [family(age) for family in self._families]
        return parts[0] if len(parts) == 1 else namespace(parts).concatenate(parts)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._families))

    def _at(self, places: Places) -> Weights:
        starts = np.cumsum([0, *map(len, self._families)])
        runs = groupby(
            self._concrete(places), lambda place: starts.searchsorted(place, "right") - 1
        )
        parts = [self._families[own]._at(np.array(list(run)) - starts[own]) for own, run in runs]
        if len(parts) == 1:
            return parts[0]
        return Grid(*(family for part in parts for family in part.families))


def require_weights(weights: object) -> Weights:
    """Refuse anything but a grid. One that JAX has returned gets NumPy's float64 back."""
    if not isinstance(weights, Weights):
        raise InputError(
            f"weights is {weights!r:.60}; give a grid such as jwerm.Window([50, 250]) + "
            "jwerm.Exponential(half_life=[8, 64])."
        )
    if not isinstance(weights, Family | Grid):  # A user's own is checked when called as a family.
        weights = Grid(*weights.families)
    if is_traced(weights) or all(type(leaf) is np.ndarray for leaf in jax.tree.leaves(weights)):
        return weights
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), weights)


def has_traced_parameters(weights: Weights) -> bool:
    """Tell whether a leaf is traced, or a value that a profile's function closes over."""
    if is_traced(weights):
        return True
    return is_traced(
        [family(np.arange(2.0)) for family in weights.families if not family.parameters]
    )


def counts_time(weights: Weights) -> bool:
    """Tell whether any scheme's length is a duration."""
    return any(family.unit is Unit.TIME for family in weights.families)


def require_long_enough(weights: Weights, spacing_seconds: float) -> None:
    """Refuse durations far below the time between rows. The longest must come nearer to it."""
    durations = [
        (length, f"A {family.length_noun}")
        for family in weights.families
        if family.unit is Unit.TIME and not is_traced(family)
        for length in family.lengths
    ]
    if not durations:
        return
    shortest, name = min(durations)
    require_not_too_short(name, shortest, spacing_seconds, factor=100)
    longest, name = max(durations)
    require_not_too_short(name, longest, spacing_seconds, factor=10)


def require_rows(weights: Weights, purpose: str) -> None:
    """Refuse durations where there are no times."""
    if counts_time(weights):
        raise InputError(
            f"{purpose} knows only rows, and {weights!r:.80} has a duration; give numbers of rows, "
            "or call fit or backtest with time=."
        )
