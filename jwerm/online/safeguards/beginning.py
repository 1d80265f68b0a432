"""A simple, shrunk fit for a young model to start from, and to fall back on.

With few rows, least squares can be wrong by any amount: yearly terms that are fitted to five weeks
and carried four more are a polynomial far outside its data. The mix would learn that too late. So
while a model is young, a ridge regression on all its rows is kept beside it. Its penalty is the one
that the share of the variance that it explains calls for, so it is the mean where there is no
signal and least squares where there is no noise.
"""

from typing import NamedTuple

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.ragged import Ragged
from jwerm.online.naive.naive import NaiveForecasts
from jwerm.online.safeguards.admission import Admission
from jwerm.online.safeguards.warm_up import Extremes
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.online.screen.screen import NEVER

TOLERATED = 1
"""A row is doubtful if the variance of least squares there is over so many times the target's."""
GROWTH = 8
"""A model is young until it has so many times the rows that it had at its last doubtful row."""
STAGES = np.round(FIRST_ROWS * 2 ** np.arange(0, 50, 0.25)).astype(np.int64)
"""The fit is renewed at the end of each time that reaches one of these numbers of rows."""
_CELLS_AT_ONCE = 1 << 20


class Complete(NamedTuple):
    values: Reals
    weights: Reals
    time: Integers
    place: Integers  # Among all its model's rows.


class StageMoments(NamedTuple):
    """Of each model's rows up to its last stage. The target is the last column."""

    weight: Reals
    mean: Reals
    products: Reals  # Centred.
    low: Reals
    high: Reals

    @classmethod
    def none(cls, models: int, columns: int) -> "StageMoments":
        mean, unknown = np.zeros((models, columns)), np.full((models, columns), np.nan)
        return cls(np.zeros(models), mean, np.zeros((*mean.shape, columns)), unknown, unknown)

    def joined(self, values: Reals, weights: Reals) -> "StageMoments":
        """Add rectangles of (models, rows). A constant column stays exactly so."""
        origin = np.where(self.weight[:, None] > 0, self.mean, values[:, 0])
        centred, weight = values - origin[:, None], self.weight + weights.sum(axis=1)
        weighted = centred * weights[..., None]
        shift = weighted.sum(axis=1) / weight[:, None]
        products = self.products + weighted.mT @ centred
        products -= weight[:, None, None] * shift[:, :, None] * shift[:, None, :]
        low, high = np.fmin(self.low, values.min(axis=1)), np.fmax(self.high, values.max(axis=1))
        return StageMoments(weight, origin + shift, products, low, high)


class Lean(NamedTuple):
    """For each row, what the naive forecasts' record so far is worth beside the fit."""

    parts: Reals  # (rows, 3)
    doubt: Reals  # Of the fit, from 0 to 1.


class Caution(NamedTuple):
    """What is to be done about the queries of young models."""

    at: Integers
    ridge: Reals  # The shrunk fit's prediction.
    safe: Reals  # The same with every value held to its known range.
    trust: Reals  # The share of its distance from that which a prediction may keep.
    error: Reals  # The mean squared error to expect of least squares.
    spread: Reals  # The variance of the model's targets.
    overlap: Reals  # How many rows count as one.

    @classmethod
    def none(cls) -> "Caution":
        return cls(np.empty(0, np.int64), *np.empty((6, 0)))

    def lean(self, naive: NaiveForecasts) -> Lean:
        """Lean towards the best naive forecast, by the share of error that it would save."""
        errors = np.where(np.isnan(naive.values + naive.errors), np.inf, naive.errors)[:, self.at]
        # A short record of overlapping targets says little, so it is taken high.
        doubt = np.sqrt(8 / np.maximum(naive.times[self.at], 1))  # Two standard errors.
        errors *= (1 + doubt * np.sqrt(self.overlap)) / (1 + doubt)
        # A doubtful row gets the safe prediction, which is about as good as a mean.
        of_safe = np.minimum(self.error, np.maximum(errors[1], self.spread))
        own = np.where(self.trust < 1, of_safe, self.error)
        saved = np.maximum(own - errors.min(axis=0), 0) / np.where(own > 0, own, 1)
        lean = Lean(np.zeros(naive.values.T.shape), np.zeros(len(naive.steps_ahead)))
        lean.parts[self.at, errors.argmin(axis=0)], lean.doubt[self.at] = saved, 1 - self.trust
        return lean

    def doubted(self) -> "Caution":
        return ragged.select(self, np.flatnonzero(self.trust < 1))

    def confined(self, predictions: Reals, targets: Extremes) -> Reals:
        """Clip predictions to within half a range of the known targets and the shrunk fit."""
        low = np.minimum(targets.least[self.at], self.ridge)
        high = np.maximum(targets.largest[self.at], self.ridge)
        return predictions.clip(low - (high - low) / 2, high + (high - low) / 2)

    def applied(self, predictions: Reals) -> Reals:
        """Pull (schemes, queries) towards the safe predictions, as far as they are doubted."""
        pulled = self.safe + self.trust * (predictions - self.safe)
        return np.where(self.trust < 1, pulled, predictions)


