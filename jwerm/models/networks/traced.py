"""Trains a grid's networks at every origin in one JAX program, by the jobs of an eager call."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.common import ragged
from jwerm.common.arrays import Integers, is_traced, standard_promotion
from jwerm.common.durations import Unit
from jwerm.errors import InputError
from jwerm.models.age_weights import AgeWeights
from jwerm.models.model import Setup
from jwerm.models.networks import codes
from jwerm.models.networks.architecture import NetworkFit
from jwerm.models.networks.grid_fits import NetworkFits, Tiles, in_scheme_order, predicted
from jwerm.models.networks.jobs import Draws, Setting, TrainingPlan, rows_worth
from jwerm.models.networks.parameters import one_of
from jwerm.models.networks.scaling import Scaler
from jwerm.models.networks.trainer import NetworkTrainer, places_of
from jwerm.models.networks.training import TrainingRows, train
from jwerm.models.traced import TracedLearner, TracedQueries, TracedRows
from jwerm.models.traced_weights import FamilyWeights, family_weights, ticks_of, weights_at
from jwerm.numerics.problems import Answers, FitStatus
from jwerm.weights import Weights


class _Shared(NamedTuple):
    """What every group is trained by. Origins of the same count of rows share their draws."""

    families: tuple[FamilyWeights, ...]
    settings: Setting
    draws: Draws
    fresh: Float[np.ndarray, "draws settings variables"]  # One draw serves all, unless they differ.
    starts: NetworkFit | None
    trial_variables: Float[np.ndarray, " variables"] | None


class _Origins(NamedTuple):
    """A group's origins. Those that make up the number know no rows."""

    known: Int[np.ndarray, "*groups origins"]
    draw: Int[np.ndarray, "*groups origins"]
    queries: Float[Array, "*groups origins tiles tile features"] | None


class _Group(NamedTuple):
    """A group's rows, oldest first. Those that make up the number are never known."""

    values: Float[Array, "*groups rows features+1"]
    weights: Float[Array, "*groups rows"]
    ticks: tuple[Int[Array, "*groups rows"], ...]
    origins: _Origins


class _Said(NamedTuple):
    """What came of each origin's training, and what its fits say of its queries."""

    status: Int[Array, "*origins networks"]
    answers: tuple[Array, Array] | None


