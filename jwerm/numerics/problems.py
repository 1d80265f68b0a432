"""What an engine is given and what it returns.

A sweep takes two sequences: rows to learn from, and queries to answer. ``known[q]`` says how many
rows the answer to query ``q`` may use, and never decreases. Delays and refit cadences are nothing
more than choices of ``known``, so no engine has to know about either.

Every call serves a whole panel. Rows lie series after series, and states have the series first.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jwerm.losses import Loss
from jwerm.numerics.layouts import A, Factor, moments_size

SLOWER = 4
"""A run's fits can be judged at so many further cadences, each twice as slow as the last."""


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


class LinearSettings(NamedTuple, Generic[A]):
    """What sets each scheme of a `LinearProblem` apart."""

    memory: Float[A, " schemes"]  # The rate of decay, or the window's size. Windows ascend.
    tilt: Float[A, " schemes"]  # Signed weights are the first moments less `tilt` times the second.
    ridge: Float[A, " schemes"]
    anchor: Float[A, " schemes"]
    radius: Float[A, " schemes"]


class LinearProblem(NamedTuple):
    """Linear fits that one kernel can run together."""

    forgetting: Forgetting
    solver: Solver
    intercept: bool
    settings: LinearSettings


class ConvexSettings(NamedTuple):
    """What sets each scheme of a `ConvexProblem` apart. Ages are in ticks of the block's clock."""

    rate: Float[np.ndarray, " schemes"]  # The rate of decay.
    # Older rows are left out. Under a decay, this counts from the newest complete row.
    reach: Float[np.ndarray, " schemes"]
    profile: Float[np.ndarray, " schemes"]  # Its place among the profiles, or -1.
    ridge: Float[np.ndarray, " schemes"]
    anchor: Float[np.ndarray, " schemes"]
    # A fit waits for one more new row for every so many that it holds.
    patience: Float[np.ndarray, " schemes"]
    # How far one Newton step may move a score in place of a search. Only full history has any.
    longest_step: Float[np.ndarray, " schemes"]


class ConvexProblem(NamedTuple):
    """Linear fits under a convex loss, each made afresh from the rows."""

    loss: Loss
    intercept: bool
    settings: ConvexSettings
    profiles: Float[np.ndarray, "profiles ages"]
    oldest: Int[np.ndarray, " queries"]  # The first row that each may use, counted like `known`.
    blanks: bool = True  # Coefficients that are not identified come out as NaN.


class ConstrainedSettings(NamedTuple, Generic[A]):
    """What each weighting of a `ConstrainedProblem` is crossed with."""

    ridge: Float[A, " settings"]
    anchor: Float[A, " settings"]
    l1: Float[A, " settings"]
    total: Float[A, " settings"]  # The sum of the slopes, or NaN if that is free.
    low: Float[A, "settings features"]
    high: Float[A, "settings features"]
    start: Float[A, "settings features"]  # Slopes that meet the constraints.
    summed: Float[A, "settings features"]  # 1 for each slope in the total, else 0. Rows are alike.


class ConstrainedProblem(NamedTuple):
    """Least squares under an l1 penalty, bounds and a total. See `jwerm.numerics.active_set`."""

    intercept: bool
    settings: ConstrainedSettings


class FilterSettings(NamedTuple, Generic[A]):
    """What sets each Kalman filter apart. Variances are in units of a row's own noise."""

    level: Float[A, " filters"]  # The variance that the level gains in a unit of time.
    slopes: Float[A, " filters"]  # The same for each slope.
    persistence: Float[A, " filters"]  # What the error keeps of itself over a unit of time.
    error: Float[A, " filters"]  # That error's variance.


class FilterProblem(NamedTuple):
    """Kalman filters that one kernel can run together. See `jwerm.numerics.kalman`."""

    loss: Loss
    scales: bool
    settings: FilterSettings


