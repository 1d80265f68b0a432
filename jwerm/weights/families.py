"""The families of weights. The first three are Example 2.1 of Brock and Nagler."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jwerm.common.arguments import Length, Numbers
from jwerm.common.arrays import is_traced, jax_settings, namespace, standard_promotion
from jwerm.common.checks import parameter
from jwerm.common.durations import Scale, Unit, read_lengths, scales_of
from jwerm.errors import InputError
from jwerm.weights.grid import ArrayT, Family, Grid, Places, Weights
from jwerm.weights.running import decayed_sums, window_sums

Lengths: TypeAlias = Length | Sequence[Length] | ArrayLike
"""One length, or a list of them in one unit."""
ProfileFunction: TypeAlias = Callable[[Float[np.ndarray, " ages"]], ArrayLike]
"""A function from ages to their weights, of shape (ages,) or (schemes, ages)."""
_PROFILE_REMEDY = "give one number for each age, or a 2-D array with one such profile a row"


class Window(Family):
    """Equal weight on the rows whose age is under ``size``, and none on the rest.

    Args:
        size: A number of rows, of distinct times (``"52 steps"``), or a duration (``"30d"``,
            ``"1y"``). Days and months are those of the calendar.
    """

    name = "window"
    _leaves = ("size",)
    _static = ("unit", "scales")

    def __init__(self, size: Lengths) -> None:
        sizes, self.unit = read_lengths("size", size)
        self.scales = scales_of(sizes, self.unit)
        remedy = "a whole number of rows from 1 to 2**40 (Expanding() keeps all rows)"
        self.size: Float[np.ndarray, " schemes"] = parameter("size", sizes, self._is_size, remedy)

    def _is_size(self, sizes: np.ndarray) -> np.ndarray:
        is_whole = (sizes >= 1) & (sizes == namespace(sizes).floor(sizes))
        return (sizes <= 2.0**40) & (is_whole | (self.unit is Unit.TIME))

    @property
    def families(self) -> tuple[Family, ...]:
        # Hours, days and months are measured apart, so each run of them is a family.
        if len(set(self.scales)) < 2:
            return (self,)
        runs = groupby(range(len(self)), self.scales.__getitem__)
        return tuple(cast(Window, self[list(run)]) for _, run in runs)

    @property
    def scale(self) -> Scale:
        return self.scales[0] if self.scales else Scale.ELAPSED

    @property
    def parameters(self) -> dict[str, Float[np.ndarray, " schemes"]]:
        return {"size": self.size}

    @property
    def reach(self) -> float:
        return self.size.max()

    @property
    def is_valid(self) -> Bool[np.ndarray, " schemes"]:
        return self._is_size(self.size)

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        return cast(ArrayT, (age < self.size[:, None]).astype(age.dtype))

    def running_sums(
        self, series: Float[ArrayT, "*batch rows"], age: Float[ArrayT, " rows"]
    ) -> Float[Array, "*batch rows schemes"]:
        return window_sums(series, self.size)

    def _n_eff(self, n: int) -> Float[np.ndarray, " schemes"]:
        return namespace(self).minimum(self.size, n)


class Exponential(Family):
    """Weights ``2 ** (-age / half_life)``, which is ``exp(-theta * age)``.

    Args:
        half_life: The age at which weight halves: in rows, in distinct times (``"52 steps"``), or
            a duration (``"30d"``). ``inf`` forgets nothing. A decay follows elapsed time, in which
            a month has its mean length.
        theta: The decay rate a row, ``log(2) / half_life``. Give one of the two.
    """

    name = "exponential"
    length_noun = "half-life"
    _leaves = ("_half_life", "_theta")
    _static = ("unit", "scales")

    def __init__(self, half_life: Lengths | None = None, *, theta: Numbers | None = None) -> None:
        if (half_life is None) == (theta is None):
            raise InputError("Exponential takes either half_life or theta; give exactly one.")
        # Only the one that was given is a leaf, so that a gradient is with respect to it.
        self._half_life = self._theta = None
        lengths, self.unit = read_lengths("half_life", half_life)
        self.scales = scales_of(lengths, self.unit)
        if theta is None:
            remedy = "a positive number of rows (inf weights all rows equally)"
            self._half_life = parameter("half_life", lengths, lambda h: h > 1e-300, remedy)
        else:
            remedy = "a finite rate of 0 or more"
            self._theta = parameter("theta", theta, lambda t: (t >= 0) & (t < 1e300), remedy)

    @property
    def half_life(self) -> Float[np.ndarray, " schemes"]:
        """The age at which each scheme's weight halves."""
        if self._half_life is not None:
            return self._half_life
        with np.errstate(divide="ignore", over="ignore"):
            return math.log(2) / self.theta

    @property
    def theta(self) -> Float[np.ndarray, " schemes"]:
        """Each scheme's rate of decay for a unit of age."""
        return math.log(2) / self.half_life if self._theta is None else self._theta

    @property
    def parameters(self) -> dict[str, Float[np.ndarray, " schemes"]]:
        if self._theta is None:
            return {"half_life": self.half_life, "theta": self.theta}
        return {"theta": self.theta, "half_life": self.half_life}

    @property
    def rate(self) -> Float[np.ndarray, " schemes"]:
        return self.theta

    @property
    def forgets_nothing(self) -> Bool[np.ndarray, " schemes"]:
        return self.theta == 0

    @property
    def is_valid(self) -> Bool[np.ndarray, " schemes"]:
        return (self.theta >= 0) & (self.theta < np.inf)

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        return namespace(self, age).exp(-self.theta[:, None] * age)

    def running_sums(
        self, series: Float[ArrayT, "*batch rows"], age: Float[ArrayT, " rows"]
    ) -> Float[Array, "*batch rows schemes"]:
        return decayed_sums(series, self.rate)

    def _n_eff(self, n: int) -> Float[np.ndarray, " schemes"]:
        xp = namespace(self)
        half = xp.maximum(self.theta, 1e-15) / 2
        return xp.tanh(n * half) / xp.tanh(half)


