"""The pipeline of ``fit``, ``walk_forward`` and ``rolling``: exact fits to the rows as they are."""

from collections.abc import Collection

from jwerm.backends import Engine
from jwerm.data.classes import read_plain
from jwerm.data.design.reading import Given
from jwerm.data.rows import Data
from jwerm.data.validation import read_data
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.numerics.problems import Predictions
from jwerm.online.checks import require_clock, require_memory, require_targets, setup_of
from jwerm.online.pipeline import Pipeline
from jwerm.online.recipe import Recipe
from jwerm.online.schedule import IndexedRows, Schedule
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.online.timeline import Timeline


def read_exact(given: Given, recipe: Recipe, needs_time: bool) -> Data:
    """Read the rows as they are. The loss says whether the targets are labels."""
    if recipe.loss.predicts_classes:
        return read_plain(given, needs_time)
    return read_data(*given, needs_time=needs_time)


class Unguarded:
    """The predictor that is a learner and nothing more."""

    def __init__(self, learner: Learner, pooled: bool) -> None:
        self.learner, self._pooled = learner, pooled

    def init(self, like: IndexedRows, series: int, shared: int) -> LearnerState:
        return self.learner.init(shared if self._pooled else series)

    def step(
        self, state: LearnerState, schedule: Schedule, batch: Batch, want: Collection[str]
    ) -> tuple[LearnerState, Predictions]:
        state, predictions = self.learner.step(state, batch, want)
        if len(batch.queries.known):
            predictions = schedule.by_model.unsorted_predictions(predictions)
        return state, predictions


class PlainPipeline(Pipeline[LearnerState, Predictions]):
    """A timeline and a learner, for data that the timeline has arranged."""

    def __init__(self, recipe: Recipe, timeline: Timeline, data: Data, engine: Engine) -> None:
        self.recipe, self.schema, self.engine = recipe, data.schema, engine
        self.timeline = timeline.on(data.schema)
        require_clock(recipe, timeline, data.schema)
        require_targets(data, recipe)
        setup = setup_of(recipe, data.schema, engine)
        setup = setup._replace(weighted=data.weights is not None, design=data.design)
        if not timeline.delay.value:  # A fit to all the rows waits for no more.
            setup = setup._replace(first_rows=1)
        self.predictor = Unguarded(recipe.model.learner(recipe.weights, setup), timeline.pooled)
        models = timeline.models(data.schema.count)
        require_memory(frozenset(), 0, self.learner.schemes, data.schema.table_width, models)

    @classmethod
    def to_walk(
        cls, recipe: Recipe, timeline: Timeline, data: Data, engine: Engine, keep: frozenset[str]
    ) -> tuple["PlainPipeline", Data]:
        """Make the pipeline that predicts each row, and give the data as it is to be fed."""
        if recipe.is_least_squares:
            data = data.with_one_design()
        pipeline = cls(recipe, timeline, data, engine)
        fits = pipeline.learner.schemes * pipeline.learner.outputs
        if keep:
            require_memory(keep, len(data), fits, data.schema.table_width)
        fewest = FIRST_ROWS if recipe.model.places_knots else 1
        data.require_rows(fewest, timeline.rows_needed(fewest), f"a walk-forward {timeline}")
        return pipeline, data

    def block_size(self, data: Data, want: Collection[str]) -> int:
        return self.learner.block_size(want, self.timeline.models(data.schema.count), data.abreast)
