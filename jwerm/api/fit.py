"""``fit``: one fit a scheme, on all the rows."""

import jax
import numpy as np
from jax.core import eval_context

from jwerm import backends
from jwerm.api.fit_result import Description, Fit, Learnt
from jwerm.backends import Engine
from jwerm.common.arguments import Column, DeviceChoice, Features, Numbers, Target
from jwerm.common.arrays import is_traced, standard_promotion
from jwerm.common.progress import running
from jwerm.data.design.reading import Given
from jwerm.data.rows import Data
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.losses import LossChoice
from jwerm.models.learner import Batch, Queries
from jwerm.models.named import ModelChoice
from jwerm.models.traced import Fits
from jwerm.numerics.problems import FitStatus, Predictions
from jwerm.online.pipeline import blocks_of
from jwerm.online.plain import PlainPipeline, read_exact
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.online.traced import TracedHistory, require_one_device
from jwerm.weights import Weights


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
    backend = backends.choose(engine, devices)
    if recipe.is_traced or is_traced(X, y, time, series, sample_weight):
        require_one_device(devices)
        with standard_promotion():
            history = TracedHistory(recipe, timeline, X, y, time, series, sample_weight)
            return _traced(history, backend)
    with eval_context():  # Under jit, a call on constants is still an eager one.
        data = read_exact(Given(X, y, time, series, sample_weight), recipe, recipe.counts_time)
        return _eager(recipe, timeline, timeline.arrange(data), backend, progress)


def _eager(recipe: Recipe, timeline: Timeline, data: Data, engine: Engine, progress: bool) -> Fit:
    pipeline = PlainPipeline(recipe, timeline, data, engine)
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
    source = Learnt(learner, fits, np.arange(learner.schemes))
    return _result(last, schemes, _described(recipe, timeline, data, engine), source)


def _traced(history: TracedHistory, engine: Engine) -> Fit:
    recipe = history.recipe
    learner = recipe.model.traced_learner(recipe.weights, history.setup(engine))
    fits, last = learner.fit(history.rows)
    description = _described(recipe, history.timeline, history.table.data, engine)
    return _result(last.with_nan(), None, description, fits)


def _described(recipe: Recipe, timeline: Timeline, data: Data, engine: Engine) -> Description:
    model, labels = recipe.model, None if timeline.pooled else data.series_labels
    return Description(
        schema=data.schema,
        series=None if labels is None else tuple(labels),
        engine=model.engine_name(engine, recipe.loss),
        model_name=model.name,
        has_leverage=model.has_leverage,
    )


def _result(
    last: Predictions, schemes: Records | None, description: Description, source: Learnt | Fits
) -> Fit:
    """Build a fit from what was said of one query a group."""
    last = last.rows_first()
    if description.series is None:
        last = jax.tree.map(lambda values: values[0], last)
    converged, separable = fit_status.flags(last.status, last.shrunk.shape)
    return Fit(last.coefficients, converged, separable, schemes, description, source)
