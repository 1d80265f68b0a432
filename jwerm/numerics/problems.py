"""What an engine is given and what it returns.

A sweep takes two sequences: rows to learn from, and queries to answer. ``known[q]`` says how many
rows the answer to query ``q`` may use, and never decreases. Delays and refit cadences are nothing
more than choices of ``known``, so no engine has to know about either.

Every call serves a whole panel. Rows lie series after series, and states have the series first.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Array, Flags, Integers, Reals
from jwerm.losses import Loss
from jwerm.numerics.layouts import Factor, moments_size

SLOWER = 4
"""At so many further cadences a run's fits can be judged, each twice as slow as the last."""


class Forgetting(IntEnum):
    """How rows are weighted by age. Only ``DECAY`` carries a state; the others reread rows."""

    DECAY = 0
    WINDOW = 1
    PROFILE = 2


class Solver(IntEnum):
    """How rows are summarised: as a Givens factor, as moments, or as two sets of moments."""

    LEAST_SQUARES = 0
    PENALISED = 1
    SIGNED = 2


class FitStatus(IntEnum):
    """What went wrong with a fit that had to be searched for."""

    NONE = 0
    UNCONVERGED = 1  # The search stopped short of its tolerance; its last point is used.
    SEPARABLE = 2  # There is no minimum, so a penalised fit stands in.
    DIVERGED = 3  # A network's training blew up; there is no fit.
    FAILED = 4  # The user's estimator raised an error; there is no fit.


class LinearSettings(NamedTuple):
    """One value a scheme in each field."""

    memory: Array  # Rate of decay, or window size. Windows ascend.
    tilt: Array  # Signed weights are the first moments minus `tilt` times the second.
    ridge: Array
    anchor: Array
    radius: Array


class LinearBatch(NamedTuple):
    """Linear fits that one kernel can run together."""

    memory: Forgetting
    solver: Solver
    intercept: bool
    settings: LinearSettings


class ConvexSettings(NamedTuple):
    """One value a scheme in each field. Ages are in ticks of the block's clock."""

    rate: Array  # Of decay.
    reach: Array  # Older rows are left out. Under a decay, it counts from the newest complete row.
    profile: Array  # Its place among the profiles, or -1.
    ridge: Array
    anchor: Array
    patience: Array  # A fit waits for one more new row for every so many that it holds.


class ConvexBatch(NamedTuple):
    """Linear fits under a convex loss, each made afresh from the rows."""

    loss: Loss
    intercept: bool
    settings: ConvexSettings
    profiles: Reals  # (profiles, ages)
    oldest: Integers  # (queries,): the first row that each may use, counted like `known`.
    blanks: bool = True  # Coefficients that are not identified come out as NaN.


class LongRun(NamedTuple):
    """Of all the rows that each query knows."""

    covariance: Reals
    mean_weight: Reals
    anchors: Reals | None  # Their coefficients.


class Spans(NamedTuple):
    """Where each series lies in a block."""

    row: Integers
    rows: Integers
    query: Integers
    queries: Integers
    first_row: Integers  # Where its first row stands in its whole history.


class Block(NamedTuple):
    """A stretch of the sweep. Rows and queries outside the spans are passed over."""

    spans: Spans
    rows: Reals  # (rows, features + 1), target last. All finite.
    weights: Reals  # (rows,), zero for a missing row.
    queries: Reals  # (queries, features); NaN gives NaN.
    known: Integers  # (queries,), counted from the series' first row in the block.
    gaps: Reals | None = None  # For a decay: how much older each row makes the past, if not by 1.
    clock: Integers | None = None  # For the others: ages are its differences, if not the rows'.
    query_is_next_row: bool = False  # Query q has the features of row known[q].
    one_design: bool = False  # Series that differ only in their targets may share a factorisation.
    design: Reals | None = None  # If given, rows and queries hold a place in it for their features.
    marked: Flags | None = None  # The queries whose coefficients a sweep is to give on the side.

    @property
    def features(self) -> int:
        return (self.queries if self.design is None else self.design).shape[1]

    def expanded(self) -> "Block":
        """With the features themselves."""
        if self.design is None:
            return self
        rows, queries = (
            self.design[cells[:, 0].astype(int)] for cells in (self.rows, self.queries)
        )
        return self._replace(rows=np.c_[rows, self.rows[:, 1]], queries=queries, design=None)


