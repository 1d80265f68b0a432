"""What a backtest found, as its verdict, its plots and its report read it."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Protocol, runtime_checkable

from jwerm.common.arrays import Flags, Reals
from jwerm.common.text import about, counted
from jwerm.data.overlapping import Overlap
from jwerm.data.rows import Schema
from jwerm.evaluation import baselines
from jwerm.evaluation.giveaways import Giveaway
from jwerm.evaluation.remembered import Shares
from jwerm.evaluation.retraining import Retraining
from jwerm.evaluation.schemes import Records
from jwerm.evaluation.scores import NOTABLE, Gains, Losses
from jwerm.evaluation.trail import Trail
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline

OPEN = 0.05
"""While the interval holds a gain this large, the question is open."""


class NamedRows(NamedTuple):
    total: int
    first: list[str]  # The names of the first few.

    def __str__(self) -> str:
        rest = self.total - len(self.first)
        names = ", ".join(self.first) + (f" and {rest:,} more" if rest else "")
        return f"{counted(self.total, 'row')}, at {names}"


@dataclass(frozen=True)
class Findings:
    recipe: Recipe
    timeline: Timeline
    schema: Schema
    engine: str
    rows: int
    steps: int  # Distinct times in the longest history,
    tied: bool  # and whether some of its rows share one.
    losses: Losses  # On all scored rows.
    ordinary: Losses  # On those that are not set aside.
    gains: Gains
    current: str | None
    coverage: dict[float, float]
    schemes: Records
    by_series: Records | None
    retraining: Retraining | None
    half_life: float
    half_life_duration: timedelta | None
    shares: Shares  # Of the latest forecast.
    season: int | None
    failure: str | None
    incomplete: int
    set_aside: NamedRows
    recurred: NamedRows
    clipped: NamedRows
    giveaways: tuple[Giveaway, ...] = ()
    overlap: Overlap | None = None
    design: tuple[str, ...] = ()  # Sentences on the calendar and on the features.
    codes: tuple[str, ...] = ()  # Sentences on the values that were taken for codes.

    @property
    def chooser(self) -> tuple[str, str]:
        """What made the forecast, and how."""
        return self.recipe.rule.wording

    @property
    def baseline_names(self) -> dict[str, str]:
        """As a sentence has them."""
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
        return self.gains.is_memory and (gain.estimate >= NOTABLE or gain.high >= OPEN)

    @property
    def is_exact(self) -> bool:
        """Whether the forecast and full history both have no loss but rounding."""
        return self.gains.baseline == (0, 0, 0)

    @property
    def full_history(self) -> float:
        """Its loss on the ordinary rows."""
        return float(self.ordinary.schemes[self.recipe.baseline])

    @property
    def has_wild_rows(self) -> bool:
        """Whether some scored rows are not ordinary."""
        return self.ordinary.rows < self.losses.rows

    @property
    def has_many_memories(self) -> bool:
        return self.schema.count > 1 and not self.timeline.shared

    @property
    def kinds(self) -> str:
        """What a panel is made of."""
        return "targets" if self.schema.many_targets else "series"

    @property
    def step(self) -> str:
        """What a half-life counts."""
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
    def findings(self) -> Findings: ...

    @property
    def trail(self) -> Trail: ...

    @property
    def by_series(self) -> Records | None: ...

    @property
    def near_best(self) -> Flags: ...

    def interval(self, level: float) -> tuple[Reals, Reals]: ...
