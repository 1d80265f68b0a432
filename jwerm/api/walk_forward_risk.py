"""``walk_forward_risk``: each scheme's mean loss out of sample, without keeping its predictions."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import eval_context
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from jwerm import backends
from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arguments import Column, DeviceChoice, Features, Length, Numbers, Target
from jwerm.common.arrays import Reals, is_traced, standard_promotion
from jwerm.common.buffers import ceil_div, runs_of
from jwerm.common.checks import parameter, require_concrete, whole
from jwerm.common.prefetch import on_all_cores
from jwerm.common.progress import running
from jwerm.common.ragged import Index
from jwerm.data.rows import Data
from jwerm.data.validation import read_data
from jwerm.errors import InputError, TooFewRowsError
from jwerm.losses import Loss, LossChoice, require_loss
from jwerm.models.named import ModelChoice
from jwerm.online.pipeline import blocks_of
from jwerm.online.plain import PlainPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.online.traced import TracedHistory
from jwerm.weights import Family, Weights, Window
from jwerm.weights.grid import ArrayT

FITS_AT_ONCE = 1 << 24
"""About so many predictions exist at a time."""
_CELLS_IN_CACHE = 1 << 16


@backends.collective
def walk_forward_risk(
    X: Features,
    y: Target,
    weights: Weights,
    model: ModelChoice = None,
    *,
    loss: LossChoice = None,
    score: LossChoice = None,
    warm_up: int = 0,
    time: Column = None,
    series: Column = None,
    pooled: bool = False,
    sample_weight: Column = None,
    score_weight: Column = None,
    delay: Length = 1,
    refit_every: Length = "auto",
    max_rows: int | None = None,
    seed: Numbers = 0,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> Reals:
    """Give each scheme's mean loss out of sample, as an array of shape (G,).

    The mean is over the rows that have a target, and a prediction from every scheme. The losses are
    added up as they come, so memory does not grow with the rows times the schemes. The other
    arguments are those of :func:`walk_forward`.

    Args:
        score: The loss to take the mean of, if it is not the one that is trained on.
        warm_up: Score only the rows that are predicted from at least so many. A fit to about as
            many rows as it has coefficients is wild, and a few such errors can rule a mean.
        score_weight: Each row's weight in the mean. By default it is ``sample_weight``.
        devices: Share the schemes among ``"all"`` of JAX's devices, so many of them, or a list.

    Raises:
        InputError: If an argument cannot be used. If no row can be scored, a traced call gives NaN.

    Example:
        >>> from jwerm import Expanding, Window
        >>> walk_forward_risk(None, [1, 3, 5, 7], Window(1) + Expanding()).round(2).tolist()
        [4.0, 9.67]
    """
    recipe = Recipe.checked(weights, model, loss, seed, max_rows)
    if score is not None:
        recipe = replace(recipe, score=require_loss("score", score))
    if recipe.score.outputs != recipe.loss.outputs:
        raise InputError(
            f"The score takes predictions of size {recipe.score.outputs}, and the model gives "
            f"{recipe.loss.outputs}; give a score of the same size as the loss."
        )
    timeline = Timeline.checked(delay, refit_every, pooled, costly=recipe.model.is_costly)
    require_concrete(warm_up=warm_up)
    (fewest,) = parameter(
        "warm_up", warm_up, whole(0, 2**62), "a whole number of rows", lists=False
    )
    backend, columns = backends.choose(engine, devices), (time, series, sample_weight, score_weight)
    if recipe.is_traced or is_traced(X, y, columns):
        with standard_promotion():
            history = TracedHistory(recipe, timeline, X, y, *columns)
            return cast(Reals, _traced(history, backend, fewest))
    needs_time = recipe.counts_time or timeline.counts_time
    with eval_context():  # Under jit, a call on constants is still an eager one.
        data = timeline.arrange(read_data(X, y, *columns, needs_time=needs_time))
        return _eager(recipe, timeline, data, backend, fewest, progress)


def _eager(
    recipe: Recipe, timeline: Timeline, data: Data, engine: Engine, warm_up: float, progress: bool
) -> Reals:
    """Take all the schemes through one block of rows after another."""
    pipeline, data = PlainPipeline.to_walk(recipe, timeline, data, engine, keep=frozenset())
    learner = pipeline.learner
    # Each block copies every scheme's state, so even a huge grid takes some rows at a time.
    size = max(pipeline.block_size(data, ()), min(2 * FITS_AT_ONCE // learner.schemes, 256))
    sums, total = np.zeros(learner.schemes), 0.0
    with running(len(data), progress) as bar:
        blocks = blocks_of(data, data.blocks(size), timeline, bar)
        start = pipeline.init(data.schema.count)
        for _, output in pipeline.scan(start, blocks, prefetch=len(data) > size):
            rows, predictions = output.block.rows, _to_score(output.predicted.values)
            groups, targets = output.schedule.by_model, rows.values[:, -1]
            known = groups.unsorted(groups.queries(with_periods=False).known)
            is_predicted = ~np.isnan(output.predicted.only.min(axis=0) + targets)
            is_scored = is_predicted & (known >= warm_up)
            at = slice(None) if is_scored.all() else np.flatnonzero(is_scored)
            sums += _summed(recipe.score, predictions, targets, rows.score_weights, at)
            total += rows.score_weights[at].sum()
    learner.require_a_fit(total > 0)
    if not total > 0:
        raise TooFewRowsError(
            f"No row has a target and a prediction from every scheme {timeline}, after a warm-up "
            f"of {warm_up:,.0f}. Give a longer history, or leave out the schemes with no fit."
        )
    return sums / total


def _summed(score: Loss, predictions: Reals, targets: Reals, weights: Reals, at: Index) -> Reals:
    """Give each scheme's weighted sum of losses at some rows. The cores share the schemes."""
    runs = runs_of(len(predictions), len(targets), _CELLS_IN_CACHE)
    targets, weights = targets[at], weights[at]

    def of(schemes: slice) -> Reals:
        return np.einsum("gr,r->g", score(predictions[schemes, at], targets), weights)

    return np.concatenate(on_all_cores(of, runs))


