"""A learner moves a grid's fits forward through time, a batch of rows at a time.

A *group* is a set of rows with fits of its own: a series, or a whole pooled panel. Rows and queries
lie group after group. A learner knows nothing of delays or cadences, for each query says how many
rows it may use.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Ragged
from jwerm.errors import InputError
from jwerm.models import row_buffer, widening
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.stamps import QueryStamps, Stamps
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Predictions, Spans, SweepBlock


class Queries(NamedTuple):
    """Rows to predict.

    Attributes:
        known: How many rows of its group each may use. That never decreases.
        counts: How many queries each group has.
        is_next_row: Whether each has the features of the first row that it may not use.
        periods: Each one's period of the refit cadence, if slower cadences are to be judged.
        marked: Those at which a linear model is to give its coefficients on the side.
        stamps: When each comes, if that is known.
        needed_from: The answer to one that knows fewer rows of its group may be left as NaN.
    """

    features: Float[np.ndarray, "queries features"]
    known: Int[np.ndarray, " queries"]
    counts: Int[np.ndarray, " groups"]
    is_next_row: bool = False
    periods: Int[np.ndarray, " queries"] | None = None
    marked: Bool[np.ndarray, " queries"] | None = None
    stamps: QueryStamps | None = None
    needed_from: Int[np.ndarray, " groups"] | None = None

    @classmethod
    def blank(cls, known: Integers, features: int, value: float = np.nan) -> "Queries":
        """Make one query a group, only to bring about the fits to so many rows."""
        return cls(np.full((len(known), features), value, float), known, np.ones_like(known))

    def origins(self) -> Iterator[tuple[int, int, slice]]:
        """Give each run of queries that one fit answers, after its group and its count of rows."""
        keys = self.known + (0 if self.periods is None else self.periods)
        for group, run in ragged.ties(keys, self.counts):
            yield group, int(self.known[run.start]), run


class TimedRows(Stamps, Protocol):
    """Features and then the target, with NaN for a missing value; weights; and times."""

    @property
    def values(self) -> Float[np.ndarray, "rows features+1"]: ...

    @property
    def weights(self) -> Float[np.ndarray, " rows"]: ...


class Batch(NamedTuple):
    """What a learner is given in one step.

    Attributes:
        rows: Those whose targets have just become known, if any, and how many each group has.
        fitted: How many rows each group's fits hold after the step. A cadence keeps the rest
            waiting.
        finished: The groups that will get no more queries, and so need keep no rows.
        pace: The rate of decay that a tuned scheme applies on reaching each row.
    """

    rows: tuple[TimedRows, Int[np.ndarray, " groups"]] | None
    queries: Queries
    fitted: Int[np.ndarray, " groups"]
    finished: Bool[np.ndarray, " groups"] | bool = False
    pace: Float[np.ndarray, " rows"] | None = None


class LearnerState(NamedTuple):
    """Every array has the groups first. One of objects is a cache, which is never saved.

    Attributes:
        summaries: The model's own arrays, or `Ragged` arrays.
        long_run: The moments of all the rows, for a model whose penalties need them.
        buffer: The rows that still carry weight or are not yet used, and always the newest.
        first: How many of each group's rows came before those.
        used: How many rows the latest fit holds.
    """

    summaries: tuple
    long_run: Reals
    buffer: Ragged[BufferedRows]
    first: Integers
    used: Integers

    def receiving(
        self, batch: Batch, ticks: Callable[[Stamps], Integers] | None = None
    ) -> "LearnerState":
        """Put a batch's rows in the buffer. Their ``ticks``, if given, stand for their times."""
        if batch.rows is None:
            return self
        rows, counts = batch.rows
        pace = np.zeros(len(rows.time)) if batch.pace is None else batch.pace
        time = rows.time if ticks is None else ticks(rows)
        buffer = row_buffer.appended(self.buffer, rows.values, rows.weights, time, pace, counts)
        return self._replace(buffer=buffer)

    def without_oldest(self, outlived: Integers | int, finished: Flags | bool) -> "LearnerState":
        """Drop so many of each group's rows, and all those of a finished one."""
        dropped = np.where(finished, self.buffer.counts, outlived)
        return self._replace(buffer=self.buffer.after(dropped), first=self.first + dropped)

    def with_zeros(self, added: int) -> "LearnerState":
        """Give the rows in the buffer so many more features."""
        rows, counts = self.buffer
        rows = rows._replace(values=widening.rows(rows.values, added))
        return self._replace(buffer=Ragged(rows, counts))

    def block(self, queries: Queries, start: Integers, end: Integers) -> SweepBlock:
        """Lay out each group's rows from ``start`` to ``end``, and the queries, for an engine."""
        rows = self.buffer.rows
        first = ragged.starts(self.buffer.counts) + start - self.first
        spans = Spans(first, end - start, ragged.starts(queries.counts), queries.counts, start)
        known = queries.known - ragged.spread(start, queries.counts)
        return SweepBlock(
            spans,
            rows.values,
            rows.weights,
            queries.features,
            known,
            query_is_next_row=queries.is_next_row,
            marked=queries.marked,
        )

    def rows_of(self, group: int, known: int) -> BufferedRows:
        """Give those of a group's first so many rows that are still in the buffer."""
        start = int(self.buffer.counts[:group].sum())
        return ragged.select(self.buffer.rows, slice(start, start + known - self.first[group]))


