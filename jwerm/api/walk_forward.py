"""``walk_forward``: every scheme refitted at every row."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jwerm import backends
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.common.progress import running
from jwerm.common.ragged import Index
from jwerm.data.validation import read_data
from jwerm.errors import TooFewRowsError
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.models.basis.model import Basis
from jwerm.models.method import Method
from jwerm.numerics.problems import Answers
from jwerm.online.options import require_max_rows, require_memory, require_outputs
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.online.timeline import Timeline
from jwerm.online.walker import Walker
from jwerm.weights import Weights, counts_time, require_weights


@dataclass(frozen=True, repr=False, eq=False)
class WalkForward:
    """Out-of-sample results for n rows under G schemes. ``[t]`` is the fit that predicts row t.

    Rows are in the input's order. With K targets, each array has an axis of K after the first.

    Attributes:
        predictions: (n, G). NaN where a scheme has no fit or the row lacks a feature.
        shrunk: (n, G). True where the row lies outside the span of the rows that were fitted, so
            that least squares has no single answer and the shortest slopes were used.
        coefficients: (n, G, 1 + p) if kept, intercept first. NaN where one is not identified.
        leverage: (n, G) if kept: ``x' (X'VX + penalties)^-1 x``. Infinite where shrunk.
        converged: (n, G). False where the search for a fit stopped short, diverged or failed.
        separable: (n, G). True where the loss has no minimum, so that a penalised fit stands in.
        schemes: One row a scheme.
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
    schemes: Records
    engine: str
    feature_names: tuple[str, ...]
    index: Any

    def __repr__(self) -> str:
        title = f"Walk-forward of {len(self.predictions):,} rows ({self.engine} engine)"
        notes = fit_status.sentences(self.schemes, "At some rows, ").values()
        return "\n".join([title, str(self.schemes), *notes])


@backends.collective
def walk_forward(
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
    delay: Any = 1,
    refit_every: Any = "auto",
    keep: str | Iterable[str] = (),
    max_rows: int | None = None,
    seed: Any = 0,
    engine: str = "auto",
    devices: Any = None,
    progress: bool = True,
) -> WalkForward:
    """Predict each row from the rows before it, under every scheme.

    Args:
        X: Features, shape (n, p): an array, a data frame or a dict of columns.
        y: Target, shape (n,), or (n, K) for K targets. A row with a non-finite value has no weight
            and still ages the past.
        weights: The grid of schemes.
        model: ``Linear()`` unless given. Or a ``Basis``, an ``MLP``, a flax module, or an estimator
            whose ``fit`` takes ``sample_weight``.
        loss: ``"squared"``, ``"huber"``, ``"logistic"``, ``"pinball"``, ``"absolute"``,
            ``"poisson"``, a ``Huber`` or a ``Pinball``, or a JAX function of (prediction, target).
            By default squared, or for a classifier logistic.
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
        seed: For networks, and for estimators that have none. A list is crossed with networks.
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
    method = Method.of(model, loss, seed)
    timeline = Timeline.checked(delay, refit_every, pooled, costly=method.is_costly)
    needs_time = counts_time(require_weights(weights)) or timeline.counts_time
    data = timeline.arrange(read_data(X, y, time, series, sample_weight, needs_time=needs_time))
    data = data.with_one_design() if method.is_least_squares else data
    features, outputs = data.schema.width, require_outputs(keep, method) | {"predictions"}
    runner, max_rows = backends.choose(engine, devices), require_max_rows(max_rows)
    walker = Walker(data, timeline, weights, method, runner, max_rows)
    require_memory(outputs, len(data), walker.sweep.schemes, features)
    fewest = FIRST_ROWS if isinstance(method.model, Basis) else 1
    data.require_rows(fewest, timeline.rows_needed(fewest), f"a walk-forward {timeline}")
    table = describe(weights, method, Ages(data, timeline.pooled), max_rows)

    outputs |= {"trouble"} if method.is_searched else set()
    with running(len(data), progress) as bar:
        answers = _gathered(walker.walk(outputs, bar), len(data), features, outputs)
    if not walker.state.used.any():
        raise TooFewRowsError(f"Too few rows: none is predicted {timeline}. Give a longer history.")
    if method.is_costly:
        walker.sweep.require_a_fit(not np.isnan(answers.predictions).all())
    schemes = tabulate(table | walker.sizes() | fit_status.counted(answers.trouble))
    # The first rows are always separable, so that alone is no cause for a warning.
    said = fit_status.sentences(schemes, "At some rows, ", walker.sweep.failure)
    fit_status.warn({name: text for name, text in said.items() if name != "separable"})
    shaped = jax.tree.map(data.shaped, answers.rows_first())
    return WalkForward(
        *shaped[:4],
        *fit_status.flags(shaped.trouble, shaped.predictions.shape),
        schemes,
        method.engine_name(runner),
        data.schema.labels,
        data.index,
    )


def _gathered(
    parts: Iterator[tuple[Index, Answers]], rows: int, features: int, keep: Collection[str]
) -> Answers:
    """All the blocks' answers in the input's order. Those of a lone block are not copied."""
    answers = None
    for at, part in parts:
        schemes, count = part.predictions.shape
        if count == rows:
            answers = Answers._make(
                np.require(ragged.unsorted(values, at, 1), requirements="W")
                if name in ("shrunk", *keep)
                else None
                for name, values in part._asdict().items()
            )
        else:
            answers = answers or Answers.blank(schemes, rows, features, keep)
            answers.put(part, queries=at)
    assert answers is not None
    return answers
