"""What a backtest fits, how it chooses, and what intervals it gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jwerm.common.checks import choice
from jwerm.common.durations import Unit
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Logistic, Loss, require_loss
from jwerm.models.linear.model import Penalties
from jwerm.models.method import Method
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.options import require_levels, require_max_rows
from jwerm.weights import Expanding, Exponential, Weights, counts_time, require_weights

# The grid must not depend on how many rows are still to come. It counts distinct times, so that a
# pooled panel remembers as far back as a single series.
HALF_LIVES = (*(f"{2**k} steps" for k in range(14)), np.inf)
ANCHORS_AND_RIDGES = ((0.02, 0), (2, 0), (16, 0), (128, 0), (2, 32), (0, 2))
TUNED_SETTING = 1
# Under any other loss a fit costs as much as its rows, so there are fewer, and long ones wait.
SEARCHED_ANCHORS_AND_RIDGES = ((0.02, 0), (2, 0), (32, 0), (0, 1))
PATIENCE = 64


@dataclass(frozen=True)
class Recipe:
    weights: Weights
    method: Method
    score: Loss
    is_default: bool  # Whether the grid and the penalties are jwerm's own.
    select: str | Gradient
    levels: tuple[float, ...]
    max_rows: int | None

    @classmethod
    def of(
        cls,
        weights: Any,
        model: Any,
        loss: Any,
        score: Any,
        seed: Any,
        select: Any,
        level: Any,
        max_rows: Any,
    ) -> "Recipe":
        grid = Exponential(HALF_LIVES) if weights is None else require_weights(weights)
        if not isinstance(select, Gradient):
            choice("select", select, ("mix", "leader", "gradient"), "a jwerm.Gradient")
        select = Gradient() if select == "gradient" else select
        rest = select, require_levels(level), require_max_rows(max_rows)
        method = Method.of(model, loss, seed)
        score = method.loss if score is None else require_loss("score", score)
        if rest[1] and isinstance(method.loss, Logistic):
            raise InputError(
                "level asks for intervals, but under the logistic loss the forecast is itself a "
                "probability; leave it out."
            )
        if isinstance(select, Gradient) and not (method.is_least_squares and score == SQUARED):
            raise InputError(
                'Gradient tuning is for Linear under the squared loss; select "mix" or "leader".'
            )
        if weights is None and (model is None or (isinstance(model, str) and method.is_linear)):
            return cls(grid, _default(method), score, True, *rest)
        if isinstance(select, Gradient) and (
            method.count > 1 or method.penalties.radius[0] < np.inf
        ):
            raise InputError(
                "Gradient tuning moves the half-life alone; give the model one ridge, one anchor "
                "and no radius."
            )
        return cls(grid, method, score, False, *rest)

    @property
    def mixed_by(self) -> Loss:
        return self.score if self.score.has_slope else self.method.loss

    @property
    def plain_method(self) -> Method:
        """For one scheme by itself: the model's first setting, or in the default no penalty."""
        return Method.of(None, self.method.loss, 0) if self.is_default else self.method.first()

    @property
    def outputs(self) -> int:
        """How many numbers are said of a row: its forecast, and the two ends of each interval."""
        return 1 + 2 * len(self.levels)

    @property
    def schemes(self) -> int:
        return len(self.weights) * self.method.count

    @property
    def candidates(self) -> int:
        """How many schemes are chosen among: the grid's, and full history if it lacks that."""
        return max(self.schemes, self.baseline + 1)

    @property
    def forgets(self) -> bool:
        return bool(self.tuned) or not all(f.forgets_nothing.all() for f in self.weights.families)

    @property
    def counts_time(self) -> bool:
        tuned = self.tuned
        return counts_time(self.weights) or (tuned is not None and tuned[0] is Unit.TIME)

    @property
    def remembering(self) -> np.ndarray:
        """The fitted schemes that forget nothing. The first is the baseline, full history.

        In the default that is plain least squares, for full history is its own anchor.
        """
        flags = np.concatenate([f.forgets_nothing for f in self.fitted_weights.families])
        return flags.argmax() * self.method.count + np.arange(self.method.count)

    @property
    def baseline(self) -> int:
        return int(self.remembering[0])

    @property
    def fitted_weights(self) -> Weights:
        """The grid, and full history if it lacks that."""
        has_it = any(family.forgets_nothing.any() for family in self.weights.families)
        return self.weights if has_it else self.weights + Expanding()

    @property
    def tuned(self) -> tuple[Unit, Penalties] | None:
        """The unit and the setting of the scheme that gradient descent tunes."""
        if not isinstance(self.select, Gradient):
            return None
        at = TUNED_SETTING * self.is_default
        return self.select.first[1], Penalties._make(v[at : at + 1] for v in self.method.penalties)

    @property
    def preference(self) -> tuple[int, ...]:
        """The schemes from the longest memory to the shortest, as far as their parameters tell."""
        lengths = []
        for family in self.weights.families:
            given = family.parameters
            length = given.get("size", 3 * given.get("half_life", 0))
            lengths.append(np.where(family.forgets_nothing, np.inf, length))
        return tuple(
            np.argsort(-np.hstack(lengths).repeat(self.method.count), kind="stable").tolist()
        )


def _default(method: Method) -> Method:
    pairs = ANCHORS_AND_RIDGES if method.is_least_squares else SEARCHED_ANCHORS_AND_RIDGES
    # A row is worth at most an eighth as much curvature under the logistic loss.
    anchor, ridge = np.array(pairs, dtype=float).T / (8 if isinstance(method.loss, Logistic) else 1)
    chosen = Penalties(ridge, anchor, np.full(len(ridge), np.inf))
    return replace(method, chosen=chosen, patience=PATIENCE)