class Learner(ABC):
    """Every scheme's fit, for every group. A step never changes the state that it is given.

    `Refitting` and `Recursive` implement this for models that think of one series at a time.

    Attributes:
        schemes: How many fits it makes. The weightings vary slowest.
        features: How many features a row has.
        width: How many columns stand for those in a row.
        outputs: How many numbers a fit predicts for a row.
        failure: The latest reason why a fit could not be made.
        overlaps: Whether a thread may run it one block ahead.
    """

    schemes: int
    features: int
    width: int
    outputs = 1
    failure: str | None = None
    overlaps = False

    @abstractmethod
    def init(self, groups: int) -> LearnerState:
        """Give the state before any rows."""

    @abstractmethod
    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        """Take the batch's rows and answer its queries.

        ``want`` names the optional fields of `Predictions` that are needed.
        """

    @abstractmethod
    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """Take over the state of a learner that lacked the last so many features, as if all 0."""

    def with_new_classes(self, state: LearnerState) -> LearnerState:
        """Take over the state of a learner that lacked the last classes."""
        return state

    def answer(
        self, state: LearnerState, queries: Queries, schemes: Integers, want: Collection[str] = ()
    ) -> Predictions:
        """Answer from the latest fits of some schemes. A costly model should ask no others."""
        _, predictions = self.step(state, Batch(None, queries, state.used), want)
        is_whole = np.array_equal(schemes, np.arange(self.schemes))
        return predictions if is_whole else ragged.select(predictions, schemes)

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        """Say how many rows to step by. That must not depend on the length of the history.

        ``abreast`` of the ``series`` move forward side by side.
        """
        return max(8192, 256 * (abreast - 1))

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        """Say what each scheme's latest fit to a group made of its ``"auto"`` sizes."""
        return {}

    def fits(self, state: LearnerState) -> Fits:
        """Give the latest fits as a pytree, whose arrays are NumPy's."""
        raise InputError(
            "This model does not give its fits as a pytree, so they have no parameters and cannot "
            "be traced; choose Linear, Basis, MLP or a flax module, or see fitted.estimators."
        )

    def estimators(self, state: LearnerState) -> Shaped[np.ndarray, "groups schemes"]:
        """Give the latest fits as an array of Python's objects."""
        raise InputError("This model is not an estimator; see fitted.parameters.")

    def restored(self, state: LearnerState) -> LearnerState:
        """Fill the caches of a state that was read from a file."""
        return state

    def require_a_fit(self, found: bool) -> None:
        """Say why, if a whole run has made no prediction."""
        if self.failure and not found:
            raise InputError(f"No fit could be made. {self.failure}")

    def empty(
        self, groups: int, *summaries: np.ndarray | Ragged, long_run: int = 0
    ) -> LearnerState:
        """Make a state with these summaries and no rows."""
        none = np.zeros(groups, np.int64)
        buffer = row_buffer.nothing(self.width, groups)
        return LearnerState(summaries, np.zeros((groups, long_run)), buffer, none, none)
