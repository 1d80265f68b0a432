"""Takes a traced table along the timeline, and gives a learner the whole of it at once.

Times, series, the delay and the cadence are ordinary values, so the usual checks and the usual
`Timeline` run on them, with ones in place of whatever is traced. That gives the order of the rows
and what each query knows. JAX then puts the true values in that order.
"""

from collections.abc import Mapping
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_traced
from jwerm.common.checks import require_concrete
from jwerm.common.ragged import Index
from jwerm.data.rows import Data, Schema
from jwerm.data.validation import NO_TARGET, read_data
from jwerm.errors import InputError, TooFewRowsError
from jwerm.models import row_buffer
from jwerm.models.model import Setup
from jwerm.models.traced import TracedQueries, TracedRows
from jwerm.numerics.problems import Answers
from jwerm.online.checks import require_clock, require_targets, setup_of
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.weights import Window


class TracedTable:
    """A table of which any values may be traced. With K targets, a row counts as K rows.

    Attributes:
        data: The checked table, with ones in place of the traced values.
        features: In the input's order. All are 0 in a row that lacks any.
        has_features: The rows that lack none.
    """

    def __init__(self, X: object, y: object, data: Data) -> None:
        self.data = data
        concrete = data.read(slice(0, len(data))).values
        features, targets = concrete[:, :-1], concrete[:, -1]
        if is_traced(X):
            # A flat array may be one row to predict, and not one column.
            shape = len(data) // data.target.width, features.shape[1]
            features = _cells(X, data.schema.names).reshape(shape).repeat(data.target.width, axis=0)
        if is_traced(y):
            targets = _cells(y, data.target.names).ravel()
        features, targets = jnp.asarray(features, float), jnp.asarray(targets, float)
        self.has_features: Bool[Array, " rows"] = jnp.isfinite(features).all(axis=1)
        self.has_target: Bool[Array, " rows"] = jnp.isfinite(targets)
        self.features = jnp.where(self.has_features[:, None], features, 0)
        self.targets = jnp.where(self.has_target, targets, 0)

    @classmethod
    def of_queries(cls, X: object, series: object, like: Schema) -> "TracedTable":
        """Read rows that are only to be predicted."""
        named = like.named.get("series") if series is None else series
        require_concrete(series=_column(X, named))
        return cls(X, None, read_data(_stand_in(X), NO_TARGET, series=series, like=like))