class Predictions(NamedTuple):
    """What each scheme's fit says of some queries. NaN means no fit.

    Schemes come first, as the kernels write them. What was not asked for is None.

    Attributes:
        values: The predictions. A model has one output, unless it says otherwise.
        shrunk: Whether the query lay outside the span of the rows.
        factors: Of plain least squares; see `Factor`.
        status: A `FitStatus`, where fits are searched for.
        stale: The predictions at slower cadences.
        marked: The coefficients at the marked queries.
    """

    values: Float[np.ndarray, "schemes queries outputs"]
    shrunk: Bool[np.ndarray, "schemes queries"]
    leverage: Float[np.ndarray, "schemes queries"] | None = None
    coefficients: Float[np.ndarray, "schemes queries 1+features"] | None = None
    factors: Float[np.ndarray, "schemes queries cells"] | None = None
    status: Int[np.ndarray, "schemes queries"] | None = None
    stale: Float[np.ndarray, "schemes queries cadences"] | None = None
    marked: Float[np.ndarray, "schemes marked 1+features"] | None = None

    @property
    def only(self) -> Float[np.ndarray, "schemes queries"]:
        """A view of the values of a model that has one output."""
        return self.values[..., 0]

    @staticmethod
    def cells(name: str, features: int, intercept: bool = True) -> tuple[int, ...]:
        """Give the shape of what one fit says of one query, in the field of that name."""
        widths = {
            "values": 1,
            "coefficients": 1 + features,
            "factors": Factor.size(features + intercept),
            "stale": SLOWER,
        }
        return (widths[name],) if name in widths else ()

    @classmethod
    def blank(
        cls,
        schemes: int,
        queries: int,
        features: int,
        keep: Collection[str],
        intercept: bool = True,
    ) -> "Predictions":
        """Make room for the values, their flags and whatever else is to be kept."""
        return cls._make(
            np.empty(
                (schemes, queries, *cls.cells(name, features, intercept)),
                {"shrunk": bool, "status": np.int8}.get(name, float),
            )
            if name in ("values", "shrunk", *keep)
            else None
            for name in cls._fields
        )

    @classmethod
    def unfitted(
        cls, schemes: int, queries: int, keep: Collection[str] = (), outputs: int = 1
    ) -> "Predictions":
        """Say that no scheme has a fit."""
        blank = cls.blank(schemes, queries, 0, keep)
        blank = blank._replace(values=np.empty((schemes, queries, outputs)))
        for field in blank:
            if field is not None:
                field.fill(np.nan if field.dtype == float else 0)
        return blank

    def at(self, queries: slice) -> "Predictions":
        """Give a view of some of the queries."""
        return self._make(None if field is None else field[:, queries] for field in self)

    def put(
        self,
        part: "Predictions",
        schemes: slice | Integers = slice(None),
        queries: slice | Integers = slice(None),
    ) -> None:
        """Fill in some of the schemes, or some of the queries."""
        for whole, field in zip(self, part, strict=True):
            if whole is not None:
                whole[schemes, queries] = field

    def rows_first(self) -> "Predictions":
        """Give a view with the axes in the order that users see: queries, outputs, schemes."""
        swapped = self._make(None if field is None else field.swapaxes(0, 1) for field in self)
        return swapped._replace(values=swapped.values.swapaxes(1, 2))


class Turns(NamedTuple):
    """The rows of a table that each series is to learn from, and to forecast."""

    learn_from: Integers
    learn_to: Integers
    forecast_from: Integers
    forecast_to: Integers


class Rounds(NamedTuple):
    """A table of rows that have been forecast or are about to be."""

    turns: Turns
    forecasts: Array  # (experts, rows). A row has a forecast if its baseline expert has.
    targets: Reals  # NaN teaches nothing.
    weights: Reals
    closes: Flags  # The row is the last of its time. A time's rows teach together.
    known: Array  # The row of the table at which learning stops, for each row to be forecast.
    issued: Array  # (rows, outputs): what was said of the rows before `forecast_from`.


def empty_summaries(batch: LinearBatch, features: int, series: int) -> Reals:
    """A sweep's state before any rows."""
    shape = series, len(batch.settings.memory)
    if batch.memory is not Forgetting.DECAY:
        return np.zeros((*shape, 0))
    if batch.solver is Solver.LEAST_SQUARES:
        return Factor.empty(shape, features + batch.intercept)
    return np.zeros((*shape, moments_size(features + 1) * (1 + (batch.solver is Solver.SIGNED))))