class SoftmaxProblem(NamedTuple):
    """Online Newton steps under the multinomial loss. See `jwerm.numerics.softmax`.

    Attributes:
        rates: Of each scheme's decay, for a tick of the block's clock.
        passes: At a row that ends a step, how often the step's rows are gone over. Otherwise 0.
    """

    rates: Float[np.ndarray, " schemes"]
    passes: Int[np.ndarray, " rows"]


class SoftmaxSummary(NamedTuple):
    """What those steps keep. The columns are a 1, and then the features less their ``origin``.

    Attributes:
        curvature, pull: The matrix and the vector of the quadratic that stands for the past.
        sums: The weighted sums of the columns and of their squares, over all rows.
        rows: How many rows with weight those hold.
        step: The clock at the newest of them.
    """

    coefficients: Float[np.ndarray, "*series schemes classes columns"]
    curvature: Float[np.ndarray, "*series schemes classes columns columns"]
    pull: Float[np.ndarray, "*series schemes classes columns"]
    is_known: Bool[np.ndarray, "*series classes"]
    origin: Float[np.ndarray, "*series features"]
    sums: Float[np.ndarray, "*series 2 columns"]
    rows: Float[np.ndarray, "*series"]
    step: Float[np.ndarray, "*series"]


class LongRun(NamedTuple):
    """Statistics of all the rows that each query knows."""

    covariance: Float[np.ndarray, "queries triangle"]
    mean_weight: Float[np.ndarray, " queries"]
    anchors: Float[np.ndarray, "queries 1+features"] | None  # The coefficients of their fit.


class Spans(NamedTuple):
    """Where each series' rows and queries start in a block, and how many they are."""

    row: Int[np.ndarray, " series"]
    rows: Int[np.ndarray, " series"]
    query: Int[np.ndarray, " series"]
    queries: Int[np.ndarray, " series"]
    first_row: Int[np.ndarray, " series"]  # Where its first row stands in its whole history.


class SweepBlock(NamedTuple):
    """A stretch of the sweep. Rows and queries outside the spans are passed over."""

    spans: Spans
    rows: Float[np.ndarray, "rows features+1"]  # The target is last. All cells are finite.
    weights: Float[np.ndarray, " rows"]  # A missing row has zero.
    queries: Float[np.ndarray, "queries features"]  # NaN gives NaN.
    known: Int[np.ndarray, " queries"]  # It counts from the series' first row in the block.
    # Under a decay, how much older each row makes the past, if not by 1.
    gaps: Float[np.ndarray, " rows"] | None = None
    # Under other weights, ages are differences of this, if not of the rows' numbers.
    clock: Int[np.ndarray, " rows"] | None = None
    query_is_next_row: bool = False  # Query q has the features of row known[q].
    one_design: bool = False  # Series that differ only in their targets may share a factorisation.
    # If this is given, rows and queries hold a place in it instead of their features.
    design: Float[np.ndarray, "places features"] | None = None
    # The queries whose coefficients a sweep is to give on the side.
    marked: Bool[np.ndarray, " queries"] | None = None

    @property
    def features(self) -> int:
        return (self.queries if self.design is None else self.design).shape[1]

    def expanded(self) -> "SweepBlock":
        """Replace places in the design by the features themselves."""
        if self.design is None:
            return self
        places, targets = self.rows[:, 0].astype(int), self.rows[:, 1]
        rows = np.column_stack([self.design[places], targets])
        queries = self.design[self.queries[:, 0].astype(int)]
        return self._replace(rows=rows, queries=queries, design=None)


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

        def allocate(name: str) -> np.ndarray:
            dtype = {"shrunk": bool, "status": np.int8}.get(name, float)
            return np.empty((schemes, queries, *cls.cells(name, features, intercept)), dtype)

        wanted = {"values", "shrunk", *keep}
        return cls._make(allocate(name) if name in wanted else None for name in cls._fields)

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
        schemes: slice | np.ndarray = slice(None),
        queries: slice | np.ndarray = slice(None),
    ) -> None:
        """Fill in some of the schemes, or some of the queries."""
        for whole, field in zip(self, part, strict=True):
            if whole is not None:
                whole[schemes, queries] = field

    def rows_first(self) -> "Predictions":
        """Give a view with the axes in the order that users see: queries, outputs, schemes."""
        swapped = self._make(None if field is None else field.swapaxes(0, 1) for field in self)
        return swapped._replace(values=swapped.values.swapaxes(1, 2))