class TracedHistory:
    """A whole history, laid out for a `TracedLearner`.

    Attributes:
        table: The input.
        weights, score_weights: Its rows' own. All are 0 if a traced one is negative, or if a traced
            target is not one that the loss takes. An eager call would refuse that.
        rows: The rows that become known.
        queries: All the rows.
        places: Each query's place in the input.
    """

    def __init__(
        self,
        recipe: Recipe,
        timeline: Timeline,
        X: object,
        y: object,
        time: object,
        series: object,
        sample_weight: object,
        score_weight: object = None,
    ) -> None:
        require_concrete(time=_column(X, time), series=_column(X, series))
        needs_time = recipe.counts_time or timeline.counts_time
        given = map(_stand_in, (X, y, time, series, sample_weight, score_weight))
        data = timeline.arrange(read_data(*given, needs_time=needs_time))
        require_clock(recipe, timeline, data.schema)
        require_targets(data, recipe)
        data.require_rows(1, timeline.rows_needed(1), f"a traced call {timeline}")
        self.recipe, self.timeline = recipe, timeline.on(data.schema)
        self.table = table = TracedTable(X, y, data)

        for family in recipe.weights.families:
            if isinstance(family, Window) and is_traced(family):
                _window_size(family.size)

        def weights_of(given: object, checked: Reals | None) -> Array:
            if is_traced(own := _column(X, given)):
                return jnp.repeat(jnp.asarray(own, float), data.target.width)
            return jnp.ones(len(data)) if checked is None else jnp.asarray(checked, float)

        score_weight = sample_weight if score_weight is None else score_weight
        both = weights_of(sample_weight, data.weights), weights_of(score_weight, data.score_weights)
        is_refused = recipe.loss.refuses(table.targets) | recipe.score.refuses(table.targets)
        is_valid = ~(table.has_target & is_refused).any()
        for own in both:
            is_valid &= ((own >= 0) & (own < jnp.inf)).all()
        self.weights, self.score_weights = (jnp.where(is_valid, own, 0) for own in both)
        self.rows, self.queries, self.places = self._scheduled()

    @property
    def schema(self) -> Schema:
        return self.table.data.schema

    def setup(self, engine: Engine) -> Setup:
        setup = setup_of(self.recipe, self.schema, engine)
        setup = setup._replace(weighted=self.table.data.weights is not None)
        return setup if self.timeline.delay.value else setup._replace(first_rows=1)

    def in_input_order(self, answers: Answers) -> Answers:
        """Undo the order of the queries, and flag those that can have no prediction."""
        answers = jax.tree.map(lambda field: ragged.unsorted(field, self.places, 1), answers)
        return answers.only_where(self.table.has_features)

    def _scheduled(self) -> tuple[TracedRows, TracedQueries, Index]:
        table, data = self.table, self.table.data
        order = np.arange(len(data))[data.at(slice(0, len(data)))]
        arrivals = data.read(order)._replace(values=np.zeros((len(data), 1)))
        schedule = self.timeline.step(self.timeline.init(0, data.schema.count), arrivals)
        released, counts = schedule.released
        queries = schedule.by_model.queries(with_periods=False)
        if not queries.known.any():
            raise TooFewRowsError(
                f"Too few rows: none is predicted {self.timeline}. Give a longer history."
            )

        nothing, unused = row_buffer.nothing(0, len(counts)), released.weights
        stamps = row_buffer.appended(
            nothing, released.values, unused, released.time, unused, counts
        )
        is_complete = table.has_features & table.has_target
        values = jnp.column_stack([table.features, table.targets])
        values = jnp.where(is_complete[:, None], values, 0)
        weights = jnp.where(is_complete, self.weights, 0)
        learnt = _as_slice_if_possible(order[released.number])
        asked = _as_slice_if_possible(schedule.by_model.sorted(order))
        return (
            TracedRows(values[learnt], weights[learnt], stamps),
            TracedQueries(
                table.features[asked],
                queries.known,
                queries.counts,
                queries.is_next_row,
                queries.stamps,
            ),
            asked,
        )


def require_one_device(devices: object) -> None:
    if devices is not None:
        raise InputError(
            "devices is given, but a traced fit or walk-forward runs where JAX puts it; leave that "
            "out, or call walk_forward_risk, which shares its schemes among devices."
        )


@jax.custom_jvp
def _window_size(size: object) -> object:
    return size


@_window_size.defjvp
def _refuse_derivative(sizes: object, tangents: object) -> NoReturn:
    raise InputError(
        "A window's size is a whole number of rows, so it has no derivative; close over the "
        "window, or learn the half-life of an Exponential."
    )


def _column(X: object, given: object) -> object:
    """Look up an argument that names columns of a dict, which may be traced."""
    if not isinstance(X, Mapping):
        return given
    if isinstance(given, list | tuple):
        return [_column(X, name) for name in given]
    return X.get(given) if isinstance(given, str) else given


def _stand_in(given: object) -> object:
    """Replace each traced array by ones, which every loss takes and which take no memory."""
    if not is_traced(given):
        return given
    if isinstance(given, Mapping):
        return {name: _stand_in(column) for name, column in given.items()}
    array = jnp.asarray(given)
    return np.broadcast_to(np.ones((), array.dtype), array.shape)


def _cells(given: object, names: tuple[str, ...] | None) -> Float[Array, "rows columns"]:
    """Make a table of an array, or of the named columns of a dict."""
    if isinstance(given, Mapping):
        columns = {str(name): column for name, column in given.items()}
        return jnp.column_stack([jnp.asarray(columns[name], float) for name in names or ()])
    array = jnp.asarray(given, float)
    return array.reshape(len(array), -1) if array.size else array


def _as_slice_if_possible(places: Integers) -> Index:
    """A slice spares the program a table of indices, and its gradient a scatter."""
    return slice(0, len(places)) if np.array_equal(places, np.arange(len(places))) else places
