"""What a backtest found, as its verdict, its plots and its report read it."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Protocol, runtime_checkable

from jwerm.common.arrays import Flags, Reals
from jwerm.common.text import about, counted
from jwerm.data.design.reading import Built
from jwerm.data.overlapping import Overlap
from jwerm.data.rows import Schema
from jwerm.evaluation import baselines
from jwerm.evaluation.changes.table import Changes
from jwerm.evaluation.comparisons import Gains
from jwerm.evaluation.giveaways import Giveaway
from jwerm.evaluation.retraining import Retraining
from jwerm.evaluation.schemes import Records
from jwerm.evaluation.scores import NOTABLE, Losses
from jwerm.evaluation.shares import Shares
from jwerm.evaluation.trail import Trail
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline

WORTHWHILE = 0.05
"""While the confidence interval holds a gain this large, forgetting is not ruled out."""


class NamedRows(NamedTuple):
    """How many rows there are in ``total``, and the names of the ``first`` few."""

    total: int
    first: list[str]

    def __str__(self) -> str:
        rest = self.total - len(self.first)
        names = ", ".join(self.first) + (f" and {rest:,} more" if rest else "")
        return f"{counted(self.total, 'row')}, at {names}"


@dataclass(frozen=True)
class Findings:
    """The fields that are not listed are as in a `jwerm.Backtest`.

    Attributes:
        built: The table as it was read, without its values.
        steps: How many distinct times the longest history has.
        tied: Whether some of its rows share a time.
        losses: The mean losses on all the scored rows.
        ordinary: Those on the rows that are not set aside.
        current: The name of the user's present scheme, if one was given.
        shares: The shares in the latest forecast.
        failure: The latest reason why a fit could not be made.
        incomplete: How many rows have a missing value.
        design: Sentences on the calendar and its holes, and on how the features were made.
        codes: Sentences on the values that were taken for codes.
    """

    built: Built
    recipe: Recipe
    timeline: Timeline
    schema: Schema
    engine: str
    rows: int
    steps: int
    tied: bool
    losses: Losses
    ordinary: Losses
    gains: Gains
    current: str | None
    coverage: dict[float, float]
    schemes: Records
    by_series: Records | None
    retraining: Retraining | None
    half_life: float
    half_life_duration: timedelta | None
    shares: Shares
    experts: Records
    sources: dict[str, float]
    season: int | None
    failure: str | None
    incomplete: int
    set_aside: NamedRows
    recurred: NamedRows
    clipped: NamedRows
    changes: Changes
    giveaways: tuple[Giveaway, ...] = ()
    overlap: Overlap | None = None
    design: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()

    @property
    def baseline_names(self) -> dict[str, str]:
        """What a sentence calls each baseline."""
        season = f"seasonal naive ({counted(self.season or 0, self.step)} back)"
        names = "full history", "repeating the last value", "the running mean", season
        return dict(zip(baselines.NAMES, names, strict=True))

    @property
    def strongest(self) -> str:
        """The baseline with the least loss. Full history wins a tie."""
        losses = self.losses.baselines
        least = min(losses.values())
        return next(name for name, loss in losses.items() if not loss > least * (1 + 1e-9))

    @property
    def best_in_hindsight(self) -> tuple[int, str]:
        """The place and label of the best scheme on ordinary rows, full history included."""
        best = int(self.ordinary.schemes[: self.recipe.candidates].argmin())
        return best, str(self.schemes.label[best]) if best < len(self.schemes) else "full history"

    @property
    def may_gain(self) -> bool:
        """Whether a notable gain from forgetting is still possible."""
        gain = self.gains.remembering
        return self.gains.is_memory and (gain.estimate >= NOTABLE or gain.high >= WORTHWHILE)

    @property
    def is_exact(self) -> bool:
        """Whether the forecast and full history both have no loss but rounding."""
        return self.gains.baseline == (0, 0, 0)

    @property
    def full_history_loss(self) -> float:
        """The loss of full history on the ordinary rows."""
        return float(self.ordinary.schemes[self.recipe.baseline])

    @property
    def has_outliers(self) -> bool:
        """Whether some of the scored rows were set aside."""
        return self.ordinary.rows < self.losses.rows

    @property
    def has_many_memories(self) -> bool:
        return self.schema.count > 1 and not self.timeline.shared

    @property
    def kinds(self) -> str:
        """The word for what a panel is made of."""
        return "targets" if self.schema.many_targets else "series"

    @property
    def step(self) -> str:
        """The word for what a half-life counts."""
        return "time step" if self.tied else "row"

    def steps_in_words(self, steps: float) -> str:
        return about(steps, self.step)


@runtime_checkable
class Result(Protocol):
    """The part of a `jwerm.Backtest` that is shown."""

    forecast: Reals
    schemes: Records
    coverage: dict[float, float]

    @property
    def _findings(self) -> Findings: ...

    @property
    def scored(self) -> Flags: ...

    @property
    def trail(self) -> Trail: ...

    @property
    def by_series(self) -> Records | None: ...

    @property
    def near_best(self) -> Flags: ...

    def interval(self, level: float) -> tuple[Reals, Reals]: ...


def findings_of(result: Result) -> Findings:
    """Give the package's own record of a result, which is no part of its public interface."""
    return result._findings
