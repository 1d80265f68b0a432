"""A backtest's losses, memory and coefficients through time, for its plots."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Shaped

from jwerm.evaluation.lookup import RowLabels


@dataclass(frozen=True, eq=False, repr=False)
class Trail:
    """A backtest's rows, its losses in bins of time, and its memory and fits at some marks.

    Many targets count as series, and their rows are flattened. Times are ``datetime64`` if the rows
    had dates, in UTC if those had a zone. Otherwise they are the time's numbers, elapsed seconds,
    or the rows' places in their series.

    Attributes:
        target: The targets, in the input's order.
        loss_time: The time at which each bin ends.
        losses: Weighted sums over the ordinary scored rows of the whole panel, for ``"forecast"``,
            ``"baseline"``, ``"last_value"``, ``"mean"``, and any ``"seasonal"`` and ``"current"``;
            and the rows' ``"weight"``.
        mark_time: The times of the marked forecasts.
        half_life: The share-weighted quartiles of the schemes' half-lives, in steps. With a memory
            for each series, they are the quartiles of the series' medians. They are NaN where the
            last value had the whole forecast.
        last_value_share: The last value's share of the forecast; in a panel, its mean.
        coefficients: The share-weighted mean of the schemes' coefficients, the intercept first; in
            a panel, the median over series. Each is NaN unless schemes with half of the share
            identify it. None unless the model is linear.
        baseline_coefficients: The same for full history.
        feature_scale: Each feature's standard deviation, without the rows that are incomplete or
            set aside.
    """

    target: Float[np.ndarray, " rows"]
    loss_time: Shaped[np.ndarray, " bins"]
    losses: dict[str, Float[np.ndarray, " bins"]]
    mark_time: Shaped[np.ndarray, " marks"]
    half_life: Float[np.ndarray, "marks 3"]
    last_value_share: Float[np.ndarray, " marks"]
    coefficients: Float[np.ndarray, "marks 1+features"] | None
    baseline_coefficients: Float[np.ndarray, "marks 1+features"] | None
    feature_scale: Float[np.ndarray, " features"]
    _labels: RowLabels = field(kw_only=True)

    @cached_property
    def time(self) -> Shaped[np.ndarray, " rows"]:
        """Each row's time."""
        return self._labels.times()

    @cached_property
    def series(self) -> Int[np.ndarray, " rows"] | None:
        """Each row's place in ``by_series``, or None without a panel."""
        return self._labels.series()

    def __repr__(self) -> str:
        return (
            f"Trail of {len(self.target):,} rows, with {len(self.loss_time):,} runs of losses "
            f"and {len(self.mark_time):,} marks"
        )