def _to_score(values: Float[ArrayT, "schemes rows outputs"]) -> Float[ArrayT, "schemes rows ..."]:
    """Only a loss of several outputs takes an axis for them."""
    return values if values.shape[-1] > 1 else values[..., 0]


class _Totals(NamedTuple):
    """Some schemes' sums of losses. Each is over the rows that its own part of the grid predicts.

    Attributes:
        counts: How many rows each sum is over.
        is_common: The rows that are in all the sums.
    """

    sums: Float[Array, " schemes"]
    counts: Int[Array, " schemes"]
    is_common: Bool[Array, " queries"]


def _traced(history: TracedHistory, engine: Engine, warm_up: float) -> Array:
    """Take one part of the grid after another through all the rows."""
    recipe, queries, table = history.recipe, history.queries, history.table
    columns = table.targets, history.score_weights, table.has_features & table.has_target
    targets, weights, is_complete = ragged.select(columns, history.places)
    devices = backends.devices_of(engine).local

    def totals(grid: Weights, may_count: Array) -> _Totals:
        learner = recipe.model.traced_learner(grid, history.setup(engine))
        answers = learner.walk_forward(history.rows, queries)
        counts = may_count & answers.is_fitted.all(axis=0)
        # A half lies within the domain of every loss.
        predictions = _to_score(jnp.where(counts[:, None], answers.values, 0.5))
        losses = recipe.score(predictions, jnp.where(counts, targets, 0.5))
        sums = (jnp.where(counts, losses, 0) * weights).sum(axis=1)
        return _Totals(sums, jnp.full(len(sums), counts.sum()), counts)

    def in_parts(may_count: Array) -> _Totals:
        size = max(FITS_AT_ONCE // (len(targets) * recipe.settings), 1)
        is_timed = table.data.time is not None  # Then a window's size cannot be traced.
        parts = [
            totals(family, may_count)
            if is_timed and isinstance(family, Window)
            else _scanned(totals, family, may_count, size, devices)
            for family in recipe.weights.families
        ]
        sums, counts, is_common = zip(*parts, strict=True)
        return _Totals(jnp.concatenate(sums), jnp.concatenate(counts), reduce(and_, is_common))

    may_count = is_complete & (queries.known >= warm_up)
    if len(devices) == 1 and recipe.schemes * len(targets) <= FITS_AT_ONCE:
        sums, _, is_common = totals(recipe.weights, may_count)
    else:
        # The parts nearly always predict the same rows. If not, they are scored again.
        first = in_parts(may_count)
        is_common = first.is_common
        is_settled = (first.counts == is_common.sum()).all()
        sums = lax.cond(is_settled, lambda: first.sums, lambda: in_parts(is_common).sums)
    return sums / jnp.where(is_common, weights, 0).sum()


def _scanned(
    totals: Callable[[Weights, Array], _Totals],
    family: Family,
    may_count: Bool[Array, " queries"],
    size: int,
    devices: tuple[jax.Device, ...],
) -> _Totals:
    """Total a family in parts of at most ``size`` weightings, which the devices share."""
    turns = ceil_div(len(family), size * len(devices))
    shape = len(devices), turns, ceil_div(len(family), turns * len(devices))

    @jax.checkpoint
    def step(is_common: Array, places: Array) -> tuple[Array, tuple[Array, Array]]:
        sums, counts, own = totals(family[places], may_count)
        return is_common & own, (sums, counts)

    def on_one_device(places: Array) -> tuple[Array, Array, Array]:
        is_common, (sums, counts) = lax.scan(step, may_count, places[0])
        return sums[None], counts[None], is_common[None]

    run = on_one_device
    if len(devices) > 1:
        mesh, axis = Mesh(np.array(devices), "schemes"), PartitionSpec("schemes")
        run = jax.shard_map(run, mesh=mesh, in_specs=axis, out_specs=axis, check_vma=False)
    sums, counts, is_common = run(jnp.resize(jnp.arange(len(family)), shape))
    schemes = len(family) * sums.shape[-1] // shape[-1]  # The last part repeats some.
    return _Totals(sums.ravel()[:schemes], counts.ravel()[:schemes], is_common.all(axis=0))