class Expanding(Family):
    """Full history: equal weight on every row."""

    name = "expanding"

    @property
    def forgets_nothing(self) -> Bool[np.ndarray, " schemes"]:
        return np.ones(1, dtype=bool)

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        return namespace(age).ones_like(age)[None, :]

    def running_sums(
        self, series: Float[ArrayT, "*batch rows"], age: Float[ArrayT, " rows"]
    ) -> Float[Array, "*batch rows schemes"]:
        return decayed_sums(series, self.rate)

    def _at(self, places: Places) -> Weights:
        return self if len(places) == 1 else Grid(*[self] * len(places))

    def _n_eff(self, n: int) -> Float[np.ndarray, " schemes"]:
        return np.array([float(n)])


class Brown(Family):
    """Brown's double smoothing, ``(2 - theta * (age + 1)) * (1 - theta) ** age``.

    The weights cancel a linear drift, and to do so turn negative past age ``2 / theta - 1``.

    Args:
        theta: The smoothing constant, strictly between 0 and 1, or a list of them.
    """

    name = "brown"
    _leaves = ("theta",)

    def __init__(self, theta: Numbers) -> None:
        self.theta: Float[np.ndarray, " schemes"] = parameter(
            "theta", theta, lambda t: (t > 0) & (t < 1), "a number strictly between 0 and 1"
        )

    @property
    def parameters(self) -> dict[str, Float[np.ndarray, " schemes"]]:
        return {"theta": self.theta}

    @property
    def rate(self) -> Float[np.ndarray, " schemes"]:
        return -namespace(self).log1p(-self.theta)

    @property
    def tilt(self) -> Float[np.ndarray, " schemes"]:
        """Scaled to 1 at age 0, the weights are ``(1 - tilt * age) * (1 - theta) ** age``."""
        return self.theta / (2 - self.theta)

    @property
    def is_valid(self) -> Bool[np.ndarray, " schemes"]:
        return (self.theta > 0) & (self.theta < 1)

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        xp = namespace(self, age)
        return (1 - self.tilt[:, None] * age) * xp.exp(-self.rate[:, None] * age)

    def running_sums(
        self, series: Float[ArrayT, "*batch rows"], age: Float[ArrayT, " rows"]
    ) -> Float[Array, "*batch rows schemes"]:
        return decayed_sums(series, self.rate, self.tilt)


class PowerLaw(Family):
    """Weights ``(1 + age) ** -exponent``: a long tail in which no row is ever quite forgotten.

    Args:
        exponent: A number of 0 or more, or a list of them. 0 weights all rows equally.
    """

    name = "power law"
    _leaves = ("exponent",)

    def __init__(self, exponent: Numbers) -> None:
        self.exponent: Float[np.ndarray, " schemes"] = parameter(
            "exponent", exponent, lambda a: (a >= 0) & (a < np.inf), "a finite number of 0 or more"
        )

    @property
    def parameters(self) -> dict[str, Float[np.ndarray, " schemes"]]:
        return {"exponent": self.exponent}

    @property
    def is_valid(self) -> Bool[np.ndarray, " schemes"]:
        return (self.exponent >= 0) & (self.exponent < np.inf)

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        return cast(ArrayT, (1 + age) ** -self.exponent[:, None])