class Answers(NamedTuple):
    """`Predictions` as JAX's arrays, with flags in place of NaN and infinity.

    Attributes:
        is_fitted: Whether there is a prediction. If not, the other fields are finite but void.
        leverage: It is void where the query lies outside the span of the rows.
        is_identified: Whether each of the coefficients is.
        is_outside: Whether the query lies outside that span, if more than those are shrunk.
    """

    values: Float[Array, "schemes queries outputs"]
    is_fitted: Bool[Array, "schemes queries"]
    shrunk: Bool[Array, "schemes queries"]
    leverage: Float[Array, "schemes queries"] | None = None
    coefficients: Float[Array, "schemes queries 1+features"] | None = None
    is_identified: Bool[Array, "schemes queries 1+features"] | None = None
    status: Int[Array, "schemes queries"] | None = None
    is_outside: Bool[Array, "schemes queries"] | None = None

    def only_where(self, is_asked: Bool[Array, "..."]) -> "Answers":
        """Withdraw the predictions where a flag, which is broadcast against them, is false."""
        return self._replace(is_fitted=self.is_fitted & is_asked, shrunk=self.shrunk & is_asked)

    def with_nan(self) -> Predictions:
        """Give them as users see them, in arrays of the same kind."""
        xp = np if isinstance(self.values, np.ndarray) else jnp
        found = {
            "values": xp.where(self.is_fitted[..., None], self.values, np.nan),
            "shrunk": self.shrunk,
            "status": self.status,
        }
        if self.leverage is not None:
            is_outside = self.shrunk if self.is_outside is None else self.is_outside
            leverage = xp.where(is_outside, np.inf, self.leverage)
            found["leverage"] = xp.where(self.is_fitted, leverage, np.nan)
        if self.coefficients is not None and self.is_identified is not None:
            found["coefficients"] = xp.where(self.is_identified, self.coefficients, np.nan)
        return Predictions._make(map(found.get, Predictions._fields))


class Turns(NamedTuple):
    """The rows of a table that each series is to learn from, and to forecast."""

    learn_from: Int[np.ndarray, " series"]
    learn_to: Int[np.ndarray, " series"]
    forecast_from: Int[np.ndarray, " series"]
    forecast_to: Int[np.ndarray, " series"]


class Rounds(NamedTuple, Generic[A]):
    """A table of rows that have been forecast or are about to be."""

    turns: Turns
    forecasts: Float[A, "experts rows"]  # A row has a forecast if its baseline expert has.
    targets: Float[A, " rows"]  # NaN teaches nothing.
    weights: Float[A, " rows"]
    closes: Bool[A, " rows"]  # The row is the last of its time. A time's rows teach together.
    known: Int[A, " rows"]  # For a row to be forecast, the row at which learning stops.
    issued: Float[A, "rows outputs"]  # What was said of the rows before `forecast_from`.


class SimplexSettings(NamedTuple, Generic[A]):
    """See `jwerm.numerics.simplex`. A kernel takes the fields end to end."""

    fading: Float[A, " 1"]  # What the errors keep of their weight at each round.
    prior: Float[A, " experts"]  # The shares that it leans towards,
    first: Float[A, " experts"]  # and those that it starts from.


def empty_summaries(
    problem: LinearProblem, features: int, series: int
) -> Float[np.ndarray, "series schemes cells"]:
    """Build a sweep's state before any rows."""
    shape = series, len(problem.settings.memory)
    if problem.forgetting is not Forgetting.DECAY:
        return np.zeros((*shape, 0))
    if problem.solver is Solver.LEAST_SQUARES:
        return Factor.empty(shape, features + problem.intercept)
    sets = 2 if problem.solver is Solver.SIGNED else 1
    return np.zeros((*shape, sets * moments_size(features + 1)))
