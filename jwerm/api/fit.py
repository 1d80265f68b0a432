"""``fit``: one fit a scheme, on all the rows."""

from dataclasses import dataclass

import jax
import numpy as np

from jwerm import backends
from jwerm.common import ragged
from jwerm.common.arguments import Column, DeviceChoice, Features, Numbers, Target
from jwerm.common.arrays import Flags, Reals
from jwerm.common.progress import running
from jwerm.data.validation import NO_TARGET, read_data
from jwerm.errors import InputError
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.losses import LossChoice
from jwerm.models.learner import Batch, LearnerState, Queries
from jwerm.models.named import ModelChoice
from jwerm.numerics.problems import FitStatus, Predictions
from jwerm.online.checks import require_memory
from jwerm.online.pipeline import blocks_of
from jwerm.online.plain import PlainPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.weights import Weights


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """G fitted models.

    Attributes:
        coefficients: (G, 1 + p), intercept first. NaN where one is not identified, and throughout
            for a scheme with no fit. With a model for each of S series or targets, (S, G, 1 + p).
            None unless the model is ``Linear``.
        converged, separable: (G,) or (S, G), as in a walk-forward.
        series: The labels of those, in that order; or None.
        schemes: One row a scheme.
        engine: ``"native"`` or ``"xla"``.
    """

    coefficients: Reals | None
    converged: Flags
    separable: Flags
    series: list[object] | None
    schemes: Records
    engine: str
    _pipeline: PlainPipeline
    _state: LearnerState

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._pipeline.schema.labels

    def predict(self, X: Features, *, series: Column = None) -> Reals:
        """Each scheme's prediction for m new rows, shape (m, G); or (m, K, G) for K targets."""
        values = self._answer(X, series).values
        return values if self._pipeline.learner.outputs > 1 else values[..., 0, :]

    def shrunk(self, X: Features, *, series: Column = None) -> Flags:
        """True where a new row lies outside the span of the rows that a scheme weights."""
        return self._answer(X, series).shrunk

    def leverage(self, X: Features, *, series: Column = None) -> Reals:
        """``x' (X'VX + penalties)^-1 x`` for each new row; infinite where shrunk."""
        if not self._pipeline.recipe.model.has_leverage:
            raise InputError(f"{type(self._pipeline.recipe.model).__name__} gives no leverage.")
        return np.asarray(self._answer(X, series, "leverage").leverage)

    def _answer(self, X: Features, series: Column, *want: str) -> Predictions:
        learner, used, keep = self._pipeline.learner, self._state.used, {"predictions", *want}
        if self.series is None and series is None and not self._pipeline.schema.many_targets:
            series = (
                None if self._pipeline.schema.series is None else self._pipeline.schema.series[:1]
            )
        data = read_data(X, NO_TARGET, series=series, like=self._pipeline.schema)
        if self.series is not None and data.schema.series and len(data.schema.series) > len(used):
            raise InputError(
                f"Series {data.schema.series[len(used)]!r} has no fit; it had no rows."
            )
        require_memory(frozenset(keep), len(data), learner.schemes, learner.features)
        predictions = Predictions.unfitted(learner.schemes, len(data), keep, learner.outputs)
        for start in range(0, len(data), size := learner.block_size(series=len(used))):
            rows = data.read(slice(start, min(start + size, len(data))))
            order, counts = ragged.grouped(rows.series, len(used))
            queries = Queries(rows.values[order, :-1], used.repeat(counts), counts)
            at = np.arange(start, start + len(rows.values))[order]
            _, part = learner.step(self._state, Batch(None, queries, used), keep)
            predictions.put(part, queries=at)
        return jax.tree.map(data.shaped, predictions.rows_first())

    def __repr__(self) -> str:
        title = f"Fit to {self._state.used.sum():,} rows ({self.engine} engine)"
        return "\n".join([title, str(self.schemes), *fit_status.sentences(self.schemes).values()])


@backends.collective
def fit(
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
    seed: Numbers = 0,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> Fit:
    """Fit the model once under each scheme. The newest row has age 0.

    The arguments are those of :func:`walk_forward`.

    Example:
        >>> from jwerm import Expanding, Window
        >>> fitted = fit([0, 1, 2, 3], [1, 3, 5, 9], Window(2) + Expanding())
        >>> fitted.predict([4]).round(6).tolist()
        [[13.0, 11.0]]
    """
    recipe, timeline = Recipe.checked(weights, model, loss, seed), Timeline.at_once(pooled)
    data = read_data(X, y, time, series, sample_weight, needs_time=recipe.counts_time)
    data = timeline.arrange(data)
    pipeline = PlainPipeline(recipe, timeline, data, backends.choose(engine, devices))
    data.require_rows(1, 1, "a fit")
    table = describe(recipe, Ages(data, timeline.pooled))

    state = pipeline.init(data.schema.count)
    with running(len(data), progress and recipe.is_least_squares) as bar:
        blocks = blocks_of(data, data.blocks(pipeline.block_size(data, ())), timeline, bar)
        unasked = (block._replace(is_asked=False, finished=False) for block in blocks)
        for after, _ in pipeline.scan(state, unasked):
            state = after
    # Only a query brings a fit about. Any but a linear model's need not be answered.
    learner, used = pipeline.learner, state.predictor.used
    queries = Queries.blank(used, learner.features, 0 if recipe.model.has_coefficients else np.nan)
    with running(1, progress):
        fits, last = learner.step(state.predictor, Batch(None, queries, used), ["coefficients"])

    table |= learner.sizes(fits, int(used.argmax()))
    schemes = tabulate(table | fit_status.counted(last.status))
    learner.require_a_fit(last.status is None or bool((last.status < FitStatus.DIVERGED).any()))
    fit_status.warn(fit_status.sentences(schemes, failure=learner.failure))
    labels, last = None if pooled else data.series_labels, last.rows_first()
    if labels is None:
        last = jax.tree.map(lambda values: values[0], last)
    converged, separable = fit_status.flags(last.status, last.shrunk.shape)
    name = pipeline.engine_name
    return Fit(last.coefficients, converged, separable, labels, schemes, name, pipeline, fits)
