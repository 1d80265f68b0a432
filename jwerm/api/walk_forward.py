"""``walk_forward``: every scheme refitted at every row."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jax.core import eval_context
from jaxtyping import PyTree

from jwerm import backends
from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arguments import Column, DeviceChoice, Features, Length, Numbers, Target
from jwerm.common.arrays import Flags, Reals, is_traced, standard_promotion
from jwerm.common.buffers import runs_of
from jwerm.common.prefetch import on_all_cores
from jwerm.common.progress import running
from jwerm.data.classes import outputs_shown
from jwerm.data.design.reading import Given
from jwerm.data.rows import Data
from jwerm.errors import TooFewRowsError
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.evaluation.turnover import rows_before, turnover
from jwerm.losses import LossChoice
from jwerm.models.named import ModelChoice
from jwerm.numerics.problems import Predictions
from jwerm.online.pipeline import Output, blocks_of
from jwerm.online.plain import PlainPipeline, read_exact
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.online.traced import TracedHistory, require_one_device
from jwerm.weights import Weights

if TYPE_CHECKING:
    from pandas import Index

_CELLS_TO_COPY = 1 << 18


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, repr=False, eq=False)
class WalkForward:
    """Out-of-sample results for n rows under G schemes. ``[t]`` is the fit that predicts row t.

    Rows are in the input's order. With K targets, each array has an axis of K after the first.
    It is a pytree of those arrays, so it can come out of ``jit`` and ``vmap``.

    Attributes:
        predictions: (n, G). NaN where a scheme has no fit or the row lacks a feature. For a
            model with several outputs, (n, outputs, G). Those of the multinomial loss are the
            probabilities of the classes, in sorted order.
        shrunk: (n, G). True where the row lies outside the span of the rows that were fitted, so
            that least squares has no single answer and the shortest slopes were used.
        coefficients: (n, G, 1 + p) if kept, intercept first. NaN where one is not identified.
        turnover: (n, G) if the coefficients are kept: the sum of the sizes of the changes in the
            slopes since the series' row before. None in a traced call.
        leverage: (n, G) if kept: ``x' (X'VX + penalties)^-1 x``. Infinite where shrunk.
        converged: (n, G). False where the search for a fit stopped short, diverged or failed.
        separable: (n, G). True where the loss has no minimum, so that a penalised fit stands in.
        schemes: One row a scheme. None in a traced call, as is ``index``.
        engine: ``"native"`` or ``"xla"``.
        feature_names: The input's column names, or x0, x1, ...
        index: The input's pandas index, if it had one.
    """

    predictions: Reals
    shrunk: Flags
    leverage: Reals | None
    coefficients: Reals | None
    converged: Flags
    separable: Flags
    schemes: Records | None
    engine: str
    feature_names: tuple[str, ...]
    index: "Index | None"
    turnover: Reals | None = None

    def tree_flatten(self) -> tuple[tuple[PyTree, ...], tuple[str, tuple[str, ...]]]:
        arrays = self.predictions, self.shrunk, self.leverage, self.coefficients
        return (*arrays, self.converged, self.separable), (self.engine, self.feature_names)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, tuple[str, ...]], arrays: PyTree) -> Self:
        engine, feature_names = names
        return cls(*arrays, schemes=None, engine=engine, feature_names=feature_names, index=None)

    def __repr__(self) -> str:
        if self.schemes is None:
            return f"Traced walk-forward ({self.engine} engine)"
        title = f"Walk-forward of {len(self.predictions):,} rows ({self.engine} engine)"
        notes = fit_status.sentences(self.schemes, "At some rows, ").values()
        return "\n".join([title, str(self.schemes), *notes])


@backends.collective
def walk_forward(
    X: Features,
    y: Target,
    weights: Weights,
    model: ModelChoice = None,
    *,
    loss: LossChoice = None,
    time: Column = None,
    series: Column = None,
    pooled: bool = False,
    sample_weight: Column = None,
    delay: Length = 1,
    refit_every: Length = "auto",
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    seed: Numbers = 0,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> WalkForward:
    """Predict each row from the rows before it, under every scheme.

    Args:
        X: Features, shape (n, p): an array, a data frame or a dict of columns.
        y: Target, shape (n,), or (n, K) for K targets. A row with a non-finite value has no weight
            and still ages the past.
        weights: The grid of schemes.
        model: ``Linear()`` unless given. It may also be a ``Kalman``, a ``Basis``, an ``MLP``, a
            flax module, or one or more estimators whose ``fit`` takes ``sample_weight``.
        loss: ``"squared"``, ``"huber"``, ``"logistic"``, ``"pinball"``, ``"absolute"``,
            ``"poisson"``, ``"gamma"``, ``"multinomial"``, a ``Huber`` or a ``Pinball``, or a JAX
            function of (prediction, target). By default squared, or for a classifier logistic.
        time: Each row's date, timestamp or number. Without it, the oldest row must come first.
            Like the next and ``sample_weight``, it may be the name of a column of X.
        series: Each row's label, in a panel.
        pooled: Fit one model to all series, instead of one to each.
        sample_weight: Each row's own weight, which multiplies the scheme's.
        delay: Row t is predicted from the targets of rows up to ``t - delay``. Given ``time``, it
            counts distinct times or is a duration such as ``"2d"``.
        refit_every: Refit at rows 0, k, 2k, ... and use that fit until the next. It counts like
            ``delay``. ``"auto"`` is every row, or for networks and estimators eight refits each
            time that the history doubles.
        keep: Further outputs: ``"coefficients"``, ``"leverage"``.
        max_rows: Whatever is refitted from rows sees no more than this many of the newest.
            ``schemes.weight_lost`` reports the share of weight that is cut off.
        seed: For networks and the ReLU layer, and for estimators that have none. A list is crossed
            with networks.
        engine: ``"auto"``, ``"native"`` or ``"xla"``.
        devices: Spread the work over ``"all"`` of JAX's devices, so many of them, or a list.
        progress: Show a bar on long runs.

    Raises:
        InputError: If an argument cannot be used, or the outputs would not fit in memory.

    Example:
        >>> from jwerm import Window
        >>> walk_forward([0, 1, 2, 3], [1, 3, 5, 9], Window(2)).predictions.ravel().tolist()
        [nan, 1.0, 5.0, 7.0]
    """
    recipe = Recipe.checked(weights, model, loss, seed, max_rows)
    timeline = Timeline.checked(delay, refit_every, pooled, costly=recipe.model.is_costly)
    want, backend = recipe.wanted(keep) | {"predictions"}, backends.choose(engine, devices)
    if recipe.is_traced or is_traced(X, y, time, series, sample_weight):
        require_one_device(devices)
        with standard_promotion():
            history = TracedHistory(recipe, timeline, X, y, time, series, sample_weight)
            return _traced(history, backend, want)
    needs_time = recipe.counts_time or timeline.counts_time
    with eval_context():  # Under jit, a call on constants is still an eager one.
        data = read_exact(Given(X, y, time, series, sample_weight), recipe, needs_time)
        return _eager(recipe, timeline, timeline.arrange(data), backend, want, progress)


def _eager(
    recipe: Recipe,
    timeline: Timeline,
    data: Data,
    engine: Engine,
    want: frozenset[str],
    progress: bool,
) -> WalkForward:
    pipeline, data = PlainPipeline.to_walk(recipe, timeline, data, engine, want)
    learner = pipeline.learner
    table = describe(recipe, Ages(data, timeline.pooled))

    if recipe.is_searched:
        want |= {"status"}
    state, predictions = pipeline.init(data.schema.count), None
    size = pipeline.block_size(data, want)
    with running(len(data), progress) as bar:
        blocks = blocks_of(data, data.blocks(size), timeline, bar)
        for after, output in pipeline.scan(state, blocks, want, prefetch=len(data) > size):
            state, predictions = after, _gathered(predictions, output, len(data), want)
    fits = state.predictor
    if predictions is None or not fits.used.any():
        raise TooFewRowsError(f"Too few rows: none is predicted {timeline}. Give a longer history.")
    if recipe.model.is_costly:
        learner.require_a_fit(not np.isnan(predictions.values).all())

    table |= learner.sizes(fits, int(fits.used.argmax()))
    schemes = tabulate(table | fit_status.counted(predictions.status))
    said = fit_status.sentences(schemes, "At some rows, ", learner.failure)
    said.pop("separable", None)  # The first rows always are, so that is no cause for a warning.
    fit_status.warn(said)
    return _result(predictions, data, pipeline.engine_name, schemes)


def _traced(history: TracedHistory, engine: Engine, want: frozenset[str]) -> WalkForward:
    recipe = history.recipe
    learner = recipe.model.traced_learner(recipe.weights, history.setup(engine))
    answers = history.in_input_order(learner.walk_forward(history.rows, history.queries, want))
    name = recipe.model.engine_name(engine, recipe.loss)
    return _result(answers.with_nan(), history.table.data, name, None)


def _result(
    predictions: Predictions, data: Data, engine: str, schemes: Records | None
) -> WalkForward:
    shaped = jax.tree.map(data.shaped, predictions.rows_first())
    converged, separable = fit_status.flags(shaped.status, shaped.shrunk.shape)
    has_paths = schemes is not None and shaped.coefficients is not None
    return WalkForward(
        predictions=outputs_shown(shaped.values, data.schema),
        shrunk=shaped.shrunk,
        leverage=shaped.leverage,
        coefficients=shaped.coefficients,
        converged=converged,
        separable=separable,
        schemes=schemes,
        engine=engine,
        feature_names=data.schema.labels,
        index=None if schemes is None else data.index,
        turnover=turnover(shaped.coefficients, rows_before(data)) if has_paths else None,
    )


def _gathered(
    whole: Predictions | None, output: Output[Predictions], rows: int, want: Collection[str]
) -> Predictions:
    """Put a block's predictions in their places in the input. A lone block is not copied."""
    at, unwanted = output.block.at, set(Predictions._fields) - {"values", "shrunk", *want}
    fields = output.predicted._asdict()
    part = Predictions._make(None if name in unwanted else fields[name] for name in fields)
    if part.values.shape[1] == rows:
        return jax.tree.map(lambda own: np.require(ragged.unsorted(own, at, 1), None, "W"), part)
    gathered = whole or jax.tree.map(
        lambda own: np.empty((len(own), rows, *own.shape[2:]), own.dtype), part
    )
    # New memory is slow to fill, so the cores share that too.
    on_all_cores(
        lambda some: gathered.put(ragged.select(part, some), some, at),
        runs_of(*part.shrunk.shape, _CELLS_TO_COPY),
    )
    return gathered
