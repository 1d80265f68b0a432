"""``fit``: one fit a scheme, on all the rows."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jwerm import backends
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.common.progress import running
from jwerm.data.rows import Schema
from jwerm.data.validation import NO_TARGET, read_data
from jwerm.errors import InputError
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.models.learner import Learner, LearnerState, Queries
from jwerm.models.method import Method
from jwerm.numerics.problems import Answers, FitStatus
from jwerm.online.options import require_memory
from jwerm.online.timeline import Timeline
from jwerm.online.walker import Walker
from jwerm.weights import Weights, counts_time, require_weights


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
    series: list[Any] | None
    schemes: Records
    engine: str
    _schema: Schema
    _method: Method
    _sweep: Learner
    _state: LearnerState

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._schema.labels

    def predict(self, X: Any, *, series: Any = None) -> Reals:
        """Each scheme's prediction for m new rows, shape (m, G); or (m, K, G) for K targets."""
        return self._answer(X, series, "predictions")

    def shrunk(self, X: Any, *, series: Any = None) -> Flags:
        """True where a new row lies outside the span of the rows that a scheme weights."""
        return self._answer(X, series, "shrunk")

    def leverage(self, X: Any, *, series: Any = None) -> Reals:
        """``x' (X'VX + penalties)^-1 x`` for each new row; infinite where shrunk."""
        if not self._method.has_leverage:
            raise InputError(f"{type(self._method.model).__name__} gives no leverage.")
        return self._answer(X, series, "leverage")

    def _answer(self, X: Any, series: Any, output: str) -> Any:
        sweep, used, keep = self._sweep, self._state.used, frozenset({"predictions", output})
        if self.series is None and series is None and not self._schema.many_targets:
            series = None if self._schema.series is None else self._schema.series[:1]
        data = read_data(X, NO_TARGET, series=series, like=self._schema)
        if self.series is not None and data.schema.series and len(data.schema.series) > len(used):
            raise InputError(
                f"Series {data.schema.series[len(used)]!r} has no fit; it had no rows."
            )
        require_memory(keep - {"shrunk"}, len(data), sweep.schemes, sweep.features)
        answers = Answers.blank(sweep.schemes, len(data), sweep.features, keep)
        for start in range(0, len(data), size := sweep.block_size(series=len(used))):
            rows = data.read(slice(start, min(start + size, len(data))))
            order, counts = ragged.grouped(rows.series, len(used))
            queries = Queries(rows.values[order, :-1], used.repeat(counts), counts)
            at = np.arange(start, start + len(rows.values))[order]
            answers.put(sweep.advance(self._state, queries, used, keep)[1], queries=at)
        return data.shaped(getattr(answers.rows_first(), output))

    def __repr__(self) -> str:
        title = f"Fit to {self._state.used.sum():,} rows ({self.engine} engine)"
        return "\n".join([title, str(self.schemes), *fit_status.sentences(self.schemes).values()])


@backends.collective
def fit(
    X: Any,
    y: Any,
    weights: Weights,
    model: Any = None,
    *,
    loss: Any = None,
    time: Any = None,
    series: Any = None,
    pooled: bool = False,
    sample_weight: Any = None,
    seed: Any = 0,
    engine: str = "auto",
    devices: Any = None,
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
    timeline, needs_time = Timeline.at_once(pooled), counts_time(require_weights(weights))
    data = timeline.arrange(read_data(X, y, time, series, sample_weight, needs_time=needs_time))
    method, runner = Method.of(model, loss, seed), backends.choose(engine, devices)
    walker = Walker(data, timeline, weights, method, runner)
    data.require_rows(1, 1, "a fit")
    table = describe(weights, method, Ages(data, timeline.pooled))

    with running(len(data), progress and method.is_least_squares) as bar:
        for _, rows in walker.blocks((), bar):
            walker.advance(rows, None)
    sweep, used, labels = walker.sweep, walker.state.used, None if pooled else data.series_labels
    # Only a query brings a fit about. Any but a linear model's need not be answered.
    blank = np.full((len(used), sweep.features), 0 if method.is_linear else np.nan, float)
    with running(1, progress):
        walker.state, last = sweep.advance(
            walker.state, Queries(blank, used, 0 * used + 1), used, ["coefficients"]
        )
    schemes = tabulate(table | walker.sizes() | fit_status.counted(last.trouble))
    sweep.require_a_fit(last.trouble is None or bool((last.trouble < FitStatus.DIVERGED).any()))
    fit_status.warn(fit_status.sentences(schemes, failure=sweep.failure))
    last = jax.tree.map(lambda values: values[0] if labels is None else values, last.rows_first())
    return Fit(
        last.coefficients,
        *fit_status.flags(last.trouble, last.predictions.shape),
        labels,
        schemes,
        method.engine_name(runner),
        data.schema,
        method,
        sweep,
        walker.state,
    )