class Profile(Family):
    """Your own weights by age. They may be negative.

    Args:
        weights: The weights of ages 0, 1, 2, ... (newest first; older rows get none), a 2-D array
            with one such profile a row, or a function from an array of ages to either.

    Example:
        >>> Profile([3, 2, 0, 3]).matrix(5).tolist()
        [[0.0, 0.375, 0.0, 0.25, 0.375]]
        >>> Profile(lambda age: 1 / (1 + age)).matrix(2).round(3).tolist()
        [[0.333, 0.667]]
    """

    name = "profile"
    _leaves = ("table",)
    _static = ("function",)

    def __init__(self, weights: ArrayLike | ProfileFunction) -> None:
        self.function = cast(ProfileFunction, weights) if callable(weights) else None
        self.table: Float[np.ndarray | Array, "schemes ages"] | None = None
        if self.function is not None:
            try:
                self(np.arange(2.0))
            except InputError:
                raise
            except (TypeError, ValueError, IndexError) as error:
                raise InputError(
                    f"The profile function failed on an array of float ages ({error}); "
                    "write it with array operations such as np.where and np.exp."
                ) from error
        elif is_traced(weights):
            self.table = jnp.atleast_2d(jnp.asarray(weights, dtype=float))
            if self.table.ndim > 2 or not self.table.size:
                raise InputError(f"The profile has shape {self.table.shape}; {_PROFILE_REMEDY}.")
        else:
            self.table = _checked_profiles(weights)
            if (bad := np.flatnonzero(~(self.table.sum(axis=1) > 0))).size:
                raise InputError(
                    f"Profile {bad[0]} sums to {self.table[bad[0]].sum():g}; "
                    "give weights with a positive sum."
                )

    @property
    def reach(self) -> float:
        return np.inf if self.table is None else self.table.shape[1]

    def __len__(self) -> int:
        return len(self(np.arange(2.0)) if self.table is None else self.table)

    def __repr__(self) -> str:
        return f"Profile({self.function or self.table!r})"

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        xp = namespace(self, age)
        if self.function is None:
            padded = xp.pad(self.table, ((0, 0), (0, 1)))
            return padded[:, xp.minimum(age, self.reach).astype(int)]
        ages = cast(np.ndarray, age)
        given = None
        if xp is np:
            with jax_settings(), jax.ensure_compile_time_eval():
                given = self.function(ages)
        if xp is jnp or is_traced(given):  # The function may close over a traced value.
            try:
                with standard_promotion():
                    given = self.function(cast(np.ndarray, jnp.asarray(ages, float)))
            except jax.errors.TracerArrayConversionError as error:
                raise InputError(
                    f"{self!r:.60} passes a traced value to NumPy; write it with jax.numpy."
                ) from error
            values = jnp.atleast_2d(jnp.asarray(given, dtype=float))
        else:
            values = _checked_profiles(given, ages)
        if values.shape[1:] != ages.shape:
            raise InputError(
                f"The profile function gave shape {values.shape[1:]} for {len(ages)} ages; "
                "return one weight for each age."
            )
        return cast(ArrayT, values)

    def _at(self, places: Places) -> Weights:
        if self.function is None:
            return super()._at(places)
        if len(self) == len(places) == 1:
            return self
        return Profile(_SomeProfiles(self, tuple(self._concrete(places))))


@dataclass(frozen=True)
class _SomeProfiles:
    """A function that gives some of the profiles that another does."""

    profiles: Profile
    places: tuple[int, ...]

    def __call__(self, age: Float[np.ndarray, " ages"]) -> Float[np.ndarray, "schemes ages"]:
        return self.profiles(age)[np.array(self.places)]


def _checked_profiles(
    weights: object, age: Float[np.ndarray, " ages"] | None = None
) -> Float[np.ndarray, "schemes ages"]:
    """Check a table of weights, or what a function gave at these ages."""
    table = np.atleast_2d(np.asarray(weights, dtype=object if age is None else None))
    try:
        table = table.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The profile is {weights!r:.60}; {_PROFILE_REMEDY}.") from None
    if table.ndim > 2 or not table.size:
        raise InputError(f"The profile has shape {np.asarray(weights).shape}; {_PROFILE_REMEDY}.")
    if len(bad := np.argwhere(~np.isfinite(table))):
        scheme, at = bad[0]
        raise InputError(
            f"Profile {scheme} is {table[scheme, at]} at age {at if age is None else age[at]:g}; "
            "give finite weights."
        )
    return table
