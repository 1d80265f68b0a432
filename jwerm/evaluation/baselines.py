"""The losses of the simple forecasts that a backtest is judged against.

They take the rows as they are. A baseline that shared the screen would also share its mistakes, and
so hide them.
"""

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.evaluation.survey import Survey
from jwerm.losses import Loss
from jwerm.online.forecasting import ForecastOutput, are_scored
from jwerm.online.naive import naive
from jwerm.online.naive.naive import Naive, Review, Targets

FULL_HISTORY = "full history"
NAMES = FULL_HISTORY, *naive.NAMES


class Baselines:
    """Running totals on the scored rows, for each series."""

    def __init__(self, loss: Loss, score: Loss, found: Survey) -> None:
        series = len(found.rhythm.season)
        self._loss, self._score, self.period = loss, score, found.period
        review = Review.none(series)._replace(rhythm=found.rhythm)
        self._naive = Naive.init(series)._replace(review=review)
        self._totals = np.zeros((len(NAMES) + 1, series))

    def update(self, output: ForecastOutput, unscreened: Reals | None) -> Reals:
        """Give the rows' losses under seasonal naive.

        ``unscreened`` has full history's predictions from the rows as they are, if those differ.
        """
        rows, schedule, full = output.block.rows, output.schedule, output.predicted.baseline
        target = rows.values[:, -1]
        known = schedule.by_series.learnt(
            (schedule.clock(schedule.table), schedule.table.values[:, -1], schedule.table.weights)
        )
        series = schedule.by_series.learnt(schedule.table.series).rows
        self._naive, simple = self._naive.step(
            schedule, Targets._make(known.rows), series, self._loss, reviews=np.empty(0, np.int64)
        )
        if unscreened is not None:
            full = np.where(np.isnan(unscreened), full, unscreened)
        losses = self._score(full, target), *naive_losses(self._score, simple.values, full, target)
        scored = are_scored(output)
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
        if self._score.predicts_probability:  # They are repeated with the best fixed confidence.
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
    if score.predicts_counts:
        values[values == 0] = 0.5
    if score.predicts_probability:  # So would the mean of one class.
        values[1] = np.where(np.isin(mean, (0, 1)), stand_in, mean)
    losses = score(values, target)
    if score.predicts_probability:
        losses[::2] = values[::2] + target - 2 * values[::2] * target
    return losses
