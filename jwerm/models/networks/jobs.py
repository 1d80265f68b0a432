"""From weighted rows and a network's last fit to the job that trains it.

An eager call runs this in NumPy, which compiles nothing, and a traced call runs it in JAX. The
arrays are then JAX's, whatever their annotations say.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jwerm.common.arrays import namespace
from jwerm.common.branching import either, without_gradient
from jwerm.models.networks import sampling, scaling
from jwerm.models.networks.architecture import NetworkFit
from jwerm.models.networks.scaling import Scaler
from jwerm.models.networks.sizing import Sizing
from jwerm.models.networks.training import TrainingJob, TrainingProgram
from jwerm.models.training_set import effective_rows

_PRIOR_ROWS = 5
"""Few rows can be fitted exactly, so the noise also counts so many of the constant's errors."""


class Setting(NamedTuple):
    """What sets a network apart from the others under its weighting."""

    size: Float[np.ndarray, "*settings 2"]  # As it was asked for; see `Sizing`.
    learning_rate: Float[np.ndarray, " *settings"]
    weight_decay: Float[np.ndarray, " *settings"]


class Draws(NamedTuple):
    """The random numbers of one fit's minibatches. See `TrainingJob`."""

    offsets: Float[np.ndarray, "*fits minibatch"]
    key: UInt32[np.ndarray, "*fits 2"]


class Weighting(NamedTuple):
    """What all the networks under one weighting share at an origin. See `TrainingRows`."""

    n_eff: Float[np.ndarray, ""]
    table: Int[np.ndarray, " slots"] | Float[np.ndarray, " rows"]
    scaler: Scaler


class TrainingPlan(NamedTuple):
    """All that is fixed about how a grid is trained. `jwerm.Network` explains the fields."""

    program: TrainingProgram
    sizing: Sizing
    steps: int
    refit_steps: int | None
    batch_size: int | None

    @property
    def most_steps(self) -> int:
        return max(self.steps, self.refit_steps or 0)

    @property
    def slots(self) -> int:
        """The length of a table that minibatches are drawn by."""
        return sampling.table_size(self.most_steps * (self.batch_size or 0))

    def draws(
        self, origin: int, seed: int, asked: Float[np.ndarray, " 2"]
    ) -> tuple[Draws, Float[np.ndarray, " variables"]]:
        """Draw a fit's minibatches, and the variables from which it would start afresh."""
        architecture, rng = self.program.architecture, np.random.default_rng([origin, seed])
        offsets = rng.random(self.batch_size or 0)
        key = np.array(divmod(rng.integers(2**62), 2**32), np.uint32)
        largest = self.sizing.largest(asked, origin, architecture.features)
        return Draws(offsets, key), architecture.fresh(seed, rng, largest)

    def weighting(
        self,
        features: Float[np.ndarray, "rows features"],
        targets: Float[np.ndarray, " rows"],
        weights: Float[np.ndarray, " rows"],
        n_eff: Float[np.ndarray, ""],
    ) -> Weighting:
        """Measure some rows, newest first, whose weights have a positive sum."""
        xp = namespace(weights)
        if self.batch_size is None:
            table = weights / xp.abs(weights).sum()
            at, shares = sampling.whole(table)
        else:
            table = sampling.table(weights, self.slots)
            at, shares = sampling.subsample(weights)
        scaler = scaling.of_target(self.program.loss, targets[at], shares, n_eff, features.shape[1])
        if self.program.architecture.is_scaled:
            scaler = scaler.with_units_of(features[at], shares)
        return Weighting(n_eff, table, scaler)

    def size(self, setting: Setting, n_eff: Float[np.ndarray, " *networks"]) -> np.ndarray:
        features = self.program.architecture.features
        return self.sizing.sizes(setting.size, without_gradient(n_eff), features)

    def job(
        self,
        setting: Setting,
        draws: Draws,
        fresh: Float[np.ndarray, " variables"],
        weighting: Weighting,
        is_code: Bool[np.ndarray, " features"],
        previous: NetworkFit | None,
        start: NetworkFit | None,
    ) -> TrainingJob:
        """Say how one network is to be trained, from a table of its own.

        It continues from its ``previous`` fit if that suits, or else from the user's ``start``, or
        else from the ``fresh`` variables.
        """
        architecture, n_eff = self.program.architecture, weighting.n_eff
        xp, size = namespace(setting, weighting), self.size(setting, n_eff)

        def begun_from(fit: NetworkFit | None) -> tuple[np.ndarray, Scaler]:
            return architecture.start(fit, size, weighting.scaler, fresh)

        def afresh() -> tuple[tuple[np.ndarray, Scaler], np.ndarray]:
            has_start = start is not None and start.is_fitted
            begun = either(has_start, lambda: begun_from(start), lambda: begun_from(None))
            return begun, xp.asarray(self.steps)

        def continued() -> tuple[tuple[np.ndarray, Scaler], np.ndarray]:
            assert previous is not None
            # A refit takes more minibatches, the more of its rows are new.
            share = xp.maximum(1 - previous.n_eff / n_eff, 0.2)
            steps = self.refit_steps or xp.ceil(self.steps * share - 1e-6).astype(int)
            return begun_from(previous), xp.asarray(steps)

        suits = previous is not None and _is_good_start(previous, size, weighting.scaler)
        (variables, scaler), steps = either(suits, continued, afresh)
        scaler = scaler.passing_codes(is_code)
        varied_features = xp.maximum(xp.count_nonzero(scaler.inverse_unit), 1)
        prior_share = _PRIOR_ROWS / (_PRIOR_ROWS + n_eff)
        return TrainingJob(
            variables=variables,
            size=size,
            scaler=Scaler._make(xp.asarray(field, float) for field in scaler),
            weighting=xp.zeros((), int),
            offsets=draws.offsets,
            key=draws.key,
            steps=steps,
            learning_rate=setting.learning_rate,
            decay=setting.weight_decay * varied_features**0.5 / n_eff**0.8,
            prior_share=xp.maximum(prior_share, scaler.discreteness(self.program.loss)),
            bound=xp.asarray(self.sizing.limit(size[0]), float),
        )


def rows_worth(weights: Float[np.ndarray, " rows"]) -> Float[np.ndarray, ""]:
    """Give n_eff, which is at least 1 unless the weights have no positive sum. Then it is 0."""
    xp, effective = namespace(weights), effective_rows(weights)
    return xp.where(effective > 0, xp.maximum(effective, 1), 0)


def _is_good_start(
    previous: NetworkFit, size: Float[np.ndarray, " 2"], scaler: Scaler
) -> Bool[np.ndarray, ""]:
    """Whether a fit is no deeper than the next is to be, and its target was much the same."""
    assert previous.scaler is not None
    return previous.is_fitted & (previous.size[1] <= size[1]) & scaler.is_near(previous.scaler)
