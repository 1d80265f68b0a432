"""What ``fit`` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Self

import jax
import numpy as np
from jax.core import eval_context
from jaxtyping import PyTree

from jwerm.common import ragged
from jwerm.common.arguments import Column, Features
from jwerm.common.arrays import (
    Flags,
    Integers,
    Reals,
    is_traced,
    is_traced_index,
    standard_promotion,
)
from jwerm.data.classes import in_sorted_order, outputs_shown, sorted_classes
from jwerm.data.rows import Data, Schema
from jwerm.data.validation import NO_TARGET, read_data
from jwerm.errors import InputError
from jwerm.evaluation import fit_status
from jwerm.evaluation.schemes import Records
from jwerm.models.estimator.worker import EstimatorLike
from jwerm.models.learner import Learner, LearnerState, Queries
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Predictions
from jwerm.online.checks import require_memory
from jwerm.online.traced import TracedTable


@dataclass(frozen=True)
class Description:
    """What is fixed about some fits, and is no leaf of their pytree.

    Attributes:
        series: The labels of the groups, unless all the rows are one.
        is_one_scheme: Whether the axis of schemes has been indexed away.
    """

    schema: Schema
    series: tuple[object, ...] | None
    engine: str
    model_name: str
    has_leverage: bool
    is_one_scheme: bool = False


@dataclass(frozen=True)
class Learnt:
    """An eager fit's learner with its state, and the places of the schemes that are shown."""

    learner: Learner
    state: LearnerState
    schemes: Integers


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """G fitted models.

    ``fitted[g]`` is one scheme's fit, whose results have no axis of schemes. A slice or a list of
    places keeps that axis. A fit is a pytree, so it passes through ``jit`` and ``vmap``. One that
    has come out of ``vmap`` has the mapped axes first in all its results.

    Attributes:
        coefficients: (G, 1 + p), intercept first. NaN where one is not identified, and throughout
            for a scheme with no fit. With a model for each of S series or targets, (S, G, 1 + p).
            None unless the model is ``Linear`` or a linear estimator.
        converged, separable: (G,) or (S, G), as in a walk-forward.
        schemes: One row a scheme. None if the fit has been through a JAX transformation.
    """

    coefficients: Reals | None
    converged: Flags
    separable: Flags
    schemes: Records | None
    _description: Description
    _source: Learnt | Fits

    @property
    def series(self) -> list[object] | None:
        """The labels of the series or targets that each have a model, in order; or None."""
        labels = self._description.series
        return None if labels is None else list(labels)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels in sorted order, under the multinomial loss; or None."""
        schema = self._description.schema
        return None if schema.classes is None else sorted_classes(schema)

    @property
    def engine(self) -> str:
        """``"native"`` or ``"xla"``."""
        return self._description.engine

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._description.schema.labels

    @property
    def parameters(self) -> PyTree:
        """What was fitted, as a pytree whose arrays begin with the axis G, or with S and G."""
        if self._mapped_axes:
            return jax.vmap(lambda fit: fit.parameters)(self)
        fits = self._fits.of_classes(in_sorted_order(self._description.schema))
        return jax.tree.map(lambda leaf: leaf[self._shown_axes], fits.parameters)

    @property
    def estimators(self) -> np.ndarray | EstimatorLike | None:
        """The fitted copies of your estimator, in an array of shape (G,) or (S, G).

        Of ``fitted[g]`` it is the estimator itself. None stands where the estimator was not fitted.
        """
        if not isinstance(source := self._source, Learnt):
            raise InputError("This model is not an estimator; see fitted.parameters.")
        return source.learner.estimators(source.state)[:, source.schemes][self._shown_axes]

    def predict(self, X: Features, *, series: Column = None) -> Reals:
        """Each scheme's prediction for m new rows, shape (m, G); or (m, K, G) for K targets.

        Several outputs have an axis just before that of the schemes. Under the multinomial loss
        they are the probabilities of the ``classes``.
        """
        values = outputs_shown(self._answer(X, series).values, self._description.schema)
        return values[..., self._scheme_axis]

    def shrunk(self, X: Features, *, series: Column = None) -> Flags:
        """True where a new row lies outside the span of the rows that a scheme weights."""
        return self._answer(X, series).shrunk[..., self._scheme_axis]

    def leverage(self, X: Features, *, series: Column = None) -> Reals:
        """``x' (X'VX + penalties)^-1 x`` for each new row; infinite where shrunk."""
        if not self._description.has_leverage:
            raise InputError(f"{self._description.model_name} gives no leverage.")
        leverage = self._answer(X, series, "leverage").leverage
        assert leverage is not None
        return leverage[..., self._scheme_axis]

    def __len__(self) -> int:
        if self._description.is_one_scheme:
            raise TypeError("This is one scheme's fit, which has no length and no items.")
        return self.converged.shape[-1]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, at: int | slice | list[int] | np.ndarray) -> Self:
        if is_traced_index(at):
            raise InputError("The index is traced; index the fit's predictions instead.")
        if self._mapped_axes:
            return jax.vmap(itemgetter(at))(self)
        places = np.arange(len(self))[at]
        kept = np.atleast_1d(places)
        if isinstance(source := self._source, Learnt):
            source = replace(source, schemes=source.schemes[kept])
        else:
            source = source.of_schemes(kept)
        return type(self)(
            None if self.coefficients is None else self.coefficients[..., places, :],
            self.converged[..., places],
            self.separable[..., places],
            None if self.schemes is None else self.schemes[kept].view(Records),
            replace(self._description, is_one_scheme=not places.ndim),
            source,
        )

    def tree_flatten(self) -> tuple[tuple[PyTree, ...], Description]:
        return (self.coefficients, self.converged, self.separable, self._fits), self._description

    @classmethod
    def tree_unflatten(cls, description: Description, parts: tuple[PyTree, ...]) -> Self:
        coefficients, converged, separable, fits = parts
        return cls(coefficients, converged, separable, None, description, fits)

    def __repr__(self) -> str:
        if not isinstance(self._source, Learnt) or self.schemes is None:
            return f"Traced fit of {self._description.model_name} ({self.engine} engine)"
        title = f"Fit to {self._source.state.used.sum():,} rows ({self.engine} engine)"
        return "\n".join([title, str(self.schemes), *fit_status.sentences(self.schemes).values()])

    @property
    def _mapped_axes(self) -> int:
        """How many axes ``vmap`` has put before the fit's own."""
        own = (self.series is not None) + (not self._description.is_one_scheme)
        return self.converged.ndim - own

    @property
    def _scheme_axis(self) -> int | slice:
        return 0 if self._description.is_one_scheme else slice(None)

    @property
    def _shown_axes(self) -> tuple[int | slice, int | slice]:
        """Indexes away the axes of groups and of schemes, where a user sees none."""
        return 0 if self.series is None else slice(None), self._scheme_axis

    @cached_property
    def _fits(self) -> Fits:
        if not isinstance(source := self._source, Learnt):
            return source
        with eval_context():
            return source.learner.fits(source.state).of_schemes(source.schemes)

    def _answer(self, X: Features, series: Column, *want: str) -> Predictions:
        """Give the answers with the rows first, and the schemes last."""
        if self._mapped_axes:
            return jax.vmap(lambda fit: fit._answer(X, series, *want))(self)
        schema = self._description.schema
        if self.series is None and series is None and not schema.many_targets:
            series = None if schema.series is None else schema.series[:1]
        if isinstance(self._source, Learnt) and not is_traced(X, series):
            data = read_data(X, NO_TARGET, series=series, like=schema)
            self._require_known_series(data)
            with eval_context():
                predictions = _eager_answer(self._source, data, want)
        else:
            with standard_promotion():
                table = TracedTable.of_queries(X, series, schema)
                self._require_known_series(data := table.data)
                is_one_group = self.series is None or data.series is None
                groups = np.zeros(len(data), np.int64) if is_one_group else data.series
                answers = self._fits.predict(table.features, groups, want)
                predictions = answers.only_where(table.has_features).with_nan()
        return jax.tree.map(data.shaped, predictions.rows_first())

    def _require_known_series(self, data: Data) -> None:
        if self.series is not None and len(labels := data.schema.series or ()) > len(self.series):
            raise InputError(f"Series {labels[len(self.series)]!r} has no fit; it had no rows.")


def _eager_answer(source: Learnt, data: Data, want: tuple[str, ...]) -> Predictions:
    learner, used, keep = source.learner, source.state.used, {"predictions", *want}
    count = len(source.schemes)
    require_memory(frozenset(keep), len(data), count, data.schema.table_width)
    predictions = Predictions.unfitted(count, len(data), keep, learner.outputs)
    for start in range(0, len(data), size := learner.block_size(series=len(used))):
        rows = data.read(slice(start, min(start + size, len(data))))
        order, counts = ragged.grouped(rows.series, len(used))
        queries = Queries(rows.values[order, :-1], used.repeat(counts), counts)
        at = np.arange(start, start + len(rows.values))[order]
        predictions.put(learner.answer(source.state, queries, source.schemes, keep), queries=at)
    return predictions
