"""What a model does under ``jit``, ``vmap`` or ``grad``: it takes a whole history at once.

The values and the weights of the rows are JAX's arrays. All that says where a row stands, such as
its time and the number of rows that a query knows, is NumPy's, and is fixed as the call is traced.

No NaN may be computed on the way, for it would spoil gradients and trip ``jax_debug_nans``. So
missing cells come as zeros, and a result that does not exist is flagged and finite.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jwerm.common.durations import Scale, Unit
from jwerm.common.ragged import Index, Ragged
from jwerm.data.clock import Clock
from jwerm.models import row_buffer
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.stamps import QueryStamps
from jwerm.numerics.problems import Answers


class TracedRows(NamedTuple):
    """The rows to learn from, group after group.

    Attributes:
        values: The features and then the target. All are 0 if any was missing.
        weights: The user's weight of each row, or 0 if a value was missing.
        stamps: The rows' times and steps, and how many rows each group has. It holds no values.
    """

    values: Float[Array, "rows features+1"]
    weights: Float[Array, " rows"]
    stamps: Ragged[BufferedRows]

    @property
    def counts(self) -> Int[np.ndarray, " groups"]:
        return self.stamps.counts

    def ticks(self, unit: Unit, scale: Scale, clock: Clock) -> Int[np.ndarray, " rows"] | None:
        """See `row_buffer.clock`."""
        return row_buffer.clock(self.stamps, np.zeros_like(self.counts), unit, scale, clock)


class TracedQueries(NamedTuple):
    """The rows to predict, group after group.

    Attributes:
        features: All are 0 if any was missing. The caller discards what is said of such a row.
        known: How many rows of its group each may use. That never decreases.
        counts: How many queries each group has.
        is_next_row: Whether each has the features of the first row that it may not use.
        stamps: When each comes, if that is known.
    """

    features: Float[Array, "queries features"]
    known: Int[np.ndarray, " queries"]
    counts: Int[np.ndarray, " groups"]
    is_next_row: bool = False
    stamps: QueryStamps | None = None


class Fits(ABC):
    """Every scheme's fit to every group. It is a pytree whose arrays begin with those two axes."""

    @property
    @abstractmethod
    def parameters(self) -> PyTree:
        """What a user may want of the fits, with the same two axes first."""

    @abstractmethod
    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        """Answer each query from the fits to its group. ``want`` names the optional fields."""

    def of_classes(self, order: Index) -> "Fits":
        """Put the classes in another order, if it has any."""
        return self

    def of_schemes(self, schemes: Index) -> Self:
        """Keep some of the schemes."""
        return jax.tree.map(lambda leaf: leaf[:, schemes], self)


class TracedLearner(ABC):
    """Pure JAX functions of a whole history. They agree with the model's `Learner`."""

    @abstractmethod
    def fit(self, rows: TracedRows) -> tuple[Fits, Answers]:
        """Fit all the rows.

        Returns:
            The fits, and their status and any coefficients, as answers to one query a group.
        """

    @abstractmethod
    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        """Answer each query from the rows that it knows. ``want`` names the optional fields."""
