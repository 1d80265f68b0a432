"""What a run fits, how it chooses among the fits, and what intervals it gives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Integers, is_traced
from jwerm.common.checks import count, parameter, require_concrete, whole
from jwerm.common.durations import Unit
from jwerm.errors import InputError
from jwerm.losses import Loss, LossChoice, Multinomial, require_loss
from jwerm.models.model import Model
from jwerm.models.multinomial.model import as_classifier
from jwerm.models.named import ModelChoice, require_model
from jwerm.online.aggregators.aggregator import Candidates, Rule
from jwerm.online.aggregators.mix import MIX
from jwerm.online.families.families import Families
from jwerm.online.timeline import Timeline
from jwerm.weights import (
    Expanding,
    Family,
    Weights,
    counts_time,
    has_traced_parameters,
    require_weights,
)

KEPT = "predictions", "coefficients", "leverage"
"""What a user may ask to keep of every scheme at every row."""
MIXED = "mix_coefficients"
"""A backtest can also keep the coefficients behind its forecast."""
KEPT_BY_BACKTEST = *KEPT, MIXED


@dataclass(frozen=True)
class Recipe:
    """A scheme is a weighting crossed with one of the model's settings, which vary fastest.

    Attributes:
        loss: The loss to train on.
        score: The loss to report and to choose by.
        max_rows: Whatever is refitted from rows sees no more than so many of the newest.
        rule: How a forecast is made from the schemes' predictions, if one is.
        levels: Those of its intervals, in per cent and ascending.
        title: What a report calls the grid, if not by its own name.
        families: The experts that are mixed with the grid's mix, if any.
    """

    weights: Weights
    model: Model
    loss: Loss
    score: Loss
    seeds: tuple[int, ...] = (0,)
    max_rows: int | None = None
    rule: Rule = MIX
    levels: tuple[float, ...] = ()
    title: str = ""
    families: Families | None = None

    @classmethod
    def checked(
        cls,
        weights: Weights,
        model: ModelChoice,
        loss: LossChoice = None,
        seed: Numbers | None = 0,
        max_rows: int | None = None,
    ) -> "Recipe":
        """Make one from a user's arguments."""
        require_concrete(seed=seed, max_rows=max_rows)
        remedy = "a whole number from 0 to 2**31 - 1"
        seeds = parameter("seed", 0 if seed is None else seed, whole(0, 2**31 - 1), remedy)
        named_loss = None if loss is None else require_loss("loss", loss)
        if named_loss is not None and not named_loss.has_slope:
            raise InputError(
                f"The loss {named_loss.name} has no slope to learn from; train on another, such "
                "as logistic, and give this one as a backtest's score."
            )
        own_model = require_model(model, named_loss)
        if isinstance(named_loss, Multinomial):
            own_model = as_classifier(own_model, named_loss)
        if named_loss is not None and named_loss.outputs > 1 and not own_model.takes_vector_loss:
            raise InputError(
                f"The loss takes {named_loss.outputs} outputs, and {type(own_model).__name__} "
                "predicts one; choose MLP or a flax module."
            )
        own_loss = own_model.checked_loss(named_loss)
        if len(seeds) > 1 and not own_model.crosses_seeds:
            raise InputError(f"seed is {seed!r:.60}, but only networks cross seeds; give one.")
        return cls(
            require_weights(weights),
            own_model,
            own_loss,
            own_loss,
            tuple(seeds.astype(int).tolist()),
            None if max_rows is None else count("max_rows", max_rows),
        )

    def untraced(self) -> "Recipe":
        """Give this recipe to a call that JAX cannot trace, or refuse."""
        if self.is_traced:
            raise InputError(
                "The weights, the model or the loss hold a value that is traced by JAX, but this "
                "function streams real rows; call it outside jit, vmap and grad, or use fit, "
                "walk_forward or walk_forward_risk."
            )
        return self

    def families_on(self, timeline: Timeline) -> Families | None:
        """A layer with no units adds nothing, unless it pools series that have their own models."""
        borrows = timeline.shared and not timeline.pooled
        if self.families is None or self.families.is_nonlinear or borrows:
            return self.families
        return replace(self.families, has_layer=False)

    def alone(self, scheme: Weights) -> "Recipe":
        """Give the recipe of a baseline: one weighting, under the plain form of the model."""
        model, seeds = self.model.plain(), self.seeds[:1]
        return Recipe(scheme, model, self.loss, self.score, seeds, self.max_rows)

    def with_full_history(self) -> "Recipe":
        """Add full history to the grid, if no scheme of it remembers everything."""
        has_it = any(family.forgets_nothing.any() for family in self.weights.families)
        weights = self.weights if has_it else self.weights + Expanding()
        return replace(self, weights=weights, model=self.model.with_full_history())

    def wanted(
        self, keep: str | Iterable[str] | None, kept: tuple[str, ...] = KEPT
    ) -> frozenset[str]:
        """Check the names of the outputs that a user asks to keep."""
        names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        if unknown := [name for name in names if name is not None and name not in kept]:
            raise InputError(f"keep names {unknown[0]!r:.60}; choose from {', '.join(kept)}.")
        given = {"coefficients": self.model.has_coefficients, "leverage": self.model.has_leverage}
        for name, is_given in (given | {MIXED: self.model.has_coefficients}).items():
            if name in names and not is_given:
                raise InputError(
                    f"keep names {name}, but {self.model.name} gives none; leave that out."
                )
        return frozenset(name for name in kept if name in names)

    @cached_property
    def settings(self) -> int:
        """How many settings each weighting is crossed with."""
        columns = self.model.settings(self.seeds).values()
        return max(map(len, columns), default=1)

    @property
    def is_traced(self) -> bool:
        """Whether JAX is tracing any parameter of the grid, the model or the loss."""
        given = vars(self.model), vars(self.loss), vars(self.score)
        return has_traced_parameters(self.weights) or is_traced(given)

    @property
    def schemes(self) -> int:
        return len(self.weights) * self.settings

    @property
    def remembering(self) -> Integers:
        """The places of the fitted schemes that forget nothing. The first is the baseline."""
        whole = self.with_full_history()
        first = np.concatenate([own.forgets_nothing for own in whole.weights.families]).argmax()
        settings = np.flatnonzero(np.broadcast_to(whole.model.remembering, whole.settings))
        return first * self.settings + settings

    @cached_property
    def memories(self) -> Weights:
        """The weights that the schemes amount to. Each serves `schemes_a_memory` in a row."""
        return self.model.memories(self.weights)

    @property
    def schemes_a_memory(self) -> int:
        return self.schemes // len(self.memories)

    @cached_property
    def baseline(self) -> int:
        """The place of full history. In the default that is plain least squares."""
        return int(self.remembering[0])

    @property
    def candidates(self) -> int:
        """How many schemes are chosen among: the grid's, and full history if it lacks that."""
        return max(self.schemes, self.baseline + 1)

    @property
    def longest_first(self) -> tuple[int, ...]:
        """The schemes from the longest memory to the shortest, as far as their parameters tell."""
        lengths = []
        for family in self.memories.families:
            given = family.parameters
            length = given.get("size", 3 * given.get("half_life", 0))
            lengths.append(np.where(family.forgets_nothing, np.inf, length))
        each = np.hstack(lengths).repeat(self.schemes_a_memory)
        return tuple(np.argsort(-each, kind="stable").tolist())

    @property
    def choice(self) -> Candidates:
        """What the rule's aggregator must know."""
        return Candidates(
            count=self.candidates,
            baseline=self.baseline,
            longest_first=self.longest_first,
            loss=self.loss,
            score=self.score,
            is_least_squares=self.is_least_squares,
            may_extrapolate=self.model.has_leverage and not self.model.bounds_leverage,
        )

    @property
    def tuned(self) -> Unit | None:
        """The unit of the half-life that the rule tunes, if it tunes one."""
        return self.rule.tuned

    @property
    def forgets(self) -> bool:
        remembers = all(family.forgets_nothing.all() for family in self.weights.families)
        return self.tuned is not None or not (remembers and np.all(self.model.remembering))

    @property
    def counts_time(self) -> bool:
        return counts_time(self.weights) or self.tuned is Unit.TIME or self.model.counts_time

    @property
    def is_least_squares(self) -> bool:
        return self.model.is_least_squares(self.loss)

    @property
    def is_searched(self) -> bool:
        return self.model.is_searched(self.loss)

    def is_capped(self, family: Family) -> bool:
        """Whether ``max_rows`` binds a family."""
        return self.model.is_capped(family, self.loss)
