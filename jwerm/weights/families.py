"""The families of weights. The first three are Example 2.1 of Brock and Nagler."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any

import jax.numpy as jnp
import numpy as np

from jwerm.common.arrays import Array, Flags, is_traced, namespace, precision
from jwerm.common.checks import parameter
from jwerm.common.durations import Scale, Unit, read_lengths, scales_of
from jwerm.errors import InputError
from jwerm.weights.grid import Family


class Window(Family):
    """Equal weight on the rows whose age is under ``size``, and none on the rest.

    Args:
        size: A number of rows, of distinct times (``"52 steps"``), or a duration (``"30d"``,
            ``"1y"``). Days and months are those of the calendar.
    """

    name = "window"
    _leaves = ("size",)
    _static = ("unit", "scales")

    def __init__(self, size: Any) -> None:
        size, self.unit = read_lengths("size", size)
        self.scales = scales_of(size, self.unit)
        self.size = parameter(
            "size",
            size,
            lambda s: (s <= 2**40) & ((self.unit is Unit.TIME) | ((s >= 1) & (s == np.floor(s)))),
            "a whole number of rows from 1 to 2**40 (Expanding() keeps all rows)",
        )

    @property
    def families(self) -> tuple[Family, ...]:
        # Hours, days and months are measured apart, so each run of them is a family.
        if len(set(self.scales)) < 2:
            return (self,)
        runs, start = [], 0
        for scales in (tuple(run) for _, run in groupby(self.scales)):
            sizes, start = self.size[start : start + len(scales)], start + len(scales)
            runs.append(self._unflatten((self.unit, scales), [sizes]))
        return tuple(runs)

    @property
    def scale(self) -> Scale:
        return self.scales[0] if self.scales else Scale.ELAPSED

    @property
    def parameters(self) -> dict[str, Array]:
        return {"size": self.size}

    @property
    def reach(self) -> float:
        return self.size.max()

    def __call__(self, age: Array) -> Array:
        return (age < self.size[:, None]).astype(age.dtype)

    def _n_eff(self, n: int) -> Array:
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
    _leaves = ("_half_life", "_theta")
    _static = ("unit", "scales")

    def __init__(self, half_life: Any = None, *, theta: Any = None) -> None:
        if (half_life is None) == (theta is None):
            raise InputError("Exponential takes either half_life or theta; give exactly one.")
        self._half_life = self._theta = None
        half_life, self.unit = read_lengths("half_life", half_life)
        self.scales = scales_of(half_life, self.unit)
        if theta is None:
            remedy = "a positive number of rows (inf weights all rows equally)"
            self._half_life = parameter("half_life", half_life, lambda h: h > 1e-300, remedy)
        else:
            remedy = "a finite rate of 0 or more"
            self._theta = parameter("theta", theta, lambda t: (t >= 0) & (t < 1e300), remedy)

    @property
    def half_life(self) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return self._half_life if self._theta is None else math.log(2) / self._theta

    @property
    def theta(self) -> Array:
        return self._theta if self._half_life is None else math.log(2) / self._half_life

    @property
    def parameters(self) -> dict[str, Array]:
        both = [("half_life", self.half_life), ("theta", self.theta)]
        return dict(both if self._theta is None else reversed(both))

    @property
    def rate(self) -> Array:
        return self.theta

    @property
    def forgets_nothing(self) -> Flags:
        return self.theta == 0

    def __call__(self, age: Array) -> Array:
        return namespace(self, age).exp(-self.theta[:, None] * age)

    def _n_eff(self, n: int) -> Array:
        xp = namespace(self)
        half = xp.maximum(self.theta, 1e-15) / 2
        return xp.tanh(n * half) / xp.tanh(half)


class Expanding(Family):
    """Full history: equal weight on every row."""

    name = "expanding"

    @property
    def forgets_nothing(self) -> Flags:
        return np.ones(1, dtype=bool)

    def __call__(self, age: Array) -> Array:
        return namespace(age).ones_like(age)[None, :]

    def _n_eff(self, n: int) -> Array:
        return np.array([float(n)])


class Brown(Family):
    """Brown's double smoothing, ``(2 - theta * (age + 1)) * (1 - theta) ** age``.

    The weights cancel a linear drift, and to do so turn negative past age ``2 / theta - 1``.
    """

    name = "brown"
    _leaves = ("theta",)

    def __init__(self, theta: Any) -> None:
        self.theta = parameter(
            "theta", theta, lambda t: (t > 0) & (t < 1), "a number strictly between 0 and 1"
        )

    @property
    def parameters(self) -> dict[str, Array]:
        return {"theta": self.theta}

    @property
    def rate(self) -> Array:
        return -namespace(self).log1p(-self.theta)

    @property
    def tilt(self) -> Array:
        """Scaled to 1 at age 0, the weights are ``(1 - tilt * age) * (1 - theta) ** age``."""
        return self.theta / (2 - self.theta)

    def __call__(self, age: Array) -> Array:
        xp = namespace(self, age)
        return (1 - self.tilt[:, None] * age) * xp.exp(-self.rate[:, None] * age)


class PowerLaw(Family):
    """Weights ``(1 + age) ** -exponent``: a long tail in which no row is ever quite forgotten."""

    name = "power law"
    _leaves = ("exponent",)

    def __init__(self, exponent: Any) -> None:
        self.exponent = parameter(
            "exponent", exponent, lambda a: (a >= 0) & (a < np.inf), "a finite number of 0 or more"
        )

    @property
    def parameters(self) -> dict[str, Array]:
        return {"exponent": self.exponent}

    def __call__(self, age: Array) -> Array:
        return (1 + age) ** -self.exponent[:, None]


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

    def __init__(self, weights: Any | Callable[[Array], Array]) -> None:
        self.function = weights if callable(weights) else None
        self.table: Array = None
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

    def __call__(self, age: Array) -> Array:
        xp = namespace(self, age)
        if self.function is None:
            padded = xp.pad(self.table, ((0, 0), (0, 1)))
            return padded[:, xp.minimum(age, self.reach).astype(int)]
        with precision(age):
            values = self.function(age)
        values = jnp.atleast_2d(values) if is_traced(values) else _checked_profiles(values, age)
        if values.shape[1:] != age.shape:
            raise InputError(
                f"The profile function gave shape {values.shape[1:]} for {len(age)} ages; "
                "return one weight for each age."
            )
        return values


def _checked_profiles(weights: Any, age: Array = None) -> Array:
    table = np.atleast_2d(np.asarray(weights, dtype=object if age is None else None))
    remedy = "give one number for each age, or a 2-D array with one such profile a row"
    try:
        table = table.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The profile is {weights!r:.60}; {remedy}.") from None
    if table.ndim > 2 or not table.size:
        raise InputError(f"The profile has shape {np.shape(weights)}; {remedy}.")
    if len(bad := np.argwhere(~np.isfinite(table))):
        scheme, at = bad[0]
        raise InputError(
            f"Profile {scheme} is {table[scheme, at]} at age {at if age is None else age[at]:g}; "
            "give finite weights."
        )
    return table
