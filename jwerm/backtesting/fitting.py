"""``fit``: one fit a scheme, on all the rows."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from jwerm import engines
from jwerm.arrays import Flags, Reals
from jwerm.backtesting.options import require_memory, require_model
from jwerm.backtesting.progress import blocks_with_progress
from jwerm.backtesting.schemes import Schemes, describe, tabulate
from jwerm.engines.interface import Answers
from jwerm.features.data import Schema, read_data
from jwerm.models import Linear, LinearSweep
from jwerm.weights import Weights, require_weights


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """G fitted models.

    Attributes:
        coefficients: (G, 1 + p), intercept first. NaN where one is not identified, and throughout
            for a scheme with no fit.
        schemes: One row a scheme.
        engine: ``"native"`` or ``"xla"``.
    """

    coefficients: Reals
    schemes: Schemes
    engine: str
    _schema: Schema
    _sweep: LinearSweep
    _rows: int

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._schema.labels

    def predict(self, X: Any) -> Reals:
        """Each scheme's prediction for m new rows, shape (m, G)."""
        return self._answer(X).predictions

    def shrunk(self, X: Any) -> Flags:
        """(m, G): true where a new row lies outside the span of the rows that a scheme weights."""
        return self._answer(X).shrunk

    def leverage(self, X: Any) -> Reals:
        """(m, G): ``x' (X'VX + penalties)^-1 x`` for each new row; infinite where shrunk."""
        return np.asarray(self._answer(X, "leverage").leverage)

    def _answer(self, X: Any, *keep: str) -> Answers:
        queries, sweep = self._schema.read(X), copy(self._sweep)
        require_memory(
            frozenset({"predictions", *keep}), len(queries), sweep.schemes, sweep.features
        )
        answers = Answers.blank(sweep.schemes, len(queries), sweep.features, keep)
        for start in range(0, len(queries), size := sweep.block_size()):
            at = slice(start, start + size)
            sweep.advance(
                queries[at], np.full(len(queries[at]), self._rows), keep, out=answers.at(at)
            )
        return answers.rows_first()

    def __repr__(self) -> str:
        return f"Fit to {self._rows:,} rows ({self.engine} engine)\n{self.schemes}"


def fit(
    X: Any,
    y: Any,
    weights: Weights,
    model: Linear | None = None,
    *,
    engine: str = "auto",
    progress: bool = True,
) -> Fit:
    """Fit the model once under each scheme. The last row has age 0.

    The arguments are those of :func:`walk_forward`.

    Example:
        >>> from jwerm import Expanding, Window
        >>> fitted = fit([0, 1, 2, 3], [1, 3, 5, 9], Window(2) + Expanding())
        >>> fitted.predict([4]).round(6).tolist()
        [[13.0, 11.0]]
    """
    data = read_data(X, y)
    features = data.schema.width
    model, runner = require_model(model, features), engines.choose(engine)
    sweep = LinearSweep(
        require_weights(weights), model.penalties, model.intercept, features, runner
    )
    require_memory(frozenset(), 0, sweep.schemes, features)
    data.require_rows(1, 1, "a fit")
    table = describe(weights, model.penalties, len(data))

    for at, rows in blocks_with_progress(data, (1 << 20) // (features + 1), progress):
        sweep.append(rows)
        sweep.learn(at.stop)
    last = sweep.advance(np.zeros((1, features)), np.array([len(data)]), ["coefficients"])
    coefficients = np.asarray(last.coefficients)[:, 0]
    return Fit(coefficients, tabulate(table), runner.name, data.schema, sweep, len(data))
