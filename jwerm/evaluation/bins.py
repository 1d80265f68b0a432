"""Sums losses in bins of consecutive steps, so that their memory does not grow with the rows."""

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged


class SeriesBins:
    """Bins for each series. They lie series after series along the last axis of the sums.

    Args:
        lengths: How many steps each series has.
        delays: The delay, in the steps of each.
        most: How many bins a series may have.
    """

    def __init__(
        self, lengths: Int[np.ndarray, " series"], delays: Float[np.ndarray, " series"], most: int
    ) -> None:
        self._widths = np.maximum(-(-lengths // most), 1)
        self._counts = -(-lengths // self._widths)
        self._starts = ragged.starts(self._counts)
        self._delays = delays

    def zeros(self, losses: int) -> Float[np.ndarray, "losses bins"]:
        return np.zeros((losses, self._counts.sum()))

    def add(
        self,
        sums: Float[np.ndarray, "losses bins"],
        series: Int[np.ndarray, " rows"],
        steps: Int[np.ndarray, " rows"],
        losses: Float[np.ndarray, "losses rows"],
    ) -> None:
        """Add some rows' losses to the sums, in place."""
        bins = self._starts[series] + steps // self._widths[series]
        first = bins.min()
        bins -= first
        for totals, values in zip(sums, losses, strict=True):
            added = np.bincount(bins, values)
            totals[first : first + len(added)] += added

    def of(self, series: int) -> slice:
        """Give the places of one series' bins."""
        return slice(self._starts[series], self._starts[series] + self._counts[series])

    def overlap(self, series: int) -> float:
        """Say how many neighbouring bins share a forecast's unknown future."""
        return (self._delays[series] - 1) / self._widths[series]


class PanelBins:
    """At most so many bins over the steps of a whole panel.

    Attributes:
        width: How many steps a bin covers.
    """

    def __init__(self, length: int, most: int) -> None:
        self._length = length
        self.width = -(-length // most)

    def zeros(self, losses: int) -> Float[np.ndarray, "losses bins"]:
        return np.zeros((losses, -(-self._length // self.width)))

    def add(
        self,
        sums: Float[np.ndarray, "losses bins"],
        steps: Int[np.ndarray, " rows"],
        losses: Float[np.ndarray, "losses rows"],
    ) -> None:
        """Add some rows' losses to the sums, in place. Rows in order of time take least work."""
        bins = steps // self.width
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        if 4 * len(starts) < len(bins):
            bins, losses = bins[starts], np.add.reduceat(losses, starts, axis=1)
        if (bins[1:] > bins[:-1]).all():
            sums[:, bins] += losses
            return
        for totals, values in zip(sums, losses, strict=True):
            totals += np.bincount(bins, values, len(totals))

    def last_steps(self, bins: Int[np.ndarray, " bins"]) -> Int[np.ndarray, " bins"]:
        return np.minimum((bins + 1) * self.width, self._length) - 1
