"""Takes what a backtest's pipeline says of each block, and hands it to the accumulators."""

from collections.abc import Collection

from jwerm.common.arrays import Reals
from jwerm.data.rows import Data
from jwerm.errors import InputError
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.baselines import Baselines
from jwerm.evaluation.outputs import Outputs
from jwerm.evaluation.recorder import Recorder
from jwerm.evaluation.schemes import describe
from jwerm.evaluation.scores import Scores
from jwerm.evaluation.survey import survey
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline, ForecastState, with_guarded
from jwerm.online.pipeline import Block
from jwerm.online.plain import PlainPipeline
from jwerm.weights import Expanding, Weights


class FittedBaseline:
    """One scheme that is fitted beside the run, to the rows as they are."""

    def __init__(self, scheme: Weights, run: ForecastPipeline, data: Data) -> None:
        self.pipeline = PlainPipeline(run.recipe.alone(scheme), run.timeline, data, run.engine)
        self.state = self.pipeline.init(data.schema.count)

    def predict(self, block: Block) -> Reals:
        self.state, output = self.pipeline.step(self.state, block._replace(marked=None))
        return output.predicted.only[0]


class Evaluation:
    """All that changes as a backtest runs.

    Attributes:
        state: The pipeline's, after the latest block.
        want: The optional fields of the predictions that the accumulators need.
        current_label: The name of the user's present scheme, if one was given.
    """

    def __init__(
        self, pipeline: ForecastPipeline, data: Data, keep: Collection[str], current: Weights | None
    ) -> None:
        if current is not None and not (isinstance(current, Weights) and len(current) == 1):
            raise InputError(
                f"current is {current!r:.60}; give the one scheme that you use, such as "
                "jwerm.Window(250)."
            )
        recipe, self._pipeline = pipeline.recipe, pipeline
        self._current = self._unscreened = self.current_label = None
        if current is not None:
            self._current = FittedBaseline(current, pipeline, data)
            table = describe(self._current.pipeline.recipe, Ages(data, pipeline.timeline.pooled))
            self.current_label = str(table["label"][0])
        found = survey(data, pipeline.timeline)
        if found.set_aside.size or found.recurred.size:
            self._unscreened = FittedBaseline(Expanding(), pipeline, data)

        baselines = Baselines(recipe.loss, recipe.score, found)
        self.scores = Scores(data, pipeline, found.set_aside, baselines)
        self.outputs = Outputs(data, recipe, keep, found)
        self.recorder = Recorder(data, pipeline, found.set_aside, self.scores.dates)
        self.want = {*keep, "stale"} if recipe.model.judges_cadences else set(keep)
        state = pipeline.init(data.schema.count)
        self.state = with_guarded(state, screen=state.predictor.screen.trusting(data.schema))

    def marked(self, block: Block) -> Block:
        """Mark the rows of a block whose coefficients and shares the plots will need."""
        dates = self.scores.dates_of(block.at)
        return block._replace(marked=self.recorder.choose(dates, block.rows))

    def update(self, state: ForecastState, output: ForecastOutput) -> None:
        self.state, block = state, output.block
        current = self._current.predict(block) if self._current else None
        unscreened = self._unscreened.predict(block) if self._unscreened else None
        self.recorder.update(output, self.scores.dates_of(block.at))
        self.scores.update(output, unscreened, current)
        self.outputs.update(output)

    def settle(self) -> None:
        """Leave nothing half done, before a save."""
        self.recorder.sum_up()

    def restored(self) -> None:
        """Fill the caches, which are not saved."""
        self.state = self._pipeline.restored(self.state)
        for baseline in filter(None, (self._current, self._unscreened)):
            fits = baseline.pipeline.learner.restored(baseline.state.predictor)
            baseline.state = baseline.state._replace(predictor=fits)
