"""The backtest's sums for each series or total and each step. No forecast depends on them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals, ratio
from jwerm.horizons.online.intervals import Calibration
from jwerm.horizons.online.issued import Issued


class Scores(NamedTuple):
    """Sums over the scored origins. After the steps comes the sum of a whole horizon.

    Attributes:
        size: Of the targets.
        error, naive: The absolute errors of the forecast and of seasonal naive.
        excess: The forecast less the target.
        scaled: The same two errors over each origin's `Issued.naive_error`, and their count.
        current: Where the user has a forecast: its error, ours, the targets' size and their count.
    """

    count: Float[np.ndarray, "rows horizon+1"]
    size: Float[np.ndarray, "rows horizon+1"]
    error: Float[np.ndarray, "rows horizon+1"]
    naive: Float[np.ndarray, "rows horizon+1"]
    excess: Float[np.ndarray, "rows horizon+1"]
    scaled: Float[np.ndarray, "3 rows horizon+1"]
    covered: Float[np.ndarray, "levels rows horizon+1"]
    current: Float[np.ndarray, "4 rows horizon+1"]

    @classmethod
    def init(cls, rows: int, horizon: int, levels: int) -> "Scores":
        shapes = [()] * 5 + [(3,), (levels,), (4,)]
        return cls._make(np.zeros((*shape, rows, horizon + 1)) for shape in shapes)

    def add(self, first_period: int, issued: Issued, calibration: Calibration) -> None:
        """Add, in place, the origins whose first step is no earlier than a period."""
        is_wanted = issued.is_mature & (issued.origins >= first_period - 1)
        if not is_wanted.any():
            return
        rows, is_scored = issued.rows, ~np.isnan(issued.actual) & is_wanted[..., None]
        actual = np.where(is_scored, issued.actual, 0)
        excess, size = issued.forecast * is_scored - actual, abs(actual)
        error, naive = abs(excess), abs(issued.naive * is_scored - actual)
        for total, terms in zip(self, (is_scored, size, error, naive, excess), strict=False):
            total[rows] += terms.sum(axis=1)
        per_scale = ratio(1, issued.naive_error)[:, None]
        terms = per_scale @ error, per_scale @ naive, (per_scale > 0) @ (1.0 * is_scored)
        self.scaled[:, rows] += np.stack(terms)[:, :, 0]

        widths = calibration.widths(rows, issued.unit)
        low, high = np.moveaxis(calibration.quantiles[calibration.kinds[rows]], 0, 2)[..., None, :]
        is_inside = (-excess >= low * widths) & (-excess <= high * widths) & is_scored
        self.covered[:, rows] += is_inside.sum(axis=2)
        if issued.current is not None:
            is_shared = is_scored & ~np.isnan(issued.current)
            terms = abs(issued.current - actual), error, size, is_shared
            self.current[:, rows] += np.where(is_shared, terms, 0).sum(axis=2)

    def table(
        self,
        at: tuple[slice, slice],
        over: int | tuple[int, int] | tuple[()],
        levels: tuple[float, ...],
    ) -> dict[str, Reals]:
        """Give the measures of some rows and steps, pooled over the first axis, the second or both.

        The columns of the user's forecast are there only if it was scored anywhere.
        """
        axes = tuple(np.subtract(np.atleast_1d(over), 2).astype(int))
        own = Scores._make(part[(..., *at)].sum(axis=axes) for part in self)

        def share(above: Reals, below: Reals) -> Reals:
            return above / np.where(below > 0, below, np.nan)

        found = {
            "forecasts": own.count.astype(np.int64),
            "mae": share(own.error, own.count),
            "wape": share(own.error, own.size),
            "mase": share(own.scaled[0], own.scaled[2]),
            "bias": share(own.excess, own.size),
        }
        for level, covered in zip(levels, own.covered, strict=True):
            found[f"coverage_{level:g}"] = share(covered, own.count)
        found["naive_mae"], found["naive_wape"] = (
            share(own.naive, own.count),
            share(own.naive, own.size),
        )
        found["naive_mase"] = share(own.scaled[1], own.scaled[2])
        if self.current[3].any():
            theirs, ours, size, count = own.current
            found["current_mae"], found["current_wape"] = share(theirs, count), share(theirs, size)
            found["wape_beside_current"] = share(ours, size)
        return found
