"""The types of what users pass. Each is checked where it enters, and trusted afterwards."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import jax


class Frame(Protocol):
    """A data frame or a table of pandas, polars or Arrow."""

    @property
    def columns(self) -> Iterable[object]: ...


Path: TypeAlias = str | os.PathLike[str]
Features: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | Frame | None
"""Shape (rows, features), or named columns. None is no features."""
Target: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | Frame
"""Shape (rows,), or (rows, targets)."""
Column: TypeAlias = ArrayLike | Sequence[object] | str | None
"""One value a row, or the name of a column of X."""
Numbers: TypeAlias = float | ArrayLike
"""A number, or a list of them that is crossed into the grid."""
Length: TypeAlias = int | float | str | timedelta | np.timedelta64
"""A count of rows, ``"30 steps"``, or a duration such as ``"2d"``."""
DeviceChoice: TypeAlias = "int | str | Sequence[jax.Device] | None"
"""``"all"`` of JAX's devices, so many of them, or a list."""
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
