"""From the schemes' predictions to the forecasts that are chosen among, with their safeguards."""

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.errors import InputError
from jwerm.losses import Custom, Poisson
from jwerm.numerics.problems import Answers
from jwerm.online.aggregators.mix import clip_to_domain, shrink_by_leverage
from jwerm.online.recipe import Recipe
from jwerm.online.safeguards.beginning import Caution
from jwerm.online.safeguards.warm_up import Extremes


class Experts:
    """They are the schemes, and for the mix the naive forecasts after those.

    A row has a forecast if the expert for full history has.

    Attributes:
        needs: The outputs of the sweep that it uses, beside the predictions.
    """

    def __init__(self, recipe: Recipe, engine: Engine) -> None:
        self._recipe, self._engine, method = recipe, engine, recipe.method
        self._baseline, self._count = recipe.baseline, recipe.candidates
        # The default's penalties bound every leverage, so it is spared their cost.
        self._tames = recipe.select == "mix" and method.has_leverage and not recipe.is_default
        self.needs = {"leverage"} if self._tames else set()
        if method.is_searched:
            self.needs.add("trouble")

    def checked(self, answers: Answers, extremes: Extremes, targets: Reals) -> Answers:
        """Gains are ratios of losses, and the mix doubts an expert by such a ratio too."""
        predictions = answers.predictions
        for loss in {self._recipe.score, self._recipe.mixed_by}:
            if not isinstance(loss, Custom):
                continue
            values = loss(predictions, targets)
            bad = ~((values >= 0) & (values < np.inf)) & ~np.isnan(predictions - targets)
            if bad.any():
                scheme, row = np.argwhere(bad)[0]
                raise InputError(
                    f"The function {loss.name} is {values[scheme, row]:g} for the prediction "
                    f"{predictions[scheme, row]:g} of the target {targets[row]:g}. A score "
                    "must be finite and 0 or more; make it so, or name another as score."
                )
        if isinstance(self._recipe.method.loss, Poisson):
            return answers._replace(predictions=np.minimum(predictions, extremes.ceiling))
        return answers

    def baseline(self, answers: Answers, wanted: Flags) -> Reals:
        """Full history's predictions of the rows that are ``wanted``, and NaN for the others."""
        baseline = np.where(wanted, answers.predictions[self._baseline], np.nan)
        lacking = np.flatnonzero(np.isnan(baseline) & wanted)
        if lacking.size and self._recipe.method.is_costly:
            longest_first = [*self._recipe.remembering, *self._recipe.preference]
            others = answers.predictions[longest_first][:, lacking]
            baseline[lacking] = others[np.isnan(others).argmin(axis=0), np.arange(lacking.size)]
        return baseline

    def of(
        self,
        answers: Answers,
        baseline: Reals,
        naive: Reals,
        caution: Caution,
        extremes: Extremes,
        rows: Integers,
    ) -> Reals | list[Reals]:
        """Shape (experts, rows). Under gradient tuning, the tuned fit is the only one."""
        recipe, predictions = self._recipe, answers.predictions
        if recipe.method.loss.predicts_scores:
            caution = Caution.none()
        if recipe.tuned is not None:
            tuned = np.where(np.isnan(predictions[-1] + baseline), baseline, predictions[-1])
            tuned[caution.at] = caution.confined(caution.applied(tuned[caution.at]), extremes)
            return [tuned]

        experts = predictions[: self._count]
        if self._tames:
            leverage = np.asarray(answers.leverage)[: self._count]
            experts = shrink_by_leverage(experts, leverage, baseline, recipe.method.loss)
        if recipe.select == "mix":
            experts = self._engine.fence(experts)
        if caution.at.size or recipe.select != "mix":
            experts = np.array(experts)
        own = experts[self._baseline]
        start = np.where(np.isnan(own + baseline), baseline, own)
        if recipe.select != "mix":  # A leader has no fences to keep a lucky short memory in.
            experts[:, caution.at] = caution.confined(experts[:, caution.at], extremes)
            start[caution.at] = caution.confined(start[caution.at], extremes)
        elif recipe.method.is_least_squares:
            start[caution.at] = caution.ridge + 0 * baseline[caution.at]
        if (doubted := caution.doubted()).at.size:
            experts[:, doubted.at] = doubted.applied(experts[:, doubted.at])
            start[doubted.at] = doubted.applied(start[doubted.at])
        every = [*experts[: self._baseline], start, *experts[self._baseline + 1 :]]
        if recipe.select != "mix":
            return every
        # An expert with no forecast is not doubted, so it would wake with an unearned say.
        last, mean, seasonal = naive
        every += [last, mean, np.where(np.isnan(seasonal), last, seasonal)]
        if recipe.mixed_by.domain:
            return clip_to_domain(recipe.mixed_by, np.asarray(every), baseline, rows)
        return every
