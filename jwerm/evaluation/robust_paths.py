"""Robust standard errors for a whole table: each series and scheme in turn."""

from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, is_complete
from jwerm.common.blas import one_blas_thread
from jwerm.common.durations import Unit
from jwerm.common.progress import running
from jwerm.common.ragged import Index
from jwerm.data.rows import Data
from jwerm.evaluation.ages import Ages
from jwerm.models.linear.robust.errors import Fits, robust_errors, working_bytes
from jwerm.models.linear.robust.memory import Memory, Scheme
from jwerm.models.linear.robust.terms import History
from jwerm.numerics.layouts import Factor
from jwerm.weights import Weights


def robust_bytes(ages: Ages, schemes: int, size: int) -> int:
    """Estimate the memory that the factors of all dates take, and the work on one series."""
    factors = 8 * int(ages.steps.sum()) * schemes * size * (size + 4)
    return factors + working_bytes(int(ages.steps.max()), size)


class RobustPaths:
    """Keeps the factor of each date's fits, and then goes over the rows again for their scores."""

    def __init__(self, data: Data, ages: Ages, weights: Weights, intercept: bool) -> None:
        self._data, self._ages, self._weights, self._intercept = data, ages, weights, intercept
        self._order = np.arange(len(data))[ages.order]
        # The dates are numbered through one series after another.
        self._closes = ragged.closes(ages.clock(Unit.STEPS), ages.counts)
        self._date = ragged.unsorted(self._closes.cumsum() - self._closes, self._order)
        size = data.schema.width + intercept
        self._pivots = np.empty((self._closes.sum(), len(weights), size))
        self._upper = np.empty((*self._pivots.shape, size + 1))

    def keep(self, at: Index, fit: Factor) -> None:
        """Take the fits that end with some rows of the input."""
        dates = self._date[at]
        last = np.flatnonzero(np.diff(dates, append=-1))
        totals = np.where(fit.total[last] > 0, fit.total[last], np.inf)
        self._pivots[dates[last]] = fit.pivots[last] / totals[..., None]
        self._upper[dates[last]] = fit.upper[last]

    def of(
        self,
        errors: str,
        lags: int | None,
        is_wanted: Bool[np.ndarray, "rows schemes coefficients"],
        progress: bool,
    ) -> tuple[
        Float[np.ndarray, "rows schemes coefficients"],
        Float[np.ndarray, "rows schemes"],
        Int[np.ndarray, "rows schemes"],
    ]:
        """Give the standard errors, their degrees of freedom and their lags."""
        ages, shape = self._ages, self._pivots.shape
        found = np.full(shape, np.nan), np.full(shape[:2], np.nan), np.zeros(shape[:2], np.int64)
        is_wanted, schemes = is_wanted[self._order[self._closes]], self._schemes()
        with one_blas_thread(), running(len(self._order) * len(schemes), progress) as bar:
            for start, count in zip(ragged.starts(ages.counts), ages.counts, strict=True):
                at = self._order[start : start + count]
                if not count or not len((history := self._history(at)).date):
                    continue
                dates = slice(self._date[at[0]], self._date[at[-1]] + 1)
                for g, (scheme, ticks) in enumerate(schemes):
                    done = start * len(schemes) + g * count
                    bar.begin(slice(done, done + count))
                    fits = Fits(self._pivots[dates, g], self._upper[dates, g], is_wanted[dates, g])
                    own = robust_errors(history, Memory(scheme, ticks[dates]), fits, errors, lags)
                    for whole, part in zip(found, own, strict=True):
                        whole[dates, g] = part
        standard_errors, freedom, lags_used = found
        return standard_errors[self._date], freedom[self._date], lags_used[self._date]

    def _schemes(self) -> list[tuple[Scheme, Integers]]:
        """Give each scheme, with the dates' ticks on its clock."""
        schemes = []
        for family in self._weights.families:
            ticks = self._ages.clock(family.unit, family.scale)[self._closes]
            age = partial(self._ages.in_unit, unit=family.unit, scale=family.scale)
            schemes += [(Scheme(family[g].families[0], age), ticks) for g in range(len(family))]
        return schemes

    def _history(self, at: Integers) -> History:
        rows = self._data.read(at)
        use = np.flatnonzero(is_complete(rows.values) & (rows.weights > 0))
        values = np.ones((len(use), self._intercept + rows.values.shape[1]))
        values[:, int(self._intercept) :] = rows.values.take(use, axis=0)
        date = self._date[at[use]] - self._date[at[0]]
        # Their scale changes no error, and their fourth powers must not overflow.
        weights = rows.weights[use] / rows.weights[use[:1]]
        return History(values, weights, date, rows.series[use])
