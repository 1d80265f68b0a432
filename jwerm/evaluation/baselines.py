"""The losses of the simple forecasts that a backtest is judged against.

They take the rows as they are. A baseline that shared the screen would also share its mistakes, and
so hide them.
"""

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.data.rows import Rows
from jwerm.evaluation.survey import Survey
from jwerm.losses import Logistic, Loss, Poisson
from jwerm.online.naive import naive
from jwerm.online.naive.naive import Naive, Review, Targets
from jwerm.online.pipeline import Step
from jwerm.online.walker import Walker

FULL_HISTORY = "full history"
NAMES = FULL_HISTORY, *naive.NAMES


class Baselines:
    """Running totals on the scored rows, for each series.

    Args:
        full_history: Fits it to the rows as they are, if the screen changes any.
    """

    def __init__(self, loss: Loss, score: Loss, found: Survey, full_history: Walker | None) -> None:
        series = len(found.rhythm.season)
        self._loss, self._score, self.period = loss, score, found.period
        review = Review.none(series)._replace(rhythm=found.rhythm)
        self._naive, self.full_history = Naive.start(series)._replace(review=review), full_history
        self._totals = np.zeros((len(NAMES) + 1, series))

    def add(self, rows: Rows, step: Step) -> Reals:
        """Gives the rows' losses under seasonal naive."""
        turn, target, full = step.fitted.schedule, rows.values[:, -1], step.fitted.baseline
        known = turn.by_series.learnt(
            (turn.clock(turn.table), turn.table.values[:, -1], turn.table.weights)
        )
        series = turn.by_series.learnt(turn.table.series).rows
        self._naive, simple = self._naive.follow(
            turn, Targets._make(known.rows), series, self._loss, reviews=np.empty(0, np.int64)
        )
        if self.full_history is not None:
            unscreened = self.full_history.advance(rows, ()).predictions[0]
            full = np.where(np.isnan(unscreened), full, unscreened)
        losses = self._score(full, target), *naive_losses(self._score, simple.values, full, target)
        scored = step.scored(rows)
        weights = rows.score_weights * scored
        for totals, values in zip(self._totals, (*losses, 1), strict=True):
            terms = np.where(scored, weights * values, 0)
            totals += (
                terms.sum() if len(totals) == 1 else np.bincount(rows.series, terms, len(totals))
            )
        return losses[-1]

    def losses(self, series: int | None = None) -> dict[str, float]:
        """The means, of one series or of all."""
        totals = self._totals.sum(axis=1) if series is None else self._totals[:, series]
        return self.named(totals[:-1] / (totals[-1] or np.nan))

    def named(self, means: Reals) -> dict[str, float]:
        """From means in the order of `NAMES`."""
        found = dict(zip(NAMES, means.tolist(), strict=True))
        if isinstance(self._score, Logistic):  # They are repeated with the best fixed confidence.
            for name in "last value", "seasonal":
                found[name] = float(self._score(found[name], found[name]))
        if self.period is None:
            del found["seasonal"]
        return found


def naive_losses(score: Loss, forecasts: Reals, stand_in: Reals, target: Reals) -> Reals:
    """Shape (3, rows). Seasonal naive falls back on the last value, and that on the stand-in.

    A repeated target would often have an infinite loss under two of the losses. Under log loss it
    is given as the chance of a change instead, which `Baselines.named` makes a loss of.
    """
    last, mean = np.where(np.isnan(forecasts[:2]), stand_in, forecasts[:2])
    values = np.stack([last, mean, np.where(np.isnan(forecasts[2]), last, forecasts[2])])
    if isinstance(score, Poisson):
        values[values == 0] = 0.5
    if isinstance(score, Logistic):  # So would the mean of one class.
        values[1] = np.where(np.isin(mean, (0, 1)), stand_in, mean)
    losses = score(values, target)
    if isinstance(score, Logistic):
        losses[::2] = values[::2] + target - 2 * values[::2] * target
    return losses