class Beginning(NamedTuple):
    rows: Integers  # How many complete rows the moments hold.
    moments: StageMoments
    since: Ragged[Complete]  # The complete rows after those.
    doubted: Integers  # How many the moments held at the first forecast, or the last doubtful one.

    @classmethod
    def init(cls, features: int, models: int) -> "Beginning":
        rows = Complete(np.empty((0, features + 1)), np.empty(0), *np.empty((2, 0), np.int64))
        moments, since = StageMoments.none(models, features + 1), Ragged.empty(rows, models)
        return cls(np.zeros(models, np.int64), moments, since, np.full(models, NEVER // GROWTH))

    @property
    def is_young(self) -> Flags:
        return self.rows < GROWTH * self.doubted

    def step(
        self, admitted: Admission, steps_ahead: Reals, times: Integers
    ) -> tuple["Beginning", Caution]:
        """Answer the queries that are wanted, and move on as far as the fits.

        Each query lies ``steps_ahead`` of the last of the ``times`` that it knows of its series.
        """
        queries, wanted, fitted = admitted.queries, admitted.is_forecast, admitted.fitted
        if not (young := self.is_young).any():
            return self, Caution.none()
        since = self.since.joined(_usable(admitted, young))
        rows, counts = since
        origin = ragged.starts(counts) - self.rows  # Where a model's first row would lie.

        def stage_of(known: Integers, models: Integers) -> Integers:
            complete = self.rows[models] + ragged.count_up_to(rows.place, counts, known - 1, models)
            return STAGES.searchsorted(complete, side="right") - 1

        asked = np.flatnonzero(wanted & young.repeat(queries.counts))
        owners = ragged.owners(queries.counts)[asked]
        stages = stage_of(queries.known[asked], owners)
        rows_a_step = queries.known[asked] // np.maximum(times[asked], 1)
        overlap = np.maximum(np.minimum(np.nan_to_num(steps_ahead[asked]), rows_a_step), 1)
        last, ends = (
            stage_of(fitted, np.arange(len(young))),
            ragged.ends_of_ties(rows.time, counts) + 1,
        )
        state, found = jax.tree.map(np.copy, self), [Caution.none()]
        first = STAGES.searchsorted(self.rows[young].min(), side="right") - 1
        for stage in range(max(first, 0), last.max() + 1):
            due = np.flatnonzero(state.is_young & (state.rows < STAGES[stage]) & (stage <= last))
            state._take(
                rows, due, origin[due] + state.rows[due], ends[origin[due] + STAGES[stage] - 1]
            )
            if (now := np.flatnonzero((stages == stage) & state.is_young[owners])).size:
                found.append(
                    state._answer(queries.features, asked[now], owners[now], overlap[now].round())
                )
        dropped = np.where(state.is_young, state.rows - self.rows, counts)
        return state._replace(since=since.after(dropped)), ragged.concatenate(*found)

    def _take(self, rows: Complete, models: Integers, start: Integers, stop: Integers) -> None:
        """Add a run of rows to each of some models' moments, in place."""
        for length in np.unique(stop - start):
            alike = np.flatnonzero(stop - start == length)
            own, at = models[alike], start[alike, None] + np.arange(length)
            moments = ragged.select(self.moments, own).joined(rows.values[at], rows.weights[at])
            for whole, part in zip(self.moments, moments, strict=True):
                whole[own] = part
            self.rows[own] += length

    def _answer(self, features: Reals, at: Integers, owners: Integers, overlap: Reals) -> Caution:
        """Answer some queries from the present moments, and note the doubtful ones in place."""
        _, first, which, _ = np.unique_all(owners + len(self.rows) * overlap)
        models = owners[first]
        fits = _Ridge(ragged.select(self.moments, models), self.rows[models], overlap[first])
        caution = fits.caution(at, features[at], which)
        self.doubted[models] = np.minimum(self.doubted[models], self.rows[models])
        doubtful = owners[caution.trust < 1]
        self.doubted[doubtful] = self.rows[doubtful]
        return caution


def _usable(admitted: Admission, young: Flags) -> Ragged[Complete]:
    new, counts = admitted.screened.rows
    owners, rows = (
        ragged.owners(counts),
        Complete(new.values, new.weights, new.time, admitted.places),
    )
    at = np.flatnonzero(is_complete(rows.values) & (rows.weights > 0) & young[owners])
    return Ragged(ragged.select(rows, at), ragged.sizes(owners[at], len(young)))


class _Ridge:
    """The fits of some models, in standardised units.

    In a pooled model, a series' targets within one delay may overlap, as 21-day returns do. That
    many rows then count as one.
    """

    def __init__(self, moments: StageMoments, count: Integers, overlap: Reals) -> None:
        rows = count / overlap
        self._moments, self._rows, self._overlap = moments, rows, overlap
        squares = np.einsum("mjj->mj", moments.products)
        spread = np.sqrt(squares.clip(0))
        moves = (moments.high - moments.low > 1e-14 * np.abs(moments.high)) & (spread > 0)
        inverse = 1 / np.where(moves, spread, np.inf)
        correlation = moments.products * inverse[:, :, None] * inverse[:, None, :]
        among, with_target = correlation[:, :-1, :-1], correlation[:, :-1, -1:]
        identity, features = np.eye(among.shape[1]), moves[:, :-1].sum(axis=1)
        self._target_variance = squares[:, -1] / moments.weight
        self._scale = inverse[:, :-1] * np.sqrt(moments.weight)[:, None]

        self._inverse = np.linalg.inv(among + 1e-9 * identity)
        plain = np.linalg.solve(among + 1e-13 * identity, with_target)
        left = moves[:, -1] - (with_target * plain).sum(axis=(1, 2))
        # The share of the variance that is noise, at the upper end of what so few rows allow.
        freedom = np.maximum(rows - 1 - features, 1)
        self._noise = (
            left * np.maximum(rows - 1, features) / freedom * (1 + 2 * np.sqrt(2 / freedom))
        ).clip(0, 1)
        penalty = features * self._noise / (rows * np.maximum(1 - self._noise, 1e-9))
        slopes = np.linalg.solve(among + (penalty + 1e-13)[:, None, None] * identity, with_target)
        self._slopes = slopes[..., 0] * inverse[:, :-1] * spread[:, -1:]

    def caution(self, at: Integers, features: Reals, model: Integers) -> Caution:
        mean, low, high = ragged.select((self._moments.mean, *self._moments[-2:]), model)
        ridge, safe = (
            mean[:, -1] + ((values - mean[:, :-1]) * self._slopes[model]).sum(axis=1)
            for values in (features, features.clip(low[:, :-1], high[:, :-1]))
        )
        standard = (features - mean[:, :-1]) * self._scale[model]
        distance, few = np.empty(len(at)), max(_CELLS_AT_ONCE // (features.shape[1] + 1) ** 2, 1)
        for some in (slice(start, start + few) for start in range(0, len(at), few)):
            inverse = self._inverse if len(self._inverse) == 1 else self._inverse[model[some]]
            distance[some] = (standard[some, None] @ inverse @ standard[some, :, None])[:, 0, 0]
        variance = self._noise[model] * distance / self._rows[model]
        trust = 1 / np.maximum(variance / TOLERATED, 1) ** 2
        spread = self._target_variance[model]
        error = (self._noise[model] + variance) * spread
        safe = safe.clip(low[:, -1], high[:, -1])
        return Caution(at, ridge, safe, trust, error, spread, self._overlap[model])