class TracedNetworks(TracedLearner):
    """The traced learner of `jwerm.Network` and `jwerm.MLP`. It has a trainer for each module."""

    def __init__(self, trainers: Sequence[NetworkTrainer], weights: Weights, setup: Setup) -> None:
        if is_traced(vars(setup.loss)):
            raise InputError("A network cannot take a traced parameter of a loss; give a number.")
        self._trainers, self._setup, self._places = trainers, setup, places_of(trainers)
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)

    def fit(self, rows: TracedRows) -> tuple[NetworkFits, Answers]:
        known = rows.counts[:, None]
        fits, said = zip(
            *(self._swept(own, rows, known, None) for own in self._trainers), strict=True
        )
        largest = [own.largest(int(known.max())) for own in self._trainers]
        joined = NetworkFits.of(fits, largest, self._places, self._setup.loss)
        (status,) = in_scheme_order([(own.status[:, 0].T,) for own in said], self._places, axis=0)
        nowhere = jnp.zeros(status.shape, bool)
        return joined, Answers(jnp.zeros((*status.shape, 1)), nowhere, nowhere, status=status)

    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        known, fit_of_query = _origins(queries)
        tiles = Tiles.of(fit_of_query, known.size)
        features = queries.features[tiles.queries.reshape(known.shape + tiles.queries.shape[1:])]
        parts = []
        for trainer in self._trainers:
            _, said = self._swept(trainer, rows, known, features)
            status, answers = jax.tree.map(lambda own: jax.lax.collapse(own, 0, 2), said)
            parts.append((*tiles.read(answers), status[fit_of_query].T))
        values, is_fitted, status = in_scheme_order(parts, self._places, axis=0)
        return Answers(values, is_fitted, jnp.zeros_like(is_fitted), status=status)

    def _swept(
        self,
        trainer: NetworkTrainer,
        rows: TracedRows,
        known: Int[np.ndarray, "groups origins"],
        queries: Float[Array, "groups origins tiles tile features"] | None,
    ) -> tuple[NetworkFit, _Said]:
        """Give each group's last fits of one module, and what was said at each of its origins."""
        by_family = [
            family_weights(self._age_weights, family, rows)
            for family in self._age_weights.weights.families
        ]
        families, ticks = zip(*by_family, strict=True)
        ticks = *ticks, ticks_of(rows, self._age_weights, Unit.ROWS)
        weights = rows.weights
        if trainer.plan.batch_size is not None:
            families, weights = _drawn_by((families, weights))

        distinct, draw = np.unique(known, return_inverse=True)
        plan = trainer.plan_for(trainer.largest(int(distinct[-1])), len(distinct))
        architecture = plan.program.architecture
        drawn = [
            [trainer.draws(plan, origin, at) for at in range(trainer.per_weighting)]
            for origin in distinct.tolist()
        ]
        draws = _stacked([[draws for draws, _ in own] for own in drawn])
        redrawn = drawn if architecture.redraws else drawn[:1]
        fresh = _stacked([[fresh for _, fresh in own] for own in redrawn])
        trial_variables = architecture.trial_variables()
        shared = _Shared(families, trainer.settings, draws, fresh, trainer.starts, trial_variables)

        counts = rows.counts
        at = ragged.starts(counts)[:, None] + np.minimum(
            np.arange(counts.max()), counts[:, None] - 1
        )
        origins = _Origins(known, draw.reshape(known.shape), queries)
        groups = _Group(rows.values[at], weights[at], tuple(own[at] for own in ticks), origins)
        with trainer.blaming_user_code():
            return _sweep(plan, self._setup.max_rows, _is_batched(), shared, groups)


def _is_batched() -> bool:
    """Whether to train side by side. On a CPU that is no faster, and no network can stop early."""
    return jax.default_backend() != "cpu"


@jax.custom_jvp
def _drawn_by(weights: PyTree) -> PyTree:
    """Mark the weights that minibatches are drawn by, in which a fit moves only by jumps."""
    return weights


@_drawn_by.defjvp
def _refuse_derivative(primals: tuple, tangents: tuple) -> tuple:
    raise InputError(
        "A network's minibatches are drawn by the weights, so it has no derivative by a weight or "
        "a half-life; give it batch_size=None, so that every step takes all the rows."
    )


def _origins(queries: TracedQueries) -> tuple[Int[np.ndarray, "groups origins"], Integers]:
    """Give how many rows each group's fits know, and each query's place in that table."""
    runs = list(ragged.ties(queries.known, queries.counts))
    groups, starts = np.array([(group, run.start) for group, run in runs]).T
    origins = np.arange(len(runs)) - groups.searchsorted(groups)
    known = np.zeros((len(queries.counts), origins.max() + 1), np.int64)
    known[groups, origins] = queries.known[starts]
    lengths = np.diff(starts, append=len(queries.known))
    return known, (groups * known.shape[1] + origins).repeat(lengths)


def _stacked(table: list[list[PyTree]]) -> PyTree:
    """Stack a table of pytrees, so that each leaf begins with the table's two axes."""
    stack = jnp.stack if is_traced(table) else np.stack
    rows = [jax.tree.map(lambda *leaves: stack(leaves), *row) for row in table]
    return jax.tree.map(lambda *leaves: stack(leaves), *rows)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _sweep(
    plan: TrainingPlan, max_rows: int | None, is_batched: bool, shared: _Shared, groups: _Group
) -> tuple[NetworkFit, _Said]:
    """Train the groups' networks side by side if ``is_batched``, and else one after another."""
    architecture = plan.program.architecture
    grid = sum(len(family.rate) for family in shared.families), len(shared.settings.size)

    def of_group(group: _Group) -> tuple[NetworkFit, _Said]:
        def at_origin(previous: NetworkFit | None, origin: _Origins) -> tuple[NetworkFit, _Said]:
            weights = weights_at(
                shared.families, group.ticks, group.weights, origin.known, max_rows
            )
            fits, status = _refit(plan, is_batched, shared, group, weights, origin.draw, previous)
            if origin.queries is None:
                return fits, _Said(status, None)
            return fits, _Said(status, predicted(plan.program.loss, fits, origin.queries))

        if len(group.origins.known) == 1:
            fits, said = at_origin(None, jax.tree.map(lambda leaf: leaf[0], group.origins))
            return fits, jax.tree.map(lambda leaf: leaf[None], said)
        scaler, one = Scaler.identity(architecture.features), np.ones(())
        blank = NetworkFit(architecture, shared.fresh[0, 0], np.ones(2), scaler, one, one < 0)
        blanks = jax.tree.map(lambda leaf: jnp.full((grid[0] * grid[1], *leaf.shape), leaf), blank)
        return jax.lax.scan(at_origin, blanks, group.origins)

    with standard_promotion(), jax.default_matmul_precision("highest"):
        return _each(of_group, groups, is_batched)


