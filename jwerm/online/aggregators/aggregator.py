"""What the rules for choosing among schemes have in common.

A *rule* is what ``select`` names. It builds an *aggregator*, the part of the pipeline that makes
one forecast from the *experts*: the schemes' predictions, and perhaps the naive forecasts.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.common.durations import Unit
from jwerm.common.specs import HasSpec
from jwerm.data.rows import Schema
from jwerm.losses import Loss
from jwerm.models.model import Model
from jwerm.online.aggregators.across import FamilyForecasts, FamilyRecords
from jwerm.online.aggregators.fallback import Fallback
from jwerm.online.aggregators.rounds import Record
from jwerm.online.aggregators.tuning import Tuner
from jwerm.online.families.families import Families
from jwerm.online.safeguards.beginning import Caution
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule
from jwerm.online.timeline import Timeline

Taken = TypeVar("Taken", contravariant=True)
"""What a pipeline's predictor says of a block."""


class Candidates(NamedTuple):
    """The schemes that are chosen among, which are the first of those that are fitted.

    Attributes:
        baseline: The place of full history.
        longest_first: The grid's schemes, from the longest memory to the shortest.
        loss: The loss that they are trained on.
        score: The loss that they are judged by.
        may_extrapolate: Whether they give a leverage, and it has no bound.
        families: The experts that a mix has besides.
    """

    count: int
    baseline: int
    longest_first: tuple[int, ...]
    loss: Loss
    score: Loss
    is_least_squares: bool
    may_extrapolate: bool
    families: Families | None = None


class AggregatorState(NamedTuple):
    record: Record
    fallback: Fallback | None = None
    families: FamilyRecords | None = None


class Forecast(NamedTuple):
    """What is issued for a block's rows, in their order.

    Attributes:
        floor: No forecast or lower end lies under it.
        ends: Each interval's lower end, then its upper end. If the values are the codes of classes,
            it has each class's probability instead.
        chosen: The leader's place, or the tuned half-life.
        shares: The experts' shares in the mix, at the rows that were marked. If there are other
            families, these are the shares within the grid's.
    """

    values: Float[np.ndarray, " rows"]
    floor: Float[np.ndarray, " rows"] | float
    ends: Float[np.ndarray, "rows 2*levels"]
    chosen: Float[np.ndarray, " rows"] | None = None
    shares: Float[np.ndarray, "marked experts"] | None = None
    families: FamilyForecasts | None = None

    @classmethod
    def none(cls) -> "Forecast":
        return cls(np.empty(0), -np.inf, np.empty((0, 0)))

    @property
    def table(self) -> Float[np.ndarray, "rows 1+2*levels"]:
        """Each row's forecast, and then the ends of its intervals."""
        return np.column_stack([self.values, self.ends])


class Aggregator(ABC, Generic[Taken]):
    """Makes one forecast of many predictions, and learns which to trust.

    Attributes:
        needs: The optional fields of the learner's predictions that it uses.
    """

    needs: Collection[str] = ()

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates

    @abstractmethod
    def init(self, memories: int) -> AggregatorState | None: ...

    @abstractmethod
    def experts(self, predicted: Taken) -> list[Reals]:
        """Give the forecasts to choose among. This needs no state, so it can run ahead."""

    @abstractmethod
    def step(
        self,
        state: AggregatorState | None,
        schedule: Schedule,
        predicted: Taken,
        experts: list[Reals],
        marked: Flags | None,
    ) -> tuple[AggregatorState | None, Forecast]: ...

    @abstractmethod
    def shares(self, state: AggregatorState | None) -> Float[np.ndarray, "memories experts"] | None:
        """Give each expert's part in the latest forecast, if it is made of experts."""

    def family_shares(
        self, state: AggregatorState | None
    ) -> Float[np.ndarray, "memories families"] | None:
        """Give each family's part in the latest forecast, if there are several."""
        return None

    def _caution(self, predicted: GuardedPredictions) -> Caution:
        """A shrunk fit of the target cannot stand in for a score."""
        return Caution.none() if self.candidates.loss.predicts_scores else predicted.caution

    def _issued(self, values: Reals, predicted: GuardedPredictions) -> Forecast:
        """Fill in the warm-up's forecasts, and let none be negative while no target has been."""
        floor = -np.inf if self.candidates.loss.predicts_scores else predicted.extremes.floor
        floor = predicted.or_interim(np.asarray(floor), "floor")
        values = np.maximum(predicted.or_interim(values, "forecast"), floor)
        return Forecast(values, floor, np.empty((len(values), 0)))


class Rule(HasSpec, ABC):
    """A way to choose among schemes with no look-ahead.

    Attributes:
        name: As ``select`` spells it.
        picks_one: Whether each forecast is one fit's, so that the choice can be kept by row.
    """

    name: ClassVar[str]
    picks_one: ClassVar[bool] = True

    @abstractmethod
    def aggregator(
        self, candidates: Candidates, engine: Engine
    ) -> Aggregator[GuardedPredictions]: ...

    @property
    def tuned(self) -> Unit | None:
        """The unit of the half-life that it tunes, if it tunes one."""
        return None

    def tuner(
        self, model: Model, timeline: Timeline, schema: Schema, engine: Engine
    ) -> Tuner | None:
        return None

    def require(self, model: Model, loss: Loss, score: Loss) -> None:
        """Refuse a model or a loss that it cannot work with."""
        return None
