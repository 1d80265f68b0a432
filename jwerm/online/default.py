"""The default: what a backtest fits when it is told neither the weights nor the model."""

from dataclasses import replace

import numpy as np

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Integers, Reals
from jwerm.common.checks import choice, parameter
from jwerm.errors import InputError
from jwerm.losses import Loss, LossChoice, require_loss
from jwerm.models.kalman.model import can_filter, usual_error
from jwerm.models.learner import Learner
from jwerm.models.linear.convex_schemes import Refits
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.models.linear.model import Linear
from jwerm.models.linear.penalties import Penalties, penalty_scale
from jwerm.models.linear.wide import WIDE, WideLearner
from jwerm.models.model import Setup
from jwerm.models.multinomial.model import LinearClassifier, OnlineSoftmax
from jwerm.models.named import ModelChoice, has_no_settings
from jwerm.online.aggregators.aggregator import Rule
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.aggregators.leader import LEADER
from jwerm.online.aggregators.mix import MIX
from jwerm.online.families.families import Families
from jwerm.online.recipe import Recipe
from jwerm.weights import Expanding, Exponential, Weights

# The grid must not depend on how many rows are still to come. It counts distinct times, so that a
# pooled panel remembers as far back as a single series.
MEMORIES = Exponential([*(f"{2**k} steps" for k in range(14)), np.inf])
ANCHORS_AND_RIDGES = (0.02, 0), (2, 0), (16, 0), (128, 0), (2, 32), (0, 2)
# Under any other loss a fit costs as much as its rows, so there are fewer.
SEARCHED_ANCHORS_AND_RIDGES = (0.02, 0), (2, 0), (32, 0), (0, 1)
# The variances that a filter's level and slopes gain at each step, by its error's persistence.
DRIFTS = (0, 0), (1e-3, 1e-5), (0, 1e-3), (0.3, 1e-4), (0.1, 0.03)
PERSISTENCES = np.array([0, 0.6, 0.92])
ERRORS = tuple(zip(PERSISTENCES.tolist(), usual_error(PERSISTENCES).tolist(), strict=True))
BANK = tuple((*drift, *error) for drift in DRIFTS for error in ERRORS)
CLASS_MEMORIES = Exponential([*(f"{4**k} steps" for k in range(2, 7)), np.inf])
RULES = {"mix": MIX, "leader": LEADER, "gradient": Gradient()}


class ShrunkLinear(Linear):
    """The linear model under a few pairs of penalties, which are not crossed."""

    bounds_leverage = True
    refits = Refits(patience=16, baseline_patience=2048, baseline_longest_step=1 / 32, half_lives=8)
    expected_statuses = ("separable",)  # Its shortest memories meet stretches of one class.

    def __init__(self, loss: Loss) -> None:
        pairs = ANCHORS_AND_RIDGES if loss.is_squared else SEARCHED_ANCHORS_AND_RIDGES
        # A row is worth at most an eighth as much curvature under the logistic loss.
        anchor, ridge = np.transpose(pairs) / (8 if loss.predicts_probability else 1)
        super().__init__(ridge, anchor)
        self._is_squared = loss.is_squared

    @property
    def penalties(self) -> Penalties:
        return Penalties(self.ridge, self.anchor, self.radius.repeat(len(self.ridge)))

    @property
    def tuned_setting(self) -> Penalties:
        return self.penalties.at(1)

    def scaled_penalties(self, features: int, rows_a_step: float) -> dict[str, Reals]:
        if not self._is_squared:
            return {}
        scale = penalty_scale(features, rows_a_step)
        return {"ridge": scale * self.ridge, "anchor": scale * self.anchor}

    def learner(self, weights: Weights, setup: Setup, only: Integers | None = None) -> Learner:
        if not self._is_squared:
            return super().learner(weights, setup, only)
        tuned = None if setup.tuned is None else self.tuned_setting
        kind = WideLearner if tuned is None and setup.features >= WIDE else LeastSquaresLearner
        return kind(weights, self.penalties, True, setup, tuned, only, scales=tuned is None)

    def plain(self) -> Linear:
        return Linear()

    def __repr__(self) -> str:
        return "the default: linear"


def forecasting_recipe(
    weights: Weights | None,
    model: ModelChoice,
    *,
    loss: LossChoice,
    score: LossChoice,
    select: str | Rule,
    level: Numbers | None,
    max_rows: int | None,
    seed: Numbers,
) -> Recipe:
    """Check the arguments of a backtest or a forecaster, and fill in the default."""
    recipe = Recipe.checked(MEMORIES if weights is None else weights, model, loss, seed, max_rows)
    if not isinstance(select, Rule):
        select = RULES[choice("select", select, tuple(RULES), "a jwerm.Gradient")]
    if weights is None and recipe.loss.predicts_classes:
        recipe = replace(recipe, weights=CLASS_MEMORIES)
        if has_no_settings(model) and isinstance(recipe.model, LinearClassifier):
            recipe = replace(recipe, model=OnlineSoftmax())
    elif weights is None and recipe.model.forgets_by_itself:
        recipe = replace(recipe, weights=Expanding())
    elif weights is None and has_no_settings(model) and recipe.model.has_coefficients:
        shrunk = ShrunkLinear(recipe.loss)
        title = f"the default: {len(MEMORIES)} half-lives, each with {len(shrunk.ridge)} penalties"
        recipe = replace(recipe, model=shrunk, title=title)
        if not select.picks_one and can_filter(recipe.loss):
            recipe = replace(recipe, families=Families(BANK, True, model is None))
    own_score = recipe.loss if score is None else require_loss("score", score)
    if (outputs := max(recipe.loss.outputs, own_score.outputs)) > 1:
        raise InputError(
            f"The loss takes {outputs} outputs, and a forecast is one; use fit or walk_forward."
        )
    if recipe.loss.predicts_classes != own_score.predicts_classes:
        raise InputError(
            f"The loss is {recipe.loss.name} and the score is {own_score.name}, but classes are "
            "trained and scored by the multinomial loss alone; give that as the loss, and no score."
        )
    if recipe.loss.predicts_classes and select.picks_one:
        raise InputError(f"select is {select.name}, but classes are always mixed; leave it out.")
    levels = checked_levels(level, recipe.loss)
    select.require(recipe.model, recipe.loss, own_score)
    return replace(recipe, score=own_score, rule=select, levels=levels).untraced()


def checked_levels(level: Numbers | None, loss: Loss) -> tuple[float, ...]:
    if level is None or (isinstance(level, list | tuple) and not level):
        return ()
    remedy = "a percentage above 1 and under 100, such as 90"
    levels = parameter("level", level, lambda v: (v > 1) & (v < 100), remedy)
    if loss.predicts_probability:
        raise InputError(
            f"level asks for intervals, but under the {loss.kind} loss the forecast is itself a "
            "probability; leave it out."
        )
    return tuple(np.unique(levels).tolist())