def _refit(
    plan: TrainingPlan,
    is_batched: bool,
    shared: _Shared,
    group: _Group,
    weights: Float[Array, "weightings rows"],
    draw: Int[np.ndarray, ""],
    previous: NetworkFit | None,
) -> tuple[NetworkFit, Int[Array, " networks"]]:
    """Train every network at one origin, as `NetworkTrainer.fit` does."""
    architecture, settings = plan.program.architecture, len(shared.settings.size)
    is_used: Bool[Array, " rows"] = (weights != 0).any(axis=0)
    newest_first = len(is_used) - 1 - jnp.argsort(~is_used[::-1], stable=True)
    values = cast(np.ndarray, jnp.where(is_used[:, None], group.values, 0)[newest_first])
    features, targets = values[:, :-1], values[:, -1]
    is_code = codes.find(
        architecture, shared.trial_variables, features, cast(np.ndarray, is_used.sum())
    )
    draws, fresh = jax.tree.map(lambda leaf: leaf[draw % len(leaf)], (shared.draws, shared.fresh))

    def under_weighting(own: tuple[np.ndarray, np.ndarray]) -> tuple[NetworkFit, Array]:
        place, weights = own
        n_eff = rows_worth(weights)
        has_rows = n_eff > 0
        # Without rows, one step is taken on the newest row, and the fit is void.
        stand_ins = np.arange(len(weights)) == 0, 1
        weights, worth = jax.tree.map(partial(jnp.where, has_rows), (weights, n_eff), stand_ins)
        weighting = plan.weighting(features, targets, weights, worth)
        rows = TrainingRows(features, targets, weighting.table[None])

        def with_setting(
            own: tuple[np.ndarray, Setting, Draws, np.ndarray],
        ) -> tuple[NetworkFit, Array]:
            network, setting, draws, fresh = own
            last, start = one_of(previous, network), one_of(shared.starts, network)
            job = plan.job(setting, draws, fresh, weighting, is_code, last, start)
            job = job._replace(steps=has_rows * (job.steps - 1) + 1)
            most_steps = plan.steps if previous is None else plan.most_steps
            variables, is_sound = train(plan.program, rows, job, is_batched, most_steps)
            is_fitted = has_rows & is_sound
            fit = NetworkFit(architecture, variables, job.size, job.scaler, n_eff, is_fitted)
            status = jnp.where(has_rows & ~is_sound, FitStatus.DIVERGED.value, FitStatus.NONE.value)
            return fit, status.astype(np.int8)

        networks = place * settings + jnp.arange(settings)
        return _each(with_setting, (networks, shared.settings, draws, fresh), is_batched)

    places = jnp.arange(len(weights))
    # A gradient then holds the steps of only one origin, and on a CPU of one weighting, at a time.
    again = jax.checkpoint(under_weighting, prevent_cse=False)
    results = _each(again, (places, weights[:, newest_first]), is_batched)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), results)


def _each(function: Callable[[PyTree], PyTree], items: PyTree, is_batched: bool) -> PyTree:
    return jax.vmap(function)(items) if is_batched else jax.lax.map(function, items)
