"""A user's own family of weights."""

import dataclasses
import inspect
from typing import cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jwerm.common import checks
from jwerm.common.arrays import is_traced, namespace, padded_length
from jwerm.errors import InputError
from jwerm.weights.families import Profile
from jwerm.weights.grid import ArrayT, Family, Places, Weights


@dataclass_transform(eq_default=False)
class CustomFamily(Weights):
    """The base of your own family: annotate its parameters, and write ``__call__(age)``.

    The subclass needs no decorator. It is a grid like any other, and a pytree whose leaves are its
    parameters, so gradients reach them. Each is an array with the schemes on its first axis. A
    single number, or a first axis of length 1, is repeated for every scheme.

    ``__call__`` takes ages in rows, as floats of shape (ages,), and returns weights of shape
    (schemes, ages). Each weight must depend on its own age alone. Use ``jax.numpy`` if the family
    is to be traced. Fits cost as much as under a `Profile` function.

    Example:
        >>> class Stretched(CustomFamily):
        ...     scale: jax.Array
        ...     power: jax.Array
        ...
        ...     def __call__(self, age):
        ...         return jnp.exp(-(((1 + age) / self.scale[:, None]) ** self.power[:, None]))
        >>> Stretched(scale=[1, 4], power=0.5).matrix(2).round(2).tolist()
        [[0.4, 0.6], [0.45, 0.55]]
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        fields = dataclasses.fields(dataclasses.dataclass(cls, init=False, repr=False, eq=False))
        cls._leaves = tuple(field.name for field in fields)
        if taken := [name for name in cls._leaves if hasattr(CustomFamily, name)]:
            raise InputError(f"Every grid has {taken[0]}; give {cls.__name__}'s another name.")

    def __init__(self, *values: ArrayLike, **named: ArrayLike) -> None:
        kind, none = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        signature = inspect.Signature(
            [inspect.Parameter(n, kind, default=getattr(self, n, none)) for n in self._leaves]
        )
        vars(self).update(signature.bind(*values, **named).arguments)
        self.__post_init__()

    def __post_init__(self) -> None:
        arrays = {name: _parameter(name, getattr(self, name)) for name in self._leaves}
        counts = {name: len(array) for name, array in arrays.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise InputError(
                f"The parameters of {type(self).__name__} have the lengths {counts}; give each "
                "one value, or one for every scheme."
            )
        for name, array in arrays.items():
            vars(self)[name] = array.repeat(max(counts.values()) // len(array), axis=0)

    @property
    def families(self) -> tuple[Family, ...]:
        return (_AsProfile(self),)

    def __len__(self) -> int:
        return next(map(len, jax.tree.leaves(self)), 1)

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._leaves}
        shown = (f"{n}={v.tolist() if isinstance(v, np.ndarray) else v}" for n, v in values.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def _at(self, places: Places) -> Weights:
        return self._with_leaves_at(places)


class _AsProfile(Profile):
    """A custom family as the rest of jwerm sees it. Its parameters may thus have any names."""

    _leaves = ("function",)
    _static = ("name",)
    table = None
    function: CustomFamily

    def __init__(self, family: CustomFamily) -> None:
        self.function = family
        self.name = type(family).__name__

    def __len__(self) -> int:
        return len(self.function)

    def __repr__(self) -> str:
        return repr(self.function)

    def __call__(self, age: Float[ArrayT, " ages"]) -> Float[ArrayT, "schemes ages"]:
        # Each operation of an eager call to jax.numpy is compiled for each number of ages.
        spare = 0 if is_traced(self, age) else padded_length(len(age)) - len(age)
        weights = super().__call__(namespace(age).pad(age, (0, spare)))
        if len(weights) != len(self):
            raise InputError(
                f"{self.name} has {len(self)} schemes but gave weights for {len(weights)}; return "
                "an array of shape (schemes, ages)."
            )
        return cast(ArrayT, weights[:, : len(age)])

    def _at(self, places: Places) -> Weights:
        return self.function._at(places)


def _parameter(name: str, given: object) -> Float[np.ndarray | Array, "schemes ..."]:
    if is_traced(given):
        return jnp.atleast_1d(jnp.asarray(given, dtype=float))
    remedy = "a number, or an array with the schemes on its first axis"
    return np.atleast_1d(checks.numbers(name, given, lambda values: ~np.isnan(values), remedy))
